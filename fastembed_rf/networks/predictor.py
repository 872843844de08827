"""Trained networks as arrays: prediction, saving and loading."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from fastembed_rf.common.lookup import look_up_embeddings
from fastembed_rf.common.parallel import generate_batches, map_threads
from fastembed_rf.common.state import State, check_array, check_equal, check_number
from fastembed_rf.data.schema import Table
from fastembed_rf.losses.base import Loss
from fastembed_rf.networks.folding import FoldedNetworks, fold_networks, run_folded_networks
from fastembed_rf.networks.inputs import InputEncoder
from fastembed_rf.networks.layout import ParameterLayout, build_layout, join_parameters


class Background(NamedTuple):
    """The reference values from which contributions are measured."""

    baseline_inputs: np.ndarray  # (network_count, 1, width): the first layer's mean input
    reference_outputs: np.ndarray | None  # representative raw predictions; None in format 1


@dataclass
class FoldNetworks:
    """Networks with one architecture. The first axis of every array is the network.

    Arguments named `rows` are from `InputEncoder.encode_rows`.
    """

    inputs: InputEncoder
    layout: ParameterLayout
    parameters: np.ndarray  # float32 (network_count, parameter_count)
    loss: Loss
    target_center: float  # The networks learned (y_true - target_center) / target_scale.
    target_scale: float
    background: Background | None = None  # set by `attribution.add_background`

    def get_embedding_matrices(self) -> dict[str, np.ndarray]:
        """Return views (network_count, cardinality, size) of `parameters`, by feature."""
        return dict(zip(self.inputs.embedding_sizes, self.layout.split_embeddings(self.parameters)))

    def select_network(self, index: int) -> Self:
        return replace(self, parameters=self.parameters[index : index + 1])

    def select_outputs(self, outputs: slice) -> Self:
        """Return networks with the same hidden layers, and only these raw `outputs`."""
        embeddings, weights, biases = self.layout.split_parameters(self.parameters)
        weights[-1] = weights[-1][..., outputs]
        biases[-1] = biases[-1][..., outputs]
        widths = [*self.layout.layer_widths[:-1], weights[-1].shape[2]]
        layout = build_layout(self.layout.embedding_shapes, widths)
        return replace(self, layout=layout, parameters=join_parameters(embeddings, weights, biases))

    def embed_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the first layer's input, as float32 (network_count, row_count, width)."""
        out = np.empty((len(self.parameters), len(rows), self.layout.layer_widths[0]), np.float32)
        for parameters, network_out in zip(self.parameters, out):
            look_up_embeddings(parameters, self.layout.embedding_shapes, rows, network_out)
        return out

    def predict_raw(self, rows: np.ndarray) -> np.ndarray:
        """Return float32 (network_count, row_count, output_count)."""
        out = np.empty((len(self.parameters), len(rows), self.layout.layer_widths[-1]), np.float32)
        run_folded_networks(self._folded_networks, rows, out)
        return out

    @cached_property
    def _folded_networks(self) -> FoldedNetworks:
        """`parameters` must not change once it has predicted: use `replace`."""
        return fold_networks(self.parameters, self.layout, len(self.inputs.embedding_sizes))

    def apply_inverse_link(self, raw_prediction: np.ndarray) -> np.ndarray:
        """Return float64 predictions in the target's units, or class probabilities."""
        y_pred = self.loss.link.apply_inverse(raw_prediction.astype(float))
        return y_pred if self.loss.class_count else y_pred * self.target_scale + self.target_center

    def predict_per_network(self, rows: np.ndarray) -> np.ndarray:
        return self.apply_inverse_link(self.predict_raw(rows))

    def predict_mean(self, table: Table) -> np.ndarray:
        predictions = self.predict_per_network(self.inputs.encode_rows(table))
        return predictions.sum(0) / len(predictions)  # `mean` is slower for one row.

    def predict_out_of_fold(
        self,
        get_rows: Callable[[np.ndarray, int], np.ndarray],
        fold_indices: np.ndarray,
        n_jobs: int | None,
    ) -> np.ndarray:
        """Return each row's prediction by the network that was not trained on its fold.

        `get_rows(row_indices, network_index)` returns the input rows.
        """
        class_count = self.loss.class_count
        dtype = np.float32 if class_count else np.float64
        y_pred = np.empty((len(fold_indices), max(class_count, 1)), dtype)

        def predict_fold(fold_index: int) -> None:
            network = self.select_network(fold_index)
            row_indices = np.flatnonzero(fold_indices == fold_index)
            for batch in generate_batches(len(row_indices), 4096):
                rows = get_rows(row_indices[batch], fold_index)
                y_pred[row_indices[batch]] = network.predict_per_network(rows)[0]

        map_threads(predict_fold, range(len(self.parameters)), n_jobs)
        return y_pred

    def export_state(self) -> State:
        """The loss is not included, since the model saves it."""
        assert self.background is not None
        embeddings, weights, biases = self.layout.split_parameters(self.parameters)
        return self.inputs.export_state() | {
            "tables": embeddings,
            "weights": weights,
            "biases": biases,
            "mean": self.target_center,
            "spread": self.target_scale,
            "usual": self.background.baseline_inputs,
            "typical": self.background.reference_outputs,
        }

    @classmethod
    def load_state(
        cls, state: State, numeric_names: list[str], cardinalities: dict[str, int], loss: Loss
    ) -> Self:
        inputs = InputEncoder.load_state(state, numeric_names, cardinalities)
        embeddings = state["tables"]
        weights = state["weights"]
        biases = state["biases"]
        element_count = int(inputs.embedding_shapes.prod(1).sum())
        check_array(embeddings, "nets.tables", (None, element_count), np.float32)
        network_count = len(embeddings)
        check_number(network_count, "len(nets.tables)", 1)
        check_number(len(weights), "len(nets.weights)", 1)
        check_equal(len(biases), "len(nets.biases)", len(weights))
        widths = [inputs.first_layer_width]
        for layer, (weight, bias) in enumerate(zip(weights, biases)):
            weight_shape = (network_count, widths[-1], None)
            check_array(weight, f"nets.weights[{layer}]", weight_shape, np.float32)
            widths.append(weight.shape[2])
            check_array(bias, f"nets.biases[{layer}]", (network_count, 1, widths[-1]), np.float32)
        check_equal(widths[-1], "nets.weights[-1].shape[2]", loss.output_count)
        check_number(state["mean"], "nets.mean")
        check_number(state["spread"], "nets.spread", 0)
        check_array(state["usual"], "nets.usual", (network_count, 1, widths[0]))
        if state["typical"] is not None:
            check_array(state["typical"], "nets.typical", (network_count, None, widths[-1]))
        return cls(
            inputs=inputs,
            layout=build_layout(inputs.embedding_shapes, widths),
            parameters=join_parameters(embeddings, weights, biases),
            loss=loss,
            target_center=state["mean"],
            target_scale=state["spread"],
            background=Background(state["usual"], state["typical"]),
        )
