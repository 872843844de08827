"""scikit-learn's two random forests, grown by our kernel wherever it supports the parameters."""

from math import ceil, log2, sqrt
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack

import numpy as np
import pandas as pd
from joblib import Parallel, delayed, parallel_config
from scipy.sparse import issparse, sparray, spmatrix
from sklearn.base import is_classifier
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from fastembed_rf.common.base import restore_on_failure
from fastembed_rf.common.docstrings import expand_docstring
from fastembed_rf.common.errors import warn_user
from fastembed_rf.common.hints import Column, ForestOptions, Frame
from fastembed_rf.common.matrix import GroupedMatrix
from fastembed_rf.common.parallel import preserve_warning_filters
from fastembed_rf.common.pickling import PublicPickleMixin
from fastembed_rf.common.progress import create_progress_bar
from fastembed_rf.data.frames import convert_named_table, has_column_names
from fastembed_rf.trees import sklearn_compat
from fastembed_rf.trees.grouping import find_groups
from fastembed_rf.trees.grower import GrowthInputs, grow_tree
from fastembed_rf.trees.kernels.layout import GrowthLimits
from fastembed_rf.trees.predictor import map_batches, pack_forest, predict_out_of_bag
from fastembed_rf.trees.presorting import presort_matrix

type Matrix = Frame | GroupedMatrix | sparray | spmatrix

_MAX_INT32 = 2**31 - 1
_MIN_PARALLEL_VALUE_COUNT = 10_000  # Below this, starting threads takes longer than the fit.
_MIN_ROWS_PER_PACKED_NODE = 0.25  # Below this, packing the trees takes longer than it saves.

DELEGATED_PARAMETERS = (
    "categorical_features",
    "ccp_alpha",
    "max_leaf_nodes",
    "monotonic_cst",
    "warm_start",
)
"""If one of these is not None, 0 or False, scikit-learn's own `fit` grows the trees."""


class _FastForest(PublicPickleMixin):
    """The mixin that fits and predicts for the regressor and the classifier.

    `self: Any` marks the methods that use attributes of the scikit-learn base class.
    """

    @expand_docstring
    def fit(self, X: Matrix, y: Column, sample_weight: Column | None = None) -> Self:
        """Grow the forest.

        Parameters
        ----------
        {matrix}
        y : array-like of shape (n_samples,)
            The target.
        {sample_weight}

        Returns
        -------
        self
            The fitted forest.
        """
        with restore_on_failure(self):
            return self._fit_forest(_convert_table(X), y, sample_weight)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the total decrease in impurity, as in scikit-learn."""
        # scikit-learn's threads reset the warning filters, and take longer than this sum.
        with parallel_config(backend="sequential"):
            return super().feature_importances_  # type: ignore[misc]

    def _fit_forest(self: Any, X: Any, y: Any, sample_weight: Any) -> Any:
        sklearn_compat.validate_parameters(self)
        if not issparse(y) and np.asarray(y).shape[1:] == (1,):
            y = column_or_1d(y, warn=True)
        if sample_weight is not None:
            sample_weight = sklearn_compat.validate_sample_weight(sample_weight, X)
        if isinstance(X, GroupedMatrix):
            X.check()
        if not self._can_use_kernel(X, y, sample_weight):
            return self._fit_with_sklearn(X, y, sample_weight)
        if isinstance(X, GroupedMatrix):
            matrix = X
            y = validate_data(self, y=y)
            self._validate_columns(X, reset=True)
            if len(y) != X.shape[0]:
                raise ValueError(f"X has {X.shape[0]} rows but y has {len(y)}.")
        else:
            values, y = validate_data(self, X, y, dtype=np.float32, ensure_all_finite=False)
            if not _is_finite(values):
                return self._fit_with_sklearn(X, y, sample_weight)
            matrix = find_groups(values, self.n_jobs)
        self._grow_trees(matrix, y, sample_weight)
        return self

    def _fit_with_sklearn(self, X: Any, y: Any, sample_weight: Any) -> Self:
        with preserve_warning_filters():
            return super().fit(_to_sklearn_input(X), y, sample_weight)  # type: ignore[misc]

    def _validate_columns(self, matrix: GroupedMatrix, reset: bool) -> None:
        """Record or check the column count and names, without building the dense matrix."""
        header = _to_sklearn_input(matrix.take(slice(0)))
        validate_data(self, header, reset=reset, skip_check_array=True)

    def _can_use_kernel(self: Any, X: Any, y: Any, sample_weight: np.ndarray | None) -> bool:
        if issparse(X) or issparse(y) or np.asarray(y).ndim != 1:
            return False
        return (
            self.criterion in ("squared_error", "gini")
            and not any(_is_set(getattr(self, name)) for name in DELEGATED_PARAMETERS)
            and (self.bootstrap or (self.max_samples is None and not self.oob_score))
            and (sample_weight is None or sample_weight.min() >= 0)
        )

    def _grow_trees(
        self: Any, matrix: GroupedMatrix, y: np.ndarray, sample_weight: np.ndarray | None
    ) -> None:
        targets, weights, bootstrap_size = sklearn_compat.initialize_fit(self, y, sample_weight)
        if not np.isfinite(targets).all():
            raise ValueError("Input y contains NaN or infinity.")
        row_count, column_count = matrix.shape
        inputs = GrowthInputs(
            matrix=presort_matrix(matrix, self.n_jobs),
            targets=targets,
            class_count=getattr(self, "n_classes_", 0),
            sample_weight=weights,
            bootstrap_size=bootstrap_size,
            balances_subsample=self.class_weight == "balanced_subsample",
            limits=self._resolve_limits(row_count, column_count),
        )
        random_state = check_random_state(self.random_state)
        seeds = random_state.randint(_MAX_INT32, size=self.n_estimators).tolist()
        n_jobs = 1 if row_count * column_count < _MIN_PARALLEL_VALUE_COUNT else self.n_jobs
        # The bar counts trees as they start: not every backend can return results one by one.
        task_seeds = create_progress_bar("Growing trees", True, seeds) if self.verbose else seeds
        tasks = (delayed(grow_tree)(inputs, seed) for seed in task_seeds)
        trees, out_of_bag_bitmaps = zip(*Parallel(n_jobs, prefer="threads")(tasks))
        sklearn_compat.set_fitted_trees(self, list(trees), seeds, inputs.limits.max_features)
        if self.oob_score:
            self._score_out_of_bag(matrix, targets, out_of_bag_bitmaps)

    def _resolve_limits(self: Any, row_count: int, column_count: int) -> GrowthLimits:
        """Convert the parameters that may be fractions or names to counts."""

        def resolve_row_count(value: Any) -> int:
            return int(value) if isinstance(value, Integral) else ceil(value * row_count)

        max_features = self.max_features
        named_counts = {None: column_count, "sqrt": sqrt(column_count), "log2": log2(column_count)}
        if max_features in named_counts:
            max_features = named_counts[max_features]
        elif not isinstance(max_features, Integral):
            max_features = max_features * column_count
        min_samples_leaf = resolve_row_count(self.min_samples_leaf)
        return GrowthLimits(
            max_features=max(1, int(max_features)),
            max_depth=int(self.max_depth or _MAX_INT32),
            min_samples_split=max(resolve_row_count(self.min_samples_split), 2 * min_samples_leaf),
            min_samples_leaf=min_samples_leaf,
            min_weight_leaf=float(self.min_weight_fraction_leaf),
            min_gain=float(self.min_impurity_decrease),
        )

    def _score_out_of_bag(
        self: Any, matrix: GroupedMatrix, y_true: np.ndarray, bitmaps: tuple[np.ndarray, ...]
    ) -> None:
        is_scored = np.unpackbits(np.bitwise_or.reduce(bitmaps), count=len(y_true))
        if not is_scored.all():
            warn_user(
                "Some inputs do not have OOB scores: they are in every tree's bootstrap sample. "
                "Increase n_estimators."
            )
        mean = predict_out_of_bag(pack_forest(self), matrix, bitmaps, self.n_jobs)
        if is_classifier(self):
            self.oob_decision_function_ = mean
            y_pred = mean.argmax(1)
            default_metric = accuracy_score
        else:
            y_pred = mean[:, 0]
            self.oob_prediction_ = y_pred
            default_metric = r2_score
        metric = self.oob_score if callable(self.oob_score) else default_metric
        self.oob_score_ = metric(y_true, y_pred)

    def _predict_mean(self: Any, X: Any) -> np.ndarray | None:
        """Return the mean leaf values (row_count, output_count), or None to use scikit-learn."""
        check_is_fitted(self)
        if self.n_outputs_ > 1 or self.is_categorical_ is not None or issparse(X):
            return None
        if isinstance(X, GroupedMatrix):
            X.check()
            self._validate_columns(X, reset=False)
        else:
            X = sklearn_compat.validate_prediction_input(self, X)
            min_row_count = _MIN_ROWS_PER_PACKED_NODE * self.estimators_[0].tree_.node_count
            if len(X) < min_row_count or not _is_finite(X):  # Packed trees do not route NaN.
                total = sum(tree.tree_.predict(X).reshape(len(X), -1) for tree in self.estimators_)
                return np.asarray(total) / len(self.estimators_)
        packed_forest = pack_forest(self)
        return map_batches(lambda batch, _: packed_forest.predict_mean(batch), X, self.n_jobs)


def _is_set(value: Any) -> bool:
    return bool(value) if np.isscalar(value) else value is not None


def _is_finite(values: np.ndarray) -> bool:
    return bool(np.isfinite([values.min(), values.max()]).all())


def _convert_table(X: Any) -> Any:
    """Convert another library's table to pandas, and return any other input unchanged."""
    if isinstance(X, pd.DataFrame | np.ndarray) or not has_column_names(X):
        return X
    return convert_named_table(X)


def _to_sklearn_input(X: Any) -> Any:
    """Expand a `GroupedMatrix`, and return any other input unchanged."""
    if not isinstance(X, GroupedMatrix):
        return X
    return X.dense() if X.names is None else pd.DataFrame(X.dense(), columns=X.names)


@expand_docstring
class FastRandomForestRegressor(_FastForest, RandomForestRegressor):
    """A faster `RandomForestRegressor`, with the same parameters and scikit-learn's own trees.

    Columns that are functions of one category, such as the dimensions of an embedding, are found
    in the data and searched category by category. The splits are CART's. Ties, and the columns
    that `max_features` draws for a seed, may differ from scikit-learn's. Missing values, sparse
    input and multiple outputs are delegated to scikit-learn's `fit`, at its speed.

    Parameters
    ----------
    n_estimators : int, default 100
        The number of trees.
    criterion : str, default "squared_error"
        The impurity that a split minimises. Other values are delegated to scikit-learn.
    {forest_options}
    {last_forest_options}

    Examples
    --------
    >>> forest = FastRandomForestRegressor(bootstrap=False).fit([[0], [1], [2]], [5, 5, 8])
    >>> forest.predict([[1.4], [1.6]]).tolist()
    [5.0, 8.0]
    """

    if TYPE_CHECKING:

        def __init__(self, n_estimators: int = 100, **options: Unpack[ForestOptions]) -> None: ...

    @expand_docstring
    def predict(self, X: Matrix) -> np.ndarray:
        """Average the trees' predictions for each row.

        Parameters
        ----------
        {matrix}

        Returns
        -------
        ndarray of shape (n_samples,)
            The predictions.
        """
        X = _convert_table(X)
        mean = self._predict_mean(X)
        return super().predict(_to_sklearn_input(X)) if mean is None else mean[:, 0]


@expand_docstring
class FastRandomForestClassifier(_FastForest, RandomForestClassifier):
    """A faster `RandomForestClassifier`, with the same parameters and scikit-learn's own trees.

    Columns that are functions of one category, such as the dimensions of an embedding, are found
    in the data and searched category by category. The splits are CART's. Ties, and the columns
    that `max_features` draws for a seed, may differ from scikit-learn's. Missing values, sparse
    input and multiple outputs are delegated to scikit-learn's `fit`, at its speed.

    Parameters
    ----------
    n_estimators : int, default 100
        The number of trees.
    criterion : str, default "gini"
        The impurity that a split minimises. Other values are delegated to scikit-learn.
    {forest_options}
    class_weight : "balanced", "balanced_subsample" or dict, default None
        A factor for the weight of each class's rows. "balanced" gives every class the same total,
        and "balanced_subsample" does so within each tree's bootstrap sample.
    {last_forest_options}

    Examples
    --------
    >>> forest = FastRandomForestClassifier(bootstrap=False).fit([[0], [1]], ["no", "yes"])
    >>> forest.predict([[0.9]]).tolist()
    ['yes']
    """

    if TYPE_CHECKING:

        def __init__(
            self,
            n_estimators: int = 100,
            *,
            class_weight: Literal["balanced", "balanced_subsample"] | dict | list | None = None,
            **options: Unpack[ForestOptions],
        ) -> None: ...

        def predict(self, X: Matrix) -> np.ndarray: ...

    @expand_docstring
    def predict_proba(self, X: Matrix) -> np.ndarray:
        """Average the class probabilities of the leaves that each row reaches.

        Parameters
        ----------
        {matrix}

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`.
        """
        X = _convert_table(X)
        mean = self._predict_mean(X)
        return super().predict_proba(_to_sklearn_input(X)) if mean is None else mean
