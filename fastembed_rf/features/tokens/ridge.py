"""Ridge regression on TF-IDF vectors, fitted for all folds at once."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastembed_rf.crossfit.scorer import ValidationScorer
from fastembed_rf.crossfit.target_encoding import compute_smoothed_means
from fastembed_rf.features.tokens.sparse import CsrMatrix
from fastembed_rf.features.tokens.tfidf import TfidfLinearModel

L2_PENALTY = 0.3  # For rows of norm 1. Early stopping provides the rest of the regularisation.
MAX_ITERATION_COUNT = 30  # More iterations fit rarer tokens, and cost time.
EARLY_STOPPING_ROUNDS = 3  # Fewer would stop on a plateau.
MIN_GAIN_FRACTION = 0.001  # Of the out-of-fold squared error, over those rounds.
MIN_Z_SCORE = 3  # A lower one would accept the tokens of ids, which predict nothing.


class CrossFittedModel(NamedTuple):
    """A model of all samples, and each sample's scores from a model without its fold."""

    model: TfidfLinearModel
    scores: np.ndarray  # (sample_count, output_width)
    is_significant: bool  # whether `scores` agree with the targets beyond chance


def cross_fit_model(
    model: TfidfLinearModel,
    matrix: CsrMatrix,
    target_sums: np.ndarray,
    weights: np.ndarray,
    fold_indices: np.ndarray,
) -> CrossFittedModel:
    """Fit the weights of `model` to the means of `target_sums`, from `compute_weighted_sums`.

    There is no intercept, so a sample with no known token scores 0. That is the mean of a centred
    target over the rows, which may differ from its mean over the samples.
    """
    y_true = compute_smoothed_means(target_sums, 1e-300)
    coefficients, scores = _solve_ridge(matrix, y_true, weights, fold_indices)
    scorer = ValidationScorer(y_true, weights)
    is_significant = scorer.is_predictive(scores, MIN_Z_SCORE, center=True)
    model = replace(model, weights=coefficients.astype(np.float16))
    return CrossFittedModel(model, scores, is_significant)


def _solve_ridge(
    matrix: CsrMatrix, y_true: np.ndarray, weights: np.ndarray, fold_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients from all samples, and the out-of-fold scores.

    Conjugate gradients solve one system without each fold, and a last one with all folds. They stop
    when the out-of-fold error no longer falls.
    """
    sample_count, output_width = y_true.shape
    sample_indices = np.arange(sample_count)
    system_count = int(fold_indices.max()) + 2
    is_training = fold_indices[:, None] != np.arange(system_count)
    system_weights = (weights[:, None] * is_training).astype(np.float32)[..., None]

    def multiply_transposed(values: np.ndarray) -> np.ndarray:
        weighted_values = np.ascontiguousarray(system_weights * values)
        return matrix.multiply_transposed(weighted_values.reshape(sample_count, -1))

    residuals = multiply_transposed(y_true.astype(np.float32)[:, None])
    coefficients = np.zeros_like(residuals)
    direction = residuals.copy()
    squared_norms = _compute_column_products(residuals, residuals)
    scores = np.zeros(y_true.shape, np.float32)
    scorer = ValidationScorer(y_true, weights)
    errors = [scorer.compute_squared_error()]
    for _ in range(MAX_ITERATION_COUNT):
        score_changes = matrix.multiply_dense(direction)
        score_changes = score_changes.reshape(sample_count, system_count, output_width)
        hessian_product = multiply_transposed(score_changes)
        hessian_product += L2_PENALTY * direction
        step_sizes = squared_norms / _compute_column_products(direction, hessian_product)
        coefficients += step_sizes * direction
        residuals -= step_sizes * hessian_product
        sample_step_sizes = step_sizes.reshape(system_count, output_width)[fold_indices]
        scores += sample_step_sizes * score_changes[sample_indices, fold_indices]
        errors.append(scorer.compute_squared_error(scores))
        if len(errors) > EARLY_STOPPING_ROUNDS:
            earlier_error = errors[-1 - EARLY_STOPPING_ROUNDS]
            if errors[-1] > (1 - MIN_GAIN_FRACTION) * earlier_error:
                break
        previous_squared_norms = squared_norms
        squared_norms = _compute_column_products(residuals, residuals)
        direction *= squared_norms / previous_squared_norms
        direction += residuals
    return coefficients[:, -output_width:], scores


def _compute_column_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the inner products of corresponding columns, offset so that they can be divisors."""
    return np.einsum("ij,ij->j", left, right) + np.float32(1e-20)
