"""What the members with a forest share: default parameters, fitting and contributions."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastembed_rf.crossfit.forests import create_forest, get_sample_weight
from fastembed_rf.data.target import Target
from fastembed_rf.ensemble.base import Contributions, FitContext, MemberInputs
from fastembed_rf.trees.predictor import FittedForest, map_batches
from fastembed_rf.trees.quantization import quantize_leaves

MAX_LEAF_COUNT = 1_600_000  # Bounds the size of a model, at the cost of detail on large tables.
MAX_SPLIT_COLUMN_COUNT = 32  # More candidates at each split find better ones, and cost time.
# A tree draws this many rows, or an eighth of a larger table. More cost time for little accuracy.
BOOTSTRAP_ROW_COUNT = 50_000


def compute_forest_parameters(context: FitContext, tree_count: int) -> dict[str, Any]:
    """Return the defaults. Leaves are larger for a noisy target, and within `MAX_LEAF_COUNT`."""
    target = context.tree_rows.target
    row_count, column_count = context.tree_rows.matrix.shape
    is_binary = target.class_count == 2
    bootstrap_row_count = min(row_count, max(BOOTSTRAP_ROW_COUNT, row_count // 8))

    validation_loss = min(context.network_result.history.get("val_loss", [0]))
    noise_fraction = validation_loss / target.loss.compute_null_loss(target.values, target.weights)
    leaf_size = 2 + 3 * noise_fraction / max(1 - noise_fraction, 0.1)
    if is_binary:
        leaf_size *= 1.5
    leaf_size = min(leaf_size, 1 + row_count / 100)
    leaf_cost = max(1, target.class_count / 4)  # A leaf stores one value per class.
    min_leaf_size = 0.5 * bootstrap_row_count * tree_count * leaf_cost / MAX_LEAF_COUNT

    # Trees on a noisy target gain more from diversity than from finding the best split.
    column_fraction = 0.11 if is_binary else max(1 / 3, min(0.6, 12 / column_count))
    split_column_count = max(3, int(column_fraction * column_count))
    return {
        "n_estimators": tree_count,
        "min_samples_leaf": round(max(leaf_size, min_leaf_size)),
        "max_features": min(column_count, MAX_SPLIT_COLUMN_COUNT, split_column_count),
        "max_samples": bootstrap_row_count,
    }


def fit_forest(
    context: FitContext, target: Target, default_parameters: Mapping[str, Any], seed: int
) -> FittedForest:
    """Fit a forest on `context.tree_rows`, with leaf values that reveal no exact target."""
    parameters = {**default_parameters, **context.forest_parameters, "n_jobs": context.n_jobs}
    forest = create_forest(target, random_state=seed, **parameters)
    forest.fit(context.tree_rows.matrix, target.values, get_sample_weight(target))
    forest.set_params(verbose=0, n_jobs=context.forest_parameters["n_jobs"])
    if not target.class_count:
        quantize_leaves(forest, target.compute_scale())
    return FittedForest(forest)


def compute_forest_contributions(
    forest: FittedForest, inputs: MemberInputs, output_indices: np.ndarray
) -> Contributions:
    """Attribute each split's change in the prediction to its column. The roots are the baseline."""
    predictor = forest.predictor

    def compute_terms(batch: np.ndarray, row_slice: slice) -> np.ndarray:
        return predictor.compute_contributions(batch, output_indices[row_slice])

    root_means = predictor.values[predictor.roots].mean(0)
    terms = map_batches(compute_terms, inputs.tree_matrix, 1)
    return Contributions(root_means[output_indices], terms, inputs.tree_array_names)
