"""A schema is fitted once, and transforms any later frame into a table of codes and floats."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, Self, cast

import numpy as np
import pandas as pd

from fastembed_rf.common.lookup import MAX_CARDINALITY
from fastembed_rf.common.parallel import map_columns
from fastembed_rf.common.state import State, check_number, check_state
from fastembed_rf.data.anomalies import (
    MIN_ANOMALY_ROW_COUNT,
    AnomalyCounts,
    AnomalyKind,
    warn_of_anomalies,
)
from fastembed_rf.data.columns import require_columns
from fastembed_rf.data.formats import (
    ColumnFormat,
    DateFormat,
    NumberFormat,
    TimeFormat,
    export_formats,
    load_formats,
)
from fastembed_rf.data.frames import Record, has_column_names, to_frame, to_record
from fastembed_rf.data.source import ColumnSource, build_column_source
from fastembed_rf.data.vocabulary import Vocabulary

if TYPE_CHECKING:
    from fastembed_rf.data.dataset import FeatureOptions, TrainingData

# A category with fewer rows may identify one person, so a model file holds only its hash.
MIN_PLAINTEXT_ROW_COUNT = 3
# Up to this, one call for many features saves call overhead. Above it, stacking them costs more.
MAX_BATCHED_ROW_COUNT = 1000

type FitStage = Literal["before_selection", "after_selection"]


class FeatureBatch(Protocol):
    """Several features of width 1 that depend on no other feature, transformed in one call."""

    def __init__(self, features: Sequence[Any]) -> None: ...

    def transform_columns(self, source: ColumnSource) -> Mapping[str, np.ndarray]:
        """Return each feature's values by its name."""


class FeatureTransformer(ABC):
    """A fitted feature, which transforms input columns into codes or numbers.

    A feature follows those that it depends on in its schema. All members that are not abstract
    have defaults that suit one numeric output.
    """

    type_name: ClassVar[str]  # the key in `FEATURES` and in a model file
    fit_stage: ClassVar[FitStage | None] = None  # None if column type inference creates it
    reading_names: ClassVar[tuple[str, ...]] = ()  # the values of `readings` that request it
    batch_type: ClassVar[type[FeatureBatch] | None] = None
    uses_numeric_range: ClassVar[bool] = False  # whether its columns' values can be out of range

    name: str  # unique in its schema

    @classmethod  # noqa: B027
    def check_options(cls, source: ColumnSource, options: "FeatureOptions") -> None:
        """Raise a `ValueError` if `options` request this feature for an unsuitable column."""

    @classmethod
    def fit_features(cls, data: "TrainingData", options: "FeatureOptions") -> "TrainingData":
        """Add zero or more features of this type, and drop those that they replace.

        Values that are learned from the target must be out-of-fold in the returned table.
        """
        return data

    @property
    @abstractmethod
    def columns(self) -> tuple[Hashable, ...]:
        """The input columns that the feature is computed from."""

    @abstractmethod
    def transform_columns(self, source: ColumnSource) -> np.ndarray:
        """Return int32 codes or finite float32, as (row_count,) or (row_count, output_width).

        No row may depend on another. `source.features` has the arrays of earlier features.
        """

    @abstractmethod
    def export_state(self) -> State:
        """Return the feature as dicts, lists and arrays."""

    @classmethod
    @abstractmethod
    def load_state(cls, state: State, loaded_features: Mapping[str, "FeatureTransformer"]) -> Self:
        """Check and load the result of `export_state`, given the earlier features by name."""

    @property
    def output_width(self) -> int:
        return 1

    @property
    def array_names(self) -> list[str]:
        """The names of the feature's arrays in a `Table`."""
        if self.output_width == 1:
            return [self.name]
        return [f"{self.name} {index + 1}" for index in range(self.output_width)]

    @property
    def cardinality(self) -> int | None:
        """The number of codes, including `UNKNOWN_CODE`; None for a numeric output."""
        return None

    @property
    def entity_name(self) -> str | None:
        """The categorical feature whose unseen categories make this feature's output zero."""
        return None

    @property
    def replaces_category(self) -> bool:
        """Whether it substitutes for the dropped categorical feature of its first column."""
        return False

    @property
    def anomaly_priority(self) -> int:
        """Each column's feature of highest priority counts its anomalies; at 0, it never does."""
        return 0

    def count_anomalies(self, source: ColumnSource) -> Mapping[AnomalyKind, int]:
        """Count the rows whose first column is unlike the training data."""
        return {}

    def find_unseen_rows(self, table: "Table") -> np.ndarray | None:
        """Return a mask of the rows whose value it has no information on, if it can tell."""
        return None

    def get_readings(self) -> list[tuple[Hashable, str]]:
        """Return the (column, reading) pairs that `column_kinds_` lists for this feature."""
        return []

    def get_vocabulary(self) -> Vocabulary | None:
        """Return the categories of its codes, if they are values of one input column."""
        return None

    def compute_embedding_size(self, emb_szs: Mapping[Hashable, int]) -> int:
        """Return the networks' embedding size. A feature with a `cardinality` must define this."""
        raise NotImplementedError

    def hash_rare_categories(self, row_counts: Mapping[str, np.ndarray]) -> Self:
        """Return the feature to save, given each categorical feature's rows per code."""
        return self

    def split_contributions(
        self, table: "Table", terms: np.ndarray
    ) -> list[tuple[Hashable, np.ndarray]]:
        """Divide `terms` (row_count, output_width) among the columns; by default, equally."""
        column_terms = terms.sum(axis=1) / len(self.columns)
        return [(column, column_terms) for column in self.columns]


class ColumnFeature(FeatureTransformer):
    """A feature computed without the target from one column, or a part such as a date's month."""

    column: Hashable
    part: str | None

    @property
    def columns(self) -> tuple[Hashable, ...]:
        return (self.column,)


@dataclass
class Table:
    """Rows as arrays by name: int32 codes for categories, and finite float32 for numbers."""

    arrays: dict[str, np.ndarray]
    row_count: int
    anomaly_counts: AnomalyCounts = field(default_factory=AnomalyCounts)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.arrays[name]

    def set_feature_values(self, feature: FeatureTransformer, values: np.ndarray) -> None:
        if values.ndim == 1:
            self.arrays[feature.name] = values
        else:
            self.arrays.update(zip(feature.array_names, values.T.copy()))

    def take_rows(self, row_indices: np.ndarray | slice) -> "Table":
        if isinstance(row_indices, slice):
            row_count = len(range(self.row_count)[row_indices])
        else:
            row_count = len(row_indices)
        return Table({name: array[row_indices] for name, array in self.arrays.items()}, row_count)


@dataclass(frozen=True)
class Schema:
    """The columns that a model was fitted on, and the features that it computes from them."""

    columns: list[Hashable]
    features: list[FeatureTransformer]
    formats: dict[Hashable, ColumnFormat] = field(default_factory=dict)  # none for categories
    has_column_names: bool = True  # False if fitted on an array, whose columns match by index
    auxiliary_names: tuple[str, ...] = ()  # numeric arrays that no member reads

    @cached_property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @cached_property
    def features_by_array(self) -> dict[str, FeatureTransformer]:
        """The feature that computes each array of a `Table`."""
        return {name: feature for feature in self.features for name in feature.array_names}

    @cached_property
    def numeric_names(self) -> list[str]:
        """The names of the arrays of numbers that the members read."""
        excluded_names = {*self.cardinalities, *self.auxiliary_names}
        return [name for name in self.features_by_array if name not in excluded_names]

    @cached_property
    def cardinalities(self) -> dict[str, int]:
        """The number of codes of each array that holds codes."""
        return {
            feature.name: feature.cardinality
            for feature in self.features
            if feature.cardinality is not None
        }

    @cached_property
    def vocabularies(self) -> dict[str, Vocabulary]:
        by_name = {feature.name: feature.get_vocabulary() for feature in self.features}
        return {name: vocabulary for name, vocabulary in by_name.items() if vocabulary is not None}

    @cached_property
    def used_columns(self) -> list[Hashable]:
        """The columns that some feature is computed from."""
        used_columns = {column for feature in self.features for column in feature.columns}
        return [column for column in self.columns if column in used_columns]

    @property
    def integer_categories(self) -> dict[str, str]:
        """For each categorical feature that also has a numeric representation, that one's name.

        A column with `has_text_categories` is excluded: its number cannot replace its category.
        """
        numeric_names = {}
        categorical_keys = {}
        for feature in self.get_features(ColumnFeature):
            column_format = self.formats.get(feature.column)
            if feature.cardinality is not None:
                categorical_keys[feature.name] = (feature.column, feature.part)
            elif not (
                isinstance(column_format, NumberFormat) and column_format.has_text_categories
            ):
                numeric_names[feature.column, feature.part] = feature.name
        return {
            name: numeric_names[key]
            for name, key in categorical_keys.items()
            if key in numeric_names
        }

    def get_features[Feature](self, feature_type: Callable[..., Feature]) -> list[Feature]:
        """Return the instances of the class `feature_type`."""
        # If the parameter were annotated as a type, mypy would reject an abstract class.
        feature_class = cast("type[Feature]", feature_type)
        return [feature for feature in self.features if isinstance(feature, feature_class)]

    def get_part_names(self, column: Hashable, *parts: str) -> list[str]:
        """Return the names of the features that are among the `parts` of a date `column`."""
        return [
            feature.name
            for feature in self._sort_column_features()
            if feature.column == column and feature.part in parts
        ]

    def _sort_column_features(self) -> list[ColumnFeature]:
        """Return the numeric column features, followed by the categorical ones."""
        features = self.get_features(ColumnFeature)
        return sorted(features, key=lambda feature: feature.cardinality is not None)

    def select_features(self, names: Collection[str]) -> "Schema":
        features = [feature for feature in self.features if feature.name in names]
        return replace(self, features=features)

    def add_auxiliary_feature(self, feature: FeatureTransformer) -> "Schema":
        """Return a schema that computes `feature`. If it is new, no member reads it."""
        if feature.name in self.feature_names:
            return self
        auxiliary_names = (*self.auxiliary_names, *feature.array_names)
        return replace(self, features=[*self.features, feature], auxiliary_names=auxiliary_names)

    def describe_column_kinds(
        self,
        fitted_schema: "Schema | None" = None,
        other_readings: Sequence[tuple[Hashable, str]] = (),
    ) -> dict[Hashable, str]:
        """Describe how each used column is interpreted, such as "date" or "number and category".

        The readings that `fitted_schema` has added follow, as in "category and words".
        """
        kinds: dict[Hashable, list[str]] = {column: [] for column in self.used_columns}
        for feature in self._sort_column_features():
            column_format = self.formats.get(feature.column)
            if isinstance(column_format, DateFormat | TimeFormat):
                kind = "duration" if column_format == TimeFormat(True) else column_format.name
            else:
                kind = "number" if feature.cardinality is None else "category"
            kinds[feature.column].append(kind)
        for fitted_feature in fitted_schema.features if fitted_schema else ():
            for column, reading in fitted_feature.get_readings():
                kinds[column].append(reading)
            if fitted_feature.replaces_category:
                column = fitted_feature.columns[0]
                kinds[column] = [kind for kind in kinds[column] if kind != "category"]
        for column, reading in other_readings:
            kinds[column].append(reading)
        return {column: _join_distinct_words(words) for column, words in kinds.items()}

    def compute_embedding_sizes(self, emb_szs: Mapping[Hashable, int]) -> dict[str, int]:
        """Return each array of codes' embedding size, given the user's sizes by column."""
        return {
            name: self.features_by_array[name].compute_embedding_size(emb_szs)
            for name in self.cardinalities
        }

    def align_frame(self, X: Any, estimator_name: str = "the model") -> pd.DataFrame:
        """Convert `X` to a frame with the used columns, matched by name or, in an array, index."""
        frame = to_frame(X)
        if self.has_column_names and has_column_names(X):
            require_columns(frame, self.used_columns, "which was there in training")
            return frame
        if frame.shape[1] != len(self.columns):
            raise ValueError(
                f"X has {frame.shape[1]} features, but {estimator_name} is expecting "
                f"{len(self.columns)} features as input."
            )
        return frame.set_axis(self.columns, axis=1)

    def extract_record(self, X: Any) -> Record | None:
        """Return `X` as a record, if it is a single row with all the used columns."""
        # Converting many unused columns would cost more than the record's fast path saves.
        is_wide = isinstance(X, pd.DataFrame) and X.shape[1] > 20 + 4 * len(self.features)
        if is_wide or not self.has_column_names:
            return None
        record = to_record(X)
        return record if record and all(map(record.__contains__, self.used_columns)) else None

    def build_source(self, frame: pd.DataFrame | Record) -> ColumnSource:
        return build_column_source(frame, self.formats)

    def transform(self, X: Any) -> Table:
        """Align and transform `X`, and warn of columns that are unlike the training data."""
        table = self.transform_frame(self.align_frame(X))
        warn_of_anomalies([table.anomaly_counts], table.row_count)
        return table

    def transform_frame(self, frame: pd.DataFrame | Record) -> Table:
        """Transform an aligned frame or a record. No row's result depends on another row."""
        return self.transform_source(self.build_source(frame))

    def transform_source(self, source: ColumnSource, n_jobs: int | None = 1) -> Table:
        table = Table(source.features, source.row_count)
        features = self.features
        if source.row_count <= MAX_BATCHED_ROW_COUNT:
            for batch in self._batches:
                table.arrays.update(batch.transform_columns(source))
            features = self._unbatched_features
        arrays = {} if n_jobs == 1 else self._transform_column_features(source, features, n_jobs)
        for feature in features:
            values = (
                arrays[feature.name]
                if feature.name in arrays
                else feature.transform_columns(source)
            )
            table.set_feature_values(feature, values)
        if source.row_count >= MIN_ANOMALY_ROW_COUNT:
            for feature in self._monitored_features:
                for kind, count in feature.count_anomalies(source).items():
                    table.anomaly_counts[feature.columns[0], kind] = count
        return table

    def _transform_column_features(
        self, source: ColumnSource, features: list[FeatureTransformer], n_jobs: int | None
    ) -> dict[str, np.ndarray]:
        """Return the values of each `ColumnFeature`. A thread takes all those of one column."""
        features_by_column: dict[Hashable, list[ColumnFeature]] = {}
        for feature in features:
            if isinstance(feature, ColumnFeature):
                features_by_column.setdefault(feature.column, []).append(feature)
        results = map_columns(
            lambda group: {feature.name: feature.transform_columns(source) for feature in group},
            features_by_column.values(),
            source.row_count,
            n_jobs,
        )
        return {name: values for arrays in results for name, values in arrays.items()}

    def retransform_column(self, frame: pd.DataFrame, table: Table, column: Hashable) -> Table:
        """Copy `table`, recomputing from `frame` the features that depend on `column`."""
        source = self.build_source(frame)
        source.features |= table.arrays
        table = Table(source.features, table.row_count)
        for feature in self.features:
            if column in feature.columns:
                table.set_feature_values(feature, feature.transform_columns(source))
        return table

    @cached_property
    def _batches(self) -> list[FeatureBatch]:
        features_by_type: dict[type[FeatureBatch], list[FeatureTransformer]] = {}
        for feature in self.features:
            if feature.batch_type:
                features_by_type.setdefault(feature.batch_type, []).append(feature)
        return [batch_type(features) for batch_type, features in features_by_type.items()]

    @cached_property
    def _unbatched_features(self) -> list[FeatureTransformer]:
        return [feature for feature in self.features if not feature.batch_type]

    @cached_property
    def _monitored_features(self) -> list[FeatureTransformer]:
        """For each column, the feature that counts its anomalies."""
        features = [feature for feature in self.features if feature.anomaly_priority]
        features.sort(key=lambda feature: feature.anomaly_priority)
        return list({feature.columns: feature for feature in features}.values())

    def has_numeric_range(self, column: Hashable) -> bool:
        """Whether `column` can be out of range. An id whose number was dropped cannot."""
        if isinstance(self.formats.get(column), DateFormat):
            return True
        return column in self.formats and any(
            feature.uses_numeric_range for feature in self.features if column in feature.columns
        )

    def find_unseen_categories(self, source: ColumnSource) -> dict[Hashable, np.ndarray]:
        """Return, by column, a mask of the rows whose value is unseen to all of its features."""
        table = self.transform_source(source)
        masks: dict[Hashable, np.ndarray] = {}
        for feature in self.features:
            is_unseen = feature.find_unseen_rows(table)
            if is_unseen is not None:
                column = feature.columns[0]
                masks[column] = is_unseen & masks.get(column, True)
        return masks

    def sum_contributions_by_column(self, table: Table, array_terms: np.ndarray) -> np.ndarray:
        """Convert terms of shape (row_count, array_count) to (row_count, column_count)."""
        column_indices = {column: index for index, column in enumerate(self.columns)}
        column_terms = np.zeros((table.row_count, len(self.columns)))
        start = 0
        for feature in self.features:
            stop = start + feature.output_width
            for column, terms in feature.split_contributions(table, array_terms[:, start:stop]):
                column_terms[:, column_indices[column]] += terms
            start = stop
        return column_terms

    def hash_rare_categories(self, row_counts: Mapping[str, np.ndarray]) -> "Schema":
        """Return the schema to save, given the rows per code of each feature with a vocabulary."""
        features = [feature.hash_rare_categories(row_counts) for feature in self.features]
        return replace(self, features=features)

    def export_state(self) -> State:
        return {
            "columns": self.columns,
            "named": self.has_column_names,
            "auxiliary": self.auxiliary_names,
            "styles": export_formats(self.formats),
            "features": [[feature.type_name, feature.export_state()] for feature in self.features],
        }

    @classmethod
    def load_state(
        cls, state: State, feature_types: Mapping[str, type[FeatureTransformer]]
    ) -> "Schema":
        """Check and load the result of `export_state`, given the feature registry."""
        features: dict[str, FeatureTransformer] = {}
        for type_name, feature_state in state["features"]:
            feature = feature_types[type_name].load_state(feature_state, features)
            key = f"features[{feature.name!r}]"
            check_state(feature.name not in features, key, "a unique name")
            check_number(feature.cardinality or 0, f"{key} cardinality", 0, MAX_CARDINALITY)
            features[feature.name] = feature
        formats = load_formats(state["styles"])
        auxiliary_names = tuple(state["auxiliary"])
        return cls(state["columns"], [*features.values()], formats, state["named"], auxiliary_names)


def _join_distinct_words(words: list[str]) -> str:
    """Join the distinct `words` as in "date, seasons and recent level"."""
    joined = ", ".join(dict.fromkeys(words))
    return " and ".join(joined.rsplit(", ", 1))
