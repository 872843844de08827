"""A random forest with small leaves on the raw columns, for tables whose rows nearly repeat.

It gets no out-of-fold means. A small leaf could isolate one category's folds, whose means are
inversely related to their own targets, and validation would reward that.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any, Self

import numpy as np

from fastembed_rf.common.matrix import GroupedMatrix
from fastembed_rf.common.state import State
from fastembed_rf.crossfit.folds import ValidationSplit
from fastembed_rf.crossfit.forests import create_forest, get_sample_weight, predict_outputs
from fastembed_rf.ensemble.base import (
    Contributions,
    FitContext,
    LoadContext,
    Member,
    MemberInputs,
    Trial,
)
from fastembed_rf.ensemble.forest_support import (
    MAX_SPLIT_COLUMN_COUNT,
    compute_forest_contributions,
)
from fastembed_rf.ensemble.raw_inputs import ColumnSelection, select_raw_columns
from fastembed_rf.trees.predictor import FittedForest
from fastembed_rf.trees.quantization import quantize_leaves

TREE_COUNT = 48  # More lower the variance of small leaves, and enlarge the file.
TRIAL_TREE_COUNT = 16  # Fewer would understate the member's accuracy more.
COLUMN_FRACTION = 0.35  # At each split. More find better splits, and make the trees more alike.
# Above this many rows times outputs, the trees would take tens of megabytes for little gain.
MAX_VALUE_COUNT = 40_000


@dataclass(frozen=True, eq=False)
class SmallLeafForestMember(Member):
    name = "small-leaf forest"
    prior_weight = 0.1
    min_gain_fraction = 0.003

    columns: ColumnSelection
    forest: FittedForest

    @classmethod
    def is_supported(cls, context: FitContext) -> bool:
        target = context.data.target
        is_small = len(target.values) * target.loss.output_count <= MAX_VALUE_COUNT
        return is_small and target.loss.predicts_mean and not context.data.directions

    @classmethod
    def run_trial(cls, context: FitContext, splits: Sequence[ValidationSplit]) -> Trial:
        target = context.data.target
        matrix = select_raw_columns(context, with_statistics=False).build_training_matrix(context)
        y_preds = []
        for split in splits:
            forest = _fit_forest(context, matrix, split.training_indices, TRIAL_TREE_COUNT)
            rows = matrix.take(split.validation_indices)
            y_preds.append(predict_outputs(forest, rows, target.class_count))
        return Trial(np.concatenate(y_preds))

    @classmethod
    def fit_member(cls, context: FitContext, weights: Mapping[str, float], trial: Trial) -> Self:
        columns = select_raw_columns(context, with_statistics=False)
        matrix = columns.build_training_matrix(context)
        forest = _fit_forest(context, matrix, np.arange(matrix.shape[0]), TREE_COUNT)
        if not context.data.target.class_count:
            quantize_leaves(forest, context.data.target.compute_scale())
        return cls(columns, FittedForest(forest))

    def predict_rows(self, inputs: MemberInputs) -> np.ndarray:
        return self.forest.predictor.predict_mean(self.columns.build_matrix(inputs))

    def compute_contributions(
        self, inputs: MemberInputs, output_indices: np.ndarray
    ) -> Contributions:
        matrix = self.columns.build_matrix(inputs)
        own_inputs = MemberInputs(
            inputs.table, matrix, self.columns.list_array_names(inputs.tree_array_names)
        )
        return compute_forest_contributions(self.forest, own_inputs, output_indices)

    def export_state(self) -> State:
        return {"columns": self.columns.export_state(), "forest": self.forest.export_state()}

    @classmethod
    def load_state(cls, state: State, context: LoadContext) -> Self:
        columns = ColumnSelection.load_state(state["columns"], context)
        forest = FittedForest.load_state(
            state["forest"],
            class_count=context.loss.class_count,
            feature_count=columns.column_count,
            key=f"{context.key}.forest",
        )
        return cls(columns, forest)


def _fit_forest(
    context: FitContext, matrix: GroupedMatrix, row_indices: np.ndarray, tree_count: int
) -> Any:
    target = context.tree_rows.target.take_rows(row_indices)
    forest = create_forest(
        target,
        n_estimators=tree_count,
        min_samples_leaf=1 if target.class_count else 2,  # One row would reveal a numeric target.
        max_features=min(ceil(COLUMN_FRACTION * matrix.shape[1]), MAX_SPLIT_COLUMN_COUNT),
        random_state=context.data.seed + 2,
        n_jobs=context.n_jobs,
    )
    return forest.fit(matrix.take(row_indices), target.values, get_sample_weight(target))
