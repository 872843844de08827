import numpy as np
import pytest
from sklearn.metrics import log_loss

from fastembed_rf import EmbeddingForestRegressor, explain
from fastembed_rf.model.evaluation import predict_test_rows
from tests.support import compute_rmse, make_shop_sales


def test_compare_scores_the_model_and_the_baselines(sales_model):
    X, y = make_shop_sales(seed=1)
    errors = explain.compare(sales_model, X, y, *make_shop_sales(4000))["RMSE"]
    assert errors["this model"] == pytest.approx(compute_rmse(sales_model.predict(X), y))
    assert errors["this model"] < errors["plain forest"] < errors["guessing the average"]
    assert errors["guessing the average"] == pytest.approx(y.std(), rel=0.01)


@pytest.mark.parametrize("markup_case", ["multiclass"], indirect=True)
def test_classification_metrics_match_scikit_learn(markup_case):
    model = markup_case.model
    X = markup_case.X
    y = markup_case.y
    weights = np.linspace(0.5, 2, len(X))
    metrics = explain.compare(model, X, y, sample_weight=weights).loc["this model"]
    expected_loss = log_loss(y, model.predict_proba(X), sample_weight=weights)
    assert metrics["log loss"] == pytest.approx(expected_loss, rel=1e-3)
    assert metrics["error rate"] == pytest.approx(1 - model.score(X, y, weights))


def test_shared_member_evaluation_matches_separate_predictions(sales_model):
    X, _ = make_shop_sales(200, seed=1)
    predictions = predict_test_rows(sales_model.model_, X, 1, [0.5, 0.9])
    np.testing.assert_allclose(predictions.y_pred[:, 0], sales_model.predict(X))
    for coverage in (0.5, 0.9):
        expected_bounds = sales_model.predict_interval(X, coverage)
        np.testing.assert_allclose(predictions.intervals[coverage], expected_bounds)
    forest_predictions = sales_model.forest_.predict(explain.forest_inputs(sales_model, X))
    np.testing.assert_allclose(predictions.by_member["forest"][:, 0], forest_predictions, 1e-6)


def test_compare_scores_the_forest_when_its_weight_is_zero():
    X, y = make_shop_sales(400, shop_count=8)
    model = EmbeddingForestRegressor(blend=1, n_estimators=5, random_state=0).fit(X, y)
    errors = explain.compare(model, X, y)["RMSE"]
    forest_predictions = model.forest_.predict(explain.forest_inputs(model, X))
    assert errors["its forest alone"] == pytest.approx(compute_rmse(forest_predictions, y))
    assert errors["its nets alone"] == errors["this model"]
