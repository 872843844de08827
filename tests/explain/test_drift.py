"""`measure_drift`, on synthetic data."""

import numpy as np
import pytest

from fastembed_rf import EmbeddingForestRegressor, explain, load
from tests.support import PROJECT_DIRECTORY
from tests.training.policies import make_policies

X, RATES = make_policies(3000)
X_NEW, NEW_RATES = make_policies(2000, 1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("drift") / "model"
    options = {"preset": "fast", "prune": False, "monotonic_cst": {"grade": 1}, "random_state": 0}
    EmbeddingForestRegressor(**options).fit(X, np.log(RATES)).save(path)
    return load(path)


def test_rows_of_the_same_distribution_are_stable(model):
    drift = explain.measure_drift(model, X_NEW)
    assert set(drift.index) == set(X.columns)
    assert drift["psi"].max() < 0.05
    assert not drift[["missing_change", "unseen_fraction"]].any(axis=None)
    assert drift["importance"].sum() == pytest.approx(1)
    assert explain.measure_drift(model, X)["psi"].max() == 0


@pytest.mark.parametrize(
    ("column", "values", "missing_change", "unseen_fraction"),
    [
        ("age", 1.3 * X_NEW["age"], 0, 0),
        ("level", 0.7 * X_NEW["level"], 0, 0),
        ("age", X_NEW["age"].mask(X_NEW.index < 400), 0.2, 0),
        ("region", X_NEW["region"].mask(X_NEW.index < 200, "new"), 0, 0.1),
        ("region", X_NEW["region"].mask(X_NEW.index < 800, "r3"), 0, 0),
        ("grade", "high", 0, 0),
    ],
)
def test_changed_column_comes_first(model, column, values, missing_change, unseen_fraction):
    drift = explain.measure_drift(model, X_NEW.assign(**{column: values}))
    assert drift.index[drift["psi"] > 0.25].tolist() == [column] == [drift.index[0]]
    assert drift["missing_change"][column] == pytest.approx(missing_change)
    assert drift["unseen_fraction"][column] == pytest.approx(unseen_fraction)


def test_plot_and_report_show_the_shift(model):
    shifted = X_NEW.assign(age=1.3 * X_NEW["age"])
    assert explain.plot_drift(model, X_new=shifted).get_yticklabels()[0].get_text() == "age"
    assert "shifted a lot: age." in explain.report(model, shifted, np.log(NEW_RATES)).html
    with pytest.raises(TypeError, match="X_new=rows"):
        explain.plot_drift(model, shifted)


def test_older_file_asks_for_a_new_fit():
    with pytest.raises(ValueError, match="fit it again"):
        explain.measure_drift(load(PROJECT_DIRECTORY / "tests/released/v2_regressor.ferf"), X)
