"""Finding the series in a table, such as each department of each store."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from fastembed_rf.common.state import State, check_equal, check_state
from fastembed_rf.crossfit.scorer import ValidationScorer
from fastembed_rf.crossfit.target_encoding import compute_out_of_fold_means
from fastembed_rf.data.dataset import TrainingData
from fastembed_rf.data.schema import Table
from fastembed_rf.data.vocabulary import UNKNOWN_CODE
from fastembed_rf.features.categorical import CategoricalFeature
from fastembed_rf.features.crosses import CodePairIndex, combine_codes

MIN_SERIES_PERIOD_COUNT = 6  # Fewer periods cannot estimate a level, and could reveal a row.
MIN_SERIES_ROW_FRACTION = 0.5  # Of the rows, in series with that many periods.
MAX_CELLS_PER_ROW = 6  # Series times periods. More admit sparser series, and cost memory.
MAX_KEY_FEATURE_COUNT = 4  # Each further one costs a pass over the rows for every candidate.
MAX_CANDIDATE_COUNT = 12  # The features that predict the target best. More cost time.
MIN_SPLIT_RATIO = 1.3  # A feature joins a key if it multiplies the distinct rows by this.
MIN_PANEL_ROW_FRACTION = 0.98  # Distinct in their series and time. The rest may be corrections.
MAX_STEP_VARIATION = 0.15  # Between the times of a panel. It covers the lengths of the months.
MIN_SERIES_PER_GROUP = 4  # A smaller group of series would mostly repeat their own terms.
MIN_SERIES_PER_ATTRIBUTE = 16  # The same for a column outside the key, whose groups are uneven.


class SeriesKey(NamedTuple):
    """Categorical features whose combined values identify a series. With none, all rows are one."""

    names: tuple[str, ...] = ()
    indexes: tuple[CodePairIndex, ...] = ()  # Each pairs the codes so far with one more feature's.

    @property
    def cardinality(self) -> int:
        return self.indexes[-1].cardinality if self.indexes else 1

    def encode_rows(self, table: Table) -> np.ndarray:
        """Return each row's series. If the key has features, code 0 is any unknown series."""
        codes = np.zeros(table.row_count, np.int32)
        for name, index in zip(self.names, self.indexes):
            codes = index.encode_pairs(codes, table[name])
        return codes

    def export_state(self) -> State:
        return {"features": self.names, "keys": [index.keys for index in self.indexes]}

    @classmethod
    def load_state(cls, state: State, cardinalities: Mapping[str, int], key: str) -> Self:
        names = tuple(state["features"])
        check_state(cardinalities.keys() >= set(names), f"{key}.features", "categorical features")
        check_equal(len(state["keys"]), f"len({key}.keys)", len(names))
        indexes = [CodePairIndex.load_keys(keys, f"{key}.keys") for keys in state["keys"]]
        return cls(names, tuple(indexes))


class SeriesLayout(NamedTuple):
    keys: list[SeriesKey]  # for all rows, then for groups of series, and last for the series
    is_panel: bool  # whether a series has one row at a time, rather than many transactions


def find_series(data: TrainingData, times: np.ndarray, periods: np.ndarray) -> SeriesLayout:
    """Build the series' key from the features that distinguish the rows that share a time.

    If the rows are transactions with their own times, it is the most predictive feature.
    """
    names = _rank_features(data)[:MAX_CANDIDATE_COUNT]
    key = SeriesKey()
    row_codes = pd.factorize(times, use_na_sentinel=False)[0]
    while len(key.names) < MAX_KEY_FEATURE_COUNT:
        min_count = MIN_SPLIT_RATIO * (row_codes.max() + 1)
        if min_count > len(times):
            break
        splits = {name: _combine_and_factorize(row_codes, data.table[name]) for name in names}
        counts = {name: codes.max() + 1 for name, codes in splits.items()}
        ranking = sorted(names, key=lambda name: -counts[name])
        keys = (
            _fit_key(data, [*key.names, name], periods)
            for name in ranking
            if counts[name] >= min_count
        )
        longer_key = next(filter(None, keys), None)
        if longer_key is None:
            break
        key = longer_key
        row_codes = splits[key.names[-1]]

    steps = np.diff(np.unique(times[periods >= 0]))
    is_regular = np.isclose(steps, np.median(steps), rtol=MAX_STEP_VARIATION).mean() > 0.5
    is_panel = bool(is_regular and row_codes.max() + 1 >= MIN_PANEL_ROW_FRACTION * len(times))
    if not (key.names or is_panel):
        key = next(filter(None, (_fit_key(data, [name], periods) for name in names)), key)
    if not key.names:
        return SeriesLayout([key], is_panel)
    return SeriesLayout([SeriesKey(), *_fit_group_keys(data, key, names, periods), key], is_panel)


def _fit_group_keys(
    data: TrainingData, key: SeriesKey, names: Sequence[str], periods: np.ndarray
) -> list[SeriesKey]:
    """Return a key for each of the series' features, and for their first attribute in `names`."""
    codes = key.encode_rows(data.table)
    max_cardinality = key.cardinality / MIN_SERIES_PER_GROUP
    group_names = [name for name in names if 2 < data.schema.cardinalities[name] <= max_cardinality]
    attribute_names = [
        name
        for name in group_names
        if name not in key.names
        and data.schema.cardinalities[name] <= key.cardinality / MIN_SERIES_PER_ATTRIBUTE
        and is_constant_by_series(data.table[name], codes)
    ]
    group_names = [*(name for name in group_names if name in key.names), *attribute_names[:1]]
    return [*filter(None, (_fit_key(data, [name], periods) for name in group_names))]


def is_constant_by_series(values: np.ndarray, codes: np.ndarray) -> bool:
    """Return whether nearly every row has the same one of `values` as its series' last row."""
    last_values = np.empty(codes.max() + 1, values.dtype)
    last_values[codes] = values
    return bool(np.mean((last_values[codes] == values) | (codes == UNKNOWN_CODE)) > 0.99)


def _combine_and_factorize(left_codes: np.ndarray, right_codes: np.ndarray) -> np.ndarray:
    return pd.factorize(left_codes * np.int64(right_codes.max() + 1) + right_codes)[0]


def _rank_features(data: TrainingData) -> list[str]:
    """Return the categorical columns' features, the most predictive first."""
    encoded_target = data.target.encode_values()
    weights = data.target.weights
    scorer = ValidationScorer(encoded_target, weights)

    def compute_error(name: str) -> float:
        folds = data.folds.fold_indices
        means = compute_out_of_fold_means(data.table[name], folds, encoded_target, weights)
        return scorer.compute_squared_error(means)

    features = data.schema.get_features(CategoricalFeature)
    return sorted((feature.name for feature in features if not feature.part), key=compute_error)


def _fit_key(data: TrainingData, names: Sequence[str], periods: np.ndarray) -> SeriesKey | None:
    """Return the key of the series that have enough periods, or None if they are too sparse."""
    is_usable = periods >= 0
    codes = np.zeros(len(periods), np.int64)
    for name in names:
        is_usable &= data.table[name] != UNKNOWN_CODE
        codes = _combine_and_factorize(codes, data.table[name])

    def count_distinct_values(values: np.ndarray) -> np.ndarray:
        stride = values.max() + 1
        pairs = pd.unique(codes[is_usable] * stride + values[is_usable])
        return np.bincount(pairs // stride, minlength=codes.max() + 1)

    # A series within one of the user's groups must be unseen, as a new group's will be.
    is_series = count_distinct_values(periods) >= MIN_SERIES_PERIOD_COUNT
    is_series &= count_distinct_values(data.folds.group_ids) > 1
    is_usable &= is_series[codes]
    cell_count = is_series.sum() * (periods.max() + 1)
    if is_usable.mean() < MIN_SERIES_ROW_FRACTION or cell_count > MAX_CELLS_PER_ROW * len(periods):
        return None
    indexes = []
    key_codes = np.zeros(is_usable.sum(), np.int32)
    for name in names:
        positions, keys = pd.factorize(combine_codes(key_codes, data.table[name][is_usable]), True)
        indexes.append(CodePairIndex(keys))
        key_codes = positions + 1
    return SeriesKey(tuple(names), tuple(indexes))
