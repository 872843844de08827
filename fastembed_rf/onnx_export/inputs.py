"""The graph's inputs, one for each column, and their conversion to numbers and category codes."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from fastembed_rf.common.errors import InputError, Parameter
from fastembed_rf.data.formats import DateFormat, NumberFormat, TimeFormat
from fastembed_rf.data.schema import Schema
from fastembed_rf.data.vocabulary import (
    MAX_EXACT_INTEGER,
    UNKNOWN_CODE,
    HashedCategory,
    Vocabulary,
    factorize_values,
    normalize_category,
)
from fastembed_rf.features.categorical import CategoricalFeature
from fastembed_rf.onnx_export.categories import MISSING_STRINGS, encode_numbers, encode_strings
from fastembed_rf.onnx_export.dates import parse_date_parts
from fastembed_rf.onnx_export.graph import STRING, Graph, Tensor

_PLAIN_NUMBER_PATTERN = r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?"
_FORMATTED_NUMBER_PATTERN = r"(?s).*[0-9].*"  # Any string with a digit could be one.


class GraphSource:
    """The counterpart of `ColumnSource`. `rows` name the categories that a model file hashes."""

    def __init__(self, graph: Graph, schema: Schema, rows: pd.DataFrame | None) -> None:
        self.graph = graph
        self._schema = schema
        self._rows = None if rows is None else schema.build_source(rows)
        self._inputs: dict[Hashable, Tensor] = {}
        self._parsed_numbers: dict[Hashable, Tensor] = {}
        self._date_parts: dict[Hashable, dict[str, Tensor]] = {}
        self._categories: dict[Hashable, dict[Any, int]] = {
            feature.column: self._list_categories(feature.column, feature.vocabulary)
            for feature in schema.get_features(CategoricalFeature)
            if feature.part is None
        }
        for column in schema.used_columns:
            self._inputs[column] = graph.add_input(str(column), *self._describe_input(column))

    def get_numbers(self, column: Hashable, part: str | None = None) -> Tensor:
        """Return float64, with NaN for missing values."""
        values = self._inputs[column]
        if isinstance(self._schema.formats.get(column), DateFormat):
            if column not in self._date_parts:
                self._date_parts[column] = parse_date_parts(values, MISSING_STRINGS)
            return self._date_parts[column][part or "Elapsed"]
        if values.dtype == STRING:
            if column not in self._parsed_numbers:
                self._parsed_numbers[column] = self._parse_numbers(column)
            return self._parsed_numbers[column]
        return values // 3600 if part == "Hour" else values

    def encode_categories(
        self, column: Hashable, part: str | None, vocabulary: Vocabulary
    ) -> Tensor:
        """Return the int64 codes of `vocabulary`."""
        categories = None if part else self._categories.get(column)
        categories = categories or _list_plaintext_categories(vocabulary)
        values = self._inputs[column]
        if part or values.dtype != STRING:
            return encode_numbers(self.get_numbers(column, part), categories)
        codes = encode_strings(values, categories, vocabulary)
        column_format = self._schema.formats.get(column)
        if isinstance(column_format, NumberFormat) and not column_format.has_text_categories:
            numbers = {key: code for key, code in categories.items() if _is_exact_number(key)}
            number_codes = encode_numbers(self.get_numbers(column), numbers)
            return codes.replace_where(codes.compare("Equal", UNKNOWN_CODE), number_codes)
        return codes

    def _list_categories(self, column: Hashable, vocabulary: Vocabulary) -> dict[Any, int]:
        categories = _list_plaintext_categories(vocabulary)
        if self._rows is not None:
            for value in factorize_values(self._rows.get_categories(column))[1]:
                if code := vocabulary.encode_value(value):
                    categories[normalize_category(value)] = code
        hashed_codes = set(range(1, len(vocabulary))) - set(vocabulary.get_plaintext_codes())
        if unnamed_codes := hashed_codes - set(categories.values()):
            raise InputError(
                f"Column {column!r} has {len(unnamed_codes):,} rare categories that the model file "
                "holds only as hashes, which ONNX cannot compute. Pass all the training rows as ",
                Parameter("X"),
                " to name them.",
            )
        return categories

    def _describe_input(self, column: Hashable) -> tuple[np.dtype, str]:
        column_format = self._schema.formats.get(column)
        if isinstance(column_format, DateFormat):
            zone = f", in {column_format.time_zone}" if column_format.time_zone else ""
            return STRING, f"an ISO 8601 date, or date and time without an offset{zone}"
        if isinstance(column_format, TimeFormat):
            return np.dtype(float), "seconds"
        categories = self._categories.get(column, ())
        # A fraction has many spellings, so it is a number even if it is only a category.
        is_numeric = column_format or any(type(category) is float for category in categories)
        if is_numeric and all(each is None or _is_exact_number(each) for each in categories):
            return np.dtype(float), "a number"
        return STRING, "a category"

    def _parse_numbers(self, column: Hashable) -> Tensor:
        """Text is missing. An unknown formatted number, such as 850K, fails in the cast."""
        values = self._inputs[column]
        known_strings = [key for key in self._categories[column] if isinstance(key, str)]
        frame = pd.DataFrame({0: known_strings}, dtype=object).set_axis([column], axis=1)
        known_numbers = self._schema.build_source(frame).get_numbers(column)
        indices = values.look_up({key: i for i, key in enumerate(known_strings)}, np.int64(-1))
        is_known = indices >= 0
        is_formatted = values.compare("RegexFullMatch", pattern=_FORMATTED_NUMBER_PATTERN)
        fallbacks = values.convert_operand("nan").replace_where(is_formatted, "invalid number")
        is_plain = values.compare("RegexFullMatch", pattern=_PLAIN_NUMBER_PATTERN)
        strings = fallbacks.replace_where(is_plain, values).replace_where(is_known, "nan")
        numbers = indices.gather_from(np.append(known_numbers, np.nan))
        return strings.cast_values(float).replace_where(is_known, numbers)


def _list_plaintext_categories(vocabulary: Vocabulary) -> dict[Any, int]:
    items = enumerate(vocabulary.categories, 1)
    return {category: code for code, category in items if type(category) is not HashedCategory}


def _is_exact_number(category: Any) -> bool:
    return type(category) is float or (type(category) is int and abs(category) < MAX_EXACT_INTEGER)
