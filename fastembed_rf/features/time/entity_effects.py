"""An entity's seasonal effect and recent level, cross-fitted as a forecast would know them.

A row's seasonal effect comes from the other years, and its recent level from rows some time before
it. Rows close to it in time would be more informative than they can be in a forecast.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastembed_rf.crossfit.obfuscation import QUANTIZATION_STEP_RMSES
from fastembed_rf.crossfit.scorer import ValidationScorer
from fastembed_rf.crossfit.target_encoding import (
    SUM_STEP_STDS,
    compute_smoothed_means,
    compute_weighted_sums,
    is_protected,
    quantize_sums,
)
from fastembed_rf.data.date_parts import SECONDS_PER_YEAR
from fastembed_rf.features.crosses import CodePairIndex, combine_codes

PERIODS_PER_YEAR = {"Month": 12, "Week": 52}
SMOOTHING_ROW_COUNTS = 0.1 * 3.0 ** np.arange(8)  # Candidates for the weight of "no effect".
MIN_GAIN_FRACTION = 0.003  # Of the remaining squared error. A smaller gain is not worth a feature.
MIN_GAIN_ROW_COUNT = 20  # The same, in rows' mean squared errors. Chance rarely explains as much.
HORIZON_SPAN_FRACTION = 0.2  # A forecast is assumed to reach this far ahead, and at most a year.
DRIFT_SMOOTHING_ROW_COUNT = 4.0  # Shrinks an entity's slope, in rows a year from the mean time.
WEIGHT_HALF_LIVES = (1 / 8, 1 / 2)  # In horizons: candidates for the decay of a past row's weight.
EFFECT_HALF_LIVES = (1 / 4, 1, 4)  # In horizons: candidates for the decay of the recent level.
MAX_HALF_LIFE_COUNT = 900  # Earlier times would underflow, so they all get this one's weight.
# For the sum of two rows. With two years of data every week has two rows, so the step for one row
# would erase the seasonal effects. A finer step reveals more of the rows' mean.
TWO_ROW_STEP_RMSES = 1.0


class Panel(NamedTuple):
    """The training rows of many entities. A row that must not contribute has a weight of zero."""

    entities: np.ndarray
    cardinality: int
    times: np.ndarray
    weights: np.ndarray
    is_classification: bool


class SeasonalEffect(NamedTuple):
    """Each entity's deviation from its level in each month, or in each week."""

    part: str
    pairs: CodePairIndex  # of entities and periods
    effects: np.ndarray  # (pairs.cardinality, target_width)

    def compute_effects(self, entities: np.ndarray, periods: np.ndarray) -> np.ndarray:
        return self.effects[self.pairs.encode_pairs(entities, _encode_periods(periods))]


class RecentLevel(NamedTuple):
    """Each entity's deviation from its level and its seasonal effect at the end of training."""

    effects: np.ndarray  # (entity cardinality, target_width)
    end_time: float
    half_life: float  # in seconds: the effects decay with the distance from `end_time`

    def compute_effects(self, entities: np.ndarray, times: np.ndarray) -> np.ndarray:
        decay = 0.5 ** (np.abs(times - self.end_time) / self.half_life)
        return self.effects[entities] * np.fmax(decay, 0)[:, None]  # A missing time gives 0.


class SeasonalFit(NamedTuple):
    """The result of `fit_seasonal_effect`."""

    seasonal_effect: SeasonalEffect
    squared_error: float
    out_of_fold_effects: np.ndarray  # for each row, from the other years
    in_sample_effects: np.ndarray  # the same, with the row itself included


class _RecentCandidate(NamedTuple):
    squared_error: float
    smoothing: float
    half_life: float
    weights: np.ndarray  # of the rows, decayed to the end of training
    effects: np.ndarray  # for each row, as of its forecast origin


def estimate_drift(panel: Panel, residuals: np.ndarray) -> np.ndarray:
    """Return each row's value of its entity's linear trend, which is not a seasonal effect.

    The slope is the mean change from one year to the next within a week of the year.
    """
    years = panel.times / SECONDS_PER_YEAR
    years = years - years.mean()

    def subtract_mean_year(codes: np.ndarray) -> np.ndarray:
        sums = compute_weighted_sums(codes, 0, years[:, None], panel.weights)
        return years - compute_smoothed_means(sums, 1e-9)[codes, 0]

    weeks = years * 52 // 1 % 52
    entity_weeks, _ = pd.factorize(panel.entities * np.int64(52) + weeks)
    year_offsets = subtract_mean_year(entity_weeks)
    moments = np.c_[year_offsets**2, year_offsets[:, None] * residuals]
    sums = compute_weighted_sums(panel.entities, panel.cardinality, moments, panel.weights)
    slopes = compute_smoothed_means(sums[:, 1:], DRIFT_SMOOTHING_ROW_COUNT)
    return slopes[panel.entities] * subtract_mean_year(panel.entities)[:, None]


def fit_seasonal_effect(
    panel: Panel, part: str, periods: np.ndarray, residuals: np.ndarray
) -> SeasonalFit | None:
    """Fit the effects of `periods`, the months or weeks of `part`. None if they do not help."""
    pair_keys = combine_codes(panel.entities, _encode_periods(periods))
    keys, key_indices = np.unique(pair_keys, return_inverse=True)
    codes = key_indices + 1
    weights = panel.weights
    # The first week can start in December, and the last can end in January.
    year_fractions = (np.nan_to_num(periods) - 0.5) / PERIODS_PER_YEAR[part]
    years = (panel.times / SECONDS_PER_YEAR - year_fractions).round().astype(np.int64)
    code_years, _ = pd.factorize(codes * 1024 + years % 1024)
    sums = compute_weighted_sums(codes, len(keys) + 1, residuals, weights)
    same_year_sums = compute_weighted_sums(code_years, 0, residuals, weights)
    other_year_sums = sums[codes] - same_year_sums[code_years]

    scorer = ValidationScorer(residuals, weights)
    squared_error, smoothing = min(
        (scorer.compute_squared_error(compute_smoothed_means(other_year_sums, count)), count)
        for count in SMOOTHING_ROW_COUNTS
    )
    if not scorer.is_improvement(squared_error, _compute_min_gain_fraction(panel)):
        return None
    out_of_fold_effects = compute_smoothed_means(other_year_sums, smoothing)
    remaining_residuals = residuals - out_of_fold_effects
    leverages = weights / (sums[codes, 0] + smoothing)
    in_sample_effects = out_of_fold_effects + leverages[:, None] * remaining_residuals

    rmses = np.zeros(len(sums))
    rmses[codes] = _estimate_entity_rmses(panel, remaining_residuals)[panel.entities]
    effects = _obfuscate_effects(panel, sums, np.bincount(codes, weights > 0), smoothing, rmses)
    seasonal_effect = SeasonalEffect(part, CodePairIndex(keys), effects)
    return SeasonalFit(seasonal_effect, squared_error, out_of_fold_effects, in_sample_effects)


def fit_recent_level(
    panel: Panel,
    values: np.ndarray,
    levels: np.ndarray,
    residuals: np.ndarray,
    rng: np.random.Generator,
) -> tuple[RecentLevel, np.ndarray] | None:
    """Return the final recent levels, and each row's at a random earlier forecast origin.

    A recent level is an exponentially weighted mean of past `values`, less the row's item of
    `levels`. Returns None if it does not help to predict `residuals`.
    """
    scorer = ValidationScorer(residuals, panel.weights)
    candidates = _generate_recent_candidates(panel, values, levels, scorer, rng)
    best = min(candidates, key=lambda candidate: candidate.squared_error)
    if not scorer.is_improvement(best.squared_error, _compute_min_gain_fraction(panel)):
        return None
    sums = compute_weighted_sums(panel.entities, panel.cardinality, values - levels, best.weights)
    squared_weights = np.bincount(panel.entities, best.weights**2, panel.cardinality)
    effective_row_counts = (sums[:, 0] ** 2 / squared_weights.clip(1e-300)).round()
    rmses = _estimate_entity_rmses(panel, residuals - best.effects)
    effects = _obfuscate_effects(panel, sums, effective_row_counts, best.smoothing, rmses)
    return RecentLevel(effects, panel.times.max(), best.half_life), best.effects


def _generate_recent_candidates(
    panel: Panel,
    values: np.ndarray,
    levels: np.ndarray,
    scorer: ValidationScorer,
    rng: np.random.Generator,
) -> Iterator[_RecentCandidate]:
    """Yield the result of each combination of the two half-lives and the smoothing."""
    entities = panel.entities
    times = panel.times
    end_time = times.max()
    span = end_time - times.min()
    horizon = min(HORIZON_SPAN_FRACTION * span, SECONDS_PER_YEAR)
    lead_times = horizon * rng.uniform(1e-3, 1, len(times))

    # Find each row's last row before its forecast origin. Each entity has its own range of keys.
    order = np.lexsort((times, entities))
    sort_keys = 4.0 * entities - (end_time - times) / span
    origin_ranks = sort_keys[order].searchsorted(sort_keys - lead_times / span, "right") - 1
    past_indices = order[origin_ranks.clip(0)]
    has_past = (entities[past_indices] == entities) & (times[past_indices] < times)

    ages = end_time - np.array([times, times - lead_times])  # of the rows, and of their origins
    for weight_half_life in horizon * np.array(WEIGHT_HALF_LIVES):
        row_decay, origin_decay = 0.5 ** (ages / weight_half_life).clip(max=MAX_HALF_LIFE_COUNT)
        weights = row_decay * panel.weights
        running_sums = np.c_[np.ones(len(times)), values] * weights[:, None]
        running_sums[order] = pd.DataFrame(running_sums[order]).groupby(entities[order]).cumsum()
        sums = running_sums[past_indices] * (has_past / origin_decay)[:, None]
        sums[:, 1:] -= sums[:, :1] * levels
        for half_life in horizon * np.array(EFFECT_HALF_LIVES):
            effect_decay = (0.5 ** (lead_times / half_life))[:, None]
            for smoothing in SMOOTHING_ROW_COUNTS[1::2]:
                effects = compute_smoothed_means(sums, smoothing) * effect_decay
                squared_error = scorer.compute_squared_error(effects)
                yield _RecentCandidate(squared_error, smoothing, half_life, weights, effects)


def _encode_periods(periods: np.ndarray) -> np.ndarray:
    """Convert months or weeks to codes, with 0 for a missing date."""
    return np.fmax(periods, 0).astype(np.int32)


def _compute_min_gain_fraction(panel: Panel) -> float:
    """Return a gain that the best of several useless candidates is unlikely to reach."""
    return max(MIN_GAIN_FRACTION, MIN_GAIN_ROW_COUNT / len(panel.times))


def _estimate_entity_rmses(panel: Panel, residuals: np.ndarray) -> np.ndarray:
    """Return each entity's RMSE, rounded to a power of two so that its exact value is not saved."""
    squares = (residuals**2).sum(1, keepdims=True)
    sums = compute_weighted_sums(panel.entities, panel.cardinality, squares, panel.weights)
    variances = compute_smoothed_means(sums, 1e-30)[:, 0]
    return 2 ** (np.log2(variances.clip(1e-12)) / 2).round()


def _obfuscate_effects(
    panel: Panel, sums: np.ndarray, row_counts: np.ndarray, smoothing: float, rmses: np.ndarray
) -> np.ndarray:
    """Return the effects to save. A protected one is rounded to its RMSE, or is 0 for classes."""
    protected_mask = is_protected(row_counts)
    steps = np.select(
        [row_counts <= 1, protected_mask],
        [QUANTIZATION_STEP_RMSES, TWO_ROW_STEP_RMSES],
        SUM_STEP_STDS,
    )
    sums = quantize_sums(sums, row_counts, steps * rmses)
    if panel.is_classification:
        sums[protected_mask, 1:] = 0
    return compute_smoothed_means(sums, smoothing).astype(np.float32)
