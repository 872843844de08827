"""Small training runs for the tests of the networks."""

import numpy as np

from fastembed_rf.losses import LOSSES, REGRESSION_LOSSES, create_regression_loss
from fastembed_rf.networks.options import NetworkOptions
from fastembed_rf.networks.training import train_networks
from fastembed_rf.training.prepare import prepare_training_data

# (loss, class_count, dropout): every registered loss, and dropout once.
TRAINING_CASES = [
    *((name, 0, 0.0) for name in REGRESSION_LOSSES),
    *((name, count, 0.0) for name in LOSSES if name not in REGRESSION_LOSSES for count in (2, 5)),
    ("squared_error", 0, 0.3),
]


def discretize_target(y, class_count):
    """Return `y` as `class_count` classes, or unchanged if that is 0."""
    return y.astype(int) % class_count if class_count else y


def train_three_networks(X, y, classify=False, epochs=1, loss="squared_error", **options):
    """Return the result and the table. Row i is in fold i % 3; fold 0 is not validated."""
    quantile = 0.7 if loss == "quantile" else None
    regression_loss = None if classify else create_regression_loss(loss, quantile, None)
    data = prepare_training_data(X, y, classify=classify, seed=0, loss=regression_loss)
    fold_indices = np.arange(len(X)) % 3
    embedding_sizes = dict.fromkeys(data.schema.cardinalities, 3)
    network_options = NetworkOptions([21, 10], epochs=epochs, **options)
    result = train_networks(
        data, embedding_sizes, fold_indices, 3, fold_indices > 0, network_options
    )
    return result, data.table


def train_case(X, y, case, device):
    loss, class_count, dropout = case
    y = discretize_target(y, class_count)
    return train_three_networks(X, y, class_count > 0, 3, loss, dropout=dropout, device=device)[0]
