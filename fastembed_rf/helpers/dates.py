"""Date parts and a split by time."""

import re
from collections.abc import Hashable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from fastembed_rf.common.docstrings import expand_docstring
from fastembed_rf.common.errors import InputError, Parameter
from fastembed_rf.common.hints import Column, Moment, NamedFrame
from fastembed_rf.common.messages import format_row_count
from fastembed_rf.data.columns import make_unique_name, require_columns
from fastembed_rf.data.date_parts import DATE_PARTS, compute_date_part
from fastembed_rf.data.formats import ColumnFormat, NumberFormat
from fastembed_rf.data.frames import to_frame, to_pandas_column
from fastembed_rf.data.parsing.dates import fit_date_format
from fastembed_rf.data.parsing.numbers import has_numeric_values
from fastembed_rf.data.source import build_column_source
from fastembed_rf.data.target import read_formatted_times


@expand_docstring
def add_datepart(
    df: NamedFrame,
    field_name: Hashable,
    prefix: str | None = None,
    drop: bool = True,
    time: bool | None = None,
    dayfirst: bool | None = None,
    date_format: str | None = None,
) -> pd.DataFrame:
    """Replace a date column with its parts, under fastai's names.

    Unlike fastai's, it leaves `df` unchanged, and `Elapsed` is always in seconds. The parts
    are in local time.

    Parameters
    ----------
    df : DataFrame or other table
        The rows.
    field_name : column name
        The column of dates, as datetimes or as strings.
    prefix : str, default None
        The prefix of the new columns. By default it is `field_name` without the suffix "date".
    drop : bool, default True
        Whether to omit the date column from the result.
    time : bool, default None
        Whether to add `Hour`. By default it is added if it varies, so pass True or False to give
        two frames the same columns.
    {dayfirst}
    {date_format}

    Returns
    -------
    DataFrame
        A copy of `df` with the new columns last.

    Examples
    --------
    >>> parts = add_datepart(pd.DataFrame({"saledate": ["2012-03-31"]}), "saledate")
    >>> parts.loc[0, ["saleYear", "saleIs_quarter_end", "saleElapsed"]].tolist()
    [np.int64(2012), np.True_, np.float64(1333152000.0)]
    """
    frame = to_frame(df)
    require_columns(frame, [field_name], "to take date parts from")
    values = to_pandas_column(frame[field_name])
    _, dates = fit_date_format(values, field_name, dayfirst, date_format)
    if prefix is None:
        prefix = re.sub("[Dd]ate$", "", str(field_name))
    frame = frame.drop(columns=[field_name] if drop else [])
    part_columns = {}
    for part in DATE_PARTS:
        numbers = compute_date_part(dates, part)
        if part == "Hour":
            include_hour = pd.Series(numbers).nunique() > 1 if time is None else time
            if not include_hour:
                continue
        if part.startswith("Is_"):
            numbers = numbers == 1
        elif part != "Elapsed" and not np.isnan(numbers).any():
            numbers = numbers.astype(np.int64)
        part_columns[make_unique_name(prefix + part, frame.columns)] = numbers
    return pd.concat([frame, pd.DataFrame(part_columns, frame.index)], axis=1)


@expand_docstring
def split_by_time(
    df: NamedFrame,
    time_col: Hashable | Column,
    valid_from: Moment | None = None,
    dayfirst: bool | None = None,
    date_format: str | None = None,
) -> tuple[list[int], list[int]]:
    """Split rows so that every training time precedes every validation time.

    Parameters
    ----------
    df : DataFrame or other table
        The rows.
    time_col : column name or array-like
        The rows' dates, or numbers that order them.
    valid_from : str, date or number, default None
        The earliest time of the validation rows. By default they are the latest 20%.
    {dayfirst}
    {date_format}

    Returns
    -------
    train : list of int
        The indices of the training rows.
    valid : list of int
        The indices of the validation rows. The pair can serve as fastai's `splits`.

    Examples
    --------
    >>> df = pd.DataFrame({"day": ["2012-03-15", "2011-12-31", "2012-01-01"]})
    >>> split_by_time(df, "day", valid_from="2012-01-01")
    ([1], [0, 2])
    """
    frame = to_frame(df)
    times, time_format = read_formatted_times(frame, time_col, dayfirst, date_format)
    name = repr(time_col) if isinstance(time_col, Hashable) else "time_col"
    if missing_count := int(np.isnan(times).sum()):
        raise ValueError(
            f"Column {name} has no time in {format_row_count(missing_count)}. "
            "Fill or drop those rows."
        )
    if valid_from is None:
        # The earliest time is always in the training set, even if over 80% of the rows have it.
        second_time = times[times > times.min()].min(initial=times.max())
        cutoff = max(np.sort(times)[int(0.8 * len(times))], second_time)
    else:
        cutoff = _read_cutoff(valid_from, time_format, name)
    is_validation = times >= cutoff
    if is_validation.all() or not is_validation.any():
        side = "before" if is_validation.all() else "on or after"
        raise InputError(
            f"No row of {name} is {side} {valid_from or 'the cutoff'}: choose another ",
            Parameter("valid_from"),
            ".",
        )
    return np.flatnonzero(~is_validation).tolist(), np.flatnonzero(is_validation).tolist()


def _read_cutoff(valid_from: Any, time_format: ColumnFormat, column_name: str) -> float:
    """Read `valid_from` as a value of the column of times."""
    column = pd.Series([valid_from])
    is_compact_date = isinstance(valid_from, Integral) and len(str(valid_from)) == 8
    if has_numeric_values(column) != isinstance(time_format, NumberFormat) and not is_compact_date:
        raise InputError(
            Parameter("valid_from", valid_from),
            f" is not of the same type as column {column_name}.",
        )
    source = build_column_source({"valid_from": valid_from}, {"valid_from": time_format})
    return float(source.get_numbers("valid_from")[0])
