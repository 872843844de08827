"""Fitting and scoring a forest on a numeric frame."""

import inspect
from typing import Any, Protocol, Unpack

import numpy as np
import pandas as pd

from fastembed_rf.common.hints import (
    Column,
    ForestOptions,
    Frame,
    MaxFeatures,
    NamedFrame,
    TreeOptions,
)
from fastembed_rf.common.matrix import GroupedMatrix
from fastembed_rf.common.messages import format_items
from fastembed_rf.crossfit.forests import create_forest
from fastembed_rf.data.columns import require_columns
from fastembed_rf.data.frames import has_column_names, to_frame, to_pandas_column
from fastembed_rf.data.parsing.detection import detect_numeric_strings
from fastembed_rf.data.parsing.numbers import has_numeric_values, infer_and_parse_numbers
from fastembed_rf.data.tabular_pandas import (
    check_has_rows,
    decode_target,
    is_fastai_data,
    slice_training_target,
    to_tabular_pandas,
)
from fastembed_rf.data.target import check_no_target_leak, read_row_values, read_target
from fastembed_rf.estimators.base import EmbeddingForest
from fastembed_rf.trees.random_forest import FastRandomForestRegressor


class Predictor(Protocol):
    """Any fitted model."""

    def predict(self, X: Any, /) -> Any: ...


class HasImportances(Protocol):
    """A fitted forest from any library."""

    @property
    def feature_importances_(self) -> Any: ...


def _to_numeric_frame(xs: Any, feature_names: Any = None) -> Any:
    """Convert a named table to float32 columns with string names, ordered as `feature_names`."""
    if not has_column_names(xs):
        return xs
    frame = to_frame(to_frame(xs).rename(columns=str))  # The outer call rejects duplicate names.
    if feature_names is not None:
        require_columns(frame, feature_names, "which the forest was fitted on")
        frame = frame[list(feature_names)]
    columns = {name: to_pandas_column(values) for name, values in frame.items()}
    non_numeric_names = [
        name
        for name, values in columns.items()
        if not (has_numeric_values(values) or detect_numeric_strings(values))
    ]
    if non_numeric_names:
        raise ValueError(
            f"Column {format_items(non_numeric_names)} holds categories or dates, and a forest "
            "needs numbers. Use embed_features or add_datepart first, or EmbeddingForestRegressor "
            "on the raw frame."
        )
    matrix = np.empty(frame.shape, np.float32, order="F")
    for index, (name, values) in enumerate(columns.items()):
        matrix[:, index] = infer_and_parse_numbers(values, name)
    return pd.DataFrame(matrix, columns=frame.columns, copy=False)


def _read_encoded_rows(source: Any, y: Any, is_training: bool) -> tuple[pd.DataFrame, Any]:
    """Return the processed columns of fastai data, and `y` or else its own target."""
    to = to_tabular_pandas(source)
    check_has_rows(to)
    y = decode_target(to) if y is None else y
    if is_training:
        return to.xs.iloc[: to.split], slice_training_target(to, y)
    return to.xs, y


def _has_class_labels(y: pd.Series) -> bool:
    if isinstance(y.dtype, pd.CategoricalDtype) or pd.api.types.infer_dtype(y) == "boolean":
        return True
    return not (has_numeric_values(y) or detect_numeric_strings(y))


def rf(
    xs: Frame | GroupedMatrix,
    y: Column | None = None,
    n_estimators: int = 40,
    max_samples: float | None = 200_000,
    max_features: MaxFeatures = 0.5,
    min_samples_leaf: int = 5,
    **options: Unpack[TreeOptions],
) -> Any:
    """Fit a forest with the blog post's hyperparameters and an out-of-bag score.

    Parameters
    ----------
    xs : DataFrame, array, GroupedMatrix or TabularPandas
        Numeric columns. A `TabularPandas` supplies its processed training rows, `train.xs`.
    y : array-like of shape (n_samples,), default None
        The target, which a `TabularPandas` supplies by default. Numbers select regression; text,
        categoricals and booleans select classification.
    n_estimators : int, default 40
        The number of trees.
    max_samples : int or float, default 200000
        The bootstrap sample size, as a count or a fraction. It is capped at the number of rows.
    max_features : int, float, "sqrt" or "log2", default 0.5
        The number or fraction of columns that each split considers.
    min_samples_leaf : int, default 5
        The minimum number of rows in a leaf.
    **options : dict
        Other parameters of `FastRandomForestRegressor`. Here `n_jobs` defaults to -1 and
        `oob_score` to True.

    Returns
    -------
    FastRandomForestRegressor or FastRandomForestClassifier
        The fitted forest.

    Examples
    --------
    >>> xs = pd.DataFrame({"age": np.arange(200) % 10})
    >>> y = 100 - 3 * xs["age"]
    >>> m_rmse(rf(xs, y, random_state=0), xs, y)
    0.0
    """
    if is_fastai_data(xs):
        xs, y = _read_encoded_rows(xs, y, is_training=True)
    row_count = xs.shape[0] if isinstance(xs, GroupedMatrix) else len(to_frame(xs))
    classify = y is not None and _has_class_labels(read_row_values(y, row_count, "y"))
    target = read_target(y, row_count, classify)
    if has_column_names(xs):
        check_no_target_leak(to_frame(xs), y)
    bootstrap = options.get("bootstrap", True)
    if isinstance(max_samples, int):
        max_samples = min(max_samples, row_count) if bootstrap else None
    defaults: TreeOptions = {"n_jobs": -1, "oob_score": bootstrap}
    forest = create_forest(
        target,
        n_estimators=n_estimators,
        max_samples=max_samples,
        max_features=max_features,
        min_samples_leaf=min_samples_leaf,
        **(defaults | options),
    )
    y = target.values if target.classes is None else target.classes[target.values]
    return forest.fit(_to_numeric_frame(xs), y)


def _to_flat_array(values: Any) -> np.ndarray:
    if hasattr(values, "detach"):  # A torch tensor.
        values = values.detach().cpu()
    return np.asarray(values, dtype=float).ravel()


def r_mse(pred: Column, y: Column) -> float:
    """Compute the root mean squared error.

    Parameters
    ----------
    pred : array, Series or tensor
        The predictions.
    y : array, Series or tensor
        The targets, paired with them by position.

    Returns
    -------
    float
        The error, rounded to six decimals as in the blog post, or to six significant digits if it
        is below 0.001.

    Examples
    --------
    >>> r_mse([1, 2], [[4], [6]])
    3.535534
    """
    y_pred = _to_flat_array(pred)
    y_true = _to_flat_array(y)
    if len(y_pred) != len(y_true):
        raise ValueError(f"There are {len(y_pred):,} predictions for {len(y_true):,} targets.")
    error = float(np.sqrt(np.mean((y_pred - y_true) ** 2)))
    return round(error, 6) if error >= 1e-3 else float(f"{error:.6g}")


def m_rmse(m: Predictor, xs: Frame | GroupedMatrix, y: Column | None = None) -> float:
    """Compute the root mean squared error of a model's predictions.

    Parameters
    ----------
    m : estimator
        Any fitted model with a `predict` method.
    xs : DataFrame, array, GroupedMatrix or TabularPandas
        The rows to predict. For a `FastRandomForestRegressor`, columns are matched by name.
    y : array-like of shape (n_samples,), default None
        Their targets, which a `TabularPandas` such as ``to.valid`` supplies by default.

    Returns
    -------
    float
        The error, rounded as by `r_mse`.
    """
    if is_fastai_data(xs):
        encoded_xs, y = _read_encoded_rows(xs, y, is_training=False)
        xs = xs if isinstance(m, EmbeddingForest) else encoded_xs
    if y is None:
        raise ValueError("y is None, but the targets of the rows of xs are required.")
    if isinstance(m, FastRandomForestRegressor):
        xs = _to_numeric_frame(xs, getattr(m, "feature_names_in_", None))
    return r_mse(m.predict(xs), y)


def get_oob(
    df: Frame | GroupedMatrix,
    y: Column | None = None,
    *,
    n_estimators: int = 40,
    **options: Unpack[ForestOptions],
) -> float:
    """Score a set of columns by the out-of-bag R² of a small forest.

    Parameters
    ----------
    df : DataFrame, array, GroupedMatrix or TabularPandas
        Numeric columns.
    y : array-like of shape (n_samples,), default None
        The target. By default it is that of the `TabularPandas`, or else the caller's variable
        `y`, as in the blog post.
    n_estimators : int, default 40
        The number of trees.
    **options : dict
        Other parameters of `rf`. Here `max_samples` defaults to 50,000 and `min_samples_leaf`
        to 15.

    Returns
    -------
    float
        The out-of-bag R², or the accuracy for classes.
    """
    if y is None and not is_fastai_data(df):
        caller = inspect.stack(0)[1].frame
        y = caller.f_locals.get("y", caller.f_globals.get("y"))
        has_indexes = isinstance(y, pd.Series) and isinstance(df, pd.DataFrame)
        if y is None or (has_indexes and not y.index.equals(df.index)):  # type: ignore[union-attr]
            raise ValueError("The caller has no variable `y` for these rows: call get_oob(df, y).")
    defaults: dict[str, Any] = {"max_samples": 50_000, "min_samples_leaf": 15}
    return float(rf(df, y, n_estimators, **{**defaults, **options}).oob_score_)


def rf_feat_importance(m: HasImportances, df: NamedFrame) -> pd.DataFrame:
    """List a forest's columns by their importance.

    Parameters
    ----------
    m : estimator
        A fitted forest from any library.
    df : DataFrame or other table
        A frame with the columns that it was fitted on.

    Returns
    -------
    DataFrame
        The names as `cols` and the importances as `imp`, largest first.
    """
    names = list(to_tabular_pandas(df).x_names if is_fastai_data(df) else to_frame(df).columns)
    fitted_names = getattr(m, "feature_names_in_", None)
    if fitted_names is not None:
        names_by_string = {str(name): name for name in names}
        names = [names_by_string.get(name, name) for name in fitted_names]
    importances = pd.DataFrame({"cols": names, "imp": m.feature_importances_})
    return importances.sort_values("imp", ascending=False, kind="stable")
