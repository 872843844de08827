"""Pickles go through the versioned formats, and keep all that the fitted object shows."""

import copy
import io
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest

import fastembed_rf as fe
from tests.support import RELEASED_DIRECTORY, make_shop_sales

X, Y = make_shop_sales(300, shop_count=150)  # Many shops have one or two rows.
SMALL = {"epochs": 2, "random_state": 0, "n_jobs": 2}


class CustomRegressor(fe.EmbeddingForestRegressor):
    pass


class PublicUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        assert not module.startswith("fastembed_rf"), f"The pickle names {module}.{name}."
        return super().find_class(module, name)


def round_trip(estimator):
    return PublicUnpickler(io.BytesIO(pickle.dumps(estimator))).load()


@pytest.fixture(scope="module", params=["forecast", "classes", "targets"])
def model(request):
    if request.param == "classes":
        return fe.EmbeddingForestClassifier(**SMALL).fit(X, pd.qcut(Y, 3, labels=list("abc")))
    regressor = fe.EmbeddingForestRegressor(readings={"shop": "words"}, time_col="day", **SMALL)
    y = Y + (X["day"] - X["day"].min()).dt.days / 50
    return regressor.fit(X, y if request.param == "forecast" else pd.DataFrame({"a": y, "b": Y}))


def test_pickle_keeps_every_attribute_and_explanation(model):
    loaded = round_trip(model)
    assert type(loaded) is type(model)
    assert vars(loaded).keys() == vars(model).keys()
    assert loaded.get_params() == model.get_params()
    assert loaded.column_kinds_ == model.column_kinds_
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    np.testing.assert_array_equal(loaded.feature_importances_, model.feature_importances_)
    rare_shop = X["shop"].value_counts().idxmin()
    assert rare_shop in loaded.embeddings_["shop"].index
    for describe in (
        lambda each: each.pruned_,
        lambda each: each.members_,
        lambda each: each.loss_history_,
        lambda each: each.embeddings_["shop"],
        lambda each: fe.explain.neighbours(each, "shop", rare_shop),
        lambda each: fe.explain.contributions(each, X[:5]),
        lambda each: fe.explain.novelty(each, X[:5]),
        lambda each: fe.explain.measure_drift(each, X),
    ):
        pd.testing.assert_frame_equal(describe(loaded), describe(model))
    for actual, expected in zip(loaded._list_estimators(), model._list_estimators(), strict=True):
        assert actual.forest_.get_params() == expected.forest_.get_params()
        importances = expected.forest_.feature_importances_
        np.testing.assert_allclose(actual.forest_.feature_importances_, importances, atol=1e-6)


def test_saving_an_unpickled_model_still_hashes_rare_categories(model, tmp_path):
    joblib.dump(model, tmp_path / "model.joblib")
    joblib.load(tmp_path / "model.joblib", mmap_mode="r").save(tmp_path / "model.ferf")
    loaded = round_trip(fe.load(tmp_path / "model.ferf"))
    assert X["shop"].value_counts().idxmin() not in loaded.embeddings_["shop"].index
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))


def test_encoder_and_forests_name_no_internal_module():
    encoder = fe.EmbeddingEncoder("regression", keep_model=True, words=True, **SMALL)
    encoder.set_output(transform="pandas").fit(X[["shop", "size"]], Y)
    loaded = round_trip(encoder)
    rows = X[["shop", "size"]].replace("shop 3", "shop 3000")
    encoded = encoder.transform(rows)
    pd.testing.assert_frame_equal(loaded.transform(rows), encoded, check_exact=True)
    pd.testing.assert_frame_equal(
        loaded.inverse_transform(encoded), encoder.inverse_transform(encoded)
    )
    assert loaded._history == encoder._history
    assert loaded._model.tables.equal(encoder._model.tables)
    forest = fe.FastRandomForestRegressor(3).fit(encoded, Y)
    np.testing.assert_array_equal(round_trip(forest).predict(encoded), forest.predict(encoded))


def test_unfitted_estimators_and_subclasses_keep_their_class():
    for estimator in (CustomRegressor(epochs=3), fe.EmbeddingEncoder("regression", epochs=3)):
        for copied in (copy.copy(estimator), copy.deepcopy(estimator)):
            assert type(copied) is type(estimator)
            assert copied.epochs == 3
    assert round_trip(fe.EmbeddingForestClassifier(epochs=3)).epochs == 3


def test_migrated_model_is_pickled_and_a_newer_pickle_is_refused():
    model = fe.load(RELEASED_DIRECTORY / "v1_regressor.ferf")
    rows = pd.read_csv(RELEASED_DIRECTORY / "v1_rows.csv")
    np.testing.assert_array_equal(round_trip(model).predict(rows), model.predict(rows))
    state = model.__getstate__()
    state["model_"]["version"] += 1
    with pytest.raises(ValueError, match="The pickle has format version.*Upgrade"):
        fe.EmbeddingForestRegressor().__setstate__(state)
