"""Calling a benchmark function in CatBoost's Python 3.14 environment, which `make bench` makes."""

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

INTERPRETER = Path(__file__).resolve().parent.parent / ".venv-catboost" / "bin" / "python"


def call_with_catboost[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """Return `function(*arguments)`, computed in a process that has imported CatBoost."""
    if not INTERPRETER.exists():
        sys.exit(f"{INTERPRETER} does not exist. Run `make bench`.")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "call.pickle")
        path.write_bytes(pickle.dumps((function, arguments)))
        subprocess.run([INTERPRETER, __file__, path], check=True)
        return pickle.loads(path.read_bytes())


if __name__ == "__main__":
    import catboost  # noqa: F401  The import is not part of any timing.

    call_path = Path(sys.argv[1])
    called_function, call_arguments = pickle.loads(call_path.read_bytes())
    call_path.write_bytes(pickle.dumps(called_function(*call_arguments)))
