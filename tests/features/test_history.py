"""Seasonal effects and recent levels of entities, and the yearly parts of a date."""

import numpy as np
import pandas as pd
import pytest

from fastembed_rf import EmbeddingForestRegressor, load
from fastembed_rf.features import crosses
from fastembed_rf.features.time.history import EntityHistory
from tests.features.builders import compute_correlation, fit_derived_features, fit_regressor
from tests.support import compute_rmse

SHOP_COUNT = 60
START_DATE = pd.Timestamp("2022-01-03")


def make_weekly_sales(week_count, random_walk_step=0.0):
    """Each shop has a level, and either an effect for each week of the year or a random walk."""
    rng = np.random.default_rng(0)
    weeks, shops = np.divmod(np.arange(SHOP_COUNT * week_count), SHOP_COUNT)
    levels = rng.normal(size=SHOP_COUNT)[shops]
    seasonal_effects = rng.normal(size=(SHOP_COUNT, 52))[shops, weeks % 52]
    random_walks = rng.normal(size=(week_count, SHOP_COUNT)).cumsum(0).ravel()
    deviations = random_walk_step * random_walks if random_walk_step else seasonal_effects
    y = levels + deviations + 0.2 * rng.normal(size=len(shops))
    dates = START_DATE + pd.to_timedelta(7 * weeks, "D")
    return pd.DataFrame({"shop": [f"s{shop}" for shop in shops], "date": dates}), y


def test_seasonal_effects_are_learned_and_saved(tmp_path):
    X, y = make_weekly_sales(170)
    model = fit_regressor(X[:-900], y[:-900], time_col="date")
    assert model.column_kinds_["date"] in ("date and seasons", "date, seasons and recent level")
    model.save(tmp_path / "model")
    y_pred = load(tmp_path / "model").predict(X[-900:])
    assert compute_rmse(y_pred, y[-900:]) < 0.35  # The seasonal effects have a variance of 1.
    unseen_rows = X[-2:].assign(shop=["new", "s1"], date=[pd.Timestamp("2030-01-01"), pd.NaT])
    assert np.isfinite(model.predict(unseen_rows)).all()


@pytest.mark.filterwarnings("ignore:Most categories")
def test_unseen_entity_is_predicted_from_its_other_columns():
    X, y = make_weekly_sales(170)
    shops = X["shop"].str[1:].astype(int)
    X["floor"] = np.random.default_rng(1).normal(size=SHOP_COUNT)[shops]
    floor_effects = 3 * X["floor"]
    y = y + floor_effects
    is_unseen = X["shop"].str.endswith(("1", "2"))
    model = fit_regressor(X[~is_unseen], y[~is_unseen], time_col="date")
    assert "seasons" in model.column_kinds_["date"]
    oracle_rmse = compute_rmse(floor_effects[is_unseen], y[is_unseen])
    assert compute_rmse(model.predict(X[is_unseen]), y[is_unseen]) < 1.35 * oracle_rmse


def test_recent_level_is_learned_unless_disabled():
    X, y = make_weekly_sales(45, random_walk_step=0.2)
    model = fit_regressor(X[:-240], y[:-240], time_col="date")
    baseline = fit_regressor(X[:-240], y[:-240], time_col="date", readings={"date": []})
    assert model.column_kinds_["date"] == "date and recent level"
    assert baseline.column_kinds_["date"] == "date"
    # A shop's mean over all weeks would have an RMSE of about 0.8.
    assert compute_rmse(model.predict(X[-240:]), y[-240:]) < 0.5


def test_holiday_week_is_learned():
    rng = np.random.default_rng(0)
    dates = pd.date_range("2021-01-01", "2023-12-31").repeat(6)
    X = pd.DataFrame({"date": dates, "kind": rng.choice([*"abc"], len(dates))})
    is_holiday = dates.isocalendar()["week"].to_numpy() == 47
    is_test = dates >= "2023-09-01"
    y = (X["kind"] == "a") * (2 + np.sin(dates.month)) - 3 * is_holiday + rng.normal(size=len(X))
    residuals = y - fit_regressor(X[~is_test], y[~is_test], time_col="date").predict(X)
    assert abs(residuals[is_test & is_holiday].mean()) < 1


def test_history_does_not_leak_adjacent_days():
    """Each shop has a shock in each week, which the other years cannot predict."""
    rng = np.random.default_rng(0)
    days, shops = np.divmod(np.arange(20 * 900), 20)
    shocks = rng.normal(size=(20, 200))[shops, days // 7]
    y = rng.normal(size=20)[shops] + rng.normal(size=(20, 52))[shops, days // 7 % 52] + shocks
    X = pd.DataFrame({"shop": shops.astype(str), "date": START_DATE + pd.to_timedelta(days, "D")})
    data = fit_derived_features(X, y)
    (history,) = data.schema.get_features(EntityHistory)
    _, deviation_name = history.array_names
    assert history.seasonal_effect.part == "Week"
    assert abs(compute_correlation(data.table[deviation_name], shocks)) < 0.05


def test_no_cross_depends_on_a_part_that_the_history_drops(monkeypatch):
    def select_every_cross(data, features, is_forecast):
        return [["shop", feature.name] for feature in features if feature.part]

    monkeypatch.setattr(crosses, "select_wide_crosses", select_every_cross)
    X, y = make_weekly_sales(170)
    data = fit_derived_features(X, y)
    assert "date (dayofyear)" not in data.schema.feature_names
    assert data.schema.transform_frame(X).row_count == len(X)


def test_entity_that_is_a_group_gets_no_history():
    X, y = make_weekly_sales(120)
    data = fit_derived_features(X, y, groups=X["shop"])
    assert data.schema.get_features(EntityHistory) == []
    model = EmbeddingForestRegressor(time_col="date", preset="fast").fit(X, y, groups=X["shop"])
    assert model.column_kinds_["date"] == "date"


@pytest.mark.parametrize(("week_count", "is_dropped"), [(46, True), (60, False)])
def test_yearly_parts_are_dropped_if_the_span_is_under_a_year(week_count, is_dropped):
    X, y = make_weekly_sales(week_count)
    y += 2 * (X["date"].dt.month == 2)
    reasons = fit_regressor(X, y, time_col="date").pruned_["reason"]
    assert reasons.str.contains("less than a year").any() == is_dropped
