"""Aligning rows with a fastai learner, and replacing their categories with its embeddings."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fastembed_rf.common.hints import FastaiData, NamedFrame
from fastembed_rf.common.messages import format_items
from fastembed_rf.data.columns import make_numbered_names
from fastembed_rf.data.frames import to_frame
from fastembed_rf.data.parsing.numbers import has_numeric_values, parse_numbers
from fastembed_rf.data.tabular_pandas import (
    get_missing_indicators,
    is_fastai_data,
    to_tabular_pandas,
)
from fastembed_rf.fastai_learner.encoded_frames import find_encoded_columns, restore_categories
from fastembed_rf.fastai_learner.learner_inputs import (
    add_missing_indicators,
    build_category_schema,
    compute_fill_values,
    extract_embedding_matrices,
    get_fitted_schema,
    to_categorical,
)
from fastembed_rf.features.categorical import CategoricalFeature

if TYPE_CHECKING:
    from fastai.learner import Learner


def prep_xs(to: FastaiData, xs: NamedFrame) -> pd.DataFrame:
    """Align a frame's categories with those of a `TabularPandas`, for `embed_features`.

    Parameters
    ----------
    to : TabularPandas, DataLoaders or Learner
        The data that the network was trained on, also after `export` and `load_learner`.
    xs : DataFrame or other table
        Raw rows, which may be unseen. They may also be rows that another `TabularPandas` encoded,
        as in the blog post. Their categories are then recovered from `to` by index, and it is an
        error if the match cannot be verified.

    Returns
    -------
    DataFrame
        A copy of `xs`. A category that `to` lacks becomes a missing value. Numbers keep their
        units, and missing ones are filled.
    """
    to = to_tabular_pandas(to)
    schema = build_category_schema(to)
    frame = add_missing_indicators(to, restore_categories(to, to_frame(xs)))
    table = schema.transform(frame)
    fitted_schema = get_fitted_schema(to)
    for feature in schema.get_features(CategoricalFeature):
        # In a column that is also numeric, encoding would lose an unseen number.
        if not (fitted_schema and feature.column in fitted_schema.formats):
            frame[feature.column] = to_categorical(table[feature.name], feature.vocabulary)
    for indicator in get_missing_indicators(to):  # A forest accepts booleans without an embedding.
        frame[indicator] = frame[indicator].astype(object).eq(True)
    _fill_missing_numbers(to, frame)
    return frame


def _fill_missing_numbers(to: Any, frame: pd.DataFrame) -> None:
    fill_values = compute_fill_values(to)
    fitted_schema = get_fitted_schema(to)
    for column in frame.columns.intersection([*(fill_values if fitted_schema else to.cont_names)]):
        if fitted_schema:
            numbers = fitted_schema.build_source(frame).get_numbers(column)
        else:
            numbers = parse_numbers(frame[column], column)
        if not np.isnan(numbers).any():
            continue
        if column not in fill_values and not len(to.items):
            raise ValueError(
                f"Column {column!r} has missing values, but had none in training, and the exported "
                "learner has no value to fill them with. Fill them first."
            )
        if column not in fill_values:
            fill_values[column] = to.items[column].iloc[: to.split].median()
        frame[column] = np.where(np.isnan(numbers), fill_values[column], numbers)


def embed_features(learn: "Learner", xs: NamedFrame) -> pd.DataFrame:
    """Replace each of a learner's categorical columns with its embedding.

    Parameters
    ----------
    learn : fastai.learner.Learner
        A trained tabular learner, from `train_embeddings` or from fastai.
    xs : DataFrame or other table
        A raw frame, the result of `prep_xs`, or a `TabularPandas`. A frame's values are read as
        categories, never as codes.

    Returns
    -------
    DataFrame
        The other columns of `xs`, followed by ``<column>_0``, ``<column>_1`` and so on.
    """
    matrices = extract_embedding_matrices(learn)
    to = learn.dls.train_ds
    if is_fastai_data(xs):
        xs = prep_xs(to, xs)
    schema = build_category_schema(to)
    frame = add_missing_indicators(to, to_frame(xs))
    if encoded_columns := find_encoded_columns(schema, frame):
        raise ValueError(
            f"Column {format_items(encoded_columns)} holds codes, not categories: "
            "call prep_xs first."
        )
    table = schema.transform(frame)
    other_columns = frame.drop(columns=schema.columns)
    if fitted_schema := get_fitted_schema(to):
        for column in schema.columns:
            if column in fitted_schema.formats:  # A column that is also numeric keeps its number.
                other_columns[column] = fitted_schema.build_source(frame).get_numbers(column)
    for name, values in other_columns.items():
        if has_numeric_values(values):
            parse_numbers(values, name)  # Raises on infinite values.
    parts = [other_columns]
    existing_names = {str(name) for name in other_columns.columns}
    for name, matrix in zip(schema.vocabularies, matrices, strict=True):
        names = make_numbered_names(name, matrix.shape[1], existing_names)
        existing_names.update(names)
        embeddings = matrix.T.take(table[name], axis=1).T  # Column-major, as pandas stores them.
        parts.append(pd.DataFrame(embeddings, frame.index, names, copy=False))
    return pd.concat(parts, axis=1)
