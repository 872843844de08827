"""Fitting `Intervals` to out-of-fold residuals, with conformal calibration on validation rows."""

__lazy_modules__ = ["fastembed_rf.trees.random_forest"]  # Loading a model fits no forest.

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from fastembed_rf.common.matrix import Group, GroupedMatrix
from fastembed_rf.common.sampling import sample_row_indices
from fastembed_rf.crossfit.forests import fit_out_of_bag
from fastembed_rf.crossfit.residuals import (
    MAX_CALIBRATION_ROW_COUNT,
    clip_magnitudes,
    compute_conformal_quantiles,
    compute_residual_statistics,
)
from fastembed_rf.crossfit.scorer import ValidationScorer
from fastembed_rf.crossfit.target_encoding import build_category_fold_index, fit_target_encoding
from fastembed_rf.data.dataset import TrainingData
from fastembed_rf.data.schema import Table
from fastembed_rf.data.target import Target
from fastembed_rf.data.vocabulary import UNKNOWN_CODE
from fastembed_rf.features.categorical import MIN_FREQUENT_ROW_COUNT
from fastembed_rf.forecast.backtest import Backtest
from fastembed_rf.model.intervals import (
    SCALE_FEATURE_NAMES,
    Intervals,
    Mixture,
    build_scale_features,
    count_rarest_category,
)
from fastembed_rf.trees.predictor import FittedForest, map_batches
from fastembed_rf.trees.random_forest import FastRandomForestClassifier, FastRandomForestRegressor

# More trees, split candidates and bootstrap rows reduce variance, and cost fit time.
SCALE_TREE_COUNT = 16
MIXTURE_TREE_COUNT = 12
SCALE_SPLIT_COLUMN_COUNT = 28
MIXTURE_SPLIT_COLUMN_COUNT = 16
MAX_MIXTURE_BOOTSTRAP_ROW_COUNT = 8000
MIN_LEAF_ROW_COUNT = 25  # Smaller leaves are more local, but absolute residuals are noisy.
MIN_SCALE_FRACTION = 0.1  # Of the mean scale. More bounds the scores, and widens precise rows.
SCALE_CLIP_LEVEL = 0.999  # A higher level lets one outlier widen the intervals of its leaves.
UNSEEN_SCALE_LEVEL = 0.9  # A higher level is closer to usual coverages, and noisier.
MIN_VALIDATION_ROW_COUNT = 200  # A smaller validation set adds more variance than it removes bias.
# Validation quantiles are used only where this many rows, or this fraction if it is smaller, lie
# beyond them. Further out they are noisy, so all the rows give the tail's shape.
MIN_TAIL_ROW_COUNT = 10
MAX_TAIL_FRACTION = 0.05
MIN_SHARED_ROW_COUNT = 5  # For a saved atom or category statistic. Fewer would expose a row.
MIN_BOUND_FRACTION = 0.01  # Of the weight, at an extreme. Less would mistake ties for bounds.
MIN_ATOM_FRACTION = 0.1  # Of the weight. Rarer values are modeled better as continuous.
MIN_ENCODING_Z_SCORE = 3  # A lower one admits more noise columns.
ROUNDING_STEP_SCALES = 1 / 64  # For saved statistics. A coarser one hides more, and adds error.
LEVEL_COUNT = 201  # More interpolate the scores better, and enlarge the file.
BIN_EDGE_LEVELS = np.array([0.025, 0.06, 0.12, 0.22, 0.35, 0.5, 0.65, 0.78, 0.88, 0.94, 0.975])
SHRINKAGE_GRID = np.linspace(1, 0.05, 20)


class HeldOutRows(NamedTuple):
    """The user's validation rows, which the finished model has predicted."""

    table: Table
    matrix: np.ndarray  # the main forest's columns
    target: Target  # on the scale of `y_pred`
    y_pred: np.ndarray
    error_scales: np.ndarray  # the trend's
    observed_values: np.ndarray


class CalibrationRows(NamedTuple):
    """The training rows, followed by copies of some of them in which a category is masked."""

    matrix: GroupedMatrix  # the main forest's columns
    copied_indices: np.ndarray  # each copy's training row
    masked_table: Table  # the copies
    out_of_fold_predictions: np.ndarray  # (row_count + copy_count, 1)
    category_counts: Mapping[str, np.ndarray]  # the training rows per code, by feature
    # Rows for which every member has an out-of-sample prediction, and the blend of those.
    validation_indices: np.ndarray | None
    validation_predictions: np.ndarray | None
    held_out: HeldOutRows | None = None  # If there are enough, they give the scores' quantiles.


def find_target_bounds(target: Target, min_prediction: float) -> tuple[float, float]:
    """Return the quantiles' bounds. An extreme that many rows share, like a top rating, is one."""

    def find_bound(extreme: float, default: float) -> float:
        is_extreme = target.values == extreme
        fraction = np.average(is_extreme, weights=target.weights)
        is_bound = is_extreme.sum() >= MIN_SHARED_ROW_COUNT and fraction > MIN_BOUND_FRACTION
        return float(extreme if is_bound else default)

    lower_bound = max(find_bound(target.values.min(), -np.inf), min(min_prediction, 0.0))
    return lower_bound, find_bound(target.values.max(), np.inf)


def fit_intervals(
    data: TrainingData,
    rows: CalibrationRows,
    *,
    observed_target: Target,
    backtest: Backtest | None,
    bounds: tuple[float, float],
    is_forecast: bool,
    n_jobs: int | None,
) -> Intervals:
    """Fit the scale and the mixture. `observed_target` is `data.target` before detrending.

    With a `backtest`, the residuals are those of its forecasts.
    """
    row_count = data.table.row_count
    if backtest is None:
        backtest = Backtest(data.target, np.ones(row_count), np.ones(row_count, bool))
    data = data._replace(target=backtest.target)
    source_indices = np.r_[:row_count, rows.copied_indices]
    target = data.target.take_rows(source_indices)
    y_pred, is_validation = _merge_predictions(rows, is_forecast)
    is_valid = backtest.is_valid[source_indices]
    is_validation &= is_valid
    is_training = is_valid & ~is_validation
    if is_training.sum() < is_validation.sum():
        is_training = is_valid
    is_training = _sample_mask(is_training, MAX_CALIBRATION_ROW_COUNT)
    rarest_counts = _count_other_rarest_rows(data, rows)

    # From here on, arrays cover only the rows in use.
    used_indices = np.flatnonzero(is_training | is_validation)
    residual_encodings, encoded_columns = _encode_residuals(data, rows, used_indices)
    matrix = _append_columns(
        rows.matrix.take(used_indices),
        build_scale_features(y_pred, rarest_counts)[used_indices],
        encoded_columns,
    )
    errors = target.compute_residuals(y_pred)[:, 0] / backtest.error_scales[source_indices]
    residuals = target._replace(values=errors).take_rows(used_indices)
    observed_values = observed_target.values[source_indices[used_indices]]
    is_continuous = ~np.isin(observed_values, _find_atoms(observed_target))
    is_training = is_training[used_indices]
    is_original = used_indices < row_count
    is_unseen = rarest_counts[used_indices] == 0
    is_scored = is_continuous
    if not (is_scored & is_training & is_original).any():
        is_scored = np.ones_like(is_scored)

    scale_forest, scale = _fit_scale_forest(
        matrix, residuals, is_training & is_scored, target.compute_scale(), data.seed, n_jobs
    )
    scores = residuals._replace(values=residuals.values / scale)
    unseen_scale = _estimate_unseen_scale(scores, is_unseen & is_original & is_scored, is_scored)
    scores.values[is_unseen] /= unseen_scale

    is_pooled = is_scored & is_original
    is_validation = is_pooled & ~is_training
    if is_validation.sum() < (2 * MIN_TAIL_ROW_COUNT if is_forecast else MIN_VALIDATION_ROW_COUNT):
        is_validation = is_pooled
    atom_values = np.where(is_continuous, np.nan, observed_values)
    mixture = _fit_mixture(
        matrix, scores, atom_values, is_training, is_validation, data.seed, n_jobs
    )
    levels = _build_levels(observed_target)
    quantiles = _calibrate_scores(
        scores.take_rows(is_pooled), scores.take_rows(is_validation), levels
    )
    intervals = Intervals(
        scale_forest, residual_encodings, unseen_scale, levels, quantiles, mixture, bounds
    )
    if held_out := rows.held_out:
        is_held_out = ~np.isin(held_out.observed_values, _find_atoms(observed_target))
        if is_held_out.sum() >= 2 * MIN_TAIL_ROW_COUNT:
            held_out_scores = _compute_scores(intervals, held_out, rows).take_rows(is_held_out)
            quantiles = _calibrate_scores(scores.take_rows(is_pooled), held_out_scores, levels)
    return replace(intervals, residual_quantiles=quantiles)


def _compute_scores(intervals: Intervals, held_out: HeldOutRows, rows: CalibrationRows) -> Target:
    """Return the residuals of `held_out` over their predicted scales."""
    rarest_counts = count_rarest_category(held_out.table, rows.category_counts)
    _, scale = intervals.predict_scale(
        held_out.table, held_out.matrix, held_out.y_pred, rarest_counts
    )
    scores = held_out.target.compute_residuals(held_out.y_pred) / scale
    return held_out.target._replace(values=scores[:, 0] / held_out.error_scales)


def _merge_predictions(rows: CalibrationRows, is_forecast: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's prediction, which is the blend's in validation rows, and their mask."""
    y_pred = rows.out_of_fold_predictions.copy()
    is_validation = np.zeros(len(y_pred), bool)
    indices = rows.validation_indices
    if indices is not None and (is_forecast or len(indices) >= MIN_VALIDATION_ROW_COUNT):
        is_validation[indices] = True
        y_pred[indices] = rows.validation_predictions
    return y_pred, is_validation


def _sample_mask(mask: np.ndarray, max_count: int) -> np.ndarray:
    """Return a mask of at most `max_count` of the rows in `mask`."""
    indices = np.flatnonzero(mask)
    is_sampled = np.zeros_like(mask)
    is_sampled[indices[sample_row_indices(len(indices), max_count)]] = True
    return is_sampled


def _count_other_rarest_rows(data: TrainingData, rows: CalibrationRows) -> np.ndarray:
    """Return `count_rarest_category` as for new rows: a training row does not count itself."""
    tables = (data.table, rows.masked_table)
    counts = np.concatenate([count_rarest_category(t, rows.category_counts) for t in tables])
    return counts - ((counts > 0) & (counts < MIN_FREQUENT_ROW_COUNT))


def _append_columns(
    matrix: GroupedMatrix, scale_features: np.ndarray, encoded_columns: np.ndarray
) -> GroupedMatrix:
    columns = np.hstack([scale_features, encoded_columns]).T
    encoding_names = [f"(residual encoding {index})" for index in range(encoded_columns.shape[1])]
    return GroupedMatrix(
        [*matrix.groups, *(Group(column[:, None]) for column in columns)],
        [*(matrix.names or []), *SCALE_FEATURE_NAMES, *encoding_names],
    )


def _build_levels(target: Target) -> np.ndarray:
    """Return levels that are evenly spaced in logits, up to n / (n + 1) for n observations."""
    count = round(target.weights.sum()) if target.has_frequency_weights else len(target.values)
    max_logit = np.log(min(count, MAX_CALIBRATION_ROW_COUNT))
    return expit(np.linspace(-max_logit, max_logit, LEVEL_COUNT))


def _find_atoms(target: Target) -> np.ndarray:
    """Return the values with a point mass. The minimum and the maximum need less weight."""
    values, codes, counts = np.unique(target.values, return_inverse=True, return_counts=True)
    min_fractions = np.full(len(values), MIN_ATOM_FRACTION)
    min_fractions[[0, -1]] = MIN_BOUND_FRACTION
    fractions = np.bincount(codes, target.weights) / target.weights.sum()
    return values[(counts >= MIN_SHARED_ROW_COUNT) & (fractions > min_fractions)]


def _encode_residuals(
    data: TrainingData, rows: CalibrationRows, used_indices: np.ndarray
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Target-encode the residuals' magnitude and sign, where that is predictive out of fold.

    Returns a table by code for each encoded feature, and the cross-fitted columns of the used rows.
    """
    weights = data.target.weights
    residuals = data.target.compute_residuals(rows.out_of_fold_predictions[: len(weights)])
    statistics = compute_residual_statistics(data.target._replace(values=residuals[:, 0]))

    def encode_feature(name: str) -> tuple[list[np.ndarray], list[np.ndarray]]:
        codes = data.table[name]
        cardinality = data.schema.cardinalities[name]
        index = build_category_fold_index(codes, data.folds.fold_indices)
        is_shared = np.bincount(codes, minlength=cardinality) >= MIN_SHARED_ROW_COUNT
        is_masked = rows.masked_table[name] == UNKNOWN_CODE
        copy_entries = np.where(is_masked, UNKNOWN_CODE, index.codes[rows.copied_indices])
        used_entries = np.r_[index.codes, copy_entries][used_indices]
        tables = []
        columns = []
        for statistic in statistics:
            entry_means, category_means = fit_target_encoding(
                index, codes, cardinality, statistic, weights
            )
            entry_means = _round_statistic(entry_means * is_shared[index.categories, None])
            scorer = ValidationScorer(statistic, weights)
            if scorer.is_predictive(entry_means[index.codes], MIN_ENCODING_Z_SCORE):
                category_means = _round_statistic(category_means * is_shared[:, None])
                category_means[UNKNOWN_CODE] = 0
                tables.append(category_means)
                columns.append(entry_means[used_entries])
        return tables, columns

    results = data.map_columns(encode_feature, data.schema.vocabularies)
    encodings = {name: np.hstack(tables) for name, (tables, _) in results.items() if tables}
    columns = [column for _, feature_columns in results.values() for column in feature_columns]
    return encodings, np.hstack([np.empty((len(used_indices), 0), np.float32), *columns])


def _fit_forest(
    forest: Any, matrix: GroupedMatrix, target: Target, is_training: np.ndarray, n_jobs: int | None
) -> tuple[FittedForest, np.ndarray]:
    """Fit `forest`, and predict all the rows: out of bag for the training rows."""
    training_indices = np.flatnonzero(is_training)
    target = target.take_rows(training_indices)
    max_features = min(matrix.shape[1], forest.max_features)
    forest.set_params(max_features=max_features, n_jobs=n_jobs)
    out_of_bag = fit_out_of_bag(forest, matrix.take(training_indices), target)
    fitted_forest = FittedForest(forest)
    y_pred = np.zeros((len(is_training), out_of_bag.shape[1]))
    y_pred[training_indices] = out_of_bag
    remaining_indices = np.flatnonzero(~y_pred.any(1))
    if len(remaining_indices):
        y_pred[remaining_indices] = map_batches(
            lambda batch, _: fitted_forest.predictor.predict_mean(batch),
            matrix.take(remaining_indices),
            n_jobs,
        )
    return fitted_forest, y_pred


def _fit_scale_forest(
    matrix: GroupedMatrix,
    residuals: Target,
    is_training: np.ndarray,
    target_scale: float,
    seed: int,
    n_jobs: int | None,
) -> tuple[FittedForest, np.ndarray]:
    """Return the forest that predicts the absolute residual, and each row's out-of-sample scale."""
    weights = residuals.weights
    magnitudes = clip_magnitudes(residuals, SCALE_CLIP_LEVEL)
    mean_magnitude = np.average(magnitudes[is_training], weights=weights[is_training])
    min_scale = MIN_SCALE_FRACTION * mean_magnitude or 1e-9 * target_scale
    forest = FastRandomForestRegressor(
        SCALE_TREE_COUNT,
        min_samples_leaf=MIN_LEAF_ROW_COUNT,
        max_features=SCALE_SPLIT_COLUMN_COUNT,
        random_state=seed,
    )
    target = Target(magnitudes.clip(min_scale), weights)
    fitted_forest, scale = _fit_forest(forest, matrix, target, is_training, n_jobs)
    return fitted_forest, scale[:, 0]


def _estimate_unseen_scale(scores: Target, is_unseen: np.ndarray, is_scored: np.ndarray) -> float:
    """Return a factor for the rows with an unseen category, too few to affect the scale forest."""
    if is_unseen.sum() < MIN_LEAF_ROW_COUNT:
        return 1.0
    magnitudes = scores._replace(values=np.abs(scores.values))
    unseen_scale = compute_conformal_quantiles(magnitudes.take_rows(is_unseen), UNSEEN_SCALE_LEVEL)
    overall_scale = compute_conformal_quantiles(magnitudes.take_rows(is_scored), UNSEEN_SCALE_LEVEL)
    return max(1.0, float(unseen_scale / (overall_scale or 1)))


def _fit_mixture(
    matrix: GroupedMatrix,
    scores: Target,
    atom_values: np.ndarray,
    is_training: np.ndarray,
    is_validation: np.ndarray,
    seed: int,
    n_jobs: int | None,
) -> Mixture | None:
    """Classify rows by atom or score bin. `atom_values` is NaN for a row that is at no atom."""
    is_continuous = np.isnan(atom_values)
    is_binned = is_training & is_continuous
    atoms = np.unique(atom_values[is_training & ~is_continuous])
    binned_scores = scores.take_rows(is_binned)
    _, bin_indices = np.unique(_assign_bins(binned_scores, BIN_EDGE_LEVELS), return_inverse=True)
    total_weight = binned_scores.weights.sum() or 1
    bin_widths = np.bincount(bin_indices, binned_scores.weights) / total_weight
    bin_edges = np.r_[0, bin_widths.cumsum()]
    labels = atoms.searchsorted(atom_values)
    labels[is_binned] = len(atoms) + bin_indices
    bootstrap_row_count = min(int(is_training.sum()), MAX_MIXTURE_BOOTSTRAP_ROW_COUNT)
    forest = FastRandomForestClassifier(
        MIXTURE_TREE_COUNT,
        min_samples_leaf=max(MIN_LEAF_ROW_COUNT, round(bootstrap_row_count**0.5)),
        max_features=MIXTURE_SPLIT_COLUMN_COUNT,
        max_samples=bootstrap_row_count,
        random_state=seed,
    )
    target = Target(labels, scores.weights)
    fitted_forest, probabilities = _fit_forest(forest, matrix, target, is_training, n_jobs)
    shrinkage = 1.0
    is_validation = is_validation & is_continuous
    if len(bin_widths) and is_validation.any():
        bin_weights = probabilities[is_validation, len(atoms) :]
        shrinkage = _select_shrinkage(scores.take_rows(is_validation), bin_weights, bin_edges)
    if not len(atoms) and shrinkage == 1:
        return None
    return Mixture(fitted_forest, atoms, bin_edges, shrinkage)


def _select_shrinkage(scores: Target, bin_weights: np.ndarray, bin_edges: np.ndarray) -> float:
    """Return the shrinkage that maximizes the likelihood of the validation rows' bins."""
    bin_indices = _assign_bins(scores, bin_edges[1:-1])
    conditional = bin_weights[np.arange(len(bin_indices)), bin_indices]
    conditional = conditional / bin_weights.sum(1).clip(1e-12)
    pooled = np.diff(bin_edges)[bin_indices]
    scorer = ValidationScorer(bin_indices[:, None], scores.weights)
    log_likelihoods = scorer.compute_log_likelihoods(pooled, conditional, SHRINKAGE_GRID)
    return float(SHRINKAGE_GRID[log_likelihoods.argmax()])


def _assign_bins(scores: Target, edge_levels: np.ndarray) -> np.ndarray:
    """Return each score's bin index, by its weighted rank."""
    order = scores.values.argsort()
    weights = scores.weights[order]
    ranks = weights.cumsum() - weights / 2
    bin_indices = np.empty(len(order), np.intp)
    bin_indices[order] = np.searchsorted(edge_levels * weights.sum(), ranks)
    return bin_indices


def _calibrate_scores(pooled: Target, validation: Target, levels: np.ndarray) -> np.ndarray:
    """Return the validation scores' quantiles, extended by the pooled scores' rescaled tails."""
    tail_fraction = min(MAX_TAIL_FRACTION, MIN_TAIL_ROW_COUNT / len(validation.values))
    inner_levels = levels.clip(tail_fraction, 1 - tail_fraction)
    quantiles = compute_conformal_quantiles(validation, inner_levels)
    pooled_quantiles = compute_conformal_quantiles(pooled, inner_levels)
    ratio = np.ptp(quantiles) / np.ptp(pooled_quantiles) if np.ptp(pooled_quantiles) else 1
    quantiles += ratio * (compute_conformal_quantiles(pooled, levels) - pooled_quantiles)
    # The grid is linear near 0 and logarithmic in the tails, where a quantile is one row's score.
    return np.sinh(_round_statistic(np.arcsinh(np.sort(quantiles))).astype(float))


def _round_statistic(values: np.ndarray) -> np.ndarray:
    return (ROUNDING_STEP_SCALES * (values / ROUNDING_STEP_SCALES).round()).astype(np.float32)
