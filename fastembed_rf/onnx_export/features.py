"""Each feature's `transform_columns` as graph nodes: int64 codes, or float32 numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastembed_rf.common.errors import InputError, Parameter
from fastembed_rf.data.schema import FeatureTransformer, Schema
from fastembed_rf.data.vocabulary import UNKNOWN_CODE
from fastembed_rf.features import cross_kernels
from fastembed_rf.features.categorical import CategoricalFeature
from fastembed_rf.features.crosses import CodePairIndex, FeatureCross
from fastembed_rf.features.exposure import ExposureFeature
from fastembed_rf.features.location import (
    MAX_LATITUDE_DEGREES,
    MAX_LONGITUDE_DEGREES,
    LocationFeature,
)
from fastembed_rf.features.numeric import MAX_MAGNITUDE, MISSING_INDICATOR, NumericFeature
from fastembed_rf.features.rank import RankFeature
from fastembed_rf.features.time.history import EntityHistory
from fastembed_rf.features.tokens import hashing
from fastembed_rf.onnx_export.graph import Tensor, concatenate_tensors
from fastembed_rf.onnx_export.inputs import GraphSource

type Arrays = dict[str, Tensor]
"""The counterpart of a `Table`."""


def check_exportable_features(schema: Schema) -> None:
    """Raise an `InputError` that names every column with a feature that has no converter."""
    readings = dict(
        reading
        for feature in schema.features
        if type(feature) not in _CONVERTERS
        for reading in feature.get_readings()
    )
    if readings:
        uses = ", ".join(f"the {reading} of {column!r}" for column, reading in readings.items())
        raise InputError(
            f"The model uses {uses}, which ONNX's standard operators cannot compute. Fit it with ",
            Parameter("readings", {column: [] for column in readings}),
            " to export it.",
        )


def convert_features(schema: Schema, source: GraphSource) -> Arrays:
    arrays: Arrays = {}
    for feature in schema.features:
        values = _CONVERTERS[type(feature)](feature, source, arrays)
        arrays.update(zip(feature.array_names, values, strict=True))
    return arrays


def encode_pairs(index: CodePairIndex, left_codes: Tensor, right_codes: Tensor) -> Tensor:
    keys = left_codes.cast_values(np.int64) * 2**32 + right_codes.cast_values(np.int64)
    codes = {key: code for code, key in enumerate(index.keys.tolist(), 1)}
    return keys.look_up(codes, np.int64(UNKNOWN_CODE))


def _convert_number(feature: NumericFeature, source: GraphSource, _: Arrays) -> list[Tensor]:
    if feature.part == MISSING_INDICATOR:
        values = source.get_numbers(feature.column).compare("IsNaN").cast_values(float)
    else:
        values = source.get_numbers(feature.column, feature.part)
    values = values.replace_where(values.compare("IsNaN"), feature.fill_value) - feature.offset
    limit = MAX_MAGNITUDE / feature.scale
    return [(values.clip_values(-limit, limit) * feature.scale).cast_values(np.float32)]


def _convert_category(feature: CategoricalFeature, source: GraphSource, _: Arrays) -> list[Tensor]:
    return [source.encode_categories(feature.column, feature.part, feature.vocabulary)]


def _convert_rank(feature: RankFeature, source: GraphSource, _: Arrays) -> list[Tensor]:
    codes = source.encode_categories(feature.column, None, feature.vocabulary)
    is_unknown = codes.compare("Equal", UNKNOWN_CODE)
    return [codes.cast_values(np.float32).replace_where(is_unknown, feature.fill_rank)]


def _convert_exposure(feature: ExposureFeature, source: GraphSource, _: Arrays) -> list[Tensor]:
    """No member reads it, so it stays float64. A value that `predict` rejects is NaN."""
    values = source.get_numbers(feature.column)
    return [values.convert_operand(np.nan).replace_where(values >= 0, values), values * 0]


def _convert_cross(feature: FeatureCross, _: GraphSource, arrays: Arrays) -> list[Tensor]:
    parents = [arrays[parent.name] for parent in feature.parents]
    if feature.salt is None:
        return [encode_pairs(feature.index, *parents)]
    hashes = parents[0].graph.add_constant(feature.salt, np.uint64)
    for values in parents:  # See `cross_kernels.hash_rows`.
        state = (hashes ^ _compute_float_bits(values)) * cross_kernels.FIRST_MULTIPLIER
        state = (state ^ state >> 32) * cross_kernels.SECOND_MULTIPLIER
        hashes = hashes + (state ^ state >> 32)
    return [encode_pairs(feature.index, hashes >> 33, hashes & 2**31 - 1)]


def _compute_float_bits(values: Tensor) -> Tensor:
    """Return the bits of float32 `values` as uint64. Zero has no sign, as in `hash_rows`."""
    values = values.cast_values(float)
    magnitudes = values.apply("Abs")
    # The exponent field is the number of normal powers of two up to the magnitude.
    exponents = (
        (magnitudes.add_axis() >= 2.0 ** np.arange(-126, 128)).cast_values(np.int64).sum_axis(1)
    )
    fields = np.arange(255).clip(1)  # Subnormal numbers have the spacing of field 1.
    significands = magnitudes / exponents.gather_from(2.0 ** (fields - 150))
    signs = values.compare("Less", 0).cast_values(float)
    bits = significands + exponents.gather_from((fields - 1) * 2.0**23) + signs * 2**31
    return bits.cast_values(np.uint64)


def _convert_history(feature: EntityHistory, source: GraphSource, arrays: Arrays) -> list[Tensor]:
    entities = arrays[feature.entity.name]
    target_width = feature.levels.shape[1]
    deviations = source.graph.fill_rows(np.zeros(target_width))
    if season := feature.seasonal_effect:
        periods = source.get_numbers(feature.date_column, season.part)
        periods = periods.replace_where(periods.compare("IsNaN"), 0)
        codes = encode_pairs(season.pairs, entities, periods)
        deviations = deviations + codes.gather_from(season.effects).cast_values(float)
    if recent := feature.recent_level:
        distances = (source.get_numbers(feature.date_column) - recent.end_time).apply("Abs")
        decay = distances.convert_operand(0.5).apply("Pow", distances / recent.half_life)
        decay = decay.replace_where(decay.compare("IsNaN"), 0).add_axis()
        deviations = deviations + entities.gather_from(recent.effects).cast_values(float) * decay
    levels = entities.gather_from(feature.levels).cast_values(float)
    return _split_columns(
        concatenate_tensors([levels + deviations, deviations], 1), 2 * target_width
    )


def _convert_location(feature: LocationFeature, source: GraphSource, _: Arrays) -> list[Tensor]:
    latitudes, longitudes = (source.get_numbers(column).add_axis() for column in feature.columns)
    has_latitude = latitudes.apply("Abs") <= MAX_LATITUDE_DEGREES
    is_invalid = (has_latitude & (longitudes.apply("Abs") <= MAX_LONGITUDE_DEGREES)).apply("Not")
    state = source.graph.add_constant(np.arange(len(feature.grids)), np.uint64)
    for axis in range(2):  # See `location._hash_cells`.
        latitude_factors, longitude_factors, offsets = feature.grids[:, axis].T
        coordinates = latitudes * latitude_factors + longitudes * longitude_factors + offsets
        cells = coordinates.replace_where(is_invalid, 0).apply("Floor").cast_values(np.int64)
        state = _combine_hash(_combine_hash(state, axis), cells.cast_values(np.uint64))
    tokens = (_combine_hash(state, 0) >> 32 & 0xFFFFFFFE).cast_values(np.int64)
    model = feature.model
    indices = tokens.look_up({key: i for i, key in enumerate(model.hashes.tolist())}, np.int64(-1))
    idf = (
        indices.gather_from(np.append(model.idf, 0)).cast_values(float).replace_where(is_invalid, 0)
    )
    weights = indices.gather_from(np.pad(model.weights, [(0, 1), (0, 0)]).astype(np.float32))
    norms = (idf * idf).sum_axis(1).apply("Sqrt").apply("Max", 1e-300).add_axis()
    scores = (idf.add_axis() * weights.cast_values(float)).sum_axis(1) / norms
    return _split_columns(scores, model.output_width)


def _combine_hash(state: Tensor, value: Tensor | int) -> Tensor:
    bits = (state ^ value) * hashing.MULTIPLIER + hashing.INCREMENT
    return bits ^ bits >> 29


def _split_columns(matrix: Tensor, column_count: int) -> list[Tensor]:
    matrix = matrix.cast_values(np.float32)
    return [matrix.take_columns(index) for index in range(column_count)]


_CONVERTERS: dict[type[FeatureTransformer], Callable[[Any, GraphSource, Arrays], list[Tensor]]] = {
    NumericFeature: _convert_number,
    CategoricalFeature: _convert_category,
    RankFeature: _convert_rank,
    ExposureFeature: _convert_exposure,
    FeatureCross: _convert_cross,
    EntityHistory: _convert_history,
    LocationFeature: _convert_location,
}
