"""Running an exported graph with onnx's reference evaluator."""

from unittest.mock import patch

import numpy as np
import onnx
import pandas as pd
from onnx.reference import ReferenceEvaluator


def build_feeds(graph_model, frame):
    """Convert each column as the manual says: strings with "" for missing, or float64."""
    feeds = {}
    for graph_input in graph_model.graph.input:
        values = frame[graph_input.name]
        if graph_input.type.tensor_type.elem_type == onnx.TensorProto.STRING:
            strings = ["" if pd.isna(value) else str(value) for value in values]
            feeds[graph_input.name] = np.array(strings, object)
        else:
            feeds[graph_input.name] = values.to_numpy(float, na_value=np.nan)
    return feeds


def run_graph(path, frame):
    graph_model = onnx.load(path)
    onnx.checker.check_model(graph_model, full_check=True)
    return evaluate_graph(graph_model, build_feeds(graph_model, frame))


def evaluate_graph(graph_model, feeds):
    # The evaluator's StringNormalizer would change the locale of the process.
    with np.errstate(invalid="ignore", over="ignore"), patch("locale.setlocale", return_value="C"):
        return ReferenceEvaluator(graph_model).run(None, feeds)


def assert_export_matches(model, frame, path, X=None):
    model.export_onnx(path, X)
    (actual,) = run_graph(path, frame)
    expected = getattr(model, "predict_proba", model.predict)(frame)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)
