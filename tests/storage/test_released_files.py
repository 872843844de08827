"""Files that earlier releases wrote must open, and give the outputs recorded at the time."""

import json

import numpy as np
import pandas as pd
import pytest

from fastembed_rf import EmbeddingEncoder, explain, load
from fastembed_rf.storage.archive import read_archive
from tests.support import RELEASED_DIRECTORY, run_python

FORMAT_2_LOSS_NAMES = {
    "regressor": "squared_error",
    "poisson": "poisson",
    "forest_only": "squared_error",
    "classifier": "log_loss",
    "binary": "log_loss",
}


def read_rows_and_outputs(version):
    rows = pd.read_csv(RELEASED_DIRECTORY / f"{version}_rows.csv")
    return rows, json.loads((RELEASED_DIRECTORY / f"{version}_expected.json").read_text())


@pytest.mark.parametrize(("version", "column"), [("v1", "size"), ("v2", "title")])
def test_mapping_gives_the_recorded_vectors(version, column):
    rows, expected = read_rows_and_outputs(version)
    path = RELEASED_DIRECTORY / f"{version}_mapping.json"
    encoder = EmbeddingEncoder("regression", mapping_path=path, pretrained=True)
    vectors = encoder.fit_transform(rows[["shop", column]])
    np.testing.assert_allclose(vectors, expected["mapping"], atol=1e-6)


def test_format_1_models_give_the_recorded_predictions():
    rows, expected = read_rows_and_outputs("v1")
    regressor = load(RELEASED_DIRECTORY / "v1_regressor.ferf")
    classifier = load(RELEASED_DIRECTORY / "v1_classifier.ferf")
    np.testing.assert_allclose(regressor.predict(rows), expected["regressor"], rtol=1e-5)
    np.testing.assert_allclose(classifier.predict_proba(rows), expected["classifier"], atol=1e-5)
    assert classifier.classes_.tolist() == ["high", "low", "mid"]
    assert regressor.column_kinds_["size"] == "category"


@pytest.mark.parametrize("name", FORMAT_2_LOSS_NAMES)
def test_format_2_model_gives_the_recorded_outputs(name):
    rows, expected = read_rows_and_outputs("v2")
    estimator = load(RELEASED_DIRECTORY / f"v2_{name}.ferf")
    outputs = {
        "prediction": getattr(estimator, "predict_proba", estimator.predict)(rows),
        "spread": estimator.predict_spread(rows),
        "contributions": explain.contributions(estimator, rows),
        "importances": estimator.feature_importances_,
        "forest_importances": estimator.forest_.feature_importances_,
    }
    if "interval" in expected[name]:
        outputs["interval"] = estimator.predict_interval(rows)
    for key, values in outputs.items():
        np.testing.assert_allclose(values, expected[name][key], rtol=1e-4, atol=1e-4, err_msg=key)


@pytest.mark.parametrize(("name", "loss_name"), FORMAT_2_LOSS_NAMES.items())
def test_format_2_model_gets_its_loss_and_keeps_its_blend(name, loss_name):
    path = RELEASED_DIRECTORY / f"v2_{name}.ferf"
    estimator = load(path)
    assert estimator.model_.loss.name == loss_name
    assert estimator.blend_ == read_archive(path)[0]["model"]["blend"]


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_migrated_model_can_be_saved_in_the_current_format(version, tmp_path):
    rows, _ = read_rows_and_outputs(version)
    estimator = load(RELEASED_DIRECTORY / f"{version}_regressor.ferf")
    estimator.save(tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict(rows), estimator.predict(rows))


def test_format_2_sample_has_every_feature_type_of_that_format():
    features = load(RELEASED_DIRECTORY / "v2_regressor.ferf").model_.schema.features
    expected = {"number", "text_number", "category", "pair", "words", "place", "history"}
    assert {feature.type_name for feature in features} == expected


def test_loading_and_predicting_import_no_training_or_plotting_library():
    code = """
import sys, pandas as pd, fastembed_rf as fe
directory = sys.argv[1]
rows = pd.read_csv(f"{directory}/v1_rows.csv")
print(len(fe.load(f"{directory}/v1_regressor.ferf").predict(rows)))
print(*{"scipy.optimize", "scipy.stats", "sklearn.metrics", "sklearn.ensemble"} & set(sys.modules))
path = f"{directory}/v1_mapping.json"
encoder = fe.EmbeddingEncoder("regression", mapping_path=path, pretrained=True)
print(len(encoder.fit(rows[["shop"]]).transform(rows)))
print(*{"torch", "fastai", "matplotlib"} & set(sys.modules))
"""
    assert run_python(code, RELEASED_DIRECTORY).split() == ["12", "12"]
