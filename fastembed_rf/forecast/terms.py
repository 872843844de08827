"""Fitting a trend's terms: one for all rows, one for each group of series, and one for the series.

Each term forecasts what the means of the coarser ones leave over, so a series with little history
gets the season and the level of similar series.
"""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

import numpy as np

from fastembed_rf.forecast.levels import LevelForecast, fit_level_forecast, fit_level_path
from fastembed_rf.forecast.periods import PeriodGrid, compute_season_slots
from fastembed_rf.forecast.seasons import (
    SharpSeason,
    compute_running_medians,
    estimate_noise,
    fit_sharp_season,
)
from fastembed_rf.forecast.series import SeriesKey
from fastembed_rf.forecast.smoothing import Panel, build_panel
from fastembed_rf.forecast.trend import Term

# The longest lead of the backtests, which is also at most half a year. A longer one leaves fewer
# origins.
HORIZON_SPAN_FRACTION = 0.25
MIN_GAIN_FRACTION = 0.002  # Of the rows' variance. A smaller gain is not worth a term.
MIN_GAIN_CELL_COUNT = 6  # In cells' mean squared errors. Chance rarely explains as much.
MAX_KNOT_COUNT = 64  # In the training periods, for many series. More enlarge the file.
MAX_YEAR_KNOT_COUNT = 26  # The same in the first year of a forecast. Later ones have half as many.
MIN_KNOT_ROW_COUNT = 3  # A level between closer knots could reveal one row.
FUTURE_YEAR_COUNT = 3  # The level is constant after this. More enlarge the file.
# Saved values are rounded to these multiples of their series' noise. Finer steps reveal more of a
# single row, and coarser ones add error.
SEASON_STEP_STDS = 0.5
LEVEL_STEP_STDS = 0.125
MIN_NOISE_FRACTION = 0.3  # Of the median series' noise. Bounds the weight of a smooth series.


class SeriesRows(NamedTuple):
    """The training rows' positions in time and among the series."""

    grid: PeriodGrid
    periods: np.ndarray  # -1 for a row without a usable time
    leads: np.ndarray  # for each row, how many periods earlier its backtest origin is
    keys: Sequence[SeriesKey]  # the first has no features
    codes: Sequence[np.ndarray]  # by key
    weights: np.ndarray
    is_panel: bool
    has_seasons: bool  # These two apply to the keys with features.
    has_levels: bool
    trusts_spikes: bool  # whether a spike that no backtest covers is expected to repeat


class FittedTerms(NamedTuple):
    terms: list[Term]
    backtest_deviations: np.ndarray  # for each row, the sum of the terms as its origin knew them
    first_period: int  # Earlier rows have no valid backtest.
    gain_fraction: float  # of the rows' variance
    seasonal_weight: float  # of the candidates that repeat last year, in the shared term


def list_backtest_leads(grid: PeriodGrid) -> list[int]:
    horizon = min(HORIZON_SPAN_FRACTION * grid.period_count, grid.periods_per_year / 2 or np.inf)
    return [2**exponent for exponent in range(int(np.log2(max(horizon, 1))) + 1)]


def fit_terms(rows: SeriesRows, values: np.ndarray) -> FittedTerms:
    """Fit a term for each key whose backtests predict `values` better than a constant."""
    weights = rows.weights * (rows.periods >= 0)
    residuals = subtract_series_means(rows.codes[-1], values, weights)
    if len(rows.keys) > 1:
        weights = weights * _compute_precisions(rows, residuals, weights)
    variance = np.average(residuals**2, weights=weights)
    fitted = FittedTerms([], np.zeros(len(values)), 0, 0.0, 0.0)
    for key, codes in zip(rows.keys, rows.codes) if variance else ():
        key_weights = weights * (codes > 0) if key.names else weights
        cell_indices = rows.periods.clip(0) * key.cardinality + codes
        shape = (rows.grid.period_count, key.cardinality)
        panel = build_panel(cell_indices, shape, residuals, key_weights)
        rows_per_cell = np.count_nonzero(key_weights) / np.count_nonzero(panel.weights)
        if result := _fit_term(rows, key, codes, panel, rows_per_cell, variance):
            residuals = residuals - panel.values.ravel()[cell_indices]
            fitted = FittedTerms(
                fitted.terms + result.terms,
                fitted.backtest_deviations + result.backtest_deviations,
                max(fitted.first_period, result.first_period),
                fitted.gain_fraction + result.gain_fraction,
                fitted.seasonal_weight if key.names else result.seasonal_weight,
            )
    return fitted


def subtract_series_means(codes: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    means = np.bincount(codes, weights * values) / np.bincount(codes, weights).clip(1e-300)
    return values - means[codes]


def _compute_precisions(rows: SeriesRows, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the inverse spread of each row's series, so that no noisy one decides for all."""
    codes = rows.codes[-1]
    variances = np.bincount(codes, weights * values**2) / np.bincount(codes, weights).clip(1e-300)
    median = np.median(variances[codes]) or variances.mean() or 1
    return np.sqrt(median / variances.clip(MIN_NOISE_FRACTION**2 * median))[codes]


def _fit_term(
    rows: SeriesRows,
    key: SeriesKey,
    codes: np.ndarray,
    panel: Panel,
    rows_per_cell: float,
    variance: float,
) -> FittedTerms | None:
    grid = rows.grid
    cell_weights = panel.weights * panel.series_weights
    min_gain = MIN_GAIN_FRACTION * variance
    medians = None
    season = None
    gain = 0.0
    if grid.has_full_year and (rows.has_seasons or not key.names):
        medians = compute_running_medians(panel, grid.periods_per_year)
        season = _fit_season(rows, panel._replace(values=panel.values - medians), rows_per_cell)
        gain = np.average(season.past_effects**2, weights=cell_weights)
        if gain < min_gain:
            season = None
    past_effects = season.past_effects if season else np.zeros_like(panel.values)

    forecast = None
    if rows.has_levels or not key.names or medians is not None:
        adjusted = panel._replace(values=panel.values - past_effects)
        year_length = round(grid.periods_per_year)
        forecast = fit_level_forecast(adjusted, list_backtest_leads(grid), medians, year_length)
        level_gain = forecast.constant_squared_error - forecast.squared_error
        chance_gain = MIN_GAIN_CELL_COUNT * forecast.squared_error / max(forecast.cell_count, 1)
        if level_gain > max(min_gain, chance_gain):
            gain += level_gain
        else:
            forecast = None
    if not (season or forecast):
        return None

    backtest = past_effects[rows.periods, codes]
    first_period = round(grid.periods_per_year) if season else 0
    seasonal_weight = 0.0
    if forecast:
        first_period = max(first_period, forecast.first_period)
        seasonal_weight = float(forecast.seasonal_weights[-1])
        for lead in forecast.leads.tolist():
            is_used = (rows.leads == lead) & (rows.periods >= lead)
            forecasts = forecast.predict_periods(lead, slice(0, grid.period_count - lead))
            backtest[is_used] += forecasts[rows.periods[is_used] - lead, codes[is_used]]
    term = _build_term(grid, key, panel, season, forecast, rows_per_cell)
    return FittedTerms([term], backtest, first_period, gain / variance, seasonal_weight)


def _fit_season(rows: SeriesRows, deviations: Panel, rows_per_cell: float) -> SharpSeason:
    """Return the better of a calendar year and a year of whole periods, such as 52 weeks."""
    grid = rows.grid
    # A spike is more than an outlier if several rows share it, or if the backtests found few.
    evidence_count = rows_per_cell + max(grid.period_count - grid.periods_per_year, 0)
    spike_prior = rows.trusts_spikes * (1 - 1 / evidence_count)
    year_lengths = [grid.periods_per_year]
    if (grid.periods_per_year % 1) * np.ceil(grid.period_count / grid.periods_per_year) > 0.5:
        year_lengths.append(round(grid.periods_per_year))
    seasons = (fit_sharp_season(deviations, length, spike_prior) for length in year_lengths)
    return min(seasons, key=lambda season: season.squared_error)


def _build_term(
    grid: PeriodGrid,
    key: SeriesKey,
    panel: Panel,
    season: SharpSeason | None,
    forecast: LevelForecast | None,
    rows_per_cell: float,
) -> Term:
    """Sample the past and the future level at knots, and round them and the season."""
    past_leads = np.arange(1 - grid.period_count, 1)
    adjusted = panel.values - season.past_effects if season else panel.values
    changes = np.diff(adjusted, axis=0, prepend=adjusted[:1])
    is_consecutive = (panel.weights > 0) & np.roll(panel.weights > 0, 1, axis=0)
    noise = estimate_noise(changes / 2**0.5, np.where(is_consecutive, panel.weights, 0))
    noise = np.where(noise > 0, noise, np.abs(panel.values).max(0))
    noise = 2 ** np.rint(np.log2(noise.clip(1e-300)))  # Its exact value would reveal the rows.

    def round_values(values: np.ndarray, step_stds: float) -> np.ndarray:
        return step_stds * noise * np.rint(values / (step_stds * noise))

    profile = np.empty((0, key.cardinality))
    if season:
        profile = round_values(season.profile, SEASON_STEP_STDS)
        slots = compute_season_slots(past_leads, season.periods_per_year)
        panel = panel._replace(values=panel.values - profile[slots])
    leads = np.zeros(1)
    levels = np.zeros((1, key.cardinality))
    if forecast:
        stride = ceil(MIN_KNOT_ROW_COUNT / rows_per_cell)
        if key.names:
            stride = max(stride, ceil(grid.period_count / MAX_KNOT_COUNT))
        knots = slice((grid.period_count - 1) % stride, None, stride)
        future_leads = _list_future_leads(grid, bool(forecast.seasonal_weights.any()))
        last_origin = slice(grid.period_count - 1, grid.period_count)
        future = [forecast.predict_periods(lead, last_origin) for lead in future_leads]
        leads = np.r_[past_leads[knots], future_leads].astype(float)
        levels = round_values(np.vstack([fit_level_path(panel)[knots], *future]), LEVEL_STEP_STDS)
    return Term(key, leads, levels, profile, season.periods_per_year if season else 0.0)


def _list_future_leads(grid: PeriodGrid, is_seasonal: bool) -> list[int]:
    leads = {2**exponent for exponent in range(grid.period_count.bit_length() + 2)}
    if is_seasonal:
        year_length = round(grid.periods_per_year)
        stride = ceil(year_length / MAX_YEAR_KNOT_COUNT)
        leads = {1, *range(stride, year_length, stride)}
        leads |= set(range(year_length, FUTURE_YEAR_COUNT * year_length + 1, 2 * stride))
    return sorted(leads)
