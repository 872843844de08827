"""Losses, monotonic constraints and several targets on real tasks, beside LightGBM.

python benchmarks/pricing.py [losses] [constraints] [targets]
"""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from accuracy import compute_test_error, fit_model, get_seeds
from cases import Case, list_cases
from common import compute_geometric_mean, print_table, run_benchmarks, time_call
from peers import encode_columns
from sklearn import metrics

import fastembed_rf as fe

# For each task, the function that restores its target's own units.
INVERSE_TRANSFORMS = {
    "bulldozers": np.exp,
    "employee_salaries": np.exp,
    "used_cars": np.exp,
    "wages": np.exp,
    "diamonds": np.exp,
    "bike_sharing": np.exp,
    "grocery_demand": np.expm1,
    "motor_claims": np.asarray,
}
AMOUNT_TASKS = ("bulldozers", "employee_salaries", "used_cars", "wages", "diamonds")
# Our parameters, LightGBM's, the test loss and the tasks.
LOSSES: dict[str, tuple[dict[str, Any], dict[str, Any], Any, tuple[str, ...]]] = {
    "absolute_error": ({}, {"objective": "l1"}, metrics.mean_absolute_error, AMOUNT_TASKS),
    "quantile": (
        {"quantile": 0.9},
        {"objective": "quantile", "alpha": 0.9},
        partial(metrics.mean_pinball_loss, alpha=0.9),
        AMOUNT_TASKS,
    ),
    "gamma": ({}, {"objective": "gamma"}, metrics.mean_gamma_deviance, AMOUNT_TASKS),
    "tweedie": (
        {},
        {"objective": "tweedie", "tweedie_variance_power": 1.5},
        partial(metrics.mean_tweedie_deviance, power=1.5),
        ("motor_claims", "bike_sharing", "grocery_demand", "used_cars", "wages"),
    ),
}
CONSTRAINTS = {
    "diamonds": {"carat": 1},
    "used_cars": {"year": 1, "KM_driven": -1},
    "wages": {"grade": 1, "ttl_exp": 1},
    "california": {"MedInc": 1},
    "adult": {"education_num": 1},
    "motor_claims": {"bm": 1},
}
# Columns that become further targets, beside the task's own.
OTHER_TARGETS = {
    "spotify": ["energy", "valence"],
    "wages": ["hours", "tenure"],
    "california": ["MedInc", "HouseAge"],
    "used_cars": ["year", "KM_driven"],
}


def predict_lightgbm(case: Case, constraints: dict[str, int], **parameters: Any) -> np.ndarray:
    """Stop early on a tenth of the training rows, and then fit on all of them."""
    X, categorical = encode_columns(case)
    X = X.astype(dict.fromkeys(categorical, "category"))
    if constraints:
        parameters["monotone_constraints"] = [constraints.get(name, 0) for name in X.columns]
    X.columns = [f"column_{index}" for index in range(X.shape[1])]  # LightGBM restricts names.
    model_class = lightgbm.LGBMClassifier if case.is_classification else lightgbm.LGBMRegressor
    model = model_class(
        n_estimators=3000, learning_rate=0.05, verbose=-1, random_state=0, n_jobs=1, **parameters
    )
    stop_indices, fit_indices = np.split(
        np.random.default_rng(0).permutation(case.train), [len(case.train) // 10]
    )
    model.fit(
        X.iloc[fit_indices],
        case.y[fit_indices],
        eval_set=[(X.iloc[stop_indices], case.y[stop_indices])],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )
    model.set_params(n_estimators=model.best_iteration_).fit(X.iloc[case.train], case.y[case.train])
    return case.predict_scores(model, X.iloc[case.test])


def print_ratios(rows: dict[str, dict[str, float]]) -> None:
    table = print_table(rows)
    print_table(
        {"geometric mean": table.filter(like="over").apply(compute_geometric_mean).to_dict()}
    )


def benchmark_losses() -> None:
    """Print the mean test loss of the seeds, on targets in their own units."""
    for loss, (parameters, peer_parameters, compute_loss, names) in LOSSES.items():
        rows = {}
        for name in names:
            case = list_cases()[name]()
            case = replace(case, y=INVERSE_TRANSFORMS[name](case.y).round(6))
            X_test, y_test = case.X.iloc[case.test], case.y[case.test]
            models = (fit_model(case, loss=loss, random_state=s, **parameters) for s in get_seeds())
            ours = np.mean([compute_loss(y_test, model.predict(X_test)) for model in models])
            peer = compute_loss(y_test, predict_lightgbm(case, {}, **peer_parameters))
            rows[name] = {"ours": ours, "lightgbm": peer, "over lightgbm": ours / peer}
        print(loss)
        print_ratios(rows)


def benchmark_constraints() -> None:
    """Print each task's usual error, with constraints that its subject suggests."""
    rows = {}
    for name, constraints in CONSTRAINTS.items():
        case = list_cases()[name]()
        constrained, free = (
            np.mean(
                [
                    compute_test_error(case, fit_model(case, monotonic_cst=each, random_state=seed))
                    for seed in get_seeds()
                ]
            )
            for each in (constraints, None)
        )
        peer = case.compute_error(predict_lightgbm(case, constraints))
        rows[name] = {
            "ours": constrained,
            "over unconstrained": constrained / free,
            "over lightgbm": constrained / peer,
        }
    print_ratios(rows)


def fit_and_score(case: Case, X: pd.DataFrame, y: Any, seed: int) -> tuple[float, np.ndarray]:
    """Return the seconds of a fit, and the RMSE of each target."""
    model = fe.EmbeddingForestRegressor(random_state=seed)
    seconds, _ = time_call(model.fit, X.iloc[case.train], y.iloc[case.train])
    errors = model.predict(X.iloc[case.test]) - y.iloc[case.test].to_numpy()
    return seconds, np.sqrt(np.mean(errors**2, axis=0))


def benchmark_targets() -> None:
    """Print one fit of three targets over three fits of one. Run nothing else meanwhile."""
    fit_model(list_cases()["used_cars"]())  # Import and load the compiled code.
    rows = {}
    for name, columns in OTHER_TARGETS.items():
        case = list_cases()[name]()
        y = case.X[columns].assign(target=case.y)
        y = y.fillna(y.iloc[case.train].median())
        X = case.X.drop(columns=columns)
        results = []
        for seed in get_seeds():
            seconds, errors = fit_and_score(case, X, y, seed)
            single_seconds, single_errors = zip(*(fit_and_score(case, X, y[c], seed) for c in y))
            results.append(
                {
                    "seconds": seconds,
                    "time over three fits": seconds / sum(single_seconds),
                    "error over three fits": compute_geometric_mean(errors / single_errors),
                }
            )
        rows[name] = pd.DataFrame(results).mean().to_dict()
    print_ratios(rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_benchmarks(
        losses=benchmark_losses, constraints=benchmark_constraints, targets=benchmark_targets
    )
