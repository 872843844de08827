"""The `Trainer` interface, with the inputs and hyperparameters that its implementations share."""

from typing import NamedTuple, Protocol, SupportsFloat

import numpy as np

from fastembed_rf.networks.category_dropout import CategoryDropout
from fastembed_rf.networks.layout import ParameterLayout
from fastembed_rf.networks.monotonic import NO_BOUNDS, ParameterBounds

# The embeddings' learning rate over the dense layers'. A category occurs in few steps, so it needs
# a higher rate; a much higher one memorizes rare categories.
EMBEDDING_LEARNING_RATE_RATIO = 14
# Adam would move a rare category's embedding by a full step, however small its gradient. A large
# epsilon makes such steps proportional to the gradient, so an embedding grows with its evidence.
EMBEDDING_EPSILON = 1.5e-3
DENSE_EPSILON = 1e-8
WEIGHT_DECAY = 0.05  # Of the dense weights, per unit of learning rate. More of it underfits.
WARMUP_STEP_FRACTION = (
    0.15  # A shorter warmup leaves more steps at a high rate, and is less stable.
)
# Embedding weight decay and parameter averaging touch every embedding, so they run only in a
# periodic update. A longer period is faster, and less precise.
UPDATE_PERIOD_STEP_COUNT = 4


class TrainerInputs(NamedTuple):
    """The training data of all networks. The arrays are float32."""

    layout: ParameterLayout
    rows: np.ndarray  # from `InputEncoder.encode_rows`
    targets: np.ndarray  # standardized; (row_count, target_count)
    weights: np.ndarray  # of each of `targets`
    category_dropout: CategoryDropout
    embedding_decay_rates: np.ndarray  # per step at the peak learning rate, by categorical element
    loss_scale: float
    dropout: float
    bounds: ParameterBounds = NO_BOUNDS


class StepSchedule(NamedTuple):
    """Each array has one item per step of a round."""

    step_numbers: np.ndarray  # counted from 1, over all rounds
    rate_factors: np.ndarray  # the learning rate over its peak
    update_spans: np.ndarray  # the steps since the last periodic update if one follows; otherwise 0
    averaging_weights: np.ndarray  # of the current parameters in the running average


def build_step_schedule(start: int, step_count: int, total_step_count: int) -> StepSchedule:
    """Schedule the `step_count` steps after `start`, with cosine warmup and cosine annealing.

    The running average covers about the last 20% of the steps. It is nearly as accurate as
    parameters annealed to a learning rate of zero, so early stopping costs little.
    """
    step_numbers = start + np.arange(1, step_count + 1)
    progress = (step_numbers - 1) / total_step_count
    warmup_phase = 1 - (progress + 0.02) / WARMUP_STEP_FRACTION
    annealing_phase = (progress - WARMUP_STEP_FRACTION) / (1 - WARMUP_STEP_FRACTION)
    phase = np.where(progress < WARMUP_STEP_FRACTION, warmup_phase, annealing_phase)
    rate_factors = (1 + np.cos(np.pi * phase)) / 2
    boundaries = np.r_[0:step_count:UPDATE_PERIOD_STEP_COUNT, step_count]
    update_spans = np.zeros(step_count, np.int64)
    update_spans[boundaries[1:] - 1] = np.diff(boundaries)
    averaging_weights = np.minimum(1, update_spans / (3 + 0.2 * step_numbers))
    return StepSchedule(step_numbers, rate_factors, update_spans, averaging_weights)


class Trainer(Protocol):
    """Trains several networks, and keeps a running average of their parameters."""

    def train_round(self, schedule: StepSchedule, batches: np.ndarray) -> SupportsFloat:
        """Train on row indices (network_count, step_count, batch_size); return the weighted loss.

        The loss is summed over all rows. A GPU may run until it is converted to a float.
        """

    def get_averaged_parameters(self) -> np.ndarray:
        """Return (network_count, parameter_count). Later rounds may overwrite the array."""

    def compute_total_loss(
        self, y_true: np.ndarray, raw_prediction: np.ndarray, sample_weight: np.ndarray
    ) -> float:
        """Return the weighted sum of the rows' losses."""
