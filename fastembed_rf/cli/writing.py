"""Validating output paths, and writing tables atomically."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from fastembed_rf.cli.reading.reader import TABLE_SUFFIXES
from fastembed_rf.common.files import open_atomic
from fastembed_rf.data.frames import to_pandas_column

_SEPARATORS_BY_SUFFIX = {".csv": ",", ".txt": ",", ".tsv": "\t"}
_SIGNATURE_BYTES = 64  # Enough to include the name of a zip file's first member.


def check_output_paths(output_paths: Sequence[Path], input_paths: Sequence[Path]) -> None:
    """Raise if an output is not writable, or is the same file as an input or another output."""
    for index, path in enumerate(output_paths):
        for other_path in [*input_paths, *output_paths[:index]]:
            both_exist = path.exists() and other_path.exists()
            if path.resolve() == other_path.resolve() or (both_exist and path.samefile(other_path)):
                raise ValueError(
                    f"Writing {path} would overwrite {other_path}: choose another name."
                )
        if path.exists() and not path.is_file():
            raise ValueError(f"{path} is not a regular file: name a file to write.")
        if not os.access(path.resolve().parent, os.W_OK):
            raise ValueError(f"Cannot write {path}: its directory is missing or read-only.")


def check_no_data_overwritten(model_path: Path, report_path: Path | None) -> None:
    """Raise if the model would replace a file that is not a model, or the report a table."""
    message = "{} contains other data, which this would overwrite: choose another name."
    signature = _read_signature(model_path)
    if signature and not (signature.startswith(b"PK") and b"model.json" in signature):
        raise ValueError(message.format(model_path))
    if report_path and any(suffix.lower() in TABLE_SUFFIXES for suffix in report_path.suffixes):
        signature = _read_signature(report_path)
        if signature and not signature.startswith(b"<"):
            raise ValueError(message.format(report_path))


def _read_signature(path: Path) -> bytes:
    if not path.exists():
        return b""
    with path.open("rb") as file:
        return file.read(_SIGNATURE_BYTES)


def check_table_suffix(path: Path) -> None:
    if path.suffix.lower() not in (".parquet", *_SEPARATORS_BY_SUFFIX):
        raise ValueError(f"Cannot write {path}: its name must end in .csv, .tsv or .parquet.")


def write_chunks(path: Path, chunks: Iterator[pd.DataFrame]) -> None:
    """Write `chunks` atomically as one CSV, TSV or Parquet file."""
    check_table_suffix(path)
    suffix = path.suffix.lower()
    with open_atomic(path) as file:
        if suffix == ".parquet":
            _write_parquet(file, chunks)
        else:
            _write_delimited(file, chunks, _SEPARATORS_BY_SUFFIX[suffix])


def _write_parquet(file: IO[bytes], chunks: Iterator[pd.DataFrame]) -> None:
    tables = (
        pa.table({name: _convert_to_arrow(values) for name, values in chunk.items()})
        for chunk in chunks
    )
    first_table = next(tables)
    with pyarrow.parquet.ParquetWriter(file, first_table.schema) as writer:
        writer.write_table(first_table)
        for table in tables:
            writer.write_table(table.cast(first_table.schema))


def _convert_to_arrow(values: pd.Series) -> pa.Array:
    try:
        return pa.array(values)
    except pa.ArrowException:  # A spreadsheet's column can mix types.
        return pa.array(values.astype("string"))


def _write_delimited(file: IO[bytes], chunks: Iterator[pd.DataFrame], separator: str) -> None:
    for index, chunk in enumerate(chunks):
        escaped = pd.DataFrame({name: _escape_formulas(values) for name, values in chunk.items()})
        header = _escape_formulas(pd.Series(chunk.columns)).tolist() if index == 0 else False
        # With CRLF the writer also quotes a bare CR, which would otherwise start a new row.
        text = escaped.to_csv(sep=separator, header=header, index=False, lineterminator="\r\n")
        file.write(text.encode())


def _escape_formulas(values: pd.Series) -> pd.Series:
    """Prefix an apostrophe to each string that a spreadsheet would evaluate as a formula."""
    values = to_pandas_column(values)
    if values.dtype.kind in "biufmM" or (values.dtype == object and values.isna().all()):
        return values
    strings = values.astype("string")
    has_formula_prefix = strings.str.match(r"\s*[=+@-]|[\t\r]")
    is_number = strings.str.fullmatch(r"[+-]?[\d.,]+(?:[eE][+-]?\d+)?")
    is_formula = (has_formula_prefix & ~is_number).fillna(False).astype(bool)
    return strings.mask(is_formula, "'" + strings)
