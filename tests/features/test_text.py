"""Tokens and numbers in text columns, in the estimators and the encoder."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest

from fastembed_rf import EmbeddingEncoder, EmbeddingForestClassifier, explain, load
from fastembed_rf.data.parsing.text_numbers import extract_text_numbers
from tests.features.builders import (
    ALPHABETS_AND_SEPARATORS,
    compute_correlation,
    fit_derived_features,
    fit_regressor,
    make_titles,
)
from tests.support import compute_rmse


def make_model_names(row_count, seed):
    """The target depends on a name's first three characters, and not on its suffix."""
    families = [f"{letter}{digit}H" for letter in "DEFG" for digit in range(1, 7)]
    effects = np.random.default_rng(7).normal(size=len(families))
    rng = np.random.default_rng(seed)
    indices = rng.integers(len(families), size=row_count)
    suffixes = rng.choice(["", "-LGP", "-XL", "-XR"], row_count)
    names = [families[index] + suffix for index, suffix in zip(indices, suffixes)]
    return pd.DataFrame({"model": names}), effects[indices] + 0.2 * rng.normal(size=row_count)


def select_names_without_suffix(X):
    return X[X["model"].str.len() == 3].drop_duplicates()


@pytest.mark.parametrize("script", ALPHABETS_AND_SEPARATORS)
def test_free_text_is_used_in_any_script(script):
    model = fit_regressor(*make_titles(1500, 0, script))
    X_test, y_test = make_titles(300, 1, script)
    assert model.column_kinds_ == {"title": "words", "x": "number"}
    assert "title" not in set(model.pruned_["column"])
    assert compute_rmse(model.predict(X_test), y_test) < 0.35 * y_test.std()


def test_saved_model_contains_no_text_and_predicts_the_same(tmp_path):
    X, y = make_titles(600, 0)
    X_test, _ = make_titles(50, 1)
    X_test.loc[:2, "title"] = [None, "", "zzzz"]
    model = fit_regressor(X, y)
    model.save(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert not any(title.split()[0].encode() in content for title in X["title"])
    expected = model.predict(X_test)
    np.testing.assert_allclose(load(tmp_path / "model").predict(X_test), expected, 1e-6)
    single_row_predictions = [model.predict(X_test[row : row + 1])[0] for row in range(6)]
    np.testing.assert_allclose(single_row_predictions, expected[:6], atol=1e-5)


def test_words_separate_many_classes():
    y = np.random.default_rng(0).integers(12, size=900)
    notes = [f"about {'abcdefghijkl'[label] * 4} no {row}" for row, label in enumerate(y)]
    X = pd.DataFrame({"note": notes})
    model = EmbeddingForestClassifier(random_state=0, n_estimators=10).fit(X[:700], y[:700])
    assert (model.predict(X[700:]) == y[700:]).mean() > 0.97
    assert model.column_kinds_ == {"note": "words"}


def test_unseen_category_is_predicted_like_one_with_similar_tokens():
    X, y = make_model_names(2000, 0)
    model = fit_regressor(X, y)
    known_names = select_names_without_suffix(X)
    assert model.column_kinds_["model"] == "category and words"
    with pytest.warns(UserWarning, match="Most categories"):
        unseen_predictions = model.predict(known_names + "-II")
    assert compute_correlation(unseen_predictions, model.predict(known_names)) > 0.9
    assert explain.neighbours(model, "model", "D6H-II", 1).index[0].startswith("D6H")
    with pytest.raises(ValueError, match="not one of this column's training categories"):
        explain.neighbours(model, "model", "??")


def test_tokens_of_an_id_are_not_used():
    rng = np.random.default_rng(0)
    users = rng.integers(300, size=3000)
    X = pd.DataFrame({"id": [f"user {user}" for user in users]})
    assert fit_regressor(X, rng.normal(size=300)[users]).column_kinds_ == {"id": "category"}


def test_text_scores_are_uncorrelated_with_a_random_target():
    X, _ = make_titles(2000, 0)
    y = np.random.default_rng(1).normal(size=2000)
    data = fit_derived_features(X, y, readings={"title": "words"})
    assert abs(compute_correlation(data.table["title (words)"], y)) < 0.07


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1248 CC", [1248, None]),
        ("74.5Nm@ 4,000rpm", [74.5, 4000]),
        ("1,5 l", [1.5, None]),
        ("-3 to 5-6", [-3, 5]),
        ("D6H", [None, None]),
        ("約30個", [30, None]),
        (None, [None, None]),
    ],
)
def test_numbers_are_extracted_from_text(text, expected):
    numbers = extract_text_numbers(pd.Series([text, "x"], dtype=object))
    np.testing.assert_array_equal(numbers[:, 0], np.array(expected, float))


@pytest.mark.filterwarnings("ignore:Most categories")
def test_number_in_text_is_interpolated():
    sizes = 2 * np.random.default_rng(0).integers(400, 1500, 1000)
    model = fit_regressor(pd.DataFrame({"engine": [f"{size} CC" for size in sizes]}), sizes / 1000)
    assert "numbers in text" in model.column_kinds_["engine"]
    y_pred = model.predict(pd.DataFrame({"engine": ["999 CC", "1001 CC", "2501 CC"]}))
    np.testing.assert_allclose(y_pred, [1, 1, 2.5], atol=0.1)


def test_encoder_embeds_an_unseen_category_by_its_tokens(tmp_path):
    X, y = make_model_names(2000, 0)
    path = tmp_path / "mapping.json"
    encoder = EmbeddingEncoder("regression", words=True, mapping_path=path, random_state=0)
    encoder.fit(X, y)
    known_names = select_names_without_suffix(X)
    known_vectors = encoder.transform(known_names)
    unseen_vectors = encoder.transform(known_names + "-II")
    assert compute_correlation(unseen_vectors.iloc[:, 0], known_vectors.iloc[:, 0]) > 0.9
    assert encoder.inverse_transform(encoder.transform(X)).equals(X)

    pretrained = EmbeddingEncoder("regression", mapping_path=path, pretrained=True).fit(X)
    pd.testing.assert_frame_equal(pretrained.transform(known_names + "-II"), unseen_vectors)

    mapping = json.loads(path.read_text())
    _, idf, _ = mapping["columns"][0]["spelling"]
    idf.pop()
    path.write_text(json.dumps(mapping))
    with pytest.raises(ValueError, match="idf has shape"):
        pretrained.fit(X)


def test_encoder_cross_fits_free_text():
    X, y = make_titles(1500, 0)
    X_test, y_test = make_titles(500, 1)
    encoder = EmbeddingEncoder("regression", ["x"], [4], words=True, random_state=0)
    training_correlation = compute_correlation(encoder.fit_transform(X, y).iloc[:, 0], y)
    test_correlation = compute_correlation(encoder.transform(X_test).iloc[:, 0], y_test)
    assert test_correlation > 0.9
    assert training_correlation == pytest.approx(test_correlation, abs=0.03)
