"""The input rows from which features are computed, with each column parsed at most once."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fastembed_rf.data.date_parts import compute_date_part
from fastembed_rf.data.formats import ColumnFormat, DateFormat, NumberFormat, TimeFormat
from fastembed_rf.data.frames import ColumnValues, Record, to_pandas_column
from fastembed_rf.data.parsing.dates import parse_dates
from fastembed_rf.data.parsing.missing import is_missing_marker
from fastembed_rf.data.parsing.numbers import parse_numbers
from fastembed_rf.data.parsing.text_numbers import TEXT_NUMBER_PARTS, extract_text_numbers
from fastembed_rf.data.parsing.times import parse_times
from fastembed_rf.data.vocabulary import MAX_EXACT_INTEGER, factorize_values

_NUMBER_TYPES = {float, int, np.float64, np.float32, np.int64, np.int32}


class ColumnSource(ABC):
    """Cached access to input columns. `features` holds the arrays computed from them so far."""

    def __init__(self, row_count: int, formats: Mapping[Hashable, ColumnFormat]) -> None:
        self.row_count = row_count
        self.features: dict[str, np.ndarray] = {}
        self._formats = formats
        self._raw_values: dict[Hashable, ColumnValues] = {}
        self._numbers: dict[tuple[Hashable, str | None], np.ndarray] = {}
        self._numeric_categories: dict[Hashable, np.ndarray] = {}
        self._dates: dict[Hashable, np.ndarray] = {}

    @abstractmethod
    def _extract_column(self, column: Hashable) -> ColumnValues: ...

    def get_raw_values(self, column: Hashable) -> ColumnValues:
        """Return a column without parsing it."""
        if column not in self._raw_values:
            self._raw_values[column] = self._extract_column(column)
        return self._raw_values[column]

    def get_numbers(self, column: Hashable, part: str | None = None) -> np.ndarray:
        """Return a column as float64, with NaN for missing values. Dates and times are seconds.

        `part` is one of `DATE_PARTS` for a date, "Hour" for a time of day, or one of
        `TEXT_NUMBER_PARTS` for a string.
        """
        key = (column, part)
        numbers = self._numbers.get(key)
        if numbers is None:
            numbers = self._parse_numbers(column, part)
            self._numbers[key] = numbers
        return numbers

    def get_categories(self, column: Hashable, part: str | None = None) -> ColumnValues:
        """Return the values that a vocabulary encodes.

        In a numeric column, "1,200" and 1200 are one category, unless its format has
        `has_text_categories`.
        """
        if part:
            return self.get_numbers(column, part)
        column_format = self._formats.get(column)
        if not isinstance(column_format, NumberFormat):
            return self.get_raw_values(column)
        if column_format.has_text_categories:
            return strip_strings(self.get_raw_values(column))
        if column in self._numeric_categories:
            return self._numeric_categories[column]
        values = self.get_raw_values(column)
        if values.dtype.kind in "biuf":
            return values
        if pd.api.types.infer_dtype(values) in ("integer", "floating", "empty"):
            return values
        if column_format.allows_text:
            numbers = self.get_numbers(column)
        else:
            numbers = parse_numbers(values, column, replace(column_format, allows_text=True))
        self._numeric_categories[column] = restore_inexact_values(values, numbers)
        return self._numeric_categories[column]

    def _parse_numbers(self, column: Hashable, part: str | None) -> np.ndarray:
        values = self.get_raw_values(column)
        if part in TEXT_NUMBER_PARTS:  # One pass over the strings yields all these parts.
            for text_part, numbers in zip(TEXT_NUMBER_PARTS, extract_text_numbers(values)):
                self._numbers[column, text_part] = numbers
            return self._numbers[column, part]
        column_format = self._formats.get(column)
        if isinstance(column_format, DateFormat):
            if column not in self._dates:
                self._dates[column] = parse_dates(values, column, column_format)
            return compute_date_part(self._dates[column], part or "Elapsed")
        if isinstance(column_format, TimeFormat):
            return (
                self.get_numbers(column) // 3600
                if part
                else parse_times(values, column, column_format)
            )
        return parse_numbers(values, column, column_format or NumberFormat())


class FrameSource(ColumnSource):
    """The columns of a pandas frame."""

    def __init__(self, frame: pd.DataFrame, formats: Mapping[Hashable, ColumnFormat]) -> None:
        super().__init__(len(frame), formats)
        self._frame = frame

    def _extract_column(self, column: Hashable) -> ColumnValues:
        return to_pandas_column(self._frame[column])


class RecordSource(ColumnSource):
    """The values of a single row, which bypass pandas for low latency."""

    def __init__(self, record: Record, formats: Mapping[Hashable, ColumnFormat]) -> None:
        super().__init__(1, formats)
        self._record = record
        # One array for all the unambiguous numbers is much faster than parsing each column.
        columns = [
            column
            for column, column_format in formats.items()
            if type(column_format) is NumberFormat and _is_exact_number(record.get(column))
        ]
        matrix = np.array([float(record[column]) for column in columns])[:, None]
        for column, numbers in zip(columns, matrix):
            self._numbers[column, None] = numbers
            self._numeric_categories[column] = numbers

    def _extract_column(self, column: Hashable) -> ColumnValues:
        return np.fromiter([self._record[column]], object, 1)


def build_column_source(
    rows: pd.DataFrame | Record, formats: Mapping[Hashable, ColumnFormat]
) -> ColumnSource:
    if isinstance(rows, pd.DataFrame):
        return FrameSource(rows, formats)
    return RecordSource(rows, formats)


def restore_inexact_values(values: ColumnValues, numbers: np.ndarray) -> np.ndarray:
    """Return the parsed `numbers`, with the raw `values` that are unparsable or exceed float64."""
    is_inexact = ~(np.abs(numbers) < MAX_EXACT_INTEGER) & np.asarray(pd.notna(values))
    if not is_inexact.any():
        return numbers
    inexact_values = np.asarray(values, object)[is_inexact]
    categories = numbers.astype(object)
    categories[is_inexact] = [
        None if is_missing_marker(value) else value for value in inexact_values
    ]
    return categories


def strip_strings(values: ColumnValues) -> np.ndarray:
    """Return `values` without surrounding whitespace, and None for a marker such as "NA"."""
    value_indices, distinct_values = factorize_values(values)
    stripped_values = map(_strip_string, [*distinct_values, None])  # Index -1 is missing.
    return np.fromiter(stripped_values, object)[value_indices]


def _strip_string(value: Any) -> Any:
    if is_missing_marker(value):
        return None
    return value.strip() if isinstance(value, str) else value


def _is_exact_number(value: Any) -> bool:
    """Whether `float(value)` is lossless, and is the same in every number format."""
    if type(value) is str:
        return len(value) < 16 and value.isascii() and value.isdecimal()
    return type(value) in _NUMBER_TYPES and not abs(value) >= MAX_EXACT_INTEGER  # NaN passes.
