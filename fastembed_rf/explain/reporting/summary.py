"""Everything that the report shows. Each `_plot` field is an image's data URL.

A category with fewer than `MIN_PLAINTEXT_ROW_COUNT` rows is never named, since it may identify a
row.
"""

from collections.abc import Hashable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastembed_rf.common.hints import Column
from fastembed_rf.data.formats import DateFormat
from fastembed_rf.data.frames import to_pandas_column
from fastembed_rf.data.schema import MIN_PLAINTEXT_ROW_COUNT
from fastembed_rf.data.target import Target
from fastembed_rf.data.vocabulary import Vocabulary
from fastembed_rf.estimators.embedding_forest import EmbeddingForest
from fastembed_rf.explain.arguments import (
    get_column_embedding,
    get_fitted_model,
    get_output_index,
    select_sample_indices,
)
from fastembed_rf.explain.comparison import summarize_metrics
from fastembed_rf.explain.drift import SHIFTED_PSI, measure_drift
from fastembed_rf.explain.inspection import (
    PERMUTATION_ROW_COUNT,
    compute_permutation_importances,
    has_numeric_feature,
    neighbours,
    partial_dependence,
)
from fastembed_rf.explain.plots import (
    draw_contributions,
    draw_importance,
    draw_partial_dependence,
    draw_psi,
    plot_drift,
    plot_redundancy,
)
from fastembed_rf.explain.reporting.accuracy import (
    ClassificationSummary,
    RegressionSummary,
    summarize_classification,
    summarize_regression,
)
from fastembed_rf.explain.reporting.figures import encode_data_url, render_figure
from fastembed_rf.explain.reporting.members import format_member_table
from fastembed_rf.explain.tree import GraphvizError, draw_tree
from fastembed_rf.model.evaluation import Predictions
from fastembed_rf.model.predictor import Model
from fastembed_rf.plotting.axes import compute_figure_height
from fastembed_rf.plotting.embeddings import FIGURE_HEIGHT_INCHES, draw_embedding
from fastembed_rf.plotting.text import format_label

# The length of each section, which trades completeness against the reader's time.
IMPORTANCE_BAR_COUNT = 10
DEPENDENCE_PLOT_COUNT = 3
CONTRIBUTION_BAR_COUNT = 8
NEIGHBOUR_COUNT = 5
DRIFT_BAR_COUNT = 12
SHIFT_BAR_COUNT = 6


class DependenceSummary(NamedTuple):
    column: Hashable
    dependence_plot: str | None  # None if all of the column's categories are rare.


class EmbeddingSummary(NamedTuple):
    column: Hashable
    embedding_plot: str
    most_frequent_category: Any
    neighbour_table: pd.DataFrame


class InternalsSummary(NamedTuple):
    tree_count: int
    member_table: pd.DataFrame
    metrics: pd.DataFrame
    tree_plot: str | None
    removal_table: pd.DataFrame
    redundancy_plot: str | None
    drift_plot: str | None


class ShiftSummary(NamedTuple):
    shifted_columns: list[Hashable]
    psi_plot: str


class ReportSummary(NamedTuple):
    target_name: Hashable
    row_count: int
    headline: str
    regression: RegressionSummary | None
    classification: ClassificationSummary | None
    importance_plot: str
    dependences: list[DependenceSummary]
    contribution_plot: str
    embedding: EmbeddingSummary | None
    shift: ShiftSummary | None  # None for a model without histograms
    internals: InternalsSummary


def compute_summary(
    model: EmbeddingForest,
    frame: pd.DataFrame,
    y: Column,
    target: Target,
    predictions: Predictions,
    metrics: pd.DataFrame,
    label: Hashable,
) -> ReportSummary:
    """Summarize `model` on an aligned `frame`. `target` is `y` as read by `read_test_target`."""
    fitted_model = get_fitted_model(model)
    regression = None
    classification = None
    if target.classes is None:
        regression = summarize_regression(fitted_model, target, predictions)
    else:
        positive_index = _select_positive_class(fitted_model, target, label)
        label = target.classes[positive_index]
        classification = summarize_classification(target, predictions.y_pred, positive_index)
    importances = _rank_columns(model, frame, target, predictions.y_pred)
    top_importances = importances.head(IMPORTANCE_BAR_COUNT)
    importance_height = compute_figure_height(len(top_importances))
    return ReportSummary(
        target_name=getattr(y, "name", None),
        row_count=len(frame),
        headline=summarize_metrics(metrics),
        regression=regression,
        classification=classification,
        importance_plot=render_figure(partial(draw_importance, top_importances), importance_height),
        dependences=[
            _summarize_dependence(model, frame, column, label)
            for column in importances.index[:DEPENDENCE_PLOT_COUNT]
            if column in frame and frame[column].notna().any()
        ],
        contribution_plot=_render_first_row(model, frame, label),
        embedding=_summarize_embedding(model, importances.index),
        shift=_summarize_shift(model, frame),
        internals=_summarize_internals(model, frame, y, metrics),
    )


def _select_positive_class(fitted_model: Model, target: Target, label: Hashable) -> int:
    """Return the index of `label`, or else of the rarer of two or most frequent of many classes."""
    if label is not None:
        return get_output_index(fitted_model, label)
    row_counts = target.count_class_rows()
    if len(row_counts) == 2:
        return 1 if row_counts[1] <= row_counts[0] else 0
    return int(row_counts.argmax())


def _rank_columns(
    model: EmbeddingForest, frame: pd.DataFrame, target: Target, y_pred: np.ndarray
) -> pd.Series:
    """Return the permutation importances by column, largest first."""
    indices = select_sample_indices(len(frame), PERMUTATION_ROW_COUNT)
    values = compute_permutation_importances(
        model, frame.iloc[indices], target.take_rows(indices), y_pred[indices]
    )
    columns = pd.Index(get_fitted_model(model).schema.columns, tupleize_cols=False)
    importances = pd.Series(values, columns, name="permutation")
    return importances.sort_values(ascending=False, kind="stable")


def _mark_frequent_categories(
    fitted_model: Model, frame: pd.DataFrame, column: Hashable, categories: Iterable[Any]
) -> np.ndarray:
    """Mark the `categories` that have `MIN_PLAINTEXT_ROW_COUNT` rows in `frame` or in training."""
    values = to_pandas_column(frame[column])
    vocabulary = Vocabulary.fit(values)
    test_counts = np.bincount(vocabulary.encode_values(values), minlength=len(vocabulary))
    row_counts = test_counts[[vocabulary.encode_value(category) for category in categories]]
    if embedding := fitted_model.get_embeddings_by_column().get(column):
        codes = [embedding.vocabulary.encode_value(category) for category in categories]
        row_counts = np.maximum(row_counts, embedding.counts[codes])
    return row_counts >= MIN_PLAINTEXT_ROW_COUNT


def _summarize_dependence(
    model: EmbeddingForest, frame: pd.DataFrame, column: Hashable, label: Hashable
) -> DependenceSummary:
    fitted_model = get_fitted_model(model)
    dependence = partial_dependence(model, frame, column)
    height = 3.2
    if dependence.index.dtype == object:
        is_frequent = _mark_frequent_categories(fitted_model, frame, column, dependence.index)
        dependence = dependence.loc[is_frequent]
        height = compute_figure_height(len(dependence))
    if dependence.empty:
        return DependenceSummary(column, None)
    draw = partial(draw_partial_dependence, fitted_model, dependence, label)
    return DependenceSummary(column, render_figure(draw, height))


def _render_first_row(model: EmbeddingForest, frame: pd.DataFrame, label: Hashable) -> str:
    """Plot the contributions to the first row's prediction, with its rare categories redacted."""
    fitted_model = get_fitted_model(model)
    schema = fitted_model.schema
    row = frame.iloc[:1]
    redacted_columns = [
        column
        for column in schema.used_columns
        if not has_numeric_feature(schema, column)
        and not isinstance(schema.formats.get(column), DateFormat)
        and not _mark_frequent_categories(fitted_model, frame, column, row[column]).all()
    ]
    draw = partial(draw_contributions, model, row, label, CONTRIBUTION_BAR_COUNT, redacted_columns)
    bar_count = min(frame.shape[1], CONTRIBUTION_BAR_COUNT + 1)
    return render_figure(draw, compute_figure_height(bar_count + 3))


def _summarize_embedding(
    model: EmbeddingForest, ranked_columns: Iterable[Hashable]
) -> EmbeddingSummary | None:
    """Summarize one column that has at least 5 frequent categories, if there is any."""
    fitted_model = get_fitted_model(model)
    row_counts = {
        column: embedding.counts
        for column, embedding in fitted_model.get_embeddings_by_column().items()
        if (embedding.counts[1:] >= MIN_PLAINTEXT_ROW_COUNT).sum() >= 5
    }
    columns = [column for column in ranked_columns if column in row_counts]
    if not columns:
        return None
    # Strings (which have no format) with many categories give the most informative plot.
    formats = fitted_model.schema.formats
    column = min(columns, key=lambda name: (name in formats, len(row_counts[name]) < 10))
    embedding = get_column_embedding(fitted_model, column)
    vocabulary = embedding.vocabulary
    most_frequent = max(
        (category for category in vocabulary.to_index() if category is not None),
        key=lambda category: embedding.counts[vocabulary.encode_value(category)],
    )
    nearest = neighbours(model, column, most_frequent, len(embedding.counts))
    nearest = nearest[nearest["rows"] >= MIN_PLAINTEXT_ROW_COUNT].head(NEIGHBOUR_COUNT)
    names = [format_label(category, 80) for category in nearest.index]
    nearest.insert(0, format_label(column), names, allow_duplicates=True)
    draw = partial(draw_embedding, embedding, column, "pca", min_row_count=MIN_PLAINTEXT_ROW_COUNT)
    return EmbeddingSummary(
        column, render_figure(draw, FIGURE_HEIGHT_INCHES), most_frequent, nearest
    )


def _summarize_shift(model: EmbeddingForest, frame: pd.DataFrame) -> ShiftSummary | None:
    if get_fitted_model(model).histograms is None:
        return None
    psi = measure_drift(model, frame)["psi"]
    top_psi = psi.head(SHIFT_BAR_COUNT)
    plot = render_figure(partial(draw_psi, top_psi), compute_figure_height(len(top_psi)))
    return ShiftSummary(list(psi.index[psi > SHIFTED_PSI]), plot)


def _summarize_internals(
    model: EmbeddingForest, frame: pd.DataFrame, y: Column, metrics: pd.DataFrame
) -> InternalsSummary:
    try:
        tree_plot = encode_data_url(draw_tree(model, frame, y).svg.encode(), "image/svg+xml")
    except GraphvizError:  # The section is optional, and the page's reader cannot install Graphviz.
        tree_plot = None
    selection_report = get_fitted_model(model).selection_report
    redundancy_plot = None
    if len(selection_report.similarity) > 1:
        height = compute_figure_height(len(selection_report.similarity))
        redundancy_plot = render_figure(partial(plot_redundancy, model), height)
    drift_plot = None
    if selection_report.drift:
        height = compute_figure_height(min(len(selection_report.drift), DRIFT_BAR_COUNT))
        drift_plot = render_figure(partial(plot_drift, model, DRIFT_BAR_COUNT), height)
    return InternalsSummary(
        tree_count=len(model.forest_.estimators_),
        member_table=format_member_table(model.members_),
        metrics=metrics,
        tree_plot=tree_plot,
        removal_table=model.pruned_[["column", "step", "reason"]],
        redundancy_plot=redundancy_plot,
        drift_plot=drift_plot,
    )
