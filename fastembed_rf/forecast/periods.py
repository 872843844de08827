"""Dividing the training times into equal periods, which end at the last training time."""

from typing import NamedTuple

import numpy as np

from fastembed_rf.data.date_parts import MIN_YEAR_FRACTION, SECONDS_PER_YEAR

SECONDS_PER_WEEK = 7 * 86_400
CALENDAR_PERIOD_SECONDS = (SECONDS_PER_WEEK, SECONDS_PER_YEAR / 12, SECONDS_PER_YEAR / 4)
MIN_CALENDAR_SPAN_YEARS = 0.5  # A shorter span has too few weeks, and no yearly season.
# Without a calendar, more periods follow faster changes, and each has fewer rows.
DEFAULT_PERIOD_COUNT = 100
MAX_PERIOD_COUNT = 3000  # Bounds the time and the memory. It is 57 years of weeks.
# Times beyond a gap are ignored as typos if they are at most this fraction of the rows (or one
# row), and the gap is longer than both of the next two limits.
MAX_OUTLIER_FRACTION = 0.01
MIN_GAP_SPAN_FRACTION = 0.1
MIN_GAP_STEP_COUNT = 20


class PeriodGrid(NamedTuple):
    """Period 0 is the first of training, and period `period_count - 1` the last."""

    last_center: float  # the time at the center of the last period
    length: float
    period_count: int
    periods_per_year: float  # 0 if the periods have no yearly season

    @property
    def has_full_year(self) -> bool:
        return 0 < MIN_YEAR_FRACTION * self.periods_per_year <= self.period_count

    def compute_leads(self, times: np.ndarray) -> np.ndarray:
        """Return the fractional number of periods from the last one to each of `times`."""
        return (times - self.last_center) / self.length

    def find_periods(self, times: np.ndarray) -> np.ndarray:
        """Return each time's period index, or -1 if it is missing or outside the grid."""
        indices = np.rint(self.compute_leads(times)) + self.period_count - 1
        return np.where((indices >= 0) & (indices < self.period_count), indices, -1).astype(np.intp)


def fit_period_grid(times: np.ndarray, is_date: bool) -> PeriodGrid | None:
    """Return weeks, months or quarters for dates in seconds. None if `times` do not vary."""
    distinct_times = np.unique(_drop_outliers(np.sort(times[~np.isnan(times)])))
    if len(distinct_times) < 2:
        return None
    span = distinct_times[-1] - distinct_times[0]
    step = float(np.quantile(np.diff(distinct_times), 0.25, method="lower"))
    length = step * np.ceil(span / step / DEFAULT_PERIOD_COUNT)
    periods_per_year = 0.0
    if is_date and span >= MIN_CALENDAR_SPAN_YEARS * SECONDS_PER_YEAR:
        for seconds in CALENDAR_PERIOD_SECONDS:
            if max(0.9 * step, span / MAX_PERIOD_COUNT) <= seconds:
                length = seconds
                periods_per_year = SECONDS_PER_YEAR / seconds
                break
    elif is_date and step < 86_400 and length > 86_400 / 8:
        length = 86_400 * np.ceil(length / 86_400)  # Whole days average out the hours.
    # Months and quarters differ in length, so their dates are centered.
    width = length if step > length / 2 else step
    last_center = distinct_times[-1] + (width - length) / 2
    count = round((last_center - distinct_times[0]) / length) + 1
    return PeriodGrid(float(last_center), float(length), count, periods_per_year)


def compute_season_slots(leads: np.ndarray, periods_per_year: float) -> np.ndarray:
    """Return each period's index within its year, which is 0 at lead 1.

    A year has a fraction of a week more than 52, so the last slot is sometimes repeated.
    """
    slots = np.floor((np.rint(leads) - 0.5) % periods_per_year)
    return slots.clip(0, round(periods_per_year) - 1).astype(np.intp)


def _drop_outliers(sorted_times: np.ndarray) -> np.ndarray:
    outer_count = max(1, int(MAX_OUTLIER_FRACTION * len(sorted_times)))
    inner_times = np.unique(sorted_times[outer_count:-outer_count])
    if len(inner_times) < 2:
        return sorted_times
    min_gap = max(
        MIN_GAP_SPAN_FRACTION * np.ptp(inner_times),
        MIN_GAP_STEP_COUNT * np.median(np.diff(inner_times)),
    )
    starts = np.flatnonzero(np.diff(sorted_times) > min_gap) + 1
    start = starts[starts <= outer_count].max(initial=0)
    stop = starts[starts >= len(sorted_times) - outer_count].min(initial=len(sorted_times))
    return sorted_times[start:stop]
