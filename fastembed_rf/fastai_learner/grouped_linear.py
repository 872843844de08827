"""A first layer that multiplies each embedding once per batch, however many rows share it.

The layer is linear, so a row's output is the sum over its columns of `embedding @ weight`. That
product is computed for the distinct categories of the batch, and each row sums its products. The
backward pass is explicit, since autograd's many small operations would cancel the saving.
"""

from collections.abc import Sequence
from itertools import compress, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from fastembed_rf.fastai_learner.kernels import group_rows_by_category

# Input elements that grouping must save per batch. Below this, a column's call overhead dominates.
MIN_SAVED_ELEMENT_COUNT = 8000


def should_group_categories(cardinality: int, embedding_size: int, batch_size: int) -> bool:
    """Return whether `GroupedLinear` is faster for an embedding matrix of this shape."""
    # Even at a high cardinality, about a third of the rows repeat a category.
    repeated_row_count = max(batch_size - cardinality, batch_size // 3)
    return embedding_size * repeated_row_count >= MIN_SAVED_ELEMENT_COUNT


class GroupedLinear:
    """Evaluates `linear`, whose input starts with one row of each of `embedding_matrices`.

    `is_grouped` marks the matrices to multiply by category. All other inputs are "dense".
    """

    def __init__(
        self, linear: nn.Linear, embedding_matrices: Sequence[Tensor], is_grouped: np.ndarray
    ) -> None:
        self.linear = linear
        self.matrices = list(compress(embedding_matrices, is_grouped))
        offsets = np.cumsum([0, *(matrix.shape[1] for matrix in embedding_matrices)]).tolist()
        self.input_slices = [slice(*bounds) for bounds in compress(pairwise(offsets), is_grouped)]
        dense_indices = np.delete(np.arange(linear.in_features), np.r_[*self.input_slices])
        self.dense_indices = torch.from_numpy(dense_indices)

    def __call__(self, codes: np.ndarray, dense_inputs: Tensor) -> Tensor:
        """`codes` has one column for each grouped matrix; `dense_inputs` keep their order."""
        linear = self.linear
        output = _GroupedProduct.apply(self, codes, dense_inputs, linear.weight, *self.matrices)
        return output if linear.bias is None else output + linear.bias


class _GroupedProduct(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        layer: GroupedLinear,
        codes: Any,
        dense_inputs: Tensor,
        weight: Tensor,
        *matrices: Tensor,
    ) -> Tensor:
        max_cardinality = max(map(len, matrices))
        counts, *arrays = group_rows_by_category(np.ascontiguousarray(codes), max_cardinality)
        group_codes, group_indices, sorted_rows, group_offsets = map(torch.from_numpy, arrays)
        group_counts = counts.tolist()
        distinct_codes = group_codes.split(group_counts)
        embeddings = [
            matrix.index_select(0, indices) for matrix, indices in zip(matrices, distinct_codes)
        ]
        products = weight.new_empty(len(group_codes), len(weight))
        for index, column_products in enumerate(products.split(group_counts)):
            torch.mm(embeddings[index], weight[:, layer.input_slices[index]].T, out=column_products)
        dense_weight = weight.T.index_select(0, layer.dense_indices)
        context.layer = layer
        context.group_counts = group_counts
        context.distinct_codes = distinct_codes
        context.embeddings = embeddings
        context.sorted_rows = sorted_rows
        context.group_offsets = group_offsets
        context.dense_inputs = dense_inputs.detach()
        context.dense_weight = dense_weight
        output = embedding_bag(group_indices, products, mode="sum")
        return output.addmm_(dense_inputs, dense_weight)

    @staticmethod
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        layer = context.layer
        weight = layer.linear.weight
        group_gradients = embedding_bag(
            context.sorted_rows, output_gradient.contiguous(), context.group_offsets, mode="sum"
        )
        weight_gradient = torch.empty_like(weight)
        dense_weight_gradient = output_gradient.T @ context.dense_inputs
        weight_gradient.index_copy_(1, layer.dense_indices, dense_weight_gradient)
        matrix_gradients = [torch.zeros_like(matrix) for matrix in layer.matrices]
        for index, gradients in enumerate(group_gradients.split(context.group_counts)):
            input_slice = layer.input_slices[index]
            torch.mm(gradients.T, context.embeddings[index], out=weight_gradient[:, input_slice])
            embedding_gradients = gradients @ weight[:, input_slice]
            matrix_gradients[index].index_copy_(
                0, context.distinct_codes[index], embedding_gradients
            )
        dense_gradient = output_gradient @ context.dense_weight.T
        return None, None, dense_gradient, weight_gradient, *matrix_gradients
