"""A two-dimensional scatter plot of a column's embeddings."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from fastembed_rf.features.embedding import Embedding
from fastembed_rf.plotting.axes import BLUE, disable_math_text, prepare_axes
from fastembed_rf.plotting.text import format_label

FIGURE_HEIGHT_INCHES = 5.5
MAX_POINT_COUNT = 300  # More points show rarer categories, but overlap and slow down t-SNE.
MAX_LABEL_COUNT = 40  # More labels identify more points, but cover them.
MAX_LABEL_ATTEMPT_COUNT = 160  # Each attempt may fill a gap, and costs a text layout.
# Up to this many points, every point is labelled, even where the labels overlap.
MAX_FULLY_LABELLED_POINT_COUNT = 15


@disable_math_text
def draw_embedding(
    embedding: Embedding, column: Any, method: str, ax: Axes | None, min_row_count: int = 0
) -> Axes:
    """Plot the most frequent categories that have at least `min_row_count` training rows."""
    if method not in ("pca", "tsne"):
        raise ValueError(f"The projection must be 'pca' or 'tsne', not {method!r}.")
    codes = embedding.vocabulary.get_plaintext_codes()
    codes = codes[embedding.counts[codes] >= min_row_count]
    if len(codes) < 3:
        raise ValueError(
            f"An embedding plot needs at least 3 categories, and {column!r} has {len(codes)}."
        )
    codes = codes[np.argsort(-embedding.counts[codes], kind="stable")[:MAX_POINT_COUNT]]
    row_counts = embedding.counts[codes]
    points = _project_vectors(embedding.vectors[codes].astype(float), method)
    ax = prepare_axes(ax, FIGURE_HEIGHT_INCHES)
    marker_areas = 8 + 160 * row_counts / row_counts.max()
    ax.scatter(points[:, 0], points[:, 1], s=marker_areas, c=BLUE, alpha=0.3, linewidths=0)
    ax.set(xticks=[], yticks=[])
    ax.set_title(f"{format_label(column)}: similar categories are close together")
    ax.set_xlabel(f"{'t-SNE' if method == 'tsne' else 'Two main axes'}; larger dots have more rows")
    ax.margins(0.12)
    _add_point_labels(ax, points, [embedding.vocabulary.categories[code - 1] for code in codes])
    return ax


def _project_vectors(vectors: np.ndarray, method: str) -> np.ndarray:
    # The zero column gives embeddings of size 1 a second principal component.
    centred = np.pad(vectors - vectors.mean(0), [(0, 0), (0, 1)])
    components = np.linalg.svd(centred, full_matrices=False).Vh[:2]
    points = centred @ components.T
    if method == "pca":
        return points
    from sklearn.manifold import TSNE

    initial_points = 1e-4 * points / (points.std() or 1)
    tsne = TSNE(perplexity=min(30, len(points) / 3), init=initial_points, random_state=0)
    return np.asarray(tsne.fit_transform(centred))  # scikit-learn may be set to return frames.


def _add_point_labels(ax: Axes, points: np.ndarray, categories: list[Any]) -> None:
    """Label the points in order, above or below, and skip labels that would overlap another."""
    ax.figure.get_figure(root=True).draw_without_rendering()  # type: ignore[union-attr]
    label_all = len(points) <= MAX_FULLY_LABELLED_POINT_COUNT
    y_offsets = (4, -4, 16, -16) if label_all else (4, -4)
    x_centre = np.mean(ax.get_xlim())
    boxes: list[Bbox] = []
    for point, category in zip(points[:MAX_LABEL_ATTEMPT_COUNT], categories):
        text = textwrap.fill(format_label(category, 66), 34)
        alignment = "left" if point[0] < x_centre else "right"
        for y_offset in y_offsets:
            label = ax.annotate(
                text,
                point,
                (0, y_offset),
                textcoords="offset points",
                ha="center" if len(text) < 14 else alignment,
                va="bottom" if y_offset > 0 else "top",
                size=8,
            )
            box = label.get_window_extent().padded(1)
            if not box.count_overlaps(boxes) or (label_all and y_offset == y_offsets[-1]):
                label.set_in_layout(False)
                boxes.append(box)
                break
            label.remove()
        if len(boxes) == MAX_LABEL_COUNT:
            return
