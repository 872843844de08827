"""Intervals, explanations and counts on real tasks, each beside a peer.

python benchmarks/answers.py [intervals] [shapley] [neighbours] [counts]
"""

import warnings
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from accuracy import fit_model
from cases import Case, list_cases
from common import compute_geometric_mean, print_table, run_benchmarks, time_call
from peers import encode_columns, fit_lightgbm, select_validation_rows
from sklearn.metrics import mean_poisson_deviance

from fastembed_rf import explain
from fastembed_rf.training import validation

COVERAGE = 0.9
SHAPLEY_BATCH_COUNT = 10
SHAPLEY_BATCH_SAMPLE_COUNT = 20
CATEGORY_AND_GROUP_COLUMNS = {
    "bulldozers": ("fiModelDesc", "ProductGroup"),
    "employee_salaries": ("division", "department"),
    "grocery_demand": ("product_id", "department"),
}
COUNT_TRANSFORMS = {"motor_claims": np.abs, "bike_sharing": np.exp, "grocery_demand": np.expm1}


def compute_interval_score(y: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> float:
    """Return the mean width, plus a penalty for each target outside; lower is better."""
    distances = (lower - y).clip(0) + (y - upper).clip(0)
    return float(np.mean(upper - lower + 2 / (1 - COVERAGE) * distances))


def predict_peer_intervals(case: Case) -> tuple[np.ndarray, np.ndarray]:
    """Return LightGBM's two quantiles, conformalized on 20% of the training rows."""
    X, categorical = encode_columns(case)
    if case.time_col:
        is_calibration = select_validation_rows(case, 5)
    else:
        is_calibration = np.random.default_rng(1).random(len(case.train)) < 0.2
    training_case = replace(case, train=case.train[~is_calibration])
    lower_model, upper_model = (
        fit_lightgbm(training_case, X, categorical, objective="quantile", alpha=level)
        for level in ((1 - COVERAGE) / 2, (1 + COVERAGE) / 2)
    )
    X_calibration = X.iloc[case.train[is_calibration]]
    y = case.y[case.train[is_calibration]]
    scores = np.maximum(
        lower_model.predict(X_calibration) - y, y - upper_model.predict(X_calibration)
    )
    margin = np.quantile(scores, COVERAGE * (1 + 1 / len(y)), method="higher")
    X_test = X.iloc[case.test]
    return lower_model.predict(X_test) - margin, upper_model.predict(X_test) + margin


def benchmark_intervals() -> None:
    rows = {}
    for name, load in list_cases().items():
        case = load()
        if case.is_classification:
            continue
        with patch.object(validation, "fit_intervals", wraps=validation.fit_intervals) as spy:
            fit_seconds, model = time_call(fit_model, case)
        call = spy.call_args
        interval_seconds, _ = time_call(
            lambda c: validation.fit_intervals(*c.args, **c.kwargs), call
        )
        X = case.X.iloc[case.test]
        y = case.y[case.test]
        lower, upper = model.predict_interval(X, COVERAGE).to_numpy().T
        is_covered = (lower <= y) & (y <= upper)
        is_unseen = (explain.novelty(model, X) == "new category").any(axis=1).to_numpy()
        peer_score = compute_interval_score(y, *predict_peer_intervals(case))
        rows[name] = {
            "coverage": is_covered.mean(),
            "rows with an unseen category": is_unseen.sum(),
            "their coverage": is_covered[is_unseen].mean() if is_unseen.sum() >= 50 else np.nan,
            "score / peer's": compute_interval_score(y, lower, upper) / peer_score,
            "extra time": interval_seconds / (fit_seconds - interval_seconds),
        }
    ratios = print_table(rows)["score / peer's"]
    print(f"Score: {compute_geometric_mean(ratios):.3f} of the peer's\n")


def estimate_shapley_values(case: Case, model: Any, X: pd.DataFrame) -> np.ndarray:
    """Each sample changes a random training row into each row of `X`, one column at a time."""
    rng = np.random.default_rng(0)
    row_count, column_count = X.shape
    all_rows = pd.concat([X, case.X.iloc[case.train]], ignore_index=True)
    row_indices = np.tile(np.arange(row_count), SHAPLEY_BATCH_SAMPLE_COUNT)
    step_indices = np.arange(column_count + 1)[:, None, None]
    batch_means = []
    for _ in range(SHAPLEY_BATCH_COUNT):
        ranks = rng.permuted(np.tile(np.arange(column_count), (len(row_indices), 1)), axis=1)
        background_indices = row_count + rng.integers(len(case.train), size=len(ranks))
        sources = np.where(ranks < step_indices, row_indices[:, None], background_indices[:, None])
        mixed_columns = {
            column: all_rows[column].array.take(sources[..., index].ravel())
            for index, column in enumerate(X)
        }
        predictions = case.predict_scores(model, pd.DataFrame(mixed_columns))
        changes = np.diff(predictions.reshape(column_count + 1, -1), axis=0)
        by_column = np.take_along_axis(changes.T, ranks, 1)
        batch_means.append(by_column.reshape(-1, row_count, column_count).mean(0))
    return np.mean(batch_means, axis=0)


def benchmark_contributions() -> None:
    rows = {}
    for name in ("bulldozers", "adult", "used_cars", "california", "employee_salaries"):
        case = list_cases()[name]()
        model = fit_model(case)
        X = case.X.iloc[case.test].sample(40, random_state=0)
        label = 1 if case.is_classification else None
        peer_seconds, expected = time_call(estimate_shapley_values, case, model, X)
        seconds, terms = time_call(explain.contributions, model, X, label, repeat_count=3)
        correlation = np.corrcoef(expected.ravel(), terms.iloc[:, 1:].to_numpy().ravel())[0, 1]
        rows[name] = {"correlation": correlation, "speed-up": peer_seconds / seconds}
    print_table(rows)


def benchmark_neighbours() -> None:
    """Compare the five nearest neighbours of 300 categories with random categories."""
    rows = {}
    for name, (column, group_column) in CATEGORY_AND_GROUP_COLUMNS.items():
        case = list_cases()[name]()
        model = fit_model(case)
        training_rows = case.X.iloc[case.train].assign(y=case.y[case.train])
        categories = training_rows.groupby(column).agg(
            group=(group_column, "first"), y=("y", "mean")
        )
        results = []
        for category, group, mean in categories.sample(300, random_state=0).itertuples():
            neighbours = categories.loc[explain.neighbours(model, column, category, 5).index]
            same_group = categories[categories["group"] == group]
            results.append(
                {
                    "same group": (neighbours["group"] == group).mean(),
                    "by chance": len(same_group) / len(categories),
                    "target difference": (neighbours["y"] - mean).abs().mean(),
                    "within the group": (same_group["y"] - mean).abs().mean(),
                }
            )
        rows[name] = pd.DataFrame(results).mean().to_dict()
    print_table(rows)


def benchmark_counts() -> None:
    rows = {}
    for name, convert_to_counts in COUNT_TRANSFORMS.items():
        case = list_cases()[name]()
        case = replace(case, y=convert_to_counts(case.y))
        model = fit_model(case, loss="poisson")
        X_encoded, categorical = encode_columns(case)
        peer = fit_lightgbm(case, X_encoded, categorical, objective="poisson")
        y = case.y[case.test]
        predicted_total = model.predict(case.X.iloc[case.train]).sum()
        rows[name] = {
            "deviance": mean_poisson_deviance(y, model.predict(case.X.iloc[case.test])),
            "lightgbm": mean_poisson_deviance(y, peer.predict(X_encoded.iloc[case.test])),
            "predicted / actual training total": predicted_total / case.y[case.train].sum(),
        }
    print_table(rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_benchmarks(
        intervals=benchmark_intervals,
        shapley=benchmark_contributions,
        neighbours=benchmark_neighbours,
        counts=benchmark_counts,
    )
