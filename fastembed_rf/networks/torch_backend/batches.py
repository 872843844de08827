"""Gathering and masking batches on the device, with the compiled trainer's random numbers."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastembed_rf.networks.trainers.base import TrainerInputs

# The linear congruential generator of `jit.draw_random_bits`.
_MULTIPLIER = np.uint64(6364136223846793005)
_INCREMENT = np.uint64(1442695040888963407)


class Batches(NamedTuple):
    """Each tensor's first axes are (step_count, network_count, batch_size)."""

    rows: Tensor
    targets: Tensor
    weights: Tensor
    dropout_masks: list[Tensor]


class RandomStreams:
    """One generator per network. Its state after k draws is affine in its current state."""

    def __init__(self, seeds: np.ndarray, device: torch.device) -> None:
        self.state = torch.tensor(seeds.view(np.int64)).to(device)
        self.jump_tables: dict[int, Tensor] = {}

    def draw_bits(self, count: int) -> Tensor:
        """Return (network_count, count) integers below 2**32."""
        if count not in self.jump_tables:
            powers = np.full(count, _MULTIPLIER).cumprod()
            offsets = _INCREMENT * (powers.cumsum() - powers + np.uint64(1))
            table = np.stack([powers, offsets]).view(np.int64)
            self.jump_tables[count] = torch.from_numpy(table).to(self.state.device)
        multipliers, increments = self.jump_tables[count]
        states = self.state * multipliers + increments  # int64 wraps around as uint64 does.
        self.state.copy_(states[:, -1:])
        return (states >> 32) & 0xFFFFFFFF


class BatchLoader:
    """Keeps the arrays of a `TrainerInputs` on the device."""

    def __init__(self, inputs: TrainerInputs, seeds: np.ndarray, device: torch.device) -> None:
        def upload_array(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(device)

        self.random = RandomStreams(seeds, device)
        self.rows = upload_array(inputs.rows)
        self.targets = upload_array(inputs.targets)
        self.weights = upload_array(inputs.weights)
        self.dropout = inputs.dropout
        self.mask_widths: list[int] = []
        if inputs.dropout:
            self.mask_widths = inputs.layout.layer_widths[1:-1].tolist()
        category_dropout = inputs.category_dropout
        self.code_offsets = upload_array(category_dropout.code_offsets)
        self.code_count = len(category_dropout.probabilities)
        code_thresholds = np.ceil(category_dropout.probabilities.astype(float) * 2**32)
        self.code_thresholds = upload_array(code_thresholds.astype(np.int64))
        self.is_single_group = upload_array(category_dropout.is_single_group > 0)
        rule_thresholds = category_dropout.rule_thresholds * 2**32
        self.rule_thresholds = upload_array(rule_thresholds.astype(np.int64))
        # The last row is for a draw above every threshold, which selects no rule.
        rule_masks = np.pad(category_dropout.rule_masks > 0, [(0, 1), (0, 0)])
        self.rule_masks = upload_array(rule_masks.ravel())
        unseen_inputs = category_dropout.unseen_inputs
        self.is_replaced = upload_array((~np.isnan(unseen_inputs)).astype(np.float32))
        self.replacements = upload_array(np.fmax.reduce(unseen_inputs, axis=0, initial=np.nan))

    def load_batches(self, row_indices: Tensor) -> Batches:
        """Return the rows at `row_indices`, masked as by `category_dropout.mask_categories`."""
        step_count, network_count, batch_size = row_indices.shape
        draws_per_row = (1 + len(self.code_offsets), *self.mask_widths)
        draw_counts = [batch_size * count for count in draws_per_row]
        bits = self.random.draw_bits(step_count * sum(draw_counts))
        bits = bits.view(network_count, step_count, -1).transpose(0, 1)
        category_bits, *mask_bits = (
            part.unflatten(2, (batch_size, -1)) for part in bits.split(draw_counts, 2)
        )
        threshold = int(self.dropout * 2**32)
        masks = [(part >= threshold) / (1 - self.dropout) for part in mask_bits]
        rows = self._mask_categories(self.rows[row_indices], category_bits)
        return Batches(rows, self.targets[row_indices], self.weights[row_indices], masks)

    def _mask_categories(self, rows: Tensor, bits: Tensor) -> Tensor:
        categories = rows[..., : len(self.code_offsets)]
        codes = categories.long() + self.code_offsets
        rule_indices = (bits[..., :1] > self.rule_thresholds).sum(-1, keepdim=True)
        is_dropped = bits[..., 1:] < self.code_thresholds[codes]
        is_masked_by_rule = self.rule_masks[rule_indices * self.code_count + codes]
        is_unseen = is_masked_by_rule | (is_dropped & self.is_single_group[codes])
        categories.masked_fill_(is_dropped, 0)
        return torch.where(is_unseen.float() @ self.is_replaced > 0, self.replacements, rows)
