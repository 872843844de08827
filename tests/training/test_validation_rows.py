"""`fit` with `X_val`, and the validation score with or without it."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from fastembed_rf import EmbeddingForestClassifier, EmbeddingForestRegressor, explain, load
from tests.training.policies import draw_amounts, make_policies

X, RATES = make_policies(2000)
X_VAL, VALIDATION_RATES = make_policies(800, 1)
Y = np.log(draw_amounts(RATES))
Y_VAL = np.log(draw_amounts(VALIDATION_RATES, 1))


def fit_regressor(X_val=X_VAL, y_val=Y_VAL, weights=None, **parameters):
    model = EmbeddingForestRegressor(random_state=0, **parameters)
    return model.fit(X, Y, X_val=X_val, y_val=y_val, sample_weight_val=weights)


@pytest.mark.parametrize("preset", ["fast", "balanced", "best"])
def test_score_is_that_of_the_validation_rows(preset):
    weights = np.arange(800) % 3
    model = fit_regressor(weights=weights, preset=preset, epochs=5)
    assert model.validation_score_ == pytest.approx(model.score(X_VAL, Y_VAL, weights))
    assert model.validation_score_ > 0.4
    assert model.members_["validation_loss"].notna().all()


def test_validation_rows_are_not_trained_on():
    X_val = X_VAL.assign(region=X_VAL["region"].mask(X_VAL.index < 100, "only here"))
    model = fit_regressor(X_val, Y_VAL + 5 * (X_VAL.index < 100))
    assert "only here" not in model.embeddings_["region"].index
    assert abs(np.mean(model.predict(X_val)[:100] - Y_VAL[:100])) < 0.4


def test_validation_rows_decide_the_stop_the_weights_and_the_intervals():
    model = fit_regressor(y_val=np.random.default_rng(0).permutation(Y_VAL))
    assert model.members_["weight"]["constant"] > 0.5
    assert model.loss_history_["validation"].idxmin() < 3
    noisy_y = Y_VAL + np.random.default_rng(0).normal(0, 2, 800)
    lower, upper = fit_regressor(X_VAL[:400], noisy_y[:400]).predict_interval(X_VAL[400:]).T.values
    assert np.mean((lower <= noisy_y[400:]) & (noisy_y[400:] <= upper)) == pytest.approx(
        0.9, abs=0.05
    )


def test_forecast_with_an_exposure_takes_later_validation_rows():
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(2000) // 4, "D")
    frame = X.assign(day=days)
    y = draw_amounts(RATES * X["years"] * np.exp(np.arange(2000) / 1000))
    model = EmbeddingForestRegressor(loss="gamma", exposure_col="years", time_col="day")
    model.set_params(random_state=0).fit(frame[:1700], y[:1700], X_val=frame[1700:], y_val=y[1700:])
    assert model.validation_score_ > 0.5
    lower, upper = model.predict_interval(frame[1700:]).to_numpy().T
    assert np.mean((lower <= y[1700:]) & (y[1700:] <= upper)) == pytest.approx(0.9, abs=0.03)


def test_score_and_history_exist_without_validation_rows(tmp_path):
    for model, y, y_test in [
        (EmbeddingForestRegressor(random_state=0), Y, Y_VAL),
        (EmbeddingForestClassifier(random_state=0), Y > -0.6, Y_VAL > -0.6),
    ]:
        model.fit(X, y).save(tmp_path / "model")
        loaded = load(tmp_path / "model")
        assert loaded.validation_score_ == pytest.approx(model.score(X_VAL, y_test), abs=0.06)
        pd.testing.assert_frame_equal(loaded.loss_history_, model.loss_history_)
        lines = explain.plot_loss_history(loaded).lines
        assert [line.get_label() for line in lines] == ["training", "validation"]
        assert 0.3 < lines[1].get_ydata().min() < 0.9


def test_pipeline_routes_and_transforms_the_validation_rows():
    with sklearn.config_context(enable_metadata_routing=True):
        model = EmbeddingForestClassifier(preset="fast", class_weight="balanced")
        steps = [
            ("rename", FunctionTransformer(lambda frame: frame.add_prefix("a_"))),
            ("model", model.set_fit_request(X_val=True, y_val=True)),
        ]
        pipeline = clone(Pipeline(steps, transform_input=["X_val"]))
        pipeline.fit(X, Y > 0, X_val=X_VAL, y_val=Y_VAL > 0)
        assert pipeline[-1].validation_score_ == np.mean(pipeline.predict(X_VAL) == (Y_VAL > 0))


def test_invalid_validation_rows_are_rejected():
    with pytest.raises(ValueError, match="both X_val and y_val"):
        fit_regressor(y_val=None)
    with pytest.raises(ValueError, match="y_val has 5"):
        fit_regressor(y_val=Y_VAL[:5])
    with pytest.raises(ValueError, match="no column 'age'"):
        fit_regressor(X_VAL.drop(columns="age"))
    with pytest.raises(ValueError, match="class 'c' in row 1"):
        EmbeddingForestClassifier().fit(X[:4], list("abab"), X_val=X[:2], y_val=["a", "c"])
