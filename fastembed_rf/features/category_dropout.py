"""Category dropout: masking known categories in some training rows, to learn about unseen ones.

Rare categories are a biased sample of unseen ones: rare job titles are senior ones. So a random
fraction of all rows is also presented as if its category had not occurred in training.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastembed_rf.common.jit import compile_kernel
from fastembed_rf.common.sampling import sample_row_indices
from fastembed_rf.crossfit.scorer import ValidationScorer
from fastembed_rf.crossfit.target_encoding import compute_out_of_fold_means
from fastembed_rf.data.dataset import TrainingData
from fastembed_rf.data.schema import Schema, Table
from fastembed_rf.data.vocabulary import UNKNOWN_CODE
from fastembed_rf.features.categorical import CategoricalFeature
from fastembed_rf.features.crosses import FeatureCross

DROPOUT_ROW_FRACTION = 0.12  # More helps unseen categories, but costs the known ones, and time.
MAX_RULE_COUNT = 6  # A weak feature needs no rule, since little is lost with its category.
MAX_UNREGULARIZED_CARDINALITY = 30  # Above it, masking also stops the networks from memorising.
# If more rows have a category that occurs in no other fold, those rows are a representative sample.
MIN_REPRESENTATIVE_ROW_FRACTION = 0.12
# Per hashed cross, within another DROPOUT_ROW_FRACTION. More helps unseen combinations, and costs
# the known ones.
CROSS_DROPOUT_ROW_FRACTION = 0.04
MAX_SAMPLE_ROW_COUNT = 60_000  # More rows refine the features' ranking, and cost time.


class CategoryDropoutRule(NamedTuple):
    """One feature's category is masked in a fraction of the rows."""

    feature_name: str
    network_fraction: float
    forest_fraction: float
    replaces_rare: bool  # Only masked rows, and no rare category, then train the unknown code.
    masked_codes: dict[str, np.ndarray]  # by feature and code: whether it is masked in those rows


def plan_category_dropout(data: TrainingData) -> list[CategoryDropoutRule]:
    """Divide the masked rows among the categorical features that best predict the target.

    An unseen artist has unseen albums, and an unseen store has unseen crosses. So a rule also masks
    each category of another feature that occurs with only one category of the masked feature.
    """
    agreements, single_fold_fractions = _score_categorical_features(data)
    names = sorted(agreements, key=lambda name: -agreements[name])[:MAX_RULE_COUNT]
    sum_of_squares = sum(agreements[name] ** 2 for name in names)
    # Class labels are noisy, so a weak feature cannot cause a large error on an unseen category.
    damping = min(1, 2 * max(agreements.values(), default=0)) if data.target.class_count else 1
    cardinalities = data.schema.cardinalities
    rules = []
    for name in names:
        fraction = DROPOUT_ROW_FRACTION * agreements[name] ** 2 / sum_of_squares
        forest_fraction = damping * fraction
        needs_regularization = cardinalities[name] > MAX_UNREGULARIZED_CARDINALITY
        network_fraction = fraction if needs_regularization else forest_fraction
        replaces_rare = bool(
            single_fold_fractions[name] < MIN_REPRESENTATIVE_ROW_FRACTION
            and forest_fraction > DROPOUT_ROW_FRACTION / MAX_RULE_COUNT
        )
        masked_codes = _find_masked_codes(data, name)
        rules.append(
            CategoryDropoutRule(
                name, network_fraction, forest_fraction, replaces_rare, masked_codes
            )
        )
    return rules + _plan_cross_dropout(data)


def _plan_cross_dropout(data: TrainingData) -> list[CategoryDropoutRule]:
    """Return a rule for each hashed cross that has too few rare codes to train its unknown code.

    Known values can form an unseen combination: a day, a month and a weekday do in a later year.
    """
    names = []
    for cross in data.schema.get_features(FeatureCross):
        if cross.salt is not None:
            codes = data.table[cross.name]
            is_single_fold = find_single_valued_codes(
                codes, cross.cardinality, data.folds.fold_indices
            )
            is_single_fold[UNKNOWN_CODE] = True  # the combinations with one row
            if is_single_fold[codes].mean() < MIN_REPRESENTATIVE_ROW_FRACTION:
                names.append(cross.name)
    fraction = min(CROSS_DROPOUT_ROW_FRACTION, DROPOUT_ROW_FRACTION / max(len(names), 1))
    return [
        CategoryDropoutRule(name, fraction, fraction, False, _find_masked_codes(data, name))
        for name in names
    ]


def _find_masked_codes(data: TrainingData, name: str) -> dict[str, np.ndarray]:
    """Return, by feature and code, whether it occurs with only one code of the feature `name`."""
    table = data.table
    cardinalities = data.schema.cardinalities
    return data.map_columns(
        lambda other: find_single_valued_codes(table[other], cardinalities[other], table[name]),
        cardinalities,
    )


def _score_categorical_features(data: TrainingData) -> tuple[dict[str, float], dict[str, float]]:
    """Score each feature whose out-of-fold means agree with the target.

    Returns that agreement, and the fraction of rows whose category occurs in only one fold.
    """
    row_indices = sample_row_indices(data.table.row_count, MAX_SAMPLE_ROW_COUNT)
    target = data.target.take_rows(row_indices)
    fold_indices = data.folds.fold_indices
    encoded_target = target.encode_values()
    scorer = ValidationScorer(encoded_target, target.weights)

    def score_feature(name: str) -> tuple[float, float]:
        codes = data.table[name]
        cardinality = data.schema.cardinalities[name]
        is_single_fold = find_single_valued_codes(codes, cardinality, fold_indices)[codes]
        # Rare categories may share an effect, which an unseen category must not inherit.
        pooled_codes = np.where(is_single_fold, cardinality, codes)
        means = compute_out_of_fold_means(
            pooled_codes[row_indices], fold_indices[row_indices], encoded_target, target.weights
        )
        return scorer.compute_agreement(means), is_single_fold.mean()

    features = data.schema.get_features(CategoricalFeature)
    scores = data.map_columns(score_feature, (each.name for each in features if each.part is None))
    agreements = {name: agreement for name, (agreement, _) in scores.items() if agreement > 0}
    return agreements, {name: scores[name][1] for name in agreements}


def sample_masked_rows(
    data: TrainingData, rules: Sequence[CategoryDropoutRule]
) -> tuple[np.ndarray, Table]:
    """Return the indices of some training rows, and their table with one rule applied to each."""
    row_count = data.table.row_count
    rng = np.random.default_rng([data.seed, 1])  # independent of the fold assignment
    bounds = np.cumsum([0, *(int(rule.forest_fraction * row_count) for rule in rules)])
    row_indices = rng.permutation(row_count)[: bounds[-1]]
    table = data.table.take_rows(row_indices)
    dependent_arrays = find_dependent_arrays(data.schema)
    for rule, (start, stop) in zip(rules, pairwise(bounds)):
        for name, dependent_names in dependent_arrays.items():
            is_masked = rule.masked_codes[name][table[name][start:stop]]
            table[name][start:stop][is_masked] = UNKNOWN_CODE
            for dependent_name in dependent_names:
                table[dependent_name][start:stop][is_masked] = 0
    return row_indices, table


def find_dependent_arrays(schema: Schema) -> dict[str, list[str]]:
    """For each array of codes, return the numeric arrays that are 0 if its category is unseen."""
    dependent_arrays: dict[str, list[str]] = {name: [] for name in schema.cardinalities}
    for feature in schema.features:
        if feature.entity_name is not None:
            dependent_arrays[feature.entity_name] += feature.array_names
    return dependent_arrays


def find_single_valued_codes(codes: np.ndarray, cardinality: int, values: np.ndarray) -> np.ndarray:
    """Return, for each code, whether all its rows have the same item of the integers `values`."""
    is_single_valued = np.ones(cardinality, bool)
    arrays = (np.require(array, np.int32, ["C", "W"]) for array in (codes, values))
    _clear_varying_codes(*arrays, np.empty(cardinality, np.int32), is_single_valued)
    return is_single_valued


@compile_kernel
def _clear_varying_codes(
    codes: np.ndarray, values: np.ndarray, last_values: np.ndarray, is_single_valued: np.ndarray
) -> None:
    for row in range(len(codes)):
        last_values[codes[row]] = values[row]
    for row in range(len(codes)):
        if values[row] != last_values[codes[row]]:
            is_single_valued[codes[row]] = False
