"""Column formats: the type of a column's values, and how they are parsed from strings."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

from fastembed_rf.common.errors import InputError, Parameter
from fastembed_rf.common.state import State, check_state

type FieldOrder = Literal["DMY", "MDY", "YMD"]

FIELD_ORDERS: tuple[FieldOrder, ...] = ("DMY", "MDY", "YMD")


@dataclass(frozen=True)
class NumberFormat:
    """The format of a numeric column."""

    name: ClassVar[str] = "number"

    decimal: str | None = None  # The decimal separator, which disambiguates strings such as 1,234.
    allows_text: bool = False  # An unparsable string is a missing number, and its own category.
    has_text_categories: bool = False  # The categories are the strings, not their numbers.

    def export_state(self) -> State:
        return {
            "decimal": self.decimal,
            "allows_text": self.allows_text,
            "has_text_categories": self.has_text_categories,
        }

    @classmethod
    def load_state(cls, state: State) -> Self:
        check_state(state["decimal"] in (None, ".", ","), "decimal", "None, '.' or ','")
        return cls(state["decimal"], state["allows_text"], state["has_text_categories"])


@dataclass(frozen=True)
class DateFormat:
    """The format of a date column."""

    name: ClassVar[str] = "date"

    # None until a parameter or a date such as 13/02/2024 decides.
    order: FieldOrder | None = None
    first_year: int | None = None  # The start of the 100-year window for two-digit years.
    pattern: str | None = None  # for `strptime`, if the user gave one
    time_zone: str | None = None  # Values with a zone are converted to it.

    @classmethod
    def from_dayfirst(cls, dayfirst: bool | None) -> Self:
        return cls(None if dayfirst is None else "DMY" if dayfirst else "MDY")

    def declare_format(self, declared: Any) -> Self:
        """Return a copy with a value of `date_format`: an order of the fields, or a pattern."""
        if declared in FIELD_ORDERS:
            return replace(self, order=declared, pattern=None)
        if "%" not in declared:
            raise InputError(
                Parameter("date_format"),
                f" takes DMY, MDY, YMD or a pattern such as %d.%m.%Y, not {declared!r}.",
            )
        return replace(self, pattern=declared)

    def export_state(self) -> State:
        return {
            "order": self.order,
            "first_year": self.first_year,
            "pattern": self.pattern,
            "time_zone": self.time_zone,
        }

    @classmethod
    def load_state(cls, state: State) -> Self:
        check_state(state["order"] in (None, *FIELD_ORDERS), "order", "an order of fields")
        for key, value_type in (("first_year", int), ("pattern", str), ("time_zone", str)):
            is_valid = state[key] is None or isinstance(state[key], value_type)
            check_state(is_valid, key, f"None or of type {value_type.__name__}")
        return cls(state["order"], state["first_year"], state["pattern"], state["time_zone"])


@dataclass(frozen=True)
class TimeFormat:
    """The format of a column of times of day, or of durations."""

    name: ClassVar[str] = "time"

    is_duration: bool = False  # Then 12:30 is minutes and seconds.

    def export_state(self) -> State:
        return {"is_duration": self.is_duration}

    @classmethod
    def load_state(cls, state: State) -> Self:
        return cls(bool(state["is_duration"]))


type ColumnFormat = NumberFormat | DateFormat | TimeFormat
"""A column that is only categorical has no format."""

_FORMAT_TYPES: dict[str, type[ColumnFormat]] = {
    NumberFormat.name: NumberFormat,
    DateFormat.name: DateFormat,
    TimeFormat.name: TimeFormat,
}


def export_formats(formats: Mapping[Hashable, ColumnFormat]) -> dict[Hashable, State]:
    return {
        column: {"type": column_format.name} | column_format.export_state()
        for column, column_format in formats.items()
    }


def load_formats(states: Mapping[Hashable, State]) -> dict[Hashable, ColumnFormat]:
    formats = {}
    for column, state in states.items():
        key = f"the format type of column {column!r}"
        check_state(state["type"] in _FORMAT_TYPES, key, f"one of {list(_FORMAT_TYPES)}")
        formats[column] = _FORMAT_TYPES[state["type"]].load_state(state)
    return formats
