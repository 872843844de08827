"""The default model's speed on the real tasks, beside the boosters in the same run.

python benchmarks/boosters.py [fitting] [text] [picture]

Our times start from the raw frame. CatBoost's and LightGBM's start from columns that are already
encoded. Run nothing else meanwhile.
"""

import warnings

import matplotlib.pyplot as plt
import pandas as pd
from accuracy import fit_model, read_recorded_errors
from cases import Case, list_cases
from common import PROJECT_DIRECTORY, compute_geometric_mean, print_table, run_benchmarks, time_call
from peers import evaluate_model, evaluate_peer

RESULTS_PATH = PROJECT_DIRECTORY / "build" / "boosters.csv"
PEERS = ["catboost", "lightgbm", "skrub"]
TITLES = {"ours": "fastembed_rf", "catboost": "CatBoost", "lightgbm": "LightGBM", "skrub": "skrub"}


def compare_methods(case: Case, peers: list[str], with_serving: bool = False) -> dict[str, float]:
    """Return our measures and each peer's. Serving is measured for ours and CatBoost."""
    seconds, model = time_call(fit_model, case)
    X_test = case.X.iloc[case.test]
    results = {"ours": {"fit": seconds} | evaluate_model(model, case, X_test, with_serving)}
    for peer in peers:
        results[peer] = evaluate_peer(peer, case, with_serving and peer == "catboost")
    return {
        f"{method} {measure}": value
        for method, measures in results.items()
        for measure, value in measures.items()
    }


def load_libraries() -> None:
    """Run each library once. Imports and compiling are timed in speed.py."""
    compare_methods(list_cases()["california"](), PEERS)
    compare_methods(list_cases()["used_cars"](), [], with_serving=True)


def benchmark_fitting() -> None:
    """Measure fitting, predicting and file size on all the tasks. It takes about 20 minutes."""
    load_libraries()
    table = print_table(
        {name: compare_methods(load(), PEERS, True) for name, load in list_cases().items()}
    )
    RESULTS_PATH.parent.mkdir(exist_ok=True)
    table.to_csv(RESULTS_PATH)
    ratios = pd.DataFrame(
        {f"fit, {peer}": table[f"{peer} fit"] / table["ours fit"] for peer in PEERS}
    )
    for measure in ("batch", "frame", "dict", "file"):
        ratios[measure] = table[f"catboost {measure}"] / table[f"ours {measure}"]
    ratios.loc["geometric mean"] = ratios.apply(compute_geometric_mean)
    print("The peer's figure over ours:")
    print_table(ratios.T.to_dict())


def benchmark_text() -> None:
    """Measure fitting on the tasks that CatBoost finishes with text features."""
    load_libraries()
    peer = "catboost with text"
    names = read_recorded_errors()[peer].dropna().index
    table = print_table({name: compare_methods(list_cases()[name](), [peer]) for name in names})
    print(f"Fit: {compute_geometric_mean(table[f'{peer} fit'] / table['ours fit']):.1f}x")


def plot_error_and_time() -> None:
    """Draw the README's picture from the last run of `fitting` and the peers' recorded errors."""
    table = pd.read_csv(RESULTS_PATH, index_col=0)
    recorded = read_recorded_errors()
    errors = recorded.assign(ours=table["ours error"]).div(recorded.min(axis=1), axis=0)
    figure, ax = plt.subplots(figsize=(6.4, 3.4), layout="constrained")
    for name, title in TITLES.items():
        point = compute_geometric_mean(table[f"{name} fit"]), compute_geometric_mean(errors[name])
        ax.plot(*point, "o", color="#1f6fb2" if name == "ours" else "#777777", markersize=9)
        ax.annotate(title, point, (8, -4), textcoords="offset points")
    ax.axhline(1, color="#bbbbbb", linestyle="--", zorder=0)
    ax.set(xscale="log", xlim=(1, 40), xlabel="Seconds to fit, on two cores")
    ax.set(ylabel="Error over that of the task's best peer")
    ax.set_title(f"Geometric means over {len(table)} real tables; lower left is better", size=10)
    ax.set_xticks([1, 2, 5, 10, 20], ["1", "2", "5", "10", "20"])
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(PROJECT_DIRECTORY / "nbs" / "images" / "error_and_time.png", dpi=110)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_benchmarks(fitting=benchmark_fitting, text=benchmark_text, picture=plot_error_and_time)
