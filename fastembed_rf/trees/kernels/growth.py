"""Growing one tree, depth first."""

from fastembed_rf.common.jit import compile_inline, compile_kernel, get_pointers, shift_pointer
from fastembed_rf.trees.kernels.column_sampling import draw_columns, draw_next_item
from fastembed_rf.trees.kernels.histograms import (
    Node,
    build_histogram,
    build_small_histograms,
    read_codes,
)
from fastembed_rf.trees.kernels.layout import (
    LEAF,
    STACK_FRAME_SIZE,
    GrowthLimits,
    PresortedMatrix,
    TreeNodes,
    TreeWorkspace,
)
from fastembed_rf.trees.kernels.splitting import Split, search_group


@compile_kernel
def grow_nodes(
    matrix: PresortedMatrix, workspace: TreeWorkspace, limits: GrowthLimits, nodes: TreeNodes
) -> int:
    """Fill `nodes` with one tree on the rows of `workspace`, and return the node count."""
    data = get_pointers(matrix)
    work = get_pointers(workspace)
    tree = get_pointers(nodes)
    stack_size = _push_node(work, 0, 0, len(workspace.rows), 0, -1, data.group_count)
    node_count = 0
    while stack_size:
        stack_size -= 1
        start, row_count, depth, parent, active_count = _read_frame(work, stack_size)
        index = node_count
        node_count += 1
        if parent >= 0:
            tree.right_child[parent] = index
        node, is_pure = _compute_node_statistics(work, tree, index, start, row_count)
        tree.feature[index] = LEAF
        tree.threshold[index] = LEAF
        tree.right_child[index] = -1
        tree.depth[index] = depth
        is_too_small = (
            row_count < limits.min_samples_split or node.weight < 2 * limits.min_weight_leaf
        )
        if is_pure or is_too_small or depth >= limits.max_depth:
            continue
        split, active_count = _find_split(data, work, limits, node, active_count)
        if split.score < 0 or split.score * node.weight < limits.min_gain:
            continue
        left_count = _partition_rows(data, work, tree, index, node, split)
        right_count = row_count - left_count
        stack_size = _push_node(
            work, stack_size, start + left_count, right_count, depth + 1, index, active_count
        )
        stack_size = _push_node(work, stack_size, start, left_count, depth + 1, -1, active_count)
    return node_count


@compile_inline
def _push_node(
    work: TreeWorkspace,
    stack_size: int,
    start: int,
    row_count: int,
    depth: int,
    parent: int,
    active_count: int,
) -> int:
    """Push a pending node and return the new stack size. `parent` is -1 except in a right child."""
    frame = shift_pointer(work.stack, STACK_FRAME_SIZE * stack_size)
    frame[0] = start
    frame[1] = row_count
    frame[2] = depth
    frame[3] = parent
    frame[4] = active_count
    return stack_size + 1


@compile_inline
def _read_frame(work: TreeWorkspace, frame_index: int) -> tuple[int, int, int, int, int]:
    frame = shift_pointer(work.stack, STACK_FRAME_SIZE * frame_index)
    return frame[0], frame[1], frame[2], frame[3], frame[4]


@compile_inline
def _compute_node_statistics(
    work: TreeWorkspace, tree: TreeNodes, index: int, start: int, row_count: int
) -> tuple[Node, bool]:
    """Record a node's size, mean and impurity. Also return whether its targets are all equal."""
    targets = shift_pointer(work.targets, start)
    weights = shift_pointer(work.weights, start)
    mean = shift_pointer(tree.value, index * work.output_count)
    weight = 0.0
    total = 0.0
    is_pure = True
    for row in range(row_count):
        weight += weights[row]
        # Subtracting the first target avoids cancellation when all have a large offset.
        total += weights[row] * (targets[row] - targets[0])
        is_pure &= targets[row] == targets[0]
    if work.output_count == 1:
        mean_offset = total / weight
        mean[0] = targets[0] + mean_offset
        squared_error = 0.0
        for row in range(row_count):
            residual = targets[row] - targets[0] - mean_offset
            work.weighted_residuals[row] = weights[row] * residual
            squared_error += work.weighted_residuals[row] * residual
        impurity = squared_error / weight
    else:
        for output in range(work.output_count):
            mean[output] = 0.0
        for row in range(row_count):
            mean[int(targets[row])] += weights[row]
        impurity = 1.0
        for output in range(work.output_count):
            mean[output] /= weight
            impurity -= mean[output] * mean[output]
    tree.row_count[index] = row_count
    tree.weight[index] = weight
    tree.impurity[index] = impurity
    return Node(start, row_count, weight, mean, impurity), is_pure


@compile_inline
def _find_split(
    data: PresortedMatrix, work: TreeWorkspace, limits: GrowthLimits, node: Node, active_count: int
) -> tuple[Split, int]:
    """Return the best split on `max_features` random columns, and the new `active_count`.

    As in scikit-learn, constant columns count as drawn, but if all that were drawn are constant,
    one more is drawn at a time until one is not.
    """
    for index in range(active_count - 1):
        draw_next_item(work, work.active_groups, index, active_count)
    draw_columns(data, work, active_count, limits.max_features, data.column_count)
    best_split = Split(-1.0, 0, 0, 0, 0)
    retry_count = 0
    while active_count:
        build_small_histograms(data, work, node, active_count)
        has_variation = False
        for index in range(active_count - 1, -1, -1):
            group = work.active_groups[index]
            if not work.drawn_counts[group]:
                continue
            bin_count = build_histogram(data, work, group, node)
            if bin_count == 1:  # Constant in this node, so constant in every descendant.
                active_count -= 1
                work.active_groups[index] = work.active_groups[active_count]
                work.active_groups[active_count] = group
                continue
            best_split, group_has_variation = search_group(
                data, work, limits, node, group, bin_count, best_split
            )
            has_variation |= group_has_variation
        active_column_count = 0
        for index in range(0 if has_variation else active_count):
            active_group = work.active_groups[index]
            active_column_count += (
                data.column_offsets[active_group + 1] - data.column_offsets[active_group]
            )
        if has_variation or best_split.score >= 0 or retry_count > active_column_count:
            break
        # Categories can differ and yet tie in most columns, so the last retry draws them all.
        retry_count += 1
        draw_count = active_column_count if retry_count > active_column_count else 1
        draw_columns(data, work, active_count, draw_count, active_column_count)
    return best_split, active_count


@compile_inline
def _partition_rows(
    data: PresortedMatrix,
    work: TreeWorkspace,
    tree: TreeNodes,
    index: int,
    node: Node,
    split: Split,
) -> int:
    """Record `split` and partition the node's rows stably. Return the left child's row count."""
    column_offset = data.column_offsets[split.group]
    width = data.column_offsets[split.group + 1] - column_offset
    values = shift_pointer(data.values, data.table_offsets[split.group] + split.dimension)
    ranks = shift_pointer(data.ranks, data.table_offsets[split.group] + split.dimension)
    tree.feature[index] = data.column_indices[column_offset + split.dimension]
    left_value = values[split.left_category * width]
    right_value = values[split.right_category * width]
    tree.threshold[index] = left_value / 2.0 + right_value / 2.0

    read_codes(data, work, split.group, node)
    if width > 1:  # At width one, the codes are the ranks.
        for row in range(node.row_count):
            work.keys[row] = ranks[work.keys[row] * width]
    max_left_rank = ranks[split.left_category * width]
    rows = shift_pointer(work.rows, node.start)
    targets = shift_pointer(work.targets, node.start)
    weights = shift_pointer(work.weights, node.start)
    left_count = 0
    for row in range(node.row_count):  # Writing each row to both sides avoids a branch.
        row_index = rows[row]
        rows[left_count] = row_index
        work.right_rows[row - left_count] = row_index
        target = targets[row]
        targets[left_count] = target
        work.right_targets[row - left_count] = target
        weight = weights[row]
        weights[left_count] = weight
        work.right_weights[row - left_count] = weight
        left_count += work.keys[row] <= max_left_rank
    for row in range(node.row_count - left_count):
        rows[left_count + row] = work.right_rows[row]
        targets[left_count + row] = work.right_targets[row]
        weights[left_count + row] = work.right_weights[row]
    return left_count
