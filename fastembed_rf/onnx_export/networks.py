"""The raw predictions of the fold networks and of an imported network, as graph nodes."""

from collections.abc import Callable, Sequence

import numpy as np

from fastembed_rf.networks.imported import MAX_SCALED_MAGNITUDE, ImportedNetwork
from fastembed_rf.networks.inputs import NumericScaler
from fastembed_rf.networks.kernels.inputs import SOFT_CLIP_STDS
from fastembed_rf.networks.predictor import FoldNetworks
from fastembed_rf.onnx_export.features import Arrays
from fastembed_rf.onnx_export.graph import Tensor, concatenate_tensors

ACTIVATIONS: dict[str, Callable[[Tensor, float], Tensor]] = {
    "Identity": lambda x, _: x,
    "ReLU": lambda x, _: x.apply("Relu"),
    "LeakyReLU": lambda x, slope: x.apply("LeakyRelu", alpha=float(slope)),
    "ELU": lambda x, alpha: x.apply("Elu", alpha=float(alpha)),
    "GELU": lambda x, _: x * ((x / 2**0.5).apply("Erf") + 1) / 2,
    "SiLU": lambda x, _: x * x.apply("Sigmoid"),
    "Mish": lambda x, _: x * x.apply("Softplus").apply("Tanh"),
    "Sigmoid": lambda x, _: x.apply("Sigmoid"),
    "Tanh": lambda x, _: x.apply("Tanh"),
}


def convert_fold_networks(networks: FoldNetworks, arrays: Arrays) -> Tensor:
    """Return float32 (network_count, row_count, output_count)."""
    encoder = networks.inputs
    _, weights, biases = networks.layout.split_parameters(networks.parameters)
    embeddings = networks.layout.split_embeddings(networks.parameters)
    # Adding these zeros gives every network the inputs that they share.
    zeros = np.zeros((len(networks.parameters), 1, 1), np.float32)
    parts = []
    for name, matrices in zip(encoder.column_sources, embeddings):
        if name in encoder.embedding_sizes:
            parts.append(arrays[name].gather_from(matrices, axis=1))
        else:
            ramps = arrays[name].compute_ramps(encoder.knots[name]).cast_values(np.float32)
            parts.append(ramps @ np.diff(matrices, axis=1) + matrices[:, :1])
    for name, log_counts in zip(encoder.counted_names, encoder.inference_log_counts):
        parts.append(arrays[name].gather_from(log_counts[:, None]) + zeros)
    if encoder.numeric_names:
        scaled = _scale_numbers(arrays, encoder.numeric_names, encoder.scaler)
        parts.append(_apply_soft_clip(scaled).cast_values(np.float32) + zeros)
    outputs = concatenate_tensors(parts, 2) @ weights[0] + biases[0]
    for weight, bias in zip(weights[1:], biases[1:]):
        outputs = outputs.apply("Relu") @ weight + bias
    return outputs


def convert_imported_network(network: ImportedNetwork, arrays: Arrays) -> Tensor:
    """Return float32 (row_count, output_count)."""
    parts = [arrays[name].gather_from(matrix) for name, matrix in network.matrices.items()]
    if network.numeric_names:
        scaled = _scale_numbers(arrays, network.numeric_names, network.scaler)
        if network.is_soft_clipped:
            scaled = _apply_soft_clip(scaled)
        parts.append(
            scaled.clip_values(-MAX_SCALED_MAGNITUDE, MAX_SCALED_MAGNITUDE).cast_values(np.float32)
        )
    outputs = concatenate_tensors(parts, 1)
    for layer in network.layers:
        preactivations = outputs @ layer.weights + layer.biases
        outputs = ACTIVATIONS[layer.activation](preactivations, layer.parameter)
    return outputs


def stack_arrays(arrays: Arrays, names: Sequence[str]) -> list[Tensor]:
    """Return each array as a float64 column."""
    return [arrays[name].cast_values(float).add_axis() for name in names]


def _scale_numbers(arrays: Arrays, names: Sequence[str], scaler: NumericScaler) -> Tensor:
    return (concatenate_tensors(stack_arrays(arrays, names), 1) - scaler.centers) / scaler.scales


def _apply_soft_clip(scaled: Tensor) -> Tensor:
    return scaled / (scaled * scaled / SOFT_CLIP_STDS**2 + 1).apply("Sqrt")
