"""Time and memory beside a peer in the same run, on synthetic data. Run nothing else meanwhile.

python benchmarks/speed.py [workflow] [scale] [titles_and_classes]
    [long_text] [start_up] [cores] [forest] [net] [predict] [transform]
"""

import json
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from catboost_process import INTERPRETER
from common import (
    BENCHMARK_DIRECTORY,
    compute_error,
    ensure_full_size_file,
    measure_peak_bytes,
    print_table,
    run_benchmarks,
    run_child,
    time_call,
)
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import fastembed_rf as fe
from fastembed_rf.features.categorical import CategoricalFeature
from fastembed_rf.features.crosses import FeatureCross
from fastembed_rf.model.predictor import Model

POST_FOREST = {
    "n_estimators": 40,
    "max_samples": 200_000,
    "max_features": 0.5,
    "min_samples_leaf": 5,
}
TABLE_SCRIPT = """
import sys, numpy as np, pandas as pd
rng = np.random.default_rng(0)
X = pd.DataFrame({"size": rng.random(2000), "shop": [f"s{i}" for i in rng.integers(0, 300, 2000)]})
y = X["size"] + rng.random(2000)
"""
FIT_SCRIPT = f"""{TABLE_SCRIPT}
import fastembed_rf as fe
model = fe.EmbeddingForestRegressor(random_state=0).fit(X, y)
model.predict(X)
model.save(sys.argv[1])
"""
CATBOOST_FIT_SCRIPT = f"""{TABLE_SCRIPT}
from catboost import CatBoostRegressor
model = CatBoostRegressor(cat_features=["shop"], verbose=0, allow_writing_files=False).fit(X, y)
model.predict(X)
model.save_model(sys.argv[1])
"""
LOAD_SCRIPT = """
import sys, pandas as pd, fastembed_rf as fe
fe.load(sys.argv[1]).predict(pd.DataFrame({"size": [0.5], "shop": ["s4"]}))
"""
CATBOOST_LOAD_SCRIPT = """
import sys, pandas as pd, catboost
model = catboost.CatBoostRegressor().load_model(sys.argv[1])
model.predict(pd.DataFrame({"size": [0.5], "shop": ["s4"]}))
"""
CORES_SCRIPT = """
import os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
sys.path.append(sys.argv[2])
import fastembed_rf as fe, speed
X, y, _ = speed.load_sales()
model = fe.EmbeddingForestRegressor(random_state=0).fit(X[:20_000], y[:20_000])
print(speed.time_call(model.fit, X, y)[0])
"""
WORKFLOW_SCRIPT = """
from fastembed_rf.bulldozers.stages import StageRunner
from fastembed_rf.cli import main

# The post has no estimator stage, so neither has the peer.
StageRunner._fit_estimator = StageRunner._blend_predictions
raise SystemExit(main())
"""

type Splits = tuple[Any, Any]


def load_sales() -> tuple[pd.DataFrame, np.ndarray, Splits]:
    """Return the full-size synthetic rows, their log prices, and the post's split."""
    X = pd.read_csv(ensure_full_size_file(), low_memory=False)
    X["saledate"] = pd.to_datetime(X["saledate"], format="mixed")
    y = np.log(X.pop("SalePrice").to_numpy())
    return X, y, fe.split_by_time(X, "saledate", "2011-11-01")


def train_post_network(X: pd.DataFrame, y: np.ndarray, splits: Splits, epochs: int) -> Any:
    from stock_workflow import CONTINUOUS, EMBEDDED

    options = {"epochs": epochs, "y_range": (8, 12), "random_state": 0, "verbose": False}
    return fe.train_embeddings(
        X, y, cat_names=EMBEDDED, cont_names=CONTINUOUS, splits=splits, **options
    )


def compare_results(ours: tuple[float, float], peer: tuple[float, float]) -> dict[str, float]:
    """Return a table row for two results of (seconds, error)."""
    names = ("seconds", "error", "peer seconds", "peer error")
    return {"speed-up": peer[0] / ours[0], **dict(zip(names, (*ours, *peer)))}


def compare_forests(
    X: Any, y: np.ndarray, splits: Splits, repeat_count: int = 1, **parameters: Any
) -> dict[str, float]:
    X = pd.DataFrame(X)
    train, test = splits
    forest_classes = (fe.FastRandomForestRegressor, RandomForestRegressor)
    if y.dtype.kind == "i":
        forest_classes = (fe.FastRandomForestClassifier, RandomForestClassifier)
    results = []
    for forest_class in forest_classes:
        forest = forest_class(n_jobs=-1, random_state=0, **parameters)
        seconds, _ = time_call(forest.fit, X.iloc[train], y[train], repeat_count=repeat_count)
        results.append((seconds, compute_error(forest.predict(X.iloc[test]), y[test])))
    return compare_results(*results) | {"columns": X.shape[1]}


def encode_ordinally(column: pd.Series) -> Any:
    return column.fillna(0) if column.dtype.kind in "ifb" else pd.factorize(column, sort=True)[0]


def benchmark_forest() -> None:
    """Both forests get the same dense frame; finding and ranking the groups is in our time."""
    from stock_workflow import KEPT

    X, y, splits = load_sales()
    X = fe.add_datepart(X, "saledate")
    embedded = fe.embed_features(train_post_network(X, y, splits, epochs=1), X[KEPT])
    rng = np.random.default_rng(0)
    floats = rng.normal(size=(25_000, 100))
    target = floats[:, :5].sum(1) + rng.normal(size=25_000)
    ranks = target.argsort().argsort()
    large = (np.r_[:20_000], np.r_[20_000:25_000])
    small = (np.r_[:200], np.r_[200:5000])
    compare_forests(floats[:, :5], target, small)  # Load the compiled code.
    print_table(
        {
            "the post's embedded columns": compare_forests(embedded, y, splits, **POST_FOREST),
            "ordinary columns": compare_forests(
                X.apply(encode_ordinally), y, splits, **POST_FOREST
            ),
            "200 rows": compare_forests(floats[:, :10], target, small, repeat_count=9),
            "100 distinct floats": compare_forests(
                floats, target, large, n_estimators=20, max_features=0.5
            ),
            "20 classes": compare_forests(floats[:, :30], ranks // 1250, large),
            "200 classes": compare_forests(floats[:, :30], ranks // 125, large, n_estimators=10),
        }
    )


def benchmark_network() -> None:
    """Time from a raw frame to a trained learner: five epochs, batches of 1,024."""
    from stock_workflow import train_stock_network

    from fastembed_rf.fastai_learner.cpu_fast_path import has_native_bfloat16

    X, y, splits = load_sales()
    X = fe.add_datepart(X, "saledate")
    results = []
    for train in (
        lambda: train_post_network(X, y, splits, 5),
        lambda: train_stock_network(X.assign(SalePrice=y), splits),
    ):
        seconds, learn = time_call(train)
        with learn.no_bar():
            results.append((seconds, fe.r_mse(*learn.get_preds())))
    print_table({f"native bfloat16: {has_native_bfloat16()}": compare_results(*results)})


class StockPredictor:
    """A model's forest, served with pandas' category lookup and scikit-learn's `predict`."""

    def __init__(self, model: Model, forest: RandomForestRegressor) -> None:
        schema = model.schema
        self.model = model
        self.forest = forest
        self.crosses = schema.get_features(FeatureCross)
        self.lookups = {
            feature.name: (feature.column, pd.Index(feature.vocabulary.categories))
            for feature in schema.get_features(CategoricalFeature)
            if feature.part is None
        }
        replaced_names = {*self.lookups, *(cross.name for cross in self.crosses)}
        self.other_schema = schema.select_features(set(schema.feature_names) - replaced_names)

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        table = self.other_schema.transform_frame(X)
        for name, (column, categories) in self.lookups.items():
            table.arrays[name] = categories.get_indexer(X[column]) + 1
        for cross in self.crosses:
            table.arrays[cross.name] = cross.encode_codes(table.arrays)
        columns = [values[table[name]] for name, values in self.model.tree_encoder.tables.items()]
        columns += [table[name] for name in self.model.schema.numeric_names]
        self.forest.n_jobs = -1 if len(X) > 1 else 1  # Threads would slow one row down.
        y_pred = RandomForestRegressor.predict(self.forest, np.column_stack(columns))
        if self.model.trend:
            return self.model.trend.restore_targets(table, y_pred[:, None])[:, 0]
        return y_pred


def benchmark_predict() -> None:
    """Time the forest alone, which `StockPredictor` reproduces, and then the whole model."""
    X, y, _ = load_sales()
    # We match " LGP" with "LGP", and pandas would not.
    X["fiModelDescriptor"] = X["fiModelDescriptor"].str.strip()
    no_readings = {column: [] for column in X}
    estimator = fe.EmbeddingForestRegressor(
        readings=no_readings, time_col="saledate", random_state=0
    )
    model = estimator.fit(X[:50_000], y[:50_000]).model_
    peer = StockPredictor(model, estimator.forest_)
    variants = {"forest": model.isolate_member("forest"), "forest and networks": model}
    batch = X.sample(1_000_000, replace=True, random_state=0)
    results = {}
    for name, rows, repeat_count in (("1,000,000 rows", batch, 1), ("one row", X[-1:], 201)):
        peer_seconds, expected = time_call(peer.predict, rows, repeat_count=repeat_count)
        for variant, estimator.model_ in variants.items():
            seconds, y_pred = time_call(estimator.predict, rows, repeat_count=repeat_count)
            results[name, variant] = {
                "speed-up": peer_seconds / seconds,
                "seconds": seconds,
                "peer seconds": peer_seconds,
                "largest difference": np.abs(y_pred - expected).max(),
            }
    print_table(results)
    for rows in (batch[:250_000], batch):
        megabytes = measure_peak_bytes(estimator.predict, rows) / 1e6
        print(f"Peak memory for {len(rows):,} rows: {megabytes:.0f} MB")


def gather_vectors(lookups: dict[str, Any], X: pd.DataFrame) -> list[np.ndarray]:
    return [
        vectors.take(categories.get_indexer(X[column]), axis=0)
        for column, (categories, vectors) in lookups.items()
    ]


def benchmark_transform() -> None:
    """Time `EmbeddingEncoder.transform` beside a bare category lookup and array gather."""
    X, y, _ = load_sales()
    results = {}
    for columns in (["fiModelDesc", "state", "ModelID"], ["ProductGroup"]):
        encoder = fe.EmbeddingEncoder("regression", epochs=1).fit(X[columns], y)
        rows = X[columns].sample(1_000_000, replace=True, random_state=0)
        lookups = {
            column: (vectors.index, np.ascontiguousarray(vectors))
            for column, vectors in encoder.embeddings_.items()
        }
        seconds, output = time_call(encoder.transform, rows, repeat_count=5)
        peer_seconds, _ = time_call(gather_vectors, lookups, rows, repeat_count=5)
        results[f"{output.shape[1]} output columns"] = {
            "time / bare": seconds / peer_seconds,
            "peak / output": measure_peak_bytes(encoder.transform, rows) / (4 * output.size),
        }
    print_table(results)


def time_process(*arguments: Any, **options: Any) -> float:
    return time_call(partial(run_child, *arguments, **options), repeat_count=5)[0]


def benchmark_start_up() -> None:
    """Time whole processes beside CatBoost's. The first fit starts from an empty kernel cache."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model")
        ours = {"NUMBA_CACHE_DIR": directory}
        results = {"ours": {"the first fit": run_child("-c", FIT_SCRIPT, path, **ours).seconds}}
        for name, fit_script, load_script, options in (
            ("ours", FIT_SCRIPT, LOAD_SCRIPT, ours),
            ("CatBoost", CATBOOST_FIT_SCRIPT, CATBOOST_LOAD_SCRIPT, {"interpreter": INTERPRETER}),
        ):
            results[name] = results.get(name, {}) | {
                "import, fit and predict": time_process("-c", fit_script, path, **options),
                "load and predict a row": time_process("-c", load_script, path, **options),
            }
    results["ours"]["imports"] = time_process("-c", "import numba, pandas, sklearn.base")
    print_table(results)


def benchmark_cores() -> None:
    """Fit the full-size table on one core, two and all, and estimate the serial fraction."""
    results = {}
    for core_count in sorted({1, 2, joblib.cpu_count()}):
        child = run_child("-c", CORES_SCRIPT, core_count, BENCHMARK_DIRECTORY)
        seconds = float(child.output)
        speed_up = results[1]["seconds"] / seconds if results else 1
        # Amdahl's law, solved for the fraction of one core's time that does not speed up.
        serial_fraction = (core_count / speed_up - 1) / (core_count - 1 or np.nan)
        results[core_count] = {"seconds": seconds, "speed-up": speed_up, "serial": serial_fraction}
    print_table(results)


def benchmark_workflow() -> None:
    """Run both whole programs on the full-size file. The stock one takes about 15 minutes."""
    path = ensure_full_size_file()
    ours = run_child("-c", WORKFLOW_SCRIPT, "bulldozers", "--data", path, "--json")
    print_table(json.loads(ours.output))
    stock = run_child(BENCHMARK_DIRECTORY / "stock_workflow.py", path)
    print(stock.output)
    print_table(
        {
            name: {"seconds": result.seconds, "peak GiB": result.peak_gib}
            for name, result in (("ours", ours), ("stock", stock))
        }
    )


def run_script_variants(script_name: str, arguments_by_name: dict[str, tuple[int, ...]]) -> None:
    rows = {}
    for name, arguments in arguments_by_name.items():
        result = run_child(BENCHMARK_DIRECTORY / script_name, *arguments)
        rows[name] = {"peak GiB": result.peak_gib, **json.loads(result.output)}
    print_table(rows)


def benchmark_scale() -> None:
    """Fit the default estimator on a table of ids and numbers, and on ten times its size."""
    sizes = {
        "410,000 rows, 50,000 ids": (410_000, 50_000, 0, 0),
        "4,100,000 rows, 500,000 ids": (4_100_000, 500_000, 0, 0),
    }
    run_script_variants("large_table.py", sizes)


def benchmark_titles_and_classes() -> None:
    """The same with a text column, and with many classes."""
    sizes = {
        "410,000 rows with a title": (410_000, 50_000, 3, 0),
        "4,100,000 rows with a title": (4_100_000, 500_000, 3, 0),
        "110,000 rows, 100 classes": (110_000, 5000, 0, 100),
        "110,000 rows, 1,000 classes": (110_000, 5000, 0, 1000),
    }
    run_script_variants("large_table.py", sizes)


def benchmark_long_text() -> None:
    """Fit on texts of 200 words, at two sizes, to show that the cost is linear."""
    run_script_variants("long_text.py", {"25,000 rows": (25_000,), "100,000 rows": (100_000,)})


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_benchmarks(
        # A child's peak memory is never below its parent's, so four run first, while that is small.
        workflow=benchmark_workflow,
        scale=benchmark_scale,
        titles_and_classes=benchmark_titles_and_classes,
        long_text=benchmark_long_text,
        start_up=benchmark_start_up,
        cores=benchmark_cores,
        forest=benchmark_forest,
        net=benchmark_network,
        predict=benchmark_predict,
        transform=benchmark_transform,
    )
