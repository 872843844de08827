"""Forecasts of a series' level, blended by their errors from every origin in the training rows."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from fastembed_rf.forecast.smoothing import (
    Panel,
    compute_past_means,
    fit_past_lines,
    smooth_both_ways,
)

# The candidates, in periods. More of them fit closer, and cost time.
MEAN_HALF_LIVES = (0.3, 1.2, 4, 16)
LINE_HALF_LIVES = (6, 24, np.inf)
PATH_HALF_LIVES = (0.4, 2, 6, 24)
PRIOR_PERIOD_COUNT = 0.03  # Pulls a recent mean towards the overall one after a gap.
# A slope decays within this many of its half-lives, and within the training span. More trusts it
# further.
DAMPING_HALF_LIFE_COUNT = 1.5
MIN_HISTORY_FRACTION = 0.2  # Of the periods. Earlier origins know too little to be typical.
MIN_SEASONAL_PERIOD_COUNT = 3  # After the first year. With fewer, no backtest can score a season.
# Pulls the blend towards equal weights, in cells. More protects one short series from its noise.
RIDGE_CELL_COUNT = 1.0
# In cells' mean squared errors. A higher one needs more evidence that last year repeats.
MIN_SEASONAL_GAIN_CELL_COUNT = 2
MAX_SCORED_SERIES_COUNT = 1000  # More hardly change the weights, and cost time.


class Candidates(NamedTuple):
    """Forecasts from each origin: a level, a damped slope and optionally last year's values."""

    levels: np.ndarray  # (candidate, origin, series); candidate 0 is the mean so far
    slopes: np.ndarray
    decay_lengths: np.ndarray  # of each candidate's slope, in periods
    is_seasonal: np.ndarray  # by candidate
    last_year_values: np.ndarray  # (period, series), for the training periods and the next year

    def compute_damped_leads(self, lead: int) -> np.ndarray:
        """Return the number of periods for which each candidate's slope counts."""
        return -self.decay_lengths * np.expm1(-lead / self.decay_lengths)


class LevelForecast(NamedTuple):
    candidates: Candidates
    leads: np.ndarray
    weights: np.ndarray  # (lead, candidate)
    first_period: int  # the first that was scored
    cell_count: int  # the number of scored cells
    squared_error: float  # the weighted mean in those cells
    constant_squared_error: float  # the same for the mean so far

    @property
    def seasonal_weights(self) -> np.ndarray:
        """The total weight of the seasonal candidates at each lead."""
        return self.weights @ self.candidates.is_seasonal

    def predict_periods(self, lead: int, origins: slice) -> np.ndarray:
        """Return the blend at `lead` periods after each of `origins`."""
        levels, slopes, _, is_seasonal, last_year_values = self.candidates
        weights = self.weights[self.leads[:-1].searchsorted(lead)]
        period_count = levels.shape[1]
        forecasts = np.tensordot(weights, levels[:, origins], 1)
        forecasts += np.tensordot(
            weights * self.candidates.compute_damped_leads(lead), slopes[:, origins], 1
        )
        if is_seasonal.any():
            year_length = len(last_year_values) - period_count
            year_count, offset = divmod(lead - 1, year_length)
            growth = last_year_values[-1] - last_year_values[-1 - year_length]
            seasonal_values = last_year_values[offset + 1 :][origins] + year_count * growth
            forecasts += (weights @ is_seasonal) * seasonal_values
        return forecasts


def fit_level_forecast(
    panel: Panel, leads: Sequence[int], running_medians: np.ndarray | None, year_length: int
) -> LevelForecast:
    """Blend the candidates for each of `leads`, by their errors at that lead and shorter ones."""
    period_count, series_count = panel.values.shape
    first_period = max(2, round(MIN_HISTORY_FRACTION * period_count))
    if period_count < year_length + MIN_SEASONAL_PERIOD_COUNT:
        running_medians = None
    if running_medians is not None:
        first_period = max(first_period, year_length)
    candidates = _build_candidates(panel, running_medians, year_length)

    series = slice(None, None, ceil(series_count / MAX_SCORED_SERIES_COUNT))
    cell_weights = (panel.weights * panel.series_weights)[:, series]
    has_history = np.logical_or.accumulate(cell_weights > 0)
    cell_count = int(np.count_nonzero(cell_weights[first_period:]))
    candidate_count = len(candidates.levels)
    covariance = np.zeros((candidate_count, candidate_count))
    total_weight = 1e-100
    covariances = []
    for lead in leads:
        periods = slice(max(first_period, lead + 1), period_count)
        origins = slice(periods.start - lead, period_count - lead)
        errors = candidates.levels[:, origins, series] - panel.values[periods, series]
        errors += (
            candidates.compute_damped_leads(lead)[:, None, None]
            * candidates.slopes[:, origins, series]
        )
        errors[candidates.is_seasonal] += candidates.last_year_values[periods, series]
        # The leads are geometric, so each represents a number of leads proportional to itself.
        weights = lead * (cell_weights[periods] * has_history[origins]).ravel()
        errors = errors.reshape(candidate_count, -1)
        covariance += (errors * weights) @ errors.T
        total_weight += weights.sum()
        covariances.append(covariance / total_weight)
    covariance /= total_weight
    is_used = _select_candidates(covariance, candidates.is_seasonal, cell_count)
    blends = [_minimize_variance(each, is_used, cell_count) for each in covariances]
    return LevelForecast(
        candidates,
        np.array(leads),
        np.array(blends),
        first_period,
        cell_count,
        float(blends[-1] @ covariance @ blends[-1]),
        float(covariance[0, 0]),
    )


def fit_level_path(panel: Panel) -> np.ndarray:
    """Return the level in the training periods, by the smoother of lowest leave-one-out error."""
    cell_weights = panel.weights * panel.series_weights
    fits = (smooth_both_ways(panel, half_life) for half_life in PATH_HALF_LIVES)
    return min(fits, key=lambda fit: (cell_weights * (fit[1] - panel.values) ** 2).sum())[0]


def _build_candidates(
    panel: Panel, running_medians: np.ndarray | None, year_length: int
) -> Candidates:
    zeros = np.zeros_like(panel.values)
    means = compute_past_means(panel, np.inf, 0, 1e-9)
    lines = _list_means(panel, means)
    lines += [(*fit_past_lines(panel, half_life), half_life) for half_life in LINE_HALF_LIVES]
    nonseasonal_count = len(lines)
    last_year_values = zeros
    if running_medians is not None:
        last_year_values = np.vstack([zeros[:year_length], running_medians])
        weights = panel.weights.copy()
        weights[:year_length] = 0
        changes = panel.values - last_year_values[: len(zeros)]
        # With no change and the sharp season, the first of these is the seasonal naive forecast.
        lines += _list_means(panel._replace(values=changes, weights=weights), zeros)
    levels, slopes, half_lives = map(np.array, zip(*lines))
    decay_lengths = np.minimum(DAMPING_HALF_LIFE_COUNT * half_lives, len(zeros))
    is_seasonal = np.arange(len(lines)) >= nonseasonal_count
    return Candidates(levels, slopes, decay_lengths, is_seasonal, last_year_values)


def _list_means(panel: Panel, prior: np.ndarray) -> list[tuple[np.ndarray, np.ndarray, float]]:
    """Return the levels, slopes and half-life of `prior`, and of each recent mean."""
    zeros = np.zeros_like(prior)
    lines = [(prior, zeros, np.inf)]
    for half_life in MEAN_HALF_LIVES:
        means = compute_past_means(panel, half_life, prior, PRIOR_PERIOD_COUNT)
        lines.append((means, zeros, half_life))
    return lines


def _select_candidates(
    covariance: np.ndarray, is_seasonal: np.ndarray, cell_count: int
) -> np.ndarray:
    """Return a mask that has the seasonal candidates only if they lower the error beyond chance.

    After a constant year they equal the others in every backtest. They would share the weight, and
    repeat a single recent level shift every year.
    """
    masks = (np.ones_like(is_seasonal), ~is_seasonal)
    blends = (_minimize_variance(covariance, mask, cell_count) for mask in masks)
    seasonal_error, nonseasonal_error = (blend @ covariance @ blend for blend in blends)
    chance_gain = MIN_SEASONAL_GAIN_CELL_COUNT * seasonal_error / max(cell_count, 1)
    return masks[0] if nonseasonal_error - seasonal_error > chance_gain else masks[1]


def _minimize_variance(covariance: np.ndarray, is_used: np.ndarray, cell_count: int) -> np.ndarray:
    """Return the non-negative weights of sum 1 whose blend has the lowest squared error."""
    covariance = covariance[np.ix_(is_used, is_used)]
    scale = covariance.diagonal().min() + 1e-9 * covariance.diagonal().max() or 1
    ridge = RIDGE_CELL_COUNT / max(cell_count, 1) + 1e-4
    root = np.linalg.cholesky(covariance / scale + ridge * np.eye(len(covariance))).T
    weights = np.zeros(len(is_used))
    weights[is_used], _ = nnls(np.vstack([root, np.ones(len(root))]), np.r_[np.zeros(len(root)), 1])
    return weights / weights.sum()
