"""Finding a node's best split from a group's histogram. The result is exactly CART's.

Target sums are centred on the node's mean. A split with sum s and weight w on its left, in a node
of weight W, then lowers the squared error by W * s**2 / (w * (W - w)). A `score` is that over W.
Gini impurity is the squared error of one-hot targets, so the same search serves classification.
"""

from typing import NamedTuple

from fastembed_rf.common.jit import Pointer, compile_inline, shift_pointer
from fastembed_rf.trees.kernels.column_sampling import draw_next_item
from fastembed_rf.trees.kernels.histograms import Node, should_list_rows
from fastembed_rf.trees.kernels.layout import (
    COUNT,
    MAX_SUBSET_CATEGORY_COUNT,
    NARROW_STRIDE,
    SUMS,
    WEIGHT,
    GrowthLimits,
    PresortedMatrix,
    TreeWorkspace,
)
from fastembed_rf.trees.kernels.ranking import rank_keys

_ROUNDING_FACTOR = 1 - 1e-12  # A score within rounding error of the bound has reached it.


class Split(NamedTuple):
    """A split between two categories that are adjacent in one column of a group."""

    score: float  # negative while no valid split is known
    group: int
    dimension: int
    left_category: int
    right_category: int


@compile_inline
def search_group(
    data: PresortedMatrix,
    work: TreeWorkspace,
    limits: GrowthLimits,
    node: Node,
    group: int,
    bin_count: int,
    best_split: Split,
) -> tuple[Split, bool]:
    """Improve `best_split` on the drawn columns of `group`. Also return whether any varies."""
    width = data.column_offsets[group + 1] - data.column_offsets[group]
    values = shift_pointer(data.values, data.table_offsets[group])
    ranks = shift_pointer(data.ranks, data.table_offsets[group])
    categories = work.categories
    bin_order = work.bin_order
    drawn_count = work.drawn_counts[group]
    has_row_lists = should_list_rows(data, work, group, node)
    if drawn_count == 1 or has_row_lists:
        gain_bound = float("inf")
    else:
        gain_bound = _compute_gain_bound(work, limits, node, bin_count, drawn_count)
    has_variation = False
    for draw in range(drawn_count):
        has_reached_bound = best_split.score >= min(gain_bound, gain_bound * _ROUNDING_FACTOR)
        if has_reached_bound and (has_variation or best_split.score >= 0):
            break
        dimensions = shift_pointer(work.drawn_dimensions, data.column_offsets[group])
        dimension = draw_next_item(work, dimensions, draw, drawn_count)
        if width == 1:
            for index in range(bin_count):
                bin_order[index] = index
        else:
            for index in range(bin_count):
                work.keys[index] = ranks[categories[index] * width + dimension]
            rank_keys(work, bin_count, data.cardinalities[group])
            for index in range(bin_count):
                bin_order[work.key_ranks[index]] = index
        column = shift_pointer(values, dimension)
        if not has_variation:
            min_value = column[categories[bin_order[0]] * width]
            max_value = column[categories[bin_order[bin_count - 1]] * width]
            has_variation = min_value < max_value
        score, split_index = _scan_bins(
            work, limits, node, bin_count, column, width, has_row_lists, best_split.score
        )
        if split_index >= 0:
            # Adding 0 widens int32 to the int64 of `Split`'s fields.
            left_category = categories[bin_order[split_index]] + 0
            right_category = categories[bin_order[split_index + 1]] + 0
            best_split = Split(score, group, dimension, left_category, right_category)
    return best_split, has_variation


@compile_inline
def _scan_bins(
    work: TreeWorkspace,
    limits: GrowthLimits,
    node: Node,
    bin_count: int,
    column: Pointer,
    width: int,
    has_row_lists: bool,
    best_score: float,
) -> tuple[float, int]:
    """Return the best score, and the index in `work.bin_order` of that split's last left bin.

    The index is -1 if no split exceeds `best_score`.
    """
    split_index = -1
    left_count = 0.0
    left_weight = 0.0
    left_sum = 0.0
    uncentred_squared_sum = 0.0
    stride = NARROW_STRIDE if has_row_lists else work.bin_stride
    min_count = float(limits.min_samples_leaf)
    max_count = float(node.row_count - limits.min_samples_leaf)
    if has_row_lists and node.row_count < work.output_count:
        for row in range(node.row_count):
            work.left_sums[int(work.targets[node.start + row])] = 0.0
    elif work.output_count > 1:
        for output in range(work.output_count):
            work.left_sums[output] = 0.0
    for index in range(bin_count - 1):
        statistics = shift_pointer(work.histogram, work.bin_order[index] * stride)
        left_count += statistics[COUNT]
        left_weight += statistics[WEIGHT]
        if work.output_count == 1:
            left_sum += statistics[SUMS]
            squared_sum = left_sum * left_sum
        elif has_row_lists:  # The square is expanded, so that a row updates only its own class.
            for offset in range(int(statistics[SUMS]), int(statistics[SUMS] + statistics[COUNT])):
                listed_row = work.row_lists[offset]
                label = int(work.targets[listed_row])
                row_weight = work.weights[listed_row]
                uncentred_squared_sum += row_weight * (2 * work.left_sums[label] + row_weight)
                left_sum += row_weight * node.mean[label]
                work.left_sums[label] += row_weight
            centring_term = left_weight * (2 * left_sum - left_weight * (1 - node.impurity))
            squared_sum = max(uncentred_squared_sum - centring_term, 0.0)
        else:
            squared_sum = 0.0
            for output in range(work.output_count):
                work.left_sums[output] += statistics[SUMS + output]
                squared_sum += work.left_sums[output] * work.left_sums[output]
        right_weight = node.weight - left_weight
        weight_product = left_weight * right_weight
        # No division, and one rarely taken branch: the other tests run only for a better score.
        is_better = squared_sum > best_score * weight_product
        if is_better & (left_count >= min_count) & (left_count <= max_count):
            has_min_weight = (
                min(left_weight, right_weight) >= limits.min_weight_leaf and weight_product > 0
            )
            left_category = work.categories[work.bin_order[index]]
            right_category = work.categories[work.bin_order[index + 1]]
            if has_min_weight and (
                width == 1 or column[left_category * width] < column[right_category * width]
            ):
                best_score = squared_sum / weight_product
                split_index = index
    return best_score, split_index


@compile_inline
def _compute_gain_bound(
    work: TreeWorkspace, limits: GrowthLimits, node: Node, bin_count: int, drawn_count: int
) -> float:
    """Return an upper bound on the score of any split of the bins, which skips most columns."""
    if (
        work.output_count == 1
        and bin_count <= MAX_SUBSET_CATEGORY_COUNT
        and 1 << bin_count <= 8 * drawn_count
    ):
        return _score_best_subset(work, limits, node, bin_count)
    between_sum_of_squares = 0.0  # The gain from giving every category its own mean.
    for index in range(bin_count):
        statistics = shift_pointer(work.histogram, index * work.bin_stride)
        squared_sum = 0.0
        for output in range(work.output_count):
            squared_sum += statistics[SUMS + output] * statistics[SUMS + output]
        between_sum_of_squares += squared_sum / statistics[WEIGHT]
    return between_sum_of_squares / node.weight


@compile_inline
def _score_best_subset(
    work: TreeWorkspace, limits: GrowthLimits, node: Node, bin_count: int
) -> float:
    """Return the best score of any subset of the bins, or -1 if `min_samples_leaf` allows none."""
    min_count = float(limits.min_samples_leaf)
    max_count = float(node.row_count - limits.min_samples_leaf)
    subset_bins = work.subset_bins  # indexed by bit mask, with 3 doubles each
    subset_bins[COUNT] = 0.0
    subset_bins[WEIGHT] = 0.0
    subset_bins[SUMS] = 0.0
    best_score = -1.0
    for index in range(bin_count - 1):  # By symmetry, the last bin stays on the right.
        statistics = shift_pointer(work.histogram, index * work.bin_stride)
        for mask in range(1 << index):
            subset = shift_pointer(subset_bins, 3 * mask)
            superset = shift_pointer(subset_bins, 3 * (mask + (1 << index)))
            count = subset[COUNT] + statistics[COUNT]
            weight = subset[WEIGHT] + statistics[WEIGHT]
            total = subset[SUMS] + statistics[SUMS]
            superset[COUNT] = count
            superset[WEIGHT] = weight
            superset[SUMS] = total
            score = total * total / (weight * (node.weight - weight))
            is_better = (score > best_score) & (count >= min_count) & (count <= max_count)
            best_score = score if is_better else best_score
    return best_score
