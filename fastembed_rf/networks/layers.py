"""The forward pass through the dense layers, for NumPy (attribution) and torch (training)."""

from collections.abc import Sequence
from types import ModuleType

import numpy as np

from fastembed_rf.losses.base import Array


def compute_preactivations(
    inputs: Array,
    weights: Sequence[Array],
    biases: Sequence[Array],
    xp: ModuleType,
    dropout_masks: Sequence[Array] = (),
) -> list[Array]:
    """Return each layer's output before its ReLU. The last is the raw prediction.

    Every array's first axis is the network. `dropout_masks` multiply the hidden activations.
    """
    preactivations = [_apply_affine(inputs, weights[0], biases[0], xp)]
    for index, (weight, bias) in enumerate(zip(weights[1:], biases[1:], strict=True)):
        activations = _apply_relu(preactivations[-1], xp)
        if dropout_masks:
            activations = activations * dropout_masks[index]
        preactivations.append(_apply_affine(activations, weight, bias, xp))
    return preactivations


def _apply_affine(inputs: Array, weight: Array, bias: Array, xp: ModuleType) -> Array:
    if xp is not np:
        return xp.baddbmm(bias, inputs, weight)  # One GPU kernel instead of two.
    outputs = inputs @ weight
    outputs += bias
    return outputs


def _apply_relu(values: Array, xp: ModuleType) -> Array:
    """Unlike torch's `maximum`, its `relu` has gradient 0 at 0, as the compiled kernel does."""
    return np.maximum(values, 0) if xp is np else xp.relu(values)
