"""numba's disk cache, keyed by everything that a kernel reads and tolerant of I/O errors."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import NumbaError


def compile_with_cache(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Return `numba.njit(function, **options)` with a disk cache that never raises an error.

    The cache is opened at the first compilation, when all of the function's globals are defined.
    """
    kernel = numba.njit(function, **options)
    if kernel is function:  # NUMBA_DISABLE_JIT is set.
        return kernel
    load_or_compile = kernel.compile
    uncached_kernels = []  # numba unloads an overload when its dispatcher is garbage-collected.

    def compile_signature(signature: Any) -> Any:
        with global_compiler_lock:
            _open_cache(kernel)
            # After a read error, the retry compiles and rewrites the files. After a write error,
            # it returns the overload that is already in memory.
            for _ in range(3):  # a read error, a write error, and the retry
                try:
                    return load_or_compile(signature)
                except NumbaError:
                    raise
                except Exception:  # Unpickling a corrupt file can raise any exception.
                    _delete_cache_files(kernel)
            uncached = numba.njit(function, **options)  # A corrupt file could not be deleted.
            uncached_kernels.append(uncached)
            entry_point = uncached.compile(signature)
            kernel.add_overload(*uncached.overloads.values())
            return entry_point

    kernel.compile = compile_signature
    return kernel


def needs_compilation(kernel: Any) -> bool:
    """Whether a result of `compile_with_cache` is neither loaded nor in the disk cache."""
    if isinstance(kernel, FunctionType) or kernel.signatures:
        return False
    _open_cache(kernel)
    return not _list_cache_files(kernel)


def has_disk_cache(kernel: Any) -> bool:
    _open_cache(kernel)
    return kernel.stats.cache_path is not None


def _open_cache(kernel: Any) -> None:
    """numba checks only the kernel's own file, and names cache files by `__qualname__`."""
    function = kernel.py_func
    with global_compiler_lock:
        if not hasattr(function, "checksum"):
            function.checksum = compute_checksum(kernel)
            function.__qualname__ += f"_{function.checksum}"
            with suppress(RuntimeError, OSError):  # No cache directory is writable.
                kernel.enable_caching()


def _list_cache_files(kernel: Any) -> list[Path]:
    if not kernel.stats.cache_path:
        return []
    return list(Path(kernel.stats.cache_path).glob(f"*.{kernel.py_func.__qualname__}-*"))


def _delete_cache_files(kernel: Any) -> None:
    """Delete the index with the data files, since either may refer to a stale version."""
    for path in _list_cache_files(kernel):
        with suppress(OSError):
            path.unlink()


def compute_checksum(kernel: Any) -> str:
    """Hash a kernel's bytecode and options, and transitively the globals that it references."""
    package = _get_package(kernel.__module__)
    tokens = _serialize_value(kernel, package, set())
    return blake2b("\0".join(tokens).encode(), digest_size=8).hexdigest()


def _get_package(module_name: str) -> str:
    return module_name.partition(".")[0]


def _serialize_value(value: Any, package: str, visited: set[Any]) -> Iterator[str]:
    """Yield tokens that are equal in every process. Only functions of `package` are traversed."""
    children: list[Any] = []
    if isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}{value.tobytes().hex()}"
    elif isinstance(value, frozenset):
        yield repr(sorted(map(repr, value)))
    elif isinstance(value, tuple):
        yield f"tuple{len(value)}{getattr(value, '_fields', '')}"
        children = [*value]
    elif isinstance(value, CodeType):
        yield f"{value.co_code.hex()}{value.co_names}{value.co_varnames}"
        children = [value.co_consts]
    elif isinstance(value, type | ModuleType):
        yield f"{value.__name__}{getattr(value, '_fields', '')}"
    elif callable(value) and isinstance(function := inspect.unwrap(value), FunctionType):
        yield function.__name__
        if _get_package(function.__module__) == package and function not in visited:
            visited.add(function)
            yield repr(sorted(getattr(value, "targetoptions", {}).items()))
            closure = tuple(cell.cell_contents for cell in function.__closure__ or ())
            names = sorted(_collect_names(function.__code__))
            referenced = _resolve_names(names, function.__globals__, package, set())
            children = [function.__code__, function.__defaults__, closure, *referenced]
    else:
        yield repr(value)
    for child in children:
        yield from _serialize_value(child, package, visited)


def _collect_names(code: CodeType) -> set[str]:
    """Return the global and attribute names in `code` and in its nested functions."""
    nested = (_collect_names(const) for const in code.co_consts if isinstance(const, CodeType))
    return set(code.co_names).union(*nested)


def _resolve_names(
    names: list[str], namespace: dict[str, Any], package: str, visited: set[ModuleType]
) -> Iterator[Any]:
    """Yield the values of `names` in `namespace`, and in the modules of `package` among them."""
    for value in (namespace[name] for name in names if name in namespace):
        yield value
        is_module = isinstance(value, ModuleType) and _get_package(value.__name__) == package
        if is_module and value not in visited:
            visited.add(value)
            yield from _resolve_names(names, vars(value), package, visited)
