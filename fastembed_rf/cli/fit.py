"""`fastembed-rf fit`."""

import textwrap
from argparse import Namespace
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

from fastembed_rf.cli.columns import match_columns, resolve_column_flag
from fastembed_rf.cli.training_table import TrainingTable, read_training_table
from fastembed_rf.cli.writing import check_no_data_overwritten, check_output_paths
from fastembed_rf.common.deadline import Deadline
from fastembed_rf.common.errors import InputError, Parameter
from fastembed_rf.common.messages import format_first_value, format_items
from fastembed_rf.common.sampling import sample_row_indices
from fastembed_rf.common.validation import validate_parameters
from fastembed_rf.data.dataset import TrainingData
from fastembed_rf.data.formats import NumberFormat
from fastembed_rf.data.parsing.numbers import has_numeric_values, parse_numbers
from fastembed_rf.data.target import split_targets
from fastembed_rf.estimators.embedding_forest import (
    EmbeddingForestClassifier,
    EmbeddingForestRegressor,
)
from fastembed_rf.explain.comparison import compare, summarize_metrics
from fastembed_rf.explain.reporting.page import build_report
from fastembed_rf.helpers.dates import split_by_time
from fastembed_rf.plotting.text import format_number
from fastembed_rf.training.prepare import derive_parsing_parameters

# Without --task, an integer target is classes if it has at most this many distinct values, and on
# average at least this many rows for each. Looser limits would read counts as classes.
_MAX_INTEGER_CLASS_COUNT = 10
_MIN_ROWS_PER_CLASS = 5
# A text target with more values is checked for being digits beside this few distinct units.
_MAX_UNCHECKED_CLASS_COUNT = 20
_MAX_UNIT_COUNT = 3
_MIN_ROW_COUNT = 10  # With fewer, the validation set would have at most one row.
_LINE_WIDTH = 100
# Of the time that remains after reading, as --help states. More makes the printed errors closer to
# those of the saved model, and leaves less time to fit that.
_VALIDATION_TIME_FRACTION = 1 / 3
_MIN_TIME_LIMIT_SECONDS = 1e-3  # For an expired deadline, since `time_limit` must be positive.

type _Estimator = EmbeddingForestRegressor | EmbeddingForestClassifier


class _Split(NamedTuple):
    """The table's distinct observations, divided into training and validation rows."""

    row_indices: np.ndarray
    weights: np.ndarray
    is_validation: np.ndarray


def run_command(args: Namespace) -> None:
    deadline = Deadline.from_time_limit(args.time_limit)
    if args.valid_from is not None and args.time_col is None:
        raise ValueError("--valid-from needs the column of times: pass --time-col.")
    check_output_paths(
        [path for path in (args.out, args.report) if path],
        [path for path in (args.data, args.valid) if path],
    )
    check_no_data_overwritten(args.out, args.report)
    table = read_training_table(args)
    estimator, data = build_estimator(table, args)
    if args.valid:
        build_validation_report = _fit_with_validation_file(estimator, table, deadline, args)
    else:
        split = _split_rows(table, data, args)
        _set_time_limit(estimator, deadline.take_fraction(_VALIDATION_TIME_FRACTION))
        build_validation_report = _evaluate_estimator(estimator, table, split, args)
        print(f"\nFitting on all {len(table.X):,} rows...", flush=True)
        _set_time_limit(estimator, deadline)
        estimator.fit(table.X, table.y, **table.fit_parameters)
    estimator.set_params(verbose=False, n_jobs=-1, time_limit=args.time_limit).save(args.out)
    _print_column_kinds(estimator.column_kinds_)
    print(f"Saved the model to {args.out}.")
    if build_validation_report:  # It comes last, so that a failure cannot lose the model.
        build_validation_report().save(args.report)
        print(f"Saved the report on the validated model to {args.report}.")


def _set_time_limit(estimator: _Estimator, deadline: Deadline) -> None:
    if deadline.is_finite:
        estimator.set_params(time_limit=max(deadline.remaining_seconds, _MIN_TIME_LIMIT_SECONDS))


def build_estimator(table: TrainingTable, args: Namespace) -> tuple[_Estimator, TrainingData]:
    """Validate the whole table, and return an unfitted estimator and the prepared rows."""
    targets = split_targets(table.y) or {table.y.name: table.y}
    class_names = [name for name, y in targets.items() if _is_classification(y, args)]
    if 0 < len(class_names) < len(targets):
        raise ValueError(
            f"The target {format_items(class_names)} is read as classes, and the others as "
            "numbers. Choose one for all with --task, or fit them separately."
        )
    regression_options = {
        "log_target": args.log_target,
        "loss": args.loss,
        "quantile": args.quantile,
        "tweedie_power": args.tweedie_power,
        "exposure_col": resolve_column_flag(args.exposure_col, table.X.columns, "--exposure-col"),
    }
    regression_options = {
        k: v for k, v in regression_options.items() if v is not None and v is not False
    }
    if class_names and regression_options:
        raise InputError(
            Parameter(next(iter(regression_options))),
            f" is for regression, but {format_items(class_names)} is read as classes.",
        )
    estimator = (EmbeddingForestClassifier if class_names else EmbeddingForestRegressor)(
        readings=_parse_readings(args.read, table.X.columns),
        preset=args.preset,
        random_state=args.seed,
        n_jobs=args.n_jobs,
        verbose=not args.quiet,
        **table.estimator_parameters,
        **regression_options,
    )
    validate_parameters(estimator, estimator._constraints)
    data = estimator._prepare_datasets(table.X, table.y, **table.fit_parameters)[0]
    estimator.set_params(**derive_parsing_parameters(data.schema))
    if data.folds.is_validation.all() or data.table.row_count < _MIN_ROW_COUNT:
        raise ValueError(
            f"{args.data} has too few distinct rows: at least {_MIN_ROW_COUNT} are needed."
        )
    task = f"classification, {data.target.class_count} classes" if class_names else "regression"
    names = ", ".join(map(str, targets))
    print(f"Read {len(table.X):,} rows. Target: {names}. Task: {task} (--task changes it).")
    return estimator, data


def _fit_with_validation_file(
    estimator: _Estimator, table: TrainingTable, deadline: Deadline, args: Namespace
) -> Callable[[], Any] | None:
    """Fit `estimator` itself, and print its metrics on --valid. Return as `_evaluate_estimator`."""
    task = "classification" if is_classifier(estimator) else "regression"
    changes: dict[str, Any] = {"data": args.valid, "task": task, "groups": None, "monotonic": []}
    validation = read_training_table(Namespace(**vars(args) | changes))
    names = match_columns(table.X.columns, validation.X.columns, "which the training rows have")
    X_valid = validation.X[names].set_axis(table.X.columns, axis=1)
    weights = validation.fit_parameters.get("sample_weight")
    print(
        f"\nFitting on {len(table.X):,} rows, to validate on {len(X_valid):,} others...", flush=True
    )
    _set_time_limit(estimator, deadline)
    estimator.fit(
        table.X,
        table.y,
        **table.fit_parameters,
        X_val=X_valid,
        y_val=validation.y,
        sample_weight_val=weights,
    )
    metrics = compare(
        estimator,
        X_valid,
        validation.y,
        None,
        table.y,
        weights,
        table.fit_parameters.get("sample_weight"),
    )
    print(f"Errors on {args.valid}, whose rows also guided the fit:")
    print_metrics(metrics)
    return partial(build_report, estimator, X_valid, validation.y, metrics) if args.report else None


def _split_rows(table: TrainingTable, data: TrainingData, args: Namespace) -> _Split:
    row_indices = data.observations.row_indices
    is_validation = data.folds.is_validation
    if args.valid_from is not None:
        time_col = table.estimator_parameters["time_col"]
        valid_from = args.valid_from
        date_format = data.schema.formats.get(time_col)
        declared = (derive_parsing_parameters(data.schema)["date_format"] or {}).get(time_col)
        if isinstance(date_format, NumberFormat):
            (valid_from,) = parse_numbers(pd.Series([valid_from]), "--valid-from").tolist()
        _, indices = split_by_time(table.X.iloc[row_indices], time_col, valid_from, None, declared)
        is_validation = np.isin(np.arange(len(row_indices)), indices)
    return _Split(row_indices, data.observations.weights, is_validation)


def print_metrics(metrics: pd.DataFrame) -> None:
    if metrics.index.nlevels > 1:
        for name, target_metrics in metrics.groupby(level=0, sort=False):
            print(f"\n{name}:")
            print_metrics(target_metrics.droplevel(0))
        return
    print(metrics.to_string(float_format=format_number))
    print(textwrap.fill(summarize_metrics(metrics), _LINE_WIDTH))


def _is_classification(y: pd.Series, args: Namespace) -> bool:
    if args.task:
        return args.task == "classification"
    if not has_numeric_values(y) and y.nunique() > _MAX_UNCHECKED_CLASS_COUNT:
        strings = y.astype(str)
        units = strings.str.replace(r"[\d.,\s+-]", "", regex=True)
        if strings.str.contains(r"\d").all() and units.nunique() <= _MAX_UNIT_COUNT:
            raise ValueError(
                f"The target {y.name!r} looks like amounts with the unit "
                f"{format_items(units.unique())}, as in "
                f"{format_first_value(y, np.ones(len(y), bool))}. Remove the unit or, if they are "
                "classes, pass --task classification."
            )
    if not has_numeric_values(y) or y.dtype.kind == "b":
        return True
    if args.log_target or args.loss:
        return False
    values = y.dropna().astype(float)
    max_class_count = min(_MAX_INTEGER_CLASS_COUNT, len(values) / _MIN_ROWS_PER_CLASS)
    return values.nunique() <= max_class_count and bool((values == values.round()).all())


def _parse_readings(values: list[str], columns: pd.Index) -> dict[str, list[Any]]:
    """Convert the values of --read to the estimator's `readings` parameter."""
    readings: dict[str, list[str]] = {}
    for value in values:
        name, equals_sign, feature_list = value.rpartition("=")
        if not equals_sign:
            raise ValueError(f"--read takes COLUMN=FEATURE, such as title=words, not {value!r}.")
        (column,) = match_columns([name], columns, "named in --read")
        features = [feature.strip().replace("-", " ") for feature in feature_list.split(",")]
        readings.setdefault(column, []).extend(feature for feature in features if feature != "none")
    return readings


def _evaluate_estimator(
    estimator: _Estimator, table: TrainingTable, split: _Split, args: Namespace
) -> Callable[[], Any] | None:
    """Fit a clone on the training rows, and print its validation metrics.

    With --report, return a function that builds the report. Otherwise the clone is released.
    """
    training_indices = split.row_indices[~split.is_validation]
    validation_indices = split.row_indices[split.is_validation]
    print(
        f"\nFitting on {len(training_indices):,} rows, "
        f"to validate on {len(validation_indices):,} others...",
        flush=True,
    )
    X_train = table.X.iloc[training_indices]
    y_train = table.y.iloc[training_indices]
    training_weights = split.weights[~split.is_validation]
    groups = table.fit_parameters["groups"].iloc[training_indices] if args.groups else None
    fitted_model = clone(estimator).fit(X_train, y_train, training_weights, groups)
    if fitted_model._fitted_row_fraction < 1:  # The plain forest gets as many rows as the model.
        row_count = round(fitted_model._fitted_row_fraction * len(X_train))
        sample_indices = sample_row_indices(len(X_train), row_count)
        X_train = X_train.iloc[sample_indices]
        y_train = y_train.iloc[sample_indices]
        training_weights = training_weights[sample_indices]

    X_valid = table.X.iloc[validation_indices]
    y_valid = table.y.iloc[validation_indices]
    validation_weights = split.weights[split.is_validation]
    metrics = compare(
        fitted_model, X_valid, y_valid, X_train, y_train, validation_weights, training_weights
    )
    selection = "random" if args.time_col is None else "the latest"
    print(f"Errors on the validation set ({selection} {'groups' if args.groups else 'rows'}):")
    print_metrics(metrics)
    if not args.report:
        return None
    return lambda: build_report(fitted_model, X_valid, y_valid, metrics)


def _print_column_kinds(column_kinds: dict[Hashable, str]) -> None:
    print("Column kinds (--cat, --cont, --read and --drop change them):")
    for kind in sorted(set(column_kinds.values())):
        columns = [str(column) for column in column_kinds if column_kinds[column] == kind]
        line = f"  {kind}: {', '.join(columns)}"
        print(textwrap.fill(line, _LINE_WIDTH, subsequent_indent="    "))
