"""A network that fastai trained, as arrays: prediction, attribution, saving and loading."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, ndtr

from fastembed_rf.common.state import State, check_array, check_equal, check_number, check_state
from fastembed_rf.data.schema import Schema, Table
from fastembed_rf.networks.inputs import NumericScaler

ACTIVATIONS: dict[str, Callable[[np.ndarray, float], np.ndarray]] = {
    "Identity": lambda x, _: x,
    "ReLU": lambda x, _: np.maximum(x, 0),
    "LeakyReLU": lambda x, slope: np.where(x > 0, x, slope * x),
    "ELU": lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0))),
    "GELU": lambda x, _: x * ndtr(x),
    "SiLU": lambda x, _: x * expit(x),
    "Mish": lambda x, _: x * np.tanh(np.logaddexp(x, 0)),
    "Sigmoid": lambda x, _: expit(x),
    "Tanh": lambda x, _: np.tanh(x),
}
"""Each takes the preactivations and one parameter. The keys are torch's class names."""
MAX_SCALED_MAGNITUDE = 1e15  # Keeps the layers' float32 arithmetic finite.
MIN_SECANT_WIDTH = 1e-4  # Over a narrower interval, float32 cannot resolve an activation's slope.


class DenseLayer(NamedTuple):
    """An affine map, which includes any batch normalization before it, and an activation."""

    weights: np.ndarray  # (input_width, output_width)
    biases: np.ndarray
    activation: str = "Identity"
    parameter: float = 0.0

    def apply_activation(self, preactivations: np.ndarray) -> np.ndarray:
        return ACTIVATIONS[self.activation](preactivations, self.parameter)


@dataclass(frozen=True, eq=False)
class ImportedNetwork:
    """Its input is the embeddings in order, followed by the scaled numbers."""

    matrices: dict[str, np.ndarray]  # by array: of codes, or of a missing indicator's 0 and 1
    numeric_names: list[str]
    scaler: NumericScaler
    is_soft_clipped: bool  # whether the scaled numbers are bounded, as in `train_embeddings`
    layers: list[DenseLayer]
    baseline_inputs: np.ndarray | None = None  # (1, width): the mean input in training

    @property
    def input_names(self) -> list[str]:
        """For each input, the table's array that it is computed from."""
        names = [name for name, matrix in self.matrices.items() for _ in range(matrix.shape[1])]
        return names + self.numeric_names

    def embed_rows(self, table: Table) -> np.ndarray:
        """Return the first layer's input, as float32 (row_count, width)."""
        parts = [
            matrix.take(table[name].astype(np.intp), axis=0, mode="clip")
            for name, matrix in self.matrices.items()
        ]
        return np.hstack([*parts, self.scale_numbers(table)], dtype=np.float32)

    def scale_numbers(self, table: Table) -> np.ndarray:
        if not self.numeric_names:
            return np.empty((table.row_count, 0))
        numbers = np.column_stack([table[name] for name in self.numeric_names])
        if self.is_soft_clipped:
            return self.scaler.transform(numbers)
        scaled = (numbers - self.scaler.centers) / self.scaler.scales
        return scaled.clip(-MAX_SCALED_MAGNITUDE, MAX_SCALED_MAGNITUDE)

    def predict_raw(self, inputs: np.ndarray) -> np.ndarray:
        """Return (row_count, output_count), for the result of `embed_rows`."""
        for layer in self.layers:
            inputs = layer.apply_activation(inputs @ layer.weights + layer.biases)
        return inputs

    def add_baseline(self, table: Table) -> Self:
        return replace(self, baseline_inputs=self.embed_rows(table).mean(0, keepdims=True))

    def compute_input_terms(self, inputs: np.ndarray, output_weights: np.ndarray) -> np.ndarray:
        """Split the weighted outputs' change from the baseline by DeepLIFT's rescale rule.

        `output_weights` is (row_count, output_count), and the result has the shape of `inputs`.
        """
        assert self.baseline_inputs is not None
        activations = np.vstack([self.baseline_inputs, inputs])
        slopes = []
        for layer in self.layers:
            preactivations = activations @ layer.weights + layer.biases
            activations = layer.apply_activation(preactivations)
            changes = preactivations[1:] - preactivations[0]
            changes[np.abs(changes) < MIN_SECANT_WIDTH] = MIN_SECANT_WIDTH
            ends = layer.apply_activation(preactivations[0] + changes)
            slopes.append((ends - activations[0]) / changes)
        multipliers = output_weights.astype(np.float32)
        for layer, slope in zip(reversed(self.layers), reversed(slopes)):
            multipliers = (multipliers * slope) @ layer.weights.T
        return multipliers * (inputs - self.baseline_inputs)

    def export_state(self) -> State:
        return {
            "matrices": self.matrices,
            "numbers": self.numeric_names,
            "centers": self.scaler.centers,
            "scales": self.scaler.scales,
            "is_soft_clipped": self.is_soft_clipped,
            "layers": [
                [layer.weights, layer.biases, layer.activation, layer.parameter]
                for layer in self.layers
            ],
            "baseline": self.baseline_inputs,
        }

    @classmethod
    def load_state(cls, state: State, schema: Schema, output_count: int, key: str) -> Self:
        for name, matrix in state["matrices"].items():
            check_state(name in schema.features_by_array, f"{key}.matrices", "names of features")
            shape = (schema.cardinalities.get(name, 2), None)
            check_array(matrix, f"{key}.matrices[{name!r}]", shape, np.float32)
        numeric_names = state["numbers"]
        are_numeric = set(numeric_names) <= set(schema.numeric_names)
        check_state(are_numeric, f"{key}.numbers", "names of numeric features")
        check_array(state["centers"], f"{key}.centers", (len(numeric_names),), np.float64)
        check_array(state["scales"], f"{key}.scales", (len(numeric_names),), np.float64, False)
        check_state((state["scales"] > 0).all(), f"{key}.scales", "positive values")
        width = len(numeric_names) + sum(matrix.shape[1] for matrix in state["matrices"].values())
        check_array(state["baseline"], f"{key}.baseline", (1, width), np.float32)
        layers = []
        for index, (weights, biases, activation, parameter) in enumerate(state["layers"]):
            layer_key = f"{key}.layers[{index}]"
            check_array(weights, f"{layer_key} weights", (width, None), np.float32)
            width = weights.shape[1]
            check_array(biases, f"{layer_key} biases", (width,), np.float32)
            check_state(activation in ACTIVATIONS, layer_key, f"one of {list(ACTIVATIONS)}")
            check_number(parameter, f"{layer_key} parameter")
            layers.append(DenseLayer(weights, biases, activation, parameter))
        check_equal(width, f"the output width of {key}", output_count)
        scaler = NumericScaler(state["centers"], state["scales"])
        return cls(
            state["matrices"],
            numeric_names,
            scaler,
            state["is_soft_clipped"],
            layers,
            state["baseline"],
        )
