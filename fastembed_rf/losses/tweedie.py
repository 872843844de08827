"""Tweedie deviance, for amounts with a mass at zero, and gamma deviance, for positive amounts."""

from collections.abc import Hashable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Self

import numpy as np

from fastembed_rf.common.errors import InputError, Parameter
from fastembed_rf.common.jit import compile_inline, compile_kernel
from fastembed_rf.common.messages import format_row_count
from fastembed_rf.common.state import State, check_state
from fastembed_rf.losses.base import Array, LogLinkLoss, compute_bounded_exponential
from fastembed_rf.losses.links import MAX_RAW_PREDICTION

_MIN_LOG_ARGUMENT = 1e-30  # Keeps the logarithm finite for a target that underflows in float32.


@compile_inline
def _compute_exponential(value: float) -> tuple[float, float]:
    """Return `compute_bounded_exponential` and its derivative."""
    slope = np.exp(min(value, MAX_RAW_PREDICTION))
    return slope * (1 + max(value - MAX_RAW_PREDICTION, 0)), slope


@compile_kernel
def _compute_tweedie_gradients(
    y_true: np.ndarray,
    raw_prediction: np.ndarray,
    sample_weight: np.ndarray,
    parameters: np.ndarray,
    gradient_out: np.ndarray,
) -> float:
    low, high = 1 - parameters[0], 2 - parameters[0]  # the exponents of the prediction
    total_loss = 0.0
    for row in range(len(y_true)):
        target = y_true[row]
        low_term, low_slope = _compute_exponential(low * raw_prediction[row, 0])
        high_term, high_slope = _compute_exponential(high * raw_prediction[row, 0])
        loss = target**high / (low * high) - target * low_term / low + high_term / high
        gradient_out[row, 0] = 2 * (high_slope - target * low_slope) * sample_weight[row]
        total_loss += 2 * loss * sample_weight[row]
    return total_loss


@compile_kernel
def _compute_gamma_gradients(
    y_true: np.ndarray,
    raw_prediction: np.ndarray,
    sample_weight: np.ndarray,
    parameters: np.ndarray,
    gradient_out: np.ndarray,
) -> float:
    total_loss = 0.0
    for row in range(len(y_true)):
        log_ratio = np.log(max(y_true[row], _MIN_LOG_ARGUMENT)) - raw_prediction[row, 0]
        ratio, slope = _compute_exponential(log_ratio)
        gradient_out[row, 0] = 2 * (1 - slope) * sample_weight[row]
        total_loss += 2 * (ratio - log_ratio - 1) * sample_weight[row]
    return total_loss


@dataclass(frozen=True)
class TweedieDeviance(LogLinkLoss):
    power: float = 1.5

    name = "tweedie"
    parameter_name = "tweedie_power"
    metric_name = "Tweedie deviance"
    gradient_kernel = staticmethod(_compute_tweedie_gradients)

    @property
    def parameters(self) -> np.ndarray:
        return np.array([self.power], float)

    def get_boosting_parameters(self) -> dict[str, Any]:
        return {"objective": "tweedie", "tweedie_variance_power": self.power, "max_delta_step": 2}

    def compute_loss(self, y_true: Array, raw_prediction: Array, xp: ModuleType) -> Array:
        low, high = 1 - self.power, 2 - self.power
        low_term = compute_bounded_exponential(low * raw_prediction[..., 0], xp)
        high_term = compute_bounded_exponential(high * raw_prediction[..., 0], xp)
        return 2 * (y_true**high / (low * high) - y_true * low_term / low + high_term / high)

    def export_state(self) -> State:
        return {"name": self.name, "power": self.power}

    @classmethod
    def load_state(cls, state: State, class_count: int) -> Self:
        check_state(1 < state["power"] < 2, "loss.power", "a number between 1 and 2")
        return cls(state["power"])


class GammaDeviance(LogLinkLoss):
    name = "gamma"
    metric_name = "gamma deviance"
    power = 2.0
    # It measures relative errors, which large rows do not dominate.
    needs_total_calibration = False
    gradient_kernel = staticmethod(_compute_gamma_gradients)

    def validate_target(self, y_true: np.ndarray, target_name: Hashable) -> None:
        if invalid_count := int((y_true <= 0).sum()):
            raise InputError(
                f"The target {target_name!r} is zero or negative in "
                f"{format_row_count(invalid_count)}, but ",
                Parameter("loss", self.name),
                " is for positive amounts. Drop those rows or, for zeros, use ",
                Parameter("loss", TweedieDeviance.name),
                ".",
            )

    def get_boosting_parameters(self) -> dict[str, Any]:
        return {"objective": "gamma", "max_delta_step": 2}

    def compute_loss(self, y_true: Array, raw_prediction: Array, xp: ModuleType) -> Array:
        log_ratio = xp.log(xp.clip(y_true, _MIN_LOG_ARGUMENT, None)) - raw_prediction[..., 0]
        return 2 * (compute_bounded_exponential(log_ratio, xp) - log_ratio - 1)
