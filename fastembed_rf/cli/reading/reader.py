"""Opening a table file, decompressing it, and dispatching on its format."""

import codecs
import io
import lzma
import zipfile
import zlib
from argparse import Namespace
from collections.abc import Hashable, Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath
from typing import BinaryIO, cast

import pandas as pd
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from fastembed_rf.cli.columns import normalize_name
from fastembed_rf.cli.reading.delimited import read_delimited_sheet
from fastembed_rf.cli.reading.layout import extract_table, find_na_values
from fastembed_rf.cli.reading.parquet import read_parquet_directory, read_parquet_file
from fastembed_rf.cli.reading.xlsx import read_xlsx_sheet
from fastembed_rf.common.messages import format_items
from fastembed_rf.data.frames import to_frame

CHUNK_ROW_COUNT = 50_000  # Larger chunks use more memory, and smaller ones add overhead.

_PARQUET_SUFFIXES = (".parquet", ".pq")
_XLSX_SUFFIXES = (".xlsx", ".xlsm")
_UNSUPPORTED_SUFFIXES = (".xls", ".ods", ".numbers")
_DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
TABLE_SUFFIXES = (*_PARQUET_SUFFIXES, *_XLSX_SUFFIXES, *_DELIMITED_SUFFIXES, ".xls", ".ods")

_CORRUPT_FILE_ERRORS = (
    EOFError,
    LookupError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    pa.ArrowException,
)


class TableReader:
    """Iterates over the chunks of `args.data`, indexed by 1-based row number. Prints notices."""

    def __init__(self, args: Namespace, used_names: Iterable[Hashable] | None = None) -> None:
        """Only a column among `used_names`, or by default outside --drop, needs a unique name."""
        self._used_names = None if used_names is None else set(map(normalize_name, used_names))
        self.path: Path = args.data
        self.args = args
        self.separator: str | None = None  # Set when iteration over a delimited file starts.

    def __iter__(self) -> Iterator[pd.DataFrame]:
        if not self.path.exists():
            raise FileNotFoundError(f"There is no file {self.path}.")
        try:
            with ExitStack() as stack:
                yield from map(self._drop_unused_duplicates, self._read_chunks(stack))
        except UnicodeError as error:
            raise ValueError(self._describe_decoding_error()) from error
        except _CORRUPT_FILE_ERRORS as error:
            raise ValueError(f"Cannot read {self.path}: {str(error)[:200]}") from error

    def _drop_unused_duplicates(self, chunk: pd.DataFrame) -> pd.DataFrame:
        dropped_names = {
            normalize_name(name)
            for value in getattr(self.args, "drop", [])
            for name in [value, *value.split(",")]
        }
        keys = chunk.columns.map(normalize_name)
        is_unused = (
            keys.isin(dropped_names) if self._used_names is None else ~keys.isin(self._used_names)
        )
        return to_frame(chunk.loc[:, ~(is_unused & chunk.columns.duplicated())])

    def _describe_decoding_error(self) -> str:
        encoding = self.args.encoding
        location = ""
        with ExitStack() as stack:
            file, _ = self._open_file(stack)
            lines = io.TextIOWrapper(file, encoding, "replace")
            with suppress(UnicodeError):  # UTF-16 raises for a missing byte-order mark.
                numbers = (number for number, line in enumerate(lines, 1) if "\ufffd" in line)
                location = next((f": row {number} has an invalid byte" for number in numbers), "")
        others = [
            name for name in ("cp1252", "utf-16", "utf-8") if name != codecs.lookup(encoding).name
        ]
        return (
            f"{self.path} is not {encoding} text{location}. Correct it, save it as UTF-8, or "
            f"specify its encoding with --encoding, such as {others[0]} or {others[1]}."
        )

    def _read_chunks(self, stack: ExitStack) -> Iterator[pd.DataFrame]:
        if self.path.is_dir():
            return map(self._mask_na, read_parquet_directory(self.path, CHUNK_ROW_COUNT))
        file, suffix = self._open_file(stack)
        if suffix in _UNSUPPORTED_SUFFIXES:
            raise ValueError(f"{self.path} has an unsupported format: save it as xlsx or CSV.")
        if suffix in _PARQUET_SUFFIXES:
            return map(self._mask_na, read_parquet_file(file, CHUNK_ROW_COUNT))
        if suffix in _XLSX_SUFFIXES:
            sheet = read_xlsx_sheet(file, self.path, self.args.sheet)
        else:
            self.separator, sheet = read_delimited_sheet(file, self.args, CHUNK_ROW_COUNT)
        return extract_table(sheet, self.args)

    def _mask_na(self, chunk: pd.DataFrame) -> pd.DataFrame:
        if not self.args.na:
            return chunk
        return chunk.apply(
            lambda values: values.mask(
                find_na_values(values.astype("string[pyarrow]"), self.args.na)
            )
        )

    def _open_file(self, stack: ExitStack) -> tuple[BinaryIO, str]:
        """Return the decompressed byte stream, and the suffix that identifies its format."""
        suffix = self.path.suffix.lower()
        if suffix != ".zip":
            file = LocalFileSystem().open(str(self.path.resolve()), "rb", compression="infer")
            return stack.enter_context(file), suffix
        archive = stack.enter_context(zipfile.ZipFile(self.path))
        member_path = self._select_member(archive)
        member = stack.enter_context(archive.open(str(member_path)))
        return cast(BinaryIO, member), member_path.suffix.lower()

    def _select_member(self, archive: zipfile.ZipFile) -> PurePosixPath:
        """Return the archive's only table. A .txt file beside another table is not counted."""
        paths = [PurePosixPath(info.filename) for info in archive.infolist() if not info.is_dir()]
        paths = [path for path in paths if not path.name.startswith(".")]
        table_paths = [path for path in paths if path.suffix.lower() in TABLE_SUFFIXES]
        preferred_paths = [path for path in table_paths if path.suffix.lower() != ".txt"]
        candidates = preferred_paths or table_paths or paths
        if len(candidates) != 1:
            raise ValueError(
                f"{self.path} contains {len(candidates)} tables "
                f"({format_items(map(str, candidates))}). Extract it, and pass one table's path."
            )
        return candidates[0]
