"""The stages of a fit before the networks: the exposure, constraints, trend and features."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastembed_rf.common.progress import create_progress_bar
from fastembed_rf.data.columns import make_unique_name
from fastembed_rf.data.dataset import TrainingData
from fastembed_rf.data.schema import FeatureTransformer, Schema, Table
from fastembed_rf.data.target import Target
from fastembed_rf.feature_selection.automatic import SelectionResult, select_features
from fastembed_rf.features.stages import build_feature_options, fit_stage_features
from fastembed_rf.forecast.backtest import Backtest
from fastembed_rf.forecast.detrending import remove_trend
from fastembed_rf.forecast.trend import Trend
from fastembed_rf.model.exposure import Exposure
from fastembed_rf.training.options import FitOptions
from fastembed_rf.training.reserved_columns import (
    apply_constraints,
    drop_derived_features,
    separate_exposure,
)


class FeatureResult(NamedTuple):
    """The result of `fit_features`, for one target."""

    data: TrainingData  # Its target is detrended, and divided by the exposure.
    observed_target: Target
    min_prediction: float  # per unit of exposure
    exposure: Exposure | None
    trend: Trend | None
    backtest: Backtest | None
    selection: SelectionResult
    auxiliary_features: list[FeatureTransformer]  # those that the exposure and the trend read


def fit_features(data: TrainingData, options: FitOptions) -> FeatureResult:
    n_jobs = options.network.n_jobs
    observed_target = data.target
    reserved_columns: list[Hashable] = list(options.monotonic_cst)
    auxiliary_features = []
    exposure = None
    if options.exposure_col is not None:
        data, exposure = separate_exposure(data, options.exposure_col)
        reserved_columns.append(options.exposure_col)
        auxiliary_features.append(exposure.feature)
    data = apply_constraints(data, options.monotonic_cst)
    min_prediction = data.target.loss.fit_min_prediction(data.target.values, data.target.weights)

    readings = options.readings | dict.fromkeys(reserved_columns, ())
    feature_options = build_feature_options(data, options.time_col, readings)
    data, trend, backtest = remove_trend(data, feature_options, n_jobs)
    if trend:
        auxiliary_features.append(feature_options.base_schema.features_by_array[trend.feature_name])
        data = _detrend_validation_rows(data, feature_options.base_schema, trend)

    data = fit_stage_features(data, feature_options, "before_selection")
    required_names = [*data.directions, *(trend.required_names if trend else [])]
    backtest_target = backtest.target if backtest else data.target
    with create_progress_bar("Pruning", options.network.verbose, range(1)):
        selection = select_features(
            data, options.prune, options.time_col, required_names, backtest_target, n_jobs
        )
    data = data.select_features(selection.kept_names)
    data = fit_stage_features(data, feature_options, "after_selection")
    return FeatureResult(
        drop_derived_features(data, reserved_columns),
        observed_target,
        -np.inf if options.log_target else min_prediction,
        exposure,
        trend,
        backtest,
        selection,
        auxiliary_features,
    )


def _detrend_validation_rows(data: TrainingData, schema: Schema, trend: Trend) -> TrainingData:
    if not (validation := data.validation):
        return data
    offsets, factors = trend.compute_coefficients(schema.transform_frame(validation.frame))
    target = validation.target._replace(values=validation.target.values - offsets)
    return data._replace(validation=validation._replace(target=target.divide_values(factors)))


def share_features(results: Sequence[FeatureResult]) -> list[FeatureResult]:
    """Give every target the features of all, so that one set of networks can serve them.

    A target's trees do not get the categorical features that only others selected.
    """
    if len(results) == 1:
        return list(results)
    features: dict[str, FeatureTransformer] = {}
    arrays: dict[str, np.ndarray] = {}
    for result in results:
        table = result.data.table
        for feature in result.data.schema.features:
            values = [table[name] for name in feature.array_names]
            if feature.name in features:
                shared_values = [arrays[name] for name in features[feature.name].array_names]
                if np.array_equal(values, shared_values):
                    continue
                renamed: Any = feature  # It was learned from another target.
                feature = replace(renamed, name=make_unique_name(feature.name, features))
            features[feature.name] = feature
            arrays.update(zip(feature.array_names, values, strict=True))
    schema = replace(results[0].data.schema, features=list(features.values()))

    def share_schema(result: FeatureResult) -> FeatureResult:
        data = result.data
        selection = result.selection
        other_names = [
            name for name in schema.cardinalities if name not in data.schema.cardinalities
        ]
        removals = [each for each in selection.report.removals if each.column not in features]
        return result._replace(
            data=data._replace(
                schema=schema, table=Table(data.table.arrays | arrays, data.table.row_count)
            ),
            selection=selection._replace(
                network_only_names=[*selection.network_only_names, *other_names],
                report=selection.report._replace(removals=removals),
            ),
        )

    return [share_schema(result) for result in results]
