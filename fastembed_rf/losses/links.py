"""Link functions, which relate a raw prediction to a prediction of the target."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import expit, softmax

# The log link's limit, in natural logarithms of the target's scale. A higher one allows more
# extreme predictions, and larger gradients in training.
MAX_RAW_PREDICTION = 12


class Link(ABC):
    """The last axis of every array is the output. Leading axes are arbitrary."""

    is_linear: ClassVar[bool] = False
    is_multiplicative: ClassVar[bool] = False
    """Whether `y_pred` is positive, and effects such as a trend multiply it."""

    @abstractmethod
    def apply_inverse(self, raw_prediction: np.ndarray) -> np.ndarray:
        """Return `y_pred`."""

    @abstractmethod
    def compute_gradient(self, raw_prediction: np.ndarray, output_index: np.ndarray) -> np.ndarray:
        """Return the gradient of `y_pred[..., output_index]` with respect to `raw_prediction`.

        `output_index` has as many axes as `raw_prediction`, and its last axis has length 1.
        """


class RegressionLink(Link):
    """An invertible link for one output."""

    @abstractmethod
    def apply_link(self, y_pred: np.ndarray) -> np.ndarray:
        """Return the raw prediction."""


class IdentityLink(RegressionLink):
    is_linear = True

    def apply_link(self, y_pred: np.ndarray) -> np.ndarray:
        return y_pred

    def apply_inverse(self, raw_prediction: np.ndarray) -> np.ndarray:
        return raw_prediction

    def compute_gradient(self, raw_prediction: np.ndarray, output_index: np.ndarray) -> np.ndarray:
        return np.ones_like(raw_prediction)


class LogLink(RegressionLink):
    is_multiplicative = True

    def apply_link(self, y_pred: np.ndarray) -> np.ndarray:
        return np.log(y_pred)

    def apply_inverse(self, raw_prediction: np.ndarray) -> np.ndarray:
        return np.exp(raw_prediction.clip(-MAX_RAW_PREDICTION, MAX_RAW_PREDICTION))

    def compute_gradient(self, raw_prediction: np.ndarray, output_index: np.ndarray) -> np.ndarray:
        return self.apply_inverse(raw_prediction)


@dataclass(frozen=True)
class LogitLink(Link):
    """Class probabilities. Up to two classes have one raw output: the log odds of the second."""

    class_count: int

    def apply_inverse(self, raw_prediction: np.ndarray) -> np.ndarray:
        if self.class_count == 1:
            return np.ones_like(raw_prediction)
        if self.class_count == 2:
            return np.concatenate([expit(-raw_prediction), expit(raw_prediction)], axis=-1)
        return softmax(raw_prediction, axis=-1)

    def compute_gradient(self, raw_prediction: np.ndarray, output_index: np.ndarray) -> np.ndarray:
        probabilities = self.apply_inverse(raw_prediction)
        is_selected = np.arange(self.class_count) == output_index
        selected_probability = np.take_along_axis(probabilities, output_index, axis=-1)
        gradient = selected_probability * (is_selected - probabilities)
        return gradient[..., -raw_prediction.shape[-1] :]
