"""Date parts and splits by time, through the public helpers."""

import numpy as np
import pandas as pd
import pytest

from fastembed_rf import add_datepart, split_by_time
from fastembed_rf.crossfit.folds import assign_folds


@pytest.mark.parametrize("row_count", [3000, 9000])
def test_date_parts_match_pandas(row_count):
    seconds = np.random.default_rng(0).integers(-(10**9), 3 * 10**9, row_count)
    dates = pd.Series(pd.to_datetime(seconds, unit="s"))
    frame = pd.DataFrame({"saledate": dates.dt.as_unit("us")})
    parts = add_datepart(frame, "saledate")
    pandas_names = {"Dayofweek": "day_of_week", "Dayofyear": "day_of_year"}
    for name in parts.columns.drop(["saleWeek", "saleElapsed"]):
        part = name.removeprefix("sale")
        assert (parts[name] == getattr(dates.dt, pandas_names.get(part, part.lower()))).all()
    assert (parts["saleWeek"] == dates.dt.isocalendar().week).all()
    assert (parts["saleElapsed"] == seconds).all()
    assert "saleHour" in parts
    assert list(frame.columns) == ["saledate"]


@pytest.mark.parametrize("dtype", [object, "string"])
@pytest.mark.parametrize(
    "pattern", ["%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S.999Z", "%Y-%m-%d %H:%M:%S-08:00"]
)
def test_date_parts_do_not_depend_on_the_row_count(pattern, dtype):
    seconds = np.random.default_rng(0).integers(-(10**9), 3 * 10**9, 6000)
    frame = pd.DataFrame({"at": pd.to_datetime(seconds, unit="s").strftime(pattern)}, dtype=dtype)
    frame.iloc[::7] = None
    expected = add_datepart(frame[:150], "at", time=True)
    pd.testing.assert_frame_equal(add_datepart(frame, "at", time=True)[:150], expected)
    frame.iloc[-1] = pd.Timestamp("2021-02-28").strftime(pattern).replace("-28", "-30")
    with pytest.raises(ValueError, match="'at' should hold dates.*2021-02-30"):
        add_datepart(frame, "at")


def test_date_parts_keep_existing_columns_and_missing_values():
    parts = add_datepart(pd.DataFrame({"Date": ["2020-05-17", None], "Year": 1}, [7, 7]), "Date")
    assert parts["Year"].tolist() == [1, 1]
    assert parts["Year_"].iloc[0] == 2020
    assert np.isnan(parts["Elapsed"].iloc[1])
    assert "Hour" not in parts


@pytest.mark.parametrize("seed", range(5))
def test_every_training_time_precedes_every_validation_time(seed):
    day_offsets = np.random.default_rng(seed).integers(0, 60, 200)
    days = pd.Series(pd.Timestamp("2011-09-25") + pd.to_timedelta(day_offsets, "D"))
    frame = pd.DataFrame(
        {"string": days.dt.strftime("%m/%d/%Y 0:00"), "number": days.dt.day_of_year}
    )
    for column, start in [("string", None), ("string", "2011-11-01"), ("number", 300)]:
        training_indices, validation_indices = split_by_time(frame, column, start)
        assert sorted(training_indices + validation_indices) == list(range(200))
        assert days[training_indices].max() < days[validation_indices].min()
    folds = assign_folds(np.arange(200), seed, frame["number"].to_numpy(float))
    assert days[~folds.is_validation].max() < days[folds.is_validation].min()
    assert 0.1 < folds.is_validation.mean() <= 0.2


@pytest.mark.parametrize(("start", "message"), [("2030-01-01", "on or after"), (2011, "same")])
def test_impossible_split_is_an_error(start, message):
    with pytest.raises(ValueError, match=message):
        split_by_time(pd.DataFrame({"day": ["2020-01-01", "2021-01-01"]}), "day", start)
