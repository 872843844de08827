"""The level, seasonal effect and recent level of an entity, such as a store's department."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from fastembed_rf.common.parallel import map_columns
from fastembed_rf.common.state import State, check_array, check_number
from fastembed_rf.crossfit.scorer import ValidationScorer
from fastembed_rf.crossfit.target_encoding import (
    build_category_fold_index,
    fit_target_encoding,
    is_protected,
)
from fastembed_rf.data.columns import make_unique_name
from fastembed_rf.data.dataset import FeatureOptions, TrainingData
from fastembed_rf.data.date_parts import MIN_SEASONAL_SPAN_SECONDS, WEEKLY_PARTS
from fastembed_rf.data.formats import DateFormat
from fastembed_rf.data.schema import FeatureTransformer, Table
from fastembed_rf.data.source import ColumnSource
from fastembed_rf.data.vocabulary import UNKNOWN_CODE
from fastembed_rf.features.categorical import CategoricalFeature
from fastembed_rf.features.crosses import CodePairIndex, FeatureCross
from fastembed_rf.features.time.entity_effects import (
    PERIODS_PER_YEAR,
    Panel,
    RecentLevel,
    SeasonalEffect,
    SeasonalFit,
    estimate_drift,
    fit_recent_level,
    fit_seasonal_effect,
)

SEASONAL_READING = "seasons"
RECENT_READING = "recent level"
# Each costs a fit. Only the best is kept, since a second would mostly duplicate it.
MAX_CANDIDATE_ENTITY_COUNT = 3
MAX_DATE_COLUMN_COUNT = 3  # Each costs a search over the entities.
MIN_ENTITY_ROW_COUNT = 8  # For the median row's entity. Fewer rows cannot estimate a history.
MIN_EXPLAINED_VARIANCE_FRACTION = 0.02  # By the entity's level. A lower one admits noise.

type Entity = CategoricalFeature | FeatureCross


@dataclass(frozen=True, eq=False)
class EntityHistory(FeatureTransformer):
    """A forecast of the encoded target, followed by its deviation from the entity's level."""

    type_name = "history"
    fit_stage = "after_selection"
    reading_names = (SEASONAL_READING, RECENT_READING)

    name: str
    date_column: Hashable
    entity: Entity
    levels: np.ndarray  # (entity.cardinality, target_width)
    seasonal_effect: SeasonalEffect | None
    recent_level: RecentLevel | None

    @classmethod
    def check_options(cls, source: ColumnSource, options: FeatureOptions) -> None:
        for reading in cls.reading_names:
            for column in options.select_columns(reading):
                if not isinstance(options.base_schema.formats.get(column), DateFormat):
                    raise ValueError(
                        f"Column {column!r} must hold dates to give {reading}. Convert it first."
                    )

    @classmethod
    def fit_features(cls, data: TrainingData, options: FeatureOptions) -> TrainingData:
        """For each date column, add the history with the lowest error, if any lowers it."""
        seasonal_columns, recent_columns = _select_date_columns(options)
        if options.time_col is not None and not data.target.class_count:
            # The trend has the series' seasons and levels along `time_col`.
            seasonal_columns = _select_other_columns(options, SEASONAL_READING)
            recent_columns = _select_other_columns(options, RECENT_READING)
        columns = list(dict.fromkeys([*recent_columns, *seasonal_columns]))
        for column in columns[:MAX_DATE_COLUMN_COUNT]:
            times = data.source.get_numbers(column)
            present_times = times[~np.isnan(times)]
            span = np.ptp(present_times) if len(present_times) else 0
            is_seasonal = column in seasonal_columns and span > MIN_SEASONAL_SPAN_SECONDS
            is_recent = column in recent_columns and span > 0
            if not (is_seasonal or is_recent):
                continue
            parts = list(PERIODS_PER_YEAR) if is_seasonal else []
            candidates = _generate_candidates(data, column, parts, is_recent)
            best = min(candidates, key=lambda candidate: candidate.squared_error, default=None)
            if best is None:
                continue
            seasonal_effect = best.history.seasonal_effect
            if seasonal_effect and seasonal_effect.part == "Week":
                # Given the week, a model could infer a row's target from the other years' effect.
                # A monthly effect is coarse, so the week stays to identify holidays.
                data = data.drop_features(data.schema.get_part_names(column, *WEEKLY_PARTS))
            data = data.add_feature(best.history, best.training_values)
        return data

    @property
    def columns(self) -> tuple[Hashable, ...]:
        return (*self.entity.columns, self.date_column)

    @property
    def output_width(self) -> int:
        return 2 * self.levels.shape[1]

    @property
    def entity_name(self) -> str:
        return self.entity.name

    def get_readings(self) -> list[tuple[Hashable, str]]:
        components = (self.seasonal_effect, self.recent_level)
        return [
            (self.date_column, reading)
            for reading, component in zip(self.reading_names, components)
            if component
        ]

    def transform_columns(self, source: ColumnSource) -> np.ndarray:
        entities = source.features[self.entity.name]
        deviations = np.zeros((len(entities), self.levels.shape[1]))
        if self.seasonal_effect:
            periods = source.get_numbers(self.date_column, self.seasonal_effect.part)
            deviations += self.seasonal_effect.compute_effects(entities, periods)
        if self.recent_level:
            times = source.get_numbers(self.date_column)
            deviations += self.recent_level.compute_effects(entities, times)
        return _stack_outputs(self.levels[entities], deviations)

    def split_contributions(
        self, table: Table, terms: np.ndarray
    ) -> list[tuple[Hashable, np.ndarray]]:
        """Attribute the level to the entity's columns, and the deviation from it to the date."""
        outputs = np.column_stack([table[name] for name in self.array_names]).astype(float)
        deviations = np.tile(outputs[:, self.levels.shape[1] :], 2)
        date_fractions = (deviations * outputs / (outputs**2 + 1e-12)).clip(-1, 2)
        date_terms = terms * date_fractions
        entity_contributions = self.entity.split_contributions(table, terms - date_terms)
        return [*entity_contributions, (self.date_column, date_terms.sum(axis=1))]

    def export_state(self) -> State:
        seasonal = self.seasonal_effect
        recent = self.recent_level
        return {
            "name": self.name,
            "column": self.date_column,
            "entity": self.entity.name,
            "levels": self.levels,
            "season": [seasonal.part, seasonal.pairs.keys, seasonal.effects] if seasonal else None,
            "recent": [recent.effects, recent.end_time, recent.half_life] if recent else None,
        }

    @classmethod
    def load_state(cls, state: State, loaded_features: Mapping[str, FeatureTransformer]) -> Self:
        key = f"features[{state['name']!r}]"
        entity = loaded_features.get(state["entity"])
        if not isinstance(entity, CategoricalFeature | FeatureCross):
            raise ValueError(
                f"{key}.entity is {state['entity']!r}, expected an earlier categorical feature"
            )
        levels = state["levels"]
        check_array(levels, f"{key}.levels", (entity.cardinality, None))
        seasonal_effect = None
        if state["season"]:
            part, keys, effects = state["season"]
            pairs = CodePairIndex.load_keys(keys, f"{key}.season keys")
            check_array(effects, f"{key}.season effects", (pairs.cardinality, levels.shape[1]))
            seasonal_effect = SeasonalEffect(part, pairs, effects)
        recent_level = None
        if state["recent"]:
            effects, end_time, half_life = state["recent"]
            check_array(effects, f"{key}.recent effects", levels.shape)
            check_number(end_time, f"{key}.recent end")
            check_number(half_life, f"{key}.recent half-life", 0)
            recent_level = RecentLevel(effects, end_time, half_life)
        return cls(state["name"], state["column"], entity, levels, seasonal_effect, recent_level)


class _HistoryCandidate(NamedTuple):
    history: EntityHistory
    training_values: np.ndarray
    squared_error: float


class _EntityLevels(NamedTuple):
    entity: Entity
    fold_codes: np.ndarray  # for each row; 0 if its category is protected or in only one fold
    out_of_fold_levels: np.ndarray  # by fold code
    levels: np.ndarray  # by category
    explained_variance_fraction: float


class _EntitySeason(NamedTuple):
    entity: Entity
    levels: np.ndarray  # by category; 0 for one without usable rows
    panel: Panel
    row_levels: np.ndarray  # out of fold
    residuals: np.ndarray  # the encoded target minus `row_levels`
    seasonal_fit: SeasonalFit | None


def _stack_outputs(levels: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    return np.hstack([levels + deviations, deviations], dtype=np.float32)


def _select_date_columns(options: FeatureOptions) -> tuple[list[Hashable], list[Hashable]]:
    """Return the columns that may get a seasonal effect, and those that may get a recent level."""
    date_columns = [
        column
        for column, column_format in options.base_schema.formats.items()
        if isinstance(column_format, DateFormat)
    ]
    is_column_name = isinstance(options.time_col, Hashable)
    time_columns = [
        column for column in date_columns if is_column_name and column == options.time_col
    ]
    return (
        options.select_columns(SEASONAL_READING, time_columns or date_columns),
        options.select_columns(RECENT_READING, time_columns),
    )


def _select_other_columns(options: FeatureOptions, reading: str) -> list[Hashable]:
    time_col = options.time_col if isinstance(options.time_col, Hashable) else None
    return [column for column in options.select_columns(reading) if column != time_col]


def _generate_candidates(
    data: TrainingData, column: Hashable, seasonal_parts: Sequence[str], is_recent: bool
) -> Iterator[_HistoryCandidate]:
    """Yield the history of each entity whose seasonal effect or recent level lowers the error."""
    times = data.source.get_numbers(column)
    has_time = ~np.isnan(times)
    filled_times = np.nan_to_num(times, nan=np.nanmin(times))
    periods_by_part = {part: data.source.get_numbers(column, part) for part in seasonal_parts}
    encoded_target = data.target.encode_values()
    weights = data.target.weights
    rng = np.random.default_rng(data.seed)
    ranking = _rank_entities(data, encoded_target)[:MAX_CANDIDATE_ENTITY_COUNT]
    is_classification = bool(data.target.class_count)

    def fit_season(item: _EntityLevels) -> _EntitySeason:
        entity, fold_codes, out_of_fold_levels, levels, _ = item
        codes = data.table[entity.name]
        row_levels = out_of_fold_levels[fold_codes]
        residuals = encoded_target - row_levels
        # A category that lies in one fold, as a whole group does, must be unseen to its own rows.
        is_usable = (fold_codes > 0) & has_time
        levels[np.bincount(codes, is_usable, entity.cardinality) == 0] = 0
        panel = Panel(
            codes, entity.cardinality, filled_times, weights * is_usable, is_classification
        )
        seasonal_fit = _fit_best_season(panel, periods_by_part, residuals)
        return _EntitySeason(entity, levels, panel, row_levels, residuals, seasonal_fit)

    # The recent levels draw from `rng` in order, so only the seasons are fitted on threads.
    seasons = map_columns(fit_season, ranking, len(times), data.n_jobs)
    for entity, levels, panel, row_levels, residuals, seasonal_fit in seasons:
        seasonal_effect = None
        deviations = np.zeros_like(encoded_target)
        deseasonalized_target = encoded_target
        if seasonal_fit:
            seasonal_effect = seasonal_fit.seasonal_effect
            deviations = seasonal_fit.out_of_fold_effects
            deseasonalized_target = encoded_target - seasonal_fit.in_sample_effects

        recent_level = None
        if is_recent:
            recent_fit = fit_recent_level(
                panel, deseasonalized_target, row_levels, residuals - deviations, rng
            )
            if recent_fit:
                recent_level, recent_effects = recent_fit
                deviations = deviations + recent_effects

        if seasonal_effect or recent_level:
            name = make_unique_name(f"{entity.name} (history)", data.table.arrays)
            history = EntityHistory(
                name, column, entity, levels.astype(np.float32), seasonal_effect, recent_level
            )
            squared_error = ValidationScorer(residuals, weights).compute_squared_error(deviations)
            yield _HistoryCandidate(history, _stack_outputs(row_levels, deviations), squared_error)


def _fit_best_season(
    panel: Panel, periods_by_part: Mapping[str, np.ndarray], residuals: np.ndarray
) -> SeasonalFit | None:
    if not periods_by_part:
        return None
    detrended_residuals = residuals - estimate_drift(panel, residuals)
    fits = (
        fit_seasonal_effect(panel, part, periods, detrended_residuals)
        for part, periods in periods_by_part.items()
    )
    return min(filter(None, fits), key=lambda fit: fit.squared_error, default=None)


def _rank_entities(data: TrainingData, encoded_target: np.ndarray) -> list[_EntityLevels]:
    """Return the levels of the entities that have enough rows, the most predictive first."""
    categories = data.schema.get_features(CategoricalFeature)
    crosses = data.schema.get_features(FeatureCross)
    entities: list[Entity] = [feature for feature in categories if not feature.part]
    entities += [cross for cross in crosses if not any(parent.part for parent in cross.parents)]
    weights = data.target.weights
    scorer = ValidationScorer(encoded_target, weights)
    null_error = weights.sum() * encoded_target.shape[1]  # The encoded target has variance 1.

    def fit_levels(entity: Entity) -> _EntityLevels | None:
        codes = data.table[entity.name]
        row_counts = np.bincount(codes)[codes]
        if np.median(row_counts) < MIN_ENTITY_ROW_COUNT:
            return None
        # A protected entity has no history: its rows are treated as those of an unseen one.
        unprotected_codes = np.where(is_protected(row_counts), UNKNOWN_CODE, codes)
        index = build_category_fold_index(unprotected_codes, data.folds.fold_indices)
        out_of_fold_levels, levels = fit_target_encoding(
            index, codes, entity.cardinality, encoded_target, weights, np.zeros_like(encoded_target)
        )
        explained = 1 - scorer.compute_squared_error(out_of_fold_levels[index.codes]) / null_error
        if not explained > MIN_EXPLAINED_VARIANCE_FRACTION:
            return None
        return _EntityLevels(entity, index.codes, out_of_fold_levels, levels, explained)

    ranking = filter(None, data.map_columns(fit_levels, entities).values())
    return sorted(ranking, key=lambda item: -item.explained_variance_fraction)
