"""Entity embeddings and a fast, inspectable random forest for tables with many categories."""

# Each module is imported on first use of one of its names, since scikit-learn takes a second.
__lazy_modules__ = [
    "fastembed_rf.bulldozers.data",
    "fastembed_rf.bulldozers.experiment",
    "fastembed_rf.bulldozers.sample",
    "fastembed_rf.common.matrix",
    "fastembed_rf.estimators.embedding_forest",
    "fastembed_rf.estimators.encoder",
    "fastembed_rf.explain",
    "fastembed_rf.explain.backtest",
    "fastembed_rf.helpers.dates",
    "fastembed_rf.helpers.embeddings",
    "fastembed_rf.helpers.forests",
    "fastembed_rf.helpers.learner_forest",
    "fastembed_rf.helpers.learner_training",
    "fastembed_rf.helpers.plots",
    "fastembed_rf.helpers.selection",
    "fastembed_rf.helpers.transfer",
    "fastembed_rf.trees.random_forest",
    "fastembed_rf.utils",
]

import fastembed_rf.explain as explain
import fastembed_rf.utils as utils
from fastembed_rf.bulldozers.data import read_bulldozers
from fastembed_rf.bulldozers.experiment import run_bulldozers
from fastembed_rf.bulldozers.sample import synthetic_bulldozers
from fastembed_rf.common.matrix import Group, GroupedMatrix
from fastembed_rf.estimators.embedding_forest import (
    EmbeddingForestClassifier,
    EmbeddingForestRegressor,
    load,
)
from fastembed_rf.estimators.encoder import EmbeddingEncoder
from fastembed_rf.explain.backtest import run_backtest
from fastembed_rf.helpers.dates import add_datepart, split_by_time
from fastembed_rf.helpers.embeddings import embed_features, prep_xs
from fastembed_rf.helpers.forests import get_oob, m_rmse, r_mse, rf, rf_feat_importance
from fastembed_rf.helpers.learner_forest import fit_forest
from fastembed_rf.helpers.learner_training import train_embeddings
from fastembed_rf.helpers.plots import cluster_columns, plot_fi
from fastembed_rf.helpers.selection import drop_out_of_domain, drop_redundant, drop_unimportant
from fastembed_rf.helpers.transfer import copy_embeddings
from fastembed_rf.trees.random_forest import FastRandomForestClassifier, FastRandomForestRegressor

__version__ = "0.3.0"

__all__ = [
    "EmbeddingEncoder",
    "EmbeddingForestClassifier",
    "EmbeddingForestRegressor",
    "FastRandomForestClassifier",
    "FastRandomForestRegressor",
    "Group",
    "GroupedMatrix",
    "add_datepart",
    "cluster_columns",
    "copy_embeddings",
    "drop_out_of_domain",
    "drop_redundant",
    "drop_unimportant",
    "embed_features",
    "explain",
    "fit_forest",
    "get_oob",
    "load",
    "m_rmse",
    "plot_fi",
    "prep_xs",
    "r_mse",
    "read_bulldozers",
    "rf",
    "rf_feat_importance",
    "run_backtest",
    "run_bulldozers",
    "split_by_time",
    "synthetic_bulldozers",
    "train_embeddings",
    "utils",
]
