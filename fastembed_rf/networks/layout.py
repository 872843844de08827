"""A network's parameters as one flat array: the embedding matrices, then each dense layer."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastembed_rf.losses.base import Array


class ParameterLayout(NamedTuple):
    """A layer is stored as its weights (input_width, output_width), followed by its biases."""

    embedding_shapes: np.ndarray  # (matrix_count, 2): the row count and size of each matrix
    layer_widths: np.ndarray  # of the first layer's input, and of each layer's output
    layer_offsets: np.ndarray  # the start of each layer, and the end of the array

    def split_parameters(self, parameters: Array) -> tuple[Array, list[Array], list[Array]]:
        """Return views of (network_count, parameter_count): flat embeddings, weights and biases."""
        offsets = self.layer_offsets.tolist()
        weights = []
        biases = []
        for (start, stop), width in zip(pairwise(offsets), self.layer_widths[1:].tolist()):
            layer = parameters[:, start:stop].reshape(len(parameters), -1, width)
            weights.append(layer[:, :-1])
            biases.append(layer[:, -1:])
        return parameters[:, : offsets[0]], weights, biases

    def split_embeddings(self, parameters: np.ndarray) -> list[np.ndarray]:
        """Return a view (network_count, row_count, size) of each embedding matrix."""
        shapes = self.embedding_shapes
        parts = np.split(parameters, shapes.prod(1).cumsum(), axis=1)
        return [part.reshape(len(parameters), *shape) for part, shape in zip(parts, shapes)]


def build_layout(embedding_shapes: np.ndarray, layer_widths: Sequence[int]) -> ParameterLayout:
    layer_sizes = [(inputs + 1) * outputs for inputs, outputs in pairwise(layer_widths)]
    offsets = np.cumsum([embedding_shapes.prod(1).sum(), *layer_sizes], dtype=np.int64)
    return ParameterLayout(embedding_shapes, np.array(layer_widths, np.int64), offsets)


def join_parameters(
    embeddings: np.ndarray, weights: list[np.ndarray], biases: list[np.ndarray]
) -> np.ndarray:
    """Invert `ParameterLayout.split_parameters`."""
    parts = [embeddings]
    for weight, bias in zip(weights, biases, strict=True):
        parts += [weight, bias]
    return np.hstack([part.reshape(len(embeddings), -1) for part in parts], dtype=np.float32)
