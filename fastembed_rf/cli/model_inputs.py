"""Preparing a file's columns for a saved model."""

from argparse import Namespace
from collections.abc import Hashable, Mapping
from dataclasses import replace

import pandas as pd

from fastembed_rf.cli.columns import match_columns, resolve_date_formats
from fastembed_rf.cli.number_formats import infer_file_decimals
from fastembed_rf.cli.reading.reader import TableReader
from fastembed_rf.data.formats import ColumnFormat, DateFormat, NumberFormat
from fastembed_rf.data.frames import to_pandas_column
from fastembed_rf.data.parsing.dates import infer_date_format
from fastembed_rf.data.parsing.numbers import has_numeric_values
from fastembed_rf.data.parsing.numeric_strings import parse_numeric_strings
from fastembed_rf.data.schema import Schema
from fastembed_rf.estimators.base import EmbeddingForest
from fastembed_rf.model.predictor import merge_schemas

type Formats = dict[Hashable, ColumnFormat]


def read_model_rows(
    estimator: EmbeddingForest, args: Namespace
) -> tuple[pd.DataFrame, pd.DataFrame, str | None]:
    """Return the whole file, the model's columns of it, and its field separator.

    `estimator` is changed to parse the file's formats.
    """
    models = estimator._get_models()
    schema = merge_schemas(models)
    reader = TableReader(args, schema.used_columns)
    raw_frame = pd.concat(iter(reader))
    if not len(raw_frame):
        raise ValueError(f"{args.data} has no rows below its header.")
    frame = select_model_columns(raw_frame, schema)
    formats = infer_formats(apply_format_flags(schema, args), frame, reader.separator)
    models = {name: model.replace_formats(formats) for name, model in models.items()}
    estimator._set_fitted_attributes(models, estimator.column_kinds_)
    return raw_frame, frame, reader.separator


def select_model_columns(chunk: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """Return the columns that the model uses, under the model's names."""
    names = match_columns(schema.used_columns, chunk.columns, "which the model was fitted on")
    if len(set(names)) < len(names):
        raise ValueError("The model has columns that differ only in case: write them exactly.")
    return chunk[names].set_axis(schema.used_columns, axis=1)


def apply_format_flags(schema: Schema, args: Namespace) -> Formats:
    """Reset the decimal separators, which may differ from training. Keep the date order."""
    declared_formats = resolve_date_formats(args.date_format, pd.Index(map(str, schema.columns)))
    formats = {
        column: schema.formats[column] for column in schema.used_columns if column in schema.formats
    }
    for column, column_format in formats.items():
        if isinstance(column_format, NumberFormat):
            formats[column] = replace(column_format, decimal=args.decimal)
        elif isinstance(column_format, DateFormat) and (
            declared := declared_formats.get(str(column))
        ):
            formats[column] = column_format.declare_format(declared)
        elif isinstance(column_format, DateFormat) and args.dayfirst is not None:
            formats[column] = column_format.declare_format("DMY" if args.dayfirst else "MDY")
    return formats


def infer_formats(
    formats: Mapping[Hashable, ColumnFormat], frame: pd.DataFrame, field_separator: str | None
) -> Formats:
    """Infer from `frame` what the flags, the model and earlier chunks left undetermined."""
    inferred_formats = dict(formats)
    number_formats = {}
    parsed_columns = {}
    for column, column_format in formats.items():
        match column_format:
            case DateFormat(order=None) | DateFormat(first_year=None):
                values = to_pandas_column(frame[column])
                # A pattern applies only to the values that fit it, so the others need an order.
                known = replace(column_format, pattern=None)
                inferred = infer_date_format(values, column, known, known.order)
                inferred_formats[column] = replace(inferred, pattern=column_format.pattern)
            case NumberFormat(decimal=None):
                values = to_pandas_column(frame[column])
                if not has_numeric_values(values):
                    number_formats[column] = column_format
                    parsed_columns[column] = parse_numeric_strings(values)
    decimals = infer_file_decimals(frame, parsed_columns, field_separator, decimal=None)
    for column, decimal in decimals.items():
        inferred_formats[column] = replace(number_formats[column], decimal=decimal)
    return inferred_formats
