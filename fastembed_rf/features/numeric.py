"""A numeric feature, or the indicator of its missing values."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastembed_rf.common.jit import compile_kernel
from fastembed_rf.common.sampling import sample_row_indices
from fastembed_rf.common.state import State, check_number, check_state
from fastembed_rf.data.anomalies import AnomalyKind
from fastembed_rf.data.schema import ColumnFeature, FeatureTransformer
from fastembed_rf.data.source import ColumnSource

MISSING_INDICATOR = "na"
"""The part that is 1 where its column is missing."""

MAX_MAGNITUDE = 1e37  # Above it, float32 arithmetic overflows.
MAX_SAMPLE_ROW_COUNT = 20_000  # More rows refine the quartiles, and cost a longer sort.
# Where the median exceeds this many interquartile ranges, float32 would lose the differences.
MAX_UNSHIFTED_MEDIAN_IQRS = 1e4
UNSCALED_IQR_BOUNDS = (1e-4, 1e15)  # Outside these, values are too small or large for float32.
# Widths of the 1st to 99th percentile range. A smaller margin warns of ordinary outliers.
EXPECTED_RANGE_MARGIN_WIDTHS = 10


class NumericBatch:
    """Numeric features that share one kernel call."""

    def __init__(self, features: Sequence["NumericFeature"]) -> None:
        self.features = features
        self.names = [feature.name for feature in features]
        self.parameters = np.array(
            [(feature.fill_value, feature.offset, feature.scale) for feature in features], float
        )

    def transform_columns(self, source: ColumnSource) -> dict[str, np.ndarray]:
        values = np.concatenate([feature.get_unscaled_values(source) for feature in self.features])
        values = values.reshape(len(self.features), -1)
        return dict(zip(self.names, _scale_values(values, self.parameters)))


@dataclass(frozen=True)
class NumericFeature(ColumnFeature):
    """A column, or a part of it, as finite float32."""

    type_name = "number"
    batch_type = NumericBatch
    uses_numeric_range = True

    name: str
    column: Hashable
    part: str | None = None  # a part of a date or of a string, or MISSING_INDICATOR
    fill_value: float = 0.0  # replaces a missing value
    offset: float = 0.0  # subtracted where float32 could not distinguish the values
    scale: float = 1.0  # a power of two, where the values are too large or too small for float32
    expected_range: tuple[float, float] | None = None  # Values outside it suggest another unit.
    is_mostly_present: bool = False

    @classmethod
    def fit(cls, name: str, column: Hashable, part: str | None, values: np.ndarray) -> Self:
        present_values = values[~np.isnan(values)]
        if not len(present_values):
            return cls(name, column, part)
        offset, scale = _fit_offset_and_scale(present_values)
        return cls(
            name,
            column,
            part,
            fill_value=float(np.median(present_values)),
            offset=offset,
            scale=scale,
            expected_range=None if part else _fit_expected_range(present_values),
            is_mostly_present=len(present_values) > len(values) / 2,
        )

    def transform_columns(self, source: ColumnSource) -> np.ndarray:
        return NumericBatch([self]).transform_columns(source)[self.name]

    def get_unscaled_values(self, source: ColumnSource) -> np.ndarray:
        """Return the values as float64, with NaN where they are missing."""
        if self.part == MISSING_INDICATOR:
            return np.isnan(source.get_numbers(self.column)).astype(float)
        return source.get_numbers(self.column, self.part)

    @property
    def anomaly_priority(self) -> int:
        """Above a categorical feature's, since an unseen number is no anomaly."""
        return 0 if self.part == MISSING_INDICATOR else 2

    def count_anomalies(self, source: ColumnSource) -> dict[AnomalyKind, int]:
        values = self.get_unscaled_values(source)
        low, high = self.expected_range or (-np.inf, np.inf)
        return {
            "missing": int(np.isnan(values).sum()) if self.is_mostly_present else 0,
            "out_of_range": int(((values < low) | (values > high)).sum()),
        }

    def export_state(self) -> State:
        return {
            "name": self.name,
            "column": self.column,
            "part": self.part,
            "fill": self.fill_value,
            "offset": self.offset,
            "scale": self.scale,
            "near": self.expected_range,
            "is_usually_given": self.is_mostly_present,
        }

    @classmethod
    def load_state(cls, state: State, loaded_features: Mapping[str, FeatureTransformer]) -> Self:
        key = f"features[{state['name']!r}]"
        for name in ("fill", "offset", "scale"):
            check_number(state[name], f"{key}.{name}")
        check_state(state["scale"] > 0, f"{key}.scale", "a positive number")
        return cls(
            state["name"],
            state["column"],
            state["part"],
            fill_value=state["fill"],
            offset=state["offset"],
            scale=state["scale"],
            expected_range=state["near"],
            is_mostly_present=state["is_usually_given"],
        )


def _fit_offset_and_scale(values: np.ndarray) -> tuple[float, float]:
    # Among distinct values, a placeholder such as 0 is one value however many rows have it.
    distinct_values = np.unique(values[sample_row_indices(len(values), MAX_SAMPLE_ROW_COUNT)])
    low, median, high = np.percentile(distinct_values, [25, 50, 75], method="nearest")
    iqr = (high - low) or np.abs(distinct_values).max() or 1.0
    offset = float(median) if abs(median) > MAX_UNSHIFTED_MEDIAN_IQRS * iqr else 0.0
    min_iqr, max_iqr = UNSCALED_IQR_BOUNDS
    if min_iqr < iqr < max_iqr:
        return offset, 1.0
    _, exponent = np.frexp(iqr)
    return offset, 2.0 ** int(np.clip(-exponent, -1000, 1000))


def _fit_expected_range(values: np.ndarray) -> tuple[float, float] | None:
    low, high = np.percentile(values, [1, 99]).tolist()
    margin = EXPECTED_RANGE_MARGIN_WIDTHS * (high - low)
    return (low - margin, high + margin) if low < high else None


@compile_kernel
def _scale_values(values: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    """Fill, shift, clip and scale `values` of shape (feature_count, row_count)."""
    out = np.empty(values.shape, np.float32)
    for feature in range(len(values)):
        fill_value = parameters[feature, 0]
        offset = parameters[feature, 1]
        scale = parameters[feature, 2]
        limit = MAX_MAGNITUDE / scale
        for row in range(values.shape[1]):
            value = fill_value if np.isnan(values[feature, row]) else values[feature, row]
            out[feature, row] = max(min(value - offset, limit), -limit) * scale
    return out
