"""Embedding lookup, compared with a multiplication by interpolation weights."""

import numpy as np

from fastembed_rf.common.lookup import accumulate_embedding_gradients, look_up_embeddings

ROW_COUNT = 70  # Two full batches and a partial one.
SHAPES = np.array([[5, 7], [4, 2]])  # A width of 7 takes one SIMD vector and three scalars.


def make_inputs(rng):
    """Return rows of an integer code, a fractional code and a number."""
    columns = [rng.integers(0, 5, ROW_COUNT), 3 * rng.random(ROW_COUNT), rng.random(ROW_COUNT)]
    inputs = np.column_stack(columns).astype(np.float32)
    inputs[0, 1] = 3  # The last embedding has no upper neighbour.
    return inputs


def compute_interpolation_weights(codes, cardinality):
    return np.maximum(1 - np.abs(codes[:, None] - np.arange(cardinality)), 0)


def test_lookup_interpolates_embeddings_and_appends_numbers():
    rng = np.random.default_rng(0)
    inputs = make_inputs(rng)
    matrices = [rng.random(shape, np.float32) for shape in SHAPES]
    out = np.empty((ROW_COUNT, 10), np.float32)
    look_up_embeddings(np.concatenate(matrices, axis=None), SHAPES, inputs, out)
    expected = np.c_[
        compute_interpolation_weights(inputs[:, 0], 5) @ matrices[0],
        compute_interpolation_weights(inputs[:, 1], 4) @ matrices[1],
        inputs[:, 2],
    ]
    np.testing.assert_allclose(out, expected, atol=1e-6)


def test_gradient_is_the_transpose_of_the_lookup():
    rng = np.random.default_rng(0)
    inputs = make_inputs(rng)
    output_gradients = rng.random((ROW_COUNT, 10), np.float32)
    flat_gradients = np.zeros(SHAPES.prod(1).sum(), np.float32)
    accumulate_embedding_gradients(flat_gradients, SHAPES, inputs, output_gradients)
    expected = [
        compute_interpolation_weights(inputs[:, 0], 5).T @ output_gradients[:, :7],
        compute_interpolation_weights(inputs[:, 1], 4).T @ output_gradients[:, 7:9],
    ]
    np.testing.assert_allclose(flat_gradients, np.concatenate(expected, axis=None), rtol=1e-5)
