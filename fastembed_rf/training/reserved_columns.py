"""Columns with a special role: the exposure, and those with a monotonic constraint.

Each is read through one numeric feature only, since any other would break its guarantee.
"""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fastembed_rf.common.errors import InputError, Parameter
from fastembed_rf.common.messages import format_first_value, format_row_count
from fastembed_rf.data.columns import make_unique_name
from fastembed_rf.data.dataset import TrainingData
from fastembed_rf.data.formats import NumberFormat, TimeFormat
from fastembed_rf.data.schema import FeatureTransformer, Schema
from fastembed_rf.data.source import ColumnSource
from fastembed_rf.features.exposure import ExposureFeature
from fastembed_rf.features.numeric import MISSING_INDICATOR, NumericFeature
from fastembed_rf.features.rank import RankFeature
from fastembed_rf.model.exposure import Exposure


def read_exposures(schema: Schema, source: ColumnSource, column: Hashable) -> np.ndarray:
    """Return the exposures of training or validation rows, which must be positive."""
    if not isinstance(schema.formats.get(column), NumberFormat):
        raise InputError(
            Parameter("exposure_col", column), " must hold numbers. Convert that column first."
        )
    exposures = source.get_numbers(column)
    is_invalid = ~(exposures > 0)
    if is_invalid.any():
        example = format_first_value(pd.Series(source.get_raw_values(column)), is_invalid)
        raise ValueError(
            f"The exposure {column!r} is zero, negative or missing in "
            f"{format_row_count(int(is_invalid.sum()))}, such as {example}. Drop those rows."
        )
    return exposures


def separate_exposure(data: TrainingData, column: Hashable) -> tuple[TrainingData, Exposure]:
    """Return `data` with rates as its target, and without the features of the exposure `column`.

    Each row is weighted by its exposure.
    """
    exposures = read_exposures(data.schema, data.source, column)
    feature = ExposureFeature(make_unique_name("(exposure)", data.schema.feature_names), column)
    exposure = Exposure(feature, float(np.average(exposures, weights=data.target.weights)))
    data = data._replace(target=data.target.divide_values(exposures))
    data = data.drop_features(f.name for f in data.schema.features if column in f.columns)
    if not data.schema.features:
        raise ValueError(f"The exposure {column!r} is the only column: add one to learn from.")
    if validation := data.validation:
        exposures = read_exposures(data.schema, data.schema.build_source(validation.frame), column)
        validation = validation._replace(target=validation.target.divide_values(exposures))
    return data._replace(validation=validation), exposure


def apply_constraints(data: TrainingData, monotonic_cst: Mapping[Hashable, Any]) -> TrainingData:
    """Give each constrained column one numeric feature, and record that feature's direction."""
    if monotonic_cst and data.target.class_count > 2:
        raise InputError(
            Parameter("monotonic_cst"),
            f" needs a number or two classes as the target, but there are "
            f"{data.target.class_count} classes. Remove it, or merge the classes into two.",
        )
    directions = {}
    for column, direction in monotonic_cst.items():
        values = data.source.get_raw_values(column)
        features = [feature for feature in data.schema.features if column in feature.columns]
        if getattr(values.dtype, "ordered", False):
            data = data.drop_features(feature.name for feature in features)
            name = make_unique_name(str(column), data.schema.feature_names)
            rank = RankFeature.fit(name, column, pd.Series(values))
            data = data.add_feature(rank, rank.transform_columns(data.source))
        elif isinstance(data.schema.formats.get(column), NumberFormat | TimeFormat):
            name = next(f.name for f in features if isinstance(f, NumericFeature) and not f.part)
        else:
            raise InputError(
                Parameter("monotonic_cst"),
                f" names column {column!r}, which is neither a number nor an ordered category. "
                "Give its categories an order, or remove the constraint.",
            )
        directions[name] = int(direction)
    return drop_derived_features(data._replace(directions=directions), list(monotonic_cst))


def drop_derived_features(data: TrainingData, reserved_columns: list[Hashable]) -> TrainingData:
    """Drop the unconstrained features that depend on the value of one of `reserved_columns`."""

    def is_allowed(feature: FeatureTransformer) -> bool:
        is_indicator = isinstance(feature, NumericFeature) and feature.part == MISSING_INDICATOR
        is_independent = not any(column in reserved_columns for column in feature.columns)
        return is_independent or is_indicator or feature.name in data.directions

    return data.select_features([f.name for f in data.schema.features if is_allowed(f)])
