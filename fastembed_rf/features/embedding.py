"""A categorical feature's embeddings, indexed by category, and their nearest neighbours."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastembed_rf.data.vocabulary import UNKNOWN_CODE, Vocabulary
from fastembed_rf.features.tokens.tfidf import TfidfLinearModel
from fastembed_rf.features.tokens.tokenizer import tokenize_values

SIMILARITY_EXPONENT = 8  # So high that the few categories with the most similar tokens dominate.


class Embedding(NamedTuple):
    """One feature's embedding matrix. Row 0 is the unknown category's, and row i that of code i."""

    vocabulary: Vocabulary
    vectors: np.ndarray
    counts: np.ndarray  # training rows per code
    ngram_model: TfidfLinearModel | None = None  # An unseen category adds its scores to row 0.

    def to_frame(self, prefix: Any) -> pd.DataFrame:
        """Return the plaintext categories' vectors, as the columns prefix_0, prefix_1, ..."""
        columns = [f"{prefix}_{index}" for index in range(self.vectors.shape[1])]
        vectors = self.vectors[self.vocabulary.get_plaintext_codes()]
        return pd.DataFrame(vectors, self.vocabulary.to_index(), columns)

    def find_neighbours(
        self, category: Any, neighbour_count: int, use_ngrams: bool = False
    ) -> pd.DataFrame:
        """Return the categories nearest to `category`, with their distances and row counts.

        With `use_ngrams`, a category without a vector is located by those with similar tokens.
        """
        code = self.vocabulary.encode_value(category)
        plaintext_codes = self.vocabulary.get_plaintext_codes()
        plaintext_vectors = self.vectors[plaintext_codes]
        vector = self.vectors[code]
        if code == UNKNOWN_CODE or np.isnan(vector).any():
            weights = np.zeros(len(plaintext_codes))
            if use_ngrams:
                weights = self._compute_token_similarities(category) ** SIMILARITY_EXPONENT
            if not weights.any():
                raise ValueError(
                    f"{category!r} is not one of this column's training categories."
                    if code == UNKNOWN_CODE
                    else f"{category!r} had too few rows for a saved model to describe it."
                )
            vector = np.average(plaintext_vectors, axis=0, weights=weights)
        distances = np.linalg.norm(plaintext_vectors - vector, axis=1)
        order = np.argsort(distances, kind="stable")
        nearest = order[plaintext_codes[order] != code][:neighbour_count]
        columns = {"distance": distances[nearest], "rows": self.counts[plaintext_codes[nearest]]}
        return pd.DataFrame(columns, self.vocabulary.to_index()[nearest])

    def _compute_token_similarities(self, category: Any) -> np.ndarray:
        """Return the TF-IDF cosine similarity of `category` with each plaintext category."""
        token_sets = tokenize_values(np.array([category, *self.vocabulary.to_index()], object))
        model = TfidfLinearModel.fit_idf(token_sets, min_row_count=1)
        matrix = model.build_matrix(token_sets).to_scipy()[token_sets.set_indices]
        return (matrix[1:] @ matrix[[0]].T).toarray()[:, 0].astype(float)
