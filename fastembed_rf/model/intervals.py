"""The conditional distribution of a regression's target, and its quantiles.

The distribution is a mixture of atoms (target values that many rows share) and a continuous
component, `prediction + scale * score`. One forest predicts the scale. Another predicts the
probability of each atom and of each bin of scores. `training.calibration` fits both.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import ceil
from numbers import Real
from typing import Any, Self

import numpy as np

from fastembed_rf.common.state import State, check_array, check_number, check_sorted, check_state
from fastembed_rf.crossfit.residuals import MAX_CALIBRATION_ROW_COUNT
from fastembed_rf.data.schema import Table
from fastembed_rf.features.categorical import MIN_FREQUENT_ROW_COUNT
from fastembed_rf.trees.predictor import FittedForest

SCALE_FEATURE_NAMES = ("(prediction)", "(rows of the rarest category)")


@dataclass(frozen=True, eq=False)
class Mixture:
    """The mixture's weights for each row: first the atoms', then the score bins'."""

    forest: FittedForest  # a classifier with one class per atom and per bin
    atoms: np.ndarray  # ascending, and with the trend included
    bin_edges: np.ndarray  # as levels of the pooled score distribution
    shrinkage: float  # of the bins' weights towards the pooled distribution, in [0, 1]

    def compute_quantiles(
        self,
        matrix: np.ndarray,
        levels: np.ndarray,
        invert_pooled_cdf: Callable[[np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """Return, for each row and level, the smallest value at which the CDF reaches the level."""
        weights = self.forest.predictor.predict_mean(matrix)
        atom_weights, bin_weights = np.hsplit(weights, [len(self.atoms)])
        bin_widths = np.diff(self.bin_edges)
        continuous_weight = bin_weights.sum(1, keepdims=True)
        bin_weights = bin_weights + self.shrinkage * (continuous_weight * bin_widths - bin_weights)
        bin_starts = bin_weights.cumsum(1) - bin_weights
        bin_weights = bin_weights.clip(1e-12)
        quantiles = np.full((len(matrix), len(levels)), np.inf)
        for index, atom in enumerate([-np.inf, *self.atoms]):
            # From `atom` up, the continuous component supplies only the remainder of each level.
            remainder = levels - atom_weights[:, :index].sum(1, keepdims=True)
            pooled_levels = np.zeros_like(remainder)
            for width, start, weight in zip(bin_widths, bin_starts.T, bin_weights.T):
                pooled_levels += width * ((remainder - start[:, None]) / weight[:, None]).clip(0, 1)
            values = np.where(remainder > 0, invert_pooled_cdf(pooled_levels).clip(atom), atom)
            is_reached = (remainder <= continuous_weight) | (index == len(self.atoms))
            np.minimum(quantiles, values, out=quantiles, where=is_reached)
        return quantiles

    def export_state(self) -> State:
        return {
            "forest": self.forest.export_state(),
            "atoms": self.atoms,
            "bin_edges": self.bin_edges,
            "shrinkage": self.shrinkage,
        }

    @classmethod
    def load_state(cls, state: State, column_count: int) -> Self:
        atoms = state["atoms"]
        bin_edges = state["bin_edges"]
        check_sorted(atoms, "intervals.mixture.atoms")
        check_sorted(bin_edges, "intervals.mixture.bin_edges")
        check_number(state["shrinkage"], "intervals.mixture.shrinkage", 0, 1)
        forest = FittedForest.load_state(
            state["forest"],
            class_count=len(atoms) + len(bin_edges) - 1,
            feature_count=column_count,
            key="intervals.mixture.forest",
        )
        return cls(forest, atoms, bin_edges, state["shrinkage"])


@dataclass(frozen=True, eq=False)
class Intervals:
    """The state that converts a prediction to quantiles, on the scale of the fit.

    Both forests read the main forest's columns, then `SCALE_FEATURE_NAMES`, then
    `residual_encodings`.
    """

    scale_forest: FittedForest
    residual_encodings: dict[str, np.ndarray]  # by feature: (cardinality, statistic_count)
    unseen_category_scale: float  # multiplies the scale of a row with an unseen category
    levels: np.ndarray  # ascending; the calibration rows support no level outside their range
    residual_quantiles: np.ndarray  # the pooled quantiles of residual / scale at `levels`
    mixture: Mixture | None  # None if there is no atom and the pooled scores fit every row
    bounds: tuple[float, float]  # of every quantile

    def supports_levels(self, levels: np.ndarray) -> bool:
        """Return whether the calibration rows suffice: n rows support levels from 1 / (n + 1)."""
        return bool(np.minimum(levels, 1 - levels).min() >= self.levels[0] * (1 - 1e-9))

    def check_support(self, levels: np.ndarray) -> None:
        """Raise if a level is too extreme for the number of calibration rows."""
        if self.supports_levels(levels):
            return
        tail = float(np.minimum(levels, 1 - levels).min())
        required_row_count = ceil((1 - 1e-9) / tail) - 1
        remedy = "Fit on more rows, or request"
        if required_row_count > MAX_CALIBRATION_ROW_COUNT:
            remedy = f"Calibration uses at most {MAX_CALIBRATION_ROW_COUNT:,} rows, so request"
        raise ValueError(
            f"coverage={1 - 2 * tail:.10g} (quantiles {tail:.10g} and {1 - tail:.10g}) needs at "
            f"least {required_row_count:,} training rows, but the intervals were calibrated on "
            f"{round(1 / self.levels[0]) - 1:,}. {remedy} a lower coverage or less extreme "
            "quantiles."
        )

    def compute_quantiles(
        self,
        table: Table,
        matrix: np.ndarray,
        y_pred: np.ndarray,
        rarest_counts: np.ndarray,
        levels: np.ndarray,
        offsets: np.ndarray,
        factors: np.ndarray,
        error_scales: np.ndarray,
    ) -> np.ndarray:
        """Return (row_count, level_count), given the forest's `matrix` and detrended `y_pred`.

        The last three arguments are the trend's, for each row.
        """
        self.check_support(levels)
        matrix, scale = self.predict_scale(table, matrix, y_pred, rarest_counts)
        scale *= error_scales[:, None]

        def invert_pooled_cdf(pooled_levels: np.ndarray) -> np.ndarray:
            scores = np.interp(pooled_levels, self.levels, self.residual_quantiles)
            return offsets[:, None] + factors[:, None] * (y_pred + scale * scores)

        if self.mixture is None:
            return invert_pooled_cdf(levels).clip(*self.bounds)
        return self.mixture.compute_quantiles(matrix, levels, invert_pooled_cdf).clip(*self.bounds)

    def predict_scale(
        self, table: Table, matrix: np.ndarray, y_pred: np.ndarray, rarest_counts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the input of this object's forests, and each row's scale as (row_count, 1)."""
        encodings = [values[table[name]] for name, values in self.residual_encodings.items()]
        matrix = np.hstack([matrix, build_scale_features(y_pred, rarest_counts), *encodings])
        scale = self.scale_forest.predictor.predict_mean(matrix)
        scale[rarest_counts == 0] *= self.unseen_category_scale
        return matrix, scale

    def exponentiate_quantiles(self, quantiles: np.ndarray) -> np.ndarray:
        """Invert `log_target`. Atoms and bounds are restored exactly, although exp(log(5)) < 5."""
        values = np.exp(quantiles)
        atoms = self.mixture.atoms if self.mixture else ()
        for logarithm in (*self.bounds, *atoms):
            is_equal = quantiles == logarithm
            if is_equal.any():
                values[is_equal] = _invert_logarithm(logarithm)
        return values

    def export_state(self) -> State:
        return {
            "scale_forest": self.scale_forest.export_state(),
            "residual_encodings": self.residual_encodings,
            "new_category_factor": self.unseen_category_scale,
            "levels": self.levels,
            "scores": self.residual_quantiles,
            "mixture": self.mixture.export_state() if self.mixture else None,
            "bounds": self.bounds,
        }

    @classmethod
    def load_state(cls, state: State, column_count: int, cardinalities: Mapping[str, int]) -> Self:
        """Check and load the result of `export_state`. `column_count` is the main forest's."""
        column_count += len(SCALE_FEATURE_NAMES)
        for name, table in state["residual_encodings"].items():
            key = f"intervals.residual_encodings[{name!r}]"
            check_state(name in cardinalities, key, "the name of a categorical feature")
            check_array(table, key, (cardinalities[name], None))
            column_count += table.shape[1]
        levels = state["levels"]
        check_sorted(levels, "intervals.levels")
        check_state(len(levels), "intervals.levels", "at least one level")
        check_array(state["scores"], "intervals.scores", levels.shape)
        check_sorted(state["scores"], "intervals.scores")
        check_number(state["new_category_factor"], "intervals.new_category_factor", 0)
        lower_bound, upper_bound = state["bounds"]
        check_state(lower_bound <= upper_bound, "intervals.bounds", "two ascending numbers")
        scale_forest = FittedForest.load_state(
            state["scale_forest"],
            class_count=0,
            feature_count=column_count,
            key="intervals.scale_forest",
        )
        mixture = Mixture.load_state(state["mixture"], column_count) if state["mixture"] else None
        return cls(
            scale_forest=scale_forest,
            residual_encodings=state["residual_encodings"],
            unseen_category_scale=state["new_category_factor"],
            levels=levels,
            residual_quantiles=state["scores"],
            mixture=mixture,
            bounds=(lower_bound, upper_bound),
        )


def _invert_logarithm(logarithm: float) -> float:
    """Return the shortest decimal number that has this `logarithm`."""
    value = float(np.exp(logarithm))
    for digit_count in range(1, 17):
        rounded_value = float(f"{value:.{digit_count}g}")
        if np.log(rounded_value) == logarithm:
            return rounded_value
    return value


def count_rarest_category(table: Table, category_counts: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the training row count of each row's rarest category, capped where it is frequent."""
    rarest_counts = np.full(table.row_count, MIN_FREQUENT_ROW_COUNT)
    for name, row_counts in category_counts.items():
        np.minimum(rarest_counts, row_counts[table[name]], out=rarest_counts)
    return rarest_counts


def build_scale_features(y_pred: np.ndarray, rarest_counts: np.ndarray) -> np.ndarray:
    """Return the columns of `SCALE_FEATURE_NAMES`."""
    # The eighth root is monotonic, and keeps any prediction within the range of float32.
    return np.c_[np.sign(y_pred) * np.abs(y_pred) ** 0.125, rarest_counts].astype(np.float32)


def check_levels(levels: Any, name: str, example: str) -> np.ndarray:
    """Return one or more numbers in (0, 1) as an array. `name` is the parameter's."""
    values = np.atleast_1d(np.asarray(levels, object))
    if not (values.size and all(isinstance(v, Real) and 0 < float(v) < 1 for v in values)):
        raise ValueError(f"{name} must lie between 0 and 1, such as {example}, not {levels!r}.")
    return values.astype(float)


def compute_interval_levels(coverage: Any) -> np.ndarray:
    """Return the levels of the two quantiles that bound a central interval."""
    if len(check_levels(coverage, "coverage", "0.9 for 90%")) > 1:
        raise ValueError("coverage must be one number. For several, use predict_quantiles.")
    return (1 + np.array([-1, 1]) * coverage) / 2
