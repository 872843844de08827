"""`Vocabulary.encode_values` as graph nodes. `categories` has the code of each known value."""

from collections.abc import Iterable, Mapping
from typing import Any
from unicodedata import normalize

import numpy as np

from fastembed_rf.data.vocabulary import (
    UNKNOWN_CODE,
    Vocabulary,
    build_float32_index,
    compute_key,
    compute_loose_key,
)
from fastembed_rf.onnx_export.graph import Tensor, add_tensors

MISSING_STRINGS = ("", "<NA>")  # ONNX has no null. Each is missing unless it is a category.

_NO_MATCH = np.int64(-1)
_PADDING_WORD = "\x01"
_PADDED_INTEGER_PATTERN = r"0*[0-9]{1,15}(\.0+)?"  # With more digits, float64 is inexact.


def encode_numbers(numbers: Tensor, categories: Mapping[Any, int]) -> Tensor:
    codes_by_number = {key: code for key, code in categories.items() if key is not None}
    codes = numbers.look_up(codes_by_number, np.int64(UNKNOWN_CODE))
    if codes_by_float32 := build_float32_index(categories.items()):
        rounded_codes = numbers.cast_values(np.float32).look_up(
            codes_by_float32, np.int64(UNKNOWN_CODE)
        )
        codes = codes.replace_where(codes.compare("Equal", UNKNOWN_CODE), rounded_codes)
    return codes.replace_where(numbers.compare("IsNaN"), categories.get(None, UNKNOWN_CODE))


def encode_strings(
    strings: Tensor, categories: Mapping[Any, int], vocabulary: Vocabulary
) -> Tensor:
    """Match each string exactly, or else by its loose key."""
    keys = {key for key in map(compute_key, categories) if key is not None}
    spellings = {*keys, "0", "1", "True", "False"}  # Booleans match digits.
    spellings |= {f"{key}.0" for key in keys if key.removeprefix("-").isdecimal()}
    exact_codes = {each: vocabulary.encode_value(each) for each in _list_unicode_forms(spellings)}
    exact_codes |= {
        each: vocabulary.encode_value(None) for each in MISSING_STRINGS if each not in keys
    }
    codes = strings.look_up(exact_codes, _NO_MATCH)
    # The tabs prevent an exact match, so that a loose key of two categories matches neither.
    loose_keys = set(map(compute_loose_key, keys))
    for key in (" ".join(key.split()) for key in keys if not key.isascii()):
        # The graph keeps the case of these.
        loose_keys |= {key, key.lower(), key.upper(), key.title(), key.capitalize()}
    loose_codes = {
        key: vocabulary.encode_value(f"\t{key}\t\t") for key in _list_unicode_forms(loose_keys)
    }
    return codes.replace_where(
        codes.compare("Equal", _NO_MATCH), _match_loosely(strings, loose_codes)
    )


def _list_unicode_forms(strings: Iterable[str]) -> list[str]:
    """Return each string composed and decomposed, since no standard operator normalizes Unicode."""
    return sorted({normalize(form, string) for string in strings for form in ("NFC", "NFD")})


def _match_loosely(strings: Tensor, loose_codes: Mapping[str, int]) -> Tensor:
    """Ignore spaces, leading zeros and ASCII case."""
    # With padding, every string has one more word than the longest key.
    word_count = 1 + max((len(key.split()) for key in loose_codes), default=0)
    padding = f" {_PADDING_WORD}" * word_count
    padded = strings + padding
    is_ascii = strings.compare("RegexFullMatch", pattern="[ -~]*")
    ascii_strings = padded.convert_operand(_PADDING_WORD).replace_where(is_ascii, padded)
    lowercase = ascii_strings.apply("StringNormalizer", case_change_action="LOWER", locale="C")
    # In this order, since onnx.reference truncates the result to the width of the replacement.
    words = lowercase.replace_where(is_ascii.apply("Not"), padded).apply("StringSplit")
    joined = add_tensors([words.take_columns(index) + " " for index in range(word_count)])
    codes_by_words = {
        " ".join((key + padding).split()[:word_count]) + " ": code
        for key, code in loose_codes.items()
    }
    codes = joined.look_up(codes_by_words, np.int64(UNKNOWN_CODE))

    digit_keys = [key for key in loose_codes if key.isascii() and key.isdecimal() and len(key) < 16]
    if not digit_keys:
        return codes
    is_integer = strings.compare("RegexFullMatch", pattern=_PADDED_INTEGER_PATTERN)
    integers = strings.convert_operand("0").replace_where(is_integer, strings).cast_values(float)
    integer_codes = encode_numbers(integers, {int(key): loose_codes[key] for key in digit_keys})
    return codes.replace_where(is_integer, integer_codes)
