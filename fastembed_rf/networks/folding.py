"""The networks in their cheapest form for prediction, with embeddings folded into the first layer.

A folded category adds one precomputed row to the first layer's output, instead of multiplying its
embedding by that layer's weights.
"""

from typing import NamedTuple

import numpy as np

from fastembed_rf.common.jit import (
    Pointer,
    compile_inline,
    compile_kernel,
    get_pointers,
    shift_pointer,
)
from fastembed_rf.common.lookup import look_up_embeddings
from fastembed_rf.common.simd import LANE_COUNT, add_product, clip_vector, load_vector, store_vector
from fastembed_rf.networks.layout import ParameterLayout

# Over all features, from the smallest. More save arithmetic, but no longer fit the cache.
MAX_FOLDED_CODE_COUNT = 2048
_TILE_ROW_COUNT = 4  # `_apply_layer` is unrolled for this many rows.
_BATCH_ROW_COUNT = 64  # A larger batch has less overhead, but its activations exceed the cache.


class FoldedNetworks(NamedTuple):
    """Each float32 array has one item per network. Widths are padded to `LANE_COUNT` with zeros."""

    embeddings: np.ndarray  # the flat matrices that are not folded
    embedding_shapes: np.ndarray  # as in `ParameterLayout`, but a folded matrix has size 0
    folded_rows: np.ndarray  # (network_count, code_count, first layer's output width)
    folded_columns: np.ndarray  # (feature_count, 2): the input column, and its first folded row
    layers: np.ndarray  # each layer as (1 + input width, output width), starting with its biases
    layer_widths: np.ndarray
    max_width: int  # of the layers' outputs


def fold_networks(
    parameters: np.ndarray, layout: ParameterLayout, categorical_count: int
) -> FoldedNetworks:
    """The first `categorical_count` embedding matrices are categorical, and may be folded."""
    network_count = len(parameters)
    embeddings, weights, biases = layout.split_parameters(parameters)
    shapes = layout.embedding_shapes
    order = np.argsort(shapes[:categorical_count, 0], kind="stable")
    columns = np.sort(order[shapes[order, 0].cumsum() <= MAX_FOLDED_CODE_COUNT])
    is_folded = np.isin(np.arange(len(shapes)), columns)

    matrices = layout.split_embeddings(parameters)
    *matrix_weights, other_weights = np.split(weights[0], shapes[:, 1].cumsum(), axis=1)
    products = [matrices[column] @ matrix_weights[column] for column in columns]
    folded_rows = np.hstack([weights[0][:, :0], *products])
    kept_indices = np.flatnonzero(~is_folded)
    weights[0] = np.hstack([*(matrix_weights[index] for index in kept_indices), other_weights])

    widths = [weights[0].shape[1]]
    layers = []
    for weight, bias in zip(weights, biases):
        widths.append(-(-weight.shape[2] // LANE_COUNT) * LANE_COUNT)
        layer = _pad_matrices(np.hstack([bias, weight]), 1 + widths[-2], widths[-1])
        layers.append(layer.reshape(network_count, -1))
    cardinalities = shapes[columns, 0]
    return FoldedNetworks(
        embeddings=embeddings.compress(np.repeat(~is_folded, shapes.prod(1)), axis=1),
        embedding_shapes=shapes * ~is_folded[:, None],
        folded_rows=_pad_matrices(folded_rows, folded_rows.shape[1], widths[1]),
        folded_columns=np.column_stack([columns, cardinalities.cumsum() - cardinalities]),
        layers=np.hstack(layers),
        layer_widths=np.array(widths),
        max_width=max(widths[1:]),
    )


def _pad_matrices(matrices: np.ndarray, row_count: int, column_count: int) -> np.ndarray:
    padded = np.zeros((len(matrices), row_count, column_count), np.float32)
    padded[:, : matrices.shape[1], : matrices.shape[2]] = matrices
    return padded


@compile_kernel
def run_folded_networks(networks: FoldedNetworks, rows: np.ndarray, out: np.ndarray) -> None:
    """Write the raw predictions to `out` (network_count, row_count, output_count).

    Every row takes the same operations in the same order, so no other row affects its rounding.
    """
    widths = networks.layer_widths
    columns = networks.folded_columns
    padded_row_count = len(rows) + -len(rows) % _TILE_ROW_COUNT
    offsets = np.zeros((padded_row_count, len(columns)), np.int64)
    for row in range(len(rows)):
        for feature in range(len(columns)):
            code = int(rows[row, columns[feature, 0]])
            offsets[row, feature] = (columns[feature, 1] + code) * widths[1]
    batch_size = min(padded_row_count, _BATCH_ROW_COUNT)
    embedded = np.zeros((batch_size, widths[0]), np.float32)
    activations = np.zeros((len(widths), batch_size * networks.max_width), np.float32)
    for network in range(len(out)):
        for start in range(0, len(rows), _BATCH_ROW_COUNT):
            batch = rows[start : start + _BATCH_ROW_COUNT]
            look_up_embeddings(
                networks.embeddings[network], networks.embedding_shapes, batch, embedded
            )
            inputs, layer, folded_rows, batch_offsets = get_pointers(
                (embedded, networks.layers[network], networks.folded_rows[network], offsets[start:])
            )
            for index in range(len(widths) - 1):
                (outputs,) = get_pointers((activations[index],))
                shape = (len(batch), widths[index], widths[index + 1])
                folded_inputs = (folded_rows, batch_offsets, 0 if index else len(columns))
                lower_bound = np.float32(0 if index + 2 < len(widths) else -np.inf)  # ReLU
                _apply_layer(layer, shape, inputs, folded_inputs, lower_bound, outputs)
                layer = shift_pointer(layer, (1 + widths[index]) * widths[index + 1])
                inputs = outputs
            for row in range(len(batch)):
                for output in range(out.shape[2]):
                    out[network, start + row, output] = inputs[row * widths[-1] + output]


@compile_inline
def _apply_layer(
    layer: Pointer,
    shape: tuple[int, int, int],
    inputs: Pointer,
    folded_inputs: tuple[Pointer, Pointer, int],
    lower_bound: float,
    outputs: Pointer,
) -> None:
    """Sum the biases, the folded rows and the inputs' products in registers, one tile at a time."""
    row_count, input_width, width = shape
    folded_rows, all_offsets, feature_count = folded_inputs
    for unit in range(0, width, LANE_COUNT):
        for row in range(0, row_count, _TILE_ROW_COUNT):
            first = second = third = fourth = load_vector(layer, unit)
            offsets = shift_pointer(all_offsets, row * feature_count)
            terms = shift_pointer(folded_rows, unit)
            for index in range(feature_count):
                first = add_product(first, 1, load_vector(terms, offsets[index]))
                second = add_product(second, 1, load_vector(terms, offsets[index + feature_count]))
                offset = offsets[index + 2 * feature_count]
                third = add_product(third, 1, load_vector(terms, offset))
                offset = offsets[index + 3 * feature_count]
                fourth = add_product(fourth, 1, load_vector(terms, offset))
            values = shift_pointer(inputs, row * input_width)
            for index in range(input_width):
                weight = load_vector(layer, (1 + index) * width + unit)
                first = add_product(first, values[index], weight)
                second = add_product(second, values[index + input_width], weight)
                third = add_product(third, values[index + 2 * input_width], weight)
                fourth = add_product(fourth, values[index + 3 * input_width], weight)
            tile = shift_pointer(outputs, row * width + unit)
            store_vector(tile, 0, clip_vector(first, lower_bound))
            store_vector(tile, width, clip_vector(second, lower_bound))
            store_vector(tile, 2 * width, clip_vector(third, lower_bound))
            store_vector(tile, 3 * width, clip_vector(fourth, lower_bound))
