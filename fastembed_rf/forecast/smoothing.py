"""Exponential smoothing of many series at once. Arrays have the shape (period_count, series)."""

from typing import NamedTuple

import numpy as np

from fastembed_rf.common.jit import compile_kernel

# The weight of a slope of 0, in periods that lie one period apart. More steadies a short series.
SLOPE_PRIOR_WEIGHT = 20.0


class Panel(NamedTuple):
    """The mean of each series in each period. An empty cell has the value 0 and the weight 0."""

    values: np.ndarray
    weights: np.ndarray  # A series' positive weights have the mean 1.
    series_weights: np.ndarray  # (series,), by which `weights` were divided


def build_panel(
    cell_indices: np.ndarray, shape: tuple[int, int], values: np.ndarray, weights: np.ndarray
) -> Panel:
    cell_weights = np.bincount(cell_indices, weights, shape[0] * shape[1]).reshape(shape)
    sums = np.bincount(cell_indices, weights * values, cell_weights.size).reshape(shape)
    series_weights = cell_weights.sum(0) / (cell_weights > 0).sum(0).clip(1)
    return Panel(
        divide_or_zero(sums, cell_weights),
        divide_or_zero(cell_weights, series_weights),
        series_weights,
    )


def divide_or_zero(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    out = np.zeros(np.broadcast_shapes(numerators.shape, denominators.shape))
    return np.divide(numerators, denominators, out=out, where=denominators > 1e-200)


def accumulate_decayed(values: np.ndarray, half_life: float) -> np.ndarray:
    """Return each period's sum of itself and the earlier periods, which decay by `half_life`."""
    sums = values.astype(float, order="C")
    _accumulate_rows(sums.reshape(len(sums), -1), 0.5 ** (1 / half_life))
    return sums


@compile_kernel
def _accumulate_rows(sums: np.ndarray, decay: float) -> None:
    for period in range(1, len(sums)):
        for column in range(sums.shape[1]):
            sums[period, column] += decay * sums[period - 1, column]


def compute_past_means(
    panel: Panel, half_life: float, prior: np.ndarray | float, prior_weight: float
) -> np.ndarray:
    """Return the exponentially weighted mean up to each period, shrunk towards `prior`."""
    sums = accumulate_decayed(panel.values * panel.weights, half_life)
    weights = accumulate_decayed(panel.weights, half_life)
    return (sums + prior_weight * prior) / (weights + prior_weight)


def fit_past_lines(panel: Panel, half_life: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the level and the slope of a weighted regression on the periods up to each one."""
    return _solve_lines(accumulate_decayed(_compute_moments(panel), half_life))


def smooth_both_ways(panel: Panel, half_life: float) -> tuple[np.ndarray, np.ndarray]:
    """Return a local linear regression's values, with and without each period's own cell."""
    moments = _compute_moments(panel)
    sums = accumulate_decayed(moments, half_life)
    sums += accumulate_decayed(moments[::-1], half_life)[::-1]
    sums -= moments
    return _solve_lines(sums)[0], _solve_lines(sums - moments)[0]


def _compute_moments(panel: Panel) -> np.ndarray:
    """Return (period_count, 5, series): w, wt, wt², wx and wxt, for weight w and period t."""
    periods = np.arange(len(panel.values))[:, None]
    weights = panel.weights
    sums = weights * panel.values
    return np.stack([weights, weights * periods, weights * periods**2, sums, sums * periods], 1)


def _solve_lines(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    weights, period_sums, squares, sums, products = moments.swapaxes(0, 1)
    inverse_weights = 1 / (weights + 1e-9)
    mean_periods = period_sums * inverse_weights
    variances = (squares - mean_periods * period_sums).clip(0)
    slopes = (products - mean_periods * sums) / (variances + SLOPE_PRIOR_WEIGHT)
    periods = np.arange(len(weights))[:, None]
    return sums * inverse_weights + slopes * (periods - mean_periods), slopes
