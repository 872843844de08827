"""Rolling backtests, and the naive baselines that they share with `compare`."""

import numpy as np
import pandas as pd
import pytest

from fastembed_rf import (
    EmbeddingForestClassifier,
    EmbeddingForestRegressor,
    explain,
    run_backtest,
)
from tests.forecast.builders import build_weekly_rows, fit_forecaster
from tests.support import compute_rmse

STORE_COUNT = 12


@pytest.fixture(scope="module")
def sales():
    X, weeks, stores = build_weekly_rows(120, STORE_COUNT)
    rng = np.random.default_rng(0)
    seasons = rng.normal(0, 8, (STORE_COUNT, 52))[stores, weeks % 52]
    return X, 100 + 10 * stores + seasons + rng.normal(0, 4, len(X))


def create_forecaster(**parameters):
    parameters = {"time_col": "date", "preset": "fast", "random_state": 0} | parameters
    return EmbeddingForestRegressor(**parameters)


@pytest.fixture(scope="module")
def results(sales):
    return run_backtest(create_forecaster(), *sales, horizon="6W", n_splits=2)


def test_backtest_scores_each_split_as_a_fit_on_its_past_would(sales, results):
    X, y = sales
    assert results["origin"].unique().tolist() == X["date"].unique()[[107, 113]].tolist()
    assert (results["rows"] == 6 * STORE_COUNT).all()
    start, stop = 108 * STORE_COUNT, 114 * STORE_COUNT
    model = fit_forecaster(X[:start], y[:start])
    y_preds = {
        "this model": model.predict(X[start:stop]),
        "naive": np.tile(y[start - STORE_COUNT : start], 6),
        "seasonal naive": np.roll(y, 52 * STORE_COUNT)[start:stop],
    }
    expected = {method: compute_rmse(y_pred, y[start:stop]) for method, y_pred in y_preds.items()}
    first_split = results.query("split == 1").set_index("method")
    assert first_split["RMSE"].to_dict() == pytest.approx(expected)
    lower, upper = model.predict_interval(X[start:stop]).to_numpy().T
    coverage = np.mean((lower <= y[start:stop]) & (y[start:stop] <= upper))
    assert first_split["coverage"].dropna().to_dict() == {"this model": pytest.approx(coverage)}

    arguments = (model, X[start:stop], y[start:stop], X[:start], y[:start])
    assert explain.compare(*arguments)["RMSE"][[*expected]].to_dict() == pytest.approx(expected)
    assert "seasonal naive forecast would be off by" in explain.report(*arguments).html


def test_plot_shows_the_mean_actual_value_of_each_week(sales, results):
    lines = {line.get_label(): line for line in explain.plot_backtest(results).lines}
    expected = sales[1].reshape(-1, STORE_COUNT).mean(1)[108:114]
    np.testing.assert_allclose(lines["actual"].get_ydata(), expected)
    assert {"this model", "seasonal naive"} < lines.keys()
    assert len(pd.concat([results, results])) == 12


def test_daily_series_without_an_earlier_year_repeats_its_last_week():
    X = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=91).strftime("%d/%m/%Y")})
    y = np.arange(91) % 7 + 1.0
    results = run_backtest(create_forecaster(log_target=True), X, y, "1M", 1).set_index("method")
    assert results.loc["seasonal naive", "RMSE"] == pytest.approx(0, abs=1e-9)
    assert results.loc["naive", "origin"] == pd.Timestamp("2024-02-29")


def test_classifier_is_backtested_on_numeric_times():
    periods, stores = np.divmod(np.arange(600), 10)
    X = pd.DataFrame({"period": periods, "store": stores})
    model = EmbeddingForestClassifier(time_col="period", preset="fast", random_state=0)
    results = run_backtest(model, X, np.where(stores < 4, "closed", "open"), 5, 1)
    assert results["origin"].tolist() == [54] * 3
    assert results["error rate"].tolist() == [0] * 3
    assert not hasattr(model, "model_")


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({"time_col": None}, {}, "set time_col"),
        ({"time_col": "day"}, {}, "'day'"),
        ({}, {"horizon": 12}, "positive duration"),
        ({}, {"horizon": "soon"}, "positive duration"),
        ({}, {"horizon": "-1W"}, "positive duration"),
        ({}, {"horizon": "1Y"}, "before the first origin"),
        ({}, {"horizon": "1D"}, "without rows"),
        ({}, {"n_splits": 0}, "n_splits"),
        ({}, {"coverage": 90}, "coverage"),
    ],
)
def test_invalid_backtest_names_the_remedy(sales, parameters, arguments, message):
    with pytest.raises(ValueError, match=message):
        run_backtest(create_forecaster(**parameters), *sales, **arguments)
