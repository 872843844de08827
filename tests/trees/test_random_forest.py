"""The estimator interface of the two forests, and their delegation to scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastembed_rf import FastRandomForestClassifier, FastRandomForestRegressor, Group, GroupedMatrix
from fastembed_rf.trees import sklearn_compat
from fastembed_rf.trees.random_forest import DELEGATED_PARAMETERS
from tests.support import EXPECTED_FAILED_CHECKS
from tests.trees.builders import make_embedded_data, make_forest, make_reference_forest

KERNEL_PARAMETERS = {
    "bootstrap",
    "class_weight",
    "criterion",
    "max_depth",
    "max_features",
    "max_samples",
    "min_impurity_decrease",
    "min_samples_leaf",
    "min_samples_split",
    "min_weight_fraction_leaf",
    "n_estimators",
    "n_jobs",
    "oob_score",
    "random_state",
    "verbose",
}


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [FastRandomForestRegressor(5), FastRandomForestClassifier(5)],
    expected_failed_checks=lambda _: EXPECTED_FAILED_CHECKS,
)
def test_sklearn_estimator_checks_pass(estimator, check):
    check(estimator)


def test_seeded_predictions_are_invariant_to_n_jobs_pickling_and_batch_size():
    X, y = make_embedded_data(np.random.default_rng(0), 12_000)
    parameters = {"n_estimators": 6, "max_features": 0.3, "random_state": 1}
    serial_forest = FastRandomForestRegressor(n_jobs=1, **parameters).fit(X, y)
    parallel_forest = FastRandomForestRegressor(n_jobs=2, **parameters).fit(X, y)
    y_pred = serial_forest.predict(X)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(parallel_forest)).predict(X), y_pred)
    np.testing.assert_array_equal(serial_forest.predict(X[:3]), y_pred[:3])
    assert type(serial_forest.estimators_[0]) is DecisionTreeRegressor
    np.testing.assert_allclose(RandomForestRegressor.predict(serial_forest, X), y_pred)


def test_grouped_matrix_and_its_frame_give_equal_predictions():
    rng = np.random.default_rng(0)
    groups = [Group(rng.normal(size=(9, 2)), rng.integers(0, 9, 200)), Group(rng.random((200, 1)))]
    matrix = GroupedMatrix(groups, ["a", "b", "c"])
    forest = FastRandomForestRegressor(5, random_state=0).fit(matrix, rng.random(200))
    frame = pd.DataFrame(matrix.dense(), columns=matrix.names)
    np.testing.assert_array_equal(forest.predict(matrix), forest.predict(frame))


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (GroupedMatrix([Group(np.eye(2), np.array([0, -1]))]), "codes outside its 2 table rows"),
        (GroupedMatrix([Group(np.eye(2), np.array([0, 2]))]), "codes outside its 2 table rows"),
        (GroupedMatrix([Group(np.eye(2)), Group(np.eye(3))]), "Group 1 has 3 rows"),
        (GroupedMatrix([Group(np.full((2, 1), np.nan))]), "Group 0 contains NaN"),
        (GroupedMatrix([Group(np.eye(2))], columns=[np.array([0, 2])]), "from 0 to 1 exactly once"),
    ],
)
def test_invalid_grouped_matrix_is_rejected(matrix, message):
    with pytest.raises(ValueError, match=message):
        FastRandomForestRegressor().fit(matrix, [0, 1])


def test_rows_without_out_of_bag_trees_warn_at_the_call_site():
    X, y = make_embedded_data(np.random.default_rng(0), 100)
    with pytest.warns(UserWarning, match="do not have OOB scores") as records:
        FastRandomForestRegressor(1, oob_score=True).fit(X, y)
    assert records[0].filename == __file__


def test_unknown_sklearn_node_layout_is_rejected(monkeypatch):
    monkeypatch.setattr(sklearn_compat, "NODE_DTYPE", np.dtype([("other", "i8")]))
    with pytest.raises(RuntimeError, match="tree node layout"):
        FastRandomForestRegressor(1).fit([[0], [1]], [0, 1])


def test_every_sklearn_forest_parameter_is_handled_or_delegated():
    parameters = RandomForestClassifier().get_params() | RandomForestRegressor().get_params()
    assert parameters.keys() == KERNEL_PARAMETERS | set(DELEGATED_PARAMETERS)


def assert_predictions_match_sklearn(X, y, **parameters):
    """With `max_features=1` the kernel draws other columns, so only a delegated fit matches."""
    parameters |= {"n_estimators": 4, "max_features": 1, "random_state": 0}
    y_pred = FastRandomForestRegressor(**parameters).fit(X, y).predict(X)
    np.testing.assert_allclose(y_pred, RandomForestRegressor(**parameters).fit(X, y).predict(X))


@pytest.mark.parametrize(
    "parameters",
    [
        {"criterion": "absolute_error"},
        {"max_leaf_nodes": 6},
        {"ccp_alpha": 0.05},
        {"monotonic_cst": [1, 0, 0]},
        {"warm_start": True},
    ],
)
def test_unsupported_parameters_are_delegated_to_sklearn(parameters):
    X, y = make_embedded_data(np.random.default_rng(0), 100)
    assert_predictions_match_sklearn(X[:, :3], y, **parameters)


@pytest.mark.parametrize("case", ["missing values", "sparse", "two outputs"])
def test_unsupported_inputs_are_delegated_to_sklearn(case):
    X, y = make_embedded_data(np.random.default_rng(0), 100)
    X = X[:, :3].copy()
    if case == "missing values":
        X[::7, 0] = np.nan
    elif case == "sparse":
        X = sparse.csr_matrix(X)
    else:
        y = np.c_[y, -y]
    assert_predictions_match_sklearn(X, y)


# scikit-learn 1.10.0 warns about its own encoded array.
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("class_count", [0, 2])
@pytest.mark.parametrize("categorical_features", [[0], [True, False], ["shop"], "from_dtype"])
def test_categorical_features_give_sklearn_results(class_count, categorical_features):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 40, 2000)
    X = pd.DataFrame({"shop": pd.Categorical(codes), "price": rng.random(2000)})
    y = codes % 2
    parameters = {
        "n_estimators": 4,
        "max_depth": 2,
        "max_features": None,
        "random_state": 0,
        "categorical_features": categorical_features,
    }
    forest = make_forest(class_count, **parameters).fit(X, y)
    reference = make_reference_forest(class_count, **parameters).fit(X, y)
    method = "predict_proba" if class_count else "predict"
    np.testing.assert_array_equal(getattr(forest, method)(X), getattr(reference, method)(X))
    assert forest.score(X, y) == 1


def test_refit_without_categorical_features_clears_the_encoder():
    X = np.random.default_rng(0).integers(0, 9, (300, 2)) * 10.0
    forest = FastRandomForestRegressor(3, categorical_features=[0]).fit(X, X[:, 0])
    forest.set_params(categorical_features=None).fit(X, X[:, 0])
    np.testing.assert_allclose(forest.predict(X), X[:, 0])
