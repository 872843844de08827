"""`fastembed-rf evaluate`."""

from argparse import Namespace

import pandas as pd

from fastembed_rf.cli.columns import match_columns, resolve_column_flag
from fastembed_rf.cli.fit import print_metrics
from fastembed_rf.cli.model_inputs import (
    Formats,
    infer_formats,
    read_model_rows,
)
from fastembed_rf.common.messages import format_items
from fastembed_rf.data.anomalies import AnomalyCounts, warn_of_anomalies
from fastembed_rf.data.formats import NumberFormat
from fastembed_rf.data.frames import to_pandas_column
from fastembed_rf.data.parsing.numbers import parse_numbers
from fastembed_rf.estimators.base import EmbeddingForest
from fastembed_rf.estimators.embedding_forest import load
from fastembed_rf.explain.arguments import has_several_targets
from fastembed_rf.explain.backtest import compute_coverage
from fastembed_rf.explain.comparison import compare_predictions
from fastembed_rf.model.evaluation import predict_test_rows, read_test_target

_COVERAGE = 0.9


def run_command(args: Namespace) -> None:
    estimator = load(args.model)
    raw_frame, all_rows, separator = read_model_rows(estimator, args)
    target_names = match_columns(args.target, raw_frame.columns, "named in --target")
    weight_name = resolve_column_flag(args.weight, raw_frame.columns, "--weight")

    def read_numbers(name: str) -> pd.Series:
        number_formats: Formats = {name: NumberFormat(args.decimal)}
        number_format = infer_formats(number_formats, raw_frame, separator)[name]
        assert isinstance(number_format, NumberFormat)
        values = parse_numbers(to_pandas_column(raw_frame[name]), name, number_format)
        return pd.Series(values, name=name)

    weights = read_numbers(weight_name) if weight_name else None
    estimators = _match_estimators(estimator, target_names)
    for name, target_estimator in zip(target_names, estimators, strict=True):
        model = target_estimator.model_
        y = read_numbers(name) if model.classes is None else raw_frame[name]
        is_labelled = y.notna().to_numpy()
        if not is_labelled.all():
            print(f"Skipped row {format_items(raw_frame.index[~is_labelled], 5)} (no target).")
        frame = all_rows[is_labelled]
        row_weights = None if weights is None else weights[is_labelled]
        target = read_test_target(model, y[is_labelled], len(frame), row_weights)
        anomaly_counts = AnomalyCounts()
        predictions = predict_test_rows(model, frame, args.n_jobs, [_COVERAGE], anomaly_counts)
        warn_of_anomalies([anomaly_counts], len(frame))
        subject = f" of {name}" if has_several_targets(estimator) else ""
        print(f"Errors{subject} on {len(frame):,} rows:")
        print_metrics(compare_predictions(target_estimator, frame, target, predictions, None, None))
        for coverage, bounds in predictions.intervals.items():
            fraction = compute_coverage(model, target, bounds)
            print(f"The {coverage:.0%} intervals hold {fraction:.1%} of the rows.")


def _match_estimators(estimator: EmbeddingForest, target_names: list[str]) -> list[EmbeddingForest]:
    """Return the estimator for each of `target_names`."""
    if not has_several_targets(estimator):
        if len(target_names) > 1:
            raise ValueError("The model has one target: pass --target once.")
        return [estimator]
    by_name = {str(name): each for name, each in estimator.estimators_.items()}
    if unknown_names := [name for name in target_names if name not in by_name]:
        raise ValueError(
            f"The model has no target {format_items(unknown_names)}, only {format_items(by_name)}."
        )
    return [by_name[name] for name in target_names]
