"""Synthetic weekly sales of several stores."""

import numpy as np
import pandas as pd

from fastembed_rf import EmbeddingForestRegressor

START_DATE = pd.Timestamp("2021-01-04")


def build_weekly_rows(week_count, store_count):
    """Return the frame, and each row's week and store index."""
    weeks, stores = np.divmod(np.arange(week_count * store_count), store_count)
    dates = START_DATE + pd.to_timedelta(7 * weeks, "D")
    return pd.DataFrame({"store": [f"s{store}" for store in stores], "date": dates}), weeks, stores


def fit_forecaster(X, y, **parameters):
    parameters = {"time_col": "date", "random_state": 0, "preset": "fast"} | parameters
    return EmbeddingForestRegressor(**parameters).fit(X, y)


def compute_coverage(interval, y_true):
    return np.mean((interval["lower"] <= y_true) & (y_true <= interval["upper"]))
