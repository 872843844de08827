"""Training data and forests for the tests of `fastembed_rf.trees`."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from fastembed_rf import FastRandomForestClassifier, FastRandomForestRegressor


def make_embedded_data(rng, row_count, class_count=0):
    """Return X and y. X shuffles continuous, integer, constant and embedding columns."""
    blocks = [
        rng.normal(size=(row_count, 2)),
        rng.integers(0, 4, (row_count, 2)),
        np.ones((row_count, 1)),
    ]
    for cardinality, width in [(3, 5), (40, 30), (600, 6)]:
        embeddings = rng.normal(size=(cardinality, width))
        blocks.append(embeddings[rng.integers(0, cardinality, row_count)])
    tied_embeddings = rng.integers(0, 30, (31, 4))
    blocks.append(tied_embeddings[rng.integers(0, 31, row_count)])
    X = np.hstack(blocks).astype(np.float32)
    y = X[:, 0] + X[:, 5] + X[:, 12] * X[:, 41] + rng.normal(size=row_count)
    if class_count:
        ranks = y.argsort().argsort()
        y = ranks * class_count // row_count
    return X[:, rng.permutation(X.shape[1])], y


def make_forest(class_count, **parameters):
    forest_type = FastRandomForestClassifier if class_count else FastRandomForestRegressor
    return forest_type(**parameters)


def make_reference_forest(class_count, **parameters):
    forest_type = RandomForestClassifier if class_count else RandomForestRegressor
    return forest_type(**parameters)
