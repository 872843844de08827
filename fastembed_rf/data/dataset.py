"""The training rows, as the stages of a fit pass them on."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastembed_rf.common.parallel import map_columns
from fastembed_rf.data.schema import FeatureTransformer, Schema, Table
from fastembed_rf.data.source import ColumnSource
from fastembed_rf.data.target import Target


class Folds(NamedTuple):
    """How the training rows are split. Each array has one item per row."""

    group_ids: np.ndarray  # A user's group, or the duplicates of a row, share a fold.
    fold_indices: np.ndarray
    is_validation: np.ndarray  # true for about 20% of the rows

    def use_random_validation_set(self) -> "Folds":
        """Return the same folds with fold 0, not the latest rows, as the validation set."""
        return self._replace(is_validation=self.fold_indices == 0)


class Observations(NamedTuple):
    """How the training rows derive from the input rows. The first three have one item each."""

    row_indices: np.ndarray  # into the input rows
    weights: np.ndarray
    group_ids: np.ndarray  # Observations with one id share a fold.
    observation_indices: np.ndarray  # for each input row, an observation that represents it
    has_frequency_weights: bool = False  # whether a weight counts independent events


class ValidationRows(NamedTuple):
    """The user's validation rows, which decide choices and are never trained on."""

    frame: pd.DataFrame  # aligned with the training rows
    target: Target  # transformed and weighted like the training target
    observed_target: Target  # with the user's weights
    table: Table  # of the schema at the last call of `transform_validation_rows`


class TrainingData(NamedTuple):
    """The training rows, validated and transformed. No method modifies it in place."""

    schema: Schema
    table: Table
    target: Target
    folds: Folds
    seed: int
    source: ColumnSource  # the columns that `table` was computed from
    observations: Observations
    validation: ValidationRows | None = None
    all_classes: np.ndarray | None = None  # Only if some have no weight, and are not in `target`.
    directions: Mapping[str, int] = {}  # 1 or -1 for each feature with a monotonic constraint
    n_jobs: int | None = 1

    def map_columns[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> dict[Item, Result]:
        """Return `function` of each of `items`, such as features, on threads if rows are many."""
        items = list(items)
        return dict(zip(items, map_columns(function, items, self.table.row_count, self.n_jobs)))

    def transform_validation_rows(self) -> "TrainingData":
        if self.validation is None:
            return self
        table = self.schema.transform_frame(self.validation.frame)
        return self._replace(validation=self.validation._replace(table=table))

    def append_validation_rows(self) -> "TrainingData":
        """Return any validation rows after the training rows, as the folds' validation set.

        `source` and `observations` still describe only the training rows.
        """
        validation = self.transform_validation_rows().validation
        if validation is None:
            return self
        arrays = validation.table.arrays
        row_count = self.table.row_count + validation.table.row_count
        new_indices = np.arange(self.table.row_count, row_count)
        folds = Folds(
            np.r_[self.folds.group_ids, new_indices],
            np.r_[self.folds.fold_indices, new_indices % (self.folds.fold_indices.max() + 1)],
            np.arange(row_count) >= self.table.row_count,
        )
        table = Table({name: np.r_[self.table[name], arrays[name]] for name in arrays}, row_count)
        return self._replace(
            table=table, target=self.target.append_rows(validation.target), folds=folds
        )

    def select_features(self, names: Collection[str]) -> "TrainingData":
        return self._replace(schema=self.schema.select_features(names))

    def drop_features(self, names: Iterable[str]) -> "TrainingData":
        return self.select_features(set(self.schema.feature_names).difference(names))

    def add_feature(self, feature: FeatureTransformer, values: np.ndarray) -> "TrainingData":
        """Return a copy with `feature` appended, whose training values are `values`."""
        table = Table(dict(self.table.arrays), self.table.row_count)
        table.set_feature_values(feature, values)
        schema = replace(self.schema, features=[*self.schema.features, feature])
        return self._replace(schema=schema, table=table)


class FeatureOptions(NamedTuple):
    """What `FeatureTransformer.fit_features` needs besides the rows."""

    base_schema: Schema  # before feature selection, which may drop a column that is still useful
    time_col: Any  # a column name, an array of times, or None
    readings: dict[Hashable, list[Any]]  # A column named here gets these readings and no others.

    def select_columns(
        self, reading: str, default_columns: Iterable[Hashable] = ()
    ) -> list[Hashable]:
        """Return the columns that request `reading`, then the defaults that `readings` omits."""
        requested_columns = [column for column, names in self.readings.items() if reading in names]
        return requested_columns + [
            column for column in default_columns if column not in self.readings
        ]
