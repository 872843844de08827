"""Matching the names in a flag, or in a model, with a file's columns."""

import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable

import pandas as pd

from fastembed_rf.common.messages import format_items


def resolve_column_flag(name: str | None, columns: pd.Index, flag: str) -> str | None:
    """Return the column that a single-valued flag names, or None if the flag is absent."""
    return match_columns([name], columns, f"named in {flag}")[0] if name else None


def resolve_list_flag(values: list[str], columns: pd.Index, flag: str) -> list[str]:
    """Return the columns that a list flag names. A value may be a comma-separated list."""
    names = []
    for value in values:
        names += [value] if value in columns else value.split(",")
    return match_columns(names, columns, f"named in {flag}")


def resolve_date_formats(values: list[str], columns: pd.Index) -> dict[Hashable, str]:
    """Convert the values of --date-format to the estimator's `date_format`."""
    date_formats: dict[Hashable, str] = {}
    for value in values:
        name, _, date_format = value.rpartition("=")
        if not name or not date_format:
            raise ValueError(f"--date-format takes COLUMN=FORMAT, such as day=YMD, not {value!r}.")
        date_formats[match_columns([name], columns, "named in --date-format")[0]] = date_format
    return date_formats


def match_columns(names: Iterable[Hashable], columns: pd.Index, role: str) -> list[str]:
    """Return the column for each name. Without an exact match, ignore case and extra whitespace."""
    columns_by_key = defaultdict(list)
    for column in columns:
        columns_by_key[normalize_name(column)].append(column)
    matches_by_name = {
        name: [str(name)] if str(name) in columns else columns_by_key[normalize_name(name)]
        for name in names
    }
    if missing_names := [name for name, matches in matches_by_name.items() if not matches]:
        raise ValueError(
            f"The file has no column {format_items(missing_names)}, {role}. Its columns are "
            f"{format_items(columns)}; if those are incorrect, see --sep and --header-row."
        )
    for name, matches in matches_by_name.items():
        if len(matches) > 1:
            raise ValueError(f"{name!r} matches the columns {format_items(matches)}: rename one.")
    return [matches[0] for matches in matches_by_name.values()]


def normalize_name(name: Hashable) -> str:
    return unicodedata.normalize("NFC", " ".join(str(name).split()).casefold())
