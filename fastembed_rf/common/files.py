"""Atomic file writes."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from fastembed_rf.common.hints import FilePath


@contextmanager
def open_atomic(path: FilePath) -> Iterator[BinaryIO]:
    """Open a temporary file, which replaces `path` only if the block succeeds."""
    final_path = Path(path).resolve()
    directory = final_path.parent
    if not directory.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the directory {directory} does not exist.")
    temporary_path = final_path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with temporary_path.open("x+b") as file:
            if final_path.exists():
                temporary_path.chmod(final_path.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(final_path)
    finally:
        temporary_path.unlink(missing_ok=True)
