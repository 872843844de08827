"""The losses and the exposure, through the regressor."""

import numpy as np
import pytest
from sklearn import metrics

from fastembed_rf import EmbeddingForestRegressor, explain, load
from tests.training.policies import draw_amounts, make_policies

X, RATES = make_policies(3000)
X_TEST, TEST_RATES = make_policies(3000, 1)
AMOUNTS = draw_amounts(RATES)
TEST_AMOUNTS = draw_amounts(TEST_RATES, 1)


def fit_regressor(X, y, **parameters):
    return EmbeddingForestRegressor(random_state=0, **parameters).fit(X, y)


@pytest.mark.parametrize(
    ("parameters", "level"),
    [
        ({"loss": "absolute_error"}, 0.5),
        ({"loss": "quantile", "quantile": 0.9}, 0.9),
        ({"loss": "quantile", "quantile": 0.2, "preset": "fast", "log_target": True}, 0.2),
    ],
)
def test_prediction_is_the_conditional_quantile(parameters, level, tmp_path):
    fit_regressor(X, AMOUNTS, **parameters).save(tmp_path / "model")
    model = load(tmp_path / "model")
    y_pred = model.predict(X_TEST)
    for mask in (np.median(TEST_RATES) > TEST_RATES, np.median(TEST_RATES) < TEST_RATES):
        assert np.mean(TEST_AMOUNTS[mask] <= y_pred[mask]) == pytest.approx(level, abs=0.07)
    assert model.members_["weight"]["forest"] == 0
    expected = metrics.d2_pinball_score(TEST_AMOUNTS, y_pred, alpha=level)
    assert model.validation_score_ == pytest.approx(expected, abs=0.07)
    lower, upper = model.predict_interval(X_TEST).to_numpy().T
    assert np.mean((lower <= TEST_AMOUNTS) & (upper >= TEST_AMOUNTS)) == pytest.approx(
        0.9, abs=0.04
    )


@pytest.mark.parametrize(
    ("parameters", "power", "label"),
    [
        ({"loss": "gamma"}, 2, "gamma deviance"),
        ({"loss": "tweedie", "tweedie_power": 1.3}, 1.3, "Tweedie deviance"),
    ],
)
def test_deviance_is_near_that_of_the_true_mean(parameters, power, label):
    model = fit_regressor(X, AMOUNTS, **parameters)
    deviance, best = (
        metrics.mean_tweedie_deviance(TEST_AMOUNTS, y_pred, power=power)
        for y_pred in (model.predict(X_TEST), TEST_RATES)
    )
    assert deviance < 1.08 * best
    errors = explain.compare(model, X_TEST, TEST_AMOUNTS)
    assert errors.loc["this model", label] == pytest.approx(deviance)


@pytest.fixture(scope="module")
def claims_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("claims") / "model"
    claims = np.random.default_rng(0).poisson(3 * RATES * X["years"])
    fit_regressor(X, claims, loss="poisson", exposure_col="years").save(path)
    return load(path)


def test_prediction_is_proportional_to_the_exposure(claims_model):
    rates = claims_model.predict(X_TEST.assign(years=1))
    assert np.mean(rates) == pytest.approx(3 * TEST_RATES.mean(), rel=0.06)
    for years in (X_TEST["years"], 0, 1e-9, 1234.567):
        y_pred = claims_model.predict(X_TEST.assign(years=years))
        np.testing.assert_allclose(y_pred, years * rates, rtol=1e-12)
    assert claims_model.column_kinds_["years"] == "exposure"


def test_explanations_and_intervals_follow_the_exposure(claims_model):
    terms = explain.contributions(claims_model, X_TEST)
    np.testing.assert_allclose(terms.sum(axis=1), claims_model.predict(X_TEST))
    assert terms["years"].corr(X_TEST["years"]) > 0.7
    claims = np.random.default_rng(1).poisson(3 * TEST_RATES * X_TEST["years"])
    lower, upper = claims_model.predict_interval(X_TEST).to_numpy().T
    is_covered = (lower <= claims) & (claims <= upper)
    for mask in (X_TEST["years"] < 0.4, X_TEST["years"] > 0.7):
        assert is_covered[mask].mean() > 0.87
    assert upper[X_TEST["years"] < 0.4].mean() < 0.6 * upper[X_TEST["years"] > 0.7].mean()
    assert not claims_model.predict_interval(X_TEST[:3].assign(years=0)).any(axis=None)


@pytest.mark.parametrize("years", [-1, np.nan])
def test_invalid_exposure_is_rejected_at_prediction(claims_model, years):
    with pytest.raises(ValueError, match="exposure 'years' is missing or negative"):
        claims_model.predict(X_TEST[:2].assign(years=years))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"loss": "gamma"}, "zero or negative in 1 row.*loss='tweedie'"),
        ({"loss": "quantile"}, "needs a level"),
        ({"loss": "quantile", "quantile": 1}, "quantile must be"),
        ({"quantile": 0.9}, "quantile has no effect"),
        ({"loss": "gamma", "tweedie_power": 1.5}, "tweedie_power has no effect"),
        ({"loss": "tweedie", "tweedie_power": 2.5}, "tweedie_power must be"),
        ({"loss": "absolute_error", "blend": 0}, "predicts means"),
        ({"exposure_col": "years"}, "needs a log link"),
        ({"loss": "poisson", "exposure_col": "days"}, "no column 'days'"),
        ({"loss": "poisson", "exposure_col": "region"}, "must hold numbers"),
        ({"loss": "poisson", "exposure_col": "age"}, "'age' is zero.* in 1 row"),
        ({"monotonic_cst": {"region": 1}}, "'region', which is neither"),
        ({"monotonic_cst": {"age": 2}}, "monotonic_cst must be"),
        ({"monotonic_cst": {"size": 1}}, "no column 'size'"),
        ({"monotonic_cst": {"age": 1}, "time_col": "age"}, "both monotonic_cst and time_col"),
    ],
)
def test_invalid_combination_is_rejected(parameters, message):
    with pytest.raises(ValueError, match=message):
        fit_regressor(X[:50].assign(age=np.arange(50) / 2), np.arange(50) ** 0.5, **parameters)
