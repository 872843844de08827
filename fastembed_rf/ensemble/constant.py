"""The best prediction without features, which gets a weight if the other members overfit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastembed_rf.common.state import State, check_array
from fastembed_rf.crossfit.folds import ValidationSplit
from fastembed_rf.ensemble.base import (
    Contributions,
    FitContext,
    LoadContext,
    Member,
    MemberInputs,
    Trial,
)


@dataclass(frozen=True, eq=False)
class ConstantMember(Member):
    """Predicts the mean target, or the class proportions, for every row."""

    name = "constant"
    uses_features = False
    presets = ("fast", "balanced", "best")

    prediction: np.ndarray  # one row of `y_pred`

    @classmethod
    def run_trial(cls, context: FitContext, splits: Sequence[ValidationSplit]) -> Trial:
        constant = context.data.target.fit_constant()
        shape = (context.data.table.row_count, len(constant))
        return Trial.from_out_of_fold(np.broadcast_to(constant, shape), splits)

    @classmethod
    def fit_member(cls, context: FitContext, weights: Mapping[str, float], trial: Trial) -> Self:
        return cls(context.data.target.fit_constant())

    def predict_rows(self, inputs: MemberInputs) -> np.ndarray:
        return self.prediction[None].repeat(inputs.table.row_count, axis=0)

    def compute_contributions(
        self, inputs: MemberInputs, output_indices: np.ndarray
    ) -> Contributions:
        no_terms = np.empty((len(output_indices), 0))
        return Contributions(self.prediction[output_indices], no_terms, [])

    def export_state(self) -> State:
        return {"prediction": self.prediction}

    @classmethod
    def load_state(cls, state: State, context: LoadContext) -> Self:
        expected_shape = (max(context.loss.class_count, 1),)
        check_array(state["prediction"], f"{context.key}.prediction", expected_shape)
        return cls(state["prediction"])
