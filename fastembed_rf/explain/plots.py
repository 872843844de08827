"""The explanations that draw on Matplotlib axes. None of them changes the global style."""

from collections.abc import Collection, Hashable
from numbers import Integral
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import PercentFormatter

from fastembed_rf.common.docstrings import expand_docstring
from fastembed_rf.common.errors import InputError, Parameter
from fastembed_rf.common.hints import Column, Frame
from fastembed_rf.data.vocabulary import normalize_category
from fastembed_rf.estimators.embedding_forest import EmbeddingForest
from fastembed_rf.explain.arguments import (
    get_column_embedding,
    get_fitted_model,
    get_output_index,
    get_shared_model,
)
from fastembed_rf.explain.drift import SHIFTED_PSI, measure_drift
from fastembed_rf.explain.inspection import contributions, importance, partial_dependence
from fastembed_rf.model.predictor import Model
from fastembed_rf.plotting.axes import (
    BLUE,
    GREY,
    ORANGE,
    compute_figure_height,
    disable_math_text,
    prepare_axes,
    set_row_labels,
)
from fastembed_rf.plotting.charts import draw_bars, draw_dendrogram
from fastembed_rf.plotting.embeddings import draw_embedding
from fastembed_rf.plotting.text import format_label, format_number


@expand_docstring
def plot_importance(
    model: EmbeddingForest,
    X: Frame | None = None,
    y: Column | None = None,
    top: int = 15,
    ax: Axes | None = None,
) -> Axes:
    """Draw the most important columns as bars.

    It shows permutation importance if rows are given, and otherwise the main forest's impurity
    importance.

    Parameters
    ----------
    {model}
    {optional_test_rows}
    top : int, default 15
        The number of columns to show.
    {axes}
    """
    get_fitted_model(model)  # It rejects several targets.
    return draw_importance(importance(model, X, y).iloc[:top, -1], ax)


def draw_importance(importances: pd.Series, ax: Axes | None) -> Axes:
    """Draw one column of the result of `importance`."""
    if importances.name == "permutation":
        ax = draw_bars(importances, "Rise in error when the column is shuffled", ax)
    else:
        ax = draw_bars(importances, "Share of the forest's gain", ax)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return ax


@expand_docstring
def plot_embeddings(
    model: EmbeddingForest,
    column: Hashable,
    method: Literal["pca", "tsne"] = "pca",
    ax: Axes | None = None,
) -> Axes:
    """Draw a column's categories in two dimensions, so that those with similar rows are close.

    Parameters
    ----------
    {model}
    column : column name
        A categorical column.
    method : {"pca", "tsne"}, default "pca"
        The projection of the embeddings to two dimensions.
    {axes}
    """
    return draw_embedding(get_column_embedding(get_shared_model(model), column), column, method, ax)


@expand_docstring
def plot_contributions(
    model: EmbeddingForest,
    row: Frame | pd.Series,
    label: Hashable = None,
    top: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """Draw a waterfall chart from the baseline to one row's prediction.

    Parameters
    ----------
    {model}
    row : DataFrame, Series or dict
        One raw row.
    label : class label, default None
        For a classifier, the class to explain. By default it is the predicted one.
    top : int, default 10
        The number of columns that get a separate bar.
    {axes}
    """
    fitted_model = get_fitted_model(model)
    schema = fitted_model.schema
    frame = schema.align_frame(row.to_frame().T if isinstance(row, pd.Series) else row)
    if len(frame) != 1:
        raise ValueError(f"row must be one row, not {len(frame)}: pass X.iloc[[i]].")
    if fitted_model.classes is not None and label is None:
        (probabilities,) = fitted_model.predict(schema.transform_frame(frame))
        label = fitted_model.classes[probabilities.argmax()]
    return draw_contributions(model, frame, label, top, (), ax)


@disable_math_text
def draw_contributions(
    model: EmbeddingForest,
    frame: pd.DataFrame,
    label: Hashable,
    max_bar_count: int,
    redacted_columns: Collection[Hashable],
    ax: Axes | None,
) -> Axes:
    """Draw the waterfall of an aligned one-row `frame`, without the `redacted_columns`' values."""
    terms = contributions(model, frame, label).iloc[0]
    baseline = terms.iloc[0]
    terms = terms.iloc[1:].sort_values(key=abs, ascending=False)
    terms = terms[terms != 0]
    bar_labels = []
    bar_widths = []
    for column, term in terms.iloc[:max_bar_count].items():
        is_redacted = column in redacted_columns
        value = "(rare value)" if is_redacted else _format_value(frame[column].iloc[0])
        bar_labels.append(f"{format_label(column, 26)} = {value}")
        bar_widths.append(term)
    if len(terms) > max_bar_count:
        bar_labels.append(f"{len(terms) - max_bar_count} other columns")
        bar_widths.append(terms.iloc[max_bar_count:].sum())
    ax = _draw_waterfall(baseline, bar_widths, bar_labels, ax)
    is_regression = get_fitted_model(model).classes is None
    ax.set_xlabel("Prediction" if is_regression else f"Probability of {format_label(label)}")
    return ax


def _draw_waterfall(
    baseline: float, bar_widths: list[float], bar_labels: list[str], ax: Axes | None
) -> Axes:
    """Draw the baseline at y = 0, then one bar per line, then their total."""
    ax = prepare_axes(ax, compute_figure_height(len(bar_widths) + 3))
    totals = baseline + np.cumsum([0, *bar_widths])
    lines = np.arange(len(bar_widths) + 2)
    colours = [BLUE if width > 0 else ORANGE for width in bar_widths]
    ax.barh(lines[1:-1], bar_widths, left=totals[:-1], color=colours)
    ax.vlines(totals, lines[:-1], lines[1:], GREY, linewidth=0.7)
    ax.plot(totals[[0, -1]], lines[[0, -1]], "o", color="black")
    bar_texts = [format_number(width, "+") for width in bar_widths]
    texts = [format_number(baseline), *bar_texts, format_number(totals[-1])]
    right_edges = [baseline, *np.maximum(totals[:-1], totals[1:]), totals[-1]]
    for line, text, edge in zip(lines, texts, right_edges):
        ax.annotate(text, (edge, line), (6, 0), textcoords="offset points", va="center", size=9)
    set_row_labels(ax, ["baseline", *bar_labels, "prediction"], 60)
    ax.use_sticky_edges = False
    ax.margins(x=0.16)
    ax.locator_params(axis="x", nbins=3)  # Long row labels leave little width.
    return ax


def _format_value(value: Any) -> str:
    value = normalize_category(value)
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    return format_number(value) if isinstance(value, float) else format_label(value, 28)


@expand_docstring
def plot_partial_dependence(
    model: EmbeddingForest,
    X: Frame,
    column: Hashable,
    label: Hashable = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the mean prediction as a function of one column.

    Parameters
    ----------
    {model}
    {rows}
    column : column name
        The column to vary.
    label : class label, default None
        For a classifier, the class to show. By default it is the second of two, or the one of many
        whose probability varies most.
    {axes}
    """
    dependence = partial_dependence(model, X, column)
    return draw_partial_dependence(get_fitted_model(model), dependence, label, ax)


@disable_math_text
def draw_partial_dependence(
    fitted_model: Model, dependence: pd.DataFrame, label: Hashable, ax: Axes | None
) -> Axes:
    """Draw a result of `partial_dependence`."""
    if label is not None:
        output_index = get_output_index(fitted_model, label)
    elif dependence.shape[1] > 2:
        output_index = int(np.ptp(dependence.to_numpy(), axis=0).argmax())
    else:
        output_index = -1
    means = dependence.iloc[:, output_index]
    column_label = format_label(dependence.index.name)
    if fitted_model.classes is None:
        mean_label = "Mean prediction"
    else:
        mean_label = f"Mean probability of {format_label(means.name)}"
    if means.index.dtype == object:
        means = means.sort_values(ascending=False)
        ax = prepare_axes(ax, compute_figure_height(len(means)))
        ax.plot(means.to_numpy(), range(len(means)), "o", color=BLUE)
        set_row_labels(ax, means.index, 56)
        ax.grid(axis="y", alpha=0.3)
        ax.locator_params(axis="x", nbins=3)  # Long row labels leave little width.
        ax.set(xlabel=mean_label, title=column_label)
        return ax
    ax = prepare_axes(ax, 3.6)
    is_outlier = _find_grid_outliers(means.index)
    ax.plot(means.index[~is_outlier], means.to_numpy()[~is_outlier], "o-", color=BLUE)
    if means.index.dtype.kind == "M":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator()))
    if is_outlier.any():
        notes = [
            f"{_format_value(value)} gives {format_number(mean)}"
            for value, mean in means[is_outlier].items()
        ]
        column_label += f"  (off the chart: {'; '.join(notes)})"
    ax.set(xlabel=column_label, ylabel=mean_label)
    return ax


def _find_grid_outliers(grid: pd.Index) -> np.ndarray:
    """Mark the endpoints, such as the year 1000 for "unknown", that would compress the x-axis."""
    if len(grid) < 6:
        return np.zeros(len(grid), bool)
    margin = 5 * (grid[-2] - grid[1])
    return (grid <= grid[1] - margin) | (grid >= grid[-2] + margin)


@expand_docstring
def plot_redundancy(model: EmbeddingForest, ax: Axes | None = None) -> Axes:
    """Draw a dendrogram of the similarity of the most important columns in training.

    Parameters
    ----------
    {model}
    {axes}
    """
    similarity = get_fitted_model(model).selection_report.similarity
    if similarity.empty:
        raise ValueError("This model was not pruned: it needs prune=True, 100 rows and 2 columns.")
    return draw_dendrogram(similarity, ax)


@expand_docstring
def plot_drift(
    model: EmbeddingForest, top: int = 12, ax: Axes | None = None, *, X_new: Frame | None = None
) -> Axes:
    """Draw the columns whose distribution has moved most.

    With `X_new` it draws the `psi` of `measure_drift`. Otherwise it compares the latest training
    rows with the earlier ones, for a model with a `time_col`.

    Parameters
    ----------
    {model}
    top : int, default 12
        The number of columns to show.
    ax : matplotlib.axes.Axes, default None
        The axes to draw on. By default, those of a new figure.
    X_new : DataFrame or other table, default None
        New raw rows.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    if not isinstance(top, Integral):
        raise TypeError("top must be an integer. To pass rows, call plot_drift(model, X_new=rows).")
    if X_new is not None:
        return draw_psi(measure_drift(model, X_new)["psi"].head(top), ax)
    selection_report = get_fitted_model(model).selection_report
    if not selection_report.drift:
        raise InputError(
            "Drift was not measured: pass X_new, or fit with ",
            Parameter("time_col"),
            " and prune=True.",
        )
    drift = pd.Series(selection_report.drift).nlargest(top)
    removed_names = {removal.column for removal in selection_report.removals}
    colours = [ORANGE if name in removed_names else BLUE for name in drift.index]
    x_label = "Drift, from 0 (none) to 1 (no overlap); orange columns were dropped"
    return draw_bars(drift, x_label, ax, colours)


def draw_psi(psi: pd.Series, ax: Axes | None) -> Axes:
    colours = [ORANGE if value > SHIFTED_PSI else BLUE for value in psi]
    ax = draw_bars(
        psi, f"Population stability index; above {SHIFTED_PSI} is a large shift", ax, colours
    )
    ax.axvline(SHIFTED_PSI, color=GREY, linestyle=":")
    return ax


@disable_math_text
@expand_docstring
def plot_loss_history(model: EmbeddingForest, ax: Axes | None = None) -> Axes:
    """Draw the networks' training and validation loss in each round.

    Parameters
    ----------
    {model}
    {axes}
    """
    history = get_fitted_model(model).describe_loss_history().dropna(axis=1, how="all")
    if history.empty:
        raise ValueError("This model has no loss history: it is from fit_forest or an older file.")
    ax = prepare_axes(ax, 3.2)
    for label, colour in zip(history, (GREY, BLUE)):
        ax.plot(history.index, history[label], ".-", color=colour, label=label)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="Round", ylabel="Loss over that of a constant")
    ax.legend(frameon=False)
    return ax
