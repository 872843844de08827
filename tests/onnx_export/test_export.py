"""The exported graph equals `predict`, on synthetic data."""

import json
from unicodedata import normalize

import numpy as np
import onnx
import pandas as pd
import pytest

import fastembed_rf as fe
from fastembed_rf.data.date_parts import compute_date_part
from fastembed_rf.data.vocabulary import Vocabulary
from fastembed_rf.ensemble import MEMBERS
from fastembed_rf.ensemble.base import Member
from fastembed_rf.features import FEATURES
from fastembed_rf.networks import imported
from fastembed_rf.onnx_export import features, networks
from fastembed_rf.onnx_export.categories import encode_strings
from fastembed_rf.onnx_export.dates import parse_date_parts
from fastembed_rf.onnx_export.graph import Graph
from fastembed_rf.onnx_export.members import convert_member
from tests.cli.support import run_cli
from tests.features.test_feature_protocol import make_mixed_table
from tests.helpers.learners import build_learner, build_tabular_pandas, make_table, train_learner
from tests.onnx_export.support import assert_export_matches, evaluate_graph, run_graph
from tests.support import make_shop_sales

pytestmark = pytest.mark.filterwarnings("ignore::fastembed_rf.common.errors.InputWarning")
SMALL = {"n_estimators": 3, "epochs": 2, "prune": False, "preset": "fast", "random_state": 0}
NO_WORDS = {"readings": {"shop": []}}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def make_new_sales():
    """Row 0 is all missing, and row 1 has unseen categories and extreme values."""
    X = make_shop_sales(25, seed=1)[0].astype({"size": object, "open": float})
    X.iloc[0] = None
    X.iloc[1] = ["new shop", "Huge", -1e300, pd.Timestamp("1899-12-31 23:59:59"), 0.0]
    return X


def evaluate_expression(build_output, values):
    graph = Graph(["x", "y"])
    graph.add_output(
        "y", build_output(graph.add_input("x", values.dtype, "")).cast_values(float), ["rows"]
    )
    return evaluate_graph(graph.build_model({}), {"x": values})[0]


def test_every_member_feature_and_activation_has_a_converter():
    default = convert_member.dispatch(Member)
    assert all(convert_member.dispatch(member) is not default for member in MEMBERS.values())
    unconverted = {name for name, each in FEATURES.items() if each not in features._CONVERTERS}
    assert unconverted == {"words", "text_number"}
    values = np.linspace(-6, 6, 25, dtype=np.float32)
    for name, activation in imported.ACTIVATIONS.items():
        actual = evaluate_expression(lambda x, n=name: networks.ACTIVATIONS[n](x, 0.3), values)
        np.testing.assert_allclose(actual, activation(values, 0.3), atol=1e-5)


@pytest.mark.parametrize("class_count", [0, 2, 3])
def test_every_member_of_the_best_preset(class_count, path, monkeypatch):
    def assign_equal_weights(target, y_preds, *_):
        return dict.fromkeys(y_preds, 1 / len(y_preds))

    monkeypatch.setattr("fastembed_rf.training.members.select_weights", assign_equal_weights)
    monkeypatch.setattr("fastembed_rf.ensemble.lightgbm_training.MAX_RATE_SUM", 0.2)
    monkeypatch.setattr("fastembed_rf.ensemble.large_network._plan_step_count", lambda _: 16)
    X, y = make_shop_sales(200)
    estimator = fe.EmbeddingForestRegressor(log_target=True)
    if class_count:
        estimator = fe.EmbeddingForestClassifier()
        y = pd.qcut(y, class_count, labels=False)
    model = estimator.set_params(**SMALL | NO_WORDS | {"preset": "best"}).fit(X, y)
    assert model.model_.weights.keys() == MEMBERS.keys() - {"learner"}
    assert_export_matches(model, make_new_sales(), path)


def test_crosses_histories_and_locations(path):
    X, y = make_mixed_table(2500, 0)
    X["floor"] = np.arange(len(X)) % 7 - 2.5
    effects = np.random.default_rng(0).normal(size=(7, 3, 7))
    y += effects[np.arange(len(X)) % 7, pd.factorize(X["channel"])[0], X["date"].dt.day_of_week]
    X = X.drop(columns=["title", "engine"])
    readings = {"date": ["seasons", "recent level"], "shop": []}
    readings |= {"lat": "latitude", "lon": "longitude"}
    model = fe.EmbeddingForestRegressor(readings=readings, **SMALL).fit(X[30:], y[30:])
    fitted = model.model_.schema.features
    assert {feature.type_name for feature in fitted} >= {"history", "place", "pair"}
    assert {each.salt is None for each in fitted if each.type_name == "pair"} == {True, False}
    rows = X[:30].copy()
    rows.iloc[0] = None
    rows.loc[1, ["lat", "shop"]] = [-999, "new"]
    assert_export_matches(model, rows, path)


@pytest.mark.parametrize("is_multiplicative", [False, True])
def test_forecast_with_known_and_new_series(is_multiplicative, path):
    rng = np.random.default_rng(0)
    dates = pd.date_range("2020-01-03", periods=160, freq="7D")
    X = pd.DataFrame({"date": dates.repeat(30), "store": np.tile(np.arange(30), 160).astype(str)})
    sizes = np.exp(rng.normal(size=30))[X["store"].astype(int)]
    X = X.assign(store="s" + X["store"], area=sizes)
    pattern = 1 + np.arange(len(X)) / 3000 + (X["date"].dt.month == 12) + 0.03 * rng.random(len(X))
    y = pattern * sizes if is_multiplicative else 10 * pattern + sizes - 15
    model = fe.EmbeddingForestRegressor(time_col="date", readings={"store": []}, **SMALL).fit(X, y)
    trend = model.model_.trend
    assert any(len(term.season) for term in trend.terms)
    assert (trend.scales is not None) == is_multiplicative
    rows = X[:40].assign(date=dates[-1] + pd.to_timedelta(rng.integers(-1500, 1500, 40), "D"))
    rows.loc[:9, "store"] = "new"
    assert_export_matches(model, rows, path)


def test_exposure_constraints_and_a_log_link(path):
    X, y = make_shop_sales(300)
    options = {"loss": "poisson", "exposure_col": "price", "monotonic_cst": {"size": 1}}
    model = fe.EmbeddingForestRegressor(**options, **SMALL, **NO_WORDS).fit(X, y * X["price"])
    rows = make_new_sales()
    assert_export_matches(model, rows.assign(price=np.arange(25) / 5), path)
    assert np.isnan(run_graph(path, rows)[0][:2]).all()  # `predict` rejects these exposures.


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_blend_with_a_fastai_learner(path):
    frame = make_table()
    model = fe.fit_forest(train_learner(build_learner(build_tabular_pandas(frame)), 1), blend=0.5)
    assert_export_matches(model, frame[:20], path)


def test_several_targets_have_one_output_each(path):
    X, y = make_shop_sales(200)
    targets = pd.DataFrame({"high": y > 10, "cheap": X["price"] < 0.3})
    model = fe.EmbeddingForestClassifier(**SMALL, **NO_WORDS).fit(X, targets)
    model.export_onnx(path)
    np.testing.assert_allclose(run_graph(path, X[:9]), model.predict_proba(X[:9]), atol=1e-5)
    metadata = {item.key: json.loads(item.value) for item in onnx.load(path).metadata_props}
    assert metadata == {f"probabilities_{name}": ["False", "True"] for name in targets}


@pytest.mark.parametrize(
    "labels", [["a"], ["a", "b", "c"]], ids=["one class", "a weightless class"]
)
def test_degenerate_classes_and_trees_without_splits(labels, path):
    X = pd.DataFrame({"probabilities": np.arange(30) / 7})
    y = np.resize(labels, 30)
    model = fe.EmbeddingForestClassifier(min_samples_leaf=20, blend=0.5, **SMALL)
    assert_export_matches(model.fit(X, y, sample_weight=y != "b"), X[:3], path)


def test_ids_codes_and_times_keep_their_types(path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "id": rng.choice([3, 5, 8, 13, np.nan], 300),
            "long id": rng.choice([2**60, 2**60 + 1, 2**60 + 2], 300),
            "code": rng.choice([7, 8, 9], 300),
            "version": rng.choice(["3.1", "3.10", "4"], 300),
            "rooms": rng.choice(["1", "2", "3", "4", "5", "1200", "studio"], 300),
            "colour": rng.choice(np.array(["Red", " dark blue", "", None]), 300),
            "wait": pd.to_timedelta(rng.integers(9000, size=300), "s"),
        }
    )
    y = sum(rng.normal(size=300)[pd.factorize(X[column])[0]] for column in X)
    model = fe.EmbeddingForestRegressor(cat_names=["code"], blend=0.5, **SMALL).fit(X, y)
    rows = X[:20].copy()
    rows.loc[0, ["id", "version", "rooms", "colour"]] = [4, "3.2", "2.0", "RED"]
    rows.loc[1, ["code", "rooms", "colour"]] = [1, "loft", "dark blue"]
    model.export_onnx(path)
    fed_rows = rows.fillna({"colour": "<NA>"}).assign(wait=rows["wait"].dt.total_seconds())
    np.testing.assert_allclose(run_graph(path, fed_rows)[0], model.predict(rows), atol=1e-5)
    for formatted_number in ("1,300", "2K"):
        with pytest.raises(ValueError, match="invalid number"):
            run_graph(path, fed_rows.assign(rooms=formatted_number))


def test_date_parts_equal_the_schemas():
    seconds = np.random.default_rng(0).integers(-(10**10), 10**10, 300)
    dates = np.r_[
        seconds.astype("datetime64[s]"), np.arange("2020-12-25", "2021-01-08", dtype="M8[D]")
    ]
    strings = [*map(str, dates), "2024-02-29", "2100-03-01 07:05", "2024-01-31T01:02:03.9", ""]
    dates = np.array([string[:19] or "NaT" for string in strings], "datetime64[s]")
    for part in ("Year", "Month", "Week", "Day", "Dayofweek", "Dayofyear", "Hour", "Elapsed"):
        actual = evaluate_expression(
            lambda x, part=part: parse_date_parts(x, [""])[part], np.array(strings, object)
        )
        np.testing.assert_array_equal(actual, compute_date_part(dates, part))


@pytest.mark.parametrize("string", ["01-02-2024", "2024-13-01", "2024-01-31T10:00:00Z"])
def test_other_date_formats_fail(string):
    with pytest.raises(ValueError, match="not"):
        evaluate_expression(lambda x: parse_date_parts(x, [""])["Year"], np.array([string], object))


@pytest.mark.parametrize("training_form", ["NFC", "NFD"])
def test_accented_category_matches_in_both_unicode_forms(training_form):
    categories = [normalize(training_form, each) for each in ("São Paulo", "été", "Été", "서울")]
    vocabulary = Vocabulary(categories)
    spellings = ["São Paulo", "SÃO PAULO", " São  paulo", "été", "Été", "ÉTÉ", "서울", "Köln"]
    strings = [normalize(form, each) for form in ("NFC", "NFD") for each in spellings]
    codes = {category: code for code, category in enumerate(categories, 1)}
    actual = evaluate_expression(
        lambda x: encode_strings(x, codes, vocabulary), np.array(strings, object)
    )
    expected = [vocabulary.encode_value(each) for each in strings]
    assert actual.tolist() == expected == [1, 1, 1, 2, 3, 0, 4, 0] * 2


def test_strings_match_as_loosely_as_in_the_vocabulary():
    categories = [
        "New York",
        " a b  c",
        "ab",
        "AB",
        7,
        "012",
        -3,
        2.5,
        True,
        "Zürich",
        "zurich",
        " ",
    ]
    vocabulary = Vocabulary(categories)
    strings = ["new  YORK ", "New", "New York City", "A B C", "a b c d", "ab", "AB", "Ab", "ab "]
    strings += [
        "007",
        "7.00",
        "12",
        "-3.0",
        "2.5",
        "true",
        "1",
        " zürich",
        "Zürich ",
        "ZÜRICH",
        "ZURICH",
        "  ",
        "8",
    ]
    codes = {category: code for code, category in enumerate(categories, 1)}
    actual = evaluate_expression(
        lambda x: encode_strings(x, codes, vocabulary), np.array([*strings, ""], object)
    )
    np.testing.assert_array_equal(actual, [*map(vocabulary.encode_value, [*strings, None])])


def test_float_bits_are_exact():
    bits = np.r_[0, 1, 2**23 - 1, 2**23, np.random.default_rng(0).integers(2**32, size=500)]
    values = bits.astype(np.uint32).view(np.float32)
    values = values[np.isfinite(values)]
    actual = evaluate_expression(features._compute_float_bits, values)
    np.testing.assert_array_equal(actual, values.view(np.uint32))


def test_words_error_gives_readings_that_export(path, capsys):
    X, y = make_mixed_table(600, 0)
    X = X[["title", "engine"]]
    model = fe.EmbeddingForestRegressor(readings={"title": "words", "engine": "numbers in text"})
    model.set_params(**SMALL).fit(X, y).save(path.with_suffix(".ferf"))
    with pytest.raises(ValueError, match=r"words of 'title'.*={'engine': \[\], 'title': \[\]}"):
        model.export_onnx(path)
    assert run_cli("export", path.with_suffix(".ferf"), "--out", path) == 1
    assert "--read engine=none title=none" in capsys.readouterr().err
    assert not path.exists()
    model.set_params(readings={"title": [], "engine": []}).fit(X, y)
    assert_export_matches(model, X[:5], path)


def test_loaded_model_needs_the_rows_of_its_hashed_categories(path, capsys):
    X, y = make_shop_sales(200, shop_count=80)
    X["id"] = np.arange(200) // 2
    model_path = path.with_suffix(".ferf")
    fe.EmbeddingForestRegressor(**SMALL, **NO_WORDS).fit(X, y).save(model_path)
    loaded = fe.load(model_path)
    for rows in (None, X[:50]):
        with pytest.raises(ValueError, match="Column 'shop' has .* only as hashes.* as X"):
            loaded.export_onnx(path, rows)
    assert run_cli("export", model_path, "--out", path) == 1
    assert "as --data" in capsys.readouterr().err
    X.to_csv(path.with_suffix(".csv"), index=False)
    assert run_cli("export", model_path, "--out", path, "--data", path.with_suffix(".csv")) == 0
    np.testing.assert_allclose(run_graph(path, X[:40])[0], loaded.predict(X[:40]), rtol=1e-5)


def test_columns_with_equal_names_as_strings_are_rejected(path):
    X = pd.DataFrame(np.random.default_rng(0).random((30, 2)), columns=[1, "1"])
    with pytest.raises(ValueError, match="Column '1'.* Rename"):
        fe.EmbeddingForestRegressor(**SMALL).fit(X, X[1] * 2).export_onnx(path)
