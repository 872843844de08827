"""The validation scorer and its proxy forests, on inputs with known results."""

import numpy as np
import pandas as pd
import pytest

from fastembed_rf.crossfit.scorer import ValidationScorer
from fastembed_rf.crossfit.subset_scorer import build_subset_scorer, compute_proxy_residuals
from fastembed_rf.data.target import Target, build_class_target
from fastembed_rf.training.prepare import prepare_training_data


def build_constant_scorer(row_count):
    return ValidationScorer(np.ones((row_count, 1)), np.ones(row_count))


def test_squared_error_and_agreement_are_weighted():
    scorer = ValidationScorer(np.array([[1.0, 2.0], [3.0, 0.0]]), np.array([1.0, 3.0]))
    y_pred = np.ones((2, 2))
    assert scorer.compute_squared_error() == 5 + 3 * 9
    assert scorer.compute_squared_error(y_pred) == 1 + 3 * 5
    assert scorer.compute_agreement(y_pred) == 1.5


@pytest.mark.parametrize(("squared_error", "expected"), [(89, True), (91, False)])
def test_improvement_needs_the_minimum_gain(squared_error, expected):
    assert build_constant_scorer(100).is_improvement(squared_error, 0.1) == expected


@pytest.mark.parametrize(("row_count", "expected"), [(8, False), (10, True)])
def test_z_score_of_equal_terms_is_the_root_of_their_count(row_count, expected):
    assert build_constant_scorer(row_count).is_predictive(np.ones((row_count, 1)), 3) == expected


@pytest.mark.parametrize(("group_count", "expected"), [(8, False), (10, True)])
def test_group_counts_as_one_observation(group_count, expected):
    scorer = build_constant_scorer(80)
    group_ids = np.arange(80) % group_count
    assert scorer.is_predictive(np.ones((80, 1)), 3, group_ids=group_ids) == expected


def test_shared_mean_is_not_predictive_after_centering():
    y_true, y_pred = 5 + np.random.default_rng(0).normal(size=(2, 500, 1))
    scorer = ValidationScorer(y_true, np.ones(500))
    assert scorer.is_predictive(y_pred, 3)
    assert not scorer.is_predictive(y_pred, 3, center=True)


def test_relative_loss_is_that_of_the_best_constant_at_one():
    scorer = ValidationScorer.from_target(Target(np.array([-1.0, 1.0]), np.ones(2)))
    y_preds = {name: np.full((2, 1), value) for name, value in (("a", -1.0), ("b", 0), ("c", 3))}
    assert scorer.compute_relative_losses(y_preds) == pytest.approx({"a": 2, "b": 1, "c": 10})


def test_log_likelihood_mixes_the_probabilities():
    scorer = build_constant_scorer(2)
    actual = scorer.compute_log_likelihoods(np.full(2, 0.8), np.full(2, 0.4), np.array([0, 0.25]))
    np.testing.assert_allclose(actual, 2 * np.log([0.4, 0.5]))


def test_classification_error_is_the_root_brier_score():
    target = build_class_target(np.array([0, 1]), np.ones(2), np.array(["a", "b"]))
    error = ValidationScorer.from_target(target).compute_error(np.full((2, 2), 0.5))
    assert error == pytest.approx(0.5**0.5)


@pytest.fixture(scope="module")
def data():
    """The target is 3 * x plus noise of standard deviation 1."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1000, 2)), columns=["x", "noise"])
    return prepare_training_data(X, 3 * X["x"] + rng.normal(size=1000), classify=False, seed=0)


def test_subset_error_depends_on_the_informative_feature(data):
    scorer = build_subset_scorer(data, n_jobs=1)
    score = scorer.score_subset(["x", "noise"])
    assert score.error == pytest.approx(1, abs=0.2)
    assert score.importances["x"] > 0.9
    assert scorer.score_subset(["noise"]).error > 2.5


@pytest.mark.parametrize("feature_names", [[], ["noise"]], ids=len)
def test_proxy_residuals_are_out_of_sample(data, feature_names):
    residuals = compute_proxy_residuals(data.select_features(feature_names), n_jobs=1)
    assert residuals.std() > 0.99 * data.target.values.std()
