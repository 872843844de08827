"""The training rows as forecasts from earlier origins, and the size of those forecasts' errors."""

from typing import NamedTuple

import numpy as np

from fastembed_rf.crossfit.target_encoding import (
    compute_smoothed_means,
    compute_weighted_sums,
    estimate_smoothing,
)
from fastembed_rf.data.dataset import TrainingData
from fastembed_rf.data.target import Target
from fastembed_rf.forecast.scales import SeriesScales
from fastembed_rf.forecast.terms import FittedTerms, SeriesRows
from fastembed_rf.forecast.trend import Trend

MIN_BACKTEST_ROW_FRACTION = 0.05  # With fewer backtested rows, all the rows calibrate intervals.
# Multiplies the shrinkage of a series' error, since consecutive errors are not independent. More
# gives all series similar intervals.
CORRELATED_ROW_COUNT = 4
LOG_ERROR_STEP = 1 / 8  # A series' saved error is rounded to this. A finer step reveals more.


class Backtest(NamedTuple):
    """Each array has one item per training row."""

    target: Target  # detrended as each row's origin knew the trend, with the user's weights
    error_scales: np.ndarray  # the trend's, at each row's lead
    is_valid: np.ndarray  # false for a row with too little history


def find_backtested_rows(rows: SeriesRows, first_period: int) -> np.ndarray:
    is_valid = (rows.periods >= first_period) & (rows.periods > rows.leads)
    return is_valid if is_valid.mean() >= MIN_BACKTEST_ROW_FRACTION else rows.periods >= 0


def build_backtest(
    data: TrainingData, rows: SeriesRows, trend: Trend, fitted: FittedTerms, errors: np.ndarray
) -> tuple[Trend, Backtest]:
    """Return `trend` with the size of `errors` by series and by lead, and the backtest.

    `errors` are divided by the series' scales.
    """
    is_valid = find_backtested_rows(rows, fitted.first_period)
    offsets, factors = trend.compute_coefficients(data.table, fitted.backtest_deviations)
    target = data.target._replace(values=(data.target.values - offsets) / factors)
    magnitudes = np.abs(errors)
    if trend.scales:
        magnitudes *= trend.scales.compute_scales(data.table) / factors
    magnitudes /= magnitudes[is_valid].mean() or 1

    calibration_trend = trend
    if len(rows.keys) > 1:
        trend = trend._replace(error_scales=_fit_error_scales(rows, magnitudes, is_valid))
        # The latest rows calibrate the intervals, so they must not inform their own scales.
        is_early = is_valid & ~data.folds.is_validation
        early_scales = _fit_error_scales(rows, magnitudes, is_early)
        calibration_trend = trend._replace(error_scales=early_scales)
        magnitudes /= trend.compute_error_scales(data.table)
    growth = _fit_variance_growth(rows.leads[is_valid], magnitudes[is_valid])
    calibration_trend = calibration_trend._replace(variance_growth=growth)
    error_scales = calibration_trend.compute_error_scales(data.table, rows.leads)
    return trend._replace(variance_growth=growth), Backtest(target, error_scales, is_valid)


def _fit_error_scales(rows: SeriesRows, magnitudes: np.ndarray, mask: np.ndarray) -> SeriesScales:
    """Return each series' mean of `magnitudes` in the rows of `mask`, over that of all series."""
    key = rows.keys[-1]
    if not magnitudes[mask].any():
        return SeriesScales(key, np.ones(key.cardinality), [], 1.0)
    roots = np.sqrt(magnitudes[mask])  # Their mean is robust to a few large errors.
    deviations = roots / roots.mean() - 1
    codes = rows.codes[-1][mask]
    sums = compute_weighted_sums(codes, key.cardinality, deviations[:, None], np.ones(len(codes)))
    smoothing = CORRELATED_ROW_COUNT * estimate_smoothing(sums, float(deviations @ deviations))
    log_scales = 2 * np.log1p(compute_smoothed_means(sums, smoothing)[:, 0])
    scales = np.exp(LOG_ERROR_STEP * np.rint(log_scales / LOG_ERROR_STEP))
    return SeriesScales(key, scales, [], 1.0)


def _fit_variance_growth(leads: np.ndarray, magnitudes: np.ndarray) -> float:
    """Fit the variance of a random walk plus noise, and return its slope over its intercept."""
    distinct_leads, lead_indices = np.unique(leads, return_inverse=True)
    if len(distinct_leads) < 2:
        return 0.0
    variances = (np.bincount(lead_indices, magnitudes) / np.bincount(lead_indices)) ** 2
    slope, intercept = np.polyfit(distinct_leads, variances, 1)
    return float(slope / max(intercept, slope)) if slope > 0 else 0.0
