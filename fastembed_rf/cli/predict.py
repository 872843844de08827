"""`fastembed-rf predict`."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from fastembed_rf.cli.columns import resolve_list_flag
from fastembed_rf.cli.model_inputs import (
    apply_format_flags,
    infer_formats,
    select_model_columns,
)
from fastembed_rf.cli.reading.reader import TableReader
from fastembed_rf.cli.writing import check_output_paths, write_chunks
from fastembed_rf.common.parallel import prefetch_items
from fastembed_rf.common.progress import create_progress_bar
from fastembed_rf.data.anomalies import AnomalyCounts, warn_of_anomalies
from fastembed_rf.data.columns import make_unique_name
from fastembed_rf.data.schema import Table
from fastembed_rf.estimators.embedding_forest import load
from fastembed_rf.model.intervals import compute_interval_levels
from fastembed_rf.model.predictor import Model, merge_schemas


def run_command(args: Namespace) -> None:
    check_output_paths([args.out], [args.model, args.data])
    models = load(args.model)._get_models()
    schema = merge_schemas(models)
    levels = None
    if args.interval is not None:
        levels = compute_interval_levels(args.interval)
        next(iter(models.values())).check_intervals()
    reader = TableReader(args, [*schema.used_columns, *args.keep])
    anomaly_counts = AnomalyCounts()
    progress_bar = create_progress_bar("Predicting", not args.quiet, unit=" rows", delay=1)
    row_count = 0

    def predict_chunks() -> Iterator[pd.DataFrame]:
        nonlocal row_count
        formats = apply_format_flags(schema, args)
        for chunk in prefetch_items(reader, args.n_jobs):
            frame = select_model_columns(chunk, schema)
            kept_columns = resolve_list_flag(args.keep, chunk.columns, "--keep")
            formats = infer_formats(formats, frame, reader.separator)
            columns = {}
            for index, (name, saved_model) in enumerate(models.items()):
                model = saved_model.replace_formats(formats)
                predict_table = partial(_predict_table, model, levels)
                counts = AnomalyCounts() if index else anomaly_counts  # The targets share the rows.
                predictions = model.map_rows(predict_table, frame, args.n_jobs, counts)
                prefix = f"{name}_" if len(models) > 1 else ""
                for label, values in _name_columns(model, predictions).items():
                    columns[make_unique_name(prefix + label, kept_columns)] = values
            yield pd.concat([chunk[kept_columns], pd.DataFrame(columns, chunk.index)], axis=1)
            row_count += len(chunk)
            progress_bar.update(len(chunk))

    with progress_bar:
        write_chunks(args.out, predict_chunks())
    warn_of_anomalies([anomaly_counts], row_count)
    print(f"Wrote {row_count:,} predictions to {args.out}.")


def _predict_table(model: Model, levels: np.ndarray | None, table: Table) -> np.ndarray:
    """Return the predictions, followed by a column for each quantile level."""
    predictions = model.predict(table)
    if levels is None:
        return predictions
    return np.column_stack([predictions, model.predict_quantiles(table, levels)])


def _name_columns(model: Model, predictions: np.ndarray) -> dict[str, np.ndarray]:
    if model.classes is None:
        columns = dict(zip(["lower", "upper"], predictions.T[1:]))
        columns["prediction"] = model.invert_target_transform(predictions[:, 0])
    else:
        columns = {
            f"probability_{label}": values for label, values in zip(model.classes, predictions.T)
        }
        columns["prediction"] = model.classes[predictions.argmax(axis=1)]
    return columns
