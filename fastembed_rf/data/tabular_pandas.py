"""Reading the raw rows of a fastai `TabularPandas` (`to`), without importing fastai.

A `Learner` or its `DataLoaders` stands for the `TabularPandas` of its training and validation rows.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastembed_rf.common.messages import format_items

_KNOWN_PROC_NAMES = {"Categorify", "FillMissing", "Normalize", "Categorize", "RegressionSetup"}
_FASTAI_CONTAINER_NAMES = {"Tabular", "DataLoader", "DataLoaders", "Learner"}
# Inverting `Normalize` leaves a rounding error of at most this fraction of a number's magnitude. A
# column is rounded to fewer decimals if that moves no number further, nor by this many of the
# column's standard deviations.
MAX_ROUNDING_FRACTION = 1e-6
MAX_ROUNDING_STDS = 1e-4
MAX_DECIMAL_COUNT = 8


class TabularRows(NamedTuple):
    """The raw rows of a `TabularPandas`, with the training rows first."""

    X: pd.DataFrame
    y: pd.Series | None  # Classes are labels, not codes. None if there is not exactly one target.
    training_row_count: int


def is_fastai_data(source: Any) -> bool:
    """Whether `source` is a `TabularPandas`, a `Learner`, or one or several of fastai's loaders."""
    return not _FASTAI_CONTAINER_NAMES.isdisjoint(_list_fastai_class_names(source))


def _list_fastai_class_names(source: Any) -> list[str]:
    return [cls.__name__ for cls in type(source).__mro__ if cls.__module__.startswith("fastai.")]


def to_tabular_pandas(source: Any) -> Any:
    """Return the `TabularPandas` behind `source`. That of an exported learner has no rows."""
    class_names = _list_fastai_class_names(source)
    if "Tabular" in class_names:
        return source
    if "Learner" in class_names:
        return to_tabular_pandas(source.dls)
    if "DataLoader" in class_names:
        return to_tabular_pandas(source.dataset)
    if "DataLoaders" not in class_names:
        raise TypeError(
            "Expected a tabular Learner, its DataLoaders or its TabularPandas, not a "
            f"{type(source).__name__}."
        )
    parts = [to_tabular_pandas(loader) for loader in source.loaders[:2]]
    training = parts[0]
    parts = [part for part in parts if len(part.items)]
    if len(parts) < 2:
        return training
    joined = training.new(pd.concat([part.items for part in parts]), inplace=True)
    joined.split = len(training.items)
    if "raw_rows" in vars(training):
        joined.raw_rows = pd.concat([part.raw_rows for part in parts])
    return joined


def get_proc_attribute(to: Any, name: str, default: Any = None) -> Any:
    """Return the attribute `name` of the first proc that has it, such as `classes` or `means`."""
    return next((vars(proc)[name] for proc in to.procs.fs if name in vars(proc)), default)


def get_missing_indicators(to: Any) -> dict[Hashable, Hashable]:
    """Map each indicator column that `FillMissing` added to the column that it describes."""
    filled_columns = get_proc_attribute(to, "na_dict", {})
    return {f"{name}_na": name for name in filled_columns if f"{name}_na" in to.cat_names}


def list_categories(to: Any, name: Hashable) -> list[Any]:
    """Return the categories of column `name`, from code 1 on."""
    classes = get_proc_attribute(to, "classes", {})
    if name not in classes:
        raise ValueError(f"Column {name!r} has no categories: add Categorify to the procs.")
    categories = list(classes[name])[1:]
    is_float32 = all(
        isinstance(value, float | np.floating) and float(np.float32(value)) == value
        for value in categories
    )
    if is_float32:  # fastai casts floats to float32, in which 0.1 is 0.10000000149.
        return [
            value if value.is_integer() else float(str(np.float32(value))) for value in categories
        ]
    return categories


def decode_inputs(to: Any) -> pd.DataFrame:
    """Invert `Categorify` and `Normalize`. Filled numbers and their indicators remain."""
    columns: dict[Hashable, Any] = {
        name: pd.Categorical.from_codes(
            to.items[name].to_numpy(int) - 1, list_categories(to, name), ordered=True
        )
        for name in to.cat_names
    }
    means = get_proc_attribute(to, "means", {})
    standard_deviations = get_proc_attribute(to, "stds", {})
    for name in to.cont_names:
        columns[name] = to.items[name].to_numpy(float, na_value=np.nan)
        if name in means:
            mean = float(means[name])
            columns[name] = _invert_normalization(columns[name], mean, standard_deviations[name])
    return pd.DataFrame(columns, to.items.index)


def _invert_normalization(scores: np.ndarray, mean: float, deviation: float) -> np.ndarray:
    """Return the original numbers, so that integers such as ids are integers again."""
    numbers = scores * float(deviation) + mean
    tolerances = MAX_ROUNDING_FRACTION * (np.abs(numbers) + abs(mean))
    tolerances = tolerances.clip(max=MAX_ROUNDING_STDS * float(deviation))
    for decimal_count in range(MAX_DECIMAL_COUNT):
        rounded = numbers.round(decimal_count)
        if not (np.abs(rounded - numbers) > tolerances).any():
            return rounded
    return numbers


def decode_target(to: Any) -> pd.Series | None:
    """Return the one target of `to`, with classes as a categorical, or else None."""
    if len(to.y_names) != 1 or to.y_names[0] not in to.items.columns:
        return None
    y = to.items[to.y_names[0]]
    classes = get_proc_attribute(to, "vocab")
    if classes is None:
        return y
    return pd.Series(pd.Categorical.from_codes(y.to_numpy(), list(classes)), y.index, name=y.name)


def read_tabular_rows(source: Any) -> TabularRows:
    """Return the raw rows of `source`, with their missing values."""
    to = to_tabular_pandas(source)
    check_has_rows(to)
    if "raw_rows" in vars(to):  # `train_embeddings` built it from a frame.
        y_name = get_proc_attribute(to, "y_name")
        y = to.raw_rows.get(y_name)
        return TabularRows(to.raw_rows.drop(columns=y_name, errors="ignore"), y, to.split)
    check_procs(to)
    X = decode_inputs(to)
    for indicator, column in get_missing_indicators(to).items():
        X[column] = X[column].mask(np.asarray(X.pop(indicator), dtype=bool))
    return TabularRows(X, decode_target(to), to.split)


def check_has_rows(to: Any) -> None:
    if not len(to.items):
        raise ValueError(
            "The TabularPandas has no rows; that of an exported learner keeps none. Pass the rows "
            "as a frame, or the original TabularPandas."
        )


def check_procs(to: Any) -> None:
    """Raise if `to` has a proc whose effect on a raw frame is unknown."""
    custom_names = [
        type(proc).__name__
        for proc in to.procs.fs
        if not (
            type(proc).__module__.startswith("fastai.") and type(proc).__name__ in _KNOWN_PROC_NAMES
        )
        and not type(proc).__module__.startswith("fastembed_rf.")
    ]
    if custom_names:
        raise ValueError(
            f"The proc {format_items(custom_names)} cannot be reproduced on raw rows. Apply it to "
            "the frame beforehand, and use only Categorify, FillMissing and Normalize as procs."
        )


def select_training_rows(X: Any, y: Any) -> tuple[Any, Any]:
    """Return the raw training rows of fastai data, and `y` or else its own target.

    Other inputs are returned unchanged.
    """
    if not is_fastai_data(X):
        return X, y
    rows = read_tabular_rows(X)
    return rows.X.iloc[: rows.training_row_count], slice_training_target(
        X, rows.y if y is None else y
    )


def slice_training_target(source: Any, y: Any) -> Any:
    """Return the training rows' part of a `y` that also covers the validation rows."""
    to = to_tabular_pandas(source)
    if y is None or len(y) != len(to.items):
        return y
    return y.iloc[: to.split] if isinstance(y, pd.Series | pd.DataFrame) else y[: to.split]
