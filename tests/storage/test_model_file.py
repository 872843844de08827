import datetime as dt
import io
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from fastembed_rf import EmbeddingForestClassifier, EmbeddingForestRegressor, explain, load
from fastembed_rf.storage.archive import read_archive, write_archive
from fastembed_rf.storage.model_file import export_model_state, load_model_state
from tests.support import RELEASED_DIRECTORY, make_shop_sales


class SavedModel(NamedTuple):
    estimator: EmbeddingForestRegressor
    X: pd.DataFrame
    path: Path


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A model with an integer column name, and with categories of one row in a column it uses."""
    X, y = make_shop_sales()
    X = X.assign(ticket=[f"secret {index}" for index in range(len(X))])
    X.loc[:19, "shop"] = X["ticket"][:20]
    X = X.rename(columns={"price": 3})
    estimator = EmbeddingForestRegressor(
        log_target=True, time_col="day", n_estimators=10, random_state=0
    )
    path = tmp_path_factory.mktemp("saved") / "model.ferf"
    estimator.fit(X, y).save(path)
    return SavedModel(estimator, X, path)


def test_loaded_model_equals_the_fitted_one(saved):
    estimator, X, path = saved
    loaded = load(path)
    assert type(loaded) is type(estimator)
    assert loaded.get_params() == estimator.get_params()
    assert loaded.blend_ == estimator.blend_
    np.testing.assert_array_equal(loaded.predict(X), estimator.predict(X))
    np.testing.assert_array_equal(loaded.predict_spread(X), estimator.predict_spread(X))
    pd.testing.assert_frame_equal(loaded.pruned_, estimator.pruned_)
    frequent_shops = estimator.embeddings_["shop"].filter(like="shop", axis=0)
    pd.testing.assert_frame_equal(loaded.embeddings_["shop"], frequent_shops)
    pd.testing.assert_frame_equal(
        explain.importance(loaded), explain.importance(estimator), atol=1e-6
    )
    pd.testing.assert_frame_equal(
        explain.contributions(loaded, X), explain.contributions(estimator, X)
    )


@pytest.mark.parametrize(
    "labels", [["a", "b", "c"], [True, False], [dt.date(2020, 1, day) for day in (1, 2)]]
)
def test_classes_keep_their_type(labels, tmp_path):
    X, sales = make_shop_sales(200)
    y = pd.Series([labels[int(value) % len(labels)] for value in sales])
    estimator = EmbeddingForestClassifier(n_estimators=3, epochs=1).fit(X, y)
    estimator.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.predict(X).tolist() == estimator.predict(X).tolist()
    assert {type(label) for label in loaded.classes_.tolist()} == {type(labels[0])}
    np.testing.assert_array_equal(loaded.predict_proba(X), estimator.predict_proba(X))


def test_file_has_no_pickle_rare_category_or_per_row_array(saved):
    assert "secret 0" in saved.estimator.embeddings_["shop"].index
    with zipfile.ZipFile(saved.path) as archive:
        assert b"secret" not in archive.read("model.json")
        for name in archive.namelist()[1:]:
            array = np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
            assert len(saved.X) not in array.shape


def test_file_has_no_descriptor_of_a_rare_category(saved):
    state = read_archive(saved.path)[0]["models"][0][1]
    _, row_counts = state["embeddings"]["shop"]
    descriptors = state["profiles"]["shop"]
    assert np.isnan(descriptors[row_counts == 1]).all(1).sum() == 20
    assert np.isfinite(descriptors[row_counts >= 3]).all()


def get_forest(state):
    return state["members"]["forest"]["state"]


def get_networks(state):
    return state["members"]["nets"]["state"]["networks"]


def move_tree_boundary(state):
    get_forest(state)["sizes"][:2] += [2, -2]


CORRUPTIONS = {
    "column index too high": lambda state: get_forest(state)["feature"].put(0, 10**6),
    "negative column index": lambda state: get_forest(state)["feature"].put(0, -1),
    "reordered nodes": lambda state: get_forest(state)["feature"].sort(),
    "moved tree boundary": move_tree_boundary,
    "short table": lambda state: state["tables"].update(shop=state["tables"]["shop"][:5]),
    "missing table": lambda state: state["tables"].pop("shop"),
    "short embeddings": lambda state: get_networks(state).update(
        tables=get_networks(state)["tables"][:, :9]
    ),
    "wrong embedding size": lambda state: get_networks(state)["widths"].update(shop=99),
    "reordered layers": lambda state: get_networks(state)["weights"].reverse(),
    "wrong numeric embedding size": lambda state: get_networks(state).update(curve_width=9),
    "NaN knot": lambda state: next(iter(get_networks(state)["knots"].values())).put(0, np.nan),
    "missing forest": lambda state: state.update(
        members={"nets": state["members"]["nets"] | {"weight": 1.0}}
    ),
    "weights that do not sum to 1": lambda state: state["members"]["nets"].update(weight=0.001),
    "NaN shrinkage": lambda state: state["members"]["nets"]["state"].update(
        residual_shrinkage=np.nan
    ),
    "classification loss": lambda state: state["loss"].update(name="log_loss"),
}


@pytest.mark.parametrize("corrupt", CORRUPTIONS.values(), ids=CORRUPTIONS)
def test_invalid_state_with_a_valid_checksum_is_rejected(saved, tmp_path, corrupt):
    content, _ = read_archive(saved.path)
    corrupt(content["models"][0][1])
    write_archive(tmp_path / "corrupt", content)
    with pytest.raises(ValueError, match="not a valid.*expected"):
        load(tmp_path / "corrupt")


def find_arrays(state):
    """Yield the container and the key of each array in the nested `state`."""
    for key, item in state.items() if isinstance(state, dict) else enumerate(state):
        if isinstance(item, np.ndarray):
            yield state, key
        elif isinstance(item, dict | list):
            yield from find_arrays(item)


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda array: array[:0],
        lambda array: array[None],
        lambda array: array.astype(complex),
        lambda array: np.full(array.shape, np.nan, array.dtype if array.dtype.kind == "f" else "f"),
    ],
    ids=["empty", "extra axis", "complex", "NaN"],
)
def test_every_array_is_validated(corrupt):
    state = export_model_state(load(RELEASED_DIRECTORY / "v2_regressor.ferf").model_)
    state["intervals"] = None  # Their arrays have their own tests.
    state["members"]["constant"] = {"weight": 0.0, "state": {"prediction": np.zeros(1)}}
    load_model_state(state)  # Each failure below is then caused by its corruption.
    nullable_ids = {id(state["profiles"]), id(state["similarity"])}
    accepted_keys = []
    for container, key in list(find_arrays(state)):
        array = container[key]
        corrupted = corrupt(array)
        allows_nan = id(container) in nullable_ids and corrupted.dtype == array.dtype
        if not array.size or (allows_nan and corrupted.shape == array.shape):
            continue
        container[key] = corrupted
        with suppress(ValueError):
            load_model_state(state)
            accepted_keys.append(key)
        container[key] = array
    assert accepted_keys == []


def test_shape_error_names_the_key_and_both_shapes(saved, tmp_path):
    content, _ = read_archive(saved.path)
    networks = get_networks(content["models"][0][1])
    numeric_count = len(networks["scale"][0])
    networks["scale"] = [np.empty(0), np.empty(0)]
    write_archive(tmp_path / "corrupt", content)
    message = rf"scale\[0\] has shape \(0,\), expected \({numeric_count},\)"
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "corrupt")
