"""The exposure, to which a prediction is proportional. No member reads it."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastembed_rf.common.state import State
from fastembed_rf.data.schema import ColumnFeature, FeatureTransformer
from fastembed_rf.data.source import ColumnSource
from fastembed_rf.features.numeric import MAX_MAGNITUDE


@dataclass(frozen=True)
class ExposureFeature(ColumnFeature):
    """Two float32 arrays whose sum is the number, so that the proportion is exact in float64."""

    type_name = "exposure"
    uses_numeric_range = True
    part = None

    name: str
    column: Hashable

    @property
    def output_width(self) -> int:
        return 2

    def transform_columns(self, source: ColumnSource) -> np.ndarray:
        """A missing value becomes -1, which the model rejects like any negative one."""
        values = np.nan_to_num(source.get_numbers(self.column), nan=-1).clip(-1, MAX_MAGNITUDE)
        rounded = values.astype(np.float32)
        return np.column_stack([rounded, (values - rounded).astype(np.float32)])

    def export_state(self) -> State:
        return {"name": self.name, "column": self.column}

    @classmethod
    def load_state(cls, state: State, loaded_features: Mapping[str, FeatureTransformer]) -> Self:
        return cls(state["name"], state["column"])
