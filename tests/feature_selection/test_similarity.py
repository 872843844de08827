"""Similarity of columns whose relation is known by construction."""

import numpy as np
import pytest
from scipy.stats import spearmanr

from fastembed_rf.feature_selection.similarity import compute_similarity


def test_numeric_similarity_is_the_absolute_rank_correlation():
    x, noise = np.random.default_rng(0).normal(size=(2, 500))
    similarity = compute_similarity([x, noise - x], [False, False])
    assert similarity[0, 1] == pytest.approx(-spearmanr(x, noise - x).statistic, abs=1e-4)


@pytest.mark.parametrize("column_count", [3, 20])  # without and with screening
def test_only_relabeled_categories_are_similar(column_count):
    rng = np.random.default_rng(0)
    columns = rng.integers(0, 30, (column_count, 2000))
    columns[-1] = rng.permutation(30)[columns[0]]
    expected = np.eye(column_count)
    expected[[0, -1], [-1, 0]] = 1
    similarity = compute_similarity(list(columns), [True] * column_count)
    np.testing.assert_allclose(similarity, expected, atol=0.05)


def test_constant_columns_are_similar_to_no_other():
    similarity = compute_similarity([np.ones(50), np.ones(50), np.arange(50)], [False] * 3)
    np.testing.assert_array_equal(similarity, np.eye(3))
