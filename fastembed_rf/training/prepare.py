"""From the user's rows to the `TrainingData` that every fit starts with."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from fastembed_rf.common.messages import format_items
from fastembed_rf.crossfit.folds import assign_folds
from fastembed_rf.data.columns import check_frame_size
from fastembed_rf.data.dataset import Observations, TrainingData
from fastembed_rf.data.formats import DateFormat, TimeFormat
from fastembed_rf.data.parsing.numbers import infer_and_parse_numbers
from fastembed_rf.data.placeholders import check_no_placeholder
from fastembed_rf.data.schema import Schema
from fastembed_rf.data.target import (
    Target,
    build_class_target,
    check_no_target_leak,
    compute_class_weights,
    read_row_values,
    read_target,
    read_times,
)
from fastembed_rf.features.column_types import fit_schema
from fastembed_rf.losses.base import Loss
from fastembed_rf.training.group_ids import combine_ids, read_group_ids
from fastembed_rf.training.repeats import resolve_repeats
from fastembed_rf.training.validation_rows import ValidationInput, read_validation_rows

MAX_UNCHECKED_CLASS_COUNT = 20  # Above this, a class needs two rows on average.


def prepare_training_data(frame: pd.DataFrame, y: Any, **options: Any) -> TrainingData:
    """Call `prepare_datasets` for one target."""
    return prepare_datasets(frame, [y], **options)[0]


def prepare_datasets(
    frame: pd.DataFrame,
    y_columns: Sequence[Any],
    *,
    classify: bool | None,
    seed: int,
    has_column_names: bool = True,
    log_target: bool = False,
    loss: Loss | None = None,
    sample_weight: Any = None,
    class_weight: Any = None,
    groups: Any = None,
    time_col: Any = None,
    cat_names: Iterable[Hashable] | None = None,
    cont_names: Iterable[Hashable] | None = None,
    dayfirst: bool | None = None,
    decimal: str | None = None,
    date_format: Mapping[Hashable, str] | None = None,
    integers_as_categories: bool = True,
    schema: Schema | None = None,
    validation: ValidationInput | None = None,
    n_jobs: int | None = 1,
) -> list[TrainingData]:
    """Read the targets, fit any `schema` not given, and assign the folds, which they all share.

    Rows of weight zero are omitted. `has_column_names` is false if `frame` was an array, whose
    columns match by index. `loss` is for regression, whose default is the squared error.
    """
    check_frame_size(frame)
    targets = []
    for y in y_columns:
        target = read_target(y, len(frame), classify, log_target, sample_weight)
        name = read_row_values(y, len(frame), "y").name
        if has_column_names:
            check_no_target_leak(frame, y)
        if not target.class_count:
            _check_numeric_targets(frame, y, target.weights > 0)
            target = target._replace(loss=loss or target.loss)
            target.loss.validate_target(target.values[target.weights > 0], name)
        if target.class_count > max(
            MAX_UNCHECKED_CLASS_COUNT, target.weights.sum() / 2, len(frame) / 2
        ):
            raise ValueError(
                f"The target {name!r} has {target.class_count:,} classes in {len(frame):,} rows, "
                f"such as {format_items(np.asarray(target.classes), 2)}, so few could be learned. "
                "If they are amounts, remove their units and use regression."
            )
        if len(y_columns) > 1 and target.class_count > 2:
            raise ValueError(
                f"The target {name!r} has {target.class_count} classes, but each of several "
                "targets may have only two. Fit a separate model for it."
            )
        targets.append(target)
    class_weights = [
        None if class_weight is None else compute_class_weights(target, class_weight)
        for target in targets
    ]
    group_ids = None if groups is None else read_group_ids(groups, len(frame))
    observations = _find_observations(frame, targets, class_weights, group_ids, seed)

    row_indices = observations.row_indices
    if not np.array_equal(row_indices, np.arange(len(frame))):
        if not isinstance(time_col, Hashable):
            time_col = read_row_values(time_col, len(frame), "time_col").iloc[row_indices]
        frame = frame.iloc[row_indices]
    declared = (date_format or {}).get(time_col) if isinstance(time_col, Hashable) else None
    times = None if time_col is None else read_times(frame, time_col, dayfirst, declared)
    schema = schema or fit_schema(
        frame,
        cat_names,
        cont_names,
        dayfirst,
        has_column_names,
        integers_as_categories,
        decimal,
        date_format,
        n_jobs,
    )
    source = schema.build_source(frame)
    table = schema.transform_source(source, n_jobs)
    folds = assign_folds(observations.group_ids, seed, times)
    datasets = []
    for index, (target, factors) in enumerate(zip(targets, class_weights, strict=True)):
        selected = _select_targets(target, observations, factors)
        data = TrainingData(
            schema, table, selected, folds, seed, source, observations, n_jobs=n_jobs
        )
        if selected.class_count < target.class_count:
            data = data._replace(all_classes=target.classes)
        if validation:
            if factors is not None:  # Only the classes that remain have an index.
                factors = factors[np.unique(target.values[row_indices])]
            rows = read_validation_rows(validation, index, data, log_target, factors)
            data = data._replace(validation=rows)
        datasets.append(data)
    return datasets


def derive_parsing_parameters(schema: Schema) -> dict[str, Any]:
    """Return the parameters with which a subset of the rows is parsed like the whole table."""
    date_formats: dict[Hashable, str] = {}
    for column, column_format in schema.formats.items():
        if isinstance(column_format, DateFormat):
            date_formats[column] = column_format.pattern or column_format.order or "%Y-%m-%d"
        elif isinstance(column_format, TimeFormat):
            date_formats[column] = "%M:%S" if column_format.is_duration else "%H:%M"
    column_kinds = schema.describe_column_kinds()
    return {
        "date_format": date_formats or None,
        "cat_names": [column for column, kind in column_kinds.items() if kind == "category"],
    }


def _check_numeric_targets(frame: pd.DataFrame, y: Any, is_used: np.ndarray) -> None:
    series = read_row_values(y, len(frame), "y")
    values = infer_and_parse_numbers(series, series.name, "The target")
    check_no_placeholder(pd.Series(values, frame.index, name=series.name)[is_used])


def _find_observations(
    frame: pd.DataFrame,
    targets: list[Target],
    class_weights: list[np.ndarray | None],
    group_ids: np.ndarray | None,
    seed: int,
) -> Observations:
    """Resolve the repeats among the rows of positive weight. Other rows get observation -1."""
    target = targets[0]
    is_used = target.weights > 0
    for each, factors in zip(targets, class_weights, strict=True):
        if factors is not None:
            is_used &= factors[each.values] > 0
    if len(targets) > 1:  # Two rows repeat only if all their targets are equal.
        ids = reduce(combine_ids, (pd.factorize(each.values)[0] for each in targets))
        target = target._replace(values=ids)
    if is_used.all():
        return resolve_repeats(frame, target, group_ids, seed)
    if not is_used.any():
        raise ValueError("class_weight leaves every row with zero weight. Use a positive weight.")
    used_indices = np.flatnonzero(is_used)
    used_group_ids = None if group_ids is None else group_ids[used_indices]
    used_target = target.take_rows(used_indices)
    observations = resolve_repeats(frame[is_used], used_target, used_group_ids, seed)
    observation_indices = np.full(len(frame), -1)
    observation_indices[used_indices] = observations.observation_indices
    return observations._replace(
        row_indices=used_indices[observations.row_indices], observation_indices=observation_indices
    )


def _select_targets(
    target: Target, observations: Observations, class_weights: np.ndarray | None
) -> Target:
    """Return the observations' targets and weights, without the classes that have none."""
    values = target.values[observations.row_indices]
    weights = observations.weights
    if class_weights is not None:
        weights = weights * class_weights[values]
    mean_weight = observations.weights.mean() if observations.has_frequency_weights else 1.0
    weights = weights * (mean_weight / weights.mean())
    if target.classes is None or np.bincount(values, minlength=target.class_count).all():
        target = target._replace(values=values, weights=weights)
    else:
        class_indices, values = np.unique(values, return_inverse=True)
        target = build_class_target(values, weights, target.classes[class_indices])
    return target._replace(has_frequency_weights=observations.has_frequency_weights)
