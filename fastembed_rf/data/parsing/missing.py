"""Strings that denote a missing value."""

from fastembed_rf.common.errors import InputError

MISSING_MARKERS = ("", "na", "n/a", "nan", "null", "none", "nat", "#n/a", "<na>", "-", "--", "?")
"""These are missing among numbers, dates or times. In other columns they may be categories."""


class UnparsableValueError(InputError):
    """A string among numbers or times that is neither valid nor one of `MISSING_MARKERS`."""


def is_missing_marker(value: object) -> bool:
    return isinstance(value, str) and value.strip().lower() in MISSING_MARKERS
