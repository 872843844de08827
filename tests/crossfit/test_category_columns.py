"""Cross-fitted category columns, against sums computed row by row."""

import numpy as np
import pytest

from fastembed_rf.crossfit.category_columns import build_category_columns
from fastembed_rf.crossfit.folds import assign_folds

CHECKED_ROW_COUNT = 60


@pytest.mark.parametrize("seed", range(20))
def test_row_mean_is_the_smoothed_mean_of_the_other_folds(seed):
    rng = np.random.default_rng(seed)
    row_count = rng.choice([50, 51, 99, 100, 101, 3000])
    cardinality = rng.choice([2, 5, 40, 2000])
    codes = rng.integers(1, cardinality, row_count)
    y = rng.normal(size=(row_count, 1))
    group_ids = rng.integers(0, row_count // rng.choice([1, 7]), row_count)
    fold_indices = assign_folds(group_ids, seed).fold_indices

    columns = build_category_columns(codes, cardinality, fold_indices, y, np.ones(row_count))

    means = columns.mean.training_table[columns.codes[:CHECKED_ROW_COUNT], 0]
    is_same_category = codes == codes[:CHECKED_ROW_COUNT, None]
    is_included = is_same_category & (fold_indices != fold_indices[:CHECKED_ROW_COUNT, None])
    sums = is_included @ y[:, 0]
    row_counts = is_included.sum(1)
    has_rows = row_counts > 0
    assert not means[~has_rows].any()
    smoothing = sums[has_rows] / means[has_rows] - row_counts[has_rows]
    assert (smoothing > 0).all()
    np.testing.assert_allclose(smoothing, smoothing[:1].repeat(len(smoothing)), rtol=1e-6)
