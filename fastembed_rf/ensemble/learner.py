"""The network of a fastai learner, which `fit_forest` can blend with its forest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastembed_rf.common.state import State
from fastembed_rf.crossfit.folds import ValidationSplit
from fastembed_rf.ensemble.base import (
    Contributions,
    FitContext,
    LoadContext,
    Member,
    MemberInputs,
    Trial,
)
from fastembed_rf.losses.links import Link
from fastembed_rf.networks.imported import ImportedNetwork

PATH_POINT_COUNT = 16  # More integrate the link's gradient more accurately, and cost time.


@dataclass(frozen=True, eq=False)
class LearnerMember(Member):
    """A network that was trained elsewhere, so no preset tries or fits it."""

    name = "learner"
    presets = ()

    network: ImportedNetwork
    link: Link

    @classmethod
    def is_supported(cls, context: FitContext) -> bool:
        return False

    @classmethod
    def run_trial(cls, context: FitContext, splits: Sequence[ValidationSplit]) -> None:
        return None

    @classmethod
    def fit_member(cls, context: FitContext, weights: Mapping[str, float], trial: Trial) -> Self:
        raise TypeError("LearnerMember has no trial: build it from an ImportedNetwork.")

    def predict_rows(self, inputs: MemberInputs) -> np.ndarray:
        raw_prediction = self.network.predict_raw(self.network.embed_rows(inputs.table))
        return self.link.apply_inverse(raw_prediction.astype(float))

    def compute_contributions(
        self, inputs: MemberInputs, output_indices: np.ndarray
    ) -> Contributions:
        network = self.network
        assert network.baseline_inputs is not None
        rows = network.embed_rows(inputs.table)
        start = network.predict_raw(network.baseline_inputs).astype(float)
        fractions = (np.arange(PATH_POINT_COUNT)[:, None, None] + 0.5) / PATH_POINT_COUNT
        path = start + fractions * (network.predict_raw(rows) - start)
        gradients = self.link.compute_gradient(path, output_indices[None, :, None]).mean(0)
        return Contributions(
            self.link.apply_inverse(start)[0, output_indices],
            network.compute_input_terms(rows, gradients),
            network.input_names,
        )

    def export_state(self) -> State:
        return self.network.export_state()

    @classmethod
    def load_state(cls, state: State, context: LoadContext) -> Self:
        loss = context.loss
        network = ImportedNetwork.load_state(state, context.schema, loss.output_count, context.key)
        return cls(network, loss.link)
