"""Training a fastai learner on a frame or a `TabularPandas`."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from fastembed_rf.common.docstrings import expand_docstring
from fastembed_rf.common.hints import Column, Frame, LearnerOptions, Seed
from fastembed_rf.common.messages import format_items
from fastembed_rf.crossfit.folds import draw_seed
from fastembed_rf.data.columns import make_numbered_names, require_columns, to_name_list
from fastembed_rf.data.frames import to_frame
from fastembed_rf.data.schema import Schema
from fastembed_rf.data.tabular_pandas import (
    check_has_rows,
    decode_target,
    get_proc_attribute,
    is_fastai_data,
    read_tabular_rows,
    to_tabular_pandas,
)
from fastembed_rf.data.target import Target, build_class_target, check_no_target_leak, read_target
from fastembed_rf.fastai_learner.learner_inputs import (
    build_category_schema,
    get_fitted_schema,
)
from fastembed_rf.features.column_types import fit_schema

if TYPE_CHECKING:
    from fastai.tabular.learner import TabularLearner


@expand_docstring
def train_embeddings(
    data: Frame,
    y: Hashable | Column = None,
    *,
    cat_names: Sequence[Hashable] | None = None,
    cont_names: Sequence[Hashable] | None = None,
    splits: Sequence[Column] | None = None,
    procs: Sequence[Any] | None = None,
    y_block: Any = None,
    dayfirst: bool | None = None,
    emb_szs: Mapping[Any, int] | None = None,
    layers: Sequence[int] = (500, 250),
    epochs: int = 5,
    lr: float = 1e-2,
    batch_size: int | None = None,
    random_state: Seed = None,
    n_jobs: int | None = -1,
    verbose: bool = True,
    **options: Unpack[LearnerOptions],
) -> "TabularLearner":
    """Train fastai's tabular network for one cycle, with the blog post's hyperparameters.

    Rare categories are randomly masked in training, so that missing values and unseen categories
    get a trained embedding. The regression loss is the squared error divided by the target's
    variance.

    Parameters
    ----------
    data : DataFrame, TabularPandas, DataLoaders or Learner
        The rows. All but a frame supply their own target, column types, procs and splits.
    y : column name or array-like, default None
        The target. Numbers select regression; strings, categoricals and booleans select
        classification. The network predicts in float32, so a numeric target whose variation that
        cannot resolve, such as 1e9 to 1e9 + 20, is an error: standardize it first.
    cat_names : list of column names, default None
        Columns to embed, such as integer ids. Non-numeric strings are always embedded.
    cont_names : list of column names, default None
        Columns to read as numbers. If both lists are given, all other columns are ignored.
    splits : two lists of int or of bool, default None
        The training and validation rows, as from `split_by_time` or a fastai splitter. By default
        a random 20% is the validation set, which is only scored. ``(range(len(data)), [])`` trains
        on every row.
    procs : list of fastai procs, default None
        Procs such as `Categorify`, which replace this library's parsing, filling and scaling.
    y_block : CategoryBlock or RegressionBlock, default None
        The task. By default it is classification if `y` has labels, or if a metric such as
        `accuracy` or the loss needs classes.
    {dayfirst}
    emb_szs : dict, default None
        Embedding sizes by column. Other columns follow fastai's rule.
    layers : sequence of int, default (500, 250)
        The sizes of the hidden layers.
    epochs : int, default 5
        The number of passes over the training rows.
    lr : float, default 0.01
        The peak learning rate.
    batch_size : int, default None
        The number of rows in each step. By default it is 1/64 of the training rows, clipped to
        the range from 32 to 1,024. fastai's name `bs` is also accepted.
    {random_state}
    {n_jobs}
    verbose : bool, default True
        Whether to show a progress bar in a terminal or a notebook.
    **options : dict
        The `device`, which by default is a GPU if fastai finds one, and the parameters of
        `tabular_learner`, such as `metrics`, `config`, `cbs` and `y_range`. By default `y_range` is
        the target's range plus 10% on each side. With `cbs`, the model runs exactly as in fastai,
        without the CPU fast path. With ``device="cuda"`` and none of your own code, such as `cbs`
        or `loss_func`, each step is replayed as a CUDA graph.

    Returns
    -------
    fastai.tabular.learner.TabularLearner
        The trained learner. It supports `lr_find`, `get_preds`, and `dls.test_dl` on a raw frame.
    """
    from fastembed_rf.fastai_learner.training import fit_learner, needs_class_target

    seed = draw_seed(random_state)
    classify = True if needs_class_target(options) else None
    if y_block is not None:
        transforms = (y_block() if callable(y_block) else y_block).type_tfms
        classify = any(hasattr(transform, "vocab") for transform in transforms)
    if is_fastai_data(data):
        to = to_tabular_pandas(data)
        if procs is not None or classify not in (None, get_proc_attribute(to, "vocab") is not None):
            raise ValueError(
                "A TabularPandas has its own procs and task. Build it with the procs, and with "
                "y_block=CategoryBlock() for classes or a metric such as accuracy."
            )
        training, validation = _split_tabular_pandas(to, splits, seed)
    else:
        frame, y, y_name = _select_inputs(to_frame(data), y, cat_names, cont_names)
        target = read_target(y, len(frame), classify)
        check_no_target_leak(frame, y)
        row_splits = _read_splits(splits, len(frame), seed)
        schema = fit_schema(
            frame.iloc[row_splits[0]], cat_names, cont_names, dayfirst, integers_as_categories=False
        )
        training, validation = _build_datasets(frame, schema, y_name, target, row_splits, procs)
    target = _read_training_target(training)
    vocabularies = build_category_schema(training).vocabularies
    if unknown_names := [name for name in emb_szs or {} if str(name) not in vocabularies]:
        raise ValueError(
            f"emb_szs names {format_items(unknown_names)}, which is not among the categorical "
            "columns."
        )
    default_batch_size = int(np.clip(len(training) // 64, 32, 1024))
    batch_size = batch_size or options.pop("bs", None) or default_batch_size
    return fit_learner(
        training,
        validation,
        target,
        epochs=epochs,
        lr=lr,
        batch_size=batch_size,
        seed=seed,
        n_jobs=n_jobs,
        verbose=verbose,
        layers=list(layers),
        emb_szs=dict(emb_szs or {}),
        **options,
    )


def _read_splits(
    splits: Sequence[Any] | None, row_count: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the training and the validation rows."""
    if splits is None or not len(splits):
        is_validation = np.random.default_rng(seed).permutation(row_count) < row_count // 5
        splits = (~is_validation, is_validation)
    if len(splits) != 2:
        raise ValueError(
            f"splits must be (training rows, validation rows); got {len(splits)} items."
        )
    training_indices, validation_indices = (_read_row_indices(rows, row_count) for rows in splits)
    if len(training_indices) < 2:
        raise ValueError(
            f"train_embeddings needs at least 2 training rows; got {len(training_indices)}."
        )
    if len(shared_indices := np.intersect1d(training_indices, validation_indices)):
        raise ValueError(
            f"splits has the rows {format_items(shared_indices)} in both training and validation. "
            "Remove them from one."
        )
    return training_indices, validation_indices


def _read_row_indices(rows: Any, row_count: int) -> np.ndarray:
    values = np.array(list(rows))
    if values.dtype == bool and len(values) == row_count:
        return np.flatnonzero(values)
    if len(values) and not (
        values.dtype.kind in "iu" and 0 <= values.min() <= values.max() < row_count
    ):
        raise ValueError(
            f"Each part of splits must be a mask of length {row_count:,}, or row indices from 0 to "
            f"{row_count - 1:,}; got {format_items(values, 4)}."
        )
    return values.astype(int)


def _split_tabular_pandas(to: Any, splits: Sequence[Any] | None, seed: int) -> tuple[Any, Any]:
    """Return the training and the validation rows of `to`, with its own procs if they suffice."""
    check_has_rows(to)
    if len(to.y_names) != 1:
        raise ValueError("The TabularPandas must have exactly one column in y_names.")
    if splits is None:
        splits = (range(to.split), range(to.split, len(to)))
    row_splits = _read_splits(splits, len(to), seed)
    schema = get_fitted_schema(to)
    if not (schema or to.conts.isna().any(axis=None)):
        training, validation = (to.new(to.items.iloc[indices]) for indices in row_splits)
        return training, validation
    X, y, _ = read_tabular_rows(to)
    assert y is not None
    target = read_target(y, len(X), get_proc_attribute(to, "vocab") is not None)
    schema = schema or fit_schema(
        X.iloc[row_splits[0]], list(to.cat_names), list(to.cont_names), integers_as_categories=False
    )
    return _build_datasets(X, schema, y.name, target, row_splits, None)


def _build_datasets(
    frame: pd.DataFrame,
    schema: Schema,
    y_name: Hashable,
    target: Target,
    splits: tuple[np.ndarray, np.ndarray],
    procs: Sequence[Any] | None,
) -> tuple[Any, Any]:
    from fastembed_rf.fastai_learner.loaders import build_datasets, build_stock_datasets

    frame = frame.copy(deep=False)
    frame[y_name] = target.values if target.classes is None else target.classes[target.values]
    if procs is None:
        return build_datasets(frame, schema, y_name, target.classes, splits)
    return build_stock_datasets(frame, schema, y_name, target.classes, splits, procs)


def _read_training_target(training: Any) -> Target:
    """Return the target with the classes of `training`, including those that have no row in it."""
    # Raw rows are exact, where fastai's items are float32.
    y = read_tabular_rows(training).y if "raw_rows" in vars(training) else decode_target(training)
    classes = get_proc_attribute(training, "vocab")
    target = read_target(y, len(training), classes is not None)
    if classes is None:
        return target
    return build_class_target(training.y.to_numpy(int), target.weights, np.array(list(classes)))


def _select_inputs(
    frame: pd.DataFrame,
    y: Any,
    cat_names: Sequence[Hashable] | None,
    cont_names: Sequence[Hashable] | None,
) -> tuple[pd.DataFrame, Any, Hashable]:
    """Return the input columns, the target's values, and a target name that no input has."""
    input_names = list(dict.fromkeys([*to_name_list(cat_names), *to_name_list(cont_names)]))
    if isinstance(y, Hashable) and not isinstance(y, tuple):
        y_name = y
        require_columns(frame, [y_name], "named as the target")
        if y_name in input_names:
            raise ValueError(f"Column {y_name!r} is the target: remove it from the inputs.")
        y = frame[y_name]
        frame = frame.drop(columns=[y_name])
    else:
        (y_name,) = make_numbered_names("target", 1, frame.columns)
    if cat_names is not None and cont_names is not None:
        require_columns(frame, input_names, "named in cat_names or cont_names")
        frame = frame[input_names]
    return frame, y, y_name
