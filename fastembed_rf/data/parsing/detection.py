"""Detection of numeric columns that are stored as strings."""

import numpy as np
import pandas as pd

from fastembed_rf.common.sampling import sample_row_indices
from fastembed_rf.data.parsing.dates import has_date_values
from fastembed_rf.data.parsing.missing import is_missing_marker
from fastembed_rf.data.parsing.numbers import has_numeric_values
from fastembed_rf.data.parsing.numeric_strings import (
    ParsedNumbers,
    has_words,
    parse_numeric_strings,
)
from fastembed_rf.data.parsing.times import has_time_values
from fastembed_rf.data.vocabulary import TYPE_SAMPLE_ROW_COUNT

# Lower thresholds tolerate more unparsable values, but mistake more categories for numbers.
_MIN_NUMERIC_ROW_RATIO = 9  # Numeric rows per unparsable row.
_MIN_NUMERIC_VALUE_RATIO = 4  # Distinct numbers per distinct unparsable value.
_MIN_NUMERIC_VALUE_COUNT = 5


def detect_numeric_strings(values: pd.Series, is_forced: bool = False) -> ParsedNumbers | None:
    """Parse a column of strings or mixed types if it is mostly numeric, or else return None.

    That requires 90% of its rows, or 80% of its distinct values. A `category` dtype,
    identifiers such as "007", or a few strings such as "0", "a" and "b" make it categorical, and
    20240131 is a date, unless the numeric type `is_forced`.
    """
    if values.dtype.kind not in "OU" or has_numeric_values(values):
        return None
    if is_forced:
        parsed = parse_numeric_strings(values)
        is_temporal = has_date_values(values) or has_time_values(values)
        return None if is_temporal and parsed.is_unparsable.any() else parsed
    if isinstance(values.dtype, pd.CategoricalDtype):
        return None

    # A sample rejects most categorical columns without parsing all their rows.
    sample_indices = sample_row_indices(len(values), TYPE_SAMPLE_ROW_COUNT)
    sampled_values = values.iloc[sample_indices]
    if _has_only_words(sampled_values):
        return None
    sample = parse_numeric_strings(sampled_values)
    if not sample.is_number.any() and sample.is_unparsable.sum() > 1:
        return None

    parsed = parse_numeric_strings(values)
    is_number = parsed.is_number
    is_unparsable = parsed.is_unparsable
    row_counts = np.bincount(parsed.value_indices)
    min_row_count = _MIN_NUMERIC_ROW_RATIO * row_counts[is_unparsable].sum()
    min_value_count = max(_MIN_NUMERIC_VALUE_COUNT, _MIN_NUMERIC_VALUE_RATIO * is_unparsable.sum())
    is_mostly_numeric = (
        row_counts[is_number].sum() >= min_row_count or is_number.sum() >= min_value_count
    )
    is_few_categories = is_unparsable.any() and is_number.sum() < _MIN_NUMERIC_VALUE_COUNT
    if not is_number.any() or not is_mostly_numeric or is_few_categories:
        return None
    return None if parsed.has_identifiers() or has_date_values(values) else parsed


def _has_only_words(values: pd.Series) -> bool:
    """Whether the values present are several different words. This is faster than parsing them."""
    present_values = [value for value in values.dropna().tolist() if not is_missing_marker(value)]
    return all(map(has_words, present_values)) and len(set(present_values)) > 1
