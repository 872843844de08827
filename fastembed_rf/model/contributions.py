"""The attribution of a model's prediction to the user's columns."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array
from scipy.special import exprel

from fastembed_rf.common.sampling import sample_row_indices
from fastembed_rf.data.schema import Schema, Table
from fastembed_rf.ensemble.base import Contributions
from fastembed_rf.model.predictor import Model

IMPORTANCE_ROW_COUNT = 500  # More rows steady the importances, and cost fit time.


def compute_contributions(
    model: Model, table: Table, output_index: int | None = None
) -> np.ndarray:
    """Return (row_count, 1 + column_count): a baseline and terms that sum to the prediction.

    They are on the scale of the fit, for one class: by default, each row's most probable.
    """
    if exposure := model.exposure:  # The other terms are those at the mean exposure.
        rate_terms = compute_contributions(replace(model, exposure=None), table)
        terms = exposure.mean * rate_terms
        column_index = 1 + model.schema.columns.index(exposure.feature.columns[0])
        terms[:, column_index] = (exposure.read_values(table) - exposure.mean) * rate_terms.sum(1)
        return terms
    y_pred = model.predict(table)
    if output_index is None:
        output_indices = y_pred.argmax(1)
    else:
        output_indices = np.full(table.row_count, output_index)
    baseline, terms = _sum_member_contributions(model, table, output_indices)

    if model.trend:
        effects = list(model.trend.split_effect(model.schema, table, baseline + terms.sum(1)))
        if model.trend.scales:
            baseline *= model.trend.scales.mean
            terms *= model.trend.scales.mean
        for column, effect in effects:
            terms[:, model.schema.columns.index(column)] += effect

    # An approximate attribution and `min_prediction` leave a remainder. The terms absorb it in
    # proportion to their magnitudes, and the baseline does if they are all zero.
    remainder = y_pred[np.arange(table.row_count), output_indices] - baseline - terms.sum(1)
    magnitudes = np.abs(terms)
    totals = magnitudes.sum(1)
    terms += magnitudes * (remainder / np.where(totals > 0, totals, 1))[:, None]
    return np.c_[baseline + np.where(totals > 0, 0, remainder), terms]


def convert_to_target_units(model: Model, contributions: np.ndarray) -> np.ndarray:
    """Rescale the result of `compute_contributions` to sum to the prediction in its own units."""
    if not model.log_target:
        return contributions
    baseline = np.exp(contributions[:, :1])
    terms = contributions[:, 1:]
    return np.c_[baseline, terms * baseline * exprel(terms.sum(1, keepdims=True))]


def compute_column_importances(model: Model, table: Table) -> np.ndarray:
    """Return each column's fraction of the absolute terms, on a sample of the rows."""
    sample = table.take_rows(sample_row_indices(table.row_count, IMPORTANCE_ROW_COUNT))
    magnitudes = np.abs(compute_contributions(model, sample)[:, 1:]).mean(0)
    return magnitudes / (magnitudes.sum() or 1)


def sum_by_column(model: Model, tree_column_values: np.ndarray) -> np.ndarray:
    """Convert one value per column of the tree matrix to one per column of the user's.

    The value of a feature with several source columns is divided equally among them.
    """
    schema = model.schema
    column_indices = {column: index for index, column in enumerate(schema.columns)}
    totals = np.zeros(len(schema.columns))
    for array_name, value in zip(model.tree_encoder.array_names, tree_column_values, strict=True):
        source_columns = schema.features_by_array[array_name].columns
        for column in source_columns:
            totals[column_indices[column]] += value / len(source_columns)
    return totals


def _sum_member_contributions(
    model: Model, table: Table, output_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the baseline and the terms by column, before the trend."""
    schema = model.schema
    inputs = model.build_member_inputs(table)
    baseline = np.zeros(table.row_count)
    array_terms = np.zeros((table.row_count, len(schema.features_by_array)))
    for name, weight in model.weights.items():
        if weight:
            contributions = model.members[name].compute_contributions(inputs, output_indices)
            baseline += weight * contributions.baseline
            array_terms += weight * _sum_terms_by_array(schema, contributions)
    terms = schema.sum_contributions_by_column(table, array_terms)
    return model.calibration_factor * baseline, model.calibration_factor * terms


def _sum_terms_by_array(schema: Schema, contributions: Contributions) -> np.ndarray:
    index_by_name = {name: index for index, name in enumerate(schema.features_by_array)}
    array_indices = np.array([index_by_name[name] for name in contributions.array_names], np.intp)
    term_count = len(array_indices)
    indicators = csr_array(
        (np.ones(term_count), (np.arange(term_count), array_indices)),
        shape=(term_count, len(index_by_name)),
    )
    return contributions.terms @ indicators
