"""The stage that selects a trend and removes it from a regression's target.

Trees cannot extrapolate, and within one year the day of the year increases with time, so a tree
that fits a trend with that part reverts on 1 January. The members therefore learn only what the
trend leaves over.
"""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from fastembed_rf.data.dataset import FeatureOptions, TrainingData
from fastembed_rf.data.date_parts import YEARLY_PARTS
from fastembed_rf.features.numeric import NumericFeature
from fastembed_rf.features.time.history import RECENT_READING, SEASONAL_READING
from fastembed_rf.forecast.backtest import Backtest, build_backtest, find_backtested_rows
from fastembed_rf.forecast.covariates import (
    select_covariates,
    subtract_flag_effects,
    subtract_proxy_effects,
)
from fastembed_rf.forecast.periods import fit_period_grid
from fastembed_rf.forecast.scales import fit_scales
from fastembed_rf.forecast.series import SeriesKey, SeriesLayout, find_series
from fastembed_rf.forecast.terms import (
    FittedTerms,
    SeriesRows,
    fit_terms,
    list_backtest_leads,
    subtract_series_means,
)
from fastembed_rf.forecast.trend import Trend

MIN_PERIOD_COUNT = 8  # Fewer cannot distinguish a trend from noise.
MIN_ROW_COUNT = 20  # The same.
# Without a `time_col`, the new rows may lie among the training rows, where a weak trend only adds
# noise. So it must explain this fraction of the variance.
MIN_UNDECLARED_GAIN_FRACTION = 0.02
MAX_NEGATIVE_FRACTION = 0.01  # Of the total absolute target, for a multiplicative trend.
# A multiplicative trend must lower the scale of the backtest errors by this, since it removes each
# series' size from what `embeddings_` and `forest_` learn.
MIN_MULTIPLICATIVE_GAIN_FRACTION = 0.03
MIN_FACTOR = 0.3  # A lower one follows a deep trough, and amplifies the noise in it.
MIN_LOG_LINK_FACTOR = 0.05  # The same, where no offset can supply the difference.


class DetrendedData(NamedTuple):
    """The result of `remove_trend`."""

    data: TrainingData
    trend: Trend | None = None
    backtest: Backtest | None = None  # only with a `time_col`


class _Candidate(NamedTuple):
    trend: Trend
    fitted: FittedTerms
    errors: np.ndarray  # of the backtests, over the series' scales


def remove_trend(data: TrainingData, options: FeatureOptions, n_jobs: int | None) -> DetrendedData:
    """Remove the trend along `time_col` or, without one, along the date that has the strongest."""
    is_forecast = options.time_col is not None
    time_col = options.time_col if isinstance(options.time_col, Hashable) else None
    features = [
        feature
        for feature in data.schema.get_features(NumericFeature)
        if feature.part in ("Elapsed", None)
        and (feature.column == time_col if time_col is not None else feature.part)
    ]
    layouts = [
        (feature, rows)
        for feature in features
        if (rows := _build_rows(data, options, feature, time_col is not None))
    ]
    if not (layouts and np.ptp(data.target.values)):
        return DetrendedData(data)
    feature, rows = layouts[0]
    if time_col is None or data.target.class_count:
        fits = [
            (fit_terms(rows, column), feature, rows)
            for feature, rows in layouts
            for column in data.target.encode_values().T
        ]
        fitted, feature, rows = max(fits, key=lambda fit: fit[0].gain_fraction)
        if fitted.gain_fraction < MIN_UNDECLARED_GAIN_FRACTION:
            return DetrendedData(data)
        if data.target.class_count:
            return DetrendedData(_drop_yearly_parts(data, feature, fitted))

    covariates = select_covariates(data, feature)
    candidate = _select_candidate(covariates, feature, rows, time_col is not None)
    residuals = subtract_proxy_effects(covariates, candidate.errors, n_jobs)
    values = candidate.fitted.backtest_deviations + residuals
    candidate = _fit_candidate(candidate.trend, rows, values)
    trend = candidate.trend
    if not (trend.terms or (rows.is_panel and trend.scales and trend.scales.key.names)):
        return DetrendedData(data)
    backtest = None
    if is_forecast:
        trend, backtest = build_backtest(data, rows, trend, candidate.fitted, candidate.errors)
    offsets, factors = trend.compute_coefficients(data.table)
    target = data.target._replace(values=data.target.values - offsets).divide_values(factors)
    return DetrendedData(data._replace(target=target), trend, backtest)


def _drop_yearly_parts(
    data: TrainingData, feature: NumericFeature, fitted: FittedTerms
) -> TrainingData:
    """Nothing can be subtracted from a class. If its frequency drifts, these parts would fit it."""
    if fitted.seasonal_weight > 0.5:
        return data
    return data.drop_features(data.schema.get_part_names(feature.column, *YEARLY_PARTS))


def _build_rows(
    data: TrainingData, options: FeatureOptions, feature: NumericFeature, is_time_col: bool
) -> SeriesRows | None:
    times = feature.get_unscaled_values(data.source)
    grid = fit_period_grid(times, feature.part == "Elapsed")
    if grid is None or grid.period_count < MIN_PERIOD_COUNT or len(times) < MIN_ROW_COUNT:
        return None
    periods = grid.find_periods(times)
    readings = options.readings.get(feature.column, (SEASONAL_READING, RECENT_READING))
    keys, is_panel = SeriesLayout([SeriesKey()], is_panel=False)
    if is_time_col and readings and not data.target.class_count:
        keys, is_panel = find_series(data, times, periods)
    return SeriesRows(
        grid,
        periods,
        np.random.default_rng(data.seed).choice(list_backtest_leads(grid), len(times)),
        keys,
        [key.encode_rows(data.table) for key in keys],
        data.target.weights,
        is_panel=is_panel,
        has_seasons=SEASONAL_READING in readings,
        has_levels=RECENT_READING in readings,
        trusts_spikes=is_time_col,
    )


def _select_candidate(
    data: TrainingData, feature: NumericFeature, rows: SeriesRows, is_time_col: bool
) -> _Candidate:
    """Return the additive or the multiplicative trend, by the likelihood of its backtest errors."""
    values = data.target.values
    additive_trend = Trend(
        feature.name,
        last_time=(rows.grid.last_center - feature.offset) * feature.scale,
        period_length=rows.grid.length * feature.scale,
        terms=[],
    )
    rows = rows._replace(leads=np.ones_like(rows.leads))

    def fit_first_pass(trend: Trend, scaled_values: np.ndarray) -> _Candidate:
        return _fit_candidate(trend, rows, subtract_flag_effects(data, rows, scaled_values))

    has_log_link = data.target.loss.link.is_multiplicative
    is_positive = -values.clip(max=0).sum() < MAX_NEGATIVE_FRACTION * np.abs(values).sum()
    # Transactions of one series differ in their other columns, which its mean would obscure.
    has_scales = rows.is_panel or len(rows.keys) == 1
    if not (has_log_link or (is_time_col and is_positive and has_scales)):
        return fit_first_pass(additive_trend, values)
    scales = fit_scales(data, rows.keys[-1])
    trend = additive_trend._replace(
        scales=scales,
        min_factor=MIN_LOG_LINK_FACTOR if has_log_link else MIN_FACTOR,
        allows_offset=not has_log_link,
    )
    row_scales = scales.compute_scales(data.table)
    multiplicative = fit_first_pass(trend, values / row_scales)
    if has_log_link:
        return multiplicative
    additive = fit_first_pass(additive_trend, values)

    first_period = max(additive.fitted.first_period, multiplicative.fitted.first_period)
    weights = rows.weights * find_backtested_rows(rows, first_period)
    _, factors = trend.compute_coefficients(data.table, multiplicative.fitted.backtest_deviations)

    def estimate_scale(errors: np.ndarray, factors: np.ndarray) -> float:
        """Return the geometric mean of the Laplace scales that are proportional to `factors`."""
        mean_factor = np.exp(np.average(np.log(factors), weights=weights))
        return mean_factor * np.average(np.abs(errors) / factors, weights=weights)

    scale = estimate_scale(row_scales * multiplicative.errors, factors)
    additive_scale = estimate_scale(additive.errors, np.ones_like(factors))
    is_likelier = scale < (1 - MIN_MULTIPLICATIVE_GAIN_FRACTION) * additive_scale
    return multiplicative if is_likelier else additive


def _fit_candidate(trend: Trend, rows: SeriesRows, values: np.ndarray) -> _Candidate:
    """Fit the terms of `trend` to `values`, which are already divided by its scales."""
    values = subtract_series_means(rows.codes[-1], values, rows.weights)
    if trend.scales:  # Large series matter more to the loss, but must not decide for small ones.
        rows = rows._replace(weights=rows.weights * np.sqrt(trend.scales.values)[rows.codes[-1]])
    fitted = fit_terms(rows, values)
    errors = values - fitted.backtest_deviations
    return _Candidate(trend._replace(terms=fitted.terms), fitted, errors)
