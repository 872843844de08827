"""Boosted trees and the presets, on synthetic data."""

import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest

import fastembed_rf as fe
from fastembed_rf.storage.archive import read_archive
from fastembed_rf.trees.boosted import (
    LEAF_VALUE_BIT_COUNT,
    MIN_BINNED_ROW_COUNT,
    convert_lightgbm_models,
)
from tests.support import compute_rmse, make_shop_sales, run_python


def make_steps(row_count, seed):
    """Return a target with narrow steps in two numbers, which suits boosted trees."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(0, 30, (row_count, 2)) / 7 + 0.01, columns=["a", "b"])
    levels = np.random.default_rng(99).normal(size=(2, 30))
    means = levels[0, (7 * X["a"]).astype(int)] + levels[1, (7 * X["b"]).astype(int)]
    return X, means + 0.1 * rng.normal(size=row_count), means


@pytest.mark.parametrize("class_count", [0, 3])
@pytest.mark.parametrize("min_leaf_row_count", [3, 1000], ids=["splits", "no split"])
def test_converted_trees_give_the_mean_raw_output_of_lightgbm(class_count, min_leaf_row_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 4)).round(1).astype(np.float32)
    y = np.digitize(X[:, 0] * X[:, 1], [-0.3, 0.3])
    parameters = {"verbosity": -1, "min_data_in_leaf": min_leaf_row_count, "num_threads": 1}
    if class_count:
        parameters |= {"objective": "multiclass", "num_class": class_count}
    boosters = [
        lightgbm.train(parameters, lightgbm.Dataset(X[rows], y[rows]), 15)
        for rows in (slice(300), slice(300, None))
    ]
    expected = np.mean([booster.predict(X, raw_score=True) for booster in boosters], axis=0)
    outputs = convert_lightgbm_models([b.model_to_string() for b in boosters], class_count or 1)
    actual = np.column_stack([trees.predict_sum(X) for trees in outputs]).reshape(expected.shape)
    np.testing.assert_allclose(
        actual, expected, atol=2**-LEAF_VALUE_BIT_COUNT * abs(expected).max()
    )


@pytest.mark.parametrize("leaf_count", [2, 256, 257])
def test_binned_trees_equal_traversed_trees(leaf_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1100, 2)).astype(np.float32)
    parameters = {"num_leaves": leaf_count, "min_data_in_leaf": 1, "num_threads": 1}
    parameters |= {"max_bin": 1000, "min_data_in_bin": 1, "verbosity": -1}
    booster = lightgbm.train(parameters, lightgbm.Dataset(X, rng.normal(size=len(X))), 12)
    (trees,) = convert_lightgbm_models([booster.model_to_string()], 1)
    thresholds = trees.export_state()["threshold"]
    assert leaf_count == 2 or len(np.unique(thresholds)) > 2 * 255  # Columns are binned twice.
    rows = np.r_[X, rng.choice(thresholds, (500, 2))]
    batches = np.array_split(rows, len(rows) // (MIN_BINNED_ROW_COUNT - 1) + 1)
    expected = np.concatenate([trees.predict_sum(batch) for batch in batches])
    for row_count in (MIN_BINNED_ROW_COUNT, 512, 513, len(rows)):
        np.testing.assert_array_equal(trees.predict_sum(rows[:row_count]), expected[:row_count])


@pytest.fixture(scope="module")
def steps_model():
    return fe.EmbeddingForestRegressor(random_state=0).fit(*make_steps(2500, 0)[:2])


def test_boosting_gets_most_weight_where_it_is_best(steps_model):
    X, _, means = make_steps(1000, 1)
    assert steps_model.members_["weight"].idxmax() == "boosting"
    assert steps_model.members_["validation_loss"].idxmin() == "boosting"
    assert compute_rmse(steps_model.predict(X), means) < 0.15


def test_file_has_only_weighted_members_and_rounded_leaves(steps_model, tmp_path):
    steps_model.save(tmp_path / "model")
    members = read_archive(tmp_path / "model")[0]["models"][0][1]["members"]
    assert members.keys() == {"forest", *steps_model.members_.query("weight > 0").index}
    mantissas, _ = np.frexp(members["boosting"]["state"]["trees"][0]["value"])
    assert not (np.ldexp(mantissas, LEAF_VALUE_BIT_COUNT) % 1).any()
    pd.testing.assert_frame_equal(fe.load(tmp_path / "model").members_, steps_model.members_)


def test_loading_and_predicting_do_not_import_lightgbm(steps_model, tmp_path):
    steps_model.save(tmp_path / "model")
    code = "import sys, fastembed_rf as fe; fe.load(sys.argv[1]).predict({'a': 1, 'b': 2})\n"
    assert run_python(code + "print('lightgbm' in sys.modules)", tmp_path / "model") == "False\n"


def test_boosting_shares_a_process_with_the_threads_of_torch():
    import torch

    X, y, _ = make_steps(600, 0)
    predictions = []
    for n_jobs in (1, 2):
        assert (torch.ones(600, 600) @ torch.ones(600, 600)).min() == 600
        model = fe.EmbeddingForestRegressor(epochs=1, n_jobs=n_jobs, random_state=0).fit(X, y)
        assert model.members_.loc["boosting", "weight"] > 0
        predictions.append(model.predict(X))
    np.testing.assert_array_equal(*predictions)


def test_fast_preset_tries_no_boosting():
    model = fe.EmbeddingForestRegressor(preset="fast").fit(*make_shop_sales(200))
    assert list(model.members_.index) == ["forest", "nets", "constant"]


@pytest.mark.parametrize(("row_count", "is_validated"), [(2500, True), (2501, False)])
def test_fast_preset_validates_only_a_small_table(row_count, is_validated):
    model = fe.EmbeddingForestRegressor(preset="fast").fit(*make_shop_sales(row_count))
    X, y = make_shop_sales(1000, seed=1)
    interval = model.predict_interval(X)
    assert model.members_["validation_loss"].notna().all() == is_validated
    assert y.between(interval["lower"], interval["upper"]).mean() == pytest.approx(0.9, abs=0.06)


@pytest.mark.parametrize(("row_count", "is_tried"), [(99, False), (100, True)])
def test_boosting_is_skipped_for_a_tiny_table(row_count, is_tried):
    model = fe.EmbeddingForestRegressor(epochs=1).fit(*make_shop_sales(row_count))
    assert ("boosting" in model.members_.index) == is_tried


def test_single_group_is_fitted_without_validation():
    X, y = make_shop_sales(400, shop_count=80)
    model = fe.EmbeddingForestRegressor(random_state=0).fit(X, y, groups=np.zeros(400))
    assert model.score(X, y) > 0.1


@pytest.mark.parametrize(("class_count", "is_tried"), [(10, True), (11, False)])
def test_boosting_is_skipped_for_many_classes(class_count, is_tried):
    X, y = make_shop_sales(150)
    model = fe.EmbeddingForestClassifier(epochs=1).fit(X, pd.qcut(y, class_count, labels=False))
    assert ("boosting" in model.members_.index) == is_tried


def test_best_preset_gives_one_model_in_threads_and_processes(tmp_path):
    X, y = make_shop_sales(150)
    model = fe.EmbeddingForestRegressor(preset="best", n_jobs=1, random_state=0).fit(X, y)
    expected = model.predict(X)
    assert {"large nets", "shallow boosting"} < set(model.members_.index)
    with joblib.parallel_config(backend="loky"):
        model.set_params(n_jobs=2).fit(X, y).save(tmp_path / "model")
    np.testing.assert_array_equal(fe.load(tmp_path / "model").predict(X), expected)
