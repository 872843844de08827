"""Reading the validation rows that a user passes to `fit`."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastembed_rf.common.messages import format_first_value
from fastembed_rf.data.dataset import TrainingData, ValidationRows
from fastembed_rf.data.target import read_matching_target, read_row_values, split_targets


class ValidationInput(NamedTuple):
    X: Any
    y_columns: Sequence[Any]  # in the order of the training targets
    sample_weight: Any


def match_target_columns(y: Any, names: Sequence[Hashable], parameter_name: str) -> list[Any]:
    """Return the columns of `y` for several targets: by name if it has them, or by position."""
    columns: Mapping[Hashable, Any] = split_targets(y) or {}
    if all(name in columns for name in names):
        return [columns[name] for name in names]
    is_unnamed = any(list(keys) == list(range(len(names))) for keys in (columns, names))
    if len(columns) != len(names) or not is_unnamed:
        raise ValueError(f"{parameter_name} must have a column for each target: {list(names)}.")
    return list(columns.values())


def read_validation_rows(
    validation: ValidationInput,
    target_index: int,
    data: TrainingData,
    log_target: bool,
    class_weights: np.ndarray | None,
) -> ValidationRows:
    """Return the rows of positive weight, with the schema, the loss and the classes of `data`."""
    frame = data.schema.align_frame(validation.X)
    if not len(frame):
        raise ValueError("X_val has no rows. Pass at least one, or omit it.")
    y = read_row_values(validation.y_columns[target_index], len(frame), "y_val")
    target = read_matching_target(y, len(frame), data.target, log_target, validation.sample_weight)
    is_used = target.weights > 0
    if target.class_count and (is_unknown := is_used & (target.values < 0)).any():
        raise ValueError(
            f"y_val has the class {format_first_value(y, is_unknown)}, which no training row has. "
            "Drop its rows, or add some to the training rows."
        )
    frame = frame[is_used]
    target = target.take_rows(is_used)
    target.loss.validate_target(target.values, f"{y.name} (validation)")
    weights = target.weights * (1 if class_weights is None else class_weights[target.values])
    weighted = target._replace(weights=weights * (data.target.weights.mean() / weights.mean()))
    return ValidationRows(frame, weighted, target, data.schema.transform_frame(frame))
