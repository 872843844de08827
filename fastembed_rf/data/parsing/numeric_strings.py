"""The grammar of formatted numbers: currency, separators, parentheses, percent and 850K."""

import re
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastembed_rf.common.messages import format_first_value
from fastembed_rf.data.frames import ColumnValues
from fastembed_rf.data.parsing.missing import MISSING_MARKERS
from fastembed_rf.data.vocabulary import normalize_category

_BOOLEAN_DIGITS = {"true": "1", "false": "0"}
_OTHER_SEPARATOR = {".": ",", ",": "."}

_CURRENCY_CODES = "USD|EUR|GBP|CHF|JPY|CNY|RMB|CAD|AUD|INR|SEK|NOK|DKK|PLN"
_CURRENCY = rf"(?:[A-Z]{{0,2}}[$€£¥₹₩₽]|{_CURRENCY_CODES}|(?:kr|Rs|Rp)\.?|zł)"
_MAGNITUDES = {"k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9}
_MAGNITUDE = f"[0-9] ?[{''.join(_MAGNITUDES)}]"
_GROUPING_CHARACTER = "[ \u00a0\u202f'\u2019]"  # Spaces and apostrophes, as in 1'234.
_PLAIN_NUMBER = r"-?[0-9]+(?:\.[0-9]+)?(?:e[+-]?[0-9]+)?"
_WITHOUT_WORDS = f"(?:{_MAGNITUDE}|[^A-Za-z]|[eE]|{_CURRENCY}|(?i:true|false|inf|infinity))*"
# The same for Python's `re`, which needs a possessive quantifier to run in linear time.
_WITHOUT_WORDS_PATTERN = re.compile(
    f"(?:{_CURRENCY}|{_MAGNITUDE}|(?i:true|false|infinity|inf)|[^A-Za-z]|[eE])*+"
)
_DOT_GROUPED_THOUSANDS = r"-?[1-9][0-9]{0,2}\.[0-9]{3}"
_IDENTIFIER = r"0[0-9]+|[0-9]{16,}"


def _build_number_pattern(decimal: str, grouping: str) -> str:
    integer = rf"(?:\d+|[1-9]\d{{0,2}}(?:{grouping}\d{{2,3}})*{grouping}\d{{3}})"
    finite = rf"(?:{integer}(?:{decimal}\d*)?|{decimal}\d+)(?:e[+-]?\d+)?"
    pattern = rf"[+-]?{finite}|[+-]?(?:inf|infinity)"
    return pattern.replace(r"\d", "[0-9]")  # \d also matches the digits of other scripts.


_NUMBER_PATTERNS = {".": _build_number_pattern(r"\.", ","), ",": _build_number_pattern(",", r"\.")}


class ParsedNumbers(NamedTuple):
    """A column's distinct values, each parsed with both decimal separators.

    `value_indices` has one item per row. All other arrays have one item per distinct value.
    """

    value_indices: np.ndarray
    strings: pd.Series  # Stripped; missing for a value that already has a numeric type.
    is_missing: np.ndarray
    numbers_by_separator: dict[str, np.ndarray]  # NaN where invalid with that decimal separator.

    @property
    def is_number(self) -> np.ndarray:
        return ~np.isnan(self.numbers_by_separator["."]) | ~np.isnan(self.numbers_by_separator[","])

    @property
    def is_unparsable(self) -> np.ndarray:
        return ~self.is_number & ~self.is_missing

    def needs_separator(self, decimal: str) -> np.ndarray:
        """Return a mask of the values that are valid only with this decimal separator."""
        numbers = self.numbers_by_separator
        return ~np.isnan(numbers[decimal]) & np.isnan(numbers[_OTHER_SEPARATOR[decimal]])

    def has_identifiers(self) -> bool:
        """Whether a string, such as "007" or a card number, would lose digits as a number."""
        return bool(_match_strings(self.strings, _IDENTIFIER).any())

    def resolve_numbers(self, decimal: str | None) -> tuple[np.ndarray, np.ndarray]:
        """Return each value's number, and whether it is ambiguous.

        `decimal` decides only the strings that are valid with both separators. If it is None,
        1.234 has a decimal point, and 1,234 is ambiguous.
        """
        separator = decimal or "."
        preferred = self.numbers_by_separator[separator]
        fallback = self.numbers_by_separator[_OTHER_SEPARATOR[separator]]
        is_ambiguous = (np.abs(preferred) > np.abs(fallback)) & (decimal is None)
        return np.where(np.isnan(preferred), fallback, preferred), is_ambiguous


def parse_numeric_strings(values: ColumnValues) -> ParsedNumbers:
    """Parse each distinct value once. A value of a numeric type is used unchanged."""
    value_indices, distinct_values = _factorize_with_missing(values)
    point_numbers = np.full(len(distinct_values), np.nan)
    if pd.api.types.infer_dtype(distinct_values) != "string":
        is_real = np.array([_is_real_number(value) for value in distinct_values], bool)
        point_numbers[is_real] = np.asarray(distinct_values[is_real], float)
        distinct_values = distinct_values.where(~is_real, None).map(str, na_action="ignore")
    if distinct_values.dtype == object:
        distinct_values = distinct_values.astype("string")
    strings = distinct_values.str.strip()

    # The fast path: most files contain only plain numbers.
    is_plain = _match_strings(strings, _PLAIN_NUMBER)
    point_numbers[is_plain] = _cast_to_floats(strings[is_plain])
    comma_numbers = point_numbers.copy()
    dot_indices = np.flatnonzero(is_plain & _to_mask(strings.str.contains(".", regex=False)))
    is_grouped = _match_strings(strings.iloc[dot_indices], _DOT_GROUPED_THOUSANDS)
    thousands = (1000 * point_numbers[dot_indices]).round()
    comma_numbers[dot_indices] = np.where(is_grouped, thousands, np.nan)
    numbers_by_separator = {".": point_numbers, ",": comma_numbers}

    is_missing = np.isnan(point_numbers)
    remaining_indices = np.flatnonzero(is_missing & _to_mask(strings.notna()))
    if len(remaining_indices):
        remaining_strings = strings.iloc[remaining_indices]
        is_missing[remaining_indices] = remaining_strings.str.lower().isin(MISSING_MARKERS)
        remaining_indices = remaining_indices[_match_strings(remaining_strings, _WITHOUT_WORDS)]
    if len(remaining_indices):
        for decimal, numbers in _parse_formatted_numbers(strings.iloc[remaining_indices]).items():
            numbers_by_separator[decimal][remaining_indices] = numbers
    return ParsedNumbers(value_indices, strings, is_missing, numbers_by_separator)


def is_plain_number(value: object) -> bool:
    """Whether `value` is a string such as "-1.5e3", without any formatting."""
    return isinstance(value, str) and bool(re.fullmatch(_PLAIN_NUMBER, value))


def has_words(value: object) -> bool:
    """Whether `value` is a string with letters that no formatted number contains."""
    return isinstance(value, str) and not _WITHOUT_WORDS_PATTERN.fullmatch(value)


def infer_decimal_separators(
    columns: Iterable[tuple[Hashable, ColumnValues, ParsedNumbers]], decimal: str | None
) -> dict[Hashable, str | None]:
    """Return the decimal separator of each (name, raw values, parsed values) in `columns`.

    It is `decimal`, or else the one that the column's values require, or else the only one that
    other columns require.
    """
    separators: dict[Hashable, str | None] = {}
    for name, values, parsed in columns:
        masks = {separator: parsed.needs_separator(separator) for separator in ".,"}
        required = [separator for separator, mask in masks.items() if mask.any()]
        if len(required) == 2 and not decimal:
            is_minority = min(masks.values(), key=np.sum)[parsed.value_indices]
            raise ValueError(
                f"Column {name!r} mixes decimal points and decimal commas, as in "
                f"{format_first_value(values, is_minority)}. Use one decimal separator."
            )
        separators[name] = decimal or next(iter(required), None)
    distinct_separators = set(separators.values()) - {None}
    default_separator = distinct_separators.pop() if len(distinct_separators) == 1 else None
    return {name: separator or default_separator for name, separator in separators.items()}


def find_colliding_strings(parsed: ParsedNumbers, decimal: str | None) -> list[str]:
    """Return different strings that parse to one number, such as ["3.1", "3.10"], or [].

    Surrounding whitespace is ignored. A value of a numeric type counts as its shortest string.
    """
    numbers = pd.Series(parsed.resolve_numbers(decimal)[0]).dropna()
    numbers = numbers[numbers.duplicated(keep=False)]
    strings_by_number: dict[float, set[str]] = {}
    for number, string in zip(numbers.tolist(), parsed.strings.iloc[numbers.index]):
        strings = strings_by_number.setdefault(number, set())
        strings.add(string if isinstance(string, str) else str(normalize_category(number)))
        if len(strings) > 1:
            return sorted(strings)
    return []


def _parse_formatted_numbers(strings: pd.Series) -> dict[str, np.ndarray]:
    """Parse strings that are not plain numbers, with each decimal separator."""
    unit_pattern = f"{_GROUPING_CHARACTER}*(?:{_CURRENCY}|%){_GROUPING_CHARACTER}*"
    normalized = strings.str.replace("\u2212", "-")  # The Unicode minus sign.
    normalized = normalized.str.replace(unit_pattern, "", regex=True)
    # Accounting formats write zero as "$ -", and -5 as "(5)" or "5-".
    normalized = normalized.mask((normalized == "-") & (strings != "-"), "0")
    normalized = normalized.str.replace(r"^\(\s*(.*?)\s*\)$", r"-\1", regex=True)
    normalized = normalized.str.replace(r"^([\d.,]+)-$", r"-\1", regex=True)
    has_magnitude = _to_mask(normalized.str.contains(f"{_MAGNITUDE}$"))
    magnitudes = np.ones(len(strings))
    magnitudes[has_magnitude] = normalized[has_magnitude].str[-1].map(_MAGNITUDES)
    normalized = normalized.mask(has_magnitude, normalized.str[:-1].str.rstrip())
    group_pattern = rf"(\d){_GROUPING_CHARACTER}(\d{{3}})\b"
    for _ in range(2):  # Matches cannot overlap, so each pass joins alternate groups.
        normalized = normalized.str.replace(group_pattern, r"\1\2", regex=True)
    normalized = normalized.str.lower().replace(_BOOLEAN_DIGITS)

    divisors = np.where(_to_mask(strings.str.contains("%", regex=False)), 100, 1)
    numbers_by_separator = {}
    for decimal, pattern in _NUMBER_PATTERNS.items():
        is_valid = _match_strings(normalized, pattern)
        ungrouped = normalized[is_valid].str.replace(_OTHER_SEPARATOR[decimal], "")
        plain_strings = ungrouped.str.replace(",", ".").str.removeprefix("+")
        numbers = np.full(len(strings), np.nan)
        numbers[is_valid] = _cast_to_floats(plain_strings)
        numbers_by_separator[decimal] = numbers * magnitudes / divisors
    return numbers_by_separator


def _factorize_with_missing(values: ColumnValues) -> tuple[np.ndarray, pd.Series]:
    try:
        value_indices, distinct_values = pd.factorize(values, use_na_sentinel=False)
    except TypeError:  # Lists are unhashable.
        value_indices = np.arange(len(values))
        distinct_values = values
    if not isinstance(distinct_values.dtype, pd.StringDtype):
        distinct_values = np.asarray(distinct_values, object)
    return value_indices, pd.Series(distinct_values)


def _is_real_number(value: object) -> bool:
    return pd.api.types.is_number(value) and not isinstance(value, complex | np.timedelta64)


def _to_mask(flags: pd.Series) -> np.ndarray:
    return flags.to_numpy(bool, na_value=False)


def _match_strings(strings: pd.Series, pattern: str) -> np.ndarray:
    return _to_mask(strings.str.fullmatch(f"(?:{pattern})"))


def _cast_to_floats(strings: pd.Series) -> np.ndarray:
    is_arrow = strings.dtype.storage == "pyarrow"  # Arrow's own cast is ten times as fast.
    return strings.astype("double[pyarrow]" if is_arrow else object).to_numpy(float)
