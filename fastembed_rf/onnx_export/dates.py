"""The calendar parts of ISO 8601 strings, as `data/date_parts.py` computes them."""

from collections.abc import Sequence

import numpy as np

from fastembed_rf.onnx_export.graph import Tensor

_DATE_PATTERN = r"[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
_TIME_PATTERN = r"([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9](\.[0-9]+)?)?"
_DAYS_BEFORE_EPOCH = 719_469  # from the day before 1 March of the year 0


def parse_date_parts(strings: Tensor, missing_strings: Sequence[str]) -> dict[str, Tensor]:
    """Return float64 by part, with NaN for a missing date. Any other format fails in the cast."""
    is_missing = strings.compare("RegexFullMatch", pattern="|".join(missing_strings))
    is_valid = strings.compare("RegexFullMatch", pattern=f"{_DATE_PATTERN}([ T]{_TIME_PATTERN})?")
    strings = strings.convert_operand("not-a-date").replace_where(is_valid, strings)
    # The suffixes give every row the same fields.
    date, time = _split_fields(strings.replace_where(is_missing, "1970-01-01") + " 0:0", " ", 2)
    date, time = _split_fields(date + "T" + time, "T", 2)
    year, month, day, hour, minute, second = (
        field.cast_values(float).replace_where(is_missing, np.nan)
        for field in (*_split_fields(date, "-", 3), *_split_fields(time + ":0", ":", 3))
    )
    days = _count_days(year, month, day)
    weekday = (days + 3) % 7
    january = year.convert_operand(1)
    year_start, previous_start, next_start = (
        _count_days(year + shift, january, january) for shift in (0, -1, 1)
    )
    thursday = days + 3 - weekday  # An ISO week belongs to the year of its Thursday.
    week_year_start = previous_start.replace_where(thursday >= year_start, year_start)
    week_year_start = week_year_start.replace_where(thursday >= next_start, next_start)
    return {
        "Year": year,
        "Month": month,
        "Week": (thursday - week_year_start) // 7 + 1,
        "Day": day,
        "Dayofweek": weekday,
        "Dayofyear": days - year_start + 1,
        "Hour": hour,
        "Elapsed": days * 86_400 + hour * 3600 + minute * 60 + second // 1,
    }


def _split_fields(strings: Tensor, delimiter: str, field_count: int) -> list[Tensor]:
    fields = strings.apply("StringSplit", delimiter=delimiter)
    return [fields.take_columns(index) for index in range(field_count)]


def _count_days(year: Tensor, month: Tensor, day: Tensor) -> Tensor:
    """Return the days since 1970. The years are shifted to start in March, after any leap day."""
    year = year - (month <= 2).cast_values(float)
    days_before_month = ((month + 9) % 12 * 153 + 2) // 5
    leap_day_count = year // 4 - year // 100 + year // 400
    return year * 365 + leap_day_count + days_before_month + day - _DAYS_BEFORE_EPOCH
