"""The columns of a cross-fitted embedding: stable network axes, row counts and co-occurrence."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from fastembed_rf import EmbeddingEncoder, FastRandomForestRegressor
from fastembed_rf.crossfit.alignment import AlignedEmbeddings
from fastembed_rf.estimators.encoder_cooccurrence import (
    MIN_IDENTIFIED_ROW_COUNT,
    fit_cooccurrence_embeddings,
)
from fastembed_rf.estimators.encoder_training import MAX_FOLD_VARIANCE_RATIO, count_stable_axes
from tests.support import compute_rmse


def fit_cooccurrence(**codes):
    cardinalities = {name: values.max() + 1 for name, values in codes.items()}
    return fit_cooccurrence_embeddings(codes, cardinalities, 4, np.random.default_rng(0))


def make_aligned_embeddings(fold_variance_ratios):
    """Return two networks' axes for two categories, each axis with variance 1 between them."""
    mean = np.array([[-1.0], [1.0]]).repeat(len(fold_variance_ratios), axis=1)
    offsets = np.sqrt(np.array(fold_variance_ratios) / 2)
    return AlignedEmbeddings(np.stack([mean - offsets, mean + offsets]), mean)


@pytest.mark.parametrize(
    ("threshold_multiples", "row_count", "expected_count"),
    [([0, 0.99], 3, 2), ([0, 1.01], 3, 1), ([1.01, 0], 3, 0), ([0, 0], 2, 0)],
)
def test_stable_axes_end_at_the_first_unstable_axis(threshold_multiples, row_count, expected_count):
    aligned = make_aligned_embeddings(MAX_FOLD_VARIANCE_RATIO * np.array(threshold_multiples))
    assert count_stable_axes(aligned, np.full((2, 1), row_count)) == expected_count


def test_categories_that_cooccur_with_the_same_category_get_the_same_embedding():
    shops = np.arange(12).repeat(5)
    vectors = fit_cooccurrence(shop=shops, region=shops % 3)["shop"]
    regions = np.arange(12) % 3
    np.testing.assert_array_equal(cdist(vectors, vectors) < 1e-4, regions[:, None] == regions)


@pytest.mark.parametrize(("row_count", "is_protected"), [(2, True), (3, False)])
def test_protected_category_gets_no_cooccurrence_embedding(row_count, is_protected):
    shops = np.arange(4).repeat([row_count, 10, 10, 10])
    vectors = fit_cooccurrence(shop=shops, region=shops % 2)["shop"]
    assert (vectors[0] == 0).all() == is_protected


@pytest.mark.parametrize(
    ("row_count", "expected_count"),
    [(MIN_IDENTIFIED_ROW_COUNT - 1, 1), (MIN_IDENTIFIED_ROW_COUNT, 8)],
)
def test_only_frequent_categories_of_a_single_feature_are_identified(row_count, expected_count):
    vectors = fit_cooccurrence(shop=np.arange(8).repeat(row_count))["shop"]
    assert len(np.unique(vectors, axis=0)) == expected_count


def test_count_and_cooccurrence_columns_are_independent_of_the_target():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"shop": rng.integers(0, 60, 3000), "region": rng.integers(0, 4, 3000)})

    def get_trailing_columns(y):
        encoder = EmbeddingEncoder("regression", epochs=1, random_state=0)
        vectors = encoder.fit_transform(X, y).filter(like="shop")
        return vectors.loc[:, vectors.any()].to_numpy()[:, -13:]

    columns = get_trailing_columns(rng.normal(size=3000))
    np.testing.assert_array_equal(columns, get_trailing_columns(rng.normal(size=3000)))
    row_counts = X.groupby("shop")["shop"].transform("size")
    np.testing.assert_allclose(columns[:, 0], 0.01 * np.log(row_counts), rtol=1e-5)


@pytest.mark.parametrize(("cv", "has_zero_columns"), [(5, True), (None, False)])
def test_only_cross_fitting_drops_unstable_axes(cv, has_zero_columns):
    y = np.random.default_rng(0).normal(size=600)
    encoder = EmbeddingEncoder("regression", epochs=1, cv=cv, random_state=0)
    vectors = encoder.fit_transform(np.arange(600)[:, None] % 100, y)
    assert (vectors == 0).all(axis=0).any() == has_zero_columns


def test_downstream_forest_learns_an_interaction_without_a_main_effect():
    """In this synthetic table every shop has mean 0, so only its identity predicts the target."""
    rng = np.random.default_rng(0)
    shops = rng.integers(0, 60, (8000, 1))
    promotions = rng.choice([-1, 1], 8000)
    y = rng.choice([-1, 1], 60)[shops[:, 0]] * promotions + 0.1 * rng.normal(size=8000)
    encoder = EmbeddingEncoder("regression", random_state=0)
    X_train = np.c_[encoder.fit_transform(shops[:6000], y[:6000]), promotions[:6000]]
    X_test = np.c_[encoder.transform(shops[6000:]), promotions[6000:]]
    forest = FastRandomForestRegressor(20, max_features=0.5, min_samples_leaf=5, random_state=0)
    error = compute_rmse(forest.fit(X_train, y[:6000]).predict(X_test), y[6000:])
    assert error < 0.25
