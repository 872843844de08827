"""The flag --monotonic."""

from collections.abc import Hashable

import pandas as pd

from fastembed_rf.cli.columns import match_columns
from fastembed_rf.common.messages import format_first_value
from fastembed_rf.data.vocabulary import UNKNOWN_CODE, Vocabulary

_DIRECTIONS = {"1": 1, "+1": 1, "increasing": 1, "-1": -1, "decreasing": -1}


def apply_monotonic_flag(values: list[str], frame: pd.DataFrame) -> dict[Hashable, int]:
    """Return `monotonic_cst`, and give the columns of `frame` any order that the flag lists."""
    directions: dict[Hashable, int] = {}
    for value in values:
        name, _, text = value.partition("=")
        categories = [category.strip() for category in text.split("<")]
        if text not in _DIRECTIONS and not len(set(categories)) == len(categories) > 1:
            raise ValueError(
                f"--monotonic takes COLUMN=1, COLUMN=-1 or 'COLUMN=low<middle<high', not {value!r}."
            )
        (column,) = match_columns([name], frame.columns, "named in --monotonic")
        directions[column] = _DIRECTIONS.get(text, 1)
        if text not in _DIRECTIONS:
            frame[column] = _order_categories(frame[column], categories)
    return directions


def _order_categories(values: pd.Series, categories: list[str]) -> pd.Categorical:
    codes = Vocabulary(categories).encode_values(values)
    is_unlisted = (codes == UNKNOWN_CODE) & values.notna().to_numpy()
    if is_unlisted.any():
        raise ValueError(
            f"Column {values.name!r} has {format_first_value(values, is_unlisted)}, which "
            "--monotonic does not list. Add it to the order."
        )
    return pd.Categorical.from_codes(codes - 1, pd.Index(categories), ordered=True)
