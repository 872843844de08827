from typing import get_args

import numpy as np
import pytest
import torch

from fastembed_rf.losses.keras import KERAS_LOSSES, KerasLossName

# The probabilities are 1/8, 2/8 and 5/8, and the true class is the second.
LOGITS = np.log([[1.0, 2.0, 5.0]])
HINGES = np.array([1, 1 - np.log(2), 1 + np.log(5)])
PROBABILITY_ERRORS = np.array([1, 6, 5]) / 8
EXPECTED_LOSSES = {
    "binary_crossentropy": np.log(4),
    "categorical_crossentropy": np.log(4),
    "sparse_categorical_crossentropy": np.log(4),
    "kl_divergence": np.log(4),
    "binary_focal_crossentropy": 0.75**2 * np.log(4),
    "categorical_focal_crossentropy": 0.75**2 * np.log(4),
    "hinge": HINGES.mean(),
    "squared_hinge": (HINGES**2).mean(),
    "categorical_hinge": 1 + np.log(5) - np.log(2),
    "mean_squared_error": (PROBABILITY_ERRORS**2).mean(),
    "mse": (PROBABILITY_ERRORS**2).mean(),
    "mean_absolute_error": PROBABILITY_ERRORS.mean(),
    "mae": PROBABILITY_ERRORS.mean(),
}


@pytest.mark.parametrize("name", get_args(KerasLossName))
@pytest.mark.parametrize("xp", [np, torch], ids=["numpy", "torch"])
def test_loss_matches_its_definition(name, xp):
    losses = KERAS_LOSSES[name](3).compute_loss(xp.ones(1), xp.asarray(LOGITS), xp)
    assert float(losses[0]) == pytest.approx(EXPECTED_LOSSES[name])


@pytest.mark.parametrize("name", KERAS_LOSSES)
def test_confident_correct_binary_prediction_has_no_loss(name):
    losses = KERAS_LOSSES[name](2).compute_loss(np.array([0, 1]), np.array([[-30.0], [30.0]]), np)
    np.testing.assert_allclose(losses, 0, atol=1e-9)


@pytest.mark.parametrize("name", KERAS_LOSSES)
def test_only_cross_entropy_uses_the_compiled_kernel(name):
    is_cross_entropy = EXPECTED_LOSSES[name] == np.log(4)
    assert (KERAS_LOSSES[name](3).gradient_kernel is not None) == is_cross_entropy
