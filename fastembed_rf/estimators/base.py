"""The base class of the regressor and the classifier: parameters, fitting and saving."""

# Loading a model and predicting need none of these, and they import most of SciPy.
__lazy_modules__ = [
    "fastembed_rf.training.prepare",
    "fastembed_rf.training.time_limit",
    "sklearn.metrics",
]

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from itertools import combinations
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from fastembed_rf.common.base import BaseEstimator, restore_on_failure
from fastembed_rf.common.deadline import Deadline
from fastembed_rf.common.docstrings import expand_docstring
from fastembed_rf.common.errors import InputError, Parameter
from fastembed_rf.common.hints import Column, Device, FilePath, Frame, MaxFeatures, Reading, Seed
from fastembed_rf.common.messages import format_items
from fastembed_rf.common.parallel import single_blas_thread
from fastembed_rf.common.pickling import PublicPickleMixin
from fastembed_rf.common.validation import (
    BOOLEAN,
    POSITIVE_INTEGER,
    RANDOM_STATE,
    ConstraintTable,
    InstanceOf,
    Interval,
    MappingOf,
    Options,
    SequenceOf,
    validate_parameters,
)
from fastembed_rf.crossfit.folds import draw_seed
from fastembed_rf.data.columns import require_columns, resolve_column_names, set_input_attributes
from fastembed_rf.data.dataset import TrainingData
from fastembed_rf.data.frames import has_column_names, to_frame
from fastembed_rf.data.reports import build_removal_frame
from fastembed_rf.data.schema import Table
from fastembed_rf.data.tabular_pandas import is_fastai_data, read_tabular_rows, select_training_rows
from fastembed_rf.data.target import Target, read_matching_target, split_targets
from fastembed_rf.ensemble.forest import get_main_forest
from fastembed_rf.ensemble.network import get_network_fraction
from fastembed_rf.ensemble.presets import PRESETS
from fastembed_rf.losses.base import Loss
from fastembed_rf.model.contributions import sum_by_column
from fastembed_rf.model.predictor import Model, merge_schemas
from fastembed_rf.networks.options import NetworkOptions
from fastembed_rf.storage.model_file import export_pickled_model, load_pickled_model, save_models
from fastembed_rf.training.options import FitOptions
from fastembed_rf.training.prepare import prepare_datasets
from fastembed_rf.training.time_limit import fit_within_deadline
from fastembed_rf.training.validation_rows import ValidationInput, match_target_columns

if TYPE_CHECKING:
    from fastembed_rf.trees.random_forest import (
        FastRandomForestClassifier,
        FastRandomForestRegressor,
    )

_FOREST_PARAMETERS = ("n_estimators", "min_samples_leaf", "max_features", "max_samples")


class SeveralTargetsError(ValueError, AttributeError):
    """A model of several targets lacks an attribute or an explanation that each target has."""


class Objective(NamedTuple):
    """What a subclass optimizes."""

    loss: Loss | None = None  # None for classes
    log_target: bool = False
    exposure_col: Hashable | None = None
    class_weight: Literal["balanced"] | Mapping[Any, float] | None = None


class EmbeddingForest(PublicPickleMixin, BaseEstimator, ABC):
    """The base class. A subclass supplies its `Objective` and its prediction methods."""

    # Column names are checked against the data, and `device` against the hardware.
    _constraints: ClassVar[ConstraintTable] = {
        "dayfirst": [BOOLEAN, None],
        "date_format": [MappingOf(InstanceOf(str, "a string")), None],
        "decimal": [Options(".", ","), None],
        "readings": [InstanceOf(Mapping, 'a dict by column, such as {"title": "words"}'), None],
        "monotonic_cst": [MappingOf(Interval(Integral, -1, 1)), None],
        "preset": [Options(*PRESETS)],
        "time_limit": [Interval(Real, 0, closed="neither"), None],
        "prune": [BOOLEAN],
        "blend": [Options("auto"), Interval(Real, 0, 1)],
        "emb_szs": [MappingOf(POSITIVE_INTEGER), None],
        "layers": [SequenceOf(POSITIVE_INTEGER)],
        "epochs": [POSITIVE_INTEGER, None],
        "batch_size": [POSITIVE_INTEGER, None],
        "n_estimators": [POSITIVE_INTEGER, None],
        "min_samples_leaf": [POSITIVE_INTEGER, Interval(Real, 0, 1, "neither"), None],
        "max_features": [
            POSITIVE_INTEGER,
            Interval(Real, 0, 1, "right"),
            Options("sqrt", "log2"),
            None,
        ],
        "max_samples": [Interval(Real, 0, closed="neither"), None],
        "n_jobs": [InstanceOf(Integral, "an integer"), None],
        "random_state": [RANDOM_STATE, None],
        "verbose": [BOOLEAN, POSITIVE_INTEGER],
    }

    model_: Model  # With several targets, `estimators_` replaces it.
    estimators_: dict[Hashable, Self]
    blend_: float
    column_kinds_: dict[Hashable, str]
    _fitted_row_fraction: float  # Below 1 if `time_limit` caused sampling. It is not saved.

    def __init__(
        self,
        *,
        cat_names: Sequence[Hashable] | None = None,
        cont_names: Sequence[Hashable] | None = None,
        time_col: Hashable | None = None,
        dayfirst: bool | None = None,
        date_format: Mapping[Any, str] | None = None,
        decimal: Literal[".", ","] | None = None,
        readings: Mapping[Any, Reading | Sequence[Reading]] | None = None,
        monotonic_cst: Mapping[Any, int] | None = None,
        preset: Literal["fast", "balanced", "best"] = "balanced",
        time_limit: float | None = None,
        prune: bool = True,
        blend: float | Literal["auto"] = "auto",
        emb_szs: Mapping[Any, int] | None = None,
        layers: Sequence[int] = (64, 32),
        epochs: int | None = None,
        batch_size: int | None = None,
        n_estimators: int | None = None,
        min_samples_leaf: int | None = None,
        max_features: MaxFeatures = None,
        max_samples: float | None = None,
        device: Device = "cpu",
        n_jobs: int | None = -1,
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self.cat_names = cat_names
        self.cont_names = cont_names
        self.time_col = time_col
        self.dayfirst = dayfirst
        self.date_format = date_format
        self.decimal = decimal
        self.readings = readings
        self.monotonic_cst = monotonic_cst
        self.preset = preset
        self.time_limit = time_limit
        self.prune = prune
        self.blend = blend
        self.emb_szs = emb_szs
        self.layers = layers
        self.epochs = epochs
        self.batch_size = batch_size
        self.n_estimators = n_estimators
        self.min_samples_leaf = min_samples_leaf
        self.max_features = max_features
        self.max_samples = max_samples
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @abstractmethod
    def _build_objective(self) -> Objective:
        """Return the objective, or raise if the subclass's parameters conflict."""

    @expand_docstring
    def fit(
        self,
        X: Frame,
        y: Column | None = None,
        sample_weight: Column | None = None,
        groups: Column | None = None,
        *,
        X_val: Frame | None = None,
        y_val: Column | None = None,
        sample_weight_val: Column | None = None,
    ) -> Self:
        """Fit the model on a raw table.

        Parameters
        ----------
        {training_rows}
        y : array-like of shape (n_samples,) or (n_samples, n_targets), default None
            The target, paired with the rows by position. Several targets share their embeddings,
            and for a classifier each may have two classes. Only a `TabularPandas` needs no `y`.
        {repeat_weight}
        {groups}
        X_val : DataFrame or other table, default None
            Validation rows. They decide early stopping, pruning, the members' weights and the
            intervals, and are not trained on. By default folds of the training rows decide those.
        y_val : array-like, default None
            Their targets.
        sample_weight_val : array-like, default None
            Their weights.

        Returns
        -------
        self
            The fitted model.
        """
        validate_parameters(self, self._constraints)
        deadline = Deadline.from_time_limit(self.time_limit)
        X, y = select_training_rows(X, y)
        frame = to_frame(X)
        has_names = has_column_names(X)
        targets = split_targets(y) or {None: y}
        validation = _read_validation_input(list(targets), X_val, y_val, sample_weight_val)
        options = self._build_fit_options(frame, has_names)
        datasets = self._prepare_datasets(frame, y, sample_weight, groups, has_names, validation)
        if not options.network.is_on_cpu:
            from fastembed_rf.common.devices import find_device

            find_device(self.device)  # Reject an unavailable device before training starts.
        with single_blas_thread:  # Idle BLAS threads would busy-wait and slow down the kernels.
            models, row_fraction = fit_within_deadline(datasets, frame, options, deadline)
        with restore_on_failure(self):
            self._fitted_row_fraction = row_fraction
            model = models[0]
            readings = model.trend.list_readings(model.schema) if model.trend else []
            column_kinds = datasets[0].schema.describe_column_kinds(model.schema, readings)
            if options.exposure_col is not None:
                column_kinds[options.exposure_col] = "exposure"
            return self._set_fitted_attributes(dict(zip(targets, models)), column_kinds)

    def _prepare_datasets(
        self,
        frame: pd.DataFrame,
        y: Column | None,
        sample_weight: Column | None = None,
        groups: Column | None = None,
        has_names: bool = True,
        validation: ValidationInput | None = None,
    ) -> list[TrainingData]:
        """Validate the data, and assign the folds. There is one result for each target."""
        objective = self._build_objective()
        require_columns(frame, self.emb_szs or {}, "named in emb_szs")
        require_columns(frame, self.readings or {}, "named in readings")
        return prepare_datasets(
            frame,
            list((split_targets(y) or {None: y}).values()),
            classify=is_classifier(self),
            seed=draw_seed(self.random_state),
            has_column_names=has_names,
            loss=objective.loss,
            log_target=objective.log_target,
            class_weight=objective.class_weight,
            sample_weight=sample_weight,
            groups=groups,
            time_col=self.time_col,
            cat_names=self.cat_names,
            cont_names=self.cont_names,
            dayfirst=self.dayfirst,
            date_format=self.date_format,
            decimal=self.decimal,
            validation=validation,
            n_jobs=self.n_jobs,
        )

    def _resolve_reserved_columns(
        self, frame: pd.DataFrame, has_names: bool
    ) -> tuple[Hashable | None, dict[Hashable, int]]:
        """Return the exposure's column, and the direction of each constrained column."""
        exposure_col = self._build_objective().exposure_col
        exposure_columns = [] if exposure_col is None else [exposure_col]
        exposure_columns = resolve_column_names(exposure_columns, frame, has_names)
        require_columns(frame, exposure_columns, "named as ", Parameter("exposure_col"))
        monotonic_cst = self.monotonic_cst or {}
        columns = resolve_column_names(monotonic_cst, frame, has_names)
        require_columns(frame, columns, "named in ", Parameter("monotonic_cst"))
        directions = {name: sign for name, sign in zip(columns, monotonic_cst.values()) if sign}
        other_roles = {
            "exposure_col": exposure_columns,
            "monotonic_cst": list(directions),
            "time_col": [self.time_col] if isinstance(self.time_col, Hashable) else [],
            "readings": [name for name, readings in (self.readings or {}).items() if readings],
        }
        for first, second in list(combinations(other_roles, 2))[:-1]:
            for column in set(other_roles[first]) & set(other_roles[second]):
                raise InputError(
                    f"Column {column!r} is named in both ",
                    Parameter(first),
                    " and ",
                    Parameter(second),
                    ": choose one.",
                )
        return next(iter(exposure_columns), None), directions

    def _build_fit_options(self, frame: pd.DataFrame, has_names: bool) -> FitOptions:
        exposure_col, directions = self._resolve_reserved_columns(frame, has_names)
        forest_parameters = {
            name: getattr(self, name)
            for name in _FOREST_PARAMETERS
            if getattr(self, name) is not None
        }
        return FitOptions(
            network=NetworkOptions(
                layers=self.layers,
                epochs=self.epochs,
                batch_size=self.batch_size,
                device=self.device,
                n_jobs=self.n_jobs,
                verbose=self.verbose,
            ),
            emb_szs=dict(self.emb_szs or {}),
            forest=forest_parameters | {"n_jobs": self.n_jobs, "verbose": self.verbose},
            prune=self.prune,
            blend=None if self.blend == "auto" else float(self.blend),
            log_target=self._build_objective().log_target,
            time_col=self.time_col,
            exposure_col=exposure_col,
            monotonic_cst=directions,
            readings=dict(self.readings or {}),
            preset=PRESETS[self.preset],
        )

    def _set_fitted_attributes(
        self, models: Mapping[Hashable, Model], column_kinds: dict[Hashable, str]
    ) -> Self:
        """`models` are by target. The name of a single one is ignored."""
        for name in ("model_", "estimators_"):
            vars(self).pop(name, None)
        first = next(iter(models.values()))
        self.column_kinds_ = column_kinds
        set_input_attributes(self, first.schema.columns, first.schema.has_column_names)
        fractions = [get_network_fraction(each.get_member_fractions()) for each in models.values()]
        self.blend_ = sum(fractions) / len(fractions)
        if len(models) == 1:
            self.model_ = first
        else:
            self.estimators_ = {
                name: copy(self)._set_fitted_attributes({name: model}, column_kinds)
                for name, model in models.items()
            }
        if first.classes is not None:
            classes: Any = [model.get_all_classes() for model in models.values()]
            self.classes_ = classes[0] if len(models) == 1 else classes
        return self

    def _get_model(self) -> Model:
        """Return the model of a single target."""
        if hasattr(self, "model_"):  # check_is_fitted is too slow for every one-row call.
            return self.model_
        check_is_fitted(self)
        raise SeveralTargetsError(
            f"This model has the targets {format_items(self.estimators_)}, and this needs one. "
            f"Select it, as in model.estimators_[{next(iter(self.estimators_))!r}]."
        )

    def _get_models(self) -> dict[Hashable, Model]:
        """Return the model of each target. A single target has the name None."""
        if self._has_several_targets:
            return {name: estimator.model_ for name, estimator in self.estimators_.items()}
        return {None: self._get_model()}

    @property
    def _has_several_targets(self) -> bool:
        return "estimators_" in vars(self)

    def _map_targets[Result](
        self, function: Callable[[Self, Any], Result], X: Frame
    ) -> dict[Hashable, Result]:
        """Call `function` with the estimator of each of several targets, and the rows."""
        rows = to_frame(X) if has_column_names(X) else X
        for estimator in self.estimators_.values():
            estimator.n_jobs = self.n_jobs
        return {name: function(estimator, rows) for name, estimator in self.estimators_.items()}

    def _stack_targets(self, function: Callable[[Self, Any], np.ndarray], X: Frame) -> np.ndarray:
        return np.stack(list(self._map_targets(function, X).values()), axis=1)

    @property
    def forest_(self) -> "FastRandomForestRegressor | FastRandomForestClassifier":
        """The main forest. For a loaded model it is built on first access."""
        return get_main_forest(self._get_model().members)

    @property
    def members_(self) -> pd.DataFrame:
        """Each member's weight, validation loss and seconds, including those that were dropped."""
        return self._concatenate_frames(Model.describe_members)

    @property
    def pruned_(self) -> pd.DataFrame:
        """The features that selection removed, with the step and the reason for each."""
        first = next(iter(self._get_models().values()))
        return build_removal_frame(first.selection_report.removals)

    @property
    def validation_score_(self) -> float:
        """The accuracy, or the fraction of the constant's loss removed, on validation rows."""
        return float(np.mean([model.validation_score for model in self._get_models().values()]))

    @property
    def loss_history_(self) -> pd.DataFrame:
        """The networks' training and validation loss in each round, over that of a constant."""
        return self._concatenate_frames(Model.describe_loss_history)

    def _concatenate_frames(self, describe_model: Callable[[Model], pd.DataFrame]) -> pd.DataFrame:
        frames = {name: describe_model(model) for name, model in self._get_models().items()}
        return pd.concat(frames, names=["target"]) if self._has_several_targets else frames[None]

    @property
    def embeddings_(self) -> dict[Hashable, pd.DataFrame]:
        """Each embedded column's vectors, indexed by category, with the principal axis first."""
        embeddings = next(iter(self._get_models().values())).get_embeddings_by_column()
        return {column: embedding.to_frame(column) for column, embedding in embeddings.items()}

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each input column's share of the absolute contributions to the training predictions."""
        if self._has_several_targets:
            return np.mean([each.feature_importances_ for each in self.estimators_.values()], 0)
        model = self._get_model()
        if model.importances is None:  # Format 1 stores only the forest's impurity decreases.
            return sum_by_column(model, self.forest_.feature_importances_)
        return model.importances

    def _map_rows(self, X: Frame, function: Callable[[Model, Table], np.ndarray]) -> np.ndarray:
        """Apply `function` to the features of `X`, with a fast path for a single row."""
        model = self._get_model()
        if record := model.schema.extract_record(X):
            return function(model, model.schema.transform_frame(record))
        frame = model.schema.align_frame(X, type(self).__name__)
        return model.map_rows(lambda table: function(model, table), frame, self.n_jobs)

    @expand_docstring
    def predict_spread(self, X: Frame) -> np.ndarray:
        """Measure the disagreement among the main forest's trees for each row.

        Use it to rank rows. For an interval with a known coverage, use `predict_interval`.

        Parameters
        ----------
        {rows}

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            The standard deviation of the trees' predictions, in the target's units, or of each
            class's probability. Several targets add a second axis.
        """
        if self._has_several_targets:
            return self._stack_targets(EmbeddingForest.predict_spread, X)
        standard_deviations = self._map_rows(X, Model.predict_spread)
        return standard_deviations if is_classifier(self) else standard_deviations[:, 0]

    @expand_docstring
    def score(
        self, X: Frame, y: Column | None = None, sample_weight: Column | None = None
    ) -> float:
        """Compute the R² of a regression, or the accuracy of a classifier.

        With several targets it is their mean R², or the fraction of rows with every label correct.

        Parameters
        ----------
        {rows}
        y : array-like, default None
            Their targets, in any form that `fit` accepts. Only a `TabularPandas` needs none.
        {sample_weight}

        Returns
        -------
        float
            The score.
        """
        models = self._get_models()
        if y is None and is_fastai_data(X):
            y = read_tabular_rows(X).y
        y_columns = match_target_columns(y, list(models), "y") if len(models) > 1 else [y]
        scores = []
        is_correct = np.True_
        for estimator, y_column in zip(self._list_estimators(), y_columns, strict=True):
            model = estimator.model_
            y_pred = estimator._map_rows(X, Model.predict)
            fitted = Target(np.empty(0), np.empty(0), model.loss, model.classes)
            target = read_matching_target(y_column, len(y_pred), fitted, False, sample_weight)
            if target.class_count:
                is_correct = is_correct & (y_pred.argmax(1) == target.values)
            else:
                y_pred = model.invert_target_transform(y_pred)
                scores.append(r2_score(target.values, y_pred, sample_weight=target.weights))
        return float(np.mean(scores) if scores else np.average(is_correct, weights=target.weights))

    def _list_estimators(self) -> list[Self]:
        return list(self.estimators_.values()) if self._has_several_targets else [self]

    def save(self, path: FilePath) -> None:
        """Write the model to one file, which `fastembed_rf.load` opens.

        Parameters
        ----------
        path : str or path
            The file to write, such as "model.ferf". The write is atomic.
        """
        models = self._get_models()
        parameters = self.get_params() | {"device": str(self.device)}
        if not isinstance(self.random_state, Integral):
            parameters["random_state"] = None
        save_models(path, models, parameters, self.column_kinds_)

    def export_onnx(self, path: FilePath, X: Frame | None = None) -> None:
        """Write the model as an ONNX graph, which predicts without Python.

        The graph has one input for each column that the model uses, under the column's name. Its
        output is `prediction`, or `probabilities` in the order of `classes_`. Unlike a file from
        `save`, it names every category, including those with one or two rows.

        Parameters
        ----------
        path : str or path
            The file to write, such as "model.onnx". The write is atomic.
        X : DataFrame or other table, default None
            The training rows. A loaded model needs them to name the rare categories that its file
            holds only as hashes.

        Raises
        ------
        ValueError
            If the model reads the words of a text column or the numbers in it. The message gives
            the `readings` that fit without them.
        """
        from fastembed_rf.onnx_export.model import export_models

        models = self._get_models()
        rows = None if X is None else merge_schemas(models).align_frame(X, type(self).__name__)
        export_models(path, models, rows)

    def __getstate__(self) -> dict[str, Any]:
        """Store the model in the versioned format. Each of `estimators_` stores its own."""
        state = dict(vars(self))
        if "model_" in state:
            state["model_"] = export_pickled_model(self.model_)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "model_" in state:
            self.model_ = load_pickled_model(state["model_"])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.target_tags.multi_output = True
        return tags


def _read_validation_input(
    target_names: list[Hashable], X_val: Any, y_val: Any, sample_weight_val: Any
) -> ValidationInput | None:
    if X_val is None and y_val is None and sample_weight_val is None:
        return None
    if X_val is not None:
        X_val, y_val = select_training_rows(X_val, y_val)
    if X_val is None or y_val is None:
        raise ValueError("A validation set needs both X_val and y_val.")
    y_columns = match_target_columns(y_val, target_names, "y_val") if target_names[1:] else [y_val]
    return ValidationInput(X_val, y_columns, sample_weight_val)
