"""Test rows: their target, their predictions from one evaluation of each member, and a score."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastembed_rf.data.anomalies import AnomalyCounts
from fastembed_rf.data.schema import Table
from fastembed_rf.data.target import Target, read_matching_target
from fastembed_rf.model.intervals import compute_interval_levels
from fastembed_rf.model.predictor import Model


class Predictions(NamedTuple):
    """`y_pred` and `by_member` are (row_count, output_count), on the scale of the fit."""

    y_pred: np.ndarray
    by_member: dict[str, np.ndarray]  # Empty if only one member reads the features.
    intervals: dict[float, np.ndarray]  # (row_count, 2) in the target's units, by coverage


def read_test_target(
    fitted_model: Model, y: Any, row_count: int, sample_weight: Any = None
) -> Target:
    """Read `y` with the model's transform and classes. A class that the model lacks is -1."""
    fitted = Target(np.empty(0), np.empty(0), fitted_model.loss, fitted_model.classes)
    return read_matching_target(y, row_count, fitted, fitted_model.log_target, sample_weight)


def compute_score(fitted_model: Model, target: Target, y_pred: np.ndarray) -> float:
    """Return the accuracy, or the fraction of the best constant's loss that `y_pred` removes.

    For the squared error that is the R², in the target's units.
    """
    if target.class_count:
        return float(np.average(y_pred.argmax(1) == target.values, weights=target.weights))
    target = target._replace(values=fitted_model.invert_target_transform(target.values))
    constant_loss = target.compute_mean_loss(np.tile(target.fit_constant(), (len(y_pred), 1)))
    loss = target.compute_mean_loss(fitted_model.invert_target_transform(y_pred))
    return 1 - loss / constant_loss if constant_loss > 0 else np.nan


def predict_test_rows(
    fitted_model: Model,
    frame: pd.DataFrame,
    n_jobs: int | None,
    coverages: Sequence[float] = (),
    anomaly_counts: AnomalyCounts | None = None,
) -> Predictions:
    """Predict an aligned `frame`, with intervals for those `coverages` that the model supports."""
    member_names = list(fitted_model.get_member_fractions())
    if len(member_names) == 1:
        member_names = []
    models = [fitted_model, *map(fitted_model.isolate_member, member_names)]
    intervals = fitted_model.intervals
    coverages = [
        coverage
        for coverage in coverages
        if intervals is not None and intervals.supports_levels(compute_interval_levels(coverage))
    ]
    levels = np.ravel([compute_interval_levels(coverage) for coverage in coverages])

    def predict_batch(table: Table) -> np.ndarray:
        member_predictions = fitted_model.predict_members(table)
        outputs = [model.predict(table, member_predictions) for model in models]
        if coverages:
            outputs.append(fitted_model.predict_quantiles(table, levels, member_predictions))
        return np.hstack(outputs)

    # Unseen categories are expected in test rows, so anomalies are counted and not reported.
    anomaly_counts = AnomalyCounts() if anomaly_counts is None else anomaly_counts
    outputs = fitted_model.map_rows(predict_batch, frame, n_jobs, anomaly_counts)
    point_outputs, quantiles = np.hsplit(outputs, [outputs.shape[1] - len(levels)])
    y_pred, *member_outputs = np.hsplit(point_outputs, len(models))
    bounds = quantiles.reshape(len(frame), len(coverages), 2).swapaxes(0, 1)
    return Predictions(
        y_pred, dict(zip(member_names, member_outputs)), dict(zip(coverages, bounds))
    )
