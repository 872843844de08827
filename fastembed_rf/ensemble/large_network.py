"""Larger fold networks that train for longer, which suit a smooth target with little noise."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Self

import numpy as np

from fastembed_rf.crossfit.folds import FOLD_COUNT, ValidationSplit
from fastembed_rf.crossfit.obfuscation import obfuscate_target
from fastembed_rf.ensemble.base import FitContext, Trial
from fastembed_rf.ensemble.network import NetworkMember, add_training_background
from fastembed_rf.networks.obfuscation import obfuscate_embeddings
from fastembed_rf.networks.options import DEFAULT_ROUND_COUNT, NetworkOptions, TrainingPlan
from fastembed_rf.networks.training import train_networks

# Larger or longer training fits a low-noise target better, overfits a noisy one, and costs time.
LAYER_WIDTHS = (128, 128, 128)
NUMERIC_EMBEDDING_SIZE = 6
MAX_EPOCH_COUNT = 40
MAX_SAMPLE_COUNT = 1_000_000  # Rows that each network trains on, with repeats.
MIN_STEP_COUNT = 1200
# The training time per row over that of the default networks. Under a time limit, a lower estimate
# risks an overrun, and a higher one shortens training.
COST_RATIO = 8


@dataclass(frozen=True)
class LargeNetworkOptions(NetworkOptions):
    step_count: int = MIN_STEP_COUNT

    def plan_training(self, row_count: int) -> TrainingPlan:
        batch_size = super().plan_training(row_count).batch_size
        return TrainingPlan(
            batch_size, DEFAULT_ROUND_COUNT, ceil(self.step_count / DEFAULT_ROUND_COUNT)
        )


class LargeNetworkMember(NetworkMember):
    name = "large nets"
    presets = ("best",)
    prior_weight = 0.25
    min_gain_fraction = 0.001

    @classmethod
    def run_trial(cls, context: FitContext, splits: Sequence[ValidationSplit]) -> Trial | None:
        """Train the final networks, since each leaves out one fold."""
        data = context.data
        step_count = _plan_step_count(context)
        if step_count is None:
            return None
        options = LargeNetworkOptions(
            layers=LAYER_WIDTHS,
            numeric_embedding_size=NUMERIC_EMBEDDING_SIZE,
            device=context.network_options.device,
            n_jobs=context.n_jobs,
            step_count=step_count,
        )
        result = train_networks(
            data._replace(seed=data.seed + 1, n_jobs=context.n_jobs),
            context.network_result.networks.inputs.embedding_sizes,
            data.folds.fold_indices,
            FOLD_COUNT,
            np.ones(data.table.row_count, bool),
            options,
            context.dropout_rules,
        )
        obfuscated_target = obfuscate_target(data.target, result.out_of_fold)
        networks = obfuscate_embeddings(result, data.table, obfuscated_target).networks
        return Trial.from_out_of_fold(result.out_of_fold, splits, networks)

    @classmethod
    def fit_with_validation(cls, context: FitContext, weights: Mapping[str, float]) -> Self | None:
        trial = cls.run_trial(context, [])
        return None if trial is None else cls.fit_member(context, weights, trial)

    @classmethod
    def fit_member(cls, context: FitContext, weights: Mapping[str, float], trial: Trial) -> Self:
        return cls(add_training_background(context, trial.artifact), None, 0.0)


def _plan_step_count(context: FitContext) -> int | None:
    """Return the step count, or None if the time left allows fewer than the default networks'."""
    row_count = ceil(context.data.table.row_count * (1 - 1 / FOLD_COUNT))
    default_plan = context.network_options.plan_training(row_count)
    default_sample_count = np.prod(default_plan, dtype=float)
    batch_size = NetworkOptions().plan_training(row_count).batch_size
    sample_count = min(MAX_EPOCH_COUNT * row_count, MAX_SAMPLE_COUNT)
    step_count = max(sample_count / batch_size, MIN_STEP_COUNT)
    time_ratio = context.deadline.remaining_seconds / (COST_RATIO * context.network_seconds)
    if time_ratio < 1:
        return None
    return ceil(min(step_count, time_ratio * default_sample_count / batch_size))
