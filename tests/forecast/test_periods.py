import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastembed_rf.forecast.periods import compute_season_slots, fit_period_grid


def to_seconds(dates):
    return dates.as_unit("s").astype(np.int64).to_numpy(float)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    frequency=st.sampled_from(["W", "MS", "ME", "QS", "YS"]),
    count=st.integers(9, 90),
    start_day=st.integers(0, 1500),
)
def test_each_time_of_a_regular_series_has_its_own_period(frequency, count, start_day):
    start = pd.Timestamp("1950") + pd.Timedelta(days=start_day)
    times = to_seconds(pd.date_range(start, periods=count, freq=frequency))
    periods = fit_period_grid(times, is_date=True).find_periods(times)
    np.testing.assert_array_equal(periods, np.arange(count))


@pytest.mark.parametrize(("day_count", "is_weekly"), [(180, False), (190, True)])
def test_days_form_weeks_from_half_a_year(day_count, is_weekly):
    times = to_seconds(pd.date_range("2020", periods=day_count))
    grid = fit_period_grid(times, is_date=True)
    assert bool(grid.periods_per_year) == is_weekly
    assert (grid.find_periods(times) >= 0).all()
    if is_weekly:
        assert (grid.find_periods(times) == grid.period_count - 1).sum() == 7


@pytest.mark.parametrize(("late_count", "is_ignored"), [(10, True), (11, False)])
def test_times_after_a_gap_are_ignored_only_if_they_are_few(late_count, is_ignored):
    times = np.r_[np.arange(1000.0), np.full(late_count, 5000)]
    periods = fit_period_grid(times, is_date=False).find_periods(times)
    assert (periods[:1000] >= 0).all()
    assert (periods[-1] < 0) == is_ignored


def test_slots_follow_the_calendar_year():
    slots = compute_season_slots(np.array([1, 1 - 52, 1 - 104, 1 - 157, 53]), 365.25 / 7)
    assert slots.tolist() == [0, 0, 0, 0, 0]
