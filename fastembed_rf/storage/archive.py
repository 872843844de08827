"""The file container: a zip archive of `model.json` and `.npy` arrays, with a SHA-256 checksum."""

import datetime as dt
import hashlib
import io
import json
import math
import operator
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fastembed_rf.common.files import open_atomic
from fastembed_rf.common.hints import FilePath
from fastembed_rf.common.state import State

FORMAT = "fastembed_rf.model"
VERSION = 3
CHECKSUM_BYTE_COUNT = 64  # The archive's comment is the hex digest of every byte before it.
MAX_EMPTY_AXIS_LENGTH = 2**16  # The size of its data does not bound an empty array's shape.


def write_archive(path: FilePath, content: State) -> None:
    """Save nested dicts, lists, categories and arrays atomically."""
    arrays: list[np.ndarray] = []
    document = {"format": FORMAT, "version": VERSION, "content": encode_json(content, arrays)}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("model.json", json.dumps(document, allow_nan=False))
        for index, array in enumerate(arrays):
            with archive.open(f"{index}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, np.ascontiguousarray(array), allow_pickle=False)
        archive.comment = bytes(CHECKSUM_BYTE_COUNT)
    body = buffer.getbuffer()[:-CHECKSUM_BYTE_COUNT]
    with open_atomic(path) as file:
        file.write(body)
        file.write(_compute_checksum(body))


def read_archive(path: FilePath) -> tuple[State, int]:
    """Return the content that `write_archive` saved, and its format version.

    A truncated or modified file, or one of a newer version, raises ValueError.
    """
    data = Path(path).read_bytes()
    corruption_message = f"{path} is not a fastembed_rf model, or it was truncated or modified."
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        document = json.loads(archive.read("model.json"))
        is_model = document["format"] == FORMAT
        version = operator.index(document["version"])
    except Exception as error:  # zipfile raises many exception types for a corrupt file.
        raise ValueError(corruption_message) from error
    if is_model:
        check_version(version, path)
    if (
        not is_model
        or _compute_checksum(data[:-CHECKSUM_BYTE_COUNT]) != data[-CHECKSUM_BYTE_COUNT:]
    ):
        raise ValueError(corruption_message)
    try:
        return decode_json(document["content"], archive), version
    except (ValueError, TypeError, LookupError, OverflowError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is not a valid fastembed_rf model: {error}.") from error


def check_version(version: int, source: object) -> None:
    if version > VERSION:
        raise ValueError(
            f"{source} has format version {version}, newer than this fastembed_rf reads "
            f"({VERSION}). Upgrade fastembed_rf."
        )


def encode_json(value: Any, arrays: list[np.ndarray] | None = None) -> Any:
    """Convert `value` to JSON types. Any other type becomes an object whose one key starts with $.

    A numeric array is appended to `arrays` if that is given, and replaced by its index.
    """
    if type(value) in (str, int, bool) or value is None:
        return value
    if isinstance(value, np.ndarray) and arrays is not None and value.dtype != object:
        arrays.append(value)
        return {"$array": len(arrays) - 1}
    if isinstance(value, dt.datetime | np.datetime64):
        return {"$time": pd.Timestamp(value).isoformat()}
    if isinstance(value, dt.date):
        return {"$date": value.isoformat()}
    if isinstance(value, pd.Interval):
        return {"$interval": encode_json([value.left, value.right, value.closed])}
    if isinstance(value, np.generic):
        return encode_json(value.item())
    if isinstance(value, float):
        return value if np.isfinite(value) else {"$float": repr(value)}
    if isinstance(value, dict):
        if all(type(key) is str and not key.startswith("$") for key in value):
            return {key: encode_json(item, arrays) for key, item in value.items()}
        return {"$dict": [encode_json(list(pair), arrays) for pair in value.items()]}
    if isinstance(value, list | tuple | range | set | np.ndarray | pd.Index):
        items = [encode_json(item, arrays) for item in value]
        return {"$tuple": items} if isinstance(value, tuple) else items
    raise ValueError(f"Cannot save {value!r}: use strings, numbers or dates as names and classes.")


def decode_json(value: Any, archive: zipfile.ZipFile | None = None) -> Any:
    """Invert `encode_json`, reading the arrays from `archive`."""
    match value:
        case list():
            return [decode_json(item, archive) for item in value]
        case {"$array": int(index)} if archive:
            return _read_array(archive, f"{index}.npy")
        case {"$time": text}:
            return pd.Timestamp(text)
        case {"$date": text}:
            return dt.date.fromisoformat(text)
        case {"$interval": arguments}:
            return pd.Interval(*decode_json(arguments))
        case {"$float": text}:
            return float(text)
        case {"$dict": pairs}:
            return dict(decode_json(pairs, archive))
        case {"$tuple": items}:
            return tuple(decode_json(items, archive))
        case dict():
            return {key: decode_json(item, archive) for key, item in value.items()}
    return value


def _compute_checksum(body: bytes | memoryview) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """Read an entry, after checking its declared shape, which NumPy allocates before it reads."""
    data = archive.read(name)
    stream = io.BytesIO(data)
    if np.lib.format.read_magic(stream) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(stream)
    byte_count = len(data) - stream.tell()
    expected_byte_count = math.prod(shape) * dtype.itemsize
    longest_axis = max(shape, default=0)
    if byte_count != expected_byte_count or longest_axis > max(byte_count, MAX_EMPTY_AXIS_LENGTH):
        raise ValueError(
            f"{name} declares shape {shape} and dtype {dtype}, but has {byte_count} bytes of data"
        )
    stream.seek(0)
    return np.lib.format.read_array(stream, allow_pickle=False)
