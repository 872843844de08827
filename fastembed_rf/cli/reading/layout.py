"""Locating the table within a sheet: its titles, header, units, totals and notes.

Every row is yielded, skipped with a notice, or named in an error. Row numbers are 1-based.
"""

from argparse import Namespace
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastembed_rf.cli.reading.header_footer import MAX_FOOTER_ROW_COUNT, HeaderFooterDetector
from fastembed_rf.common.messages import format_items
from fastembed_rf.data.columns import make_unique_name
from fastembed_rf.data.parsing.numeric_strings import parse_numeric_strings

UNNAMED_COLUMN_PREFIX = "unnamed column "
QUOTING_HINT = "Put quotes around a field that contains the separator."
# The leading rows from which the layout is inferred. More would allow longer titles, more slowly.
SAMPLE_ROW_COUNT = 200
# The trailing rows that are withheld until the next chunk arrives. They must include the footer.
_BUFFERED_ROW_COUNT = MAX_FOOTER_ROW_COUNT + 10
MAX_COMMENT_FRACTION = 0.5  # If more rows start with "#", it is part of their values.
# The header has more than this fraction of the fullest row's values. Less would accept titles.
_MIN_HEADER_FILL_FRACTION = 0.6


class Sheet(NamedTuple):
    """A file's values, in chunks with columns 0, 1, ... An empty field is an empty string."""

    chunks: Iterator[pd.DataFrame]
    field_counts: list[int] | None  # Of a delimited file's first lines.


def extract_table(sheet: Sheet, args: Namespace) -> Iterator[pd.DataFrame]:
    """Yield the data rows under their column names, with missing values for empty fields."""
    chunks = (chunk.set_axis(chunk.index + 1) for chunk in sheet.chunks)
    first_rows = _read_first_rows(chunks)
    header_row_number, names = _find_header(
        first_rows.head(SAMPLE_ROW_COUNT), sheet.field_counts, args
    )
    empty_row_numbers: list[int] = []
    data_chunks = (
        _normalize_chunk(_skip_comments(chunk), names, empty_row_numbers, args)
        for chunk in chain([first_rows.loc[header_row_number + 1 :]], chunks)
    )
    buffered_rows = next(data_chunks)
    detector = HeaderFooterDetector(buffered_rows.head(SAMPLE_ROW_COUNT))
    if args.header_row is None:
        row_numbers = detector.find_subheader_rows(buffered_rows)
        buffered_rows = _skip_rows(buffered_rows, row_numbers, "units or headings")
    first_row = buffered_rows.head(1)
    for chunk in data_chunks:
        data_rows = buffered_rows.iloc[:-_BUFFERED_ROW_COUNT]
        buffered_rows = pd.concat([buffered_rows.iloc[-_BUFFERED_ROW_COUNT:], chunk])
        if len(data_rows):
            yield _skip_rows(data_rows, detector.totals.accumulate_rows(data_rows), "a total")
    rows = _skip_rows(buffered_rows, detector.totals.accumulate_rows(buffered_rows), "a total")
    footer_numbers = detector.find_footer_rows(rows)
    if len(first_row) and detector.is_total_row(
        first_row, pd.concat([first_row, rows.loc[footer_numbers]])
    ):
        if first_row.index[0] not in rows.index:
            raise ValueError(
                f"Row {first_row.index[0]} has the totals of the other rows: delete it."
            )
        footer_numbers = list(dict.fromkeys([*first_row.index, *footer_numbers]))
    yield _skip_rows(rows, footer_numbers, "a total or a note")
    if empty_row_numbers:
        print(f"Skipped row {format_items(empty_row_numbers, 5)} (empty).")


def _read_first_rows(chunks: Iterator[pd.DataFrame]) -> pd.DataFrame:
    """Consume whole chunks until they contain `SAMPLE_ROW_COUNT` rows."""
    first_chunks = []
    for chunk in chunks:
        first_chunks.append(chunk)
        if chunk.index.max() >= SAMPLE_ROW_COUNT:
            break
    return pd.concat(first_chunks) if first_chunks else pd.DataFrame()


def _find_header(
    sample: pd.DataFrame, field_counts: list[int] | None, args: Namespace
) -> tuple[int, list[str]]:
    """Return the header's row number and the column names.

    Titles are sparse, so the header is the first row with about as many values as the data.
    """
    rows = [[str(value).strip() for value in row] for row in sample.to_numpy(object).tolist()]
    is_filled = np.array([[bool(text) for text in row] for row in rows], bool)
    if not is_filled.any():
        raise ValueError(f"{args.data} is empty.")
    value_counts = is_filled.sum(axis=1)
    if args.header_row is None:
        is_comment = sample.index.isin(_find_comments(sample))
        counts = np.where(is_comment, 0, value_counts)
        header_index = int(np.argmax(counts > _MIN_HEADER_FILL_FRACTION * counts.max()))
        # NumPy writes the header as a comment, directly above the first numbers.
        has_numbers = parse_numeric_strings(np.array(rows[header_index], object)).is_number.any()
        if header_index and is_comment[header_index - 1] and has_numbers:
            header_index -= 1
        is_filled[:header_index][is_comment[:header_index]] = False
    elif 1 <= args.header_row <= len(rows):
        header_index = args.header_row - 1
    else:
        raise ValueError(f"--header-row must be from 1 to {len(rows)}.")

    names = rows[header_index]
    title_row_count = header_index
    has_data = is_filled[header_index + 1 :].any(axis=0)
    if header_index and args.header_row is None:
        is_upper_filled = is_filled[header_index - 1]
        is_unnamed = has_data & ~is_filled[header_index]
        if is_upper_filled.sum() > 1 and is_upper_filled[is_unnamed].any():
            names = [name or upper_name for name, upper_name in zip(names, rows[header_index - 1])]
            title_row_count -= 1
            print(f"Rows {header_index} and {header_index + 1} are read as one header.")
    title_row_numbers = np.flatnonzero(value_counts[:title_row_count]) + 1
    if len(title_row_numbers):
        print(f"Skipped row {format_items(title_row_numbers, 5)} (above the header).")

    if field_counts and header_index < len(field_counts):
        names = names[: field_counts[header_index]]
        if has_data[len(names) :].any() and _has_row_names(rows, field_counts, header_index):
            names = ["", *names]
    names = [
        name or make_unique_name(f"{UNNAMED_COLUMN_PREFIX}{number}", names)
        for number, name in enumerate(names, 1)
    ]
    return header_index + 1, names


def _has_row_names(rows: list[list[str]], field_counts: list[int], header_index: int) -> bool:
    """Return whether each row starts with a unique name that has no header field, as R writes."""
    start = header_index + 1
    has_extra_field = all(
        field_count == field_counts[header_index] + 1
        for field_count, row in zip(field_counts[start:], rows[start:])
        if any(row)
    )
    first_values = [row[0] for row in rows[start:] if any(row)]
    return has_extra_field and len(set(first_values)) == len(first_values)


def _normalize_chunk(
    chunk: pd.DataFrame, names: list[str], empty_row_numbers: list[int], args: Namespace
) -> pd.DataFrame:
    """Name the columns, mark missing values, and remove empty rows and repeated headers.

    The numbers of the empty rows are appended to `empty_row_numbers`.
    """
    columns = {}
    is_empty_row = np.ones(len(chunk), bool)
    is_header = np.full(len(chunk), len(names) > 1)
    for column_index, values in chunk.items():
        strings = values.astype("string[pyarrow]").str.strip()
        is_empty = (strings == "").to_numpy(bool)
        if column_index >= len(names):
            if is_empty.all():
                continue
            raise ValueError(
                f"Cannot read {args.data}: row {chunk.index[is_empty.argmin()]} has more fields "
                f"than the header. {QUOTING_HINT}"
            )
        is_empty_row &= is_empty
        name = names[column_index]
        if is_header.any() and not name.startswith(UNNAMED_COLUMN_PREFIX):
            is_header &= (strings == name).to_numpy(bool)
        # At prediction the model ignores surrounding whitespace, and --keep must preserve it.
        if args.command == "fit" and values.dtype == object:
            values = values.mask(values.map(type).eq(str), strings.astype(object))
        elif args.command == "fit":
            values = strings
        columns[column_index] = values.mask(is_empty | find_na_values(strings, args.na), None)
    empty_row_numbers += chunk.index[is_empty_row].tolist()
    table = pd.DataFrame(columns, chunk.index).set_axis(names, axis=1)
    header_row_numbers = chunk.index[is_header & ~is_empty_row]
    return _skip_rows(table[~is_empty_row], header_row_numbers, "repeats the header")


def find_na_values(strings: pd.Series, na_strings: list[str]) -> np.ndarray:
    """Return the mask of the values of --na. A number matches by value, so -9999 is -9999.0."""
    if not na_strings:
        return np.zeros(len(strings), bool)
    is_na = strings.isin(na_strings).to_numpy(bool)
    na_numbers = parse_numeric_strings(pd.Series(na_strings)).resolve_numbers(".")[0]
    if np.isnan(na_numbers).all():
        return is_na
    parsed = parse_numeric_strings(strings)
    return is_na | np.isin(parsed.resolve_numbers(".")[0], na_numbers)[parsed.value_indices]


def _find_comments(chunk: pd.DataFrame) -> list[int]:
    """Return the numbers of the rows that start with "# " and have no number in another field."""
    if chunk.shape[1] < 2:
        return []
    first_fields = chunk.iloc[:, 0].astype("string[pyarrow]").str.lstrip()
    candidates = chunk[first_fields.str.startswith("#").to_numpy(bool, na_value=False)]
    if len(candidates) > MAX_COMMENT_FRACTION * len(chunk):
        return []
    return [
        row_number
        for row_number, first, *others in candidates.itertuples()
        if (first.lstrip().startswith("# ") or not any(others))
        and not parse_numeric_strings(np.array(others, object)).is_number.any()
    ]


def _skip_comments(chunk: pd.DataFrame) -> pd.DataFrame:
    if row_numbers := _find_comments(chunk):
        print(f"Skipped row {format_items(row_numbers, 5)} (a comment).")
        return chunk.drop(index=row_numbers)
    return chunk


def _skip_rows(table: pd.DataFrame, row_numbers: Iterable[int], reason: str) -> pd.DataFrame:
    row_numbers = list(row_numbers)
    for row_number in row_numbers:
        values = format_items(table.loc[row_number].dropna(), 4)
        print(f"Skipped row {row_number} ({reason}): {values[:120]}")
    return table.drop(index=row_numbers) if row_numbers else table
