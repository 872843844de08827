"""The `Member` interface: one predictor in the weighted average that a model computes.

A member's `y_pred` has the shape (row_count, 1) on the scale of the fit, without the trend, or the
shape (row_count, class_count) for probabilities. Members are averaged after the link.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from fastembed_rf.common.deadline import Deadline
from fastembed_rf.common.state import State
from fastembed_rf.crossfit.folds import ValidationSplit
from fastembed_rf.data.dataset import TrainingData
from fastembed_rf.data.schema import Schema, Table
from fastembed_rf.ensemble.presets import Preset
from fastembed_rf.ensemble.tree_inputs import TreeEncoder, TreeTrainingRows
from fastembed_rf.features.category_dropout import CategoryDropoutRule
from fastembed_rf.losses.base import Loss
from fastembed_rf.networks.options import NetworkOptions
from fastembed_rf.networks.training import TrainingResult


class FitContext(NamedTuple):
    """The results of the earlier stages of a fit, which all members share."""

    data: TrainingData
    network_result: TrainingResult  # The networks always train, since trees use their embeddings.
    tree_rows: TreeTrainingRows
    tree_encoder: TreeEncoder
    forest_parameters: Mapping[str, Any]  # the user's, which override the defaults
    n_jobs: int | None
    network_options: NetworkOptions
    network_seconds: float
    dropout_rules: Sequence[CategoryDropoutRule]
    is_forecast: bool
    preset: Preset
    deadline: Deadline  # A member that trains in steps stops at it.

    def build_validation_inputs(self) -> "MemberInputs":
        assert self.data.validation is not None
        table = self.data.validation.table
        return MemberInputs(
            table, self.tree_encoder.build_matrix(table), self.tree_encoder.array_names
        )


class Trial(NamedTuple):
    """A member's out-of-sample predictions, possibly from a cheaper proxy."""

    y_pred: np.ndarray  # for the validation rows of each split in turn
    artifact: Any = None  # anything that `fit_member` reuses, such as a tuned round count
    out_of_fold: np.ndarray | None = None  # for all the training rows, if the trial has them

    @classmethod
    def from_out_of_fold(
        cls, out_of_fold: np.ndarray, splits: Sequence[ValidationSplit], artifact: Any = None
    ) -> "Trial":
        row_indices = np.concatenate(
            [np.empty(0, int), *(split.validation_indices for split in splits)]
        )
        return cls(out_of_fold[row_indices], artifact, out_of_fold)


NO_TRIAL = Trial(np.empty((0, 1)))  # for a member whose weight is fixed


class MemberReport(NamedTuple):
    """What `members_` shows besides the weight."""

    validation_loss: float  # over that of the best constant; NaN if there was no trial
    seconds: float


class LoadContext(NamedTuple):
    """What a member's saved arrays are validated against."""

    schema: Schema
    loss: Loss
    tree_column_count: int
    key: str  # the location of the member's state in the file, for error messages


class MemberInputs(NamedTuple):
    """The rows to predict, in both representations."""

    table: Table
    tree_matrix: np.ndarray  # float32 (row_count, tree_column_count)
    tree_array_names: Sequence[str]  # for each column of `tree_matrix`, its array in `table`


class Contributions(NamedTuple):
    """A baseline and terms whose sum is, or approximates, one output of each row's `y_pred`."""

    baseline: np.ndarray  # (row_count,)
    terms: np.ndarray  # (row_count, term_count)
    array_names: Sequence[str]  # for each term, the table's array that it is attributed to


type OutputTransform = Callable[[np.ndarray, slice], np.ndarray]
"""Converts predictions (row_count, any) for a slice of the rows to the target's units."""


class Member(ABC):
    """A fitted predictor. Instances are immutable and picklable, and hold no training rows."""

    name: ClassVar[str]
    """The key in `MEMBERS` and in saved files."""
    is_required: ClassVar[bool] = False
    """Whether the member is fitted and saved even if its weight is 0."""
    uses_features: ClassVar[bool] = True
    """False for a member that only shrinks the others' prediction."""
    is_serial: ClassVar[bool] = False
    """Whether it leaves threads idle, so that it is fitted beside the other members."""
    presets: ClassVar[tuple[str, ...]] = ("balanced", "best")
    """The presets that try the member. Those of "fast" are tried even past a time limit."""
    prior_weight: ClassVar[float] = 0.0
    """The relative weight that validation starts from, and that few validation rows stay near."""
    min_gain_fraction: ClassVar[float] = 0.01
    """The fraction of the validation loss that the member must save to be fitted and saved."""

    @classmethod
    def is_supported(cls, context: FitContext) -> bool:
        """Whether it suits the loss, the monotonic constraints and the table's size."""
        return True

    @classmethod
    @abstractmethod
    def run_trial(cls, context: FitContext, splits: Sequence[ValidationSplit]) -> Trial | None:
        """Predict each split's validation rows without having trained on them.

        None declines the fit, for example for lack of time.
        """

    @classmethod
    @abstractmethod
    def fit_member(cls, context: FitContext, weights: Mapping[str, float], trial: Trial) -> Self:
        """Fit on all the training rows. `weights` has the weight of each member of the model."""

    @classmethod
    def fit_with_validation(cls, context: FitContext, weights: Mapping[str, float]) -> Self | None:
        """Fit without a trial, since `context.data.validation` will score it. None declines."""
        return cls.fit_member(context, weights, NO_TRIAL)

    @abstractmethod
    def predict_rows(self, inputs: MemberInputs) -> np.ndarray:
        """Return `y_pred`. No row's result depends on another row."""

    @abstractmethod
    def compute_contributions(
        self, inputs: MemberInputs, output_indices: np.ndarray
    ) -> Contributions:
        """Decompose column `output_indices[i]` of `y_pred`, for each row i."""

    def predict_spread(
        self, inputs: MemberInputs, transform_output: OutputTransform
    ) -> np.ndarray | None:
        """Return the standard deviation of the base estimators' predictions, if there is one."""
        return None

    @abstractmethod
    def export_state(self) -> State: ...

    @classmethod
    @abstractmethod
    def load_state(cls, state: State, context: LoadContext) -> Self:
        """Invert `export_state`, and raise ValueError for an invalid array."""
