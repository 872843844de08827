"""The fold networks, with a forest on their residuals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from fastembed_rf.common.matrix import Group
from fastembed_rf.common.sampling import sample_row_indices
from fastembed_rf.common.state import State, check_number, check_state
from fastembed_rf.crossfit.folds import ValidationSplit
from fastembed_rf.ensemble.base import (
    Contributions,
    FitContext,
    LoadContext,
    Member,
    MemberInputs,
    Trial,
)
from fastembed_rf.ensemble.forest_support import (
    compute_forest_contributions,
    compute_forest_parameters,
    fit_forest,
)
from fastembed_rf.ensemble.learner import LearnerMember
from fastembed_rf.networks.attribution import (
    add_background,
    compute_baseline_prediction,
    compute_input_contributions,
)
from fastembed_rf.networks.predictor import FoldNetworks
from fastembed_rf.trees.predictor import FittedForest

RESIDUAL_TREE_COUNT = 24  # More reduce the variance of a small correction, and cost time.
# The fraction of the predicted residual that is added. The forest learns the residuals of single
# networks, which are larger than those of their mean.
RESIDUAL_SHRINKAGE = 0.8
RESIDUAL_LEAF_SIZE_RATIO = 2  # Over the main forest's, since the residuals are mostly noise.
BACKGROUND_ROW_COUNT = 2000  # More rows steady the baseline of the contributions, and cost time.


@dataclass(frozen=True, eq=False)
class NetworkMember(Member):
    """The mean of the networks, plus a shrunken prediction of their residual.

    Networks are smooth, so they miss the steps and small regions that trees find. For classes and
    counts, a residual forest gave no gain.
    """

    name = "nets"
    presets: ClassVar[tuple[str, ...]] = ("fast", "balanced", "best")
    prior_weight = 0.5
    min_gain_fraction = 0.0

    networks: FoldNetworks
    residual_forest: FittedForest | None
    residual_shrinkage: float

    @classmethod
    def run_trial(cls, context: FitContext, splits: Sequence[ValidationSplit]) -> Trial | None:
        """Fit the residual forest too, on the cores that a serial member's trial leaves idle."""
        out_of_fold = context.network_result.out_of_fold
        return Trial.from_out_of_fold(out_of_fold, splits, _fit_residual_forest(context))

    @classmethod
    def fit_member(cls, context: FitContext, weights: Mapping[str, float], trial: Trial) -> Self:
        networks = add_training_background(context, context.network_result.networks)
        return cls(networks, trial.artifact or _fit_residual_forest(context), RESIDUAL_SHRINKAGE)

    def predict_rows(self, inputs: MemberInputs) -> np.ndarray:
        y_pred = self.networks.predict_mean(inputs.table)
        if self.residual_forest is None:
            return y_pred
        residuals = self.residual_forest.predictor.predict_mean(inputs.tree_matrix)
        return y_pred + self.residual_shrinkage * residuals

    def compute_contributions(
        self, inputs: MemberInputs, output_indices: np.ndarray
    ) -> Contributions:
        networks = self.networks
        encoded_rows = networks.inputs.encode_rows(inputs.table)
        baseline = compute_baseline_prediction(networks)[output_indices]
        terms = compute_input_contributions(networks, encoded_rows, output_indices)
        array_names = networks.inputs.first_layer_sources
        if self.residual_forest is None:
            return Contributions(baseline, terms, array_names)
        residual = compute_forest_contributions(self.residual_forest, inputs, output_indices)
        return Contributions(
            baseline + self.residual_shrinkage * residual.baseline,
            np.hstack([terms, self.residual_shrinkage * residual.terms]),
            [*array_names, *residual.array_names],
        )

    def export_state(self) -> State:
        return {
            "networks": self.networks.export_state(),
            "residual_forest": self.residual_forest and self.residual_forest.export_state(),
            "residual_shrinkage": self.residual_shrinkage,
        }

    @classmethod
    def load_state(cls, state: State, context: LoadContext) -> Self:
        schema = context.schema
        networks = FoldNetworks.load_state(
            state["networks"], schema.numeric_names, schema.cardinalities, context.loss
        )
        check_number(state["residual_shrinkage"], f"{context.key}.residual_shrinkage", 0, 1)
        residual_forest = None
        if state["residual_forest"] is not None:
            key = f"{context.key}.residual_forest"
            check_state(not context.loss.class_count, key, "none in a classifier")
            residual_forest = FittedForest.load_state(
                state["residual_forest"],
                class_count=0,
                feature_count=context.tree_column_count,
                key=key,
            )
        return cls(networks, residual_forest, state["residual_shrinkage"])


def add_training_background(context: FitContext, networks: FoldNetworks) -> FoldNetworks:
    """Return `networks` with the baseline of their contributions, from a sample of the rows."""
    table = context.data.table
    sample = table.take_rows(sample_row_indices(table.row_count, BACKGROUND_ROW_COUNT))
    return add_background(networks, networks.inputs.encode_rows(sample))


def get_network_fraction(member_fractions: Mapping[str, float]) -> float:
    """Return `blend_`, from the result of `Model.get_member_fractions`."""
    return sum(member_fractions.get(member.name, 0.0) for member in (NetworkMember, LearnerMember))


def _fit_residual_forest(context: FitContext) -> FittedForest | None:
    target = context.tree_rows.target
    if not target.loss.supports_residual_forest:
        return None
    out_of_fold = context.network_result.out_of_fold[:, 0]
    row_count = len(out_of_fold)
    # The masked copies follow the training rows. An unseen category gets no correction.
    residuals = np.zeros(len(target.values))
    residuals[:row_count] = target.values[:row_count] - out_of_fold
    if directions := context.data.directions:  # No tree splits on a constant column.
        rows = context.tree_rows
        names = [*context.tree_encoder.tables, *context.tree_encoder.numeric_names]
        groups = [
            Group(np.zeros_like(group.table)) if name in directions else group
            for name, group in zip(names, rows.matrix.groups, strict=True)
        ]
        context = context._replace(
            tree_rows=rows._replace(matrix=replace(rows.matrix, groups=groups))
        )
    parameters = compute_forest_parameters(context, RESIDUAL_TREE_COUNT)
    parameters["min_samples_leaf"] *= RESIDUAL_LEAF_SIZE_RATIO
    return fit_forest(context, target._replace(values=residuals), parameters, context.data.seed + 1)
