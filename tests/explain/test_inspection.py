from inspect import signature

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from fastembed_rf import EmbeddingForestClassifier, EmbeddingForestRegressor, explain, load
from tests.support import compute_rmse, make_shop_sales


def make_additive_terms(row_count):
    """Return independent columns, and each one's term in an additive function.

    The terms have mean 0, so they are the exact Shapley values of their sum.
    """
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "colour": rng.choice(["red", "green", "blue"], row_count),
            "linear": rng.uniform(-1, 1, row_count),
            "quadratic": rng.uniform(-1, 1, row_count),
            "unused": rng.uniform(-1, 1, row_count),
        }
    )
    terms = pd.DataFrame(
        {
            "colour": X["colour"].map({"red": -1.0, "green": 0.25, "blue": 0.75}),
            "linear": -X["linear"],
            "quadratic": X["quadratic"] ** 2 - 1 / 3,
            "unused": 0.0,
        }
    )
    return X, terms


@pytest.mark.parametrize("blend", [0, 0.5, 1])
def test_contributions_equal_the_terms_of_an_additive_function(blend):
    X, expected = make_additive_terms(3000)
    model = EmbeddingForestRegressor(blend=blend, n_estimators=20, random_state=0)
    actual = explain.contributions(model.fit(X, 5 + expected.sum(axis=1)), X)
    np.testing.assert_allclose(actual["baseline"], 5, atol=0.1)
    for column in X.columns:  # The nonzero terms have standard deviations from 0.3 to 0.74.
        assert compute_rmse(actual[column], expected[column]) < 0.1


def test_log_target_contributions_divide_the_change_in_proportion_to_the_log_terms():
    X, log_terms = make_additive_terms(3000)
    log_change = log_terms.sum(axis=1)
    y = 100 * np.exp(log_change)
    model = EmbeddingForestRegressor(log_target=True, n_estimators=20, random_state=0).fit(X, y)
    actual = explain.contributions(model, X)
    expected = log_terms.mul((y - 100) / log_change, axis=0)
    np.testing.assert_allclose(actual["baseline"], 100, rtol=0.1)
    for column in X.columns:  # The nonzero terms have standard deviations from 35 to 85.
        assert compute_rmse(actual[column], expected[column]) < 12


def test_class_contributions_equal_the_terms_of_an_additive_probability():
    X, terms = make_additive_terms(8000)
    expected = 0.2 * terms
    is_positive = np.random.default_rng(1).random(len(X)) < 0.5 + expected.sum(axis=1)
    model = EmbeddingForestClassifier(n_estimators=20, random_state=0)
    model.fit(X, np.where(is_positive, "yes", "no"))
    for label, sign in (("yes", 1), ("no", -1)):
        actual = explain.contributions(model, X[:1000], label)
        np.testing.assert_allclose(actual["baseline"], 0.5, atol=0.03)
        for column in X.columns:  # The nonzero terms have standard deviations from 0.06 to 0.15.
            assert compute_rmse(actual[column], sign * expected[column][:1000]) < 0.04


def test_contributions_have_a_term_for_each_column_and_zero_for_a_constant(markup_case):
    terms = explain.contributions(markup_case.model, markup_case.X)
    assert list(terms.columns) == ["baseline", *markup_case.X.columns]
    assert not terms["constant"].any()


@pytest.mark.parametrize("markup_case", ["multiclass"], indirect=True)
def test_contributions_default_to_the_predicted_class(markup_case):
    model = markup_case.model
    X = markup_case.X[:5]
    terms = explain.contributions(model, X)
    for index, label in enumerate(model.predict(X)):
        np.testing.assert_allclose(
            terms.iloc[index], explain.contributions(model, X, label).iloc[index]
        )


@pytest.mark.parametrize("blend", [0, 1])
@pytest.mark.parametrize("task", ["squared_error", "poisson", "binary", "multiclass"])
def test_change_in_one_column_is_attributed_to_that_column(task, blend):
    X, y = make_shop_sales(3000)
    parameters = {"blend": blend, "n_estimators": 20, "random_state": 0}
    if class_count := {"binary": 2, "multiclass": 3}.get(task):
        y = pd.qcut(y, class_count, labels=False)
        model = EmbeddingForestClassifier(**parameters).fit(X, y)
    else:
        model = EmbeddingForestRegressor(loss=task, **parameters).fit(X, y - y.min())
    low_terms, high_terms = (
        explain.contributions(model, X[:300].assign(price=price), 0)
        for price in X["price"].quantile([0.2, 0.8])
    )
    changes = (high_terms - low_terms).mean()
    tolerance = 0.45 if class_count else 0.2  # The probability is not additive.
    assert changes["price"] / changes.sum() == pytest.approx(1, abs=tolerance)
    assert changes["baseline"] == 0
    importances = pd.Series(model.feature_importances_, X.columns)
    assert importances.sum() == pytest.approx(1)
    assert importances[["shop", "price"]].min() > importances["open"]


def test_neighbours_have_the_same_group_and_a_similar_target():
    rng = np.random.default_rng(0)
    items = rng.integers(200, size=4000)
    effects = rng.normal(size=200)
    X = pd.DataFrame({"item": items.astype(str), "group": np.array([*"abcde"])[items % 5]})
    y = effects[items] + 2 * (items % 5 == 0) + 0.1 * rng.normal(size=4000)
    model = EmbeddingForestRegressor(n_estimators=5, cat_names=["item"], random_state=0).fit(X, y)
    neighbours = [explain.neighbours(model, "item", item, 3).index for item in range(200)]
    neighbours = np.array(neighbours, int).T
    assert (neighbours % 5 == np.arange(200) % 5).mean() > 0.95
    assert np.abs(effects[neighbours] - effects).mean() < 0.3  # For random items it is 1.1.


def test_neighbours_of_the_highest_category_are_high(sales_model):
    shop_names = [f"shop {index}" for index in range(60)]
    shop_levels = pd.Series(np.random.default_rng(99).normal(size=60), shop_names)
    nearest = explain.neighbours(sales_model, "shop", shop_levels.idxmax(), 3)
    assert shop_levels.idxmax() not in nearest.index
    assert (shop_levels[nearest.index] > shop_levels.quantile(0.85)).all()


def test_neighbours_reject_an_unseen_category(sales_model):
    with pytest.raises(ValueError, match="'mall' is not one of"):
        explain.neighbours(sales_model, "shop", "mall")


def test_novelty_marks_values_outside_the_training_data(sales_model, tmp_path):
    X, _ = make_shop_sales(4000)
    assert not explain.novelty(sales_model, X).any(axis=None)
    low = X["price"].min()
    high = X["price"].max()
    X_new = X[:6].set_axis([*"abcdef"]).astype({"shop": object})
    X_new["shop"] = ["mall", None, "SHOP 1", "shop 2", "shop 3", "shop 4"]
    X_new["price"] = [low, high, np.nextafter(low, -9), np.nextafter(high, 99), np.nan, low]
    sales_model.save(tmp_path / "model")
    for model in (sales_model, load(tmp_path / "model")):
        labels = explain.novelty(model, X_new)
        assert labels["shop"].tolist() == ["new category", "newly missing", "", "", "", ""]
        assert labels["price"].tolist() == ["", "", *["out of range"] * 2, "newly missing", ""]
        assert labels.any(axis=1).to_dict() == dict(zip("abcdef", [True] * 5 + [False]))
    record = X_new.iloc[0].to_dict()
    assert explain.novelty(sales_model, record)["shop"].tolist() == ["new category"]


@pytest.mark.filterwarnings("ignore:Most categories")
def test_error_for_a_meta_estimator_names_the_attribute_to_pass():
    X, y = make_shop_sales(100)
    estimator = EmbeddingForestRegressor(n_estimators=2, epochs=1)
    meta_estimators = {
        r"model\[-1\]": make_pipeline(estimator),
        "model.best_estimator_": GridSearchCV(estimator, {}, cv=2),
        "model.regressor_": TransformedTargetRegressor(estimator),
    }
    for message, meta_estimator in meta_estimators.items():
        meta_estimator.fit(X, y)
        for name in {*explain.__all__} - {"Report", "plot_backtest"}:
            function = getattr(explain, name)
            parameters = signature(function).parameters.values()
            required_count = sum(parameter.default is parameter.empty for parameter in parameters)
            with pytest.raises(TypeError, match=message):
                function(meta_estimator, *[X] * (required_count - 1))


def test_importance_ranks_columns_by_their_effect(sales_model):
    importances = explain.importance(sales_model, *make_shop_sales(seed=1))
    assert list(importances.index[:2]) == ["shop", "price"]
    assert importances.index[-1] == "open"
    assert importances["impurity"].sum() == pytest.approx(1)


def test_permutation_importance_requires_y(sales_model):
    X, _ = make_shop_sales(50)
    with pytest.raises(ValueError, match="y is None"):
        explain.importance(sales_model, X)


def test_partial_dependence_recovers_a_slope(sales_model):
    X, _ = make_shop_sales(seed=1)
    means = explain.partial_dependence(sales_model, X, "price")["prediction"]
    slope, _ = np.polyfit(means.index, means, 1)
    assert slope == pytest.approx(-2, abs=0.25)


def test_partial_dependence_is_the_mean_prediction_with_a_constant_column(sales_model):
    X, _ = make_shop_sales(300, seed=1)
    means = explain.partial_dependence(sales_model, X, "size")["prediction"]
    assert means["Large"] == pytest.approx(sales_model.predict(X.assign(size="Large")).mean())
