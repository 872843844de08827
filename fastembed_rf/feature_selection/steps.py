"""The selection steps. Each proposes removals, and applies those that the scorers accept."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from fastembed_rf.common.matrix import GroupedMatrix
from fastembed_rf.crossfit.candidates import Candidate
from fastembed_rf.crossfit.subset_scorer import SubsetScorer
from fastembed_rf.data.reports import Removal
from fastembed_rf.feature_selection.similarity import compute_similarity

MAX_ATTEMPT_COUNT = 5  # Per step. More find further removals, and each costs a proxy forest.
MAX_REPORTED_FEATURE_COUNT = 30  # In the saved similarity matrix. More would crowd its plot.

type Reasons = dict[str, str]
"""Proposed removals: the reason to report, by feature name."""


@dataclass(frozen=True)
class Selection:
    """The state of a feature selection. Each step returns the next state.

    A removal is accepted if every scorer's error exceeds its error with all the features by at
    most the fraction `tolerance`.
    """

    scorers: Sequence[SubsetScorer]  # They have the same features, in different representations.
    tolerance: float
    kept_names: list[str]
    required_names: Collection[str] = ()  # never removed
    removals: list[Removal] = field(default_factory=list)
    similarity: pd.DataFrame = field(default_factory=pd.DataFrame)
    drift: dict[str, float] = field(default_factory=dict)

    @property
    def scorer(self) -> SubsetScorer:
        """The scorer whose errors are reported."""
        return self.scorers[0]

    @property
    def can_remove_features(self) -> bool:
        return self.scorer.split.has_enough_rows and len(self.kept_names) > 1

    def compute_importances(self) -> dict[str, float]:
        """Return each kept feature's largest importance among the scorers' forests."""
        scores = [scorer.score_subset(self.kept_names) for scorer in self.scorers]
        return {name: max(score.importances[name] for score in scores) for name in self.kept_names}

    def remove_features(self, step: str, reasons: Reasons) -> "Selection":
        """Remove the features without validation, so their errors are NaN.

        Returns `self` if none or all would be removed.
        """
        reasons = {name: text for name, text in reasons.items() if name not in self.required_names}
        kept_names = [name for name in self.kept_names if name not in reasons]
        if not reasons or not kept_names:
            return self
        removals = [Removal(name, step, reason, np.nan, np.nan) for name, reason in reasons.items()]
        return replace(self, kept_names=kept_names, removals=[*self.removals, *removals])

    def try_removal(
        self, step: str, reasons: Reasons, min_gain: float | None = None
    ) -> "Selection | None":
        """Return the state without these features, or None if a scorer rejects it.

        With `min_gain`, the removal must also lower the current error by that fraction.
        """
        reduced = self.remove_features(step, reasons)
        if reduced is self:
            return None
        for scorer in self.scorers:
            error = scorer.score_subset(reduced.kept_names).error
            if (
                min_gain is not None
                and error > (1 - min_gain) * scorer.score_subset(self.kept_names).error
            ):
                return None
            if error > (1 + self.tolerance) * scorer.score_subset(self.scorer.candidates).error:
                return None
        error = self.scorer.score_subset(reduced.kept_names).error
        unpruned_error = self.scorer.score_subset(self.scorer.candidates).error
        removals = [
            removal._replace(error=error, unpruned_error=unpruned_error)
            for removal in reduced.removals[len(self.removals) :]
        ]
        return replace(reduced, removals=[*self.removals, *removals])

    def remove_accepted_prefix(self, step: str, reasons: Reasons) -> "Selection":
        """Try all the removals, then shorter prefixes, each at most doubling the kept features."""
        for _ in range(MAX_ATTEMPT_COUNT):
            if reduced := self.try_removal(step, reasons):
                return reduced
            remaining_count = max(len(self.kept_names) - len(reasons), 1)
            restored_count = min((len(reasons) + 1) // 2, remaining_count)
            reasons = dict(list(reasons.items())[:-restored_count])
        return self

    def drop_unimportant(self, threshold: float) -> "Selection":
        """Remove features with less than `threshold` of the proxy forest's importance."""
        if not self.can_remove_features:
            return self
        importances = self.compute_importances()
        reasons = {
            name: f"importance {100 * importances[name]:.2g}%, under {100 * threshold:.2g}%"
            for name in sorted(importances, key=importances.__getitem__)
            if importances[name] < threshold
        }
        return self.remove_accepted_prefix("unimportant", reasons)

    def find_redundant(
        self, threshold: float, confirm_pair: Callable[[str, str], bool] | None = None
    ) -> tuple["Selection", Reasons]:
        """Record the similarity, and propose the less important of each pair at `threshold`."""
        if not self.can_remove_features:
            return self, {}
        importances = self.compute_importances()
        names = sorted(self.kept_names, key=lambda name: -importances[name])
        candidates = [self.scorer.candidates[name] for name in names]
        similarity = compute_similarity(
            [candidate.values for candidate in candidates],
            [candidate.is_categorical for candidate in candidates],
        )
        reasons: Reasons = {}
        for row, column in np.argwhere(np.tril(similarity >= threshold, -1)):
            name = names[row]
            other_name = names[column]
            if name in reasons or other_name in reasons:
                continue
            if confirm_pair is None or confirm_pair(name, other_name):
                reasons[name] = f"{similarity[row, column]:.1%} like {other_name}"
        reported = slice(MAX_REPORTED_FEATURE_COUNT)
        frame = pd.DataFrame(similarity, names, names).iloc[reported, reported]
        return replace(self, similarity=frame), reasons

    def drop_redundant(self, threshold: float) -> "Selection":
        """Of two features whose similarity is at least `threshold`, remove the less important."""
        selection, reasons = self.find_redundant(threshold)
        if reduced := selection.try_removal("redundant", reasons):
            return reduced
        for name in list(reversed(reasons))[:MAX_ATTEMPT_COUNT]:
            selection = selection.try_removal("redundant", {name: reasons[name]}) or selection
        return selection

    def find_drifting(self, threshold: float) -> tuple["Selection", Reasons]:
        """Record the drift, and propose the few features that drift most, from `threshold` up."""
        names = self.kept_names if self.can_remove_features else []
        drift = {name: _compute_drift(self.scorer.candidates[name]) for name in names}
        reasons = {
            name: f"drift {drift[name]:.2f}: the latest rows differ from the earlier ones"
            for name in sorted(drift, key=lambda name: -drift[name])[:MAX_ATTEMPT_COUNT]
            if drift[name] >= threshold
        }
        return replace(self, drift=drift), reasons

    def drop_out_of_domain(self, threshold: float, min_gain: float | None = None) -> "Selection":
        """Try to remove the features whose latest values differ most from the earlier ones."""
        selection, reasons = self.find_drifting(threshold)
        for name, reason in reasons.items():
            reduced = selection.try_removal("out of domain", {name: reason}, min_gain)
            selection = reduced or selection
        return selection


def start_selection(
    scorers: Sequence[SubsetScorer], tolerance: float, required_names: Collection[str] = ()
) -> Selection:
    """Return the state in which all the first scorer's candidates are kept."""
    return Selection(scorers, tolerance, list(scorers[0].candidates), required_names)


def _compute_drift(candidate: Candidate) -> float:
    """Return the largest distance between the training and validation values of any column."""
    training_columns = GroupedMatrix(candidate.training_groups).dense().T
    validation_columns = GroupedMatrix(candidate.validation_groups).dense().T
    return max(map(_compute_ks_distance, training_columns, validation_columns))


def _compute_ks_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return the Kolmogorov-Smirnov distance: 0 for equal samples, 1 for disjoint ranges."""
    first = np.sort(first)
    second = np.sort(second)
    points = np.concatenate([first, second])
    first_cdf = first.searchsorted(points, "right") / len(first)
    second_cdf = second.searchsorted(points, "right") / len(second)
    return float(np.abs(first_cdf - second_cdf).max())
