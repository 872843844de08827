import io
import os
import sys
from pathlib import Path

import matplotlib
import pytest

matplotlib.use("Agg")
pytest.register_assert_rewrite("tests.support")


@pytest.fixture(autouse=True)
def working_directory(tmp_path_factory, monkeypatch):
    """Run every test in an empty directory, which a library call must leave empty."""
    directory = tmp_path_factory.mktemp("cwd")
    monkeypatch.chdir(directory)
    yield
    assert not list(directory.iterdir())
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture(scope="session")
def real_data_directory():
    if not os.environ.get("FASTEMBED_RF_DATA"):
        pytest.skip("FASTEMBED_RF_DATA does not name a directory of real data")
    return Path(os.environ["FASTEMBED_RF_DATA"])


@pytest.fixture
def attach_terminal(monkeypatch):
    """A function that makes standard error a terminal, and returns that buffer."""

    class Terminal(io.StringIO):
        def isatty(self):
            return True

    def replace_stderr():
        monkeypatch.setattr(sys, "stderr", Terminal())
        return sys.stderr

    return replace_stderr
