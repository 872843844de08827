"""Parameter validation by one constraint table per estimator.

scikit-learn's equivalent is private. A table covers single parameters; an estimator checks
combinations of parameters in code.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf
from numbers import Integral, Real
from typing import Any, Literal, Protocol

import numpy as np
import pandas as pd

from fastembed_rf.common.errors import InputError, Parameter


class Constraint(Protocol):
    """A set of valid values. Its `str` completes the sentence "The parameter must be ..."."""

    def __contains__(self, value: Any) -> bool: ...


type ConstraintTable = Mapping[str, Sequence[Constraint | None]]
"""The alternatives for each parameter, one of which must hold. None permits the value None."""


@dataclass(frozen=True)
class Interval:
    """Numbers of `number_type`, `Integral` or `Real`, between two bounds. None is no bound."""

    number_type: type
    low: float | None = None
    high: float | None = None
    closed: Literal["both", "left", "right", "neither"] = "both"

    @property
    def _includes_low(self) -> bool:
        return self.low is not None and self.closed in ("both", "left")

    @property
    def _includes_high(self) -> bool:
        return self.high is not None and self.closed in ("both", "right")

    @property
    def _bounds(self) -> tuple[float, float]:
        low = -inf if self.low is None else self.low
        high = inf if self.high is None else self.high
        return low, high

    def __contains__(self, value: Any) -> bool:
        low, high = self._bounds
        if not isinstance(value, self.number_type):
            return False
        if value == low:
            return self._includes_low
        if value == high:
            return self._includes_high
        return bool(low < value < high)  # type: ignore[operator]

    def __str__(self) -> str:
        is_integer = self.number_type is Integral
        if is_integer and self._bounds == (1, inf) and self._includes_low:
            return "a positive integer"
        low, high = self._bounds
        left = "[" if self._includes_low else "("
        right = "]" if self._includes_high else ")"
        return f"{'an integer' if is_integer else 'a number'} in {left}{low}, {high}{right}"


class Options:
    """An enumeration of strings. With `ignore_case`, give the `values` in lower case."""

    def __init__(self, *values: str, ignore_case: bool = False) -> None:
        self.values = values
        self.ignore_case = ignore_case

    def __contains__(self, value: Any) -> bool:
        if not isinstance(value, str):
            return False
        return (value.lower() if self.ignore_case else value) in self.values

    def __str__(self) -> str:
        formatted = [repr(value) for value in self.values]
        return " or ".join(formatted) if len(formatted) <= 2 else f"one of {', '.join(formatted)}"


@dataclass(frozen=True)
class InstanceOf:
    """Instances of `types`, which errors refer to by `description`."""

    types: Any
    description: str

    def __contains__(self, value: Any) -> bool:
        return isinstance(value, self.types)

    def __str__(self) -> str:
        return self.description


@dataclass(frozen=True)
class SequenceOf:
    """Sequences and one-dimensional arrays whose items all satisfy `item_constraint`."""

    item_constraint: Constraint

    def __contains__(self, value: Any) -> bool:
        if isinstance(value, np.ndarray | pd.Series | pd.Index):
            value = value.tolist()
        if not isinstance(value, Sequence) or isinstance(value, str | bytes):
            return False
        return all(item in self.item_constraint for item in value)

    def __str__(self) -> str:
        return f"a sequence in which each item is {self.item_constraint}"


@dataclass(frozen=True)
class MappingOf:
    """Mappings whose values all satisfy `value_constraint`."""

    value_constraint: Constraint

    def __contains__(self, value: Any) -> bool:
        if not isinstance(value, Mapping):
            return False
        return all(item in self.value_constraint for item in value.values())

    def __str__(self) -> str:
        return f"a dict in which each value is {self.value_constraint}"


class _Boolean:
    """True and False, also as NumPy booleans or as 1 and 0."""

    def __contains__(self, value: Any) -> bool:
        return isinstance(value, Real | np.bool_) and value in (0, 1)

    def __str__(self) -> str:
        return "a boolean"


BOOLEAN = _Boolean()
POSITIVE_INTEGER = Interval(Integral, 1)
RANDOM_STATE = InstanceOf((Integral, np.random.RandomState), "an integer or a RandomState")


def validate_parameters(estimator: object, constraints: ConstraintTable) -> None:
    """Raise `InputError` for the first attribute of `estimator` that violates `constraints`."""
    for name, alternatives in constraints.items():
        validate_parameter(name, getattr(estimator, name), alternatives)


def validate_parameter(name: str, value: Any, alternatives: Sequence[Constraint | None]) -> None:
    """Raise `InputError` unless `value` satisfies one of `alternatives`."""
    for constraint in alternatives:
        is_satisfied = value is None if constraint is None else value in constraint
        if is_satisfied:
            return
    expected = " or ".join(map(str, alternatives))
    raise InputError(Parameter(name), f" must be {expected}, not {value!r}.")
