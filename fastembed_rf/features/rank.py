"""An ordered category as a number, so that a prediction can be monotonic in it."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from fastembed_rf.common.state import State, check_number
from fastembed_rf.data.anomalies import AnomalyKind
from fastembed_rf.data.schema import ColumnFeature, FeatureTransformer, Table
from fastembed_rf.data.source import ColumnSource
from fastembed_rf.data.vocabulary import UNKNOWN_CODE, Vocabulary


@dataclass(frozen=True)
class RankFeature(ColumnFeature):
    """A category's rank, from 1. A missing or unseen one lies between two ranks."""

    type_name = "rank"
    part = None

    name: str
    column: Hashable
    vocabulary: Vocabulary  # with the categories that have no training row, which also have a rank
    fill_rank: float

    @classmethod
    def fit(cls, name: str, column: Hashable, values: pd.Series) -> Self:
        """`values` has an ordered categorical dtype."""
        ranks = values.cat.codes.to_numpy()[values.notna()] + 1.0
        median = np.floor(np.median(ranks)) if len(ranks) else 0
        return cls(name, column, Vocabulary(values.cat.categories), float(median) + 0.5)

    def transform_columns(self, source: ColumnSource) -> np.ndarray:
        codes = self.vocabulary.encode_values(source.get_raw_values(self.column))
        return np.where(codes == UNKNOWN_CODE, self.fill_rank, codes).astype(np.float32)

    @property
    def anomaly_priority(self) -> int:
        return 1

    def count_anomalies(self, source: ColumnSource) -> dict[AnomalyKind, int]:
        is_present = np.asarray(pd.notna(source.get_raw_values(self.column)))
        return {"unseen": int((is_present & (source.features[self.name] == self.fill_rank)).sum())}

    def find_unseen_rows(self, table: Table) -> np.ndarray:
        return table[self.name] == self.fill_rank

    def export_state(self) -> State:
        state = {"name": self.name, "column": self.column, "fill": self.fill_rank}
        return state | self.vocabulary.export_state()

    @classmethod
    def load_state(cls, state: State, loaded_features: Mapping[str, FeatureTransformer]) -> Self:
        check_number(state["fill"], f"features[{state['name']!r}].fill", 0)
        return cls(state["name"], state["column"], Vocabulary.load_state(state), state["fill"])
