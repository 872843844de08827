"""Training fastai's tabular model on CUDA, with each step replayed as one graph."""

from typing import Any

import numpy as np

import fastembed_rf.fastai_learner.runtime  # noqa: F401

# isort: split
import torch
from fastai.callback.core import Callback, CancelBatchException
from torch import Tensor

from fastembed_rf.networks.torch_backend.adamw import FlatAdamW
from fastembed_rf.networks.torch_backend.gather import gather_columns
from fastembed_rf.networks.torch_backend.graphs import GraphCache
from fastembed_rf.networks.torch_backend.module import EmbeddingLookup


class CudaGraphCallback(Callback):
    """Replaces fastai's training step, for a new learner with `FusedAdamW`.

    It skips the events from `after_pred` to `after_step` and all hooks, so it must not be combined
    with a user's callbacks.
    """

    order = 70  # After `ParamScheduler` has set the step's hyperparameters.
    run_valid = False

    def before_fit(self) -> None:
        self.step = _TrainingStep(self.learn)
        self.graphs = GraphCache()
        self.step_count = 0

    def before_batch(self) -> None:
        learn = self.learn
        (group,) = learn.opt.param_groups
        self.step_count += 1
        coefficients = self.step.optimizer.compute_coefficients(
            self.step_count, group["lr"], group["mom"]
        )
        uploaded = torch.from_numpy(coefficients).to(learn.xb[0].device, non_blocking=True)
        learn.loss = self.graphs.run_function(self.step, *learn.xb, *learn.yb, uploaded)
        raise CancelBatchException

    def after_fit(self) -> None:
        """Give each parameter its own storage again, and its state to the learner's optimizer."""
        del self.graphs  # Garbage collection of a graph would invalidate a capture in progress.
        momenta = self.step.split_flat(self.step.optimizer.momentum)
        variances = self.step.split_flat(self.step.optimizer.variance)
        for parameter, momentum, variance in zip(
            self.step.parameters, momenta, variances, strict=True
        ):
            parameter.data = parameter.data.clone()
            self.learn.opt.state[parameter].update(
                grad_avg=momentum.clone(),
                sqr_avg=variance.clone(),
                step=torch.tensor(float(self.step_count)),
            )


class _TrainingStep:
    """The forward pass, backward pass and update, with the parameters as views of one tensor."""

    def __init__(self, learn: Any) -> None:
        self.model = learn.model
        self.loss_function = learn.loss_func
        matrices = [embedding.weight for embedding in self.model.embeds]
        self.dense_parameters = [
            parameter
            for parameter in self.model.parameters()
            if all(parameter is not matrix for matrix in matrices)
        ]
        self.parameters = [*matrices, *self.dense_parameters]
        flat = torch.cat([parameter.detach().flatten() for parameter in self.parameters])
        decays = torch.zeros_like(flat)
        (group,) = learn.opt.param_groups
        for parameter, view, decay in zip(
            self.parameters, self.split_flat(flat), self.split_flat(decays), strict=True
        ):
            parameter.data = view
            decay.fill_(group["wd"] if learn.opt.state[parameter].get("do_wd", True) else 0)
        shapes = np.array([matrix.shape for matrix in matrices], np.int64).reshape(-1, 2)
        self.lookup = EmbeddingLookup(shapes, len(shapes), flat.device)
        self.flat_embeddings = flat[None, : shapes.prod(1).sum()].detach().requires_grad_()
        epsilon = flat.new_full((), group["eps"])
        self.optimizer = FlatAdamW(flat, flat.new_ones(()), epsilon, decays, group["sqr_mom"])

    def split_flat(self, flat: Tensor) -> list[Tensor]:
        """Return views of `flat` with the shapes of `parameters`."""
        parts = flat.split([parameter.numel() for parameter in self.parameters])
        return [
            part.view_as(parameter) for part, parameter in zip(parts, self.parameters, strict=True)
        ]

    def __call__(
        self, codes: Tensor, numbers: Tensor, y_true: Tensor, coefficients: Tensor
    ) -> Tensor:
        model = self.model
        lookup = self.lookup
        indices = lookup.offsets.addcmul(lookup.strides, codes.index_select(1, lookup.columns))
        embeddings = gather_columns(self.flat_embeddings, indices.view(1, -1)).view_as(indices)
        if model.n_cont and model.bn_cont is not None:
            numbers = model.bn_cont(numbers)
        outputs = model.layers(torch.cat([model.emb_drop(embeddings), numbers], 1))
        loss = self.loss_function(outputs, y_true)
        gradients = torch.autograd.grad(
            loss, [self.flat_embeddings, *self.dense_parameters], materialize_grads=True
        )
        flat_gradient = torch.cat([gradient.flatten() for gradient in gradients])
        self.optimizer.apply_gradient(flat_gradient, coefficients)
        return loss.detach()
