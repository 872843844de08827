"""The search for crosses of any number of columns, which does not enumerate their subsets.

A baseline of a proxy forest and the single features' means gives residuals. A candidate is scored
by how much of them its out-of-fold mean or count explains. Candidates come from a beam search that
adds one column at a time, and from backward elimination, which starts at the whole row.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastembed_rf.common.parallel import map_columns
from fastembed_rf.common.sampling import sample_row_indices
from fastembed_rf.crossfit.candidates import build_table_candidates
from fastembed_rf.crossfit.folds import FOLD_COUNT, sample_validation_split
from fastembed_rf.crossfit.scorer import ValidationScorer
from fastembed_rf.crossfit.subset_scorer import SubsetScorer
from fastembed_rf.data.dataset import Folds, TrainingData
from fastembed_rf.data.schema import ColumnFeature
from fastembed_rf.features.cross_kernels import SearchRows, compute_code_statistics, factorize_pairs

MAX_CROSS_COUNT = 6  # Each one adds a round of the search, and training time.
MAX_COLUMN_COUNT = 24  # The most predictive are searched. Each one adds candidates at every step.
MAX_GROWTH_STEP_COUNT = 12  # More steps reach wider crosses, and cost time.
STEP_CANDIDATE_COUNT = 48  # Sets the beam width. More find weaker interactions, and cost time.
MAX_OUTPUT_COUNT = 3  # The most frequent classes are scored. Each one costs time.
MIN_SEARCH_ROW_COUNT = 200  # With fewer, no gain is significant.
# The search samples a fraction of the rows, within these bounds. A larger sample keeps more repeats
# of a rare combination, and costs time.
SAMPLE_ROW_FRACTION = 0.25
MIN_SAMPLE_ROW_COUNT = 30_000
MAX_SAMPLE_ROW_COUNT = 100_000
# A stronger proxy forest leaves fewer interactions that the ensemble finds anyway, and costs time.
PROXY_ROW_COUNT = 8000
PROXY_TREE_COUNT = 8
MIN_ROWS_PER_VALUE = 3  # A column with fewer would make almost every combination unique.
MIN_CARDINALITY = 60  # The networks and the trees learn a smaller cross from its parents.
MIN_CARDINALITY_RATIO = 1.02  # To a parent's. Below it, the cross duplicates that parent.
MAX_CODES_PER_ROW = 0.95  # Above it, almost every row has its own code.
MIN_GAIN_FRACTION = 0.008  # Of the squared error. A weaker cross costs time, and adds noise.
# Below MIN_GAIN_FRACTION, each added column must multiply the gain by this, or the growth stops. A
# lower ratio follows weaker candidates, and costs time.
MIN_GROWTH_RATIO = 1.2
MIN_Z_SCORE = 4  # The best of some hundred candidates reaches about 3.5 on noise.
MIN_FORECAST_Z_SCORE = 2  # On the latest rows. A higher one rejects more effects that persist.
# Relative to the largest, a smaller singular value of the baseline's Gram matrix is rounding error.
MIN_SINGULAR_VALUE_RATIO = 1e-10

type ParentNames = tuple[str, ...]


class _CrossScore(NamedTuple):
    names: ParentNames
    cardinality: int
    gain_fraction: float


class _CrossScorer:
    """A forward regression of the baseline's residuals on the statistics of accepted crosses."""

    def __init__(self, rows: SearchRows) -> None:
        self.rows = rows
        self.root_weights = np.sqrt(rows.weights)
        # Both are multiplied by `root_weights`, so that a dot product is a weighted one.
        self.residuals = rows.residuals * self.root_weights
        self.basis = np.empty((0, rows.residuals.size))  # the accepted terms, orthonormalized

    def compute_gain_fraction(self, codes: np.ndarray) -> float:
        """Return the fraction of the squared error that the mean or the count of `codes` saves."""
        gains, _ = self._fit_statistics(*self._compute_statistics(codes, self.rows))
        return max(gains) / (np.vdot(self.residuals, self.residuals) or 1)

    def add_cross_if_significant(self, codes: np.ndarray, is_late: np.ndarray | None) -> bool:
        """Add `codes` to the regression if its gain is significant, and return whether it is.

        The statistics of the other rows must also predict the rows in the mask `is_late`.
        """
        means, counts = self._compute_statistics(codes, self.rows)
        (mean_gain, count_gain), count_coefficients = self._fit_statistics(means, counts)

        def select_term(means: np.ndarray, counts: np.ndarray) -> np.ndarray:
            return means if mean_gain > count_gain else np.outer(count_coefficients, counts)

        term = self._compute_orthogonal_term(select_term(means, counts))
        if not _is_predictive(term, self.residuals, codes, MIN_Z_SCORE):
            return False
        if is_late is not None:
            order = is_late.argsort(kind="stable")
            start = int((~is_late).sum())
            rows = self.rows._replace(
                fold_offsets=np.array([0, start, len(order)]),
                weights=self.rows.weights[order],
                residuals=self.rows.residuals.take(order, axis=1),
            )
            late_term = select_term(*self._compute_statistics(codes[order], rows, start))
            late_residuals = self.residuals[:, is_late]
            if not _is_predictive(late_term, late_residuals, codes[is_late], MIN_FORECAST_Z_SCORE):
                return False
        for term in (means, np.outer(count_coefficients, counts)):  # The ensemble reads both.
            self._add_term(term)
        return True

    def _compute_orthogonal_term(self, term: np.ndarray) -> np.ndarray:
        return term - (self.basis @ term.ravel() @ self.basis).reshape(term.shape)

    def _add_term(self, term: np.ndarray) -> None:
        orthogonal_term = self._compute_orthogonal_term(term)
        squared_norm = np.vdot(orthogonal_term, orthogonal_term)
        if squared_norm > MIN_SINGULAR_VALUE_RATIO * np.vdot(term, term):
            unit_term = orthogonal_term / squared_norm**0.5
            self.basis = np.vstack([self.basis, unit_term.ravel()])
            self.residuals = self.residuals - np.vdot(unit_term, self.residuals) * unit_term

    def _compute_statistics(
        self, codes: np.ndarray, rows: SearchRows, start: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the weighted means and centered log counts of the rows from `start` on."""
        statistics = compute_code_statistics(codes, rows)[:, start:]
        weights = rows.weights[start:]
        statistics[-1] -= statistics[-1] @ weights / weights.sum()
        statistics *= self.root_weights if rows is self.rows else np.sqrt(weights)
        return statistics[:-1], statistics[-1]

    def _fit_statistics(
        self, means: np.ndarray, counts: np.ndarray
    ) -> tuple[tuple[float, float], np.ndarray]:
        """Return the squared error that each saves, and the counts' coefficient by output.

        The means share one coefficient, which must be positive.
        """
        squared_norm = np.vdot(means, means)
        orthogonal_norm = squared_norm - ((self.basis @ means.ravel()) ** 2).sum()
        mean_gain = 0.0
        if orthogonal_norm > MIN_SINGULAR_VALUE_RATIO * squared_norm:
            mean_gain = max(np.vdot(means, self.residuals), 0) ** 2 / orthogonal_norm
        products = self.residuals @ counts
        coefficients = products / max(counts @ counts, MIN_SINGULAR_VALUE_RATIO)
        return (mean_gain, float(products @ coefficients)), coefficients


class _CrossSearch:
    """Scores candidates against the current state of `scorer`, each at most once."""

    def __init__(
        self, codes: Mapping[str, np.ndarray], scorer: _CrossScorer, n_jobs: int | None
    ) -> None:
        self.n_jobs = n_jobs
        self.codes = codes
        self.cardinalities = {name: int(values.max()) + 1 for name, values in codes.items()}
        self.scorer = scorer
        self.max_cardinality = MAX_CODES_PER_ROW * len(scorer.root_weights)
        self.scores: dict[frozenset[str], _CrossScore] = {}

    def combine_columns(self, names: Iterable[str]) -> np.ndarray:
        return reduce(factorize_pairs, [self.codes[name] for name in names])

    def grow_crosses(self, beam: Sequence[ParentNames], beam_width: int) -> None:
        """Extend the best crosses by one column at a time, while the best gain increases."""
        min_gain_fraction = -1.0
        for _ in range(MAX_GROWTH_STEP_COUNT):
            scores = [score for names in beam for score in self._score_extensions(names)]
            scores.sort(key=lambda score: -score.gain_fraction)
            if not scores or scores[0].gain_fraction <= min_gain_fraction:
                return
            min_gain_fraction = scores[0].gain_fraction
            if min_gain_fraction < MIN_GAIN_FRACTION:
                min_gain_fraction *= MIN_GROWTH_RATIO
            beam = [score.names for score in scores[:beam_width]]

    def shrink_cross(self, names: ParentNames) -> None:
        """Remove one column at a time, while the gain increases."""
        (best,) = self._score_crosses([names], self.combine_columns)
        while len(best.names) > 2 and best.cardinality <= self.max_cardinality:
            score = max(self.score_reductions(best.names), key=lambda score: score.gain_fraction)
            if score.gain_fraction <= best.gain_fraction:
                return
            best = score

    def score_reductions(self, names: ParentNames) -> list[_CrossScore]:
        """Score `names` without each one of them, in time linear in their number."""
        prefixes = [np.zeros_like(self.codes[names[0]])]
        for name in names[:-1]:
            prefixes.append(factorize_pairs(prefixes[-1], self.codes[name]))
        suffix = prefixes[0]
        halves = {}
        for index in reversed(range(len(names))):
            halves[names[:index] + names[index + 1 :]] = (prefixes[index], suffix)
            suffix = factorize_pairs(suffix, self.codes[names[index]])
        return self._score_crosses(halves, lambda parents: factorize_pairs(*halves[parents]))

    def _score_extensions(self, names: ParentNames) -> list[_CrossScore]:
        parent_codes = self.combine_columns(names)
        parent_cardinality = int(parent_codes.max()) + 1

        def compute_codes(parents: ParentNames) -> np.ndarray | None:
            codes = factorize_pairs(parent_codes, self.codes[parents[-1]])
            cardinality = max(parent_cardinality, self.cardinalities[parents[-1]])
            is_valid = MIN_CARDINALITY_RATIO * cardinality < codes.max() + 1 <= self.max_cardinality
            return codes if is_valid else None

        candidates = [(*names, name) for name in self.codes if name not in names]
        new_candidates = [each for each in candidates if frozenset(each) not in self.scores]
        return self._score_crosses(new_candidates, compute_codes)

    def _score_crosses(
        self,
        candidates: Iterable[ParentNames],
        compute_codes: Callable[[ParentNames], np.ndarray | None],
    ) -> list[_CrossScore]:
        """Score the `candidates` on threads. One whose codes are None is omitted."""

        def score_cross(names: ParentNames) -> _CrossScore | None:
            if score := self.scores.get(frozenset(names)):
                return score
            codes = compute_codes(names)
            if codes is None:
                return None
            gain_fraction = self.scorer.compute_gain_fraction(codes)
            return _CrossScore(names, int(codes.max()) + 1, gain_fraction)

        row_count = len(self.scorer.root_weights)
        scores = list(filter(None, map_columns(score_cross, candidates, row_count, self.n_jobs)))
        self.scores |= {frozenset(score.names): score for score in scores}
        return scores


def select_wide_crosses(
    data: TrainingData, features: Sequence[ColumnFeature], is_forecast: bool
) -> list[ParentNames]:
    """Return the names of the `features` in each cross that improves on the features of `data`."""
    if len(features) < 2 or data.table.row_count < MIN_SEARCH_ROW_COUNT:
        return []
    data = _sample_rows(data)
    rows = SearchRows(
        fold_offsets=data.folds.fold_indices.searchsorted(np.arange(FOLD_COUNT + 1)),
        weights=data.target.weights,
        residuals=data.target.encode_values(max_column_count=MAX_OUTPUT_COUNT).T.copy(),
        log_counts=np.log1p(np.arange(data.table.row_count + 1)),
    )
    codes = _select_columns(data, features, _CrossScorer(rows))
    residuals = _compute_baseline_residuals(data, codes, rows) if len(codes) > 1 else None
    if residuals is None:
        return []
    scorer = _CrossScorer(rows._replace(residuals=residuals))
    is_late = data.folds.is_validation if is_forecast else None
    selected: list[ParentNames] = []
    while len(selected) < MAX_CROSS_COUNT:
        search = _CrossSearch(codes, scorer, data.n_jobs)
        names = _find_best_candidate(search, selected)
        if not names or not scorer.add_cross_if_significant(search.combine_columns(names), is_late):
            break
        selected.append(names)
    feature_names = [feature.name for feature in features]
    return [tuple(sorted(names, key=feature_names.index)) for names in selected]


def _find_best_candidate(
    search: _CrossSearch, selected: Sequence[ParentNames]
) -> ParentNames | None:
    """Return the candidate with the largest gain, or None if none exceeds `MIN_GAIN_FRACTION`."""
    names = tuple(search.codes)
    beam_width = max(STEP_CANDIDATE_COUNT // len(names), 1)
    # The columns that identify an entity may each predict little, but the finest ones narrow it.
    finest_names = sorted(names, key=lambda name: -search.cardinalities[name])
    seed_names = dict.fromkeys([*names[:beam_width], *finest_names[:beam_width]])
    beam: list[ParentNames] = [(name,) for name in seed_names]
    search.grow_crosses(beam, beam_width)
    search.shrink_cross(names)
    if selected:  # If an entity interacts with one column, it may have others, and its own effect.
        reductions = [
            score
            for parents in selected
            if len(parents) > 2
            for score in search.score_reductions(parents)
        ]
        reductions.sort(key=lambda score: -score.gain_fraction)
        beam = [*selected, *(score.names for score in reductions[:beam_width])]
        search.grow_crosses(beam, beam_width)
    selected_sets = set(map(frozenset, selected))
    scores = [
        score
        for key, score in search.scores.items()
        if key not in selected_sets
        and score.gain_fraction > MIN_GAIN_FRACTION
        and MIN_CARDINALITY <= score.cardinality <= search.max_cardinality
    ]
    return max(scores, key=lambda score: score.gain_fraction).names if scores else None


def _sample_rows(data: TrainingData) -> TrainingData:
    """Return a sample of the rows, sorted by fold."""
    row_count = data.table.row_count
    sample_row_count = int(SAMPLE_ROW_FRACTION * row_count)
    sample_row_count = min(max(sample_row_count, MIN_SAMPLE_ROW_COUNT), MAX_SAMPLE_ROW_COUNT)
    row_indices = sample_row_indices(row_count, sample_row_count)
    row_indices = row_indices[data.folds.fold_indices[row_indices].argsort(kind="stable")]
    return data._replace(
        table=data.table.take_rows(row_indices),
        target=data.target.take_rows(row_indices),
        folds=Folds(*(values[row_indices] for values in data.folds)),
    )


def _select_columns(
    data: TrainingData, features: Sequence[ColumnFeature], target_scorer: _CrossScorer
) -> dict[str, np.ndarray]:
    """Return the codes of the features whose values repeat, the most predictive first.

    Of a column that is both a number and a category, only the category is used.
    """
    numeric_duplicates = set(data.schema.integer_categories.values())
    codes = {}
    for feature in features:
        if feature.name not in numeric_duplicates:
            feature_codes, values = pd.factorize(data.table[feature.name])
            if 1 < len(values) <= data.table.row_count / MIN_ROWS_PER_VALUE:
                codes[feature.name] = feature_codes.astype(np.uint32)
    ranking = sorted(codes, key=lambda name: -target_scorer.compute_gain_fraction(codes[name]))
    return {name: codes[name] for name in ranking[:MAX_COLUMN_COUNT]}


def _compute_baseline_residuals(
    data: TrainingData, codes: Mapping[str, np.ndarray], rows: SearchRows
) -> np.ndarray | None:
    """Return (output_count, row_count), or None if a split has too few rows.

    The baseline is a regression on a proxy forest's predictions, and on the means and counts of
    `codes` and of the existing crosses, whose additive effects a forest learns only in part.
    """
    target = data.target
    folds = data.folds.use_random_validation_set()
    split = sample_validation_split(target, folds, data.seed, PROXY_ROW_COUNT)
    if not split.has_enough_rows:
        return None
    names = [feature.name for feature in data.schema.features if feature.output_width == 1]
    schema = data.schema.select_features(names)
    candidates = build_table_candidates(split, schema, data.table, data.n_jobs)
    scorer = SubsetScorer(split, candidates, data.n_jobs, PROXY_TREE_COUNT)
    forest_residuals = scorer.compute_residuals(names)
    if target.class_count:  # The order of `compute_residuals`: by descending class frequency.
        classes = np.unique(target.values[split.training_indices])
        classes = classes[np.argsort(-np.bincount(target.values)[classes], kind="stable")]
        output_count = 1 if len(classes) <= 2 else MAX_OUTPUT_COUNT
        y_true = (target.values == classes[:output_count, None]).astype(float)
    else:
        y_true = target.values[None].astype(float)
    y_true -= np.average(y_true, axis=1, weights=rows.weights, keepdims=True)
    scale = np.abs(y_true).max() or 1.0
    responses = np.vstack([y_true, forest_residuals.T[: len(y_true)]]) / scale
    y_true, forest_residuals = np.vsplit(responses, 2)

    cross_codes = [
        data.table[feature.name].astype(np.uint32)
        for feature in data.schema.features
        if feature.cardinality is not None and not isinstance(feature, ColumnFeature)
    ]
    response_rows = rows._replace(residuals=responses)
    terms = [np.ones((1, len(rows.weights))), y_true - forest_residuals]
    terms += map_columns(
        lambda values: compute_code_statistics(values, response_rows),
        [*codes.values(), *cross_codes],
        data.table.row_count,
        data.n_jobs,
    )
    root_weights = np.sqrt(rows.weights)
    matrix = np.vstack(terms)
    matrix *= root_weights
    products = matrix @ (y_true * root_weights).T
    coefficients = np.linalg.lstsq(matrix @ matrix.T, products, MIN_SINGULAR_VALUE_RATIO)[0]
    return y_true - coefficients.T @ matrix / root_weights


def _is_predictive(
    term: np.ndarray, residuals: np.ndarray, codes: np.ndarray, min_z_score: float
) -> bool:
    """Test weighted arrays of shape (output_count, row_count). Each code is one observation."""
    products = (term * residuals).sum(0)[:, None]  # The outputs of one row are not independent.
    scorer = ValidationScorer(products, np.ones(len(products)))
    return scorer.is_predictive(np.ones_like(products), min_z_score, group_ids=codes)
