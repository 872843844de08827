"""A node's histograms: the row count, weight and target sums of each category in a group."""

from typing import NamedTuple

from fastembed_rf.common.jit import (
    Pointer,
    add_triple,
    compile_inline,
    prefetch_address,
    shift_pointer,
)
from fastembed_rf.trees.kernels.layout import (
    COUNT,
    MAX_DENSE_CLASS_COUNT,
    NARROW_STRIDE,
    SUMS,
    WEIGHT,
    PresortedMatrix,
    TreeWorkspace,
)
from fastembed_rf.trees.kernels.ranking import rank_keys, should_compare_pairwise

_PREFETCH_ROW_COUNT = 16  # Fewer rows do not hide the memory latency; more evict useful lines.

Row = tuple[Pointer, float, float, float]
"""One training row: its codes in the small groups, its target, weight and weighted residual."""


class Node(NamedTuple):
    """The node being split. Its rows are `work.rows[start : start + row_count]`."""

    start: int
    row_count: int
    weight: float
    mean: Pointer
    impurity: float


@compile_inline
def should_list_rows(data: PresortedMatrix, work: TreeWorkspace, group: int, node: Node) -> bool:
    """Whether a list of each category's rows is cheaper than a sum for every category and class.

    A group of several columns gains more from the sums, since all its columns share them.
    """
    is_wide = data.column_offsets[group + 1] - data.column_offsets[group] > 1
    max_class_count = MAX_DENSE_CLASS_COUNT if is_wide else MAX_DENSE_CLASS_COUNT // 4
    return (
        work.output_count > max_class_count
        and data.cardinalities[group] * work.output_count
        > MAX_DENSE_CLASS_COUNT // 2 * node.row_count
    )


@compile_inline
def _should_batch_group(data: PresortedMatrix, work: TreeWorkspace, group: int, node: Node) -> bool:
    """Whether a bin for every category of a small group is cheaper than finding those present."""
    is_dense = group < data.small_group_count and data.cardinalities[group] <= 3 * node.row_count
    return is_dense and not should_list_rows(data, work, group, node)


@compile_inline
def read_codes(data: PresortedMatrix, work: TreeWorkspace, group: int, node: Node) -> None:
    """Copy the node's codes in `group` to `work.keys`."""
    rows = shift_pointer(work.rows, node.start)
    if group < data.small_group_count:
        for row in range(node.row_count):
            work.keys[row] = data.small_codes[rows[row] * data.small_group_count + group]
    else:
        codes = shift_pointer(data.large_codes, (group - data.small_group_count) * data.row_count)
        for row in range(node.row_count):
            work.keys[row] = codes[rows[row]]


@compile_inline
def build_small_histograms(
    data: PresortedMatrix, work: TreeWorkspace, node: Node, active_count: int
) -> None:
    """Fill `work.small_histograms` for all the small groups drawn, reading each row once."""
    batched_count = 0
    for index in range(active_count):
        group = work.active_groups[index]
        if work.drawn_counts[group] and _should_batch_group(data, work, group, node):
            offset = data.bin_offsets[group] * work.bin_stride
            histogram = shift_pointer(work.small_histograms, offset)
            _fill_zeros(histogram, data.cardinalities[group] * work.bin_stride)
            work.batched_groups[2 * batched_count] = group
            work.batched_groups[2 * batched_count + 1] = offset
            batched_count += 1
    if not batched_count:
        return
    for row in range(0, node.row_count - 3, 4):  # Four rows share the cost of locating a histogram.
        four_rows = (
            _read_row(data, work, node, row),
            _read_row(data, work, node, row + 1),
            _read_row(data, work, node, row + 2),
            _read_row(data, work, node, row + 3),
        )
        _accumulate_rows(work, batched_count, four_rows)
    for row in range(node.row_count & ~3, node.row_count):
        _accumulate_rows(work, batched_count, (_read_row(data, work, node, row),))


@compile_inline
def _read_row(data: PresortedMatrix, work: TreeWorkspace, node: Node, row: int) -> Row:
    """Read one row of the node, and prefetch the codes of a later row."""
    rows = shift_pointer(work.rows, node.start)
    later_row_index = rows[min(row + _PREFETCH_ROW_COUNT, node.row_count - 1)]
    later_codes = shift_pointer(data.small_codes, later_row_index * data.small_group_count)
    prefetch_address(later_codes)
    prefetch_address(shift_pointer(later_codes, data.small_group_count - 1))
    codes = shift_pointer(data.small_codes, rows[row] * data.small_group_count)
    target = work.targets[node.start + row]
    weight = work.weights[node.start + row]
    return codes, target, weight, work.weighted_residuals[row]


@compile_inline
def _accumulate_rows(work: TreeWorkspace, batched_count: int, rows: tuple[Row, ...]) -> None:
    for index in range(batched_count):
        group = work.batched_groups[2 * index]
        histogram = shift_pointer(work.small_histograms, work.batched_groups[2 * index + 1])
        for codes, target, weight, residual in rows:
            is_narrow = work.output_count == 1
            _add_row(is_narrow, work, histogram, codes[group], target, weight, residual)


@compile_inline
def build_histogram(data: PresortedMatrix, work: TreeWorkspace, group: int, node: Node) -> int:
    """Fill `work.categories` and `work.histogram` in code order, and return the bin count.

    Only the categories that occur in the node get a bin.
    """
    bin_count = data.cardinalities[group]
    has_row_lists = should_list_rows(data, work, group, node)
    is_narrow = work.output_count == 1 or has_row_lists
    stride = NARROW_STRIDE if is_narrow else work.bin_stride
    is_indexed_by_code = True
    histogram = work.histogram
    if _should_batch_group(data, work, group, node):
        histogram = shift_pointer(work.small_histograms, data.bin_offsets[group] * stride)
    else:
        read_codes(data, work, group, node)
        bin_indices = work.keys
        if bin_count > node.row_count:
            is_indexed_by_code = False
            bin_indices = work.key_ranks
            bin_count = rank_keys(work, node.row_count, bin_count)
            for row in range(node.row_count):
                work.categories[bin_indices[row]] = work.keys[row]
        _fill_zeros(histogram, bin_count * stride)
        for row in range(node.row_count):
            target = work.targets[node.start + row]
            weight = work.weights[node.start + row]
            bin_index = bin_indices[row]
            residual = work.weighted_residuals[row]
            _add_row(is_narrow, work, histogram, bin_index, target, weight, residual)
        if has_row_lists:
            _build_row_lists(work, node, bin_indices, bin_count)
        if (
            is_narrow
            and not is_indexed_by_code
            and not should_compare_pairwise(node.row_count, data.cardinalities[group])
        ):
            return bin_count  # No bin is empty.

    # Remove the empty bins, and centre the class sums.
    nonempty_count = 0
    for index in range(bin_count):
        source = shift_pointer(histogram, index * stride)
        destination = shift_pointer(work.histogram, nonempty_count * stride)
        count = source[COUNT]
        weight = source[WEIGHT]
        work.categories[nonempty_count] = index if is_indexed_by_code else work.categories[index]
        destination[COUNT] = count
        destination[WEIGHT] = weight
        if is_narrow:
            destination[SUMS] = source[SUMS]
        elif count:
            for output in range(work.output_count):
                destination[SUMS + output] = source[SUMS + output] - weight * node.mean[output]
        nonempty_count += count > 0  # An unconditional write and a conditional step avoid a branch.
    return nonempty_count


@compile_inline
def _build_row_lists(work: TreeWorkspace, node: Node, bin_indices: Pointer, bin_count: int) -> None:
    """Group the node's rows by bin in `work.row_lists`. A bin's `SUMS` becomes its list's start."""
    end = 0.0
    for index in range(bin_count):
        end += work.histogram[index * NARROW_STRIDE + COUNT]
        work.histogram[index * NARROW_STRIDE + SUMS] = end
    for row in range(node.row_count):
        statistics = shift_pointer(work.histogram, bin_indices[row] * NARROW_STRIDE)
        statistics[SUMS] -= 1.0
        work.row_lists[int(statistics[SUMS])] = node.start + row


@compile_inline
def _add_row(
    is_narrow: bool,
    work: TreeWorkspace,
    histogram: Pointer,
    bin_index: int,
    target: float,
    weight: float,
    weighted_residual: float,
) -> None:
    if is_narrow:
        statistics = shift_pointer(histogram, bin_index * NARROW_STRIDE)
        add_triple(statistics, 1.0, weight, weighted_residual)
    else:
        statistics = shift_pointer(histogram, bin_index * work.bin_stride)
        statistics[COUNT] += 1.0
        statistics[WEIGHT] += weight
        statistics[SUMS + int(target)] += weight


@compile_inline
def _fill_zeros(values: Pointer, size: int) -> None:
    for index in range(size):
        values[index] = 0.0
