"""Attributing the networks' prediction to their inputs, with DeepLIFT's rescale rule."""

from dataclasses import replace

import numpy as np

from fastembed_rf.common.parallel import generate_batches, single_blas_thread
from fastembed_rf.losses.links import Link
from fastembed_rf.networks.kernels.backward import apply_rescale_rule
from fastembed_rf.networks.layers import compute_preactivations
from fastembed_rf.networks.predictor import Background, FoldNetworks

_BATCH_ROW_COUNT = 256  # A larger batch has less overhead, but its activations exceed the cache.
REFERENCE_ROW_COUNT = 16  # More references integrate the link more accurately, and cost time.
# One point on the path from each reference to the prediction: evenly spaced, in shuffled order.
_PATH_FRACTIONS = (
    np.arange(REFERENCE_ROW_COUNT) * 7 % REFERENCE_ROW_COUNT + 0.5
) / REFERENCE_ROW_COUNT


def add_background(networks: FoldNetworks, rows: np.ndarray) -> FoldNetworks:
    """Return a copy with the mean input of `rows`, and raw predictions at their quantiles."""
    raw_prediction = networks.predict_raw(rows)
    mean_prediction = raw_prediction.mean(0)
    is_multiclass = networks.loss.output_count > 1
    sort_keys = mean_prediction.argmax(1) if is_multiclass else mean_prediction[:, 0]
    ranks = (2 * np.arange(REFERENCE_ROW_COUNT) + 1) * len(rows) // (2 * REFERENCE_ROW_COUNT)
    background = Background(
        baseline_inputs=networks.embed_rows(rows).mean(1, keepdims=True),
        reference_outputs=raw_prediction[:, sort_keys.argsort()[ranks]],
    )
    return replace(networks, background=background)


def compute_baseline_prediction(networks: FoldNetworks) -> np.ndarray:
    """Return the mean prediction for the background, by output."""
    _, reference_outputs = _get_background(networks)
    return networks.apply_inverse_link(reference_outputs).mean((0, 1))


def compute_input_contributions(
    networks: FoldNetworks, rows: np.ndarray, output_indices: np.ndarray
) -> np.ndarray:
    """Return what each first-layer input adds to the baseline prediction, for one output per row.

    The shape is (row_count, first_layer_width). Each unit distributes its change from the baseline
    over the changes of its inputs. A row sums approximately to its difference from the baseline.
    """
    baseline_inputs, reference_outputs = _get_background(networks)
    _, weights, biases = networks.layout.split_parameters(networks.parameters)
    baseline_preactivations = compute_preactivations(baseline_inputs, weights, biases, np)
    contributions = np.empty((len(rows), baseline_inputs.shape[2]))
    with single_blas_thread:
        for batch in generate_batches(len(rows), _BATCH_ROW_COUNT):
            inputs = networks.embed_rows(rows[batch])
            preactivations = compute_preactivations(inputs, weights, biases, np)
            multipliers = _integrate_link_gradient(
                networks.loss.link, reference_outputs, preactivations[-1], output_indices[batch]
            )
            for layer in reversed(range(len(weights) - 1)):
                multipliers = multipliers @ weights[layer + 1].swapaxes(1, 2)
                apply_rescale_rule(
                    multipliers, preactivations[layer], baseline_preactivations[layer]
                )
            multipliers = multipliers @ weights[0].swapaxes(1, 2)
            contributions[batch] = (multipliers * (inputs - baseline_inputs)).mean(0)
    contributions *= networks.target_scale  # This comes last, since it could overflow float32.
    return contributions


def _get_background(networks: FoldNetworks) -> tuple[np.ndarray, np.ndarray]:
    """A model of format 1 has no reference outputs, so those of its mean input are used."""
    assert networks.background is not None
    baseline_inputs, reference_outputs = networks.background
    if reference_outputs is None:
        _, weights, biases = networks.layout.split_parameters(networks.parameters)
        raw_prediction = compute_preactivations(baseline_inputs, weights, biases, np)[-1]
        reference_outputs = raw_prediction.repeat(REFERENCE_ROW_COUNT, 1)
    return baseline_inputs, reference_outputs


def _integrate_link_gradient(
    link: Link,
    reference_outputs: np.ndarray,
    raw_prediction: np.ndarray,
    output_indices: np.ndarray,
) -> np.ndarray:
    """Return the float32 mean gradient of the inverse link, from the references to each row."""
    output_index = output_indices[None, :, None]
    if link.is_linear:
        return link.compute_gradient(raw_prediction, output_index)
    total = np.zeros(raw_prediction.shape)
    references = np.split(reference_outputs, REFERENCE_ROW_COUNT, 1)
    for fraction, reference in zip(_PATH_FRACTIONS, references):
        point = reference + fraction * (raw_prediction - reference)
        total += link.compute_gradient(point.astype(float), output_index)
    return (total / REFERENCE_ROW_COUNT).astype(np.float32)
