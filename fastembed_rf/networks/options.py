"""The architecture and training options of the fold networks."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any, Literal, NamedTuple

from fastembed_rf.common.hints import Device
from fastembed_rf.networks.inputs import NUMERIC_EMBEDDING_SIZE

ADAM_BETA_1 = 0.9
ADAM_BETA_2 = 0.99
DEFAULT_ROUND_COUNT = (
    16  # Each round ends with a validation, which costs time and refines the stop.
)


class OptimizerSpec(NamedTuple):
    class_name: str  # in `torch.optim`
    peak_learning_rate: float
    arguments: dict[str, Any]


ADAMW = OptimizerSpec("AdamW", 0.015, {"betas": (ADAM_BETA_1, ADAM_BETA_2)})
OptimizerName = Literal["adam", "adamw", "adamax", "nadam", "rmsprop", "adagrad", "adadelta", "sgd"]
OPTIMIZERS = {
    "adam": ADAMW,
    "adamw": ADAMW,
    "adamax": OptimizerSpec("Adamax", 0.01, {}),
    "nadam": OptimizerSpec("NAdam", 0.01, {}),
    "rmsprop": OptimizerSpec("RMSprop", 0.003, {}),
    "adagrad": OptimizerSpec("Adagrad", 0.03, {}),
    "adadelta": OptimizerSpec("Adadelta", 1.0, {}),
    "sgd": OptimizerSpec("SGD", 0.01, {"momentum": 0.9}),
}
"""By Keras's names."""


class TrainingPlan(NamedTuple):
    batch_size: int
    round_count: int
    steps_per_round: int


@dataclass(frozen=True)
class NetworkOptions:
    """None means that the value is derived from the row count."""

    layers: Sequence[int] = (64, 32)
    epochs: int | None = None
    batch_size: int | None = None
    numeric_embedding_size: int = NUMERIC_EMBEDDING_SIZE
    dropout: float = 0.0
    optimizer: str = "adam"
    device: Device = "cpu"
    n_jobs: int | None = -1
    verbose: bool = False
    step_fraction: float = 1.0  # Of the default steps and rounds. It does not affect `epochs`.

    @property
    def is_on_cpu(self) -> bool:
        return str(self.device) == "cpu"

    def plan_training(self, row_count: int) -> TrainingPlan:
        """By default, more rows get larger batches and fewer epochs. A given epoch is one round."""
        default_batch_size = int(min(max(128, 1.3 * row_count**0.5 // 32 * 32), 4096))
        batch_size = min(self.batch_size or default_batch_size, row_count)
        if self.epochs:
            return TrainingPlan(batch_size, self.epochs, ceil(row_count / batch_size))
        epoch_count = min(7, max(2.0, 7 * (150_000 / row_count) ** 0.5))
        min_step_count = min(720, 60 + 2 * row_count)
        step_count = max(epoch_count * row_count / batch_size, min_step_count)
        round_count = ceil(self.step_fraction * DEFAULT_ROUND_COUNT)
        return TrainingPlan(batch_size, round_count, ceil(step_count / DEFAULT_ROUND_COUNT))
