"""The disk cache of compiled kernels: invalidation, corrupt files and write errors."""

import errno
import importlib
import os
import sys
import tempfile
from pathlib import Path

import numba
import pytest
from numba.core.errors import TypingError

from fastembed_rf.common.kernel_cache import needs_compilation
from tests.support import run_python

SOURCES = {
    "constants": "import numpy as np\nSCALE = 2\nOFFSET = 10\nTABLE = np.array([100])\nUNUSED = 7",
    "callee": """
from numba.extending import intrinsic
from fastembed_rf.common.jit import compile_inline
from .constants import SCALE
@intrinsic
def multiply(_, a, b): return b(b, b), lambda _, builder, __, args: builder.mul(*args)
@compile_inline
def scale_value(value): return multiply(SCALE, int(value))
""",
    "caller": """
from fastembed_rf.common.jit import compile_kernel
from . import constants
from .callee import scale_value
@compile_kernel
def compute_total(value): return add_offset(scale_value(value)) + constants.TABLE[0]
@compile_kernel
def add_offset(value): return value + constants.OFFSET
""",
}


@pytest.fixture
def package(tmp_path, monkeypatch):
    directory = tmp_path / "example_kernels"
    directory.mkdir()
    (directory / "__init__.py").touch()
    for name, source in SOURCES.items():
        (directory / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    return directory


def import_kernel():
    """Import the package from its files, as a new process would."""
    for name in [name for name in sys.modules if name.startswith("example_kernels")]:
        del sys.modules[name]
    return importlib.import_module("example_kernels.caller").compute_total


def run_kernel():
    """Return the kernel's result and its number of cache hits."""
    kernel = import_kernel()
    return kernel(1), len(kernel.stats.cache_hits)


def make_failing_function(code):
    def raise_error(*_, **__):
        raise OSError(code, os.strerror(code))

    return raise_error


@pytest.mark.parametrize(
    ("module", "old", "new", "expected"),
    [
        ("constants", "SCALE = 2", "SCALE = 3", (113, 0)),
        ("constants", "OFFSET = 10", "OFFSET = 20", (122, 0)),
        ("constants", "[100]", "[200]", (212, 0)),
        ("callee", "int(value)", "int(value) + 1", (114, 0)),
        ("callee", "builder.mul", "builder.add", (113, 0)),
        ("constants", "UNUSED = 7", "UNUSED = 8", (112, 1)),
    ],
)
def test_only_an_edit_to_a_dependency_recompiles(package, module, old, new, expected):
    assert run_kernel() == (112, 0)
    (package / f"{module}.py").write_text(SOURCES[module].replace(old, new))
    assert run_kernel() == expected


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("kept_fraction", [0, 0.5])
def test_a_truncated_cache_file_is_rewritten(package, suffix, kept_fraction):
    run_kernel()
    for path in package.rglob(f"*.{suffix}"):
        os.truncate(path, int(kept_fraction * path.stat().st_size))
    assert run_kernel() == (112, 0)
    assert run_kernel() == (112, 1)


def test_a_corrupt_file_that_cannot_be_deleted_is_ignored(package, monkeypatch):
    run_kernel()
    for path in package.rglob("*.nbi"):
        path.write_bytes(b"")
    monkeypatch.setattr(Path, "unlink", make_failing_function(errno.EACCES))
    kernel = import_kernel()
    assert kernel(1) == 112
    assert kernel(1) == 112  # The second call uses the overload in memory.
    assert kernel(0.5) == 110
    assert len(kernel.signatures) == 2


@pytest.mark.parametrize(
    ("module", "function", "code"),
    [(os, "replace", errno.ENOSPC), (tempfile, "TemporaryFile", errno.EROFS)],
    ids=["full disk", "unwritable directory"],
)
def test_a_write_error_runs_uncached(package, monkeypatch, tmp_path, module, function, code):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(module, function, make_failing_function(code))
        assert run_kernel() == (112, 0)
    assert not list(tmp_path.rglob("*.nb*"))


def test_a_typing_error_is_raised_and_keeps_the_cache(package):
    run_kernel()
    with pytest.raises(TypingError):
        import_kernel()(None)
    assert run_kernel() == (112, 1)


def test_checksums_of_all_kernels_are_equal_across_processes():
    code = """
import importlib, pathlib, numba.extending, fastembed_rf
from fastembed_rf.common.kernel_cache import compute_checksum
root = pathlib.Path(fastembed_rf.__file__).parent
for path in sorted(root.rglob("*.py")):
    source = path.read_text("utf-8")
    if "@compile_kernel" in source and "import torch" not in source:
        name = ".".join(path.relative_to(root.parent).with_suffix("").parts)
        values = vars(importlib.import_module(name)).values()
        print(*map(compute_checksum, filter(numba.extending.is_jitted, values)))
"""
    first, second = (run_python(code, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12")
    assert len(first.split()) > 20
    assert first == second


def test_a_kernel_needs_compilation_until_it_is_cached(package):
    assert needs_compilation(import_kernel())
    run_kernel()
    assert not needs_compilation(import_kernel())
