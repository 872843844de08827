"""The pinball loss, for a quantile of the target, and the absolute error, for its median."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar, Self

import numpy as np

from fastembed_rf.common.jit import compile_kernel
from fastembed_rf.common.state import State, check_state
from fastembed_rf.losses.base import Array, RegressionLoss

# A quantile that fewer rows share is one row's target, so it is rounded to this fraction of the
# mean absolute deviation. A finer step reveals more of that target.
MIN_SHARED_ROW_COUNT = 5
CONSTANT_STEP_FRACTION = 1 / 64


@compile_kernel
def _compute_gradients(
    y_true: np.ndarray,
    raw_prediction: np.ndarray,
    sample_weight: np.ndarray,
    parameters: np.ndarray,
    gradient_out: np.ndarray,
) -> float:
    over_slope, under_slope = parameters[0], parameters[1]
    total_loss = 0.0
    for row in range(len(y_true)):
        error = raw_prediction[row, 0] - y_true[row]
        slope = over_slope if error > 0 else -under_slope
        gradient_out[row, 0] = slope * sample_weight[row]
        total_loss += sample_weight[row] * slope * error
    return total_loss


@dataclass(frozen=True)
class PinballLoss(RegressionLoss):
    level: float = 0.5

    name = "quantile"
    parameter_name: ClassVar[str | None] = "quantile"
    metric_name = "pinball loss"
    predicts_mean = False
    gradient_kernel = staticmethod(_compute_gradients)

    @property
    def parameters(self) -> np.ndarray:
        """The slopes of the loss for a prediction above the target, and below it."""
        return np.array([1 - self.level, self.level])

    def get_boosting_parameters(self) -> dict[str, Any]:
        return {"objective": "quantile", "alpha": self.level}

    def compute_loss(self, y_true: Array, raw_prediction: Array, xp: ModuleType) -> Array:
        over_slope, under_slope = self.parameters.tolist()
        error = raw_prediction[..., 0] - y_true
        return xp.where(error > 0, over_slope * error, -under_slope * error)

    def fit_constant(self, y_true: np.ndarray, sample_weight: np.ndarray) -> np.ndarray:
        value = np.quantile(y_true, self.level, weights=sample_weight, method="inverted_cdf")
        deviation = np.average(np.abs(y_true - value), weights=sample_weight)
        if deviation and np.count_nonzero(y_true == value) < MIN_SHARED_ROW_COUNT:
            step = 2 ** np.floor(np.log2(CONSTANT_STEP_FRACTION * deviation))
            value = step * np.rint(value / step)
        return np.array([value], float)

    def fit_standardization(
        self, y_true: np.ndarray, sample_weight: np.ndarray
    ) -> tuple[float, float]:
        """The scale is the mean absolute deviation, which a heavy tail inflates less."""
        center = float(self.fit_constant(y_true, sample_weight)[0])
        return center, float(np.average(np.abs(y_true - center), weights=sample_weight)) or 1.0

    def export_state(self) -> State:
        return {"name": self.name, "level": self.level}

    @classmethod
    def load_state(cls, state: State, class_count: int) -> Self:
        check_state(0 < state["level"] < 1, "loss.level", "a number between 0 and 1")
        return cls(state["level"])


class AbsoluteError(PinballLoss):
    name = "absolute_error"
    parameter_name = None
    metric_name = "MAE"

    @property
    def parameters(self) -> np.ndarray:
        return np.ones(2)

    def get_boosting_parameters(self) -> dict[str, Any]:
        return {"objective": "l1"}
