"""The blog post's two plots."""

import pandas as pd
from matplotlib.axes import Axes

from fastembed_rf.common.docstrings import expand_docstring
from fastembed_rf.common.hints import NamedFrame
from fastembed_rf.data.frames import to_frame
from fastembed_rf.data.schema import ColumnFeature
from fastembed_rf.feature_selection.similarity import compute_similarity
from fastembed_rf.features.column_types import fit_schema
from fastembed_rf.plotting.axes import compute_figure_height, prepare_axes
from fastembed_rf.plotting.charts import draw_bars, draw_dendrogram


@expand_docstring
def plot_fi(fi: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw importances as bars.

    Parameters
    ----------
    fi : DataFrame
        The result of `rf_feat_importance`, or its first rows.
    {axes}
    """
    return draw_bars(fi.set_index("cols")["imp"], "Importance", ax)


@expand_docstring
def cluster_columns(
    df: NamedFrame,
    figsize: tuple[float, float] | None = None,
    font_size: float = 10,
    ax: Axes | None = None,
) -> Axes:
    """Draw a dendrogram of the columns' similarity, as measured by `drop_redundant`.

    Parameters
    ----------
    df : DataFrame or other table
        Raw or encoded columns.
    figsize : tuple of two floats, default None
        The size of a new figure in inches. By default it is 7.5 wide, and tall enough for the
        names.
    font_size : float, default 10
        The font size of the column names.
    {axes}
    """
    frame = to_frame(df)
    schema = fit_schema(frame, integers_as_categories=False)
    table = schema.transform_frame(frame)
    names = []
    arrays = []
    is_unordered = []
    for feature in schema.get_features(ColumnFeature):
        is_categorical = feature.name in schema.vocabularies
        # One feature represents each column: its number if it has one, and a date's elapsed time.
        has_numeric_feature = is_categorical and feature.column in schema.formats
        if has_numeric_feature or feature.part not in (None, "Elapsed"):
            continue
        is_ordered = getattr(frame[feature.column].dtype, "ordered", False)
        names.append(feature.column)
        arrays.append(table[feature.name])
        is_unordered.append(is_categorical and not is_ordered)
    similarity = pd.DataFrame(compute_similarity(arrays, is_unordered), names, names)
    width, height = figsize or (7.5, compute_figure_height(len(names)))
    ax = draw_dendrogram(similarity, prepare_axes(ax, height, width))
    ax.tick_params(axis="y", labelsize=font_size)
    return ax
