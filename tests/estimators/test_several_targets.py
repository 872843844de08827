"""A two-dimensional `y`, on synthetic data."""

import numpy as np
import pandas as pd
import pytest

from fastembed_rf import EmbeddingForestClassifier, EmbeddingForestRegressor, explain, load
from tests.features.builders import make_titles
from tests.training.policies import make_policies


def make_table(row_count, seed):
    X, rates = make_policies(row_count, seed)
    titles, effects = make_titles(row_count, seed)
    y = pd.DataFrame({"cost": np.log(rates) + effects, "size": 1e4 * (X["years"] - effects / 3)})
    return X.join(titles), y + np.random.default_rng(seed).normal(0, [0.3, 1000], y.shape)


X, Y = make_table(2000, 0)
X_TEST, Y_TEST = make_table(800, 1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("targets") / "model"
    fitted = EmbeddingForestRegressor(random_state=0).fit(X, Y)
    fitted.save(path)
    np.testing.assert_array_equal(load(path).predict(X_TEST), fitted.predict(X_TEST))
    return load(path)


def test_each_target_is_as_accurate_as_alone_and_shares_the_embeddings(model):
    for name, estimator in model.estimators_.items():
        alone = EmbeddingForestRegressor(random_state=0).fit(X, Y[name])
        expected = alone.score(X_TEST, Y_TEST[name])
        assert estimator.score(X_TEST, Y_TEST[name]) > expected - 0.02
        np.testing.assert_allclose(estimator.embeddings_["region"], model.embeddings_["region"])
    assert model.predict(X_TEST.iloc[0].to_dict()).shape == (1, 2)
    assert model.validation_score_ == pytest.approx(model.score(X_TEST, Y_TEST), abs=0.05)


def test_intervals_and_explanations_are_by_target(model):
    intervals = model.predict_interval(X_TEST)
    terms = explain.contributions(model, X_TEST)
    errors = explain.compare(model, X_TEST, Y_TEST[["size", "cost"]])
    for index, name in enumerate(Y):
        is_covered = Y_TEST[name].between(intervals[name, "lower"], intervals[name, "upper"])
        assert is_covered.mean() == pytest.approx(0.9, abs=0.05)
        np.testing.assert_allclose(terms[name].sum(axis=1), model.predict(X_TEST)[:, index])
        assert errors.loc[(name, "this model"), "RMSE"] < 0.6 * Y_TEST[name].std()
    assert explain.importance(model, X_TEST, Y_TEST)["cost", "permutation"]["level"] > 0.1
    assert explain.measure_drift(model, X_TEST)["psi"].max() < 0.1
    html = explain.report(model, X_TEST, Y_TEST).html
    assert "<h1>How well the model predicts size</h1>" in html
    assert model.members_.loc["cost", "weight"].sum() == pytest.approx(1)
    with pytest.raises(ValueError, match=r"model.estimators_\['cost'\]"):
        explain.plot_importance(model)


def test_multi_label_classification_with_validation_rows_and_a_time_limit():
    labels, test_labels = ((y > Y.median()).to_numpy(int) for y in (Y, Y_TEST))
    model = EmbeddingForestClassifier(random_state=0, time_limit=600, monotonic_cst={"level": 1})
    model.fit(X, labels, X_val=X_TEST, y_val=test_labels)
    assert (model.predict(X_TEST) == test_labels).mean() == pytest.approx(model.validation_score_)
    assert model.validation_score_ > 0.8
    assert [each.shape for each in model.predict_proba(X_TEST)] == [(800, 2)] * 2
    assert not hasattr(model.fit(X[:50], labels[:50, 0]), "estimators_")


def test_invalid_targets_are_rejected():
    with pytest.raises(ValueError, match="'b' has 3 classes"):
        EmbeddingForestClassifier().fit(X[:6], pd.DataFrame({"a": [0, 1] * 3, "b": [0, 1, 2] * 2}))
    with pytest.raises(ValueError, match="y_val must have a column for each target"):
        EmbeddingForestRegressor().fit(X, Y, X_val=X_TEST, y_val=Y_TEST["cost"])
    with pytest.raises(ValueError, match="'size' is missing"):
        EmbeddingForestRegressor().fit(X, Y.assign(size=np.nan))
