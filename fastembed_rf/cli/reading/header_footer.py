"""Detecting rows that are not data: units below the header, and totals and notes in the footer."""

import numpy as np
import pandas as pd

from fastembed_rf.cli.reading.totals import TotalDetector
from fastembed_rf.data.parsing.dates import has_date_values
from fastembed_rf.data.parsing.missing import is_missing_marker
from fastembed_rf.data.parsing.numeric_strings import parse_numeric_strings

# Rows at the end that are searched for totals and notes. More could remove sparse data rows.
MAX_FOOTER_ROW_COUNT = 100
_MAX_SUBHEADER_ROW_COUNT = 2
# The rows that must remain below a subheader, to establish what each column contains.
_MIN_DATA_ROW_COUNT = 3
_TOTAL_LABELS = ("total", "totals", "grand total", "sum")


class HeaderFooterDetector:
    """Infers the column types from the first rows."""

    def __init__(self, first_rows: pd.DataFrame) -> None:
        self._column_samples = [values.dropna() for _, values in first_rows.items()]
        self._numeric_indices = [
            index for index, values in enumerate(self._column_samples) if _is_mostly_numeric(values)
        ]
        self._median_value_count = first_rows.notna().sum(axis=1).median()
        self.totals = TotalDetector(self._numeric_indices)

    def find_subheader_rows(self, rows: pd.DataFrame) -> list[int]:
        """Return the numbers of the leading rows in which no value is typical of its column."""
        row_numbers: list[int] = []
        candidate_count = min(_MAX_SUBHEADER_ROW_COUNT, len(rows) - _MIN_DATA_ROW_COUNT)
        for row_number, row in rows.head(candidate_count).iterrows():
            values = {
                index: value
                for index, value in enumerate(row)
                if pd.notna(value) and not is_missing_marker(value)
            }
            matches = [self._match_column(index, value) for index, value in values.items()]
            mismatch_count = matches.count(False)
            if True in matches or not mismatch_count:
                break
            has_numeric_column = bool(values.keys() & self._numeric_indices)
            has_units = has_numeric_column and mismatch_count >= min(2, len(values))
            has_repeated_heading = mismatch_count > 1 and len(set(values.values())) == 1
            if has_units or has_repeated_heading:
                row_numbers.append(row_number)
            elif mismatch_count == len(row) > 2:
                raise ValueError(
                    f"Row {row_number} differs from the other rows in every column, and may be a "
                    "second header. Delete it, or if it is data, specify --header-row."
                )
        return row_numbers

    def find_footer_rows(self, rows: pd.DataFrame) -> list[int]:
        """Return the numbers of the trailing rows that are totals or notes. `totals` has them."""
        end = len(rows)
        min_end = max(end - MAX_FOOTER_ROW_COUNT, 1)
        while end > min_end and (
            self._is_note(rows.iloc[end - 1])
            or self.is_total_row(rows.iloc[end - 1 : end], rows.iloc[end - 1 :])
        ):
            end -= 1
        if end > 1:
            _reject_total_label(rows.iloc[:end])
        return rows.index[end:].tolist()

    def _match_column(self, column_index: int, value: object) -> bool | None:
        """Return whether `value` is typical of its column, or None for a free-text column."""
        sample = self._column_samples[column_index]
        if column_index in self._numeric_indices:
            return bool(parse_numeric_strings(np.array([value], object)).is_number[0])
        if has_date_values(sample):
            return has_date_values(pd.Series([value], dtype=object))
        if (sample == value).sum() > 1:
            return True
        is_categorical = sample.nunique() <= len(sample) / 3
        return False if is_categorical else None

    def _is_note(self, row: pd.Series) -> bool:
        """A note is a single string in the first column, in a table whose rows have more values."""
        column_indices = np.flatnonzero(row.notna()).tolist()
        if len(column_indices) != 1 or self._median_value_count < 2:
            return False
        (column_index,) = column_indices
        text = row.iloc[column_index]
        has_earlier_column = any(len(sample) for sample in self._column_samples[:column_index])
        is_first_column = len(self._column_samples[column_index]) and not has_earlier_column
        if not (is_first_column and isinstance(text, str)):
            return False
        is_match = self._match_column(column_index, text)
        return " " in text.strip() if is_match is None else not is_match

    def is_total_row(self, row: pd.DataFrame, excluded_rows: pd.DataFrame) -> bool:
        """Whether the one `row` has the sums of all but `excluded_rows`, and no typical value."""
        has_typical_value = any(
            self._match_column(index, value)
            for index, value in enumerate(row.iloc[0])
            if index not in self._numeric_indices and pd.notna(value)
        )
        return not has_typical_value and self.totals.is_total(row, excluded_rows)


def _reject_total_label(rows: pd.DataFrame) -> None:
    """Raise if the last row is labelled as a total, although it does not contain the sums."""
    for column, values in rows.items():
        label = str(values.iloc[-1])
        if label.strip(" :").casefold() in _TOTAL_LABELS and (values == label).sum() == 1:
            raise ValueError(
                f"Row {values.index[-1]} looks like a total ({label!r} in column {column!r}). "
                "Delete it, or if it is data, move it up."
            )


def _is_mostly_numeric(values: pd.Series) -> bool:
    parsed = parse_numeric_strings(values)
    number_count = parsed.is_number[parsed.value_indices].sum()
    unparsable_count = parsed.is_unparsable[parsed.value_indices].sum()
    return bool(number_count > 2 * unparsable_count)
