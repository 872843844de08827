"""Bar charts and dendrograms."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from fastembed_rf.plotting.axes import (
    BLUE,
    GREY,
    ORANGE,
    compute_figure_height,
    disable_math_text,
    prepare_axes,
    set_row_labels,
)


@disable_math_text
def draw_bars(
    values: pd.Series, x_label: str, ax: Axes | None, colours: str | list[str] = BLUE
) -> Axes:
    """Draw one horizontal bar for each of `values`, the first at the top."""
    ax = prepare_axes(ax, compute_figure_height(len(values)))
    ax.barh(range(len(values)), values.to_numpy(float), color=colours)
    set_row_labels(ax, values.index)
    ax.set_xlabel(x_label)
    return ax


@disable_math_text
def draw_dendrogram(similarity: pd.DataFrame, ax: Axes | None) -> Axes:
    """Draw the average-linkage clusters of a square matrix, with similarity 1 at the left."""
    if len(similarity) < 2:
        raise ValueError(f"A dendrogram needs at least two columns; got {len(similarity)}.")
    ax = prepare_axes(ax, compute_figure_height(len(similarity)))
    condensed_distances = squareform(1 - similarity.to_numpy(), checks=False)
    linkage = hierarchy.linkage(condensed_distances, "average")
    dendrogram = hierarchy.dendrogram(linkage, no_plot=True)
    for leaf_coordinates, distances in zip(dendrogram["icoord"], dendrogram["dcoord"]):
        colour = ORANGE if max(distances) <= 0.1 else GREY
        y_coordinates = (np.array(leaf_coordinates) - 5) / 10  # SciPy's leaves are at 5, 15, ...
        ax.plot(1 - np.array(distances), y_coordinates, color=colour)
    set_row_labels(ax, similarity.index[dendrogram["leaves"]])
    ax.set(xlim=(1.01, -0.01), xlabel="Similarity (1: interchangeable; orange: above 0.9)")
    return ax
