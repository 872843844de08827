"""Clipping the leaves of a fitted forest, so that each tree is monotonic in some columns."""

from typing import Any

import numpy as np

from fastembed_rf.common.jit import compile_kernel
from fastembed_rf.trees.kernels.layout import LEAF, TreeNodes
from fastembed_rf.trees.sklearn_compat import edit_leaves


def clip_leaves(forest: Any, directions: np.ndarray) -> None:
    """Modify a regression or binary `forest` in place. `directions` has 1, -1 or 0 by column."""
    edit_leaves(forest, lambda nodes: _clip_tree(nodes, directions))


@compile_kernel
def _clip_tree(tree: TreeNodes, directions: np.ndarray) -> None:
    """A split on a constrained column bounds each side's leaves by the mean of the two."""
    lower = np.full(len(tree.feature), -np.inf)
    upper = np.full(len(tree.feature), np.inf)
    for node in range(len(tree.feature)):
        value = min(max(tree.value[node, -1], lower[node]), upper[node])
        if tree.feature[node] == LEAF:
            tree.value[node, 0] = 1 - value  # The first of two classes; otherwise it is replaced.
            tree.value[node, -1] = value
            continue
        left, right = node + 1, tree.right_child[node]
        lower[left] = lower[right] = lower[node]
        upper[left] = upper[right] = upper[node]
        direction = directions[tree.feature[node]]
        if direction > 0:
            upper[left] = lower[right] = value
        elif direction < 0:
            lower[left] = upper[right] = value
