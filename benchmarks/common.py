"""Locating data, timing calls and child processes, and printing results."""

import os
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
PROJECT_DIRECTORY = BENCHMARK_DIRECTORY.parent


def get_data_directory() -> Path:
    if not os.environ.get("FASTEMBED_RF_DATA"):
        print("Skipped: set FASTEMBED_RF_DATA to the data directory (see data/README.md).")
        sys.exit(0)
    return Path(os.environ["FASTEMBED_RF_DATA"])


def ensure_full_size_file() -> Path:
    """Return the synthetic file of the Kaggle file's size, written to build/ on first use."""
    path = PROJECT_DIRECTORY / "build" / "synthetic_full_size.csv"
    if not path.exists():
        get_data_directory()
        path.parent.mkdir(exist_ok=True)
        partial_path = path.with_suffix(".partial")
        run_child(BENCHMARK_DIRECTORY / "full_size_bulldozers.py", partial_path)
        partial_path.replace(path)
    return path


def time_call(
    function: Callable[..., Any], *arguments: Any, repeat_count: int = 1
) -> tuple[float, Any]:
    """Return the median seconds of `function(*arguments)`, and its last result."""
    durations = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        result = function(*arguments)
        durations.append(time.perf_counter() - start)
    return float(np.median(durations)), result


def measure_peak_bytes(function: Callable[..., Any], *arguments: Any) -> int:
    """Return the peak memory that NumPy and Python allocate during one call."""
    tracemalloc.start()
    function(*arguments)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes


class ChildResult(NamedTuple):
    seconds: float
    peak_gib: float
    output: str


def run_child(
    *arguments: Any, interpreter: Any = sys.executable, **environment: str
) -> ChildResult:
    """Run Python in a new process, and measure it (on Linux)."""
    command = [interpreter, *map(str, arguments)]
    start = time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | environment
    ) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{command} failed with wait status {status}.")
    return ChildResult(time.perf_counter() - start, usage.ru_maxrss / 2**20, output)


def print_table(rows: dict[Any, dict[str, Any]]) -> pd.DataFrame:
    table = pd.DataFrame(rows).T
    print(table.to_string(float_format="{:.4g}".format, na_rep=""), end="\n\n", flush=True)
    return table


def compute_geometric_mean(values: Any) -> float:
    return float(np.exp(np.log(np.asarray(values, float)).mean()))


def compute_error(y_pred: np.ndarray, y_true: np.ndarray) -> float:
    """Return the error rate for integer classes, and otherwise the RMSE."""
    if y_true.dtype.kind == "i":
        return float(np.mean(y_pred != y_true))
    return float(np.sqrt(np.mean((y_pred - y_true) ** 2)))


def run_benchmarks(**benchmarks: Callable[[], None]) -> None:
    """Run the benchmarks that the command line names, or all of them in order."""
    if unknown_names := set(sys.argv[1:]) - set(benchmarks):
        sys.exit(f"Unknown benchmark {unknown_names}: choose from {list(benchmarks)}.")
    for name in sys.argv[1:] or benchmarks:
        print(f"## {name}", flush=True)
        benchmarks[name]()
