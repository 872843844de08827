"""Detecting a column of dates, inferring its format, and parsing it to local times."""

import datetime as dt
import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from fastembed_rf.common.errors import InputError, Parameter
from fastembed_rf.common.messages import format_first_value
from fastembed_rf.common.sampling import sample_row_indices
from fastembed_rf.data.date_parts import compute_date_part
from fastembed_rf.data.formats import FIELD_ORDERS, DateFormat, FieldOrder
from fastembed_rf.data.frames import ColumnValues
from fastembed_rf.data.parsing.date_strings import (
    DateFields,
    get_short_year,
    read_fields,
    split_date_string,
)
from fastembed_rf.data.parsing.missing import is_missing_marker
from fastembed_rf.data.parsing.time_zones import convert_to_zone, infer_time_zone
from fastembed_rf.data.vocabulary import (
    TYPE_SAMPLE_ROW_COUNT,
    factorize_values,
    normalize_category,
    sample_strings,
)

_MIN_DATE_FRACTION = 0.8  # Above this, other strings are errors; below, the column is categorical.
_MAX_FUTURE_YEAR_COUNT = 15  # A two-digit year that would be further ahead is in the past.
_MIN_GAP_YEAR_COUNT = 3  # A narrower gap between two-digit years does not locate the century.
# A field with this many values up to 31 is the day, if the year would otherwise have twice as many
# values as the day. With fewer, it could be the years of a monthly series.
_MIN_DAY_VALUE_COUNT = 28
_DATE_DTYPE = np.dtype("datetime64[s]")
_ISO_PATTERN = re.compile(r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?")
_ISO_DIRECTIVES = "%Y-%m-%d %H:%M:%S.%f"


def has_date_values(values: pd.Series) -> bool:
    """Whether a column holds datetimes, or mostly strings of dates, or only dates like 20240131."""
    if values.dtype.kind == "M" or isinstance(values.dtype, pd.PeriodDtype):
        return True
    if values.dtype.kind in "iuf":
        present = values.dropna()
        if not (len(present) and present.min() >= 18_000_000 and present.max() < 22_000_000):
            return False
        strings = _to_strings(present.iloc[sample_row_indices(len(present), TYPE_SAMPLE_ROW_COUNT)])
    else:
        strings = sample_strings(values)
    dates = [split_date_string(string)[0] for string in strings]
    is_valid = [any(read_fields(date, order, None) for order in FIELD_ORDERS) for date in dates]
    if not any(is_valid):
        return False
    if all(len(date.fields) == 3 for date in dates if date.shape):
        return bool(np.mean(is_valid) >= _MIN_DATE_FRACTION)
    # A short form must fit every value, since among seasons such as 2012-13, 2011-12 is no month.
    # Consecutive ids could all lie in one month, and "Jan 15" could be a day.
    months = {date.fields[0][:6] for date in dates if date.shape == "C"}
    numbers = {date.fields[1] for date in dates if date.shape == "bn"}
    is_month_and_day = len(numbers) >= _MIN_DAY_VALUE_COUNT and max(numbers) <= "31"
    return all(is_valid) and len(months) != 1 and not is_month_and_day


def infer_date_format(
    values: ColumnValues, name: Hashable, known: DateFormat, declared: str | None = None
) -> DateFormat:
    """Infer from a column what `known` leaves open. `declared` is a value of `date_format`."""
    if declared is not None:
        known = known.declare_format(declared)
    if values.dtype.kind != "M" and known.pattern is None and not _has_only_iso_strings(values):
        strings = _to_strings(factorize_values(values)[1])
        dates = {split_date_string(string)[0]: string for string in reversed(strings)}
        order = known.order if declared else _infer_order(dates, name, known.order)
        first_year = known.first_year or _infer_first_year(list(dates), order or "DMY", name)
        known = replace(known, order=order, first_year=first_year)
    return known


def fit_date_format(
    values: ColumnValues, name: Hashable, dayfirst: bool | None, declared: str | None = None
) -> tuple[DateFormat, np.ndarray]:
    """Return the format of a training column, with its time zone, and the column's dates."""
    date_format = infer_date_format(values, name, DateFormat.from_dayfirst(dayfirst), declared)
    dates, utc_offsets = _read_local_times(values, name, date_format)
    time_zone = getattr(getattr(values.dtype, "tz", None), "key", None)
    date_format = replace(date_format, time_zone=time_zone or infer_time_zone(dates, utc_offsets))
    present_dates = dates[~np.isnat(dates)]
    if not date_format.first_year and len(present_dates):  # Center later years of two digits.
        extremes = np.array([present_dates.min(), present_dates.max()])
        middle_year = int(compute_date_part(extremes, "Year").mean())
        date_format = replace(date_format, first_year=middle_year - 49)
    return date_format, dates


def parse_dates(values: ColumnValues, name: Hashable, date_format: DateFormat) -> np.ndarray:
    """Return local times in the format's zone as datetime64[s], with NaT for a missing value."""
    dates, utc_offsets = _read_local_times(values, name, date_format)
    if date_format.time_zone is None:
        return dates
    return convert_to_zone(dates, utc_offsets, date_format.time_zone)


def _to_strings(values: Any) -> list[str]:
    """A Period is its start time."""
    return [str(normalize_category(getattr(each, "start_time", each))).strip() for each in values]


def _infer_order(
    dates: dict[DateFields, str], name: Hashable, default: FieldOrder | None
) -> FieldOrder | None:
    """Return the one plausible order of the fields, or else `default`. `dates` have an example."""
    numeric_dates = [date for date in dates if date.shape in ("nnY", "nnn", "nbn")]
    valid_dates = {
        order: {date for date in numeric_dates if read_fields(date, order, None)}
        for order in FIELD_ORDERS
    }
    readable_dates = set().union(*valid_dates.values())
    orders = [order for order in FIELD_ORDERS if valid_dates[order] == readable_dates]
    if not readable_dates:
        return default
    if not orders and default is None:
        day_first, month_first = (
            dates[min(valid_dates[order] - valid_dates[other] or readable_dates)]
            for order, other in permutations(FIELD_ORDERS[:2], 2)
        )
        raise ValueError(
            f"Column {name!r} mixes day-first dates ({day_first!r}) with month-first ones "
            f"({month_first!r}). Write them all in one format, such as 2024-02-01."
        )
    if "YMD" in orders:
        first_count, last_count = (len({d.fields[i] for d in readable_dates}) for i in (0, 2))
        if orders == ["YMD"] or last_count >= max(_MIN_DAY_VALUE_COUNT, 2 * first_count):
            return "YMD"
        is_day_first = first_count >= max(_MIN_DAY_VALUE_COUNT, 2 * last_count)
        has_month_names = all(date.shape == "nbn" for date in readable_dates)
        if not (is_day_first or has_month_names or default):
            raise InputError(
                f"In column {name!r}, the year of {dates[min(readable_dates)]!r} could be first or "
                "last. Specify ",
                Parameter("date_format"),
                f" for it, as {' or '.join(orders)}.",
            )
        orders.remove("YMD")
    return orders[0] if len(orders) == 1 and default is None else default


def _infer_first_year(dates: list[DateFields], order: FieldOrder, name: Hashable) -> int | None:
    """Start the 100-year window in the widest gap between two-digit years, to keep their order."""
    years = np.unique([year for date in dates if (year := get_short_year(date, order)) is not None])
    if not len(years):
        return None
    gaps = np.diff(years, append=years[0] + 100)
    if gaps.max() < _MIN_GAP_YEAR_COUNT:
        raise ValueError(
            f"Column {name!r} has two-digit years that span the whole century, so their order is "
            "ambiguous. Write the years in full, such as 1955-03-25."
        )
    max_year = dt.date.today().year + _MAX_FUTURE_YEAR_COUNT
    latest_year = max_year - (max_year - int(years[gaps.argmax()])) % 100
    return latest_year + int(gaps.max()) // 2 - 99


def _has_only_iso_strings(values: ColumnValues) -> bool:
    if not isinstance(values.dtype, pd.StringDtype):
        return _try_iso_dates(factorize_values(values)[1]) is not None
    return bool(pd.Series(values).dropna().str.fullmatch(_ISO_PATTERN.pattern).all())


def _try_iso_dates(values: Sequence[Any]) -> np.ndarray | None:
    """Return the dates if all are ISO 8601 strings without a zone. This is the fast path."""
    try:
        if all(map(_ISO_PATTERN.fullmatch, values)):
            # The first 19 characters exclude fractional seconds.
            return np.array([string[:19] for string in values], _DATE_DTYPE)
    except (TypeError, ValueError):
        pass
    return None


def _read_local_times(
    values: ColumnValues, name: Hashable, date_format: DateFormat
) -> tuple[np.ndarray, np.ndarray]:
    """Return each value's own local time, and its UTC offset in seconds, or NaN."""
    no_offsets = np.full(len(values), np.nan)
    if values.dtype.kind == "M":
        index = pd.DatetimeIndex(values)
        local_times = index.tz_localize(None)
        offsets = (local_times - index.tz_convert(None)).total_seconds() if index.tz else no_offsets
        return local_times.to_numpy().astype(_DATE_DTYPE), np.asarray(offsets)
    if len(values) == 1:
        value_indices = np.where(pd.isna(values), -1, 0)
        distinct_values = [value for value in values if not pd.isna(value)]
    else:
        value_indices, distinct_values = factorize_values(values)
    # Another pattern, such as %Y-%d-%m, may read the same strings differently.
    allows_iso = _ISO_DIRECTIVES.startswith((date_format.pattern or "").replace("T", " "))
    dates = _try_iso_dates(distinct_values) if allows_iso else None
    if dates is not None:
        return np.append(dates, np.datetime64("NaT", "s"))[value_indices], no_offsets

    strings = [*_to_strings(distinct_values), ""]  # Index -1 is missing.
    readings = [_read_string(string, date_format) for string in strings]
    is_ambiguous = np.array([len(times) > 1 for times, _ in readings])
    if is_ambiguous.any():
        raise InputError(
            f"In column {name!r}, {format_first_value(values, is_ambiguous[value_indices])} could "
            "be day/month or month/day. Specify ",
            Parameter("dayfirst", True),
            ", ",
            Parameter("dayfirst", False),
            " or ",
            Parameter("date_format"),
            ".",
        )
    is_invalid = np.array([not (t or is_missing_marker(s)) for s, (t, _) in zip(strings, readings)])
    if is_invalid.any():
        description = date_format.pattern or date_format.order
        raise InputError(
            f"Column {name!r} should hold dates{f' ({description})' if description else ''}, but "
            f"has {format_first_value(values, is_invalid[value_indices])}. Correct or clear such "
            "values, or give their pattern in ",
            Parameter("date_format"),
            ".",
        )
    dates = np.array([next(iter(times), "NaT") for times, _ in readings], _DATE_DTYPE)
    return dates[value_indices], np.array([offset for _, offset in readings])[value_indices]


def _read_string(string: str, date_format: DateFormat) -> tuple[set[dt.datetime], float]:
    """Return each local time that `string` can be, and its UTC offset in seconds, or NaN."""
    if date_format.pattern:
        try:
            value = dt.datetime.strptime(string, date_format.pattern)
        except ValueError:
            pass  # An unambiguous form, such as ISO 8601, is still read.
        else:
            offset = value.utcoffset()
            offset_seconds = np.nan if offset is None else offset.total_seconds()
            return {value.replace(tzinfo=None)}, offset_seconds
    date, seconds, utc_offset = split_date_string(string)
    orders = [date_format.order] if date_format.order else FIELD_ORDERS[:2]
    days = (read_fields(date, order, date_format.first_year) for order in orders)
    if np.isnan(seconds):
        return set(), utc_offset
    return {day + dt.timedelta(seconds=int(seconds)) for day in days if day}, utc_offset
