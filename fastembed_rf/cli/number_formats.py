"""Inferring decimal separators from a whole file, including its field separator."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd

from fastembed_rf.common.messages import format_first_value
from fastembed_rf.data.parsing.numeric_strings import ParsedNumbers, infer_decimal_separators


def infer_file_decimals(
    frame: pd.DataFrame,
    parsed_columns: Mapping[Hashable, ParsedNumbers],
    field_separator: str | None,
    decimal: str | None,
) -> dict[Hashable, str | None]:
    """Return the decimal separator of each of `parsed_columns`, or None if it is undetermined."""
    decimals = infer_decimal_separators(
        [(name, frame[name], parsed) for name, parsed in parsed_columns.items()], decimal
    )
    if field_separator != ";":
        return decimals
    # Semicolons indicate a locale with decimal commas, so even 1.234 is ambiguous.
    for name, parsed in parsed_columns.items():
        numbers = parsed.numbers_by_separator
        is_ambiguous = np.abs(numbers["."]) < np.abs(numbers[","])
        if decimals[name] is None and is_ambiguous.any():
            example = format_first_value(frame[name], is_ambiguous[parsed.value_indices])
            raise ValueError(
                f"Column {name!r} has {example}, which could have a decimal separator or a "
                "thousands separator. Specify --decimal . or --decimal ,"
            )
    return decimals
