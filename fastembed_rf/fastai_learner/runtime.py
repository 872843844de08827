"""Importing and seeding fastai without changing global state. Import this module before fastai."""

import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import pandas as pd

# On import, fastai sets pandas options and warning filters. These contexts restore them.
with (
    warnings.catch_warnings(action="ignore"),
    pd.option_context("mode.chained_assignment", pd.get_option("mode.chained_assignment")),
    pd.option_context("display.max_colwidth", pd.get_option("display.max_colwidth")),
):
    try:
        import fastai.callback.progress
        import fastai.callback.schedule
        import fastai.tabular.learner  # noqa: F401
        import torch
    except ImportError as error:
        raise ImportError(
            f"train_embeddings needs fastai and torch ({error}). Run: pip install fastai"
        ) from error


@contextmanager
def seed_global_generators(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators that fastai's model and loaders use, and restore them on exit."""
    python_state = random.getstate()
    is_gpu = device.type != "cpu"
    with (
        torch.random.fork_rng(devices=[]),
        torch.random.fork_rng([device], enabled=is_gpu, device_type=device.type),
    ):
        if is_gpu:
            torch.manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)
        random.seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
