"""The numeric columns that represent a categorical feature, for training rows and for new rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastembed_rf.common.matrix import Group
from fastembed_rf.crossfit.alignment import AlignedEmbeddings
from fastembed_rf.crossfit.target_encoding import (
    build_category_fold_index,
    fit_target_encoding,
    is_protected,
)
from fastembed_rf.data.vocabulary import UNKNOWN_CODE


class EncodingTable(NamedTuple):
    """The same columns in two forms: cross-fitted, and fitted on all the training rows."""

    training_table: np.ndarray  # by entry of the `CategoryFoldIndex`
    inference_table: np.ndarray  # by category code

    def take_columns(self, column_count: int) -> "EncodingTable":
        """Return the first `column_count` columns."""
        return EncodingTable(
            self.training_table[:, :column_count], self.inference_table[:, :column_count]
        )


@dataclass(frozen=True, eq=False)
class CategoryColumns:
    """The encodings of one feature, from which a caller joins those that it needs.

    A row whose category is in no other fold has the entry `UNKNOWN_CODE`, and so the same values
    as an unseen category.
    """

    codes: np.ndarray  # each training row's entry
    mean: EncodingTable  # the smoothed mean of the encoded target
    count: EncodingTable  # the number of other training rows with the category
    order: EncodingTable  # the category's code, which is its rank among the sorted categories
    embedding: EncodingTable  # the networks' principal axes; no columns without networks

    def join_tables(self, *tables: EncodingTable) -> tuple[Group, np.ndarray]:
        """Return the training rows' columns, and the table in which a new row looks up its code."""
        training_table = np.hstack([table.training_table for table in tables]).astype(np.float32)
        inference_table = np.hstack([table.inference_table for table in tables]).astype(np.float32)
        training_table[UNKNOWN_CODE] = inference_table[UNKNOWN_CODE]
        return Group(training_table, self.codes), inference_table


def build_category_columns(
    codes: np.ndarray,
    cardinality: int,
    fold_indices: np.ndarray,
    encoded_target: np.ndarray,
    weights: np.ndarray,
    embeddings: AlignedEmbeddings | None = None,
    obfuscated_target: np.ndarray | None = None,
) -> CategoryColumns:
    """Cross-fit one feature. A protected category's saved mean is of `obfuscated_target`."""
    index = build_category_fold_index(codes, fold_indices)
    row_counts = np.bincount(codes, minlength=cardinality)[:, None]
    mean = EncodingTable(
        *fit_target_encoding(index, codes, cardinality, encoded_target, weights, obfuscated_target)
    )
    if embeddings is None:
        embedding = mean.take_columns(0)
    else:
        # A protected category's obfuscated embedding depends on its targets in every fold.
        is_masked = is_protected(row_counts[index.categories, 0])
        categories = np.where(is_masked, UNKNOWN_CODE, index.categories)
        embedding = EncodingTable(embeddings.by_network[index.folds, categories], embeddings.mean)
    return CategoryColumns(
        codes=index.codes,
        mean=mean,
        count=EncodingTable(row_counts[index.categories] - 1, row_counts),
        order=EncodingTable(index.categories[:, None], np.arange(cardinality)[:, None]),
        embedding=embedding,
    )
