"""Every use of scikit-learn's private interface. The node layout is checked before it is used."""

# A saved model is loaded and predicts without these.
__lazy_modules__ = ["sklearn.ensemble._forest", "sklearn.tree._tree"]

from collections.abc import Callable
from typing import Any

import numpy as np
import sklearn
from sklearn.base import is_classifier
from sklearn.ensemble._forest import _generate_sample_indices, _get_n_samples_bootstrap
from sklearn.tree._tree import NODE_DTYPE, Tree
from sklearn.utils.validation import _check_sample_weight

from fastembed_rf.trees.kernels.branches import fill_branches
from fastembed_rf.trees.kernels.layout import LEAF, TreeNodes, allocate_nodes

_NODE_FIELDS = (
    "left_child",
    "right_child",
    "feature",
    "threshold",
    "left_cat_bitset",
    "impurity",
    "n_node_samples",
    "weighted_n_node_samples",
    "missing_go_to_left",
    "split_kind",
)
_NUMERIC_SPLIT = 0
_NO_SPLIT = -1


def validate_parameters(forest: Any) -> None:
    """Raise scikit-learn's own error for an invalid parameter of `forest`."""
    forest._validate_params()


def validate_sample_weight(sample_weight: Any, X: Any) -> np.ndarray:
    """Return one float64 weight for each row of `X`."""
    return _check_sample_weight(sample_weight, X)


def validate_prediction_input(forest: Any, X: Any) -> np.ndarray:
    """Return the float32 array that scikit-learn's `predict` would use."""
    return forest._validate_X_predict(X)


def initialize_fit(
    forest: Any, y: np.ndarray, sample_weight: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None, int | None]:
    """Set the attributes that scikit-learn's `fit` sets before it grows trees.

    Return the targets (class indices for a classifier), the product of the sample and class
    weights, and the bootstrap sample size, which is None if `bootstrap=False`.
    """
    forest._n_samples = len(y)
    forest.n_outputs_ = 1
    encoded_y, class_weight = forest._validate_y_class_weight(y[:, None], sample_weight)
    if class_weight is not None:
        sample_weight = class_weight if sample_weight is None else sample_weight * class_weight
    if sample_weight is not None and (sample_weight.min() < 0 or not sample_weight.any()):
        raise ValueError(
            "sample_weight and class_weight must not be negative, nor give every row zero weight."
        )
    if is_classifier(forest):
        forest.classes_ = forest.classes_[0]
        forest.n_classes_ = forest.n_classes_[0]
    bootstrap_size = None
    if forest.bootstrap:
        bootstrap_size = _get_n_samples_bootstrap(len(y), forest.max_samples, sample_weight)
    forest._n_samples_bootstrap = bootstrap_size
    forest._sample_weight = sample_weight
    return np.array(encoded_y[:, 0], dtype=float), sample_weight, bootstrap_size


def draw_bootstrap_counts(
    seed: int, row_count: int, bootstrap_size: int, sample_weight: np.ndarray | None
) -> np.ndarray:
    """Return how often scikit-learn draws each row for `seed`, in proportion to its weight."""
    row_indices = _generate_sample_indices(seed, row_count, bootstrap_size, sample_weight)
    return np.bincount(row_indices, minlength=row_count).astype(float)


def build_sklearn_tree(nodes: TreeNodes, feature_count: int) -> "Tree":
    if NODE_DTYPE.names != _NODE_FIELDS:
        raise RuntimeError(
            f"scikit-learn {sklearn.__version__} has a tree node layout that fastembed_rf does "
            "not support. Install 'scikit-learn>=1.10,<1.11', or a newer fastembed_rf."
        )
    node_count, output_count = nodes.value.shape
    is_branch = nodes.feature != LEAF
    left_child = np.where(is_branch, np.arange(1, node_count + 1), -1)
    # If training had no missing values, scikit-learn sends a missing value to the larger child.
    is_left_larger = nodes.row_count[left_child] > nodes.row_count[nodes.right_child]
    records = np.zeros(node_count, NODE_DTYPE)
    records["left_child"] = left_child
    records["right_child"] = nodes.right_child
    records["feature"] = nodes.feature
    records["threshold"] = nodes.threshold
    records["impurity"] = nodes.impurity
    records["n_node_samples"] = nodes.row_count
    records["weighted_n_node_samples"] = nodes.weight
    records["missing_go_to_left"] = is_branch & is_left_larger
    records["split_kind"] = np.where(is_branch, _NUMERIC_SPLIT, _NO_SPLIT)
    category_counts = np.full(feature_count, -1, np.intp)  # Every feature is numeric.
    tree = Tree(feature_count, np.array([output_count], np.intp), 1, category_counts)
    tree.__setstate__(
        {
            "max_depth": int(nodes.depth.max()),
            "node_count": node_count,
            "nodes": records,
            "values": np.ascontiguousarray(nodes.value[:, None, :], dtype=float),
        }
    )
    return tree


def set_fitted_trees(forest: Any, trees: "list[Tree]", seeds: list[int], max_features: int) -> None:
    """Wrap `trees` as the fitted `estimators_` of a scikit-learn forest."""
    forest._validate_estimator()
    forest.n_outputs_ = 1
    _set_numeric_features(forest)
    parameters = {name: getattr(forest, name) for name in forest.estimator_params}
    forest.estimators_ = []
    for tree, seed in zip(trees, seeds, strict=True):
        estimator = type(forest.estimator_)(**(parameters | {"random_state": seed}))
        estimator.tree_ = tree
        estimator.max_features_ = max_features
        estimator.n_features_in_ = forest.n_features_in_
        estimator.n_outputs_ = 1
        _set_numeric_features(estimator)
        if is_classifier(forest):
            estimator.n_classes_ = np.intp(forest.n_classes_)
            estimator.classes_ = np.arange(forest.n_classes_, dtype=float)
        forest.estimators_.append(estimator)


def _set_numeric_features(estimator: Any) -> None:
    """Set the fitted attributes of a forest or tree that has no categorical feature."""
    estimator.is_categorical_ = None
    estimator._categorical_encoder = None
    estimator._categorical_counts = None
    estimator._preprocessor = None


def clear_sample_weight(forest: Any) -> None:
    """Delete the weights, which are all that a fitted forest stores per training row."""
    forest._sample_weight = None


def edit_leaves(forest: Any, edit_tree: Callable[[TreeNodes], None]) -> None:
    """Call `edit_tree` on each tree of `forest`, and then compute its branches from its leaves."""
    for estimator in forest.estimators_:
        tree = estimator.tree_
        nodes = allocate_nodes(tree.node_count, tree.value.shape[2])
        nodes.feature[:] = tree.feature
        nodes.threshold[:] = tree.threshold
        nodes.right_child[:] = tree.children_right
        nodes.row_count[:] = tree.n_node_samples
        nodes.weight[:] = tree.weighted_n_node_samples
        nodes.impurity[:] = tree.impurity
        nodes.value[:] = tree.value[:, 0]
        edit_tree(nodes)
        fill_branches(nodes)
        estimator.tree_ = build_sklearn_tree(nodes, tree.n_features)
