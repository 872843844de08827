"""The mean size of each series, by which a multiplicative trend divides the target."""

from typing import NamedTuple, Self

import numpy as np

from fastembed_rf.common.state import State, check_array, check_number, check_sorted, check_state
from fastembed_rf.crossfit.target_encoding import (
    compute_smoothed_means,
    compute_weighted_sums,
    estimate_smoothing,
)
from fastembed_rf.data.dataset import TrainingData
from fastembed_rf.data.schema import Schema, Table
from fastembed_rf.forecast.series import SeriesKey, is_constant_by_series

MIN_SCALE_FRACTION = 0.01  # Of the median scale. A smaller scale would amplify a series' noise.
LOG_SCALE_STEP = 1 / 64  # Saved scales are rounded to this. A finer step reveals more.
MAX_BIN_COUNT = 16  # For a numeric attribute. More fit closer, and need more series.
# An attribute must remove this fraction of the leave-one-out error. A smaller one admits noise.
MIN_GAIN_FRACTION = 0.05
MAX_ATTRIBUTE_COUNT = 4  # More explain little, and keep columns from being pruned.


class Attribute(NamedTuple):
    """An effect on the logarithm of the scale, by a feature's code or by its numeric bin."""

    name: str
    edges: np.ndarray | None  # None for a categorical feature
    effects: np.ndarray

    def encode_values(self, values: np.ndarray) -> np.ndarray:
        return values if self.edges is None else self.edges.searchsorted(values)

    def get_effects(self, values: np.ndarray) -> np.ndarray:
        return self.effects[self.encode_values(values)]


class SeriesScales(NamedTuple):
    """A scale for each known series. An unknown one's is estimated from its attributes."""

    key: SeriesKey
    values: np.ndarray  # by series; item 0 is the base for an unknown one
    attributes: list[Attribute]
    mean: float  # over the training rows

    @property
    def feature_names(self) -> list[str]:
        return [*self.key.names, *(attribute.name for attribute in self.attributes)]

    def compute_scales(self, table: Table) -> np.ndarray:
        codes = self.key.encode_rows(table)
        scales = self.values[codes]
        if not codes.all():
            for attribute in self.attributes:
                scales *= np.exp(attribute.get_effects(table[attribute.name]) * (codes == 0))
        return scales

    def export_state(self) -> State:
        return {
            "key": self.key.export_state(),
            "values": self.values,
            "attributes": [[name, edges, effects] for name, edges, effects in self.attributes],
            "mean": self.mean,
        }

    @classmethod
    def load_state(cls, state: State, schema: Schema, key: str) -> Self:
        series_key = SeriesKey.load_state(state["key"], schema.cardinalities, f"{key}.key")
        check_array(state["values"], f"{key}.values", (series_key.cardinality,))
        check_state((state["values"] > 0).all(), f"{key}.values", "positive values")
        check_number(state["mean"], f"{key}.mean", 0)
        attributes = [Attribute(*attribute) for attribute in state["attributes"]]
        for name, edges, effects in attributes:
            item_key = f"{key}.attributes[{name!r}]"
            check_state(name in schema.features_by_array, item_key, "the name of a feature")
            if edges is not None:
                check_sorted(edges, f"{item_key} edges")
            count = schema.cardinalities[name] if edges is None else len(edges) + 1
            check_array(effects, f"{item_key} effects", (count,))
        return cls(series_key, state["values"], attributes, state["mean"])


def fit_scales(data: TrainingData, key: SeriesKey) -> SeriesScales:
    """Return each series' mean absolute target, which must not be zero for all of them.

    Zeros, as before a product's launch, say little about a series' size. A series with few other
    values is shrunk towards the scale that its attributes predict.
    """
    target = data.target
    codes = key.encode_rows(data.table)
    magnitudes = np.abs(target.values)
    sums = compute_weighted_sums(codes, key.cardinality, magnitudes[:, None], target.weights)
    means = compute_smoothed_means(sums, 1e-100)[:, 0]
    nonzero_counts = np.bincount(codes, target.weights * magnitudes > 0, key.cardinality)
    is_measured = nonzero_counts > 0
    means = means.clip(MIN_SCALE_FRACTION * np.median(means[is_measured]))
    attributes: list[Attribute] = []
    if key.names:
        row_indices = np.zeros(key.cardinality, np.intp)
        row_indices[codes] = np.arange(len(codes))
        is_measured[0] &= not is_measured[1:].any()  # Code 0 pools the series with few rows.
        log_means = _round_log_scales(means[is_measured])
        attributes, base = _fit_attributes(data, codes, row_indices[is_measured], log_means)
        effects = sum(each.get_effects(data.table[each.name][row_indices]) for each in attributes)
        row_counts = np.bincount(codes, target.weights > 0, key.cardinality).clip(1)
        shrinkage = (1 - nonzero_counts / row_counts) / (1 + nonzero_counts)
        means += shrinkage * (np.exp(base + effects) - means)
        log_scales = np.r_[base, _round_log_scales(means[1:])]
    else:
        log_scales = _round_log_scales(means)
    scales = np.exp(log_scales)
    mean = float(np.average(scales[codes], weights=target.weights))
    return SeriesScales(key, scales, attributes, mean)


def _round_log_scales(scales: np.ndarray) -> np.ndarray:
    """Return the logarithms of `scales`, as multiples of `LOG_SCALE_STEP`."""
    return LOG_SCALE_STEP * np.rint(np.log(scales) / LOG_SCALE_STEP)


def _fit_attributes(
    data: TrainingData, codes: np.ndarray, row_indices: np.ndarray, log_scales: np.ndarray
) -> tuple[list[Attribute], float]:
    """Explain `log_scales` by forward selection. Return the attributes, and the base scale.

    `row_indices` has one row of each series in `log_scales`.
    """
    candidates = []
    for name in data.schema.features_by_array:
        if is_constant_by_series(data.table[name], codes):
            values = data.table[name][row_indices]
            bin_count = min(MAX_BIN_COUNT, 1 + int(len(values) ** 0.5))
            edges = np.unique(np.quantile(values, np.arange(1, bin_count) / bin_count))
            cardinality = data.schema.cardinalities.get(name)
            effects = np.zeros(cardinality or len(edges) + 1)
            candidate = Attribute(name, None if cardinality else edges, effects)
            candidates.append((candidate, candidate.encode_values(values)))

    residuals = log_scales - log_scales.mean()
    attributes: list[Attribute] = []
    while candidates and len(attributes) < MAX_ATTRIBUTE_COUNT:
        fits = [_fit_effects(candidate, bins, residuals) for candidate, bins in candidates]
        index = int(np.argmin([error for error, _ in fits]))
        error, attribute = fits[index]
        if error >= (1 - MIN_GAIN_FRACTION) * (residuals @ residuals):
            break
        residuals = residuals - attribute.effects[candidates.pop(index)[1]]
        attributes.append(attribute)
    return attributes, float(log_scales.mean() + np.log(np.exp(residuals).mean()))


def _fit_effects(
    attribute: Attribute, bins: np.ndarray, residuals: np.ndarray
) -> tuple[float, Attribute]:
    """Return the leave-one-out squared error of the smoothed means by bin, and those means."""
    weights = np.ones(len(bins))
    sums = compute_weighted_sums(bins, len(attribute.effects), residuals[:, None], weights)
    smoothing = estimate_smoothing(sums, float(residuals @ residuals))
    errors = residuals - compute_smoothed_means(sums[bins] - np.c_[weights, residuals], smoothing).T
    effects = compute_smoothed_means(sums, smoothing)[:, 0]
    return float((errors**2).sum()), attribute._replace(effects=effects)
