"""Deriving the structure and the branch statistics of a depth-first tree from its leaves."""

import numpy as np

from fastembed_rf.common.jit import compile_kernel
from fastembed_rf.trees.kernels.layout import LEAF, TreeNodes


@compile_kernel
def fill_branches(tree: TreeNodes) -> None:
    """Compute the children, depths and branch statistics of a well-formed tree, in place."""
    feature, _, right_child, depth, row_count, weight, impurity, value = tree
    subtree_ends = np.empty(len(feature), np.int64)  # one past each node's last descendant
    for node in range(len(feature) - 1, -1, -1):
        if feature[node] == LEAF:
            right_child[node] = -1
            subtree_ends[node] = node + 1
            continue
        left = node + 1
        right = subtree_ends[left]
        right_child[node] = right
        subtree_ends[node] = subtree_ends[right]
        row_count[node] = row_count[left] + row_count[right]
        weight[node] = weight[left] + weight[right]
        right_fraction = weight[right] / weight[node]
        impurity[node] = impurity[left] + right_fraction * (impurity[right] - impurity[left])
        for output in range(value.shape[1]):
            difference = value[right, output] - value[left, output]
            value[node, output] = value[left, output] + right_fraction * difference
            impurity[node] += right_fraction * (1 - right_fraction) * difference * difference
    depth[0] = 0
    for node in range(len(feature)):
        if feature[node] != LEAF:
            child_depth = depth[node] + 1
            depth[node + 1] = child_depth
            depth[right_child[node]] = child_depth
