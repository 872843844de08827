"""Splitting a date string into fields, a time of day and a UTC offset, for `strptime` to read."""

import datetime as dt
import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from fastembed_rf.data.formats import FieldOrder
from fastembed_rf.data.parsing.times import parse_time_of_day

_MAX_CACHED_DATE_COUNT = 2**16  # Bounds the memory of the caches. It is 179 years of days.
_MAX_CHARACTER_COUNT = 64  # No date is longer, and this bounds the time of the patterns.

_MONTH_NAMES = (
    "january february march april may june july august september october november december".split()
)
_MONTH_NUMBERS = {
    name[:length]: str(number)
    for number, name in enumerate(_MONTH_NAMES, 1)
    for length in range(3, len(name) + 1)
}
# By shape: Y is a year of four digits, n a shorter number, b a month's name, and C is 20240131.
_PATTERNS = {
    "Ynn": "%Y %m %d",
    "Ybn": "%Y %m %d",
    "nbY": "%d %m %Y",
    "bnY": "%m %d %Y",
    "bnn": "%m %d %y",
    "C": "%Y%m%d",
    "Yn": "%Y %m",
    "Yb": "%Y %m",
    "nY": "%m %Y",
    "bY": "%m %Y",
    "bn": "%m %y",
}
_PATTERNS_BY_ORDER = {
    "DMY": {"nnY": "%d %m %Y", "nnn": "%d %m %y", "nbn": "%d %m %y"} | _PATTERNS,
    "MDY": {"nnY": "%m %d %Y", "nnn": "%m %d %y", "nbn": "%d %m %y"} | _PATTERNS,
    "YMD": {"nnn": "%y %m %d", "nbn": "%y %m %d"} | _PATTERNS,
}
_TIME = re.compile(
    r"(?:[\s,:]+|(?<=\d)t|(?<=[日일]))"
    r"(?P<time>(?:[上下]午|午[前後]|오[전후])?\s*\d\d?[:時时시].*?)"
    r"\s*(?P<zone>z|utc|gmt|[+-]\d\d(?::?\d\d)?)?$"
)
_COMPACT_TIME = re.compile(r"^(\d{8})[t ]?(\d\d)(\d\d)(\d\d)(?=z?$)")
_IGNORED_WORDS = re.compile(
    r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(?:st|nd|rd|th)\b|\(.\)"
)
# Without a month's name or an East Asian unit, only these are dates. 1.2.24 is a version.
_NUMERIC_DATE = re.compile(
    r"\d{4}([/.-]) ?\d\d?\1 ?\d\d?\.?|\d\d?([/.-]) ?\d\d?\2 ?\d{4}|\d\d?/\d\d?/\d\d"
    r"|\d\d([.-])\d\d\3\d\d|\d{8}|\d{4}[-/m]\d\d?|\d\d?[-/]\d{4}"
)


class DateFields(NamedTuple):
    shape: str  # a key of the patterns, or "" if the text is no date
    fields: tuple[str, ...]  # digits


def split_date_string(string: str) -> tuple[DateFields, float, float]:
    """Return the date's fields, the seconds since midnight, and the UTC offset's seconds or NaN."""
    text = unicodedata.normalize("NFKC", string[:_MAX_CHARACTER_COUNT]).strip().lower()
    text = _COMPACT_TIME.sub(r"\1 \2:\3:\4", text)
    match = _TIME.search(text)
    if not match:
        return _split_fields(text), 0.0, float("nan")
    offset = float("nan")
    if zone := match["zone"]:
        offset = 0.0 if zone.isalpha() else _parse_utc_offset(zone)
    return _split_fields(text[: match.start()]), parse_time_of_day(match["time"]), offset


def _parse_utc_offset(zone: str) -> float:
    digits = zone[1:].replace(":", "")
    return float(f"{zone[0]}{3600 * int(digits[:2]) + 60 * int(digits[2:] or 0)}")


@lru_cache(_MAX_CACHED_DATE_COUNT)
def _split_fields(text: str) -> DateFields:
    is_numeric_date = _NUMERIC_DATE.fullmatch(text)
    words = re.findall(r"[0-9]+|[^\W\d年月日년월일]+", _IGNORED_WORDS.sub("", text))
    words = [word for word in words if not (is_numeric_date and word == "m")]
    kinds = {1: "n", 2: "n", 4: "Y", 8: "C"}
    shape = "".join(
        "b" if word in _MONTH_NUMBERS else kinds.get(len(word), "?") if word.isdecimal() else "?"
        for word in words
    )
    has_units = bool(re.search("[年년]", text))
    if has_units and shape.startswith("n"):
        words[0] = f"20{words[0]}"
        shape = f"Y{shape[1:]}"
    is_month_and_day = shape == "bn" and len(words[1]) == 1
    if shape not in _PATTERNS_BY_ORDER["DMY"] or is_month_and_day:
        return DateFields("", ())
    if not (is_numeric_date or has_units or "b" in shape):
        return DateFields("", ())
    return DateFields(shape, tuple(_MONTH_NUMBERS.get(word, word) for word in words))


@lru_cache(_MAX_CACHED_DATE_COUNT)
def read_fields(date: DateFields, order: FieldOrder, first_year: int | None) -> dt.datetime | None:
    """Return None if the fields are no date in this `order`.

    A year of two digits is one of the 100 from `first_year`.
    """
    pattern = _PATTERNS_BY_ORDER[order].get(date.shape)
    if pattern is None:
        return None
    fields = list(date.fields)
    if "%y" in pattern and first_year:
        index = pattern.split().index("%y")
        fields[index] = str(first_year + (int(fields[index]) - first_year) % 100)
        pattern = pattern.replace("%y", "%Y")
    try:
        value = dt.datetime.strptime(" ".join(fields), pattern)
    except ValueError:
        return None
    # A short form with another year is more likely a code, such as 1234-5.
    return value if len(fields) == 3 or 1800 <= value.year < 2200 else None


def get_short_year(date: DateFields, order: FieldOrder) -> int | None:
    """Return the year if it has two digits."""
    directives = _PATTERNS_BY_ORDER[order].get(date.shape, "").split()
    return int(date.fields[directives.index("%y")]) if "%y" in directives else None
