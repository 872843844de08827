"""One self-contained HTML page with all the explanations."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from fastembed_rf.common.docstrings import expand_docstring
from fastembed_rf.common.files import open_atomic
from fastembed_rf.common.hints import Column, FilePath, Frame
from fastembed_rf.common.messages import format_row_count
from fastembed_rf.data.schema import MIN_PLAINTEXT_ROW_COUNT
from fastembed_rf.estimators.embedding_forest import EmbeddingForest
from fastembed_rf.explain.arguments import get_fitted_model, has_several_targets, split_by_target
from fastembed_rf.explain.comparison import compare_predictions
from fastembed_rf.explain.reporting.summary import ReportSummary, compute_summary
from fastembed_rf.model.evaluation import predict_test_rows, read_test_target
from fastembed_rf.plotting.text import format_label, format_number

INTERVAL_COVERAGES = (0.5, 0.8, 0.9, 0.95)


@dataclass
class Report:
    """A self-contained HTML page that Jupyter displays inline.

    Parameters
    ----------
    html : str
        The whole page, as `report` renders it.
    """

    html: str = field(repr=False)

    def _repr_html_(self) -> str:
        return _render_template("iframe.html", document=self.html)

    def save(self, path: FilePath) -> None:
        """Write the page to a file.

        Parameters
        ----------
        path : str or path
            The file to write, such as "report.html".
        """
        with open_atomic(path) as file:
            file.write(self.html.encode())


@expand_docstring
def report(
    model: EmbeddingForest,
    X: Frame,
    y: Column,
    X_train: Frame | None = None,
    y_train: Column | None = None,
    label: Hashable = None,
) -> Report:
    """Explain a model on one page: its errors, its columns, one prediction and its members.

    The page names only categories with at least three rows, and shows no row's exact target. It
    does show the numbers and dates of the first row of `X`, and plots of the other rows.

    Parameters
    ----------
    {model}
    {test_rows}
    {plain_forest_rows}
    label : class label, default None
        For a classifier, the class that the page describes. By default it is the rarer of two, or
        the most frequent of many.

    Returns
    -------
    Report
        The page. Jupyter displays it inline, and it has a `save` method.
    """
    return build_report(model, X, y, None, label, X_train, y_train)


def build_report(
    model: EmbeddingForest,
    X: Frame,
    y: Column,
    metrics: pd.DataFrame | None,
    label: Hashable = None,
    X_train: Frame | None = None,
    y_train: Column | None = None,
) -> Report:
    """Build the report. `metrics` is the result of `compare`, or None to compute it here."""
    if has_several_targets(model):
        summaries = [
            _summarize_target(
                estimator,
                X,
                columns["y"],
                None if metrics is None else metrics.loc[name],
                label,
                X_train,
                columns.get("y_train"),
            )
            for name, estimator, columns in split_by_target(model, y=y, y_train=y_train)
        ]
    else:
        summaries = [_summarize_target(model, X, y, metrics, label, X_train, y_train)]
    return Report(_render_template("page.html", summaries=summaries))


def _summarize_target(
    model: EmbeddingForest,
    X: Frame,
    y: Column,
    metrics: Any,
    label: Hashable,
    X_train: Frame | None,
    y_train: Column | None,
) -> ReportSummary:
    fitted_model = get_fitted_model(model)
    frame = fitted_model.schema.align_frame(X)
    if len(frame) < MIN_PLAINTEXT_ROW_COUNT:
        raise ValueError(
            f"X has {format_row_count(len(frame))}, whose targets the report would reveal. "
            f"Pass at least {MIN_PLAINTEXT_ROW_COUNT} test rows."
        )
    target = read_test_target(fitted_model, y, len(frame))
    predictions = predict_test_rows(fitted_model, frame, model.n_jobs, INTERVAL_COVERAGES)
    if metrics is None:
        metrics = compare_predictions(model, frame, target, predictions, X_train, y_train)
    with warnings.catch_warnings(action="ignore"):  # Unseen categories are expected in test rows.
        return compute_summary(model, frame, y, target, predictions, metrics, label)


def _render_template(name: str, **context: Any) -> str:
    return _create_environment().get_template(name).render(context)


@cache
def _create_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("fastembed_rf.explain.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "format_label": format_label,
        "format_number": format_number,
        "format_percent": lambda fraction, digits=0: f"{fraction:.{digits}%}",
        "format_row_count": format_row_count,
    }
    return environment
