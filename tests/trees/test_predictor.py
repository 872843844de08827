"""Packed forests, and the saved state of a fitted forest."""

import pickle
import re
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

from fastembed_rf.trees.predictor import FittedForest, pack_forest
from tests.support import run_python
from tests.trees.builders import make_embedded_data, make_forest

FEATURE_NAMES = list("abcdef")


def fit_forest(class_count=0):
    """Return a `FittedForest`, and a frame of new rows."""
    X, y = make_embedded_data(np.random.default_rng(0), 400, class_count)
    frame = pd.DataFrame(X[:, : len(FEATURE_NAMES)], columns=FEATURE_NAMES)
    forest = make_forest(class_count, n_estimators=3, min_samples_leaf=3, random_state=0)
    return FittedForest(forest.fit(frame[:300], y[:300])), frame[300:]


def load_forest(state, class_count=0):
    return FittedForest.load_state(
        state, class_count=class_count, feature_count=len(FEATURE_NAMES), key="trees"
    )


@pytest.mark.parametrize("parameters", [{}, {"max_leaf_nodes": 20}, {"min_samples_leaf": 300}])
def test_packed_predictions_match_sklearn_for_any_row_count(parameters):
    X, y = make_embedded_data(np.random.default_rng(0), 400, class_count=3)
    forest = RandomForestClassifier(5, random_state=0, **parameters).fit(X, y)
    packed_forest = pack_forest(forest)
    for row_count in range(1, 20):
        rows = X[:row_count]
        np.testing.assert_allclose(packed_forest.predict_mean(rows), forest.predict_proba(rows))


def test_contributions_are_the_value_changes_along_the_path():
    X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.float32)
    forest = make_forest(0, n_estimators=2, bootstrap=False).fit(X, 10 * X[:, 0] + 2 * X[:, 1])
    contributions = pack_forest(forest).compute_contributions(X, np.zeros(4, int))
    np.testing.assert_allclose(contributions, [[-5, -1], [-5, 1], [5, -1], [5, 1]])


@pytest.mark.parametrize("class_count", [0, 2, 3])
@pytest.mark.parametrize("is_pickled", [False, True])
def test_loaded_forest_equals_the_fitted_forest(class_count, is_pickled):
    forest, frame = fit_forest(class_count)
    loaded = load_forest(forest.export_state(), class_count)
    if is_pickled:
        loaded = pickle.loads(pickle.dumps(loaded))
    X = frame.to_numpy()
    assert loaded.feature_names == FEATURE_NAMES
    np.testing.assert_array_equal(
        loaded.predictor.predict_mean(X), forest.predictor.predict_mean(X)
    )
    np.testing.assert_allclose(loaded.predictor.values, forest.predictor.values, atol=1e-12)
    np.testing.assert_array_equal(loaded.estimator.predict(frame), forest.estimator.predict(frame))
    expected_importances = forest.estimator.feature_importances_
    np.testing.assert_allclose(loaded.estimator.feature_importances_, expected_importances)
    np.testing.assert_equal(loaded.export_state(), forest.export_state())


def test_export_omits_the_impurities_of_an_older_format():
    state = fit_forest()[0].export_state()
    loaded = load_forest(state | {"impurity": np.ones_like(state["weight"])})
    assert loaded.export_state().keys() == state.keys()


@pytest.mark.skipif(sys.version_info < (3, 15), reason="lazy imports need Python 3.15")
def test_sklearn_ensemble_is_imported_on_first_access_to_the_estimator(tmp_path):
    path = tmp_path / "state.pickle"
    path.write_bytes(pickle.dumps(fit_forest()[0].export_state()))
    code = """
import pathlib, pickle, sys, numpy
from fastembed_rf.trees.predictor import FittedForest
state = pickle.loads(pathlib.Path(sys.argv[1]).read_bytes())
forest = FittedForest.load_state(state, class_count=0, feature_count=6, key="trees")
forest.predictor.predict_mean(numpy.zeros((1, 6)))
print("sklearn.ensemble" in sys.modules)
print(forest.estimator is forest.estimator)
print("sklearn.ensemble" in sys.modules)
"""
    assert run_python(code, path).split() == ["False", "True", "True"]


@pytest.mark.parametrize(
    ("key", "corrupt"),
    [
        ("names", lambda names: names[1:]),
        ("sizes", lambda sizes: sizes[1:]),
        ("sizes", lambda sizes: np.array([0, sizes[0], sizes[1] + sizes[2]])),
        ("feature", lambda feature: feature[1:]),
        ("feature", lambda feature: np.where(feature >= 0, len(FEATURE_NAMES), feature)),
        ("feature", lambda feature: np.where(feature >= 0, -1, feature)),
        ("feature", lambda feature: feature[::-1]),
        ("threshold", lambda threshold: threshold[1:]),
        ("count", np.zeros_like),
        ("weight", np.zeros_like),
        ("value", lambda value: np.c_[value, value]),
        ("value", lambda value: value * np.nan),
    ],
)
def test_corrupt_state_is_rejected_with_its_key(key, corrupt):
    state = fit_forest()[0].export_state()
    with pytest.raises(ValueError, match=re.escape(f"trees.{key}")):
        load_forest(state | {key: corrupt(state[key])})
