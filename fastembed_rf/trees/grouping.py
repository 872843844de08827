"""Finding the columns of a dense matrix that are functions of one category code."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple
from zlib import crc32

import numpy as np
import pandas as pd

from fastembed_rf.common.matrix import Group, GroupedMatrix
from fastembed_rf.common.parallel import generate_batches, map_columns

_BATCH_COLUMN_COUNT = 16  # More columns keep more threads busy, and hold more codes in memory.
# A column is not factorised if nearly all of a sample is distinct, since a group would not help.
_SAMPLE_ROW_COUNT = 4000
_MAX_DISTINCT_FRACTION = 0.98
# A much coarser column is searched faster on its own few categories, so it is not merged.
_MAX_MERGED_CARDINALITY_RATIO = 1.02
_MIN_MERGED_CARDINALITY = 21
_QUICK_CHECK_ROW_COUNT = 256  # Most candidates for a merge already fail on this many rows.


class _Partition(NamedTuple):
    """A partition of the rows into categories, and the columns that are functions of it."""

    codes: np.ndarray
    first_row_indices: np.ndarray  # per category
    column_indices: list[int]

    @property
    def cardinality(self) -> int:
        return len(self.first_row_indices)


def find_groups(X: np.ndarray, n_jobs: int | None = None) -> GroupedMatrix:
    """Group the columns of a finite matrix by the partition that they induce, in any order."""
    partitions_by_hash: dict[tuple[int, int], _Partition] = {}
    ungrouped_indices = []
    for batch in generate_batches(X.shape[1], _BATCH_COLUMN_COUNT):
        batch_indices = range(batch.start, batch.stop)
        partitions = map_columns(partial(_factorize_column, X), batch_indices, len(X), n_jobs)
        for index, partition in zip(batch_indices, partitions):
            if partition is None:
                ungrouped_indices.append(index)
                continue
            key = (partition.cardinality, crc32(partition.codes.data))
            shared_partition = partitions_by_hash.setdefault(key, partition)
            if np.array_equal(shared_partition.codes, partition.codes):
                shared_partition.column_indices.append(index)
            else:  # A hash collision.
                ungrouped_indices.append(index)

    groups = []
    column_indices = []
    for codes, first_row_indices, indices in _merge_partitions(partitions_by_hash.values()):
        groups.append(Group(X[first_row_indices[:, None], indices], codes))
        column_indices.append(np.array(indices))
    for index in ungrouped_indices:
        groups.append(Group(X[:, index : index + 1]))
        column_indices.append(np.array([index]))
    return GroupedMatrix(groups, columns=column_indices)


def _factorize_column(X: np.ndarray, column_index: int) -> _Partition | None:
    """Number the values by first occurrence, so that equal partitions have equal codes.

    Return None if the values rarely repeat.
    """
    sample = X[:: len(X) // _SAMPLE_ROW_COUNT + 1, column_index]
    if len(np.unique(sample)) > _MAX_DISTINCT_FRACTION * len(sample):
        return None
    codes, distinct_values = pd.factorize(np.ascontiguousarray(X[:, column_index]))
    running_max = np.maximum.accumulate(codes)
    first_row_indices = np.searchsorted(running_max, np.arange(len(distinct_values)))
    return _Partition(codes.astype(np.int32), first_row_indices, [])


def _merge_partitions(partitions: Iterable[_Partition]) -> list[_Partition]:
    """Merge a column into its embedding even if a few of its categories share a float32 value."""
    merged: list[_Partition] = []
    for partition in sorted(partitions, key=lambda partition: -partition.cardinality):
        for finer_partition in merged:
            if _can_merge(partition, finer_partition):
                finer_partition.column_indices.extend(partition.column_indices)
                break
        else:
            merged.append(partition)
    return merged


def _can_merge(coarse: _Partition, fine: _Partition) -> bool:
    """Whether `coarse` is a function of `fine`, with only slightly fewer categories."""
    max_cardinality = _MAX_MERGED_CARDINALITY_RATIO * coarse.cardinality + 1
    if not _MIN_MERGED_CARDINALITY <= coarse.cardinality < fine.cardinality <= max_cardinality:
        return False
    code_mapping = coarse.codes[fine.first_row_indices]
    return all(
        np.array_equal(code_mapping[fine.codes[rows]], coarse.codes[rows])
        for rows in (slice(-_QUICK_CHECK_ROW_COUNT, None), slice(None))
    )
