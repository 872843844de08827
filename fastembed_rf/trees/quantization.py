"""Quantising a regression forest's leaves, so that no training target follows from them.

An exact mean reveals a target if the leaf has one row, or if another tree has the same rows with
other bootstrap counts. The step follows the local standard deviation of the target, because a
global step would erase the small values of a heteroscedastic target.
"""

from typing import Any

import numpy as np

from fastembed_rf.common.jit import compile_kernel
from fastembed_rf.trees.kernels.layout import LEAF, TreeNodes
from fastembed_rf.trees.sklearn_compat import edit_leaves

# A node's standard deviation sets the step only from this row count. More is less local.
MIN_NODE_ROW_COUNT = 8
# The maximum ratio of step to leaf value. A larger one would bias small values beside an outlier.
_MAX_STEP_FRACTION = 1 / 16


def quantize_leaves(forest: Any, target_std: float) -> None:
    """Round the leaf values and zero the leaf impurities, in place. Branches are recomputed."""
    edit_leaves(forest, lambda nodes: _round_leaves(nodes, target_std))


@compile_kernel
def _round_leaves(tree: TreeNodes, target_std: float) -> None:
    """A leaf's step is the smallest standard deviation on its path, divided by its row count.

    Steps are powers of two, so the grids of all trees are nested, and intersecting them gives no
    finer interval than the finest.
    """
    path_std = np.full(len(tree.feature), target_std)
    for node in range(len(tree.feature)):
        std = path_std[node]
        if tree.row_count[node] >= MIN_NODE_ROW_COUNT:
            std = min(std, np.sqrt(max(tree.impurity[node], 0.0)))
        if tree.feature[node] != LEAF:
            path_std[node + 1] = std
            path_std[tree.right_child[node]] = std
            continue
        value = tree.value[node, 0]
        step = min(std / tree.row_count[node], _MAX_STEP_FRACTION * abs(value))
        if step > 1e-300:
            step = 2.0 ** np.floor(np.log2(step))
            tree.value[node, 0] = step * np.rint(value / step)
        tree.impurity[node] = 0.0
