"""Images for the report, and the two plots that only the report has."""

import base64
import io
from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter

from fastembed_rf.plotting.axes import BLUE, GREY, disable_math_text, prepare_axes
from fastembed_rf.plotting.text import format_number

FIGURE_WIDTH_INCHES = 6.4  # A wider figure would have illegible text on a phone.


def encode_data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def render_figure(draw: Callable[[Axes], object], height_inches: float) -> str:
    """Call `draw` on a new figure, without pyplot, and return the data URL of its PNG."""
    figure = Figure((FIGURE_WIDTH_INCHES, height_inches), dpi=170, layout="constrained")
    canvas = FigureCanvasAgg(figure)
    draw(figure.subplots())
    buffer = io.BytesIO()
    canvas.print_png(buffer, metadata={"Software": None})  # `savefig` would draw it twice.
    return encode_data_url(buffer.getvalue(), "image/png")


def draw_prediction_scatter(
    y_pred: np.ndarray, y_true: np.ndarray, use_log_scale: bool, ax: Axes
) -> None:
    ax = prepare_axes(ax)
    opacity = max(0.15, min(0.8, 500 / len(y_true)))
    ax.scatter(y_pred, y_true, s=9, c=BLUE, alpha=opacity, linewidths=0)
    diagonal = [y_pred.min(), y_pred.max()]
    ax.plot(diagonal, diagonal, color=GREY)
    ax.set(xlabel="Predicted", ylabel="Actual")
    if use_log_scale:
        ax.set(xscale="log", yscale="log")
    for axis, values in ((ax.xaxis, y_pred), (ax.yaxis, y_true)):
        if use_log_scale:
            ticks = np.geomspace(values.min(), values.max(), 5)
            axis.set_ticks([float(f"{tick:.2g}") for tick in ticks])
        axis.set_major_formatter(FuncFormatter(lambda value, _: format_number(value)))
        axis.set_minor_formatter(NullFormatter())


@disable_math_text
def draw_calibration_curve(
    probabilities: np.ndarray, is_positive: np.ndarray, class_name: str, ax: Axes
) -> None:
    """Plot the observed frequency against the mean probability, in up to 10 quantile bins."""
    bin_count = int(np.clip(len(probabilities) // 30, 1, 10))
    bins = np.array_split(probabilities.argsort(), bin_count)
    mean_probabilities = [probabilities[row_indices].mean() for row_indices in bins]
    frequencies = [is_positive[row_indices].mean() for row_indices in bins]
    ax = prepare_axes(ax)
    diagonal = [0, min(1.1 * max(*mean_probabilities, *frequencies), 1)]
    ax.plot(diagonal, diagonal, color=GREY)
    ax.plot(mean_probabilities, frequencies, "o", color=BLUE)
    ax.set(xlabel=f"Predicted chance of “{class_name}”", ylabel=f"Share that were “{class_name}”")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
