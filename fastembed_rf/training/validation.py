"""What a fitted model learns from rows that it was not fitted on: its score and its intervals."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fastembed_rf.crossfit.scorer import ValidationScorer
from fastembed_rf.data.schema import Table
from fastembed_rf.data.target import Target
from fastembed_rf.ensemble.base import FitContext
from fastembed_rf.model.evaluation import compute_score, predict_test_rows, read_test_target
from fastembed_rf.model.intervals import Intervals
from fastembed_rf.model.predictor import Model
from fastembed_rf.training.calibration import (
    CalibrationRows,
    HeldOutRows,
    find_target_bounds,
    fit_intervals,
)
from fastembed_rf.training.feature_stages import FeatureResult
from fastembed_rf.training.members import Ensemble, predict_calibration_rows

type Predicted = tuple[np.ndarray, np.ndarray]
"""The indices of some training rows, and their out-of-sample predictions."""


def add_out_of_sample_results(
    model: Model, features: FeatureResult, context: FitContext, ensemble: Ensemble
) -> Model:
    """Return `model` with its validation score and, for a regression, its intervals."""
    predicted = None
    held_out = None
    if validation := features.data.validation:
        table = model.schema.transform_frame(validation.frame)
        score = compute_score(model, validation.observed_target, model.predict(table))
        inputs = model.build_member_inputs(table)
        held_out = HeldOutRows(
            table,
            inputs.tree_matrix,
            _restore_exposure(model, table, validation.target),
            model.predict_detrended(inputs),
            model.trend.compute_error_scales(table) if model.trend else np.ones(table.row_count),
            validation.observed_target.values,
        )
    else:
        predicted = predict_calibration_rows(context, ensemble)
        out_of_fold = context.network_result.out_of_fold
        score = _score_training_rows(
            model, features, predicted or (np.arange(len(out_of_fold)), out_of_fold)
        )
    model = replace(model, validation_score=score)
    if model.classes is not None:
        return model
    return replace(model, intervals=_fit_intervals(model, features, context, predicted, held_out))


def _restore_exposure(model: Model, table: Table, target: Target) -> Target:
    return target.divide_values(1 / model.exposure.read_values(table)) if model.exposure else target


def _score_training_rows(model: Model, features: FeatureResult, predicted: Predicted) -> float:
    """Score detrended predictions in the target's units, as forecasts if there is a backtest."""
    row_indices, y_pred = predicted
    table = features.data.table.take_rows(row_indices)
    observed_target = features.observed_target.take_rows(row_indices)
    if features.backtest:  # Add what the row's origin did not know of the trend.
        surprises = features.data.target.values - features.backtest.target.values
        y_pred = y_pred + surprises[row_indices, None]
    return compute_score(model, observed_target, model.restore_prediction(table, y_pred))


def _fit_intervals(
    model: Model,
    features: FeatureResult,
    context: FitContext,
    predicted: Predicted | None,
    held_out: HeldOutRows | None,
) -> Intervals:
    """Calibrate on the scale of the detrended target, with its exposure."""
    data = features.data
    rows = context.tree_rows
    networks = context.network_result.networks
    masked_inputs = networks.inputs.encode_rows(rows.masked_table, is_training=True)
    masked_predictions = networks.predict_out_of_fold(
        lambda row_indices, _: masked_inputs[row_indices],
        data.folds.fold_indices[rows.copied_indices],
        context.n_jobs,
    )
    out_of_fold = np.r_[context.network_result.out_of_fold, masked_predictions]
    validation_indices, y_pred = predicted or (None, None)
    backtest = features.backtest
    if model.exposure:
        exposures = model.exposure.read_values(data.table)[:, None]
        out_of_fold *= np.r_[exposures, exposures[rows.copied_indices]]
        y_pred = None if y_pred is None else y_pred * exposures[validation_indices]
        data = data._replace(target=_restore_exposure(model, data.table, data.target))
        if backtest:
            backtest = backtest._replace(
                target=_restore_exposure(model, data.table, backtest.target)
            )
    category_counts = networks.inputs.category_counts
    calibration_rows = CalibrationRows(
        matrix=rows.matrix,
        copied_indices=rows.copied_indices,
        masked_table=rows.masked_table,
        out_of_fold_predictions=out_of_fold,
        category_counts={name: category_counts[name] for name in data.schema.vocabularies},
        validation_indices=validation_indices,
        validation_predictions=y_pred,
        held_out=held_out,
    )
    bounds = (min(model.min_prediction, 0), np.inf)  # The target can exceed its range with a trend.
    if not (model.trend or model.exposure):
        bounds = find_target_bounds(features.observed_target, model.min_prediction)
    return fit_intervals(
        data,
        calibration_rows,
        observed_target=features.observed_target,
        backtest=backtest,
        bounds=bounds,
        is_forecast=context.is_forecast,
        n_jobs=context.n_jobs,
    )


def add_validation_scores(
    model: Model, frame: pd.DataFrame, y: Any, sample_weight: Any, n_jobs: int | None
) -> Model:
    """Return `model` with its score and its members' losses on the rows of an aligned `frame`."""
    target = read_test_target(model, y, len(frame), sample_weight)
    predictions = predict_test_rows(model, frame, n_jobs)
    y_preds = predictions.by_member or dict.fromkeys(
        model.get_member_fractions(), predictions.y_pred
    )
    is_known = (target.values >= 0) | (not target.class_count)
    reports = dict(model.member_reports)
    if is_known.any():
        scorer = ValidationScorer.from_target(target.take_rows(is_known))
        losses = scorer.compute_relative_losses({k: v[is_known] for k, v in y_preds.items()})
        reports |= {k: reports[k]._replace(validation_loss=loss) for k, loss in losses.items()}
    score = compute_score(model, target, predictions.y_pred)
    return replace(model, member_reports=reports, validation_score=score)
