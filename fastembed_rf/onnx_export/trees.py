"""Packed trees as ONNX's `TreeEnsemble` operator."""

import numpy as np

from fastembed_rf.onnx_export.graph import ML_DOMAIN, Tensor
from fastembed_rf.trees.predictor import PackedForest


def sum_leaf_values(forest: PackedForest, matrix: Tensor) -> Tensor:
    """Return `forest.predict_sum` of a float64 `matrix`."""
    nodes = forest.nodes
    is_leaf = nodes["left_child"] == np.arange(len(nodes))
    leaf_values = forest.values[is_leaf]
    if leaf_values.shape[1] == 1:
        return _add_trees(
            forest, is_leaf, matrix, leaf_values[:, 0], np.zeros(len(leaf_values), int)
        )
    # A leaf of the operator has one value, so each tree gives its leaf's index as its own output.
    tree_indices = forest.roots.searchsorted(np.flatnonzero(is_leaf), "right") - 1
    leaves = _add_trees(forest, is_leaf, matrix, np.arange(len(leaf_values)), tree_indices)
    return leaves.gather_from(leaf_values.astype(np.float32)).cast_values(float).sum_axis(1)


def _add_trees(
    forest: PackedForest,
    is_leaf: np.ndarray,
    matrix: Tensor,
    leaf_weights: np.ndarray,
    leaf_outputs: np.ndarray,
) -> Tensor:
    """A tree without a split gets one that every row passes, to its leaf or to an unused one."""
    is_branch = ~is_leaf
    is_branch[forest.roots] = True
    nodes = forest.nodes[is_branch]
    is_single_leaf = is_leaf[is_branch]
    branch_ids = is_branch.cumsum() - 1
    ids = np.append(np.where(is_leaf, is_leaf.cumsum() - 1, branch_ids), len(leaf_weights))
    is_leaf = np.append(is_leaf, True)
    left_children = nodes["left_child"].astype(int)
    right_children = np.where(is_single_leaf, -1, left_children + 1)
    return matrix.apply(
        "TreeEnsemble",
        domain=ML_DOMAIN,
        n_targets=int(leaf_outputs.max()) + 1,
        tree_roots=branch_ids[forest.roots].tolist(),
        nodes_modes=np.zeros(len(nodes), np.uint8),  # "less than or equal"
        nodes_featureids=nodes["feature"].tolist(),
        nodes_splits=np.where(is_single_leaf, np.inf, nodes["threshold"]).astype(float),
        nodes_truenodeids=ids[left_children].tolist(),
        nodes_trueleafs=is_leaf[left_children].astype(int).tolist(),
        nodes_falsenodeids=ids[right_children].tolist(),
        nodes_falseleafs=is_leaf[right_children].astype(int).tolist(),
        leaf_targetids=[*leaf_outputs.tolist(), 0],
        leaf_weights=np.append(leaf_weights, 0.0),
    )
