from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from fastembed_rf import EmbeddingForestClassifier, EmbeddingForestRegressor, load
from fastembed_rf.common import deadline
from fastembed_rf.common.deadline import Deadline
from fastembed_rf.common.errors import InputError, InputWarning
from fastembed_rf.estimators import base
from fastembed_rf.training import time_limit
from fastembed_rf.training.time_limit import FIRST_SAMPLE_ROW_COUNT, FitPlan, plan_next_fit
from tests.support import compute_rmse, make_shop_sales


@pytest.fixture
def clock(monkeypatch):
    """A fake clock, which advances only when its `timestamp` is changed."""
    clock = SimpleNamespace(timestamp=0.0)
    monkeypatch.setattr(deadline, "time", SimpleNamespace(time=lambda: clock.timestamp))
    return clock


@pytest.fixture
def simulate_fits(clock, monkeypatch):
    """A function that runs `fit_within_deadline` with fake fits, and returns their plans."""

    def make_data(row_count):
        return SimpleNamespace(table=SimpleNamespace(row_count=row_count), schema=None, source=None)

    def run_simulation(row_count, limit, compute_seconds, preset="best"):
        fits = []

        def fit_fake_model(datasets, options, _):
            (data,) = datasets
            clock.timestamp += compute_seconds(data.table.row_count)
            fits.append((data.table.row_count, options.preset.name))
            return fits[-1]

        monkeypatch.setattr(time_limit, "fit_models", fit_fake_model)
        monkeypatch.setattr(time_limit, "sample_datasets", lambda *args: [make_data(args[2])])
        monkeypatch.setattr(time_limit, "warn_user", lambda *_: None)
        clock.timestamp = 0.0
        options = EmbeddingForestRegressor(preset=preset)._build_fit_options(pd.DataFrame(), True)
        model, row_fraction = time_limit.fit_within_deadline(
            [make_data(row_count)], None, options, Deadline.from_time_limit(limit)
        )
        assert model == fits[-1]
        assert row_fraction == model[0] / row_count
        return fits

    return run_simulation


@pytest.mark.parametrize(
    "compute_seconds",
    [lambda row_count: 1 + row_count / 10_000, lambda row_count: 0.2 + row_count / 1000],
)
def test_fits_end_within_the_limit_and_use_much_of_it(simulate_fits, clock, compute_seconds):
    for limit in np.geomspace(5, 2000, 40):
        row_count, _ = simulate_fits(1_000_000, limit, compute_seconds)[-1]
        assert clock.timestamp <= 1.2 * limit
        assert row_count == 1_000_000 or compute_seconds(row_count) >= 0.3 * limit


def test_ample_limit_adds_only_the_smallest_fit(simulate_fits):
    fits = simulate_fits(100_000, 1e308, lambda row_count: row_count / 10_000)
    assert fits == [(FIRST_SAMPLE_ROW_COUNT, "fast"), (100_000, "best")]


def test_no_limit_makes_one_fit(simulate_fits):
    assert simulate_fits(100_000, None, lambda _: 1) == [(100_000, "best")]


@pytest.mark.parametrize(
    ("preset", "limit", "expected_presets"),
    [
        ("fast", 100, ["fast"]),
        ("balanced", 100, ["balanced"]),
        ("fast", 4.6, ["fast"]),
        ("balanced", 4.6, ["fast", "balanced"]),
        ("best", 4.6, ["fast", "balanced"]),
        ("best", 6, ["balanced"]),
        ("best", 8, ["balanced", "best"]),
        ("best", 17, ["best"]),
    ],
)
def test_all_rows_are_fitted_with_the_slowest_preset_that_has_time(
    simulate_fits, preset, limit, expected_presets
):
    fits = simulate_fits(2000, limit, lambda _: 1, preset)
    assert fits == [(500, "fast"), *((2000, name) for name in expected_presets)]


def test_only_a_small_table_is_fitted_without_a_sample():
    row_count = 2 * FIRST_SAMPLE_ROW_COUNT
    assert plan_next_fit([], FitPlan(row_count, "best"), 1) == (row_count, "best")
    assert plan_next_fit([], FitPlan(row_count, "best"), 0) == (row_count, "fast")
    assert plan_next_fit([], FitPlan(row_count + 1, "best"), 1) == (FIRST_SAMPLE_ROW_COUNT, "fast")


@pytest.mark.filterwarnings("error")
@pytest.mark.usefixtures("clock")
def test_ample_limit_gives_the_same_model_as_no_limit():
    X, y = make_shop_sales(1001, shop_count=20)
    X = X.drop(columns="day")
    expected, y_pred = (
        EmbeddingForestRegressor(time_limit=limit, random_state=np.random.RandomState(0))
        .fit(X, y)
        .predict(X)
        for limit in (None, 3600)
    )
    np.testing.assert_array_equal(y_pred, expected)


@pytest.fixture
def slow_reading(clock, monkeypatch):
    """Make the conversion of the table take 10 seconds on the fake clock."""
    to_frame = base.to_frame

    def convert_slowly(X):
        clock.timestamp += 10
        return to_frame(X)

    monkeypatch.setattr(base, "to_frame", convert_slowly)


@pytest.mark.usefixtures("slow_reading")
def test_expired_limit_gives_a_valid_model_and_one_warning(tmp_path):
    X, y = make_shop_sales(3000, shop_count=20)
    model = EmbeddingForestRegressor(time_limit=5, time_col="day", max_samples=2000, random_state=0)
    with pytest.warns(InputWarning, match="500 of the 3,000 training rows") as caught:
        model.fit(X, y)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert "boosting" not in model.members_.index
    assert compute_rmse(model.predict(X), y) < 0.5 * y.std()
    model.save(tmp_path / "model.ferf")
    loaded = load(tmp_path / "model.ferf")
    assert loaded.time_limit == 5
    assert loaded.column_kinds_ == model.column_kinds_
    np.testing.assert_allclose(loaded.predict(X), model.predict(X))


@pytest.mark.usefixtures("slow_reading")
def test_sampled_classifier_has_every_class():
    X, y = make_shop_sales(3000, shop_count=20)
    labels = np.where(y > y.median(), "high", "low")
    labels[:3] = ["a", "b", "c"]
    with pytest.warns(InputWarning, match="time_limit"):
        model = EmbeddingForestClassifier(time_limit=5, random_state=0).fit(X, labels)
    assert model.classes_.tolist() == ["a", "b", "c", "high", "low"]
    assert model.predict_proba(X).shape == (3000, 5)
    assert model.score(X, labels) > 0.8


@pytest.mark.usefixtures("slow_reading")
def test_readings_are_validated_on_the_whole_table():
    X, y = make_shop_sales(5000, shop_count=20)
    X = X[["shop"]].assign(north=X["price"][:12], east=X["price"][:12] + 1)
    readings = {"north": "latitude", "east": "longitude"}
    model = EmbeddingForestRegressor(time_limit=5, readings=readings, random_state=0)
    with pytest.warns(InputWarning, match="time_limit"):
        model.fit(X, y)
    assert "latitude" not in model.column_kinds_["north"]
    with pytest.raises(InputError, match="cannot be read as a location"):
        model.fit(X[6:], y[6:])
