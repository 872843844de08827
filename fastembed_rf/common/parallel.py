"""Running batches of work on threads, within the limit of `n_jobs`."""

import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

import joblib
from threadpoolctl import ThreadpoolController

MAX_SERIAL_ROW_COUNT = 10_000
"""Up to this, starting threads takes longer than a pass over each column."""

_get_core_count = cache(joblib.cpu_count)


def get_thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs` by joblib's rules, to at most the number of cores."""
    if n_jobs is None:
        n_jobs = joblib.effective_n_jobs(None)
    core_count = _get_core_count()
    thread_count = core_count + 1 + n_jobs if n_jobs < 0 else min(n_jobs, core_count)
    return max(1, thread_count)


def preserve_warning_filters() -> AbstractContextManager[object]:
    """Return a context that discards the warning filters that worker threads leave behind.

    The filters are process-wide, so the `catch_warnings` blocks of pandas and scikit-learn restore
    the wrong ones when they interleave. Only the main thread restores them: any other could
    reinstate a filter that a concurrent block had set temporarily.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    return warnings.catch_warnings() if is_main_thread else nullcontext()


@contextmanager
def open_thread_pool(thread_count: int) -> Iterator[ThreadPoolExecutor]:
    with preserve_warning_filters(), ThreadPoolExecutor(thread_count) as pool:
        yield pool


def map_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], n_jobs: int | None
) -> list[Result]:
    """Return `function` of each item, in order. Runs locally, whatever joblib's backend is."""
    thread_count = get_thread_count(n_jobs) if len(items) > 1 else 1
    if thread_count == 1:
        return [function(item) for item in items]
    with open_thread_pool(thread_count) as pool:
        return list(pool.map(function, items))


def map_columns[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], row_count: int, n_jobs: int | None
) -> list[Result]:
    """`map_threads` for a `function` that makes a few passes over `row_count` values."""
    return map_threads(function, list(items), n_jobs if row_count > MAX_SERIAL_ROW_COUNT else 1)


def prefetch_items[Item](items: Iterable[Item], n_jobs: int | None) -> Iterator[Item]:
    """Yield `items`, none of which is None, while a thread produces the next one."""
    if get_thread_count(n_jobs) == 1:
        yield from items
        return
    iterator = iter(items)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(next, iterator, None)
        while (item := future.result()) is not None:
            future = pool.submit(next, iterator, None)
            yield item


def generate_batches(row_count: int, batch_size: int) -> list[slice]:
    """Return consecutive slices of at most `batch_size` rows; one empty slice for no rows."""
    starts = range(0, max(row_count, 1), batch_size)
    return [slice(start, min(start + batch_size, row_count)) for start in starts]


class _SingleBlasThread:
    """A context manager that limits BLAS to one thread, so that `n_jobs` counts all threads.

    The limit is process-wide, so the first thread to enter sets it and the last to exit lifts it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entry_count = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._entry_count:
                self._limiter = _get_blas_controller().limit(limits=1)
            self._entry_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._entry_count -= 1
            if not self._entry_count:
                self._limiter.restore_original_limits()


single_blas_thread = _SingleBlasThread()


@cache
def _get_blas_controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  Compiled code uses SciPy's BLAS, so it must be loaded first.

    return ThreadpoolController().select(user_api="blas")
