"""The saved state of a forest: plain arrays, independent of scikit-learn's node layout.

Trees are stored depth first, so the leaf mask determines the whole structure. The state has no
child index that could be out of bounds, and a branch's statistics follow from those of its leaves.
It has no impurity either: with the mean, that of a two-row leaf would reveal both targets.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastembed_rf.common.state import State, check_array, check_equal, check_state
from fastembed_rf.trees.kernels.branches import fill_branches
from fastembed_rf.trees.kernels.layout import LEAF, TreeNodes, allocate_nodes
from fastembed_rf.trees.kernels.traversal import round_down_thresholds
from fastembed_rf.trees.sklearn_compat import build_sklearn_tree, set_fitted_trees

_PARAMETER_KEYS = (
    "n_estimators",
    "min_samples_leaf",
    "max_features",
    "max_samples",
    "random_state",
    "n_jobs",
)
_ARRAY_KEYS = ("sizes", "feature", "threshold", "count", "weight", "value")


def export_forest(forest: Any) -> State:
    """Return the state of a scikit-learn forest whose trees are in depth-first order."""
    trees = [estimator.tree_ for estimator in forest.estimators_]

    def concatenate_field(name: str) -> np.ndarray:
        return np.concatenate([getattr(tree, name) for tree in trees])

    feature = concatenate_field("feature").astype(np.int32)
    is_leaf = feature == LEAF
    return {
        "options": {name: getattr(forest, name) for name in _PARAMETER_KEYS},
        "names": forest.feature_names_in_.tolist(),
        "seeds": [estimator.random_state for estimator in forest.estimators_],
        "columns_drawn": forest.estimators_[0].max_features_,
        "sizes": np.array([tree.node_count for tree in trees]),
        "feature": feature,
        "threshold": round_down_thresholds(concatenate_field("threshold")[~is_leaf]),
        "count": concatenate_field("n_node_samples")[is_leaf].astype(np.int32),
        "weight": concatenate_field("weighted_n_node_samples")[is_leaf].astype(np.float32),
        "value": concatenate_field("value")[is_leaf, 0],
    }


@dataclass(frozen=True, eq=False)
class SavedForest:
    """A validated state, from which the trees or a scikit-learn forest can be built."""

    state: State
    class_count: int  # 0 for regression

    def build_trees(self) -> list[TreeNodes]:
        return unpack_trees(self.state, self.class_count)

    def build_estimator(self) -> Any:
        # Imported here because it imports sklearn.ensemble, which prediction does not need.
        from fastembed_rf.trees.random_forest import (
            FastRandomForestClassifier,
            FastRandomForestRegressor,
        )

        state = self.state
        forest: Any
        if self.class_count:
            forest = FastRandomForestClassifier(**state["options"])
            forest.classes_ = np.arange(self.class_count)
            forest.n_classes_ = self.class_count
        else:
            forest = FastRandomForestRegressor(**state["options"])
        forest.n_features_in_ = len(state["names"])
        forest.feature_names_in_ = np.array(state["names"], object)
        trees = [build_sklearn_tree(nodes, forest.n_features_in_) for nodes in self.build_trees()]
        set_fitted_trees(forest, trees, state["seeds"], state["columns_drawn"])
        return forest


def unpack_trees(state: State, class_count: int) -> list[TreeNodes]:
    """Return the trees of validated arrays, with their branches' statistics."""
    is_leaf = state["feature"] == LEAF
    nodes = allocate_nodes(len(is_leaf), max(class_count, 1))
    nodes.feature[:] = state["feature"]
    nodes.threshold[:] = LEAF
    nodes.threshold[~is_leaf] = state["threshold"]
    nodes.row_count[is_leaf] = state["count"]
    nodes.weight[is_leaf] = state["weight"]
    nodes.value[is_leaf] = state["value"]
    # Gini impurity follows from the values. A split's gain does not depend on leaf variances.
    nodes.impurity[is_leaf] = 1 - (state["value"] ** 2).sum(1) if class_count else 0
    trees = [nodes.slice_nodes(start, end) for start, end in _get_node_ranges(state)]
    for tree in trees:
        fill_branches(tree)
    return trees


def load_forest(state: State, class_count: int, feature_count: int, key: str) -> SavedForest:
    """Validate `state`, which `key` names in error messages.

    Keys that `export_forest` does not write are dropped, such as the impurities of older formats.
    """
    check_equal(len(state["names"]), f"len({key}.names)", feature_count)
    check_equal(len(state["sizes"]), f"len({key}.sizes)", len(state["seeds"]))
    check_tree_arrays(state, feature_count, max(class_count, 1), key)
    check_array(state["weight"], f"{key}.weight", state["count"].shape)
    check_state((state["weight"] > 0).all(), f"{key}.weight", "positive values")
    options = {"n_jobs": None} | state["options"]  # Older files have no `n_jobs`.
    current_state = {
        "options": {name: options[name] for name in _PARAMETER_KEYS},
        "names": list(state["names"]),
        "seeds": state["seeds"],
        "columns_drawn": state["columns_drawn"],
        **{name: state[name] for name in _ARRAY_KEYS},
    }
    return SavedForest(current_state, class_count)


def check_tree_arrays(state: State, feature_count: int, output_count: int, key: str) -> None:
    """Validate the structure, thresholds, leaf counts and leaf values of some trees."""
    _check_structure(state, feature_count, key)
    _check_node_values(state, output_count, key)


def _get_node_ranges(state: State) -> list[tuple[int, int]]:
    ends = np.cumsum(state["sizes"]).tolist()
    return list(zip([0, *ends], ends))


def _check_structure(state: State, feature_count: int, key: str) -> None:
    node_counts = state["sizes"]
    check_array(node_counts, f"{key}.sizes", (None,), np.signedinteger)
    has_nodes = len(node_counts) and node_counts.min() > 0
    check_state(has_nodes, f"{key}.sizes", "one or more positive node counts")
    feature = state["feature"]
    # Python's integers cannot overflow.
    check_array(feature, f"{key}.feature", (sum(node_counts.tolist()),), np.int32)
    is_leaf = feature == LEAF
    is_valid = is_leaf | ((feature >= 0) & (feature < feature_count))
    check_state(is_valid.all(), f"{key}.feature", f"{LEAF} or indices in [0, {feature_count})")
    for start, end in _get_node_ranges(state):
        # After each node, the number of subtrees that have not started.
        pending_counts = 1 + np.cumsum(np.where(is_leaf[start:end], -1, 1))
        is_complete = pending_counts[-1] == 0 and pending_counts[:-1].all()
        check_state(is_complete, f"{key}.feature", "full binary trees in depth-first order")


def _check_node_values(state: State, output_count: int, key: str) -> None:
    leaf_count = int((state["feature"] == LEAF).sum())
    branch_count = len(state["feature"]) - leaf_count
    check_array(state["threshold"], f"{key}.threshold", (branch_count,))
    check_array(state["count"], f"{key}.count", (leaf_count,), np.integer)
    check_array(state["value"], f"{key}.value", (leaf_count, output_count))
    check_state((state["count"] > 0).all(), f"{key}.count", "positive values")
