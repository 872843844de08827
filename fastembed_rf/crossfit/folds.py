"""Assigning the training rows to folds, and sampling a validation split from them."""

from typing import NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from fastembed_rf.common.hints import Seed
from fastembed_rf.data.dataset import Folds
from fastembed_rf.data.target import Target

FOLD_COUNT = 5  # Each network omits one. Ten gave the trees more noise to split on, and no gain.
PERIOD_COUNT = 100  # With fewer, the network that omits the last period would lack too many rows.
# If one period has more than 1 / MIN_PERIOD_COUNT of the rows, folds of whole periods would be
# unbalanced, so the rows are assigned at random.
MIN_PERIOD_COUNT = 20
MIN_SPLIT_ROW_COUNT = 20  # With fewer on either side of a split, its scores are noise.
MAX_SPLIT_ROW_COUNT = 50_000  # More training rows steady a proxy forest, and cost time.


def draw_seed(random_state: Seed) -> int:
    """Return the one seed of a fit, from any `random_state` that scikit-learn accepts."""
    return int(check_random_state(random_state).randint(2**31 - 1))


def assign_folds(group_ids: np.ndarray, seed: int, times: np.ndarray | None = None) -> Folds:
    """Return random folds, the first of which is the validation set.

    With `times`, the validation set is the latest rows, and each fold consists of whole short
    periods. An effect shared by one day's rows then does not help out of fold, just as it does not
    help in a forecast. Yet every network is trained on most of the latest rows.
    """
    rng = np.random.default_rng(seed)
    if times is None:
        fold_indices = assign_group_folds(group_ids, rng, FOLD_COUNT)
        return Folds(group_ids, fold_indices, fold_indices == 0)

    end_time_by_group = np.full(group_ids.max() + 1, -np.inf)  # A missing time counts as early.
    np.fmax.at(end_time_by_group, group_ids, times)
    end_times = end_time_by_group[group_ids]
    _, period_indices = assign_periods(end_times, PERIOD_COUNT)
    if np.bincount(period_indices).max() > len(group_ids) / MIN_PERIOD_COUNT:
        fold_indices = assign_group_folds(group_ids, rng, FOLD_COUNT)
    else:  # Every block of FOLD_COUNT consecutive periods gives one to each fold.
        blocks = np.tile(np.arange(FOLD_COUNT), (PERIOD_COUNT // FOLD_COUNT, 1))
        fold_indices = rng.permuted(blocks, axis=1).ravel()[period_indices]

    # The rows of one timestamp stay on one side of the cutoff.
    cutoff = np.quantile(end_times, 1 - 1 / FOLD_COUNT, method="lower")
    is_late = end_times > cutoff
    if not is_late.any():
        is_late = end_times == cutoff
    return Folds(group_ids, fold_indices, fold_indices == 0 if is_late.all() else is_late)


def assign_periods(times: np.ndarray, max_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the start times of periods with similar row counts, and each row's period index."""
    start_times = np.unique(np.quantile(times, np.arange(max_count) / max_count, method="lower"))
    return start_times, start_times.searchsorted(times, "right") - 1


def assign_group_folds(
    group_ids: np.ndarray, rng: np.random.Generator, fold_count: int
) -> np.ndarray:
    """Return each row's fold index. Groups are assigned at random, to folds of similar size."""
    group_sizes = np.bincount(group_ids)
    order = rng.permutation(len(group_sizes))
    offsets = np.cumsum(group_sizes[order]) - group_sizes[order]
    fold_by_group = np.empty(len(group_sizes), np.int64)
    fold_by_group[order] = offsets * fold_count // len(group_ids)
    return fold_by_group[group_ids]


class ValidationSplit(NamedTuple):
    """A sample of the rows outside the validation set, to fit on, and of those in it, to score."""

    target: Target  # of all the rows
    folds: Folds
    seed: int
    training_indices: np.ndarray
    validation_indices: np.ndarray

    @property
    def has_enough_rows(self) -> bool:
        return min(len(self.training_indices), len(self.validation_indices)) >= MIN_SPLIT_ROW_COUNT


def sample_validation_split(
    target: Target, folds: Folds, seed: int, max_row_count: int = MAX_SPLIT_ROW_COUNT
) -> ValidationSplit:
    """Sample at most `max_row_count` training rows, and half as many validation rows."""
    rng = np.random.default_rng(seed)

    def sample_indices(mask: np.ndarray, max_count: int) -> np.ndarray:
        return np.sort(rng.permutation(np.flatnonzero(mask))[:max_count])

    training_indices = sample_indices(~folds.is_validation, max_row_count)
    validation_indices = sample_indices(folds.is_validation, max_row_count // 2)
    return ValidationSplit(target, folds, seed, training_indices, validation_indices)
