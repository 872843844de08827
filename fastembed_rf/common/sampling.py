"""Subsampling rows, to bound the cost of an estimate."""

import numpy as np


def sample_row_indices(row_count: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` sorted row indices, drawn with a fixed seed.

    The sample is random because a fixed stride would alias with periodic data.
    """
    if row_count <= max_count:
        return np.arange(row_count)
    return np.sort(np.random.default_rng(0).choice(row_count, max_count, replace=False))
