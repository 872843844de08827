"""Sets of hashed tokens, and a linear model on their TF-IDF vectors."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from fastembed_rf.common.jit import compile_kernel
from fastembed_rf.common.sampling import sample_row_indices
from fastembed_rf.common.state import check_array, check_number, check_state
from fastembed_rf.features.tokens.sparse import CsrMatrix

MIN_TOKEN_ROW_COUNT = 2  # The weight of a token in only one row would reveal that row's target.
MAX_MODEL_TOKEN_COUNT = 2**17  # The most frequent are kept. This bounds the size of a model file.
MAX_SAMPLE_TOKEN_COUNT = 2**22  # For the document frequencies. More find rarer tokens, slowly.
NGRAM_IDF_FACTOR = 0.4  # A word has many overlapping character n-grams, which would dominate it.


class TokenSets(NamedTuple):
    """The tokens of a column's distinct values. A character n-gram has an odd hash."""

    set_indices: np.ndarray  # for each row
    offsets: np.ndarray  # where each set starts in `hashes`, and where the last one ends
    hashes: np.ndarray  # uint32, distinct within a set

    @property
    def set_count(self) -> int:
        return len(self.offsets) - 1


@dataclass(frozen=True, eq=False)
class TfidfLinearModel:
    """The training tokens, each with its inverse document frequency and its weights."""

    hashes: np.ndarray  # sorted
    idf: np.ndarray
    weights: np.ndarray  # (token_count, output_width)

    @classmethod
    def fit_idf(cls, token_sets: TokenSets, min_row_count: int = MIN_TOKEN_ROW_COUNT) -> Self:
        """Return a model without outputs, of the tokens that occur in `min_row_count` rows."""
        set_count = token_sets.set_count
        set_sizes = np.diff(token_sets.offsets)
        set_row_counts = np.bincount(token_sets.set_indices, minlength=set_count)
        sample_size = set_count * MAX_SAMPLE_TOKEN_COUNT // max(set_sizes.sum(), 1)
        is_sampled = np.zeros(set_count, bool)
        is_sampled[sample_row_indices(set_count, sample_size)] = True
        sampled_hashes = token_sets.hashes[is_sampled.repeat(set_sizes)]
        hashes, token_indices = np.unique(sampled_hashes, return_inverse=True)
        occurrence_row_counts = set_row_counts[is_sampled].repeat(set_sizes[is_sampled])
        row_counts = np.bincount(token_indices, occurrence_row_counts, len(hashes))

        kept_indices = np.flatnonzero(row_counts >= min_row_count)
        frequency_order = np.argsort(-row_counts[kept_indices], kind="stable")
        kept_indices = np.sort(kept_indices[frequency_order[:MAX_MODEL_TOKEN_COUNT]])
        hashes = hashes[kept_indices]
        idf = 1 + np.log(set_row_counts[is_sampled].sum() / row_counts[kept_indices])
        idf[hashes % 2 == 1] *= NGRAM_IDF_FACTOR
        return cls(hashes, idf.astype(np.float16), np.empty((len(hashes), 0), np.float16))

    @property
    def output_width(self) -> int:
        return self.weights.shape[1]

    def build_matrix(self, token_sets: TokenSets) -> CsrMatrix:
        """Return the (set_count, token_count) TF-IDF matrix, whose non-empty rows have norm 1.

        This overwrites `token_sets.hashes`, whose memory the matrix reuses.
        """
        column_indices = token_sets.hashes.view(np.int32)
        values = np.empty(len(token_sets.hashes), np.float32)
        row_offsets = np.zeros(len(token_sets.offsets), np.int64)
        _fill_matrix(
            token_sets.offsets,
            token_sets.hashes,
            self.hashes,
            self._bucket_offsets,
            self._float32_idf,
            row_offsets,
            column_indices,
            values,
        )
        size = row_offsets[-1]
        return CsrMatrix(values[:size], column_indices[:size], row_offsets, len(self.hashes))

    def predict_scores(self, token_sets: TokenSets) -> np.ndarray:
        """Return (row_count, output_width) scores, which are 0 for a row with no known token."""
        scores = self.build_matrix(token_sets).multiply_dense(self._float32_weights)
        return scores[token_sets.set_indices]

    @cached_property
    def _bucket_offsets(self) -> np.ndarray:
        """Hashes are uniform, so the bucket of a hash's leading bits holds about one token."""
        bucket_count = max(len(self.hashes), 1)
        buckets = (self.hashes.astype(np.int64) * bucket_count) >> 32
        return buckets.searchsorted(np.arange(bucket_count + 1)).astype(np.int32)

    @cached_property
    def _float32_idf(self) -> np.ndarray:
        return self.idf.astype(np.float32)

    @cached_property
    def _float32_weights(self) -> np.ndarray:
        return self.weights.astype(np.float32, order="C")

    def export_state(self) -> list[np.ndarray]:
        return [self.hashes, self.idf, self.weights]

    @classmethod
    def load_state(cls, state: list[np.ndarray], key: str = "lexicon") -> Self:
        """Check and load the result of `export_state`, which errors refer to as `key`."""
        hashes, idf, weights = state
        check_array(hashes, f"{key} hashes", (None,), np.uint32)
        check_array(idf, f"{key} idf", hashes.shape)
        check_state((idf > 0).all(), f"{key} idf", "positive values")
        check_array(weights, f"{key} weights", (len(hashes), None))
        check_number(weights.shape[1], f"the width of {key} weights", 1)
        return cls(hashes, idf, weights)


@compile_kernel
def _fill_matrix(
    set_offsets: np.ndarray,
    set_hashes: np.ndarray,
    known_hashes: np.ndarray,
    bucket_offsets: np.ndarray,
    idf: np.ndarray,
    row_offsets: np.ndarray,
    column_indices: np.ndarray,
    values: np.ndarray,
) -> None:
    """Write the last three arrays, which are the CSR form of the sets' normalised vectors."""
    end = 0
    for row in range(len(set_offsets) - 1):
        start = end
        squared_norm = 0.0
        for token_hash in set_hashes[set_offsets[row] : set_offsets[row + 1]]:
            bucket = (np.int64(token_hash) * (len(bucket_offsets) - 1)) >> 32
            for column in range(bucket_offsets[bucket], bucket_offsets[bucket + 1]):
                if known_hashes[column] == token_hash:
                    column_indices[end] = column
                    values[end] = idf[column]
                    squared_norm += idf[column] ** 2
                    end += 1
                    break
        scale = np.float32(1 / np.sqrt(squared_norm))
        for entry in range(start, end):
            values[entry] *= scale
        row_offsets[row + 1] = end
