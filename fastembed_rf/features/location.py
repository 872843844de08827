"""A latitude and a longitude, scored by their cells in grids of many sizes and angles."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from fastembed_rf.common.errors import InputError, Parameter
from fastembed_rf.common.jit import compile_kernel
from fastembed_rf.common.messages import format_items
from fastembed_rf.common.sampling import sample_row_indices
from fastembed_rf.common.state import State, check_array, check_number
from fastembed_rf.crossfit.target_encoding import compute_weighted_sums, quantize_sums
from fastembed_rf.data.columns import make_unique_name
from fastembed_rf.data.dataset import FeatureOptions, TrainingData
from fastembed_rf.data.formats import NumberFormat
from fastembed_rf.data.schema import MIN_PLAINTEXT_ROW_COUNT, FeatureTransformer
from fastembed_rf.data.source import ColumnSource
from fastembed_rf.features.tokens.hashing import combine_hash, compute_token_hash
from fastembed_rf.features.tokens.ridge import CrossFittedModel, cross_fit_model
from fastembed_rf.features.tokens.tfidf import TfidfLinearModel, TokenSets

MAX_LATITUDE_DEGREES = 90
MAX_LONGITUDE_DEGREES = 360
MIN_POINT_COUNT = 10  # Fewer distinct points are learned as well from the two numbers.
MIN_VALID_FRACTION = 0.9  # The other points may be placeholders, such as -999 for "unknown".
MAX_GRID_COUNT = 96  # More grids give smoother scores, and a larger file.
MIN_GRID_COUNT = 12  # Fewer would leave the cell boundaries visible in the scores.
MAX_TOKEN_COUNT = 2**24  # Over all rows. It bounds memory, so a large table gets fewer grids.
MIN_CELL_SIDE_DEGREES = 2e-4  # About 20 metres. A smaller cell could identify one building.
MAX_SAMPLE_POINT_COUNT = 20_000  # More refine the distance between neighbours, and cost time.
GOLDEN_ANGLE_RADIANS = 2.4  # Rotations by its multiples never repeat.

AXIS_WORDS = {
    "latitude": {"lat", "latitude", "latitud", "latitudine"},
    "longitude": {"lon", "lng", "long", "longitude", "longitud", "longitudine"},
}
NAME_WORD_PATTERN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")

type ColumnPair = tuple[Hashable, Hashable]


@dataclass(frozen=True, eq=False)
class LocationFeature(FeatureTransformer):
    """A linear model's predictions of the encoded target from the cells that contain a point."""

    type_name = "place"
    fit_stage = "after_selection"
    reading_names = ("latitude", "longitude")
    uses_numeric_range = True

    name: str
    latitude_column: Hashable
    longitude_column: Hashable
    grids: np.ndarray  # (grid_count, 2, 3): affine maps from degrees to units of a cell
    model: TfidfLinearModel

    @classmethod
    def check_options(cls, source: ColumnSource, options: FeatureOptions) -> None:
        for axis in cls.reading_names:
            for column in options.select_columns(axis):
                if not isinstance(options.base_schema.formats.get(column), NumberFormat):
                    raise ValueError(
                        f"Column {column!r} must hold numbers to be a {axis}. Convert it first."
                    )
        latitude_columns = options.select_columns("latitude")
        longitude_columns = options.select_columns("longitude")
        if len(latitude_columns) != len(longitude_columns):
            raise InputError(
                Parameter("readings"),
                f" names {format_items(latitude_columns + longitude_columns)} as coordinates, "
                "but each latitude needs one longitude. Name both columns of each location.",
            )
        for columns in zip(latitude_columns, longitude_columns):
            if not _has_coordinates(source, columns):
                raise InputError(
                    f"Columns {format_items(columns)} cannot be read as a location. That needs "
                    f"degrees, and {MIN_POINT_COUNT} different points. Convert them, or drop "
                    "them from ",
                    Parameter("readings"),
                    ".",
                )

    @classmethod
    def fit_features(cls, data: TrainingData, options: FeatureOptions) -> TrainingData:
        """Add each location whose cells predict the target, or that the user requests."""
        for latitude_column, longitude_column in find_location_columns(data.source, options):
            latitudes = data.source.get_numbers(latitude_column)
            longitudes = data.source.get_numbers(longitude_column)
            grids = _build_grids(latitudes, longitudes)
            token_sets = _tokenize_points(latitudes, longitudes, grids)
            model, scores, is_significant = _fit_cell_model(token_sets, data)
            if is_significant or latitude_column in options.readings:
                name = f"{latitude_column} & {longitude_column} (location)"
                name = make_unique_name(name, data.table.arrays)
                feature = cls(name, latitude_column, longitude_column, grids, model)
                data = data.add_feature(feature, scores)
        return data

    @property
    def columns(self) -> ColumnPair:
        return self.latitude_column, self.longitude_column

    @property
    def output_width(self) -> int:
        return self.model.output_width

    def get_readings(self) -> list[tuple[Hashable, str]]:
        return list(zip(self.columns, self.reading_names))

    def transform_columns(self, source: ColumnSource) -> np.ndarray:
        latitudes = source.get_numbers(self.latitude_column)
        longitudes = source.get_numbers(self.longitude_column)
        return self.model.predict_scores(_tokenize_points(latitudes, longitudes, self.grids))

    def export_state(self) -> State:
        return {
            "name": self.name,
            "columns": list(self.columns),
            "grids": self.grids,
            "lexicon": self.model.export_state(),
        }

    @classmethod
    def load_state(cls, state: State, loaded_features: Mapping[str, FeatureTransformer]) -> Self:
        key = f"features[{state['name']!r}]"
        latitude_column, longitude_column = state["columns"]
        check_array(state["grids"], f"{key}.grids", (None, 2, 3), np.float64)
        check_number(len(state["grids"]), f"len({key}.grids)", 1)
        model = TfidfLinearModel.load_state(state["lexicon"], f"{key}.lexicon")
        return cls(state["name"], latitude_column, longitude_column, state["grids"], model)


def find_location_columns(source: ColumnSource, options: FeatureOptions) -> list[ColumnPair]:
    """Return the requested (latitude, longitude) columns, then those recognised by name."""
    requested_pairs = zip(options.select_columns("latitude"), options.select_columns("longitude"))
    numeric_columns = [
        column
        for column, column_format in options.base_schema.formats.items()
        if isinstance(column_format, NumberFormat) and column not in options.readings
    ]
    named_pairs = _match_axis_names(numeric_columns)
    return [*requested_pairs, *(pair for pair in named_pairs if _has_coordinates(source, pair))]


def _match_axis_names(columns: list[Hashable]) -> list[ColumnPair]:
    """Pair the columns whose names differ only in the axis, as "pickup_lat" and "PickupLng" do."""
    columns_by_stem: dict[tuple[str, ...], dict[str, Hashable]] = {}
    for column in columns:
        words = [word.lower() for word in NAME_WORD_PATTERN.findall(str(column))]
        for axis, axis_words in AXIS_WORDS.items():
            if axis_words.intersection(words):
                stem = tuple(word for word in words if word not in axis_words)
                columns_by_stem.setdefault(stem, {})[axis] = column
    return [
        (by_axis["latitude"], by_axis["longitude"])
        for by_axis in columns_by_stem.values()
        if len(by_axis) == 2
    ]


def _is_in_range(latitudes: np.ndarray, longitudes: np.ndarray) -> np.ndarray:
    has_latitude = np.abs(latitudes) <= MAX_LATITUDE_DEGREES
    return has_latitude & (np.abs(longitudes) <= MAX_LONGITUDE_DEGREES)


def _has_coordinates(source: ColumnSource, columns: ColumnPair) -> bool:
    latitudes, longitudes = map(source.get_numbers, columns)
    is_valid = _is_in_range(latitudes, longitudes)
    if is_valid.sum() < MIN_VALID_FRACTION * np.isfinite(latitudes + longitudes).sum():
        return False
    points = latitudes + 1j * longitudes
    return len(np.unique(points[is_valid])) >= MIN_POINT_COUNT


def _build_grids(latitudes: np.ndarray, longitudes: np.ndarray) -> np.ndarray:
    """Return grids with cell sides from the distance between neighbours to half the region."""
    from scipy.spatial import KDTree  # Slow to import, and prediction does not need it.

    is_valid = _is_in_range(latitudes, longitudes)
    longitude_scale = max(np.cos(np.radians(np.median(latitudes[is_valid]))), 0.1)
    points = np.c_[latitudes, longitudes * longitude_scale][is_valid]
    sample = np.unique(points[sample_row_indices(len(points), MAX_SAMPLE_POINT_COUNT)], axis=0)
    distances, _ = KDTree(sample).query(sample[sample_row_indices(len(sample), 1000)], k=2)
    sample_fraction = min(1, MAX_SAMPLE_POINT_COUNT / len(points))
    min_side = max(np.median(distances[:, 1]) * sample_fraction**0.5, MIN_CELL_SIDE_DEGREES)
    max_side = np.ptp(np.percentile(sample, [2, 98], axis=0), axis=0).max() / 2
    grid_count = int(np.clip(MAX_TOKEN_COUNT // len(points), MIN_GRID_COUNT, MAX_GRID_COUNT))
    sides = np.geomspace(min_side, max(max_side, min_side), grid_count)
    angles = GOLDEN_ANGLE_RADIANS * np.arange(grid_count)[:, None] + [0, np.pi / 2]
    rotations = np.stack([np.cos(angles), np.sin(angles) * longitude_scale], axis=2)
    translations = np.random.default_rng(0).random((grid_count, 2, 1))
    return np.concatenate([rotations / sides[:, None, None], translations], axis=2)


def _fit_cell_model(token_sets: TokenSets, data: TrainingData) -> CrossFittedModel:
    """Score each row with a model of the other folds, which includes their rows at its point."""
    fold_indices = data.folds.fold_indices
    fold_count = int(fold_indices.max()) + 1
    model = TfidfLinearModel.fit_idf(token_sets, MIN_PLAINTEXT_ROW_COUNT)
    # The rows that share a point and a fold are one sample of the regression.
    sample_indices, keys = pd.factorize(token_sets.set_indices * fold_count + fold_indices)
    matrix = model.build_matrix(token_sets).take_rows(keys // fold_count)
    sums = compute_weighted_sums(
        sample_indices, 0, data.target.encode_values(), data.target.weights
    )
    sums = quantize_sums(sums, np.bincount(sample_indices))
    result = cross_fit_model(model, matrix, sums, sums[:, 0], keys % fold_count)
    return result._replace(scores=result.scores[sample_indices])


def _tokenize_points(latitudes: np.ndarray, longitudes: np.ndarray, grids: np.ndarray) -> TokenSets:
    """Return one token per grid for each distinct point, and none for a point out of range."""
    points = latitudes + 1j * longitudes
    set_indices = np.arange(len(points))
    if len(points) > 1:
        set_indices, points = pd.factorize(points, use_na_sentinel=False)
    offsets = np.zeros(len(points) + 1, np.int64)
    hashes = np.empty(len(points) * len(grids), np.uint32)
    _hash_cells(points.view(float).reshape(-1, 2), grids, offsets, hashes)
    return TokenSets(set_indices, offsets, hashes[: offsets[-1]])


@compile_kernel
def _hash_cells(
    points: np.ndarray, grids: np.ndarray, offsets: np.ndarray, hashes: np.ndarray
) -> None:
    for point in range(len(points)):
        latitude = points[point, 0]
        longitude = points[point, 1]
        is_valid = abs(latitude) <= MAX_LATITUDE_DEGREES and abs(longitude) <= MAX_LONGITUDE_DEGREES
        token_count = len(grids) if is_valid else 0
        offsets[point + 1] = offsets[point] + token_count
        for grid in range(token_count):
            state = grid
            for axis in range(2):
                coordinate = grids[grid, axis, 0] * latitude + grids[grid, axis, 1] * longitude
                cell_index = int(np.floor(coordinate + grids[grid, axis, 2]))
                state = combine_hash(combine_hash(state, axis), cell_index)
            hashes[offsets[point] + grid] = compute_token_hash(state, False)
