"""Out-of-fold category means on a table that is small enough to compute by hand."""

import numpy as np

from fastembed_rf.crossfit.target_encoding import compute_out_of_fold_means


def test_row_mean_uses_only_the_other_folds():
    codes = np.array([1, 1, 1, 2, 2, 3])
    fold_indices = np.array([0, 0, 1, 0, 1, 1])
    targets = np.c_[[1.0, 2, 4, -3, -5, 1]]
    other_fold_counts = np.array([1, 1, 2, 1, 1, 0])
    other_fold_sums = np.array([4, 4, 3, -5, -3, 0])
    means = compute_out_of_fold_means(codes, fold_indices, targets, np.ones(6))[:, 0]
    smoothing = other_fold_sums[0] / means[0] - other_fold_counts[0]
    np.testing.assert_allclose(means * (other_fold_counts + smoothing), other_fold_sums)
