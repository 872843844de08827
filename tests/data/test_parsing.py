"""Numbers, dates and times of day are parsed from every supported representation."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fastembed_rf as fe
from fastembed_rf.data.formats import DateFormat
from fastembed_rf.data.parsing.dates import infer_date_format, parse_dates
from fastembed_rf.features.column_types import fit_schema

AMOUNTS = np.r_[0, np.random.default_rng(0).integers(1, 500_000, 79)] / 100


def transform_column(values, **options):
    """Return the feature arrays of column "x", after checking that single rows give the same."""
    frame = pd.DataFrame({"x": values})
    schema = fit_schema(frame, **options)
    arrays = schema.transform_frame(frame).arrays
    for row_index in (0, 7):
        row = frame[row_index : row_index + 1]
        for single_row in (row, schema.extract_record(row)):
            for name, array in schema.transform_frame(single_row).arrays.items():
                assert array[0] == arrays[name][row_index]
    return arrays


@pytest.mark.parametrize(
    "values",
    [
        AMOUNTS.astype(str),
        pd.array(AMOUNTS.astype(str), pd.ArrowDtype(pa.string())),
        [f" ${amount:,.2f}" for amount in AMOUNTS],
        [f"{amount:_.2f} €".replace(".", ",").replace("_", ".") for amount in AMOUNTS],
        [0, *(Decimal(str(amount)) for amount in AMOUNTS[1:])],
        pd.array([Decimal(str(amount)) for amount in AMOUNTS], pd.ArrowDtype(pa.decimal128(9, 2))),
        [amount if index % 2 else str(amount) for index, amount in enumerate(AMOUNTS)],
    ],
)
def test_numbers_are_equal_in_every_representation(values):
    np.testing.assert_array_equal(transform_column(values)["x"], AMOUNTS.astype(np.float32))


@pytest.mark.parametrize(
    ("string", "expected"),
    [
        ("(1,200.50)", -1200.5),
        ("$(0.25)", -0.25),
        ("$ -  ", 0),
        ("12.5%", 0.125),
        ("\u22123", -3),
        ("1e3", 1000),
        ("1'234.5", 1234.5),
        ("7.5-", -7.5),
        ("1,234", 1234),
    ],
)
def test_formatted_number_is_parsed(string, expected):
    arrays = transform_column([string, *AMOUNTS.astype(str)])
    has_collision = expected in AMOUNTS
    assert arrays["x (number)" if has_collision else "x"][0] == expected


def test_question_mark_is_a_missing_number():
    arrays = transform_column([*AMOUNTS.astype(str), "?"])
    assert arrays["x (missing)"].tolist() == [0] * 80 + [1]


@pytest.mark.parametrize("unparsable_count", [1, 2])
def test_few_unparsable_values_are_an_error(unparsable_count):
    with pytest.raises(ValueError, match="'x' holds numbers, but has 'TBD' in row 80.*cat_names"):
        transform_column([*AMOUNTS, *["TBD"] * unparsable_count])


def test_unparsable_value_in_a_declared_numeric_column_is_an_error():
    with pytest.raises(ValueError, match="'x' holds numbers, but has 'lots' in row 1"):
        fit_schema(pd.DataFrame({"x": ["1.5", "lots", ""]}), cont_names=["x"])


def test_many_unparsable_values_add_a_categorical_feature():
    with pytest.warns(UserWarning, match="'x' is mostly numbers.*3 rows.*'TBD'"):
        arrays = transform_column([*AMOUNTS, *["TBD"] * 3])
    assert len(set(arrays["x"])) == 81
    assert arrays["x (number)"][1] == np.float32(AMOUNTS[1])


def test_ambiguous_separator_requires_the_decimal_parameter():
    strings = [f"{index},500" for index in range(1, 60)]
    with pytest.raises(ValueError, match=r"'1,500' in row 0.*decimal='\.'"):
        transform_column(strings)
    assert transform_column(strings, decimal=".")["x"][0] == 1500
    assert transform_column(strings, decimal=",")["x"][0] == 1.5


def test_decimal_separator_is_inferred_from_another_column():
    frame = pd.DataFrame({"x": ["1,500", "2,250"], "y": ["0,5", "1,25"]})
    assert fit_schema(frame).transform_frame(frame)["x"].tolist() == [1.5, 2.25]


def test_mixed_decimal_separators_are_an_error():
    with pytest.raises(ValueError, match="mixes decimal points and decimal commas, as in '3,5'"):
        fit_schema(pd.DataFrame({"x": ["1.5", "2.5", "3,5"]}))


def test_times_of_day_are_seconds_in_every_representation():
    seconds = np.arange(24) * 3540
    times = pd.to_datetime(seconds, unit="s")
    for values in (times.time, *map(times.strftime, ("%H:%M", "%H:%M:%S", "%I:%M %p"))):
        assert transform_column(values)["x"].tolist() == seconds.tolist()


def test_invalid_time_of_day_is_an_error():
    schema = fit_schema(pd.DataFrame({"x": ["9:30", "17:00"]}))
    with pytest.raises(ValueError, match="'x' holds times of day, but has '25:00' in row 2"):
        schema.transform({"x": [None, "n/a", "25:00"]})


@pytest.mark.parametrize("pattern", ["%Y-%m", "%m/%Y", "%b %Y", "%B %Y", "%YM%m"])
def test_year_and_month_is_a_date(pattern):
    months = pd.date_range("2019-07", periods=30, freq="MS")
    strings = months.strftime(pattern)
    expected = transform_column(months)["x (elapsed)"]
    np.testing.assert_array_equal(transform_column(strings)["x (elapsed)"], expected)
    _, validation_indices = fe.split_by_time(pd.DataFrame({"month": strings}), "month")
    assert validation_indices[0] == 24


@pytest.mark.parametrize("pattern", ["%d/%m/%y", "%d-%b-%y", "%b %d, %y"])
@pytest.mark.parametrize("years", [range(1955, 1979), range(1940, 2009), range(2020, 2031)])
def test_two_digit_years_keep_their_order(pattern, years):
    dates = pd.Series([pd.Timestamp(year, 3, 25) for year in [*years, years[-1] + 5]])
    strings = dates.dt.strftime(pattern)
    date_format = infer_date_format(strings[:-1], "born", DateFormat("DMY"))
    assert (parse_dates(strings, "born", date_format) == dates).all()


def test_two_digit_year_at_prediction_is_near_the_training_dates():
    schema = fit_schema(pd.DataFrame({"born": pd.date_range("1940", "2000", freq="YS")}))
    assert schema.transform({"born": "25/03/55"})["born (year)"] == [1955]


@pytest.mark.parametrize(
    ("strings", "message"),
    [
        ([f"25/03/{year:02}" for year in range(100)], "'x' has two-digit years.*in full"),
        (["13/01/2020", "01/13/2020"], "'x' mixes day-first"),
        (["2020-01-13"] * 9 + ["soon"], "'x' should hold dates.*'soon'"),
    ],
)
def test_inconsistent_dates_are_an_error(strings, message):
    with pytest.raises(ValueError, match=message):
        fit_schema(pd.DataFrame({"x": strings}))


@pytest.mark.parametrize(
    ("pattern", "string", "expected"),
    [
        ("%Y-%m-%d", "2024-02-03", "2024-02-03"),
        ("%Y-%m-%d", "2024-02-03 04:05:06", "2024-02-03 04:05:06"),
        ("%Y-%m-%dT%H:%M:%S.%f", "2024-02-03T04:05:06.7", "2024-02-03 04:05:06"),
        ("%Y-%d-%m", "2024-02-03", "2024-03-02"),
        ("%Y-%m-%d %M:%S", "2024-02-03 04:05", "2024-02-03 00:04:05"),
    ],
)
def test_declared_pattern_decides_an_iso_string(pattern, string, expected):
    dates = parse_dates(pd.Series([string, None]), "day", DateFormat(pattern=pattern))
    np.testing.assert_array_equal(dates, np.array([expected, "NaT"], "datetime64[s]"))
