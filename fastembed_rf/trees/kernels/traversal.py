"""Traversing packed trees."""

import numpy as np

from fastembed_rf.common.jit import compile_kernel, get_pointers, prefetch_address, shift_pointer

PACKED_NODE_DTYPE = np.dtype([("threshold", "f4"), ("feature", "u4"), ("left_child", "u4")])
"""The right child follows the left. A leaf's threshold is NaN, and its left child is itself."""

LANE_COUNT = 8
"""The rows that traverse a tree together. More overlap more loads, but all wait for the deepest."""

_PREFETCH_ROW_COUNT = 16  # Fewer rows do not hide the memory latency; more evict useful lines.


def round_down_thresholds(thresholds: np.ndarray) -> np.ndarray:
    """Return float32 thresholds that partition float32 values exactly as `thresholds` do."""
    nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)


@compile_kernel
def traverse_trees(nodes: np.ndarray, roots: np.ndarray, X: np.ndarray, leaves: np.ndarray) -> None:
    """Fill `leaves` (tree_count, row_count padded to `LANE_COUNT`) with node indices.

    Several rows descend in lockstep and without branches, so that their loads overlap.
    """
    row_count, column_count = X.shape
    (inputs,) = get_pointers((X,))
    if row_count == 1:  # One row descends all the trees in lockstep instead.
        for tree in range(len(roots)):
            leaves[tree, 0] = roots[tree]
        has_moved = True
        while has_moved:
            has_moved = False
            for tree in range(len(roots)):
                node = nodes[leaves[tree, 0]]
                child = node.left_child + np.uint32(inputs[node.feature] > node.threshold)
                has_moved |= child != leaves[tree, 0]
                leaves[tree, 0] = child
        return
    for tree in range(len(roots)):
        leaves[tree] = roots[tree]
        (tree_leaves,) = get_pointers((leaves[tree],))
        for start in range(0, row_count, LANE_COUNT):
            node_indices = shift_pointer(tree_leaves, start)
            rows = shift_pointer(inputs, start * column_count)
            next_rows = shift_pointer(rows, LANE_COUNT * column_count)
            last_lane = row_count - 1 - start
            previous_sum = -1
            index_sum = 0
            # A child's index exceeds its parent's, so the sum is constant only at the leaves.
            while index_sum != previous_sum:
                previous_sum = index_sum
                index_sum = 0
                for _ in range(3):  # Prefetch the next rows, three cache lines per level.
                    prefetch_address(next_rows)
                    next_rows = shift_pointer(next_rows, 16)
                for lane in range(LANE_COUNT):
                    node = nodes[node_indices[lane]]
                    value = rows[min(lane, last_lane) * column_count + node.feature]
                    child = node.left_child + np.uint32(value > node.threshold)
                    node_indices[lane] = child
                    index_sum += int(np.int64(child))


@compile_kernel
def accumulate_leaf_values(
    values: np.ndarray, leaves: np.ndarray, tree_mask: np.ndarray | None, totals: np.ndarray
) -> None:
    """Add each row's leaf values to `totals`, from the trees that `tree_mask` selects."""
    tree_count = len(leaves)
    row_count, output_count = totals.shape
    flat_values, flat_totals = get_pointers((values, totals))
    for tree in range(tree_count):
        (tree_leaves,) = get_pointers((leaves[tree],))
        for row in range(row_count):
            later_leaf = tree_leaves[min(row + _PREFETCH_ROW_COUNT, row_count - 1)]
            prefetch_address(shift_pointer(flat_values, later_leaf * output_count))
            weight = 1 if tree_mask is None else tree_mask[tree, row]
            if output_count == 1:
                flat_totals[row] += weight * flat_values[tree_leaves[row]]
                continue
            for output in range(output_count):
                value = flat_values[tree_leaves[row] * output_count + output]
                flat_totals[row * output_count + output] += weight * value


@compile_kernel
def accumulate_contributions(
    nodes: np.ndarray,
    roots: np.ndarray,
    values: np.ndarray,
    X: np.ndarray,
    output_indices: np.ndarray,
    totals: np.ndarray,
) -> None:
    """For each split on a row's path, add the change in value to the column of `totals` it uses."""
    for root in roots:  # One tree at a time stays in cache.
        for row in range(len(X)):
            index = root
            while nodes[index].left_child != index:
                node = nodes[index]
                child = np.int64(node.left_child) + (X[row, node.feature] > node.threshold)
                output = output_indices[row]
                totals[row, node.feature] += values[child, output] - values[index, output]
                index = child
