"""The explanations that return a DataFrame."""

from collections.abc import Hashable
from functools import partial

import numpy as np
import pandas as pd

from fastembed_rf.common.docstrings import expand_docstring
from fastembed_rf.common.hints import Column, Frame
from fastembed_rf.common.messages import format_items
from fastembed_rf.common.parallel import map_threads
from fastembed_rf.data.columns import make_unique_name, require_columns
from fastembed_rf.data.formats import DateFormat, NumberFormat
from fastembed_rf.data.frames import to_pandas_column
from fastembed_rf.data.parsing.dates import parse_dates
from fastembed_rf.data.parsing.numbers import parse_numbers
from fastembed_rf.data.schema import Schema, Table
from fastembed_rf.data.target import Target
from fastembed_rf.data.vocabulary import Vocabulary
from fastembed_rf.estimators.embedding_forest import EmbeddingForest
from fastembed_rf.explain.arguments import (
    concatenate_targets,
    get_column_embedding,
    get_fitted_model,
    get_output_index,
    get_shared_model,
    sample_test_rows,
    select_sample_indices,
)
from fastembed_rf.features.numeric import NumericFeature
from fastembed_rf.features.text import TextFeature
from fastembed_rf.model.contributions import (
    compute_contributions,
    convert_to_target_units,
    sum_by_column,
)
from fastembed_rf.model.evaluation import read_test_target
from fastembed_rf.model.novelty import NOVELTY_LABELS, compute_novelty_codes

# Each column costs one prediction of this many rows. Fewer rows give a noisier importance.
PERMUTATION_ROW_COUNT = 5000


@expand_docstring
def forest_inputs(model: EmbeddingForest, X: Frame) -> pd.DataFrame:
    """Build the input matrix of `model.forest_`, for tools that inspect trees.

    Parameters
    ----------
    {model}
    {rows}

    Returns
    -------
    DataFrame
        Float32 columns with the forest's feature names.
    """
    fitted_model = get_fitted_model(model)
    frame = fitted_model.schema.align_frame(X)
    matrix = fitted_model.map_rows(fitted_model.tree_encoder.build_matrix, frame, model.n_jobs)
    return pd.DataFrame(matrix, frame.index, model.forest_.feature_names_in_, copy=False)


@concatenate_targets("columns")
@expand_docstring
def importance(
    model: EmbeddingForest,
    X: Frame | None = None,
    y: Column | None = None,
    most_rows: int = PERMUTATION_ROW_COUNT,
) -> pd.DataFrame:
    """Rank the input columns by how much the model relies on them.

    Parameters
    ----------
    {model}
    {optional_test_rows}
    most_rows : int, default 5000
        The maximum number of those rows to sample.

    Returns
    -------
    DataFrame
        A row for each column, largest first. `impurity` is its fraction of the main forest's
        impurity decrease. With `X` and `y`, `permutation` is the relative increase in the whole
        model's error when the column is shuffled.
    """
    fitted_model = get_fitted_model(model)
    impurity = sum_by_column(fitted_model, model.forest_.feature_importances_)
    columns = pd.Index(fitted_model.schema.columns, tupleize_cols=False)
    importances = pd.DataFrame({"impurity": impurity}, columns)
    if X is not None:
        frame, y_sample = sample_test_rows(fitted_model, X, y, most_rows)
        target = read_test_target(fitted_model, y_sample, len(frame))
        importances["permutation"] = compute_permutation_importances(model, frame, target)
    return importances.sort_values(importances.columns[-1], ascending=False, kind="stable")


def compute_permutation_importances(
    model: EmbeddingForest, frame: pd.DataFrame, target: Target, y_pred: np.ndarray | None = None
) -> list[float]:
    """Return each column's relative increase in error. `y_pred` is the prediction of `frame`."""
    fitted_model = get_fitted_model(model)
    schema = fitted_model.schema
    table = schema.transform_frame(frame)
    baseline_error = target.compute_error(fitted_model.predict(table) if y_pred is None else y_pred)
    permutation = np.random.default_rng(0).permutation(len(frame))

    def compute_error_increase(column: Hashable) -> float:
        if column not in schema.used_columns:
            return 0.0
        permuted = _replace_column(schema, frame, table, column, frame[column].iloc[permutation])
        error = target.compute_error(fitted_model.predict(permuted))
        return (error - baseline_error) / (baseline_error or 1.0)

    return map_threads(compute_error_increase, schema.columns, model.n_jobs)


def _replace_column(
    schema: Schema, frame: pd.DataFrame, table: Table, column: Hashable, values: pd.Series
) -> Table:
    """Return a copy of `table`, the transform of `frame`, with `values` in `column`."""
    modified_frame = frame.copy(deep=False)
    modified_frame[column] = values.set_axis(frame.index)
    return schema.retransform_column(modified_frame, table, column)


@concatenate_targets("index")
@expand_docstring
def neighbours(
    model: EmbeddingForest, column: Hashable, category: Hashable, n: int = 10
) -> pd.DataFrame:
    """Find the categories whose rows are most similar to one category's rows.

    Rows are compared both in the target and in the other columns.

    Parameters
    ----------
    {model}
    column : column name
        A categorical column.
    category : scalar
        One of its values. If the column has a text feature, this can also be an unseen string.
    n : int, default 10
        The number of neighbours.

    Returns
    -------
    DataFrame
        The nearest categories, with their `distance` and their number of training `rows`.
    """
    fitted_model = get_fitted_model(model)
    text_features = fitted_model.schema.get_features(TextFeature)
    use_ngrams = any(feature.column == column for feature in text_features)
    nearest = get_column_embedding(fitted_model, column).find_neighbours(category, n, use_ngrams)
    return nearest.rename_axis(index=[column])


@concatenate_targets("columns")
@expand_docstring
def contributions(model: EmbeddingForest, X: Frame, label: Hashable = None) -> pd.DataFrame:
    """Split each prediction into a baseline and a term for each input column.

    The terms are a fast approximation of the whole model's Shapley values. With `log_target` they
    are computed on the log scale, and then scaled by a common factor into the target's units.

    Parameters
    ----------
    {model}
    {rows}
    label : class label, default None
        For a classifier, the class whose probability is split. By default it is each row's
        predicted class.

    Returns
    -------
    DataFrame
        The column `baseline` and one for each input column. Each row sums to its prediction.
    """
    fitted_model = get_fitted_model(model)
    frame = fitted_model.schema.align_frame(X)
    output_index = None if label is None else get_output_index(fitted_model, label)
    compute_terms = partial(compute_contributions, fitted_model, output_index=output_index)
    terms = fitted_model.map_rows(compute_terms, frame, model.n_jobs)
    columns = fitted_model.schema.columns
    names = [make_unique_name("baseline", columns), *columns]
    return pd.DataFrame(convert_to_target_units(fitted_model, terms), frame.index, names)


@expand_docstring
def novelty(model: EmbeddingForest, X: Frame) -> pd.DataFrame:
    """Mark the values that are outside the training data.

    Free text counts as a new category only if none of its words or character n-grams is known.

    Parameters
    ----------
    {model}
    {rows}

    Returns
    -------
    DataFrame
        For each row and each column that the model uses: "new category", "out of range",
        "newly missing" or an empty string. So ``.any(axis=1)`` marks the less reliable rows.
    """
    fitted_model = get_shared_model(model)
    if fitted_model.column_ranges is None:
        raise ValueError("This model was saved in format 1, which has no ranges: fit it again.")
    schema = fitted_model.schema
    frame = schema.align_frame(X)
    codes = compute_novelty_codes(schema, fitted_model.column_ranges, frame)
    columns = pd.Index(schema.used_columns, dtype=object, tupleize_cols=False)
    return pd.DataFrame(NOVELTY_LABELS[codes], frame.index, columns, dtype=object)


@concatenate_targets("columns")
@expand_docstring
def partial_dependence(
    model: EmbeddingForest, X: Frame, column: Hashable, points: int = 20, most_rows: int = 500
) -> pd.DataFrame:
    """Compute the mean prediction if every row had the same value in one column.

    Parameters
    ----------
    {model}
    {rows}
    column : column name
        The column to vary.
    points : int, default 20
        The maximum grid size. The grid has quantiles of a number or date, or the most frequent
        categories.
    most_rows : int, default 500
        The maximum number of rows to sample for the mean.

    Returns
    -------
    DataFrame
        A row for each value, with the column `prediction` or one column for each class.
    """
    fitted_model = get_fitted_model(model)
    schema = fitted_model.schema
    if column not in schema.columns:
        raise ValueError(
            f"The model has no column {column!r}, only {format_items(schema.columns)}."
        )
    frame = schema.align_frame(X)
    require_columns(frame, [column], "to vary")
    grid = _build_grid(schema, frame[column], column, points)
    frame = frame.iloc[select_sample_indices(len(frame), most_rows)]
    table = schema.transform_frame(frame)

    def predict_mean(index: int) -> np.ndarray:
        constant_values = pd.Series(grid[[index] * len(frame)])
        modified_table = _replace_column(schema, frame, table, column, constant_values)
        return fitted_model.invert_target_transform(fitted_model.predict(modified_table)).mean(0)

    means = map_threads(predict_mean, range(len(grid)), model.n_jobs)
    names = ["prediction"] if fitted_model.classes is None else fitted_model.classes
    return pd.DataFrame(means, grid.rename(column), names)


def _build_grid(schema: Schema, values: pd.Series, column: Hashable, max_size: int) -> pd.Index:
    """Return the values to evaluate. The dtype is object if and only if they are categories."""
    column_format = schema.formats.get(column)
    values = to_pandas_column(values)
    is_numeric = column not in schema.used_columns or has_numeric_feature(schema, column)
    if isinstance(column_format, DateFormat):
        parsed = pd.Series(parse_dates(values, column, column_format)).dropna()
    elif isinstance(column_format, NumberFormat) and is_numeric:
        parsed = pd.Series(parse_numbers(values, column, column_format)).dropna()
    else:
        vocabulary = Vocabulary.fit(values)
        row_counts = np.bincount(vocabulary.encode_values(values))[1:]
        indices = np.sort(np.argsort(-row_counts, kind="stable")[:max_size])
        return pd.Index([vocabulary.categories[index] for index in indices], dtype=object)
    if parsed.nunique() > max_size:
        parsed = parsed.quantile(np.linspace(0.02, 0.98, max_size), interpolation="nearest")
    return pd.Index(np.unique(parsed))


def has_numeric_feature(schema: Schema, column: Hashable) -> bool:
    """Return whether the model uses the number in `column`. For an integer id, it is pruned."""
    features = schema.get_features(NumericFeature)
    return any(feature.column == column and not feature.part for feature in features)
