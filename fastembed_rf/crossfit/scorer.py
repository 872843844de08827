"""The scorer of candidates on validation rows, which every data-driven choice in a fit uses.

A candidate is a feature subset, a derived feature, a blend or a hyperparameter. Its step supplies
out-of-sample predictions and a threshold, and the scorer supplies the statistic. A feature subset
gets its predictions from a proxy forest, in `subset_scorer`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastembed_rf.data.target import Target

# Lower losses of a standardized target count as equal, so that rounding errors decide nothing.
MIN_MEAN_LOSS = 1e-12


@dataclass(frozen=True, eq=False)
class ValidationScorer:
    """Scores predictions `y_pred`, (row_count, output_count), that were not fitted on their rows.

    Build it from an encoded target or from residuals, whose baseline prediction is 0. Build it
    with `from_target` to score in the target's units, with `compute_error` and
    the blend losses.
    """

    y_true: np.ndarray  # (row_count, output_count)
    weights: np.ndarray
    target: Target | None = None

    @classmethod
    def from_target(cls, target: Target) -> Self:
        return cls(target.values[:, None], target.weights, target)

    def compute_error(self, y_pred: np.ndarray) -> float:
        """Return the error of predicted means. For a quantile, they are first shifted to it."""
        target = self.target
        assert target is not None
        if not target.loss.predicts_mean:
            y_pred = y_pred + target._replace(values=target.values - y_pred[:, 0]).fit_constant()
        return target.compute_error(y_pred)

    def compute_blend_losses(
        self, y_preds: Sequence[np.ndarray], weights: np.ndarray
    ) -> np.ndarray:
        """Return a positive loss for each row of `weights`, (blend_count, len(y_preds))."""
        assert self.target is not None
        losses = self.target.loss.compute_blend_losses(
            self.target.values, self.weights, y_preds, list(weights.T)
        )
        return losses.clip(MIN_MEAN_LOSS * self.weights.sum())

    def compute_relative_losses(self, y_preds: Mapping[str, np.ndarray]) -> dict[str, float]:
        """Return the loss of each of `y_preds`, over that of the best constant."""
        assert self.target is not None
        constant = np.tile(self.target.fit_constant(), (len(self.weights), 1))
        losses = self.compute_blend_losses([constant, *y_preds.values()], np.eye(len(y_preds) + 1))
        return dict(zip(y_preds, (losses[1:] / losses[0]).tolist(), strict=True))

    def compute_log_likelihoods(
        self, first: np.ndarray, second: np.ndarray, first_weights: np.ndarray
    ) -> np.ndarray:
        """Return the weighted log-likelihood of each mixture of two distributions.

        `first` and `second`, (row_count,), are their probabilities of each row's `y_true`.
        """
        likelihoods = np.outer(second, 1 - first_weights) + np.outer(first, first_weights)
        return self.weights @ np.log(likelihoods.clip(1e-300))

    def compute_squared_error(self, y_pred: np.ndarray | float = 0) -> float:
        """Return the weighted sum of squared errors. The default is the baseline's."""
        return float(self.weights @ ((self.y_true - y_pred) ** 2).sum(1))

    def is_improvement(self, squared_error: float, min_gain_fraction: float) -> bool:
        """Return whether `squared_error` is below the baseline's by over `min_gain_fraction`."""
        return squared_error < (1 - min_gain_fraction) * self.compute_squared_error()

    def compute_agreement(self, y_pred: np.ndarray) -> float:
        """Return the weighted mean of `y_pred * y_true`, which is 0 for unrelated predictions."""
        return float(np.average((y_pred * self.y_true).mean(1), weights=self.weights))

    def is_predictive(
        self,
        y_pred: np.ndarray,
        min_z_score: float,
        *,
        center: bool = False,
        group_ids: np.ndarray | None = None,
    ) -> bool:
        """Return whether the agreement exceeds `min_z_score` standard errors.

        Set `center` unless `y_true` has mean 0. Each row is one independent observation or, with
        `group_ids`, each output of each group is.
        """
        y_true = self.y_true
        if center:
            y_true = y_true - np.average(y_true, axis=0, weights=self.weights)
            y_pred = y_pred - np.average(y_pred, axis=0, weights=self.weights)
        products = y_pred * y_true
        if group_ids is None:
            terms = self.weights * products.sum(1)
        else:
            terms = np.array([np.bincount(group_ids, self.weights * p) for p in products.T])
        return bool(terms.sum() > min_z_score * np.linalg.norm(terms))
