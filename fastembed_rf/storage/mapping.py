"""The encoder's JSON file: each column's typed categories and their embeddings."""

import json
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fastembed_rf.common.files import open_atomic
from fastembed_rf.common.hints import FilePath
from fastembed_rf.common.state import State, check_array, check_number
from fastembed_rf.data.vocabulary import Vocabulary
from fastembed_rf.features.embedding import Embedding
from fastembed_rf.features.tokens.tfidf import TfidfLinearModel
from fastembed_rf.storage.archive import decode_json, encode_json

FORMAT = "fastembed_rf.mapping"
VERSION = 2  # Version 1 had no n-gram model, whose key is "spelling".


def write_mapping(
    path: FilePath, embeddings: dict[Hashable, Embedding], dtypes: dict[Hashable, Any]
) -> None:
    """Save atomically. The unknown category's vector is first, and the others follow by code."""
    with open_atomic(path) as file:
        file.write(json.dumps(export_mapping(embeddings, dtypes)).encode())


def read_mapping(path: FilePath) -> tuple[dict[Hashable, Embedding], dict[Hashable, Any]]:
    """Return each column's embedding, and its dtype in training."""
    try:
        return load_mapping(json.loads(Path(path).read_bytes()))
    except (ValueError, TypeError, LookupError, OverflowError, AttributeError) as error:
        raise ValueError(f"Cannot use the mapping {path}: {error}.") from error


def export_mapping(embeddings: dict[Hashable, Embedding], dtypes: dict[Hashable, Any]) -> State:
    columns = [
        _export_column(name, embedding, dtypes[name]) for name, embedding in embeddings.items()
    ]
    return {"format": FORMAT, "version": VERSION, "columns": columns}


def load_mapping(document: State) -> tuple[dict[Hashable, Embedding], dict[Hashable, Any]]:
    _check_format(document)
    embeddings = {}
    dtypes = {}
    for state in document["columns"]:
        name = decode_json(state["name"])
        embeddings[name] = _load_embedding(state, f"columns[{name!r}]")
        dtypes[name] = _load_dtype(state, embeddings[name].vocabulary)
    return embeddings, dtypes


def _export_column(name: Hashable, embedding: Embedding, dtype: Any) -> State:
    ngram_state = None
    if embedding.ngram_model is not None:
        ngram_state = [array.tolist() for array in embedding.ngram_model.export_state()]
    return {
        "name": encode_json(name),
        "dtype": str(dtype),
        "ordered": bool(getattr(dtype, "ordered", False)),
        "labels": encode_json(embedding.vocabulary.categories),
        "counts": embedding.counts.tolist(),
        "vectors": embedding.vectors.tolist(),
        "spelling": ngram_state,
    }


def _check_format(document: State) -> None:
    if "format" not in document and all(isinstance(value, dict) for value in document.values()):
        raise ValueError(
            "it comes from the old embedding-encoder package, whose files hold codes but no "
            "categories, so their vectors cannot be matched to data. "
            "Fit again to write a new file"
        )
    if document["format"] != FORMAT:
        raise ValueError(f"its format is {document['format']!r}, expected {FORMAT!r}")
    if document["version"] > VERSION:
        raise ValueError(
            f"it has format version {document['version']}, newer than this fastembed_rf "
            f"reads ({VERSION}). Upgrade fastembed_rf"
        )


def _load_embedding(state: State, key: str) -> Embedding:
    vocabulary = Vocabulary(decode_json(state["labels"]))
    vectors = np.array(state["vectors"], np.float32)
    check_array(vectors, f"{key}.vectors", (len(vocabulary), None))
    ngram_model = None
    if state.get("spelling"):
        hashes, idf, weights = state["spelling"]
        ngram_model = TfidfLinearModel.load_state(
            [np.array(hashes, np.uint32), np.array(idf, np.float16), np.array(weights, np.float16)]
        )
        output_width = ngram_model.output_width
        check_number(output_width, f"the width of {key}.spelling", 0, vectors.shape[1])
    return Embedding(vocabulary, vectors, np.array(state["counts"]), ngram_model)


def _load_dtype(state: State, vocabulary: Vocabulary) -> Any:
    if state["dtype"] != "category":
        return state["dtype"]
    categories = [category for category in vocabulary.categories if category is not None]
    return pd.CategoricalDtype(categories, state["ordered"])
