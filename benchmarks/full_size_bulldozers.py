"""Write a SYNTHETIC file with the size and shape of Kaggle's TrainAndValid.csv.

    full_size_bulldozers.py OUT.csv [ROWS]

Machines are drawn from the real rows of the Bulldozers subset; ids, dates and prices are
made up. Use it for time and memory. No accuracy figure from it is a result.
"""

import sys

import numpy as np
import pandas as pd
from common import get_data_directory


def make_sales(row_count: int = 412_698) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    real = pd.read_csv(get_data_directory() / "bulldozers/TrainAndValid_subset.csv.gz", dtype=str)
    log_price = np.log(real.SalePrice.astype(float))
    model_means = log_price.groupby(real.fiModelDesc).transform("mean").to_numpy()
    row_indices = rng.integers(0, len(real), row_count)
    frame = real.iloc[row_indices].reset_index(drop=True)

    # Variants of each model bring its 2,314 levels near the real file's 5,059.
    variant = rng.choice(3, row_count, p=[0.9, 0.093, 0.007])
    frame["fiModelDesc"] += np.array(["", "-II", "-III"])[variant]
    frame["ModelID"] = frame.ModelID.astype(int) + 40_000 * variant

    first = pd.Timestamp("1989-01-17")
    last = pd.Timestamp("2012-04-28")
    time_fraction = rng.random(row_count) ** 0.5
    date = first + pd.to_timedelta((time_fraction * (last - first).days).round(), "D")
    frame["saledate"] = [f"{d.month}/{d.day}/{d.year} 0:00" for d in date]
    frame["SalesID"] = 1_139_246 + 12 * np.argsort(
        np.argsort(time_fraction + rng.normal(0, 0.1, row_count))
    )
    frame["MachineID"] = rng.integers(0, 3 * row_count, row_count)
    age = rng.gamma(2.2, 4.5, row_count).round().clip(0, 45)
    frame["YearMade"] = np.where(rng.random(row_count) < 0.1, 1000, date.year - age).astype(int)

    def draw_effects(column: str, scale: float) -> np.ndarray:
        codes, levels = pd.factorize(frame[column], use_na_sentinel=False)
        return rng.normal(0, scale, len(levels))[codes]

    ageing = (np.log1p(age) - 2.2) * (0.35 + draw_effects("fiProductClassDesc", 0.08))
    market = 0.3 * (time_fraction - 0.7) + 0.1 * np.sin(17 * time_fraction)
    signal = (
        model_means[row_indices]
        + draw_effects("ModelID", 0.08)
        + draw_effects("state", 0.03)
        + market
        - ageing
    )
    price = np.exp(signal + rng.normal(0, 0.2, row_count)).clip(4_750, 142_000)
    frame["SalePrice"] = (price / 250).round() * 250
    return frame


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    make_sales(*map(int, sys.argv[2:])).to_csv(sys.argv[1], index=False)
