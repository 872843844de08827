"""Agreement with scikit-learn, Polars and Dask on targets, categories and classes."""

import uuid

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold

import fastembed_rf as fe

FAST_OPTIONS = {"preset": "fast", "n_jobs": 1, "random_state": 0}
RNG = np.random.default_rng(0)
SHOPS = RNG.integers(0, 6, 240)
X = pd.DataFrame({"shop": np.array(list("abcdef"))[SHOPS], "area": RNG.normal(size=240)})
Y = (1000 + 200 * SHOPS + 50 * X["area"]).round()


def fit_regressor(X, y, **parameters):
    return fe.EmbeddingForestRegressor(**FAST_OPTIONS, **parameters).fit(X, y)


@pytest.mark.parametrize(
    "y",
    [pd.to_timedelta(Y, unit="s").astype("timedelta64[us]"), Y.map("Rs. {:,.2f}".format)],
    ids=["timedelta", "currency"],
)
def test_score_converts_the_target_as_fit_does(y):
    model = fit_regressor(X, y)
    assert model.score(X, y) == pytest.approx(r2_score(Y, model.predict(X)))
    assert model.score(X, y) > 0.9


def test_score_accepts_boolean_objects():
    labels = (Y > 1500).astype(object)
    assert fe.EmbeddingForestClassifier(**FAST_OPTIONS).fit(X, labels).score(X, labels) > 0.9


@pytest.mark.parametrize(
    ("values", "dtype"),
    [(np.array([1.1, 2.3, 0.7, 4.9, 3.3, 1.6])[SHOPS], "float32"), (SHOPS > 2, "int64")],
)
def test_category_matches_by_value_across_types(values, dtype):
    frame = X.assign(shop=values)
    model = fit_regressor(frame, Y, cat_names=["shop"])
    converted = frame.astype({"shop": dtype})
    np.testing.assert_array_equal(model.predict(converted), model.predict(frame))


@pytest.mark.parametrize("training_count", [238, 240])
def test_a_few_distinct_strings_are_accepted_as_categories(training_count):
    frame = X.assign(holiday=["0"] * 238 + ["a", "b"])
    model = fit_regressor(frame[:training_count], Y[:training_count])
    assert model.score(frame, Y) > 0.9


def test_magnitude_suffixes_are_numbers():
    revenues = (Y * 600).map(lambda v: f"{v / 1e3:.1f}K" if v < 1e6 else f"{v / 1e6:.4f}M")
    model = fit_regressor(X, revenues)
    assert r2_score(Y * 600, model.predict(X)) > 0.9


def test_polars_objects_and_wide_integers_are_read_by_value():
    pl = pytest.importorskip("polars")
    ids = pl.Series([uuid.UUID(int=int(shop)) for shop in SHOPS], dtype=pl.Object)
    frame = pl.DataFrame({"shop": ids, "count": pl.Series(SHOPS % 2, dtype=pl.Int128)})
    model = fit_regressor(frame, Y.to_numpy(), prune=False)
    assert len(model.embeddings_["shop"].drop(index=[np.nan], errors="ignore")) <= 7
    assert model.score(frame, Y.to_numpy()) > 0.9


def test_dask_columns_match_by_name():
    dd = pytest.importorskip("dask.dataframe")
    model = fit_regressor(X, Y)
    actual = model.predict(dd.from_pandas(X[["area", "shop"]], npartitions=2))
    np.testing.assert_allclose(np.asarray(actual), model.predict(X), rtol=1e-6)


def test_class_without_weight_keeps_a_column_of_zeros(tmp_path):
    labels = np.array(["a", "b", "c"])[SHOPS % 3]
    class_weight = {"a": 1, "b": 1, "c": 1, "absent": 2}
    model = fe.EmbeddingForestClassifier(class_weight=class_weight, **FAST_OPTIONS)
    model.fit(X, labels, sample_weight=labels != "b").save(tmp_path / "model")
    model = fe.load(tmp_path / "model")
    assert model.classes_.tolist() == ["a", "b", "c"]
    probabilities = model.predict_proba(X)
    assert not probabilities[:, 1].any()
    np.testing.assert_array_equal(model.classes_[probabilities.argmax(1)], model.predict(X))
    assert model.score(X, labels) == pytest.approx(np.mean(labels != "b"))


@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_one_class_per_row_is_rejected():
    with pytest.raises(ValueError, match="240 classes in 240 rows"):
        fe.EmbeddingForestClassifier().fit(X, [f"{index} kg" for index in range(240)])


def test_grid_search_routes_groups_to_fit():
    groups = np.arange(240) // 4
    with sklearn.config_context(enable_metadata_routing=True):
        model = fe.EmbeddingForestRegressor(**FAST_OPTIONS).set_fit_request(groups=True)
        search = GridSearchCV(model, {"prune": [True]}, cv=GroupKFold(2)).fit(X, Y, groups=groups)
    expected = fe.EmbeddingForestRegressor(**FAST_OPTIONS).fit(X, Y, groups=groups).predict(X)
    np.testing.assert_array_equal(search.predict(X), expected)


def test_encoder_gives_a_group_the_embeddings_of_one_fold():
    encoder = fe.EmbeddingEncoder("regression", n_jobs=1, random_state=0)
    frame = X[["shop"]].assign(size=np.arange(240) % 7).astype(str)
    groups = np.arange(240) // 20
    vectors = encoder.fit_transform(frame, Y, groups=groups).filter(like="shop")
    assert (vectors.groupby([groups, SHOPS]).nunique() == 1).all(axis=None)


def test_tsne_plot_ignores_the_output_setting():
    model = fit_regressor(X, Y)
    with sklearn.config_context(transform_output="pandas"):
        assert fe.explain.plot_embeddings(model, "shop", method="tsne").collections


def test_verbose_fit_logs_one_line_per_stage(capsys):
    fit_regressor(X, Y, verbose=True)
    lines = capsys.readouterr().err.splitlines()
    assert 1 < len(lines) < 20
    assert all(line.endswith("...") for line in lines)
