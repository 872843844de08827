"""The statistics of an assembled model, which the explanations read."""

from dataclasses import replace

import pandas as pd

from fastembed_rf.data.dataset import TrainingData
from fastembed_rf.ensemble.forest import get_main_forest
from fastembed_rf.model.contributions import compute_column_importances
from fastembed_rf.model.drift import fit_histograms
from fastembed_rf.model.predictor import Model
from fastembed_rf.training.category_descriptors import compute_category_descriptors


def add_model_statistics(model: Model, data: TrainingData) -> Model:
    """Return `model` with its statistics. `data` has the observed target."""
    return replace(
        model,
        category_descriptors=compute_category_descriptors(data, _rank_arrays(model, data)),
        histograms=fit_histograms(
            model.schema, model.get_embeddings_by_column(), data.source, data.table
        ),
        importances=compute_column_importances(model, data.table),
    )


def _rank_arrays(model: Model, data: TrainingData) -> list[str]:
    """Return the names of a table's arrays, by descending importance in the main forest."""
    tree_column_importances = pd.Series(get_main_forest(model.members).feature_importances_)
    importances = tree_column_importances.groupby(model.tree_encoder.array_names).sum()
    return sorted(data.schema.features_by_array, key=lambda name: -importances.get(name, 0))
