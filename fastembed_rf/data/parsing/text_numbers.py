"""Extraction of the numbers in a string, such as 74.5 and 4000 from "74.5Nm @ 4,000rpm"."""

import re
from itertools import islice

import numpy as np

from fastembed_rf.data.frames import ColumnValues
from fastembed_rf.data.vocabulary import factorize_strings

TEXT_NUMBER_PARTS = ("first number", "second number")

_MAX_SEARCH_CHARACTER_COUNT = 200  # It bounds the time per string; later numbers are ignored.
# Digits that follow a letter belong to an identifier. A comma before three digits groups thousands.
_NUMBER_PATTERN = re.compile(
    r"((?<!\S)-)?(?<![\w.,])([1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+)(?:[.,](\d+))?", re.ASCII
)


def extract_text_numbers(values: ColumnValues) -> np.ndarray:
    """Return float64 of shape (len(TEXT_NUMBER_PARTS), row_count), with NaN for absent numbers."""
    string_indices, strings = factorize_strings(values)
    numbers = np.full((len(TEXT_NUMBER_PARTS), len(strings)), np.nan)
    for string_index, string in enumerate(strings):
        matches = _NUMBER_PATTERN.finditer(string[:_MAX_SEARCH_CHARACTER_COUNT])
        for part_index, match in enumerate(islice(matches, len(TEXT_NUMBER_PARTS))):
            sign, integer, fraction = match.groups("")
            digits = integer.replace(",", "")
            numbers[part_index, string_index] = float(f"{sign}{digits}.{fraction}")
    return numbers[:, string_indices]
