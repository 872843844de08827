"""Reading the table for `fastembed-rf fit`, and assigning each column the role in its flags."""

from argparse import Namespace
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastembed_rf.cli.columns import (
    match_columns,
    resolve_column_flag,
    resolve_date_formats,
    resolve_list_flag,
)
from fastembed_rf.cli.monotonic import apply_monotonic_flag
from fastembed_rf.cli.number_formats import infer_file_decimals
from fastembed_rf.cli.reading.layout import UNNAMED_COLUMN_PREFIX
from fastembed_rf.cli.reading.reader import TableReader
from fastembed_rf.common.messages import format_first_value, format_items, format_row_count
from fastembed_rf.common.progress import create_progress_bar
from fastembed_rf.common.validation import Options, validate_parameter
from fastembed_rf.data.columns import check_frame_size
from fastembed_rf.data.formats import NumberFormat
from fastembed_rf.data.frames import to_pandas_column
from fastembed_rf.data.parsing.detection import detect_numeric_strings
from fastembed_rf.data.parsing.numbers import parse_numbers
from fastembed_rf.data.parsing.numeric_strings import ParsedNumbers, find_colliding_strings
from fastembed_rf.data.vocabulary import MAX_EXACT_INTEGER
from fastembed_rf.losses import REGRESSION_LOSSES

# A target with more distinct numeric strings is a quantity, even if some are equal as numbers.
_MAX_NUMERIC_CLASS_COUNT = 20


class TrainingTable(NamedTuple):
    """A file's contents, as arguments for an estimator."""

    X: pd.DataFrame
    y: pd.Series | pd.DataFrame  # a frame for several targets
    estimator_parameters: dict[str, Any]  # Those that name columns or say how to parse them.
    fit_parameters: dict[str, Any]  # `groups` and `sample_weight`, if their flags are given.


class _ColumnRoles(NamedTuple):
    """The file's columns that the flags name."""

    targets: list[str]
    time_col: str | None
    groups: str | None
    weight: str | None
    categorical: list[str]
    numeric: list[str]
    dropped: list[str]


def read_training_table(args: Namespace) -> TrainingTable:
    if args.loss is not None:
        validate_parameter("loss", args.loss, [Options(*REGRESSION_LOSSES)])
    reader = TableReader(args)
    chunks = create_progress_bar("Reading", not args.quiet, iter(reader), unit=" chunks", delay=1)
    raw_frame = pd.concat(chunk for chunk in chunks)
    if not len(raw_frame):
        raise ValueError(f"{args.data} has no rows below its header.")
    check_frame_size(raw_frame)
    roles = _resolve_roles(args, raw_frame.columns)
    frame = _select_columns(raw_frame, roles.dropped)

    date_formats = resolve_date_formats(args.date_format, frame.columns)

    # Several fits follow, so numeric strings are parsed once, here.
    parsed_columns = _detect_numeric_columns(frame.drop(columns=list(date_formats)), roles)
    decimals = infer_file_decimals(frame, parsed_columns, reader.separator, args.decimal)
    for name, parsed in parsed_columns.items():
        if _should_convert_column(name, parsed, decimals[name], roles):
            role = "The target" if name in roles.targets else "Column"
            number_format = NumberFormat(decimals[name])
            frame[name] = parse_numbers(frame[name], name, number_format, role, parsed)

    frame = _skip_unlabelled_rows(frame, roles.targets)
    fit_parameters = {}
    if roles.groups:
        fit_parameters["groups"] = to_pandas_column(raw_frame.loc[frame.index, roles.groups])
    if roles.weight:
        fit_parameters["sample_weight"] = frame.pop(roles.weight)
        is_used = _find_weighted_rows(fit_parameters["sample_weight"])
        frame = frame[is_used]
        fit_parameters = {name: values[is_used] for name, values in fit_parameters.items()}

    y = pd.concat([frame.pop(name) for name in roles.targets], axis=1).infer_objects()
    y = y.astype(
        {name: np.int64 for name in y if name in parsed_columns and _has_integer_values(y[name])}
    )
    monotonic_cst = apply_monotonic_flag(args.monotonic, frame)
    distinct_decimals = set(decimals.values())
    estimator_parameters = {
        "cat_names": [name for name in roles.categorical if name in frame],
        "cont_names": [name for name in roles.numeric if name in frame],
        "time_col": roles.time_col,
        "monotonic_cst": monotonic_cst or None,
        "date_format": date_formats or None,
        "dayfirst": args.dayfirst,
        "decimal": distinct_decimals.pop() if len(distinct_decimals) == 1 else None,
    }
    return TrainingTable(
        frame, y if roles.targets[1:] else y[roles.targets[0]], estimator_parameters, fit_parameters
    )


def _resolve_roles(args: Namespace, columns: pd.Index) -> _ColumnRoles:
    targets = list(dict.fromkeys(match_columns(args.target, columns, "named in --target")))
    categorical = resolve_list_flag(args.cat_names, columns, "--cat-names")
    numeric = resolve_list_flag(args.cont_names, columns, "--cont-names")
    time_col = resolve_column_flag(args.time_col, columns, "--time-col")
    groups = resolve_column_flag(args.groups, columns, "--groups")
    weight = resolve_column_flag(args.weight, columns, "--weight")
    dropped = resolve_list_flag(args.drop, columns, "--drop")
    if (
        {time_col, groups, weight, *dropped}.intersection(targets)
        or time_col in dropped
        or (weight and weight in (time_col, groups, *dropped))
    ):
        raise ValueError("--target, --time-col, --weight and --drop must name different columns.")
    if conflicts := set(categorical) & set(numeric):
        raise ValueError(f"{format_items(conflicts)} is in both --cat and --cont: choose one.")
    if args.task == "regression" or args.log_target or args.loss:
        numeric += targets
    if args.task == "classification":
        categorical += targets
    if weight:
        numeric.append(weight)
    return _ColumnRoles(targets, time_col, groups, weight, categorical, numeric, dropped)


def _select_columns(raw_frame: pd.DataFrame, dropped_names: list[str]) -> pd.DataFrame:
    """Return the named columns that are not dropped, in pandas' own dtypes."""
    unnamed_columns = [name for name in raw_frame if name.startswith(UNNAMED_COLUMN_PREFIX)]
    if nonempty_columns := [name for name in unnamed_columns if raw_frame[name].notna().any()]:
        print(f"Skipped {', '.join(nonempty_columns)} (no name).")
    excluded_names = {*dropped_names, *unnamed_columns}
    return pd.DataFrame(
        {
            name: to_pandas_column(raw_frame[name])
            for name in raw_frame
            if name not in excluded_names
        }
    )


def _detect_numeric_columns(
    frame: pd.DataFrame, roles: _ColumnRoles
) -> dict[Hashable, ParsedNumbers]:
    parsed_columns = {}
    for name, values in frame.items():
        if name not in roles.categorical:
            parsed = detect_numeric_strings(values, is_forced=name in roles.numeric)
            if parsed is not None:
                parsed_columns[name] = parsed
    return parsed_columns


def _should_convert_column(
    name: Hashable, parsed: ParsedNumbers, decimal: str | None, roles: _ColumnRoles
) -> bool:
    """Return False if the estimator needs the strings, since they may be categories or classes."""
    colliding_strings = [] if name in roles.numeric else find_colliding_strings(parsed, decimal)
    if name not in roles.targets:
        return not (colliding_strings or parsed.is_unparsable.any())
    if parsed.strings.str.lower().isin(["true", "false"]).any():
        return False
    if colliding_strings and parsed.is_number.sum() <= _MAX_NUMERIC_CLASS_COUNT:
        raise ValueError(
            f"The target {name!r} has {format_items(colliding_strings)}, which are equal as "
            "numbers. Pass --task classification to keep them as distinct classes, or --task "
            "regression."
        )
    return True


def _skip_unlabelled_rows(frame: pd.DataFrame, target_names: list[str]) -> pd.DataFrame:
    is_missing = frame[target_names].isna().any(axis=1)
    if is_missing.all():
        raise ValueError(f"The target {format_items(target_names)} is missing in every row.")
    if is_missing.any():
        print(f"Skipped row {format_items(frame.index[is_missing], 5)} (no target).")
    return frame[~is_missing] if is_missing.any() else frame


def _find_weighted_rows(weights: pd.Series) -> np.ndarray:
    """Validate `weights`, and return the mask of the positive ones."""
    numbers = parse_numbers(weights, weights.name)
    is_invalid = ~(numbers >= 0)
    if is_invalid.any():
        raise ValueError(
            f"The weight {weights.name!r} has {format_first_value(weights, is_invalid)}. "
            "It must be a non-negative number."
        )
    is_positive = numbers > 0
    if not is_positive.all():
        print(f"Skipped {format_row_count(int((~is_positive).sum()))} (zero weight).")
    return is_positive


def _has_integer_values(values: pd.Series) -> bool:
    """Return whether `values` are floats that convert to integers exactly."""
    if values.dtype.kind != "f":
        return False
    return bool(((values % 1 == 0) & (values.abs() < MAX_EXACT_INTEGER)).all())
