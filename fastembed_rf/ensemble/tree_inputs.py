"""The columns that trees split on: cross-fitted for training rows, and looked up for new rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastembed_rf.common.lookup import look_up_embeddings, stack_columns, transpose_columns
from fastembed_rf.common.matrix import Group, GroupedMatrix
from fastembed_rf.crossfit.alignment import align_embeddings
from fastembed_rf.crossfit.category_columns import (
    CategoryColumns,
    EncodingTable,
    build_category_columns,
)
from fastembed_rf.crossfit.obfuscation import ObfuscatedTarget
from fastembed_rf.data.columns import make_unique_name
from fastembed_rf.data.dataset import TrainingData
from fastembed_rf.data.schema import Table
from fastembed_rf.data.target import Target
from fastembed_rf.data.vocabulary import UNKNOWN_CODE
from fastembed_rf.features.categorical import (
    MIN_FREQUENT_ROW_COUNT,
    CategoricalFeature,
    has_rare_categories,
)
from fastembed_rf.features.category_dropout import CategoryDropoutRule, sample_masked_rows
from fastembed_rf.features.embedding import Embedding
from fastembed_rf.networks.training import TrainingResult

# The principal axes of an embedding that the trees get: one per class, within these bounds. More
# describe a category better, but leave the other columns fewer chances to be drawn at a split.
MIN_AXIS_COUNT = 4
MAX_AXIS_COUNT = 8


@dataclass(frozen=True, eq=False)
class TreeEncoder:
    """Converts a table to the tree matrix: the columns of `tables` in order, then the numbers."""

    tables: dict[str, np.ndarray]  # (cardinality, column_count), by categorical feature
    numeric_names: list[str]

    @cached_property
    def array_names(self) -> list[str]:
        """For each column of the tree matrix, the table's array that it is computed from."""
        encoded_names = [name for name, table in self.tables.items() for _ in range(table.shape[1])]
        return encoded_names + self.numeric_names

    @cached_property
    def _flat_tables(self) -> np.ndarray:
        flat_tables = [table.ravel() for table in self.tables.values()]
        return np.concatenate([[], *flat_tables], dtype=np.float32)

    @cached_property
    def _table_shapes(self) -> np.ndarray:
        return np.array([table.shape for table in self.tables.values()], np.int64).reshape(-1, 2)

    def build_matrix(self, table: Table) -> np.ndarray:
        """Return float32 (row_count, tree_column_count)."""
        columns = [table.arrays[name] for name in (*self.tables, *self.numeric_names)]
        rows = transpose_columns(stack_columns(columns, table.row_count))
        matrix = np.empty((table.row_count, len(self.array_names)), np.float32)
        look_up_embeddings(self._flat_tables, self._table_shapes, rows, matrix)
        return matrix

    def __getstate__(self) -> dict[str, Any]:
        return {"tables": self.tables, "numeric_names": self.numeric_names}  # without the caches


class TreeInputs(NamedTuple):
    """The result of the cross-fitting stage."""

    matrix: GroupedMatrix  # for the training rows
    encoder: TreeEncoder  # for new rows
    embeddings: dict[str, Embedding]  # by categorical feature
    statistic_columns: dict[str, list[int]]  # by feature, the indices of its means and its count


class TreeTrainingRows(NamedTuple):
    """The training rows, followed by copies of some of them in which a category is masked."""

    matrix: GroupedMatrix
    target: Target
    copied_indices: np.ndarray  # the training row behind each copy
    masked_table: Table  # the copies
    statistic_columns: dict[str, list[int]]  # as in `TreeInputs`


def build_tree_inputs(
    data: TrainingData,
    network_result: TrainingResult,
    obfuscated_target: ObfuscatedTarget,
    dropout_rules: Sequence[CategoryDropoutRule],
    emb_szs: Mapping[Any, int],
    network_only_names: Collection[str],
) -> TreeInputs:
    """Encode each categorical feature by its mean target, count, embedding and sorted rank."""
    schema = data.schema
    networks = network_result.networks
    features = {feature.name: feature for feature in schema.get_features(CategoricalFeature)}
    isolated_names = {rule.feature_name for rule in dropout_rules if rule.replaces_rare}
    encoded_target = data.target.encode_values()
    matrices = networks.get_embedding_matrices()
    category_counts = networks.inputs.category_counts
    aligned = data.map_columns(  # A feature cross has no embedding in the tree matrix.
        lambda name: align_embeddings(matrices[name], network_result.training_counts[name]),
        (name for name in matrices if name in features),
    )
    embeddings = {
        name: Embedding(features[name].vocabulary, each.mean, category_counts[name])
        for name, each in aligned.items()
    }

    def encode_feature(name: str) -> tuple[Group, np.ndarray, dict[str, EncodingTable]]:
        counts = category_counts[name]
        columns = build_category_columns(
            data.table[name],
            len(counts),
            data.folds.fold_indices,
            encoded_target,
            data.target.weights,
            aligned.get(name),
            obfuscated_target.encoded_target,
        )
        encodings = _select_encodings(data, features.get(name), columns, counts, emb_szs)
        group, table = columns.join_tables(*encodings.values())
        if name in isolated_names:
            group, table = _isolate_unseen_category(group, table, encoded_target.shape[1])
        return group, table, encodings

    groups = []
    tables = {}
    column_labels: list[str] = []
    statistic_columns = {}
    names = (name for name in matrices if name not in network_only_names)
    for name, (group, table, encodings) in data.map_columns(encode_feature, names).items():
        groups.append(group)
        tables[name] = table
        statistic_count = encoded_target.shape[1] + ("count" in encodings)
        statistic_columns[name] = [len(column_labels) + index for index in range(statistic_count)]
        column_labels += _build_column_labels(name, encodings)

    numeric_names = schema.numeric_names
    groups += [Group(data.table[name][:, None]) for name in numeric_names]
    used_names = dict.fromkeys(numeric_names)
    for label in column_labels:
        used_names[make_unique_name(label, used_names)] = None
    encoded_names = list(used_names)[len(numeric_names) :]
    matrix = GroupedMatrix(groups, encoded_names + numeric_names)
    return TreeInputs(matrix, TreeEncoder(tables, numeric_names), embeddings, statistic_columns)


def append_masked_rows(
    data: TrainingData, tree_inputs: TreeInputs, dropout_rules: Sequence[CategoryDropoutRule]
) -> TreeTrainingRows:
    """Add the copies from which trees learn what to predict for an unseen category."""
    row_count = data.table.row_count
    copied_indices, masked_table = sample_masked_rows(data, dropout_rules)
    row_indices = np.r_[:row_count, copied_indices]
    matrix = tree_inputs.matrix.take(row_indices)
    encoder = tree_inputs.encoder
    for name, group in zip([*encoder.tables, *encoder.numeric_names], matrix.groups):
        if group.codes is None:
            group.table[row_count:, 0] = masked_table[name]
        else:
            is_masked = masked_table[name] == UNKNOWN_CODE
            group.codes[row_count:][is_masked] = UNKNOWN_CODE
    target = data.target.take_rows(row_indices)
    return TreeTrainingRows(
        matrix, target, copied_indices, masked_table, tree_inputs.statistic_columns
    )


def _select_encodings(
    data: TrainingData,
    feature: CategoricalFeature | None,
    columns: CategoryColumns,
    counts: np.ndarray,
    emb_szs: Mapping[Any, int],
) -> dict[str, EncodingTable]:
    """Return the informative encodings, by their label. `feature` is None for a feature cross."""
    encodings = {"mean target": columns.mean}
    if (counts[1:] < MIN_FREQUENT_ROW_COUNT).any():
        encodings["count"] = columns.count
    if feature is None:
        return encodings
    if feature.cardinality > 3:  # Any one column separates two categories.
        default_axis_count = max(MIN_AXIS_COUNT, min(data.target.class_count, MAX_AXIS_COUNT))
        axis_count = emb_szs.get(feature.column, default_axis_count)
        encodings["embedding"] = columns.embedding.take_columns(axis_count)
    is_also_numeric = feature.name in data.schema.integer_categories
    if not is_also_numeric and not has_rare_categories(counts):
        encodings["order"] = columns.order
    return encodings


def _build_column_labels(feature_name: str, encodings: Mapping[str, EncodingTable]) -> list[str]:
    labels = []
    for encoding_name, encoding in encodings.items():
        label = f"{feature_name}: {encoding_name}"
        column_count = encoding.inference_table.shape[1]
        if column_count == 1:
            labels.append(label)
        else:
            labels += [f"{label} {index + 1}" for index in range(column_count)]
    return labels


def _isolate_unseen_category(
    group: Group, inference_table: np.ndarray, mean_column_count: int
) -> tuple[Group, np.ndarray]:
    """Make an unseen category lowest in every column but its mean, so that one split isolates it.

    Training rows whose category is in no other fold keep the previous values, under a new code.
    """
    assert group.codes is not None
    training_table = np.vstack([group.table, inference_table[UNKNOWN_CODE]])
    inference_table = inference_table.copy()
    minimums = np.minimum(training_table.min(0), inference_table.min(0))
    for table in (training_table, inference_table):
        table[UNKNOWN_CODE, mean_column_count:] = minimums[mean_column_count:] - 1
    codes = np.where(group.codes == UNKNOWN_CODE, len(training_table) - 1, group.codes)
    return Group(training_table, codes), inference_table
