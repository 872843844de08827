"""The main forest, which is fitted on the cross-fitted columns and exposed as `forest_`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastembed_rf.common.sampling import sample_row_indices
from fastembed_rf.common.state import State
from fastembed_rf.crossfit.folds import ValidationSplit
from fastembed_rf.crossfit.subset_scorer import predict_validation_rows
from fastembed_rf.ensemble.base import (
    Contributions,
    FitContext,
    LoadContext,
    Member,
    MemberInputs,
    OutputTransform,
    Trial,
)
from fastembed_rf.ensemble.constant import ConstantMember
from fastembed_rf.ensemble.forest_support import (
    compute_forest_contributions,
    compute_forest_parameters,
    fit_forest,
)
from fastembed_rf.trees.monotonic import clip_leaves
from fastembed_rf.trees.predictor import FittedForest, map_batches

# The proxy forest's training rows. More would cost over 10% of the fit time.
MAX_PROXY_ROW_COUNT = 16_000
# More trees reduce variance, and cost time. In a blend, their variance counts only in proportion
# to the forest's weight.
TREE_COUNT_ALONE = 100
TREES_PER_WEIGHT = 100
TREE_COUNT_RANGE = (16, 64)


@dataclass(frozen=True, eq=False)
class ForestMember(Member):
    """A random forest on the tree matrix. It is required, since the inspection tools use it."""

    name = "forest"
    is_required = True
    presets = ("fast", "balanced", "best")
    prior_weight = 0.25
    min_gain_fraction = 0.0

    forest: FittedForest

    @classmethod
    def is_supported(cls, context: FitContext) -> bool:
        """Clipping keeps it monotonic, at too great a cost in accuracy to try it."""
        return context.data.target.loss.predicts_mean and not context.data.directions

    @classmethod
    def run_trial(cls, context: FitContext, splits: Sequence[ValidationSplit]) -> Trial:
        y_preds = []
        for split in splits:
            sample = sample_row_indices(len(split.training_indices), MAX_PROXY_ROW_COUNT)
            proxy_split = split._replace(training_indices=split.training_indices[sample])
            y_preds.append(
                predict_validation_rows(proxy_split, context.tree_rows.matrix, context.n_jobs)
            )
        return Trial(np.concatenate(y_preds))

    @classmethod
    def fit_member(cls, context: FitContext, weights: Mapping[str, float], trial: Trial) -> Self:
        is_alone = weights.keys() <= {cls.name, ConstantMember.name}
        tree_count = TREE_COUNT_ALONE
        if not is_alone:
            tree_count = int(np.clip(TREES_PER_WEIGHT * weights[cls.name], *TREE_COUNT_RANGE))
        parameters = compute_forest_parameters(context, tree_count)
        forest = fit_forest(context, context.tree_rows.target, parameters, context.data.seed)
        if directions := context.data.directions:
            names = context.tree_encoder.array_names
            clip_leaves(forest.estimator, np.array([directions.get(name, 0) for name in names]))
            forest = FittedForest(forest.estimator)
        return cls(forest)

    def predict_rows(self, inputs: MemberInputs) -> np.ndarray:
        return self.forest.predictor.predict_mean(inputs.tree_matrix)

    def compute_contributions(
        self, inputs: MemberInputs, output_indices: np.ndarray
    ) -> Contributions:
        return compute_forest_contributions(self.forest, inputs, output_indices)

    def predict_spread(self, inputs: MemberInputs, transform_output: OutputTransform) -> np.ndarray:
        predictor = self.forest.predictor

        def compute_spread(batch: np.ndarray, row_slice: slice) -> np.ndarray:
            leaves = predictor.find_leaves(batch).T  # (row_count, tree_count)
            deviations = [
                transform_output(node_values[leaves], row_slice).std(1)
                for node_values in predictor.values.T
            ]
            return np.column_stack(deviations)

        return map_batches(compute_spread, inputs.tree_matrix, 1)

    def export_state(self) -> State:
        return self.forest.export_state()

    @classmethod
    def load_state(cls, state: State, context: LoadContext) -> Self:
        forest = FittedForest.load_state(
            state,
            class_count=context.loss.class_count,
            feature_count=context.tree_column_count,
            key=context.key,
        )
        return cls(forest)


def get_main_forest(members: Mapping[str, Member]) -> Any:
    """Return the scikit-learn estimator of the main forest among a model's `members`."""
    member = members[ForestMember.name]
    assert isinstance(member, ForestMember)
    return member.forest.estimator
