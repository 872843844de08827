"""Removing the other columns' effects from the values that a trend is fitted to.

Otherwise a past promotion would raise a series' level, and repeat next year as a season.
"""

import numpy as np
import pandas as pd

from fastembed_rf.crossfit.scorer import ValidationScorer
from fastembed_rf.crossfit.subset_scorer import compute_proxy_residuals
from fastembed_rf.crossfit.target_encoding import compute_out_of_fold_means
from fastembed_rf.data.dataset import TrainingData
from fastembed_rf.data.date_parts import YEARLY_PARTS
from fastembed_rf.data.target import Target
from fastembed_rf.features.numeric import NumericFeature
from fastembed_rf.forecast.seasons import MEDIAN_WINDOW_PERIOD_COUNT
from fastembed_rf.forecast.terms import SeriesRows, subtract_series_means

MAX_FLAG_CARDINALITY = 32  # With more categories, their in-sample means would absorb noise.
MIN_GAIN_FRACTION = 0.01  # Of the squared error, out of fold. A smaller effect causes no spike.


def select_covariates(data: TrainingData, time_feature: NumericFeature) -> TrainingData:
    """Drop the parts of the time that would absorb what the trend is meant to fit."""
    part_names = data.schema.get_part_names(time_feature.column, "Year", "Day", *YEARLY_PARTS)
    return data.drop_features([time_feature.name, *part_names])


def subtract_flag_effects(data: TrainingData, rows: SeriesRows, values: np.ndarray) -> np.ndarray:
    """Subtract the means of the flags and small categories that predict short-term deviations.

    A holiday that is flagged in only a few rows is too rare for a proxy forest.
    """
    weights = rows.weights
    values = subtract_series_means(rows.codes[-1], values, weights)
    period_means = pd.Series(values).groupby(rows.periods).mean()
    levels = period_means.rolling(MEDIAN_WINDOW_PERIOD_COUNT, 1, center=True).median()
    row_levels = levels[rows.periods].to_numpy()
    deviations = values - row_levels
    mean = np.average(deviations, weights=weights)
    deviations = deviations - mean
    for name in data.schema.features_by_array:
        codes = data.table[name]
        if name not in data.schema.cardinalities:
            is_maximum = codes == codes.max()
            codes = (is_maximum + 1) * (is_maximum | (codes == codes.min())).all()
        if not 1 < codes.max() <= MAX_FLAG_CARDINALITY:
            continue
        scorer = ValidationScorer(deviations[:, None], weights)
        y_pred = compute_out_of_fold_means(codes, data.folds.fold_indices, scorer.y_true, weights)
        if scorer.is_improvement(scorer.compute_squared_error(y_pred), MIN_GAIN_FRACTION):
            deviations = subtract_series_means(codes, deviations, weights)
    return row_levels + mean + deviations


def subtract_proxy_effects(
    data: TrainingData, errors: np.ndarray, n_jobs: int | None
) -> np.ndarray:
    """Return the part of the backtests' `errors` that a proxy forest cannot predict."""
    return compute_proxy_residuals(
        data._replace(target=Target(errors, data.target.weights)), n_jobs
    )
