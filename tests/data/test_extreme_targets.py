"""Extreme targets are data, unless they are placeholders. The tables are synthetic."""

import numpy as np
import pandas as pd
import pytest

import fastembed_rf as fe
from tests.support import compute_rmse, make_shop_sales


@pytest.mark.parametrize("seed", range(3))
def test_poisson_predicted_total_includes_the_large_claims(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.integers(18, 80, 5000), "power": rng.random(5000)})
    claims = (rng.random(5000) < 0.1) * rng.gamma(2, 500, 5000)
    claims[:3] = [2e5, 3e5, 6e5]
    model = fe.EmbeddingForestRegressor(loss="poisson", random_state=seed).fit(X, claims)
    assert model.predict(X).sum() == pytest.approx(claims.sum(), rel=0.01)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("time_col", [None, "day"])
def test_three_flagged_peaks_are_forecast(seed, time_col):
    days = pd.date_range("2021-01-01", "2024-12-31")
    is_peak = (days.month == 11) & (days.day_of_week == 4) & (days.day >= 23) & (days.day < 30)
    noise = np.random.default_rng(seed).normal(size=len(days))
    revenue = (1000 + 70 * noise) * np.where(is_peak, 8, 1)
    X = pd.DataFrame({"day": days, "is_black_friday": is_peak})
    is_past = days.year < 2024
    model = fe.EmbeddingForestRegressor(time_col=time_col, random_state=seed)
    model.fit(X[is_past], revenue[is_past])
    assert model.predict(X[~is_past & is_peak])[0] == pytest.approx(8000, rel=0.25)
    assert compute_rmse(model.predict(X[~is_past & ~is_peak]), 1000) < 100


@pytest.mark.parametrize("value", [-9999, 999_999, -99, 2**31 - 1])
@pytest.mark.parametrize("labels", [[107], [*range(107, 127)]], ids=len)
def test_placeholder_target_error_names_the_value_and_rows(value, labels):
    X, y = make_shop_sales(500)
    X.index += 100
    y.index += 100
    y[labels] = value
    with pytest.raises(ValueError, match=rf"'sales' is {value} in {len(labels)} rows? \(107.*drop"):
        fe.EmbeddingForestRegressor().fit(X, y)


@pytest.mark.parametrize(("maximum", "is_rejected"), [(166, True), (167, False)])
def test_placeholder_needs_a_gap_of_five_ranges(maximum, is_rejected):
    X = pd.DataFrame({"x": np.arange(60.0)})
    y = np.r_[np.linspace(0, maximum, 59), 999]
    model = fe.EmbeddingForestRegressor(epochs=1, n_estimators=2)
    if is_rejected:
        with pytest.raises(ValueError, match="placeholder"):
            model.fit(X, y)
    else:
        assert model.fit(X, y).n_features_in_ == 1


def test_placeholder_with_zero_weight_is_ignored():
    X, y = make_shop_sales(200)
    y[3] = -9999
    model = fe.EmbeddingForestRegressor(epochs=1, n_estimators=2).fit(X, y, y > 0)
    assert model.predict(X).min() > 0
