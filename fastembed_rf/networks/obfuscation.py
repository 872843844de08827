"""Replacing the embeddings of categories with so few rows that they would reveal the targets."""

from dataclasses import replace

import numpy as np

from fastembed_rf.crossfit.obfuscation import ObfuscatedTarget
from fastembed_rf.crossfit.target_encoding import is_protected
from fastembed_rf.data.schema import Table
from fastembed_rf.data.vocabulary import UNKNOWN_CODE
from fastembed_rf.networks.training import TrainingResult

# For two-row categories, in standard deviations over all such categories. A finer step keeps more
# of the networks' accuracy, and reveals more of a category's mean target.
COMPONENT_STEP_STDS = 1.7
MIN_REGRESSION_CATEGORY_COUNT = 10  # A regression on fewer would reproduce their own embeddings.


def obfuscate_embeddings(
    result: TrainingResult, table: Table, obfuscated_target: ObfuscatedTarget
) -> TrainingResult:
    """Replace each protected category's embeddings by a linear function of a quantized summary.

    A replacement depends on all the category's rows, so it is not out of fold for any of them.
    """
    networks = replace(result.networks, parameters=result.networks.parameters.copy())
    residual_columns = obfuscated_target.quantized_residual.T
    for name, matrices in networks.get_embedding_matrices().items():
        training_counts = result.training_counts[name]
        cardinality = matrices.shape[1]
        row_counts = np.bincount(table[name], minlength=cardinality)
        summaries = np.column_stack(
            [np.bincount(table[name], column, cardinality) for column in residual_columns]
        )
        for row_count in np.unique(row_counts[is_protected(row_counts) & (row_counts > 0)]):
            if row_count > 1 and not networks.loss.class_count:
                # Each row's residual is from a network trained on the other row, so they cancel.
                codes = np.flatnonzero(row_counts == row_count)
                summaries[codes, 0] = _quantize_leading_component(matrices, training_counts, codes)
            for matrix, counts in zip(matrices, training_counts):
                codes = np.flatnonzero((row_counts == row_count) & (counts > 0))
                offsets = matrix[codes] - matrix[UNKNOWN_CODE]
                matrix[codes] = matrix[UNKNOWN_CODE] + _predict_ridge(summaries[codes], offsets)
    return result._replace(networks=networks)


def _quantize_leading_component(
    matrices: np.ndarray, training_counts: np.ndarray, codes: np.ndarray
) -> np.ndarray:
    """Return each code's score on the first principal axis of all its embeddings, in steps."""
    offsets = (matrices[:, codes] - matrices[:, :1]) * (training_counts[:, codes, None] > 0)
    offsets = np.hstack(offsets).astype(float)
    offsets -= offsets.mean(0)
    scores = offsets @ np.linalg.eigh(offsets.T @ offsets).eigenvectors[:, -1]
    return (scores / (COMPONENT_STEP_STDS * scores.std() or 1.0)).round()


def _predict_ridge(inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Return the fitted values of a ridge regression, or zeros if it has too few categories."""
    if len(inputs) < MIN_REGRESSION_CATEGORY_COUNT:
        return np.zeros(outputs.shape)
    design = np.c_[np.ones(len(inputs)), inputs]
    # Without the penalty, the only category in a quantization step would get its own embedding.
    gram = design.T @ design + 4 * np.diag((design**2).max(0, initial=1))
    return design @ np.linalg.solve(gram, design.T @ outputs)
