import numpy as np

from fastembed_rf.trees.grouping import find_groups


def test_groups_are_found_in_any_column_order_despite_a_tied_value():
    rng = np.random.default_rng(0)
    large_table = rng.normal(size=(100, 4))
    small_table = rng.normal(size=(7, 3))
    large_table[1, 2] = large_table[0, 2]
    X = np.c_[
        large_table[rng.integers(0, 100, 3000)],
        small_table[rng.integers(0, 7, 3000)],
        rng.random(3000),
    ]
    column_order = rng.permutation(8)
    shuffled = X[:, column_order].astype(np.float32)
    matrix = find_groups(shuffled)
    original_indices = [sorted(column_order[indices]) for indices in matrix.columns]
    assert sorted(original_indices) == [[0, 1, 2, 3], [4, 5, 6], [7]]
    np.testing.assert_array_equal(matrix.dense(), shuffled)
