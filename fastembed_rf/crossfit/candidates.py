"""The features that a proxy forest can be fitted on, as columns for both sides of a split."""

from typing import NamedTuple

import numpy as np

from fastembed_rf.common.matrix import Group, GroupedMatrix, build_ranked_group
from fastembed_rf.common.parallel import map_columns
from fastembed_rf.crossfit.category_columns import build_category_columns
from fastembed_rf.crossfit.folds import ValidationSplit
from fastembed_rf.data.schema import Schema, Table


class Candidate(NamedTuple):
    """What is kept or removed as a unit: one column, or several such as an embedding's."""

    training_groups: list[Group]
    validation_groups: list[Group]
    values: np.ndarray  # its numbers or codes in the split's training rows
    is_categorical: bool = False
    all_rows_group: Group | None = None  # its columns for every row, sampled or not


def build_table_candidates(
    split: ValidationSplit, schema: Schema, table: Table, n_jobs: int | None = 1
) -> dict[str, Candidate]:
    """Return a candidate for each feature. Target encodings exclude the validation set."""
    encoding_indices = np.flatnonzero(~split.folds.is_validation)
    target = split.target.take_rows(encoding_indices)
    encoded_target = target.encode_values()
    fold_indices = split.folds.fold_indices[encoding_indices]
    sampled_indices = encoding_indices.searchsorted(split.training_indices)

    def build_numeric_candidate(values: np.ndarray) -> Candidate:
        training_values = values[split.training_indices]
        return Candidate(
            training_groups=[build_ranked_group(training_values)],
            validation_groups=[Group(values[split.validation_indices, None])],
            values=training_values,
            all_rows_group=Group(values[:, None]),
        )

    def build_categorical_candidate(codes: np.ndarray, cardinality: int) -> Candidate:
        columns = build_category_columns(
            codes[encoding_indices], cardinality, fold_indices, encoded_target, target.weights
        )
        training_group, inference_table = columns.join_tables(columns.mean)
        stacked_table = np.vstack([training_group.table, inference_table])
        stacked_codes = (codes + len(training_group.table)).astype(np.int32)
        stacked_codes[encoding_indices] = columns.codes
        return Candidate(
            training_groups=[training_group.take(sampled_indices)],
            validation_groups=[Group(inference_table, codes[split.validation_indices])],
            values=codes[split.training_indices],
            is_categorical=True,
            all_rows_group=Group(stacked_table, stacked_codes),
        )

    def build_candidate(name: str) -> Candidate:
        if name in schema.cardinalities:
            return build_categorical_candidate(table[name], schema.cardinalities[name])
        return build_numeric_candidate(table[name])

    names = schema.feature_names
    return dict(zip(names, map_columns(build_candidate, names, table.row_count, n_jobs)))


def build_matrix_candidates(split: ValidationSplit, matrix: GroupedMatrix) -> dict[str, Candidate]:
    """Return a candidate for each named column, such as one dimension of an embedding."""
    assert matrix.names is not None
    training_groups = matrix.take(split.training_indices).groups
    validation_groups = matrix.take(split.validation_indices).groups
    candidates = {}
    for training_group, validation_group, column_indices in zip(
        training_groups, validation_groups, matrix.positions()
    ):
        for offset, column_index in enumerate(column_indices):
            training_column = Group(training_group.table[:, [offset]], training_group.codes)
            validation_column = Group(validation_group.table[:, [offset]], validation_group.codes)
            values = GroupedMatrix([training_column]).dense()[:, 0]
            name = matrix.names[column_index]
            candidates[name] = Candidate([training_column], [validation_column], values)
    return candidates


def merge_candidates(candidates: list[Candidate]) -> Candidate:
    """Return one candidate, whose codes are equal in the rows where all the columns are."""
    if len(candidates) == 1:
        return candidates[0]
    training_groups = [group for part in candidates for group in part.training_groups]
    validation_groups = [group for part in candidates for group in part.validation_groups]
    _, codes = np.unique(GroupedMatrix(training_groups).dense(), axis=0, return_inverse=True)
    return Candidate(training_groups, validation_groups, codes.ravel(), is_categorical=True)
