"""Errors and warnings whose remedy names a parameter, which the command line shows as a flag."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

_PACKAGE_PREFIX = f"{Path(__file__).parent.parent}{os.sep}"


class Parameter(NamedTuple):
    """A parameter that a message names, optionally with a value."""

    name: str
    value: object = None

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}={self.value!r}"


class StructuredMessage(Exception):
    """An exception whose arguments are the strings and `Parameter`s of one message."""

    def format_message(self, format_parameter: Callable[[Parameter], str]) -> str:
        return "".join(
            format_parameter(part) if isinstance(part, Parameter) else part for part in self.args
        )

    def __str__(self) -> str:
        return self.format_message(str)


class InputError(StructuredMessage, ValueError):
    """Invalid input, as in `InputError("Name it in ", Parameter("cat_names"), ".")`."""


class InputWarning(StructuredMessage, UserWarning):
    """Input that is usable, but may not be what the user intended."""


def warn_user(*parts: str | Parameter) -> None:
    """Issue an `InputWarning` that is attributed to the first caller outside this package."""
    warnings.warn(InputWarning(*parts), stacklevel=2, skip_file_prefixes=(_PACKAGE_PREFIX,))
