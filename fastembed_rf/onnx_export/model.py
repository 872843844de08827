"""Writing the models of an estimator as one ONNX file."""

import json
from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd

from fastembed_rf.common.files import open_atomic
from fastembed_rf.common.hints import FilePath
from fastembed_rf.common.messages import format_items
from fastembed_rf.data.columns import make_unique_name
from fastembed_rf.model.predictor import Model, merge_schemas
from fastembed_rf.onnx_export.features import check_exportable_features, convert_features
from fastembed_rf.onnx_export.graph import Graph, Tensor, add_tensors
from fastembed_rf.onnx_export.inputs import GraphSource
from fastembed_rf.onnx_export.members import build_graph_inputs, convert_member
from fastembed_rf.onnx_export.trend import restore_trend


def export_models(
    path: FilePath, models: Mapping[Hashable, Model], rows: pd.DataFrame | None
) -> None:
    """Write a graph with an output for each of `models`, by target. `rows` are aligned."""
    schema = merge_schemas(models)
    check_exportable_features(schema)
    input_names = [str(column) for column in schema.used_columns]
    if invalid_names := [name for name in input_names if not name or input_names.count(name) > 1]:
        raise ValueError(
            f"Column {format_items(invalid_names)} has no unique, non-empty name as a string, "
            "which an ONNX input needs. Rename it, and fit the model again."
        )
    output_names: list[str] = []
    for target, model in models.items():
        name = "prediction" if model.classes is None else "probabilities"
        name = name if len(models) == 1 else f"{name}_{target}"
        output_names.append(make_unique_name(name, [*input_names, *output_names]))

    graph = Graph([*input_names, *output_names])
    source = GraphSource(graph, schema, rows)
    metadata = {}
    for name, model in zip(output_names, models.values()):
        y_pred = _convert_model(model, source)
        classes = model.get_all_classes()
        if classes is None:
            graph.add_output(name, y_pred.take_columns(0), ["rows"])
        else:
            if model.all_classes is not None:
                y_pred = y_pred @ model.insert_absent_classes(np.eye(model.loss.class_count))
            graph.add_output(name, y_pred, ["rows", len(classes)])
            metadata[name] = json.dumps([str(label) for label in classes])
    content = graph.build_model(metadata).SerializeToString()
    with open_atomic(path) as file:
        file.write(content)


def _convert_model(model: Model, source: GraphSource) -> Tensor:
    """Return `Model.predict`, in the target's units."""
    arrays = convert_features(model.schema, source)
    inputs = build_graph_inputs(model.tree_encoder, arrays)
    terms = [
        convert_member(member, inputs) * (model.calibration_factor * model.weights[name])
        for name, member in model.members.items()
        if model.weights[name]
    ]
    y_pred = add_tensors(terms)
    if model.trend:
        y_pred = restore_trend(model.trend, arrays, y_pred)
    y_pred = y_pred.apply("Max", model.min_prediction)
    if model.exposure:
        y_pred = y_pred * arrays[model.exposure.feature.array_names[0]].add_axis()
    return y_pred.apply("Exp") if model.log_target else y_pred
