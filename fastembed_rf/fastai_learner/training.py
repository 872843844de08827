"""Training fastai's tabular model, as the blog post does."""

import tempfile
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from fastembed_rf.fastai_learner.runtime import seed_global_generators

# isort: split
import torch
from fastai.callback.core import Callback
from fastai.losses import CrossEntropyLossFlat
from fastai.metrics import accuracy, error_rate, top_k_accuracy
from fastai.tabular.core import TabularPandas
from fastai.tabular.learner import TabularLearner
from fastai.tabular.model import TabularModel, get_emb_sz
from fastai.torch_core import default_device
from torch import nn

from fastembed_rf.common.devices import find_device, limit_torch_threads
from fastembed_rf.common.progress import create_progress_bar
from fastembed_rf.data.tabular_pandas import get_proc_attribute
from fastembed_rf.data.target import Target
from fastembed_rf.fastai_learner.cpu_fast_path import CpuFastPathCallback, has_native_bfloat16
from fastembed_rf.fastai_learner.cuda_graph import CudaGraphCallback
from fastembed_rf.fastai_learner.loaders import build_dataloaders
from fastembed_rf.fastai_learner.optimizer import FusedAdamW
from fastembed_rf.networks.category_dropout import compute_dropout_probabilities

# More dropout trains the unknown embedding better, and the rare categories' embeddings less.
DROPOUT_STRENGTH_ROW_COUNT = 8
# The widest float32 spacing of the target, in standard deviations. At this limit, rounding adds
# 0.03 standard deviations of noise; a lower one would reject targets that train well.
MAX_TARGET_SPACING_STDS = 0.1
# Options that supply Python code to a training step, which a CUDA graph's replay would skip.
USER_CODE_OPTIONS = ("cbs", "loss_func", "opt_func", "splitter", "act_cls")


class TemporaryDirectoryLearner(TabularLearner):
    """A learner whose `lr_find` writes its checkpoint to a temporary directory, not `models`."""

    model_dir: Any

    def lr_find(self, *args: Any, **kwargs: Any) -> Any:
        original_directory = self.model_dir
        with tempfile.TemporaryDirectory() as temporary_directory:
            self.model_dir = temporary_directory
            try:
                return super().lr_find(*args, **kwargs)
            finally:
                self.model_dir = original_directory


class ScaledSquaredError:
    """The squared error in units of `target_scale`, so that the target's unit has no effect."""

    def __init__(self, target_scale: float) -> None:
        self.target_scale = target_scale
        self.reduction = "mean"

    def __call__(self, y_pred: torch.Tensor, y_true: torch.Tensor) -> torch.Tensor:
        squares = ((y_pred - y_true.view_as(y_pred)) / self.target_scale).square()
        return squares.mean() if self.reduction == "mean" else squares.flatten(1).mean(1)


class CategoryDropoutCallback(Callback):
    """Trains the unknown embedding by masking categories, the rare ones most often."""

    def __init__(self, training_codes: np.ndarray) -> None:
        probabilities = [
            compute_dropout_probabilities(np.bincount(codes), DROPOUT_STRENGTH_ROW_COUNT)
            for codes in training_codes.T
        ]
        self.probabilities = torch.from_numpy(
            np.concatenate([[], *probabilities], dtype=np.float32)
        )
        self.offsets = torch.from_numpy(np.cumsum([0, *map(len, probabilities)])[:-1])

    def before_batch(self) -> None:
        if not self.learn.training:
            return
        codes, numbers = self.learn.xb
        self.probabilities = self.probabilities.to(codes.device)
        self.offsets = self.offsets.to(codes.device)
        indices = (codes + self.offsets).clamp(max=len(self.probabilities) - 1)
        probabilities = self.probabilities[indices]
        is_kept = torch.rand_like(probabilities) >= probabilities
        self.learn.xb = (codes * is_kept, numbers)


class _ProgressBarCallback(Callback):
    run_valid = False

    def __init__(self, bar: tqdm) -> None:
        self.bar = bar

    def after_batch(self) -> None:
        self.bar.update()


def _check_float32_precision(target: Target, y_name: Hashable) -> None:
    """Raise if float32, the dtype of the model's outputs, cannot resolve the target's variation."""
    if not np.ptp(target.values):
        return
    magnitude = np.abs(target.values).max()
    with np.errstate(over="ignore", invalid="ignore"):
        spacing = float(np.spacing(np.float32(magnitude)))  # NaN on overflow
    standard_deviation = target.compute_scale()
    if not spacing <= MAX_TARGET_SPACING_STDS * standard_deviation:
        raise ValueError(
            f"The target {y_name!r} has values up to {magnitude:.3g} in magnitude and a standard "
            f"deviation of {standard_deviation:.3g}, which fastai's float32 outputs cannot "
            "resolve. Standardize it first: (y - y.mean()) / y.std()."
        )


def _resolve_y_range(target: Target, y_range: tuple[float, float] | None) -> tuple[float, float]:
    """Validate `y_range`, or return the target's range with a margin of 10% on each side."""
    low = float(target.values.min())
    high = float(target.values.max())
    if y_range is None:
        margin = 0.1 * (high - low) or max(abs(low), 1.0)
        return low - margin, high + margin
    if low < y_range[0] or high > y_range[1]:
        raise ValueError(
            f"y_range {tuple(y_range)} excludes training targets, which range from {low:g} to "
            f"{high:g}. Widen it, or omit it."
        )
    return y_range


def fit_learner(
    training: TabularPandas,
    validation: TabularPandas,
    target: Target,
    *,
    layers: list[int],
    emb_szs: dict[Any, int],
    epochs: int,
    lr: float,
    batch_size: int,
    seed: int,
    n_jobs: int | None,
    verbose: bool,
    **options: Any,
) -> TabularLearner:
    """Train on the rows of `training`, whose target is `target`. `options` are passed to fastai."""
    requested_device = options.pop("device", None)
    device = find_device(requested_device or default_device())
    config = dict(options.pop("config", None) or {})
    config["y_range"] = options.pop("y_range", None) or config.get("y_range")
    output_count = options.pop("n_out", None) or target.class_count or 1
    if target.class_count:
        loss = CrossEntropyLossFlat()
    else:
        _check_float32_precision(
            target, get_proc_attribute(training, "y_name", training.y_names[0])
        )
        loss = ScaledSquaredError(target.compute_scale())
        config["y_range"] = _resolve_y_range(target, config["y_range"])
    defaults = {"loss_func": loss, "opt_func": FusedAdamW, "wd_bn_bias": True, "train_bn": False}
    with seed_global_generators(seed, device), limit_torch_threads(n_jobs):
        dls = build_dataloaders(training, validation, batch_size, device)
        columns = get_proc_attribute(training, "column_by_feature", {})
        sizes = {columns.get(str(name), name): size for name, size in emb_szs.items()}
        embedding_shapes = get_emb_sz(dls.train_ds, sizes)
        model = TabularModel(embedding_shapes, len(dls.cont_names), output_count, layers, **config)
        for embedding in model.embeds:
            embedding.weight.detach()[0] = 0
        learn = TemporaryDirectoryLearner(dls, model.to(device), **(defaults | options))
        training_codes = training.cats.to_numpy(np.int64)
        learn.add_cb(CategoryDropoutCallback(training_codes))
        bar = create_progress_bar("Training the net", verbose, total=epochs * len(dls.train))
        callbacks = [_ProgressBarCallback(bar)]
        # A user's callback may hook or save the model, so it must get fastai's own.
        if device.type == "cpu" and not options.get("cbs"):
            callbacks.append(CpuFastPathCallback(batch_size, has_native_bfloat16()))
        has_user_code = any((options | config).get(name) for name in USER_CODE_OPTIONS)
        # The graphs have run only on a simulated GPU, so they are not a default.
        if requested_device and device.type == "cuda" and not has_user_code:
            callbacks.append(CudaGraphCallback())
        with bar, learn.no_bar(), learn.no_logging():
            learn.fit_one_cycle(epochs, lr, cbs=callbacks)
    for embedding, codes in zip(model.embeds, training_codes.T):
        # fastai can give a category that occurs only in validation its own, untrained row.
        weights = embedding.weight.detach()
        is_untrained = np.bincount(codes, minlength=len(weights)) == 0
        weights[torch.from_numpy(is_untrained).to(weights.device)] = weights[0].clone()
    return learn


def needs_class_target(options: Mapping[str, Any]) -> bool:
    """Whether a metric or the loss in `options` compares each row's highest output with a class."""
    metrics = options.get("metrics")
    metrics = list(metrics) if isinstance(metrics, Iterable) else [metrics]
    return any(
        function in (accuracy, error_rate, top_k_accuracy, nn.functional.cross_entropy)
        or isinstance(function, CrossEntropyLossFlat | nn.CrossEntropyLoss)
        or getattr(function, "dim_argmax", None) is not None
        for function in [*metrics, options.get("loss_func")]
    )


def predict_rows(learn: TabularLearner, frame: pd.DataFrame, batch_size: int = 4096) -> np.ndarray:
    """Predict a raw `frame` with a learner from `fit_learner`, as (row_count, output_count)."""
    callbacks = [CpuFastPathCallback(batch_size)] if learn.dls.device.type == "cpu" else []
    with limit_torch_threads(-1), learn.no_bar():
        loader = learn.dls.test_dl(frame, bs=batch_size)
        y_pred, _ = learn.get_preds(dl=loader, cbs=callbacks)
    return y_pred.double().numpy()
