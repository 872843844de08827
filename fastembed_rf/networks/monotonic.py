"""Bounds on a network's parameters that make its outputs monotonic in some numeric inputs.

Every input and unit has a sign: +1 if it rises with the constrained features in their directions,
-1 if it falls, and 0 if it is independent of them. A weight from a signed source must have the sign
of the product of the two signs, so it is 0 into an independent unit. A constrained feature's
piecewise-linear embedding is non-decreasing. Independent inputs and units are unconstrained.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fastembed_rf.common.jit import compile_kernel, get_pointers
from fastembed_rf.networks.inputs import InputEncoder
from fastembed_rf.networks.layout import ParameterLayout

# Repeated over a hidden layer. Signed units give convex and concave effects and their interactions;
# more of them leave fewer units for the other features.
UNIT_SIGNS = (1, -1, 0, 0)


class ParameterBounds(NamedTuple):
    """`lower` and `upper` are float32 bounds on the dense layers, or empty without constraints."""

    lower: np.ndarray
    upper: np.ndarray
    sorted_matrices: np.ndarray  # (count, 3): the offset, row count and width of each embedding


NO_BOUNDS = ParameterBounds(
    np.empty(0, np.float32), np.empty(0, np.float32), np.empty((0, 3), np.int64)
)


def build_parameter_bounds(
    encoder: InputEncoder, layout: ParameterLayout, directions: Mapping[str, int]
) -> ParameterBounds:
    """`directions` has 1 or -1 for each constrained numeric feature."""
    if not directions:
        return NO_BOUNDS
    bounds = np.repeat(
        np.array([[-np.inf], [np.inf]], np.float32), layout.layer_offsets[-1], axis=1
    )
    _, weight_bounds, _ = layout.split_parameters(bounds)
    source_signs = np.array([directions.get(name, 0) for name in encoder.first_layer_sources])
    for layer, (lower, upper) in enumerate(weight_bounds, 1):
        is_output = layer == len(weight_bounds)
        unit_signs = np.resize(1 if is_output else UNIT_SIGNS, lower.shape[1])
        signs = np.outer(source_signs, unit_signs)
        is_signed = source_signs[:, None] != 0
        lower[is_signed & (signs >= 0)] = 0
        upper[is_signed & (signs <= 0)] = 0
        source_signs = unit_signs
    shapes = layout.embedding_shapes
    matrices = np.c_[shapes.prod(1).cumsum() - shapes.prod(1), shapes]
    is_sorted = [name in directions for name in encoder.column_sources[: len(shapes)]]
    lower, upper = bounds[:, layout.layer_offsets[0] :].copy()
    return ParameterBounds(lower, upper, matrices[np.array(is_sorted, bool)])


@compile_kernel
def project_parameters(parameters: np.ndarray, bounds: ParameterBounds) -> None:
    """Move one network's `parameters` within `bounds`, in place.

    An embedding's column becomes the mean of its lowest non-decreasing upper bound and its highest
    non-decreasing lower bound.
    """
    dense_parameters = parameters[len(parameters) - len(bounds.lower) :]
    values, lower, upper = get_pointers((dense_parameters, bounds.lower, bounds.upper))
    for index in range(len(dense_parameters)):
        values[index] = min(max(values[index], lower[index]), upper[index])
    for offset, row_count, width in bounds.sorted_matrices:
        for start in range(offset, offset + width):
            column = parameters[start : offset + row_count * width : width]
            maximums = column.copy()
            for row in range(1, row_count):
                maximums[row] = max(maximums[row], maximums[row - 1])
            minimum = column[-1]
            for row in range(row_count - 1, -1, -1):
                minimum = min(minimum, column[row])
                column[row] = (minimum + maximums[row]) / 2
