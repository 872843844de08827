import numpy as np
import pandas as pd
import pytest

from fastembed_rf.features.crosses import (
    MAX_BINARY_SEARCH_ROW_COUNT,
    CodePairIndex,
    FeatureCross,
    combine_codes,
)
from tests.features.builders import fit_derived_features


@pytest.mark.parametrize(
    "row_count", [MAX_BINARY_SEARCH_ROW_COUNT, MAX_BINARY_SEARCH_ROW_COUNT + 1]
)
def test_pair_codes_match_a_dictionary(row_count):
    rng = np.random.default_rng(0)
    training_codes = rng.integers(1, 9, (2, 40), np.int32)
    codes = rng.integers(0, 10, (2, row_count), np.int32)
    pairs = sorted(set(zip(*training_codes)))
    expected_codes = {pair: code for code, pair in enumerate(pairs, 1)}
    index = CodePairIndex(np.unique(combine_codes(*training_codes)))
    expected = [expected_codes.get(pair, 0) for pair in zip(*codes)]
    assert index.encode_pairs(*codes).tolist() == expected


def test_pair_with_an_interaction_is_crossed_first():
    rng = np.random.default_rng(0)
    shops, channels, colors = rng.integers([[80], [3], [3]], size=(3, 4000))
    X = pd.DataFrame({"shop": shops, "color": colors, "channel": channels}).astype("category")
    y = rng.normal(size=(80, 3))[shops, channels] + colors + rng.normal(size=4000)
    crosses = fit_derived_features(X, y).schema.get_features(FeatureCross)
    assert set(crosses[0].columns) == {"shop", "channel"}
