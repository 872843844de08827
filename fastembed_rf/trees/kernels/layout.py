"""The flat arrays that the tree kernel reads and writes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

UInt8Array = NDArray[np.uint8]
Int32Array = NDArray[np.int32]
Int64Array = NDArray[np.int64]
Float32Array = NDArray[np.float32]
Float64Array = NDArray[np.float64]

LEAF = -2
"""The feature index of a leaf, as in scikit-learn."""

MAX_SMALL_CARDINALITY = 256
"""A group of at most this many categories is "small": each of its codes takes one byte."""

# The fields of a histogram bin: a row count, a weight, then one centred target sum per output.
COUNT = 0
WEIGHT = 1
SUMS = 2

NARROW_STRIDE = 4
"""The doubles in a bin with one sum, padded to the width of a SIMD vector."""

MAX_DENSE_CLASS_COUNT = 40
"""With more classes, bins that have a sum per class can cost more than lists of their rows."""

MAX_SUBSET_CATEGORY_COUNT = 12
"""Up to this many categories, all subsets can be scored. Each one more doubles that cost."""

STACK_FRAME_SIZE = 5
"""A pending node's start, row count, depth, parent and active group count."""


class PresortedMatrix(NamedTuple):
    """The training matrix, sorted once for the whole forest. The small groups come first."""

    row_count: int
    group_count: int
    small_group_count: int
    column_count: int
    small_codes: UInt8Array  # (rows, small groups): one cache line serves a row's many groups
    large_codes: Int32Array  # (other groups, rows)
    cardinalities: Int64Array  # per group
    bin_offsets: Int64Array  # per small group and one more, into `TreeWorkspace.small_histograms`
    column_offsets: Int64Array  # per group and one more, into `column_indices`
    table_offsets: Int64Array  # per group, into `values` and `ranks`
    column_indices: Int64Array  # into the dense matrix
    values: Float32Array  # each group's (cardinality, width) table, flattened
    ranks: Int32Array  # like `values`: each category's rank within a column


class GrowthLimits(NamedTuple):
    """The stopping criteria, with scikit-learn's meanings."""

    max_features: int
    max_depth: int
    min_samples_split: int
    min_samples_leaf: int
    min_weight_leaf: float
    min_gain: float  # in weighted squared error


class TreeNodes(NamedTuple):
    """One tree in depth-first order: a branch's left child is the next node."""

    feature: Int32Array
    threshold: Float64Array
    right_child: Int32Array
    depth: Int32Array
    row_count: Int32Array
    weight: Float64Array
    impurity: Float64Array
    value: Float64Array  # (node_count, output_count)

    def slice_nodes(self, start: int, stop: int) -> "TreeNodes":
        return TreeNodes._make(array[start:stop] for array in self)


def allocate_nodes(node_count: int, output_count: int) -> TreeNodes:
    return TreeNodes(
        feature=np.empty(node_count, np.int32),
        threshold=np.empty(node_count),
        right_child=np.empty(node_count, np.int32),
        depth=np.empty(node_count, np.int32),
        row_count=np.empty(node_count, np.int32),
        weight=np.empty(node_count),
        impurity=np.empty(node_count),
        value=np.empty((node_count, output_count)),
    )


class TreeWorkspace(NamedTuple):
    """One tree's working memory."""

    output_count: int  # 1 for regression or two classes, else the class count
    bin_stride: int  # doubles per bin in `small_histograms` and `histogram`
    random_state: NDArray[np.uint64]
    rows: Int32Array  # the tree's row indices; each node owns a range of these three arrays
    targets: Float64Array
    weights: Float64Array
    right_rows: Int32Array  # the right child's part of those three, during a partition
    right_targets: Float64Array
    right_weights: Float64Array
    weighted_residuals: Float64Array  # what each row of the node adds to a target sum
    active_groups: Int64Array  # a node uses a prefix, which omits groups known to be constant
    drawn_counts: Int64Array  # per group, how many of its columns the node drew
    drawn_dimensions: Int64Array  # those columns, laid out like `PresortedMatrix.column_indices`
    batched_groups: Int64Array  # (group, histogram offset) of the small groups that share a pass
    small_histograms: Float64Array  # their bins, one for every category
    histogram: Float64Array  # the bins of the categories present, in the group being searched
    categories: Int32Array  # the code of each of those bins
    keys: Int32Array  # the integers being ranked: rows' codes, or categories' ranks
    key_ranks: Int32Array  # each key's index in the sorted order
    bin_order: Int32Array  # the bins of `histogram`, sorted by the column being searched
    row_lists: Int32Array  # with many classes, the node's rows grouped by category
    left_sums: Float64Array  # per class, the sum to the left of a split
    subset_bins: Float64Array  # one bin for every subset of a few categories
    bitmap: Int64Array  # one bit for each possible key
    prefix_counts: Int32Array  # per word of `bitmap`, the set bits in earlier words
    stack: Int64Array  # the pending nodes


def allocate_workspace(
    data: PresortedMatrix, targets: np.ndarray, weights: np.ndarray, output_count: int, seed: int
) -> TreeWorkspace:
    """Allocate the buffers for a tree on the rows that have a nonzero weight."""
    rows = np.flatnonzero(weights != 0)  # NumPy scans a boolean array several times faster.
    row_count = len(rows)
    max_cardinality = int(data.cardinalities.max())
    bin_stride = max(NARROW_STRIDE, SUMS + output_count)
    bin_count = min(2 * row_count, max_cardinality) + MAX_SMALL_CARDINALITY
    # A larger histogram is never built: `should_list_rows` switches to narrow bins first.
    max_histogram_size = max(bin_count, row_count) * (SUMS + MAX_DENSE_CLASS_COUNT)
    word_count = max_cardinality // 64 + 1
    return TreeWorkspace(
        output_count=output_count,
        bin_stride=bin_stride,
        random_state=np.array([seed], np.uint64),
        rows=rows.astype(np.int32),
        targets=targets.take(rows),
        weights=weights.take(rows),
        right_rows=np.empty(row_count, np.int32),
        right_targets=np.empty(row_count),
        right_weights=np.empty(row_count),
        weighted_residuals=np.zeros(row_count),
        active_groups=np.arange(data.group_count),
        drawn_counts=np.empty(data.group_count, np.int64),
        drawn_dimensions=np.empty(data.column_count, np.int64),
        batched_groups=np.empty(2 * data.small_group_count + 2, np.int64),
        small_histograms=_allocate_aligned(int(data.bin_offsets[-1]) * bin_stride),
        histogram=_allocate_aligned(min(bin_count * bin_stride, max_histogram_size)),
        categories=np.empty(bin_count, np.int32),
        keys=np.empty(row_count + 8, np.int32),  # `rank_keys` pads them to a SIMD vector.
        key_ranks=np.empty(row_count, np.int32),
        bin_order=np.empty(row_count, np.int32),
        row_lists=np.empty(row_count, np.int32),
        left_sums=np.empty(output_count),
        subset_bins=np.empty(3 << (MAX_SUBSET_CATEGORY_COUNT - 1)),
        bitmap=np.empty(word_count, np.int64),
        prefix_counts=np.empty(word_count, np.int32),
        stack=np.empty(STACK_FRAME_SIZE * (row_count + 1), np.int64),
    )


def _allocate_aligned(size: int) -> np.ndarray:
    """Allocate doubles at the start of a cache line, so that no narrow bin straddles two."""
    buffer = np.empty(size + 8)
    offset = (-buffer.ctypes.data % 64) // 8
    return buffer[offset : offset + size]
