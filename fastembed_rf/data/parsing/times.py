"""Parsing of times of day and of durations, as seconds."""

import re
from collections.abc import Hashable
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from fastembed_rf.common.errors import InputError, Parameter
from fastembed_rf.common.messages import format_first_value
from fastembed_rf.data.formats import TimeFormat
from fastembed_rf.data.frames import ColumnValues
from fastembed_rf.data.parsing.missing import UnparsableValueError, is_missing_marker
from fastembed_rf.data.vocabulary import factorize_values, sample_strings

TIME_FORMATS = {"%H:%M": TimeFormat(), "%M:%S": TimeFormat(is_duration=True)}
"""The values of `date_format` that say how to read 12:30."""

_MIN_TIME_FRACTION = 0.98  # A lower one would mistake scores or ratios, such as 3:75, for times.
_TIME_OF_DAY = re.compile(
    r"(?P<prefix>[上下]午|午[前後]|오[전후])?\s*(?P<hour>\d\d?)[:時时시]\s*(?P<minute>[0-5]\d)[分분]?"
    r"(?::?\s*(?P<second>[0-5]\d(?:\.\d+)?)(?::\d{3}|[秒초])?)?\s*(?:(?P<suffix>[ap])\.?m\.?)?",
    re.IGNORECASE,
)
_AFTERNOON_MARKS = ("p", "P", "下午", "午後", "오후")
_CLOCK_DURATION = re.compile(r"(?:(\d+):(?=[0-5]\d:))?(\d+):([0-5]\d(?:\.\d+)?)")
_NAMED_DURATION = re.compile(r"-?\d+ days?,? \+?\d\d?:\d\d:[\d.]+|P(?=.*\d)(?:\d+D)?T[\d.HMS]+")


def has_time_values(values: pd.Series) -> bool:
    """Whether a column holds timedeltas, or nearly only times of day or durations."""
    if values.dtype.kind == "m":
        return True
    is_time = [
        np.isfinite(parse_time_of_day(string)) or np.isfinite(_parse_duration(string))
        for string in sample_strings(values)
    ]
    return bool(is_time and np.mean(is_time) >= _MIN_TIME_FRACTION)


def detect_time_format(
    values: pd.Series, name: Hashable, declared: str | None
) -> TimeFormat | None:
    """Return None unless the column holds times. `declared` is a value of `date_format`."""
    if declared:
        return TIME_FORMATS.get(declared)
    return _infer_time_format(values, name) if has_time_values(values) else None


def _infer_time_format(values: pd.Series, name: Hashable) -> TimeFormat:
    """They are durations if some value is no time of day. 12:30 beside 1:05:00 could be either."""
    if values.dtype.kind == "m":
        return TimeFormat(is_duration=True)
    value_indices, distinct_values = factorize_values(values)
    strings = [*(str(value).strip() for value in distinct_values), ""]
    is_time, is_duration = (
        np.isfinite([parse_string(string) for string in strings])
        for parse_string in (parse_time_of_day, _parse_duration)
    )
    if (is_duration & ~is_time).sum() > (1 - _MIN_TIME_FRACTION) * is_time.sum():
        return TimeFormat(is_duration=True)
    is_short = is_time & np.array([string.count(":") == 1 for string in strings])
    if is_duration[is_time].all() and 0 < is_short.sum() < is_time.sum():
        raise InputError(
            f"In column {name!r}, {format_first_value(values, is_short[value_indices])} could be a "
            "time of day, or minutes and seconds. Specify ",
            Parameter("date_format"),
            f" for it, as {' or '.join(TIME_FORMATS)}.",
        )
    return TimeFormat()


def parse_times(values: ColumnValues, name: Hashable, time_format: TimeFormat) -> np.ndarray:
    """Return the seconds of a duration or since midnight, with NaN for a missing value."""
    if values.dtype.kind == "m":
        return pd.Series(values).dt.total_seconds().to_numpy(float)
    value_indices, distinct_values = factorize_values(values)
    distinct_values.append("")  # Index -1 is missing.
    parse_value: Any = _parse_duration if time_format.is_duration else parse_time_of_day
    seconds = np.array(
        [
            value
            if time_format.is_duration and isinstance(value, Real)
            else parse_value(str(value).strip())
            for value in distinct_values
        ],
        float,
    )
    is_present = [not is_missing_marker(value) for value in distinct_values]
    is_unparsable = (~np.isfinite(seconds) & is_present)[value_indices]
    if is_unparsable.any():
        kind = "durations" if time_format.is_duration else "times of day"
        raise UnparsableValueError(
            f"Column {name!r} holds {kind}, but has {format_first_value(values, is_unparsable)}. "
            "Correct or clear such values, or name the column in ",
            Parameter("cat_names"),
            ".",
        )
    return seconds[value_indices]


def parse_time_of_day(string: str) -> float:
    """Return seconds since midnight, or NaN if `string` is not a valid time."""
    match = _TIME_OF_DAY.fullmatch(string)
    if not match:
        return np.nan
    hour = int(match["hour"])
    meridiem = match["prefix"] or match["suffix"]
    if hour > (12 if meridiem else 24):
        return np.nan
    if meridiem:
        hour = hour % 12 + (12 if meridiem in _AFTERNOON_MARKS else 0)
    return 3600 * hour + 60 * int(match["minute"]) + float(match["second"] or 0)


def _parse_duration(string: str) -> float:
    """Return the seconds of 1:05:00, 65:00, "2 days 01:00:00" or PT1H5M. Otherwise NaN."""
    if match := _CLOCK_DURATION.fullmatch(string):
        return 3600 * int(match[1] or 0) + 60 * int(match[2]) + float(match[3])
    if _NAMED_DURATION.fullmatch(string):
        with suppress(ValueError):
            return pd.Timedelta(string).total_seconds()
    return np.nan
