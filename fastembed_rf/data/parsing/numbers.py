"""Conversion of a column of any dtype to float64."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from fastembed_rf.common.errors import InputError, Parameter
from fastembed_rf.common.messages import format_first_value, format_row_count
from fastembed_rf.data.formats import NumberFormat
from fastembed_rf.data.frames import ColumnValues
from fastembed_rf.data.parsing.missing import UnparsableValueError
from fastembed_rf.data.parsing.numeric_strings import (
    ParsedNumbers,
    infer_decimal_separators,
    is_plain_number,
    parse_numeric_strings,
)
from fastembed_rf.data.vocabulary import MAX_SCALAR_PATH_ROW_COUNT

_DEFAULT_FORMAT = NumberFormat()
_NUMERIC_INFERRED_TYPES = {
    "integer",
    "floating",
    "mixed-integer-float",
    "decimal",
    "boolean",
    "timedelta",
    "empty",
}


def has_numeric_values(values: pd.Series) -> bool:
    """Whether the values are numbers, booleans or durations, even in an object column."""
    if values.dtype == object:
        return pd.api.types.infer_dtype(values.dropna()) in _NUMERIC_INFERRED_TYPES
    return values.dtype.kind in "biufmc"


def parse_numbers(
    values: ColumnValues,
    name: Hashable,
    number_format: NumberFormat = _DEFAULT_FORMAT,
    role: str = "Column",
    parsed: ParsedNumbers | None = None,
) -> np.ndarray:
    """Return float64, with NaN for missing values and durations in seconds.

    Infinite and unparsable values are errors, whose message starts with `role` and `name`. Pass
    `parsed` if `parse_numeric_strings(values)` has already run.
    """
    if values.dtype.kind in "cM":
        raise ValueError(
            f"{role} {name!r} holds {values.dtype} values: convert it to real numbers."
        )
    inferred_type = "floating" if values.dtype.kind in "biuf" else pd.api.types.infer_dtype(values)
    if inferred_type.startswith("timedelta"):
        numbers = pd.to_timedelta(pd.Series(values)).dt.total_seconds().to_numpy(float)
    else:
        numbers = _try_numpy_cast(values, inferred_type, number_format)
    if numbers is None:
        parsed = parsed or parse_numeric_strings(values)
        numbers = _resolve_strings(values, name, number_format, role, parsed)
    infinite_count = int(np.count_nonzero(np.isinf(numbers)))
    if infinite_count:
        raise ValueError(
            f"{role} {name!r} is infinite in {format_row_count(infinite_count)}, such as "
            f"{format_first_value(values, np.isinf(numbers))}. Replace those values with a finite "
            "number or NaN, or drop the rows."
        )
    return numbers


def infer_and_parse_numbers(values: pd.Series, name: Hashable, role: str = "Column") -> np.ndarray:
    """Apply `parse_numbers` to a column without a format, inferring its decimal separator."""
    if has_numeric_values(values) or values.dtype.kind == "M":
        return parse_numbers(values, name, role=role)
    parsed = parse_numeric_strings(values)
    decimal = infer_decimal_separators([(name, values, parsed)], None)[name]
    return parse_numbers(values, name, NumberFormat(decimal), role, parsed)


def _try_numpy_cast(
    values: ColumnValues, inferred_type: str, number_format: NumberFormat
) -> np.ndarray | None:
    """Cast the values if NumPy's result is correct, or return None. This is the fast path."""
    has_plain_strings = (
        inferred_type == "string"
        and len(values) <= MAX_SCALAR_PATH_ROW_COUNT
        and number_format.decimal != ","
        and all(map(is_plain_number, values))
    )
    if inferred_type not in _NUMERIC_INFERRED_TYPES and not has_plain_strings:
        return None
    try:
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError):  # NumPy cannot cast pd.NA or pd.NaT.
        return None


def _resolve_strings(
    values: ColumnValues,
    name: Hashable,
    number_format: NumberFormat,
    role: str,
    parsed: ParsedNumbers,
) -> np.ndarray:
    numbers, is_ambiguous = parsed.resolve_numbers(number_format.decimal)
    if is_ambiguous.any():
        example = format_first_value(values, is_ambiguous[parsed.value_indices])
        raise InputError(
            f"{role} {name!r} has {example}, which could have a decimal separator or a thousands "
            "separator. Specify ",
            Parameter("decimal", "."),
            " or ",
            Parameter("decimal", ","),
            ".",
        )
    if not number_format.allows_text:
        _reject_unparsable_values(values, name, role, parsed.is_unparsable[parsed.value_indices])
    return numbers[parsed.value_indices]


def _reject_unparsable_values(
    values: ColumnValues, name: Hashable, role: str, is_unparsable: np.ndarray
) -> None:
    unparsable_count = int(is_unparsable.sum())
    if not unparsable_count:
        return
    message = f"{role} {name!r} holds numbers, but has {format_first_value(values, is_unparsable)}"
    if unparsable_count > 1:
        message += f", and text in {format_row_count(unparsable_count - 1)} more"
    message += ". Correct or clear such values"
    if role.startswith("Column"):  # A target or a weight cannot be made categorical this way.
        raise UnparsableValueError(
            f"{message}, or name the column in ", Parameter("cat_names"), "."
        )
    raise UnparsableValueError(f"{message}.")
