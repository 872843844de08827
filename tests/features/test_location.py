import numpy as np
import pytest

from fastembed_rf import load
from fastembed_rf.features.location import find_location_columns
from fastembed_rf.features.stages import build_feature_options
from fastembed_rf.training.prepare import prepare_training_data
from tests.features.builders import (
    compute_correlation,
    fit_derived_features,
    fit_regressor,
    make_coordinates,
)
from tests.support import compute_rmse


def test_location_feature_lowers_the_error_and_is_saved(tmp_path):
    X, y = make_coordinates(3000, 0)
    X_test, y_test = make_coordinates(500, 1)
    X.iloc[:5] = [[np.nan, 1], [-999, -999], [0, 0], [48.5, np.nan], [1e30, 0]]
    model = fit_regressor(X, y)
    baseline = fit_regressor(X, y, readings={"lat": []})
    assert model.column_kinds_ == {"lat": "number and latitude", "lon": "number and longitude"}
    assert baseline.column_kinds_ == {"lat": "number", "lon": "number"}
    baseline_rmse = compute_rmse(baseline.predict(X_test), y_test)
    assert compute_rmse(model.predict(X_test), y_test) < 0.95 * baseline_rmse
    model.save(tmp_path / "model")
    np.testing.assert_allclose(load(tmp_path / "model").predict(X), model.predict(X), atol=1e-6)


@pytest.mark.parametrize(
    ("columns", "scale", "is_location"),
    [
        (("Latitude", "Longitude"), 1, True),
        (("pickup_lat", "PickupLng"), 1, True),
        (("pickup_lat", "dropoff_lon"), 1, False),
        (("flat", "long"), 1, False),
        (("lat", "lon"), 1000, False),
    ],
)
def test_coordinates_are_recognized_by_name_and_range(columns, scale, is_location):
    X, y = make_coordinates(100, 0, columns)
    data = prepare_training_data(X * scale, y, classify=False, seed=0)
    locations = find_location_columns(data.source, build_feature_options(data, None, {}))
    assert locations == ([columns] if is_location else [])


def test_location_scores_are_uncorrelated_with_a_random_target():
    X, _ = make_coordinates(2000, 0, "ab")
    y = np.random.default_rng(1).normal(size=2000)
    data = fit_derived_features(X, y, readings={"a": "latitude", "b": "longitude"})
    assert abs(compute_correlation(data.table["a & b (location)"], y)) < 0.07
