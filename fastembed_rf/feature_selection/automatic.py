"""The estimators' selection stage, which removes a feature only on evidence that it is useless.

A low importance in a proxy forest is not such evidence: that forest is fitted on a sample of the
earlier rows, and is weaker than the networks. It only proposes removals, which are then tested on
every row.
"""

from collections.abc import Collection, Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from fastembed_rf.common.statistics import (
    Association,
    assign_quantile_bins,
    compute_association,
    has_unordered_effects,
)
from fastembed_rf.crossfit.residuals import compute_residual_statistics
from fastembed_rf.crossfit.scorer import ValidationScorer
from fastembed_rf.crossfit.subset_scorer import SubsetScorer, build_subset_scorer
from fastembed_rf.crossfit.target_encoding import (
    compute_out_of_fold_means,
    compute_smoothed_means,
    compute_weighted_sums,
)
from fastembed_rf.data.dataset import TrainingData
from fastembed_rf.data.reports import Removal, SelectionReport
from fastembed_rf.data.schema import ColumnFeature, Schema
from fastembed_rf.data.target import Target
from fastembed_rf.feature_selection.steps import Selection, start_selection
from fastembed_rf.feature_selection.time_features import drop_time_features
from fastembed_rf.features.categorical import has_rare_categories

ERROR_TOLERANCE_FRACTION = 0.005  # The rise in a proxy forest's error that its noise can explain.
MIN_UNIQUE_ROW_COUNT = 50  # In fewer rows, the categories of a useful feature may all be distinct.
# Only a feature with less importance, relative to the mean, is tested. More tests cost time.
MIN_IMPORTANCE_RATIO = 0.01
MIN_EFFECT_Z_SCORE = 3  # A higher one removes more noise features, and more weak ones.
# On few rows the z-score limit is sqrt(row_count / this). A real effect with a lower z-score
# would explain under 1% of the squared error.
Z_SCORE_SCALE_ROW_COUNT = 200
# A feature may act only through an interaction, so it is tested against this many of the
# strongest features. Each further test lets more noise features through.
INTERACTION_FEATURE_COUNT = 3
MIN_ID_CARDINALITY = 25  # Fewer integers are learned well enough as categories or as numbers.
MAX_MEMORIZABLE_CARDINALITY = 200  # Trees can isolate each value of a number with no more.
# An id that explains this much loses its number, which would mislead about an unseen id.
MIN_ID_VARIANCE_FRACTION = 0.25
STEP_LEVELS = np.linspace(0, 1, 9)[1:-1]  # More steps would absorb the categories' own effects.
MIN_DUPLICATE_SIMILARITY = 0.999  # Only screens the pairs, which are then compared exactly.
MIN_DRIFT_DISTANCE = 0.6  # A lower one tests more features, each with a proxy forest.
MAX_NETWORK_ONLY_CARDINALITY = 33  # Covers a month's days. Trees need larger ones as categories.


class SelectionResult(NamedTuple):
    kept_names: list[str]
    network_only_names: list[str]  # kept features that the forests do not need
    report: SelectionReport


def select_features(
    data: TrainingData,
    is_enabled: bool,
    time_col: Hashable | None,
    required_names: Collection[str],
    backtest_target: Target,
    n_jobs: int | None,
) -> SelectionResult:
    """Remove row ids and, if `is_enabled`, useless features other than `required_names`."""
    row_id_names = _find_row_id_features(data)
    removals = [
        Removal(name, "unimportant", "no category repeats", np.nan, np.nan) for name in row_id_names
    ]
    data = data.drop_features(row_id_names)
    names = data.schema.feature_names
    training_data = data
    data = data.append_validation_rows()
    scorer = build_subset_scorer(data, n_jobs) if is_enabled and len(names) > 1 else None
    if scorer is None or not scorer.split.has_enough_rows:
        return SelectionResult(names, [], SelectionReport(removals, pd.DataFrame(), {}))

    selection = start_selection([scorer], ERROR_TOLERANCE_FRACTION, required_names)
    selection = _select_integer_representations(selection, data)
    selection = _drop_uninformative_features(selection, data)
    selection = drop_duplicate_features(selection, data)
    if time_col is not None:
        selection = drop_time_features(selection, training_data, time_col, backtest_target)
        selection = _drop_drifting_features(selection, data)
    kept_schema = data.schema.select_features(selection.kept_names)
    return SelectionResult(
        selection.kept_names,
        _find_network_only_features(scorer, kept_schema),
        SelectionReport([*removals, *selection.removals], selection.similarity, selection.drift),
    )


def label_text_removals(report: SelectionReport, schema: Schema) -> SelectionReport:
    """Mark the removals of text columns that lost only their category, and keep their words."""
    labels = {
        str(column): f"{column} (category)"
        for feature in schema.features
        for column, reading in feature.get_readings()
        if reading == "words"
    }
    removals = [
        removal._replace(column=labels.get(removal.column, removal.column))
        for removal in report.removals
    ]
    return report._replace(removals=removals)


def _find_row_id_features(data: TrainingData) -> list[str]:
    """Categories that never repeat predict nothing, and would put the rows' ids in the model."""
    names = [
        name
        for name, cardinality in data.schema.cardinalities.items()
        if cardinality > data.table.row_count > MIN_UNIQUE_ROW_COUNT
    ]
    return names if len(names) < len(data.schema.features) else []


def _compute_feature_association(
    data: TrainingData, name: str, responses: np.ndarray
) -> Association:
    values = data.table[name]
    codes = values if name in data.schema.cardinalities else assign_quantile_bins(values)
    target = data.target
    return compute_association(codes, responses, target.weights, target.has_frequency_weights)


def _compute_row_means(codes: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return, for each row, the in-sample means of `values` in the rows with its code."""
    return compute_smoothed_means(compute_weighted_sums(codes, 0, values, weights), 1e-100)[codes]


def _compute_shape_responses(data: TrainingData, residuals: np.ndarray) -> list[np.ndarray]:
    """Return the responses for a regression's scale and skew, whose predictors intervals need."""
    if data.target.class_count:
        return []
    return compute_residual_statistics(data.target._replace(values=residuals[:, 0]))


def _select_integer_representations(selection: Selection, data: TrainingData) -> Selection:
    """For an integer with both representations, drop a strong id's number or a quantity's category.

    The rows of an id share an effect that the other features and a step function of the number do
    not explain. Trees could hide that effect by memorizing an id or a number with few values, so
    the proxy forest gets no such number.
    """
    cardinalities = data.schema.cardinalities
    numeric_names = {
        name: numeric_name
        for name, numeric_name in data.schema.integer_categories.items()
        if cardinalities[name] > MIN_ID_CARDINALITY
    }
    if not numeric_names:
        return selection
    target = data.target
    encoded_target = target.encode_values()
    features: list[ColumnFeature] = data.schema.get_features(ColumnFeature)
    part_names = {feature.name for feature in features if feature.part}

    def is_id(name: str, responses: np.ndarray, min_fraction: float = 0) -> bool:
        return name not in part_names and has_unordered_effects(
            data.table[name], responses, target.weights, target.has_frequency_weights, min_fraction
        )

    excluded_names = set(numeric_names)
    for name, numeric_name in numeric_names.items():
        if cardinalities[name] <= MAX_MEMORIZABLE_CARDINALITY or is_id(name, encoded_target):
            excluded_names.add(numeric_name)
    other_names = [name for name in selection.kept_names if name not in excluded_names]
    residuals = selection.scorer.compute_residuals(other_names)
    responses = [residuals, *_compute_shape_responses(data, residuals)]

    def propose_removal(name: str) -> dict[str, str]:
        if is_id(name, np.c_[encoded_target, residuals], MIN_ID_VARIANCE_FRACTION):
            return {numeric_names[name]: "it is an id, whose order says nothing"}
        if any(_has_category_effect(data, name, response) for response in responses):
            return {}
        return {name: "as a category it adds nothing to the number"}

    proposals = data.map_columns(propose_removal, numeric_names).values()
    reasons = {name: reason for proposal in proposals for name, reason in proposal.items()}
    return selection.remove_features("unimportant", reasons)


def _has_category_effect(data: TrainingData, name: str, response: np.ndarray) -> bool:
    """Whether a feature's codes predict `response` out of fold, beyond a step function of them."""
    codes = data.table[name]
    weights = data.target.weights
    step_codes = np.searchsorted(np.quantile(codes, STEP_LEVELS), codes)
    residuals = response - _compute_row_means(step_codes, response, weights)
    y_pred = compute_out_of_fold_means(codes, data.folds.fold_indices, residuals, weights)
    scorer = ValidationScorer(residuals, weights)
    return scorer.is_predictive(y_pred, MIN_EFFECT_Z_SCORE, group_ids=data.folds.group_ids)


def _drop_uninformative_features(selection: Selection, data: TrainingData) -> Selection:
    """Drop constant features, and those unrelated to both the target and the others' residuals.

    Trees overrate a feature with many rare categories, so it is tested whatever its importance.
    """
    table = data.table
    constant_names = [name for name in selection.kept_names if not np.ptp(table[name])]
    reasons = dict.fromkeys(constant_names, "it never varies")
    selection = selection.remove_features("unimportant", reasons)

    importances = selection.compute_importances()
    ranking = sorted(importances, key=importances.__getitem__)
    min_importance = MIN_IMPORTANCE_RATIO / len(importances)
    weak_names = [name for name in ranking if importances[name] < min_importance]
    rare_names = [
        name
        for name in ranking
        if name in data.schema.cardinalities and has_rare_categories(np.bincount(table[name]))
    ]
    min_z_score = min(MIN_EFFECT_Z_SCORE, (table.row_count / Z_SCORE_SCALE_ROW_COUNT) ** 0.5)

    def find_unrelated_features(names: Collection[str], responses: np.ndarray) -> list[str]:
        associations = data.map_columns(
            lambda name: _compute_feature_association(data, name, responses), names
        )
        return [name for name in names if associations[name].z_scores.max() < min_z_score]

    encoded_target = data.target.encode_values()
    tested_names = find_unrelated_features(dict.fromkeys(weak_names + rare_names), encoded_target)
    other_names = [name for name in selection.kept_names if name not in tested_names]
    if not tested_names or not other_names:
        return selection
    residuals = selection.scorer.compute_residuals(other_names)
    strongest_names = [name for name in ranking if name in other_names][-INTERACTION_FEATURE_COUNT:]
    interactions = [
        residuals * _compute_centered_ranks(data, name, encoded_target)[:, None]
        for name in strongest_names
    ]
    responses = np.hstack([residuals, *interactions, *_compute_shape_responses(data, residuals)])
    useless_names = find_unrelated_features(tested_names, responses)
    reason = "no effect on the target, alone or beside the other columns"
    rare_reasons = {name: reason for name in useless_names if name in rare_names}
    weak_reasons = {name: reason for name in useless_names if name not in rare_names}
    selection = selection.remove_features("unimportant", rare_reasons)
    return selection.remove_accepted_prefix("unimportant", weak_reasons)


def _compute_centered_ranks(
    data: TrainingData, name: str, encoded_target: np.ndarray
) -> np.ndarray:
    """Return a feature's ranks in (-0.5, 0.5). Categories are ranked by their mean target."""
    values = data.table[name]
    if name in data.schema.cardinalities:
        values = _compute_row_means(values, encoded_target[:, :1], data.target.weights)[:, 0]
    return rankdata(values) / (len(values) + 1) - 0.5


def drop_duplicate_features(selection: Selection, data: TrainingData) -> Selection:
    """Drop a feature that duplicates another in every row. A few differing rows may matter."""
    table = data.table
    vocabularies = data.schema.vocabularies

    def is_duplicate(name: str, other_name: str) -> bool:
        if name in vocabularies and other_name in vocabularies:
            # An id and its label both stay, since the networks are more accurate with both.
            if vocabularies[name].categories != vocabularies[other_name].categories:
                return False
            return np.array_equal(table[name], table[other_name])
        if name in vocabularies or other_name in vocabularies:
            return False  # The representations differ, even if the values are the same.
        ranks = rankdata(table[name])
        other_ranks = rankdata(table[other_name])
        return np.array_equal(ranks, other_ranks) or not np.ptp(ranks + other_ranks)

    selection, reasons = selection.find_redundant(MIN_DUPLICATE_SIMILARITY, is_duplicate)
    return selection.remove_features("redundant", reasons)


def _drop_drifting_features(selection: Selection, data: TrainingData) -> Selection:
    """Drop a drifting feature if that gains more on the latest rows than it explains of them.

    The proxy forests are not fitted on those rows. The model is, and may need the feature to
    distinguish them from the earlier ones.
    """
    selection, reasons = selection.find_drifting(MIN_DRIFT_DISTANCE)
    scorer = selection.scorer
    row_indices = scorer.split.validation_indices
    target = data.target.take_rows(row_indices)
    for name, reason in reasons.items():
        reduced = selection.try_removal("out of domain", {name: reason}, ERROR_TOLERANCE_FRACTION)
        if reduced is None:
            continue
        current_score = scorer.score_subset(selection.kept_names)
        reduced_score = scorer.score_subset(reduced.kept_names)
        validation_data = data._replace(table=data.table.take_rows(row_indices), target=target)
        residuals = target.compute_residuals(reduced_score.predictions)
        association = _compute_feature_association(validation_data, name, residuals)
        explained_variance = association.explained_sum_of_squares.sum() / target.weights.sum()
        current_error, reduced_error = (
            target.compute_rmse(s.predictions) for s in (current_score, reduced_score)
        )
        if current_error**2 - reduced_error**2 > explained_variance:
            selection = reduced
    return selection


def _find_network_only_features(scorer: SubsetScorer, schema: Schema) -> list[str]:
    """Return the categories of small integers, such as months, if trees need only the numbers."""
    names = [
        name
        for name in schema.integer_categories
        if schema.cardinalities[name] <= MAX_NETWORK_ONLY_CARDINALITY
    ]
    error = scorer.score_subset(name for name in schema.feature_names if name not in names).error
    max_error = (1 + 2 * ERROR_TOLERANCE_FRACTION) * scorer.score_subset(schema.feature_names).error
    return names if error <= max_error else []
