"""Dates, durations and time zones in the forms that programs export."""

import io

import numpy as np
import pandas as pd
import pytest

import fastembed_rf as fe
from fastembed_rf.data.formats import DateFormat, TimeFormat
from fastembed_rf.data.parsing.dates import parse_dates
from fastembed_rf.data.parsing.times import parse_times
from fastembed_rf.features.column_types import fit_schema

DAYS = pd.Series(pd.date_range("2021-01-03", periods=500, freq="D"))
MOMENTS = DAYS + pd.to_timedelta(np.arange(500) * 7 % 1440, unit="m")
MONTHS = pd.Series(pd.date_range("2015-01-01", periods=60, freq="MS"))
FAST_OPTIONS = {"preset": "fast", "n_jobs": 1, "random_state": 0}


def read_column(values, **options):
    """Return the column's format, and its values as they are parsed."""
    column_format = fit_schema(pd.DataFrame({"when": values}), **options).formats["when"]
    parse_values = parse_dates if isinstance(column_format, DateFormat) else parse_times
    return column_format, parse_values(pd.Series(values), "when", column_format)


@pytest.mark.parametrize(
    ("expected", "pattern"),
    [
        (DAYS, "%y/%m/%d"),
        (DAYS, "%d/%m/%y"),
        (DAYS, "%m/%d/%y"),
        (DAYS, "%Y%m%d"),
        (DAYS, "%d/%b/%Y"),
        (DAYS, "%d-%b-%y"),
        (DAYS, "%d%b%Y"),
        (DAYS, "%A, %B %d, %Y"),
        (DAYS, "%Y年%m月%d日"),
        (DAYS, "%Y년 %m월 %d일"),
        (DAYS, "%Y. %m. %d."),
        (MOMENTS, "%d%b%Y:%H:%M:%S"),
        (MOMENTS, "%b %d %Y %I:%M%p"),
        (MOMENTS, "%Y-%m-%d %H:%M:%S.0000000"),
        (MOMENTS, "%Y%m%dT%H%M%S"),
        (MOMENTS, "%Y年%m月%d日 %H時%M分"),
        (MONTHS, "%b-%y"),
        (MONTHS, "%B %Y"),
        (MONTHS, "%Y-%m"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_exported_dates_are_read_without_options(expected, pattern):
    _, dates = read_column([moment.strftime(pattern) for moment in expected])
    np.testing.assert_array_equal(dates, expected.to_numpy("datetime64[s]"))


@pytest.mark.parametrize("dtype", ["int64", "float64"])
def test_compact_numbers_are_dates_unless_declared_numeric(dtype):
    numbers = DAYS.dt.strftime("%Y%m%d").astype(dtype)
    np.testing.assert_array_equal(read_column(numbers)[1], DAYS.to_numpy("datetime64[s]"))
    schema = fit_schema(numbers.to_frame("when"), cont_names=["when"])
    assert schema.describe_column_kinds() == {"when": "number"}


@pytest.mark.parametrize("start", [20210101, 20210000])
def test_consecutive_ids_are_not_dates(start):
    for count in (20, 500):
        schema = fit_schema(pd.DataFrame({"id": start + np.arange(count)}))
        assert not isinstance(schema.formats["id"], DateFormat)


def test_ambiguous_year_position_requires_date_format():
    strings = ["22/01/03", "22/02/04", "23/03/05"]
    with pytest.raises(ValueError, match="'when'.*22/01/03.*date_format"):
        read_column(strings)
    for declared, expected in (("YMD", "2022-01-03"), ("DMY", "2003-01-22")):
        assert read_column(strings, date_format={"when": declared})[1][0] == np.datetime64(expected)


def test_declared_pattern_is_used_and_a_mismatch_names_the_value():
    _, dates = read_column(["2021 day 032", "2022 day 001"], date_format={"when": "%Y day %j"})
    assert dates.astype(str).tolist() == ["2021-02-01T00:00:00", "2022-01-01T00:00:00"]
    with pytest.raises(ValueError, match="'when'.*'soon'.*date_format"):
        read_column(["2021 day 032", "soon"], date_format={"when": "%Y day %j"})


def test_clock_values_of_two_lengths_require_date_format():
    strings = ["12:30", "1:05:00", "3:10"]
    with pytest.raises(ValueError, match="'when'.*'12:30'.*date_format"):
        read_column(strings)
    for declared, expected in (("%M:%S", [750, 3900, 190]), ("%H:%M", [45000, 3900, 11400])):
        assert read_column(strings, date_format={"when": declared})[1].tolist() == expected


def test_clock_values_beyond_a_day_are_durations():
    column_format, seconds = read_column(["12:30", "1:05:00", "48:10"])
    assert column_format == TimeFormat(is_duration=True)
    assert seconds.tolist() == [750, 3900, 2890]


@pytest.mark.parametrize("convert", [lambda values: values, lambda values: values.astype(str)])
def test_saved_model_predicts_an_instant_equally_in_every_zone(convert, tmp_path):
    opened = pd.Series(pd.date_range("2024-03-01", periods=600, freq="h", tz="America/New_York"))
    y = 10.0 * opened.dt.hour.between(8, 12)
    X = pd.DataFrame({"opened": convert(opened)})
    fe.EmbeddingForestRegressor(**FAST_OPTIONS).fit(X, y).save(tmp_path / "model")
    model = fe.load(tmp_path / "model")
    assert model.score(X, y) > 0.9
    for zone in ("UTC", "Asia/Tokyo"):
        converted = pd.DataFrame({"opened": convert(opened.dt.tz_convert(zone))})
        np.testing.assert_array_equal(model.predict(converted), model.predict(X))
        np.testing.assert_allclose(model.predict(converted[9:10]), model.predict(X)[9], atol=1e-4)


def test_timedelta_column_is_read_back_from_csv():
    hours = np.random.default_rng(0).integers(0, 90, 200)
    X = pd.DataFrame({"wait": pd.to_timedelta(hours, unit="h")})
    model = fe.EmbeddingForestRegressor(**FAST_OPTIONS).fit(X, hours)
    from_csv = pd.read_csv(io.StringIO(X.to_csv(index=False)))
    np.testing.assert_array_equal(model.predict(from_csv), model.predict(X))
