"""Vectors that are close for categories with similar targets and similar other columns.

A network's embedding of a category holds only what the other columns leave unexplained, so two
models of backhoe need not be close in it.
"""

from collections.abc import Hashable, Sequence
from functools import partial
from math import ceil

import numpy as np

from fastembed_rf.common.jit import compile_kernel, get_pointers
from fastembed_rf.common.matrix import Group, GroupedMatrix
from fastembed_rf.common.parallel import (
    generate_batches,
    get_thread_count,
    map_threads,
    single_blas_thread,
)
from fastembed_rf.common.sampling import sample_row_indices
from fastembed_rf.crossfit.target_encoding import (
    compute_smoothed_means,
    compute_variance_ratios,
    compute_weighted_sums,
    estimate_smoothing,
    is_protected,
    quantize_sums,
)
from fastembed_rf.data.dataset import TrainingData
from fastembed_rf.data.schema import ColumnFeature
from fastembed_rf.features.categorical import CategoricalFeature

DESCRIPTOR_AXIS_COUNT = 12  # More principal axes keep more detail, and enlarge the file.
MAX_DESCRIBING_COLUMN_COUNT = 48  # The most important are used. More cost fit time.
# Another categorical column is represented by a random projection with this many dimensions. More
# distinguish its categories better, and cost fit time.
PROJECTION_COLUMN_COUNT = 6
# The minimum variance of the target among the categories, over that of all the other columns. With
# a higher ratio, neighbours are more similar in the target and less in the other columns.
TARGET_VARIANCE_RATIO = 0.3
MAX_AXIS_SAMPLE_ROW_COUNT = 20_000  # More categories steady the principal axes, and cost time.
RANK_SAMPLE_ROW_COUNT = 256  # More rows give a number finer ranks, and cost time.
MIN_TASK_FEATURE_COUNT = 12  # Each thread builds the batches again, which fewer would not repay.
BATCH_ROW_COUNT = 1024  # A larger batch has less call overhead, but exceeds the cache.


def compute_category_descriptors(
    data: TrainingData, ranked_array_names: Sequence[str]
) -> dict[str, np.ndarray]:
    """Return (cardinality, axis_count) by feature. The most important array is ranked first."""
    features = data.schema.get_features(CategoricalFeature)
    if not features:
        return {}
    weights = data.target.weights
    describing_features = _select_describing_features(data, ranked_array_names)
    groups = [*data.map_columns(partial(_standardize_feature, data), describing_features).values()]
    group_indices = np.repeat(np.arange(len(groups)), [group.width for group in groups])
    category_sums, column_squares = _sum_by_category(data, features, GroupedMatrix(groups))
    encoded_target = data.target.encode_values()
    target_squares = float(weights @ (encoded_target**2).sum(1))

    def compute_descriptors(feature: CategoricalFeature) -> np.ndarray:
        codes = data.table[feature.name]
        row_counts = np.bincount(codes, minlength=feature.cardinality)
        sums = compute_weighted_sums(codes, feature.cardinality, encoded_target, weights)
        smoothing = estimate_smoothing(sums, target_squares)
        target_means = compute_smoothed_means(quantize_sums(sums, row_counts), smoothing)
        if feature.part:  # A file omits the descriptors of hashed categories, but hashes no date.
            target_means[is_protected(row_counts)] = 0
        column_means = _compute_column_means(
            category_sums.pop(feature.name), sums[:, 0], column_squares, group_indices
        )
        is_other = np.array([other.column != feature.column for other in describing_features])
        return _project_means(target_means, column_means.compress(is_other[group_indices], axis=1))

    with single_blas_thread:
        descriptors = data.map_columns(compute_descriptors, features)
    return {feature.name: vectors for feature, vectors in descriptors.items()}


def _sum_by_category(
    data: TrainingData, features: Sequence[CategoricalFeature], matrix: GroupedMatrix
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return the weighted sums of `matrix` by feature and code, and of its squares by column."""
    row_count, column_count = matrix.shape
    weights = data.target.weights.astype(np.float32)
    sums = {
        feature.name: np.zeros((feature.cardinality, column_count), np.float32)
        for feature in features
    }

    def sum_features(names: Sequence[str]) -> np.ndarray:
        column_squares = np.zeros(column_count)
        for batch in generate_batches(row_count, BATCH_ROW_COUNT):
            values = matrix.take(batch).dense()
            weighted_values = values * weights[batch, None]
            column_squares += np.einsum("ij,ij->j", weighted_values, values)
            for name in names:
                _add_rows(weighted_values, data.table[name][batch], sums[name])
        return column_squares

    task_count = min(get_thread_count(data.n_jobs), ceil(len(sums) / MIN_TASK_FEATURE_COUNT))
    name_lists = [list(sums)[index::task_count] for index in range(task_count)]
    return sums, map_threads(sum_features, name_lists, data.n_jobs)[0]


@compile_kernel
def _add_rows(values: np.ndarray, codes: np.ndarray, sums: np.ndarray) -> None:
    """Add each row of `values` to the row of `sums` at its code."""
    for row in range(len(codes)):
        source, destination = get_pointers((values[row], sums[codes[row]]))
        for column in range(values.shape[1]):
            destination[column] += source[column]


def _compute_column_means(
    sums: np.ndarray, weights: np.ndarray, column_squares: np.ndarray, group_indices: np.ndarray
) -> np.ndarray:
    """Return the means by category. They shrink to 0 in a group that it does not predict."""
    is_present = weights > 0
    inverse_weights = np.divide(1, weights, out=np.zeros(len(weights)), where=is_present)
    between_squares = np.einsum("i,ij,ij->j", inverse_weights, sums, sums)
    smoothing = compute_variance_ratios(
        weights[is_present],
        np.bincount(group_indices, between_squares),
        np.bincount(group_indices, column_squares),
    )
    return sums / np.add.outer(weights, smoothing[group_indices], dtype=np.float32)


def _project_means(target_means: np.ndarray, column_means: np.ndarray) -> np.ndarray:
    """Return the leading principal components of the means, with the target's scaled up."""
    column_variance = float(np.square(column_means).sum())
    variance_ratio = column_variance / ((target_means**2).sum() or 1)
    target_scale = max(1, TARGET_VARIANCE_RATIO * variance_ratio) ** 0.5
    vectors = np.hstack([target_means * target_scale, column_means], dtype=np.float32)
    axis_count = min(DESCRIPTOR_AXIS_COUNT, vectors.shape[1])
    sample = vectors[sample_row_indices(len(vectors), MAX_AXIS_SAMPLE_ROW_COUNT)]
    if len(sample) < vectors.shape[1]:  # The Gram matrix of the rows is the smaller one.
        sample = sample.astype(float)
        ascending_scores = np.linalg.eigh(sample @ sample.T).eigenvectors
        axes = sample.T @ ascending_scores[:, ::-1][:, :axis_count]
        axes = np.pad(np.linalg.qr(axes).Q, [(0, 0), (0, axis_count - axes.shape[1])])
    else:
        ascending_axes = np.linalg.eigh((sample.T @ sample).astype(float)).eigenvectors
        axes = ascending_axes[:, ::-1][:, :axis_count]
    return vectors @ axes.astype(np.float32)


def _select_describing_features(
    data: TrainingData, ranked_array_names: Sequence[str]
) -> list[ColumnFeature]:
    """Return the most important feature of each column."""
    selected: dict[Hashable, ColumnFeature] = {}
    for name in ranked_array_names:
        feature = data.schema.features_by_array[name]
        if isinstance(feature, ColumnFeature):
            selected.setdefault(feature.column, feature)
    return list(selected.values())[:MAX_DESCRIBING_COLUMN_COUNT]


def _standardize_feature(data: TrainingData, feature: ColumnFeature) -> Group:
    """Return columns with mean 0 and total variance 1 over the rows. Numbers become ranks."""
    codes = data.table[feature.name]
    if feature.cardinality is None:
        sample = np.sort(codes[sample_row_indices(len(codes), RANK_SAMPLE_ROW_COUNT)])
        codes = sample.searchsorted(codes, "left") + sample.searchsorted(codes, "right")
        table = np.arange(2.0 * len(sample) + 1)[:, None]
    else:
        rng = np.random.default_rng(feature.cardinality)
        table = np.linalg.qr(rng.normal(size=(feature.cardinality, PROJECTION_COLUMN_COUNT))).Q
    row_fractions = np.bincount(codes, minlength=len(table)) / len(codes)
    table = table - row_fractions @ table
    scale = (row_fractions @ table**2).sum() ** 0.5
    return Group((table / (scale or 1)).astype(np.float32, order="C"), codes.astype(np.int32))
