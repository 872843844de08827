"""What a fitted `EmbeddingForestRegressor` or `EmbeddingForestClassifier` has learned.

Results use the original column names and categories. A model stores no rows, so the functions that
need rows take `X`, and in some cases `y`.
"""

from fastembed_rf.explain.backtest import plot_backtest
from fastembed_rf.explain.comparison import compare
from fastembed_rf.explain.drift import measure_drift
from fastembed_rf.explain.inspection import (
    contributions,
    forest_inputs,
    importance,
    neighbours,
    novelty,
    partial_dependence,
)
from fastembed_rf.explain.plots import (
    plot_contributions,
    plot_drift,
    plot_embeddings,
    plot_importance,
    plot_loss_history,
    plot_partial_dependence,
    plot_redundancy,
)
from fastembed_rf.explain.reporting.page import Report, report
from fastembed_rf.explain.tree import draw_tree

__all__ = [
    "Report",
    "compare",
    "contributions",
    "draw_tree",
    "forest_inputs",
    "importance",
    "measure_drift",
    "neighbours",
    "novelty",
    "partial_dependence",
    "plot_backtest",
    "plot_contributions",
    "plot_drift",
    "plot_embeddings",
    "plot_importance",
    "plot_loss_history",
    "plot_partial_dependence",
    "plot_redundancy",
    "report",
]
