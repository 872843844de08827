"""Fitting and applying a forest to a `Target`, whether it has classes or numbers."""

__lazy_modules__ = ["fastembed_rf.trees.random_forest"]  # Loading a model fits no forest.

from typing import Any

import numpy as np

from fastembed_rf.common.matrix import GroupedMatrix
from fastembed_rf.data.target import Target
from fastembed_rf.trees.predictor import pack_forest, predict_out_of_bag
from fastembed_rf.trees.random_forest import FastRandomForestClassifier, FastRandomForestRegressor


def create_forest(target: Target, **parameters: Any) -> Any:
    """Return an unfitted classifier if `target` has classes, and otherwise a regressor."""
    if target.class_count:
        return FastRandomForestClassifier(**parameters)
    return FastRandomForestRegressor(**parameters)


def fit_out_of_bag(forest: Any, X: GroupedMatrix, target: Target) -> np.ndarray:
    """Fit `forest`, and return its out-of-bag predictions as (row_count, output_count).

    A row that is in every bootstrap sample gets zeros.
    """
    # `oob_score` would warn of such rows, and keep per-row data that a pickle must not hold.
    forest.fit(X, target.values, get_sample_weight(target))
    bitmaps = [
        np.packbits(np.bincount(row_indices, minlength=X.shape[0]) == 0)
        for row_indices in forest.estimators_samples_
    ]
    return predict_out_of_bag(pack_forest(forest), X, bitmaps, forest.n_jobs)


def predict_outputs(forest: Any, X: GroupedMatrix, class_count: int) -> np.ndarray:
    """Return (row_count, output_count) predictions. A class absent from training gets zeros."""
    if not class_count:
        return forest.predict(X)[:, None]
    probabilities = np.zeros((X.shape[0], class_count))
    probabilities[:, forest.classes_] = forest.predict_proba(X)
    return probabilities


def get_sample_weight(target: Target) -> np.ndarray | None:
    """Return the weights, or None if they are equal, since that makes the bootstrap faster."""
    return target.weights if np.ptp(target.weights) else None
