"""Rolling backtests of a forecast, and their plot."""

import re
from collections.abc import Hashable
from contextlib import suppress
from datetime import timedelta
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from sklearn.base import clone

from fastembed_rf.common.docstrings import expand_docstring
from fastembed_rf.common.errors import InputError, Parameter
from fastembed_rf.common.hints import Column, NamedFrame
from fastembed_rf.common.messages import format_row_count
from fastembed_rf.common.validation import POSITIVE_INTEGER, validate_parameter
from fastembed_rf.data.formats import DateFormat
from fastembed_rf.data.frames import to_frame
from fastembed_rf.data.target import Target, read_row_values, read_weights, split_targets
from fastembed_rf.estimators.embedding_forest import EmbeddingForest
from fastembed_rf.explain.comparison import MODEL_LABEL, compute_metrics
from fastembed_rf.explain.naive_baselines import SEASONAL_NAIVE_LABEL, predict_naive_baselines
from fastembed_rf.forecast.periods import PeriodGrid, fit_period_grid
from fastembed_rf.model.evaluation import predict_test_rows, read_test_target
from fastembed_rf.model.intervals import compute_interval_levels
from fastembed_rf.model.predictor import Model
from fastembed_rf.plotting.axes import BLUE, GREY, ORANGE, disable_math_text, prepare_axes
from fastembed_rf.training.prepare import derive_parsing_parameters

ACTUAL_LABEL = "actual"
MIN_TRAINING_ROW_COUNT = 10  # With fewer, the first split's errors would say nothing.
_MONTHS_BY_UNIT = {"M": 1, "Q": 3, "Y": 12}


@expand_docstring
def run_backtest(
    model: EmbeddingForest,
    X: NamedFrame,
    y: Column,
    horizon: str | float | timedelta = "12W",
    n_splits: int = 3,
    coverage: float = 0.9,
    sample_weight: Column | None = None,
    groups: Column | None = None,
) -> pd.DataFrame:
    """Measure how a model would have forecast the last periods of a table.

    Each split fits a clone of `model` on the rows up to an origin, and scores the rows within
    `horizon` after it. The splits are consecutive, and the last ends with the table.

    Parameters
    ----------
    model : EmbeddingForestRegressor or EmbeddingForestClassifier
        A model with a `time_col`. It need not be fitted, and it is not changed.
    X : DataFrame or other table
        All the rows.
    y : array-like of shape (n_samples,)
        Their targets.
    horizon : str, number or timedelta, default "12W"
        The length of a split, such as "48h", "10D", "12W", "3M" or "1Y". If `time_col` holds
        numbers, it is a number.
    n_splits : int, default 3
        The number of origins.
    coverage : float, default 0.9
        The nominal coverage of the intervals.
    {sample_weight}
    groups : array-like of shape (n_samples,), default None
        As in `fit`.

    Returns
    -------
    DataFrame
        A row for each `split` and `method`: "this model", "naive" (each series' last period) and
        "seasonal naive" (its value a year earlier). The other columns are the `origin`, the number
        of test `rows`, the errors of `explain.compare` and, for a regression, the fraction of the
        rows within the model's intervals as `coverage`. `explain.plot_backtest` draws it.
    """
    if not isinstance(model, EmbeddingForest):
        raise TypeError(
            "model must be an EmbeddingForestRegressor or EmbeddingForestClassifier, not a "
            f"{type(model).__name__}."
        )
    if model.time_col is None or not isinstance(model.time_col, Hashable):
        raise InputError("A backtest needs the column of times: set ", Parameter("time_col"), ".")
    validate_parameter("n_splits", n_splits, [POSITIVE_INTEGER])
    compute_interval_levels(coverage)
    frame = to_frame(X)
    if split_targets(y):
        raise ValueError("A backtest takes one target: call it for each column of y.")
    schema = model._prepare_datasets(frame, y, sample_weight, groups)[0].schema
    if model.time_col not in schema.formats:
        raise ValueError(f"Column {model.time_col!r} is read as categories: remove it from those.")
    times = schema.build_source(frame).get_numbers(model.time_col)
    is_date = isinstance(schema.formats[model.time_col], DateFormat)
    grid = fit_period_grid(times, is_date)
    if grid is None:
        raise ValueError(f"Column {model.time_col!r} has only one time, so no row is later.")
    origins = _list_origins(times[grid.find_periods(times) >= 0].max(), horizon, n_splits, is_date)
    masks = [(times <= start, (start < times) & (times <= end)) for start, end in pairwise(origins)]
    _check_splits(masks, horizon, n_splits)

    template = clone(model).set_params(**derive_parsing_parameters(schema))
    y = read_row_values(y, len(frame), "y")
    weights = read_weights(sample_weight, len(frame))
    groups = None if groups is None else read_row_values(groups, len(frame), "groups")
    rows = []
    curves = []
    for split, (is_past, is_test) in enumerate(masks):
        past_groups = None if groups is None else groups[is_past]
        fitted = clone(template).fit(frame[is_past], y[is_past], weights[is_past], past_groups)
        past_target, target = (
            read_test_target(fitted.model_, y[mask], int(mask.sum()), weights[mask])
            for mask in (is_past, is_test)
        )
        predictions = predict_test_rows(fitted.model_, frame[is_test], model.n_jobs, [coverage])
        y_preds = {MODEL_LABEL: predictions.y_pred}
        y_preds |= predict_naive_baselines(fitted, frame[is_past], past_target, frame[is_test])
        for method, y_pred in y_preds.items():
            row = {"split": split + 1, "origin": origins[split], "method": method}
            row |= {"rows": int(is_test.sum()), **compute_metrics(fitted.model_, target, y_pred)}
            if method == MODEL_LABEL and predictions.intervals:
                bounds = predictions.intervals[coverage]
                row["coverage"] = compute_coverage(fitted.model_, target, bounds)
            rows.append(row)
        curves.append(_compute_period_means(fitted.model_, grid, times[is_test], target, y_preds))
    results = pd.DataFrame(rows)
    if is_date:
        results["origin"] = pd.to_datetime(results["origin"], unit="s")
    results.attrs["curves"] = curves
    return results


def compute_coverage(fitted_model: Model, target: Target, bounds: np.ndarray) -> float:
    """Return the weighted fraction of the rows within `bounds`, (row_count, 2)."""
    y_true = target.values
    if fitted_model.log_target:
        bounds = np.log(bounds)
    is_covered = (bounds[:, 0] <= y_true) & (y_true <= bounds[:, 1])
    return float(np.average(is_covered, weights=target.weights))


@disable_math_text
@expand_docstring
def plot_backtest(results: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw the forecasts of a backtest against the actual values, as means over the series.

    For a classifier, the values are the proportion of its last class.

    Parameters
    ----------
    results : DataFrame
        The result of `run_backtest`.
    {axes}
    """
    if not isinstance(results, pd.DataFrame) or "curves" not in results.attrs:
        raise ValueError("results must be the frame that run_backtest returned.")
    ax = prepare_axes(ax, 3.6)
    is_date = results["origin"].dtype.kind == "M"
    styles: dict[str, dict[str, Any]] = {
        ACTUAL_LABEL: {"color": "black"},
        MODEL_LABEL: {"color": BLUE, "linewidth": 2},
        SEASONAL_NAIVE_LABEL: {"color": ORANGE, "linestyle": "--"},
    }
    for index, curve in enumerate(results.attrs["curves"]):
        times = pd.to_datetime(curve["time"], unit="s") if is_date else curve["time"]
        for label, style in styles.items():
            if label in curve:
                ax.plot(times, curve[label], marker=".", label=None if index else label, **style)
    for origin in results["origin"].unique():
        ax.axvline(origin, color=GREY, linewidth=0.8, linestyle=":")
    if is_date:
        ax.xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator()))
    ax.set(xlabel="Time; each dotted line is an origin", ylabel="Mean target")
    ax.legend(frameon=False)
    return ax


def _list_origins(last_time: float, horizon: Any, split_count: int, is_date: bool) -> list[float]:
    """Return the origins in ascending order, followed by `last_time`."""
    multiples = range(split_count, -1, -1)
    if not is_date:
        with suppress(TypeError, ValueError):
            if 0 < float(horizon) < np.inf:
                return [last_time - multiple * float(horizon) for multiple in multiples]
        raise InputError(
            Parameter("horizon", horizon), " must be a positive number, since the times are."
        )
    with suppress(ValueError, TypeError, OverflowError):
        if months := re.fullmatch(r"([1-9]\d*) ?([MQY])", str(horizon)):
            month_count = int(months[1]) * _MONTHS_BY_UNIT[months[2]]
            end = pd.Timestamp(last_time, unit="s")
            return [(end - pd.DateOffset(months=k * month_count)).timestamp() for k in multiples]
        has_unit = not (isinstance(horizon, Real) or str(horizon).isdecimal())
        if has_unit and (seconds := pd.Timedelta(horizon).total_seconds()) > 0:
            return [last_time - multiple * seconds for multiple in multiples]
    raise InputError(
        Parameter("horizon", horizon), " must be a positive duration, such as 10D, 12W or 3M."
    )


def _check_splits(masks: list[tuple[np.ndarray, np.ndarray]], horizon: Any, n_splits: int) -> None:
    options = (Parameter("horizon", horizon), " and ", Parameter("n_splits", n_splits))
    training_row_count = int(masks[0][0].sum())
    if training_row_count < MIN_TRAINING_ROW_COUNT:
        raise InputError(
            *options,
            f" leave {format_row_count(training_row_count)} before the first origin, and a fit "
            f"needs {MIN_TRAINING_ROW_COUNT}. Decrease one of them.",
        )
    if not all(is_test.any() for _, is_test in masks):
        raise InputError(*options, " give a split without rows. Increase the horizon.")


def _compute_period_means(
    fitted_model: Model,
    grid: PeriodGrid,
    times: np.ndarray,
    target: Target,
    y_preds: dict[str, np.ndarray],
) -> dict[str, list[float]]:
    """Return lists, since pandas compares the `attrs` of the frames that it combines."""
    y_true = target.values == target.class_count - 1 if target.class_count else target.values
    columns = {ACTUAL_LABEL: y_true} | {label: y_pred[:, -1] for label, y_pred in y_preds.items()}
    values = pd.DataFrame(columns).apply(fitted_model.invert_target_transform).assign(time=times)
    periods = grid.find_periods(times)
    sums = values.mul(target.weights, axis=0).groupby(periods).sum()
    means = sums.div(pd.Series(target.weights).groupby(periods).sum(), axis=0).dropna()
    return {str(label): column.tolist() for label, column in means.items()}
