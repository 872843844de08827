"""The training loop of one network, with AdamW."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastembed_rf.common.jit import (
    compile_inline,
    compile_kernel,
    copy_four_floats,
    get_pointers,
    prefetch_address,
    shift_pointer,
)
from fastembed_rf.networks.category_dropout import mask_categories
from fastembed_rf.networks.kernels.backward import run_backward_pass
from fastembed_rf.networks.kernels.forward import get_layer_input, run_forward_pass
from fastembed_rf.networks.monotonic import project_parameters
from fastembed_rf.networks.options import ADAM_BETA_1, ADAM_BETA_2
from fastembed_rf.networks.trainers.base import StepSchedule, TrainerInputs

PARAMETER_GROUP_DTYPE = np.dtype(
    [
        ("stop", "i8"),  # A group starts where the previous one stops.
        ("peak_learning_rate", "f8"),
        ("epsilon", "f8"),
        ("weight_decay", "f8"),
        ("is_deferred", "i8"),  # Its gradient accumulates until the next periodic update.
    ]
)


class NetworkState(NamedTuple):
    """One network. Every array except `random_state` has the layout of `parameters`."""

    parameters: np.ndarray
    averaged_parameters: np.ndarray
    gradient: np.ndarray
    momentum: np.ndarray
    variance: np.ndarray
    random_state: np.ndarray


@compile_kernel
def train_steps(
    network: NetworkState,
    inputs: TrainerInputs,
    compute_gradients: Callable[..., float],
    loss_parameters: np.ndarray,
    groups: np.ndarray,
    schedule: StepSchedule,
    batches: np.ndarray,
) -> float:
    """Train on row indices (step_count, batch_size), and return the total weighted loss.

    `compute_gradients` is a C function pointer to `Loss.gradient_kernel`.
    """
    layout = inputs.layout
    parameters = network.parameters
    random_state = network.random_state
    batch_size = batches.shape[1]
    layer_count = len(layout.layer_widths) - 1
    rows = np.empty((batch_size, inputs.rows.shape[1]), np.float32)
    # The loss sees each target of a row as a row of its own.
    value_count = batch_size * inputs.targets.shape[1]
    targets = np.empty(value_count, np.float32)
    weights = np.empty(value_count, np.float32)
    activations = np.empty(batch_size * layout.layer_widths.sum(), np.float32)
    activation_gradients = np.empty(len(activations), np.float32)
    raw_prediction = get_layer_input(activations, layout, layer_count, batch_size)
    raw_gradient = get_layer_input(activation_gradients, layout, layer_count, batch_size)
    raw_prediction = raw_prediction.reshape(value_count, -1)
    raw_gradient = raw_gradient.reshape(value_count, -1)
    dropout = inputs.dropout
    total_loss = 0.0
    for step in range(len(batches)):
        _gather_batch(inputs, batches[step], rows, targets, weights)
        mask_categories(rows, inputs.category_dropout, random_state)
        run_forward_pass(parameters, layout, rows, activations, dropout, random_state)
        total_loss += compute_gradients(
            targets, raw_prediction, weights, loss_parameters, raw_gradient
        )
        run_backward_pass(
            parameters, layout, rows, activations, activation_gradients, dropout, network.gradient
        )
        rate_factor = schedule.rate_factors[step]
        step_number = schedule.step_numbers[step]
        update_span = schedule.update_spans[step]
        start = 0
        for group in groups:
            span = update_span if group.is_deferred else 1
            if span:
                _apply_adamw(network, start, group, rate_factor, step_number, span)
            start = group.stop
        if len(inputs.bounds.lower):
            project_parameters(parameters, inputs.bounds)
        if update_span:
            decay_factor = np.float32(update_span * rate_factor)
            averaging_weight = np.float32(schedule.averaging_weights[step])
            _apply_periodic_update(
                network, inputs.embedding_decay_rates, decay_factor, averaging_weight
            )
    return total_loss * batch_size / inputs.loss_scale


@compile_inline
def _gather_batch(
    inputs: TrainerInputs,
    row_indices: np.ndarray,
    rows: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Copy a batch. Its weights are scaled so that the gradient is that of the mean loss."""
    source, destination = get_pointers((inputs.rows, rows))
    width = rows.shape[1]
    batch_size = len(row_indices)
    for row in range(batch_size):
        upcoming_index = row_indices[min(row + 8, batch_size - 1)]
        for column in range(0, width + 15, 16):  # A cache line holds 16 values.
            prefetch_address(shift_pointer(source, upcoming_index * width + column))
        source_row = shift_pointer(source, row_indices[row] * width)
        destination_row = shift_pointer(destination, row * width)
        for column in range(0, width - 3, 4):
            copy_four_floats(
                shift_pointer(destination_row, column), shift_pointer(source_row, column)
            )
        for column in range(width & ~3, width):
            destination_row[column] = source_row[column]
    target_count = inputs.targets.shape[1]
    for row in range(batch_size):
        for target in range(target_count):
            weight = inputs.weights[row_indices[row], target]
            targets[row * target_count + target] = inputs.targets[row_indices[row], target]
            weights[row * target_count + target] = weight * (inputs.loss_scale / batch_size)


@compile_inline
def _apply_adamw(
    network: NetworkState,
    start: int,
    group: np.record,
    rate_factor: float,
    step_number: int,
    span: int,
) -> None:
    """Update one group with a gradient that was summed over `span` steps, and zero the gradient."""
    learning_rate = group.peak_learning_rate * rate_factor * span
    bias_correction = np.sqrt(1 - ADAM_BETA_2 ** float(step_number))
    beta_1 = np.float32(ADAM_BETA_1**span)
    beta_2 = np.float32(ADAM_BETA_2**span)
    gain_1 = np.float32((1 - beta_1) / span)
    gain_2 = np.float32((1 - beta_2) / span)
    step_size = np.float32(
        learning_rate * bias_correction / (1 - ADAM_BETA_1 ** float(step_number))
    )
    epsilon = np.float32(group.epsilon * bias_correction)
    shrinkage = np.float32(1 - learning_rate * group.weight_decay)
    floor = np.float32(1e-30)  # Keeps an unused weight's moments above the slow subnormal range.
    arrays = get_pointers(network)
    for index in range(start, group.stop):
        gradient = arrays.gradient[index]
        arrays.gradient[index] = 0
        momentum = beta_1 * arrays.momentum[index] + gain_1 * gradient + floor
        arrays.momentum[index] = momentum
        variance = beta_2 * arrays.variance[index] + gain_2 * gradient * gradient + floor
        arrays.variance[index] = variance
        update = step_size * momentum / (np.sqrt(variance) + epsilon)
        arrays.parameters[index] = shrinkage * arrays.parameters[index] - update


@compile_inline
def _apply_periodic_update(
    network: NetworkState,
    decay_rates: np.ndarray,
    decay_factor: np.float32,
    averaging_weight: np.float32,
) -> None:
    """Decay the categorical embeddings, and update the running average."""
    parameters, averages, rates = get_pointers(
        (network.parameters, network.averaged_parameters, decay_rates)
    )
    for index in range(len(decay_rates)):
        parameter = parameters[index] - parameters[index] * rates[index] * decay_factor
        parameters[index] = parameter
        averages[index] += averaging_weight * (parameter - averages[index])
    for index in range(len(decay_rates), len(network.parameters)):
        averages[index] += averaging_weight * (parameters[index] - averages[index])
