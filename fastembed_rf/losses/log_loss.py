"""Cross-entropy, for class probabilities."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar, Self

import numpy as np
import scipy.special

from fastembed_rf.common.jit import compile_inline, compile_kernel
from fastembed_rf.common.state import State
from fastembed_rf.losses.base import Array, Baseline, Loss, blend_predictions
from fastembed_rf.losses.links import LogitLink

# Candidate blends are scored with probabilities in this range. A wider one lets a few confident
# errors decide the blend.
BLEND_PROBABILITY_RANGE = (1e-4, 0.9999)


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
        if raw_prediction.shape[1] == 1:
            logit = raw_prediction[row, 0]
            odds = np.exp(-min(abs(logit), np.float32(40)))
            loss = np.log1p(odds) + max(logit, 0) - logit * y_true[row]
            gradient_out[row, 0] = (1 if logit > 0 else odds) / (1 + odds) - y_true[row]
        else:
            loss = _compute_softmax_loss(raw_prediction[row], int(y_true[row]), gradient_out[row])
        total_loss += sample_weight[row] * loss
        for output in range(raw_prediction.shape[1]):
            gradient_out[row, output] *= sample_weight[row]
    return total_loss


@compile_inline
def _compute_softmax_loss(logits: np.ndarray, true_class: int, gradient_out: np.ndarray) -> float:
    max_logit = logits[0]
    for logit in logits:
        max_logit = max(max_logit, logit)
    total = np.float32(0)
    for index in range(len(logits)):  # The lower bound avoids subnormal floats, which are slow.
        gradient_out[index] = np.exp(max(logits[index] - max_logit, np.float32(-30)))
        total += gradient_out[index]
    for index in range(len(logits)):
        gradient_out[index] = gradient_out[index] / total - np.float32(index == true_class)
    return float(np.log(total) + max_logit - logits[true_class])


@dataclass(frozen=True)
class LogLoss(Loss):
    class_count: int

    name = "log_loss"
    gradient_kernel: ClassVar[Callable[..., float] | None] = staticmethod(_compute_gradients)

    @property
    def link(self) -> LogitLink:
        return LogitLink(self.class_count)

    @property
    def output_count(self) -> int:
        return self.class_count if self.class_count > 2 else 1

    def get_boosting_parameters(self) -> dict[str, Any]:
        if self.class_count > 2:
            return {"objective": "multiclass", "num_class": self.class_count}
        return {"objective": "binary"}

    def compute_loss(self, y_true: Array, raw_prediction: Array, xp: ModuleType) -> Array:
        logits = expand_logits(raw_prediction, xp)
        logsumexp = scipy.special.logsumexp if xp is np else xp.logsumexp  # not in the array API
        return logsumexp(logits, -1) - (logits * encode_one_hot(y_true, logits, xp)).sum(-1)

    def fit_baseline(self, y_true: np.ndarray, sample_weight: np.ndarray) -> Baseline:
        log_totals = np.log(np.bincount(y_true, sample_weight, max(self.class_count, 2)) + 0.5)
        intercept = np.diff(log_totals) if self.class_count <= 2 else log_totals - log_totals.mean()
        return Baseline(center=0.0, scale=1.0, intercept=intercept, loss_scale=1.0)

    def fit_constant(self, y_true: np.ndarray, sample_weight: np.ndarray) -> np.ndarray:
        return np.bincount(y_true, sample_weight, self.class_count) / sample_weight.sum()

    def compute_null_loss(self, y_true: np.ndarray, sample_weight: np.ndarray) -> float:
        entropy = scipy.special.entr(self.fit_constant(y_true, sample_weight)).sum()
        return max(float(entropy), 1e-12)

    def encode_target(self, y_true: np.ndarray, max_column_count: int) -> np.ndarray:
        """With more than `max_column_count` classes, each class has a fixed random code."""
        if self.class_count <= 2:
            return y_true[:, None].astype(float)
        if self.class_count <= max_column_count:
            return np.eye(self.class_count)[y_true]
        return np.random.default_rng(0).normal(size=(self.class_count, max_column_count))[y_true]

    def compute_residuals(self, y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
        return encode_one_hot(y_true, y_pred, np) - y_pred

    def compute_blend_losses(
        self,
        y_true: np.ndarray,
        sample_weight: np.ndarray,
        predictions: Sequence[np.ndarray],
        blend_weights: Sequence[np.ndarray],
    ) -> np.ndarray:
        row_indices = np.arange(len(y_true))
        true_class_probabilities = [y_pred[row_indices, y_true] for y_pred in predictions]
        blends = blend_predictions(true_class_probabilities, blend_weights)
        return sample_weight @ -np.log(blends.clip(*BLEND_PROBABILITY_RANGE))

    @classmethod
    def load_state(cls, state: State, class_count: int) -> Self:
        return cls(class_count)


def expand_logits(raw_prediction: Array, xp: ModuleType) -> Array:
    """Return one logit per class. The single output for two classes is their difference."""
    if raw_prediction.shape[-1] > 1:
        return raw_prediction
    return xp.concat([-raw_prediction, raw_prediction], axis=-1) / 2


def encode_one_hot(y_true: Array, class_scores: Array, xp: ModuleType) -> Array:
    """Return a boolean array with the shape and the device of `class_scores`."""
    return y_true[..., None] == xp.arange(class_scores.shape[-1], device=class_scores.device)
