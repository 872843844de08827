"""Synthetic tables and utilities that tests in several directories use."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

PROJECT_DIRECTORY = Path(__file__).parent.parent
RELEASED_DIRECTORY = PROJECT_DIRECTORY / "tests" / "released"
EXPECTED_FAILED_CHECKS = {
    "check_sample_weight_equivalence_on_dense_data": "folds and bootstrap samples are random",
    "check_sample_weight_equivalence_on_sparse_data": "folds and bootstrap samples are random",
}


def make_shop_sales(row_count=1200, seed=0, shop_count=60, noise=0.3):
    """Return synthetic sales with effects of the shop, an ordered size, the price and weekends."""
    shop_levels = np.random.default_rng(99).normal(size=shop_count)
    rng = np.random.default_rng(seed)
    shops = rng.integers(0, shop_count, row_count)
    sizes = rng.integers(0, 3, row_count)
    prices = rng.random(row_count)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 700, row_count), "D")
    X = pd.DataFrame(
        {
            "shop": [f"shop {index}" for index in shops],
            "size": pd.Categorical.from_codes(sizes, ["Mini", "Small", "Large"], ordered=True),
            "price": prices,
            "day": days,
            "open": rng.random(row_count) < 0.5,
        }
    )
    means = 10 + shop_levels[shops] + 0.5 * sizes - 2 * prices + (days.day_of_week >= 5)
    return X, pd.Series(means + noise * rng.normal(size=row_count), name="sales")


def compute_rmse(y_pred, y_true):
    return float(np.sqrt(np.mean((np.asarray(y_pred) - np.asarray(y_true)) ** 2)))


def run_python(code, *arguments, env=None):
    """Run `code` in a new interpreter, and return its standard output."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, env=env)
    assert process.returncode == 0, process.stderr
    return process.stdout
