"""The public interface as mypy, pyright and Jedi see it."""

import json
import re
import subprocess
import sys

import pytest

import fastembed_rf as fe
from tests.support import PROJECT_DIRECTORY

NAMES = [*fe.__all__, *(f"explain.{name}" for name in fe.explain.__all__)]
NAMES.append("utils.ColumnTransformerWithNames")

VALID_CODE = """
from typing import assert_type
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
import fastembed_rf as fe
from fastembed_rf import EmbeddingForestClassifier, explain

X = fe.synthetic_bulldozers()
y = X.pop("SalePrice")
model = fe.EmbeddingForestRegressor(log_target=True, emb_szs={"a": 2}, device="cpu").fit(X, y)
assert_type(model, fe.EmbeddingForestRegressor)
assert_type(model.predict(X), np.ndarray)
assert_type(model.pruned_, pd.DataFrame)
assert_type(model.blend_, float)
model.set_params(n_jobs=1).score(X, y)
assert_type(EmbeddingForestClassifier().fit([[0], [1]], ["a", "b"]).classes_, np.ndarray)
assert_type(fe.explain.importance(fe.load("model.ferf"), X, y), pd.DataFrame)
assert_type(explain.plot_contributions(model, X.iloc[0]), Axes)
encoder = fe.EmbeddingEncoder("regression", optimizer="sgd").fit(X, y)
assert_type(encoder.transform(X), pd.DataFrame)
assert_type(encoder.transform(X.to_numpy()), np.ndarray)
forest = fe.rf(X, y, max_depth=3, random_state=0)
assert_type(fe.m_rmse(forest, X, y), float)
fe.plot_fi(fe.rf_feat_importance(forest, X))
fe.FastRandomForestClassifier(5, class_weight="balanced", n_jobs=-1).fit(X, y).predict(X)
assert_type(fe.drop_unimportant(X, y, "saledate", n_jobs=1).dropped, pd.DataFrame)
fe.train_embeddings(X, y, splits=fe.split_by_time(X, "saledate"), bs=64, y_range=(8, 12))
"""
INVALID_LINES = """
fe.EmbedingForest
fe.explain.importanse
from fastembed_rf import EmbeddingEncodr
model.predcit(X)
encoder.transfrom(X)
model.fit("train.csv", y)
fe.EmbeddingForestRegressor(blend="often")
fe.EmbeddingForestClassifier(log_target=True)
fe.EmbeddingEncoder("ranking")
fe.EmbeddingEncoder("regression", optimizer="adan")
fe.FastRandomForestRegressor(n_estimatrs=5)
fe.rf(X, y, max_dept=3)
fe.get_oob(X, y, max_features="half")
fe.drop_redundant(X, y, togther={})
fe.train_embeddings(X, y, epoch=3)
fe.explain.plot_embeddings(model, "state", method="umap")
fe.explain.compare(encoder, X, y)
"""
# Most of mypy's time would go to these libraries, whose types the script does not use.
MYPY_CONFIG = """
[mypy]
follow_imports = silent
[mypy-torch.*,numba.*,fastai.*,fastcore.*,dask.*,distributed.*,IPython.*,kaggle.*,polars.*]
follow_imports = skip
follow_imports_for_stubs = true
"""


def run_type_checker(tool, script, cache):
    """The lines with errors, and the revealed types."""

    def run_tool(*flags):
        command = [sys.executable, "-m", tool, *flags, script]
        return subprocess.run(command, capture_output=True, text=True, cwd=PROJECT_DIRECTORY).stdout

    if tool == "mypy":
        (config_path := script.with_name("mypy.ini")).write_text(MYPY_CONFIG)
        output = run_tool(f"--config-file={config_path}", f"--cache-dir={cache}")
        errors = re.findall(r"script.py:(\d+): error", output)
        return set(map(int, errors)), re.findall(r'Revealed type is "(.*)"', output)
    diagnostics = json.loads(run_tool("--outputjson", "--pythonpath", sys.executable))[
        "generalDiagnostics"
    ]
    errors = {
        diagnostic["range"]["start"]["line"] + 1
        for diagnostic in diagnostics
        if diagnostic["severity"] == "error"
    }
    return errors, [
        n["message"].split(" is ")[1] for n in diagnostics if n["severity"] == "information"
    ]


@pytest.mark.parametrize("tool", ["mypy", "pyright"])
def test_a_type_checker_passes_valid_code_and_flags_each_mistake(tool, tmp_path, monkeypatch):
    pytest.importorskip(tool)
    monkeypatch.setenv("PYRIGHT_PYTHON_IGNORE_WARNINGS", "1")  # It would look for a newer release.
    valid_lines = [*VALID_CODE.split("\n"), *(f"reveal_type(fe.{name})" for name in NAMES)]
    lines = valid_lines + INVALID_LINES.strip().split("\n")
    (script := tmp_path / "script.py").write_text("\n".join(lines))
    errors, types = run_type_checker(tool, script, tmp_path / "cache")
    assert [lines[number - 1] for number in sorted(errors)] == lines[len(valid_lines) :]
    assert len(types) == len(NAMES)
    assert not {"Any", '"Any"', '"Unknown"'} & set(types)


def test_jedi_completes_every_name_and_finds_its_docstring():
    jedi = pytest.importorskip("jedi")

    def parse_script(code):
        return jedi.Script(
            f"import fastembed_rf as fe\n{code}", project=jedi.Project(PROJECT_DIRECTORY)
        )

    completions = {
        prefix + completion.name
        for prefix in ("", "explain.", "utils.")
        for completion in parse_script(f"fe.{prefix}").complete()
    }
    assert completions >= set(NAMES)
    assert "embeddings" in parse_script("fe.EmbeddingForestRegressor").infer()[0].docstring()
    assert [c.name for c in parse_script("fe.load('m').predict_s").complete()] == ["predict_spread"]
