"""The first levels of one tree, drawn by dtreeviz."""

import copy
import os
import re
import shutil
import subprocess
import tempfile
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import numpy as np

from fastembed_rf.common.docstrings import expand_docstring
from fastembed_rf.common.files import open_atomic
from fastembed_rf.common.hints import Column, FilePath, Frame
from fastembed_rf.estimators.embedding_forest import EmbeddingForest
from fastembed_rf.explain.arguments import get_fitted_model, sample_test_rows
from fastembed_rf.explain.inspection import forest_inputs
from fastembed_rf.model.evaluation import read_test_target
from fastembed_rf.plotting.axes import disable_math_text
from fastembed_rf.plotting.text import format_label
from fastembed_rf.trees.kernels.layout import LEAF, TreeNodes
from fastembed_rf.trees.sklearn_compat import build_sklearn_tree

MAX_CLASS_COUNT = 10  # dtreeviz has no more colours.
MAX_ROW_COUNT = 500  # Each row is an SVG element at every level, so more rows enlarge the file.
# The resolution of the plotted targets. An SVG has exact coordinates, so a finer step would
# disclose more of each row's target.
TARGET_STEP_STDS = 1 / 16


class GraphvizError(RuntimeError):
    """Graphviz's `dot` program is not installed, or it failed."""


@dataclass
class Drawing:
    """An SVG image that Jupyter displays inline."""

    svg: str = field(repr=False)

    def _repr_svg_(self) -> str:
        return self.svg

    def save(self, path: FilePath) -> None:
        """Write the image to a file.

        Parameters
        ----------
        path : str or path
            The file to write, such as "tree.svg".
        """
        with open_atomic(path) as file:
            file.write(self.svg.encode())


@disable_math_text
@expand_docstring
def draw_tree(
    model: EmbeddingForest, X: Frame, y: Column, tree: int = 0, depth: int = 2
) -> Drawing:
    """Draw the first splits of one tree, with up to 500 of the given rows at each node.

    It needs Graphviz's `dot` program. A numeric target is rounded to about 1/16 of its standard
    deviation, so that the image contains no row's exact target.

    Parameters
    ----------
    {model}
    {test_rows}
    tree : int, default 0
        The tree's index in `model.forest_`.
    depth : int, default 2
        The number of levels of splits to show.

    Returns
    -------
    Drawing
        An SVG image. Jupyter displays it inline, and it has a `save` method.
    """
    fitted_model = get_fitted_model(model)
    if not shutil.which("dot"):
        raise GraphvizError(
            "Drawing a tree needs Graphviz's `dot` program on the PATH. Install it with "
            "`apt install graphviz`, `brew install graphviz` or `conda install graphviz`."
        )
    import dtreeviz

    frame, y_sample = sample_test_rows(fitted_model, X, y, MAX_ROW_COUNT)
    y_true = read_test_target(fitted_model, y_sample, len(frame)).values
    matrix = forest_inputs(model, frame).to_numpy()
    estimator = copy.copy(model.forest_.estimators_[tree])
    nodes = _truncate_tree(estimator.tree_, depth)
    class_names = None
    if fitted_model.classes is not None:
        is_known_class = y_true >= 0
        matrix = matrix[is_known_class]
        nodes, y_true, class_names = _merge_rare_classes(
            nodes, y_true[is_known_class], fitted_model.classes
        )
        estimator.n_classes_ = len(class_names)
        estimator.classes_ = np.arange(len(class_names))
    elif y_true.std() > 0:
        step = 2 ** np.round(np.log2(TARGET_STEP_STDS * y_true.std()))
        y_true = step * (y_true / step).round()
    estimator.tree_ = build_sklearn_tree(nodes, matrix.shape[1])
    feature_names = [
        format_label(name, 64).replace(": ", ":\n") for name in model.forest_.feature_names_in_
    ]
    target_name = format_label(y_sample.name, 20)
    with warnings.catch_warnings(action="ignore"):
        visualizer = dtreeviz.model(
            estimator,
            matrix,
            y_true,
            feature_names=feature_names,
            target_name=f"log {target_name}" if fitted_model.log_target else target_name,
            class_names=class_names,
        )
        return Drawing(_render_svg(visualizer))


def _render_svg(visualizer: Any) -> str:
    try:
        return visualizer.view(fontname="DejaVu Sans", label_fontsize=10, scale=1.4).svg()
    except (subprocess.CalledProcessError, OSError, ParseError) as error:
        raise GraphvizError(
            f"Graphviz's `dot` program could not draw the tree ({type(error).__name__}). "
            "Check that `dot -V` runs, or install Graphviz again."
        ) from error
    finally:
        # dtreeviz leaves plots of the rows in the temporary directory, named by the process id.
        pattern = re.compile(rf"(node\d+|leaf\d+|legend|DTreeViz)_{os.getpid()}(\.svg)?")
        for path in Path(tempfile.gettempdir()).iterdir():
            if pattern.fullmatch(path.name):
                path.unlink(missing_ok=True)


def _truncate_tree(tree: Any, max_depth: int) -> TreeNodes:
    """Return the nodes of a scikit-learn `tree` down to `max_depth`, where all become leaves."""
    depths = tree.compute_node_depths() - 1
    indices = np.flatnonzero(depths <= max_depth)
    is_leaf = (tree.feature[indices] == LEAF) | (depths[indices] == max_depth)
    return TreeNodes(
        feature=np.where(is_leaf, LEAF, tree.feature[indices]),
        threshold=np.where(is_leaf, LEAF, tree.threshold[indices]),
        right_child=np.where(is_leaf, -1, np.searchsorted(indices, tree.children_right[indices])),
        depth=depths[indices],
        row_count=tree.n_node_samples[indices],
        weight=tree.weighted_n_node_samples[indices],
        impurity=tree.impurity[indices],
        value=tree.value[indices, 0],
    )


def _merge_rare_classes(
    nodes: TreeNodes, y_true: np.ndarray, classes: np.ndarray
) -> tuple[TreeNodes, np.ndarray, list[str]]:
    """Keep the classes in `y_true`, and merge those beyond `MAX_CLASS_COUNT` as "others"."""
    row_counts = np.bincount(y_true, minlength=len(classes))
    present_count = int(np.count_nonzero(row_counts))
    kept_count = min(present_count, MAX_CLASS_COUNT)
    kept_indices = np.argsort(-row_counts, kind="stable")[:kept_count]
    names = [format_label(label, 24) for label in classes[kept_indices]]
    if kept_count < present_count:
        names[-1] = "others"
    new_indices = np.full(len(classes), kept_count - 1)
    new_indices[kept_indices] = np.arange(kept_count)
    merged_values = nodes.value @ np.eye(kept_count)[new_indices]
    return nodes._replace(value=merged_values), new_indices[y_true], names
