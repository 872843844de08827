"""Consecutive ids for sets of equal rows, and for the user's groups."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from fastembed_rf.data.frames import to_pandas_column
from fastembed_rf.data.target import read_row_values
from fastembed_rf.data.vocabulary import factorize_values


def factorize_column(column: pd.Series) -> np.ndarray:
    """Return a code for each distinct value, and -1 for a missing one."""
    return factorize_values(to_pandas_column(column))[0]


def read_group_ids(groups: Any, row_count: int) -> np.ndarray:
    """Return consecutive ids for the user's `groups`. A missing group is a group of one row."""
    codes = factorize_values(read_row_values(groups, row_count, "groups"))[0]
    return pd.factorize(np.where(codes < 0, -1 - np.arange(row_count), codes))[0]


def combine_ids(first_ids: np.ndarray, second_ids: np.ndarray) -> np.ndarray:
    """Return consecutive ids, in order of appearance, for the pairs of two ids of at least -1."""
    stride = int(second_ids.max()) + 2
    return pd.factorize(first_ids.astype(np.int64) * stride + second_ids)[0]


def find_equal_rows(columns: Iterable[pd.Series], row_count: int) -> np.ndarray:
    """Return consecutive ids that are equal for the rows that are equal in all `columns`.

    Each column is read only in the rows that still equal another, so the time is linear.
    """
    row_indices = np.arange(row_count)
    ids = np.zeros(row_count, np.int64)
    for column in columns:
        if not len(row_indices):
            break
        values = column if len(row_indices) == row_count else column.iloc[row_indices]
        ids = combine_ids(ids, factorize_column(values))
        is_repeated = np.bincount(ids)[ids] > 1
        row_indices = row_indices[is_repeated]
        ids = ids[is_repeated]
    all_ids = -1 - np.arange(row_count)
    all_ids[row_indices] = ids
    return pd.factorize(all_ids)[0]


def find_first_rows(ids: np.ndarray) -> np.ndarray:
    """Return each id's first row, for ids that are numbered in order of appearance."""
    return np.maximum.accumulate(ids).searchsorted(np.arange(ids.max() + 1))
