"""Training on CUDA, beside this machine's CPU cores and stock fastai. Every run is warm.

gpu.py [fits] [networks] [learners]
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import cases
import joblib
import numpy as np
import pandas as pd
import torch
from common import ensure_full_size_file, print_table, run_benchmarks, time_call

import fastembed_rf as fe
from fastembed_rf.networks.training import train_shared_networks
from fastembed_rf.training import pipeline

REPEAT_COUNT = 3
NETWORK_OPTIONS = {
    "default": {},
    "(128, 128, 128), 12 epochs": {"layers": (128, 128, 128), "epochs": 12},
}


@cache
def load_full_size() -> cases.Case:
    """The synthetic table of the Kaggle file's size, with the blog post's split."""
    frame = pd.read_csv(ensure_full_size_file(), low_memory=False)
    frame["saledate"] = pd.to_datetime(frame["saledate"], format="mixed")
    y = np.log(frame.pop("SalePrice").to_numpy())
    return cases.Case(frame, y, *cases.split_by_mask(frame["saledate"] < "2011-11-01"), "rmse")


def compare_runs(runs: dict[str, Callable[[], Any]]) -> dict[str, Any]:
    """Median seconds and RMSE of a peer and then our CUDA path. Each run returns residuals."""
    row: dict[str, Any] = {}
    for name, run in runs.items():
        results = [time_call(run) for _ in range(REPEAT_COUNT)]
        row[f"{name} seconds"] = np.median([seconds for seconds, _ in results])
        row[f"{name} RMSE"] = np.sqrt(np.mean(np.square(results[0][1])))
    peer, ours = runs
    row["speed-up"] = row[f"{peer} seconds"] / row[f"{ours} seconds"]
    row["reproducible"] = all(np.array_equal(results[0][1], each) for _, each in results)
    return row


def fit_estimator(case: cases.Case, device: str) -> np.ndarray:
    model = fe.EmbeddingForestRegressor(device=device, random_state=0)
    model.fit(case.X.iloc[case.train], case.y[case.train])
    return model.predict(case.X.iloc[case.test]) - case.y[case.test]


def compare_fits() -> None:
    """Whole default fits, each with its prediction of the test rows."""
    tables = {"bulldozers": cases.load_bulldozers(), "rossmann": cases.load_rossmann()}
    tables["synthetic, full size"] = load_full_size()
    rows = {
        name: compare_runs({d: partial(fit_estimator, case, d) for d in ("cpu", "cuda")})
        for name, case in tables.items()
    }
    print_table(rows)


def compare_networks() -> None:
    """The networks' stage of a full-size fit, with its preparation and out-of-fold predictions."""
    with patch.object(pipeline, "train_shared_networks", wraps=train_shared_networks) as spy:
        fit_estimator(load_full_size(), "cuda")
    [data], *arguments, options, dropout_rules = spy.call_args.args

    def train_networks(**changes: Any) -> np.ndarray:
        changed = replace(options, **changes)
        [trained] = train_shared_networks([data], *arguments, changed, dropout_rules)
        return trained.out_of_fold[:, 0] - data.target.values

    rows = {
        name: compare_runs(
            {d: partial(train_networks, device=d, **changes) for d in ("cpu", "cuda")}
        )
        for name, changes in NETWORK_OPTIONS.items()
    }
    print_table(rows)


def compare_learners() -> None:
    """`train_embeddings` and stock fastai, both on CUDA, at the blog post's settings."""
    from stock_workflow import CONTINUOUS, EMBEDDED, train_stock_network

    case = load_full_size()
    frame = case.X.assign(saleYear=case.X["saledate"].dt.year, SalePrice=case.y)
    splits = (case.train.tolist(), case.test.tolist())

    def compute_residuals(learn: Any) -> np.ndarray:
        with learn.no_bar():
            predicted, actual = learn.get_preds()
        return (predicted - actual).numpy()

    options = {
        "cat_names": EMBEDDED,
        "cont_names": CONTINUOUS,
        "y_range": (8, 12),
        "device": "cuda",
    }
    train = partial(fe.train_embeddings, splits=splits, random_state=0, verbose=False, **options)
    runs = {
        "fastai": lambda: compute_residuals(train_stock_network(frame, splits)),
        "ours": lambda: compute_residuals(train(frame, "SalePrice")),
    }
    print_table({"synthetic, full size": compare_runs(runs)})


if __name__ == "__main__":
    if not torch.cuda.is_available():
        print("Skipped: torch finds no CUDA device.")
        sys.exit(0)
    print(f"{torch.cuda.get_device_name()}, {joblib.cpu_count()} cores, torch {torch.__version__}")
    run_benchmarks(fits=compare_fits, networks=compare_networks, learners=compare_learners)
