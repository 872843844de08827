"""A categorical feature."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import Any, Self

import numpy as np
import pandas as pd

from fastembed_rf.common.state import State
from fastembed_rf.data.anomalies import AnomalyKind
from fastembed_rf.data.frames import ColumnValues
from fastembed_rf.data.schema import (
    MIN_PLAINTEXT_ROW_COUNT,
    ColumnFeature,
    FeatureTransformer,
    Table,
)
from fastembed_rf.data.source import ColumnSource
from fastembed_rf.data.vocabulary import (
    MAX_EXACT_INTEGER,
    UNKNOWN_CODE,
    HashedCategory,
    Vocabulary,
    check_id_precision,
)

MIN_FREQUENT_ROW_COUNT = 30  # With fewer rows, a category's reliability depends on its count.
MAX_LOW_CARDINALITY = 30  # Up to this, a network learns the categories without their counts.
MAX_EMBEDDING_SIZE = 8  # Larger embeddings cost time, and memorise rare categories sooner.
# Of one embedding matrix, since training updates all of them. It applies above 524,288 codes.
MAX_EMBEDDING_PARAMETER_COUNT = 2**22


@dataclass(frozen=True)
class CategoricalFeature(ColumnFeature):
    """A column, or a part of a date, as the codes of a vocabulary."""

    type_name = "category"

    name: str
    column: Hashable
    vocabulary: Vocabulary
    part: str | None = None
    is_mostly_present: bool = False

    @classmethod
    def fit(cls, name: str, column: Hashable, part: str | None, values: ColumnValues) -> Self:
        is_mostly_present = bool(pd.notna(values).mean() > 0.5)
        return cls(name, column, Vocabulary.fit(values), part, is_mostly_present)

    @property
    def cardinality(self) -> int:
        return len(self.vocabulary)

    def get_vocabulary(self) -> Vocabulary:
        return self.vocabulary

    def compute_embedding_size(self, emb_szs: Mapping[Hashable, int]) -> int:
        return emb_szs.get(self.column, compute_embedding_size(self.cardinality))

    def transform_columns(self, source: ColumnSource) -> np.ndarray:
        values = source.get_categories(self.column, self.part)
        if self._has_large_ids:
            check_id_precision(source.get_raw_values(self.column), self.column)
        return self.vocabulary.encode_values(values)

    @cached_property
    def _has_large_ids(self) -> bool:
        return any(map(_can_exceed_float_precision, self.vocabulary.categories))

    @property
    def anomaly_priority(self) -> int:
        return 1

    def count_anomalies(self, source: ColumnSource) -> dict[AnomalyKind, int]:
        is_missing = np.asarray(pd.isna(source.get_categories(self.column, self.part)))
        is_unseen = (source.features[self.name] == UNKNOWN_CODE) & ~is_missing
        return {
            "missing": int(is_missing.sum()) if self.is_mostly_present else 0,
            "unseen": 0 if self.part else int(is_unseen.sum()),
        }

    def find_unseen_rows(self, table: Table) -> np.ndarray | None:
        return None if self.part else table[self.name] == UNKNOWN_CODE

    def hash_rare_categories(self, row_counts: Mapping[str, np.ndarray]) -> Self:
        if self.part:
            return self  # A month identifies no person.
        is_rare = row_counts[self.name][1:] < MIN_PLAINTEXT_ROW_COUNT
        return replace(self, vocabulary=self.vocabulary.hash_categories(is_rare))

    def export_state(self) -> State:
        return {
            "name": self.name,
            "column": self.column,
            "part": self.part,
            "is_usually_given": self.is_mostly_present,
        } | self.vocabulary.export_state()

    @classmethod
    def load_state(cls, state: State, loaded_features: Mapping[str, FeatureTransformer]) -> Self:
        return cls(
            state["name"],
            state["column"],
            Vocabulary.load_state(state),
            state["part"],
            state["is_usually_given"],
        )

    @classmethod
    def get_loaded(
        cls, loaded_features: Mapping[str, FeatureTransformer], name: str, key: str
    ) -> Self:
        """Return the categorical feature whose `name` another feature has saved under `key`."""
        feature = loaded_features.get(name)
        if not isinstance(feature, cls):
            raise ValueError(f"{key} is {name!r}, expected an earlier categorical feature")
        return feature


def _can_exceed_float_precision(category: Any) -> bool:
    if type(category) is str:
        return len(category) > 15 and category.isdecimal()
    if type(category) is int:
        return abs(category) > MAX_EXACT_INTEGER
    return type(category) is HashedCategory


def compute_embedding_size(cardinality: int) -> int:
    """Return the default embedding size of a categorical feature."""
    max_size = min(MAX_EMBEDDING_SIZE, MAX_EMBEDDING_PARAMETER_COUNT // cardinality)
    return max(1, min(ceil(cardinality**0.5), cardinality - 2, max_size))


def has_rare_categories(row_counts: np.ndarray) -> bool:
    """Whether a feature with these rows per code has many categories, most of them rare."""
    if len(row_counts) <= MAX_LOW_CARDINALITY:
        return False
    return bool(np.median(row_counts[1:]) < MIN_FREQUENT_ROW_COUNT)
