"""The exposure of a fitted model, which multiplies its prediction."""

from typing import NamedTuple, Self

import numpy as np

from fastembed_rf.common.state import State, check_number, check_state
from fastembed_rf.data.schema import FeatureTransformer, Schema, Table


class Exposure(NamedTuple):
    feature: FeatureTransformer  # The sum of its arrays is the exposure.
    mean: float  # in training; the baseline of the contributions has it

    def read_values(self, table: Table) -> np.ndarray:
        """Return float64 (row_count,)."""
        rounded, remainder = (table[name] for name in self.feature.array_names)
        if (rounded < 0).any():
            raise ValueError(
                f"The exposure {self.feature.columns[0]!r} is missing or negative in some rows. "
                "Fill it in, or set it to 1 to predict the rate."
            )
        return rounded.astype(float) + remainder

    def export_state(self) -> State:
        return {"feature": self.feature.name, "mean": self.mean}

    @classmethod
    def load_state(cls, state: State, schema: Schema) -> Self:
        features = {feature.name: feature for feature in schema.features}
        feature = features[state["feature"]]
        check_state(feature.output_width == 2, "exposure.feature", "an exposure feature")
        check_number(state["mean"], "exposure.mean", 0)
        return cls(feature, state["mean"])
