"""Recognising rows of totals and subtotals, by the sums of the data rows."""

import numpy as np
import pandas as pd

from fastembed_rf.data.parsing.numeric_strings import parse_numeric_strings

_RELATIVE_TOLERANCE = 1e-3  # Allows for rounded totals; more would match by chance.
# A sum of a few small integers can match by chance. It counts from the first number of non-zero
# terms, and is sufficient evidence by itself from the second. A label replaces that evidence.
_MIN_TERM_COUNT = 3
_CONCLUSIVE_TERM_COUNT = 10
_DECIMAL_SEPARATORS = ".,"
_LABEL_PATTERN = r"(?i)\b(?:sub-?)?(?:totals?|sum)\b"


class TotalDetector:
    """Accumulates the sums of a file's numeric columns, with both decimal separators."""

    def __init__(self, numeric_indices: list[int]) -> None:
        self._numeric_indices = numeric_indices
        # The sums and the counts of non-zero terms, by column and decimal separator.
        self._totals = np.zeros((2, len(numeric_indices), len(_DECIMAL_SEPARATORS)))
        self._section_totals = self._totals.copy()  # since the last subtotal

    def accumulate_rows(self, rows: pd.DataFrame) -> list[int]:
        """Add the next rows, except labelled sums of the rows above, whose numbers it returns."""
        terms = self._read_terms(rows)
        subtotal_numbers = []
        start = 0
        for index in [*np.flatnonzero(self._find_labels(rows)), len(rows)]:
            section_totals = _sum_terms(terms[start:index])
            self._totals += section_totals
            self._section_totals += section_totals
            start = index
            if index < len(rows) and any(
                _is_sum(terms[index], totals, is_labelled=True)
                for totals in (self._section_totals, self._totals)
            ):
                subtotal_numbers.append(rows.index[index])
                self._section_totals[:] = 0
                start += 1
        return subtotal_numbers

    def is_total(self, row: pd.DataFrame, excluded_rows: pd.DataFrame) -> bool:
        """Whether the one `row` has the sums of the accumulated rows, less `excluded_rows`."""
        totals = self._totals - _sum_terms(self._read_terms(excluded_rows))
        return _is_sum(self._read_terms(row)[0], totals, is_labelled=False)

    def _find_labels(self, rows: pd.DataFrame) -> np.ndarray:
        is_labelled = np.zeros(len(rows), bool)
        for index, (_, values) in enumerate(rows.items()):
            if self._numeric_indices and (index not in self._numeric_indices or not index):
                distinct_values = pd.Series(values.unique()).astype("string[pyarrow]")
                labels = distinct_values[distinct_values.str.contains(_LABEL_PATTERN, na=False)]
                is_labelled |= values.isin(labels).to_numpy() if len(labels) else False
        return is_labelled

    def _read_terms(self, rows: pd.DataFrame) -> np.ndarray:
        """Return (row_count, column_count, separator_count), with 0 for anything but a number."""
        terms = np.zeros((len(self._numeric_indices), len(_DECIMAL_SEPARATORS), len(rows)))
        for column_terms, column_index in zip(terms, self._numeric_indices):
            parsed = parse_numeric_strings(rows.iloc[:, column_index])
            for out, separator in zip(column_terms, _DECIMAL_SEPARATORS):
                numbers, _ = parsed.resolve_numbers(separator)
                np.nan_to_num(numbers, posinf=0, neginf=0).take(parsed.value_indices, out=out)
        return terms.transpose(2, 0, 1)


def _sum_terms(terms: np.ndarray) -> np.ndarray:
    return np.array([terms.sum(0), np.count_nonzero(terms, 0)])


def _is_sum(values: np.ndarray, totals: np.ndarray, is_labelled: bool) -> bool:
    sums, term_counts = totals
    is_sum = np.isclose(values, sums, rtol=_RELATIVE_TOLERANCE, atol=0) & (values != 0)
    sum_count = (is_sum & (term_counts >= (2 if is_labelled else _MIN_TERM_COUNT))).any(1).sum()
    number_count = values.any(1).sum()
    if is_labelled and number_count > 1 and is_sum.any(1).sum() == number_count:
        return True  # It repeats a section of one row.
    if sum_count != 1 or is_labelled:
        return bool(sum_count)
    return bool(number_count == 1 or term_counts[is_sum].max() >= _CONCLUSIVE_TERM_COUNT)
