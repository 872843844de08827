"""Pickles that name an estimator's class by its public name, which later releases keep."""

from pkgutil import resolve_name
from typing import Any, NamedTuple, Self

_PACKAGE = "fastembed_rf"


class _PublicClass(NamedTuple):
    """Is unpickled as the class itself. A class would be pickled under its defining module."""

    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return resolve_name, (f"{_PACKAGE}:{self.name}",)


class PublicPickleMixin:
    """A subclass's `__getstate__` must also name no class of this package."""

    def __reduce__(self) -> tuple[Any, ...]:
        cls = type(self)
        is_own_class = cls.__module__.startswith(f"{_PACKAGE}.")  # It may be a user's subclass.
        reference = _PublicClass(cls.__name__) if is_own_class else cls
        return object.__new__, (reference,), self.__getstate__()

    def __copy__(self) -> Self:
        copied = object.__new__(type(self))
        vars(copied).update(vars(self))
        return copied
