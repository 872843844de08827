"""One representation for repeated rows and integer weights, chosen before folds are assigned.

Repeated rows are either independent events, such as the orders of one product, or duplicates of one
observation. Events get a row each, and are assigned to folds at random. Duplicates are merged into
one weighted row, so that no fold predicts a row from its own duplicate. The choice is made once for
the whole table, so the fold of a row never depends on its class.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from fastembed_rf.common.sampling import sample_row_indices
from fastembed_rf.data.dataset import Observations
from fastembed_rf.data.frames import to_pandas_column
from fastembed_rf.data.target import Target
from fastembed_rf.training.group_ids import (
    combine_ids,
    factorize_column,
    find_equal_rows,
    find_first_rows,
)

# Observed over expected conflicts among equal rows. Below it, the rows are duplicates. A higher
# ratio tolerates more coincidences among duplicates, but merges the events of a predictable target.
MAX_DUPLICATE_CONFLICT_RATIO = 0.1
# The probability that a new row equals some training row. Above it, the columns are so coarse that
# equal rows are events even if their targets agree.
MAX_DUPLICATE_MATCH_PROBABILITY = 0.1
# The probability that two different rows have one target. Below it, equal targets mark duplicates.
MAX_CONTINUOUS_MATCH_PROBABILITY = 0.02
MIN_CONFLICT_Z_SCORE = 2  # A lower one mistakes more ordinary weights for class proportions.
# Events beyond this many are batched into weighted rows. More rows cost time, and gain little.
MAX_EXPANDED_ROW_COUNT = 200_000
MIN_BATCH_COUNT = 10  # Per distinct row. Fewer would leave it in too few folds.
MAX_BATCH_COUNT = 50  # More add rows, and barely change the folds' sums.
PROPORTION_EVENT_COUNT = 1000  # Per mean weight, if weights are proportions. Fewer round them.
MAX_SAMPLE_ROW_COUNT = 20_000  # For the probability of a match. More rows refine it, and cost time.
ROW_ID_SCREENING_ROW_COUNT = 500  # Most columns repeat within so few rows, which saves a full pass.


def resolve_repeats(
    frame: pd.DataFrame, target: Target, group_ids: np.ndarray | None, seed: int
) -> Observations:
    """Merge duplicates, or expand the integer weights of events. `target.weights` are positive."""
    columns = [column for _, column in frame.items()]
    key_columns = columns if group_ids is None else [pd.Series(group_ids), *columns]
    feature_ids = find_equal_rows(key_columns, len(frame))
    target_ids = pd.factorize(target.values)[0]
    distinct_ids = combine_ids(feature_ids, target_ids)
    first_rows = find_first_rows(distinct_ids)
    weights = target.weights
    has_integer_weights = bool((weights == weights.round()).all())
    counts = np.bincount(distinct_ids, weights if has_integer_weights else None).astype(float)
    total_weights = np.bincount(distinct_ids, weights)
    conflicts = count_conflicts(feature_ids[first_rows], target_ids[first_rows], counts)
    is_continuous = (
        not target.class_count
        and compute_match_probability(target_ids[first_rows]) < MAX_CONTINUOUS_MATCH_PROBABILITY
    )
    if conflicts.are_rare and has_sparse_rows(columns, find_first_rows(feature_ids)):
        observations = Observations(
            first_rows, total_weights, feature_ids[first_rows], distinct_ids
        )
    elif conflicts.observed_count and is_continuous:
        singleton_ids = np.arange(len(first_rows))
        observations = Observations(first_rows, total_weights, singleton_ids, distinct_ids)
    elif has_integer_weights:
        observations = expand_events(weights.astype(np.int64), feature_ids, seed)
    elif conflicts.are_excessive:  # There is one row per class, whose weight is a proportion.
        event_counts = np.ceil(PROPORTION_EVENT_COUNT * weights / weights.mean())
        observations = expand_events(event_counts.astype(np.int64), feature_ids, seed)
    else:
        row_indices = np.arange(len(frame))
        observations = Observations(row_indices, weights, row_indices, row_indices)
    if group_ids is not None:
        return observations._replace(group_ids=pd.factorize(group_ids[observations.row_indices])[0])
    duplicate_ids = find_renumbered_duplicates(columns, target_ids, first_rows)
    if duplicate_ids is None:
        return observations
    return observations._replace(group_ids=duplicate_ids[distinct_ids[observations.row_indices]])


class Conflicts(NamedTuple):
    """How many sets of equal rows have several targets, and how many would by chance."""

    observed_count: int
    expected_count: float

    @property
    def are_rare(self) -> bool:
        return self.observed_count < MAX_DUPLICATE_CONFLICT_RATIO * self.expected_count

    @property
    def are_excessive(self) -> bool:
        standard_error = self.expected_count**0.5
        return self.observed_count > self.expected_count + MIN_CONFLICT_Z_SCORE * standard_error


def count_conflicts(
    feature_ids: np.ndarray, target_ids: np.ndarray, counts: np.ndarray
) -> Conflicts:
    """Count the conflicts among distinct rows, each of which occurs `counts` times."""
    observed_count = int((np.bincount(feature_ids) > 1).sum())
    set_sizes = np.bincount(feature_ids, counts)
    target_fractions = np.bincount(target_ids, counts) / counts.sum()
    agreement_probabilities = (target_fractions**2).sum() ** (set_sizes[set_sizes > 1] - 1)
    return Conflicts(observed_count, float((1 - agreement_probabilities).sum()))


def compute_match_probability(codes: np.ndarray) -> float:
    """Return the probability that two random rows have the same code, of at least -1."""
    fractions = np.bincount(codes.astype(np.int64) + 1) / len(codes)
    return float(fractions @ fractions)


def has_sparse_rows(columns: list[pd.Series], row_indices: np.ndarray) -> bool:
    """Return whether these distinct rows cover a small fraction of the columns' combinations."""
    sample_indices = row_indices[sample_row_indices(len(row_indices), MAX_SAMPLE_ROW_COUNT)]
    probability = float(len(row_indices))
    for column in columns:
        codes = factorize_column(column.iloc[sample_indices])
        probability *= compute_match_probability(codes)
        if probability < MAX_DUPLICATE_MATCH_PROBABILITY:
            return True
    return False


def find_renumbered_duplicates(
    columns: list[pd.Series], target_ids: np.ndarray, row_indices: np.ndarray
) -> np.ndarray | None:
    """Return group ids for distinct rows that are duplicates apart from a row id, or None."""
    other_columns = [column for column in columns if not is_row_id(column, row_indices)]
    if len(other_columns) in (0, len(columns)):
        return None
    if len(row_indices) < len(target_ids):
        other_columns = [column.iloc[row_indices] for column in other_columns]
    return find_duplicates(other_columns, target_ids[row_indices])


def find_duplicates(columns: list[pd.Series], target_ids: np.ndarray) -> np.ndarray | None:
    """Return an id for each set of equal rows if they are duplicates; None if they are events."""
    feature_ids = find_equal_rows(columns, len(target_ids))
    distinct_ids = combine_ids(feature_ids, target_ids)
    first_rows = find_first_rows(distinct_ids)
    counts = np.bincount(distinct_ids)
    conflicts = count_conflicts(feature_ids[first_rows], target_ids[first_rows], counts)
    if conflicts.are_rare and has_sparse_rows(columns, find_first_rows(feature_ids)):
        return feature_ids
    return None


def find_duplicates_of_training_rows(
    training_frame: pd.DataFrame, training_target: Target, frame: pd.DataFrame, target: Target
) -> np.ndarray:
    """Return a mask of the rows of `frame` that are duplicates of training rows, and not events."""
    names = training_frame.columns.intersection(frame.columns)
    columns = [pd.concat([training_frame[name], frame[name]]) for name in names]
    target_ids = pd.factorize(np.r_[training_target.values, target.values])[0]
    duplicate_ids = find_duplicates(columns, target_ids)
    if duplicate_ids is None:
        return np.zeros(len(frame), bool)
    return np.isin(duplicate_ids[len(training_frame) :], duplicate_ids[: len(training_frame)])


def is_row_id(column: pd.Series, row_indices: np.ndarray) -> bool:
    """Return whether a column has a different integer or string in each of these rows."""
    if column.dtype.kind in "mM":
        return False
    if column.dtype.kind == "f" and (to_pandas_column(column) % 1).any():
        return False
    for indices in (row_indices[:ROW_ID_SCREENING_ROW_COUNT], row_indices):
        codes = factorize_column(column.iloc[indices])
        if len(pd.unique(codes)) < len(indices):
            return False
    return True


def expand_events(counts: np.ndarray, feature_ids: np.ndarray, seed: int) -> Observations:
    """Give each event a row or, if they are too many, divide each row's events among batches.

    The rows of one batch that have equal features share a fold, as a random sample of their events.
    """
    row_count = len(counts)
    if counts.sum() <= max(MAX_EXPANDED_ROW_COUNT, 2 * row_count):
        row_indices = np.arange(row_count).repeat(counts)
        weights = np.ones(len(row_indices))
        return Observations(row_indices, weights, np.arange(len(weights)), counts.cumsum() - counts)
    batch_count = int(
        np.clip(MAX_EXPANDED_ROW_COUNT // row_count, MIN_BATCH_COUNT, MAX_BATCH_COUNT)
    )
    rng = np.random.default_rng([seed, 2])
    batch_sizes = rng.multinomial(counts, np.full(batch_count, 1 / batch_count))
    row_indices, batch_indices = np.nonzero(batch_sizes)
    return Observations(
        row_indices,
        batch_sizes[row_indices, batch_indices].astype(float),
        combine_ids(feature_ids[row_indices], batch_indices),
        find_first_rows(row_indices),
        has_frequency_weights=True,
    )
