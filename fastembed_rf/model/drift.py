"""A histogram of each column in training, and how far new rows differ from it."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from fastembed_rf.common.sampling import sample_row_indices
from fastembed_rf.common.state import State, check_array, check_number, check_sorted
from fastembed_rf.data.schema import Schema, Table
from fastembed_rf.data.source import ColumnSource
from fastembed_rf.features.embedding import Embedding
from fastembed_rf.model.novelty import find_missing_values

BIN_EDGE_LEVELS = np.linspace(0, 1, 11)  # Deciles, for which the usual limits of the PSI hold.
MAX_SAMPLE_ROW_COUNT = 50_000  # More training rows refine the histograms, and cost fit time.
# Categories share a bin until it has this fraction of the rows. Smaller bins find finer shifts, and
# add noise.
CATEGORY_BIN_FRACTION = 0.04
# Rarer categories share the bin of the unseen ones, since a new sample has other rare categories.
MIN_BINNED_ROW_COUNT = 10
PRIOR_ROW_COUNT = 0.5  # For a bin without rows, whose logarithm would be infinite.


class Histogram(NamedTuple):
    edges: np.ndarray  # Each bin includes its upper edge.
    counts: np.ndarray  # by bin, then above the last edge, then of the missing values

    def count_values(self, values: np.ndarray) -> np.ndarray:
        missing_index = len(self.edges) + 1
        indices = np.where(np.isnan(values), missing_index, self.edges.searchsorted(values))
        return np.bincount(indices, minlength=missing_index + 1)

    def export_state(self) -> State:
        return {"edges": self.edges, "counts": self.counts}

    @classmethod
    def load_state(cls, state: State, key: str) -> Self:
        check_sorted(state["edges"], f"{key}.edges")
        check_array(state["counts"], f"{key}.counts", (len(state["edges"]) + 2,), np.integer)
        check_number(state["counts"].min(), f"the minimum of {key}.counts", 0)
        return cls(state["edges"], state["counts"])


def fit_histograms(
    schema: Schema, embeddings: Mapping[Hashable, Embedding], source: ColumnSource, table: Table
) -> dict[Hashable, Histogram]:
    """Return a histogram of each used column. `embeddings` are by column."""
    histograms = {}
    row_indices = sample_row_indices(table.row_count, MAX_SAMPLE_ROW_COUNT)
    for column in schema.used_columns:
        values = _read_values(schema, embeddings, source, table, column)[row_indices]
        edges = values[~np.isnan(values)]
        is_binned = column in embeddings and not schema.has_numeric_range(column)
        if len(edges) and not is_binned:
            edges = np.quantile(edges, BIN_EDGE_LEVELS, method="lower")
            edges = np.r_[np.nextafter(edges[0], -np.inf), edges[1:]]
        edges = np.unique(np.r_[edges, [0] if is_binned else []])
        histograms[column] = Histogram(edges, Histogram(edges, edges).count_values(values))
    return histograms


def compare_with_histograms(
    schema: Schema,
    embeddings: Mapping[Hashable, Embedding],
    histograms: Mapping[Hashable, Histogram],
    frame: pd.DataFrame,
) -> pd.DataFrame:
    """Return the `psi`, `missing_change` and `unseen_fraction` of each column of `histograms`."""
    source = schema.build_source(frame)
    unseen_masks = schema.find_unseen_categories(source)
    table = Table(source.features, source.row_count)
    rows = []
    for column, histogram in histograms.items():
        values = _read_values(schema, embeddings, source, table, column)
        counts = histogram.count_values(values)
        is_unseen = unseen_masks.get(column, False) & ~np.isnan(values)
        rows.append(
            {
                "psi": _compute_psi(histogram.counts, counts),
                "missing_change": counts[-1] / len(values)
                - histogram.counts[-1] / histogram.counts.sum(),
                "unseen_fraction": 0.0 if schema.has_numeric_range(column) else is_unseen.mean(),
            }
        )
    return pd.DataFrame(rows, pd.Index(histograms, tupleize_cols=False, name="column"))


def _compute_psi(expected_counts: np.ndarray, actual_counts: np.ndarray) -> float:
    """Return the population stability index."""
    expected, actual = (counts / counts.sum() for counts in (expected_counts, actual_counts))
    floor = PRIOR_ROW_COUNT / min(expected_counts.sum(), actual_counts.sum())
    return float((actual - expected) @ np.log(actual.clip(floor) / expected.clip(floor)))


def _read_values(
    schema: Schema,
    embeddings: Mapping[Hashable, Embedding],
    source: ColumnSource,
    table: Table,
    column: Hashable,
) -> np.ndarray:
    """Return the column's numbers, its categories' bins, or else the feature of its text."""
    if schema.has_numeric_range(column):
        return source.get_numbers(column)
    features = [feature for feature in schema.features if column in feature.columns]
    if column in embeddings:
        name = next(feature.name for feature in features if feature.get_vocabulary())
        values = _assign_category_bins(embeddings[column].counts)[table[name]]
    else:
        values = table[features[0].array_names[0]]
    return np.where(find_missing_values(schema, source, column), np.nan, values)


def _assign_category_bins(row_counts: np.ndarray) -> np.ndarray:
    """Return each code's bin. Bin 0 has the rare and the unseen categories."""
    order = np.argsort(-row_counts, kind="stable")
    starts = (row_counts[order].cumsum() - row_counts[order]) / row_counts.sum()
    bins = np.empty(len(order))
    bins[order] = 1 + starts // CATEGORY_BIN_FRACTION
    return np.where(row_counts < MIN_BINNED_ROW_COUNT, 0, bins)
