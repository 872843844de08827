"""`fit_forest` and `copy_embeddings`, with learners that stock fastai trained.

python benchmarks/learners.py [accuracy] [noise] [transfer] [speed]
"""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import stock_workflow
from accuracy import compute_test_error, fit_model, get_seeds
from cases import Case, list_cases
from common import (
    compute_geometric_mean,
    ensure_full_size_file,
    print_table,
    run_benchmarks,
    time_call,
)
from fastai.tabular import all as fa

import fastembed_rf as fe

TASK_NAMES = ("bulldozers", "rossmann", "adult", "wages", "employee_salaries", "amazon_access")
SMALL_TABLE_ROW_COUNT = 2000
NO_PRUNING = {"drop_unimportant": False, "drop_redundant": False, "drop_out_of_domain": False}


def load_case(name: str) -> Case:
    """Return the task with its dates as parts, since fastai has no date columns."""
    case = list_cases()[name]()
    X = case.X
    for column in X.select_dtypes("datetime"):
        X = fe.add_datepart(X, column)
    return replace(case, X=X, time_col=None)


def build_learner(case: Case, seed: int) -> Any:
    """Return fastai's default learner, whose validation rows are the test rows."""
    fa.set_seed(seed)
    frame = case.X.assign(target=case.y)
    cont_names, cat_names = fa.cont_cat_split(frame, 50, dep_var="target")
    # `FillMissing` rejects a missing value in a column that had none in training.
    complete_names = [name for name in cont_names if frame[name].iloc[case.train].notna().all()]
    frame = frame.fillna(frame[complete_names].iloc[case.train].median())
    to = fa.TabularPandas(
        frame,
        [fa.Categorify, fa.FillMissing, fa.Normalize],
        cat_names,
        cont_names,
        "target",
        fa.CategoryBlock() if case.is_classification else fa.RegressionBlock(),
        splits=(case.train.tolist(), case.test.tolist()),
    )
    y_train = case.y[case.train]
    margin = 0.1 * np.ptp(y_train)
    y_range = None if case.is_classification else (y_train.min() - margin, y_train.max() + margin)
    batch_size = int(np.clip(len(case.train) // 64, 32, 1024))
    dls = to.dataloaders(batch_size, val_bs=4096, dl_type=fa.TabDataLoader)
    return fa.tabular_learner(dls, y_range=y_range)


def train_learner(case: Case, learn: Any) -> float:
    """Train for one cycle of five epochs, and return the test error."""
    with learn.no_bar(), learn.no_logging():
        learn.fit_one_cycle(5, 1e-2)
        return case.compute_error(learn.get_preds()[0].double().numpy()[:, -1])


def evaluate_forest(case: Case, learn: Any, seed: int, **options: Any) -> float:
    return compute_test_error(case, fe.fit_forest(learn, random_state=seed, **options))


def benchmark_accuracy() -> None:
    """Print the mean test errors of the seeds."""
    rows = {}
    for name in TASK_NAMES:
        case = load_case(name)
        results = []
        for seed in get_seeds():
            learn = build_learner(case, seed)
            evaluate = partial(evaluate_forest, case, learn, seed)
            results.append(
                {
                    "learner": train_learner(case, learn),
                    "forest on codes": evaluate(embed=False, **NO_PRUNING),
                    "fit_forest": evaluate(),
                    "with the blend": evaluate(blend=True),
                }
            )
        rows[name] = pd.DataFrame(results).mean().to_dict()
    print_table(rows)


def evaluate_unprotected_forest(case: Case, learn: Any, seed: int) -> float:
    """Return the error of a forest on all the embeddings as they are, as in the blog post."""
    xs = fe.embed_features(learn, fe.prep_xs(learn, case.X))
    y = case.y.astype(bool) if case.is_classification else case.y
    forest = fe.rf(xs.iloc[case.train], y[case.train], oob_score=False, random_state=seed)
    return case.compute_error(case.predict_scores(forest, xs.iloc[case.test]))


def benchmark_noise() -> None:
    """Print the error with a random id of two training rows per category, over that without."""
    rows = {}
    for name in ("bulldozers", "adult", "employee_salaries"):
        case = load_case(name)
        results = []
        for seed in get_seeds():
            rng = np.random.default_rng(seed)
            ids = rng.integers(len(case.train) // 2, size=len(case.X))
            ids[case.train] = rng.permutation(len(case.train)) // 2
            errors = []
            for variant in (case, replace(case, X=case.X.assign(noise=ids.astype(str)))):
                learn = build_learner(variant, seed)
                measures = {
                    "learner": train_learner(variant, learn),
                    "embed_features and rf": evaluate_unprotected_forest(variant, learn, seed),
                    "fit_forest": evaluate_forest(variant, learn, seed),
                    "with the blend": evaluate_forest(variant, learn, seed, blend=True),
                }
                errors.append(pd.Series(measures))
            results.append(errors[1] / errors[0])
        rows[name] = pd.DataFrame(results).mean().to_dict()
    print_table(rows)


def benchmark_transfer() -> None:
    """Print the error of a learner on a small sample with copied embeddings, over that without."""
    rows = {}
    for name in TASK_NAMES:
        case = load_case(name)
        results = []
        for seed in get_seeds():
            sample = np.random.default_rng(seed).permutation(case.train)[:SMALL_TABLE_ROW_COUNT]
            small_case = replace(case, train=sample)
            baseline_error = train_learner(small_case, build_learner(small_case, seed))
            ratios = {}
            for label, source_case in (("the same rows", small_case), ("all rows", case)):
                learn = build_learner(small_case, seed)
                source = fit_model(source_case, preset="fast", random_state=seed)
                if source.embeddings_:  # On few rows, the model can keep no embedded column.
                    fe.copy_embeddings(source, learn)
                ratios[f"from {label}"] = train_learner(small_case, learn) / baseline_error
            results.append(ratios)
        rows[name] = pd.DataFrame(results).mean().to_dict()
    table = print_table(rows)
    print_table({"geometric mean": table.apply(compute_geometric_mean).to_dict()})


def benchmark_speed() -> None:
    """Time the post's steps after its network, on the synthetic table of full size."""
    learn, stock_seconds, stock_error = stock_workflow.main(
        str(ensure_full_size_file()), has_ordinal_stages=False
    )
    small_case = load_case("employee_salaries")
    fe.fit_forest(build_learner(small_case, 0))  # Import and load the compiled code.
    seconds, model = time_call(partial(fe.fit_forest, learn, random_state=0))
    print_table(
        {
            "stock libraries": {"seconds": stock_seconds, "RMSE": stock_error},
            "fit_forest": {"seconds": seconds, "RMSE": fe.m_rmse(model, learn.dls.valid_ds)},
        }
    )
    print(f"Speed-up: {stock_seconds / seconds:.1f}x")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_benchmarks(
        accuracy=benchmark_accuracy,
        noise=benchmark_noise,
        transfer=benchmark_transfer,
        speed=benchmark_speed,
    )
