"""The fold networks as one batched torch module, and its embedding lookup."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from fastembed_rf.common.state import State
from fastembed_rf.networks.layers import compute_preactivations
from fastembed_rf.networks.layout import ParameterLayout, build_layout, join_parameters
from fastembed_rf.networks.torch_backend.gather import gather_columns


class FoldNetworksModule(nn.Module):
    """Maps input rows (network_count, row_count, column_count) to raw predictions.

    The networks share no parameter.
    """

    def __init__(self, layout: ParameterLayout, parameters: np.ndarray) -> None:
        super().__init__()
        embeddings, weights, biases = layout.split_parameters(parameters)
        self.embedding_shapes = layout.embedding_shapes
        self.tables = nn.Parameter(torch.tensor(embeddings))  # the flat embedding matrices
        self.weights = nn.ParameterList(map(torch.tensor, weights))
        self.biases = nn.ParameterList(map(torch.tensor, biases))

    def export_state(self) -> State:
        return {
            "shapes": self.embedding_shapes,
            "tables": self.tables.numpy(force=True),
            "weights": [weight.numpy(force=True) for weight in self.weights],
            "biases": [bias.numpy(force=True) for bias in self.biases],
        }

    @classmethod
    def load_state(cls, state: State) -> Self:
        weights = state["weights"]
        widths = [weights[0].shape[1], *(weight.shape[2] for weight in weights)]
        parameters = join_parameters(state["tables"], weights, state["biases"])
        return cls(build_layout(state["shapes"], widths), parameters)

    def forward(self, rows: Tensor) -> Tensor:
        lookup = EmbeddingLookup(self.embedding_shapes, 0, rows.device)
        inputs = lookup.gather_inputs(self.tables, *lookup.index_rows(rows))
        return compute_preactivations(inputs, list(self.weights), list(self.biases), torch)[-1]


class EmbeddingLookup:
    """Builds the first layer's input: a vector from each embedding matrix, then the other columns.

    Indices into the first `categorical_count` matrices are integers. The others are interpolated.
    For each embedded input, `columns` has the input column with its index, `offsets` its flat
    position at index 0, and `strides` its step per index.
    """

    def __init__(self, shapes: np.ndarray, categorical_count: int, device: torch.device) -> None:
        sizes = shapes.prod(1)
        columns = np.repeat(np.arange(len(shapes)), shapes[:, 1])
        components = np.arange(len(columns)) - np.searchsorted(columns, columns)
        offsets = (np.cumsum(sizes) - sizes)[columns] + components
        arrays = np.stack([columns, offsets, shapes[columns, 1]])
        self.matrix_count = len(shapes)
        self.categorical_width = int(shapes[:categorical_count, 1].sum())
        self.columns, self.offsets, self.strides = torch.from_numpy(arrays).to(device)

    def index_rows(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the flat indices to gather, the interpolation weights, and the other columns."""
        indices = rows.index_select(-1, self.columns)
        _, fractional_indices = indices.tensor_split([self.categorical_width], -1)
        _, offsets = self.offsets.tensor_split([self.categorical_width])
        _, strides = self.strides.tensor_split([self.categorical_width])
        lower = self.offsets.addcmul(self.strides, indices.long())
        upper = offsets.addcmul(strides, fractional_indices.ceil().long())
        _, other_columns = rows.tensor_split([self.matrix_count], -1)
        return torch.cat([lower, upper], -1), fractional_indices.frac(), other_columns

    def gather_inputs(
        self, embeddings: Tensor, indices: Tensor, fractions: Tensor, other_columns: Tensor
    ) -> Tensor:
        """Return the first layer's input, from flat `embeddings` and the result of `index_rows`."""
        values = gather_columns(embeddings, indices.flatten(1)).view_as(indices)
        numeric_width = fractions.shape[2]
        widths = [self.categorical_width, numeric_width, numeric_width]
        categorical, lower, upper = values.split(widths, 2)
        return torch.cat([categorical, lower.lerp(upper, fractions), other_columns], 2)
