"""Poisson deviance, for counts and non-negative amounts.

Above `MAX_RAW_PREDICTION` the exponential continues as its tangent, which bounds the gradient.
"""

from types import ModuleType
from typing import Any

import numpy as np

from fastembed_rf.common.jit import compile_kernel
from fastembed_rf.losses.base import Array, LogLinkLoss, compute_bounded_exponential
from fastembed_rf.losses.links import MAX_RAW_PREDICTION

_MIN_LOG_ARGUMENT = 1e-30  # Makes y * log(y) evaluate to 0 at y = 0.


@compile_kernel
def _compute_gradients(
    y_true: np.ndarray,
    raw_prediction: np.ndarray,
    sample_weight: np.ndarray,
    parameters: np.ndarray,
    gradient_out: np.ndarray,
) -> float:
    total_loss = 0.0
    for row in range(len(y_true)):
        raw = raw_prediction[row, 0]
        target = y_true[row]
        rate = np.exp(min(raw, MAX_RAW_PREDICTION))
        excess = max(raw - MAX_RAW_PREDICTION, 0)
        log_target = np.log(max(target, _MIN_LOG_ARGUMENT))
        loss = 2 * (target * (log_target - raw - 1) + rate * (1 + excess))
        gradient_out[row, 0] = np.float32(2 * (rate - target)) * sample_weight[row]
        total_loss += sample_weight[row] * loss
    return total_loss


class PoissonDeviance(LogLinkLoss):
    name = "poisson"
    metric_name = "Poisson deviance"
    power = 1.0
    gradient_kernel = staticmethod(_compute_gradients)

    def get_boosting_parameters(self) -> dict[str, Any]:
        return {"objective": "poisson", "poisson_max_delta_step": 0.1, "max_delta_step": 2}

    def compute_loss(self, y_true: Array, raw_prediction: Array, xp: ModuleType) -> Array:
        raw = raw_prediction[..., 0]
        y_pred = compute_bounded_exponential(raw, xp)
        log_target = xp.log(xp.clip(y_true, _MIN_LOG_ARGUMENT, None))
        return 2 * (y_true * (log_target - raw) - y_true + y_pred)
