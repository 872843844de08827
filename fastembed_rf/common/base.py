"""Typed versions of scikit-learn's base classes, and the rollback of a failed `fit`."""

# mypy: disable-error-code=empty-body

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from fastembed_rf.common.hints import Column, Frame

__all__ = [
    "BaseEstimator",
    "ClassifierMixin",
    "RegressorMixin",
    "TransformerMixin",
    "restore_on_failure",
]

# scikit-learn ships no types, and mypy allows any attribute on a class with an untyped base. So
# mypy, which treats `MYPY` as true, reads stubs of the methods that users call on those classes.
MYPY = False
if not MYPY:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
else:

    class BaseEstimator:
        n_features_in_: int
        feature_names_in_: np.ndarray

        def get_params(self, deep: bool = True) -> dict[str, Any]: ...
        def set_params(self, **params: object) -> Self: ...
        def get_metadata_routing(self) -> Any: ...
        def set_fit_request(self, **requests: bool | str | None) -> Self: ...
        def __sklearn_tags__(self) -> Any: ...

    class RegressorMixin:
        def score(self, X: Frame, y: Column, sample_weight: Column | None = None) -> float: ...
        def set_score_request(self, **requests: bool | str | None) -> Self: ...

    class ClassifierMixin(RegressorMixin): ...

    class TransformerMixin:
        def set_output(self, *, transform: str | None = None) -> Self: ...


@contextmanager
def restore_on_failure(estimator: object) -> Iterator[None]:
    """Restore the attributes of `estimator` if the block raises or is interrupted."""
    attributes = dict(vars(estimator))
    if "estimators_" in attributes:  # A warm start extends this list in place.
        attributes["estimators_"] = attributes["estimators_"].copy()
    try:
        yield
    except BaseException:
        estimator.__dict__ = attributes
        raise
