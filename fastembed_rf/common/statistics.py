"""Association tests and forward selection, on plain arrays."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastembed_rf.common.sampling import sample_row_indices

# Octiles, and two more edges in each tail. More bins find finer effects, with less power.
BIN_EDGE_LEVELS = np.array([0.001, 0.01, *np.linspace(0, 1, 9)[1:-1], 0.99, 0.999])
MAX_QUANTILE_ROW_COUNT = 20_000  # More rows refine the bin edges, and cost a longer sort.
MIN_EFFECT_Z_SCORE = 5  # For categories to differ. A lower one mistakes noise for effects.
MIN_ORDER_Z_SCORE = 2.5  # For effects to follow the codes. A higher one misses weak slopes.
ORDER_SEGMENT_COUNT = 6  # More segments detect faster oscillations, with less power.
LOWEST_CODE_COUNT = 3  # The unknown code, a placeholder such as -1, and zero.
MAX_LOWEST_CODE_FRACTION = 0.2  # Above it, the column is an amount that is often zero.


class Association(NamedTuple):
    """How much the means by code explain of each response. Both arrays are (response_count,)."""

    explained_sum_of_squares: np.ndarray  # less its expectation under independence
    z_scores: np.ndarray  # the same, in standard errors


def assign_quantile_bins(values: np.ndarray) -> np.ndarray:
    """Return a bin code for each value. The tails and any frequent value get their own bins."""
    sample = values[sample_row_indices(len(values), MAX_QUANTILE_ROW_COUNT)]
    edges = np.unique(np.quantile(sample, BIN_EDGE_LEVELS, method="lower"))
    return edges.searchsorted(values, "left") + edges.searchsorted(values, "right")


def compute_association(
    codes: np.ndarray,
    responses: np.ndarray,
    weights: np.ndarray,
    has_frequency_weights: bool = False,
) -> Association:
    """Test whether rows that share a code agree in `responses`, (row_count, response_count).

    The responses have mean 0 under the null hypothesis. The statistic sums the weighted products
    of different observations; with `has_frequency_weights`, a row is `weights` observations.
    """
    event_weights = np.ones(len(weights)) if has_frequency_weights else weights
    squared_weights = weights * event_weights
    total_weights = np.bincount(codes, weights).clip(1e-100)
    explained = np.empty(responses.shape[1])
    for index, response in enumerate(responses.T):
        products = np.bincount(codes, weights * response) ** 2
        products -= np.bincount(codes, squared_weights * response**2)
        explained[index] = (products / total_weights).sum()
    pair_weights = np.bincount(codes, squared_weights) ** 2
    pair_weights -= np.bincount(codes, squared_weights * event_weights**2)
    variances = np.average(responses**2, axis=0, weights=squared_weights)
    standard_errors = variances * np.sqrt(2 * (pair_weights.clip(0) / total_weights**2).sum())
    z_scores = explained / np.where(standard_errors > 0, standard_errors, np.inf)
    return Association(explained, z_scores)


def has_unordered_effects(
    codes: np.ndarray,
    responses: np.ndarray,
    weights: np.ndarray,
    has_frequency_weights: bool = False,
    min_explained_fraction: float = 0,
) -> bool:
    """Return whether the categories differ in `responses`, independently of their codes' order.

    They must explain `min_explained_fraction` of some response's sum of squares. An amount that
    is often zero does not qualify.
    """
    explained, z_scores = compute_association(codes, responses, weights, has_frequency_weights)
    is_large = explained > min_explained_fraction * (weights @ responses**2)
    if not ((z_scores > MIN_EFFECT_Z_SCORE) & is_large).any():
        return False
    total_weights = np.bincount(codes, weights)
    if total_weights[:LOWEST_CODE_COUNT].max() > MAX_LOWEST_CODE_FRACTION * total_weights.sum():
        return False
    sums = np.column_stack([np.bincount(codes, weights * response) for response in responses.T])
    is_present = total_weights > 0
    means = sums[is_present] / total_weights[is_present, None]
    return _compute_order_z_score(means - means.mean(0)) < MIN_ORDER_Z_SCORE


def _compute_order_z_score(means: np.ndarray) -> float:
    """Return the largest z-score for agreement among adjacent rows or within segments of rows."""
    category_count = len(means)
    products = means[1:] * means[:-1]
    adjacent_z_scores = products.sum(0) / np.linalg.norm(products, axis=0).clip(1e-300)
    segments = np.arange(category_count) * ORDER_SEGMENT_COUNT // category_count
    segment_z_scores = compute_association(segments, means, np.ones(category_count)).z_scores
    return float(max(*adjacent_z_scores, *segment_z_scores))


class ForwardStep(NamedTuple):
    """The least-squares fit on the base terms and the terms selected so far."""

    selected_indices: list[int]
    coefficients: np.ndarray  # of the base terms, then of the selected terms
    residual_sum_of_squares: float
    # By candidate, after the fitted terms are projected out of it. Adding a candidate lowers the
    # residual sum of squares by residual_products**2 / squared_norms.
    residual_products: np.ndarray
    squared_norms: np.ndarray


def select_forward_terms(
    base_terms: np.ndarray,
    candidate_terms: np.ndarray,
    y_true: np.ndarray,
    select_next_term: Callable[[ForwardStep], int | None],
    max_term_count: int,
) -> ForwardStep:
    """Add columns of `candidate_terms` to a regression of `y_true` on `base_terms`, one by one.

    `select_next_term` returns the next candidate's index, or None to stop. For a weighted fit,
    multiply all three arrays by the square roots of the weights. Returns the last step.
    """
    right_hand_sides = np.c_[y_true, candidate_terms]
    selected_indices: list[int] = []
    while True:
        design_matrix = np.c_[base_terms, candidate_terms[:, selected_indices]]
        solution = np.linalg.lstsq(design_matrix, right_hand_sides)[0]
        residuals, orthogonal_terms = np.hsplit(right_hand_sides - design_matrix @ solution, [1])
        step = ForwardStep(
            selected_indices=selected_indices,
            coefficients=solution[:, 0],
            residual_sum_of_squares=(residuals**2).sum(),
            residual_products=(residuals * orthogonal_terms).sum(0),
            squared_norms=(orthogonal_terms**2).sum(0),
        )
        index = select_next_term(step) if len(selected_indices) < max_term_count else None
        if index is None:
            return step
        selected_indices = [*selected_indices, index]


def compress_rows(matrix: np.ndarray, ridge: float) -> np.ndarray:
    """Return a square matrix with the Gram matrix of `matrix`, plus `ridge` on its diagonal.

    Least squares depends only on the Gram matrix, so a tall problem is read only once. `ridge`
    must exceed the rounding error, which would otherwise give a collinear column a direction.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(matrix.T @ matrix)
    return np.sqrt(eigenvalues.clip(0) + ridge)[:, None] * eigenvectors.T
