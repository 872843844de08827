"""Validating and reading the arguments that the explanations share."""

from collections.abc import Callable, Hashable, Iterator
from functools import wraps
from inspect import signature
from typing import Any, Literal

import numpy as np
import pandas as pd
from sklearn.ensemble import BaseEnsemble
from sklearn.pipeline import Pipeline

from fastembed_rf.common.messages import format_items
from fastembed_rf.data.target import read_row_values
from fastembed_rf.data.vocabulary import UNKNOWN_CODE, Vocabulary
from fastembed_rf.estimators.embedding_forest import EmbeddingForest
from fastembed_rf.features.embedding import Embedding
from fastembed_rf.model.predictor import Model
from fastembed_rf.training.validation_rows import match_target_columns


def get_fitted_model(estimator: Any) -> Model:
    """Return the estimator's `Model`. For a meta-estimator, the error names what to pass."""
    if isinstance(estimator, EmbeddingForest):
        return estimator._get_model()
    remedy = "If it wraps one, pass that fitted estimator."
    if isinstance(estimator, Pipeline):
        remedy = "Pass its last step, model[-1], and rows from model[:-1].transform(X)."
    for name in ("best_estimator_", "regressor_", "estimator_"):
        if hasattr(estimator, name) and not isinstance(estimator, BaseEnsemble):
            remedy = f"Pass model.{name}."
            break
    raise TypeError(
        "model must be an EmbeddingForestRegressor or EmbeddingForestClassifier, not a "
        f"{type(estimator).__name__}. {remedy}"
    )


def get_shared_model(estimator: Any) -> Model:
    """Like `get_fitted_model`, for what several targets have in common, such as their columns."""
    if isinstance(estimator, EmbeddingForest):
        return next(iter(estimator._get_models().values()))
    return get_fitted_model(estimator)


def split_by_target(
    model: Any, **y_by_parameter: Any
) -> Iterator[tuple[Hashable, Any, dict[str, Any]]]:
    """Yield each target's name and estimator, and its column of each `y` that is not None."""
    names = list(model.estimators_)
    columns = {
        parameter: match_target_columns(y, names, parameter)
        for parameter, y in y_by_parameter.items()
        if y is not None
    }
    for index, (name, estimator) in enumerate(model.estimators_.items()):
        yield name, estimator, {key: each[index].rename(name) for key, each in columns.items()}


def has_several_targets(model: Any) -> bool:
    return isinstance(model, EmbeddingForest) and model._has_several_targets


def concatenate_targets[**Parameters](
    axis: Literal["index", "columns"],
) -> Callable[[Callable[Parameters, pd.DataFrame]], Callable[Parameters, pd.DataFrame]]:
    """Make an explanation accept several targets, as the first level of its frame's `axis`."""

    def decorate(function: Any) -> Any:
        @wraps(function)
        def explain_targets(*args: Any, **kwargs: Any) -> pd.DataFrame:
            if not has_several_targets(args[0] if args else kwargs.get("model")):
                return function(*args, **kwargs)
            arguments = signature(function).bind(*args, **kwargs).arguments
            y_by_parameter = {key: arguments.get(key) for key in ("y", "y_train")}
            frames = {
                name: function(**arguments | columns | {"model": estimator})
                for name, estimator, columns in split_by_target(
                    arguments["model"], **y_by_parameter
                )
            }
            return pd.concat(frames, axis=axis)

        return explain_targets

    return decorate


def select_sample_indices(row_count: int, max_row_count: int) -> np.ndarray:
    """Return at most `max_row_count` sorted row indices, the same ones on every call."""
    return np.sort(np.random.default_rng(0).permutation(row_count)[:max_row_count])


def sample_test_rows(
    fitted_model: Model, X: Any, y: Any, max_row_count: int
) -> tuple[pd.DataFrame, pd.Series]:
    """Return at most `max_row_count` aligned rows of `X`, and their values of `y`."""
    if y is None:
        raise ValueError("y is None, but the targets of the rows of X are required.")
    frame = fitted_model.schema.align_frame(X)
    row_indices = select_sample_indices(len(frame), max_row_count)
    return frame.iloc[row_indices], read_row_values(y, len(frame), "y").iloc[row_indices]


def get_output_index(fitted_model: Model, label: Any) -> int:
    """Return the index of the class `label` among the model's outputs, or 0 for regression."""
    if fitted_model.classes is None:
        return 0
    code = Vocabulary(fitted_model.classes).encode_value(label)
    if code == UNKNOWN_CODE:
        raise ValueError(
            f"{label!r} is not one of the classes {format_items(fitted_model.classes)}."
        )
    return code - 1


def get_column_embedding(fitted_model: Model, column: Hashable) -> Embedding:
    """Return the embedding of `column`, with the category descriptors as its vectors."""
    embeddings = fitted_model.get_embeddings_by_column(use_descriptors=True)
    if column not in embeddings:
        raise ValueError(
            f"Column {column!r} has no embedding: it is numeric, was pruned or is not in the "
            f"data. These have one: {format_items(embeddings, 20)}."
        )
    return embeddings[column]
