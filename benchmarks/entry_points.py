"""The public calls that speed.py leaves out, each beside the stock way to do its job.

    python benchmarks/entry_points.py [small] [large]

The table is SYNTHETIC, and unlike those that the defaults were developed on.
"""

import io
import tempfile
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from common import print_table, run_benchmarks, run_child, time_call
from fastai.tabular import all as fa
from scipy.cluster import hierarchy
from scipy.stats import spearmanr
from sklearn import inspection
from sklearn.ensemble import RandomForestRegressor

import fastembed_rf as fe
from fastembed_rf import cli, explain

CATEGORIES = ["item", "store", "courier", "channel"]
FIT_SCRIPT = """
import sys, pandas as pd, fastembed_rf as fe
rows = pd.read_csv(sys.argv[1])
fe.EmbeddingForestRegressor(random_state=0).fit(rows, rows.pop("y")).save(sys.argv[2])
"""
CallPair = tuple[Callable[[], Any], Callable[[], Any]]
"""Our call, and the peer's."""


def make_orders(row_count: int) -> tuple[pd.DataFrame, pd.Series]:
    rng = np.random.default_rng(0)
    columns = {}
    y = np.zeros(row_count)
    for name, cardinality in zip(CATEGORIES, (row_count // 20, 300, 40, 4)):
        codes = (cardinality * rng.random(row_count) ** 2).astype(int)
        columns[name] = np.char.add(f"{name} ", codes.astype(str))
        y += rng.normal(size=cardinality)[codes]
    for decimals in range(6):
        columns[f"measure {decimals}"] = rng.gamma(2, 5, row_count).round(decimals)
    seconds = rng.integers(0, 1e8, row_count)
    columns["placed"] = pd.Timestamp("2021") + pd.to_timedelta(seconds, "s")
    y += np.log1p(columns["measure 1"]) + rng.normal(size=row_count)
    return pd.DataFrame(columns), pd.Series(y, name="y")


def build_helper_calls(X: pd.DataFrame, y: pd.Series) -> dict[str, CallPair]:
    learn = fe.train_embeddings(X[CATEGORIES], y, epochs=1, random_state=0, verbose=False)
    to = fa.TabularPandas(X[CATEGORIES], [fa.Categorify], CATEGORIES[:])
    coded = X.drop(columns="placed").assign(**to.cats)

    def gather_embeddings() -> pd.DataFrame:
        codes = learn.dls.test_dl(X[CATEGORIES]).cats
        tables = (layer.weight.detach().numpy() for layer in learn.model.embeds)
        return pd.concat([pd.DataFrame(t[codes[n]]) for n, t in zip(CATEGORIES, tables)], axis=1)

    def fit_forest(max_samples: int = 50_000, leaf_size: int = 15) -> RandomForestRegressor:
        options = {
            "max_samples": min(max_samples, len(y)),
            "min_samples_leaf": leaf_size,
            "max_features": 0.5,
        }
        return RandomForestRegressor(40, oob_score=True, n_jobs=-1, **options).fit(coded, y)

    return {
        "add_datepart / fastai's": (
            lambda: fe.add_datepart(X, "placed"),
            lambda: fa.add_datepart(X.copy(), "placed"),
        ),
        "prep_xs / fastai's procs": (lambda: fe.prep_xs(to, X), lambda: to.new(X.copy()).process()),
        "embed_features / fastai's test_dl, then a gather": (
            lambda: fe.embed_features(learn, X),
            gather_embeddings,
        ),
        "rf / scikit-learn's forest": (lambda: fe.rf(coded, y), lambda: fit_forest(200_000, 5)),
        "get_oob / scikit-learn's forest": (lambda: fe.get_oob(coded, y), fit_forest),
        "drop_unimportant / one such forest": (lambda: fe.drop_unimportant(X, y), fit_forest),
        "drop_redundant / one such forest": (lambda: fe.drop_redundant(X, y), fit_forest),
        "drop_out_of_domain / one such forest": (
            lambda: fe.drop_out_of_domain(X, y, "placed"),
            fit_forest,
        ),
        "cluster_columns / SciPy's dendrogram": (
            lambda: fe.cluster_columns(coded),
            lambda: hierarchy.dendrogram(hierarchy.linkage(spearmanr(coded)[0])),
        ),
    }


def build_model_calls(X: pd.DataFrame, y: pd.Series, directory: Path) -> dict[str, CallPair]:
    model = fe.EmbeddingForestRegressor(random_state=0).fit(X, y)
    data = directory / "in.csv"
    saved = directory / "model.ferf"
    pickled = directory / "model.pickle"
    output_csv = directory / "out.csv"
    output_model = directory / "other.ferf"
    X.assign(y=y).to_csv(data, index=False)

    def run_command(*args: Any) -> None:
        with redirect_stdout(io.StringIO()):
            if cli.main([*map(str, args), "--quiet"]):
                raise SystemExit(f"{args} failed")

    def fit_with_pandas() -> None:
        rows = pd.read_csv(data)
        fe.EmbeddingForestRegressor(random_state=0).fit(rows, rows.pop("y")).save(output_model)

    def predict_with_pandas() -> None:
        rows = pd.read_csv(data)
        pd.DataFrame({"prediction": fe.load(saved).predict(rows)}).to_csv(output_csv, index=False)

    return {
        "save / joblib, compressed": (
            lambda: model.save(saved),
            lambda: joblib.dump(model, pickled, 3),
        ),
        "load / joblib": (lambda: fe.load(saved), lambda: joblib.load(pickled)),
        "fastembed-rf fit / pandas and one fit": (
            lambda: run_command("fit", data, "--target", "y", "--out", output_model),
            fit_with_pandas,
        ),
        "the same two, each in a new process": (
            lambda: run_child(
                "-m", "fastembed_rf", "fit", data, "--target", "y", "--out", output_model
            ),
            lambda: run_child("-c", FIT_SCRIPT, data, output_model),
        ),
        "fastembed-rf predict / pandas and predict": (
            lambda: run_command("predict", saved, data, "--out", output_csv),
            predict_with_pandas,
        ),
        "explain.importance / scikit-learn's": (
            lambda: explain.importance(model, X, y),
            lambda: inspection.permutation_importance(model, X[:5000], y[:5000], n_repeats=1),
        ),
        "explain.partial_dependence / scikit-learn's": (
            lambda: explain.partial_dependence(model, X, "measure 1"),
            lambda: inspection.partial_dependence(model, X[:500], "measure 1", grid_resolution=20),
        ),
        "explain.contributions / predict": (
            lambda: explain.contributions(model, X),
            lambda: model.predict(X),
        ),
        "predict_spread / predict": (lambda: model.predict_spread(X), lambda: model.predict(X)),
        "predict_interval / predict": (lambda: model.predict_interval(X), lambda: model.predict(X)),
        "explain.novelty / predict": (lambda: explain.novelty(model, X), lambda: model.predict(X)),
        "explain.report / predict": (lambda: explain.report(model, X, y), lambda: model.predict(X)),
    }


def compare_calls(row_count: int, repeat_count: int) -> None:
    X, y = make_orders(row_count)
    results = {}
    with tempfile.TemporaryDirectory() as directory:
        for name, calls in (
            build_helper_calls(X, y) | build_model_calls(X, y, Path(directory))
        ).items():
            ours, peer = (time_call(call, repeat_count=repeat_count)[0] for call in calls)
            results[name] = {"speed-up": peer / ours, "seconds": ours, "peer seconds": peer}
    print_table(results)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_benchmarks(
        small=lambda: compare_calls(2000, repeat_count=3),
        large=lambda: compare_calls(400_000, repeat_count=1),
    )
