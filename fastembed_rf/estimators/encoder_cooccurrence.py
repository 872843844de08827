"""Embeddings of categories from the other categories in their rows, independent of the target.

They are the same in every fold, so a downstream tree can use them to identify and group categories.
"""

import numpy as np
from scipy.sparse import csc_array

from fastembed_rf.crossfit.target_encoding import is_protected

# The size of the random projection. A larger one approximates the co-occurrence counts better, and
# costs memory for each row.
_PROJECTION_COLUMN_COUNT = 32
# A random vector is scaled by its category's row count to this power, so that the most frequent
# categories do not dominate the principal axes. A lower exponent amplifies the noise of rare ones.
_FREQUENCY_EXPONENT = -0.25
_FREQUENCY_SMOOTHING_ROW_COUNT = 5  # A higher value reduces the scale of the rarest categories.
# From this row count, a category's embedding includes its own random vector, which identifies it.
# A lower value lets trees overfit the identities of rare categories.
MIN_IDENTIFIED_ROW_COUNT = 30
_MIN_AXIS_VARIANCE = 1e-10  # An axis with less variance is float32 rounding error.


def fit_cooccurrence_embeddings(
    codes: dict[str, np.ndarray],
    cardinalities: dict[str, int],
    axis_count: int,
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Return each feature's matrix, of shape (cardinality, axis_count).

    Each category gets a random vector, and each row the sum of its categories' vectors. The result
    is the principal components of each category's mean row. A protected category gets zeros.
    """
    random_vectors = {}
    row_counts = {}
    row_count = len(next(iter(codes.values())))
    row_vectors = np.zeros((row_count, _PROJECTION_COLUMN_COUNT), np.float32)
    for name, cardinality in cardinalities.items():
        row_counts[name] = np.bincount(codes[name], minlength=cardinality)[:, None]
        scales = (row_counts[name] + _FREQUENCY_SMOOTHING_ROW_COUNT) ** _FREQUENCY_EXPONENT
        normals = rng.normal(size=(cardinality, _PROJECTION_COLUMN_COUNT))
        random_vectors[name] = (scales * normals).astype(np.float32)
        row_vectors += random_vectors[name][codes[name]]

    embeddings = {}
    for name, counts in row_counts.items():
        one_hot = csc_array(
            (np.ones(row_count, np.float32), codes[name], np.arange(row_count + 1)),
            shape=(len(counts), row_count),
        )
        means = one_hot @ row_vectors / np.maximum(counts, 1)
        means -= random_vectors[name] * (counts < MIN_IDENTIFIED_ROW_COUNT)
        weights = np.where(is_protected(counts), 0, counts)
        embeddings[name] = _compute_principal_components(means, weights, axis_count)
    return embeddings


def _compute_principal_components(
    vectors: np.ndarray, weights: np.ndarray, axis_count: int
) -> np.ndarray:
    """Return weighted PCA scores, scaled so that the first has variance 1. Weight 0 gives zeros."""
    frequencies = weights / max(weights.sum(), 1)
    centered = (vectors - frequencies.T @ vectors) * (weights > 0)
    eigenvalues, eigenvectors = np.linalg.eigh(centered.T @ (frequencies * centered))
    axes = (eigenvectors * (eigenvalues > _MIN_AXIS_VARIANCE))[:, ::-1][:, :axis_count]
    return (centered @ axes / max(eigenvalues[-1], _MIN_AXIS_VARIANCE) ** 0.5).astype(np.float32)
