"""fastai's tabular DataLoaders over a `Schema`, which accept raw frames and batch quickly."""

import math
import warnings
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

import fastembed_rf.fastai_learner.runtime  # noqa: F401

# isort: split
import torch
from fastai.data.block import CategoryBlock, RegressionBlock
from fastai.tabular.core import Categorify, TabDataLoader, TabularPandas, TabularProc
from fastai.tabular.data import TabularDataLoaders

from fastembed_rf.common.messages import format_items
from fastembed_rf.data.columns import make_unique_name
from fastembed_rf.data.frames import to_frame, to_pandas_column
from fastembed_rf.data.parsing.numbers import parse_numbers
from fastembed_rf.data.schema import Schema, Table
from fastembed_rf.data.tabular_pandas import get_proc_attribute
from fastembed_rf.data.vocabulary import Vocabulary
from fastembed_rf.fastai_learner.learner_inputs import get_fitted_schema, to_categorical
from fastembed_rf.features.categorical import CategoricalFeature
from fastembed_rf.networks.inputs import NumericScaler

# fastai reads these as attributes of a `TabularPandas`, and would get a column of that name.
RESERVED_NAMES = ("c", "vocab", "loss_func", "classes", "tls", "split_idx", "n_inp")


class SchemaProc(TabularProc):
    """Builds the frame that fastai receives. It is a proc so that `Learner.export` saves it."""

    order = 2

    def __init__(
        self, schema: Schema, scaler: NumericScaler, y_name: Hashable, classes: np.ndarray | None
    ) -> None:
        super().__init__()
        self.schema = schema
        self.scaler = scaler
        self.y_name = y_name
        self.y_classes = classes  # The attribute `classes` is `Categorify`'s.
        names: list[str] = []
        for name in [*schema.feature_names, str(y_name)]:
            names.append(
                make_unique_name(name, [*names, name] if name in RESERVED_NAMES else names)
            )
        self.column_by_feature = dict(zip(schema.feature_names, names))
        self.y_column = names[-1]

    def build_frame(self, raw_frame: pd.DataFrame, table: Table) -> pd.DataFrame:
        """Return the categoricals and scaled numbers of `table`, and any target in `raw_frame`."""
        columns: dict[str, Any] = {
            self.column_by_feature[name]: to_categorical(table[name], vocabulary)
            for name, vocabulary in self.schema.vocabularies.items()
        }
        if numeric_names := self.schema.numeric_names:
            scaled = self.scaler.transform(np.column_stack([table[name] for name in numeric_names]))
            for name, values in zip(numeric_names, scaled.T.astype(np.float32)):
                columns[self.column_by_feature[name]] = values
        if self.y_name in raw_frame.columns:
            y = to_pandas_column(raw_frame[self.y_name])
            if self.y_classes is None:
                with np.errstate(over="ignore"):  # `fit_learner` rejects such a target.
                    columns[self.y_column] = parse_numbers(y, self.y_name).astype(np.float32)
            else:
                vocabulary = Vocabulary(self.y_classes)
                codes = vocabulary.encode_values(y)
                if codes.all():
                    columns[self.y_column] = to_categorical(codes, vocabulary)
        return pd.DataFrame(columns, raw_frame.index)

    def decodes(self, to: Any) -> None:
        if self.schema.numeric_names:
            to.conts = self.scaler.inverse_transform(to.conts.to_numpy(float))


class RawFrameDataLoaders(TabularDataLoaders):
    """DataLoaders whose `test_dl` accepts a raw frame."""

    def test_dl(self, test_items: pd.DataFrame, *args: Any, **kwargs: Any) -> Any:
        proc = next(proc for proc in self.train_ds.procs.fs if isinstance(proc, SchemaProc))
        raw_frame = to_frame(test_items)
        frame = proc.build_frame(raw_frame, proc.schema.transform(raw_frame))
        loader = super().test_dl(frame, *args, **kwargs)
        loader.dataset.raw_rows = raw_frame
        return loader


class TensorLoader(TabDataLoader):
    """Slices tensors instead of a frame. A shuffled epoch has every row once, in equal batches."""

    def get_idxs(self) -> list[int]:
        rng = np.random.default_rng(self.rng.getrandbits(64))
        return (rng.permutation(self.n) if self.shuffle else np.arange(self.n)).tolist()

    def __len__(self) -> int:
        batch_count = math.ceil(self.n / self.bs)
        if not self.shuffle:
            return batch_count
        return max(1, min(batch_count, self.n // 2))  # In training, BatchNorm needs 2 rows.

    def __iter__(self) -> Iterator[tuple[torch.Tensor, ...]]:
        to = self.dataset
        arrays = [to.cats.values.astype(np.int64, "C"), to.conts.values.astype(np.float32, "C")]
        if all(name in to.items.columns for name in to.y_names):
            y_true = to.targ.to_numpy()
            has_classes = get_proc_attribute(to, "vocab") is not None
            arrays.append(y_true.astype(np.int64 if has_classes else np.float32, "C"))
        tensors = [torch.from_numpy(array).to(self.device) for array in arrays]
        order = torch.from_numpy(np.array(self.get_idxs(), np.int64)).to(self.device)
        batches = order.tensor_split(len(self)) if self.shuffle else order.split(self.bs)
        for row_indices in batches[: len(self)]:
            yield tuple(tensor.index_select(0, row_indices) for tensor in tensors)


def build_datasets(
    raw_frame: pd.DataFrame,
    schema: Schema,
    y_name: Hashable,
    classes: np.ndarray | None,
    splits: tuple[np.ndarray, np.ndarray],
) -> tuple[TabularPandas, TabularPandas]:
    """Return the training and the validation rows in `splits`, with the `raw_rows` of each."""
    schema = _merge_missing_with_unknown(schema)
    numeric_schema = schema.select_features(schema.numeric_names)
    training_numbers = numeric_schema.transform_frame(raw_frame.iloc[splits[0]])
    scaler = NumericScaler.fit(list(training_numbers.arrays.values()))
    proc = SchemaProc(schema, scaler, y_name, classes)
    to = TabularPandas(
        proc.build_frame(raw_frame, schema.transform_frame(raw_frame)),
        [Categorify, proc],
        [proc.column_by_feature[name] for name in schema.vocabularies],
        [proc.column_by_feature[name] for name in schema.numeric_names],
        proc.y_column,
        _build_target_block(classes),
        splits=tuple(row_indices.tolist() for row_indices in splits),
        reduce_memory=False,
    )
    datasets = (to.train, to.valid)
    for dataset, row_indices in zip(datasets, splits):
        dataset.raw_rows = raw_frame.iloc[row_indices]  # `export` drops it with the items.
    return datasets


def build_stock_datasets(
    raw_frame: pd.DataFrame,
    schema: Schema,
    y_name: Hashable,
    classes: np.ndarray | None,
    splits: tuple[np.ndarray, np.ndarray],
    procs: Sequence[Any],
) -> tuple[TabularPandas, TabularPandas]:
    """Like `build_datasets`, but with fastai's `procs`. `schema` gives only the column types."""
    kinds = schema.describe_column_kinds()
    cont_names = [name for name in kinds if kinds[name] == "number"]
    cat_names = [name for name in kinds if name not in cont_names]
    frame = raw_frame.copy(deep=False)
    source = schema.build_source(raw_frame)
    for name in cont_names:
        frame[name] = source.get_numbers(name)
    to = TabularPandas(
        frame,
        list(procs),
        cat_names,
        cont_names,
        y_name,
        _build_target_block(classes),
        splits=tuple(row_indices.tolist() for row_indices in splits),
        reduce_memory=False,
    )
    if unfilled_names := [name for name in cont_names if to.items[name].hasnans]:
        raise ValueError(
            f"Column {format_items(unfilled_names)} has missing values: add FillMissing to procs."
        )
    return to.train, to.valid


def _build_target_block(classes: np.ndarray | None) -> Any:
    if classes is None:
        return RegressionBlock(1)
    return CategoryBlock(Vocabulary(classes).categories, sort=False)


def build_dataloaders(
    training: TabularPandas, validation: TabularPandas, batch_size: int, device: torch.device
) -> TabularDataLoaders:
    training_loader = TensorLoader(training, batch_size, shuffle=True, device=device)
    with warnings.catch_warnings():  # `new` builds one batch from pandas' read-only arrays.
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        validation_loader = training_loader.new(validation, shuffle=False)
    loaders_class = RawFrameDataLoaders if get_fitted_schema(training) else TabularDataLoaders
    return loaders_class(training_loader, validation_loader, device=device)


def _merge_missing_with_unknown(schema: Schema) -> Schema:
    """Remove None from each vocabulary, since fastai encodes both as 0."""
    features = []
    for feature in schema.features:
        if isinstance(feature, CategoricalFeature):
            categories = [value for value in feature.vocabulary.categories if value is not None]
            feature = replace(feature, vocabulary=Vocabulary(categories))
        features.append(feature)
    return replace(schema, features=features)
