"""Training the fold networks: initialization, batching, validation and early stopping."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastembed_rf.common.parallel import generate_batches, map_threads, single_blas_thread
from fastembed_rf.common.progress import create_progress_bar
from fastembed_rf.data.dataset import TrainingData
from fastembed_rf.data.schema import Table
from fastembed_rf.data.vocabulary import UNKNOWN_CODE
from fastembed_rf.features.category_dropout import CategoryDropoutRule
from fastembed_rf.losses.base import Loss
from fastembed_rf.networks.category_dropout import build_category_dropout
from fastembed_rf.networks.inputs import InputEncoder
from fastembed_rf.networks.layout import ParameterLayout, build_layout, join_parameters
from fastembed_rf.networks.monotonic import (
    ParameterBounds,
    build_parameter_bounds,
    project_parameters,
)
from fastembed_rf.networks.options import ADAMW, OPTIMIZERS, NetworkOptions, TrainingPlan
from fastembed_rf.networks.predictor import FoldNetworks
from fastembed_rf.networks.trainers.base import Trainer, TrainerInputs, build_step_schedule
from fastembed_rf.networks.trainers.compiled import CompiledTrainer
from fastembed_rf.networks.validation import Validator, stack_targets

MAX_VALIDATION_ROW_COUNT = 3000  # Per network. More rows steady the loss, and slow every round.
EARLY_STOPPING_ROUNDS = 3  # Without a new best loss. More rounds cost time, and outlast a plateau.
# Training stops only at this multiple of the best loss. A lower one would stop on noise.
EARLY_STOPPING_LOSS_RATIO = 1.005
# A category with this many rows learns about half of its effect. A higher value enlarges more
# embeddings in `_correct_shrinkage`.
SHRINKAGE_ROW_COUNT = 5
# A category with this many rows has half of the maximum embedding weight decay. A higher value
# regularizes more categories.
HALF_DECAY_ROW_COUNT = 50
ENCODING_BATCH_ROW_COUNT = 32_768  # Smaller batches occupy more threads, and have more overhead.


class TrainingResult(NamedTuple):
    networks: FoldNetworks
    training_counts: dict[str, np.ndarray]  # (network_count, cardinality) rows, by feature
    history: dict[str, list[float]]  # per round: "loss", and "val_loss" with validation rows
    out_of_fold: np.ndarray  # each row's `y_pred` from the network that was not trained on it


def train_networks(data: TrainingData, *arguments: Any) -> TrainingResult:
    """Call `train_shared_networks` for one target."""
    return train_shared_networks([data], *arguments)[0]


def train_shared_networks(
    datasets: Sequence[TrainingData],
    embedding_sizes: dict[str, int],
    fold_indices: np.ndarray,
    network_count: int,
    validation_mask: np.ndarray,
    options: NetworkOptions,
    dropout_rules: Sequence[CategoryDropoutRule] = (),
) -> list[TrainingResult]:
    """Train `network_count` networks. Network k excludes fold k, unless that has all the rows.

    The `datasets` differ only in their targets, whose networks share all but the last layer. The
    loss on their validation rows decides when to stop, and which parameters to keep. Without those,
    the out-of-fold loss on the rows of `validation_mask` does, or else the training loss.
    """
    data = datasets[0]
    table = data.table
    loss = data.target.loss
    rng = np.random.default_rng(data.seed)
    fold_masks = [fold_indices == index for index in range(network_count)]
    excluded_masks = [mask & (not mask.all()) for mask in fold_masks]
    training_indices = [np.flatnonzero(~mask) for mask in excluded_masks]
    training_row_total = sum(map(len, training_indices))
    plan = options.plan_training(training_row_total // network_count)

    encoder = InputEncoder.fit(
        table, data.schema.cardinalities, embedding_sizes, data.schema.numeric_names
    )
    encoder = replace(encoder, numeric_embedding_size=options.numeric_embedding_size)
    targets = [each.target for each in datasets]
    baselines = [target.loss.fit_baseline(target.values, target.weights) for target in targets]
    intercept = np.concatenate([baseline.intercept for baseline in baselines])
    layer_widths = [encoder.first_layer_width, *options.layers, len(intercept)]
    layout = build_layout(encoder.embedding_shapes, layer_widths)
    inputs = TrainerInputs(
        layout,
        _encode_training_rows(encoder, table, options.n_jobs),
        *stack_targets(targets, baselines),
        category_dropout=build_category_dropout(encoder, data, dropout_rules),
        embedding_decay_rates=_compute_decay_rates(encoder, plan.batch_size / table.row_count),
        loss_scale=baselines[0].loss_scale,
        dropout=float(options.dropout),
        bounds=build_parameter_bounds(encoder, layout, data.directions),
    )
    parameters = _initialize_parameters(encoder, layout, network_count, intercept, rng)
    _project_networks(parameters, inputs.bounds)
    networks = FoldNetworks(encoder, layout, parameters, loss, 0.0, 1.0)
    seeds = rng.integers(2**63, size=(network_count, 1), dtype=np.uint64)
    trainer = _create_trainer(inputs, parameters, seeds, loss, options)

    training_counts = _count_training_rows(encoder, data, excluded_masks)
    mask_unseen_categories = partial(_mask_unseen_categories, inputs, training_counts)
    validated_inputs = inputs
    validation_masks = [mask & validation_mask for mask in excluded_masks]
    if data.validation:
        validated_targets = [each.validation.target for each in datasets if each.validation]
        values, weights = stack_targets(validated_targets, baselines)
        rows = encoder.encode_rows(data.validation.table)
        validated_inputs = inputs._replace(rows=rows, targets=values, weights=weights)
        validation_masks = [np.ones(len(rows), bool)] * network_count
    validator = Validator(
        networks,
        validated_inputs,
        [rng.permutation(np.flatnonzero(m))[:MAX_VALIDATION_ROW_COUNT] for m in validation_masks],
        mask_unseen_categories,
        options.n_jobs,
    )
    batches = _generate_round_batches(training_indices, plan, rng)
    rounds = _train_rounds(trainer, inputs, plan, batches, validator)
    with single_blas_thread:
        networks.parameters, history = _stop_early(trainer, rounds, plan, options.verbose)
    _project_networks(networks.parameters, inputs.bounds)  # Averaging leaves rounding errors.
    for name, matrices in networks.get_embedding_matrices().items():
        network_indices, unseen_codes = np.nonzero(training_counts[name] == 0)
        matrices[network_indices, unseen_codes] = matrices[network_indices, UNKNOWN_CODE]

    results = []
    for index, (target, baseline) in enumerate(zip(targets, baselines, strict=True)):
        own_networks = replace(
            networks.select_outputs(
                slice(index * loss.output_count, (index + 1) * loss.output_count)
            ),
            loss=target.loss,
            target_center=baseline.center,
            target_scale=baseline.scale,
        )
        out_of_fold = own_networks.predict_out_of_fold(
            lambda indices, network: mask_unseen_categories(inputs.rows[indices], network),
            fold_indices % network_count,
            options.n_jobs,
        )
        _correct_shrinkage(own_networks, training_row_total / (network_count * table.row_count))
        own_history = dict(history)
        if validator.history:
            own_history["val_loss"] = [losses[index] for losses in validator.history]
        results.append(TrainingResult(own_networks, training_counts, own_history, out_of_fold))
    return results


def _encode_training_rows(encoder: InputEncoder, table: Table, n_jobs: int | None) -> np.ndarray:
    rows = np.empty((table.row_count, len(encoder.column_sources)), np.float32)

    def encode_batch(batch: slice) -> None:
        rows[batch] = encoder.encode_rows(table.take_rows(batch), is_training=True)

    map_threads(encode_batch, generate_batches(len(rows), ENCODING_BATCH_ROW_COUNT), n_jobs)
    return rows


def _project_networks(parameters: np.ndarray, bounds: ParameterBounds) -> None:
    for network_parameters in parameters if len(bounds.lower) else ():
        project_parameters(network_parameters, bounds)


def _compute_decay_rates(encoder: InputEncoder, epochs_per_step: float) -> np.ndarray:
    """Return the weight decay per step, for each element of the categorical embedding matrices.

    The decay removes most of a row's influence on its category's embedding before that row is drawn
    again. Otherwise the dense layers learn to rely on embeddings that have memorized their rows.
    The rarest categories decay by a factor of e twice per epoch.
    """
    rarities = [np.empty(0)]
    for name, size in encoder.embedding_sizes.items():
        rarity = HALF_DECAY_ROW_COUNT / (HALF_DECAY_ROW_COUNT + encoder.category_counts[name])
        rarities.append(np.repeat(rarity, size))
    return np.concatenate(rarities, dtype=np.float32) * (2 * min(epochs_per_step, 0.03))


def _initialize_parameters(
    encoder: InputEncoder,
    layout: ParameterLayout,
    network_count: int,
    intercept: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Categories start near the unknown code's zero; numbers start as low-frequency cosines."""
    embeddings = [np.empty((network_count, 0), np.float32)]
    for index, (row_count, size) in enumerate(layout.embedding_shapes):
        if index < len(encoder.embedding_sizes):
            matrices = 0.035 * (rng.random((network_count, row_count, size), np.float32) - 0.5)
            matrices[:, UNKNOWN_CODE] = 0
        else:
            frequencies = 0.7 * rng.normal(size=(network_count, 1, size))
            phases = rng.random((network_count, 1, size))
            cycles = frequencies * np.linspace(0, 1, row_count)[:, None] + phases
            matrices = 0.3 * np.cos(2 * np.pi * cycles)
        embeddings.append(matrices.reshape(network_count, -1))
    weights = [
        rng.uniform(-1, 1, (network_count, input_width, output_width)) / max(input_width, 1) ** 0.5
        for input_width, output_width in pairwise(layout.layer_widths)
    ]
    biases = [np.zeros((network_count, 1, width)) for width in layout.layer_widths[1:]]
    biases[-1][:] = intercept
    return join_parameters(np.hstack(embeddings, dtype=np.float32), weights, biases)


def _create_trainer(
    inputs: TrainerInputs,
    parameters: np.ndarray,
    seeds: np.ndarray,
    loss: Loss,
    options: NetworkOptions,
) -> Trainer:
    if options.is_on_cpu and loss.gradient_kernel and OPTIMIZERS[options.optimizer] is ADAMW:
        return CompiledTrainer(inputs, parameters, seeds, loss, options.n_jobs)
    from fastembed_rf.networks.trainers.device import DeviceTrainer  # This imports torch.

    return DeviceTrainer(inputs, parameters, seeds, loss, options)


def _count_training_rows(
    encoder: InputEncoder, data: TrainingData, excluded_masks: list[np.ndarray]
) -> dict[str, np.ndarray]:
    excluded_indices = [np.flatnonzero(mask) for mask in excluded_masks]

    def count_rows(name: str) -> np.ndarray:
        counts = encoder.category_counts[name]
        codes = data.table[name]
        return counts - [np.bincount(codes[each], None, len(counts)) for each in excluded_indices]

    return data.map_columns(count_rows, encoder.category_counts)


def _mask_unseen_categories(
    inputs: TrainerInputs,
    training_counts: dict[str, np.ndarray],
    rows: np.ndarray,
    network_index: int,
) -> np.ndarray:
    """Mask, in place, the categories of `rows` that are not in one network's training rows."""
    for column, counts in enumerate(training_counts.values()):
        unseen_indices = np.flatnonzero(counts[network_index, rows[:, column].astype(int)] == 0)
        if len(unseen_indices):
            replacements = inputs.category_dropout.unseen_inputs[column]
            replaced_columns = np.flatnonzero(~np.isnan(replacements))
            rows[unseen_indices[:, None], replaced_columns] = replacements[replaced_columns]
    return rows


def _generate_round_batches(
    training_indices: list[np.ndarray], plan: TrainingPlan, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield row indices (network_count, step_count, batch_size) from consecutive shuffles."""
    draw_count = plan.steps_per_round * plan.batch_size
    queues = [indices[:0] for indices in training_indices]
    for _ in range(plan.round_count):
        batches = np.empty((len(queues), draw_count), np.intp)
        for network, queue in enumerate(queues):
            while len(queue) < draw_count:
                queue = np.concatenate([queue, rng.permutation(training_indices[network])])
            batches[network] = queue[:draw_count]
            queues[network] = queue[draw_count:]
        yield batches.reshape(len(queues), plan.steps_per_round, plan.batch_size)


def _train_rounds(
    trainer: Trainer,
    inputs: TrainerInputs,
    plan: TrainingPlan,
    round_batches: Iterator[np.ndarray],
    validator: Validator,
) -> Iterator[dict[str, float]]:
    """Train one round per iteration, and yield its mean losses."""
    total_step_count = plan.round_count * plan.steps_per_round
    batches = next(round_batches)
    for start in range(0, total_step_count, plan.steps_per_round):
        schedule = build_step_schedule(start, plan.steps_per_round, total_step_count)
        total_loss = trainer.train_round(schedule, batches)
        total_weight = float(inputs.weights[batches].sum())
        batches = next(round_batches, batches)  # This overlaps a GPU's work on the current round.
        losses = {"loss": inputs.loss_scale * float(total_loss) / total_weight}
        if len(validator.targets):
            losses["val_loss"] = validator.compute_loss(trainer)
        yield losses


def _stop_early(
    trainer: Trainer, rounds: Iterator[dict[str, float]], plan: TrainingPlan, verbose: bool
) -> tuple[np.ndarray, dict[str, list[float]]]:
    """Run `rounds` until the loss rises. Return the best parameters, and the loss history."""
    best_parameters = trainer.get_averaged_parameters().copy()
    best_loss = np.inf
    best_round = 0
    history: dict[str, list[float]] = {}
    with create_progress_bar("Training nets", verbose, range(plan.round_count)) as progress_bar:
        for round_index, losses in zip(progress_bar, rounds):
            progress_bar.set_postfix(losses, refresh=False)
            for name, value in losses.items():
                history.setdefault(name, []).append(value)
            loss = losses.get("val_loss", losses["loss"])
            if loss < best_loss:
                best_parameters[:] = trainer.get_averaged_parameters()
                best_loss = loss
                best_round = round_index
            elif (
                round_index - best_round >= EARLY_STOPPING_ROUNDS
                and loss > EARLY_STOPPING_LOSS_RATIO * best_loss
            ):
                break
    return best_parameters, history


def _correct_shrinkage(networks: FoldNetworks, training_fraction: float) -> None:
    """Enlarge the embeddings of rare categories, since each network had only some of their rows."""
    for name, matrices in networks.get_embedding_matrices().items():
        counts = networks.inputs.category_counts[name]
        rarity = SHRINKAGE_ROW_COUNT / (SHRINKAGE_ROW_COUNT + counts)
        corrections = (1 / training_fraction - 1) * rarity
        matrices += (matrices - matrices[:, :1]) * corrections[:, None]
