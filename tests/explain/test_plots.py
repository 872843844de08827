from itertools import pairwise

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.text import Text

from fastembed_rf import EmbeddingForestRegressor, explain
from fastembed_rf.explain.reporting.figures import FIGURE_WIDTH_INCHES
from tests.support import make_shop_sales


def test_plots_use_the_given_axes_keep_text_literal_and_set_no_style(markup_case):
    X = markup_case.X
    column = markup_case.column
    original_style = dict(matplotlib.rcParams)
    cases = [
        (explain.plot_importance, (X, markup_case.y), column),
        (explain.plot_embeddings, (column,), markup_case.categories[1]),
        (explain.plot_partial_dependence, (X, column), markup_case.categories[3]),
        (explain.plot_partial_dependence, (X, "day"), "day"),
        (explain.plot_contributions, (X.iloc[0],), "prediction"),
        (explain.plot_redundancy, (), column),
        (explain.plot_drift, (), "day (dayofweek)"),
    ]
    for plot, arguments, expected_text in cases:
        figure, ax = plt.subplots()
        assert plot(markup_case.model, *arguments, ax=ax) is ax
        figure.canvas.draw()  # Parsed as mathtext, "\nope" would raise here.
        texts = {text.get_text(): text for text in figure.findobj(Text)}
        assert not texts[expected_text].get_parse_math()
    assert dict(matplotlib.rcParams) == original_style


def test_partial_dependence_moves_a_grid_outlier_to_the_axis_label(sales_model):
    X, _ = make_shop_sales(100)
    X["price"] = np.where(np.arange(100) < 5, -999, X["price"])
    ax = explain.plot_partial_dependence(sales_model, X, "price")
    assert min(ax.lines[0].get_xdata()) >= 0
    assert "off the chart: -999 gives" in ax.get_xlabel()


def test_embedding_plot_of_a_numeric_column_lists_the_embedded_ones(sales_model):
    with pytest.raises(ValueError, match="'price' has no embedding.*'shop'"):
        explain.plot_embeddings(sales_model, "price")


def test_drift_plot_requires_time_col(sales_model):
    with pytest.raises(ValueError, match="time_col"):
        explain.plot_drift(sales_model)


@pytest.mark.parametrize("scale", [1, 7e3, 3e4])
def test_ticks_beside_long_labels_do_not_touch(scale):
    X, y = make_shop_sales(200, shop_count=5)
    X = X[["shop"]].map(lambda name: f"{name} HYDRAULIC EXCAVATOR, TRACK - 21.0 TO 24.0 TONS")
    model = EmbeddingForestRegressor(preset="fast", n_estimators=3, epochs=1, random_state=0)
    model.fit(X, scale * y)
    for ax in (
        explain.plot_partial_dependence(model, X, "shop"),
        explain.plot_contributions(model, X.iloc[0]),
    ):
        ax.figure.set_figwidth(FIGURE_WIDTH_INCHES)
        ax.figure.canvas.draw()
        boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
        assert min(right.x0 - left.x1 for left, right in pairwise(boxes)) > 4
