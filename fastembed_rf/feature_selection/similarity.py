"""Pairwise similarity of numeric and categorical columns."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from fastembed_rf.common.sampling import sample_row_indices

MAX_SAMPLE_ROW_COUNT = 20_000  # More rows refine the estimates, and cost time for every pair.
MAX_DISTINCT_FRACTION = 0.8  # Above it, too few values repeat for an entropy to be informative.
MAX_EXHAUSTIVE_COLUMN_COUNT = 16  # Beyond this, screening the pairs is faster than measuring all.
SCREENING_ROW_PAIR_COUNT = 200  # More pairs of rows make the screening surer, and slower.
MIN_SCREENING_AGREEMENT_FRACTION = 0.75  # A lower one measures more pairs of columns.


def compute_similarity(columns: Sequence[np.ndarray], is_categorical: Sequence[bool]) -> np.ndarray:
    """Return a symmetric matrix with values in [0, 1]: the larger of two measures.

    Numeric columns are compared by the absolute Spearman correlation, so x and -x are similar.
    Columns whose values repeat are also compared by Theil's U, the fraction of one's entropy that
    the other explains, in its weaker direction and adjusted for chance. That finds equivalent
    columns whose codes are in unrelated orders. A constant column is similar to no other.
    """
    row_indices = sample_row_indices(len(columns[0]), MAX_SAMPLE_ROW_COUNT)
    samples = [column[row_indices] for column in columns]
    column_codes = [pd.factorize(sample)[0] for sample in samples]
    similarity = np.zeros((len(columns), len(columns)))

    # The order of a binary category does not affect the absolute correlation.
    ordinal_indices = [
        index
        for index, codes in enumerate(column_codes)
        if not is_categorical[index] or codes.max() == 1
    ]
    if ordinal_indices:
        correlations = _compute_rank_correlations([samples[index] for index in ordinal_indices])
        similarity[np.ix_(ordinal_indices, ordinal_indices)] = np.abs(correlations)

    repeating_indices = [
        index
        for index, codes in enumerate(column_codes)
        if 1 < codes.max() < MAX_DISTINCT_FRACTION * len(codes)
    ]
    if repeating_indices:
        block = np.ix_(repeating_indices, repeating_indices)
        theils_u = _compute_theils_u([column_codes[index] for index in repeating_indices])
        similarity[block] = np.maximum(similarity[block], theils_u)
    np.fill_diagonal(similarity, 1)
    return np.maximum(similarity, similarity.T).round(5).clip(0, 1)


def _compute_rank_correlations(columns: list[np.ndarray]) -> np.ndarray:
    mean_rank = (len(columns[0]) + 1) / 2
    ranks = np.array([rankdata(column) - mean_rank for column in columns], np.float32)
    ranks /= np.linalg.norm(ranks, axis=1, keepdims=True).clip(1e-9)
    return ranks @ ranks.T


def _compute_theils_u(column_codes: list[np.ndarray]) -> np.ndarray:
    """Return an upper triangular matrix, with 0 for the pairs that the screening rejects."""
    entropies = [_compute_entropy(codes) for codes in column_codes]
    permutation = np.random.default_rng(0).permutation(len(column_codes[0]))
    theils_u = np.zeros((len(column_codes), len(column_codes)))
    for left, right in _screen_pairs(column_codes, permutation):
        right_codes = column_codes[right]
        left_keys = column_codes[left] * (right_codes.max() + 1)
        joint_entropy = _compute_entropy(left_keys + right_codes)
        null_entropy = _compute_entropy(left_keys + right_codes[permutation])
        min_entropy = min(entropies[left], entropies[right])
        entropy_range = max(null_entropy - min_entropy, 1e-9)
        theils_u[left, right] = 1 - (joint_entropy - min_entropy) / entropy_range
    return theils_u


def _screen_pairs(column_codes: list[np.ndarray], permutation: np.ndarray) -> np.ndarray:
    """Return the pairs of columns in which rows that are equal in one are mostly equal in both."""
    is_plausible = np.ones((len(column_codes), len(column_codes)), bool)
    if len(column_codes) > MAX_EXHAUSTIVE_COLUMN_COUNT:
        matrix = np.column_stack(column_codes)
        for index, codes in enumerate(column_codes):
            order = permutation[np.argsort(codes[permutation], kind="stable")]
            tie_indices = np.flatnonzero(np.diff(codes[order]) == 0)
            tie_indices = tie_indices[:: len(tie_indices) // SCREENING_ROW_PAIR_COUNT + 1]
            is_equal = matrix[order[tie_indices]] == matrix[order[tie_indices + 1]]
            is_plausible[index] = is_equal.mean(0) > MIN_SCREENING_AGREEMENT_FRACTION
    return np.argwhere(np.triu(is_plausible & is_plausible.T, 1))


def _compute_entropy(codes: np.ndarray) -> float:
    if codes.max() < len(codes):
        counts = np.bincount(codes)
        counts = counts[counts > 0]
    else:
        _, counts = np.unique(codes.astype(np.int32), return_counts=True)
    probabilities = counts / len(codes)
    return float(-(probabilities * np.log(probabilities)).sum())
