"""Measuring prediction time and file size, for our model or CatBoost's."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import time_call

BATCH_ROW_COUNT = 500_000
SINGLE_ROW_COUNT = 51


def measure_serving(model: Any, X: pd.DataFrame) -> dict[str, float]:
    """Return the seconds to predict a batch and one row, and the saved file's megabytes."""
    is_catboost = hasattr(model, "save_model")
    predict: Callable[[Any], Any] = getattr(model, "predict_proba", model.predict)
    save = model.save_model if is_catboost else model.save
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model")
        save(str(path))
        measures = {"file": path.stat().st_size / 1e6}
    batch = X.sample(BATCH_ROW_COUNT, replace=True, random_state=0)
    records = batch[:SINGLE_ROW_COUNT].to_dict("records")
    rows_by_form = {
        "frame": [batch[index : index + 1] for index in range(SINGLE_ROW_COUNT)],
        "dict": [list(record.values()) for record in records] if is_catboost else records,
    }
    for form, rows in rows_by_form.items():
        measures[form] = np.median([time_call(predict, row)[0] for row in rows])
    measures["batch"] = time_call(predict, batch)[0]
    return measures
