"""Obfuscated targets, for categories with so few rows that their statistics reveal the targets."""

from hashlib import sha256
from typing import NamedTuple

import numpy as np

from fastembed_rf.common.parallel import generate_batches
from fastembed_rf.data.target import Target

# The rounding step of a numeric target, in units of the model's RMSE. At this step, the rounding
# error equals the model's error. A finer step reveals more.
QUANTIZATION_STEP_RMSES = 12**0.5
# The probability that a class is replaced by a sample from the model's probabilities. A lower one
# keeps more accuracy, and reveals more.
RESAMPLING_PROBABILITY = 0.5


class ObfuscatedTarget(NamedTuple):
    """All that a model may store about the target of each training row."""

    encoded_target: np.ndarray  # replaces `Target.encode_values()`
    quantized_residual: np.ndarray  # replaces the residual of the other features


def obfuscate_target(target: Target, y_pred: np.ndarray) -> ObfuscatedTarget:
    """Quantize numeric targets, or resample some classes. `y_pred` must be out of fold."""
    if target.class_count:
        encoded_target = target.encode_values(_resample_classes(target.values, y_pred))
        return ObfuscatedTarget(encoded_target, encoded_target)
    step = QUANTIZATION_STEP_RMSES * target.compute_rmse(y_pred) or 1.0
    mean = target.compute_mean()
    quantized_values = mean + step * ((target.values - mean) / step).round()
    quantized_residual = (target.compute_residuals(y_pred) / step).round()
    return ObfuscatedTarget(target.encode_values(quantized_values), quantized_residual)


def _resample_classes(class_indices: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    # The seed of the fit is saved, so using it would reveal which rows were resampled.
    secret = sha256(class_indices.tobytes())
    secret.update(np.ascontiguousarray(probabilities).data)
    rng = np.random.default_rng(list(secret.digest()))
    row_count = len(probabilities)
    uniforms = rng.random((row_count, 1))
    sampled_classes = np.empty(row_count, np.intp)
    for rows in generate_batches(row_count, 4096):
        cumulative = probabilities[rows].cumsum(1)[:, :-1]
        sampled_classes[rows] = (cumulative < uniforms[rows]).sum(1)
    return np.where(rng.random(row_count) < RESAMPLING_PROBABILITY, sampled_classes, class_indices)
