"""Sampling the columns that a node searches, and their order."""

from fastembed_rf.common.jit import Pointer, compile_inline, draw_random_bits
from fastembed_rf.trees.kernels.layout import PresortedMatrix, TreeWorkspace


@compile_inline
def draw_columns(
    data: PresortedMatrix, work: TreeWorkspace, active_count: int, draw_count: int, pool_size: int
) -> None:
    """Draw `draw_count` of `pool_size` columns uniformly, and record those in active groups."""
    for index in range(active_count):
        group = work.active_groups[index]
        column_offset = data.column_offsets[group]
        drawn_count = 0
        for dimension in range(data.column_offsets[group + 1] - column_offset):
            is_drawn = _draw_integer(work, pool_size) < draw_count
            work.drawn_dimensions[column_offset + drawn_count] = dimension
            drawn_count += is_drawn
            draw_count -= is_drawn
            pool_size -= 1
        work.drawn_counts[group] = drawn_count


@compile_inline
def draw_next_item(work: TreeWorkspace, items: Pointer, index: int, item_count: int) -> int:
    """Swap a random item of `items[index:item_count]` to `index`, and return it.

    This is one step of a Fisher-Yates shuffle. Groups and columns are searched in random order, so
    that redundant columns win ties equally often and share their importance.
    """
    other_index = index + _draw_integer(work, item_count - index)
    drawn_item = items[other_index]
    displaced_item = items[index]
    items[index] = drawn_item
    items[other_index] = displaced_item
    return items[index]


@compile_inline
def _draw_integer(work: TreeWorkspace, stop: int) -> int:
    """Draw an integer in [0, stop)."""
    return (draw_random_bits(work.random_state) * stop) >> 32
