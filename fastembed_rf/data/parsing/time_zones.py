"""Naming the time zone of training dates, and converting later dates to it."""

import zoneinfo

import numpy as np
import pandas as pd

from fastembed_rf.common.sampling import sample_row_indices

MAX_SAMPLE_ROW_COUNT = 200  # More dates tell more zones apart, and slow the search.


def infer_time_zone(local_times: np.ndarray, utc_offsets: np.ndarray) -> str | None:
    """Return a zone that has these offsets in seconds, or None if there is no offset or no zone."""
    is_zoned = ~np.isnan(utc_offsets) & ~np.isnat(local_times)
    offsets = utc_offsets[is_zoned].astype(np.int64)
    if not len(offsets):
        return None
    if not np.ptp(offsets):
        minutes = abs(int(offsets[0])) // 60
        return f"UTC{'-' if offsets[0] < 0 else '+'}{minutes // 60:02}:{minutes % 60:02}"
    local_times = local_times[is_zoned]
    sample = np.argsort(local_times)[sample_row_indices(len(offsets), MAX_SAMPLE_ROW_COUNT)]
    for name in sorted(zoneinfo.available_timezones()):
        for rows in (sample, slice(None)):
            expected = local_times[rows]
            if (convert_to_zone(expected, offsets[rows], name) != expected).any():
                break
        else:
            return name
    return None


def convert_to_zone(local_times: np.ndarray, utc_offsets: np.ndarray, zone: str) -> np.ndarray:
    """Return the local times in `zone`. A time whose offset is NaN is already local."""
    is_zoned = ~np.isnan(utc_offsets)
    if not is_zoned.any():
        return local_times
    instants = pd.DatetimeIndex(local_times - np.nan_to_num(utc_offsets).astype("timedelta64[s]"))
    converted = instants.tz_localize("UTC").tz_convert(zone).tz_localize(None)
    return np.where(is_zoned, converted.to_numpy(local_times.dtype), local_times)
