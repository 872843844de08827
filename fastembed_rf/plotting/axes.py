"""The colours, axes and text settings that all plots share."""

from collections.abc import Callable, Collection
from functools import wraps
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes

from fastembed_rf.plotting.text import format_label

BLUE = "#2b6cb0"
ORANGE = "#dd6b20"
GREY = "#718096"


def disable_math_text[**P, R](draw: Callable[P, R]) -> Callable[P, R]:
    """Decorate `draw`, so that text such as "$5 to $10" is not parsed as mathtext or TeX."""

    @wraps(draw)
    def call_with_literal_text(*args: P.args, **kwargs: P.kwargs) -> R:
        # rc_context would also revert the interactive mode that Jupyter's first figure enables.
        parse_math = mpl.rcParams["text.parse_math"]
        use_tex = mpl.rcParams["text.usetex"]
        mpl.rcParams["text.parse_math"] = False
        mpl.rcParams["text.usetex"] = False
        try:
            return draw(*args, **kwargs)
        finally:
            mpl.rcParams["text.parse_math"] = parse_math
            mpl.rcParams["text.usetex"] = use_tex

    return call_with_literal_text


def prepare_axes(ax: Axes | None, height_inches: float = 4.5, width_inches: float = 7.5) -> Axes:
    """Style `ax`, or the axes of a new figure if it is None."""
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=(width_inches, height_inches), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    # These texts may have been created outside `disable_math_text`.
    for text in (ax.title, ax.xaxis.label, ax.yaxis.label):
        text.set_parse_math(False)
    return ax


def compute_figure_height(line_count: int) -> float:
    """Return the height in inches of a figure with `line_count` labels on its y-axis."""
    return 1.1 + 0.26 * line_count


def set_row_labels(ax: Axes, labels: Collection[Any], max_length: int = 40) -> None:
    """Label the y-coordinates 0, 1, ... from the top down."""
    texts = [format_label(label, max_length) for label in labels]
    ax.set_yticks(range(len(labels)), texts, parse_math=False)
    ax.set_ylim(len(labels) - 0.4, -0.6)
