import numpy as np
import pandas as pd
import pytest

from fastembed_rf.losses.poisson import PoissonDeviance
from fastembed_rf.training.prepare import prepare_training_data
from fastembed_rf.training.row_sampling import MIN_STRATUM_ROW_COUNT, sample_datasets
from tests.support import make_shop_sales

X, Y = make_shop_sales(4000, shop_count=1000)


def prepare_sample(X, y, classify=False, **options):
    data = prepare_training_data(X, y, classify=classify, seed=0, **options)
    return data, sample_datasets([data], X, 200)[0]


def test_sample_keeps_each_row_with_its_target_and_weight():
    weights = np.arange(len(X)) % 3 / 2
    _, sample = prepare_sample(X, Y, sample_weight=weights)
    row_indices = sample.observations.row_indices
    assert len(row_indices) == 200
    np.testing.assert_allclose(sample.table["price"], X["price"][row_indices], 1e-6)
    np.testing.assert_array_equal(sample.target.values, Y[row_indices])
    expected_weights = weights[row_indices] / weights[row_indices].mean()
    np.testing.assert_allclose(sample.target.weights, expected_weights)


def test_sample_has_the_column_types_of_the_table_and_its_own_categories():
    frame = X.assign(store=np.arange(len(X)) // 2)  # In the sample, these ids hardly repeat.
    data, sample = prepare_sample(frame, Y)
    assert sample.schema.describe_column_kinds() == data.schema.describe_column_kinds()
    expected_shops = set(X["shop"][sample.observations.row_indices])
    assert set(sample.schema.vocabularies["shop"].categories) == expected_shops
    assert sample.schema.vocabularies["size"].categories == ["Mini", "Small", "Large"]


def test_group_stays_in_one_fold():
    groups = np.arange(len(X)) % 40
    _, sample = prepare_sample(X, Y, groups=groups)
    fold_indices = pd.Series(sample.folds.fold_indices)
    assert fold_indices.nunique() == 5
    assert fold_indices.groupby(groups[sample.observations.row_indices]).nunique().max() == 1


def test_sample_has_rows_of_a_tiny_fold():
    data, sample = prepare_sample(X, Y, groups=np.arange(len(X)).clip(max=4))
    assert set(sample.folds.fold_indices) == set(data.folds.fold_indices)
    assert set(sample.folds.is_validation) == {False, True}


def test_latest_rows_remain_the_validation_set():
    _, sample = prepare_sample(X, Y, time_col="day")
    days = X["day"][sample.observations.row_indices]
    assert days[sample.folds.is_validation].min() > days[~sample.folds.is_validation].max()


def test_rare_classes_get_extra_rows_and_keep_their_proportions():
    labels = np.repeat(["a", "b", "c"], [2, 10, len(X) - 12])
    data, sample = prepare_sample(X, labels, classify=True)
    assert sample.target.count_class_rows()[:2].tolist() == [2, MIN_STRATUM_ROW_COUNT]
    assert sample.target.fit_constant() == pytest.approx(data.target.fit_constant(), rel=0.05)


def test_sparse_counts_are_not_all_zero_in_the_sample():
    counts = np.repeat([3, 0], [2, len(X) - 2])
    data, sample = prepare_sample(X, counts, loss=PoissonDeviance())
    assert sample.target.compute_mean() == pytest.approx(data.target.compute_mean(), rel=0.05)
