"""Intervals, counts and class weights. Every table here is synthetic."""

import numpy as np
import pandas as pd
import pytest

from fastembed_rf import EmbeddingForestClassifier, EmbeddingForestRegressor, explain, load
from fastembed_rf.cli import main
from tests.support import RELEASED_DIRECTORY


def fit_model(X, y, groups=None, sample_weight=None, **options):
    model = EmbeddingForestRegressor(**{"random_state": 0, "n_estimators": 15, **options})
    return model.fit(X, y, sample_weight, groups)


def make_sales(row_count, seed, first_shop=0):
    """The noise is four times as large where x is positive."""
    rng = np.random.default_rng(seed)
    shops = first_shop + rng.integers(100, size=row_count)
    x = rng.normal(size=row_count)
    noise = np.where(x > 0, 0.8, 0.2) * rng.normal(size=row_count)
    y = x + np.random.default_rng(9).normal(size=300)[shops] + noise
    return pd.DataFrame({"shop": [f"s{index}" for index in shops], "x": x}), y


def compute_coverage(model, X, y, coverage=0.9):
    interval = model.predict_interval(X, coverage)
    return ((interval["lower"] <= y) & (y <= interval["upper"])).mean()


@pytest.fixture(scope="module")
def model():
    return fit_model(*make_sales(6000, 0))


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.99])
def test_intervals_reach_their_coverage_on_new_rows(model, coverage):
    # Both the 1,200 validation rows and the 4,000 test rows add sampling error.
    standard_error = (coverage * (1 - coverage) * (1 / 1200 + 1 / 4000)) ** 0.5
    actual_coverage = compute_coverage(model, *make_sales(4000, 1), coverage)
    assert actual_coverage == pytest.approx(coverage, abs=3 * standard_error)


def test_intervals_are_wider_where_the_target_is_noisy(model):
    X, y = make_sales(4000, 1)
    widths = model.predict_interval(X).diff(axis=1)["upper"]
    is_noisy = X["x"] > 0
    assert widths[is_noisy].mean() > 2.5 * widths[~is_noisy].mean()
    for mask in (is_noisy, ~is_noisy):
        assert compute_coverage(model, X[mask], y[mask]) == pytest.approx(0.9, abs=0.05)


@pytest.mark.filterwarnings("ignore:Most categories")
@pytest.mark.parametrize("has_groups", [False, True])
def test_intervals_cover_unseen_categories(model, has_groups):
    if has_groups:
        X, y = make_sales(6000, 0)
        model = fit_model(X, y, groups=X["shop"])
    assert compute_coverage(model, *make_sales(3000, 1, first_shop=100)) > 0.8


@pytest.mark.parametrize("log_target", [False, True])
def test_intervals_stay_within_bounds_that_many_rows_reach(log_target):
    X, y = make_sales(2000, 0)
    ratings = (y + 3).round().clip(1, 5)
    model = fit_model(X, ratings, log_target=log_target)
    interval = model.predict_interval(X, 0.99)
    assert interval["lower"].min() == pytest.approx(1)
    assert interval["upper"].max() == pytest.approx(5)
    assert compute_coverage(model, X, ratings, 0.99) > 0.98


def test_maximum_of_a_continuous_target_is_not_a_bound():
    X, y = make_sales(2000, 0)
    assert fit_model(X, y).predict_interval(X, 0.999)["upper"].max() > y.max()


def test_forecast_is_calibrated_on_the_latest_rows():
    X, y = make_sales(6000, 0)
    X["day"] = np.arange(6000) // 10
    y += (X["day"] > 380) * 2 * np.random.default_rng(1).normal(size=6000)
    model = fit_model(X[:5000], y[:5000], time_col="day")
    assert compute_coverage(model, X[5000:], y[5000:]) == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("options", [{}, {"log_target": True}, {"loss": "poisson"}, {"blend": 0}])
def test_quantiles_never_cross_and_are_equal_after_loading(options, tmp_path):
    X, y = make_sales(2000, 0)
    X_test, y_test = make_sales(1000, 1)
    X_test.index += 7
    levels = [0.5, 5e-4, 0.25, 0.75, 0.9995]
    model = fit_model(X, np.exp(y / 2), **options)
    quantiles = model.predict_quantiles(X_test, levels)
    assert list(quantiles.columns) == levels
    assert quantiles.index.equals(X_test.index)
    assert (np.diff(quantiles.sort_index(axis=1)) >= 0).all()
    assert quantiles.min(axis=None) >= 0
    assert (np.exp(y_test / 2) < quantiles[0.75]).mean() == pytest.approx(0.75, abs=0.07)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.predict_quantiles(X_test, levels), quantiles)


@pytest.mark.parametrize("row_count", [1, 3, 99, 101])
@pytest.mark.parametrize("scale", [0, 1e-30, 1e30])
def test_intervals_are_finite_for_any_size_and_scale(row_count, scale):
    X, y = make_sales(row_count, 0)
    levels = [1 / (row_count + 1), row_count / (row_count + 1)]
    quantiles = fit_model(X, scale * y, epochs=1).predict_quantiles(X, levels)
    assert np.isfinite(quantiles).all(axis=None)
    assert (np.diff(quantiles) >= 0).all()


@pytest.mark.parametrize("coverage", [90, 0, 1, -0.5, "0.9", None, np.nan])
def test_invalid_coverage_raises_with_the_valid_range(model, coverage):
    X, _ = make_sales(1, 0)
    with pytest.raises(ValueError, match="between 0 and 1, such as 0.9 for 90%"):
        model.predict_interval(X, coverage)
    with pytest.raises(ValueError, match="quantiles must lie between 0 and 1"):
        model.predict_quantiles(X, [0.5, coverage])


def test_format_1_model_requires_a_refit_only_for_intervals_and_novelty():
    model = load(RELEASED_DIRECTORY / "v1_regressor.ferf")
    X = pd.read_csv(RELEASED_DIRECTORY / "v1_rows.csv")
    with pytest.raises(ValueError, match="format 1.*fit it again"):
        model.predict_interval(X)
    with pytest.raises(ValueError, match="format 1.*fit it again"):
        explain.novelty(model, X)
    np.testing.assert_allclose(explain.contributions(model, X).sum(axis=1), model.predict(X))
    assert model.feature_importances_.sum() == pytest.approx(1)


@pytest.mark.parametrize("blend", ["auto", 0])
def test_poisson_predictions_are_positive_and_match_the_total(blend):
    X, y = make_sales(8000, 0)
    counts = np.random.default_rng(0).poisson(np.exp(y / 2 - 2)) * (X["shop"] != "s1")
    y_pred = fit_model(X, counts, loss="poisson", blend=blend).predict(X)
    assert y_pred.min() > 0
    assert y_pred.sum() == pytest.approx(counts.sum(), rel=0.03)
    assert np.corrcoef(np.log(y_pred), y)[0, 1] > 0.6


def test_poisson_trend_is_multiplicative():
    rng = np.random.default_rng(0)
    days = np.arange(6000) // 10
    is_large = rng.random(6000) < 0.5
    means = np.where(is_large, 50, 1) * (1 + days / 200)
    X = pd.DataFrame({"day": days, "is_large": is_large})
    model = fit_model(X[:5500], rng.poisson(means)[:5500], loss="poisson", time_col="day")
    np.testing.assert_allclose(model.predict(X[5500:]), means[5500:], rtol=0.2)
    np.testing.assert_allclose(explain.contributions(model, X).sum(axis=1), model.predict(X))


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([1, 0, -1], {"loss": "poisson"}, "'n' is negative in 1 row.*loss='squared_error'"),
        ([0, 0, 0], {"loss": "poisson"}, "'n' is always zero"),
        ([1, 0, 2], {"log_target": True}, "'n' is zero or negative.*loss='poisson'"),
        ([1, 3, 2], {"log_target": True, "loss": "poisson"}, "remove log_target"),
        ([1, 3, 2], {"loss": "huber"}, "'tweedie', 'gamma', not 'huber'"),
    ],
)
def test_invalid_target_or_loss_raises_with_the_remedy(values, options, message):
    X, _ = make_sales(3, 0)
    with pytest.raises(ValueError, match=message):
        fit_model(X, pd.Series(values, name="n"), **options)


def test_class_weights_equal_sample_weights(tmp_path):
    X, y = make_sales(1000, 0)
    y = np.where(y > 2, "rare", "usual")

    def predict_rare_class(sample_weight=None, **options):
        model = EmbeddingForestClassifier(n_estimators=10, random_state=0, **options)
        model.fit(X, y, sample_weight).save(tmp_path / "model")
        return load(tmp_path / "model").predict_proba(X)[:, 0]

    weighted = predict_rare_class(np.where(y == "rare", 4, 1))
    np.testing.assert_allclose(predict_rare_class(class_weight={"rare": 4}), weighted, atol=1e-6)
    assert predict_rare_class().mean() < weighted.mean()
    assert predict_rare_class(class_weight="balanced").mean() > weighted.mean()


@pytest.mark.parametrize(
    ("class_weight", "message"),
    [({"other": 2}, "among the classes"), ({"rare": -1}, "non-negative"), (3, "'balanced' or")],
)
def test_invalid_class_weight_raises_with_the_remedy(class_weight, message):
    X, y = make_sales(1000, 0)
    model = EmbeddingForestClassifier(class_weight=class_weight)
    with pytest.raises(ValueError, match=message):
        model.fit(X, np.where(y > 2, "rare", "usual"))


def test_cli_supports_groups_weights_counts_and_intervals(tmp_path, capsys):
    X, y = make_sales(600, 0)
    X["n"] = np.random.default_rng(0).poisson(np.exp(y / 3))
    X["w"] = np.arange(600) % 3
    data_path = str(tmp_path / "sales.csv")
    model_path = str(tmp_path / "model")
    output_path = str(tmp_path / "predictions.csv")
    X.to_csv(data_path, index=False)
    fit_command = ["fit", data_path, "--out", model_path, "--target", "n"]
    fit_command += ["--quiet", "--loss", "poisson"]
    predict_command = ["predict", model_path, data_path, "--out", output_path]

    assert main([*fit_command, "--groups", "shop", "--weight", "w"]) == 0
    output = capsys.readouterr().out
    assert "random groups" in output
    assert "Skipped 200 rows (zero weight)" in output

    assert main([*predict_command, "--interval", "0.8"]) == 0
    model = fit_model(
        X[["shop", "x"]], X["n"], X["shop"], X["w"], loss="poisson", n_estimators=None
    )
    expected = model.predict_interval(X, 0.8).assign(prediction=model.predict(X))
    pd.testing.assert_frame_equal(pd.read_csv(output_path), expected, atol=1e-4)

    assert main([*predict_command, "--interval", "90"]) != 0
    assert "such as 0.9" in capsys.readouterr().err
    assert main([*fit_command, "--weight", "x"]) != 0
    assert "The weight 'x' has" in capsys.readouterr().err
