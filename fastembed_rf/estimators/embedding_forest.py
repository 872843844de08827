"""The regressor and the classifier, which run the whole pipeline on a raw table."""

from collections.abc import Hashable, Mapping, Sequence
from inspect import signature
from numbers import Real
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd

from fastembed_rf.common.base import ClassifierMixin, RegressorMixin
from fastembed_rf.common.docstrings import expand_docstring
from fastembed_rf.common.errors import InputError, Parameter
from fastembed_rf.common.hints import (
    Device,
    FilePath,
    Frame,
    MaxFeatures,
    Reading,
    RegressionLossName,
    Seed,
)
from fastembed_rf.common.validation import BOOLEAN, ConstraintTable, InstanceOf, Interval, Options
from fastembed_rf.estimators.base import EmbeddingForest, Objective
from fastembed_rf.losses import REGRESSION_LOSSES, create_regression_loss
from fastembed_rf.model.intervals import check_levels, compute_interval_levels
from fastembed_rf.model.predictor import Model
from fastembed_rf.storage.model_file import load_models

_SHARED_PARAMETERS = tuple(signature(EmbeddingForest).parameters)


@expand_docstring
class EmbeddingForestRegressor(RegressorMixin, EmbeddingForest):
    """Predict a number from a raw table, with embeddings, small neural networks and trees.

    Text, categories, numbers, booleans, dates and missing values need no preprocessing. The model
    selects the columns, learns an embedding for each category, and blends the networks that learned
    them with random forests and gradient-boosted trees, by weights that validation selects. An
    unseen category gets a trained "unknown" embedding.

    Parameters
    ----------
    log_target : bool, default False
        Whether to fit on the target's logarithm, which suits prices. Predictions are still in the
        target's units. They then lie near the median, below the mean, so totals are underestimated.
    loss : str, default "squared_error"
        "squared_error" predicts the mean, "absolute_error" the median, and "quantile" a quantile.
        Three losses have a log link, and predict a positive mean: "poisson" for counts, "tweedie"
        for amounts with many zeros, and "gamma" for positive amounts.
    quantile : float, default None
        The level to predict with ``loss="quantile"``, between 0 and 1.
    tweedie_power : float, default None
        With ``loss="tweedie"``, the power of the mean that the variance is proportional to. It is
        from 1 (Poisson) to 2 (gamma), and 1.5 by default.
    exposure_col : column name, default None
        A positive number to which the prediction is exactly proportional, such as a policy's years.
        It needs a loss with a log link. `y` is the total, and not the rate.
    {estimator_options}

    Attributes
    ----------
    {estimator_attributes}

    Examples
    --------
    >>> sales = pd.DataFrame({"shop": ["north", "south"] * 30, "day": np.arange(60) / 7})
    >>> model = EmbeddingForestRegressor(random_state=0).fit(sales, [10, 50] * 30)
    >>> model.predict(sales[:2]).round(-1).tolist()
    [10.0, 50.0]
    """

    _constraints: ClassVar[ConstraintTable] = {
        "log_target": [BOOLEAN],
        "loss": [Options(*REGRESSION_LOSSES)],
        "quantile": [Interval(Real, 0, 1, "neither"), None],
        "tweedie_power": [Interval(Real, 1, 2), None],
        "exposure_col": [InstanceOf(Hashable, "a column name")],
        **EmbeddingForest._constraints,
    }

    def __init__(
        self,
        *,
        log_target: bool = False,
        loss: RegressionLossName = "squared_error",
        quantile: float | None = None,
        tweedie_power: float | None = None,
        exposure_col: Hashable | None = None,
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
        # scikit-learn reads an estimator's parameters from its own signature, so it is repeated.
        arguments = locals()
        super().__init__(**{name: arguments[name] for name in _SHARED_PARAMETERS})
        self.log_target = log_target
        self.loss = loss
        self.quantile = quantile
        self.tweedie_power = tweedie_power
        self.exposure_col = exposure_col

    score = EmbeddingForest.score  # The mixin's own would not convert `y`.

    def _build_objective(self) -> Objective:
        loss = create_regression_loss(self.loss, self.quantile, self.tweedie_power)
        if self.log_target and loss.link.is_multiplicative:
            raise InputError(
                Parameter("loss", self.loss),
                " already works on a log scale: remove ",
                Parameter("log_target"),
                ".",
            )
        if self.exposure_col is not None and not loss.link.is_multiplicative:
            raise InputError(
                Parameter("exposure_col"),
                " needs a log link: set ",
                Parameter("loss"),
                " to poisson, tweedie or gamma.",
            )
        if self.blend not in ("auto", 1) and not loss.predicts_mean:
            raise InputError(
                Parameter("blend", self.blend),
                " gives weight to the forest, which predicts means and cannot optimize ",
                Parameter("loss", self.loss),
                ". Leave it as 'auto'.",
            )
        return Objective(loss, self.log_target, self.exposure_col)

    @expand_docstring
    def predict(self, X: Frame) -> np.ndarray:
        """Predict the target of each row.

        Parameters
        ----------
        {rows}

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictions, in the target's units.
        """
        if self._has_several_targets:
            return self._stack_targets(EmbeddingForestRegressor.predict, X)
        predictions = self._map_rows(X, Model.predict)
        return self.model_.invert_target_transform(predictions[:, 0])

    @expand_docstring
    def predict_quantiles(
        self, X: Frame, quantiles: float | Sequence[float] | np.ndarray
    ) -> pd.DataFrame:
        """Predict quantiles of each row's target.

        The target is below the 0.9 quantile in about 90% of the rows. Quantiles never cross.

        Parameters
        ----------
        {rows}
        quantiles : float or sequence of float
            Levels between 0 and 1, such as [0.1, 0.5, 0.9].

        Returns
        -------
        DataFrame
            A column for each level, in the target's units, with the index of `X`. With several
            targets, the columns are indexed by target and level.
        """
        if self._has_several_targets:
            frames = self._map_targets(
                lambda each, rows: each.predict_quantiles(rows, quantiles), X
            )
            return pd.concat(frames, axis=1)
        levels = check_levels(quantiles, "quantiles", "[0.1, 0.5, 0.9]")
        self._get_model().check_intervals()
        values = self._map_rows(X, lambda model, table: model.predict_quantiles(table, levels))
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(values, index=index, columns=levels)

    @expand_docstring
    def predict_interval(self, X: Frame, coverage: float = 0.9) -> pd.DataFrame:
        """Predict an interval for each row's target.

        The interval is wider for a rare or unseen category, and where the target is noisy.

        Parameters
        ----------
        {rows}
        coverage : float, default 0.9
            The fraction of rows whose target should fall within their interval. It needs enough
            training rows: 19 for 0.9, and 199 for 0.99.

        Returns
        -------
        DataFrame
            The columns `lower` and `upper`, in the target's units, with the index of `X`. With
            several targets, the columns are indexed by target and bound.
        """
        if self._has_several_targets:
            frames = self._map_targets(lambda each, rows: each.predict_interval(rows, coverage), X)
            return pd.concat(frames, axis=1)
        bounds = self.predict_quantiles(X, compute_interval_levels(coverage))
        return bounds.set_axis(["lower", "upper"], axis=1)


@expand_docstring
class EmbeddingForestClassifier(ClassifierMixin, EmbeddingForest):
    """Predict a class from a raw table, with embeddings, small neural networks and trees.

    Text, categories, numbers, booleans, dates and missing values need no preprocessing. The model
    selects the columns, learns an embedding for each category, and blends the networks that learned
    them with random forests and gradient-boosted trees, by weights that validation selects. There
    can be up to 1,000 classes, of any type.

    Parameters
    ----------
    class_weight : "balanced" or dict, default None
        A factor for the weight of each class's rows. "balanced" gives every class the same total.
        The probabilities are then biased towards the upweighted classes, and are not calibrated.
    {estimator_options}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels. With several targets, it is a list of those of each.
    {estimator_attributes}

    Examples
    --------
    >>> visits = pd.DataFrame({"page": ["shop", "help"] * 30, "seconds": np.arange(60) / 2})
    >>> model = EmbeddingForestClassifier(random_state=0).fit(visits, ["buys", "leaves"] * 30)
    >>> model.predict(visits[:2]).tolist()
    ['buys', 'leaves']
    """

    classes_: np.ndarray
    _constraints: ClassVar[ConstraintTable] = {
        "class_weight": [Options("balanced"), InstanceOf(Mapping, "a dict by class"), None],
        **EmbeddingForest._constraints,
    }

    def __init__(
        self,
        *,
        class_weight: Literal["balanced"] | Mapping[Any, float] | None = None,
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
        # scikit-learn reads an estimator's parameters from its own signature, so it is repeated.
        arguments = locals()
        super().__init__(**{name: arguments[name] for name in _SHARED_PARAMETERS})
        self.class_weight = class_weight

    score = EmbeddingForest.score  # The mixin's own would not convert `y`.

    def _build_objective(self) -> Objective:
        return Objective(class_weight=self.class_weight)

    @expand_docstring
    def predict_proba(self, X: Frame) -> Any:
        """Predict each class's probability for each row.

        Parameters
        ----------
        {rows}

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`. Several targets give a list of these.
        """
        if self._has_several_targets:
            return list(self._map_targets(EmbeddingForestClassifier.predict_proba, X).values())
        probabilities = self._map_rows(X, Model.predict)
        return self.model_.insert_absent_classes(probabilities)

    @expand_docstring
    def predict(self, X: Frame) -> np.ndarray:
        """Predict the most probable class of each row.

        Parameters
        ----------
        {rows}

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            The class labels.
        """
        if self._has_several_targets:
            labels = self._map_targets(EmbeddingForestClassifier.predict, X).values()
            return pd.DataFrame(dict(enumerate(labels))).to_numpy()
        class_indices = self._map_rows(X, lambda model, table: model.predict(table).argmax(axis=1))
        return np.asarray(self.model_.classes)[class_indices]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def load(path: FilePath) -> EmbeddingForestRegressor | EmbeddingForestClassifier:
    """Open a model file that this or an earlier release saved.

    Parameters
    ----------
    path : str or path
        A file written by `model.save` or by ``fastembed-rf fit``.

    Returns
    -------
    EmbeddingForestRegressor or EmbeddingForestClassifier
        The fitted model. Neither loading it nor predicting imports torch or fastai.

    Raises
    ------
    ValueError
        If the file is truncated or modified, or has a newer format.
    """
    return load_models(path, _build_estimator)


def _build_estimator(
    models: dict[Hashable, Model], parameters: dict[str, Any], column_kinds: dict[Hashable, str]
) -> EmbeddingForestRegressor | EmbeddingForestClassifier:
    if next(iter(models.values())).classes is None:
        return EmbeddingForestRegressor(**parameters)._set_fitted_attributes(models, column_kinds)
    return EmbeddingForestClassifier(**parameters)._set_fitted_attributes(models, column_kinds)
