"""Conversion of any table to pandas, with no value changed.

Only this module knows the differences between dataframe libraries.
"""

from collections.abc import Hashable, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from narwhals.stable.v2 import dependencies
from scipy.sparse import issparse
from sklearn.utils import check_array

from fastembed_rf.common.messages import format_items
from fastembed_rf.data.tabular_pandas import is_fastai_data, read_tabular_rows

type Record = Mapping[Hashable, Any]
"""One row's values by column name. It is much faster to read than a frame of one row."""

type ColumnValues = pd.Series | np.ndarray
"""One column. A record's column is an object array, which is much faster to build than a Series."""

_STORED_INDEX_PREFIXES = ("__index_level_", "__null_dask")


def has_column_names(X: Any) -> bool:
    """Whether the columns of `X` are matched by name rather than by position."""
    if isinstance(X, Mapping):
        return not issparse(X)  # SciPy's DOK format is a dict.
    if isinstance(X, pd.DataFrame) or _is_record_list(X):
        return True
    return is_fastai_data(X) or _is_foreign_table(X)


def to_frame(X: Any, prefix: str = "x") -> pd.DataFrame:
    """Return `X` itself if it is a pandas frame, or else convert it.

    Unnamed columns are numbered after `prefix`: x0, x1, ... Duplicate names are an error.
    """
    if isinstance(X, pd.DataFrame):
        frame = X
    elif has_column_names(X):
        frame = convert_named_table(X)
    else:
        values = np.array(X, dtype=object) if isinstance(X, list | tuple) else X
        values = check_array(values, dtype=None, ensure_all_finite=False)
        names = [f"{prefix}{index}" for index in range(values.shape[1])]
        frame = pd.DataFrame(values, columns=names)
    if not frame.columns.is_unique:
        duplicates = frame.columns[frame.columns.duplicated()].unique()
        raise ValueError(
            f"Duplicate column names: {format_items(duplicates)}. Rename or drop the duplicates."
        )
    return frame


def convert_named_table(X: Any) -> pd.DataFrame:
    """Convert a table for which `has_column_names` holds. Values in dicts keep their types."""
    if isinstance(X, Mapping):
        if _is_column_mapping(X):
            return _convert_column_mapping(X)
        return pd.DataFrame([dict(X)], dtype=object)
    if _is_record_list(X):
        return pd.DataFrame([dict(record) for record in X], dtype=object)
    if is_fastai_data(X):
        return read_tabular_rows(X).X
    if dependencies.is_dask_dataframe(X):  # narwhals has deprecated its own conversion of these.
        return X.compute()
    # narwhals would reject duplicate names in an Arrow table without saying how to fix them.
    if dependencies.is_pyarrow_table(X) or not _is_narwhals_table(X):
        return _convert_arrow_table(X)
    table = nw.from_native(X).lazy().collect()
    if table.implementation.is_pandas():
        return table.to_native()
    # Arrow has no such types: it would read objects as addresses, and rejects the integers.
    names = [
        name for name, dtype in table.schema.items() if dtype in (nw.Object, nw.Int128, nw.UInt128)
    ]
    if not names:
        return _convert_arrow_table(table.to_arrow())
    objects = pd.DataFrame({name: table[name].to_list() for name in names}, dtype=object)
    return pd.concat([_convert_arrow_table(table.drop(names).to_arrow()), objects], axis=1)[
        table.columns
    ]


def drop_stored_index(table: Any) -> Any:
    """Drop the unnamed index that pandas or Dask stored as a column of an Arrow table."""
    index_names = [name for name in table.column_names if name.startswith(_STORED_INDEX_PREFIXES)]
    return table.drop_columns(index_names)


def to_record(X: Any) -> Record | None:
    """Return the values of `X` if it is a single row with column names, or else None."""
    if isinstance(X, pd.DataFrame):
        if len(X) != 1 or not X.columns.is_unique:
            return None
        row = X.iloc[0]  # This is fast, but casts integers to floats if all columns are numeric.
        is_exact = row.dtype == object or isinstance(row.dtype, pd.StringDtype)
        values = row.tolist() if is_exact else X.to_numpy(object)[0]
        return dict(zip(X.columns.tolist(), values))
    if type(X) is list and len(X) == 1 and type(X[0]) is dict:
        return X[0]
    return X if type(X) is dict and not _is_column_mapping(X) else None


def to_pandas_column(values: Any) -> Any:
    """Convert a Polars, Arrow or Arrow-backed column to pandas' own dtypes.

    A table of another library becomes a frame. Anything else is returned unchanged.
    """
    if isinstance(getattr(values, "dtype", None), pd.ArrowDtype):
        import pyarrow as pa

        return _convert_arrow_column(pa.array(values)).set_axis(values.index).rename(values.name)
    if isinstance(values, pd.Series | pd.DataFrame | np.ndarray):
        return values
    if _is_foreign_table(values):
        return convert_named_table(values)
    if type(values).__module__.startswith("pyarrow"):  # narwhals accepts only chunked arrays.
        return _convert_arrow_column(values).rename(None)
    if dependencies.is_into_series(values):
        series = nw.from_native(values, series_only=True)
        return _convert_arrow_column(series.to_arrow()).rename(series.name or None)
    return values


def _is_column_mapping(X: Mapping[Any, Any]) -> bool:
    return bool(X) and all(isinstance(value, list | np.ndarray | pd.Series) for value in X.values())


def _is_record_list(X: Any) -> bool:
    return isinstance(X, list | tuple) and bool(X) and all(isinstance(row, Mapping) for row in X)


def _is_narwhals_table(X: Any) -> bool:
    return dependencies.is_into_dataframe(X) or dependencies.is_into_lazyframe(X)


def _is_foreign_table(X: Any) -> bool:
    """Whether `X` is a table of another library, such as Arrow, Dask or Polars."""
    if isinstance(X, np.ndarray):
        return False
    is_arrow_stream = hasattr(X, "__arrow_c_stream__") and hasattr(X, "columns")
    return is_arrow_stream or dependencies.is_dask_dataframe(X) or _is_narwhals_table(X)


def _convert_column_mapping(X: Mapping[Any, Any]) -> pd.DataFrame:
    shortest = min(X, key=lambda name: len(X[name]))
    longest = max(X, key=lambda name: len(X[name]))
    if len(X[shortest]) != len(X[longest]):  # pandas would pad with missing values.
        raise ValueError(
            f"Column {shortest!r} has length {len(X[shortest]):,}, but {longest!r} has "
            f"length {len(X[longest]):,}. Give every column one value per row."
        )
    columns = {}
    for name, values in X.items():
        dtype = object if isinstance(values, list) else None
        columns[name] = pd.Series(values, dtype=dtype).reset_index(drop=True)
    return pd.DataFrame(columns)


def _convert_arrow_table(X: Any) -> pd.DataFrame:
    import pyarrow as pa

    table = drop_stored_index(pa.table(X))
    columns = {index: _convert_arrow_column(values) for index, values in enumerate(table.columns)}
    return pd.DataFrame(columns).set_axis(table.column_names, axis=1)


def _convert_arrow_column(values: Any) -> pd.Series:
    import pyarrow as pa

    arrow_type = values.type
    if pa.types.is_dictionary(arrow_type):  # Older Arrow cannot convert Polars' unsigned codes.
        values = values.cast(pa.dictionary(pa.int32(), arrow_type.value_type, arrow_type.ordered))
    if pa.types.is_integer(arrow_type) and values.null_count:
        # By default a null would cast the integers to floats, which merges large ids.
        dtype_name = str(arrow_type).replace("uint", "UInt").replace("int", "Int")
        return values.to_pandas(
            types_mapper={arrow_type: pd.api.types.pandas_dtype(dtype_name)}.get
        )
    return values.to_pandas()
