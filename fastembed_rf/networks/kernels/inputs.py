"""Kernels that transform numeric columns (column_count, row_count) in place."""

import numpy as np

from fastembed_rf.common.jit import compile_kernel, get_pointers

MAX_KNOT_COUNT = 16  # More knots resolve finer effects. `locate_among_knots` is unrolled for 16.
SOFT_CLIP_STDS = 5  # The bound on a scaled value. A higher one gives outliers more influence.


@compile_kernel
def apply_soft_clip(columns: np.ndarray, centers: np.ndarray, scales: np.ndarray) -> None:
    """Standardize each column, and compress it smoothly to within `SOFT_CLIP_STDS`."""
    for column in range(len(columns)):
        (values,) = get_pointers((columns[column],))
        center = centers[column]
        scale = scales[column]
        for row in range(columns.shape[1]):
            scaled = (values[row] - center) / scale
            values[row] = scaled / np.sqrt(1 + scaled * scaled / SOFT_CLIP_STDS**2)


@compile_kernel
def locate_among_knots(columns: np.ndarray, padded_knots: np.ndarray) -> None:
    """Replace the values of the leading columns by fractional knot indices, as `np.interp` does.

    Each row of `padded_knots` has `MAX_KNOT_COUNT + 1` items, and is padded with infinity.
    """
    for column in range(len(padded_knots)):
        values, knots = get_pointers((columns[column], padded_knots[column]))
        for row in range(columns.shape[1]):
            value = max(values[row], knots[0])
            lower = 0
            for stride in (8, 4, 2, 1):  # a branchless binary search
                lower += stride * (knots[lower + stride] <= value)
            values[row] = lower + (value - knots[lower]) / (knots[lower + 1] - knots[lower])
