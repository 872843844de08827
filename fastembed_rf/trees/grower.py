"""Growing one tree as a joblib task, which a thread or a cluster's worker can run."""

from dataclasses import dataclass

import numpy as np

from fastembed_rf.trees.kernels.growth import grow_nodes
from fastembed_rf.trees.kernels.layout import (
    GrowthLimits,
    PresortedMatrix,
    allocate_nodes,
    allocate_workspace,
)
from fastembed_rf.trees.sklearn_compat import Tree, build_sklearn_tree, draw_bootstrap_counts


@dataclass(eq=False)
class GrowthInputs:
    """The inputs that all the trees of a forest share."""

    matrix: PresortedMatrix
    targets: np.ndarray  # numbers, or class indices as floats
    class_count: int  # 0 for regression
    sample_weight: np.ndarray | None
    bootstrap_size: int | None  # None without bootstrap
    balances_subsample: bool  # class_weight="balanced_subsample"
    limits: GrowthLimits  # `min_weight_leaf` and `min_gain` are relative to a tree's total weight

    def __sizeof__(self) -> int:
        """The true size makes joblib's Dask backend send this once per worker, not per task."""
        return sum(np.asarray(field).nbytes for field in (*self.matrix, self.targets))


def grow_tree(inputs: GrowthInputs, seed: int) -> tuple[Tree, np.ndarray]:
    """Return one scikit-learn tree, and a bitmap of its out-of-bag rows."""
    class_count = inputs.class_count
    draw_counts, weights = _draw_sample(inputs, seed)
    # Two classes are grown as one 0/1 target, whose variance is half the Gini impurity.
    output_count = class_count if class_count > 2 else 1
    impurity_scale = 2.0 if class_count == 2 else 1.0
    total_weight = float(weights.sum())
    limits = inputs.limits._replace(
        min_weight_leaf=inputs.limits.min_weight_leaf * total_weight,
        min_gain=inputs.limits.min_gain * total_weight / impurity_scale,
    )
    workspace = allocate_workspace(inputs.matrix, inputs.targets, weights, output_count, seed)
    max_leaf_count = len(workspace.rows) // limits.min_samples_leaf
    nodes = allocate_nodes(2 * max_leaf_count + 1, output_count)
    node_count = grow_nodes(inputs.matrix, workspace, limits, nodes)
    nodes = nodes.slice_nodes(0, node_count)
    if class_count in (1, 2):
        probabilities = np.hstack([1 - nodes.value, nodes.value])[:, :class_count]
        nodes = nodes._replace(
            value=probabilities.clip(0, 1), impurity=impurity_scale * nodes.impurity
        )
    return build_sklearn_tree(nodes, inputs.matrix.column_count), np.packbits(draw_counts == 0)


def _draw_sample(inputs: GrowthInputs, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return how often one tree draws each row, and each row's weight in that tree."""
    row_count = inputs.matrix.row_count
    if inputs.bootstrap_size is None:
        ones = np.ones(row_count)
        return ones, ones if inputs.sample_weight is None else inputs.sample_weight
    draw_counts = draw_bootstrap_counts(
        seed, row_count, inputs.bootstrap_size, inputs.sample_weight
    )
    if not inputs.balances_subsample:
        return draw_counts, draw_counts
    labels = inputs.targets.astype(int)
    class_sizes = np.bincount(labels, draw_counts)
    class_weights = inputs.bootstrap_size / (np.count_nonzero(class_sizes) * class_sizes.clip(1))
    return draw_counts, draw_counts * class_weights[labels]
