"""Gradient-boosted trees, which LightGBM trains and our own predictor evaluates."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from fastembed_rf.common.parallel import get_thread_count, map_threads
from fastembed_rf.common.sampling import sample_row_indices
from fastembed_rf.common.state import State, check_array, check_equal, check_number
from fastembed_rf.crossfit.folds import FOLD_COUNT, ValidationSplit, assign_group_folds
from fastembed_rf.ensemble.base import (
    Contributions,
    FitContext,
    LoadContext,
    Member,
    MemberInputs,
    Trial,
)
from fastembed_rf.ensemble.raw_inputs import (
    ColumnSelection,
    encode_without_validation_rows,
    select_raw_columns,
    select_tree_columns,
)
from fastembed_rf.losses.base import Baseline, Loss
from fastembed_rf.trees.boosted import BoostedTrees, convert_lightgbm_models

# A lower learning rate is more accurate, and needs proportionally more trees.
TRIAL_LEARNING_RATE = 0.2
FINAL_LEARNING_RATE = 0.16
VALIDATED_LEARNING_RATE = 0.08  # for the one model that the user's validation rows stop
BAGGED_LEARNING_RATE = 0.06
# The final models train on a thread each, and are averaged. Two are as accurate as one model with
# half their learning rate.
FINAL_MODEL_COUNT = 2
ROUND_COUNT_RATIO = 1.2  # The final fit has 25% more rows than a trial, so it overfits later.
MAX_CLASS_COUNT = 10  # Each class has its own trees, so more would multiply the fit time.
MAX_FINAL_ROW_COUNT = 400_000  # The final fit samples a larger table, which bounds its time.
PATH_STEP_COUNT = 8  # Points at which a nonlinear link's gradient is averaged, for contributions.


class TrialModels(NamedTuple):
    model_texts: list[str]
    mean_round_count: float
    seconds_per_model: float


@dataclass(frozen=True, eq=False)
class BoostingMember(Member):
    """Deep trees on the raw columns. A subclass is another configuration."""

    name = "boosting"
    min_gain_fraction = 0.002
    is_serial = True
    prior_weight: ClassVar[float] = 0.25

    loss: Loss
    baseline: Baseline
    columns: ColumnSelection
    trees: list[BoostedTrees]  # by raw output

    @classmethod
    def select_columns(cls, context: FitContext) -> ColumnSelection:
        return select_raw_columns(context)

    @classmethod
    def compute_parameters(cls, row_count: int) -> dict[str, Any]:
        """Return LightGBM's parameters. More rows support more leaves and bins."""
        return {
            "num_leaves": int(np.clip(row_count**0.5 / 1.5, 12, 128)),
            "max_bin": int(np.clip(row_count // 100, 47, 255)),
            "feature_fraction": 0.5,
            "min_data_in_leaf": 5,
            "lambda_l2": 3,
        }

    @classmethod
    def is_supported(cls, context: FitContext) -> bool:
        target = context.data.target
        if context.data.directions and not target.loss.predicts_mean:
            return False  # LightGBM refits the leaves to quantiles, which ignores the constraints.
        has_objective = bool(target.loss.get_boosting_parameters())
        return has_objective and np.ptp(target.values) > 0 and target.class_count <= MAX_CLASS_COUNT

    @classmethod
    def run_trial(cls, context: FitContext, splits: Sequence[ValidationSplit]) -> Trial:
        if context.preset.repeat_count:
            return _run_bagged_trial(cls, context, splits)
        index_pairs = [(split.training_indices, split.validation_indices) for split in splits]
        y_preds, models = _train_on_splits(cls, context, index_pairs, TRIAL_LEARNING_RATE)
        return Trial(np.concatenate(y_preds), artifact=models)

    @classmethod
    def fit_member(cls, context: FitContext, weights: Mapping[str, float], trial: Trial) -> Self:
        """Fit on all rows, or keep the trial's models if they are bagged or time is short."""
        models: TrialModels = trial.artifact
        model_texts = models.model_texts
        round_ratio = ROUND_COUNT_RATIO * TRIAL_LEARNING_RATE / FINAL_LEARNING_RATE
        total_seconds = FINAL_MODEL_COUNT * round_ratio * models.seconds_per_model
        has_time = 1.5 * total_seconds < context.deadline.remaining_seconds
        if has_time and not context.preset.repeat_count:
            round_count = int(round_ratio * models.mean_round_count)
            model_texts = _train_on_all_rows(
                cls, context, FINAL_LEARNING_RATE, round_count, FINAL_MODEL_COUNT
            )
        return cls._convert_models(context, model_texts)

    @classmethod
    def fit_with_validation(cls, context: FitContext, weights: Mapping[str, float]) -> Self:
        return cls._convert_models(
            context, _train_on_all_rows(cls, context, VALIDATED_LEARNING_RATE)
        )

    @classmethod
    def _convert_models(cls, context: FitContext, model_texts: list[str]) -> Self:
        loss = context.data.target.loss
        trees = convert_lightgbm_models(model_texts, loss.output_count)
        return cls(loss, _fit_baseline(context), cls.select_columns(context), trees)

    def predict_rows(self, inputs: MemberInputs) -> np.ndarray:
        matrix = self.columns.build_matrix(inputs)
        sums = np.column_stack([trees.predict_sum(matrix) for trees in self.trees])
        return _invert_link(self.loss, self.baseline, self.baseline.intercept + sums)

    def compute_contributions(
        self, inputs: MemberInputs, output_indices: np.ndarray
    ) -> Contributions:
        """Weight each raw output's terms by the link's mean gradient from the roots to the row."""
        matrix = self.columns.build_matrix(inputs)
        raw_terms = np.stack([trees.compute_contributions(matrix) for trees in self.trees], axis=2)
        start = self.baseline.intercept + [trees.baseline for trees in self.trees]
        steps = (np.arange(PATH_STEP_COUNT) + 0.5) / PATH_STEP_COUNT
        path = start + steps[:, None, None] * raw_terms.sum(1)
        gradients = self.loss.link.compute_gradient(path, output_indices[None, :, None]).mean(0)
        return Contributions(
            _invert_link(self.loss, self.baseline, start)[output_indices],
            self.baseline.scale * np.einsum("rco,ro->rc", raw_terms, gradients),
            self.columns.list_array_names(inputs.tree_array_names),
        )

    def export_state(self) -> State:
        return {
            "center": self.baseline.center,
            "scale": self.baseline.scale,
            "intercept": self.baseline.intercept,
            "columns": self.columns.export_state(),
            "trees": [trees.export_state() for trees in self.trees],
        }

    @classmethod
    def load_state(cls, state: State, context: LoadContext) -> Self:
        key = context.key
        output_count = context.loss.output_count
        check_number(state["center"], f"{key}.center")
        check_number(state["scale"], f"{key}.scale", 0)
        check_array(state["intercept"], f"{key}.intercept", (output_count,))
        check_equal(len(state["trees"]), f"len({key}.trees)", output_count)
        columns = ColumnSelection.load_state(state["columns"], context)
        trees = [
            BoostedTrees.load_state(tree_state, columns.column_count, f"{key}.trees[{index}]")
            for index, tree_state in enumerate(state["trees"])
        ]
        baseline = Baseline(state["center"], state["scale"], state["intercept"], loss_scale=1.0)
        return cls(context.loss, baseline, columns, trees)


class ShallowBoostingMember(BoostingMember):
    """Small trees on the raw columns, which suit a noisy and nearly additive target."""

    name = "shallow boosting"
    presets = ("best",)
    prior_weight = 0.1

    @classmethod
    def compute_parameters(cls, row_count: int) -> dict[str, Any]:
        changes = {"num_leaves": 8, "min_data_in_leaf": 15, "lambda_l2": 5}
        return super().compute_parameters(row_count) | changes


class EmbeddingBoostingMember(BoostingMember):
    """Trees with random thresholds on the cross-fitted means and embeddings."""

    name = "embedding boosting"
    presets = ("best",)
    prior_weight = 0.1

    @classmethod
    def select_columns(cls, context: FitContext) -> ColumnSelection:
        return select_tree_columns(context)

    @classmethod
    def compute_parameters(cls, row_count: int) -> dict[str, Any]:
        return {
            "num_leaves": 31,
            "max_bin": 63,
            "feature_fraction": 0.35,
            "min_data_in_leaf": 10,
            "lambda_l2": 5,
            "extra_trees": True,
        }


def _fit_baseline(context: FitContext) -> Baseline:
    target = context.data.target
    return target.loss.fit_baseline(target.values, target.weights)


def _invert_link(loss: Loss, baseline: Baseline, raw_prediction: np.ndarray) -> np.ndarray:
    return baseline.center + baseline.scale * loss.link.apply_inverse(raw_prediction)


def _build_parameters(member_type: type[BoostingMember], context: FitContext) -> dict[str, Any]:
    parameters = member_type.compute_parameters(context.data.table.row_count)
    if directions := context.data.directions:
        names = member_type.select_columns(context).list_array_names(
            context.tree_encoder.array_names
        )
        parameters["monotone_constraints"] = [directions.get(name, 0) for name in names]
    return parameters


def _train_on_all_rows(
    member_type: type[BoostingMember],
    context: FitContext,
    learning_rate: float,
    round_count: int | None = None,
    model_count: int = 1,
) -> list[str]:
    """Without a `round_count`, the user's validation rows decide when to stop."""
    from fastembed_rf.ensemble.lightgbm_training import train_boosting

    columns = member_type.select_columns(context)
    X = columns.build_training_matrix(context).dense()
    target = context.tree_rows.target
    training_indices = sample_row_indices(len(X), MAX_FINAL_ROW_COUNT)
    validation_indices = None
    if validation := context.data.validation:
        validation_indices = len(X) + np.arange(validation.table.row_count)
        X = np.vstack([X, columns.build_matrix(context.build_validation_inputs())])
        target = target.append_rows(validation.target)
    baseline = _fit_baseline(context)
    parameters = _build_parameters(member_type, context) | {"learning_rate": learning_rate}

    def train_model(index: int) -> str:
        return train_boosting(
            X,
            target,
            baseline,
            parameters | {"seed": context.data.seed + index},
            context.deadline,
            training_indices,
            validation_indices=validation_indices,
            round_count=round_count,
        ).model_text

    return map_threads(train_model, range(model_count), context.n_jobs)


def _train_on_splits(
    member_type: type[BoostingMember],
    context: FitContext,
    index_pairs: Sequence[tuple[np.ndarray, np.ndarray]],
    learning_rate: float,
) -> tuple[list[np.ndarray], TrialModels]:
    """Train a model on each pair of training and validation indices, and predict the latter."""
    from fastembed_rf.ensemble.lightgbm_training import BoostingRun, train_boosting

    data = context.data
    columns = member_type.select_columns(context)
    X = columns.build_training_matrix(context).dense()
    baseline = _fit_baseline(context)
    thread_count = get_thread_count(context.n_jobs)
    parameters = _build_parameters(member_type, context)
    durations = []

    def train_split(index: int) -> BoostingRun:
        start = time.perf_counter()
        training_indices, validation_indices = index_pairs[index]
        copy_indices = np.flatnonzero(np.isin(context.tree_rows.copied_indices, training_indices))
        run = train_boosting(
            encode_without_validation_rows(context, columns, X, training_indices),
            context.tree_rows.target,
            baseline,
            parameters | {"learning_rate": learning_rate, "seed": data.seed + index},
            context.deadline.take_fraction(min(1, thread_count / (len(index_pairs) - index))),
            np.r_[training_indices, data.table.row_count + copy_indices],
            validation_indices=validation_indices,
        )
        durations.append(time.perf_counter() - start)
        return run

    runs = map_threads(train_split, range(len(index_pairs)), context.n_jobs)
    models = TrialModels(
        [run.model_text for run in runs],
        float(np.mean([run.round_count for run in runs])),
        float(np.mean(durations)),
    )
    return [_invert_link(data.target.loss, baseline, run.raw_prediction) for run in runs], models


def _run_bagged_trial(
    member_type: type[BoostingMember], context: FitContext, splits: Sequence[ValidationSplit]
) -> Trial:
    """Train the final models, one for each fold of each fold assignment."""
    data = context.data
    rng = np.random.default_rng([data.seed, 3])
    index_pairs = []
    fold_indices = data.folds.fold_indices
    for _ in range(context.preset.repeat_count):
        for fold_index in np.unique(fold_indices):
            is_validation = fold_indices == fold_index
            index_pairs.append((np.flatnonzero(~is_validation), np.flatnonzero(is_validation)))
        if not context.is_forecast:  # A forecast's folds are whole periods, which must stay whole.
            fold_indices = assign_group_folds(data.folds.group_ids, rng, FOLD_COUNT)
    y_preds, models = _train_on_splits(member_type, context, index_pairs, BAGGED_LEARNING_RATE)
    out_of_fold = np.zeros((data.table.row_count, y_preds[0].shape[1]))
    for (_, validation_indices), y_pred in zip(index_pairs, y_preds, strict=True):
        out_of_fold[validation_indices] += y_pred / context.preset.repeat_count
    return Trial.from_out_of_fold(out_of_fold, splits, models)
