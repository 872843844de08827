"""Detecting a code for "unknown", such as -9999, among regression targets."""

import numpy as np
import pandas as pd

from fastembed_rf.common.messages import format_items, format_row_count

_NINES = 10.0 ** np.arange(3, 16) - 1
_INTEGER_LIMITS = [2**15 - 1, 2**16 - 1, 2**31 - 1, 2**32 - 1, -(2**15), -(2**31)]
PLACEHOLDERS = np.r_[-99, _NINES, -_NINES, _INTEGER_LIMITS]
# The gap that isolates a placeholder, in ranges of the other targets. A smaller ratio would reject
# real prices such as 999, and a larger one would miss 9999 among values up to 1,000.
MIN_GAP_RANGE_RATIO = 5


def check_no_placeholder(targets: pd.Series) -> None:
    """Raise if one of `PLACEHOLDERS` lies far outside the other targets, or is the only negative.

    The message identifies rows by the index of `targets`.
    """
    values = targets.to_numpy()
    is_candidate = np.isin(values, PLACEHOLDERS)
    other_values = values[~is_candidate]
    if not is_candidate.any() or len(np.unique(other_values)) < 3:
        return
    low = other_values.min()
    high = other_values.max()
    for value in np.unique(values[is_candidate]):
        gap = max(low - value, value - high)
        if gap > MIN_GAP_RANGE_RATIO * (high - low) or value < 0 <= low:
            labels = targets.index[values == value]
            raise ValueError(
                f"The target {targets.name!r} is {value:.0f} in {format_row_count(len(labels))} "
                f"({format_items(labels)}), and otherwise lies between {low:g} and {high:g}. That "
                "looks like a placeholder for a missing value: drop or correct those rows. If it "
                f"is a real value, change it slightly, such as to {value + 0.01:.2f}."
            )
