"""Formatting of values for plots, tables and the terminal."""

from typing import Any


def format_label(value: Any, max_length: int = 40) -> str:
    """Format `value` on one line, with an ellipsis in the middle if it exceeds `max_length`."""
    text = "(missing)" if value is None else " ".join(str(value).split())
    if len(text) <= max_length:
        return text
    return f"{text[: max_length // 2 - 1]}…{text[-max_length // 2 :]}"


def format_number(value: float, sign: str = "") -> str:
    """Format `value` to 4 significant digits, or to an integer if it is from 1,000 to 1e12."""
    if 1000 <= abs(value) < 1e12:
        return f"{value:{sign},.0f}"
    return f"{value:{sign}.4g}"
