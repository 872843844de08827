"""Small trees on inputs binned to bytes, evaluated for many rows in each SIMD instruction.

Leaves are numbered from the left, and a subtree is identified by its first leaf. Every row starts
at 0. The branches are applied in depth-first order, and each moves its rows that exceed its
threshold to its right subtree. All rows visit all branches, so nothing depends on a row's path.
"""

from typing import NamedTuple

import numpy as np

from fastembed_rf.common.jit import compile_kernel, get_pointers, shift_pointer
from fastembed_rf.trees.kernels.layout import LEAF

MAX_LEAF_COUNT = 256  # of one tree, since a leaf's number is a byte
MAX_THRESHOLD_COUNT = 255  # of one binned column. A column with more is binned several times.
BLOCK_ROW_COUNT = 512  # A larger block has less overhead per branch, but its bins exceed the cache.

_BRANCH_DTYPE = np.dtype(
    [("column", "u4"), ("bin", "u1"), ("first_leaf", "u1"), ("right_leaf", "u1")], align=True
)


class BinnedTrees(NamedTuple):
    """Each array of offsets has a last item for the end."""

    source_columns: np.ndarray  # the input column of each binned column
    thresholds: np.ndarray  # float32, sorted within a binned column
    threshold_offsets: np.ndarray  # by binned column
    branches: np.ndarray  # of `_BRANCH_DTYPE`
    branch_offsets: np.ndarray  # by tree. A tree has one more leaf than branches.
    leaf_values: np.ndarray

    def predict_sum(self, X: np.ndarray) -> np.ndarray:
        """Return the sum of each row's leaf values. A column-major `X` is not copied."""
        totals = np.zeros(len(X) + -len(X) % BLOCK_ROW_COUNT)
        _accumulate_trees(self, np.ascontiguousarray(X.T, np.float32), totals)
        return totals[: len(X)]


def bin_trees(
    node_counts: np.ndarray,
    features: np.ndarray,
    right_children: np.ndarray,
    thresholds: np.ndarray,
    leaf_values: np.ndarray,
) -> BinnedTrees:
    """Convert depth-first trees. `right_children` are by node, and `thresholds` by branch."""
    is_leaf = features == LEAF
    previous_leaf_counts = is_leaf.cumsum() - is_leaf
    roots = np.repeat(node_counts.cumsum() - node_counts, node_counts)[~is_leaf]
    right_nodes = roots + right_children[~is_leaf]

    # Complex numbers sort by feature, and then by threshold.
    splits, split_indices = np.unique(features[~is_leaf] + 1j * thresholds, return_inverse=True)
    bins = (np.arange(len(splits)) - splits.real.searchsorted(splits.real)) % MAX_THRESHOLD_COUNT
    branches = np.empty(len(roots), _BRANCH_DTYPE)
    branches["column"] = (np.cumsum(bins == 0) - 1)[split_indices]
    branches["bin"] = bins[split_indices]
    branches["first_leaf"] = previous_leaf_counts[~is_leaf] - previous_leaf_counts[roots]
    branches["right_leaf"] = previous_leaf_counts[right_nodes] - previous_leaf_counts[roots]
    return BinnedTrees(
        source_columns=splits.real[bins == 0].astype(np.int64),
        thresholds=splits.imag.astype(np.float32),
        threshold_offsets=np.append(np.flatnonzero(bins == 0), len(splits)),
        branches=branches,
        branch_offsets=np.append(0, (node_counts.astype(np.int64) // 2).cumsum()),
        leaf_values=leaf_values.astype(float),
    )


@compile_kernel
def _accumulate_trees(trees: BinnedTrees, columns: np.ndarray, totals: np.ndarray) -> None:
    """`totals` is padded to whole blocks. LLVM vectorizes the loops over rows."""
    bins = np.zeros((len(trees.source_columns), BLOCK_ROW_COUNT), np.uint8)
    count_buffer = np.empty(BLOCK_ROW_COUNT, np.int32)
    leaf_buffer = np.empty(BLOCK_ROW_COUNT, np.uint8)
    for start in range(0, columns.shape[1], BLOCK_ROW_COUNT):
        row_count = min(BLOCK_ROW_COUNT, columns.shape[1] - start)
        for column in range(len(bins)):
            values, counts, column_bins = get_pointers(
                (columns[trees.source_columns[column], start:], count_buffer, bins[column])
            )
            for row in range(row_count):
                counts[row] = 0
            offsets = trees.threshold_offsets
            for threshold in trees.thresholds[offsets[column] : offsets[column + 1]]:
                for row in range(row_count):
                    counts[row] += values[row] > threshold
            for row in range(row_count):
                column_bins[row] = counts[row]
        for tree in range(len(trees.branch_offsets) - 1):
            first_branch = trees.branch_offsets[tree]
            all_bins, leaves, leaf_values, block_totals = get_pointers(
                (bins, leaf_buffer, trees.leaf_values[first_branch + tree :], totals[start:])
            )
            for row in range(BLOCK_ROW_COUNT):
                leaves[row] = 0
            for branch in trees.branches[first_branch : trees.branch_offsets[tree + 1]]:
                column_bins = shift_pointer(all_bins, branch.column * BLOCK_ROW_COUNT)
                max_bin = branch.bin
                first_leaf = branch.first_leaf
                right_leaf = branch.right_leaf
                for row in range(BLOCK_ROW_COUNT):
                    leaf = leaves[row]
                    goes_right = (leaf == first_leaf) & (column_bins[row] > max_bin)
                    leaves[row] = right_leaf if goes_right else leaf
            for row in range(BLOCK_ROW_COUNT):
                block_totals[row] += leaf_values[leaves[row]]
