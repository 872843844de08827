"""No exact target and no rare category can be recovered from a model file, mapping or report."""

import json
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

from fastembed_rf import (
    EmbeddingEncoder,
    EmbeddingForestClassifier,
    EmbeddingForestRegressor,
    FastRandomForestRegressor,
    explain,
    load,
)
from fastembed_rf.crossfit.target_encoding import build_category_fold_index, fit_target_encoding
from fastembed_rf.data.date_parts import SECONDS_PER_YEAR
from fastembed_rf.features.text import fit_ngram_model
from fastembed_rf.features.time.entity_effects import Panel, fit_seasonal_effect
from fastembed_rf.features.tokens.tokenizer import tokenize_values
from fastembed_rf.storage.archive import read_archive
from fastembed_rf.trees.predictor import FittedForest
from fastembed_rf.trees.quantization import MIN_NODE_ROW_COUNT, quantize_leaves
from tests.support import RELEASED_DIRECTORY


def make_salaries(row_count, seed=0):
    """Return synthetic, unique salaries with a standard deviation of about 10,000."""
    rng = np.random.default_rng(seed)
    teams = rng.integers(0, 40, row_count)
    X = pd.DataFrame({"team": [f"team {team}" for team in teams], "age": rng.random(row_count)})
    return X, 50_000 + 500 * teams + 20_000 * X["age"] + 5000 * rng.normal(size=row_count)


def compute_recovery_rate(candidates, targets, tolerance=0.005):
    """Return the fraction of `targets` that have a candidate within `tolerance`."""
    candidates = np.sort(candidates)
    lower = candidates.searchsorted(np.asarray(targets) - tolerance)
    upper = candidates.searchsorted(np.asarray(targets) + tolerance)
    return (upper > lower).mean()


def compute_leaf_candidates(forest_state):
    """Return the leaf values, and the targets implied if two leaves have the same two rows.

    Means with bootstrap counts (1, 1) and (k, 1) determine both rows' targets.
    """
    values = forest_state["value"][:, 0]

    def get_two_row_means(total_weight):
        is_match = (forest_state["count"] == 2) & (forest_state["weight"] == total_weight)
        return np.unique(values[is_match])

    sums = 2 * get_two_row_means(2)[:, None]
    candidates = [values]
    for total_weight in (3, 4):
        repeated = (total_weight * get_two_row_means(total_weight) - sums) / (total_weight - 2)
        candidates += [repeated.ravel(), (sums - repeated).ravel()]
    return np.concatenate(candidates)


def read_forest_states(path):
    """Return the saved states of the main forest and of the residual forest."""
    members = read_archive(path)[0]["models"][0][1]["members"]
    return members["forest"]["state"], members["nets"]["state"]["residual_forest"]


@pytest.mark.parametrize("min_samples_leaf", [1, 2])
def test_leaf_statistics_reveal_targets_only_before_quantization(min_samples_leaf):
    X, y = make_salaries(100)
    forest = FastRandomForestRegressor(50, min_samples_leaf=min_samples_leaf, random_state=0)
    forest.fit(X[["age"]], y)
    exact_state = FittedForest(forest).export_state()
    quantize_leaves(forest, y.std())
    quantized_state = FittedForest(forest).export_state()
    assert compute_recovery_rate(compute_leaf_candidates(exact_state), y) > 0.5
    assert compute_recovery_rate(compute_leaf_candidates(quantized_state), y) < 0.02


@pytest.mark.parametrize(
    ("row_count", "parameters"), [(5, {}), (40, {}), (600, {}), (600, {"min_samples_leaf": 1})]
)
def test_saved_model_reveals_no_target(row_count, parameters, tmp_path):
    X, y = make_salaries(row_count)
    model = EmbeddingForestRegressor(random_state=0, **parameters).fit(X, y)
    model.save(tmp_path / "model")
    forest_state, residual_state = read_forest_states(tmp_path / "model")
    assert "impurity" not in forest_state
    assert compute_recovery_rate(compute_leaf_candidates(forest_state), y) < 0.01
    # An exact residual plus the networks' output would be a target. A rounded one fits a float32.
    residuals = residual_state["value"]
    np.testing.assert_array_equal(residuals, residuals.astype(np.float32))
    loaded = load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    np.testing.assert_allclose(
        loaded.forest_.feature_importances_, model.forest_.feature_importances_
    )


@pytest.mark.parametrize("repeat_count", [MIN_NODE_ROW_COUNT - 1, MIN_NODE_ROW_COUNT])
def test_target_stays_exact_only_in_a_large_pure_leaf(repeat_count):
    X, y = make_salaries(20)
    forest = FastRandomForestRegressor(1, bootstrap=False)
    forest.fit(X[["age"]].loc[X.index.repeat(repeat_count)], y.repeat(repeat_count))
    quantize_leaves(forest, y.std())
    expected_rate = float(repeat_count >= MIN_NODE_ROW_COUNT)
    assert compute_recovery_rate(forest.predict(X[["age"]]), y) == expected_rate


def test_quantization_keeps_small_values_beside_large_ones_accurate():
    rng = np.random.default_rng(0)
    X = rng.random((2000, 1))
    y = 10 ** (6 * X[:, 0]) * rng.lognormal(0, 0.1, 2000)
    forest = FastRandomForestRegressor(24, min_samples_leaf=2, random_state=0).fit(X, y)
    expected = forest.predict(X)
    quantize_leaves(forest, y.std())
    np.testing.assert_allclose(forest.predict(X), expected, rtol=0.02)


def test_saving_a_released_model_removes_leaf_impurity_and_keeps_predictions(tmp_path):
    rows = pd.read_csv(RELEASED_DIRECTORY / "v2_rows.csv")
    released_path = RELEASED_DIRECTORY / "v2_regressor.ferf"
    assert "impurity" in read_archive(released_path)[0]["model"]["forest"]
    model = load(released_path)
    model.save(tmp_path / "model")
    for state in read_forest_states(tmp_path / "model"):
        assert "impurity" not in state
    loaded = load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(rows), model.predict(rows))
    np.testing.assert_array_equal(loaded.predict_interval(rows), model.predict_interval(rows))


class StaffData(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    two_row_means: pd.Series
    three_row_means: pd.Series


@pytest.fixture(scope="module")
def staff():
    """Synthetic data on 500 people with two rows and 200 with three."""
    rng = np.random.default_rng(0)
    people = np.r_[np.arange(500).repeat(2), np.arange(500, 700).repeat(3)]
    emails = [f"p{person}@example.com" for person in people]
    X = pd.DataFrame({"email": emails, "age": rng.random(1600)})
    y = 50 + 10 * rng.normal(size=700)[people] + 8 * rng.normal(size=1600)
    means = pd.Series(y).groupby(X["email"], sort=False).mean()
    return StaffData(X, y, means[:500], means[500:])


def compute_linear_recovery_error(saved_values, targets):
    """Return the error of the best linear function from `saved_values` to `targets`."""
    design = np.c_[np.ones(len(targets)), saved_values]
    return np.std(targets - design @ np.linalg.lstsq(design, targets, rcond=1e-4)[0])


def test_model_obfuscates_the_mean_of_two_rows_but_not_of_three(staff):
    estimator = EmbeddingForestRegressor(prune=False, n_estimators=5, random_state=0)
    model = estimator.fit(staff.X, staff.y).model_

    def compute_error(means):
        table = model.schema.transform_frame(pd.DataFrame({"email": means.index, "age": 0.5}))
        codes = table["email"]
        embeddings = model.members["nets"].networks.get_embedding_matrices()["email"][:, codes]
        tree_columns = model.tree_encoder.tables["email"][codes]
        return compute_linear_recovery_error(np.c_[tree_columns, *embeddings], means)

    assert compute_error(staff.two_row_means) > 3
    assert 0.01 < compute_error(staff.three_row_means) < 0.1


def test_mapping_obfuscates_the_mean_of_two_rows(staff, tmp_path):
    path = tmp_path / "mapping.json"
    encoder = EmbeddingEncoder(
        "regression", ["age"], dimensions=[6], mapping_path=path, random_state=0
    )
    encoder.fit(staff.X, staff.y)
    (column,) = json.loads(path.read_text())["columns"]
    vectors = pd.DataFrame(column["vectors"][1:], column["labels"])
    means = staff.two_row_means
    assert compute_linear_recovery_error(vectors.loc[means.index], means) > 3


def test_model_randomizes_the_classes_of_two_rows(staff):
    labels = pd.Series(staff.y > np.median(staff.y))
    model = EmbeddingForestClassifier(prune=False, n_estimators=5, random_state=0)
    model.fit(staff.X, labels)
    encoded = explain.forest_inputs(model, staff.X)["email: mean target"][:1000]
    recovered_counts = encoded.rank(method="dense") - 1
    actual_counts = labels.groupby(staff.X["email"]).transform("sum")[:1000]
    assert recovered_counts.max() == 2
    assert (recovered_counts != actual_counts).mean() > 0.2


def test_out_of_fold_means_and_their_differences_reveal_no_target():
    """Split thresholds lie between these means, each of which lacks one row of its category."""
    y = np.random.default_rng(0).normal(size=(900, 1))
    codes = 1 + np.arange(300).repeat(3)
    index = build_category_fold_index(codes, np.tile([0, 1, 2], 300))

    def compute_error(obfuscated_target):
        out_of_fold_means, means = fit_target_encoding(
            index, codes, 301, y, np.ones(900), obfuscated_target
        )
        saved_values = np.c_[out_of_fold_means[index.codes], means[codes]]
        return compute_linear_recovery_error(saved_values, y[:, 0])

    assert compute_error(None) < 1e-9
    assert compute_error(np.zeros_like(y)) > 0.01


@pytest.mark.parametrize(("year_count", "min_error", "max_error"), [(2, 0.1, 0.3), (3, 1e-3, 0.01)])
def test_seasonal_effect_obfuscates_the_mean_of_two_rows_but_not_of_three(
    year_count, min_error, max_error
):
    rng = np.random.default_rng(0)
    entities, years, months = np.indices((30, year_count, 12)).reshape(3, -1)
    values = 2 * rng.normal(size=(30, 12))[entities, months] + rng.normal(size=len(entities))
    times = (years + (months + 0.5) / 12) * SECONDS_PER_YEAR
    panel = Panel(entities, 30, times, np.ones(len(values)), False)
    season = fit_seasonal_effect(panel, "Month", months + 1.0, values[:, None]).seasonal_effect
    means = values.reshape(30, year_count, 12).mean(1).ravel()
    assert min_error < compute_linear_recovery_error(season.effects[1:], means) < max_error


def test_ngram_weights_do_not_depend_on_exact_targets():
    rng = np.random.default_rng(0)
    texts = [" ".join(pair) for pair in combinations(["red", "big", "old", "wet"], 2)]

    def fit_texts(y_true):
        token_sets = tokenize_values(np.array(texts, object))
        return fit_ngram_model(token_sets, y_true, np.ones(6), np.arange(6) % 3)

    y = rng.integers(-20, 20, (6, 1)) / 8
    expected = fit_texts(y)
    result = fit_texts(y + rng.uniform(-0.01, 0.01, y.shape))
    assert expected.model.weights.any()
    np.testing.assert_array_equal(result.model.weights, expected.model.weights)
    np.testing.assert_array_equal(result.scores, expected.scores)


def test_report_names_only_categories_with_three_rows(staff, monkeypatch):
    X, y, two_row_means, three_row_means = staff
    model = EmbeddingForestRegressor(prune=False, n_estimators=5, random_state=0)
    model.fit(X[:1060], y[:1060])
    plot_texts = []

    print_png = FigureCanvasAgg.print_png

    def record_plot_texts(canvas, *args, **kwargs):
        print_png(canvas, *args, **kwargs)
        plot_texts.extend(text.get_text() for text in canvas.figure.findobj(Text))

    monkeypatch.setattr(FigureCanvasAgg, "print_png", record_plot_texts)
    monkeypatch.setenv("PATH", "")  # The tree names no category, and has its own test.
    row_indices = np.r_[:30, 1000:1009]
    html = explain.report(model, X.iloc[row_indices].assign(age=0.123), y[row_indices]).html
    content = " ".join([html, *plot_texts])
    assert not [email for email in two_row_means.index if email in content]
    assert three_row_means.index[0] in plot_texts
    assert "email = (rare value)" in plot_texts
    assert "age = 0.123" in plot_texts
    with pytest.raises(ValueError, match="at least 3 test rows"):
        explain.report(model, X[:2].assign(age=0.123), y[:2])


def test_tree_drawing_plots_no_exact_target(monkeypatch):
    class Intercepted(BaseException):
        """Ends the drawing before it needs Graphviz."""

    X, y = make_salaries(200)
    model = EmbeddingForestRegressor(n_estimators=2, epochs=1, random_state=0).fit(X, y)

    def intercept_targets(estimator, X_plotted, y_plotted, **options):
        raise Intercepted(y_plotted)

    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr("dtreeviz.model", intercept_targets)
    with pytest.raises(Intercepted) as exception_info:
        explain.draw_tree(model, X, y)
    (y_plotted,) = exception_info.value.args
    assert compute_recovery_rate(y_plotted, y) == 0
    np.testing.assert_allclose(y_plotted, y, atol=y.std() / 16)
