"""Fitting one deployable model from a fastai learner."""

from collections.abc import Hashable
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from fastembed_rf.common.docstrings import expand_docstring
from fastembed_rf.common.hints import Column, FastaiData, MaxFeatures, NamedFrame, Seed
from fastembed_rf.common.parallel import single_blas_thread
from fastembed_rf.common.validation import (
    BOOLEAN,
    Interval,
    validate_parameter,
    validate_parameters,
)
from fastembed_rf.crossfit.folds import draw_seed
from fastembed_rf.data.columns import require_columns
from fastembed_rf.data.frames import to_frame
from fastembed_rf.data.tabular_pandas import (
    TabularRows,
    check_procs,
    get_proc_attribute,
    is_fastai_data,
    read_tabular_rows,
)
from fastembed_rf.data.target import read_times
from fastembed_rf.estimators.embedding_forest import (
    EmbeddingForestClassifier,
    EmbeddingForestRegressor,
)
from fastembed_rf.fastai_learner.learner_inputs import build_input_schema, get_embedding_layers
from fastembed_rf.feature_selection.workflow import PruningSteps
from fastembed_rf.training.prepare import prepare_training_data
from fastembed_rf.training.validation import add_validation_scores
from fastembed_rf.training.workflow import WorkflowOptions, fit_workflow_model

if TYPE_CHECKING:
    from fastai.learner import Learner

BLOG_NETWORK_WEIGHT = 0.5


@expand_docstring
def fit_forest(
    learn: "Learner",
    data: "FastaiData | NamedFrame | None" = None,
    *,
    blend: bool | float = False,
    embed: bool = True,
    drop_unimportant: bool = True,
    drop_redundant: bool = True,
    drop_out_of_domain: bool = True,
    time_col: Hashable | Column = None,
    n_estimators: int = 40,
    max_samples: float = 200_000,
    max_features: MaxFeatures = 0.5,
    min_samples_leaf: int = 5,
    n_jobs: int | None = -1,
    random_state: Seed = None,
    verbose: bool = False,
) -> Any:
    """Fit a random forest on a trained learner's embeddings, as one model of raw rows.

    The categories of the learner's training rows are replaced by its embeddings, the columns are
    pruned, and a forest is fitted. The learner's validation rows are only scored. A category with
    fewer than 10 training rows gets its out-of-fold mean target instead of its embedding, which
    has memorised those rows.

    Parameters
    ----------
    learn : fastai.learner.Learner
        A trained tabular learner with one target, from fastai or from `train_embeddings`. Its procs
        may be `Categorify`, `FillMissing` and `Normalize`. It is not modified.
    data : TabularPandas, DataLoaders or DataFrame, default None
        The rows, for an exported learner, which has none. A frame needs the target column, and all
        its rows are training rows.
    blend : bool or float, default False
        The weight of the learner's own network in a prediction, from 0 to 1. True is 0.5. With a
        blend, pruned columns are still required, and the saved file has the network's weights.
    embed : bool, default True
        Whether to use the embeddings. If not, the forest gets integer codes.
    drop_unimportant : bool, default True
        Whether to drop unimportant columns, and unimportant dimensions of the embeddings.
    drop_redundant : bool, default True
        Whether to drop the less important of two similar columns.
    drop_out_of_domain : bool, default True
        Whether to drop columns whose latest training values differ from the earlier ones.
    time_col : column name or array-like, default None
        One of the learner's columns, or each training row's time. Pruning and intervals are then
        validated on the latest training rows. By default they use random ones, and drift is
        measured along the order of the rows.
    n_estimators : int, default 40
        The number of trees.
    max_samples : int or float, default 200000
        The bootstrap sample size, as a count or a fraction. It is capped at the number of rows.
    max_features : int, float, "sqrt" or "log2", default 0.5
        The number or fraction of columns that each split considers.
    min_samples_leaf : int, default 5
        The minimum number of rows in a leaf.
    {n_jobs}
    {random_state}
    verbose : bool, default False
        Whether to show a progress bar in a terminal or a notebook.

    Returns
    -------
    EmbeddingForestRegressor or EmbeddingForestClassifier
        The fitted model. `validation_score_` and `members_` have its results on the validation
        rows. Calling its `fit` would start afresh, without the learner.
    """
    get_embedding_layers(learn)  # It rejects anything but a tabular learner.
    from fastembed_rf.fastai_learner.conversion import convert_network, read_embedding_matrices

    validate_parameter("blend", blend, [BOOLEAN, Interval(Real, 0, 1)])
    steps = PruningSteps(drop_unimportant, drop_redundant, drop_out_of_domain)
    validate_parameter("embed", embed, [BOOLEAN])
    for name, is_enabled in steps._asdict().items():
        validate_parameter(f"drop_{name}", is_enabled, [BOOLEAN])
    to = learn.dls.train_ds
    check_procs(to)
    rows = _read_rows(learn, data)
    assert rows.y is not None
    X = rows.X.iloc[: rows.training_row_count]
    y = rows.y.iloc[: rows.training_row_count]
    schema = build_input_schema(to, X)
    times = None if time_col is None else _read_training_times(rows, time_col)

    classify = get_proc_attribute(to, "vocab") is not None
    network_weight = BLOG_NETWORK_WEIGHT * blend if isinstance(blend, bool | np.bool_) else blend
    forest_parameters: dict[str, Any] = {
        "n_estimators": n_estimators,
        "max_samples": max_samples,
        "max_features": max_features,
        "min_samples_leaf": min_samples_leaf,
        "verbose": verbose,
    }
    column_kinds = schema.describe_column_kinds()
    estimator = (EmbeddingForestClassifier if classify else EmbeddingForestRegressor)(
        cat_names=[column for column, kind in column_kinds.items() if kind == "category"],
        time_col=time_col
        if isinstance(time_col, Hashable) and time_col in schema.columns
        else None,
        prune=any(steps),
        blend=float(network_weight),
        n_jobs=n_jobs,
        random_state=random_state,
        **forest_parameters,
    )
    validate_parameters(estimator, estimator._constraints)
    training_data = prepare_training_data(
        X[schema.columns],
        y,
        classify=classify,
        seed=draw_seed(random_state),
        time_col=times,
        schema=schema,
    )
    network = None
    if network_weight:
        network = convert_network(learn, schema, training_data.table, training_data.target.classes)
    options = WorkflowOptions(embed, steps, time_col is not None, forest_parameters, n_jobs)
    matrices = read_embedding_matrices(learn, schema)
    with single_blas_thread:
        model = fit_workflow_model(training_data, matrices, options, network, float(network_weight))
    is_scored = rows.y.notna().to_numpy(copy=True)  # fastai has no code for a class without rows.
    is_scored[: rows.training_row_count] = False
    if is_scored.any():
        model = add_validation_scores(model, rows.X[is_scored], rows.y[is_scored], None, n_jobs)
    return estimator._set_fitted_attributes({None: model}, column_kinds)


def _read_training_times(rows: TabularRows, time_col: Any) -> np.ndarray:
    X = rows.X
    if not isinstance(time_col, Hashable) and len(time_col) != len(X):
        X = X.iloc[: rows.training_row_count]
    return read_times(X, time_col, None)[: rows.training_row_count]


def _read_rows(learn: Any, data: Any) -> TabularRows:
    """Return the raw rows of `data`, or else of `learn`."""
    to = learn.dls.train_ds
    if len(to.y_names) != 1:
        raise ValueError(f"The learner needs exactly one target; it has {list(to.y_names)}.")
    if data is None and not len(to.items):
        raise ValueError(
            "The learner has no rows, since export removes them. Call fit_forest(learn, data) with "
            "its TabularPandas, or with a frame of its training rows."
        )
    if data is None or is_fastai_data(data):
        rows = read_tabular_rows(learn if data is None else data)
        if rows.y is None:
            raise ValueError("data has no target: build its TabularPandas with y_names.")
        return rows
    frame = to_frame(data)
    y_name = get_proc_attribute(to, "y_name", to.y_names[0])
    require_columns(frame, [y_name], "which is the learner's target")
    return TabularRows(frame.drop(columns=y_name), frame[y_name], len(frame))
