"""Several features, such as a store and a weekday, crossed into one categorical feature."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np
import pandas as pd

from fastembed_rf.common.jit import compile_kernel
from fastembed_rf.common.lookup import stack_columns
from fastembed_rf.common.sampling import sample_row_indices
from fastembed_rf.common.state import State, check_array, check_number, check_sorted, check_state
from fastembed_rf.common.statistics import ForwardStep, compress_rows, select_forward_terms
from fastembed_rf.crossfit.scorer import ValidationScorer
from fastembed_rf.crossfit.target_encoding import compute_out_of_fold_means
from fastembed_rf.data.columns import make_unique_name
from fastembed_rf.data.dataset import FeatureOptions, TrainingData
from fastembed_rf.data.date_parts import WEEKLY_PARTS, YEARLY_PARTS
from fastembed_rf.data.schema import ColumnFeature, FeatureTransformer
from fastembed_rf.data.source import ColumnSource
from fastembed_rf.features.categorical import CategoricalFeature
from fastembed_rf.features.cross_kernels import hash_rows
from fastembed_rf.features.cross_search import select_wide_crosses

MAX_PAIR_COUNT = 16  # Each one adds training time.
MAX_PARENT_COUNT = 10  # The number of candidates grows with its square.
MIN_PARENT_CARDINALITY = 60  # The networks and the forest learn smaller features' interactions.
MIN_SEARCH_ROW_COUNT = 100  # With fewer, the gains are noise.
MAX_SEARCH_ROW_COUNT = 60_000  # More rows detect weaker interactions, and slow the search.
MIN_CARDINALITY_RATIO = 1.02  # To the larger parent's. Below it, the cross duplicates that parent.
MAX_CODES_PER_ROW = 0.9  # Above it, almost every row has its own code.
MIN_GAIN_VARIANCES = 2  # A random term lowers the squared error by one residual variance.
RIDGE_SQUARED_NORM = 1e-6  # Keeps duplicate terms solvable. A larger one would bias the gains.
CROSS_EMBEDDING_SIZE = 2  # A cross has few rows per code, and only corrects its parents.
MAX_BINARY_SEARCH_ROW_COUNT = 256  # Above it, pandas' hash table repays its call overhead.
MAX_SALT = 2**53  # Any JSON parser reads it exactly.


def combine_codes(left_codes: np.ndarray, right_codes: np.ndarray) -> np.ndarray:
    """Return one int64 key for each pair of int32 codes."""
    return left_codes.astype(np.int64) << 32 | right_codes


@dataclass(frozen=True, eq=False)
class CodePairIndex:
    """The pairs of codes that occur in training. `keys` are sorted, and keys[i] has code i + 1."""

    keys: np.ndarray

    @property
    def cardinality(self) -> int:
        return len(self.keys) + 1

    def encode_pairs(self, left_codes: np.ndarray, right_codes: np.ndarray) -> np.ndarray:
        """Return each pair's code, which is 0 for an unseen pair."""
        if len(left_codes) <= MAX_BINARY_SEARCH_ROW_COUNT:
            return _search_keys(self.keys, left_codes, right_codes)
        indices = self._hash_index.get_indexer(combine_codes(left_codes, right_codes))
        return (indices + 1).astype(np.int32)

    @cached_property
    def _hash_index(self) -> pd.Index:
        return pd.Index(self.keys)

    @classmethod
    def load_keys(cls, keys: np.ndarray, key: str) -> Self:
        """Check the saved `keys`, which errors refer to as `key`."""
        check_array(keys, key, (None,), np.int64)
        check_sorted(keys, key, strict=True)
        return cls(keys)


@compile_kernel
def _search_keys(keys: np.ndarray, left_codes: np.ndarray, right_codes: np.ndarray) -> np.ndarray:
    codes = np.empty(len(left_codes), np.int32)
    for row in range(len(left_codes)):
        key = np.int64(left_codes[row]) << 32 | right_codes[row]
        low = 0
        high = len(keys)
        while low < high:
            middle = (low + high) // 2
            if keys[middle] <= key:
                low = middle + 1
            else:
                high = middle
        codes[row] = low if low and keys[low - 1] == key else 0
    return codes


@dataclass(frozen=True, eq=False)
class FeatureCross(FeatureTransformer):
    """A categorical feature with a code for each combination of its parents' values in training.

    With `salt`, the index holds the combinations' hashes, since a combination of many columns is
    most of a training row. Without it, the index holds the codes of two categorical parents.
    """

    type_name = "pair"  # Released files use this name.
    fit_stage = "after_selection"

    name: str
    parents: tuple[ColumnFeature, ...]
    index: CodePairIndex
    salt: int | None = None

    @classmethod
    def fit_features(cls, data: TrainingData, options: FeatureOptions) -> TrainingData:
        # In a forecast, a cross with the month would learn a month of one year, which does not
        # recur. The finer parts are always left to `EntityHistory`, which may drop them.
        excluded_parts = WEEKLY_PARTS if options.time_col is None else YEARLY_PARTS
        features = {
            feature.name: feature
            for feature in data.schema.get_features(ColumnFeature)
            if feature.part not in excluded_parts
        }
        categorical_names = [name for name in features if name in data.schema.cardinalities]
        for pair in _select_pairs(data, categorical_names):
            data = cls._add_cross(data, [features[name] for name in pair], None)
        salt = int(np.random.default_rng([data.seed, 3]).integers(MAX_SALT))
        is_forecast = options.time_col is not None
        for names in select_wide_crosses(data, list(features.values()), is_forecast):
            data = cls._add_cross(data, [features[name] for name in names], salt)
        return data

    @classmethod
    def _add_cross(
        cls, data: TrainingData, parents: Sequence[ColumnFeature], salt: int | None
    ) -> TrainingData:
        key_halves = _compute_key_halves(parents, data.table.arrays, salt)
        keys, row_counts = np.unique(combine_codes(*key_halves), return_counts=True)
        # The hash of a single row would reveal that row, and its obfuscated mean is mostly noise.
        index = CodePairIndex(keys if salt is None else keys[row_counts > 1])
        name = make_unique_name(" & ".join(parent.name for parent in parents), data.table.arrays)
        cross = cls(name, tuple(parents), index, salt)
        return data.add_feature(cross, index.encode_pairs(*key_halves))

    @property
    def columns(self) -> tuple[Hashable, ...]:
        return tuple(parent.column for parent in self.parents)

    @property
    def cardinality(self) -> int:
        return self.index.cardinality

    def compute_embedding_size(self, emb_szs: Mapping[Hashable, int]) -> int:
        return CROSS_EMBEDDING_SIZE

    def transform_columns(self, source: ColumnSource) -> np.ndarray:
        return self.encode_codes(source.features)

    def encode_codes(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return each row's code, given the parents' `arrays` by name."""
        return self.index.encode_pairs(*_compute_key_halves(self.parents, arrays, self.salt))

    def export_state(self) -> State:
        return {
            "name": self.name,
            "keys": self.index.keys,
            "parents": [parent.name for parent in self.parents],
            "salt": self.salt,
        }

    @classmethod
    def load_state(cls, state: State, loaded_features: Mapping[str, FeatureTransformer]) -> Self:
        key = f"features[{state['name']!r}]"
        names = state["parents"]
        salt = state["salt"]
        check_state(isinstance(names, list), f"{key}.parents", "a list of names")
        check_number(len(names), f"the length of {key}.parents", 2, 2 if salt is None else np.inf)
        if salt is not None:
            check_state(type(salt) is int, f"{key}.salt", "an integer")
            check_number(salt, f"{key}.salt", 0, MAX_SALT)
        parents: list[ColumnFeature] = []
        for name in names:
            parent = loaded_features.get(name)
            if salt is None or not isinstance(parent, ColumnFeature):
                parent = CategoricalFeature.get_loaded(loaded_features, name, f"{key}.parents")
            parents.append(parent)
        index = CodePairIndex.load_keys(state["keys"], f"{key}.keys")
        return cls(state["name"], tuple(parents), index, salt)


def _compute_key_halves(
    parents: Sequence[ColumnFeature], arrays: Mapping[str, np.ndarray], salt: int | None
) -> Sequence[np.ndarray]:
    """Return the two int32 arrays that identify each row's combination of `parents`."""
    columns = [arrays[parent.name] for parent in parents]
    if salt is None:
        return columns
    return hash_rows(stack_columns(columns, len(columns[0])), salt)


def _select_pairs(data: TrainingData, names: list[str]) -> list[tuple[str, str]]:
    """Greedily select the pairs whose target means explain the single features' residuals."""
    cardinalities = data.schema.cardinalities
    if (
        len(names) < 2
        or max(cardinalities[name] for name in names) < MIN_PARENT_CARDINALITY
        or data.table.row_count < MIN_SEARCH_ROW_COUNT
        or data.folds.is_validation.all()
    ):
        return []
    row_indices = np.flatnonzero(~data.folds.is_validation)
    row_indices = row_indices[sample_row_indices(len(row_indices), MAX_SEARCH_ROW_COUNT)]
    table = data.table.take_rows(row_indices)
    target = data.target.take_rows(row_indices)
    fold_indices = data.folds.fold_indices[row_indices]
    encoded_target = target.encode_values()

    def compute_means(codes: np.ndarray) -> np.ndarray:
        return compute_out_of_fold_means(codes, fold_indices, encoded_target, target.weights)

    scorer = ValidationScorer(encoded_target, target.weights)
    parent_means = data.map_columns(lambda name: compute_means(table[name]), names)
    ranking = sorted(names, key=lambda name: -scorer.compute_agreement(parent_means[name]))
    parent_names = ranking[:MAX_PARENT_COUNT]

    def compute_cross_means(pair: tuple[str, str]) -> np.ndarray | None:
        cardinality = max(cardinalities[name] for name in pair)
        if cardinality < MIN_PARENT_CARDINALITY:
            return None
        codes, keys = pd.factorize(combine_codes(table[pair[0]], table[pair[1]]))
        if MIN_CARDINALITY_RATIO * cardinality < len(keys) < MAX_CODES_PER_ROW * table.row_count:
            return compute_means(codes + 1)
        return None

    results = data.map_columns(compute_cross_means, combinations(parent_names, 2))
    cross_means = {pair: means for pair, means in results.items() if means is not None}
    if not cross_means:
        return []
    pairs = list(cross_means)
    base_terms = [parent_means[name] for name in parent_names]
    indices = _select_terms(base_terms, list(cross_means.values()), encoded_target, target.weights)
    return [pairs[index] for index in indices]


def _select_terms(
    base_terms: list[np.ndarray],
    candidate_terms: list[np.ndarray],
    y_true: np.ndarray,
    weights: np.ndarray,
) -> list[int]:
    """Return the indices of the candidates that improve a regression with a positive coefficient.

    Each term has the shape of `y_true`, and one coefficient for all of its columns.
    """
    terms = np.array([*base_terms, *candidate_terms, y_true])
    terms *= np.sqrt(weights / weights.mean())[:, None]
    matrix = compress_rows(terms.reshape(len(terms), -1).T, ridge=RIDGE_SQUARED_NORM)

    def select_next_term(step: ForwardStep) -> int | None:
        gains = step.residual_products.clip(0) ** 2 / (step.squared_norms + RIDGE_SQUARED_NORM)
        residual_variance = step.residual_sum_of_squares / y_true.size
        if gains.max() <= MIN_GAIN_VARIANCES * residual_variance:
            return None
        # Of candidates that differ only by rounding, such as an id and its name, take the first.
        return int((gains >= (1 - 1e-9) * gains.max()).argmax())

    base_count = len(base_terms)
    last_step = select_forward_terms(
        matrix[:, :base_count],
        matrix[:, base_count:-1],
        matrix[:, -1],
        select_next_term,
        MAX_PAIR_COUNT,
    )
    return last_step.selected_indices
