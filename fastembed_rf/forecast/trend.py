"""The fitted trend, which converts the members' predictions to the target."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple, Self

import numpy as np

from fastembed_rf.common.state import State, check_array, check_number, check_sorted, check_state
from fastembed_rf.data.schema import Schema, Table
from fastembed_rf.features.time.history import RECENT_READING, SEASONAL_READING
from fastembed_rf.forecast.periods import compute_season_slots
from fastembed_rf.forecast.scales import SeriesScales
from fastembed_rf.forecast.series import SeriesKey


class Term(NamedTuple):
    """A deviation for each series of one key: a piecewise-linear level, and a sharp season."""

    key: SeriesKey
    leads: np.ndarray  # the knots, in periods after the last of training
    levels: np.ndarray  # (knot, series), constant outside the knots
    season: np.ndarray  # (slot, series), with no slots if there is no season
    periods_per_year: float

    def compute_deviations(self, table: Table, leads: np.ndarray) -> np.ndarray:
        codes = self.key.encode_rows(table)
        positions = np.interp(leads, self.leads, np.arange(len(self.leads)))
        indices = positions.astype(np.intp)
        levels = self.levels[indices, codes].astype(float)
        next_levels = self.levels[np.minimum(indices + 1, len(self.leads) - 1), codes]
        deviations = levels + (positions - indices) * (next_levels - levels)
        if len(self.season):
            deviations += self.season[compute_season_slots(leads, self.periods_per_year), codes]
        return deviations

    def export_state(self) -> State:
        return {
            "key": self.key.export_state(),
            "leads": self.leads,
            "levels": self.levels,
            "season": self.season,
            "periods_per_year": self.periods_per_year,
        }

    @classmethod
    def load_state(cls, state: State, schema: Schema, key: str) -> Self:
        series_key = SeriesKey.load_state(state["key"], schema.cardinalities, f"{key}.key")
        leads = state["leads"]
        check_array(leads, f"{key}.leads", (None,))
        check_sorted(leads, f"{key}.leads")
        check_number(len(leads), f"len({key}.leads)", 1)
        check_array(state["levels"], f"{key}.levels", (len(leads), series_key.cardinality))
        periods_per_year = state["periods_per_year"]
        check_number(periods_per_year, f"{key}.periods_per_year", 0)
        shape = (round(periods_per_year), series_key.cardinality)
        check_array(state["season"], f"{key}.season", shape)
        return cls(series_key, leads, state["levels"], state["season"], periods_per_year)


class Trend(NamedTuple):
    """The target is `offset + factor * y_pred`, with an offset and a factor for each row.

    Without `scales`, the offset is the sum of the terms. With them, the factor is the series' scale
    times one plus that sum.
    """

    feature_name: str  # of the time
    last_time: float  # in that feature's units, at the center of the last training period
    period_length: float
    terms: list[Term]
    scales: SeriesScales | None = None
    # Of the scale. A smaller factor would amplify the noise, so the offset supplies the difference.
    min_factor: float = 0.0
    allows_offset: bool = True  # False under a log link, whose predictions must stay positive
    variance_growth: float = 0.0  # of the forecast error per period, over its variance at lead 0
    error_scales: SeriesScales | None = None  # of each series' detrended errors, relative to all

    @property
    def required_names(self) -> list[str]:
        """The features that it reads besides the time."""
        names = [name for term in self.terms for name in term.key.names]
        for scales in filter(None, (self.scales, self.error_scales)):
            names += scales.feature_names
        return names

    def get_time_column(self, schema: Schema) -> Hashable:
        return schema.features_by_array[self.feature_name].columns[0]

    def list_readings(self, schema: Schema) -> list[tuple[Hashable, str]]:
        """Return what `column_kinds_` shows for the terms by series."""
        terms = [term for term in self.terms if term.key.names]
        is_used = {
            SEASONAL_READING: any(len(term.season) for term in terms),
            RECENT_READING: any(len(term.leads) > 1 for term in terms),
        }
        return [(self.get_time_column(schema), name) for name in is_used if is_used[name]]

    def compute_leads(self, table: Table) -> np.ndarray:
        return (table[self.feature_name].astype(float) - self.last_time) / self.period_length

    def compute_deviations(self, table: Table) -> np.ndarray:
        leads = self.compute_leads(table)
        deviations = (term.compute_deviations(table, leads) for term in self.terms)
        return sum(deviations, start=np.zeros(table.row_count))

    def compute_coefficients(
        self, table: Table, deviations: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's offset and factor. `deviations` replace the sum of the terms."""
        if deviations is None:
            deviations = self.compute_deviations(table)
        if self.scales is None:
            return deviations, np.ones(table.row_count)
        scales = self.scales.compute_scales(table)
        factors = np.maximum(1 + deviations, self.min_factor)
        return self.allows_offset * scales * (1 + deviations - factors), scales * factors

    def restore_targets(self, table: Table, values: np.ndarray) -> np.ndarray:
        """Restore the trend in detrended `values` of shape (row_count, column_count)."""
        offsets, factors = self.compute_coefficients(table)
        return offsets[:, None] + factors[:, None] * values

    def compute_error_scales(self, table: Table, leads: np.ndarray | None = None) -> np.ndarray:
        """Return the relative size of each row's detrended error, at its own lead or `leads`."""
        leads = self.compute_leads(table) if leads is None else leads
        growth = np.sqrt(1 + self.variance_growth * leads.clip(0))
        return growth * self.error_scales.compute_scales(table) if self.error_scales else growth

    def split_effect(
        self, schema: Schema, table: Table, y_pred: np.ndarray
    ) -> Iterator[tuple[Hashable, np.ndarray]]:
        """Divide the change from the mean scale times `y_pred` to the target among the columns."""
        scaled = y_pred
        if self.scales:
            scaled = self.scales.compute_scales(table) * y_pred
            for name in self.scales.key.names:
                (column,) = schema.features_by_array[name].columns
                yield column, (scaled - self.scales.mean * y_pred) / len(self.scales.key.names)
        restored = self.restore_targets(table, y_pred[:, None])[:, 0]
        yield self.get_time_column(schema), restored - scaled

    def export_state(self) -> State:
        return {
            "feature": self.feature_name,
            "last_time": self.last_time,
            "period_length": self.period_length,
            "terms": [term.export_state() for term in self.terms],
            "scales": self.scales and self.scales.export_state(),
            "min_factor": self.min_factor,
            "allows_offset": self.allows_offset,
            "variance_growth": self.variance_growth,
            "error_scales": self.error_scales and self.error_scales.export_state(),
        }

    @classmethod
    def load_state(cls, state: State, schema: Schema) -> Self:
        names = schema.features_by_array.keys() - schema.cardinalities.keys()
        check_state(state["feature"] in names, "trend.feature", "a numeric feature")
        check_number(state["last_time"], "trend.last_time")
        check_number(state["period_length"], "trend.period_length", np.finfo(float).tiny)
        check_number(state["min_factor"], "trend.min_factor", 0, 1)
        check_number(state["variance_growth"], "trend.variance_growth", 0)
        return cls(
            state["feature"],
            state["last_time"],
            state["period_length"],
            [
                Term.load_state(term, schema, f"trend.terms[{index}]")
                for index, term in enumerate(state["terms"])
            ],
            state["scales"] and SeriesScales.load_state(state["scales"], schema, "trend.scales"),
            state["min_factor"],
            bool(state["allows_offset"]),
            state["variance_growth"],
            state["error_scales"]
            and SeriesScales.load_state(state["error_scales"], schema, "trend.error_scales"),
        )
