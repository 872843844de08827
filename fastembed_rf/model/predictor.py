"""The fitted model, which converts a raw frame to predictions."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from fastembed_rf.common.parallel import generate_batches, map_threads, single_blas_thread
from fastembed_rf.data.anomalies import AnomalyCounts, warn_of_anomalies
from fastembed_rf.data.formats import ColumnFormat
from fastembed_rf.data.reports import SelectionReport
from fastembed_rf.data.schema import ColumnFeature, Schema, Table
from fastembed_rf.ensemble.base import Member, MemberInputs, MemberReport
from fastembed_rf.ensemble.tree_inputs import TreeEncoder
from fastembed_rf.features.embedding import Embedding
from fastembed_rf.forecast.trend import Trend
from fastembed_rf.losses.base import Loss
from fastembed_rf.model.drift import Histogram
from fastembed_rf.model.exposure import Exposure
from fastembed_rf.model.intervals import Intervals, count_rarest_category
from fastembed_rf.model.novelty import ColumnRange

# A larger chunk is faster to parse, since it repeats its categories, and takes more memory.
CHUNK_VALUE_COUNT = 2**21
BATCH_ROW_COUNT = 4096  # A smaller batch stays in the CPU cache, and has more call overhead.
MIN_CHUNK_COUNT = 4  # More chunks occupy more threads, and parse each category more often.

type MemberPredictions = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Model:
    """A weighted average of members, with the schema that reads its input.

    A prediction has the shape (row_count, 1) on the scale of the fit, which is logarithmic under
    `log_target`, or the shape (row_count, class_count) for probabilities.
    """

    schema: Schema
    loss: Loss
    classes: np.ndarray | None
    log_target: bool
    tree_encoder: TreeEncoder
    members: dict[str, Member]
    weights: dict[str, float]  # by member; the sum is 1
    member_reports: dict[str, MemberReport]  # with dropped members; empty before format 3
    trend: Trend | None  # applied to the members' average
    min_prediction: float
    intervals: Intervals | None
    embeddings: dict[str, Embedding]  # by categorical feature
    column_ranges: dict[Hashable, ColumnRange] | None  # None in a model of format 1
    selection_report: SelectionReport
    calibration_factor: float = 1.0  # multiplies the members' average
    category_descriptors: dict[str, np.ndarray] = field(default_factory=dict)  # by feature and code
    importances: np.ndarray | None = None  # by column; None in a model of format 1
    validation_score: float = np.nan  # see `evaluation.compute_score`; NaN if not measured
    exposure: Exposure | None = None  # multiplies the prediction
    all_classes: np.ndarray | None = None  # Only if some have no weight, and are not in `classes`.
    histograms: dict[Hashable, Histogram] | None = None  # by column; None before format 3
    # The networks' "loss" and "val_loss" in each round, over that of the best constant.
    loss_history: dict[str, np.ndarray] = field(default_factory=dict)

    def replace_formats(self, formats: Mapping[Hashable, ColumnFormat]) -> Self:
        """Return a copy that parses numbers and dates by these `formats`."""
        return replace(self, schema=replace(self.schema, formats=dict(formats)))

    def get_member_fractions(self) -> dict[str, float]:
        """Return the relative weights of the members that use features. Their sum is 1."""
        weights = {
            name: weight
            for name, weight in self.weights.items()
            if self.members[name].uses_features
        }
        if len(weights) == len(self.weights):
            return weights
        total_weight = sum(weights.values())
        # Rounding removes the floating-point error of the division.
        return {name: round(weight / total_weight, 12) for name, weight in weights.items()}

    def get_all_classes(self) -> np.ndarray | None:
        return self.classes if self.all_classes is None else self.all_classes

    def insert_absent_classes(self, probabilities: np.ndarray) -> np.ndarray:
        """Add a column of zeros for each class whose rows all had weight 0."""
        if self.all_classes is None:
            return probabilities
        expanded = np.zeros((len(probabilities), len(self.all_classes)))
        expanded[:, pd.Index(self.all_classes).get_indexer(self.classes)] = probabilities
        return expanded

    def describe_members(self) -> pd.DataFrame:
        """Return a row for each member that was tried or fitted."""
        unknown = MemberReport(np.nan, np.nan)
        rows = {
            name: (self.weights.get(name, 0.0), *self.member_reports.get(name, unknown))
            for name in [*self.member_reports, *self.weights]
        }
        columns = ["weight", "validation_loss", "seconds"]
        return pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("member")

    def describe_loss_history(self) -> pd.DataFrame:
        labels = {"loss": "training", "val_loss": "validation"}
        history = pd.DataFrame(self.loss_history, columns=list(labels), dtype=float)
        return history.rename(columns=labels).set_axis(history.index + 1).rename_axis("round")

    def isolate_member(self, name: str) -> Self:
        """Return a copy in which member `name` has the weight of all members that use features."""
        feature_member_names = self.get_member_fractions().keys()
        weights = self.weights | dict.fromkeys(feature_member_names, 0.0)
        weights[name] = 1 - sum(weights.values())
        return replace(self, weights=weights)

    def get_embeddings_by_column(self, use_descriptors: bool = False) -> dict[Hashable, Embedding]:
        """Return the embeddings by the user's column name, or by feature name for a date part."""
        embeddings: dict[Hashable, Embedding] = {}
        for feature in self.schema.get_features(ColumnFeature):
            embedding = self.embeddings.get(feature.name)
            if embedding is None:
                continue
            if use_descriptors and feature.name in self.category_descriptors:
                embedding = embedding._replace(vectors=self.category_descriptors[feature.name])
            embeddings[feature.column if feature.part is None else feature.name] = embedding
        return embeddings

    def map_rows(
        self,
        function: Callable[[Table], np.ndarray],
        frame: pd.DataFrame,
        n_jobs: int | None,
        anomaly_counts: AnomalyCounts | None = None,
    ) -> np.ndarray:
        """Concatenate the results of `function` on batches of an aligned frame, in bounded memory.

        Input anomalies are added to `anomaly_counts` if it is given, and otherwise cause a warning.
        """
        chunks = self._split_into_chunks(len(frame))

        def map_chunk(row_slice: slice) -> tuple[np.ndarray, AnomalyCounts]:
            chunk = frame if len(chunks) == 1 else frame.iloc[row_slice]
            table = self.schema.transform_frame(chunk)
            batches = generate_batches(table.row_count, BATCH_ROW_COUNT)
            results = [function(table.take_rows(batch)) for batch in batches]
            return np.concatenate(results), table.anomaly_counts

        with single_blas_thread:
            results, chunk_counts = zip(*map_threads(map_chunk, chunks, n_jobs))
        if anomaly_counts is None:
            warn_of_anomalies(chunk_counts, len(frame))
        else:
            anomaly_counts.update(sum(chunk_counts, AnomalyCounts()))
        return np.concatenate(results)

    def build_member_inputs(self, table: Table) -> MemberInputs:
        encoder = self.tree_encoder
        return MemberInputs(table, encoder.build_matrix(table), encoder.array_names)

    def predict_members(self, table: Table) -> MemberPredictions:
        """Return the `y_pred` of every member, for reuse by copies with other weights."""
        inputs = self.build_member_inputs(table)
        return {name: member.predict_rows(inputs) for name, member in self.members.items()}

    def predict(
        self, table: Table, member_predictions: MemberPredictions | None = None
    ) -> np.ndarray:
        """Return the prediction on the scale of the fit, reusing `member_predictions` if given."""
        if member_predictions is None:
            member_predictions = self._predict_weighted_members(self.build_member_inputs(table))
        return self.restore_prediction(table, self._compute_weighted_average(member_predictions))

    def restore_prediction(self, table: Table, y_pred: np.ndarray) -> np.ndarray:
        """Apply the trend, the lower bound and the exposure to an average of the members."""
        y_pred = np.maximum(self._apply_trend(table, y_pred), self.min_prediction)
        return self._apply_exposure(table, y_pred)

    def predict_detrended(
        self, inputs: MemberInputs, member_predictions: MemberPredictions | None = None
    ) -> np.ndarray:
        """Return the prediction with the exposure and without the trend, as intervals take it."""
        member_predictions = member_predictions or self._predict_weighted_members(inputs)
        return self._apply_exposure(
            inputs.table, self._compute_weighted_average(member_predictions)
        )

    def check_intervals(self) -> None:
        """Raise ValueError if the model cannot predict quantiles."""
        if self.classes is not None:
            raise ValueError("Intervals are for regression. For classes, use the probabilities.")
        if self.intervals is None:
            raise ValueError(
                "This model was saved in format 1, which has no intervals: fit it again."
            )

    def predict_quantiles(
        self, table: Table, levels: np.ndarray, member_predictions: MemberPredictions | None = None
    ) -> np.ndarray:
        """Return (row_count, level_count), in the target's units."""
        assert self.intervals is not None
        inputs = self.build_member_inputs(table)
        category_counts = {name: embedding.counts for name, embedding in self.embeddings.items()}
        offsets = np.zeros(table.row_count)
        factors = error_scales = np.ones(table.row_count)
        if self.trend:
            offsets, factors = self.trend.compute_coefficients(table)
            error_scales = self.trend.compute_error_scales(table)
        quantiles = self.intervals.compute_quantiles(
            table,
            inputs.tree_matrix,
            self.predict_detrended(inputs, member_predictions),
            count_rarest_category(table, category_counts),
            levels,
            offsets,
            factors,
            error_scales,
        )
        if self.exposure:
            quantiles[self.exposure.read_values(table) == 0] = 0
        return self.intervals.exponentiate_quantiles(quantiles) if self.log_target else quantiles

    def predict_spread(self, table: Table) -> np.ndarray:
        """Return the spread of the first member that has one, in the target's units."""

        def transform_output(y_pred: np.ndarray, row_slice: slice) -> np.ndarray:
            rows = table.take_rows(row_slice)
            y_pred = self._apply_exposure(rows, self._apply_trend(rows, y_pred))
            return self.invert_target_transform(y_pred)

        inputs = self.build_member_inputs(table)
        for member in self.members.values():
            spread = member.predict_spread(inputs, transform_output)
            if spread is not None:
                return spread
        raise ValueError(f"None of the members {list(self.members)} predicts a spread.")

    def invert_target_transform(self, values: np.ndarray) -> np.ndarray:
        """Convert `values` from the scale of the fit to the target's units."""
        return np.exp(values) if self.log_target else values

    def _predict_weighted_members(self, inputs: MemberInputs) -> MemberPredictions:
        return {
            name: member.predict_rows(inputs)
            for name, member in self.members.items()
            if self.weights[name]
        }

    def _compute_weighted_average(self, member_predictions: MemberPredictions) -> np.ndarray:
        terms = [self.weights[name] * y_pred for name, y_pred in member_predictions.items()]
        return self.calibration_factor * sum(terms[1:], start=terms[0])

    def _apply_trend(self, table: Table, y_pred: np.ndarray) -> np.ndarray:
        return self.trend.restore_targets(table, y_pred) if self.trend else y_pred

    def _apply_exposure(self, table: Table, y_pred: np.ndarray) -> np.ndarray:
        return y_pred * self.exposure.read_values(table)[:, None] if self.exposure else y_pred

    def _split_into_chunks(self, row_count: int) -> list[slice]:
        tree_column_count = len(self.tree_encoder.array_names)
        values_per_row = max(tree_column_count // 4, 4 * self.loss.class_count, 32)
        chunks = generate_batches(row_count, max(1024, CHUNK_VALUE_COUNT // values_per_row))
        if len(chunks) >= MIN_CHUNK_COUNT:
            return chunks
        return generate_batches(row_count, max(2048, row_count // MIN_CHUNK_COUNT + 1))


def merge_schemas(models: Mapping[Hashable, Model]) -> Schema:
    """Return a schema whose used columns are those of all the targets."""
    schemas = [model.schema for model in models.values()]
    return replace(schemas[0], features=[f for schema in schemas for f in schema.features])
