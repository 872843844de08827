"""Processes, threads and interruptions."""

import os
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_info, threadpool_limits

import fastembed_rf as fe
from tests.features.test_feature_protocol import make_mixed_table
from tests.support import make_shop_sales, run_python

FORK_SCRIPT = """
import multiprocessing, numpy as np, fastembed_rf as fe
X = np.random.default_rng(0).random((1500, 3))
def fit_model():
    assert fe.EmbeddingForestRegressor(n_estimators=4).fit(X, X.sum(1)).score(X, X.sum(1)) > 0.8
fit_model()
child = multiprocessing.get_context("fork").Process(target=fit_model, daemon=True)
child.start()
child.join(90)
print(child.exitcode)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_forked_child_can_fit_after_its_parent():
    assert run_python(FORK_SCRIPT, env=os.environ | {"OMP_NUM_THREADS": "2"}) == "0\n"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("backend", ["multiprocessing", "threading", "sequential"])
def test_every_joblib_backend_grows_the_same_forest(backend):
    X = np.random.default_rng(0).random((4000, 3))
    forest = fe.FastRandomForestRegressor(4, max_depth=3, n_jobs=2, random_state=0, verbose=1)
    expected = forest.fit(X, X[:, 0]).predict(X)
    with joblib.parallel_config(backend=backend):
        np.testing.assert_array_equal(forest.fit(X, X[:, 0]).predict(X), expected)


@pytest.mark.parametrize(
    ("estimator", "interrupted_function"),
    [
        (fe.FastRandomForestClassifier(3), "joblib.Parallel.__call__"),
        (fe.FastRandomForestRegressor(3), "joblib.Parallel.__call__"),
        (fe.FastRandomForestClassifier(3, max_leaf_nodes=4), "joblib.Parallel.__call__"),
        (fe.EmbeddingForestClassifier(epochs=1), "joblib.Parallel.__call__"),
        (fe.EmbeddingForestRegressor(epochs=1), "joblib.Parallel.__call__"),
        (fe.EmbeddingEncoder("regression", epochs=1, keep_model=True), "numpy.linalg.eigh"),
        (
            fe.utils.ColumnTransformerWithNames([("scale", StandardScaler(), slice(2))]),
            "sklearn.preprocessing.StandardScaler.fit",
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_interrupted_fit_leaves_the_estimator_unchanged(
    estimator, interrupted_function, monkeypatch
):
    def raise_interrupt(*_, **__):
        raise KeyboardInterrupt

    X, y = make_shop_sales(60)
    X = X[["price", "open"]]
    y = y.astype(int)
    expected_attributes = dict(vars(estimator.fit(X, y % 2)))
    monkeypatch.setattr(interrupted_function, raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        estimator.fit(X.add_prefix("other ").assign(extra=1), 5 + y % 3)
    assert vars(estimator).keys() == expected_attributes.keys()
    for name, value in vars(estimator).items():
        assert value is expected_attributes[name] or value == expected_attributes[name]


def test_predicting_from_many_threads_preserves_the_blas_thread_limit():
    X, y = make_shop_sales(100)
    model = fe.EmbeddingForestRegressor(epochs=1, n_estimators=2, blend=1).fit(X, y)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(8) as pool:
        expected = threadpool_info()
        list(pool.map(model.predict, [X] * 64))
        assert threadpool_info() == expected


def enable_column_threads(monkeypatch):
    """Use eight threads, however few rows and cores there are."""
    monkeypatch.setattr("fastembed_rf.common.parallel.MAX_SERIAL_ROW_COUNT", 0)
    monkeypatch.setattr("fastembed_rf.common.parallel._get_core_count", lambda: 8)


def test_threads_by_column_give_the_serial_model(monkeypatch):
    X, y = make_mixed_table(1500, 0)
    X["id"] = np.arange(len(X)) % 90
    model = fe.EmbeddingForestRegressor(n_estimators=3, epochs=1, random_state=0)
    expected = model.set_params(n_jobs=1).fit(X, y).predict_interval(X)
    neighbours = fe.explain.neighbours(model, "shop", "s1")
    enable_column_threads(monkeypatch)
    monkeypatch.setattr("fastembed_rf.training.category_descriptors.MIN_TASK_FEATURE_COUNT", 1)
    assert model.set_params(n_jobs=-1).fit(X, y).predict_interval(X).equals(expected)
    assert fe.explain.neighbours(model, "shop", "s1").equals(neighbours)


class LeakedWarning(Warning):
    pass


LEAKED_FILTER = ("ignore", None, LeakedWarning, None, 0)


@pytest.fixture
def leaking_worker_threads(monkeypatch):
    """The worst interleaving of `catch_warnings` blocks: no worker's block restores the filters."""
    restore_filters = warnings.catch_warnings.__exit__

    def exit_block(block, *exception):
        if threading.current_thread() is threading.main_thread():
            restore_filters(block, *exception)
        else:
            warnings.simplefilter("ignore", LeakedWarning)

    monkeypatch.setattr(warnings.catch_warnings, "__exit__", exit_block)
    enable_column_threads(monkeypatch)


@pytest.mark.usefixtures("leaking_worker_threads")
@pytest.mark.parametrize(
    ("options", "target_count"),
    [({}, 1), ({}, 2), ({"preset": "best"}, 1)],
    ids=["default", "two targets", "best"],
)
def test_worker_threads_leak_no_warning_filter(options, target_count):
    X, y = make_shop_sales(200)
    X["price"] = X["price"].astype("Float64")
    targets = y if target_count == 1 else np.column_stack([y, y**2])
    model = fe.EmbeddingForestRegressor(n_estimators=3, epochs=1, random_state=0, **options)
    model.fit(X, targets).predict(X)
    assert model.feature_importances_.sum() == pytest.approx(1)
    if target_count == 1:
        fe.explain.partial_dependence(model, X, "price")
    assert LEAKED_FILTER not in warnings.filters


@pytest.mark.usefixtures("leaking_worker_threads")
@pytest.mark.parametrize("max_leaf_nodes", [None, 4], ids=["kernel", "delegated"])
def test_forest_leaks_no_warning_filter(max_leaf_nodes):
    X = np.random.default_rng(0).random((4000, 3))
    forest = fe.FastRandomForestRegressor(4, max_leaf_nodes=max_leaf_nodes, n_jobs=2)
    assert forest.fit(X, X[:, 0]).feature_importances_.argmax() == 0
    assert LEAKED_FILTER not in warnings.filters
