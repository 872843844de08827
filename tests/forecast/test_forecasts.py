"""Forecasts of synthetic series whose true means are known."""

import numpy as np
import pandas as pd
import pytest

from fastembed_rf import explain, load
from tests.forecast.builders import build_weekly_rows, compute_coverage, fit_forecaster
from tests.support import compute_rmse


@pytest.fixture(scope="module")
def declining_stores():
    """Stores of very different sizes, each of which declines by 25% a year."""
    X, weeks, stores = build_weekly_rows(130, 45)
    sizes = np.geomspace(50, 50_000, 45)
    X["floor_area"] = sizes[stores] ** 0.5
    means = sizes[stores] * 0.75 ** (weeks / 52)
    y = means * np.random.default_rng(0).lognormal(0, 0.08, len(X))
    is_past = weeks < 104
    return X[~is_past], y[~is_past], means[~is_past], fit_forecaster(X[is_past], y[is_past])


def test_trend_is_proportional_to_each_store(declining_stores):
    X, _, means, model = declining_stores
    ratios = pd.Series(model.predict(X) / means).groupby(X["store"].to_numpy()).mean()
    np.testing.assert_allclose(ratios, 1, atol=0.08)


def test_intervals_scale_with_the_store(declining_stores):
    X, y, means, model = declining_stores
    interval = model.predict_interval(X)
    for tercile in range(3):
        is_selected = pd.qcut(means, 3, labels=False) == tercile
        assert 0.83 < compute_coverage(interval[is_selected], y[is_selected]) < 0.97


@pytest.mark.filterwarnings("ignore:Most categories")
def test_scale_of_an_unseen_store_comes_from_its_attributes(declining_stores):
    X, _, means, model = declining_stores
    errors = np.log(model.predict(X.assign(store="new")) / means)
    assert np.abs(errors).mean() < 0.4  # One scale for all the stores would give 1.8.


def test_multiplicative_trend_is_saved_and_explained(declining_stores, tmp_path):
    X, _, _, model = declining_stores
    model.save(tmp_path / "model")
    loaded_model = load(tmp_path / "model")
    np.testing.assert_array_equal(loaded_model.predict(X), model.predict(X))
    assert loaded_model.predict_interval(X).equals(model.predict_interval(X))
    assert loaded_model.predict(X.iloc[7].to_dict()) == pytest.approx(model.predict(X)[7])
    terms = explain.contributions(loaded_model, X)
    np.testing.assert_allclose(terms.sum(axis=1), model.predict(X))
    assert terms["date"].mean() < -0.2 * terms["baseline"].mean()
    assert np.corrcoef(terms["store"], model.predict(X))[0, 1] > 0.95


def test_later_time_is_not_novel_but_an_earlier_one_is(declining_stores):
    X, _, _, model = declining_stores
    assert not explain.novelty(model, X).any(axis=None)
    assert explain.novelty(model, X.assign(date=pd.Timestamp("2001")))["date"].all()


def test_flat_stores_do_not_follow_large_growing_ones():
    X, weeks, stores = build_weekly_rows(116, 45)
    means = np.where(stores < 40, 100, 5000 * (1 + weeks / 52))
    y = means * np.random.default_rng(0).normal(1, 0.05, len(X))
    is_past = weeks < 104
    y_pred = fit_forecaster(X[is_past], y[is_past]).predict(X[~is_past])
    np.testing.assert_allclose(y_pred, means[~is_past], rtol=0.07)


@pytest.mark.parametrize("early_sale_count", [0, 1])
def test_series_of_zeros_responds_to_its_other_columns(early_sale_count):
    X, weeks, stores = build_weekly_rows(48, 60)
    rng = np.random.default_rng(0)
    is_past = weeks < 40
    is_unlaunched = stores < 5
    X["is_stocked"] = np.where(is_unlaunched, ~is_past, rng.random(len(X)) < 0.7)
    means = X["is_stocked"].to_numpy() * rng.lognormal(3, 0.4, 60)[stores]
    y = rng.poisson(means) + is_unlaunched * (weeks < early_sale_count)
    y_pred = fit_forecaster(X[is_past], y[is_past], loss="poisson").predict(X)
    is_launch = is_unlaunched & ~is_past
    assert 0.25 < y_pred[is_launch].sum() / means[is_launch].sum() < 1.5
    assert y_pred[is_unlaunched & is_past].mean() < 1


def test_sparse_counts_follow_their_growth():
    X, weeks, _ = build_weekly_rows(112, 200)
    means = 0.1 + 0.3 * weeks / 104
    y = np.random.default_rng(0).poisson(means)
    is_past = weeks < 104
    y_pred = fit_forecaster(X[is_past], y[is_past], loss="poisson").predict(X[~is_past])
    # The training rows' mean is 40% too low.
    assert y_pred.mean() == pytest.approx(means[~is_past].mean(), rel=0.15)


@pytest.mark.parametrize("time_col", ["date", None])
def test_december_peak_does_not_become_a_level(time_col):
    X = pd.DataFrame({"date": pd.date_range("2022", "2024-01-31")})
    y = 100 + 80 * (X["date"].dt.month == 12) + np.random.default_rng(0).normal(0, 5, len(X))
    model = fit_forecaster(X[:-31], y[:-31], time_col=time_col)
    assert model.predict(X[-31:]).mean() == pytest.approx(100, abs=5)
    assert compute_coverage(model.predict_interval(X[-31:]), y[-31:]) > 0.75


@pytest.mark.parametrize(("past_week_count", "max_rmse"), [(170, 0.35), (62, 0.42)])
def test_each_series_has_its_own_spike_weeks(past_week_count, max_rmse):
    X, weeks, stores = build_weekly_rows(past_week_count + 40, 120)
    rng = np.random.default_rng(0)
    spikes = 3 * (rng.random((120, 52)) < 0.07)
    y = rng.normal(size=120)[stores] + spikes[stores, weeks % 52] + rng.normal(0, 0.3, len(X))
    is_past = weeks < past_week_count
    y_pred = fit_forecaster(X[is_past], y[is_past]).predict(X[~is_past])
    assert compute_rmse(y_pred, y[~is_past]) < max_rmse  # The noise is 0.3, and the spikes 0.77.


def test_holiday_of_one_department_is_learned_from_one_year():
    X, weeks, series = build_weekly_rows(104, 60)
    X["store"] = [f"s{index}" for index in series // 6]
    X["department"] = [f"d{index}" for index in series % 6]
    rng = np.random.default_rng(0)
    is_holiday = (weeks % 52 == 46) & (series % 6 == 0)
    means = rng.lognormal(6, 1, 60)[series] * (1 + 3 * is_holiday)
    y = means * rng.normal(1, 0.1, len(X))
    is_past = weeks < 90
    y_pred = fit_forecaster(X[is_past], y[is_past]).predict(X[~is_past])
    np.testing.assert_allclose(y_pred, means[~is_past], rtol=0.2)


def test_heavy_tailed_noise_is_not_repeated_as_a_season():
    X, weeks, _ = build_weekly_rows(130, 60)
    y = np.random.default_rng(0).standard_t(2, len(X))
    is_past = weeks < 90
    y_pred = fit_forecaster(X[is_past], y[is_past]).predict(X[~is_past])
    assert y_pred.std() < 0.3


@pytest.mark.parametrize("seed", range(3))
def test_level_at_the_end_of_about_a_year_is_kept(seed):
    rng = np.random.default_rng(seed)
    days = np.sort(rng.integers(0, 420, 5000))
    X = pd.DataFrame({"date": pd.Timestamp("2022") + pd.to_timedelta(days, "D")})
    X["size"] = rng.normal(size=len(X))
    y = X["size"] + 0.3 * np.clip((days - 270) / 40, 0, 1) + rng.normal(0, 0.3, len(X))
    is_past = days < 360
    y_pred = fit_forecaster(X[is_past], y[is_past], random_state=seed).predict(X[~is_past])
    assert abs(np.mean(y_pred - y[~is_past])) < 0.06


@pytest.mark.parametrize("change", ["ship date", "mistyped year", "missing time"])
def test_trend_survives_other_dates_and_bad_times(change):
    rng = np.random.default_rng(0)
    days = np.arange(3000) // 4
    X = pd.DataFrame({"date": pd.Timestamp("2021") + pd.to_timedelta(days, "D").as_unit("s")})
    y = 100 + 0.2 * days + rng.normal(0, 4, len(X))
    if change == "ship date":
        X["ship_date"] = X["date"] + pd.to_timedelta(rng.integers(1, 5, len(X)), "D")
    else:
        X.loc[1600, "date"] = pd.Timestamp("2202-02-05") if change == "mistyped year" else pd.NaT
    y_pred = fit_forecaster(X[:2600], y[:2600]).predict(X[2600:])
    assert abs(np.mean(y_pred - y[2600:])) < 2  # Without a trend it would be -10.


@pytest.mark.parametrize("step_std", [0, 0.3])
def test_interval_width_follows_the_error_at_each_horizon(step_std):
    X, weeks, _ = build_weekly_rows(156, 80)
    rng = np.random.default_rng(0)
    y = step_std * rng.normal(size=(156, 80)).cumsum(0).ravel() + rng.normal(0, 0.3, len(X))
    model = fit_forecaster(X[weeks < 104], y[weeks < 104])
    interval = model.predict_interval(X)
    widths = (interval["upper"] - interval["lower"]).groupby(weeks).mean()
    if step_std:  # The errors of a perfect forecast grow by 4.5 from lead 1 to lead 52.
        assert 3 < widths[155] / widths[104] < 6
    else:
        assert widths[155] / widths[104] < 1.2
    for is_selected in ((weeks >= 104) & (weeks < 110), weeks >= 145):
        assert 0.8 < compute_coverage(interval[is_selected], y[is_selected]) < 0.97


@pytest.mark.parametrize("frequency", ["MS", "ME", "QS"])
def test_monthly_and_quarterly_seasons_are_learned(frequency):
    dates = pd.date_range("2015", "2021", freq=frequency, inclusive="left").repeat(30)
    stores = np.arange(len(dates)) % 30
    X = pd.DataFrame({"store": stores.astype(str), "date": dates})
    rng = np.random.default_rng(0)
    y = rng.normal(size=(30, 13))[stores, dates.month] + rng.normal(0, 0.2, len(X))
    is_past = dates < "2020"
    y_pred = fit_forecaster(X[is_past], y[is_past]).predict(X[~is_past])
    assert compute_rmse(y_pred, y[~is_past]) < 0.4  # The season has a variance of 1.


def test_saved_season_of_one_year_does_not_give_a_row_exactly():
    X, weeks, stores = build_weekly_rows(62, 100)
    rng = np.random.default_rng(0)
    y = 5 * rng.normal(size=(100, 52))[stores, weeks % 52] + rng.normal(0, 0.3, len(X))
    is_single = (weeks >= 10) & (weeks < 52)
    residuals = (fit_forecaster(X, y).predict(X) - y)[is_single]
    assert np.median(np.abs(residuals)) > 0.15
    assert np.mean(np.abs(residuals) < 0.005) < 0.02
