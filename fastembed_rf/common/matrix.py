"""A wide matrix stored as groups of columns that are indexed by one category code."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastembed_rf.common.jit import compile_kernel

# Hashing is faster than sorting only if values repeat, which is estimated from a sample.
_SAMPLE_ROW_COUNT = 1000  # A larger sample detects rarer repeats, and takes longer to sort.
_MAX_HASHED_DISTINCT_FRACTION = 0.95


class Group(NamedTuple):
    """Some columns of a `GroupedMatrix`, which equal ``table[codes]``.

    Parameters
    ----------
    table : ndarray of shape (n_categories, width)
        The values of the columns for each category.
    codes : ndarray of int, default None
        Each data row's category. Without codes, `table` has one row for each data row.
    """

    table: np.ndarray  # float32 (cardinality, width)
    codes: np.ndarray | None = None  # int32 (row_count,)

    @property
    def width(self) -> int:
        return self.table.shape[1]

    def take(self, rows: np.ndarray | slice) -> "Group":
        """Select data rows by index.

        Parameters
        ----------
        rows : ndarray of int or slice
            The row indices.

        Returns
        -------
        Group
            The same columns for those rows.
        """
        if self.codes is None:
            return Group(self.table[rows])
        return Group(self.table, self.codes[rows])


def build_ranked_group(values: np.ndarray) -> Group:
    """Convert a numeric column to a group of width one whose codes are its dense ranks."""
    values = np.ascontiguousarray(values, dtype=np.float32)
    sample = values[:: len(values) // _SAMPLE_ROW_COUNT + 1]
    if len(np.unique(sample)) > _MAX_HASHED_DISTINCT_FRACTION * len(sample):
        distinct_values, codes = np.unique(values, return_inverse=True)
    else:
        codes, distinct_values = pd.factorize(values, sort=True)
    return Group(distinct_values[:, None], codes.astype(np.int32))


@dataclass
class GroupedMatrix:
    """A forest's input as groups of columns, so that the dense matrix is never allocated.

    Parameters
    ----------
    groups : list of Group
        Each is a table, and the codes that select one of its rows for every data row.
    names : list of str, default None
        One name for each column of the dense matrix.
    columns : list of arrays, default None
        Each group's column indices in the dense matrix. By default the groups are consecutive.

    Examples
    --------
    >>> embeddings = Group(np.array([[0.5, 1.0], [2.0, 3.0]]), codes=np.array([1, 0, 1]))
    >>> GroupedMatrix([embeddings, Group(np.array([[7], [8], [9]]))]).dense().tolist()
    [[2.0, 3.0, 7.0], [0.5, 1.0, 8.0], [2.0, 3.0, 9.0]]
    """

    groups: list[Group]
    names: list[str] | None = None
    columns: list[np.ndarray] | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return _count_rows(self.groups[0]), sum(group.width for group in self.groups)

    def positions(self) -> list[np.ndarray]:
        """Locate the groups in the dense matrix.

        Returns
        -------
        list of ndarray
            The column indices of each group.
        """
        if self.columns is not None:
            return self.columns
        ends = np.cumsum([group.width for group in self.groups]).tolist()
        return [np.arange(end - group.width, end) for group, end in zip(self.groups, ends)]

    def take(self, rows: np.ndarray | slice) -> "GroupedMatrix":
        """Select rows by index.

        Parameters
        ----------
        rows : ndarray of int or slice
            The row indices.

        Returns
        -------
        GroupedMatrix
            The same columns for those rows.
        """
        return GroupedMatrix([group.take(rows) for group in self.groups], self.names, self.columns)

    def select(self, names: Iterable[str]) -> "GroupedMatrix":
        """Select columns by name.

        Parameters
        ----------
        names : iterable of str
            The columns to keep.

        Returns
        -------
        GroupedMatrix
            Those columns, still grouped and in their current order.
        """
        requested_names = set(names)
        all_names = np.array(self.names, dtype=object)
        selected_groups = []
        selected_names = []
        for (table, codes), column_indices in zip(self.groups, self.positions()):
            group_names = all_names[column_indices]
            column_mask = [name in requested_names for name in group_names]
            if any(column_mask):
                selected_groups.append(Group(table[:, column_mask], codes))
                selected_names += group_names[column_mask].tolist()
        return GroupedMatrix(selected_groups, selected_names)

    def check(self) -> None:
        """Raise `ValueError` for an out-of-range code, a non-finite value or a wrong shape."""
        row_count, column_count = self.shape
        column_indices = np.sort(np.concatenate(self.positions()))
        if not np.array_equal(column_indices, np.arange(column_count)):
            raise ValueError(
                f"columns must contain each index from 0 to {column_count - 1} exactly once."
            )
        for index, group in enumerate(self.groups):
            table, codes = group
            if _count_rows(group) != row_count:
                raise ValueError(
                    f"Group {index} has {_count_rows(group)} rows, but group 0 has {row_count}."
                )
            if not np.isfinite(table).all():
                raise ValueError(f"Group {index} contains NaN or infinity: impute its table first.")
            if codes is not None and row_count and (codes.min() < 0 or codes.max() >= len(table)):
                raise ValueError(f"Group {index} has codes outside its {len(table)} table rows.")

    def dense(self, out: np.ndarray | None = None) -> np.ndarray:
        """Build the dense matrix.

        Parameters
        ----------
        out : ndarray of shape (n_samples, n_features), default None
            A float32 array to fill. By default a new one is allocated.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The float32 matrix.
        """
        if out is None:
            out = np.empty(self.shape, np.float32)
        for (table, codes), column_indices in zip(self.groups, self.positions()):
            if codes is None:
                out[:, column_indices] = table
            else:
                table = np.asarray(table, np.float32)
                _gather_rows(table, np.asarray(codes, np.int32), column_indices, out)
        return out


def _count_rows(group: Group) -> int:
    return len(group.table if group.codes is None else group.codes)


@compile_kernel
def _gather_rows(
    table: np.ndarray, codes: np.ndarray, column_indices: np.ndarray, out: np.ndarray
) -> None:
    """Set `out[:, column_indices] = table[codes]`. Unsigned indices skip the test for a sign."""
    for row in range(len(codes)):
        code = np.uint32(codes[row])
        for dimension in range(len(column_indices)):
            out[row, np.uint64(column_indices[dimension])] = table[code, dimension]
