"""The scikit-learn transformer that encodes categories as embeddings."""

# Where pandas has no type stubs, mypy cannot distinguish a frame from an array.
# mypy: disable-error-code=overload-cannot-match

from collections.abc import Hashable, Sequence
from math import ceil
from numbers import Integral, Real
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, overload

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from fastembed_rf.common.base import BaseEstimator, TransformerMixin, restore_on_failure
from fastembed_rf.common.docstrings import expand_docstring
from fastembed_rf.common.hints import Column, Device, FilePath, Frame, Seed
from fastembed_rf.common.matrix import Group, GroupedMatrix
from fastembed_rf.common.messages import format_items
from fastembed_rf.common.parallel import generate_batches
from fastembed_rf.common.pickling import PublicPickleMixin
from fastembed_rf.common.validation import (
    BOOLEAN,
    POSITIVE_INTEGER,
    RANDOM_STATE,
    ConstraintTable,
    InstanceOf,
    Interval,
    Options,
    SequenceOf,
    validate_parameters,
)
from fastembed_rf.crossfit.folds import draw_seed
from fastembed_rf.data.anomalies import warn_of_anomalies
from fastembed_rf.data.columns import (
    check_frame_size,
    make_numbered_names,
    require_columns,
    set_input_attributes,
    to_name_list,
)
from fastembed_rf.data.frames import has_column_names, to_frame, to_pandas_column
from fastembed_rf.data.schema import Schema, Table
from fastembed_rf.data.tabular_pandas import select_training_rows
from fastembed_rf.data.target import Target
from fastembed_rf.data.vocabulary import UNKNOWN_CODE
from fastembed_rf.estimators.encoder_training import EncoderOptions, fit_embeddings
from fastembed_rf.features.categorical import CategoricalFeature
from fastembed_rf.features.embedding import Embedding
from fastembed_rf.features.tokens.tokenizer import tokenize_values
from fastembed_rf.losses.keras import KERAS_LOSSES, KerasLossName
from fastembed_rf.networks.options import OPTIMIZERS, NetworkOptions, OptimizerName
from fastembed_rf.storage.mapping import export_mapping, load_mapping, read_mapping, write_mapping
from fastembed_rf.training.prepare import prepare_training_data

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DEFAULT_LAYER_WIDTHS = (24, 12)
_DEFAULT_CLASSIFICATION_LOSS = "categorical_crossentropy"
_MAX_DEFAULT_EMBEDDING_SIZE = 50
_MIN_BATCH_ROW_COUNT = 2**16  # In `transform`. Smaller batches save memory, and add overhead.


@expand_docstring
class EmbeddingEncoder(PublicPickleMixin, TransformerMixin, BaseEstimator):
    """Encode categorical columns as embeddings learned by small neural networks.

    A missing value is a category like any other. An unseen category gets a trained "unknown"
    embedding. A frame gives a frame with its index, and an array gives an array.

    `fit_transform` cross-fits, like scikit-learn's `TargetEncoder`: each row's embedding comes from
    a network that did not train on the row. The result therefore differs from
    ``fit(X, y).transform(X)``, and does not leak the target to the next step of a pipeline.

    An embedding holds the category's mean target, the principal axes on which the fold networks
    agree, its log row count, and up to 12 axes of its co-occurrence with other categories. Any
    remaining columns are zero. With ``cv=None``, it holds the mean and all the networks' axes.

    Parameters
    ----------
    task : {"regression", "classification"}
        The type of target.
    numeric_vars : list of column names, default None
        Columns that the networks take as numeric inputs. They are excluded from the output.
    dimensions : list of int, default None
        One embedding size for each categorical column. By default it is half the number of
        categories plus one, rounded up, and at most 50.
    layers_units : list of int, default None
        The widths of the hidden layers. By default they are [24, 12].
    dropout : float, default 0.2
        The dropout rate after each hidden layer.
    classif_classes : int, default None
        The number of classes, in case `y` lacks some. It needs `classif_loss`.
    classif_loss : str, default None
        The Keras name of a cross-entropy, focal, hinge, squared or absolute loss. By default it
        is cross-entropy, which is also the fastest.
    optimizer : str, default "adam"
        One of "adam", "adamw", "adamax", "nadam", "rmsprop", "adagrad", "adadelta" and "sgd".
        The first two are the fastest.
    epochs : int, default None
        The maximum number of epochs. By default it is 7, with fewer on a very large table and
        more on a small one.
    batch_size : int, default None
        The rows in each step. By default it is about the square root of the number of rows, from
        128 to 4,096.
    validation_split : float, default 0.2
        The fraction of rows whose loss is used for early stopping and to select the weights to
        keep. With 0, the training loss is used.
    verbose : int, default 0
        Above 0, show a progress bar in a terminal or a notebook.
    mapping_path : str or path, default None
        The JSON file that `fit` writes the embeddings to, or with `pretrained` reads them from.
    pretrained : bool, default False
        Whether to read the embeddings from `mapping_path` instead of training. No `y` is needed.
    keep_model : bool, default False
        Whether to keep the trained networks as the torch module `_model`.
    words : bool, default False
        Whether to also use the categories' words and character n-grams, in each column where they
        predict the target. An unseen category then gets an embedding from its n-grams, and free
        text can be encoded.
    cv : int or None, default 5
        The number of folds for cross-fitting, or None to disable it. Unless it is None, a table
        of 30 rows or fewer gets random embeddings, which are independent of the target.
    device : str or torch.device, default "cpu"
        The device that trains the networks, such as "cuda" or "mps".
    {n_jobs}
    {random_state}

    Attributes
    ----------
    embeddings_ : dict of DataFrame
        Each column's embeddings, indexed by category. `_embeddings_mapping` is the same.
    _history : dict
        The lists "loss" and "val_loss", with a value for each epoch. With the default `epochs`
        there is one for each sixteenth of the training.

    Examples
    --------
    >>> X = pd.DataFrame({"colour": ["red", "green", "blue", "red"]})
    >>> encoder = EmbeddingEncoder("regression", random_state=0).fit(X, [1.0, 2.0, 4.0, 1.5])
    >>> vectors = encoder.transform(X)
    >>> list(vectors.columns)
    ['embedding_colour_0', 'embedding_colour_1']
    >>> encoder.inverse_transform(vectors).equals(X)
    True
    """

    # `numeric_vars` is checked against the data, and `device` against the hardware.
    _constraints: ClassVar[ConstraintTable] = {
        "task": [Options("regression", "classification")],
        "dimensions": [SequenceOf(POSITIVE_INTEGER), None],
        "layers_units": [SequenceOf(POSITIVE_INTEGER), None],
        "dropout": [Interval(Real, 0, 1, "left")],
        "classif_classes": [POSITIVE_INTEGER, None],
        "classif_loss": [Options(*KERAS_LOSSES, ignore_case=True), None],
        "optimizer": [Options(*OPTIMIZERS, ignore_case=True)],
        "epochs": [POSITIVE_INTEGER, None],
        "batch_size": [POSITIVE_INTEGER, None],
        "validation_split": [Interval(Real, 0, 1, "left")],
        "verbose": [BOOLEAN, POSITIVE_INTEGER],
        "mapping_path": [InstanceOf((str, PathLike), "a path"), None],
        "pretrained": [BOOLEAN],
        "keep_model": [BOOLEAN],
        "words": [BOOLEAN],
        "cv": [Interval(Integral, 2), None],
        "n_jobs": [InstanceOf(Integral, "an integer"), None],
        "random_state": [RANDOM_STATE, None],
    }

    def __init__(
        self,
        task: Literal["regression", "classification"],
        numeric_vars: Sequence[Hashable] | None = None,
        dimensions: Sequence[int] | None = None,
        layers_units: Sequence[int] | None = None,
        dropout: float = 0.2,
        classif_classes: int | None = None,
        classif_loss: KerasLossName | None = None,
        optimizer: OptimizerName = "adam",
        epochs: int | None = None,
        batch_size: int | None = None,
        validation_split: float = 0.2,
        verbose: int = 0,
        mapping_path: FilePath | None = None,
        pretrained: bool = False,
        keep_model: bool = False,
        *,
        words: bool = False,
        cv: int | None = 5,
        device: Device = "cpu",
        n_jobs: int | None = -1,
        random_state: Seed = None,
    ) -> None:
        self.task = task
        self.numeric_vars = numeric_vars
        self.dimensions = dimensions
        self.layers_units = layers_units
        self.dropout = dropout
        self.classif_classes = classif_classes
        self.classif_loss = classif_loss
        self.optimizer = optimizer
        self.epochs = epochs
        self.batch_size = batch_size
        self.validation_split = validation_split
        self.verbose = verbose
        self.mapping_path = mapping_path
        self.pretrained = pretrained
        self.keep_model = keep_model
        self.words = words
        self.cv = cv
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state

    @expand_docstring
    def fit(
        self,
        X: Frame,
        y: Column | None = None,
        sample_weight: Column | None = None,
        groups: Column | None = None,
    ) -> Self:
        """Learn an embedding for every category, or with `pretrained` read them from a file.

        Parameters
        ----------
        {training_rows}
        y : array-like of shape (n_samples,), default None
            The target. Classes may also be one-hot. It is optional only with `pretrained`.
        {repeat_weight}
        {groups}

        Returns
        -------
        self
            The fitted encoder.
        """
        with restore_on_failure(self):
            self._fit_encoder(*select_training_rows(X, y), sample_weight, groups)
        return self

    @overload
    def fit_transform(
        self,
        X: pd.DataFrame,
        y: Column | None = None,
        sample_weight: Column | None = None,
        groups: Column | None = None,
    ) -> pd.DataFrame: ...
    @overload
    def fit_transform(
        self,
        X: Frame,
        y: Column | None = None,
        sample_weight: Column | None = None,
        groups: Column | None = None,
    ) -> np.ndarray: ...
    @expand_docstring
    def fit_transform(
        self,
        X: Frame,
        y: Column | None = None,
        sample_weight: Column | None = None,
        groups: Column | None = None,
    ) -> pd.DataFrame | np.ndarray:
        """Fit the encoder, and return out-of-fold embeddings for the training rows.

        Parameters
        ----------
        {training_rows}
        y : array-like of shape (n_samples,), default None
            The target. Classes may also be one-hot. It is optional only with `pretrained`.
        {repeat_weight}
        {groups}

        Returns
        -------
        DataFrame or ndarray
            The same columns as `transform` returns.
        """
        X, y = select_training_rows(X, y)
        with restore_on_failure(self):
            encoded_groups, observation_indices = self._fit_encoder(X, y, sample_weight, groups)
            if not encoded_groups:
                return self.transform(X)
            vectors = GroupedMatrix(encoded_groups).take(observation_indices).dense()
            has_zero_weight = observation_indices < 0
            if has_zero_weight.any():
                frame = self._schema.align_frame(X)
                vectors[has_zero_weight] = self.transform(frame[has_zero_weight])
            return self._wrap_output(vectors, X)

    def _fit_encoder(
        self, X: Frame, y: Any, sample_weight: Any, groups: Any
    ) -> tuple[list[Group], np.ndarray]:
        """Return the out-of-fold embeddings, if any, and each input row's index in them."""
        self._check_parameters()
        frame = to_frame(X, prefix="cat")
        check_frame_size(frame)
        numeric_columns = to_name_list(self.numeric_vars)
        require_columns(frame, numeric_columns, "named in numeric_vars (which needs a DataFrame)")
        categorical_columns = [name for name in frame.columns if name not in numeric_columns]
        if not categorical_columns:
            raise ValueError("Every column is in numeric_vars, so there is nothing to encode.")
        for stale_attribute in ("_model", "_history"):
            vars(self).pop(stale_attribute, None)
        has_names = has_column_names(X)
        if self.pretrained:
            self._set_fitted_attributes(
                frame.columns.tolist(), has_names, *self._load_mapping(categorical_columns)
            )
            return [], np.empty(0, int)

        is_classification = self.task == "classification"
        data = prepare_training_data(
            frame,
            _decode_one_hot(y) if is_classification else y,
            classify=is_classification,
            seed=draw_seed(self.random_state),
            has_column_names=has_names,
            sample_weight=sample_weight,
            groups=groups,
            cat_names=categorical_columns,
            cont_names=numeric_columns,
            n_jobs=self.n_jobs,
        )
        if is_classification:
            data = data._replace(target=self._apply_class_parameters(data.target))
        result = fit_embeddings(data, self._build_options(data.schema))
        self._history = result.training_result.history
        if self.keep_model:
            from fastembed_rf.networks.torch_backend.module import FoldNetworksModule

            networks = result.training_result.networks
            self._model = FoldNetworksModule(networks.layout, networks.parameters)
        embeddings = dict(zip(categorical_columns, result.embeddings, strict=True))
        dtypes = {name: to_pandas_column(frame[name]).dtype for name in categorical_columns}
        self._set_fitted_attributes(frame.columns.tolist(), has_names, embeddings, dtypes)
        if self.mapping_path is not None:
            self.mapping_to_json()
        return result.out_of_fold_groups, data.observations.observation_indices

    def _check_parameters(self) -> None:
        validate_parameters(self, self._constraints)
        if self.task == "regression" and (self.classif_classes or self.classif_loss):
            raise ValueError(
                "classif_classes and classif_loss are for classification, but task is 'regression'."
            )
        if self.classif_classes and not self.classif_loss:
            raise ValueError(
                "classif_classes needs classif_loss too, such as 'categorical_crossentropy'."
            )

    def _load_mapping(
        self, columns: list[Hashable]
    ) -> tuple[dict[Hashable, Embedding], dict[Hashable, Any]]:
        """Return the embeddings and dtypes of `columns` from `mapping_path`."""
        embeddings, dtypes = read_mapping(self._get_mapping_path())
        if missing_columns := [name for name in columns if name not in embeddings]:
            raise ValueError(
                f"The mapping has no column {format_items(missing_columns)}, only "
                f"{format_items(embeddings)}. Drop it, or name it in numeric_vars."
            )
        return {name: embeddings[name] for name in columns}, dtypes

    def _apply_class_parameters(self, target: Target) -> Target:
        """Return `target` with the classes of `classif_classes` and the loss of `classif_loss`."""
        # A Keras user passes classif_classes=1 for two classes, which have one output unit.
        class_count = max(self.classif_classes or target.class_count, 2)
        if class_count < target.class_count:
            raise ValueError(
                f"classif_classes is {self.classif_classes}, but y has {target.class_count}."
            )
        loss_name = (self.classif_loss or _DEFAULT_CLASSIFICATION_LOSS).lower()
        loss = KERAS_LOSSES[loss_name](class_count)
        return target._replace(classes=np.arange(class_count), loss=loss)

    def _build_options(self, schema: Schema) -> EncoderOptions:
        cardinalities = schema.cardinalities
        if self.dimensions is None:
            embedding_sizes = {
                name: min(_MAX_DEFAULT_EMBEDDING_SIZE, ceil(cardinality / 2))
                for name, cardinality in cardinalities.items()
            }
        elif len(self.dimensions) == len(cardinalities):
            embedding_sizes = dict(zip(cardinalities, map(int, self.dimensions)))
        else:
            raise ValueError(
                f"dimensions must have one size for each of {format_items(cardinalities)}."
            )
        network_options = NetworkOptions(
            layers=list(_DEFAULT_LAYER_WIDTHS if self.layers_units is None else self.layers_units),
            epochs=self.epochs,
            batch_size=self.batch_size,
            dropout=self.dropout,
            optimizer=self.optimizer.lower(),
            device=self.device,
            n_jobs=self.n_jobs,
            verbose=bool(self.verbose),
        )
        return EncoderOptions(
            network_options, embedding_sizes, self.cv, self.validation_split, self.words
        )

    def _set_fitted_attributes(
        self,
        columns: list[Hashable],
        has_names: bool,
        embeddings: dict[Hashable, Embedding],
        dtypes: dict[Hashable, Any],
    ) -> None:
        features = (
            CategoricalFeature(str(index), column, embedding.vocabulary)
            for index, (column, embedding) in enumerate(embeddings.items())
        )
        self._schema = Schema(columns, list(features), has_column_names=has_names)
        self._embeddings = embeddings
        self._dtypes = {column: dtypes[column] for column in embeddings}
        set_input_attributes(self, self._schema.columns, has_names)

    @overload
    def transform(self, X: pd.DataFrame) -> pd.DataFrame: ...
    @overload
    def transform(self, X: Frame) -> np.ndarray: ...
    @expand_docstring
    def transform(self, X: Frame) -> pd.DataFrame | np.ndarray:
        """Replace each categorical column with its embeddings.

        Parameters
        ----------
        {rows}

        Returns
        -------
        DataFrame or ndarray
            Float32 columns named ``embedding_<column>_<i>``. A pandas frame gives a frame, and
            anything else an array.
        """
        check_is_fitted(self)
        frame = self._schema.align_frame(X, type(self).__name__)
        matrices = [embedding.vectors for embedding in self._embeddings.values()]
        output_width = sum(matrix.shape[1] for matrix in matrices)
        output = np.empty((len(frame), output_width), np.float32)
        # A narrow output uses more batches, so that the temporary codes stay small relative to it.
        temporary_bytes_per_row = 8 * len(matrices) + 32
        batch_size = max(_MIN_BATCH_ROW_COUNT, output.size // temporary_bytes_per_row)
        anomaly_counts = []
        for row_slice in generate_batches(len(frame), batch_size):
            batch = frame.iloc[row_slice]
            table = self._schema.transform_frame(batch)
            groups = list(map(Group, matrices, table.arrays.values()))
            GroupedMatrix(groups).dense(output[row_slice])
            self._add_ngram_scores(batch, table, output[row_slice])
            anomaly_counts.append(table.anomaly_counts)
        warn_of_anomalies(anomaly_counts, len(frame))
        return self._wrap_output(output, X)

    def _add_ngram_scores(self, frame: pd.DataFrame, table: Table, output: np.ndarray) -> None:
        """Add n-gram scores to the vectors of unseen categories, which then need no warning."""
        blocks = self._split_output(output)
        for (column, embedding), codes in zip(self._embeddings.items(), table.arrays.values()):
            if embedding.ngram_model is None:
                continue
            unseen_indices = np.flatnonzero(codes == UNKNOWN_CODE)
            if len(unseen_indices):
                token_sets = tokenize_values(to_pandas_column(frame[column]).take(unseen_indices))
                scores = embedding.ngram_model.predict_scores(token_sets)
                blocks[column][unseen_indices, : scores.shape[1]] += scores
                table.anomaly_counts.pop((column, "unseen"), None)

    def _split_output(self, output: np.ndarray) -> dict[Hashable, np.ndarray]:
        """Return a view of `output` for each categorical column."""
        sizes = [embedding.vectors.shape[1] for embedding in self._embeddings.values()]
        return dict(zip(self._embeddings, np.hsplit(output, np.cumsum(sizes))))

    def _wrap_output(self, values: np.ndarray, X: Frame) -> pd.DataFrame | np.ndarray:
        if not isinstance(X, pd.DataFrame):
            return values
        return pd.DataFrame(values, X.index, self.get_feature_names_out(), copy=False)

    def inverse_transform(self, X: Frame) -> pd.DataFrame:
        """Find the category with the nearest embedding, for each row and column.

        Parameters
        ----------
        X : DataFrame or array
            Embeddings, as `transform` returns them.

        Returns
        -------
        DataFrame
            The categories in their original dtypes. The "unknown" embedding gives a missing value.
        """
        names = self.get_feature_names_out()
        index = None
        if has_column_names(X):
            frame = to_frame(X)
            require_columns(frame, names, "which transform returns")
            X = frame[names]
            index = frame.index
        values = check_array(X, dtype=np.float32)
        if values.shape[1] != len(names):
            raise ValueError(
                f"X has {values.shape[1]} columns, but transform returns {len(names)}."
            )
        categories = {}
        for column, vectors in self._split_output(values).items():
            embedding = self._embeddings[column]
            _, nearest_indices = KDTree(embedding.vectors[1:]).query(vectors)
            is_unknown = (vectors == embedding.vectors[UNKNOWN_CODE]).all(axis=1)
            codes = np.where(is_unknown, UNKNOWN_CODE, nearest_indices + 1)
            categories[column] = embedding.vocabulary.decode_codes(codes, self._dtypes[column])
        output = pd.DataFrame(categories)
        return output if index is None else output.set_axis(index)

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        """Return the names of the columns that `transform` returns.

        Parameters
        ----------
        input_features : sequence of str, default None
            Names for the input columns. By default they are those of the training data.

        Returns
        -------
        ndarray of str
            The names, in order.
        """
        check_is_fitted(self)
        columns = self._schema.columns
        input_names = columns if input_features is None else list(input_features)
        if len(input_names) != len(columns):
            raise ValueError(f"input_features should have length equal to {len(columns)}.")
        if hasattr(self, "feature_names_in_") and input_names != columns:
            raise ValueError("input_features is not equal to feature_names_in_.")
        output_names: dict[str, None] = {}  # An ordered set.
        for column, input_name in zip(columns, input_names):
            if column in self._embeddings:
                embedding_size = self._embeddings[column].vectors.shape[1]
                names = make_numbered_names(f"embedding_{input_name}", embedding_size, output_names)
                output_names |= dict.fromkeys(names)
        return np.array(list(output_names), dtype=object)

    def get_feature_names(self, input_features: Sequence[str] | None = None) -> list[str]:
        """Return the names of the columns that `transform` returns, as a list.

        Parameters
        ----------
        input_features : sequence of str, default None
            Names for the input columns. By default they are those of the training data.

        Returns
        -------
        list of str
            The names, in order.
        """
        return self.get_feature_names_out(input_features).tolist()

    @property
    def embeddings_(self) -> dict[Hashable, pd.DataFrame]:
        """Each column's embeddings, indexed by category."""
        check_is_fitted(self)
        return _convert_to_frames(self._embeddings)

    _embeddings_mapping = embeddings_

    def _get_mapping_path(self) -> FilePath:
        if self.mapping_path is None:
            raise ValueError("Set mapping_path to the JSON file of the mapping.")
        return self.mapping_path

    def mapping_to_json(self) -> None:
        """Write the categories and their embeddings to `mapping_path`."""
        check_is_fitted(self)
        write_mapping(self._get_mapping_path(), self._embeddings, self._dtypes)

    def mapping_from_json(self) -> dict[Hashable, pd.DataFrame]:
        """Read the embeddings in `mapping_path`, without changing the encoder.

        Returns
        -------
        dict of DataFrame
            Each column's embeddings, indexed by category.
        """
        embeddings, _ = read_mapping(self._get_mapping_path())
        return _convert_to_frames(embeddings)

    @expand_docstring
    def plot_embeddings(
        self, variable: Hashable, model: Literal["pca", "tsne"] = "pca", ax: "Axes | None" = None
    ) -> "Axes":
        """Plot one column's embeddings in two dimensions, with the frequent categories labelled.

        Parameters
        ----------
        variable : column name
            The categorical column.
        model : {"pca", "tsne"}, default "pca"
            The method that reduces the embeddings to two dimensions.
        {axes}
        """
        from fastembed_rf.plotting.embeddings import draw_embedding

        check_is_fitted(self)
        if variable not in self._embeddings:
            raise ValueError(f"{variable!r} is not among {format_items(self._embeddings)}.")
        return draw_embedding(self._embeddings[variable], variable, model, ax)

    def __getstate__(self) -> dict[str, Any]:
        """Store the embeddings as a versioned mapping, and any module as its arrays."""
        state = dict(vars(self))
        if "_schema" in state:
            state["_schema"] = (self._schema.columns, self._schema.has_column_names)
            state["_embeddings"] = export_mapping(self._embeddings, self._dtypes)
        if "_model" in state:
            state["_model"] = self._model.export_state()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_schema" in state:
            columns, has_names = state["_schema"]
            embeddings, _ = load_mapping(state["_embeddings"])
            self._set_fitted_attributes(columns, has_names, embeddings, self._dtypes)
        if "_model" in state:
            from fastembed_rf.networks.torch_backend.module import FoldNetworksModule

            self._model = FoldNetworksModule.load_state(state["_model"])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.input_tags.categorical = True
        tags.target_tags.required = not self.pretrained
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _decode_one_hot(y: Any) -> Any:
    """Return class indices if `y` has several columns, and otherwise `y` itself."""
    values = np.asarray(y)
    if values.ndim < 2 or values.shape[1:] == (1,):
        return y
    if not (np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all()):
        raise ValueError("y has several columns but is not one-hot: pass one class per row.")
    return values.argmax(axis=1)


def _convert_to_frames(embeddings: dict[Hashable, Embedding]) -> dict[Hashable, pd.DataFrame]:
    return {
        column: embedding.to_frame(f"embedding_{column}")
        for column, embedding in embeddings.items()
    }
