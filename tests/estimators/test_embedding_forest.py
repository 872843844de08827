import pickle
import threading

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import ThreadpoolController

from fastembed_rf import EmbeddingForestClassifier, EmbeddingForestRegressor, explain
from fastembed_rf.features import FEATURES
from fastembed_rf.training import time_limit
from fastembed_rf.training.pipeline import fit_models
from tests.support import EXPECTED_FAILED_CHECKS, compute_rmse, make_shop_sales, run_python


def fit_regressor(X, y, **parameters):
    return EmbeddingForestRegressor(random_state=0, **parameters).fit(X, y)


@pytest.fixture(scope="module")
def regressor():
    return fit_regressor(*make_shop_sales(3000))


def test_error_is_near_the_noise_level(regressor):
    X, y = make_shop_sales(seed=1, noise=0.3)
    assert compute_rmse(regressor.predict(X), y) < 1.2 * 0.3


def test_fitted_attributes_describe_the_columns(regressor):
    assert set(regressor.embeddings_["shop"].index) == {f"shop {index}" for index in range(60)}
    assert list(regressor.pruned_.columns[:3]) == ["column", "step", "reason"]


def test_spread_is_the_standard_deviation_of_the_trees(regressor):
    X, _ = make_shop_sales(seed=1)
    inputs = explain.forest_inputs(regressor, X).to_numpy()
    tree_predictions = [tree.predict(inputs) for tree in regressor.forest_.estimators_]
    np.testing.assert_allclose(regressor.predict_spread(X), np.std(tree_predictions, axis=0))


@pytest.mark.parametrize("name", ["forest_", "embeddings_", "feature_importances_"])
def test_unfitted_estimator_has_no_fitted_properties(name):
    with pytest.raises(NotFittedError):
        getattr(EmbeddingForestRegressor(), name)


def test_loaded_model_builds_its_forest_on_first_access(regressor, tmp_path):
    regressor.save(tmp_path / "model.ferf")
    code = """
import sys, fastembed_rf
model = fastembed_rf.load(sys.argv[1])
model.predict({"shop": "shop 1", "size": "Mini", "price": 0.5, "day": "2020-03-01", "open": True})
assert "sklearn.ensemble" not in sys.modules or sys.version_info < (3, 15)
assert model.forest_ is model.forest_
print(len(model.forest_.estimators_))
"""
    assert int(run_python(code, tmp_path / "model.ferf")) == len(regressor.forest_.estimators_)


def test_same_seed_gives_the_same_predictions_as_a_pickled_model(regressor):
    X, y = make_shop_sales(3000)
    unpickled = pickle.loads(pickle.dumps(regressor))
    np.testing.assert_array_equal(fit_regressor(X, y).predict(X), unpickled.predict(X))


def test_progress_is_shown_only_when_verbose(capfd, attach_terminal):
    X, y = make_shop_sales(300)
    fit_regressor(X, y)
    assert capfd.readouterr() == ("", "")
    terminal = attach_terminal()
    fit_regressor(X, y)
    assert not terminal.getvalue()
    fit_regressor(X, y, verbose=True)
    for title in ("Pruning", "Training nets", "Growing trees"):
        assert title in terminal.getvalue()


def test_prediction_is_independent_of_the_batch_size(regressor):
    X, _ = make_shop_sales(9000, seed=2)
    batch_predictions = regressor.predict(X)
    for index in (0, 4500, 8999):
        (prediction,) = regressor.predict(X[index : index + 1])
        assert prediction == pytest.approx(batch_predictions[index], rel=1e-6)
    assert regressor.predict(X[:0]).shape == (0,)


def test_row_order_changes_predictions_only_by_rounding(regressor):
    X, _ = make_shop_sales(300)
    np.testing.assert_allclose(regressor.predict(X[::-1])[::-1], regressor.predict(X), atol=1e-5)


def test_parameters_override_the_data_dependent_defaults():
    X, y = make_shop_sales()
    X["constant"] = 1.0
    parameters = {"n_estimators": 7, "min_samples_leaf": 9, "emb_szs": {"shop": 5}}
    model = fit_regressor(X, np.exp(y), blend=0, prune=False, log_target=True, **parameters)
    assert model.pruned_.empty
    assert "constant" in model.forest_.feature_names_in_
    assert len(model.forest_.estimators_) == 7
    assert model.forest_.min_samples_leaf == 9
    assert model.embeddings_["shop"].shape[1] == 5
    expected = np.exp(model.forest_.predict(explain.forest_inputs(model, X)))
    np.testing.assert_allclose(model.predict(X), expected)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("blend", 2),
        ("epochs", 0),
        ("layers", [0]),
        ("n_estimators", -1),
        ("min_samples_leaf", 1.5),
        ("max_features", "all"),
        ("max_samples", 0),
        ("loss", "log_loss"),
        ("prune", "no"),
        ("decimal", ";"),
        ("readings", ["words"]),
        ("time_col", "?"),
        ("cat_names", ["?"]),
        ("emb_szs", {"?": 2}),
    ],
)
def test_error_names_the_invalid_parameter(name, value):
    with pytest.raises(ValueError, match=name):
        fit_regressor(*make_shop_sales(50), **{name: value})


@pytest.mark.parametrize("shop_count", [30, 600])
def test_integer_id_is_as_accurate_as_a_string_id(shop_count):
    X, y = make_shop_sales(6000, 0, shop_count)
    X_test, y_test = make_shop_sales(6000, 1, shop_count)
    string_rmse = compute_rmse(fit_regressor(X, y).predict(X_test), y_test)
    for frame in (X, X_test):
        frame["shop"] = frame["shop"].str.removeprefix("shop ").astype(int)
    integer_rmse = compute_rmse(fit_regressor(X, y).predict(X_test), y_test)
    assert integer_rmse < 1.02 * string_rmse


@pytest.mark.parametrize("parameters", [{}, {"blend": 0, "prune": False}])
def test_random_id_with_two_rows_per_value_barely_increases_the_error(parameters):
    X, y = make_shop_sales(4000, seed=0, noise=0.6)
    X_test, y_test = make_shop_sales(4000, seed=1, noise=0.6)
    ids = (np.random.default_rng(0).permutation(4000) // 2).astype(str)
    y_pred = fit_regressor(X.assign(id=ids), y, **parameters).predict(X_test.assign(id=ids))
    baseline_y_pred = fit_regressor(X, y, **parameters).predict(X_test)
    assert compute_rmse(y_pred, y_test) < 1.05 * compute_rmse(baseline_y_pred, y_test)


def test_groups_prevent_target_encoding_of_the_group_id():
    rng = np.random.default_rng(0)
    customers = np.repeat(np.arange(300), 8)
    X = pd.DataFrame({"customer": customers.astype(str), "x": rng.random(2400)})
    y = rng.normal(size=300)[customers] + X["x"]

    def compute_id_importance(groups):
        model = EmbeddingForestRegressor(prune=False, random_state=0).fit(X, y, groups=groups)
        importances = pd.Series(model.forest_.feature_importances_, model.forest_.feature_names_in_)
        return importances["customer: mean target"]

    assert compute_id_importance(groups=customers) == 0
    assert compute_id_importance(groups=None) > 0.2


def test_interaction_of_two_categorical_columns_is_learned():
    rng = np.random.default_rng(0)
    a = rng.integers(0, 80, 9000)
    b = rng.integers(0, 7, 9000)
    X = pd.DataFrame({"a": a, "b": b}).astype(str)
    y = rng.normal(size=(80, 7))[a, b] + 0.1 * rng.normal(size=9000)
    assert compute_rmse(fit_regressor(X[:8000], y[:8000]).predict(X[8000:]), y[8000:]) < 0.2


def test_time_col_enables_drift_measurement():
    X, y = make_shop_sales(2000)
    wages = np.arange(2000) / 1000 + np.random.default_rng(0).normal(0, 0.1, 2000)
    model = fit_regressor(X.assign(serial=range(2000), wage=wages), y + wages, time_col="serial")
    drift = model.model_.selection_report.drift
    assert drift["wage"] > 0.8
    assert drift["price"] < 0.1


@pytest.mark.parametrize(("weight", "expected_shift"), [(0, 0), (1 / 3, 1)])
def test_conflicting_targets_are_averaged_by_weight(weight, expected_shift):
    X, y = make_shop_sales(1000)
    model = EmbeddingForestRegressor(random_state=0)
    model.fit(pd.concat([X, X]), np.r_[y, y + 4], sample_weight=np.repeat([1, weight], 1000))
    assert (model.predict(X) - y).mean() == pytest.approx(expected_shift, abs=0.25)


@pytest.mark.parametrize(
    "labels", [[False, True], ["low", "mid", "top"], [4.0, 5.0, 9.0], list(range(12))]
)
def test_labels_of_any_type_get_calibrated_probabilities(labels):
    rng = np.random.default_rng(0)
    probabilities_by_category = rng.dirichlet(np.full(len(labels), 0.5), 20)
    categories = rng.integers(0, 20, 8000)
    true_probabilities = probabilities_by_category[categories]
    class_indices = (rng.random((8000, 1)) > true_probabilities.cumsum(axis=1)).sum(axis=1)
    y = np.array(labels)[class_indices]
    X = pd.DataFrame({"kind": categories.astype(str), "noise": rng.random(8000)})
    model = EmbeddingForestClassifier(random_state=0).fit(X[:5000], y[:5000])
    assert model.classes_.tolist() == labels
    assert model.predict(X[:9]).dtype.kind in (y.dtype.kind, "O")
    probabilities = model.predict_proba(X[5000:])
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    optimal_loss = log_loss(y[5000:], true_probabilities[5000:])
    assert log_loss(y[5000:], probabilities) < 1.04 * optimal_loss


def test_too_many_classes_are_rejected():
    with pytest.raises(ValueError, match="1,001 classes, and the limit is 1,000"):
        EmbeddingForestClassifier().fit(np.zeros((1001, 1)), np.arange(1001))


def test_too_many_columns_are_rejected():
    with pytest.raises(ValueError, match="10,001 columns, and the limit is 10,000"):
        fit_regressor(np.zeros((2, 10_001)), [0, 1])


def test_regressor_works_in_a_pipeline_with_grid_search():
    pipeline = make_pipeline(EmbeddingForestRegressor(n_estimators=10, epochs=20, random_state=0))
    search = GridSearchCV(pipeline, {"embeddingforestregressor__blend": [0, "auto"]}, cv=2)
    assert search.fit(*make_shop_sales(400)).best_score_ > 0.5


def test_one_job_uses_one_thread(monkeypatch):
    blas = ThreadpoolController().select(user_api="blas")
    blas_thread_counts = set()
    started_thread_types = set()

    def record_blas_threads(*arguments):
        blas_thread_counts.update(library["num_threads"] for library in blas.info())
        return fit_models(*arguments)

    monkeypatch.setattr(time_limit, "fit_models", record_blas_threads)
    monkeypatch.setattr(
        threading.Thread, "start", lambda thread: started_thread_types.add(type(thread).__name__)
    )
    X, y = make_shop_sales(12_000)
    with blas.limit(limits=2):
        model = fit_regressor(X, y, n_jobs=1, epochs=1, n_estimators=2)
    model.predict(X)
    assert blas_thread_counts == {1}
    assert started_thread_types <= {"TMonitor"}  # tqdm's monitor thread only sleeps.


def test_imports_are_lazy_and_fit_preserves_pandas_options():
    run_python(
        """
import sys, fastembed_rf
assert not {"numpy", "sklearn", "numba", "torch", "kaggle", "matplotlib"} & set(sys.modules)
import pandas as pd
get_options = lambda: (pd.options.mode.chained_assignment, pd.options.display.max_colwidth)
original_options = get_options()
for name in fastembed_rf.__all__:
    getattr(fastembed_rf, name)
assert not {"torch", "fastai", "kaggle", "dtreeviz"} & set(sys.modules)
fastembed_rf.EmbeddingForestRegressor().fit([[0], [1], [2]], [0, 2, 3])
assert get_options() == original_options
assert "torch" not in sys.modules
"""
    )


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [
        estimator_type(n_estimators=5, epochs=8, layers=[16])
        for estimator_type in (EmbeddingForestRegressor, EmbeddingForestClassifier)
    ],
    expected_failed_checks=lambda _: (
        EXPECTED_FAILED_CHECKS | {"check_methods_sample_order_invariance": "rounding"}
    ),
)
def test_estimators_pass_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:Most")
def test_single_row_fast_path_matches_batch_prediction_for_every_feature_type():
    X, y = make_shop_sales(1500)
    rng = np.random.default_rng(0)
    X["id"] = rng.integers(0, 70, 1500)
    X["code"] = rng.integers(0, 9, 1500).astype(str)
    X["title"] = "item " + y.round().astype(str) + " no. " + X.index.astype(str)
    X["lat"] = y
    X["lon"] = X["price"]
    X["day"] = X["day"].astype(str)
    X = X.mask(rng.random(X.shape) < 0.05)
    y += X["id"].fillna(0) % 2 * (X["size"] == "Mini") * 4
    y += (X["size"] == "Large") * X["day"].str[:4].eq("2021") * 6
    readings = {
        "title": ["words", "numbers in text"],
        "lat": "latitude",
        "lon": "longitude",
        "day": "recent level",
    }
    text_model = fit_regressor(X, y, readings=readings, prune=False, epochs=2)
    X["grade"] = pd.cut(X["price"], 3, labels=["low", "medium", "high"])
    X["years"] = rng.uniform(0.5, 1, 1500)
    rate_model = fit_regressor(
        X, y.abs(), loss="poisson", exposure_col="years", monotonic_cst={"grade": 1}, prune=False
    )
    features = [*text_model.model_.schema.features, *rate_model.model_.schema.features]
    assert set(map(type, features)) == set(FEATURES.values())
    # Up to 1,000 rows, all numeric columns are read in one call.
    for model, row_count in ((text_model, 1000), (text_model, 1001), (rate_model, 1000)):
        batch = X[-row_count:]
        batch_predictions = model.predict(batch)
        for index in range(0, row_count, 25):
            row_frame = batch.iloc[index : index + 1]
            (record,) = row_frame.to_dict("records")
            for row in (row_frame, record, [record], record | {"extra": [1]}):
                assert model.predict(row)[0] == pytest.approx(batch_predictions[index], rel=1e-5)
