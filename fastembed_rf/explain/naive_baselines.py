"""The naive forecasts for a model's test rows."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from fastembed_rf.crossfit.folds import assign_folds
from fastembed_rf.data.dataset import Observations, TrainingData
from fastembed_rf.data.formats import DateFormat
from fastembed_rf.data.target import Target
from fastembed_rf.estimators.embedding_forest import EmbeddingForest
from fastembed_rf.features.categorical import CategoricalFeature
from fastembed_rf.forecast.naive import TimedRows, predict_naive_forecasts
from fastembed_rf.forecast.periods import fit_period_grid
from fastembed_rf.forecast.series import find_series

# Row labels, which are public.
NAIVE_LABEL = "naive"
SEASONAL_NAIVE_LABEL = "seasonal naive"


def predict_naive_baselines(
    model: EmbeddingForest, training_frame: pd.DataFrame, target: Target, frame: pd.DataFrame
) -> dict[str, np.ndarray]:
    """Return `y_pred` for `frame` by label, or nothing unless both frames have `time_col`."""
    schema = model.model_.schema
    time_col = model.time_col
    is_column = isinstance(time_col, Hashable) and time_col in schema.formats
    if not (is_column and time_col in training_frame and time_col in frame):
        return {}
    is_used = target.weights > 0
    if target.class_count:
        is_used &= target.values >= 0
    target = target.take_rows(is_used)
    schema = replace(schema, features=[*schema.get_features(CategoricalFeature)])
    source = schema.build_source(training_frame[is_used])
    times = source.get_numbers(time_col)
    is_date = isinstance(schema.formats[time_col], DateFormat)
    grid = fit_period_grid(times, is_date)
    if grid is None:
        return {}

    table = schema.transform_source(source)
    indices = np.arange(len(times))
    observations = Observations(indices, target.weights, indices, indices)
    data = TrainingData(schema, table, target, assign_folds(indices, 0), 0, source, observations)
    test_source = schema.build_source(frame)
    test_table = schema.transform_source(test_source)
    series = np.zeros(len(times) + len(frame), np.int64)
    key = find_series(data, times, grid.find_periods(times)).keys[-1]
    if key.names:
        codes = pd.DataFrame({name: np.r_[table[name], test_table[name]] for name in key.names})
        series = codes.groupby(list(key.names)).ngroup().to_numpy()
    training_rows = TimedRows(series[: len(times)], times)
    test_rows = TimedRows(series[len(times) :], test_source.get_numbers(time_col))
    y_preds = predict_naive_forecasts(grid, is_date, training_rows, target, test_rows)
    return dict(zip((NAIVE_LABEL, SEASONAL_NAIVE_LABEL), y_preds))
