"""The compiled step of `GroupedLinear`."""

import numpy as np

from fastembed_rf.common.jit import compile_kernel


@compile_kernel
def group_rows_by_category(codes: np.ndarray, max_cardinality: int) -> tuple[np.ndarray, ...]:
    """Create one group for each distinct code of each column of `codes`, numbered consecutively.

    Returns the group count of each column, the code of each group, the group of each element of
    `codes`, the row indices sorted by group, and the offset of each group in those indices.
    """
    row_count, column_count = codes.shape
    group_counts = np.zeros(column_count, np.int64)
    group_codes = np.empty(codes.size, np.int64)
    group_indices = np.empty_like(codes)
    sorted_rows = np.empty(codes.size, np.int64)
    group_offsets = np.zeros(codes.size, np.int64)
    group_by_code = np.full(max_cardinality, -1, np.int32)
    group_count = 0
    for column in range(column_count):
        first_group = group_count
        for row in range(row_count):
            code = codes[row, column]
            if group_by_code[code] < first_group:
                group_by_code[code] = group_count
                group_codes[group_count] = code
                group_count += 1
            group_indices[row, column] = group_by_code[code]
            group_offsets[group_by_code[code]] += 1
        group_counts[column] = group_count - first_group
    # A counting sort: each offset starts at the end of its group, which is filled backwards.
    for group in range(1, group_count):
        group_offsets[group] += group_offsets[group - 1]
    for row in range(row_count):
        for group in group_indices[row]:
            group_offsets[group] -= 1
            sorted_rows[group_offsets[group]] = row
    return (
        group_counts,
        group_codes[:group_count],
        group_indices,
        sorted_rows,
        group_offsets[:group_count],
    )
