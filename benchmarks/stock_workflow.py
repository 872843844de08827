"""The blog post's workflow on stock fastai and scikit-learn: the baseline for time and memory.

    stock_workflow.py TrainAndValid.csv [FIRST_VALIDATION_DAY]

It fits as many forests as the post does, at the post's settings. The post's author chose
columns manually; here the same choices are listed or made by a simple rule.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd
import torch
from fastai.tabular import all as fa
from scipy.cluster import hierarchy
from scipy.stats import spearmanr
from sklearn.ensemble import RandomForestRegressor

# The post's 18 columns, so that its 14 embeddings keep their widths on any copy of the data.
EMBEDDED = (
    "YearMade ProductSize Coupler_System fiProductClassDesc Grouser_Tracks fiSecondaryDesc "
    "fiModelDesc ProductGroup Enclosure fiModelDescriptor Hydraulics Drive_System Tire_Size "
    "Pad_Type"
).split()
CONTINUOUS = ["SalesID", "MachineID", "saleYear"]
KEPT = [*EMBEDDED, *CONTINUOUS, "ModelID"]
PRUNING_CANDIDATES = [
    "saleElapsed",
    "Hydraulics_Flow",
    "ProductGroupDesc",
    "fiBaseModel",
    "saleDayofyear",
]


def train_stock_network(frame: pd.DataFrame, splits: tuple[list[int], list[int]]) -> fa.Learner:
    procs = [fa.Categorify, fa.FillMissing, fa.Normalize]
    to = fa.TabularPandas(
        frame[[*KEPT, "SalePrice"]], procs, EMBEDDED[:], CONTINUOUS[:], "SalePrice", splits=splits
    )
    learn = fa.tabular_learner(
        to.dataloaders(1024, dl_type=fa.TabDataLoader),
        y_range=(8, 12), layers=[500, 250], n_out=1, loss_func=torch.nn.functional.mse_loss,
    )  # fmt: skip
    with learn.no_bar(), learn.no_logging():
        learn.fit_one_cycle(5, 1e-2)
    return learn


def main(
    path: str, first_validation_day: str = "2011-11-01", has_ordinal_stages: bool = True
) -> tuple[fa.Learner, float, float]:
    """Return the learner, and the seconds and the best RMSE of the stages that follow it."""
    warnings.simplefilter("ignore")
    fa.set_seed(0)
    start = time.perf_counter()

    def print_stage(stage: str, rmse: float) -> None:
        print(f"{time.perf_counter() - start:7.1f} s  {stage}: RMSE {rmse:.4f}", flush=True)

    frame = pd.read_csv(path, low_memory=False)
    frame["SalePrice"] = np.log(frame.SalePrice)
    frame["saledate"] = pd.to_datetime(frame.saledate, format="mixed").dt.as_unit("ns")
    is_validation = (frame.saledate >= first_validation_day).to_numpy()
    splits = (np.flatnonzero(~is_validation).tolist(), np.flatnonzero(is_validation).tolist())
    frame = fa.add_datepart(frame, "saledate")
    y = frame.SalePrice.to_numpy()

    def fit_forest(
        xs: pd.DataFrame, target: np.ndarray, max_samples: int = 200_000, leaf_size: int = 5
    ) -> RandomForestRegressor:
        return RandomForestRegressor(
            40, max_samples=min(max_samples, len(xs)), max_features=0.5, min_samples_leaf=leaf_size,
            oob_score=True, n_jobs=-1,
        ).fit(xs, target)  # fmt: skip

    def evaluate_forest(xs: pd.DataFrame) -> tuple[pd.Series, float]:
        model = fit_forest(xs[~is_validation], y[~is_validation])
        error = np.sqrt(np.mean((model.predict(xs[is_validation]) - y[is_validation]) ** 2))
        return pd.Series(model.feature_importances_, xs.columns), error

    def run_pruning_trials(xs: pd.DataFrame, candidate_count: int) -> float:
        """The post's redundancy and out-of-domain trials; returns the best error among them."""
        evaluate_forest(xs)
        order = hierarchy.leaves_list(
            hierarchy.linkage(np.nan_to_num(spearmanr(xs[~is_validation])[0]))
        )
        for drop in [
            [],
            *([c] for c in xs.columns[order[:candidate_count]]),
            xs.columns[order[:3]],
        ]:
            fit_forest(xs[~is_validation].drop(columns=drop), y[~is_validation], 50_000, 15)
        evaluate_forest(xs)
        drift = pd.Series(fit_forest(xs, is_validation).feature_importances_, xs.columns).nlargest(
            3
        )
        return min(evaluate_forest(xs.drop(columns=drop))[1] for drop in [[], *drift.index])

    cont, cat = fa.cont_cat_split(frame, 1, dep_var="SalePrice")
    frame[cont] = frame[cont].fillna(frame[cont].median())
    to = fa.TabularPandas(frame, [fa.Categorify], cat, cont, y_names="SalePrice", splits=splits)
    xs = to.xs.sort_index()
    if has_ordinal_stages:
        print_stage(f"forest, all {xs.shape[1]} columns", evaluate_forest(xs)[1])
        run_pruning_trials(xs[KEPT + PRUNING_CANDIDATES], 10)
        evaluate_forest(xs[KEPT].drop(columns="ModelID"))
        evaluate_forest(xs[KEPT].drop(columns="fiModelDesc"))
        print_stage(f"forest, pruned to {len(KEPT)} columns", evaluate_forest(xs[KEPT])[1])
    xs = xs[KEPT]

    learn = train_stock_network(frame, splits)
    with learn.no_bar(), learn.no_logging():
        predicted, actual = learn.get_preds()
    print_stage("net", float(((predicted - actual) ** 2).mean().sqrt()))

    network_end = time.perf_counter()
    codes = pd.concat([learn.dls.train_ds.cats, learn.dls.valid_ds.cats]).sort_index()
    blocks = [
        pd.DataFrame(layer.weight.detach().cpu().numpy()[codes[name]]).add_prefix(f"{name}_")
        for name, layer in zip(EMBEDDED, learn.model.embeds, strict=True)
    ]
    xs = pd.concat([xs.drop(columns=EMBEDDED), *blocks], axis=1)
    importance, error = evaluate_forest(xs)
    print_stage(f"forest, {xs.shape[1]} columns with embeddings", error)
    xs = xs[importance.nlargest(36).index]
    evaluate_forest(xs)
    pruned_error = run_pruning_trials(xs, 6)
    print_stage("forest, embeddings pruned", pruned_error)
    return learn, time.perf_counter() - network_end, min(error, pruned_error)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
