"""The networks' standardized targets, and their loss on validation rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fastembed_rf.common.parallel import map_threads
from fastembed_rf.data.target import Target
from fastembed_rf.losses.base import Baseline
from fastembed_rf.networks.predictor import FoldNetworks
from fastembed_rf.networks.trainers.base import Trainer, TrainerInputs


def stack_targets(
    targets: Sequence[Target], baselines: Sequence[Baseline]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the standardized values and their weights, as float32 (row_count, target_count).

    A target's weights include its loss scale, relative to that of the first.
    """
    values = []
    weights = []
    for target, baseline in zip(targets, baselines, strict=True):
        values.append((target.values - baseline.center) / baseline.scale)
        loss_scale = baseline.loss_scale / baselines[0].loss_scale
        weights.append(loss_scale * target.weights / target.weights.mean())
    return np.stack(values, 1, dtype=np.float32), np.stack(weights, 1, dtype=np.float32)


class Validator:
    """Computes the mean loss over all networks, each on its own rows of `inputs`."""

    def __init__(
        self,
        networks: FoldNetworks,
        inputs: TrainerInputs,
        row_indices: list[np.ndarray],
        mask_rows: Callable[[np.ndarray, int], np.ndarray],
        n_jobs: int | None,
    ) -> None:
        all_indices = np.concatenate(row_indices)
        self.networks = networks
        self.rows = [mask_rows(inputs.rows[each], index) for index, each in enumerate(row_indices)]
        self.targets = inputs.targets[all_indices]
        self.weights = inputs.weights[all_indices]
        self.loss_scales = inputs.loss_scale * inputs.weights.mean(0, dtype=float)
        self.n_jobs = n_jobs
        self.history: list[list[float]] = []  # each call's loss by target

    def compute_loss(self, trainer: Trainer) -> float:
        averaged = replace(self.networks, parameters=trainer.get_averaged_parameters())

        def predict_fold(index: int) -> np.ndarray:
            return averaged.select_network(index).predict_raw(self.rows[index])[0]

        raw_prediction = np.vstack(map_threads(predict_fold, range(len(self.rows)), self.n_jobs))
        raw_by_target = np.hsplit(raw_prediction, len(self.loss_scales))
        losses = []
        for loss_scale, *arrays in zip(
            self.loss_scales, self.targets.T, raw_by_target, self.weights.T
        ):
            total_loss = trainer.compute_total_loss(*map(np.ascontiguousarray, arrays))
            losses.append(float(loss_scale) * total_loss / float(arrays[-1].sum()))
        self.history.append(losses)
        return float(np.mean(losses))
