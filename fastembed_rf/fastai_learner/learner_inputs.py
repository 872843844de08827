"""How a fastai learner reads raw rows, and its embedding matrices, without importing fastai.

Everything here comes from the procs and the model, so it is the same after `Learner.export`.
"""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fastembed_rf.data.columns import require_columns
from fastembed_rf.data.formats import ColumnFormat, NumberFormat
from fastembed_rf.data.parsing.numbers import parse_numbers
from fastembed_rf.data.schema import FeatureTransformer, Schema
from fastembed_rf.data.tabular_pandas import (
    get_missing_indicators,
    get_proc_attribute,
    list_categories,
)
from fastembed_rf.data.vocabulary import Vocabulary
from fastembed_rf.features.categorical import CategoricalFeature
from fastembed_rf.features.numeric import MISSING_INDICATOR, NumericFeature


def get_fitted_schema(to: Any) -> Schema | None:
    """Return the schema among the procs if `train_embeddings` built `to` from a frame."""
    return get_proc_attribute(to, "schema")


def build_category_schema(to: Any) -> Schema:
    """Build a schema of the categorical columns of `to`, with its order and its codes."""
    if fitted_schema := get_fitted_schema(to):
        features = fitted_schema.get_features(CategoricalFeature)
        return Schema([feature.column for feature in features], [*features])
    features = [
        CategoricalFeature(str(name), name, Vocabulary(list_categories(to, name)))
        for name in to.cat_names
    ]
    return Schema(list(to.cat_names), [*features])


def build_input_schema(to: Any, training_frame: pd.DataFrame) -> Schema:
    """Build a schema of all the inputs of `to`, with its codes and its fill values.

    fastai gives a missing category the code of an unseen one. Here it follows the other codes, if
    `training_frame` has it. An indicator of `FillMissing` is a numeric feature.
    """
    fitted_schema = get_fitted_schema(to)
    indicators = get_missing_indicators(to)
    columns = [name for name in to.x_names if name not in indicators]
    require_columns(
        training_frame,
        fitted_schema.columns if fitted_schema else columns,
        "which the learner reads",
    )
    schema = fitted_schema or _build_stock_schema(to, training_frame[columns])
    source = schema.build_source(training_frame)
    features = []
    for feature in schema.features:
        if isinstance(feature, CategoricalFeature):
            is_missing = np.asarray(pd.isna(source.get_categories(feature.column)))
            categories = [*feature.vocabulary.categories, *([None] if is_missing.any() else [])]
            feature = replace(
                feature,
                vocabulary=Vocabulary(categories),
                is_mostly_present=bool(is_missing.mean() < 0.5),
            )
        features.append(feature)
    return replace(schema, features=features)


def _build_stock_schema(to: Any, training_frame: pd.DataFrame) -> Schema:
    indicators = get_missing_indicators(to)
    features: list[FeatureTransformer] = [
        NumericFeature(feature.name, indicators[feature.column], MISSING_INDICATOR)
        if feature.column in indicators
        else feature
        for feature in build_category_schema(to).get_features(CategoricalFeature)
    ]
    fill_values = compute_fill_values(to)
    for name in to.cont_names:
        feature = NumericFeature.fit(
            str(name), name, None, parse_numbers(training_frame[name], name)
        )
        features.append(replace(feature, fill_value=fill_values.get(name, feature.fill_value)))
    formats: dict[Hashable, ColumnFormat] = dict.fromkeys(to.cont_names, NumberFormat())
    return Schema(list(training_frame.columns), features, formats)


def add_missing_indicators(to: Any, frame: pd.DataFrame) -> pd.DataFrame:
    """Return a copy of a raw `frame` with the indicator columns of `FillMissing`."""
    frame = frame.copy(deep=False)
    for indicator, column in get_missing_indicators(to).items():
        if indicator not in frame.columns and column in frame.columns:
            frame[indicator] = np.isnan(parse_numbers(frame[column], column))
    return frame


def to_categorical(codes: np.ndarray, vocabulary: Vocabulary) -> pd.Categorical:
    """Convert `codes` to an ordered categorical, in which the unknown code is a missing value."""
    return pd.Categorical.from_codes(codes.astype(int) - 1, vocabulary.to_index(), ordered=True)


def compute_fill_values(to: Any) -> dict[Hashable, float]:
    """Return the fill value of each numeric column for which the procs have one.

    It is that of `FillMissing`, or else the mean of `Normalize`.
    """
    if fitted_schema := get_fitted_schema(to):
        features = fitted_schema.get_features(NumericFeature)
        return {feature.column: feature.fill_value for feature in features if not feature.part}
    values = get_proc_attribute(to, "means", {}) | get_proc_attribute(to, "na_dict", {})
    return {name: float(value) for name, value in values.items()}


def get_embedding_layers(learn: Any) -> list[Any]:
    """Return the model's embedding layer for each categorical column, in the order of its codes."""
    if not hasattr(learn, "opt_func"):
        raise TypeError(
            f"The embeddings are in the Learner: pass it, not a {type(learn).__name__}."
        )
    layers = list(getattr(learn.model, "embeds", []))
    to = learn.dls.train_ds
    cardinalities = list(build_category_schema(to).cardinalities.values())
    if [getattr(layer, "num_embeddings", None) for layer in layers] != cardinalities:
        raise ValueError(
            f"The model {type(learn.model).__name__} needs an attribute `embeds` with one "
            "embedding layer for each of cat_names, as fastai's TabularModel has."
        )
    return layers


def extract_embedding_matrices(learn: Any) -> list[np.ndarray]:
    """Copy the learner's embedding matrices, as float32."""
    layers = get_embedding_layers(learn)
    matrices = [layer.weight.detach().float().cpu().numpy().copy() for layer in layers]
    if not all(np.isfinite(matrix).all() for matrix in matrices):
        raise ValueError(
            "The learner's embeddings contain NaN or infinity. Add FillMissing to the procs, drop "
            "rows without a target, or lower the learning rate, and train it again."
        )
    return matrices
