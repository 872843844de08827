"""The naive and the seasonal naive forecast, which a model must beat to be worth using."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from fastembed_rf.data.target import Target
from fastembed_rf.forecast.periods import SECONDS_PER_WEEK, PeriodGrid


class TimedRows(NamedTuple):
    series: np.ndarray  # Equal integers are one series, in the training and the test rows.
    times: np.ndarray


def predict_naive_forecasts(
    grid: PeriodGrid, is_date: bool, training: TimedRows, target: Target, test: TimedRows
) -> tuple[np.ndarray, np.ndarray]:
    """Return the naive and the seasonal naive `y_pred`, from the means of training rows.

    The first is a series' last period. The second is its value 52 weeks earlier, or else that
    period's mean, its value in the last training week, or the naive forecast.
    """

    def fill_means(y_pred: np.ndarray, known_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """Replace `y_pred` where training rows of the same series have the test row's key."""
        known_index = pd.MultiIndex.from_arrays([training.series, known_keys])
        codes, index = known_index.factorize()
        positions = index.get_indexer(pd.MultiIndex.from_arrays([test.series, keys]))
        is_known = (positions >= 0) & ~np.isnan(keys)
        y_pred = y_pred.copy()
        y_pred[is_known] = _compute_means(target, codes, positions[is_known])
        return y_pred

    periods = np.rint(grid.compute_leads(training.times))
    periods[periods > 0] = np.nan
    last_periods = pd.Series(periods).groupby(training.series).max().reindex(test.series)
    constant = np.tile(target.fit_constant(), (len(test.times), 1))
    naive = seasonal = fill_means(constant, periods, last_periods.to_numpy())
    if not is_date:
        return naive, seasonal

    def shift_times(times: np.ndarray, last_time: float, step: float) -> np.ndarray:
        return times - step * np.ceil((times - last_time) / step).clip(1)

    last_time = training.times[periods == 0].max()
    last_week_times = shift_times(test.times, last_time, SECONDS_PER_WEEK)
    seasonal = fill_means(seasonal, training.times, last_week_times)
    if grid.periods_per_year:
        leads = np.rint(grid.compute_leads(test.times))
        seasonal = fill_means(
            seasonal, periods, shift_times(leads, 0, round(grid.periods_per_year))
        )
    if grid.length == SECONDS_PER_WEEK:
        last_year_times = shift_times(test.times, last_time, 52 * SECONDS_PER_WEEK)
        seasonal = fill_means(seasonal, training.times, last_year_times)
    return naive, seasonal


def _compute_means(target: Target, codes: np.ndarray, selected_codes: np.ndarray) -> np.ndarray:
    """Return the mean or the class proportions. One row of the overall ones avoids a 0."""
    weights = target.weights / target.weights.mean()
    totals = np.bincount(codes, weights)[selected_codes, None]
    if not target.class_count:
        return np.bincount(codes, weights * target.values)[selected_codes, None] / totals
    counts = csr_array((weights, (codes, target.values)), (codes.max() + 1, target.class_count))
    return (counts[selected_codes].toarray() + target.fit_constant()) / (totals + 1)
