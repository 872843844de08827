"""CSV, TSV and other delimited text, through pandas' parser."""

import io
import re
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import BinaryIO

import numpy as np
import pandas as pd

from fastembed_rf.cli.reading.layout import QUOTING_HINT, SAMPLE_ROW_COUNT, Sheet
from fastembed_rf.common.messages import format_row_count
from fastembed_rf.data.columns import check_column_count

_MAX_CHUNK_FIELD_COUNT = 2**21  # Bounds the memory for a wide file, at the cost of more chunks.
_SEPARATORS = ",;\t|"
_LINE_BREAK = re.compile("\r\n|\r|\n")
_QUOTED_FIELD = re.compile(r'(^|[,;\t|] *)"(?:[^"]|"")*"(?= *(?:[,;\t|\r\n]|$))', re.MULTILINE)
_UNBALANCED_QUOTE_HINT = 'Close or remove it. A quote within a field is escaped "like ""this""".'


def read_delimited_sheet(
    file: BinaryIO, args: Namespace, chunk_row_count: int
) -> tuple[str, Sheet]:
    """Return the separator, and the fields of every line as strings."""
    stream = io.TextIOWrapper(file, args.encoding, newline="")
    sample = "".join(islice(stream, SAMPLE_ROW_COUNT)).removeprefix("\ufeff")
    if "\0" in sample[:3]:  # UTF-16 without a byte-order mark.
        raise UnicodeError
    if "\0" in sample:
        raise ValueError(f"{args.data} contains NUL characters, and may be corrupt. Save it again.")
    # Quoted fields are masked, since they may contain separators and line breaks.
    lines = _LINE_BREAK.split(_QUOTED_FIELD.sub(r"\1x", sample))
    separator = "\t" if args.sep in ("tab", "\\t") else args.sep
    if not separator:
        separator = max(_SEPARATORS, key=lambda candidate: _score_separator(lines, candidate))
    elif len(separator) != 1:
        raise ValueError(f"--sep must be one character, or tab, not {separator!r}.")
    field_counts = [line.count(separator) + 1 for line in lines]
    check_column_count(mode(field_counts))
    stream.seek(0)
    chunks = _parse_chunks(stream, separator, max(field_counts), chunk_row_count, args.data)
    return separator, Sheet(chunks, field_counts)


def _score_separator(lines: list[str], separator: str) -> tuple[int, int]:
    """Return how many lines have the most frequent non-zero separator count, and that count."""
    line_counts = Counter(line.count(separator) for line in lines if separator in line)
    return max(zip(line_counts.values(), line_counts.keys()), default=(0, 0))


def _parse_chunks(
    stream: io.TextIOWrapper, separator: str, column_count: int, chunk_row_count: int, path: Path
) -> Iterator[pd.DataFrame]:
    max_row_count = max(SAMPLE_ROW_COUNT, _MAX_CHUNK_FIELD_COUNT // column_count)
    multiline_row_numbers: list[int] = []
    try:
        for chunk in pd.read_csv(
            stream,
            sep=separator,
            header=None,
            # The extra column detects an excess field, which pandas can miss at a chunk's start.
            names=range(column_count + 1),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=separator != " ",
            low_memory=False,
            chunksize=min(chunk_row_count, max_row_count),
        ):
            multiline_row_numbers += _find_multiline_rows(chunk, separator, path)
            yield chunk.astype("string[pyarrow]")
    except pd.errors.EmptyDataError:
        return
    except pd.errors.ParserError as error:
        raise ValueError(f"Cannot read {path}: {_describe_parser_error(error)}") from error
    if multiline_row_numbers:
        print(
            f"Fields span several lines in {format_row_count(len(multiline_row_numbers))}, "
            f"first in row {multiline_row_numbers[0]}."
        )


def _describe_parser_error(error: pd.errors.ParserError) -> str:
    """Rewrite pandas' message with a 1-based row number, which it provides only as text."""
    if match := re.search(r"EOF inside string starting at row (\d+)", str(error)):
        return f"a quote in row {int(match[1]) + 1} is never closed. {_UNBALANCED_QUOTE_HINT}"
    if match := re.search(r"fields in line (\d+)", str(error)):
        return f"row {match[1]} has more fields than the header. {QUOTING_HINT}"
    return str(error)


def _find_multiline_rows(chunk: pd.DataFrame, separator: str, path: Path) -> list[int]:
    """Return the numbers of the rows with a line break in a field.

    Raise if two unbalanced quotes have merged whole rows into one field.
    """
    row_numbers: set[int] = set()
    for column_index, values in chunk.items():
        text = "".join(values.to_numpy())
        if "\n" not in text and "\r" not in text:
            continue
        column_count = int(np.flatnonzero((chunk != "").any()).max()) + 1
        for row_index, value in values[values.str.contains("[\r\n]")].items():
            row_numbers.add(row_index + 1)
            if _has_merged_rows(value, separator, column_index, column_count):
                raise ValueError(
                    f"Cannot read {path}: a quote in row {row_index + 1} is not closed until a "
                    f"later row. {_UNBALANCED_QUOTE_HINT}"
                )
    return sorted(row_numbers)


def _has_merged_rows(value: str, separator: str, column_index: int, column_count: int) -> bool:
    """Return whether the lines of `value` have the separators of table rows, and are not prose."""
    first_line, *middle_lines, last_line = _LINE_BREAK.split(value)
    separator_count = max(
        (line.count(separator) for line in middle_lines if line),
        default=(first_line + last_line).count(separator),
    )
    has_full_row = column_count > 1 and separator_count == column_count - 1
    if not has_full_row or last_line.count(separator) < column_index:
        return False
    # Prose has a space after each comma, and rarely a single number between two commas.
    escaped = re.escape(separator)
    return bool(re.search(rf"{escaped}\S|{escaped} *[\d.]+ *(?:{escaped}|[\r\n])", value))
