import numpy as np
import pandas as pd

from fastembed_rf.data.vocabulary import UNKNOWN_CODE
from tests.networks.support import train_three_networks


def test_network_embeds_a_category_of_only_its_excluded_fold_as_unknown():
    # Row i is in fold i % 3, so shop k occurs only in fold k, which network k excludes.
    rng = np.random.default_rng(0)
    shops = np.arange(300) % 3
    X = pd.DataFrame({"shop": [f"s{shop}" for shop in shops], "x": rng.normal(size=len(shops))})
    result, table = train_three_networks(X, shops + X["x"])
    matrices = result.networks.get_embedding_matrices()["shop"]
    for fold_index, matrix in enumerate(matrices):
        is_unknown = (matrix[table["shop"]] == matrix[UNKNOWN_CODE]).all(axis=1)
        np.testing.assert_array_equal(is_unknown, shops == fold_index)
