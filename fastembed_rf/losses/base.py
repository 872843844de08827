"""The `Loss` interface: everything in a fit that depends on the type of target.

- `y_true` and `sample_weight` have the shape (row_count,). A class is given by its index.
- `raw_prediction` has the shape (row_count, output_count), and is on the scale of the link.
- `y_pred` has the shape (row_count, 1), or (row_count, class_count) for probabilities.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from fastembed_rf.common.errors import InputError, Parameter
from fastembed_rf.common.messages import format_row_count
from fastembed_rf.common.state import State
from fastembed_rf.losses.links import (
    MAX_RAW_PREDICTION,
    IdentityLink,
    Link,
    LogLink,
    RegressionLink,
)

Array = Any
"""A NumPy array or a torch tensor."""

# A regression loss is scaled so that the best constant has this loss. The learning rates and
# Adam's epsilons are tuned for it.
SCALED_NULL_LOSS = 0.5
# The lowest prediction with a log link, over the mean target. A lower one fits runs of zeros more
# closely, and is penalised more by an unexpected positive target.
MIN_PREDICTION_MEAN_RATIO = 1e-4
# The same for a candidate blend, over the mean prediction. It limits the influence of one row.
MIN_BLEND_MEAN_RATIO = 1e-3


class Baseline(NamedTuple):
    """A model without features. A network learns `(y_true - center) / scale`."""

    center: float
    scale: float
    intercept: np.ndarray  # (output_count,): the raw prediction for that standardized target
    loss_scale: float  # multiplies the loss in training


class Loss(ABC):
    """A loss function with its link. Instances are immutable."""

    name: ClassVar[str]
    """The key in `LOSSES` and in saved files, and the value of the `loss` parameter."""
    parameter_name: ClassVar[str | None] = None
    """The estimator's parameter that the constructor takes, if any."""
    metric_name: ClassVar[str | None] = None
    """The label of `compute_mean_loss` among a model's errors; None for RMSE and log loss."""
    predicts_mean: ClassVar[bool] = True
    """Whether the mean target minimizes the loss. Forests predict means, so they need this."""
    supports_residual_forest: ClassVar[bool] = False
    """Whether a forest on the networks' residuals improves their prediction."""
    needs_total_calibration: ClassVar[bool] = False
    """Whether predictions are rescaled so that their total on the training rows is the target's."""
    gradient_kernel: ClassVar[Callable[..., float] | None] = None
    """A `staticmethod` of a `compile_kernel` function, or None if only torch can train the loss.

    It takes `(y_true, raw_prediction, sample_weight, parameters, gradient_out)`, all float32 except
    `parameters`. It returns the weighted sum of `compute_loss`, and writes that sum's gradient.
    """

    class_count: int
    """0 for regression."""

    @property
    @abstractmethod
    def link(self) -> Link: ...

    @property
    def output_count(self) -> int:
        """The number of columns of `raw_prediction`."""
        return 1

    @property
    def parameters(self) -> np.ndarray:
        """The float64 hyperparameters that `gradient_kernel` receives, such as a quantile level."""
        return np.empty(0)

    def validate_target(self, y_true: np.ndarray, target_name: Hashable) -> None:
        """Raise `InputError` if `y_true` is outside the domain of the loss."""
        return None

    @abstractmethod
    def compute_loss(self, y_true: Array, raw_prediction: Array, xp: ModuleType) -> Array:
        """Return each row's loss. `xp` is `numpy` or `torch`, and leading axes are batch axes.

        It must not synchronize with a GPU, since it is captured in a CUDA graph.
        """

    @abstractmethod
    def fit_baseline(self, y_true: np.ndarray, sample_weight: np.ndarray) -> Baseline: ...

    @abstractmethod
    def fit_constant(self, y_true: np.ndarray, sample_weight: np.ndarray) -> np.ndarray:
        """Return the row of `y_pred` that minimizes the loss without features."""

    @abstractmethod
    def compute_null_loss(self, y_true: np.ndarray, sample_weight: np.ndarray) -> float:
        """Return the mean loss of `fit_constant`, in the units of the networks' history."""

    def fit_min_prediction(self, y_true: np.ndarray, sample_weight: np.ndarray) -> float:
        """Return the lower bound of `y_pred`: 0 for a target that is never negative."""
        return 0.0 if y_true.min() >= 0 else -np.inf

    @abstractmethod
    def encode_target(self, y_true: np.ndarray, max_column_count: int) -> np.ndarray:
        """Return float64 columns whose means within a category describe that category."""

    @abstractmethod
    def compute_residuals(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        """Return `y_true - y_pred` in the shape of `y_pred`. Classes are one-hot encoded."""

    @abstractmethod
    def compute_blend_losses(
        self,
        y_true: np.ndarray,
        sample_weight: np.ndarray,
        predictions: Sequence[np.ndarray],
        blend_weights: Sequence[np.ndarray],
    ) -> np.ndarray:
        """Return the total weighted loss of each candidate blend, up to a common factor.

        Each member has one `y_pred` in `predictions`, and one array (candidate_count,) in
        `blend_weights`.
        """

    def get_boosting_parameters(self) -> dict[str, Any]:
        """Return LightGBM's parameters for this loss and link, or none if it lacks them."""
        return {}

    def export_state(self) -> State:
        return {"name": self.name}

    @classmethod
    @abstractmethod
    def load_state(cls, state: State, class_count: int) -> Self: ...


@dataclass(frozen=True)
class RegressionLoss(Loss):
    """A loss for one numeric target. The defaults are for the mean, with the identity link."""

    class_count = 0

    @property
    def link(self) -> RegressionLink:
        return IdentityLink()

    def fit_constant(self, y_true: np.ndarray, sample_weight: np.ndarray) -> np.ndarray:
        return np.array([np.average(y_true, weights=sample_weight)])

    def fit_standardization(
        self, y_true: np.ndarray, sample_weight: np.ndarray
    ) -> tuple[float, float]:
        """Return a center and a scale that map `fit_constant` to a raw prediction of 0."""
        center = float(self.fit_constant(y_true, sample_weight)[0])
        return center, compute_standard_deviation(y_true, sample_weight)

    def fit_baseline(self, y_true: np.ndarray, sample_weight: np.ndarray) -> Baseline:
        center, scale = self.fit_standardization(y_true, sample_weight)
        intercept = np.zeros(1)
        losses = self.compute_loss((y_true - center) / scale, intercept, np)
        null_loss = float(np.average(losses, weights=sample_weight))
        return Baseline(center, scale, intercept, SCALED_NULL_LOSS / max(null_loss, 1e-6))

    def compute_null_loss(self, y_true: np.ndarray, sample_weight: np.ndarray) -> float:
        return SCALED_NULL_LOSS

    def encode_target(self, y_true: np.ndarray, max_column_count: int) -> np.ndarray:
        return y_true[:, None].astype(float)

    def compute_residuals(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        return y_true[:, None] - y_pred

    def compute_blend_losses(
        self,
        y_true: np.ndarray,
        sample_weight: np.ndarray,
        predictions: Sequence[np.ndarray],
        blend_weights: Sequence[np.ndarray],
    ) -> np.ndarray:
        blends = blend_predictions(predictions, blend_weights)
        if self.link.is_multiplicative:
            blends = blends.clip(MIN_BLEND_MEAN_RATIO * predictions[0].mean())
        center, scale = self.fit_standardization(y_true, sample_weight)
        raw_prediction = self.link.apply_link((blends - center) / scale)
        standardized = (y_true[:, None] - center) / scale
        return sample_weight @ self.compute_loss(standardized, raw_prediction[..., None], np)

    def compute_mean_loss(
        self, y_true: np.ndarray, y_pred: np.ndarray, sample_weight: np.ndarray
    ) -> float:
        """Return the weighted mean loss, in the target's units."""
        return float(np.average(self.compute_loss(y_true, y_pred, np), weights=sample_weight))

    @classmethod
    def load_state(cls, state: State, class_count: int) -> Self:
        return cls()


class LogLinkLoss(RegressionLoss):
    """A loss for the positive mean of a non-negative target."""

    needs_total_calibration = True  # A forest tends to underpredict a few very large amounts.
    power: float  # The loss assumes that the variance is proportional to this power of the mean.

    @property
    def link(self) -> RegressionLink:
        return LogLink()

    def validate_target(self, y_true: np.ndarray, target_name: Hashable) -> None:
        negative_count = int((y_true < 0).sum())
        if negative_count:
            raise InputError(
                f"The target {target_name!r} is negative in {format_row_count(negative_count)}, "
                "but ",
                Parameter("loss", self.name),
                " is for counts and amounts. Drop those rows, or use ",
                Parameter("loss", "squared_error"),
                ".",
            )
        if not y_true.any():
            raise InputError(
                f"The target {target_name!r} is always zero, so ",
                Parameter("loss", self.name),
                " has nothing to fit.",
            )

    def fit_standardization(
        self, y_true: np.ndarray, sample_weight: np.ndarray
    ) -> tuple[float, float]:
        mean = float(np.average(y_true, weights=sample_weight))
        return 0.0, mean or 1.0  # A validation set may contain only zeros.

    def fit_min_prediction(self, y_true: np.ndarray, sample_weight: np.ndarray) -> float:
        return MIN_PREDICTION_MEAN_RATIO * float(np.average(y_true, weights=sample_weight))

    def compute_mean_loss(
        self, y_true: np.ndarray, y_pred: np.ndarray, sample_weight: np.ndarray
    ) -> float:
        scale = float(np.abs(y_pred).mean()) or 1.0
        raw_prediction = np.log((y_pred / scale).clip(MIN_PREDICTION_MEAN_RATIO**2))
        with np.errstate(invalid="ignore"):  # A negative target has no Tweedie deviance.
            mean_loss = super().compute_mean_loss(y_true / scale, raw_prediction, sample_weight)
        return scale ** (2 - self.power) * mean_loss


def compute_bounded_exponential(values: Array, xp: ModuleType) -> Array:
    """Return the exponential, continued as its tangent above `MAX_RAW_PREDICTION`."""
    clipped = xp.clip(values, None, MAX_RAW_PREDICTION)
    return xp.exp(clipped) * (1 + values - clipped)


def compute_standard_deviation(values: np.ndarray, sample_weight: np.ndarray) -> float:
    """Return the weighted standard deviation, or 1 if it is zero."""
    mean = np.average(values, weights=sample_weight)
    variance = np.average((values - mean) ** 2, weights=sample_weight)
    return float(np.sqrt(variance)) or 1.0


def blend_predictions(
    predictions: Sequence[np.ndarray], blend_weights: Sequence[np.ndarray]
) -> np.ndarray:
    """Return (row_count, candidate_count) weighted sums of single-column predictions."""
    return np.column_stack(predictions) @ np.array(blend_weights)
