"""Seeded property tests of the default model, on synthetic tables with a known mean."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.ensemble import RandomForestRegressor

import fastembed_rf as fe
from fastembed_rf.training.prepare import prepare_training_data

pytestmark = pytest.mark.filterwarnings("ignore:Most categories were not seen")

TEST_ROW_COUNT = 2000
MAX_LOSS_RATIO = 1.15  # Between two fits that should agree. The seed alone gives up to about 1.1.


@dataclass(frozen=True)
class Problem:
    seed: int
    row_count: int
    cardinality: int
    repeats: str
    noise: str
    effect_scale: float

    @property
    def is_classification(self):
        return self.noise.endswith("classes")

    def draw_rows(self, row_count, seed):
        """Return the features, the targets and the targets' true means."""
        rng = np.random.default_rng(self.seed)
        effects = rng.normal(size=self.cardinality)
        item_sizes = rng.normal(size=self.cardinality)
        item_colours = rng.integers(0, 4, self.cardinality)
        rng = np.random.default_rng([self.seed, seed])
        items = (self.cardinality * rng.random(row_count) ** 2).astype(int)
        has_events = self.repeats == "events"
        sizes = item_sizes[items] if has_events else rng.normal(size=row_count)
        colours = item_colours[items] if has_events else rng.integers(0, 4, row_count)
        X = pd.DataFrame({"item": items, "colour": colours, "size": sizes})
        X = X.assign(item=X["item"].map("i{}".format), colour=X["colour"].map("c{}".format))
        means = self.effect_scale * (effects[items] + 0.7 * sizes + 0.5 * (colours == 1))
        if self.is_classification:
            means = expit(means - 3 * (self.noise == "imbalanced classes"))
            return X, (rng.random(row_count) < means).astype(int), means
        if self.noise == "heavy tails":
            return X, means + rng.standard_t(3, row_count) / 3**0.5, means
        return X, means + rng.normal(size=row_count), means

    def draw_training_rows(self):
        X, y, _ = self.draw_rows(self.row_count, 1)
        if self.repeats != "duplicates":
            return X, y
        indices = np.arange(len(y)).repeat(self.draw_counts(len(y)))
        return X.iloc[indices], y[indices]

    def draw_counts(self, row_count):
        return np.random.default_rng(self.seed).integers(1, 5, row_count)

    def fit_model(self, X, y, sample_weight=None):
        estimator = fe.EmbeddingForestRegressor
        if self.is_classification:
            estimator = fe.EmbeddingForestClassifier
        return estimator(random_state=0, n_jobs=1).fit(X, y, sample_weight)

    def compute_loss(self, predict):
        """Return the expected squared error of `predict` on new rows."""
        X, _, means = self.draw_rows(TEST_ROW_COUNT, 2)
        noise_variance = np.mean(means * (1 - means)) if self.is_classification else 1
        return np.mean((predict(X) - means) ** 2) + noise_variance

    def compute_model_loss(self, X, y, sample_weight=None, transform=lambda X: X):
        model = self.fit_model(transform(X), y, sample_weight)
        if self.is_classification:
            return self.compute_loss(lambda X: model.predict_proba(transform(X))[:, 1])
        return self.compute_loss(lambda X: model.predict(transform(X)))


PROBLEMS = st.builds(
    Problem,
    seed=st.integers(0, 10**6),
    row_count=st.sampled_from([300, 1000, 2500]),
    cardinality=st.sampled_from([5, 60, 600]),
    repeats=st.sampled_from(["none", "events", "duplicates"]),
    noise=st.sampled_from(["normal", "heavy tails", "balanced classes", "imbalanced classes"]),
    effect_scale=st.sampled_from([0.0, 0.5, 1.5]),
)


def parametrize_problems(example_count):
    options = settings(
        max_examples=example_count,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: options(given(PROBLEMS)(test))


def assert_similar_losses(first_loss, second_loss):
    assert 1 / MAX_LOSS_RATIO < first_loss / second_loss < MAX_LOSS_RATIO


@parametrize_problems(20)
def test_default_model_is_not_clearly_worse_than_a_constant_or_an_ordinal_forest(problem):
    X, y = problem.draw_training_rows()

    def encode_ordinals(X):
        return np.c_[X["item"].str[1:].astype(int), X["colour"].str[1:].astype(int), X["size"]]

    forest = RandomForestRegressor(40, min_samples_leaf=5, max_features=0.5, random_state=0)
    forest.fit(encode_ordinals(X), y)
    forest_loss = problem.compute_loss(lambda X: forest.predict(encode_ordinals(X)))
    constant_loss = problem.compute_loss(lambda _: y.mean())
    assert problem.compute_model_loss(X, y) < 1.1 * min(forest_loss, constant_loss)


@parametrize_problems(10)
def test_integer_weights_act_like_repeated_rows(problem):
    X, y = problem.draw_training_rows()
    counts = problem.draw_counts(len(y))
    indices = np.random.default_rng(0).permutation(np.arange(len(y)).repeat(counts))
    repeated_loss = problem.compute_model_loss(X.iloc[indices], y[indices])
    assert_similar_losses(problem.compute_model_loss(X, y, counts), repeated_loss)


@parametrize_problems(10)
def test_aggregated_counts_act_like_their_rows(problem):
    X, y = problem.draw_training_rows()
    counts = X.assign(y=y).value_counts().reset_index()
    loss = problem.compute_model_loss(counts[X.columns], counts["y"], counts["count"])
    assert_similar_losses(loss, problem.compute_model_loss(X, y))


@parametrize_problems(8)
def test_row_order_column_order_and_category_names_do_not_matter(problem):
    X, y = problem.draw_training_rows()

    def rename_and_reorder(X):
        return X.assign(item="k" + X["item"].str[::-1]).iloc[:, ::-1]

    order = np.argsort(y)
    loss = problem.compute_model_loss(X.iloc[order], y[order], transform=rename_and_reorder)
    assert_similar_losses(loss, problem.compute_model_loss(X, y))


@parametrize_problems(8)
def test_scaling_the_target_scales_the_prediction(problem):
    X, y = problem.draw_training_rows()
    scale = 2.0**20
    y_pred = fe.EmbeddingForestRegressor(random_state=0).fit(X, 1.0 * y).predict(X)
    scaled_y_pred = fe.EmbeddingForestRegressor(random_state=0).fit(X, scale * y).predict(X)
    assert np.std(scaled_y_pred / scale - y_pred) < 0.05 * np.std(y)


@parametrize_problems(8)
def test_noise_columns_cost_little(problem):
    X, y = problem.draw_training_rows()

    def add_noise(X):
        rng = np.random.default_rng(len(X))
        row_count = X.index.max() + 1  # Duplicates have one index, and so get the same noise.
        codes = pd.Series(rng.integers(0, 150, row_count)).map("n{}".format)
        return X.assign(code=codes, reading=pd.Series(rng.normal(size=row_count)))

    loss = problem.compute_model_loss(X, y, transform=add_noise)
    assert loss < MAX_LOSS_RATIO * problem.compute_model_loss(X, y)


@parametrize_problems(40)
def test_equal_rows_are_not_sorted_into_folds_by_their_classes(problem):
    X, y = problem.draw_training_rows()
    y = y > np.median(y)
    data = prepare_training_data(X, y, classify=True, seed=0)
    folds = data.folds.fold_indices[data.observations.observation_indices]
    rows = X.assign(y=y, fold=folds).sample(min(len(X), 600), random_state=0).reset_index(drop=True)
    rows = rows.reset_index()
    pairs = rows.merge(rows, on=[*X.columns]).query("index_x < index_y")
    shares_fold = (pairs["fold_x"] == pairs["fold_y"]).groupby(pairs["y_x"] == pairs["y_y"])
    if len(shares_fold) == 2 and shares_fold.size().min() > 100:
        assert np.ptp(shares_fold.mean().to_numpy()) < 0.15
    assert set(folds) == set(range(5))


@pytest.mark.parametrize("row_count", [15, 40, 120])
def test_small_noise_table_is_predicted_nearly_as_by_a_constant(row_count):
    loss_ratios = []
    for seed in range(6):
        problem = Problem(seed, row_count, 60, "none", "normal", 0.0)
        X, y = problem.draw_training_rows()
        constant_loss = problem.compute_loss(lambda _, y=y: y.mean())
        loss_ratios.append(problem.compute_model_loss(X, y) / constant_loss)
    assert np.mean(loss_ratios) < 1.1


def test_report_on_a_tiny_table_lists_only_supported_coverages():
    problem = Problem(0, 25, 5, "none", "normal", 1.5)
    model = problem.fit_model(*problem.draw_training_rows())
    X_test, y_test, _ = problem.draw_rows(30, 2)
    html = fe.explain.report(model, X_test, y_test).html
    assert "<td>80%" in html  # 25 rows support a coverage of at most 24 / 26.
    assert "<td>95%" not in html
