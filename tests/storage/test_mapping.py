import json

import pytest

from fastembed_rf.storage.mapping import VERSION, read_mapping
from tests.support import RELEASED_DIRECTORY


def widen_ngram_weights(document):
    column = next(column for column in document["columns"] if column["spelling"])
    column["spelling"][2] = [weights * 100 for weights in column["spelling"][2]]


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda document: document.update(version=VERSION + 1), "newer.*Upgrade"),
        (lambda document: document.update(format="other"), "its format is 'other'"),
        (lambda document: document["columns"][0]["vectors"].pop(), "vectors has shape"),
        (widen_ngram_weights, "the width of .*spelling"),
    ],
    ids=["newer version", "other format", "missing vector", "wide n-gram model"],
)
def test_invalid_mapping_is_rejected(corrupt, message, tmp_path):
    document = json.loads((RELEASED_DIRECTORY / "v2_mapping.json").read_text())
    corrupt(document)
    (tmp_path / "mapping.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match=message):
        read_mapping(tmp_path / "mapping.json")
