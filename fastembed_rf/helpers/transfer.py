"""Initialising a fastai learner's embedding layers from embeddings that are already trained."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from fastembed_rf.common.messages import format_items
from fastembed_rf.data.vocabulary import UNKNOWN_CODE, Vocabulary
from fastembed_rf.estimators.base import EmbeddingForest
from fastembed_rf.estimators.encoder import EmbeddingEncoder
from fastembed_rf.fastai_learner.learner_inputs import (
    build_category_schema,
    extract_embedding_matrices,
    get_embedding_layers,
)
from fastembed_rf.features.categorical import CategoricalFeature

if TYPE_CHECKING:
    from fastai.learner import Learner


def copy_embeddings(
    source: "EmbeddingForest | EmbeddingEncoder | Learner", learn: "Learner"
) -> pd.DataFrame:
    """Initialise a learner's embedding layers from a fitted model, encoder or learner.

    Columns are matched by name, and categories by value. A category that `source` lacks gets its
    "unknown" embedding. A wider embedding is projected on its principal axes, and a narrower one
    fills the first dimensions. Columns that `source` does not embed are left as they are.

    Parameters
    ----------
    source : EmbeddingForestRegressor, EmbeddingForestClassifier, EmbeddingEncoder or Learner
        The trained embeddings. If they were trained on the validation rows of `learn`, its
        validation loss will be too low.
    learn : fastai.learner.Learner
        A tabular learner, which is modified in place. Train it afterwards.

    Returns
    -------
    DataFrame
        For each column that was copied, the learner's number of `categories`, how many of them were
        `matched`, and the number of `dimensions` that were set.
    """
    layers = get_embedding_layers(learn)
    embeddings = _read_embeddings(source)
    features = build_category_schema(learn.dls.train_ds).get_features(CategoricalFeature)
    summary = {}
    for feature, layer in zip(features, layers, strict=True):
        if feature.column not in embeddings:
            continue
        vocabulary, vectors = embeddings[feature.column]
        # fastai's code 0 is both the unseen and the missing category.
        codes = np.array([*map(vocabulary.encode_value, [None, *feature.vocabulary.categories])])
        vectors = _reduce_width(vectors, layer.embedding_dim)[codes]
        weights = layer.weight.detach()
        weights[:, : vectors.shape[1]] = weights.new_tensor(vectors)
        summary[feature.column] = {
            "categories": len(codes) - 1,
            "matched": int((codes[1:] != UNKNOWN_CODE).sum()),
            "dimensions": vectors.shape[1],
        }
    if not summary:
        raise ValueError(
            f"source embeds {format_items(embeddings) or 'no column'}, and the learner embeds "
            f"{format_items([feature.column for feature in features]) or 'no column'}. Give a "
            "shared column the same name in both."
        )
    return pd.DataFrame(list(summary.values()), pd.Index(summary, tupleize_cols=False))


def _read_embeddings(source: Any) -> dict[Hashable, tuple[Vocabulary, np.ndarray]]:
    """Return each embedded column's categories, and its vectors by code."""
    if isinstance(source, EmbeddingForest):
        embeddings = next(iter(source._get_models().values())).get_embeddings_by_column()
    elif isinstance(source, EmbeddingEncoder):
        check_is_fitted(source)
        embeddings = source._embeddings
    else:
        matrices = extract_embedding_matrices(source)
        features = build_category_schema(source.dls.train_ds).get_features(CategoricalFeature)
        return {f.column: (f.vocabulary, matrix) for f, matrix in zip(features, matrices)}
    return {column: (each.vocabulary, each.vectors) for column, each in embeddings.items()}


def _reduce_width(vectors: np.ndarray, max_width: int) -> np.ndarray:
    if vectors.shape[1] <= max_width:
        return vectors
    centered = vectors - vectors.mean(0)
    ascending_axes = np.linalg.eigh(centered.T @ centered).eigenvectors
    return centered @ ascending_axes[:, ::-1][:, :max_width]
