"""Training boosted trees with LightGBM. Only fitting imports it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import lightgbm
import numpy as np

from fastembed_rf.common.deadline import Deadline
from fastembed_rf.data.target import Target
from fastembed_rf.losses.base import Baseline

# Training stops once rounds whose learning rates sum to this have not lowered the validation loss.
# A larger sum passes more plateaus, and wastes more rounds.
EARLY_STOPPING_RATE_SUM = 2.0
MAX_RATE_SUM = 70  # Bounds the tree count, and so the time to fit and to predict.
BINNING_ROW_COUNT = 20_000  # More rows refine the bin edges, and cost time.

_FIXED_PARAMETERS = {
    "verbosity": -1,
    "deterministic": True,
    "force_col_wise": True,
    # OpenMP's threads busy-wait, which is many times slower on a loaded machine, and they hang
    # after a fork. Models train side by side on our own threads instead.
    "num_threads": 1,
    "use_missing": False,
    "boost_from_average": False,  # The intercept is kept apart from the rounded leaf values.
    "min_data_in_bin": 1,
    "bin_construct_sample_cnt": BINNING_ROW_COUNT,
}


class BoostingRun(NamedTuple):
    """A model in LightGBM's text format, up to its best round."""

    model_text: str
    round_count: int
    raw_prediction: np.ndarray  # for any validation rows, with the intercept


def train_boosting(
    X: np.ndarray,
    target: Target,
    baseline: Baseline,
    parameters: Mapping[str, Any],
    deadline: Deadline,
    training_indices: np.ndarray,
    *,
    validation_indices: np.ndarray | None = None,
    round_count: int | None = None,
) -> BoostingRun:
    """Train for `round_count` rounds, or until the loss on `validation_indices` stops falling."""
    parameters = {**_FIXED_PARAMETERS, **parameters, **target.loss.get_boosting_parameters()}
    learning_rate = parameters["learning_rate"]

    def build_dataset(indices: np.ndarray, reference: Any = None) -> lightgbm.Dataset:
        return lightgbm.Dataset(
            X[indices],
            (target.values[indices] - baseline.center) / baseline.scale,
            reference,
            weight=target.weights[indices],
            init_score=np.tile(baseline.intercept, (len(indices), 1)).ravel("F"),
            params=parameters,
        )

    training_set = build_dataset(training_indices)
    booster = lightgbm.Booster(parameters, training_set)
    if validation_indices is not None:
        booster.add_valid(build_dataset(validation_indices, training_set), "validation")
    best_loss = np.inf
    best_round_count = 1
    for completed_count in range(1, (round_count or int(MAX_RATE_SUM / learning_rate)) + 1):
        has_converged = booster.update()
        loss = -completed_count if validation_indices is None else booster.eval_valid()[0][2]
        if loss < best_loss:
            best_loss = loss
            best_round_count = completed_count
        stalled_rate_sum = (completed_count - best_round_count) * learning_rate
        if has_converged or stalled_rate_sum >= EARLY_STOPPING_RATE_SUM or deadline.has_expired:
            break
    outputs = np.empty(0)
    if validation_indices is not None:
        outputs = np.asarray(
            booster.predict(
                X[validation_indices],
                num_iteration=best_round_count,
                raw_score=True,
                num_threads=1,
            )
        )
    raw_prediction = baseline.intercept + outputs.reshape(-1, len(baseline.intercept))
    model_text = booster.model_to_string(num_iteration=best_round_count)
    return BoostingRun(model_text, best_round_count, raw_prediction)
