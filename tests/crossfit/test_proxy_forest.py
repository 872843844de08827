"""The proxy forest, compared with scikit-learn's trees on synthetic rows."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from fastembed_rf.common.matrix import Group, GroupedMatrix
from fastembed_rf.crossfit.proxy_forest import ProxyForest, draw_bootstrap_samples
from fastembed_rf.data.target import Target, build_class_target

ROW_COUNT = 400
LEAF_ROW_COUNT = 30  # In smaller leaves, tied splits would differ from scikit-learn's.


def make_rows(class_count):
    rng = np.random.default_rng(0)
    X = rng.random((ROW_COUNT, 3), np.float32)
    y = X @ [3, 1, 0] + rng.normal(size=ROW_COUNT)
    if not class_count:
        return X, Target(y, np.ones(ROW_COUNT))
    labels = y.argsort().argsort() * class_count // ROW_COUNT
    return X, build_class_target(labels, np.ones(ROW_COUNT), np.arange(class_count))


def fit_forest(X, target, samples, n_jobs=1):
    matrix = GroupedMatrix([Group(X)])
    return ProxyForest(
        matrix, target, samples, max_features=3, min_samples_leaf=LEAF_ROW_COUNT, n_jobs=n_jobs
    )


@pytest.mark.parametrize("class_count", [0, 2, 3])
def test_tree_matches_scikit_learn(class_count):
    X, target = make_rows(class_count)
    samples = draw_bootstrap_samples(target.weights, 1, 1.0, seed=0)
    forest = fit_forest(X, target, samples)
    tree_type = DecisionTreeClassifier if class_count else DecisionTreeRegressor
    tree = tree_type(min_samples_leaf=LEAF_ROW_COUNT).fit(X, target.values, samples[0].draw_counts)
    expected = tree.predict_proba(X) if class_count else tree.predict(X)[:, None]
    y_pred = forest.predict_outputs(GroupedMatrix([Group(X)]))
    np.testing.assert_allclose(y_pred, expected, atol=1e-9)
    np.testing.assert_allclose(forest.compute_importances(), tree.feature_importances_, atol=1e-9)


def test_out_of_bag_prediction_ignores_the_rows_own_target():
    X, target = make_rows(0)
    samples = draw_bootstrap_samples(target.weights, 8, 0.5, seed=0)
    y_pred, has_prediction = fit_forest(X, target, samples).predict_out_of_bag()
    target.values[0] += 100
    changed_y_pred, _ = fit_forest(X, target, samples, n_jobs=2).predict_out_of_bag()
    assert has_prediction[0]
    assert changed_y_pred[0] == y_pred[0]
    assert changed_y_pred.mean() > y_pred.mean()


def test_rows_are_drawn_in_proportion_to_weight():
    weights = np.repeat([1.0, 3.0], 2000)
    (sample,) = draw_bootstrap_samples(weights, 1, 0.5, seed=0)
    assert sample.draw_counts.sum() == 2000
    assert sample.draw_counts[2000:].sum() == pytest.approx(1500, abs=80)
