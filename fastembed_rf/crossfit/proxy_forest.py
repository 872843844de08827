"""A random forest as plain arrays, for choices inside a fit.

Its trees are those of `FastRandomForestRegressor` and `FastRandomForestClassifier`. Building their
scikit-learn objects holds the GIL, and on a small table takes as long as growing them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastembed_rf.common.matrix import GroupedMatrix
from fastembed_rf.common.parallel import map_threads
from fastembed_rf.data.target import Target
from fastembed_rf.trees.kernels.growth import grow_nodes
from fastembed_rf.trees.kernels.layout import (
    LEAF,
    GrowthLimits,
    TreeNodes,
    allocate_nodes,
    allocate_workspace,
)
from fastembed_rf.trees.predictor import map_batches, pack_tree_nodes, predict_out_of_bag
from fastembed_rf.trees.presorting import presort_matrix

_MAX_INT32 = 2**31 - 1


class BootstrapSample(NamedTuple):
    seed: int  # of the tree's column sampling
    draw_counts: np.ndarray  # by training row


def draw_bootstrap_samples(
    weights: np.ndarray, tree_count: int, row_fraction: float, seed: int
) -> list[BootstrapSample]:
    """For each tree, draw `row_fraction` of the rows with replacement, in proportion to weight."""
    random_state = np.random.RandomState(seed)  # These are scikit-learn's draws.
    row_count = len(weights)
    draw_count = max(1, round(row_fraction * row_count))
    probabilities = weights / weights.sum() if np.ptp(weights) else None
    samples = []
    for tree_seed in random_state.randint(_MAX_INT32, size=tree_count).tolist():
        random_state.seed(tree_seed)  # This is much faster than creating a generator.
        row_indices = random_state.choice(row_count, draw_count, p=probabilities)
        draw_counts = np.bincount(row_indices, minlength=row_count).astype(float)
        samples.append(BootstrapSample(tree_seed, draw_counts))
    return samples


class ProxyForest:
    """One tree per bootstrap sample. Its outputs are the target, or the classes' probabilities."""

    def __init__(
        self,
        matrix: GroupedMatrix,
        target: Target,
        samples: Sequence[BootstrapSample],
        *,
        max_features: int,
        min_samples_leaf: int,
        n_jobs: int | None,
    ) -> None:
        presorted = presort_matrix(matrix, n_jobs)
        targets = target.values.astype(float)
        output_count = target.class_count if target.class_count > 2 else 1
        limits = GrowthLimits(
            max_features=max_features,
            max_depth=_MAX_INT32,
            min_samples_split=2 * min_samples_leaf,
            min_samples_leaf=min_samples_leaf,
            min_weight_leaf=0.0,
            min_gain=0.0,
        )

        def grow_tree(sample: BootstrapSample) -> TreeNodes:
            workspace = allocate_workspace(
                presorted, targets, sample.draw_counts, output_count, sample.seed
            )
            nodes = allocate_nodes(2 * (len(workspace.rows) // min_samples_leaf) + 1, output_count)
            nodes = nodes.slice_nodes(0, grow_nodes(presorted, workspace, limits, nodes))
            if target.class_count in (1, 2):  # The kernel fits them as one 0/1 target.
                probabilities = np.hstack([1 - nodes.value, nodes.value]).clip(0, 1)
                return nodes._replace(value=probabilities[:, : target.class_count])
            return nodes

        self._matrix = matrix
        self._samples = samples
        self._n_jobs = n_jobs
        self._trees = map_threads(grow_tree, samples, n_jobs)
        self._predictor = pack_tree_nodes(self._trees)

    def select_outputs(self, output_indices: np.ndarray) -> None:
        """Restrict later predictions to these outputs."""
        values = self._predictor.values.take(output_indices, axis=1)
        self._predictor = self._predictor._replace(values=values)

    def predict_outputs(self, matrix: GroupedMatrix) -> np.ndarray:
        """Return (row_count, output_count)."""
        predictor = self._predictor
        return map_batches(lambda batch, _: predictor.predict_mean(batch), matrix, self._n_jobs)

    def predict_out_of_bag(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the training rows' predictions, and the mask of those that some tree omitted."""
        masks = np.array([sample.draw_counts == 0 for sample in self._samples])
        bitmaps = list(np.packbits(masks, axis=1))
        y_pred = predict_out_of_bag(self._predictor, self._matrix, bitmaps, self._n_jobs)
        return y_pred, masks.any(0)

    def compute_importances(self) -> np.ndarray:
        """Return each column's mean fraction of a tree's decrease in impurity."""
        importances = np.zeros(self._matrix.shape[1])
        for tree in self._trees:
            branches = np.flatnonzero(tree.feature != LEAF)
            errors = tree.weight * tree.impurity
            gains = errors[branches] - errors[branches + 1] - errors[tree.right_child[branches]]
            column_gains = np.bincount(tree.feature[branches], gains, len(importances))
            importances += column_gains / (gains.sum() or 1)
        return importances / (importances.sum() or 1)
