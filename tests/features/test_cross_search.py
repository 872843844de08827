"""Crosses of any number of columns, on synthetic tables."""

import numpy as np
import pandas as pd
import pytest

from fastembed_rf import load
from fastembed_rf.features.category_dropout import plan_category_dropout
from fastembed_rf.features.cross_kernels import (
    SMOOTHING_ROW_COUNT,
    SearchRows,
    compute_code_statistics,
    factorize_pairs,
    hash_rows,
)
from fastembed_rf.features.crosses import FeatureCross
from tests.features.builders import fit_derived_features, fit_regressor


def build_frame(codes, prefix="c"):
    return pd.DataFrame(codes).add_prefix(prefix).astype("category")


def find_cross_columns(X, y, **parameters):
    crosses = fit_derived_features(X, y, **parameters).schema.get_features(FeatureCross)
    return [set(cross.columns) for cross in crosses]


def make_three_way_interaction(row_count=3000, effect_scale=1.0):
    """The effect of c0, c1 and c2 has mean 0 for every pair of them. c3 and c4 are noise."""
    rng = np.random.default_rng(0)
    effects = rng.normal(size=(8, 8, 8))
    for axis in range(3):
        effects -= effects.mean(axis, keepdims=True)
    codes = rng.integers(8, size=(row_count, 5))
    y = effect_scale * effects[*codes.T[:3]] + 0.5 * rng.normal(size=row_count)
    return build_frame(codes), y


def make_hidden_entities(entity_count=400, row_count=3000):
    """Eight small columns together identify an entity, and six others vary within it."""
    rng = np.random.default_rng(0)
    entities = rng.integers(entity_count, size=row_count)
    attributes = build_frame(rng.integers(4, size=(entity_count, 8))[entities], "attribute")
    X = attributes.join(build_frame(rng.integers(4, size=(row_count, 6))))
    return X, rng.normal(size=entity_count)[entities] + rng.normal(size=row_count), entities


@pytest.fixture(scope="module")
def interaction_model():
    X, y = make_three_way_interaction()
    return fit_regressor(X[:2500], y[:2500]), X[2500:], y[2500:]


def test_three_way_interaction_is_crossed():
    assert find_cross_columns(*make_three_way_interaction()) == [{"c0", "c1", "c2"}]


def test_weak_interaction_is_not_crossed():
    assert find_cross_columns(*make_three_way_interaction(effect_scale=0.05)) == []


def test_three_way_interaction_is_predicted(interaction_model):
    model, X, y = interaction_model
    assert model.score(X, y) > 0.5


def test_hidden_entity_is_crossed():
    X, y, entities = make_hidden_entities()
    columns = find_cross_columns(X, y)[0]
    assert all(column.startswith("attribute") for column in columns)
    assert X.groupby(list(columns)).ngroups > 0.9 * len(set(entities))


def test_hidden_entity_is_not_crossed_if_it_is_the_group():
    X, y, entities = make_hidden_entities()
    assert find_cross_columns(X, y, groups=entities) == []


@pytest.mark.parametrize("seed", range(3))
def test_additive_and_noise_columns_are_not_crossed(seed):
    rng = np.random.default_rng(seed)
    codes = rng.integers([3, 5, 8, 12, 20, 30, 4, 6], size=(3000, 8))
    y = sum(rng.normal(size=30)[column] for column in codes.T[2:5]) + rng.normal(size=3000)
    assert find_cross_columns(build_frame(codes), y) == []


def test_count_of_a_combination_is_crossed():
    rng = np.random.default_rng(0)
    combinations = rng.integers(12, size=(2000, 4))
    counts = rng.choice([1, 4], size=2000, p=[0.8, 0.2])
    y = (counts > 1).repeat(counts) + rng.normal(size=counts.sum())
    X = build_frame(combinations.repeat(counts, axis=0))
    assert {"c0", "c1", "c2", "c3"} in find_cross_columns(X, y)


def test_repeated_rows_of_numbers_are_crossed():
    rng = np.random.default_rng(0)
    entities = rng.integers(500, size=2500)
    X = pd.DataFrame(rng.integers(6, size=(500, 6))[entities] * 0.37).add_prefix("x")
    y = rng.normal(size=500)[entities] + 0.5 * rng.normal(size=2500)
    assert len(find_cross_columns(X, y)[0]) >= 4


@pytest.mark.parametrize("is_persistent", [True, False])
def test_forecast_crosses_only_an_interaction_that_persists(is_persistent):
    X, y = make_three_way_interaction()
    times = pd.Series(pd.date_range("2020-01-01", periods=len(X), freq="h"))
    if not is_persistent:
        y[2400:] = np.random.default_rng(1).permutation(y[2400:])
    assert ({"c0", "c1", "c2"} in find_cross_columns(X, y, time_col=times)) == is_persistent


@pytest.mark.parametrize(("row_count", "expected_rule_count"), [(800, 0), (3000, 1)])
def test_cross_without_rare_codes_gets_a_dropout_rule(row_count, expected_rule_count):
    data = fit_derived_features(*make_three_way_interaction(row_count, effect_scale=3))
    assert "c0 & c1 & c2" in data.schema.feature_names
    names = [rule.feature_name for rule in plan_category_dropout(data)]
    assert names.count("c0 & c1 & c2") == expected_rule_count


def test_saved_cross_predicts_the_same(interaction_model, tmp_path):
    model, X, _ = interaction_model
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_allclose(loaded.predict(X), model.predict(X), atol=0.02)
    np.testing.assert_allclose(loaded.predict(X[:1]), loaded.predict(X)[:1], atol=1e-5)


def test_saved_keys_depend_on_the_salt(interaction_model):
    model, X, _ = interaction_model
    schema = model.model_.schema
    cross = schema.get_features(FeatureCross)[0]
    features = {feature.name: feature for feature in schema.features}
    state = cross.export_state()
    arrays = schema.transform(X).arrays
    assert (FeatureCross.load_state(state, features).encode_codes(arrays) > 0).mean() > 0.9
    state["salt"] += 1
    assert not FeatureCross.load_state(state, features).encode_codes(arrays).any()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("salt", -1),
        ("salt", 0.5),
        ("salt", None),
        ("parents", ["c0"]),
        ("parents", "c0"),
        ("parents", ["c0", "absent"]),
    ],
)
def test_invalid_state_is_rejected(interaction_model, key, value):
    schema = interaction_model[0].model_.schema
    state = schema.get_features(FeatureCross)[0].export_state() | {key: value}
    with pytest.raises(ValueError, match=r"salt|parents"):
        FeatureCross.load_state(state, {feature.name: feature for feature in schema.features})


def test_hash_matches_its_definition_in_integers():
    columns = np.array([[1, 2, 0.0, -0.0], [2, 1, 0.5, 0.5]], np.float32)
    expected = []
    for row in np.abs(columns).view(np.uint32).T.tolist():
        digest = 12345
        for bits in row:
            state = (digest ^ bits) * 0x9E3779B97F4A7C15 % 2**64
            state = (state ^ state >> 32) * 0xD6E8FEB86659FD93 % 2**64
            digest = (digest + (state ^ state >> 32)) % 2**64
        expected.append([digest >> 33, digest % 2**31])
    assert hash_rows(columns, 12345).T.tolist() == expected


@pytest.mark.parametrize("cardinality", [5, 400])  # direct addressing, and the hash table
def test_pair_codes_match_pandas(cardinality):
    left, right = np.random.default_rng(0).integers(cardinality, size=(2, 1000), dtype=np.uint32)
    expected = pd.factorize(left * cardinality + right)[0]
    np.testing.assert_array_equal(factorize_pairs(left, right), expected)


def test_code_statistics_use_only_other_folds():
    rng = np.random.default_rng(0)
    codes = rng.integers(15, size=60, dtype=np.uint32)
    fold_indices = np.sort(rng.choice([0, 1, 3], 60))
    weights = rng.random(60)
    residuals = rng.normal(size=(2, 60))
    offsets = fold_indices.searchsorted(np.arange(5))
    rows = SearchRows(offsets, weights, residuals, np.log1p(np.arange(61)))
    is_used = (codes == codes[:, None]) & (fold_indices != fold_indices[:, None])
    means = (weights * residuals) @ is_used / (weights @ is_used + SMOOTHING_ROW_COUNT)
    expected = np.vstack([means, np.log1p(is_used.sum(0))])
    np.testing.assert_allclose(compute_code_statistics(codes, rows), expected, atol=1e-12)


def test_combination_with_one_row_is_not_saved():
    X, y = make_three_way_interaction(800, effect_scale=3)
    codes = fit_derived_features(X, y).table["c0 & c1 & c2"]
    np.testing.assert_array_equal(codes > 0, X.duplicated(["c0", "c1", "c2"], keep=False))
