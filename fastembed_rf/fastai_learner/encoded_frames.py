"""Detecting a frame that some `TabularPandas` has encoded, and restoring its categories."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from fastembed_rf.common.messages import format_items
from fastembed_rf.data.parsing.numbers import has_numeric_values, parse_numbers
from fastembed_rf.data.schema import Schema
from fastembed_rf.data.tabular_pandas import decode_inputs, get_missing_indicators
from fastembed_rf.data.vocabulary import UNKNOWN_CODE, Vocabulary
from fastembed_rf.fastai_learner.learner_inputs import build_category_schema, get_fitted_schema
from fastembed_rf.features.categorical import CategoricalFeature

# Independent agreements between two frames that rule out chance. More would reject small frames.
MIN_AGREEMENT_COUNT = 20
# Some codes equal a category by chance. A larger limit would take more raw integers for codes.
MAX_KNOWN_CATEGORY_FRACTION = 0.1


class _RowMatchError(Exception):
    """The index of a frame does not provably identify rows of the `TabularPandas`."""


def find_encoded_columns(schema: Schema, frame: pd.DataFrame) -> list[Hashable]:
    """Return the columns of small integers, almost none of which is a category in `schema`."""
    return [
        feature.column
        for feature in schema.get_features(CategoricalFeature)
        if feature.column in frame.columns
        and _has_encoded_values(frame[feature.column], feature.vocabulary)
    ]


def _has_encoded_values(values: pd.Series, vocabulary: Vocabulary) -> bool:
    if values.dtype.kind not in "iu" or not len(values) or values.min() < 0:
        return False
    has_numeric_categories = all(
        type(category) in (int, float) or str(category).isdecimal()
        for category in vocabulary.categories
    )
    # `Categorify` produces int8 or int16.
    if has_numeric_categories and (values.max() > len(vocabulary) or values.dtype.itemsize > 2):
        return False
    is_known = vocabulary.encode_values(values) != UNKNOWN_CODE
    return bool(is_known.mean() < MAX_KNOWN_CATEGORY_FRACTION)


def restore_categories(to: Any, frame: pd.DataFrame) -> pd.DataFrame:
    """If `frame` holds codes, look up its categories in `to` by index. A raw frame is unchanged.

    That is correct only if the index identifies the same rows in both. So every shared column must
    agree with `to` (codes must partition the rows as the categories do), and the agreement must be
    too strong for chance.
    """
    schema = build_category_schema(to)
    encoded_columns = find_encoded_columns(schema, frame)
    has_code_dtypes = any(
        frame[name].dtype in ("int8", "int16") for name in schema.columns if name in frame.columns
    )
    if not encoded_columns and not has_code_dtypes:
        return frame
    for indicator, column in get_missing_indicators(to).items() if encoded_columns else ():
        if column in frame.columns and indicator not in frame.columns:
            raise ValueError(
                f"The rows are encoded, so column {column!r} is already filled, but they lack its "
                f"indicator {indicator!r}. Keep that column, or pass the raw frame."
            )
    try:
        return _look_up_rows(to, schema, frame)
    except _RowMatchError as error:
        if not encoded_columns:
            return frame
        raise ValueError(
            f"Column {format_items(encoded_columns)} holds codes, not categories, and they cannot "
            f"be recovered from the TabularPandas: {error}. Pass the raw frame instead."
        ) from None


def _look_up_rows(to: Any, schema: Schema, frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with the categories of the same rows of `to`, or raise `_RowMatchError`."""
    if not len(to.items):
        raise _RowMatchError("an exported learner keeps no rows")
    if get_fitted_schema(to) or not to.items.index.is_unique:
        raise _RowMatchError("its index does not identify the rows")
    row_indices = to.items.index.get_indexer(frame.index)
    if (row_indices < 0).any():
        raise _RowMatchError("its index lacks some of the rows")
    all_raw_rows = decode_inputs(to)
    raw_rows = all_raw_rows.iloc[row_indices]
    encoded_rows = to.items.iloc[row_indices]
    vocabularies = {
        feature.column: feature.vocabulary for feature in schema.get_features(CategoricalFeature)
    }
    restored = frame.copy(deep=False)
    agreement_count = 0
    for name in raw_rows.columns:
        if name not in frame.columns:
            continue
        values = frame[name]
        if vocabulary := vocabularies.get(name):
            codes = encoded_rows[name].to_numpy()
            restored[name] = raw_rows[name].array
            is_equal = np.array_equal(vocabulary.encode_values(values), codes)
            is_consistent = is_equal or _is_same_partition(values, codes)
            # The first row of a category and the rows of the most frequent one agree trivially.
            trivial_count = len(np.unique(codes)) + int(np.bincount(codes).max()) - 1
            agreement_count += len(codes) - trivial_count
        elif has_numeric_values(values) and values.notna().any():
            numbers = parse_numbers(values, name)
            raw_numbers = raw_rows[name].to_numpy()
            if np.array_equal(numbers, encoded_rows[name]):  # `to` itself has normalized them.
                numbers = raw_numbers
                restored[name] = raw_numbers
            is_present = values.notna().to_numpy()
            tolerance = 1e-5 * np.std(all_raw_rows[name])
            is_equal = np.allclose(numbers[is_present], raw_numbers[is_present], 1e-5, tolerance)
            if is_equal and all_raw_rows[name].nunique() > MIN_AGREEMENT_COUNT:
                agreement_count += MIN_AGREEMENT_COUNT
            is_consistent = (
                is_equal
                or _is_linear_transform(numbers[is_present], raw_numbers[is_present])
                or _is_same_partition(values, raw_numbers)
            )
        else:
            continue
        if not is_consistent:
            raise _RowMatchError(f"rows with the same index differ in {name!r}")
    if agreement_count < MIN_AGREEMENT_COUNT:
        raise _RowMatchError("there are too few rows to verify the match")
    return restored


def _is_same_partition(codes: pd.Series, categories: np.ndarray) -> bool:
    """Return whether `codes` and `categories` map one to one, ignoring unknown values in either."""
    if codes.dtype.kind not in "iu":
        return False
    pairs = pd.DataFrame({"code": codes.to_numpy(), "category": categories}).drop_duplicates()
    pairs = pairs[(pairs != UNKNOWN_CODE).all(axis=1)]
    return pairs["code"].is_unique and pairs["category"].is_unique


def _is_linear_transform(numbers: np.ndarray, raw_numbers: np.ndarray) -> bool:
    """Return whether another `Normalize` could have produced `numbers` from `raw_numbers`."""
    has_variance = numbers.std() * raw_numbers.std() > 0
    return bool(has_variance and np.corrcoef(numbers, raw_numbers)[0, 1] > 0.9999)
