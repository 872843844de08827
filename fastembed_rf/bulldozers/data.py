"""Locating and reading the Kaggle file."""

import zipfile
import zlib
from pathlib import Path
from typing import IO

import pandas as pd
import pyarrow as pa

from fastembed_rf.bulldozers.download import COMPETITION
from fastembed_rf.data.columns import require_columns

DATA_DIRECTORY = Path("data")
_FILE_STEM = "TrainAndValid"
_FILE_PATTERNS = (
    f"{_FILE_STEM}.csv",
    f"{_FILE_STEM}*.csv*",
    f"{_FILE_STEM}*.zip",
    f"{COMPETITION}.zip",
)


def find_data_file(data_directory: Path) -> Path | None:
    """Find the CSV, or else the zip file, in `data_directory` or its competition subdirectory."""
    for directory in (data_directory, data_directory / COMPETITION):
        for pattern in _FILE_PATTERNS:
            if paths := sorted(directory.glob(pattern)):
                return paths[0]
    return None


def read_bulldozers(path: str | Path) -> pd.DataFrame:
    """Read Kaggle's Blue Book for Bulldozers sales.

    Parameters
    ----------
    path : str or path
        TrainAndValid.csv, compressed or not, the competition's zip file, or a directory that
        contains either.

    Returns
    -------
    DataFrame
        The sales, with string columns as categoricals.
    """
    path = Path(path)
    file_path = find_data_file(path) if path.is_dir() else path
    if file_path is None or not file_path.exists():
        raise FileNotFoundError(f"There is no {_FILE_STEM}.csv at {path}. See data/README.md.")
    frame = _read_file(file_path, _FILE_STEM)
    require_columns(frame, ["SalePrice", "saledate"], f"which {_FILE_STEM}.csv has")
    return frame.dropna(how="all") if frame["SalePrice"].hasnans else frame


def read_test_sales(path: Path) -> pd.DataFrame:
    """Read Test.csv, compressed or not, or that file in the competition's zip file."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}: give the path of Kaggle's Test.csv.")
    return _read_file(path, "Test").dropna(how="all")


def _read_file(path: Path, stem: str) -> pd.DataFrame:
    if not zipfile.is_zipfile(path):
        return _parse_csv(path, path)
    with zipfile.ZipFile(path) as archive:
        names = [
            name for name in archive.namelist() if name.endswith(".csv") and "__MACOSX" not in name
        ]
        if len(names) > 1:
            names = [name for name in names if Path(name).name.startswith(stem)]
        if not names:
            raise FileNotFoundError(f"{path} contains no {stem}.csv.")
        with archive.open(names[0]) as member:
            return _parse_csv(member, path)


def _parse_csv(source: Path | IO[bytes], path: Path) -> pd.DataFrame:
    try:
        frame = pd.read_csv(source, engine="pyarrow")
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"Cannot read {path} as Kaggle's CSV: {str(error)[:200]}") from error
    string_columns = frame.select_dtypes(exclude=["number", "datetime"]).columns
    frame = frame.astype(dict.fromkeys(string_columns, "category"))  # Saves 90% of the memory.
    pa.default_memory_pool().release_unused()  # Otherwise Arrow's pool retains that memory.
    return frame
