"""The networks' input rows: indices into embedding matrices, followed by scaled numbers."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from fastembed_rf.common.lookup import stack_columns, transpose_columns
from fastembed_rf.common.sampling import sample_row_indices
from fastembed_rf.common.state import State, check_array, check_equal, check_number, check_state
from fastembed_rf.data.schema import Table
from fastembed_rf.features.categorical import has_rare_categories
from fastembed_rf.networks.kernels.inputs import (
    MAX_KNOT_COUNT,
    SOFT_CLIP_STDS,
    apply_soft_clip,
    locate_among_knots,
)

NUMERIC_EMBEDDING_SIZE = 2  # A larger one fits more complex effects of a number, and costs time.
MAX_EMBEDDED_NUMERIC_COUNT = (
    200  # With more numeric features, embedding them costs more than it gains.
)
MAX_SAMPLE_ROW_COUNT = 100_000  # For knots and scales. More rows refine them, and cost time.
_MAX_SAVED_EMBEDDING_SIZE = 2**20  # Keeps the element count of a matrix within 64 bits.


class NumericScaler(NamedTuple):
    """Centers and scales of numeric columns that are robust to outliers."""

    centers: np.ndarray
    scales: np.ndarray  # infinite for a constant column

    @classmethod
    def fit(cls, columns: list[np.ndarray]) -> Self:
        centers = []
        scales = []
        for column in columns:
            values = column.astype(float)
            low, high = np.percentile(values, [1, 99], method="nearest")
            if low < high:
                values = values.clip(low, high)
            centers.append(values.mean())
            # A rare flag would be very large in units of its standard deviation.
            value_range = np.ptp(values)
            scales.append(max(values.std(), value_range / 6) if value_range else np.inf)
        return cls(np.array(centers), np.array(scales))

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Standardize and soft-clip `values` (row_count, column_count)."""
        columns = values.T.astype(float, order="C")
        apply_soft_clip(columns, self.centers, self.scales)
        return columns.T

    def inverse_transform(self, clipped: np.ndarray) -> np.ndarray:
        """Invert `transform`. Values close to the bound lose precision."""
        scaled = clipped / np.sqrt((1 - (clipped / SOFT_CLIP_STDS) ** 2).clip(1e-12))
        return scaled * np.nan_to_num(self.scales, posinf=0) + self.centers


@dataclass
class InputEncoder:
    """Converts a `Table` to input rows.

    A category's index in its embedding matrix is its code. A numeric feature has a piecewise-linear
    embedding: one vector per knot (a quantile), interpolated at a fractional index.
    """

    embedding_sizes: dict[str, int]  # by categorical feature
    category_counts: dict[str, np.ndarray]  # training rows per code, by categorical feature
    knots: dict[str, np.ndarray]  # by numeric feature that has an embedding
    numeric_names: list[str]
    scaler: NumericScaler
    numeric_embedding_size: int = NUMERIC_EMBEDDING_SIZE

    @classmethod
    def fit(
        cls,
        table: Table,
        cardinalities: dict[str, int],
        embedding_sizes: dict[str, int],
        numeric_names: list[str],
    ) -> Self:
        row_indices = sample_row_indices(table.row_count, MAX_SAMPLE_ROW_COUNT)
        samples = []
        knots = {}
        for name in numeric_names:
            values = table[name]
            # The extremes are added because a sample could miss every row of a rare flag.
            sample = np.r_[values[row_indices], values.min(), values.max()]
            samples.append(sample)
            if len(numeric_names) <= MAX_EMBEDDED_NUMERIC_COUNT and len(np.unique(sample)) > 2:
                levels = np.linspace(0, 1, MAX_KNOT_COUNT)
                knots[name] = np.unique(np.quantile(sample.astype(float), levels))
        counts = {
            name: np.bincount(table[name], minlength=cardinalities[name])
            for name in embedding_sizes
        }
        return cls(embedding_sizes, counts, knots, numeric_names, NumericScaler.fit(samples))

    @cached_property
    def embedding_shapes(self) -> np.ndarray:
        """The shape of each embedding matrix: the categorical ones, then the numeric ones."""
        shapes = [
            (len(self.category_counts[name]), size) for name, size in self.embedding_sizes.items()
        ]
        shapes += [(len(knots), self.numeric_embedding_size) for knots in self.knots.values()]
        return np.array(shapes, np.int64).reshape(-1, 2)

    @cached_property
    def counted_names(self) -> list[str]:
        """Features with mostly rare categories, whose row counts are also inputs.

        The count tells a network how reliable the category's embedding is.
        """
        return [
            name for name, counts in self.category_counts.items() if has_rare_categories(counts)
        ]

    @property
    def first_layer_width(self) -> int:
        embedded_width = int(self.embedding_shapes[:, 1].sum())
        return embedded_width + len(self.counted_names) + len(self.numeric_names)

    @property
    def column_sources(self) -> list[str]:
        """For each column of `encode_rows`, the name of its array in a `Table`."""
        return [*self.embedding_sizes, *self.knots, *self.counted_names, *self.numeric_names]

    @property
    def first_layer_sources(self) -> list[str]:
        """For each input of the first layer, the name of its array in a `Table`."""
        sources = self.column_sources
        sizes = self.embedding_shapes[:, 1]
        embedded = [name for name, size in zip(sources, sizes) for _ in range(size)]
        return embedded + sources[len(sizes) :]

    def encode_rows(self, table: Table, is_training: bool = False) -> np.ndarray:
        """Return float32 (row_count, len(column_sources)). A training row does not count itself."""
        arrays = table.arrays
        log_counts = self._compute_log_counts(1) if is_training else self.inference_log_counts
        columns = [arrays[name] for name in (*self.embedding_sizes, *self.knots)]
        for name, by_code in zip(self.counted_names, log_counts):
            columns.append(by_code.take(arrays[name]))
        numeric_columns = [arrays[name] for name in self.numeric_names]
        stacked = stack_columns(columns + numeric_columns, table.row_count)
        locate_among_knots(stacked[len(self.embedding_sizes) :], self._padded_knots)
        apply_soft_clip(stacked[len(columns) :], self.scaler.centers, self.scaler.scales)
        return transpose_columns(stacked)

    def _compute_log_counts(self, excluded_row_count: int) -> list[np.ndarray]:
        """Return the count input by code, for each of `counted_names`. A count of 0 gives -1."""
        log_counts = []
        for name in self.counted_names:
            counts = np.maximum(self.category_counts[name] - excluded_row_count, 0)
            log_counts.append((np.log1p(counts) / 2 - 1).astype(np.float32))
        return log_counts

    @cached_property
    def inference_log_counts(self) -> list[np.ndarray]:
        return self._compute_log_counts(0)

    @cached_property
    def _padded_knots(self) -> np.ndarray:
        padded = np.full((len(self.knots), MAX_KNOT_COUNT + 1), np.inf)
        for row, knots in zip(padded, self.knots.values()):
            row[: len(knots)] = knots
        return padded

    def export_state(self) -> State:
        return {
            "widths": self.embedding_sizes,
            "counts": self.category_counts,
            "knots": self.knots,
            "curve_width": self.numeric_embedding_size,
            "scale": [self.scaler.centers, self.scaler.scales],
        }

    @classmethod
    def load_state(
        cls, state: State, numeric_names: list[str], cardinalities: dict[str, int]
    ) -> Self:
        check_equal(list(state["counts"]), "list(nets.counts)", list(state["widths"]))
        for name, counts in state["counts"].items():
            key = f"nets.counts[{name!r}]"
            check_state(name in cardinalities, key, "the name of a categorical feature")
            check_array(counts, key, (cardinalities[name],), np.integer)
            check_number(counts.min(), f"the minimum of {key}", 0)
            size = state["widths"][name]
            check_number(size, f"nets.widths[{name!r}]", 1, _MAX_SAVED_EMBEDDING_SIZE)
        check_number(state["curve_width"], "nets.curve_width", 1, _MAX_SAVED_EMBEDDING_SIZE)
        for name, knots in state["knots"].items():
            key = f"nets.knots[{name!r}]"
            check_state(name in numeric_names, key, "the name of a numeric feature")
            check_array(knots, key, (None,))
            check_number(len(knots), f"the length of {key}", 1, MAX_KNOT_COUNT)
            check_state((np.diff(knots) > 0).all(), key, "strictly increasing values")
        centers, scales = state["scale"]
        check_array(centers, "nets.scale[0]", (len(numeric_names),), np.float64)
        check_array(scales, "nets.scale[1]", (len(numeric_names),), np.float64, finite=False)
        if not (scales > 0).all():
            raise ValueError(f"nets.scale[1] contains {scales.min()}, expected positive values")
        return cls(
            embedding_sizes=state["widths"],
            category_counts=state["counts"],
            knots=state["knots"],
            numeric_names=numeric_names,
            scaler=NumericScaler(centers, scales),
            numeric_embedding_size=state["curve_width"],
        )
