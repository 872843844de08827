"""A text column, scored by its words and character n-grams."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from fastembed_rf.common.errors import InputError, Parameter
from fastembed_rf.common.parallel import map_threads
from fastembed_rf.common.state import State, check_array
from fastembed_rf.crossfit.target_encoding import (
    compute_weighted_sums,
    find_singleton_rows,
    quantize_sums,
)
from fastembed_rf.data.anomalies import AnomalyKind
from fastembed_rf.data.columns import make_unique_name
from fastembed_rf.data.dataset import FeatureOptions, TrainingData
from fastembed_rf.data.formats import DateFormat, NumberFormat
from fastembed_rf.data.schema import FeatureTransformer, Schema, Table
from fastembed_rf.data.source import ColumnSource
from fastembed_rf.data.vocabulary import UNKNOWN_CODE
from fastembed_rf.features.categorical import CategoricalFeature
from fastembed_rf.features.tokens.ridge import CrossFittedModel, cross_fit_model
from fastembed_rf.features.tokens.tfidf import TfidfLinearModel, TokenSets
from fastembed_rf.features.tokens.tokenizer import tokenize_values

READING = "words"
MAX_SKIPPED_CARDINALITY = 10  # So few categories are learned as well without their tokens.
MAX_OUTPUT_WIDTH = 32  # Tokens separate classes so well that more classes get their own score.
MAX_CATEGORY_WEIGHT = 3  # In rows. With more, the frequent categories would dominate the fit.
MIN_FREE_TEXT_SINGLETON_FRACTION = 1 / 3  # Above it, most new rows may have an unseen text.


@dataclass(frozen=True, eq=False)
class TextFeature(FeatureTransformer):
    """A linear model's predictions of the encoded target from a text's tokens."""

    type_name = "words"
    fit_stage = "after_selection"
    reading_names = (READING,)

    name: str
    column: Hashable
    model: TfidfLinearModel
    category: CategoricalFeature | None  # of the same column, unless it was dropped
    category_scores: np.ndarray  # by code: the out-of-fold scores that training used
    is_free_text: bool  # Many of the texts occur once, so an unseen one is expected.

    @classmethod
    def check_options(cls, source: ColumnSource, options: FeatureOptions) -> None:
        check_text_columns(options, READING)

    @classmethod
    def fit_features(cls, data: TrainingData, options: FeatureOptions) -> TrainingData:
        """Add each column whose tokens predict the target, or that the user requests."""
        columns = options.select_columns(READING, find_text_columns(options.base_schema))
        if not columns:
            return data
        encoded_target = data.target.encode_values(max_column_count=MAX_OUTPUT_WIDTH)

        def fit_column(column: Hashable) -> tuple[np.ndarray, CrossFittedModel]:
            token_sets = tokenize_values(data.source.get_raw_values(column))
            return token_sets.set_indices, fit_ngram_model(
                token_sets, encoded_target, data.target.weights, data.folds.fold_indices
            )

        results = map_threads(fit_column, columns, data.n_jobs)
        for column, (set_indices, (model, scores, is_significant)) in zip(columns, results):
            if not is_significant and column not in options.readings:
                continue
            row_scores = scores[set_indices]
            category = _find_category(data.schema, column)
            if category and category.cardinality > data.table.row_count:
                # No text repeats, so feature selection kept it only as the last feature.
                data = data.drop_features([category.name])
                category = None
            cardinality = category.cardinality if category else 0
            category_scores = np.zeros((cardinality, model.output_width), np.float32)
            if category:
                category_scores[data.table[category.name]] = row_scores
            singleton_count = len(find_singleton_rows(set_indices))
            is_free_text = singleton_count > MIN_FREE_TEXT_SINGLETON_FRACTION * len(row_scores)
            name = make_unique_name(f"{column} (words)", data.table.arrays)
            feature = cls(name, column, model, category, category_scores, is_free_text)
            data = data.add_feature(feature, row_scores)
        return data

    @property
    def columns(self) -> tuple[Hashable, ...]:
        return (self.column,)

    @property
    def output_width(self) -> int:
        return self.model.output_width

    @property
    def replaces_category(self) -> bool:
        return self.category is None

    def get_readings(self) -> list[tuple[Hashable, str]]:
        return [(self.column, READING)]

    def transform_columns(self, source: ColumnSource) -> np.ndarray:
        if self.category is None:
            return self.model.predict_scores(tokenize_values(source.get_raw_values(self.column)))
        codes = source.features[self.category.name]
        scores = self.category_scores[codes]
        unseen_indices = np.flatnonzero(codes == UNKNOWN_CODE)
        if len(unseen_indices):
            unseen_values = source.get_raw_values(self.column).take(unseen_indices)
            scores[unseen_indices] = self.model.predict_scores(tokenize_values(unseen_values))
        return scores

    @property
    def anomaly_priority(self) -> int:
        """Above a categorical feature's for free text, where an unseen value is no anomaly."""
        return 3 if self.is_free_text else 0

    def count_anomalies(self, source: ColumnSource) -> dict[AnomalyKind, int]:
        return {"missing": int(pd.isna(source.get_raw_values(self.column)).sum())}

    def find_unseen_rows(self, table: Table) -> np.ndarray | None:
        """Free text is unseen only if it has no known token."""
        if self.category and not self.is_free_text:
            return None
        return ~np.any([table[name] for name in self.array_names], axis=0)

    def export_state(self) -> State:
        return {
            "name": self.name,
            "column": self.column,
            "lexicon": self.model.export_state(),
            "category": self.category.name if self.category else None,
            "known": self.category_scores,
            "is_free_text": self.is_free_text,
        }

    @classmethod
    def load_state(cls, state: State, loaded_features: Mapping[str, FeatureTransformer]) -> Self:
        key = f"features[{state['name']!r}]"
        model = TfidfLinearModel.load_state(state["lexicon"], f"{key}.lexicon")
        category = None
        if state["category"] is not None:
            category = CategoricalFeature.get_loaded(
                loaded_features, state["category"], f"{key}.category"
            )
        cardinality = category.cardinality if category else 0
        check_array(state["known"], f"{key}.known", (cardinality, model.output_width))
        return cls(
            state["name"], state["column"], model, category, state["known"], state["is_free_text"]
        )


def fit_ngram_model(
    token_sets: TokenSets, y_true: np.ndarray, weights: np.ndarray, fold_indices: np.ndarray
) -> CrossFittedModel:
    """Score each distinct text with a model of the other texts, as an unseen text will be scored.

    Scores that differed among the rows of one category would, together with that category, leak
    those rows' targets.
    """
    set_indices = token_sets.set_indices
    text_count = token_sets.set_count
    # The regression can be inverted from its saved weights, so its targets are quantised.
    sums = compute_weighted_sums(set_indices, text_count, y_true, weights)
    sums = quantize_sums(sums, np.bincount(set_indices, minlength=text_count))
    total_weights = sums[:, 0]
    influences = total_weights * MAX_CATEGORY_WEIGHT / (total_weights + MAX_CATEGORY_WEIGHT - 1)
    # Each text gets the fold of a random one of its rows, which keeps groups together.
    row_order = np.random.default_rng(0).permutation(len(fold_indices))
    text_fold_indices = np.zeros(text_count, int)
    text_fold_indices[set_indices[row_order]] = fold_indices[row_order]
    model = TfidfLinearModel.fit_idf(token_sets._replace(set_indices=np.flatnonzero(total_weights)))
    matrix = model.build_matrix(token_sets)
    return cross_fit_model(model, matrix, sums, influences, text_fold_indices)


def find_text_columns(schema: Schema) -> list[Hashable]:
    """Return the categorical columns that have many values, and not only digits in them."""
    return [
        feature.column
        for feature in schema.get_features(CategoricalFeature)
        if feature.column not in schema.formats
        and feature.cardinality > MAX_SKIPPED_CARDINALITY
        and _has_non_digits(feature)
    ]


def check_text_columns(options: FeatureOptions, reading: str) -> None:
    """Raise an `InputError` if a column that requests `reading` holds numbers or dates."""
    for column in options.select_columns(reading):
        if isinstance(options.base_schema.formats.get(column), NumberFormat | DateFormat):
            raise InputError(
                f"Column {column!r} must be text to give {reading}. Name it in ",
                Parameter("cat_names"),
                ".",
            )


def _has_non_digits(feature: CategoricalFeature) -> bool:
    categories = feature.vocabulary.categories
    sample = categories[:: max(1, len(categories) // 100)]
    return any(type(category) is str and not category.isdecimal() for category in sample)


def _find_category(schema: Schema, column: Hashable) -> CategoricalFeature | None:
    for feature in schema.get_features(CategoricalFeature):
        if feature.column == column and feature.part is None:
            return feature
    return None
