"""The tree kernel's splits, compared with scikit-learn's."""

import numpy as np
import pytest

from fastembed_rf import FastRandomForestRegressor, Group, GroupedMatrix
from tests.trees.builders import make_embedded_data, make_forest, make_reference_forest

SINGLE_TREE_PARAMETERS = {"n_estimators": 1, "bootstrap": False, "max_features": None}


def compute_gain(tree, node):
    if tree.children_left[node] < 0:
        return 0.0
    errors = tree.impurity * tree.weighted_n_node_samples
    return errors[node] - errors[tree.children_left[node]] - errors[tree.children_right[node]]


def assert_nodes_match_cart(estimator, X, y, weights):
    """Fit a scikit-learn stump on each sampled node's rows, so that ties cannot mask an error."""
    tree = estimator.tree_
    training_indices = np.flatnonzero(weights)
    paths = estimator.decision_path(X[training_indices]).tocsc()
    depths = tree.compute_node_depths()
    sampled_nodes = np.random.default_rng(0).permutation(tree.node_count)[:60]
    for node in [0, *sampled_nodes]:
        rows = training_indices[paths.indices[paths.indptr[node] : paths.indptr[node + 1]]]
        reference = type(estimator)(max_depth=1, min_samples_leaf=estimator.min_samples_leaf)
        stump = reference.fit(X[rows], y[rows], weights[rows]).tree_
        assert tree.n_node_samples[node] == len(rows)
        assert tree.weighted_n_node_samples[node] == pytest.approx(weights[rows].sum())
        assert tree.impurity[node] == pytest.approx(stump.impurity[0], abs=1e-9)
        value = tree.value[node, 0]
        expected_value = stump.value[0, 0]  # It omits the classes that the node lacks.
        assert value[value != 0] == pytest.approx(expected_value[expected_value != 0])
        is_leaf = tree.children_left[node] < 0
        if depths[node] <= (estimator.max_depth or np.inf):
            assert compute_gain(tree, node) == pytest.approx(compute_gain(stump, 0), abs=1e-7)
            assert is_leaf == (stump.node_count == 1)
        if not is_leaf:
            column = X[rows, tree.feature[node]].astype(float)
            is_left = column <= tree.threshold[node]
            assert tree.threshold[node] == (column[is_left].max() + column[~is_left].min()) / 2


@pytest.mark.filterwarnings("ignore:The number of unique classes")
@pytest.mark.parametrize("class_count", [0, 2, 5, 60])
@pytest.mark.parametrize("seed", range(10))
def test_every_split_has_the_gain_of_sklearn(seed, class_count):
    rng = np.random.default_rng(seed)
    row_count = int(rng.choice([12, 90, 400, 1500]))
    X, y = make_embedded_data(rng, row_count, class_count)
    weights = np.ones(row_count)
    if seed % 2:
        weights = rng.random(row_count)
        weights[rng.random(row_count) >= 0.9] = 0
    forest = make_forest(
        class_count,
        min_samples_leaf=[1, 3, 7][seed % 3],
        max_depth=None if seed % 4 else 4,
        **SINGLE_TREE_PARAMETERS,
    )
    assert_nodes_match_cart(forest.fit(X, y, weights).estimators_[0], X, y, weights)


@pytest.mark.filterwarnings("ignore:The number of unique classes")
@pytest.mark.parametrize(("class_count", "row_count"), [(0, 40_000), (20, 40_000), (300, 5000)])
def test_splits_are_exact_on_many_distinct_values(class_count, row_count):
    X, y = make_embedded_data(np.random.default_rng(0), row_count, class_count)
    X = X[:, :20]
    forest = make_forest(class_count, min_samples_leaf=30, **SINGLE_TREE_PARAMETERS)
    assert_nodes_match_cart(forest.fit(X, y).estimators_[0], X, y, np.ones(row_count))


@pytest.mark.parametrize(
    ("class_count", "parameters"),
    [
        (0, {}),
        (0, {"max_samples": 0.6}),
        (0, {"max_samples": 500, "min_samples_split": 0.2}),
        (0, {"min_weight_fraction_leaf": 0.08}),
        (0, {"min_impurity_decrease": 0.03}),
        (2, {"min_impurity_decrease": 0.01}),
        (2, {"class_weight": {0: 1, 1: 3.3}}),
        (3, {"class_weight": "balanced"}),
        (3, {"class_weight": "balanced_subsample"}),
    ],
)
@pytest.mark.filterwarnings("ignore:Some inputs")
@pytest.mark.parametrize("is_weighted", [False, True])
def test_forest_equals_sklearn_without_ties(class_count, parameters, is_weighted):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(2000, 4))
    y = X[:, 0] + X[:, 1] ** 2 + rng.normal(size=2000)
    if class_count:
        y = np.digitize(y, [0.3, 2][: class_count - 1])
    weights = rng.random(2000) + 0.5 if is_weighted else None
    parameters = parameters | {
        "n_estimators": 25,
        "max_features": None,
        "max_depth": 3,
        "min_samples_leaf": 40,
        "oob_score": True,
        "random_state": 3,
    }
    forest = make_forest(class_count, **parameters).fit(X, y, weights)
    reference = make_reference_forest(class_count, **parameters).fit(X, y, weights)
    for estimator, reference_estimator in zip(forest.estimators_, reference.estimators_):
        tree = estimator.tree_
        expected_tree = reference_estimator.tree_
        for field in ("feature", "children_left", "children_right", "missing_go_to_left"):
            np.testing.assert_array_equal(getattr(tree, field), getattr(expected_tree, field))
        np.testing.assert_allclose(tree.threshold, expected_tree.threshold)
        np.testing.assert_allclose(tree.value, expected_tree.value, atol=1e-12)
    attribute = "oob_decision_function_" if class_count else "oob_prediction_"
    expected = getattr(reference, attribute)
    np.testing.assert_allclose(getattr(forest, attribute), expected, atol=1e-12)
    method = "predict_proba" if class_count else "predict"
    expected = getattr(reference, method)(X)
    np.testing.assert_allclose(getattr(forest, method)(X), expected, atol=1e-12)
    assert forest.oob_score_ == pytest.approx(reference.oob_score_)
    expected = reference.feature_importances_
    np.testing.assert_allclose(forest.feature_importances_, expected, atol=1e-9)
    np.testing.assert_array_equal(forest.estimators_samples_, reference.estimators_samples_)


def test_max_features_draws_columns_not_groups():
    rng = np.random.default_rng(0)
    embedding = Group(rng.normal(size=(20, 9)), rng.integers(0, 20, 100))
    number = Group(rng.normal(size=(100, 1)))
    constants = Group(np.zeros((100, 10)))
    forest = FastRandomForestRegressor(2000, max_features=1, max_depth=1, random_state=0)
    forest.fit(GroupedMatrix([embedding, number, constants]), rng.normal(size=100))
    root_features = [estimator.tree_.feature[0] for estimator in forest.estimators_]
    np.testing.assert_allclose(np.bincount(root_features) / 2000, [0.1] * 10, atol=0.03)


def test_categories_that_tie_in_most_columns_are_separated():
    table = np.zeros((3, 40))
    table[2, 17] = 1
    matrix = GroupedMatrix([Group(table, np.array([0, 1, 2, 2]))])
    forest = FastRandomForestRegressor(30, max_features=1, bootstrap=False, random_state=0)
    assert forest.fit(matrix, [0, 2, 5, 5]).predict(matrix).tolist() == [1, 1, 5, 5]


def test_duplicate_columns_share_their_importance():
    column = np.random.default_rng(0).normal(size=300).round(1)
    forest = FastRandomForestRegressor(300, random_state=0).fit(np.c_[column, column], column)
    np.testing.assert_allclose(forest.feature_importances_, 0.5, atol=0.1)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_splits_are_invariant_to_the_target_scale(scale):
    X, y = make_embedded_data(np.random.default_rng(0), 400)
    forest = FastRandomForestRegressor(3, min_samples_leaf=9, bootstrap=False, random_state=0)
    expected = forest.fit(X, y).predict(X)
    np.testing.assert_allclose(forest.fit(X, y * scale).predict(X) / scale, expected)
