import numpy as np
import pandas as pd
import pytest

from fastembed_rf import EmbeddingForestRegressor, load
from fastembed_rf.data.target import Target
from fastembed_rf.ensemble.blending import select_weights
from fastembed_rf.ensemble.presets import PRESETS
from tests.support import make_shop_sales

ROW_COUNT = 20_000


def select_for_errors(error_stds, row_count=ROW_COUNT, is_forecast=False):
    """Return the weights of members whose errors are independent, with these deviations."""
    rng = np.random.default_rng(0)
    y_true = rng.normal(size=(row_count, 1))
    y_preds = {
        name: y_true + error_std * rng.normal(size=y_true.shape)
        for name, error_std in error_stds.items()
    }
    return select_weights(
        Target(y_true[:, 0], np.ones(row_count)), y_preds, PRESETS["balanced"], is_forecast
    )


def test_weights_are_proportional_to_the_inverse_error_variances():
    weights = select_for_errors({"forest": 2, "nets": 1, "boosting": 0.6**-0.5})
    assert weights == pytest.approx({"forest": 0.135, "nets": 0.54, "boosting": 0.325}, abs=0.04)


@pytest.mark.parametrize(("error_std", "is_kept"), [(4.5, True), (6.5, False)])
def test_optional_member_needs_its_minimum_gain(error_std, is_kept):
    # A weight of 0.05 saves 4.7% of the loss in the first case, and nothing in the second.
    assert ("boosting" in select_for_errors({"nets": 1, "boosting": error_std})) == is_kept


def test_constant_never_gets_all_the_weight():
    assert select_for_errors({"forest": 1, "constant": 0}) == {"forest": 0.05, "constant": 0.95}


def test_equal_predictions_keep_the_prior_weights():
    assert select_for_errors({"forest": 0, "nets": 0}) == {"forest": 0.35, "nets": 0.65}


def test_few_validation_rows_stay_nearer_to_the_prior_weights():
    errors = {"forest": 1, "nets": 2}
    assert select_for_errors(errors, 6)["nets"] > select_for_errors(errors)["nets"]


def test_forecast_stays_nearer_to_the_prior_weights():
    errors = {"forest": 1, "nets": 2}
    assert select_for_errors(errors, is_forecast=True)["nets"] > select_for_errors(errors)["nets"]


def test_row_weights_decide_which_member_is_better():
    y_true = np.random.default_rng(0).normal(size=(4000, 1))
    is_heavy = np.arange(4000)[:, None] < 400
    y_preds = {"forest": y_true + ~is_heavy, "nets": y_true + is_heavy}
    target = Target(y_true[:, 0], np.where(is_heavy[:, 0], 81.0, 1.0))
    assert select_weights(target, y_preds, PRESETS["balanced"])["forest"] == pytest.approx(
        0.9, abs=0.051
    )


@pytest.mark.parametrize("blend", [0, 0.3, 1])
def test_fixed_blend_is_the_weight_of_the_networks(blend):
    X, y = make_shop_sales(300)
    estimator = EmbeddingForestRegressor(blend=blend, n_estimators=3, random_state=0).fit(X, y)
    model = estimator.model_
    table = model.schema.transform(X)
    expected = (1 - blend) * model.isolate_member("forest").predict(table)
    if blend:
        expected += blend * model.isolate_member("nets").predict(table)
    assert estimator.blend_ == blend
    np.testing.assert_allclose(estimator.predict(X), expected[:, 0])


def test_constant_gets_most_weight_for_a_noise_target(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(80, 30))).add_prefix("x")
    estimator = EmbeddingForestRegressor(prune=False, random_state=0).fit(X, rng.normal(size=80))
    estimator.save(tmp_path / "model")
    weights = estimator.model_.weights
    assert weights["constant"] >= 0.5
    assert estimator.blend_ == pytest.approx(weights.get("nets", 0) / (1 - weights["constant"]))
    assert load(tmp_path / "model").blend_ == estimator.blend_
