import hashlib
import io
import json
import os
import zipfile

import numpy as np
import pytest

from fastembed_rf import load
from fastembed_rf.storage.archive import CHECKSUM_BYTE_COUNT, FORMAT, VERSION
from tests.support import RELEASED_DIRECTORY

MODEL_PATH = RELEASED_DIRECTORY / "v2_binary.ferf"


def test_truncated_and_modified_files_are_rejected(tmp_path):
    data = MODEL_PATH.read_bytes()
    path = tmp_path / "corrupt"
    random_offsets = np.random.default_rng(0).integers(0, len(data), 60)
    for offset in [0, 10, len(data) - 70, len(data) - 1, *random_offsets]:
        modified = bytearray(data)
        modified[offset] ^= 1
        for corrupt_data in (data[:offset], modified):
            path.write_bytes(corrupt_data)
            with pytest.raises(ValueError, match="truncated or modified"):
                load(path)


def test_newer_version_is_rejected(tmp_path):
    with zipfile.ZipFile(tmp_path / "newer", "w") as archive:
        archive.writestr("model.json", json.dumps({"format": FORMAT, "version": VERSION + 1}))
    with pytest.raises(ValueError, match="newer.*Upgrade"):
        load(tmp_path / "newer")


@pytest.mark.parametrize("shape", [(10**13,), (10**13, 0)])
def test_huge_declared_shape_is_rejected_before_allocation(tmp_path, shape):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": shape}
    )
    buffer = io.BytesIO()
    with zipfile.ZipFile(MODEL_PATH) as source, zipfile.ZipFile(buffer, "w") as archive:
        for name in source.namelist():
            archive.writestr(name, header.getvalue() if name == "0.npy" else source.read(name))
        archive.comment = bytes(CHECKSUM_BYTE_COUNT)
    body = buffer.getvalue()[:-CHECKSUM_BYTE_COUNT]
    (tmp_path / "corrupt").write_bytes(body + hashlib.sha256(body).hexdigest().encode())
    with pytest.raises(ValueError, match=r"0.npy declares shape \(10000000000000,"):
        load(tmp_path / "corrupt")


def test_failed_save_leaves_the_existing_file_unchanged(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError("No space left on device")

    estimator = load(MODEL_PATH)
    (tmp_path / "model").write_text("old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        estimator.save(tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
