"""The contract of `Loss`, for every entry of `LOSSES`. torch's autograd is the gradient oracle."""

import pickle
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
import torch
from sklearn import metrics

from fastembed_rf.common.errors import InputError
from fastembed_rf.losses import LOSSES, REGRESSION_LOSSES, load_loss
from fastembed_rf.losses.base import Loss
from fastembed_rf.losses.links import MAX_RAW_PREDICTION, IdentityLink, LogitLink, LogLink
from fastembed_rf.losses.log_loss import LogLoss
from fastembed_rf.losses.poisson import PoissonDeviance
from fastembed_rf.losses.squared_error import SquaredError

ROW_COUNT = 200


class Problem(NamedTuple):
    loss: Loss
    y_true: np.ndarray
    weights: np.ndarray
    raw_prediction: np.ndarray


def make_problem(name, class_count):
    rng = np.random.default_rng(0)
    if class_count:
        loss = LOSSES[name](class_count)
        y_true = rng.integers(0, class_count, ROW_COUNT)
    else:
        loss = LOSSES[name]()
        y_true = rng.gamma(2, 1.5, ROW_COUNT)
    weights = rng.integers(1, 4, ROW_COUNT).astype(float)
    return Problem(loss, y_true, weights, rng.normal(size=(ROW_COUNT, loss.output_count)))


@pytest.fixture(
    params=[
        (name, class_count)
        for name in LOSSES
        for class_count in ([0] if name in REGRESSION_LOSSES else [2, 5])
    ],
    ids=str,
)
def problem(request):
    return make_problem(*request.param)


def run_gradient_kernel(loss, y_true, raw_prediction, weights):
    gradient = np.empty(raw_prediction.shape, np.float32)
    arrays = [array.astype(np.float32) for array in (y_true, raw_prediction, weights)]
    return loss.gradient_kernel(*arrays, loss.parameters, gradient), gradient


@pytest.mark.parametrize("raw_scale", [1, 10])
def test_gradient_kernel_matches_autograd(problem, raw_scale):
    loss, y_true, weights, raw_prediction = problem
    raw_prediction = raw_scale * raw_prediction
    tensor = torch.tensor(raw_prediction, requires_grad=True)
    expected_total = torch.tensor(weights) @ loss.compute_loss(torch.tensor(y_true), tensor, torch)
    expected_total.backward()
    total, gradient = run_gradient_kernel(loss, y_true, raw_prediction, weights)
    assert total == pytest.approx(expected_total.item(), rel=1e-5)
    np.testing.assert_allclose(gradient, tensor.grad, rtol=1e-4, atol=1e-5)


def test_numpy_and_batched_torch_give_the_same_losses(problem):
    loss, y_true, _, raw_prediction = problem
    targets = torch.tensor(y_true, dtype=torch.float32).view(2, -1)
    outputs = torch.tensor(raw_prediction, dtype=torch.float32).view(2, -1, loss.output_count)
    actual = loss.compute_loss(targets, outputs, torch)
    expected = loss.compute_loss(y_true, raw_prediction, np).reshape(2, -1)
    assert actual.dtype == torch.float32
    np.testing.assert_allclose(actual, expected, atol=1e-5, rtol=1e-5)


def test_baseline_minimizes_the_loss_and_predicts_the_constant(problem):
    loss, y_true, weights, _ = problem
    center, scale, intercept, _ = loss.fit_baseline(y_true, weights)
    standardized = (y_true - center) / scale

    def compute_total(raw_prediction):
        return weights @ loss.compute_loss(standardized, raw_prediction[None], np)

    steps = 0.1 * np.eye(loss.output_count)
    perturbed_totals = [compute_total(intercept + step) for step in np.r_[steps, -steps]]
    assert compute_total(intercept) < min(perturbed_totals)
    y_pred = center + scale * loss.link.apply_inverse(intercept)
    np.testing.assert_allclose(y_pred, loss.fit_constant(y_true, weights), rtol=0.01)


def test_null_loss_is_the_scaled_loss_of_the_baseline(problem):
    loss, y_true, weights, _ = problem
    center, scale, intercept, loss_scale = loss.fit_baseline(y_true, weights)
    losses = loss.compute_loss((y_true - center) / scale, intercept[None], np)
    expected = loss_scale * np.average(losses, weights=weights)
    assert loss.compute_null_loss(y_true, weights) == pytest.approx(expected, rel=1e-4)


def test_integer_weights_equal_repeated_rows(problem):
    loss, y_true, weights, _ = problem
    repeated = y_true.repeat(weights.astype(int))
    expected = loss.fit_baseline(repeated, np.ones(len(repeated)))
    np.testing.assert_allclose(np.hstack(loss.fit_baseline(y_true, weights)), np.hstack(expected))


def test_min_prediction_is_below_the_constant(problem):
    loss, y_true, weights, _ = problem
    min_prediction = loss.fit_min_prediction(y_true, weights)
    assert 0 <= min_prediction < loss.fit_constant(y_true, weights).min()
    assert (min_prediction > 0) == loss.link.is_multiplicative


def test_best_blend_cancels_opposite_errors(problem):
    loss, y_true, weights, _ = problem
    constant = np.tile(loss.fit_constant(y_true, weights), (ROW_COUNT, 1))
    exact = constant + loss.compute_residuals(y_true, constant)
    predictions = [0.9 * exact, 1.3 * exact] if not loss.class_count else [exact, constant]
    first_weights = np.linspace(0, 1, 5)
    totals = loss.compute_blend_losses(
        y_true, weights, predictions, [first_weights, 1 - first_weights]
    )
    assert first_weights[totals.argmin()] == (1 if loss.class_count else 0.75)


@pytest.mark.parametrize("max_column_count", [3, 8])
def test_encoded_target_distinguishes_all_values(problem, max_column_count):
    encoded = problem.loss.encode_target(problem.y_true, max_column_count)
    assert encoded.shape[1] <= max_column_count
    assert len(np.unique(encoded, axis=0)) == len(np.unique(problem.y_true))


def test_state_and_pickle_round_trip(problem):
    loss = problem.loss
    assert load_loss(loss.export_state(), loss.class_count) == loss
    assert pickle.loads(pickle.dumps(loss)) == loss


@pytest.mark.parametrize(("name", "class_count"), [("huber", 0), ("log_loss", 0), ("poisson", 2)])
def test_loading_rejects_an_unknown_or_mismatched_loss(name, class_count):
    with pytest.raises(ValueError, match=f"loss.name is '{name}', expected one of"):
        load_loss({"name": name}, class_count)


@pytest.mark.parametrize(
    ("name", "class_count", "metric"),
    [
        ("squared_error", 0, metrics.mean_squared_error),
        ("poisson", 0, metrics.mean_poisson_deviance),
        ("absolute_error", 0, metrics.mean_absolute_error),
        ("quantile", 0, metrics.mean_pinball_loss),
        ("tweedie", 0, partial(metrics.mean_tweedie_deviance, power=1.5)),
        ("gamma", 0, metrics.mean_gamma_deviance),
        ("log_loss", 2, metrics.log_loss),
        ("log_loss", 5, metrics.log_loss),
    ],
)
def test_loss_equals_scikit_learn_metric(name, class_count, metric):
    loss, y_true, _, raw_prediction = make_problem(name, class_count)
    y_true[:10] = name == "gamma"
    expected = metric(y_true, loss.link.apply_inverse(raw_prediction).squeeze())
    assert loss.compute_loss(y_true, raw_prediction, np).mean() == pytest.approx(expected)
    if not class_count:
        y_pred = 1e6 * loss.link.apply_inverse(raw_prediction)
        actual = loss.compute_mean_loss(1e6 * y_true, y_pred, np.ones(ROW_COUNT))
        assert actual == pytest.approx(metric(1e6 * y_true, y_pred[:, 0]))


@pytest.mark.parametrize(
    ("link", "output_count"),
    [(IdentityLink(), 1), (LogLink(), 1), (LogitLink(1), 1), (LogitLink(2), 1), (LogitLink(4), 4)],
)
def test_link_gradient_matches_finite_differences(link, output_count):
    rng = np.random.default_rng(0)
    raw_prediction = rng.normal(size=(20, output_count))
    output_index = rng.integers(0, link.apply_inverse(raw_prediction).shape[1], (20, 1))
    expected = []
    for step in 1e-6 * np.eye(output_count):
        change = link.apply_inverse(raw_prediction + step) - link.apply_inverse(raw_prediction)
        expected.append(np.take_along_axis(change, output_index, 1) / 1e-6)
    actual = link.compute_gradient(raw_prediction, output_index)
    np.testing.assert_allclose(actual, np.hstack(expected), atol=1e-5)


def test_log_link_bounds_the_prediction():
    y_pred = LogLink().apply_inverse(np.array([-1e4, 1e4]))
    np.testing.assert_allclose(np.log(y_pred), [-MAX_RAW_PREDICTION, MAX_RAW_PREDICTION])


@pytest.mark.parametrize(
    ("y_true", "message"), [([1, -1], "negative in 1 row, but"), ([0, 0], "always zero, so")]
)
def test_poisson_rejects_targets_outside_its_domain(y_true, message):
    with pytest.raises(InputError, match=f"'claims' is {message} loss='poisson'"):
        PoissonDeviance().validate_target(np.array(y_true), "claims")


def test_poisson_blend_is_finite_with_zero_targets_and_a_negative_prediction():
    predictions = [np.ones((3, 1)), np.full((3, 1), -0.1)]
    first_weights = np.array([0, 1])
    totals = PoissonDeviance().compute_blend_losses(
        np.zeros(3), np.ones(3), predictions, [first_weights, 1 - first_weights]
    )
    assert 0 < totals[0] < totals[1] < np.inf


def test_negative_target_has_no_min_prediction():
    assert SquaredError().fit_min_prediction(np.array([-1.0, 2.0]), np.ones(2)) == -np.inf


def test_residual_of_an_unknown_class_is_the_negated_probability():
    residuals = LogLoss(2).compute_residuals(np.array([-1, 1]), np.array([[0.25, 0.75]] * 2))
    np.testing.assert_array_equal(residuals, [[-0.25, -0.75], [-0.25, 0.25]])
