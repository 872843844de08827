"""The target with its weights and loss, and the other inputs that have one value per row."""

from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.utils.validation import column_or_1d

from fastembed_rf.common.errors import InputError, Parameter
from fastembed_rf.common.messages import format_items, format_row_count
from fastembed_rf.data.columns import require_columns
from fastembed_rf.data.formats import ColumnFormat, NumberFormat
from fastembed_rf.data.frames import to_frame, to_pandas_column
from fastembed_rf.data.parsing.dates import fit_date_format, has_date_values
from fastembed_rf.data.parsing.detection import detect_numeric_strings
from fastembed_rf.data.parsing.numbers import (
    has_numeric_values,
    infer_and_parse_numbers,
    parse_numbers,
)
from fastembed_rf.data.parsing.times import detect_time_format, parse_times
from fastembed_rf.data.vocabulary import UNKNOWN_CODE, Vocabulary
from fastembed_rf.losses.base import Loss, RegressionLoss, compute_standard_deviation
from fastembed_rf.losses.log_loss import LogLoss
from fastembed_rf.losses.squared_error import SquaredError

MAX_CLASS_COUNT = 1000  # Memory and time grow with the class count, in every leaf of every tree.
MAX_ENCODED_COLUMN_COUNT = 8  # More columns distinguish more classes, and slow every encoding.


class Target(NamedTuple):
    """Numeric targets or indices into `classes`, where -1 is a class that is not among them."""

    values: np.ndarray
    weights: np.ndarray
    loss: Loss = SquaredError()
    classes: np.ndarray | None = None  # Set by `build_class_target`, with the matching loss.
    has_frequency_weights: bool = False  # Weights then count events; otherwise their mean is 1.

    @property
    def class_count(self) -> int:
        """0 for regression."""
        return 0 if self.classes is None else len(self.classes)

    def take_rows(self, row_indices: np.ndarray) -> "Target":
        return self._replace(values=self.values[row_indices], weights=self.weights[row_indices])

    def append_rows(self, other: "Target") -> "Target":
        values = np.r_[self.values, other.values]
        return self._replace(values=values, weights=np.r_[self.weights, other.weights])

    def divide_values(self, factors: np.ndarray) -> "Target":
        """Return the ratios to positive `factors`, each weighted by its factor."""
        weights = self.weights * factors
        weights *= self.weights.mean() / weights.mean()
        return self._replace(values=self.values / factors, weights=weights)

    def count_class_rows(self) -> np.ndarray:
        return np.bincount(self.values[self.values >= 0], minlength=self.class_count)

    def compute_mean(self) -> float:
        return float(np.average(self.values, weights=self.weights))

    def compute_scale(self) -> float:
        """Return the weighted standard deviation, or 1 if it is zero."""
        return compute_standard_deviation(self.values, self.weights)

    def fit_constant(self) -> np.ndarray:
        """Return the best prediction without features, such as the mean or class proportions."""
        return self.loss.fit_constant(self.values, self.weights)

    def compute_residuals(self, y_pred: np.ndarray) -> np.ndarray:
        return self.loss.compute_residuals(self.values, y_pred)

    def compute_rmse(self, y_pred: np.ndarray) -> float:
        """Return the root mean squared error; for classes, the root of the Brier score."""
        if self.classes is None:
            squared_errors = (y_pred[:, 0] - self.values) ** 2
        else:
            true_class_probabilities = y_pred[np.arange(len(y_pred)), self.values]
            true_class_probabilities *= self.values >= 0
            squared_errors = ((y_pred**2).sum(1) - 2 * true_class_probabilities + 1).clip(0)
        return float(np.sqrt(np.average(squared_errors, weights=self.weights)))

    def compute_mean_loss(self, y_pred: np.ndarray) -> float:
        """Return a regression's weighted mean loss, in the units of `values`."""
        assert isinstance(self.loss, RegressionLoss)
        return self.loss.compute_mean_loss(self.values, y_pred, self.weights)

    def compute_error(self, y_pred: np.ndarray) -> float:
        """Return the root of the mean loss; for classes, that of the Brier score."""
        if self.loss.metric_name is None:
            return self.compute_rmse(y_pred)
        return max(self.compute_mean_loss(y_pred), 0) ** 0.5

    def encode_values(
        self, values: np.ndarray | None = None, max_column_count: int = MAX_ENCODED_COLUMN_COUNT
    ) -> np.ndarray:
        """Return the target as standardized columns, or other `values` on the target's scale."""
        columns = self.loss.encode_target(self.values, max_column_count)
        center = np.average(columns, axis=0, weights=self.weights)
        variance = np.average(((columns - center) ** 2).mean(1), weights=self.weights)
        if values is not None:
            columns = self.loss.encode_target(values, max_column_count)
        return (columns - center) / (np.sqrt(variance) or 1.0)


def build_class_target(
    class_indices: np.ndarray, weights: np.ndarray, classes: np.ndarray
) -> Target:
    return Target(class_indices, weights, LogLoss(len(classes)), classes)


def read_row_values(values: Any, row_count: int, parameter_name: str) -> pd.Series:
    """Return one value per row. Values and rows are paired by position, not by index label."""
    values = to_pandas_column(values)
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = to_pandas_column(values.iloc[:, 0])
    elif isinstance(values, pd.Categorical | pd.Index):
        values = pd.Series(values)
    elif not isinstance(values, pd.Series):
        is_flat_list = isinstance(values, list) and np.asarray(values, object).ndim == 1
        values = pd.Series(values if is_flat_list else column_or_1d(values, warn=True))
    if len(values) != row_count:
        raise ValueError(
            f"X has {format_row_count(row_count)} but {parameter_name} has {len(values):,}: "
            "pass one per row."
        )
    name = parameter_name if values.name is None else values.name
    return values.reset_index(drop=True).rename(name)


def read_target(
    y: Any,
    row_count: int,
    classify: bool | None,
    log_target: bool = False,
    sample_weight: Any = None,
) -> Target:
    """Validate and parse `y`. With `classify=None`, any non-numeric target is read as classes."""
    if y is None:
        raise ValueError("Fitting requires y to be passed, but the target y is None.")
    series = read_row_values(y, row_count, "y")
    weights = read_weights(sample_weight, row_count)
    if classify is None:
        classify = not has_numeric_values(series) or pd.api.types.infer_dtype(series) == "boolean"
    values = series if classify else infer_and_parse_numbers(series, series.name, "The target")
    missing_count = int(pd.isna(values).sum())
    if missing_count:
        raise ValueError(
            f"The target {series.name!r} is missing (NaN) in {format_row_count(missing_count)}, "
            f"first at position {np.argmax(pd.isna(values))}. Drop those rows."
        )
    if classify:
        class_indices, classes = _encode_classes(series)
        return build_class_target(class_indices, weights, classes)
    if not log_target:
        return Target(np.asarray(values), weights)
    non_positive_count = int((values <= 0).sum())
    if non_positive_count:
        raise InputError(
            f"The target {series.name!r} is zero or negative in "
            f"{format_row_count(non_positive_count)}, so it has no logarithm. "
            "For counts or amounts with zeros, use ",
            Parameter("loss", "poisson"),
            " instead of ",
            Parameter("log_target"),
            ".",
        )
    return Target(np.log(values), weights)


def read_matching_target(
    y: Any, row_count: int, fitted: Target, log_target: bool, sample_weight: Any
) -> Target:
    """Read `y` with the loss and the classes of `fitted`. Another class is -1."""
    target = read_target(y, row_count, fitted.classes is not None, log_target, sample_weight)
    if fitted.classes is None or target.classes is None:
        return target._replace(loss=fitted.loss)
    vocabulary = Vocabulary(fitted.classes)
    class_indices = np.array([vocabulary.encode_value(label) - 1 for label in target.classes])
    return build_class_target(class_indices[target.values], target.weights, fitted.classes)


def split_targets(y: Any) -> dict[Hashable, Any] | None:
    """Return each column of a `y` that has several, by its name or index. Otherwise None."""
    y = to_pandas_column(y.toarray() if issparse(y) else y)
    if isinstance(y, pd.DataFrame):
        return dict(to_frame(y).items()) if y.shape[1] > 1 else None
    if y is None or isinstance(y, pd.Series):
        return None
    values = y if isinstance(y, np.ndarray) else np.asarray(y, object)
    if values.ndim != 2 or values.shape[1] < 2:
        return None
    return dict(pd.DataFrame(values).infer_objects().items())


def _encode_classes(series: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's class index, and the sorted classes."""
    class_count = series.nunique()
    if has_numeric_values(series):
        numbers = infer_and_parse_numbers(series, series.name, "The target")
        if (numbers != numbers.round()).any() and class_count > min(20, len(series) / 2):
            raise ValueError(
                f"Unknown label type: the target {series.name!r} is continuous. "
                "Use regression, or discretize it into classes."
            )
    if class_count > MAX_CLASS_COUNT:
        raise ValueError(
            f"The target {series.name!r} has {class_count:,} classes, and the limit is "
            f"{MAX_CLASS_COUNT:,}. Merge the rare ones, or use regression if they are numbers."
        )
    if isinstance(series.dtype, pd.CategoricalDtype):
        series = series.astype(series.cat.categories.dtype)
    series = series.infer_objects()
    if series.dtype == object and pd.api.types.infer_dtype(series).startswith("mixed"):
        vocabulary = Vocabulary.fit(series)  # 0 and "0" are one class, as they are one category.
        class_indices = vocabulary.encode_values(series).astype(np.intp) - 1
        return class_indices, np.asarray(vocabulary.to_index())
    class_indices, classes = pd.factorize(series, sort=True)
    return class_indices, np.asarray(classes)


def read_weights(sample_weight: Any, row_count: int) -> np.ndarray:
    """Validate `sample_weight`, and return one float64 per row."""
    if sample_weight is None:
        return np.ones(row_count)
    if np.asarray(sample_weight).ndim == 0:
        sample_weight = np.full(row_count, sample_weight)
    series = read_row_values(sample_weight, row_count, "sample_weight")
    weights = parse_numbers(series, "sample_weight")
    if not (weights >= 0).all() or not weights.any():
        raise ValueError(
            "sample_weight must have no missing value or negative weight, and not be all zero."
        )
    return weights


def compute_class_weights(target: Target, class_weight: Any) -> np.ndarray:
    """Return the factor for each class's weights."""
    assert target.classes is not None
    if isinstance(class_weight, str) and class_weight == "balanced":
        return 1 / np.bincount(target.values, target.weights).clip(1e-300)
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            f"class_weight must be 'balanced' or a dict by class, not {class_weight!r}."
        )
    factors = np.ones(target.class_count)
    vocabulary = Vocabulary(target.classes)
    named_codes = set(map(vocabulary.encode_value, class_weight))
    for label, factor in class_weight.items():
        code = vocabulary.encode_value(label)
        if code == UNKNOWN_CODE and named_codes.issuperset(range(1, len(vocabulary))):
            continue  # As in scikit-learn, since a fold can lack a class.
        if code == UNKNOWN_CODE:
            raise ValueError(
                f"class_weight names {label!r}, which is not among the classes "
                f"{format_items(target.classes)}. Correct or drop it."
            )
        if not (isinstance(factor, Real) and 0 <= float(factor) < np.inf):
            raise ValueError(
                f"class_weight gives {label!r} {factor!r}: use a finite, non-negative number."
            )
        factors[code - 1] = factor
    return factors


def check_no_target_leak(frame: pd.DataFrame, y: Any) -> None:
    """Raise if the target, or an exact copy of it, is among the columns."""
    series = read_row_values(y, len(frame), "y")
    if series.nunique() < 2:
        return
    for rows in (slice(16), slice(None)):  # The first rows eliminate nearly every column.
        vocabulary = Vocabulary.fit(series.iloc[rows])
        target_codes = vocabulary.encode_values(series.iloc[rows])
        is_equal = [
            np.array_equal(vocabulary.encode_values(values), target_codes)
            for _, values in frame.iloc[rows].items()
        ]
        if not any(is_equal):
            return
        frame = frame.loc[:, is_equal]
    raise ValueError(
        f"Column {frame.columns[0]!r} is the target, or an exact copy of it. "
        "Drop it from the inputs."
    )


def read_times(
    frame: pd.DataFrame, time_col: Any, dayfirst: bool | None, date_format: str | None = None
) -> np.ndarray:
    """Return numbers that order the rows. `time_col` is a column name, or one value per row."""
    return read_formatted_times(frame, time_col, dayfirst, date_format)[0]


def read_formatted_times(
    frame: pd.DataFrame, time_col: Any, dayfirst: bool | None, date_format: str | None
) -> tuple[np.ndarray, ColumnFormat]:
    """Like `read_times`, with the format in which they were read."""
    if isinstance(time_col, Hashable):
        require_columns(frame, [time_col], "named as ", Parameter("time_col"))
        values = to_pandas_column(frame[time_col])
    else:
        values = read_row_values(time_col, len(frame), "time_col")
    name = values.name
    if time_format := detect_time_format(values, name, date_format):
        return parse_times(values, name, time_format), time_format
    is_numeric = has_numeric_values(values) or detect_numeric_strings(values)
    if is_numeric and not (date_format or has_date_values(values)):
        return infer_and_parse_numbers(values, name), NumberFormat()
    fitted_format, dates = fit_date_format(values, name, dayfirst, date_format)
    return np.where(np.isnat(dates), np.nan, dates.astype(np.int64)), fitted_format
