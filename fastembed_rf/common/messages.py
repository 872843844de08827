"""Formatting of values for errors and warnings."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

_MAX_VALUE_CHARACTER_COUNT = 80  # Enough to identify a value, without quoting a whole document.


def format_items(items: Iterable[Any], max_count: int = 8) -> str:
    """Format the first `max_count` items, and count the others."""
    strings = [repr(item.item() if isinstance(item, np.generic) else item) for item in items]
    formatted = ", ".join(strings[:max_count])
    if len(strings) > max_count:
        return f"{formatted} and {len(strings) - max_count} more"
    return formatted


def format_row_count(row_count: int) -> str:
    return "1 row" if row_count == 1 else f"{row_count:,} rows"


def format_first_value(values: pd.Series | np.ndarray, mask: np.ndarray) -> str:
    """Format the first value that `mask` selects, with its index label if `values` is a Series."""
    index = int(mask.argmax())
    if isinstance(values, np.ndarray):
        return repr(str(values[index])[:_MAX_VALUE_CHARACTER_COUNT])
    string = str(values.iloc[index])[:_MAX_VALUE_CHARACTER_COUNT]
    return f"{string!r} in row {values.index[index]}"
