"""The members' weights, selected on validation rows that no member was fitted on."""

from collections.abc import Mapping
from itertools import permutations

import numpy as np

from fastembed_rf.common.sampling import sample_row_indices
from fastembed_rf.crossfit.scorer import ValidationScorer
from fastembed_rf.data.target import Target
from fastembed_rf.ensemble import MEMBERS
from fastembed_rf.ensemble.presets import Preset

WEIGHT_UNIT_COUNT = 20  # Weights are multiples of 1 / this. Finer ones would fit noise.
TRANSFER_UNIT_COUNTS = (4, 1)  # The search moves this much weight at a time, coarse and then fine.
MAX_ROW_COUNT = 50_000  # More rows hardly change the weights, and cost time.
# The squared distance from the prior weights costs this many rows' worth of loss. More protects a
# small table from noise, and keeps a poor member longer.
PRIOR_ROW_COUNT = 20
# The same cost as a fraction of the loss, in a forecast. Its validation periods lie between
# training periods, which favors members that interpolate in time.
FORECAST_PRIOR_LOSS_FRACTION = 0.3


def select_weights(
    target: Target, y_preds: Mapping[str, np.ndarray], preset: Preset, is_forecast: bool = False
) -> dict[str, float]:
    """Return the weights of the members that predicted the rows of `target`.

    A member is omitted unless it lowers the loss by its `min_gain_fraction`.
    """
    row_indices = sample_row_indices(len(target.values), MAX_ROW_COUNT)
    scorer = ValidationScorer.from_target(target.take_rows(row_indices))
    candidates = {name: y_pred[row_indices] for name, y_pred in y_preds.items()}
    penalty_scale = PRIOR_ROW_COUNT / len(row_indices)
    if is_forecast:
        penalty_scale += FORECAST_PRIOR_LOSS_FRACTION
    weights, loss = _minimize_loss(scorer, candidates, penalty_scale)
    for name in sorted(weights, key=weights.__getitem__):
        min_gain_fraction = MEMBERS[name].min_gain_fraction
        others = {key: y_pred for key, y_pred in candidates.items() if key != name}
        if preset.repeat_count and MEMBERS[name].uses_features:
            continue  # Its trial is its fit, and averaging similar members is more accurate.
        if not min_gain_fraction or not any(MEMBERS[key].uses_features for key in others):
            continue
        other_weights, other_loss = _minimize_loss(scorer, others, penalty_scale)
        if not weights[name] or other_loss < (1 + min_gain_fraction) * loss:
            candidates = others
            weights = other_weights
            loss = other_loss
    return {name: weight for name, weight in weights.items() if weight}


def _minimize_loss(
    scorer: ValidationScorer, y_preds: Mapping[str, np.ndarray], penalty_scale: float
) -> tuple[dict[str, float], float]:
    """Move weight between members while that lowers the penalized loss. Return both results."""
    member_types = [MEMBERS[name] for name in y_preds]
    prior = np.array([member_type.prior_weight for member_type in member_types])
    prior /= prior.sum()
    uses_features = np.array([member_type.uses_features for member_type in member_types])
    identity = np.eye(len(prior), dtype=int)
    transfers = np.array(
        [0 * identity[0], *(to - source for to, source in permutations(identity, 2))]
    )
    units = np.diff(np.rint(WEIGHT_UNIT_COUNT * prior.cumsum()), prepend=0)
    for unit_count in TRANSFER_UNIT_COUNTS:
        best_index = -1
        while best_index:
            moves = units + unit_count * transfers
            # A model of only constants would not rank the rows.
            moves = moves[(moves >= 0).all(1) & moves[:, uses_features].any(1)]
            weights = moves / WEIGHT_UNIT_COUNT
            losses = scorer.compute_blend_losses(list(y_preds.values()), weights)
            fractions = weights * uses_features  # The weight of a constant has no prior.
            fractions /= fractions.sum(1, keepdims=True)
            costs = np.log(losses) + penalty_scale * ((fractions - prior) ** 2).sum(1)
            best_index = int(costs.argmin()) if costs.min() < costs[0] - 1e-9 else 0
            units = moves[best_index]
    return dict(zip(y_preds, weights[0].tolist(), strict=True)), float(losses[0])


def blend_predictions(
    y_preds: Mapping[str, np.ndarray], weights: Mapping[str, float]
) -> np.ndarray:
    """Return the weighted mean of `y_preds`, whose members may be a subset of `weights`."""
    total_weight = sum(weights[name] for name in y_preds)
    return np.sum([weights[name] / total_weight * y for name, y in y_preds.items()], axis=0)
