"""Accuracy on real tasks, beside the peers.

python benchmarks/accuracy.py [tasks] [fast] [best] [tuning] [new_categories] [parts] [encoder]
    [experiment] [peers]
"""

import os
import warnings
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from cases import FIRST_CASES, Case, convert_to_strings, list_cases, split_by_mask
from common import (
    compute_geometric_mean,
    get_data_directory,
    print_table,
    run_benchmarks,
    time_call,
)
from peers import (
    encode_columns,
    evaluate_peer,
    make_encoded_pipeline,
    make_forest,
    make_target_encoder,
)
from sklearn.preprocessing import OrdinalEncoder

import fastembed_rf as fe

PEERS = ["catboost", "catboost with text", "lightgbm", "skrub"]
TUNING_CHANGES: dict[str, dict[str, Any]] = {
    "default": {},
    "preset='fast'": {"preset": "fast"},
    "n_estimators=100": {"n_estimators": 100},
    "layers=(192, 64)": {"layers": (192, 64)},
    "epochs=20": {"epochs": 20},
    "epochs=3, n_estimators=10": {"epochs": 3, "n_estimators": 10},
    "prune=False": {"prune": False},
    "blend=0": {"blend": 0},
}
STRONGEST_CATEGORICAL_COLUMNS = {
    "employee_salaries": "employee_position_title",
    "wages": "idcode",
    "spotify": "artist_id",
    "used_cars": "name",
}


def get_seeds() -> range:
    """Return three seeds, or as many as the variable SEED_COUNT gives."""
    return range(int(os.environ.get("SEED_COUNT", 3)))


def read_recorded_errors() -> pd.DataFrame:
    """Return the peers' errors, by task."""
    records = pd.read_json(get_data_directory() / "peers.jsonl", lines=True)
    errors = records.pivot(index="case", columns="peer", values="error")
    return errors.loc[list(list_cases()), PEERS]


def fit_model(case: Case, groups: np.ndarray | None = None, **parameters: Any) -> Any:
    estimator_class = fe.EmbeddingForestRegressor
    if case.is_classification:
        estimator_class = fe.EmbeddingForestClassifier
    model = estimator_class(**{"time_col": case.time_col, "random_state": 0, **parameters})
    return model.fit(case.X.iloc[case.train], case.y[case.train], groups=groups)


def compute_test_error(case: Case, model: Any) -> float:
    return case.compute_error(case.predict_scores(model, case.X.iloc[case.test]))


def evaluate_fit(case: Case, **parameters: Any) -> float:
    return compute_test_error(case, fit_model(case, **parameters))


def benchmark_tasks(preset: str) -> None:
    """Print the mean error of the seeds, over the best of the recorded peers."""
    errors = read_recorded_errors()
    # On rossmann we read the parts of the date as categories too, so CatBoost gets that option.
    rossmann = list_cases()["rossmann"]()
    categorical_dates = convert_to_strings(rossmann.X, ["DayOfWeek", "Year", "Month", "Day"])
    categorical_error = evaluate_peer("catboost", replace(rossmann, X=categorical_dates))["error"]
    numeric_error = errors.loc["rossmann", "catboost"]
    print(f"CatBoost on rossmann: numeric {numeric_error:.4f}, categorical {categorical_error:.4f}")
    errors.loc["rossmann", "catboost"] = min(numeric_error, categorical_error)
    rows = {}
    for name, load in list_cases().items():
        case = load()
        results = [
            time_call(partial(fit_model, case, preset=preset, random_state=seed))
            for seed in get_seeds()
        ]
        error = np.mean([compute_test_error(case, model) for _, model in results])
        peer_errors = errors.loc[name]
        rows[name] = {"ours": error, **peer_errors, "over the best": error / peer_errors.min()}
        rows[name]["our seconds"] = np.median([seconds for seconds, _ in results])
    table = print_table(rows)
    ratios = errors.rdiv(table["ours"], axis=0).assign(best=table["over the best"])
    summaries = {"all tasks": ratios, "without pricerunner": ratios.drop("pricerunner")}
    print_table({name: summarize_ratios(summary) for name, summary in summaries.items()})
    print(f"Tasks won: {(ratios['best'] < 1).sum()}")
    print(f"Fit seconds: {compute_geometric_mean(table['our seconds']):.2f}")


def summarize_ratios(ratios: pd.DataFrame) -> dict[str, float]:
    return {name: compute_geometric_mean(column.dropna()) for name, column in ratios.items()}


def benchmark_tuning() -> None:
    """Print error and fit time with one change, over the default's, on every other task."""
    fit_model(list_cases()["used_cars"]())
    errors = pd.DataFrame()
    seconds = pd.DataFrame()
    for name, load in [*list_cases().items()][::2]:
        case = load()
        for change, parameters in TUNING_CHANGES.items():
            seconds.loc[name, change], model = time_call(partial(fit_model, case, **parameters))
            errors.loc[name, change] = compute_test_error(case, model)
    for figures in (errors, seconds):
        ratios = figures.div(figures["default"], axis=0)
        print_table(ratios.T.to_dict() | {"geometric mean": summarize_ratios(ratios)})


def benchmark_unseen_categories() -> None:
    """Hold out 20% of the categories of the strongest categorical column, with three seeds."""
    rows = {}
    for name, column in STRONGEST_CATEGORICAL_COLUMNS.items():
        full_case = list_cases()[name]()
        codes = pd.factorize(full_case.X[column])[0]
        results = []
        for seed in get_seeds():
            is_seen = np.random.default_rng(seed).permutation(codes.max() + 1) % 5 > 0
            case = Case(full_case.X, full_case.y, *split_by_mask(is_seen[codes]), full_case.metric)
            baseline_error = evaluate_fit(replace(case, X=case.X.drop(columns=column)))
            errors = {
                "ours": evaluate_fit(case),
                "ours with groups": evaluate_fit(case, groups=codes[case.train]),
                "catboost": evaluate_peer("catboost", case)["error"],
            }
            results.append(pd.Series(errors) / baseline_error)
        ratios = pd.DataFrame(results)
        rows[name] = {**ratios.mean(), "our worst": ratios.drop(columns="catboost").max(axis=None)}
    print_table(rows)


def benchmark_parts() -> None:
    """Print the error without one part over that with it, on the tasks that use the part."""
    rows = {}
    for name, load in list_cases().items():
        case = load()
        estimator = fit_model(case)
        full_error = compute_test_error(case, estimator)
        model = estimator.model_
        errors = {}
        for feature_type in dict.fromkeys(map(type, model.schema.features)):
            if feature_type.stage == "after_selection":
                with patch.object(feature_type, "fit_features", lambda data, _: data):
                    errors[feature_type.__name__] = evaluate_fit(case)
        for member, weight in model.weights.items():
            if 0 < weight < 1:
                weights = {key: value / (1 - weight) for key, value in model.weights.items()}
                estimator.model_ = replace(model, weights=weights | {member: 0.0})
                errors[member] = compute_test_error(case, estimator)
        rows[name] = {part: error / full_error for part, error in errors.items()}
    table = print_table(rows)
    print_table({"tasks": table.count().to_dict(), "geometric mean": summarize_ratios(table)})


def benchmark_encoder() -> None:
    """Print the error of one scikit-learn forest of 50 trees after each of three encoders."""
    rows: dict[str, dict[str, float]] = {}
    for name, load in FIRST_CASES.items():
        case = load()
        X, categorical = encode_columns(case)
        X[categorical] = case.X[categorical].fillna("(missing)")
        task = "classification" if case.is_classification else "regression"
        encoders = [
            fe.EmbeddingEncoder(task, random_state=0),
            OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
            make_target_encoder(case),
        ]
        rows[name] = {}
        for encoder in encoders:
            pipeline = make_encoded_pipeline(encoder, categorical, make_forest(case, 50))
            pipeline.fit(X.iloc[case.train], case.y[case.train])
            rows[name][type(encoder).__name__] = compute_test_error(replace(case, X=X), pipeline)
    table = print_table(rows)
    print_table({"ours over": summarize_ratios(table.rdiv(table["EmbeddingEncoder"], axis=0))})


def benchmark_experiment() -> None:
    """Print the errors of the post's workflow on the real Bulldozers subset, with three seeds."""
    run_experiment = partial(
        fe.run_bulldozers,
        get_data_directory() / "bulldozers",
        valid_from="2012-03-15",
        verbose=False,
    )
    results = [run_experiment(random_state=seed) for seed in get_seeds()]
    table = print_table({f"seed {seed}": result.rmse for seed, result in zip(get_seeds(), results)})
    print_table({"mean": table.mean().to_dict(), "columns, seed 0": results[0].columns})


def benchmark_peers() -> None:
    """Measure the recorded errors again. It takes about an hour."""
    rows = {}
    for name, load in list_cases().items():
        case = load()
        peers = read_recorded_errors().loc[name].dropna().index
        rows[name] = {peer: evaluate_peer(peer, case)["error"] for peer in peers}
    print_table(rows)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Most categories were not seen")
    run_benchmarks(
        tasks=partial(benchmark_tasks, "balanced"),
        fast=partial(benchmark_tasks, "fast"),
        best=partial(benchmark_tasks, "best"),
        tuning=benchmark_tuning,
        new_categories=benchmark_unseen_categories,
        parts=benchmark_parts,
        encoder=benchmark_encoder,
        experiment=benchmark_experiment,
        peers=benchmark_peers,
    )
