"""Repeated rows and weights, on synthetic tables: events, duplicates and aggregated counts."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import fastembed_rf as fe
from fastembed_rf.cli import main
from fastembed_rf.training.prepare import prepare_training_data
from tests.support import compute_rmse


def make_orders(row_count, seed):
    """Every column is an attribute of the product. Also return the true probabilities."""
    rng = np.random.default_rng(99)
    products = pd.DataFrame(
        {
            "product": [f"p{index}" for index in range(300)],
            "brand": [f"b{index}" for index in rng.integers(0, 40, 300)],
            "price": rng.lognormal(size=300).round(2),
            "weight": rng.random(300).round(3),
        }
    )
    probabilities = expit(rng.normal(size=300))
    rng = np.random.default_rng(seed)
    indices = rng.integers(0, 300, row_count)
    y = (rng.random(row_count) < probabilities[indices]).astype(int)
    return products.iloc[indices].reset_index(drop=True), y, probabilities[indices]


def make_duplicates(class_count, duplicate_count=8, original_count=300):
    """The target is noise, so only a duplicate can predict it. Also return each row's original."""
    rng = np.random.default_rng(0)
    originals = rng.permutation(np.arange(original_count).repeat(duplicate_count))
    X = pd.DataFrame(rng.normal(size=(original_count, 5))[originals], columns=list("abcde"))
    y = rng.normal(size=original_count)
    return X, (y > 0 if class_count else y)[originals], originals


def make_clicks(impression_count):
    """One row of clicks and one of non-clicks for each ad. Also return the true rates."""
    rng = np.random.default_rng(0)
    rates = rng.uniform(0.05, 0.3, 200)
    clicks = rng.binomial(impression_count, rates)
    ads = pd.DataFrame({"ad": [f"ad {index}" for index in range(200)], "slot": rng.random(200)})
    X = pd.concat([ads, ads], ignore_index=True)
    return X, np.repeat([1, 0], 200), np.r_[clicks, impression_count - clicks], rates


def get_fold_indices(X, y, classify, **options):
    data = prepare_training_data(X, y, classify=classify, seed=0, **options)
    return data.folds.fold_indices[data.observations.observation_indices]


def read_printed_errors(X, y, directory, capsys, *flags):
    X.assign(y=y).to_csv(directory / "train.csv", index=False)
    command = f"fit {directory}/train.csv --target y --out {directory}/model --quiet"
    assert main([*command.split(), *flags]) == 0
    lines = capsys.readouterr().out.splitlines()
    line = next(line for line in lines if line.startswith("this model"))
    return [float(text) for text in line.split()[2:]]


def test_order_log_is_ranked_nearly_as_by_the_true_probabilities():
    X, y, _ = make_orders(12_000, 0)
    X_test, y_test, probabilities = make_orders(4000, 1)
    model = fe.EmbeddingForestClassifier(random_state=0).fit(X, y)
    auc = roc_auc_score(y_test, model.predict_proba(X_test)[:, 1])
    assert auc > roc_auc_score(y_test, probabilities) - 0.025
    errors = fe.explain.compare(model, X_test, y_test, X, y)
    assert errors.filter(like="copies", axis=0).empty


def test_encoder_orders_products_by_their_probabilities():
    X, y, probabilities = make_orders(6000, 0)
    encoder = fe.EmbeddingEncoder("classification", ["price", "weight"], epochs=1, random_state=0)
    means = encoder.fit_transform(X, y)["embedding_product_0"]
    assert roc_auc_score(y, means) == pytest.approx(roc_auc_score(y, probabilities), abs=0.07)


def test_printed_error_rate_of_an_order_log_holds_on_new_rows(tmp_path, capsys):
    X, y, _ = make_orders(6000, 0)
    _, error_rate = read_printed_errors(X, y, tmp_path, capsys)
    X_test, y_test, _ = make_orders(4000, 1)
    assert error_rate == pytest.approx(
        1 - fe.load(tmp_path / "model").score(X_test, y_test), abs=0.04
    )


def test_folds_of_events_do_not_depend_on_the_target():
    X, y, _ = make_orders(3000, 0)
    shuffled = np.random.default_rng(0).permutation(y)
    np.testing.assert_array_equal(get_fold_indices(X, y, True), get_fold_indices(X, shuffled, True))


@pytest.mark.parametrize("class_count", [0, 2])
@pytest.mark.parametrize("has_row_id", [False, True])
def test_duplicates_share_a_fold(class_count, has_row_id):
    X, y, originals = make_duplicates(class_count)
    X = X.assign(row=range(len(X))) if has_row_id else X
    folds = get_fold_indices(X, y, bool(class_count))
    assert pd.Series(folds).groupby(originals).nunique().max() == 1
    assert np.bincount(folds).tolist() == [480] * 5


@pytest.mark.parametrize(("conflict_count", "expected_max_fold_count"), [(25, 1), (35, 5)])
def test_conflicts_decide_between_duplicates_and_events(conflict_count, expected_max_fold_count):
    X, y, originals = make_duplicates(2)
    first_rows = np.unique(originals, return_index=True)[1]
    y[first_rows[:conflict_count]] ^= True
    folds = get_fold_indices(X, y, True)
    assert pd.Series(folds).groupby(originals).nunique().max() == expected_max_fold_count


def test_equal_rows_of_a_single_id_column_are_events():
    ids = np.random.default_rng(0).integers(0, 30, 900)
    folds = get_fold_indices(pd.DataFrame({"id": ids}), 2.0 * ids, False)
    assert pd.Series(folds).groupby(ids).nunique().min() > 3


def test_duplicates_among_coarse_rows_are_found_by_a_continuous_target():
    rng = np.random.default_rng(0)
    originals = np.arange(400).repeat(3)
    X = pd.DataFrame({"id": rng.integers(0, 150, 400)[originals]})
    folds = get_fold_indices(X, rng.normal(size=400)[originals], False)
    assert pd.Series(folds).groupby(originals).nunique().max() == 1
    assert pd.Series(folds).groupby(X["id"]).nunique().max() > 1


def test_user_groups_share_a_fold_with_times_and_weights():
    X, y, _ = make_orders(900, 0)
    options = {"groups": X["brand"], "time_col": "price", "sample_weight": 1 + X.index % 3}
    folds = get_fold_indices(X, y, True, **options)
    assert pd.Series(folds).groupby(X["brand"]).nunique().max() == 1


@pytest.mark.parametrize("has_row_id", [False, True])
def test_printed_error_is_not_lowered_by_duplicates(has_row_id, tmp_path, capsys):
    X, y, _ = make_duplicates(0)
    X = X.assign(row=range(len(X))) if has_row_id else X
    assert read_printed_errors(X, y, tmp_path, capsys)[0] > 0.8


def test_compare_gives_the_error_without_duplicates_of_training_rows():
    X, y, originals = make_duplicates(0, duplicate_count=2, original_count=600)
    model = fe.EmbeddingForestRegressor(blend=0, random_state=0).fit(X[:900], y[:900])
    errors = fe.explain.compare(model, X[900:], y[900:], X[:900], y[:900])
    is_new = ~np.isin(originals, originals[:900])
    expected = compute_rmse(model.predict(X[is_new]), y[is_new])
    assert errors.loc["this model, without copies", "RMSE"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("impression_count", "scale"), [(100, 1), (1000, 1), (1001, 1), (10**6, 1), (1000, 1e-3)]
)
@pytest.mark.parametrize("columns", [["ad"], ["ad", "slot"]], ids=len)
def test_one_weighted_row_per_class_gives_the_rates(impression_count, scale, columns):
    X, y, counts, rates = make_clicks(impression_count)
    options = {"epochs": 1 if impression_count == 1000 and scale == 1 else None, "random_state": 0}
    model = fe.EmbeddingForestClassifier(n_estimators=12, **options)
    model.fit(X[columns], y, sample_weight=counts * scale)
    noise = np.sqrt(0.15 / impression_count)
    assert compute_rmse(model.predict_proba(X[:200])[:, 1], rates) < noise + 0.02


def test_encoder_takes_one_weighted_row_per_class():
    X, y, counts, rates = make_clicks(400)
    counts[0] = 0
    encoder = fe.EmbeddingEncoder("classification", epochs=1, dimensions=[2], random_state=0)
    embeddings = encoder.fit_transform(X[["ad"]], y, counts)
    assert np.corrcoef(embeddings.iloc[:200, 0], rates)[0, 1] > 0.85
    np.testing.assert_array_equal(embeddings[:1], encoder.transform(X[["ad"]][:1]))


def test_printed_errors_use_the_weights(tmp_path, capsys):
    X, y, counts, rates = make_clicks(50)
    _, error_rate = read_printed_errors(X.assign(n=counts), y, tmp_path, capsys, "--weight", "n")
    assert error_rate == pytest.approx(rates.mean(), abs=0.03)
