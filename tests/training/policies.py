"""A synthetic table of insurance policies."""

import numpy as np
import pandas as pd

GRADES = ["low", "unused", "middle", "high"]


def make_policies(row_count, seed=0):
    """Return the columns, and each row's expected claims per year."""
    rng = np.random.default_rng(seed)
    regions = rng.integers(20, size=row_count)
    grades = rng.choice([0, 2, 3], row_count)
    X = pd.DataFrame(
        {
            "region": [f"r{region}" for region in regions],
            "level": rng.integers(50, 120, row_count),
            "age": rng.uniform(18, 80, row_count).round(1),
            "grade": pd.Categorical.from_codes(grades, GRADES, ordered=True),
            "years": rng.uniform(0.1, 1, row_count),
        }
    )
    log_rates = 0.4 * np.random.default_rng(9).normal(size=20)[regions] + 0.15 * grades
    return X, np.exp(log_rates + (X["level"] - 80) / 40 - X["age"] / 60).to_numpy()


def draw_amounts(rates, seed=0):
    """Return positive amounts with the mean `rates`."""
    return rates * np.random.default_rng(seed).gamma(3, 1 / 3, len(rates))
