"""The classification losses that `EmbeddingEncoder` accepts under Keras's names.

They differ from `LogLoss` only in the training objective, and are never saved in a model file.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Literal

import numpy as np
import scipy.special

from fastembed_rf.losses.base import Array
from fastembed_rf.losses.log_loss import LogLoss, encode_one_hot, expand_logits

KerasLossName = Literal[
    "binary_crossentropy",
    "categorical_crossentropy",
    "sparse_categorical_crossentropy",
    "binary_focal_crossentropy",
    "categorical_focal_crossentropy",
    "kl_divergence",
    "hinge",
    "squared_hinge",
    "categorical_hinge",
    "mean_squared_error",
    "mse",
    "mean_absolute_error",
    "mae",
]


class FocalLoss(LogLoss):
    gradient_kernel = None

    def compute_loss(self, y_true: Array, raw_prediction: Array, xp: ModuleType) -> Array:
        cross_entropy = super().compute_loss(y_true, raw_prediction, xp)
        return cross_entropy * xp.square(1 - xp.exp(-cross_entropy))


class CategoricalHinge(LogLoss):
    gradient_kernel = None

    def compute_loss(self, y_true: Array, raw_prediction: Array, xp: ModuleType) -> Array:
        logits = expand_logits(raw_prediction, xp)
        is_true_class = encode_one_hot(y_true, logits, xp)
        other_logits = xp.where(is_true_class, xp.full_like(logits, -xp.inf), logits)
        violation = 1 + xp.amax(other_logits, -1) - (logits * is_true_class).sum(-1)
        return violation * (violation > 0)


@dataclass(frozen=True)
class OneVsRestHinge(LogLoss):
    is_squared: bool

    gradient_kernel = None

    def compute_loss(self, y_true: Array, raw_prediction: Array, xp: ModuleType) -> Array:
        logits = expand_logits(raw_prediction, xp)
        margins = logits * (2 * encode_one_hot(y_true, logits, xp) - 1)
        violations = (1 - margins) * (margins < 1)
        return (xp.square(violations) if self.is_squared else violations).mean(-1)


@dataclass(frozen=True)
class ProbabilityError(LogLoss):
    """The mean squared or absolute error of the class probabilities."""

    is_squared: bool

    gradient_kernel = None

    def compute_loss(self, y_true: Array, raw_prediction: Array, xp: ModuleType) -> Array:
        logits = expand_logits(raw_prediction, xp)
        softmax = scipy.special.softmax if xp is np else xp.softmax  # not in the array API
        errors = softmax(logits, -1) - 1.0 * encode_one_hot(y_true, logits, xp)
        return (xp.square(errors) if self.is_squared else xp.abs(errors)).mean(-1)


KERAS_LOSSES: dict[str, Callable[[int], LogLoss]] = {
    "binary_crossentropy": LogLoss,
    "categorical_crossentropy": LogLoss,
    "sparse_categorical_crossentropy": LogLoss,
    "binary_focal_crossentropy": FocalLoss,
    "categorical_focal_crossentropy": FocalLoss,
    "kl_divergence": LogLoss,
    "hinge": partial(OneVsRestHinge, is_squared=False),
    "squared_hinge": partial(OneVsRestHinge, is_squared=True),
    "categorical_hinge": CategoricalHinge,
    "mean_squared_error": partial(ProbabilityError, is_squared=True),
    "mse": partial(ProbabilityError, is_squared=True),
    "mean_absolute_error": partial(ProbabilityError, is_squared=False),
    "mae": partial(ProbabilityError, is_squared=False),
}
"""Constructors that take the class count, by `KerasLossName`."""
