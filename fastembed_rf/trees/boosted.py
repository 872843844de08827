"""Boosted trees as arrays: conversion from LightGBM's text format, prediction and saved state."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from fastembed_rf.common.jit import compile_kernel
from fastembed_rf.common.state import State
from fastembed_rf.trees.binned import MAX_LEAF_COUNT, BinnedTrees, bin_trees
from fastembed_rf.trees.forest_state import check_tree_arrays, unpack_trees
from fastembed_rf.trees.kernels.layout import LEAF
from fastembed_rf.trees.kernels.traversal import round_down_thresholds
from fastembed_rf.trees.predictor import pack_tree_nodes

# The significant bits of a leaf value. Exact values would be linear equations in the training
# targets; fewer bits would add visible rounding error.
LEAF_VALUE_BIT_COUNT = 6
MIN_BINNED_ROW_COUNT = 100  # Fewer rows traverse the trees faster than a whole block is evaluated.
_ARRAY_KEYS = ("sizes", "feature", "threshold", "count", "value")


class BoostedTrees:
    """Trees whose leaf values add up to one output."""

    def __init__(self, state: State) -> None:
        self._state = state
        trees = unpack_trees(state | {"weight": state["count"]}, 0)
        self.predictor = pack_tree_nodes(trees)
        self._right_children = np.concatenate([tree.right_child for tree in trees])

    @property
    def tree_count(self) -> int:
        return len(self.predictor.roots)

    @property
    def baseline(self) -> float:
        """The mean output on the training rows."""
        return float(self.predictor.values[self.predictor.roots].sum())

    def predict_sum(self, X: np.ndarray) -> np.ndarray:
        if len(X) >= MIN_BINNED_ROW_COUNT and self._binned_trees:
            return self._binned_trees.predict_sum(X)
        return self.predictor.predict_sum(X)[:, 0]

    @cached_property
    def _binned_trees(self) -> BinnedTrees | None:
        state = self._state
        if state["sizes"].max() >= 2 * MAX_LEAF_COUNT:
            return None
        return bin_trees(
            state["sizes"],
            state["feature"],
            self._right_children,
            state["threshold"],
            state["value"][:, 0],
        )

    def compute_contributions(self, X: np.ndarray) -> np.ndarray:
        """Return what each column's splits add to `baseline`."""
        return self.tree_count * self.predictor.compute_contributions(X, np.zeros(len(X), int))

    def export_state(self) -> State:
        return dict(self._state)

    @classmethod
    def load_state(cls, state: State, feature_count: int, key: str) -> Self:
        check_tree_arrays(state, feature_count, 1, key)
        return cls({name: state[name] for name in _ARRAY_KEYS})

    def __reduce__(self) -> tuple[type[Self], tuple[State]]:
        return type(self), (self._state,)


def convert_lightgbm_models(model_texts: Sequence[str], output_count: int) -> list[BoostedTrees]:
    """Return, for each output, trees whose sum is the mean raw output of these models.

    Each text is from `Booster.model_to_string`, for a model without categorical or missing values.
    """
    tree_texts = [tree for text in model_texts for tree in text.split("\nTree=")[1:]]
    return [
        _convert_trees("".join(tree_texts[output::output_count]), 1 / len(model_texts))
        for output in range(output_count)
    ]


def _convert_trees(text: str, value_factor: float) -> BoostedTrees:
    def parse_field(name: str, dtype: type) -> np.ndarray:
        return np.array(" ".join(re.findall(f"\n{name}=(.*)", text)).split(), dtype)

    leaf_counts = parse_field("num_leaves", np.int64)
    children = np.column_stack(
        [parse_field(f"{side}_child", np.int64) for side in ("left", "right")]
    )
    order = _order_depth_first(leaf_counts, children)
    is_leaf = order < 0
    branch_indices = order[~is_leaf]
    leaf_indices = ~order[is_leaf]
    feature = np.full(len(order), LEAF, np.int32)
    feature[~is_leaf] = parse_field("split_feature", np.int32)[branch_indices]
    mantissas, exponents = np.frexp(value_factor * parse_field("leaf_value", float)[leaf_indices])
    rounded_mantissas = np.rint(np.ldexp(mantissas, LEAF_VALUE_BIT_COUNT))
    values = np.ldexp(rounded_mantissas, exponents - LEAF_VALUE_BIT_COUNT)
    return BoostedTrees(
        {
            "sizes": 2 * leaf_counts - 1,
            "feature": feature,
            "threshold": round_down_thresholds(parse_field("threshold", float)[branch_indices]),
            "count": parse_field("leaf_count", np.int32)[leaf_indices].clip(1),
            "value": values.astype(np.float32)[:, None],
        }
    )


@compile_kernel
def _order_depth_first(leaf_counts: np.ndarray, children: np.ndarray) -> np.ndarray:
    """Return all nodes in depth-first order: branch i as i, and leaf i as ~i.

    `children` uses the same encoding, but with indices that restart in each tree.
    """
    order = np.empty(2 * len(children) + len(leaf_counts), np.int64)
    stack = np.empty(len(children) + 1, np.int64)
    node_count = 0
    first_leaf = 0
    for tree in range(len(leaf_counts)):
        first_branch = first_leaf - tree
        stack[0] = 0 if leaf_counts[tree] > 1 else -1
        stack_size = 1
        while stack_size:
            stack_size -= 1
            node = stack[stack_size]
            if node < 0:
                order[node_count] = node - first_leaf
            else:
                order[node_count] = node + first_branch
                stack[stack_size] = children[node + first_branch, 1]
                stack[stack_size + 1] = children[node + first_branch, 0]
                stack_size += 2
            node_count += 1
        first_leaf += leaf_counts[tree]
    return order
