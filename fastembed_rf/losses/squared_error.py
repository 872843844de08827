"""Squared error, for the mean of any numeric target."""

from types import ModuleType
from typing import Any

import numpy as np

from fastembed_rf.common.jit import compile_kernel
from fastembed_rf.losses.base import SCALED_NULL_LOSS, Array, Baseline, RegressionLoss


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
        error = raw_prediction[row, 0] - y_true[row]
        gradient_out[row, 0] = np.float32(2 * error) * sample_weight[row]
        total_loss += sample_weight[row] * np.float64(error**2)
    return total_loss


class SquaredError(RegressionLoss):
    name = "squared_error"
    supports_residual_forest = True
    gradient_kernel = staticmethod(_compute_gradients)

    def get_boosting_parameters(self) -> dict[str, Any]:
        return {"objective": "l2"}

    def compute_loss(self, y_true: Array, raw_prediction: Array, xp: ModuleType) -> Array:
        return xp.square(raw_prediction[..., 0] - y_true)

    def fit_baseline(self, y_true: np.ndarray, sample_weight: np.ndarray) -> Baseline:
        """The standardized target has unit variance, so its null loss need not be estimated."""
        center, scale = self.fit_standardization(y_true, sample_weight)
        return Baseline(center, scale, np.zeros(1), SCALED_NULL_LOSS)
