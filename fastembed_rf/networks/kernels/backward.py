"""The backward passes: gradients for training, and DeepLIFT multipliers for attribution."""

import numpy as np

from fastembed_rf.common.jit import compile_kernel, get_pointers
from fastembed_rf.common.lookup import accumulate_embedding_gradients
from fastembed_rf.networks.kernels.forward import get_layer_input, get_layer_parameters
from fastembed_rf.networks.layout import ParameterLayout


@compile_kernel
def run_backward_pass(
    parameters: np.ndarray,
    layout: ParameterLayout,
    rows: np.ndarray,
    activations: np.ndarray,
    activation_gradients: np.ndarray,
    dropout: float,
    gradient: np.ndarray,
) -> None:
    """Add one network's parameter gradient to `gradient`, whose dense layers must be zero.

    `activations` is from `run_forward_pass`. `activation_gradients` has the same layout, and
    contains the gradient of the raw prediction.
    """
    dropout_scale = np.float32(1 / (1 - dropout))
    zero = np.float32(0)
    for layer in range(len(layout.layer_widths) - 2, -1, -1):
        inputs = get_layer_input(activations, layout, layer, len(rows))
        input_gradient = get_layer_input(activation_gradients, layout, layer, len(rows))
        output_gradient = get_layer_input(activation_gradients, layout, layer + 1, len(rows))
        weight_gradient, bias_gradient = get_layer_parameters(gradient, layout, layer)
        for row in range(len(rows)):
            total, row_gradient = get_pointers((bias_gradient, output_gradient[row]))
            for unit in range(len(bias_gradient)):
                total[unit] += row_gradient[unit]
        if not inputs.size:
            return
        weights, _ = get_layer_parameters(parameters, layout, layer)
        np.dot(inputs.T, output_gradient, weight_gradient)
        np.dot(output_gradient, weights.T, input_gradient)
        values, gradients = get_pointers((inputs, input_gradient))
        for index in range(inputs.size if layer else 0):  # ReLU and dropout
            gradients[index] *= dropout_scale if values[index] > 0 else zero
    embedded_gradient = get_layer_input(activation_gradients, layout, 0, len(rows))
    accumulate_embedding_gradients(gradient, layout.embedding_shapes, rows, embedded_gradient)


@compile_kernel
def apply_rescale_rule(
    multipliers: np.ndarray, preactivations: np.ndarray, baseline_preactivations: np.ndarray
) -> None:
    """Multiply `multipliers` by the secant slope of each ReLU, from its baseline to its input.

    The shapes are (network_count, row_count, width), with one row for the baseline.
    """
    zero = np.float32(0)
    epsilon = np.float32(1e-20)
    for network in range(len(preactivations)):
        baselines = baseline_preactivations[network, 0]
        for row in range(preactivations.shape[1]):
            multiplier, value, baseline = get_pointers(
                (multipliers[network, row], preactivations[network, row], baselines)
            )
            for unit in range(preactivations.shape[2]):
                output_change = abs(max(value[unit], zero) - max(baseline[unit], zero))
                multiplier[unit] *= output_change / (abs(value[unit] - baseline[unit]) + epsilon)
