"""A synthetic substitute for the Kaggle file."""

import numpy as np
import pandas as pd

PRODUCT_SIZES = ("Large", "Large / Medium", "Medium", "Small", "Mini", "Compact")
"""The categories of ProductSize, in the blog post's order."""

_MACHINE_TYPES = np.array(["Digger", "Loader", "Dozer", "Grader", "Skidder", "Backhoe"])
_ENCLOSURES = np.array(["Open", "Closed", "Closed, cooled"])
_LETTERS = np.array(list("ABCDEFGHJK"))
_FAMILY_COUNT = 48
_MODEL_COUNT = 400
_DURATION_DAYS = 3040


def synthetic_bulldozers(rows: int = 8000, random_state: int = 0) -> pd.DataFrame:
    """Generate auction sales, with some of the real file's column names and none of its values.

    The price depends on the model's family and size, the machine's age, its enclosure and the date.
    The sales demonstrate the library, and do not indicate its accuracy on real data.

    Parameters
    ----------
    rows : int, default 8000
        The number of sales.
    random_state : int, default 0
        The seed.

    Returns
    -------
    DataFrame
        The sales in time order, with the target `SalePrice`.
    """
    rng = np.random.default_rng(random_state)
    type_by_family = rng.integers(0, len(_MACHINE_TYPES), _FAMILY_COUNT)
    size_by_family = rng.integers(0, len(PRODUCT_SIZES), _FAMILY_COUNT)
    family_by_model = rng.integers(0, _FAMILY_COUNT, _MODEL_COUNT)
    family_effects = rng.normal(0, 0.3, _FAMILY_COUNT) - 0.2 * size_by_family
    model_effects = family_effects[family_by_model] + rng.normal(0, 0.2, _MODEL_COUNT)

    model_frequencies = 1 / np.arange(8, _MODEL_COUNT + 8)
    models = rng.choice(_MODEL_COUNT, rows, p=model_frequencies / model_frequencies.sum())
    families = family_by_model[models]
    machine_types = type_by_family[families]
    time_fractions = np.sort(rng.random(rows)) ** 0.6
    day_offsets = pd.to_timedelta((_DURATION_DAYS * time_fractions).round(), "D")
    dates = pd.Timestamp("2004-01-01") + day_offsets
    ages = rng.gamma(2.5, 3.5, rows).round()
    enclosures = rng.choice(len(_ENCLOSURES), rows, p=[0.45, 0.35, 0.2])
    log_prices = 11.2 + model_effects[models] + 0.12 * enclosures + 0.1 * np.sin(9 * time_fractions)
    log_prices -= (0.25 + 0.03 * machine_types) * np.log1p(ages)
    prices = np.exp(log_prices + rng.normal(0, 0.15, rows))

    def mask_values(values: np.ndarray, present_fraction: float) -> pd.Series:
        return pd.Series(values).where(rng.random(rows) < present_fraction)

    type_codes = np.char.upper(_MACHINE_TYPES).astype("U2")
    family_names = np.array(
        [f"{code}{10 + family}" for family, code in enumerate(type_codes[type_by_family])]
    )
    model_names = np.array(
        [
            f"{family_names[family]}{_LETTERS[model % 10]}{model // 10}"
            for model, family in enumerate(family_by_model)
        ]
    )
    return pd.DataFrame(
        {
            "SalesID": 1_000_000 + 3 * np.arange(rows),
            "SalePrice": prices.round(-2).clip(3500, 150_000),
            "MachineID": rng.permutation(50 * rows)[:rows],
            "ModelID": rng.permutation(30_000)[models],
            "YearMade": np.where(rng.random(rows) < 0.05, 1000, dates.year - ages).astype(int),
            "MachineHoursCurrentMeter": mask_values((ages * rng.gamma(6, 120, rows)).round(), 0.4),
            "saledate": dates.strftime("%m/%d/%Y 0:00"),
            "fiModelDesc": model_names[models],
            "fiBaseModel": family_names[families],
            "ProductSize": mask_values(np.array(PRODUCT_SIZES)[size_by_family[families]], 0.7),
            "state": np.char.add("Region ", rng.choice(_LETTERS, rows)),
            "ProductGroup": type_codes[machine_types],
            "ProductGroupDesc": _MACHINE_TYPES[machine_types],
            "Enclosure": _ENCLOSURES[enclosures],
            "Ripper": mask_values(rng.choice(["Yes", "No"], rows), 0.05),
        }
    )
