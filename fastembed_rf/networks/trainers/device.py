"""The torch trainer, for any device, optimizer and loss."""

import inspect
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np

# This import comes first, since it explains how to install a missing torch.
from fastembed_rf.common.devices import find_device, limit_torch_threads

# isort: split
import torch
from torch import Tensor

from fastembed_rf.losses.base import Loss
from fastembed_rf.networks.layers import compute_preactivations
from fastembed_rf.networks.layout import ParameterLayout
from fastembed_rf.networks.options import (
    ADAM_BETA_1,
    ADAM_BETA_2,
    ADAMW,
    OPTIMIZERS,
    NetworkOptions,
    OptimizerSpec,
)
from fastembed_rf.networks.torch_backend.adamw import FlatAdamW
from fastembed_rf.networks.torch_backend.batches import BatchLoader
from fastembed_rf.networks.torch_backend.graphs import GraphCache
from fastembed_rf.networks.torch_backend.module import EmbeddingLookup
from fastembed_rf.networks.trainers.base import (
    DENSE_EPSILON,
    EMBEDDING_EPSILON,
    EMBEDDING_LEARNING_RATE_RATIO,
    WEIGHT_DECAY,
    StepSchedule,
    TrainerInputs,
)


class DeviceTrainer:
    """A `Trainer` with the same batches and random draws as `CompiledTrainer`.

    All networks take each step together, and a round never synchronizes with the host. With AdamW
    on CUDA, the steps from one periodic update to the next are one graph.
    """

    def __init__(
        self,
        inputs: TrainerInputs,
        initial_parameters: np.ndarray,
        seeds: np.ndarray,
        loss: Loss,
        options: NetworkOptions,
    ) -> None:
        self.loss = loss
        self.loss_scale = inputs.loss_scale
        self.n_jobs = options.n_jobs
        self.device = find_device(options.device)
        self.graphs = GraphCache()
        self.optimizer: FlatAdamW | torch.optim.Optimizer
        layout = inputs.layout
        categorical_count = len(inputs.category_dropout.code_offsets)
        with limit_torch_threads(self.n_jobs):
            self.loader = BatchLoader(inputs, seeds, self.device)
            self.lookup = EmbeddingLookup(layout.embedding_shapes, categorical_count, self.device)
            self.decay_rates = self._upload_array(inputs.embedding_decay_rates)
            self.lower_bounds = self._upload_array(inputs.bounds.lower)
            self.upper_bounds = self._upload_array(inputs.bounds.upper)
            self.sorted_matrices = inputs.bounds.sorted_matrices.tolist()
            self.parameters = self._upload_array(initial_parameters.copy())
            self.averaged_parameters = self.parameters.clone()
            embeddings, weights, biases = layout.split_parameters(self.parameters)
            views = [embeddings, *chain(*zip(weights, biases, strict=True))]
            self.leaves: list[Tensor] = [view.detach().requires_grad_() for view in views]
            if OPTIMIZERS[options.optimizer] is ADAMW:
                self.optimizer = _create_adamw(self.parameters, layout)
            else:
                self.optimizer = _create_optimizer(self.leaves, OPTIMIZERS[options.optimizer])

    def train_round(self, schedule: StepSchedule, batches: np.ndarray) -> Tensor:
        decay_factors = schedule.update_spans * schedule.rate_factors
        host_settings = np.stack([decay_factors, schedule.averaging_weights], 1, dtype=np.float32)
        if isinstance(self.optimizer, FlatAdamW):
            coefficients = self.optimizer.compute_coefficients(
                schedule.step_numbers, schedule.rate_factors, ADAM_BETA_1
            )
            host_settings = np.hstack([host_settings, coefficients])
        with limit_torch_threads(self.n_jobs):
            row_indices = self._upload_array(batches).transpose(0, 1)
            settings = self._upload_array(host_settings)
            total_loss = settings.new_zeros(())
            for start, stop in pairwise([0, *np.flatnonzero(schedule.update_spans) + 1]):
                arguments = (row_indices[start:stop], settings[start:stop])
                train_span = partial(self._train_span, schedule.rate_factors[start:stop])
                if isinstance(self.optimizer, FlatAdamW):
                    total_loss += self.graphs.run_function(train_span, *arguments)
                else:
                    total_loss += train_span(*arguments)
            return total_loss

    def get_averaged_parameters(self) -> np.ndarray:
        return self.averaged_parameters.cpu().numpy()

    def compute_total_loss(
        self, y_true: np.ndarray, raw_prediction: np.ndarray, sample_weight: np.ndarray
    ) -> float:
        with limit_torch_threads(1):
            losses = self.loss.compute_loss(
                torch.tensor(y_true), torch.tensor(raw_prediction), torch
            )
        return float(losses.numpy() @ sample_weight)

    def _upload_array(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def _train_span(
        self, rate_factors: np.ndarray, row_indices: Tensor, settings: Tensor
    ) -> Tensor:
        """Take some steps and then the periodic update. Return their total weighted loss.

        A row of `settings` has the decay factor, the averaging weight and AdamW's coefficients.
        Only torch's own optimizers read `rate_factors`, which a graph would freeze.
        """
        batches = self.loader.load_batches(row_indices.contiguous())
        lookups = self.lookup.index_rows(batches.rows)
        loss_gradients = batches.weights * (self.loss_scale / row_indices.shape[2])
        embeddings, *layers = self.leaves
        losses = []
        for step, rate_factor in enumerate(rate_factors):
            inputs = self.lookup.gather_inputs(embeddings, *(part[step] for part in lookups))
            masks = [mask[step] for mask in batches.dropout_masks]
            preactivations = compute_preactivations(inputs, layers[::2], layers[1::2], torch, masks)
            raw_prediction = preactivations[-1].unflatten(2, (batches.targets.shape[3], -1))
            loss = self.loss.compute_loss(batches.targets[step], raw_prediction, torch)
            gradients = torch.autograd.grad(loss, self.leaves, loss_gradients[step])
            self._apply_gradients(gradients, settings[step, 2:], float(rate_factor))
            self._project_parameters()
            losses.append(loss.detach())
        categorical = self.parameters[:, : len(self.decay_rates)]
        categorical.addcmul_(categorical, self.decay_rates * settings[-1, 0], value=-1)
        self.averaged_parameters.lerp_(self.parameters, settings[-1, 1])
        return (torch.stack(losses) * batches.weights).sum()

    def _project_parameters(self) -> None:
        """Apply `monotonic.project_parameters` to every network."""
        if not len(self.lower_bounds):
            return
        self.parameters[:, -len(self.lower_bounds) :].clamp_(self.lower_bounds, self.upper_bounds)
        for offset, row_count, width in self.sorted_matrices:
            matrices = self.parameters[:, offset : offset + row_count * width]
            matrices = matrices.unflatten(1, (row_count, width))
            minimums = matrices.flip(1).cummin(1).values.flip(1)
            matrices.copy_((minimums + matrices.cummax(1).values) / 2)

    def _apply_gradients(
        self, gradients: tuple[Tensor, ...], coefficients: Tensor, rate_factor: float
    ) -> None:
        if isinstance(self.optimizer, FlatAdamW):
            gradient = torch.cat([part.flatten(1) for part in gradients], 1)
            self.optimizer.apply_gradient(gradient, coefficients)
            return
        for leaf, gradient in zip(self.leaves, gradients, strict=True):
            leaf.grad = gradient
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * rate_factor
        self.optimizer.step()


def _create_adamw(parameters: Tensor, layout: ParameterLayout) -> FlatAdamW:
    rate = ADAMW.peak_learning_rate
    settings = np.empty((3, parameters.shape[1]), np.float32)  # learning rate, epsilon, decay
    settings[:] = [[rate], [DENSE_EPSILON], [0.0]]
    embedding_settings, weight_settings, _ = layout.split_parameters(settings)
    embedding_settings[:2] = [[EMBEDDING_LEARNING_RATE_RATIO * rate], [EMBEDDING_EPSILON]]
    for layer_settings in weight_settings:
        layer_settings[2] = WEIGHT_DECAY
    rates, epsilons, decays = torch.from_numpy(settings).to(parameters.device)
    return FlatAdamW(parameters, rates, epsilons, decays, ADAM_BETA_2)


def _create_optimizer(leaves: list[Tensor], spec: OptimizerSpec) -> torch.optim.Optimizer:
    optimizer_class = getattr(torch.optim, spec.class_name)
    rate = spec.peak_learning_rate
    groups: list[dict[str, Any]] = [
        {"params": leaves[:1], "peak_lr": EMBEDDING_LEARNING_RATE_RATIO * rate},
        {"params": leaves[1:], "peak_lr": rate},
    ]
    if "eps" in inspect.signature(optimizer_class).parameters:
        groups[0]["eps"] = EMBEDDING_EPSILON
    return optimizer_class(groups, lr=rate, **spec.arguments)
