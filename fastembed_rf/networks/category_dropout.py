"""Category dropout: masking categories in training, so that the networks learn the unknown code."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastembed_rf.common.jit import compile_kernel, draw_random_bits, get_pointers, shift_pointer
from fastembed_rf.data.dataset import TrainingData
from fastembed_rf.data.schema import Schema, Table
from fastembed_rf.features.category_dropout import (
    CategoryDropoutRule,
    find_dependent_arrays,
    find_single_valued_codes,
)
from fastembed_rf.networks.inputs import InputEncoder

# A category with this many rows would be masked in half of them. A higher value trains the unknown
# code more, and the rare categories less.
DROPOUT_STRENGTH_ROW_COUNT = 0.1


class CategoryDropout(NamedTuple):
    """The arrays by code concatenate the codes of all categorical features."""

    code_offsets: np.ndarray  # of each feature
    unseen_inputs: np.ndarray  # (feature_count, column_count): see `_compute_unseen_inputs`
    probabilities: np.ndarray  # by code: of masking this category independently of any rule
    is_single_group: np.ndarray  # by code: whether it has several rows, all with one group id
    rule_thresholds: np.ndarray  # the cumulative row fractions of the rules
    rule_masks: np.ndarray  # (rule_count, code_count): whether a rule masks a code


def build_category_dropout(
    inputs: InputEncoder, data: TrainingData, rules: Sequence[CategoryDropoutRule]
) -> CategoryDropout:
    cardinalities = [len(counts) for counts in inputs.category_counts.values()]
    offsets = np.cumsum([0, *cardinalities])
    probabilities = np.zeros(offsets[-1], np.float32)
    is_single_group = np.zeros(offsets[-1], np.uint8)
    rule_masks = np.zeros((len(rules), offsets[-1]), np.uint8)
    replaced_names = {rule.feature_name for rule in rules if rule.replaces_rare}
    for offset, (name, counts) in zip(offsets, inputs.category_counts.items()):
        codes = slice(offset, offset + len(counts))
        has_one_group = find_single_valued_codes(
            data.table[name], len(counts), data.folds.group_ids
        )
        is_single_group[codes] = has_one_group & (counts > 1)
        if name not in replaced_names:
            # A single-group category is unmasked as often as a category with one row is drawn.
            probabilities[codes] = np.where(
                is_single_group[codes],
                1 - 1 / counts.clip(1),
                compute_dropout_probabilities(counts, DROPOUT_STRENGTH_ROW_COUNT),
            )
        for mask, rule in zip(rule_masks, rules):
            mask[codes] = rule.masked_codes[name]
    return CategoryDropout(
        code_offsets=offsets[:-1],
        unseen_inputs=_compute_unseen_inputs(inputs, data.schema),
        probabilities=probabilities,
        is_single_group=is_single_group,
        rule_thresholds=np.cumsum([rule.network_fraction for rule in rules], dtype=float),
        rule_masks=rule_masks,
    )


def compute_dropout_probabilities(category_counts: np.ndarray, strength: float) -> np.ndarray:
    """Rare categories are masked most often, since they resemble unseen ones."""
    return (strength / (strength + category_counts)).astype(np.float32)


def _compute_unseen_inputs(inputs: InputEncoder, schema: Schema) -> np.ndarray:
    """Return, by categorical feature, the inputs that an unseen category sets; NaN elsewhere."""
    zeros = Table({name: np.zeros(1, int) for name in schema.features_by_array}, 1)
    unseen_row = inputs.encode_rows(zeros)[0]
    dependent_arrays = find_dependent_arrays(schema)
    sources = inputs.column_sources
    unseen_inputs = np.full((len(inputs.embedding_sizes), len(sources)), np.nan, np.float32)
    for row, name in zip(unseen_inputs, inputs.embedding_sizes):
        is_affected = [source == name or source in dependent_arrays[name] for source in sources]
        row[is_affected] = unseen_row[is_affected]
    return unseen_inputs


@compile_kernel
def mask_categories(rows: np.ndarray, dropout: CategoryDropout, random_state: np.ndarray) -> None:
    """Replace random categories of a batch of input rows by the unknown code, in place.

    A category that a rule masks, or that has a single group, also loses its dependent inputs.
    """
    arrays = get_pointers(dropout)
    all_values, state = get_pointers((rows, random_state))
    width = rows.shape[1]
    code_count = len(dropout.probabilities)
    thresholds = dropout.rule_thresholds
    for row in range(len(rows)):
        values = shift_pointer(all_values, row * width)
        rule_bits = draw_random_bits(state)
        rule_mask = arrays.rule_masks
        for threshold in thresholds:
            rule_mask = shift_pointer(rule_mask, code_count * (rule_bits > threshold * 2.0**32))
        has_rule = len(thresholds) > 0 and rule_bits <= thresholds[-1] * 2.0**32
        for feature in range(len(dropout.code_offsets)):
            code = arrays.code_offsets[feature] + int(values[feature])
            is_dropped = draw_random_bits(state) < arrays.probabilities[code] * 2.0**32
            if not (is_dropped or has_rule):
                continue
            is_unseen = (has_rule and rule_mask[code] > 0) or (
                is_dropped and arrays.is_single_group[code] > 0
            )
            values[feature] *= not (is_unseen or is_dropped)
            for column in range(width if is_unseen else 0):
                replacement = arrays.unseen_inputs[feature * width + column]
                values[column] = values[column] if np.isnan(replacement) else replacement
