"""Converting a learner's `TabularModel` to arrays, and verifying the result against it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import fastembed_rf.fastai_learner.runtime  # noqa: F401

# isort: split
import torch
from fastai.layers import LinBnDrop, SigmoidRange
from torch import nn

from fastembed_rf.data.schema import Schema, Table
from fastembed_rf.data.tabular_pandas import get_missing_indicators, get_proc_attribute
from fastembed_rf.data.vocabulary import UNKNOWN_CODE, Vocabulary
from fastembed_rf.fastai_learner.learner_inputs import (
    build_category_schema,
    extract_embedding_matrices,
)
from fastembed_rf.features.numeric import NumericFeature
from fastembed_rf.networks.imported import ACTIVATIONS, DenseLayer, ImportedNetwork
from fastembed_rf.networks.inputs import NumericScaler

VERIFIED_ROW_COUNT = 256  # More rows find a rarer difference, and cost time.
MAX_OUTPUT_ERROR_FRACTION = 1e-3  # Of the outputs' scale. Less would reject float32 rounding.
_REMEDY = "Use blend=0 for the forest alone."


def read_embedding_matrices(learn: Any, schema: Schema) -> dict[str, np.ndarray]:
    """Return the learner's matrices by feature, with a row for each code of `schema`."""
    learner_vocabularies = build_category_schema(learn.dls.train_ds).vocabularies
    matrices = {}
    for (name, vocabulary), matrix in zip(
        learner_vocabularies.items(), extract_embedding_matrices(learn), strict=True
    ):
        if name in schema.cardinalities:
            missing_codes = [UNKNOWN_CODE] * (schema.cardinalities[name] - len(matrix))
            matrices[name] = matrix[[*range(len(matrix)), *missing_codes]]
        else:  # A missing indicator.
            matrices[name] = matrix[[vocabulary.encode_value(flag) for flag in (False, True)]]
    return matrices


def convert_network(
    learn: Any, schema: Schema, table: Table, classes: np.ndarray | None
) -> ImportedNetwork:
    """Return the learner's network for rows of `schema`, with the outputs that `LogitLink` takes.

    Raises `ValueError` if it predicts the rows of `table` differently from the learner.
    """
    to = learn.dls.train_ds
    model = learn.model
    if not (hasattr(model, "layers") and hasattr(model, "bn_cont")):
        raise ValueError(f"The model {type(model).__name__} cannot be reproduced. {_REMEDY}")
    matrices = read_embedding_matrices(learn, schema)
    numeric_names = [name for name in schema.numeric_names if name not in matrices]
    own_scaler = get_proc_attribute(to, "scaler")
    scaler = own_scaler or _convert_normalization(to, schema)
    embedded_width = sum(matrix.shape[1] for matrix in matrices.values())
    layers = _convert_layers(model, embedded_width, len(numeric_names))
    network = ImportedNetwork(matrices, numeric_names, scaler, own_scaler is not None, layers)
    _verify_outputs(learn, network, table.take_rows(slice(VERIFIED_ROW_COUNT)), classes is None)
    projection = _build_output_projection(to, len(layers[-1].biases), classes)
    output_layer = DenseLayer(projection, np.zeros(projection.shape[1], np.float32))
    layers.append(output_layer)
    return network


def _convert_normalization(to: Any, schema: Schema) -> NumericScaler:
    """Return the parameters of `Normalize` in the units of the numeric features."""
    means = get_proc_attribute(to, "means", {})
    deviations = get_proc_attribute(to, "stds", {})
    indicator_names = set(map(str, get_missing_indicators(to)))
    features = [f for f in schema.get_features(NumericFeature) if f.name not in indicator_names]
    centers = [(float(means.get(f.column, 0)) - f.offset) * f.scale for f in features]
    scales = [float(deviations.get(f.column, 1)) * f.scale for f in features]
    return NumericScaler(np.array(centers, float), np.array(scales, float))


def _to_array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().cpu().double().numpy()


def _flatten_modules(module: nn.Module) -> Iterator[nn.Module]:
    if type(module) in (nn.Sequential, LinBnDrop):
        for child in module:  # type: ignore[attr-defined]
            yield from _flatten_modules(child)
    elif type(module) not in (nn.Dropout, nn.Identity):
        yield module


def _read_batch_norm(module: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the scales and the shifts that `module` applies in inference."""
    scales = _to_array(module.weight) / np.sqrt(_to_array(module.running_var) + module.eps)
    return scales, _to_array(module.bias) - scales * _to_array(module.running_mean)


def _convert_layers(model: Any, embedded_width: int, numeric_width: int) -> list[DenseLayer]:
    """Merge the affine modules between each two activations into one layer."""
    # The affine map since the last activation. One-dimensional weights are its diagonal.
    weights = np.ones(embedded_width + numeric_width)
    biases = np.zeros(embedded_width + numeric_width)
    if model.bn_cont is not None and numeric_width:
        weights[embedded_width:], biases[embedded_width:] = _read_batch_norm(model.bn_cont)
    layers = []

    def end_layer(activation: str, parameter: float = 0.0) -> None:
        nonlocal weights, biases
        matrix = np.diag(weights) if weights.ndim == 1 else weights
        matrix = np.ascontiguousarray(matrix, np.float32)
        layers.append(DenseLayer(matrix, biases.astype(np.float32), activation, float(parameter)))
        weights = np.ones_like(biases)
        biases = np.zeros_like(biases)

    module: Any
    for module in _flatten_modules(model.layers):
        name = type(module).__name__
        if type(module) is nn.Linear:
            matrix = _to_array(module.weight).T
            weights = weights[:, None] * matrix if weights.ndim == 1 else weights @ matrix
            biases = biases @ matrix + (0 if module.bias is None else _to_array(module.bias))
        elif type(module) is nn.BatchNorm1d:
            scales, shifts = _read_batch_norm(module)
            weights = weights * scales
            biases = biases * scales + shifts
        elif type(module) is SigmoidRange:
            end_layer("Sigmoid")
            weights = weights * (float(module.high) - float(module.low))
            biases = biases + float(module.low)
        elif name in ACTIVATIONS and type(module) is getattr(nn, name):
            end_layer(name, getattr(module, "negative_slope", getattr(module, "alpha", 0)))
        else:
            raise ValueError(f"The learner's module {name} cannot be reproduced. {_REMEDY}")
    end_layer("Identity")
    return layers


def _verify_outputs(
    learn: Any, network: ImportedNetwork, table: Table, is_regression: bool
) -> None:
    """Compare with the model itself, which finds a custom `forward` or a hook."""
    model = learn.model
    vocabularies = build_category_schema(learn.dls.train_ds).vocabularies
    codes = np.zeros((table.row_count, len(vocabularies)), np.int64)
    for index, (name, vocabulary) in enumerate(vocabularies.items()):
        if table[name].dtype.kind == "f":  # A missing indicator.
            codes[:, index] = vocabulary.encode_values(table[name] > 0)
        else:
            codes[:, index] = np.where(table[name] < len(vocabulary), table[name], UNKNOWN_CODE)
    parameter = next(model.parameters())
    numbers = torch.tensor(network.scale_numbers(table)).to(parameter)
    was_training = model.training
    try:
        with torch.no_grad():
            outputs = model.eval()(torch.tensor(codes, device=parameter.device), numbers)
    finally:
        model.train(was_training)
    candidates = {f"model {type(model).__name__}": outputs}
    if is_regression and hasattr(learn.loss_func, "activation"):
        loss_name = type(learn.loss_func).__name__
        candidates[f"activation of the loss {loss_name}"] = learn.loss_func.activation(outputs)
    y_pred = network.predict_raw(network.embed_rows(table))
    tolerance = MAX_OUTPUT_ERROR_FRACTION * (y_pred.std() + 0.01 * np.abs(y_pred).max())
    for description, tensor in candidates.items():
        expected = _to_array(tensor).ravel()
        if len(expected) != y_pred.size or not np.allclose(y_pred.ravel(), expected, 0, tolerance):
            raise ValueError(f"The {description} cannot be reproduced. {_REMEDY}")


def _build_output_projection(to: Any, output_count: int, classes: np.ndarray | None) -> np.ndarray:
    """Return the matrix from the learner's outputs to a number, a log odds or sorted logits."""
    if classes is None and output_count == 1:
        return np.ones((1, 1), np.float32)
    learner_classes = list(get_proc_attribute(to, "vocab", []))
    logits = np.eye(output_count, dtype=np.float32)
    if output_count == 1:  # It is the log odds of the second class.
        logits = np.array([[0, 1]], np.float32)
    if classes is None or logits.shape[1] != len(learner_classes):
        raise ValueError(
            f"The learner has n_out={output_count}, which does not match its target. {_REMEDY}"
        )
    vocabulary = Vocabulary(learner_classes)
    logits = logits[:, [vocabulary.encode_value(label) - 1 for label in classes]]
    return logits[:, 1:] - logits[:, :1] if len(classes) == 2 else logits
