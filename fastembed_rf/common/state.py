"""The saved state of a component, and the checks that run when it is loaded.

Kernels check no bounds, so every loaded array is validated first. Each error names the key at
fault; the caller adds the file's path.
"""

from numbers import Real
from typing import Any

import numpy as np

type State = dict[str, Any]
"""What `export_state` returns and `load_state` takes: JSON values and arrays under literal keys."""


def check_array(
    array: Any,
    key: str,
    shape: tuple[int | None, ...],
    dtype: Any = np.floating,
    finite: bool = True,
) -> None:
    """Require an array of this `shape`, in which None matches any length, and this `dtype`."""
    expected_shape = str(shape).replace("None", "any")
    if not isinstance(array, np.ndarray):
        raise ValueError(
            f"{key} has type {type(array).__name__}, expected an array of shape {expected_shape}"
        )
    if array.ndim != len(shape) or any(
        expected not in (None, actual) for expected, actual in zip(shape, array.shape)
    ):
        raise ValueError(f"{key} has shape {array.shape}, expected {expected_shape}")
    if not (np.issubdtype(array.dtype, dtype) and array.dtype.isnative):
        raise ValueError(f"{key} has dtype {array.dtype}, expected {dtype.__name__}")
    if finite and not np.isfinite(array).all():
        raise ValueError(f"{key} contains NaN or infinity, expected finite values")


def check_sorted(array: Any, key: str, strict: bool = False) -> None:
    """Require a finite one-dimensional array in ascending order, without ties if `strict`."""
    check_array(array, key, (None,), np.number)
    is_ordered = array[1:] > array[:-1] if strict else array[1:] >= array[:-1]
    if not is_ordered.all():
        order = "strictly ascending" if strict else "ascending"
        raise ValueError(
            f"{key} is out of order at index {is_ordered.argmin() + 1}, expected {order} values"
        )


def check_number(value: Any, key: str, low: float = -np.inf, high: float = np.inf) -> None:
    """Require a finite number from `low` to `high`."""
    if not (isinstance(value, Real) and np.isfinite(float(value)) and low <= float(value) <= high):
        raise ValueError(f"{key} is {value!r}, expected a finite number in [{low}, {high}]")


def check_equal(actual: object, key: str, expected: object) -> None:
    """Require a length, a shape or a list of names to be the `expected` one."""
    if actual != expected:
        raise ValueError(f"{key} is {actual!r}, expected {expected!r}")


def check_state(condition: Any, key: str, expected: str) -> None:
    """Require an invariant that no other check expresses, which `expected` describes."""
    if not condition:
        raise ValueError(f"{key} is invalid, expected {expected}")
