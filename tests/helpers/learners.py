"""Synthetic tables, and learners that stock fastai trains on them."""

import numpy as np
import pandas as pd

import fastembed_rf.fastai_learner.runtime  # noqa: F401

# isort: split
import torch
from fastai.learner import load_learner
from fastai.tabular.core import Categorify, FillMissing, Normalize, TabDataLoader, TabularPandas
from fastai.tabular.learner import tabular_learner

CAT_NAMES = ["shop", "size", "rate"]
CONT_NAMES = ["price", "price_copy", "hours", "constant"]
PROCS = [Categorify, FillMissing, Normalize]
TRAINING_ROW_COUNT = 1200
RATES = [0.1, 0.2, 1 / 3, 0.7, 1.1, 2.0]


def make_table(row_count=1600, seed=0):
    """Return a frame with the target `y`. Shop "late" occurs only after the training rows."""
    rng = np.random.default_rng(seed)
    shops = rng.integers(30, size=row_count)
    frame = pd.DataFrame(
        {
            "shop": [f"s{shop}" for shop in shops],
            "size": rng.choice(np.array(["S", "L", None]), row_count),
            "rate": rng.choice(RATES, row_count),
            "price": rng.normal(10, 2, row_count).round(2),
            "hours": np.where(
                rng.random(row_count) < 0.2, np.nan, rng.integers(99, size=row_count)
            ),
            "constant": 1.0,
        }
    )
    frame["price_copy"] = 3 * frame["price"]
    y = np.random.default_rng(9).normal(size=30)[shops] + frame["price"] / 2 + frame["rate"]
    y += frame["size"].isna() + frame["hours"].isna() + rng.normal(0, 0.4, row_count)
    frame.loc[row_count - 3 :, "shop"] = "late"
    return frame.assign(y=y)


def label_classes(frame, labels=("low", "middle", "high")):
    return frame.assign(y=pd.qcut(frame["y"], len(labels), labels=labels).astype(str))


def build_tabular_pandas(frame, procs=PROCS, cat_names=CAT_NAMES, **options):
    splits = (list(range(TRAINING_ROW_COUNT)), list(range(TRAINING_ROW_COUNT, len(frame))))
    return TabularPandas(
        frame, procs[:], cat_names[:], CONT_NAMES[:], "y", splits=splits, **options
    )


def build_learner(to, **options):
    torch.manual_seed(0)
    dls = to.dataloaders(100, dl_type=TabDataLoader, device="cpu")
    dls.train.rng.seed(0)
    return tabular_learner(dls, **{"layers": [24, 12], **options})


def train_learner(learn, epoch_count=4):
    with learn.no_bar(), learn.no_logging():
        learn.fit_one_cycle(epoch_count, 4e-2)
    return learn


def predict_validation_rows(learn):
    with learn.no_bar():
        return learn.get_preds()[0].double().numpy()


def export_and_load(learn, directory):
    learn.export(directory / "learner.pkl")
    return load_learner(directory / "learner.pkl")
