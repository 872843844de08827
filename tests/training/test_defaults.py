"""Synthetic tables on which a poor default gives wrong predictions without any error."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

from fastembed_rf import EmbeddingForestClassifier, EmbeddingForestRegressor, explain, load
from tests.support import compute_rmse, make_shop_sales


def fit_regressor(X, y, groups=None, **parameters):
    return EmbeddingForestRegressor(random_state=0, **parameters).fit(X, y, groups=groups)


def make_linear_data(row_count, seed, noise=0.3):
    """Return a number and a category, their additive target, and the generator for more draws."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=row_count), "kind": rng.choice(list("abcd"), row_count)})
    return X, X["x"] + (X["kind"] == "a") + noise * rng.normal(size=row_count), rng


def make_customer_data(seed, rows_per_customer, id_type):
    """Return rows of 100 customers with random effects. Each seed has different customers."""
    X, y, rng = make_linear_data(100 * rows_per_customer, seed)
    customer_indices = np.repeat(np.arange(100), rows_per_customer)
    ids = np.random.default_rng(9).permutation(1000)[100 * seed + customer_indices]
    return X.assign(customer=ids.astype(id_type)), y + rng.normal(size=100)[customer_indices]


def make_time_series(use_dates, year_count=2.4):
    """Return 5,000 rows in time order, of which the first 4,000 span `year_count` years."""
    X, y, rng = make_linear_data(5000, 0)
    days = np.arange(5000) * year_count * 365 // 4000
    X["when"] = pd.Timestamp("2021-01-01") + pd.to_timedelta(days, "D") if use_dates else days
    return X, y, rng


@pytest.mark.filterwarnings("ignore:Most categories")
@pytest.mark.parametrize("use_groups", [True, False])
@pytest.mark.parametrize(("rows_per_customer", "id_type"), [(29, str), (30, str), (30, int)])
def test_unseen_customer_is_predicted_as_without_the_column(rows_per_customer, id_type, use_groups):
    X, y = make_customer_data(0, rows_per_customer, id_type)
    X_test, y_test = make_customer_data(1, rows_per_customer, id_type)
    groups = X["customer"] if use_groups else None
    y_pred = fit_regressor(X, y, groups).predict(X_test)
    y_reference = fit_regressor(X.drop(columns="customer"), y, groups).predict(X_test)
    assert compute_rmse(y_pred, y_test) < 1.05 * compute_rmse(y_reference, y_test)


@pytest.mark.filterwarnings("ignore:Most categories")
@pytest.mark.parametrize(("blend", "max_rmse_ratio"), [("auto", 1.05), (0, 1.2)])
def test_unseen_category_does_not_get_the_effect_of_rare_ones(blend, max_rmse_ratio):
    X, y, rng = make_linear_data(4000, 0)
    titles = np.where(np.arange(4000) < 80, 100 + np.arange(4000), rng.integers(0, 60, 4000))
    y += np.where(titles < 100, 0.5 * rng.normal(size=200)[titles], 4)  # Rare titles are senior.
    X_test, y_test, _ = make_linear_data(500, 1)
    model = fit_regressor(X.assign(title=[f"title {title}" for title in titles]), y, blend=blend)
    y_pred = model.predict(X_test.assign(title="?"))
    y_reference = fit_regressor(X, y, blend=blend).predict(X_test)
    assert compute_rmse(y_pred, y_test) < max_rmse_ratio * compute_rmse(y_reference, y_test)


def test_noise_id_adds_under_three_percent_of_error_on_a_small_table():
    rmse_ratios = []
    for seed in range(3):
        X, y = make_shop_sales(2000, 2 * seed, noise=0.6)
        X_test, y_test = make_shop_sales(2000, 2 * seed + 1, noise=0.6)
        ids = (np.random.default_rng(seed).permutation(2000) // 2).astype(str)
        y_pred = fit_regressor(X.assign(id=ids), y).predict(X_test.assign(id=ids))
        y_reference = fit_regressor(X, y).predict(X_test)
        rmse_ratios.append(compute_rmse(y_pred, y_test) / compute_rmse(y_reference, y_test))
    assert np.mean(rmse_ratios) < 1.03


@pytest.mark.parametrize("use_dates", [True, False])
def test_flag_that_began_recently_is_kept(use_dates):
    X, y, rng = make_time_series(use_dates)
    X["promotion"] = (np.arange(5000) > 3400) & (rng.random(5000) < 0.3)
    y += 4 * X["promotion"]
    y_pred = fit_regressor(X[:4000], y[:4000], time_col="when").predict(X[4000:])
    assert compute_rmse(y_pred, y[4000:]) < 0.42  # The noise gives 0.3, and ignoring the flag 2.2.


@pytest.mark.parametrize(("use_dates", "year_count"), [(True, 0.95), (True, 2.9), (False, 3)])
def test_recent_level_shift_is_extrapolated(use_dates, year_count):
    X, y, _ = make_time_series(use_dates, year_count)
    y += 2 * (np.arange(5000) > 3500)
    X_numeric = X.assign(kind=X["kind"] == "a", when=np.arange(5000))
    booster = HistGradientBoostingRegressor(random_state=0).fit(X_numeric[:4000], y[:4000])
    y_reference = booster.predict(X_numeric[4000:])
    y_pred = fit_regressor(X[:4000], y[:4000], time_col="when").predict(X[4000:])
    assert compute_rmse(y_pred, y[4000:]) < 1.05 * compute_rmse(y_reference, y[4000:])


@pytest.mark.parametrize("seed", range(2))
def test_single_level_shift_is_not_repeated_a_year_later(seed):
    X, y, _ = make_time_series(use_dates=True, year_count=2.9)
    y += 2 * (np.arange(5000) > 3500)
    model = EmbeddingForestRegressor(time_col="when", random_state=seed).fit(X[:4000], y[:4000])
    X_future = X[4000:].assign(when=X["when"][4000:] + pd.Timedelta(weeks=26))
    assert abs(np.mean(model.predict(X_future) - y[4000:])) < 0.15


def test_rare_flag_with_a_large_effect_is_learned():
    X, y, _ = make_linear_data(40_000, 0)
    X["flag"] = np.arange(40_000) % 1333 == 1
    model = fit_regressor(X, y + 5 * X["flag"], n_estimators=20)
    effects = model.predict(X[:500].assign(flag=True)) - model.predict(X[:500].assign(flag=False))
    assert effects.mean() == pytest.approx(5, abs=1)


def test_small_effect_is_kept_beside_a_large_one():
    X, y, rng = make_linear_data(8000, 0, noise=0.05)
    X["cut"] = rng.choice(list("pq"), 8000)
    X["depth"] = rng.normal(size=8000)
    X["constant"] = 1.0
    X["redundant"] = -2 * X["x"]
    X["noise"] = rng.integers(0, 3000, 8000).astype(str)
    y = y + 3 * X["x"] + 0.05 * (X["cut"] == "p") + 0.03 * X["depth"]
    pruned_columns = set(fit_regressor(X, y, n_estimators=5).pruned_["column"])
    assert pruned_columns in ({"constant", "noise", "x"}, {"constant", "noise", "redundant"})


def test_pruned_column_is_not_required_for_prediction(tmp_path):
    X, y = make_shop_sales()
    X_full = X.assign(constant=1.0, ticket=[f"t{index}" for index in range(len(X))])
    model = fit_regressor(X_full, y, n_estimators=5)
    model.save(tmp_path / "model")
    expected = model.predict(X_full)
    np.testing.assert_array_equal(model.predict(X), expected)
    np.testing.assert_array_equal(load(tmp_path / "model").predict(X), expected)
    assert not explain.contributions(model, X)["constant"].any()
    assert "plain forest" in explain.report(model, X[:60], y[:60], X_full, y).html


@pytest.mark.parametrize("seed", range(3))
def test_heavy_tailed_target_keeps_its_total(seed):
    X, y, rng = make_linear_data(4000, seed)
    sales = np.exp(y + rng.normal(size=4000))
    model = fit_regressor(X, sales, n_estimators=20)
    assert model.predict(X).sum() == pytest.approx(sales.sum(), rel=0.1)


@pytest.mark.parametrize("blend", ["auto", 0])
def test_non_negative_target_gets_no_negative_prediction(blend, tmp_path):
    X, y, _ = make_time_series(use_dates=True)
    y = (5 + y + np.arange(5000) / 500).clip(0) * (X["kind"] != "b")
    model = fit_regressor(X, y, blend=blend, n_estimators=10)
    model.save(tmp_path / "model")
    y_pred = load(tmp_path / "model").predict(X)
    assert y_pred.min() == 0
    assert fit_regressor(X, y - 1, n_estimators=2).predict(X).min() < 0
    np.testing.assert_allclose(explain.contributions(model, X).sum(axis=1), y_pred, atol=1e-9)


@pytest.mark.parametrize("blend", ["auto", 0])
@pytest.mark.parametrize(("start", "amplitude"), [("2022", 0), ("2023-03", 0), ("2021", 20)])
def test_rising_trend_continues_into_a_new_year(start, amplitude, blend):
    days = pd.Series(pd.date_range(start, "2024-01-10"))
    y = 100 + 0.2 * days.index + amplitude * np.cos(2 * np.pi * days.dt.day_of_year / 365)
    y += np.random.default_rng(0).normal(size=len(y))
    X = days.to_frame()
    y_pred = fit_regressor(X[:-10], y[:-10], blend=blend).predict(X[-10:])
    assert np.abs(y_pred - y[-10:]).max() < 6


def test_rising_probability_continues_into_a_new_year():
    X = pd.Series(pd.date_range("2022", "2024-01-10").repeat(10)).to_frame()
    y = np.random.default_rng(0).random(len(X)) < np.linspace(0, 0.9, len(X))
    model = EmbeddingForestClassifier(random_state=0).fit(X[:-100], y[:-100])
    assert model.predict_proba(X[-100:])[:, 1].min() > 0.75


def test_networks_learn_a_flag_that_alternates_by_row():
    X = pd.DataFrame({"flag": np.arange(100_002) % 2, "x": np.linspace(0, 1, 100_002)})
    y = X["flag"] + X["x"]
    model = fit_regressor(X, y, blend=1, n_estimators=1, epochs=1, prune=False, layers=[8])
    assert np.diff(model.predict(X[:2]))[0] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    "rescale",
    [
        lambda x: np.where(np.arange(len(x)) % 10, 1.7e12 + 1000 * x, 0),
        lambda x: np.where(np.arange(len(x)) % 10 > 5, 1.7e12 + 1000 * x, 0),
        lambda x: 1e-50 * x,
        lambda x: 1e-9 * x,
        lambda x: 1e40 * x,
    ],
    ids=["offset with 10% zeros", "offset with 60% zeros", "1e-50", "1e-9", "1e40"],
)
def test_accuracy_does_not_depend_on_the_scale_of_a_column(rescale):
    X, y, _ = make_linear_data(3000, 0)
    X["x"] = rescale(X["x"])
    is_test = (X.index >= 2000) & (X["x"] != 0)
    y_pred = fit_regressor(X[:2000], y[:2000], n_estimators=20).predict(X[is_test])
    assert compute_rmse(y_pred, y[is_test]) < 0.4


@pytest.mark.parametrize("scale", [1e-50, 1e40])
def test_accuracy_of_a_saved_model_does_not_depend_on_the_scale_of_the_target(scale, tmp_path):
    X, y, _ = make_linear_data(500, 0)
    fit_regressor(X, y * scale, n_estimators=5).save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert compute_rmse(loaded.predict(X) / scale, y) < 0.35
    assert explain.importance(loaded).index[0] == "x"
