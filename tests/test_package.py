"""The package's imports: its layers, its dependencies and their private names."""

import ast
import re
import sys
import tomllib
from functools import cache
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement

from tests.support import PROJECT_DIRECTORY, run_python

PACKAGE_DIRECTORY = PROJECT_DIRECTORY / "fastembed_rf"
LAYERS = [
    {"common"},
    {"losses"},
    {"data"},
    {"trees"},
    {"crossfit"},
    {"features"},
    {"networks", "plotting", "forecast"},
    {"ensemble", "fastai_learner"},
    {"model", "feature_selection"},
    {"training", "storage", "onnx_export"},
    {"estimators"},
    {"explain", "helpers", "utils"},
    {"bulldozers"},
    {"cli"},
]


@cache
def list_nodes():
    """Return every syntax node of the package, after its file's relative path."""
    return [
        (path.relative_to(PACKAGE_DIRECTORY), node)
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
    ]


def list_imported_names(node):
    if isinstance(node, ast.ImportFrom):
        return [f"{'.' * node.level}{node.module}.{alias.name}" for alias in node.names]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def test_top_level_has_only_the_layers():
    paths = PACKAGE_DIRECTORY.rglob("*.py")
    names = {path.relative_to(PACKAGE_DIRECTORY).parts[0] for path in paths}
    assert names == {"__init__.py", "__main__.py"}.union(*LAYERS)


def test_packages_import_only_from_lower_layers():
    levels = {package: level for level, layer in enumerate(LAYERS) for package in layer}
    violations = []
    for path, node in list_nodes():
        importer = path.parts[0]
        for name in list_imported_names(node) if importer in levels else ():
            if not name.startswith(("fastembed_rf", ".")) or name == "fastembed_rf.__version__":
                continue
            imported = f"{name}.".split(".")[1]
            if imported != importer and levels.get(imported, len(LAYERS)) >= levels[importer]:
                violations.append(f"{path} imports {name}")
    assert violations == []


def test_schema_and_model_import_no_concrete_feature_or_member():
    from fastembed_rf.ensemble import MEMBERS
    from fastembed_rf.features import FEATURES

    concrete_names = {
        f"{registered.__module__}.{registered.__name__}"
        for registered in (*FEATURES.values(), *MEMBERS.values())
    }
    imported_names = {
        name
        for path, node in list_nodes()
        if path.parts[0] in ("data", "model")
        for name in list_imported_names(node)
    }
    assert imported_names & concrete_names == set()


def test_every_imported_package_is_declared():
    project = tomllib.loads((PROJECT_DIRECTORY / "pyproject.toml").read_text("utf-8"))["project"]
    declared = {Requirement(text).name.lower() for text in project["dependencies"]}
    modules = {name.split(".")[0] for _, node in list_nodes() for name in list_imported_names(node)}
    modules -= {"fastembed_rf", *sys.stdlib_module_names}
    providers = packages_distributions()
    assert "numpy" in modules
    assert {
        name for name in modules if declared.isdisjoint(map(str.lower, providers[name]))
    } == set()


def test_importing_the_package_defers_its_dependencies():
    code = "import sys, fastembed_rf; print({'numpy', 'pandas', 'sklearn'} & set(sys.modules))"
    assert run_python(code) == "set()\n"


def test_source_parses_on_python_3_12():
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        assert ast.parse(path.read_bytes(), path.name, feature_version=(3, 12)).body


def test_only_sklearn_compat_uses_private_names_of_a_library():
    own_names = {"_asdict", "_fields", "_make", "_replace"}  # Those of named tuples are public.
    for _, node in list_nodes():
        if isinstance(node, ast.FunctionDef):
            own_names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            own_names.add(node.id)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            own_names.update([node.attr] if ast.unparse(node.value) == "self" else [])
    file_names = set()
    for path, node in list_nodes():
        names = {part for name in list_imported_names(node) for part in name.split(".")}
        if isinstance(node, ast.Attribute):
            names.add(node.attr)
        if any(re.match("_[a-z]", name) for name in names - own_names):
            file_names.add(path.name)
    assert file_names == {"sklearn_compat.py"}
