"""The default trainer: compiled for the CPU, with AdamW, and with one thread per network."""

import threading
from functools import cache
from typing import Any

import numpy as np
from numba import float32, float64, types

from fastembed_rf.common.parallel import generate_batches, map_threads
from fastembed_rf.losses.base import Loss
from fastembed_rf.networks.kernels.training import PARAMETER_GROUP_DTYPE, NetworkState, train_steps
from fastembed_rf.networks.layout import ParameterLayout
from fastembed_rf.networks.options import ADAMW
from fastembed_rf.networks.trainers.base import (
    DENSE_EPSILON,
    EMBEDDING_EPSILON,
    EMBEDDING_LEARNING_RATE_RATIO,
    WEIGHT_DECAY,
    StepSchedule,
    TrainerInputs,
)

# The updates of an embedding matrix with more rows than this many batches are deferred. A batch
# touches few of its rows, so one long step is much faster and about as accurate.
MIN_DEFERRED_BATCH_COUNT = 4


class CompiledTrainer:
    """A `Trainer` whose result does not depend on the thread count."""

    def __init__(
        self,
        inputs: TrainerInputs,
        initial_parameters: np.ndarray,
        seeds: np.ndarray,
        loss: Loss,
        n_jobs: int | None,
    ) -> None:
        self.inputs = inputs
        self.gradient_kernel: Any = loss.gradient_kernel
        self.loss_parameters = loss.parameters
        self.n_jobs = n_jobs
        self.averaged_parameters = initial_parameters.copy()
        zeros = np.zeros((3, *initial_parameters.shape), np.float32)
        self.networks = list(
            map(NetworkState, initial_parameters, self.averaged_parameters, *zeros, seeds)
        )

    def train_round(self, schedule: StepSchedule, batches: np.ndarray) -> float:
        """Each network's steps are two tasks, so that five networks load two threads equally."""
        network_count, step_count, batch_size = batches.shape
        gradient_pointer = _create_function_pointer(self.gradient_kernel)
        groups = _build_parameter_groups(self.inputs.layout, batch_size)
        halves = generate_batches(step_count, (step_count + 1) // 2)
        pending_halves = [iter(halves) for _ in self.networks]
        locks = [threading.Lock() for _ in self.networks]
        losses = [0.0] * network_count

        def train_next_half(index: int) -> None:
            with locks[index]:
                steps = next(pending_halves[index])
                losses[index] += train_steps(
                    self.networks[index],
                    self.inputs,
                    gradient_pointer,
                    self.loss_parameters,
                    groups,
                    StepSchedule._make(array[steps] for array in schedule),
                    batches[index, steps],
                )

        map_threads(train_next_half, [*range(network_count)] * len(halves), self.n_jobs)
        return sum(losses)

    def get_averaged_parameters(self) -> np.ndarray:
        return self.averaged_parameters

    def compute_total_loss(
        self, y_true: np.ndarray, raw_prediction: np.ndarray, sample_weight: np.ndarray
    ) -> float:
        unused_gradient = np.empty_like(raw_prediction)
        return self.gradient_kernel(
            y_true, raw_prediction, sample_weight, self.loss_parameters, unused_gradient
        )


@cache
def _create_function_pointer(gradient_kernel: Any) -> types.WrapperAddressProtocol:
    """Return the kernel's C entry point, which numba accepts like a `cfunc`.

    Its type is only its signature, so one cached `train_steps` serves every loss. Passing the
    kernel itself would miss the disk cache in every process.
    """
    vector = float32[::1]
    matrix = float32[:, ::1]
    argument_types = (vector, matrix, vector, float64[::1], matrix)
    gradient_kernel.compile(argument_types)
    return types.CompileResultWAP(gradient_kernel.overloads[argument_types])


def _build_parameter_groups(layout: ParameterLayout, batch_size: int) -> np.ndarray:
    """Return AdamW's settings for each embedding matrix, weight matrix and bias vector."""
    rate = ADAMW.peak_learning_rate
    embedding_rate = EMBEDDING_LEARNING_RATE_RATIO * rate
    shapes = layout.embedding_shapes
    groups = []
    for stop, row_count in zip(np.cumsum(shapes.prod(1)), shapes[:, 0]):
        is_deferred = row_count > MIN_DEFERRED_BATCH_COUNT * batch_size
        groups.append((stop, embedding_rate, EMBEDDING_EPSILON, 0.0, is_deferred))
    for stop, width in zip(layout.layer_offsets[1:], layout.layer_widths[1:]):
        groups.append((stop - width, rate, DENSE_EPSILON, WEIGHT_DECAY, False))
        groups.append((stop, rate, DENSE_EPSILON, 0.0, False))
    return np.array(groups, PARAMETER_GROUP_DTYPE)
