"""Calendar parts of datetime64 arrays, computed in NumPy because pandas is slow for one row."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

SECONDS_PER_YEAR = 365.25 * 86_400

WEEKLY_PARTS = ("Week", "Dayofyear")
"""The parts that identify the week of the year."""

YEARLY_PARTS = ("Month", *WEEKLY_PARTS)
"""The parts whose period is one year."""

MIN_SEASONAL_SPAN_SECONDS = 1.1 * SECONDS_PER_YEAR
"""In a shorter span, too few weeks of the year repeat to estimate a seasonal effect."""

MIN_YEAR_FRACTION = 0.9
"""After a shorter span, a forecast soon reaches a time of the year that training did not have."""

_MAX_DIRECT_ROW_COUNT = 5000  # Above this, it is faster to compute a part once per distinct day.
_DTYPES_BY_UNIT = {unit: np.dtype(f"datetime64[{unit}]") for unit in "YMDhs"}


def _count_since_epoch(dates: np.ndarray, unit: str) -> np.ndarray:
    return dates.astype(_DTYPES_BY_UNIT[unit]).view(np.int64)


def _count_days_into_period(dates: np.ndarray, unit: str) -> np.ndarray:
    period_starts = dates.astype(_DTYPES_BY_UNIT[unit])
    return _count_since_epoch(dates, "D") - _count_since_epoch(period_starts, "D")


def _compute_weekday(dates: np.ndarray) -> np.ndarray:
    return (_count_since_epoch(dates, "D") + 3) % 7  # The epoch was a Thursday, and Monday is 0.


def _compute_iso_week(dates: np.ndarray) -> np.ndarray:
    """An ISO week belongs to the year of its Thursday."""
    thursdays = dates + (3 - _compute_weekday(dates)).astype("timedelta64[D]")
    return _count_days_into_period(thursdays, "Y") // 7 + 1


def _is_period_start(dates: np.ndarray, month_count: int) -> np.ndarray:
    is_month_start = _count_days_into_period(dates, "M") == 0
    return is_month_start & (_count_since_epoch(dates, "M") % month_count == 0)


def _is_period_end(dates: np.ndarray, month_count: int) -> np.ndarray:
    return _is_period_start(dates + np.timedelta64(1, "D"), month_count)


DATE_PARTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "Year": lambda dates: _count_since_epoch(dates, "Y") + 1970,
    "Month": lambda dates: _count_since_epoch(dates, "M") % 12 + 1,
    "Week": _compute_iso_week,
    "Day": lambda dates: _count_days_into_period(dates, "M") + 1,
    "Dayofweek": _compute_weekday,
    "Dayofyear": lambda dates: _count_days_into_period(dates, "Y") + 1,
    "Is_month_end": partial(_is_period_end, month_count=1),
    "Is_month_start": partial(_is_period_start, month_count=1),
    "Is_quarter_end": partial(_is_period_end, month_count=3),
    "Is_quarter_start": partial(_is_period_start, month_count=3),
    "Is_year_end": partial(_is_period_end, month_count=12),
    "Is_year_start": partial(_is_period_start, month_count=12),
    "Hour": lambda dates: _count_since_epoch(dates, "h") % 24,
    "Elapsed": lambda dates: _count_since_epoch(dates, "s"),
}
"""The parts of a date, under fastai's names."""


def compute_date_part(dates: np.ndarray, part: str) -> np.ndarray:
    """Return one of `DATE_PARTS` as float64, with NaN for a missing date."""
    if len(dates) == 1 and not np.isnat(dates[0]):
        return DATE_PARTS[part](dates).astype(float)
    date_indices: np.ndarray | slice = slice(None)
    if len(dates) > _MAX_DIRECT_ROW_COUNT and part not in ("Hour", "Elapsed"):
        date_indices, distinct_days = pd.factorize(_count_since_epoch(dates, "D"))
        dates = distinct_days.view(_DTYPES_BY_UNIT["D"])
    return np.where(np.isnat(dates), np.nan, DATE_PARTS[part](dates))[date_indices]
