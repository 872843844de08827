import numpy as np

from fastembed_rf.crossfit.folds import assign_folds


def test_validation_set_has_every_row_of_the_groups_that_end_latest():
    # Group g has rows at times g and g + 50, so groups 80 to 99 are the latest 20% of the rows.
    group_ids = np.tile(np.arange(100), 2)
    times = group_ids + np.repeat([0.0, 50.0], 100)
    folds = assign_folds(group_ids, seed=0, times=times)
    np.testing.assert_array_equal(folds.is_validation, group_ids >= 80)
