"""A sample of the training rows, for a fit whose time limit excludes the whole table."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fastembed_rf.data.dataset import FeatureOptions, Folds, TrainingData
from fastembed_rf.data.schema import FeatureTransformer
from fastembed_rf.data.vocabulary import UNKNOWN_CODE, Vocabulary
from fastembed_rf.features import FEATURES
from fastembed_rf.features.categorical import CategoricalFeature

MIN_STRATUM_ROW_COUNT = 5  # More train a rare class better, and enlarge the smallest sample.


def sample_datasets(
    datasets: Sequence[TrainingData], frame: pd.DataFrame, row_count: int
) -> list[TrainingData]:
    """Return about `row_count` random rows of each target's data, which was prepared from `frame`.

    The column types, the classes and each row's fold are those of the whole table, so groups and
    periods stay in one fold. The vocabularies have only the categories of the sample.
    """
    data = datasets[0]
    masks, weights = zip(*(_sample_rows(each, row_count) for each in datasets))
    row_indices = np.flatnonzero(np.any(masks, axis=0))
    features = [
        _filter_vocabulary(feature, data.table[feature.name][row_indices])
        if isinstance(feature, CategoricalFeature)
        else feature
        for feature in data.schema.features
    ]
    schema = replace(data.schema, features=features)
    group_ids = pd.factorize(data.folds.group_ids[row_indices])[0]
    folds = Folds(
        group_ids, data.folds.fold_indices[row_indices], data.folds.is_validation[row_indices]
    )
    sample_positions = np.full(data.table.row_count + 1, -1)  # The last maps -1 to itself.
    sample_positions[row_indices] = np.arange(len(row_indices))
    observations = data.observations._replace(
        row_indices=data.observations.row_indices[row_indices],
        weights=data.observations.weights[row_indices],
        group_ids=group_ids,
        observation_indices=sample_positions[data.observations.observation_indices],
    )
    source = schema.build_source(frame.iloc[observations.row_indices])
    table = schema.transform_source(source)
    samples = []
    for each, all_weights in zip(datasets, weights, strict=True):
        target = each.target._replace(weights=all_weights).take_rows(row_indices)
        target.weights[:] *= each.target.weights.mean() / target.weights.mean()
        changes: dict[str, Any] = {"folds": folds, "source": source, "observations": observations}
        samples.append(each._replace(schema=schema, table=table, target=target, **changes))
    return samples


def filter_readings(sample: TrainingData, options: FeatureOptions) -> dict[Hashable, list[Any]]:
    """Return the readings of `options`, without those for which `sample` has too few values."""
    unsupported_names: set[str] = set()
    for feature_type in FEATURES.values():
        try:
            feature_type.check_options(sample.source, options)
        except ValueError:
            unsupported_names.update(feature_type.reading_names)
    return {
        column: [name for name in names if name not in unsupported_names]
        for column, names in options.readings.items()
    }


def _sample_rows(data: TrainingData, row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mask of a random sample, and every row's weight in it.

    A rare class gets extra rows, whose weights are reduced to keep its proportion. In a regression,
    so do the rows above the minimum, since a sparse target could otherwise be constant.
    """
    target = data.target
    order = np.random.default_rng([data.seed, 4]).permutation(len(target.values))
    is_sampled = np.zeros(len(order), bool)
    is_sampled[order[:row_count]] = True
    for labels in (data.folds.fold_indices, data.folds.is_validation):  # No side may become empty.
        is_sampled[order[np.unique(labels[order], return_index=True)[1]]] = True
    strata = target.values if target.class_count else 1 * (target.values > target.values.min())
    total_counts = np.bincount(strata)
    min_counts = np.minimum(total_counts, MIN_STRATUM_ROW_COUNT)
    if not target.class_count:
        min_counts[0] = 0
    is_rare = np.bincount(strata[is_sampled], minlength=len(total_counts)) < min_counts
    rare_indices = pd.Series(order[is_rare[strata[order]]])
    is_sampled[rare_indices.groupby(strata[rare_indices]).head(MIN_STRATUM_ROW_COUNT)] = True
    expected_counts = total_counts * row_count / len(order)
    weight_factors = np.where(is_rare, expected_counts / min_counts.clip(1), 1)
    return is_sampled, target.weights * weight_factors[strata]


def _filter_vocabulary(feature: CategoricalFeature, codes: np.ndarray) -> FeatureTransformer:
    """Drop the categories that are not in `codes`, whose embeddings would remain untrained."""
    categories = feature.vocabulary.categories
    present_codes = np.unique(codes[codes != UNKNOWN_CODE])
    return replace(feature, vocabulary=Vocabulary(categories[code - 1] for code in present_codes))
