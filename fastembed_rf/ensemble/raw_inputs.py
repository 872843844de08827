"""Columns that are close to the user's own: numbers, and the codes of small categorical features.

Cross-fitted columns vary between folds, which hides that two rows share a category. Codes do not.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastembed_rf.common.matrix import Group, GroupedMatrix
from fastembed_rf.common.state import State, check_array, check_state
from fastembed_rf.crossfit.target_encoding import build_category_fold_index, fit_target_encoding
from fastembed_rf.data.vocabulary import UNKNOWN_CODE
from fastembed_rf.ensemble.base import FitContext, LoadContext, MemberInputs

# Above this, trees would need too many splits to isolate a code, so a feature gives its mean
# target and its count instead.
MAX_CODE_CARDINALITY = 64
# Above this, integers that are also numbers may be ids, so they give a mean target and count too.
MAX_NUMBER_CARDINALITY = 256


@dataclass(frozen=True, eq=False)
class ColumnSelection:
    """A member's input: some arrays of the table, and then some columns of the tree matrix."""

    array_names: list[str]
    tree_column_indices: np.ndarray

    @property
    def column_count(self) -> int:
        return len(self.array_names) + len(self.tree_column_indices)

    def build_training_matrix(self, context: FitContext) -> GroupedMatrix:
        """Return the columns for `context.tree_rows`."""
        rows = context.tree_rows
        groups = [
            Group(np.r_[context.data.table[name], rows.masked_table[name]].astype("f4")[:, None])
            for name in self.array_names
        ]
        assert rows.matrix.names is not None
        names = [rows.matrix.names[index] for index in self.tree_column_indices]
        groups += rows.matrix.select(names).groups
        return GroupedMatrix(groups, [f"column {index}" for index in range(self.column_count)])

    def build_matrix(self, inputs: MemberInputs) -> np.ndarray:
        """Return float32 (row_count, column_count) for new rows, in column-major order."""
        arrays = [inputs.table.arrays[name] for name in self.array_names]
        arrays.append(inputs.tree_matrix.T[self.tree_column_indices].ravel())
        matrix = np.concatenate(arrays, dtype=np.float32)
        return matrix.reshape(self.column_count, inputs.table.row_count).T

    def list_array_names(self, tree_array_names: Sequence[str]) -> list[str]:
        """Return, for each column, the table's array that it is computed from."""
        return self.array_names + [tree_array_names[i] for i in self.tree_column_indices]

    def export_state(self) -> State:
        return {"arrays": self.array_names, "tree_columns": self.tree_column_indices}

    @classmethod
    def load_state(cls, state: State, context: LoadContext) -> Self:
        key = f"{context.key}.columns"
        indices = state["tree_columns"]
        check_array(indices, f"{key}.tree_columns", (None,), np.signedinteger)
        are_valid = (indices >= 0) & (indices < context.tree_column_count)
        check_state(are_valid.all(), f"{key}.tree_columns", "indices into the tree matrix")
        are_known = set(state["arrays"]) <= context.schema.features_by_array.keys()
        check_state(are_known, f"{key}.arrays", "names of the features' arrays")
        return cls(list(state["arrays"]), indices)


def select_raw_columns(context: FitContext, with_statistics: bool = True) -> ColumnSelection:
    """Without statistics, every categorical column gives its codes, and crosses are omitted."""
    schema = context.data.schema
    array_names = list(schema.numeric_names)
    tree_column_indices = []
    for name, cardinality in schema.cardinalities.items():
        is_also_numeric = name in schema.integer_categories
        if is_also_numeric and (cardinality <= MAX_NUMBER_CARDINALITY or not with_statistics):
            continue
        if name in schema.vocabularies and (
            cardinality <= MAX_CODE_CARDINALITY or not with_statistics
        ):
            array_names.append(name)
        elif with_statistics:
            tree_column_indices += context.tree_rows.statistic_columns.get(name, [])
    return ColumnSelection(array_names, np.array(sorted(tree_column_indices), np.int64))


def select_tree_columns(context: FitContext) -> ColumnSelection:
    return ColumnSelection([], np.arange(context.tree_rows.matrix.shape[1]))


def encode_without_validation_rows(
    context: FitContext, columns: ColumnSelection, X: np.ndarray, training_indices: np.ndarray
) -> np.ndarray:
    """Return a copy of the training matrix `X` whose mean targets use only `training_indices`.

    Otherwise the training rows' means would contain the validation targets. Boosting finds that,
    so it would stop too late and get too much weight.
    """
    data = context.data
    rows = context.tree_rows
    row_count = data.table.row_count
    encoded_target = data.target.encode_values()[training_indices]
    positions = {
        index: len(columns.array_names) + i for i, index in enumerate(columns.tree_column_indices)
    }
    X = X.copy()
    for name, indices in rows.statistic_columns.items():
        if indices[0] not in positions:
            continue
        codes = data.table[name][training_indices]
        index = build_category_fold_index(codes, data.folds.fold_indices[training_indices])
        entry_means, category_means = fit_target_encoding(
            index,
            codes,
            data.schema.cardinalities[name],
            encoded_target,
            data.target.weights[training_indices],
            obfuscated_target=encoded_target,  # It quantizes the means, which thresholds expose.
        )
        means = category_means[data.table[name]]
        means[training_indices] = entry_means[index.codes]
        is_visible = rows.masked_table[name] != UNKNOWN_CODE
        mean_columns = slice(positions[indices[0]], positions[indices[0]] + means.shape[1])
        X[:row_count, mean_columns] = means
        X[row_count:, mean_columns] = means[rows.copied_indices] * is_visible[:, None]
    return X
