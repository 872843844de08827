import os

import numpy as np
import pytest
import torch
from scipy.stats import ortho_group

from fastembed_rf.crossfit.alignment import align_embeddings
from fastembed_rf.data.schema import Table
from fastembed_rf.features.categorical import compute_embedding_size
from fastembed_rf.networks.attribution import (
    add_background,
    compute_baseline_prediction,
    compute_input_contributions,
)
from fastembed_rf.networks.category_dropout import CategoryDropout, mask_categories
from fastembed_rf.networks.inputs import InputEncoder
from fastembed_rf.networks.options import NetworkOptions
from fastembed_rf.networks.torch_backend.batches import BatchLoader
from fastembed_rf.networks.torch_backend.gather import FixedPointGather
from fastembed_rf.networks.torch_backend.module import FoldNetworksModule
from fastembed_rf.networks.trainers.base import TrainerInputs
from tests.networks.support import (
    TRAINING_CASES,
    discretize_target,
    train_case,
    train_three_networks,
)
from tests.support import PROJECT_DIRECTORY, make_shop_sales, run_python

TORCH_CPU = "cpu:0"  # Every device except "cpu" selects the torch trainer.


@pytest.mark.parametrize("class_count", [0, 2, 5])
@pytest.mark.parametrize("max_code_count", [0, 20, 10_000], ids=["none", "some", "all"])
def test_folded_networks_match_torch(class_count, max_code_count, monkeypatch):
    monkeypatch.setattr("fastembed_rf.networks.folding.MAX_FOLDED_CODE_COUNT", max_code_count)
    X, y = make_shop_sales(700, shop_count=600)
    result, table = train_three_networks(X, discretize_target(y, class_count), class_count > 0)
    networks = result.networks
    rows = networks.inputs.encode_rows(table)
    module = FoldNetworksModule(networks.layout, networks.parameters)
    expected = module(torch.tensor(rows).expand(3, -1, -1)).detach().numpy()
    actual = networks.predict_raw(rows)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    for row_count in (0, 1, 4, 5, 33, 65):  # around each tile and batch size
        np.testing.assert_array_equal(networks.predict_raw(rows[:row_count]), actual[:, :row_count])


@pytest.mark.parametrize("case", TRAINING_CASES, ids=str)
def test_compiled_trainer_matches_torch_trainer(case):
    X, y = make_shop_sales(500, shop_count=20)
    actual = train_case(X, y, case, "cpu")
    expected = train_case(X, y, case, TORCH_CPU)
    np.testing.assert_allclose(actual.networks.parameters, expected.networks.parameters, atol=2e-3)
    for name in ("loss", "val_loss"):
        np.testing.assert_allclose(actual.history[name], expected.history[name], rtol=1e-4)


def test_deferred_embedding_updates_match_per_step_validation_loss():
    X, y = make_shop_sales(3000, shop_count=300)
    deferred, _ = train_three_networks(X[["shop"]], y, epochs=4, batch_size=64)
    per_step, _ = train_three_networks(X[["shop"]], y, epochs=4, batch_size=64, device=TORCH_CPU)
    assert not np.allclose(deferred.networks.parameters, per_step.networks.parameters, atol=0.01)
    assert min(deferred.history["val_loss"]) < 1.03 * min(per_step.history["val_loss"]) < 0.4


def test_result_is_independent_of_thread_count():
    X, y = make_shop_sales(600)
    serial, _ = train_three_networks(X, y, epochs=2, n_jobs=1)
    parallel, _ = train_three_networks(X, y, epochs=2, n_jobs=2)
    np.testing.assert_array_equal(serial.networks.parameters, parallel.networks.parameters)
    assert serial.history == parallel.history


def test_one_disk_cached_training_kernel_serves_every_loss():
    train_three_networks(*make_shop_sales(100))  # This fills the cache.
    code = """if True:
        from fastembed_rf.networks.kernels.training import train_steps
        from tests.networks.support import TRAINING_CASES, train_case
        from tests.support import make_shop_sales

        for case in TRAINING_CASES:
            train_case(*make_shop_sales(100), case, "cpu")
        print(len(train_steps.signatures), len(train_steps.stats.cache_misses))
    """
    output = run_python(code, env=os.environ | {"PYTHONPATH": str(PROJECT_DIRECTORY)})
    assert output.split() == ["1", "0"]


@pytest.mark.parametrize("distinct_count", [3, 9, 1000])
def test_fractional_knot_index_matches_numpy_interpolation(distinct_count):
    rng = np.random.default_rng(distinct_count)
    values = rng.choice(rng.normal(size=distinct_count), 500).astype("f4")
    encoder = InputEncoder.fit(Table({"x": values}, 500), {}, {}, ["x"])
    knots = encoder.knots["x"]
    queries = np.r_[values, 3 * rng.normal(size=500), 1e37, -1e37].astype("f4")
    indices = encoder.encode_rows(Table({"x": queries}, len(queries)))[:, 0]
    np.testing.assert_allclose(indices, np.interp(queries, knots, range(len(knots))), atol=1e-6)


def test_network_is_independent_of_the_targets_of_its_fold():
    X, y = make_shop_sales(300)
    labels = (y > y.median()).to_numpy()
    permuted_labels = labels.copy()
    permuted_labels[::3] = labels[::3][::-1]
    original = train_three_networks(X, labels, classify=True)[0].networks.parameters
    permuted = train_three_networks(X, permuted_labels, classify=True)[0].networks.parameters
    np.testing.assert_array_equal(original[0], permuted[0])
    assert not np.allclose(original[1], permuted[1])


def test_early_stopping_restores_the_best_parameters():
    X, _ = make_shop_sales(300, shop_count=8)
    y = np.random.default_rng(0).normal(size=300)
    result, _ = train_three_networks(X, y, epochs=300)
    validation_indices = np.flatnonzero(np.arange(300) % 3)
    errors = result.out_of_fold[validation_indices, 0] - y[validation_indices]
    loss = np.mean(errors**2) / y.var() / 2
    assert loss == pytest.approx(min(result.history["val_loss"]), rel=1e-4)
    assert loss < 0.999 * result.history["val_loss"][-1]
    assert len(result.history["val_loss"]) < 300


@pytest.mark.parametrize("case", TRAINING_CASES[:-1], ids=str)
def test_input_contributions_approximate_the_difference_from_the_baseline(case):
    loss, class_count, _ = case
    X, y = make_shop_sales(500, shop_count=20)
    y = discretize_target(y, class_count)
    result, table = train_three_networks(X, y, class_count > 0, epochs=20, loss=loss)
    rows = result.networks.inputs.encode_rows(table)
    networks = add_background(result.networks, rows)
    contributions = compute_input_contributions(networks, rows, np.zeros(len(rows), int))
    expected = networks.predict_mean(table)[:, 0] - compute_baseline_prediction(networks)[0]
    # The rescale rule is exact up to a constant. A nonlinear link is integrated numerically.
    tolerance = 1e-4 if networks.loss.link.is_linear else 0.5
    assert np.std(contributions.sum(1) - expected) < tolerance * expected.std()


def test_alignment_undoes_rotations_and_ignores_networks_without_the_category():
    matrix = np.random.default_rng(0).normal(size=(30, 4)) * [1, 5, 2, 0.1]
    matrices = np.array([matrix @ ortho_group.rvs(4, random_state=i) + i for i in range(3)])
    training_counts = np.full((3, 30), 1e6)
    training_counts[:, 0] = [1, 0, 1]
    matrices[1, 0] = 9
    aligned = align_embeddings(matrices, training_counts)
    for network_matrix in aligned.by_network:
        np.testing.assert_allclose(network_matrix[1:], aligned.mean[1:], atol=1e-3)
    np.testing.assert_allclose(aligned.mean[0], aligned.by_network[0, 0], atol=1e-3)
    assert (np.diff(aligned.mean[1:].var(0)) < 0).all()


def test_embedding_size_decreases_at_very_high_cardinality():
    cardinalities = (2, 3, 9, 64, 2**19, 2**19 + 1, 2**23)
    assert list(map(compute_embedding_size, cardinalities)) == [1, 1, 3, 8, 8, 7, 1]


@pytest.mark.parametrize("rule_count", [0, 2])
def test_torch_category_dropout_matches_the_compiled_kernel(rule_count):
    rng = np.random.default_rng(0)
    rows = rng.integers(1, 4, (300, 4)).astype("f4")
    dropout = CategoryDropout(
        code_offsets=np.array([0, 4]),
        unseen_inputs=np.array([[0, np.nan, -1, np.nan], [np.nan, 0, np.nan, np.nan]], "f4"),
        probabilities=rng.random(8, "f4"),
        is_single_group=rng.integers(0, 2, 8, "u1"),
        rule_thresholds=np.array([0.2, 0.5][:rule_count]),
        rule_masks=rng.integers(0, 2, (rule_count, 8), "u1"),
    )
    seeds = rng.integers(2**63, size=(3, 1), dtype=np.uint64)
    inputs = TrainerInputs(None, rows, rows[:, 0], rows[:, 0], dropout, None, 1.0, 0.0)
    loader = BatchLoader(inputs, seeds, torch.device("cpu"))
    for row_indices in rng.integers(0, 300, (2, 4, 3, 50)):
        expected = rows[row_indices]
        for step, network in np.ndindex(4, 3):
            mask_categories(expected[step, network], dropout, seeds[network])
        actual = loader.load_batches(torch.tensor(row_indices)).rows
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("scale", [0, 1e-20, 1, 1e20])
def test_fixed_point_gradient_is_accurate_at_any_scale(scale):
    rng = np.random.default_rng(0)
    source = torch.zeros(2, 5, requires_grad=True)
    indices = torch.tensor(rng.integers(0, 4, (2, 1000)))
    row_scales = scale * torch.tensor([[1], [-1e-6]])
    output_gradient = row_scales * torch.tensor(rng.random((2, 1000), "f4"))
    output = FixedPointGather.apply(source, indices)
    (actual,) = torch.autograd.grad(output, source, output_gradient)
    expected = torch.zeros(2, 5).double().scatter_add(1, indices, output_gradient.double())
    torch.testing.assert_close(actual, expected.float(), atol=0, rtol=1e-6)


def test_step_fraction_shortens_only_the_default_plan():
    default_plan = NetworkOptions().plan_training(5000)
    short_plan = NetworkOptions(step_fraction=0.5).plan_training(5000)
    assert short_plan == default_plan._replace(round_count=8)
    assert NetworkOptions(step_fraction=0.5, epochs=4).plan_training(5000).round_count == 4
