"""Statistics of a regression's residuals, each held as the values of a `Target`."""

import numpy as np

from fastembed_rf.common.sampling import sample_row_indices
from fastembed_rf.data.target import Target

MAX_CALIBRATION_ROW_COUNT = 20_000  # More rows support more extreme levels, and cost fit time.
MAGNITUDE_CLIP_LEVEL = 0.99  # A higher level lets a few outliers decide a test of the scale.


def compute_residual_statistics(residuals: Target) -> list[np.ndarray]:
    """Return the standardized magnitudes and signs, (row_count, 1) each, for scale and skew."""
    statistics = (clip_magnitudes(residuals, MAGNITUDE_CLIP_LEVEL), residuals.values > 0)
    return [residuals._replace(values=values).encode_values() for values in statistics]


def clip_magnitudes(residuals: Target, level: float) -> np.ndarray:
    """Return the absolute residuals, winsorized at their quantile of `level`."""
    magnitudes = residuals._replace(values=np.abs(residuals.values))
    sample_indices = sample_row_indices(len(magnitudes.values), MAX_CALIBRATION_ROW_COUNT)
    max_magnitude = compute_conformal_quantiles(magnitudes.take_rows(sample_indices), level)
    return magnitudes.values.clip(max=max_magnitude)


def compute_conformal_quantiles(sample: Target, levels: np.ndarray | float) -> np.ndarray:
    """Return weighted quantiles. Of n equal weights, the kth value has the level k / (n + 1)."""
    order = sample.values.argsort()
    weights = sample.weights[order]
    if sample.has_frequency_weights:  # A row that counts several events spans all their ranks.
        half_spans = (weights - 1).clip(0) / 2
    else:
        weights = weights / weights.mean()
        half_spans = np.zeros(len(weights))
    mean_ranks = weights.cumsum() - weights / 2 + 0.5
    ranks = np.c_[mean_ranks - half_spans, mean_ranks + half_spans].ravel()
    return np.asarray(
        np.interp(levels, ranks / (weights.sum() + 1), sample.values[order].repeat(2))
    )
