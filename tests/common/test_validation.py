"""Constraint tables."""

from numbers import Integral, Real
from types import SimpleNamespace

import numpy as np
import pytest

from fastembed_rf.common.errors import InputError
from fastembed_rf.common.validation import (
    BOOLEAN,
    POSITIVE_INTEGER,
    RANDOM_STATE,
    Interval,
    MappingOf,
    Options,
    SequenceOf,
    validate_parameters,
)


@pytest.mark.parametrize(
    ("constraint", "valid_values", "invalid_values"),
    [
        (POSITIVE_INTEGER, [1, np.int8(5), 10**400], [0, 1.0, "1", None, [1]]),
        (Interval(Real, 0, 1), [0, 1, np.float32(0.5)], [-0.1, 2, np.nan, np.array([0.5])]),
        (Interval(Real, 0, 1, "left"), [0], [1]),
        (Interval(Real, 0, 1, "right"), [1], [0]),
        (Interval(Real), [-1e300], [np.inf, -np.inf]),
        (Options("adam"), ["adam"], ["Adam", None, np.array(["adam"])]),
        (Options("adam", ignore_case=True), ["Adam"], ["sgd"]),
        (SequenceOf(POSITIVE_INTEGER), [(), [2], range(1, 3), np.array([2])], [2, [0], "", [[2]]]),
        (MappingOf(POSITIVE_INTEGER), [{}, {"a": 2}], [{"a": 0}, [2]]),
        (BOOLEAN, [True, np.False_, 1], [2, "yes", None]),
        (RANDOM_STATE, [0, np.random.RandomState(0)], [0.5, "0"]),
    ],
)
def test_constraint_contains_only_valid_values(constraint, valid_values, invalid_values):
    assert [value for value in valid_values if value not in constraint] == []
    assert [value for value in invalid_values if value in constraint] == []


CONSTRAINTS = {
    "blend": [Options("auto"), Interval(Real, 0, 1)],
    "cv": [Interval(Integral, 2), None],
}


@pytest.mark.parametrize(("blend", "cv"), [("auto", None), (0.5, 2)])
def test_one_alternative_is_sufficient(blend, cv):
    validate_parameters(SimpleNamespace(blend=blend, cv=cv), CONSTRAINTS)


@pytest.mark.parametrize(
    ("blend", "cv", "message"),
    [
        (None, 2, "--blend must be 'auto' or a number in [0, 1], not None."),
        (1, 1, "--cv must be an integer in [2, inf) or None, not 1."),
    ],
)
def test_error_names_the_parameter_its_alternatives_and_the_value(blend, cv, message):
    with pytest.raises(InputError) as error:
        validate_parameters(SimpleNamespace(blend=blend, cv=cv), CONSTRAINTS)
    assert error.value.format_message(lambda parameter: f"--{parameter.name}") == message
