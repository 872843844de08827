"""Cross-fitted target encoding: each category's mean target, smoothed towards the overall mean."""

from typing import NamedTuple

import numpy as np

from fastembed_rf.common.jit import compile_kernel
from fastembed_rf.data.schema import MIN_PLAINTEXT_ROW_COUNT
from fastembed_rf.data.vocabulary import UNKNOWN_CODE

# The resolution of a saved sum of targets, in standard deviations. A finer one reveals more.
SUM_STEP_STDS = 1 / 32
# The range of the estimated smoothing. A wider one lets a noisy estimate overfit or erase means.
MIN_SMOOTHING_ROW_COUNT = 0.3
MAX_SMOOTHING_ROW_COUNT = 100.0


class CategoryFoldIndex(NamedTuple):
    """An entry for each (category, fold) pair that occurs in the training rows.

    Entry 0 is shared by the unknown category and by every category that occurs in only one fold.
    """

    codes: np.ndarray  # each row's entry
    categories: np.ndarray  # each entry's category code
    folds: np.ndarray  # each entry's fold index


def build_category_fold_index(codes: np.ndarray, fold_indices: np.ndarray) -> CategoryFoldIndex:
    fold_count = int(fold_indices.max()) + 1
    keys = codes.astype(np.int64) * fold_count + fold_indices
    key_counts = np.bincount(keys, minlength=(int(codes.max()) + 1) * fold_count)
    has_entry = key_counts.reshape(-1, fold_count) > 0
    has_entry[has_entry.sum(1) < 2] = False
    has_entry[UNKNOWN_CODE] = False
    entry_by_key = np.where(has_entry.ravel(), has_entry.cumsum(dtype=np.int32), np.int32(0))
    categories, folds = np.nonzero(has_entry)
    return CategoryFoldIndex(entry_by_key[keys], np.append(0, categories), np.append(0, folds))


def compute_weighted_sums(
    codes: np.ndarray, cardinality: int, values: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return, for each code, the total weight and then the weighted sum of each column of `values`.

    The result has at least `cardinality` rows.
    """
    codes = np.require(codes, np.int32, ["C", "W"])
    sums = np.zeros((max(cardinality, codes.max(initial=-1) + 1), 1 + values.shape[1]))
    _accumulate_weighted_rows(
        codes,
        np.require(values, float, ["C", "W"]),
        np.require(weights, float, ["C", "W"]),
        sums,
    )
    return sums


@compile_kernel
def _accumulate_weighted_rows(
    codes: np.ndarray, values: np.ndarray, weights: np.ndarray, sums: np.ndarray
) -> None:
    for row in range(len(codes)):
        sums[codes[row], 0] += weights[row]
    for column in range(values.shape[1]):
        for row in range(len(codes)):
            sums[codes[row], 1 + column] += weights[row] * values[row, column]


def compute_smoothed_means(sums: np.ndarray, smoothing: float) -> np.ndarray:
    """Return the means of `compute_weighted_sums`, with `smoothing` additional rows of zeros."""
    return sums[:, 1:] / (sums[:, :1] + smoothing)


def quantize_sums(
    sums: np.ndarray, row_counts: np.ndarray, step: float | np.ndarray = SUM_STEP_STDS
) -> np.ndarray:
    """Round each weighted sum to a multiple of `step` times the mean weight of its rows.

    Two exact sums whose rows differ by one row would reveal that row's target.
    """
    steps = (step * sums[:, 0] / np.maximum(row_counts, 1))[:, None]
    multiples = np.divide(sums[:, 1:], steps, out=np.zeros_like(sums[:, 1:]), where=steps > 0)
    return np.c_[sums[:, 0], steps * multiples.round()]


def fit_target_encoding(
    index: CategoryFoldIndex,
    codes: np.ndarray,
    cardinality: int,
    encoded_target: np.ndarray,
    weights: np.ndarray,
    obfuscated_target: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return smoothed means by entry of `index`, without the entry's fold, and by category.

    Means that a model saves need `obfuscated_target`, which replaces `encoded_target` in the mean
    of a protected category. All sums are then quantized, since split thresholds expose the means
    by entry.
    """
    entry_count = len(index.categories)
    entry_sums = compute_weighted_sums(index.codes, entry_count, encoded_target, weights)
    category_sums = compute_weighted_sums(codes, cardinality, encoded_target, weights)
    smoothing = estimate_smoothing(category_sums, float(weights @ (encoded_target**2).sum(1)))
    out_of_fold_sums = category_sums[index.categories] - entry_sums
    out_of_fold_sums[UNKNOWN_CODE] = 0
    if obfuscated_target is not None:
        row_counts = np.bincount(codes, minlength=cardinality)
        entry_row_counts = np.bincount(index.codes, minlength=entry_count)
        out_of_fold_row_counts = row_counts[index.categories] - entry_row_counts
        out_of_fold_sums = quantize_sums(out_of_fold_sums, out_of_fold_row_counts)
        category_sums = np.where(
            is_protected(row_counts)[:, None],
            compute_weighted_sums(codes, cardinality, obfuscated_target, weights),
            quantize_sums(category_sums, row_counts),
        )
    return (
        compute_smoothed_means(out_of_fold_sums, smoothing),
        compute_smoothed_means(category_sums, smoothing),
    )


def compute_out_of_fold_means(
    codes: np.ndarray, fold_indices: np.ndarray, encoded_target: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return, for each row, its category's smoothed means in the other folds."""
    index = build_category_fold_index(codes, fold_indices)
    entry_means, _ = fit_target_encoding(index, codes, codes.max() + 1, encoded_target, weights)
    return entry_means[index.codes]


def is_protected(row_counts: np.ndarray) -> np.ndarray:
    """Return whether a mean over each of `row_counts` rows may be saved only when obfuscated."""
    return row_counts < MIN_PLAINTEXT_ROW_COUNT


def find_singleton_rows(codes: np.ndarray) -> np.ndarray:
    """Return the indices of the rows whose category occurs in no other row."""
    return np.flatnonzero(np.bincount(codes)[codes] == 1)


def estimate_smoothing(category_sums: np.ndarray, total_sum_of_squares: float) -> float:
    """Return the weight of the overall mean: variance within categories over variance between.

    Both are the one-way ANOVA estimates for a target of mean 0.
    """
    sums = category_sums[category_sums[:, 0] > 0]
    between_sum_of_squares = ((sums[:, 1:] ** 2).sum(1) / sums[:, 0]).sum()
    return float(compute_variance_ratios(sums[:, 0], between_sum_of_squares, total_sum_of_squares))


def compute_variance_ratios(
    weights: np.ndarray,
    between_sum_of_squares: np.ndarray,
    total_sum_of_squares: np.ndarray | float,
) -> np.ndarray:
    """Return `estimate_smoothing` for each sum of squares. `weights` are positive, by category."""
    category_count = len(weights)
    total_weight = weights.sum()
    if category_count < 2 or total_weight - category_count < 1:
        return np.full(np.shape(between_sum_of_squares), MAX_SMOOTHING_ROW_COUNT)
    within_sum_of_squares = total_sum_of_squares - between_sum_of_squares
    within_variance = within_sum_of_squares / (total_weight - category_count)
    effective_weight = max(total_weight - (weights**2).sum() / total_weight, 1e-12)
    excess_sum_of_squares = between_sum_of_squares - (category_count - 1) * within_variance
    between_variance = np.maximum(excess_sum_of_squares / effective_weight, 1e-12)
    smoothing = within_variance / between_variance
    return np.clip(smoothing, MIN_SMOOTHING_ROW_COUNT, MAX_SMOOTHING_ROW_COUNT)
