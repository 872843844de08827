"""Type annotations of public parameters."""

import datetime as dt
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    import torch


class ArrowTable(Protocol):
    """A Polars frame, an Arrow table, or any other table with the Arrow stream interface."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


class LazyTable(Protocol):
    """A lazy Polars frame."""

    def collect_schema(self) -> Any: ...


class PartitionedTable(Protocol):
    """A Dask frame."""

    @property
    def npartitions(self) -> int: ...


class TabularData(Protocol):
    """A fastai `TabularPandas` or `DataLoaders`."""

    @property
    def train(self) -> Any: ...


class HasDataLoaders(Protocol):
    """A fastai `Learner`."""

    @property
    def dls(self) -> Any: ...


type FastaiData = TabularData | HasDataLoaders
"""A `Learner` and its `DataLoaders` stand for the `TabularPandas` of their rows."""

type NamedFrame = (
    pd.DataFrame
    | FastaiData
    | ArrowTable
    | LazyTable
    | PartitionedTable
    | Mapping[Any, Any]
    | Sequence[Mapping[Any, Any]]
)
"""A table whose columns have names. A dict is one row, unless all its values are columns."""

type Frame = NamedFrame | np.ndarray | list[Any] | tuple[Any, ...]
"""A table. The columns of an array, or of a list of rows, are matched by position."""

type Column = pd.Series | pd.DataFrame | pd.Categorical | ArrayLike | Sequence[object]
"""One value for each row, paired with the rows by position."""

type FilePath = str | os.PathLike[str]
type Moment = str | float | dt.date | np.datetime64
type Seed = int | np.random.RandomState | None
type Device = str | torch.device
type RegressionLossName = Literal[
    "squared_error", "absolute_error", "quantile", "poisson", "tweedie", "gamma"
]
type MaxFeatures = float | Literal["sqrt", "log2"] | None


class TreeOptions(TypedDict, total=False):
    """The parameters of scikit-learn's forests that `rf` forwards."""

    criterion: str
    max_depth: int | None
    min_samples_split: float
    min_weight_fraction_leaf: float
    max_leaf_nodes: int | None
    min_impurity_decrease: float
    bootstrap: bool
    oob_score: bool | Callable[..., float]
    n_jobs: int | None
    random_state: Seed
    verbose: int
    warm_start: bool
    ccp_alpha: float
    monotonic_cst: Sequence[int] | np.ndarray | None
    categorical_features: Sequence[int | str] | np.ndarray | Literal["from_dtype"] | None


class ForestOptions(TreeOptions, total=False):
    """All the parameters of scikit-learn's regression forest except `n_estimators`."""

    max_samples: float | None
    max_features: MaxFeatures
    min_samples_leaf: float


class PruningOptions(TypedDict, total=False):
    """The parameters that the three feature selection helpers share."""

    together: Mapping[Any, Sequence[Hashable]] | None
    groups: Column | None
    dayfirst: bool | None
    random_state: int
    n_jobs: int | None


class LearnerOptions(TypedDict, total=False):
    """`device`, `bs`, and the parameters of fastai's `tabular_learner`."""

    device: Device | None
    bs: int
    config: Mapping[str, Any] | None
    n_out: int
    y_range: tuple[float, float] | None
    loss_func: Callable[..., Any]
    opt_func: Callable[..., Any]
    splitter: Callable[..., Any]
    cbs: object
    metrics: object
    path: FilePath
    model_dir: FilePath
    wd: float | None
    wd_bn_bias: bool
    train_bn: bool
    moms: tuple[float, float, float]
    default_cbs: bool


type Reading = Literal[
    "words", "numbers in text", "latitude", "longitude", "seasons", "recent level"
]
"""A value of the `readings` parameter: a type of feature that is derived from a column."""
