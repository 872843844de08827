"""Each load-time check names the key, the actual value and the expected value."""

import re

import numpy as np
import pytest

from fastembed_rf.common.state import (
    check_array,
    check_equal,
    check_number,
    check_sorted,
    check_state,
)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((2, 4)), "biases has shape (2, 4), expected (any, 3)"),
        (np.zeros(3), "biases has shape (3,), expected (any, 3)"),
        ([[0.0] * 3], "biases has type list, expected an array of shape (any, 3)"),
        (np.zeros((2, 3), np.int32), "biases has dtype int32, expected floating"),
        (np.zeros((2, 3), np.dtype(float).newbyteorder()), "f8, expected floating"),
        (np.full((2, 3), np.inf), "biases contains NaN or infinity"),
    ],
)
def test_invalid_array_is_rejected(array, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        check_array(array, "biases", (None, 3))


def test_valid_values_are_accepted():
    check_array(np.full((0, 3), np.float32(1)), "biases", (None, 3))
    check_array(np.full(2, np.nan), "thresholds", (2,), finite=False)
    check_sorted(np.array([1, 1, 2]), "levels")
    check_number(1, "blend", 0, 1)
    check_equal(3, "len(names)", 3)


def test_unsorted_array_is_rejected():
    with pytest.raises(ValueError, match="levels is out of order at index 2"):
        check_sorted(np.array([1, 3, 2], np.uint8), "levels")
    with pytest.raises(ValueError, match="index 1, expected strictly ascending"):
        check_sorted(np.array([1.0, 1.0]), "knots", strict=True)


@pytest.mark.parametrize("value", [-0.1, 1.1, np.nan, "0.5", None])
def test_number_outside_its_range_is_rejected(value):
    with pytest.raises(ValueError, match=re.escape(f"blend is {value!r}, expected a finite")):
        check_number(value, "blend", 0, 1)


def test_violated_invariant_is_described():
    with pytest.raises(ValueError, match=re.escape("len(names) is 2, expected 3")):
        check_equal(2, "len(names)", 3)
    with pytest.raises(ValueError, match="features is invalid, expected unique names"):
        check_state(False, "features", "unique names")
