"""No training row's inputs depend on its own target, and no saved file reveals a row's target."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from fastembed_rf import (
    EmbeddingEncoder,
    EmbeddingForestClassifier,
    EmbeddingForestRegressor,
    FastRandomForestClassifier,
    explain,
    load,
)

# Rows per category, on both sides of the limits for hashed (3) and rare (30) categories.
CATEGORY_ROW_COUNTS = [1, 2, 3, 29, 30, 31, 300]
# On both sides of the limits for row ids (50), selection and crosses (100), and sampling.
ROW_COUNTS = [50, 51, 99, 100, 101, 3000, 21_000]
NOISE_TABLES = [
    (row_count, category_row_count, [0.02, 0.5][(first_index + second_index) % 2])
    for first_index, row_count in enumerate(ROW_COUNTS)
    for second_index, category_row_count in enumerate(CATEGORY_ROW_COUNTS)
    if 3 * category_row_count <= row_count
    and (row_count < 20_000 or category_row_count in (2, 30, 300))
]
parametrize_noise_tables = pytest.mark.parametrize(
    ("row_count", "category_row_count", "positive_fraction"), NOISE_TABLES
)
MIN_RECONSTRUCTION_RMSE = 7  # For the salaries, whose noise has a standard deviation of 10.


def make_noise_ids(row_count, category_row_count, positive_fraction):
    rng = np.random.default_rng([row_count, category_row_count])
    y = rng.permutation(row_count) < max(2, positive_fraction * row_count)
    ids = [f"id {index // category_row_count}" for index in range(row_count)]
    return pd.DataFrame({"id": ids}), y


def create_encoder():
    return EmbeddingEncoder("classification", dimensions=[3], epochs=2, random_state=0)


def assert_chance_level_auc(matrix, y):
    """Assert that each column's AUC is within three standard errors of 0.5.

    The first column is an out-of-fold mean. That correlates slightly negatively with its row's
    target, so only its upper side is tested.
    """
    # Two rows of a category each enter the other's mean, which doubles the usual variance.
    standard_error = np.sqrt(2 * (len(y) + 1) / (12 * y.sum() * (~y).sum()))
    aucs = np.array([roc_auc_score(y, column) for column in matrix.T])
    assert aucs[0] < 0.5 + 3 * standard_error
    assert np.abs(aucs[1:] - 0.5).max(initial=0) < 3 * standard_error


def record_forest_matrix(monkeypatch, X, y, groups=None):
    """Fit a classifier, and return the columns that its forest gets for the training rows."""
    matrices = []
    original_fit = FastRandomForestClassifier.fit

    def record_fit(forest, matrix, *arguments):
        matrices.append(matrix)
        return original_fit(forest, matrix, *arguments)

    monkeypatch.setattr(FastRandomForestClassifier, "fit", record_fit)
    options = {"epochs": 2, "layers": [8], "n_estimators": 1, "prune": False, "blend": 0}
    EmbeddingForestClassifier(random_state=0, **options).fit(X, y, groups=groups)
    return matrices[-1].dense()[: len(X)]


@parametrize_noise_tables
def test_encoder_output_does_not_leak_the_row_target(
    row_count, category_row_count, positive_fraction
):
    X, y = make_noise_ids(row_count, category_row_count, positive_fraction)
    assert_chance_level_auc(create_encoder().fit_transform(X, y).to_numpy(), y)


@parametrize_noise_tables
def test_forest_input_does_not_leak_the_row_target(
    row_count, category_row_count, positive_fraction, monkeypatch
):
    X, y = make_noise_ids(row_count, category_row_count, positive_fraction)
    assert_chance_level_auc(record_forest_matrix(monkeypatch, X, y), y)


@parametrize_noise_tables
def test_forest_input_does_not_leak_the_group_target(
    row_count, category_row_count, positive_fraction, monkeypatch
):
    X, y = make_noise_ids(row_count, category_row_count, positive_fraction)
    # The id determines the target, but only within the row's own group.
    permutation = np.random.default_rng(0).permutation(row_count // category_row_count + 1)
    group_ids = permutation[X.index // category_row_count]
    y = np.sort(y)[group_ids * category_row_count - 1]
    y[:category_row_count] = True
    matrix = record_forest_matrix(monkeypatch, X, y, groups=X["id"])
    assert not np.ptp(matrix, axis=0).any()


@pytest.mark.parametrize("row_count", [30, 31])
def test_embeddings_of_a_tiny_table_do_not_depend_on_its_targets(row_count):
    X, y = make_noise_ids(row_count, 1, 0.5)
    embeddings = create_encoder().fit_transform(X, y).to_numpy()
    flipped = create_encoder().fit_transform(X, ~y).to_numpy()
    np.testing.assert_allclose(embeddings - embeddings[0], flipped - flipped[0], atol=1e-6)


@pytest.fixture(scope="module")
def salaries():
    """Most people have one row, some have two, and the first has three."""
    rng = np.random.default_rng(0)
    people = np.r_[0, 0, 0, np.arange(1, 1900), np.arange(1, 99)]
    emails = [f"p{index}@example.com" for index in people]
    X = pd.DataFrame({"email": emails, "age": rng.random(2000)})
    y = 50 + 30 * X["age"] + 10 * rng.normal(size=1900)[people] + rng.normal(size=2000)
    is_singleton = people >= 99
    return X, y, is_singleton


@pytest.fixture(scope="module")
def salary_estimator(salaries):
    X, y, _ = salaries
    return EmbeddingForestRegressor(prune=False, n_estimators=5, random_state=0).fit(X, y)


def compute_reconstruction_rmse(saved_values, y):
    """Return the error of a linear regression of the target on the saved values."""
    design_matrix = np.c_[np.ones(len(y)), saved_values]
    return np.std(y - design_matrix @ np.linalg.lstsq(design_matrix, y, rcond=1e-4)[0])


def read_archive_bytes(path):
    with zipfile.ZipFile(path) as archive:
        return b"".join(map(archive.read, archive.namelist()))


@pytest.mark.parametrize("is_resaved", [False, True])
def test_file_names_no_rare_category_but_still_matches_it(
    salaries, salary_estimator, is_resaved, tmp_path
):
    X, _, _ = salaries
    path = tmp_path / "model"
    salary_estimator.save(path)
    if is_resaved:
        load(path).save(path)
    content = read_archive_bytes(path)
    assert content.count(b"@example.com") == 1
    assert b"p0@" in content
    loaded = load(path)
    np.testing.assert_array_equal(loaded.predict(X), salary_estimator.predict(X))
    np.testing.assert_allclose(loaded.predict(X[9:10]), salary_estimator.predict(X[9:10]))
    assert len(salary_estimator.embeddings_["email"]) == 1900
    assert list(loaded.embeddings_["email"].index) == ["p0@example.com"]
    with pytest.raises(ValueError, match="too few rows for a saved model"):
        explain.neighbours(loaded, "email", "p5@example.com")


def test_each_file_has_its_own_salt(salary_estimator, tmp_path):
    salary_estimator.save(tmp_path / "first")
    salary_estimator.save(tmp_path / "second")
    assert read_archive_bytes(tmp_path / "first") != read_archive_bytes(tmp_path / "second")


def test_singleton_target_cannot_be_reconstructed_from_a_model(salaries, salary_estimator):
    X, y, is_singleton = salaries
    model = salary_estimator.model_
    codes = model.schema.transform_frame(X)["email"][is_singleton]
    embeddings = model.members["nets"].networks.get_embedding_matrices()["email"][:, codes]
    saved_values = np.c_[model.tree_encoder.tables["email"][codes], *embeddings]
    assert compute_reconstruction_rmse(saved_values, y[is_singleton]) > MIN_RECONSTRUCTION_RMSE


def test_singleton_target_cannot_be_reconstructed_from_a_mapping(salaries, tmp_path):
    X, y, is_singleton = salaries
    options = {"dimensions": [6], "mapping_path": tmp_path / "map.json", "random_state": 0}
    EmbeddingEncoder("regression", ["age"], **options).fit(X, y)
    (column,) = json.loads((tmp_path / "map.json").read_text())["columns"]
    embeddings = pd.DataFrame(column["vectors"][1:], column["labels"])
    saved_values = embeddings.loc[X["email"][is_singleton]]
    assert compute_reconstruction_rmse(saved_values, y[is_singleton]) > MIN_RECONSTRUCTION_RMSE


def test_singleton_class_cannot_be_reconstructed_from_a_model(salaries):
    X, y, is_singleton = salaries
    y = y > y.median()
    model = EmbeddingForestClassifier(prune=False, n_estimators=5, random_state=0).fit(X, y)
    y_pred = explain.forest_inputs(model, X)["email: mean target"] > 0
    assert (y_pred != y)[is_singleton].mean() > 0.15
