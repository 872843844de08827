"""The range of each column in training, and the values of new rows that lie outside it."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastembed_rf.data.formats import NumberFormat
from fastembed_rf.data.schema import Schema
from fastembed_rf.data.source import ColumnSource

NOVELTY_LABELS = np.array(["", "new category", "out of range", "newly missing"], object)
"""The label of each novelty code. If several codes apply to a value, the highest is reported."""
UNSEEN_CATEGORY_CODE = 1
OUT_OF_RANGE_CODE = 2
NEWLY_MISSING_CODE = 3


class ColumnRange(NamedTuple):
    """A column's training values. The bounds of a categorical column are infinite."""

    has_missing: bool
    low: float = -np.inf
    high: float = np.inf


def measure_column_ranges(
    schema: Schema, source: ColumnSource, time_col: Any
) -> dict[Hashable, ColumnRange]:
    """Return the used columns' ranges. That of `time_col` includes all later times."""
    ranges = {}
    for column in schema.used_columns:
        has_missing = bool(find_missing_values(schema, source, column).any())
        ranges[column] = ColumnRange(has_missing)
        if schema.has_numeric_range(column):
            numbers = source.get_numbers(column)
            if not np.isnan(numbers).all():
                is_time = isinstance(time_col, Hashable) and column == time_col
                high = np.inf if is_time else np.nanmax(numbers)
                ranges[column] = ColumnRange(has_missing, np.nanmin(numbers), high)
    return ranges


def compute_novelty_codes(
    schema: Schema, column_ranges: Mapping[Hashable, ColumnRange], frame: pd.DataFrame
) -> np.ndarray:
    """Return indices into `NOVELTY_LABELS`, with the shape (row_count, used_column_count)."""
    source = schema.build_source(frame)
    unseen_masks = schema.find_unseen_categories(source)
    codes = np.zeros((len(schema.used_columns), len(frame)), np.int8)
    for column_codes, column in zip(codes, schema.used_columns):
        has_missing, low, high = column_ranges[column]
        is_missing = find_missing_values(schema, source, column)
        if column in unseen_masks:
            column_codes[unseen_masks[column] & ~is_missing] = UNSEEN_CATEGORY_CODE
        if low > -np.inf:
            numbers = source.get_numbers(column)
            column_codes[(numbers < low) | (numbers > high)] = OUT_OF_RANGE_CODE
        if not has_missing:
            column_codes[is_missing] = NEWLY_MISSING_CODE
    return codes.T


def find_missing_values(schema: Schema, source: ColumnSource, column: Hashable) -> np.ndarray:
    column_format = schema.formats.get(column)
    allows_text = isinstance(column_format, NumberFormat) and column_format.allows_text
    if column_format is None or allows_text:
        return np.asarray(pd.isna(source.get_categories(column)))
    return np.isnan(source.get_numbers(column))
