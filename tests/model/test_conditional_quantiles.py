"""Quantiles by group, at point masses and on small tables. Every table here is synthetic."""

import numpy as np
import pandas as pd
import pytest

from fastembed_rf import EmbeddingForestRegressor, load


def fit_model(X, y, sample_weight=None, **options):
    model = EmbeddingForestRegressor(**{"random_state": 0, "n_estimators": 10, **options})
    return model.fit(X, y, sample_weight)


def make_orders(row_count, seed, supplier_count=200):
    """Return the features, each row's supplier index, and a generator for the noise."""
    rng = np.random.default_rng(seed)
    suppliers = rng.integers(supplier_count, size=row_count)
    X = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["x", "z"])
    return X.assign(supplier=[f"s{index}" for index in suppliers]), suppliers, rng


def compute_coverage(model, X, y, coverage=0.9):
    interval = model.predict_interval(X, coverage)
    return ((interval["lower"] <= y) & (y <= interval["upper"])).mean()


def make_heteroscedastic_orders(row_count, seed, column_type):
    X, suppliers, rng = make_orders(row_count, seed)
    is_noisy = suppliers % 10 == 3
    X["useless"] = rng.random(row_count) < 0.02
    if column_type == "integer":
        X["supplier"] = np.random.default_rng(0).permutation(200)[suppliers]
    elif column_type == "number":
        X["supplier"] = is_noisy + 0.5
    return X, 10 * X["x"] + np.where(is_noisy, 4, 1) * rng.normal(size=row_count), is_noisy


@pytest.mark.parametrize("column_type", ["text", "integer", "number"])
def test_column_that_predicts_only_the_scale_is_used_for_intervals(column_type, tmp_path):
    X, y, is_noisy = make_heteroscedastic_orders(8000, 10, column_type)
    coverages = []
    pruned_columns = set()
    for seed in range(3):
        X_train, y_train, _ = make_heteroscedastic_orders(3000, seed, column_type)
        fit_model(X_train, y_train).save(tmp_path / "model")
        model = load(tmp_path / "model")
        pruned_columns |= set(model.pruned_["column"])
        X_kept = X.drop(columns=model.pruned_["column"])
        masks = (is_noisy, ~is_noisy)
        coverages.append([compute_coverage(model, X_kept[mask], y[mask]) for mask in masks])
    np.testing.assert_allclose(np.mean(coverages, axis=0), 0.9, atol=0.06)
    assert pruned_columns == {"useless"}


def test_quantiles_follow_skew_that_differs_by_group():
    def make_table(seed):
        X, suppliers, rng = make_orders(6000, seed, 20)
        signs = np.where(suppliers % 2, 1, -1)
        return X, X["x"] + signs * (rng.exponential(size=6000) - 1), signs

    model = fit_model(*make_table(0)[:2])
    X, y, signs = make_table(1)
    levels = [0.1, 0.5, 0.9]
    fractions = model.predict_quantiles(X, levels).ge(y, axis=0).groupby(signs).mean()
    np.testing.assert_allclose(fractions, [levels, levels], atol=0.06)


@pytest.mark.parametrize(
    ("atom", "sign", "loss"),
    [
        (0, 1, "squared_error"),
        (0, 1, "poisson"),
        (500, -1, "squared_error"),
        (0, 0, "squared_error"),
    ],
    ids=["minimum", "poisson", "maximum", "interior"],
)
def test_median_is_the_atom_only_where_the_atom_is_the_majority(atom, sign, loss, tmp_path):
    def make_table(row_count, seed):
        X, suppliers, rng = make_orders(row_count, seed, 10)
        is_atom = rng.random(row_count) < np.where(suppliers == 0, 0.1, 0.9)
        offsets = rng.gamma(4, 25, row_count) * (sign or rng.choice([-1, 1, 1, 1], row_count))
        return X, atom + np.where(is_atom, 0, offsets), suppliers == 0

    fit_model(*make_table(4000, 0)[:2], loss=loss).save(tmp_path / "model")
    X, y, is_exception = make_table(10_000, 1)
    quantiles = load(tmp_path / "model").predict_quantiles(X, np.arange(1, 100) / 100)
    assert (np.diff(quantiles) >= 0).all()
    assert (quantiles[0.5][~is_exception] == atom).mean() > 0.99
    assert (y <= quantiles[0.5])[is_exception].mean() == pytest.approx(0.5, abs=0.1)
    assert (y <= quantiles[0.98]).mean() > 0.96


def test_atom_is_unaffected_by_the_trend():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"day": np.arange(5000) // 10, "x": rng.normal(size=5000)})
    y = (rng.random(5000) < 0.3) * (10 + X["day"] / 5) * rng.gamma(9, 1 / 9, 5000)
    model = fit_model(X[:4500], y[:4500], time_col="day")
    assert model.model_.trend is not None
    assert (model.predict_quantiles(X[4500:], 0.5)[0.5] == 0).mean() > 0.95
    assert compute_coverage(model, X[4500:], y[4500:]) > 0.85


@pytest.mark.parametrize("weight", [9, 9.5])
def test_quantiles_use_sample_weights(weight):
    X, _, rng = make_orders(2000, 0, 5)
    y = (rng.random(2000) < 0.7) * rng.uniform(10, 20, 2000)
    model = fit_model(X, y, np.where(y == 0, weight, 1))  # Zeros: 30% of rows, 80% of the weight.
    quantiles = model.predict_quantiles(make_orders(500, 1, 5)[0], [0.6, 0.9])
    assert (quantiles[0.6] == 0).mean() > 0.95
    assert quantiles[0.9].median() == pytest.approx(15, abs=1.5)


def make_linear_orders(row_count, seed):
    X, _, rng = make_orders(row_count, seed, 5)
    return X, X["x"] + rng.normal(size=row_count)


@pytest.mark.parametrize(("row_count", "coverage"), [(40, 0.9), (100, 0.9), (199, 0.99)])
def test_small_tables_reach_the_coverage(row_count, coverage):
    X, y = make_linear_orders(2000, 100)
    models = [fit_model(*make_linear_orders(row_count, seed)) for seed in range(8)]
    mean_coverage = np.mean([compute_coverage(model, X, y, coverage) for model in models])
    assert 1 - mean_coverage == pytest.approx(1 - coverage, rel=0.4, abs=0.007)


def test_unsupported_coverage_raises_with_the_required_row_count():
    X, y = make_linear_orders(198, 0)
    model = fit_model(X, y)
    with pytest.raises(ValueError, match="coverage=0.99 .* at least 199 training rows.* on 198"):
        model.predict_interval(X, 0.99)
    with pytest.raises(ValueError, match="999,999 training rows.*at most 20,000"):
        model.predict_quantiles(X, [0.5, 1e-6])


def test_interval_state_holds_no_statistic_of_a_single_row():
    X, y, _ = make_heteroscedastic_orders(4000, 0, "text")
    X.loc[:8, "supplier"] = ["rare"] * 4 + ["shared"] * 5
    y[:9] += [20, -20, 20, -20, 20, -20, 20, -20, 20]
    model = fit_model(X, y).model_
    table = model.intervals.residual_encodings["supplier"]
    vocabulary = model.schema.vocabularies["supplier"]
    assert not table[vocabulary.encode_value("rare")].any()
    assert table[vocabulary.encode_value("shared")].any()
    for values in (table, np.arcsinh(model.intervals.residual_quantiles)):
        np.testing.assert_allclose(64 * values, (64 * values).round(), atol=1e-9)
    assert not hasattr(model.intervals.scale_forest.estimator, "oob_prediction_")
    assert model.intervals.bounds == (-np.inf, np.inf)
