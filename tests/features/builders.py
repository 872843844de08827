"""Synthetic tables that call for derived features, and shortcuts for fitting them."""

import numpy as np
import pandas as pd

from fastembed_rf import EmbeddingForestRegressor
from fastembed_rf.features.stages import build_feature_options, fit_stage_features
from fastembed_rf.training.prepare import prepare_training_data

ALPHABETS_AND_SEPARATORS = {
    "latin": ("abcdefghijklmnop", " "),
    "cyrillic": ("абвгдежзиклмнопр", " "),
    "devanagari": ("कखगघचछजझटठािीुूे", " "),
    "chinese": ("".join(map(chr, range(0x4E00, 0x4E60))), ""),
    "thai": ("กขคงจฉชซญดตถทธนบ", ""),
}


def fit_regressor(X, y, **parameters):
    return EmbeddingForestRegressor(random_state=0, n_estimators=10, **parameters).fit(X, y)


def fit_derived_features(X, y, time_col=None, groups=None, readings=None):
    """Run both feature stages without feature selection, and return the `TrainingData`."""
    data = prepare_training_data(X, y, classify=False, seed=0, time_col=time_col, groups=groups)
    options = build_feature_options(data, time_col, readings or {})
    for stage in ("before_selection", "after_selection"):
        data = fit_stage_features(data, options, stage)
    return data


def compute_correlation(first, second):
    return np.corrcoef(first, second)[0, 1]


def make_titles(row_count, seed, script="latin"):
    """Every title is distinct, and its target is the sum of its words' effects."""
    alphabet, separator = ALPHABETS_AND_SEPARATORS[script]
    vocabulary_rng = np.random.default_rng(99)
    words = ["".join(vocabulary_rng.choice(list(alphabet), 5)) for _ in range(60)]
    effects = vocabulary_rng.normal(size=60)
    rng = np.random.default_rng(seed)
    word_indices = rng.integers(60, size=(row_count, 4))
    titles = [
        separator.join(words[index] for index in indices) + f" {seed}-{row}"
        for row, indices in enumerate(word_indices)
    ]
    x = rng.normal(size=row_count)
    y = effects[word_indices].sum(1) + 0.3 * x + 0.2 * rng.normal(size=row_count)
    return pd.DataFrame({"title": titles, "x": x}), y


def make_coordinates(row_count, seed, columns=("lat", "lon")):
    """The target is a sum of 100 Gaussian bumps, too narrow for splits on either axis."""
    surface_rng = np.random.default_rng(99)
    centers = surface_rng.random((100, 2))
    heights = surface_rng.normal(size=100)
    rng = np.random.default_rng(seed)
    points = rng.random((row_count, 2))
    squared_distances = ((points[:, None] - centers) ** 2).sum(2)
    y = np.exp(-squared_distances / 0.002) @ heights + 0.1 * rng.normal(size=row_count)
    return pd.DataFrame(points + np.array([48, -3]), columns=list(columns)), y
