"""Proxy forests: small forests on a sample of the rows, which give the scorer its predictions."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from math import ceil
from typing import NamedTuple

import numpy as np

from fastembed_rf.common.matrix import Group, GroupedMatrix
from fastembed_rf.crossfit.candidates import Candidate, build_table_candidates
from fastembed_rf.crossfit.folds import FOLD_COUNT, ValidationSplit, sample_validation_split
from fastembed_rf.crossfit.proxy_forest import BootstrapSample, ProxyForest, draw_bootstrap_samples
from fastembed_rf.crossfit.scorer import ValidationScorer
from fastembed_rf.data.dataset import TrainingData

# The size of the proxy forests inside a fit. Larger ones would take over 10% of its time.
MAX_PROXY_ROW_COUNT = 16_000
PROXY_TREE_COUNT = 16
# The rows that a tree of feature selection draws. More find finer effects, but cost time and leave
# fewer trees for a row's out-of-bag prediction.
SELECTION_BOOTSTRAP_FRACTION = 0.5
# A forest on fewer rows is noisy and cheap, so it gets more trees, up to this multiple.
SMALL_SAMPLE_ROW_COUNT = 8000
MAX_TREE_COUNT_RATIO = 4
# `min_samples_leaf` grows with the rows. Smaller leaves find finer effects, and cost time.
MIN_LEAF_ROW_COUNT = 3
MAX_LEAF_COUNT = 1500
SPLIT_COLUMN_FRACTION = 0.4  # More finds the best column sooner, but correlates the trees.
# Limits for the proxy of the main forest, which has similar ones. Trees on a binary target gain
# more from diversity than from finding the best split. More columns cost time.
MAX_SPLIT_COLUMN_COUNT = 32
MAX_BINARY_SPLIT_COLUMN_COUNT = 12
MAX_LEAF_VALUE_COUNT = 2**24  # Bounds the memory, since each leaf has a value for every class.
MAX_RESIDUAL_CLASS_COUNT = 8  # More classes make the residual tests sharper, and slower.


class SubsetScore(NamedTuple):
    """The result of one proxy forest."""

    error: float  # on the validation rows
    importances: dict[str, float]  # by candidate; they sum to 1
    predictions: np.ndarray  # (validation_row_count, output_count)


@dataclass(frozen=True)
class SubsetScorer:
    """Scores any subset of `candidates` with a proxy forest, and caches the score.

    All the forests draw the same bootstrap samples, which reduces the variance of a comparison.
    """

    split: ValidationSplit
    candidates: dict[str, Candidate]
    n_jobs: int | None = -1
    tree_count: int = 24
    max_min_samples_leaf: int = 10
    bootstrap_fraction: float = 1.0
    max_split_column_count: int = sys.maxsize
    _scores: dict[tuple[str, ...], SubsetScore] = field(default_factory=dict, init=False)

    def score_subset(self, feature_names: Iterable[str]) -> SubsetScore:
        key = tuple(feature_names)
        if key not in self._scores:
            self._scores[key] = self._compute_score(key)
        return self._scores[key]

    def compute_residuals(self, feature_names: Sequence[str]) -> np.ndarray:
        """Fit a proxy forest on `feature_names`, and return its centered residuals for every row.

        The shape is (row_count, 1) for regression. For classification there is one column for each
        of the most frequent classes. The forest's training rows use out-of-bag predictions.
        """
        target = self.split.target
        if not feature_names:
            return target.encode_values() * (1 if target.class_count else target.compute_scale())
        candidates = [self.candidates[name] for name in feature_names]
        forest = self._fit_forest(candidates)
        y_true = target.values[:, None]
        if target.class_count:
            is_trained = np.isin(
                np.arange(target.class_count), target.values[self.split.training_indices]
            )
            class_row_counts = np.bincount(target.values, minlength=target.class_count) * is_trained
            class_count = min(is_trained.sum(), MAX_RESIDUAL_CLASS_COUNT)
            class_indices = np.argsort(-class_row_counts, kind="stable")[:class_count]
            forest.select_outputs(class_indices)
            y_true = y_true == class_indices

        y_pred = np.empty(y_true.shape)
        out_of_bag, has_out_of_bag = forest.predict_out_of_bag()
        out_of_bag_indices = self.split.training_indices[has_out_of_bag]
        y_pred[out_of_bag_indices] = out_of_bag[has_out_of_bag]
        other_indices = np.delete(np.arange(len(y_pred)), out_of_bag_indices)
        y_pred[other_indices] = forest.predict_outputs(_take_rows(candidates, other_indices))
        residuals = y_true - y_pred
        return residuals - np.average(residuals, axis=0, weights=target.weights)

    def predict_rows(self, feature_names: Sequence[str], row_indices: np.ndarray) -> np.ndarray:
        """Fit a proxy forest on `feature_names`, and predict any rows of the table."""
        candidates = [self.candidates[name] for name in feature_names]
        return self._fit_forest(candidates).predict_outputs(_take_rows(candidates, row_indices))

    @cached_property
    def _bootstrap_samples(self) -> list[BootstrapSample]:
        weights = self.split.target.weights[self.split.training_indices]
        tree_count = SMALL_SAMPLE_ROW_COUNT * self.tree_count // len(weights)
        tree_count = min(max(tree_count, self.tree_count), MAX_TREE_COUNT_RATIO * self.tree_count)
        return draw_bootstrap_samples(weights, tree_count, self.bootstrap_fraction, self.split.seed)

    def _fit_forest(self, candidates: list[Candidate]) -> ProxyForest:
        target = self.split.target.take_rows(self.split.training_indices)
        matrix = _join_groups(group for part in candidates for group in part.training_groups)
        row_count, column_count = matrix.shape
        tree_count = len(self._bootstrap_samples)
        leaf_row_count = max(row_count // MAX_LEAF_COUNT, MIN_LEAF_ROW_COUNT)
        leaf_row_count = min(leaf_row_count, self.max_min_samples_leaf)
        memory_leaf_row_count = row_count * tree_count * target.class_count // MAX_LEAF_VALUE_COUNT
        split_column_count = 1 + ceil(SPLIT_COLUMN_FRACTION * column_count)
        return ProxyForest(
            matrix,
            target,
            self._bootstrap_samples,
            max_features=min(column_count, split_column_count, self.max_split_column_count),
            min_samples_leaf=max(leaf_row_count, memory_leaf_row_count),
            n_jobs=self.n_jobs,
        )

    def _compute_score(self, feature_names: tuple[str, ...]) -> SubsetScore:
        candidates = [self.candidates[name] for name in feature_names]
        forest = self._fit_forest(candidates)
        target = self.split.target.take_rows(self.split.validation_indices)
        matrix = _join_groups(group for part in candidates for group in part.validation_groups)
        y_pred = forest.predict_outputs(matrix)
        widths = [sum(group.width for group in part.training_groups) for part in candidates]
        candidate_indices = np.repeat(np.arange(len(candidates)), widths)
        importances = np.bincount(candidate_indices, forest.compute_importances())
        error = ValidationScorer.from_target(target).compute_error(y_pred)
        return SubsetScore(error, dict(zip(feature_names, importances.tolist())), y_pred)


def build_subset_scorer(
    data: TrainingData,
    n_jobs: int | None,
    max_row_count: int = MAX_PROXY_ROW_COUNT,
) -> SubsetScorer:
    """Return a scorer of `data`'s features. It has no candidates if the rows are too few."""
    split = sample_validation_split(data.target, data.folds, data.seed, max_row_count)
    candidates = {}
    if split.has_enough_rows:
        candidates = build_table_candidates(split, data.schema, data.table, n_jobs)
    return SubsetScorer(
        split, candidates, n_jobs, PROXY_TREE_COUNT, bootstrap_fraction=SELECTION_BOOTSTRAP_FRACTION
    )


def compute_proxy_residuals(data: TrainingData, n_jobs: int | None) -> np.ndarray:
    """Return a regression's residuals, each from a forest on the other half of the folds."""
    residuals = data.target.values - data.target.compute_mean()
    is_first_half = data.folds.fold_indices < FOLD_COUNT // 2
    for is_validation in (is_first_half, ~is_first_half):
        folds = data.folds._replace(is_validation=is_validation)
        scorer = build_subset_scorer(data._replace(folds=folds), n_jobs)
        if scorer.candidates:
            row_indices = np.flatnonzero(is_validation)
            y_pred = scorer.predict_rows(list(scorer.candidates), row_indices)[:, 0]
            residuals[row_indices] = data.target.values[row_indices] - y_pred
    return residuals


def predict_validation_rows(
    split: ValidationSplit, matrix: GroupedMatrix, n_jobs: int | None
) -> np.ndarray:
    """Fit a proxy forest with small leaves on all of `matrix`, and predict the validation rows."""
    candidate = Candidate(
        training_groups=matrix.take(split.training_indices).groups,
        validation_groups=matrix.take(split.validation_indices).groups,
        values=split.training_indices,
    )
    is_binary = split.target.class_count == 2
    max_column_count = MAX_BINARY_SPLIT_COLUMN_COUNT if is_binary else MAX_SPLIT_COLUMN_COUNT
    scorer = SubsetScorer(
        split,
        {"all": candidate},
        n_jobs,
        tree_count=PROXY_TREE_COUNT,
        max_min_samples_leaf=MIN_LEAF_ROW_COUNT,
        max_split_column_count=max_column_count,
    )
    return scorer.score_subset(["all"]).predictions


def _take_rows(candidates: Sequence[Candidate], row_indices: np.ndarray) -> GroupedMatrix:
    groups = [candidate.all_rows_group for candidate in candidates]
    return GroupedMatrix([group for group in groups if group is not None]).take(row_indices)


def _join_groups(groups: Iterable[Group]) -> GroupedMatrix:
    """Join adjacent groups that share one array of codes, which the forest searches faster."""

    def get_codes_id(group: Group) -> int:
        return id(group if group.codes is None else group.codes)

    runs = [list(run) for _, run in groupby(groups, get_codes_id)]
    return GroupedMatrix(
        [Group(np.hstack([group.table for group in run]), run[0].codes) for run in runs]
    )
