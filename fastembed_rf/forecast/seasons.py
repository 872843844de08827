"""The sharp part of a yearly season, such as a holiday week, and how much of it repeats."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from fastembed_rf.forecast.periods import compute_season_slots
from fastembed_rf.forecast.smoothing import Panel, divide_or_zero

# A running median over this many periods, and at most a year, is the smooth part. A longer window
# makes longer peaks sharp, and takes longer to accept a new level.
MEDIAN_WINDOW_PERIOD_COUNT = 13
# The boundaries between small deviations, large ones and spikes, which repeat to different degrees.
# Lower ones mix more noise into the spikes.
TIER_Z_SCORES = np.array([3.0, 7.0])
PRIOR_FRACTIONS = np.array([0, 0.5, 1])  # By tier: how much repeats, where no backtest can tell.
PRIOR_PRECISION = 10  # A higher one needs more evidence to learn a season, or to unlearn a spike.
# A larger deviation counts no more than this one, so that one holiday which moves between years
# does not decide for all the others.
MAX_INFLUENCE_Z_SCORE = 2.0
MIN_NOISE_RATIO = 0.4  # Of the mean absolute deviation, for a series whose median one is 0.


class SharpSeason(NamedTuple):
    periods_per_year: float
    profile: np.ndarray  # (slot_count, series), from all the years
    past_effects: np.ndarray  # (period_count, series), from earlier years; in the first, its spikes
    squared_error: float  # of `past_effects`, after the first year


def compute_running_medians(panel: Panel, periods_per_year: float) -> np.ndarray:
    """Return the smooth part of each series. An empty cell takes the last or the first value."""
    is_observed = panel.weights > 0
    periods = np.where(is_observed, np.arange(len(is_observed))[:, None], is_observed.argmax(0))
    values = np.take_along_axis(panel.values, np.maximum.accumulate(periods), 0)
    margin = int(min(MEDIAN_WINDOW_PERIOD_COUNT, periods_per_year) / 2)
    # SciPy is several times faster on one dimension, so the padded series are concatenated.
    padded = np.pad(values.T, [(0, 0), (margin, margin)], "reflect")
    medians = median_filter(padded.ravel(), 2 * margin + 1).reshape(padded.shape)
    return medians[:, margin : margin + len(values)].T.copy()


def estimate_noise(deviations: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return a robust standard deviation of each series' `deviations` in a cell of weight 1."""
    magnitudes = np.abs(deviations) * np.sqrt(weights)
    counts = (weights > 0).sum(0)
    ordered = np.sort(np.where(weights > 0, magnitudes, -1), axis=0)
    medians = ordered[len(ordered) - 1 - counts // 2, np.arange(len(counts))]
    return np.maximum(1.48 * medians, MIN_NOISE_RATIO * magnitudes.sum(0) / counts.clip(1))


def fit_sharp_season(deviations: Panel, periods_per_year: float, spike_prior: float) -> SharpSeason:
    """Regress the `deviations` from the running medians on those of the earlier years.

    Each tier of deviations has its own coefficient, whose prior `spike_prior` scales.
    """
    values, weights, series_weights = deviations
    period_count, series_count = values.shape
    slots = compute_season_slots(np.arange(1 - period_count, 1), periods_per_year)
    slot_count = round(periods_per_year)
    sums = np.zeros((2, slot_count, series_count))
    past_sums = np.zeros((2, period_count, series_count))
    for period, slot in enumerate(slots):
        past_sums[:, period] = sums[:, slot]
        sums[0, slot] += weights[period] * values[period]
        sums[1, slot] += weights[period]
    past_sums[:, :slot_count] = [(weights * values)[:slot_count], weights[:slot_count]]
    noise = estimate_noise(values, weights)

    def split_means(value_sums: np.ndarray, weight_sums: np.ndarray) -> np.ndarray:
        means = divide_or_zero(value_sums, weight_sums)
        squared_z_scores = divide_or_zero(means**2 * weight_sums, noise**2).clip(max=1e6)
        odds = np.square(np.square(squared_z_scores[..., None] / TIER_Z_SCORES**2))
        return means[..., None] * np.diff(1 / (1 + odds), prepend=0, append=1)

    terms = split_means(*past_sums)
    terms[:slot_count, :, 0] = 0
    X = terms[slot_count:].reshape(-1, len(PRIOR_FRACTIONS))
    y = values[slot_count:].ravel()
    cell_weights = (weights * series_weights)[slot_count:].ravel()
    coefficients = spike_prior * PRIOR_FRACTIONS
    variances = (noise**2 + weights * (terms.sum(2) / MAX_INFLUENCE_Z_SCORE) ** 2)[slot_count:]
    weighted_X = X.T * divide_or_zero(weights[slot_count:], variances).ravel()
    precision = PRIOR_PRECISION * np.eye(len(coefficients))
    coefficients = np.linalg.solve(
        weighted_X @ X + precision, weighted_X @ y + precision @ coefficients
    ).clip(0, 1)
    return SharpSeason(
        periods_per_year,
        split_means(*sums) @ coefficients,
        terms @ coefficients,
        float(cell_weights @ (y - X @ coefficients) ** 2),
    )
