"""The report's statistics of predictive accuracy. Each `_plot` field is an image's data URL."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from fastembed_rf.common.sampling import sample_row_indices
from fastembed_rf.data.target import Target
from fastembed_rf.explain.reporting.figures import (
    draw_calibration_curve,
    draw_prediction_scatter,
    render_figure,
)
from fastembed_rf.model.evaluation import Predictions
from fastembed_rf.model.predictor import Model
from fastembed_rf.plotting.text import format_label

# The fractions of the rows that the reported thresholds flag.
FLAGGED_ROW_FRACTIONS = np.array([0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5])
MAX_CONFUSION_CLASS_COUNT = 6  # More classes would overflow the page's width.
MAX_SCATTER_ROW_COUNT = 3000  # More points would show more outliers, and hide the density.


class RegressionSummary(NamedTuple):
    mean_prediction: float
    mean_target: float
    scatter_plot: str
    interval_table: pd.DataFrame  # Empty if the model has no intervals.


class ClassificationSummary(NamedTuple):
    """Statistics of one class, the positive one, against all others."""

    class_name: str
    base_rate: float
    auc: float | None  # None if all rows or no rows are positive.
    threshold_table: pd.DataFrame | None  # None if no row is positive.
    calibration_plot: str
    is_rarely_predicted: bool
    confusion_matrix: pd.DataFrame


def summarize_regression(
    fitted_model: Model, target: Target, predictions: Predictions
) -> RegressionSummary:
    y_true = fitted_model.invert_target_transform(target.values)
    y_pred = fitted_model.invert_target_transform(predictions.y_pred[:, 0])
    indices = sample_row_indices(len(y_true), MAX_SCATTER_ROW_COUNT)
    draw = partial(
        draw_prediction_scatter, y_pred[indices], y_true[indices], fitted_model.log_target
    )
    interval_rows = []
    for coverage, bounds in predictions.intervals.items():
        lower, upper = bounds.T
        is_covered = (lower <= y_true) & (y_true <= upper)
        interval_rows.append(
            {
                "Range": f"{coverage:.0%}",
                "Held the actual value": f"{is_covered.mean():.0%}",
                "Typical width": np.median(upper - lower),
            }
        )
    return RegressionSummary(
        mean_prediction=y_pred.mean(),
        mean_target=y_true.mean(),
        scatter_plot=render_figure(draw, 4.6),
        interval_table=pd.DataFrame(interval_rows),
    )


def summarize_classification(
    target: Target, y_pred: np.ndarray, positive_index: int
) -> ClassificationSummary:
    assert target.classes is not None
    class_name = format_label(target.classes[positive_index])
    probabilities = y_pred[:, positive_index]
    predicted_indices = y_pred.argmax(1)
    is_positive = target.values == positive_index
    positive_count = is_positive.sum()
    has_both_classes = 0 < positive_count < len(is_positive)
    draw = partial(draw_calibration_curve, probabilities, is_positive, class_name)
    return ClassificationSummary(
        class_name=class_name,
        base_rate=is_positive.mean(),
        auc=roc_auc_score(is_positive, probabilities) if has_both_classes else None,
        threshold_table=_build_threshold_table(probabilities, is_positive)
        if positive_count
        else None,
        calibration_plot=render_figure(draw, 4.2),
        is_rarely_predicted=(predicted_indices == positive_index).sum() < positive_count / 2,
        confusion_matrix=_build_confusion_matrix(target, predicted_indices, positive_index),
    )


def _build_threshold_table(probabilities: np.ndarray, is_positive: np.ndarray) -> pd.DataFrame:
    quantiles = np.quantile(probabilities, 1 - FLAGGED_ROW_FRACTIONS, method="lower")
    thresholds = np.unique(np.floor(1000 * quantiles) / 1000)  # Rounded as they are displayed.
    rows = []
    for threshold in thresholds[::-1]:
        is_flagged = probabilities >= threshold
        true_positive_count = (is_flagged & is_positive).sum()
        rows.append(
            {
                "Threshold": f"{threshold:.1%}",
                "Rows flagged": f"{is_flagged.mean():.0%}",
                "Precision": f"{true_positive_count / max(is_flagged.sum(), 1):.0%}",
                "Recall": f"{true_positive_count / is_positive.sum():.0%}",
            }
        )
    return pd.DataFrame(rows)


def _build_confusion_matrix(
    target: Target, predicted_indices: np.ndarray, positive_index: int
) -> pd.DataFrame:
    """List the positive class and the most frequent ones, then all others as one class."""
    assert target.classes is not None
    by_frequency = np.argsort(-target.count_class_rows(), kind="stable")
    class_indices = list(dict.fromkeys([positive_index, *by_frequency]))[:MAX_CONFUSION_CLASS_COUNT]
    other_index = len(class_indices)
    # The extra last element maps -1, a class that the model lacks.
    matrix_indices = np.full(target.class_count + 1, other_index)
    matrix_indices[class_indices] = np.arange(other_index)
    counts = np.zeros((other_index + 1, other_index + 1), int)
    np.add.at(counts, (matrix_indices[target.values], matrix_indices[predicted_indices]), 1)
    names = [format_label(label, 20) for label in target.classes[class_indices]]
    if counts[other_index].any() or counts[:, other_index].any():
        names.append("another class")
    else:
        counts = counts[:other_index, :other_index]
    return pd.DataFrame(
        counts, [f"Is {name}" for name in names], [f"Called {name}" for name in names]
    )
