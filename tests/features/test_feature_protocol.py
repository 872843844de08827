"""The contract of `FeatureTransformer`, checked for every type in `FEATURES`."""

import pickle
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from fastembed_rf import explain, load
from fastembed_rf.data.schema import MAX_BATCHED_ROW_COUNT, FeatureTransformer, Schema
from fastembed_rf.features import FEATURES
from fastembed_rf.features.exposure import ExposureFeature
from fastembed_rf.features.rank import RankFeature
from fastembed_rf.storage.archive import read_archive, write_archive
from tests.features.builders import (
    compute_correlation,
    fit_derived_features,
    fit_regressor,
    make_coordinates,
    make_titles,
)
from tests.support import compute_rmse

TRAINING_ROW_COUNT = 6000


def make_mixed_table(row_count, seed):
    """Return X and a noiseless y that call for every feature type. Extend it for a new type."""
    titles, title_effects = make_titles(row_count, seed)
    coordinates, location_effects = make_coordinates(row_count, seed + 100)
    rng = np.random.default_rng(seed + 200)
    shops = rng.integers(60, size=row_count)
    channels = rng.integers(3, size=row_count)
    engine_sizes = rng.integers(10, 30, row_count)
    dates = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(1100, size=row_count), "D")
    X = titles.join(coordinates).assign(
        shop=[f"s{shop}" for shop in shops],
        channel=np.array(["web", "store", "phone"])[channels],
        engine=[f"{size}00 CC" for size in engine_sizes],
        date=dates,
    )
    effect_rng = np.random.default_rng(99)
    y = title_effects / 2 + location_effects + engine_sizes / 10
    y += 2 * effect_rng.normal(size=60)[shops]
    y += effect_rng.normal(size=(60, 3))[shops, channels]
    y += 2 * effect_rng.normal(size=60)[shops] * (dates.month > 6)
    return X, y


@pytest.fixture(scope="module")
def target_noise():
    return 2 * np.random.default_rng(5).normal(size=TRAINING_ROW_COUNT)


@pytest.fixture(scope="module")
def data(target_noise):
    X, y = make_mixed_table(TRAINING_ROW_COUNT, 0)
    data = fit_derived_features(X, y + target_noise, readings={"date": ["seasons", "recent level"]})
    channels = X["channel"].astype(pd.CategoricalDtype(ordered=True))
    for feature in (
        RankFeature.fit("channel (rank)", "channel", channels),
        ExposureFeature("(exposure)", X.select_dtypes("number").columns[0]),
    ):  # Only a parameter of the estimator adds these.
        data = data.add_feature(feature, feature.transform_columns(data.source))
    return data


@pytest.fixture(scope="module")
def new_rows():
    """More rows than the batched path takes. Row 0 is all missing, and row 1 all unseen."""
    X, _ = make_mixed_table(MAX_BATCHED_ROW_COUNT + 1, 1)
    X.iloc[0] = None
    X.loc[1, X.select_dtypes("str").columns] = "?"
    X.loc[1, X.select_dtypes("number").columns] = 1e300
    X.loc[1, X.select_dtypes("datetime").columns] = pd.Timestamp("2200-01-01")
    return X


@pytest.fixture(scope="module")
def table(data, new_rows):
    return data.schema.transform_frame(new_rows)


@pytest.fixture(params=FEATURES)
def features(request, data):
    features = [feature for feature in data.schema.features if feature.type_name == request.param]
    assert features, f"make_mixed_table has no column that gives a {request.param!r} feature"
    return features


def get_array_names(features):
    return [name for feature in features for name in feature.array_names]


def assert_equal_arrays(actual_table, expected_table, features):
    for name in get_array_names(features):
        np.testing.assert_array_equal(actual_table[name], expected_table[name], name, strict=True)


def generate_truncated_states(state):
    """Yield a copy of `state` for each array in it, in which that array has lost its last axis."""
    if isinstance(state, np.ndarray) and state.size:
        yield state[..., 0]
    elif isinstance(state, dict | list):
        for key in state if isinstance(state, dict) else range(len(state)):
            for value in generate_truncated_states(state[key]):
                truncated_state = state.copy()
                truncated_state[key] = value
                yield truncated_state


def test_outputs_are_valid_codes_or_finite_floats(features, data, table):
    for feature in features:
        for name in feature.array_names:
            assert table[name].shape == (table.row_count,)
            values = np.concatenate([data.table[name], table[name]])
            if feature.cardinality is None:
                assert values.dtype == np.float32
                assert np.isfinite(values).all()
            else:
                assert values.dtype == np.int32
                assert values.min() >= 0
                assert values.max() < feature.cardinality
                assert feature.compute_embedding_size({}) >= 1


def test_small_frames_and_records_match_a_large_frame(features, data, new_rows, table):
    small_table = data.schema.transform_frame(new_rows[:50])
    assert_equal_arrays(small_table, table.take_rows(slice(50)), features)
    for row in range(4):
        record = data.schema.extract_record(new_rows[row : row + 1])
        expected_table = table.take_rows(slice(row, row + 1))
        assert_equal_arrays(data.schema.transform_frame(record), expected_table, features)


def test_outputs_depend_only_on_the_declared_columns(features, data, new_rows, table):
    used_columns = {column for feature in features for column in feature.columns}
    reversed_rows = new_rows[::-1].reset_index(drop=True)
    X = reversed_rows.assign(**{column: new_rows[column] for column in used_columns})
    assert_equal_arrays(data.schema.transform_frame(X), table, features)


def test_training_values_do_not_leak_their_own_target(features, data, target_noise):
    max_correlation = 4 / TRAINING_ROW_COUNT**0.5  # four standard errors
    for name in get_array_names(features):
        assert abs(compute_correlation(data.table[name], target_noise)) < max_correlation, name


def test_saved_state_gives_the_same_outputs(features, data, new_rows, table, tmp_path):
    write_archive(tmp_path / "schema", data.schema.export_state())
    state, _ = read_archive(tmp_path / "schema")
    schema = Schema.load_state(state, FEATURES)
    assert list(map(type, schema.features)) == list(map(type, data.schema.features))
    assert_equal_arrays(schema.transform_frame(new_rows), table, features)


def test_pickled_schema_gives_the_same_outputs(features, data, new_rows):
    expected_table = data.schema.transform_frame(new_rows[:50])
    schema = pickle.loads(pickle.dumps(data.schema))
    assert_equal_arrays(schema.transform_frame(new_rows[:50]), expected_table, features)


def test_saved_array_of_the_wrong_shape_is_rejected(features, data):
    features_by_name = {feature.name: feature for feature in data.schema.features}
    for feature in features:
        for state in generate_truncated_states(feature.export_state()):
            with pytest.raises(ValueError, match="expected"):
                feature.load_state(state, features_by_name)


def test_split_contributions_keep_their_sum(features, table):
    for feature in features:
        terms = np.random.default_rng(0).normal(size=(table.row_count, feature.output_width))
        columns, column_terms = zip(*feature.split_contributions(table, terms))
        assert set(columns) == set(feature.columns)
        np.testing.assert_allclose(np.sum(column_terms, axis=0), terms.sum(1), atol=1e-12)


def test_reported_readings_are_valid_values_of_the_parameter(features):
    for feature in features:
        for column, reading in feature.get_readings():
            assert column in feature.columns
            assert reading in feature.reading_names


@dataclass(frozen=True)
class LengthFeature(FeatureTransformer):
    """A minimal feature type: the length of a string."""

    type_name = "length"
    fit_stage = "after_selection"
    reading_names = ("length",)

    name: str
    column: str

    @classmethod
    def fit_features(cls, data, options):
        for column in options.select_columns("length"):
            feature = cls(f"{column} (length)", column)
            data = data.add_feature(feature, feature.transform_columns(data.source))
        return data

    @property
    def columns(self):
        return (self.column,)

    def transform_columns(self, source):
        return np.array([len(text) for text in source.get_raw_values(self.column)], np.float32)

    def export_state(self):
        return {"name": self.name, "column": self.column}

    @classmethod
    def load_state(cls, state, loaded_features):
        return cls(state["name"], state["column"])


def test_registered_type_is_fitted_saved_and_explained(monkeypatch, tmp_path):
    monkeypatch.setitem(FEATURES, LengthFeature.type_name, LengthFeature)
    rng = np.random.default_rng(0)
    y = rng.integers(5, 20, 500).astype(float)
    notes = [str(row).rjust(int(length), "x") for row, length in enumerate(y)]
    X = pd.DataFrame({"note": notes, "noise": rng.normal(size=500)})
    fit_regressor(X[:400], y[:400], readings={"note": "length"}).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert compute_rmse(model.predict(X[400:]), y[400:]) < 0.2 * y.std()
    mean_contributions = explain.contributions(model, X[400:]).abs().mean()
    assert mean_contributions["note"] > 0.5 * y.std()
