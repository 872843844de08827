"""`monotonic_cst` holds for random rows on fine grids, even against the data."""

import numpy as np
import pandas as pd
import pytest

from fastembed_rf import EmbeddingForestClassifier, EmbeddingForestRegressor, load
from tests.support import compute_rmse
from tests.training.policies import GRADES, draw_amounts, make_policies

X, RATES = make_policies(2000)
X_TEST, TEST_RATES = make_policies(2000, 1)
CONSTRAINTS = {"level": 1, "age": -1, "grade": 1}
GRIDS = {
    "level": np.r_[-1e30, -1e6, np.arange(30, 140, 0.25), 1e6, 1e30],
    "age": np.sort(np.r_[np.linspace(0, 100, 300), 40 + np.arange(100) * 4e-6]),
    "grade": np.array(GRADES),
}


def assert_monotonic(model, rows):
    """Check the whole model and each of its members."""
    fitted = model.model_
    for column, direction in CONSTRAINTS.items():
        grid = GRIDS[column]
        frame = rows.loc[rows.index.repeat(len(grid))].assign(**{column: np.tile(grid, len(rows))})
        table = fitted.schema.transform_frame(frame)
        y_preds = {"model": fitted.predict(table), **fitted.predict_members(table)}
        for name, y_pred in y_preds.items():
            changes = direction * np.diff(y_pred[:, -1].reshape(len(rows), -1))
            assert changes.min() >= -1e-12, (column, name)


@pytest.mark.parametrize(
    ("seed", "parameters"),
    list(
        enumerate(
            [
                {},
                {"blend": 0},
                {"preset": "best", "loss": "gamma", "exposure_col": "years"},
                {"loss": "quantile", "quantile": 0.8, "layers": ()},
                {"log_target": True, "time_col": "day", "layers": (7, 5, 3)},
                None,
            ]
        )
    ),
)
def test_constraints_hold_where_the_data_contradicts_them(seed, parameters, tmp_path):
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(2000) // 2, "D")
    interaction = np.where(X["region"] < "r14", 1, -1) * (X["age"] / 30 + (X["grade"] == "high"))
    y = draw_amounts(
        RATES * np.exp(np.sin(X["level"] / 4) + interaction + np.arange(2000) / 2000), seed
    )
    X_train = X.assign(day=days, age=X["age"].mask(X.index % 10 == 0))[:900]
    options = {"monotonic_cst": CONSTRAINTS, "random_state": seed}
    if parameters is None:
        model = EmbeddingForestClassifier(**options).fit(X_train, y[:900] > np.median(y))
    else:
        model = EmbeddingForestRegressor(**options, **parameters).fit(X_train, y[:900])
    model.save(tmp_path / "model")
    rows = X_TEST[:25].assign(day=days[::80], region=["new", None, *X_TEST["region"][2:25]])
    assert_monotonic(load(tmp_path / "model"), rows)


def test_true_constraints_cost_no_accuracy():
    y = np.log(draw_amounts(RATES))
    y_test = np.log(draw_amounts(TEST_RATES, 1))
    errors = [
        compute_rmse(model.fit(X, y).predict(X_TEST), y_test)
        for model in (
            EmbeddingForestRegressor(random_state=0),
            EmbeddingForestRegressor(random_state=0, monotonic_cst=CONSTRAINTS),
        )
    ]
    assert errors[1] < 1.02 * errors[0]


def test_constrained_column_is_never_pruned_and_an_array_is_indexed():
    rows = np.c_[X["level"], X["level"], np.ones(len(X))]
    model = EmbeddingForestRegressor(monotonic_cst={0: 0, 1: 1, 2: -1}, preset="fast")
    assert {"x1", "x2"} <= set(model.fit(rows, RATES).model_.schema.used_columns)


def test_three_classes_are_rejected():
    with pytest.raises(ValueError, match="there are 3 classes"):
        EmbeddingForestClassifier(monotonic_cst={"age": 1}).fit(X[:90], np.arange(90) % 3)
