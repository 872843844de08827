"""The manual's code runs, and its reference is complete and current."""

import ast
import inspect
import json
import re
import shutil
import sys
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace

import nbclient
import nbformat
import pytest

import fastembed_rf
from fastembed_rf import explain
from tests.support import PROJECT_DIRECTORY

TOP_LEVEL_NAMES = [name for name in fastembed_rf.__all__ if name not in ("explain", "utils")]


def test_readme_code_runs():
    blocks = re.findall(
        r"```python\n(.*?)```", (PROJECT_DIRECTORY / "README.md").read_text("utf-8"), re.DOTALL
    )
    namespace = {}
    exec("\n".join(blocks), namespace)
    assert namespace["model"].score(namespace["sales"], namespace["price"]) > 0.8


def join_markdown_outputs(notebook):
    outputs = (output for cell in notebook["cells"] for output in cell.get("outputs", []))
    return "".join("".join(output.get("data", {}).get("text/markdown", "")) for output in outputs)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "path", sorted(PROJECT_DIRECTORY.glob("nbs/*.ipynb")), ids=lambda path: path.stem
)
def test_a_notebook_runs_with_no_data_and_no_account(path, tmp_path, monkeypatch):
    if "draw_tree(model," in path.read_text("utf-8") and not shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}", prepend=":")
    notebook = nbformat.read(path, 4)
    committed = join_markdown_outputs(notebook)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert join_markdown_outputs(notebook) == committed, "run `make notebooks`"
    assert not list(tmp_path.iterdir())
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code" and cell["source"].endswith(";"):
            assert "image/png" in cell["outputs"][-1]["data"], "a plot has no image output"


def test_the_reference_has_every_public_name():
    reference = join_markdown_outputs(
        json.loads((PROJECT_DIRECTORY / "nbs/09_api.ipynb").read_text("utf-8"))
    )
    for name in [*TOP_LEVEL_NAMES, *explain.__all__, "ColumnTransformerWithNames"]:
        assert f"### {name}\n" in reference


def list_public_names():
    """Every public function and class, and each method of theirs that this package defines."""
    names = [*TOP_LEVEL_NAMES, *(f"explain.{name}" for name in explain.__all__)]
    for name in [*names, "utils.ColumnTransformerWithNames"]:
        yield name
        public_object = attrgetter(name)(fastembed_rf)
        for method, function in inspect.getmembers(public_object, inspect.isfunction):
            if method[0] != "_" and inspect.unwrap(function).__module__.startswith("fastembed_rf"):
                yield f"{name}.{method}"


@pytest.mark.parametrize("name", [*list_public_names()])
def test_a_docstring_passes_numpydocs_validator(name):
    validate = pytest.importorskip("numpydoc.validate").validate
    # The summary starts on the first line. Longer text, See Also and Examples are optional.
    allowed_codes = {"GL01", "ES01", "SA01", "EX01"}
    if name.endswith("WithNames"):  # Its options are scikit-learn's.
        allowed_codes |= {"PR01", "PR02"}
    result = validate(f"fastembed_rf.{name}")
    assert [error for error in result["errors"] if error[0] not in allowed_codes] == []


@pytest.mark.parametrize("name", [*list_public_names()])
def test_a_docstring_gives_the_actual_defaults(name):
    public_object = attrgetter(name)(fastembed_rf)
    documented = dict(
        re.findall(r"^(\w+) : .*, default (.+)$", inspect.getdoc(public_object), re.MULTILINE)
    )
    actual = {
        n: p.default
        for n, p in inspect.signature(public_object).parameters.items()
        if n in documented
    }
    assert {n: ast.literal_eval(text) for n, text in documented.items()} == actual


def test_http_example_predicts_and_rejects_bad_input():
    notebook = json.loads((PROJECT_DIRECTORY / "nbs/07_serving.ipynb").read_text("utf-8"))
    sources = ("".join(cell["source"]) for cell in notebook["cells"])
    code = next(source for source in sources if "class Handler" in source)
    sales = fastembed_rf.synthetic_bulldozers(300)
    model = fastembed_rf.EmbeddingForestRegressor(prune=False).fit(sales, sales.pop("SalePrice"))
    responses = []
    namespace = {
        "fe": SimpleNamespace(load=lambda _: model),
        "path": "",
        "sales": sales,
        "print": lambda *response: responses.append(response),
    }
    exec(code, namespace)
    namespace["server"].server_close()
    statuses, (body, error_body) = zip(*responses)
    assert statuses == (200, 400)
    assert "YearMade" in error_body
    assert json.loads(body)["predictions"] == pytest.approx(model.predict(sales[:2]), abs=1)
