"""Sorting a grouped matrix once, for all the trees of a forest."""

from collections.abc import Sequence

import numpy as np

from fastembed_rf.common.matrix import Group, GroupedMatrix, build_ranked_group
from fastembed_rf.common.parallel import map_columns
from fastembed_rf.trees.kernels.layout import MAX_SMALL_CARDINALITY, PresortedMatrix


def presort_matrix(matrix: GroupedMatrix, n_jobs: int | None) -> PresortedMatrix:
    """Rank the categories in every column, and lay out the codes for the kernel."""
    row_count, column_count = matrix.shape
    groups = []
    column_indices = []
    for group, indices in zip(matrix.groups, matrix.positions()):
        if group.codes is None:  # Its columns share no code, so each becomes a group.
            for dimension in range(group.width):
                groups.append(Group(group.table[:, [dimension]]))
                column_indices.append(indices[[dimension]])
        elif group.width:
            groups.append(group)
            column_indices.append(indices)
    ranked_groups = map_columns(_rank_group, groups, row_count, n_jobs)
    is_large = [len(table) > MAX_SMALL_CARDINALITY for table, _, _ in ranked_groups]
    group_order = np.argsort(is_large, kind="stable")
    tables, codes, ranks = zip(*(ranked_groups[index] for index in group_order))
    cardinalities = np.array([len(table) for table in tables])
    small_count = is_large.count(False)
    small_codes = np.array(codes[:small_count], np.uint8).reshape(small_count, row_count)
    ordered_indices = np.concatenate([column_indices[index] for index in group_order])
    return PresortedMatrix(
        row_count=row_count,
        group_count=len(tables),
        small_group_count=small_count,
        column_count=column_count,
        small_codes=small_codes.T.copy(),
        large_codes=np.array(codes[small_count:], np.int32).reshape(-1, row_count),
        cardinalities=cardinalities,
        bin_offsets=_compute_offsets(cardinalities[:small_count]),
        column_offsets=_compute_offsets([table.shape[1] for table in tables]),
        table_offsets=_compute_offsets([table.size for table in tables]),
        column_indices=ordered_indices.astype(np.int64),
        values=np.concatenate([table.ravel() for table in tables]),
        ranks=np.concatenate([group_ranks.ravel() for group_ranks in ranks]),
    )


def _compute_offsets(sizes: Sequence[int] | np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def _rank_group(group: Group) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a group's table, codes and ranks. At width one, the codes are themselves the ranks."""
    table = np.asarray(group.table, np.float32)
    codes = group.codes
    if codes is None or group.width == 1:
        table, dense_ranks = build_ranked_group(table[:, 0])
        assert dense_ranks is not None
        codes = dense_ranks if codes is None else dense_ranks[codes]
    # A stable sort keeps tied categories in the same order on every processor.
    order = table.argsort(axis=0, kind="stable")
    ranks = np.empty(table.shape, np.int32)
    np.put_along_axis(ranks, order, np.arange(len(table))[:, None], axis=0)
    code_dtype = np.uint8 if len(table) <= MAX_SMALL_CARDINALITY else np.int32
    return table, codes.astype(code_dtype, copy=False), ranks
