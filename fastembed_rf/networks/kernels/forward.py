"""The forward pass of training. The flat buffer `activations` has the values of every layer."""

import numpy as np

from fastembed_rf.common.jit import (
    compile_inline,
    compile_kernel,
    draw_random_bits,
    get_pointers,
)
from fastembed_rf.common.lookup import look_up_embeddings
from fastembed_rf.networks.layout import ParameterLayout


@compile_inline
def get_layer_input(
    activations: np.ndarray, layout: ParameterLayout, layer: int, row_count: int
) -> np.ndarray:
    """Return the view (row_count, width) of `activations` that `layer` reads."""
    start = 0
    for previous in range(layer):
        start += row_count * layout.layer_widths[previous]
    width = layout.layer_widths[layer]
    return activations[start : start + row_count * width].reshape(row_count, width)


@compile_inline
def get_layer_parameters(
    parameters: np.ndarray, layout: ParameterLayout, layer: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return views of one network's weights (input_width, output_width) and biases."""
    input_width = layout.layer_widths[layer]
    output_width = layout.layer_widths[layer + 1]
    stop = layout.layer_offsets[layer + 1]
    weights = parameters[layout.layer_offsets[layer] : stop - output_width]
    return weights.reshape(input_width, output_width), parameters[stop - output_width : stop]


@compile_kernel
def run_forward_pass(
    parameters: np.ndarray,
    layout: ParameterLayout,
    rows: np.ndarray,
    activations: np.ndarray,
    dropout: float,
    random_state: np.ndarray,
) -> None:
    """Run `rows` through one network, filling `activations`."""
    embedded = get_layer_input(activations, layout, 0, len(rows))
    look_up_embeddings(parameters, layout.embedding_shapes, rows, embedded)
    for layer in range(len(layout.layer_widths) - 1):
        weights, biases = get_layer_parameters(parameters, layout, layer)
        inputs = get_layer_input(activations, layout, layer, len(rows))
        outputs = get_layer_input(activations, layout, layer + 1, len(rows))
        if inputs.size:
            np.dot(inputs, weights, outputs)
        else:
            outputs.fill(0)
        is_hidden = layer + 2 < len(layout.layer_widths)
        lower_bound = np.float32(0 if is_hidden else -np.inf)  # ReLU
        for row in range(len(outputs)):
            output, bias = get_pointers((outputs[row], biases))
            for unit in range(len(biases)):
                output[unit] = max(output[unit] + bias[unit], lower_bound)
        if is_hidden and dropout:
            _apply_dropout(outputs, dropout, random_state)


@compile_kernel
def _apply_dropout(activations: np.ndarray, probability: float, random_state: np.ndarray) -> None:
    values, state = get_pointers((activations, random_state))
    scale = np.float32(1 / (1 - probability))
    threshold = int(probability * 2**32)
    for index in range(activations.size):
        values[index] *= scale * (draw_random_bits(state) >= threshold)
