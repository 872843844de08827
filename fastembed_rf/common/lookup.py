"""Embedding lookup and its gradient, for the networks and the forests."""

import numpy as np

from fastembed_rf.common.jit import (
    Pointer,
    add_four_floats,
    compile_inline,
    compile_kernel,
    copy_four_floats,
    get_pointers,
    shift_pointer,
)

MAX_CARDINALITY = 2**24
"""Codes are passed as float32, which represents every integer up to this exactly."""

# The inner loop is over this many rows, since a loop over one short embedding is slow. A larger
# batch would no longer fit the cache.
_LOOKUP_BATCH_ROW_COUNT = 32
_TRANSPOSE_BATCH_ROW_COUNT = 64  # More rows give longer reads, and touch more cache lines.


@compile_kernel
def look_up_embeddings(
    flat_embeddings: np.ndarray, shapes: np.ndarray, inputs: np.ndarray, out: np.ndarray
) -> None:
    """Fill each row of `out` with one embedding per matrix, then the row's remaining `inputs`.

    `flat_embeddings` concatenates the embedding matrices, and `shapes` has the cardinality and
    width of each. A fractional code interpolates linearly between two adjacent embeddings.
    """
    offset_buffer = np.empty((2, _LOOKUP_BATCH_ROW_COUNT), np.int64)
    fraction_buffer = np.empty(_LOOKUP_BATCH_ROW_COUNT, np.float32)
    output_stride = out.shape[1]
    input_stride = inputs.shape[1]
    for start in range(0, len(inputs), _LOOKUP_BATCH_ROW_COUNT):
        # Numba frees an array after its last use, so these pointers are taken inside the loop.
        buffers = get_pointers((offset_buffer[0], offset_buffer[1], fraction_buffer))
        offsets, upper_offsets, fractions = buffers
        matrix, batch, output = get_pointers((flat_embeddings, inputs[start:], out[start:]))
        row_count = min(_LOOKUP_BATCH_ROW_COUNT, len(inputs) - start)
        for feature in range(len(shapes)):
            width = shapes[feature, 1]
            codes = shift_pointer(batch, feature)
            if width and _split_codes(codes, input_stride, row_count, width, buffers):
                for dimension in range(width):
                    for row in range(row_count):
                        lower = matrix[offsets[row] + dimension]
                        upper = matrix[upper_offsets[row] + dimension]
                        value = lower + fractions[row] * (upper - lower)
                        output[row * output_stride + dimension] = value
            else:
                for dimension in range(0, width - 3, 4):
                    for row in range(row_count):
                        copy_four_floats(
                            shift_pointer(output, row * output_stride + dimension),
                            shift_pointer(matrix, offsets[row] + dimension),
                        )
                for dimension in range(width & ~3, width):
                    for row in range(row_count):
                        output[row * output_stride + dimension] = matrix[offsets[row] + dimension]
            matrix = shift_pointer(matrix, shapes[feature, 0] * width)
            output = shift_pointer(output, width)
        for row in range(row_count):
            for feature in range(len(shapes), input_stride):
                number = batch[row * input_stride + feature]
                output[row * output_stride + feature - len(shapes)] = number


@compile_kernel
def accumulate_embedding_gradients(
    flat_gradients: np.ndarray, shapes: np.ndarray, inputs: np.ndarray, output_gradients: np.ndarray
) -> None:
    """Backpropagate `output_gradients` through `look_up_embeddings`, adding to `flat_gradients`."""
    offset_buffer = np.empty((2, _LOOKUP_BATCH_ROW_COUNT), np.int64)
    fraction_buffer = np.empty(_LOOKUP_BATCH_ROW_COUNT, np.float32)
    output_stride = output_gradients.shape[1]
    for start in range(0, len(inputs), _LOOKUP_BATCH_ROW_COUNT):
        # Numba frees an array after its last use, so these pointers are taken inside the loop.
        buffers = get_pointers((offset_buffer[0], offset_buffer[1], fraction_buffer))
        offsets, upper_offsets, fractions = buffers
        matrix, batch, gradients = get_pointers(
            (flat_gradients, inputs[start:], output_gradients[start:])
        )
        row_count = min(_LOOKUP_BATCH_ROW_COUNT, len(inputs) - start)
        for feature in range(len(shapes)):
            width = shapes[feature, 1]
            codes = shift_pointer(batch, feature)
            if _split_codes(codes, inputs.shape[1], row_count, width, buffers):
                for row in range(row_count):
                    for dimension in range(width):
                        gradient = gradients[row * output_stride + dimension]
                        upper_gradient = fractions[row] * gradient
                        matrix[offsets[row] + dimension] += gradient - upper_gradient
                        matrix[upper_offsets[row] + dimension] += upper_gradient
            else:
                for dimension in range(0, width - 3, 4):
                    for row in range(row_count):
                        add_four_floats(
                            shift_pointer(matrix, offsets[row] + dimension),
                            shift_pointer(gradients, row * output_stride + dimension),
                        )
                for dimension in range(width & ~3, width):
                    for row in range(row_count):
                        gradient = gradients[row * output_stride + dimension]
                        matrix[offsets[row] + dimension] += gradient
            matrix = shift_pointer(matrix, shapes[feature, 0] * width)
            gradients = shift_pointer(gradients, width)


@compile_inline
def _split_codes(
    codes: Pointer, stride: int, row_count: int, width: int, buffers: tuple[Pointer, ...]
) -> bool:
    """Split each code into matrix offsets and a fraction; return whether any has a fraction.

    `buffers` receives the offsets of the lower and upper embeddings, and the fractions.
    """
    offsets, upper_offsets, fractions = buffers
    for row in range(row_count):  # The copy is contiguous, so the next loop is vectorized.
        fractions[row] = codes[row * stride]
    has_fraction = False
    for row in range(row_count):
        code = fractions[row]
        integer_part = np.int32(code)
        fraction = code - np.float32(integer_part)
        offsets[row] = integer_part * width
        upper_offsets[row] = (integer_part + (fraction > 0)) * width
        fractions[row] = fraction
        has_fraction |= fraction > 0
    return has_fraction


def stack_columns(columns: list[np.ndarray], row_count: int) -> np.ndarray:
    """Return a float32 array of shape (len(columns), row_count). `columns` may be empty."""
    flat_values = np.concatenate(columns or [np.empty(0)], dtype=np.float32)
    return flat_values.reshape(len(columns), row_count)


@compile_kernel
def transpose_columns(columns: np.ndarray) -> np.ndarray:
    """Return `columns.T.copy()`, computed in batches of rows for cache locality."""
    column_count, row_count = columns.shape
    rows = np.empty((row_count, column_count), np.float32)
    source, destination = get_pointers((columns, rows))
    for start in range(0, row_count, _TRANSPOSE_BATCH_ROW_COUNT):
        for column in range(column_count):
            for row in range(start, min(start + _TRANSPOSE_BATCH_ROW_COUNT, row_count)):
                destination[row * column_count + column] = source[column * row_count + row]
    return rows
