"""The blog post's three pruning steps, on a forest's input columns."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastembed_rf.crossfit.candidates import (
    Candidate,
    build_matrix_candidates,
    build_table_candidates,
)
from fastembed_rf.crossfit.folds import ValidationSplit, assign_folds, sample_validation_split
from fastembed_rf.crossfit.subset_scorer import PROXY_TREE_COUNT, SubsetScorer
from fastembed_rf.data.dataset import TrainingData
from fastembed_rf.data.reports import Removal, SelectionReport
from fastembed_rf.ensemble.pretrained_inputs import PretrainedInputs
from fastembed_rf.feature_selection.automatic import drop_duplicate_features
from fastembed_rf.feature_selection.steps import Selection, start_selection

# The defaults of the helpers' `tolerance` and `threshold`, which their docstrings define.
ERROR_TOLERANCE = 0.01
MIN_IMPORTANCE = 0.005
MIN_SIMILARITY = 0.9
MIN_DRIFT = 0.3
# For one dimension of an embedding. Higher values give a faster forest, and cost accuracy.
MIN_DIMENSION_IMPORTANCE = 0.001
DIMENSION_ERROR_TOLERANCE = 0.005
MAX_PROXY_ROW_COUNT = 24_000  # More rows select features more reliably, and cost time.


class PruningSteps(NamedTuple):
    unimportant: bool = True
    redundant: bool = True
    out_of_domain: bool = True


def prune_inputs(
    data: TrainingData,
    inputs: PretrainedInputs,
    steps: PruningSteps,
    has_times: bool,
    n_jobs: int | None,
) -> tuple[PretrainedInputs, SelectionReport]:
    """Drop dimensions of embeddings, and then whole features. Only training rows are scored.

    Unless the folds follow the rows' times, drift is measured along the order of the rows.
    """
    split = sample_validation_split(data.target, data.folds, data.seed, MAX_PROXY_ROW_COUNT)
    if not (any(steps) and split.has_enough_rows):
        return inputs, SelectionReport([], pd.DataFrame(), {})
    removals: list[Removal] = []
    if steps.unimportant:
        inputs, removals = _drop_dimensions(split, inputs, n_jobs)

    # A removal must be harmless both to the forest's columns and to out-of-fold target means.
    scorers = [
        SubsetScorer(split, candidates, n_jobs, PROXY_TREE_COUNT)
        for candidates in (
            _build_feature_candidates(split, data, inputs),
            build_table_candidates(split, data.schema, data.table),
        )
    ]
    selection = start_selection(scorers, ERROR_TOLERANCE)
    if steps.unimportant:
        selection = selection.drop_unimportant(MIN_IMPORTANCE)
    if steps.redundant:
        selection = drop_duplicate_features(selection, data).drop_redundant(MIN_SIMILARITY)
    if steps.out_of_domain and has_times:
        selection = selection.drop_out_of_domain(MIN_DRIFT, min_gain=0)
    elif steps.out_of_domain:
        selection = _drop_drifting_by_row_order(selection, data, inputs)

    kept_names = {name for feature in selection.kept_names for name in inputs.column_names[feature]}
    kept_labels = set(map(_label_dimensions, selection.kept_names))
    removals = selection.removals + [each for each in removals if each.column in kept_labels]
    report = SelectionReport(removals, selection.similarity, selection.drift)
    return inputs.select_columns(kept_names), report


def _label_dimensions(feature_name: str) -> str:
    return f"{feature_name} (some dimensions)"


def _drop_dimensions(
    split: ValidationSplit, inputs: PretrainedInputs, n_jobs: int | None
) -> tuple[PretrainedInputs, list[Removal]]:
    """Drop unimportant columns, except the most important one of each feature."""
    if inputs.matrix.shape[1] == len(inputs.column_names):
        return inputs, []
    candidates = build_matrix_candidates(split, inputs.matrix)
    scorer = SubsetScorer(split, candidates, n_jobs, PROXY_TREE_COUNT)
    selection = start_selection([scorer], DIMENSION_ERROR_TOLERANCE)
    importances = selection.compute_importances()
    required_names = {
        max(names, key=importances.__getitem__) for names in inputs.column_names.values()
    }
    selection = replace(selection, required_names=required_names)
    selection = selection.drop_unimportant(MIN_DIMENSION_IMPORTANCE)
    reduced = inputs.select_columns(set(selection.kept_names))
    removals = [
        selection.removals[-1]._replace(
            column=_label_dimensions(feature),
            reason=f"{dropped_count} of {len(names)} have an importance under "
            f"{MIN_DIMENSION_IMPORTANCE:.1%}",
        )
        for feature, names in inputs.column_names.items()
        if (dropped_count := len(names) - len(reduced.column_names[feature]))
    ]
    return reduced, removals


def _build_feature_candidates(
    split: ValidationSplit, data: TrainingData, inputs: PretrainedInputs
) -> dict[str, Candidate]:
    """Return a candidate for each feature, with all its columns."""
    candidates = {}
    for feature, names in inputs.column_names.items():
        columns = inputs.matrix.select(names)
        candidates[feature] = Candidate(
            columns.take(split.training_indices).groups,
            columns.take(split.validation_indices).groups,
            data.table[feature][split.training_indices],
            is_categorical=feature in inputs.tables,
        )
    return candidates


def _drop_drifting_by_row_order(
    selection: Selection, data: TrainingData, inputs: PretrainedInputs
) -> Selection:
    """Drop a feature only if that helps on the last rows, and is harmless on random ones.

    The rows may be sorted by something other than time, such as a store.
    """
    folds = assign_folds(data.folds.group_ids, data.seed, np.arange(data.table.row_count))
    split = sample_validation_split(data.target, folds, data.seed, MAX_PROXY_ROW_COUNT)
    candidates = _build_feature_candidates(split, data, inputs)
    kept_candidates = {name: candidates[name] for name in selection.kept_names}
    scorer = SubsetScorer(split, kept_candidates, selection.scorer.n_jobs, PROXY_TREE_COUNT)
    ordered = start_selection([scorer], ERROR_TOLERANCE).drop_out_of_domain(MIN_DRIFT, min_gain=0)
    for removal in ordered.removals:
        selection = (
            selection.try_removal(removal.step, {removal.column: removal.reason}) or selection
        )
    return replace(selection, drift=ordered.drift)
