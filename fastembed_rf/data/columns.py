"""Column names, and checks on the shape of a frame."""

from collections.abc import Collection, Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from fastembed_rf.common.errors import InputError, Parameter
from fastembed_rf.common.messages import format_items

MAX_COLUMN_COUNT = 10_000  # A wider frame is usually one-hot encoded, and too slow to fit.


def check_frame_size(frame: pd.DataFrame) -> None:
    """Reject a training frame that is empty or has more than `MAX_COLUMN_COUNT` columns."""
    row_count, column_count = frame.shape
    if not row_count or not column_count:
        raise ValueError(
            f"There is nothing to learn from: {row_count} rows and {column_count} columns."
        )
    check_column_count(column_count)


def check_column_count(column_count: int) -> None:
    if column_count > MAX_COLUMN_COUNT:
        raise ValueError(
            f"The frame has {column_count:,} columns, and the limit is {MAX_COLUMN_COUNT:,}. "
            "Pass categories as one column each, not one-hot encoded, or select columns first."
        )


def require_columns(frame: pd.DataFrame, names: Iterable[Hashable], *role: str | Parameter) -> None:
    """Raise an error that lists the `names` that `frame` lacks. `role` says why they are needed."""
    missing_names = [name for name in names if name not in frame.columns]
    if missing_names:
        raise InputError(
            f"The data has no column {format_items(missing_names)}, ",
            *role,
            f". Add or rename it; the columns are {format_items(frame.columns)}.",
        )


def set_input_attributes(estimator: Any, columns: list[Hashable], has_names: bool) -> None:
    """Set scikit-learn's `n_features_in_` and, if all names are strings, `feature_names_in_`."""
    estimator.n_features_in_ = len(columns)
    vars(estimator).pop("feature_names_in_", None)
    if has_names and all(isinstance(name, str) for name in columns):
        estimator.feature_names_in_ = np.array(columns, dtype=object)


def to_name_list(names: Hashable | Iterable[Hashable] | None) -> list[Hashable]:
    """Return a new list from None, one column name or several."""
    if names is None:
        return []
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def resolve_column_names(
    names: Iterable[Hashable] | None, frame: pd.DataFrame, has_names: bool
) -> list[Hashable]:
    """Return `names` as a list. Unless the input `has_names`, integers are column indices."""
    names_by_index: dict[Hashable, Hashable] = {} if has_names else dict(enumerate(frame.columns))
    return [names_by_index.get(name, name) for name in to_name_list(names)]


def make_unique_name(name: str, existing_names: Collection[Hashable]) -> str:
    """Append underscores to `name` until it is not in `existing_names`."""
    while name in existing_names:
        name += "_"
    return name


def make_numbered_names(prefix: str, count: int, existing_names: Collection[Hashable]) -> list[str]:
    """Return prefix_0, prefix_1, ..., with more underscores if one is in `existing_names`."""
    while any(f"{prefix}_{index}" in existing_names for index in range(count)):
        prefix += "_"
    return [f"{prefix}_{index}" for index in range(count)]
