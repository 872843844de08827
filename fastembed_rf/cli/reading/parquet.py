"""Parquet files and directories of them. Columns keep their Arrow types."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet

from fastembed_rf.data.frames import drop_stored_index

_READ_BUFFER_BYTES = 2**20  # Without a buffer limit, Arrow loads a whole row group at once.


def read_parquet_file(file: BinaryIO, chunk_row_count: int) -> Iterator[pd.DataFrame]:
    return _convert_tables(_read_tables(file, chunk_row_count))


def read_parquet_directory(directory: Path, chunk_row_count: int) -> Iterator[pd.DataFrame]:
    """Read the parts in natural order. A subdirectory such as `year=2024` adds a column."""
    dataset = pyarrow.dataset.dataset(directory, partitioning="hive", exclude_invalid_files=False)
    parts = sorted(dataset.get_fragments(), key=lambda part: _build_natural_sort_key(part.path))
    if not parts:
        raise ValueError(f"The directory {directory} has no Parquet file. Pass a file's path.")
    schemas = [dataset.schema, *(part.physical_schema for part in parts)]
    schema = pa.unify_schemas(schemas, promote_options="permissive")
    return _convert_tables(
        _cast_table(table, schema, part)
        for part in parts
        for table in _read_tables(part.path, chunk_row_count)
    )


def _cast_table(table: pa.Table, schema: pa.Schema, part: pyarrow.dataset.Fragment) -> pa.Table:
    """Cast `table` to `schema`. A column that it lacks gets the partition's value, or null."""
    partition_values = pyarrow.dataset.get_partition_keys(part.partition_expression)
    columns = [
        table[field.name].cast(field.type)
        if field.name in table.column_names
        else pa.repeat(pa.scalar(partition_values.get(field.name), field.type), len(table))
        for field in schema
    ]
    return pa.table(columns, schema=schema)


def _build_natural_sort_key(name: str) -> list[int | str]:
    """Return a key that sorts part.2 before part.10."""
    tokens = re.split(r"(\d+)", name)
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)]


def _read_tables(source: BinaryIO | str, chunk_row_count: int) -> Iterator[pa.Table]:
    with pyarrow.parquet.ParquetFile(
        source, pre_buffer=False, buffer_size=_READ_BUFFER_BYTES
    ) as file:
        if file.metadata.num_rows:
            yield from map(pa.table, file.iter_batches(chunk_row_count))
        else:
            yield file.read()  # An empty file has no batches, but its columns are needed.


def _convert_tables(tables: Iterator[pa.Table]) -> Iterator[pd.DataFrame]:
    row_number = 1
    for table in tables:
        frame = drop_stored_index(table).to_pandas(ignore_metadata=True, types_mapper=pd.ArrowDtype)
        yield frame.set_axis(pd.RangeIndex(row_number, row_number + len(frame)))
        row_number += len(frame)
