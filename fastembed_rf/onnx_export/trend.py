"""`Trend.restore_targets` as graph nodes."""

import numpy as np

from fastembed_rf.forecast.scales import SeriesScales
from fastembed_rf.forecast.series import SeriesKey
from fastembed_rf.forecast.trend import Term, Trend
from fastembed_rf.onnx_export.features import Arrays, encode_pairs
from fastembed_rf.onnx_export.graph import Graph, Tensor, add_tensors


def restore_trend(trend: Trend, arrays: Arrays, y_pred: Tensor) -> Tensor:
    leads = (arrays[trend.feature_name].cast_values(float) - trend.last_time) / trend.period_length
    terms = [_compute_deviations(term, arrays, leads) for term in trend.terms]
    deviations = add_tensors([leads.graph.fill_rows(0.0), *terms]).add_axis()
    if trend.scales is None:
        return y_pred + deviations
    factors = (deviations + 1).apply("Max", trend.min_factor)
    y_pred = y_pred * factors
    if trend.allows_offset:
        y_pred = y_pred + (deviations + 1 - factors)
    return y_pred * _compute_scales(trend.scales, leads.graph, arrays).add_axis()


def _encode_series(key: SeriesKey, graph: Graph, arrays: Arrays) -> Tensor:
    codes = graph.fill_rows(np.int64(0))
    for name, index in zip(key.names, key.indexes):
        codes = encode_pairs(index, codes, arrays[name])
    return codes


def _compute_deviations(term: Term, arrays: Arrays, leads: Tensor) -> Tensor:
    codes = _encode_series(term.key, leads.graph, arrays)

    def gather_values(table: np.ndarray, indices: Tensor) -> Tensor:
        flat_indices = indices.cast_values(np.int64) * table.shape[1] + codes
        return flat_indices.gather_from(table.ravel()).cast_values(float)

    # The extra knot repeats the last level, so that every position has a next one.
    levels = np.vstack([term.levels, term.levels[-1], term.levels[-1]])
    positions = leads.compute_ramps(np.append(term.leads, term.leads[-1] + 1)).sum_axis(1)
    indices = positions.apply("Floor")
    lower = gather_values(levels, indices)
    deviations = lower + (positions - indices) * (gather_values(levels, indices + 1) - lower)
    if len(term.season):  # See `compute_season_slots`.
        slots = (leads.apply("Round") - 0.5) % term.periods_per_year
        deviations += gather_values(
            term.season, slots.apply("Floor").clip_values(0, len(term.season) - 1)
        )
    return deviations


def _compute_scales(scales: SeriesScales, graph: Graph, arrays: Arrays) -> Tensor:
    codes = _encode_series(scales.key, graph, arrays)
    values = codes.gather_from(scales.values).cast_values(float)
    for attribute in scales.attributes:
        bins = arrays[attribute.name]
        if attribute.edges is not None:
            is_above = bins.cast_values(float).add_axis().compare("Greater", attribute.edges)
            bins = is_above.cast_values(np.int64).sum_axis(1)
        factors = bins.gather_from(np.exp(attribute.effects)).cast_values(float)
        values = values.replace_where(codes.compare("Equal", 0), values * factors)
    return values
