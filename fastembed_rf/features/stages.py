"""Fitting every registered feature type, with the options that the `readings` parameter gives."""

from collections.abc import Hashable, Mapping
from typing import Any

from fastembed_rf.common.errors import InputError, Parameter
from fastembed_rf.common.messages import format_items
from fastembed_rf.data.columns import to_name_list
from fastembed_rf.data.dataset import FeatureOptions, TrainingData
from fastembed_rf.data.schema import FitStage
from fastembed_rf.features import FEATURES


def build_feature_options(
    data: TrainingData, time_col: Any, readings: Mapping[Hashable, Any]
) -> FeatureOptions:
    """Validate `readings`, so that an error is raised before any slow stage starts."""
    names_by_column = {column: to_name_list(names) for column, names in readings.items()}
    valid_names = [
        name for feature_type in FEATURES.values() for name in feature_type.reading_names
    ]
    for column, names in names_by_column.items():
        for name in names:
            if name not in valid_names:
                raise InputError(
                    Parameter("readings"),
                    f" gives column {column!r} the reading {name!r}. Choose from "
                    f"{format_items(valid_names)}, or give an empty list for none.",
                )
    options = FeatureOptions(data.schema, time_col, names_by_column)
    for feature_type in FEATURES.values():
        feature_type.check_options(data.source, options)
    return options


def fit_stage_features(
    data: TrainingData, options: FeatureOptions, stage: FitStage
) -> TrainingData:
    """Add the features of each type whose `fit_stage` is `stage`."""
    for feature_type in FEATURES.values():
        if feature_type.fit_stage == stage:
            data = feature_type.fit_features(data, options)
    return data
