"""torch's device and CPU thread count. Importing this module imports torch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from fastembed_rf.common.parallel import get_thread_count

try:
    import torch
except ImportError as error:
    raise ImportError(f"Training needs torch ({error}). Run: pip install torch") from error

_IMPORT_PROCESS_ID = os.getpid()


def find_device(name: str | torch.device) -> torch.device:
    """Return the named device, after checking that a tensor can be allocated on it."""
    try:
        return torch.zeros(1).to(torch.device(name)).device
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        raise ValueError(
            f"device={name!r} cannot be used: {str(error).splitlines()[0]}. "
            "Choose 'cpu', or a GPU that this torch supports, such as 'cuda' or 'mps'."
        ) from error


@contextmanager
def limit_torch_threads(n_jobs: int | None) -> Iterator[None]:
    """Enable gradients, and limit torch to `n_jobs` threads or its current limit if lower.

    A forked child gets one thread: it would deadlock on the thread pool that its parent started.
    """
    previous_count = torch.get_num_threads()
    is_forked = os.getpid() != _IMPORT_PROCESS_ID
    torch.set_num_threads(1 if is_forked else min(previous_count, get_thread_count(n_jobs)))
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(previous_count)
