"""Our presets on 14 TabArena tasks, beside the errors and times that TabArena recorded.

python benchmarks/tabarena.py [fast] [balanced] [best] [picture]
"""

import json
import warnings
from functools import partial

import matplotlib.pyplot as plt
import pandas as pd
from accuracy import compute_test_error, fit_model, get_seeds
from cases import list_indexed_cases
from common import (
    PROJECT_DIRECTORY,
    compute_geometric_mean,
    get_data_directory,
    print_table,
    run_benchmarks,
    time_call,
)

RESULT_DIRECTORY = PROJECT_DIRECTORY / "build"
PRESETS = ("fast", "balanced", "best")
REFERENCE_METHOD = "CAT (default)"
METHOD_TITLES = {
    "RF (default)": "Random forest",
    "GBM (default)": "LightGBM",
    "CAT (default)": "CatBoost",
    "GBM (tuned + ensemble)": "LightGBM, tuned",
    "CAT (tuned + ensemble)": "CatBoost, tuned",
    "REALMLP_GPU (tuned + ensemble)": "RealMLP, tuned (GPU)",
    "TA-TABPFN-3 (default)": "TabPFN-3 (GPU)",
    "AutoGluon 1.5 (extreme, 4h)": "AutoGluon, extreme",
}


def read_published(key: str) -> pd.DataFrame:
    """Return one of TabArena's recorded measures, by task and method."""
    index = json.loads((get_data_directory() / "tabarena/index.json").read_bytes())
    return pd.DataFrame({task: entry[key] for task, entry in index.items()}).T


def benchmark_preset(preset: str) -> None:
    """Print the mean error and fit seconds over the seeds, and save them for the picture."""
    cases = list_indexed_cases("tabarena")
    fit_model(cases["ta_credit_g"]())  # Import and load the compiled code.
    reference_errors = read_published("published_error")[REFERENCE_METHOD]
    rows = {}
    for name, load in cases.items():
        case = load()
        results = []
        for seed in get_seeds():
            seconds, model = time_call(partial(fit_model, case, preset=preset, random_state=seed))
            error_ratio = compute_test_error(case, model) / reference_errors[name]
            results.append({"error / CatBoost's": error_ratio, "seconds": seconds})
        rows[name] = pd.DataFrame(results).mean().to_dict()
    table = print_table(rows)
    print_table({"geometric mean": table.apply(compute_geometric_mean).to_dict()})
    RESULT_DIRECTORY.mkdir(exist_ok=True)
    table.to_csv(RESULT_DIRECTORY / f"tabarena_{preset}.csv")


def plot_error_and_time() -> None:
    """Draw the last run of each preset among the recorded methods that cover every task."""
    errors = read_published("published_error").dropna(axis=1)
    error_ratios = errors.div(errors[REFERENCE_METHOD], axis=0).apply(compute_geometric_mean)
    seconds = read_published("published_train_seconds")[errors.columns].apply(
        compute_geometric_mean
    )
    figure, ax = plt.subplots(figsize=(7, 4), layout="constrained")
    ax.plot(seconds, error_ratios, ".", color="#cccccc", label="Recorded by TabArena")
    points = {title: (seconds[key], error_ratios[key]) for key, title in METHOD_TITLES.items()}
    ax.plot(*zip(*points.values()), "o", color="#555555")
    own_points = {}
    for preset in PRESETS:
        table = pd.read_csv(RESULT_DIRECTORY / f"tabarena_{preset}.csv", index_col=0)
        own_points[preset] = tuple(table.iloc[:, ::-1].apply(compute_geometric_mean))
    ax.plot(*zip(*own_points.values()), "o-", color="#1f6fb2", label="fastembed_rf, on two cores")
    for title, point in (points | own_points).items():
        ax.annotate(title, point, (6, 3), textcoords="offset points", size=9)
    ax.set(xscale="log", xlim=(0.4, 5e5), ylim=(0.9, 1.22), xlabel="Seconds to fit")
    ax.set(ylabel="Error over default CatBoost's")
    ax.set_title(
        f"Geometric means over {len(errors)} TabArena tasks; lower left is better", size=10
    )
    ax.legend(frameon=False, loc="upper right")
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(PROJECT_DIRECTORY / "nbs" / "images" / "tabarena.png", dpi=110)
    print_table({title: dict(zip(("seconds", "error"), p)) for title, p in points.items()})


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    presets = {preset: partial(benchmark_preset, preset) for preset in PRESETS}
    run_benchmarks(**presets, picture=plot_error_and_time)
