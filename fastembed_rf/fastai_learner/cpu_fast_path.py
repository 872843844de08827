"""A faster evaluation of fastai's tabular model on a CPU."""

from typing import Any

import numpy as np

import fastembed_rf.fastai_learner.runtime  # noqa: F401

# isort: split
import torch
from fastai.callback.core import Callback
from torch import Tensor, nn

from fastembed_rf.fastai_learner.grouped_linear import GroupedLinear, should_group_categories


def has_native_bfloat16() -> bool:
    """Return whether the CPU has bfloat16 instructions. Emulation is slower than float32."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


class CpuFastPathCallback(Callback):
    """Wraps the model in `CpuFastPathModel` for one fit or one `get_preds`."""

    def __init__(self, batch_size: int, use_bfloat16: bool = False) -> None:
        self.batch_size = batch_size
        self.use_bfloat16 = use_bfloat16

    def before_fit(self) -> None:
        self.learn.model = CpuFastPathModel(self.learn.model, self.batch_size, self.use_bfloat16)

    def after_fit(self) -> None:
        self.learn.model = self.learn.model.module


class CpuFastPathModel(nn.Module):
    """Evaluates the `TabularModel` `module`, with the same result up to rounding.

    With `use_bfloat16`, the hidden layers run under `torch.autocast`; 8 significant bits are too
    few for the output layer. Otherwise large embeddings go through `GroupedLinear`, which does not
    call their hooks.
    """

    def __init__(self, module: Any, batch_size: int, use_bfloat16: bool) -> None:
        super().__init__()
        self.module = module
        self.use_bfloat16 = use_bfloat16
        blocks = list(module.layers)
        hidden_block_count = sum(isinstance(block, nn.Sequential) for block in blocks) - 1
        self.hidden_layers = [layer for block in blocks[:hidden_block_count] for layer in block]
        self.output_layers = blocks[hidden_block_count:]
        matrices = [embedding.weight for embedding in module.embeds]
        self.is_grouped = np.zeros(len(matrices), bool)
        starts_with_linear = self.hidden_layers and isinstance(self.hidden_layers[0], nn.Linear)
        if starts_with_linear and not use_bfloat16 and not module.emb_drop.p:
            for index, matrix in enumerate(matrices):
                cardinality, embedding_size = matrix.shape
                self.is_grouped[index] = should_group_categories(
                    cardinality, embedding_size, batch_size
                )
        self.grouped_linear = None
        if self.is_grouped.any():
            first_layer = self.hidden_layers.pop(0)
            self.grouped_linear = GroupedLinear(first_layer, matrices, self.is_grouped)

    def forward(self, codes: Tensor, numbers: Tensor) -> Tensor:
        model = self.module
        embeddings = [
            model.emb_drop(layer(column_codes))
            for layer, column_codes, is_grouped in zip(
                model.embeds, codes.unbind(1), self.is_grouped
            )
            if not is_grouped
        ]
        if model.n_cont and model.bn_cont:
            numbers = model.bn_cont(numbers)
        activations = torch.cat([*embeddings, numbers], 1)
        if self.grouped_linear:
            activations = self.grouped_linear(codes.numpy()[:, self.is_grouped], activations)
        with torch.autocast("cpu", torch.bfloat16, enabled=self.use_bfloat16):
            for layer in self.hidden_layers:
                activations = layer(activations)
        activations = activations.float()
        for layer in self.output_layers:
            activations = layer(activations)
        return activations
