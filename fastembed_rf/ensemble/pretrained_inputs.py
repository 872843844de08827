"""The columns that trees split on, when the embeddings were trained on the same rows.

A rare category's embedding has memorised its rows' targets. Trees would rely on it in training,
and it tells them nothing about a new row. So rare categories share one vector, and are described
by their out-of-fold mean target and their row count instead.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from fastembed_rf.common.matrix import Group, GroupedMatrix
from fastembed_rf.crossfit.category_columns import build_category_columns
from fastembed_rf.data.columns import make_numbered_names, make_unique_name
from fastembed_rf.data.dataset import TrainingData
from fastembed_rf.ensemble.tree_inputs import TreeEncoder

# A category keeps its embedding from this many rows. Fewer let more memorised targets through, and
# more discard what the network learned.
MIN_EMBEDDED_ROW_COUNT = 10


class PretrainedInputs(NamedTuple):
    """The tree matrix of the training rows, and the tables that give it for new rows."""

    matrix: GroupedMatrix
    column_names: dict[str, list[str]]  # by feature, in the order of `matrix`
    tables: dict[str, np.ndarray]  # (cardinality, column_count), by categorical feature

    def select_columns(self, names: Collection[str]) -> "PretrainedInputs":
        masks = {
            feature: np.array([name in names for name in column_names])
            for feature, column_names in self.column_names.items()
        }
        column_names = {
            feature: [name for name in self.column_names[feature] if name in names]
            for feature, mask in masks.items()
            if mask.any()
        }
        tables = {
            feature: np.ascontiguousarray(table[:, masks[feature]])
            for feature, table in self.tables.items()
            if feature in column_names
        }
        return PretrainedInputs(self.matrix.select(names), column_names, tables)

    def build_encoder(self) -> TreeEncoder:
        numeric_names = [name for name in self.column_names if name not in self.tables]
        return TreeEncoder(self.tables, numeric_names)


def build_pretrained_inputs(
    data: TrainingData, matrices: Mapping[str, np.ndarray], obfuscated_target: np.ndarray
) -> PretrainedInputs:
    """Replace each category by its row of `matrices`, or by its code if its feature has none.

    `obfuscated_target` affects only the `tables`.
    """
    schema = data.schema
    groups = []
    column_names = {}
    tables = {}
    used_names = set(schema.feature_names)
    encoded_target = data.target.encode_values()
    for name, cardinality in schema.cardinalities.items():
        codes = data.table[name]
        if name not in matrices:
            tables[name] = np.arange(cardinality, dtype=np.float32)[:, None]
            groups.append(Group(tables[name], codes))
            column_names[name] = [name]
            continue
        counts = np.bincount(codes, minlength=cardinality)
        is_rare = counts < MIN_EMBEDDED_ROW_COUNT
        table = matrices[name].copy()
        table[is_rare] = counts @ table / counts.sum()
        groups.append(Group(table, codes))
        labels = make_numbered_names(name, table.shape[1], used_names)
        if counts[is_rare].any():
            columns = build_category_columns(
                codes,
                cardinality,
                data.folds.fold_indices,
                encoded_target,
                data.target.weights,
                obfuscated_target=obfuscated_target,
            )
            group, statistics = columns.join_tables(columns.count, columns.mean)
            groups.append(group)
            table = np.hstack([table, statistics])
            mean_labels = [f"{name}: mean target {index}" for index in range(1, group.width)]
            if len(mean_labels) == 1:
                mean_labels = [f"{name}: mean target"]
            labels += [make_unique_name(x, used_names) for x in (f"{name}: count", *mean_labels)]
        used_names.update(labels)
        column_names[name] = labels
        tables[name] = table
    for name in schema.numeric_names:
        groups.append(Group(data.table[name][:, None]))
        column_names[name] = [name]
    names = [name for labels in column_names.values() for name in labels]
    return PretrainedInputs(GroupedMatrix(groups, names), column_names, tables)
