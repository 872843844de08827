"""Fitted trees as compact arrays, which predict, save and load without `sklearn.ensemble`."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from fastembed_rf.common.matrix import GroupedMatrix
from fastembed_rf.common.parallel import generate_batches, map_threads
from fastembed_rf.common.state import State
from fastembed_rf.trees.forest_state import SavedForest, export_forest, load_forest
from fastembed_rf.trees.kernels.layout import LEAF, TreeNodes
from fastembed_rf.trees.kernels.traversal import (
    LANE_COUNT,
    PACKED_NODE_DTYPE,
    accumulate_contributions,
    accumulate_leaf_values,
    round_down_thresholds,
    traverse_trees,
)
from fastembed_rf.trees.sklearn_compat import clear_sample_weight

# A larger batch reuses each tree for longer once it is in cache, and takes more memory.
_BATCH_VALUE_COUNT = 2**21
_MIN_BATCH_ROW_COUNT = 64
_MAX_BATCH_ROW_COUNT = 16_384


class PackedForest(NamedTuple):
    """Concatenated trees, at 12 bytes per node where scikit-learn takes 64 or more."""

    nodes: np.ndarray  # of `PACKED_NODE_DTYPE`
    roots: np.ndarray  # each tree's first node index
    values: np.ndarray  # (node_count, output_count)

    def find_leaves(self, X: np.ndarray) -> np.ndarray:
        """Return the node index of each row's leaf, with shape (tree_count, row_count)."""
        return self._find_padded_leaves(X)[:, : len(X)]

    def _find_padded_leaves(self, X: np.ndarray) -> np.ndarray:
        padding = -len(X) % LANE_COUNT
        leaves = np.empty((len(self.roots), len(X) + padding), np.uint32)
        traverse_trees(self.nodes, self.roots, np.ascontiguousarray(X, np.float32), leaves)
        return leaves

    def predict_sum(self, X: np.ndarray, tree_mask: np.ndarray | None = None) -> np.ndarray:
        """Return each row's total leaf value, with shape (row_count, output_count).

        `tree_mask` (tree_count, row_count) selects each row's trees.
        """
        totals = np.zeros((len(X), self.values.shape[1]))
        accumulate_leaf_values(self.values, self._find_padded_leaves(X), tree_mask, totals)
        return totals

    def predict_mean(self, X: np.ndarray, tree_mask: np.ndarray | None = None) -> np.ndarray:
        """Like `predict_sum`, but return the mean. A row with no tree gets 0."""
        tree_counts = len(self.roots) if tree_mask is None else tree_mask.sum(0).clip(1)[:, None]
        return self.predict_sum(X, tree_mask) / tree_counts

    def compute_contributions(self, X: np.ndarray, output_indices: np.ndarray) -> np.ndarray:
        """Return what each column's splits add to the roots' mean, for one output per row."""
        totals = np.zeros(X.shape)
        X = np.ascontiguousarray(X)
        accumulate_contributions(self.nodes, self.roots, self.values, X, output_indices, totals)
        return totals / len(self.roots)


class FittedForest:
    """A model's forest: a packed `predictor`, and the equivalent scikit-learn `estimator`.

    After `load_state`, each is built on first access.
    """

    def __init__(self, source: Any) -> None:
        """`source` is a `SavedForest`, or a scikit-learn forest, whose row weights are deleted."""
        self._source = source
        if not isinstance(source, SavedForest):
            clear_sample_weight(source)
            self.predictor = pack_forest(source)

    @cached_property
    def predictor(self) -> PackedForest:
        return pack_tree_nodes(self._source.build_trees())

    @cached_property
    def estimator(self) -> Any:
        source = self._source
        return source.build_estimator() if isinstance(source, SavedForest) else source

    @property
    def feature_names(self) -> list[str]:
        if isinstance(self._source, SavedForest):
            return list(self._source.state["names"])
        return self._source.feature_names_in_.tolist()

    def export_state(self) -> State:
        source = self._source
        return dict(source.state) if isinstance(source, SavedForest) else export_forest(source)

    @classmethod
    def load_state(cls, state: State, *, class_count: int, feature_count: int, key: str) -> Self:
        """`class_count` is 0 for regression, and `key` names the forest in error messages."""
        return cls(load_forest(state, class_count, feature_count, key))

    def __reduce__(self) -> tuple[type[Self], tuple[Any]]:
        """Pickle only the source, since the rest is derived from it."""
        return type(self), (self._source,)


class _TreeArrays(NamedTuple):
    """The fields of one tree that prediction needs. Each child's index exceeds its parent's."""

    feature: np.ndarray
    threshold: np.ndarray
    left_child: np.ndarray
    right_child: np.ndarray
    value: np.ndarray


def pack_forest(forest: Any) -> PackedForest:
    """Pack a fitted scikit-learn forest that has one target and no categorical split."""
    trees = (estimator.tree_ for estimator in forest.estimators_)
    arrays = [
        _TreeArrays(
            tree.feature, tree.threshold, tree.children_left, tree.children_right, tree.value[:, 0]
        )
        for tree in trees
    ]
    return _pack_trees(arrays)


def pack_tree_nodes(trees: Sequence[TreeNodes]) -> PackedForest:
    arrays = []
    for tree in trees:
        left_child = np.arange(1, len(tree.feature) + 1)
        arrays.append(
            _TreeArrays(tree.feature, tree.threshold, left_child, tree.right_child, tree.value)
        )
    return _pack_trees(arrays)


def _pack_trees(trees: Sequence[_TreeArrays]) -> PackedForest:
    """Reorder each tree as its root followed by every branch's pair of children."""
    ends = np.cumsum([len(tree.feature) for tree in trees])
    roots = np.concatenate([[0], ends[:-1]])
    nodes = np.empty(ends[-1], PACKED_NODE_DTYPE)
    values = np.empty((ends[-1], trees[0].value.shape[1]))
    for tree, root, end in zip(trees, roots, ends):
        is_branch = tree.feature != LEAF
        children = np.column_stack([tree.left_child, tree.right_child])[is_branch]
        order = np.append(0, children)
        left_child = 2 * is_branch.cumsum()[order] - 1
        is_branch = is_branch[order]
        threshold = round_down_thresholds(tree.threshold)[order]
        tree_nodes = nodes[root:end]
        tree_nodes["threshold"] = np.where(is_branch, threshold, np.nan)
        tree_nodes["feature"] = tree.feature[order].clip(0)
        tree_nodes["left_child"] = root + np.where(is_branch, left_child, np.arange(end - root))
        values[root:end] = tree.value[order]
    return PackedForest(nodes, roots, values)


def map_batches(
    function: Callable[[np.ndarray, slice], np.ndarray],
    X: np.ndarray | GroupedMatrix,
    n_jobs: int | None,
) -> np.ndarray:
    """Concatenate `function(dense_batch, row_slice)` over all the rows of `X`."""

    def process_batch(rows: slice) -> np.ndarray:
        batch = X.take(rows).dense() if isinstance(X, GroupedMatrix) else X[rows]
        return function(batch, rows)

    row_count, column_count = X.shape
    batch_size = _BATCH_VALUE_COUNT // max(column_count, 1)
    batch_size = min(max(batch_size, _MIN_BATCH_ROW_COUNT), _MAX_BATCH_ROW_COUNT)
    batch_size -= batch_size % 8  # A batch then starts at a byte of a row bitmap.
    batches = generate_batches(row_count, batch_size)
    return np.concatenate(map_threads(process_batch, batches, n_jobs))


def predict_out_of_bag(
    forest: PackedForest, X: GroupedMatrix, bitmaps: Sequence[np.ndarray], n_jobs: int | None
) -> np.ndarray:
    """Average each row over the trees whose out-of-bag bitmap contains it; 0 if none does."""
    stacked_bitmaps = np.array(bitmaps)

    def predict_batch(batch: np.ndarray, rows: slice) -> np.ndarray:
        batch_bitmaps = stacked_bitmaps[:, rows.start // 8 : (rows.stop + 7) // 8]
        out_of_bag_mask = np.unpackbits(batch_bitmaps, axis=1, count=len(batch))
        return forest.predict_mean(batch, out_of_bag_mask)

    return map_batches(predict_batch, X, n_jobs)
