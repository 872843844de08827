import pytest

from fastembed_rf import r_mse, rf
from tests.support import make_shop_sales


def test_rf_forwards_parameters_and_caps_max_samples():
    X, y = make_shop_sales(300)
    forest = rf(X[["price", "open"]], y, max_depth=2, random_state=0)
    assert forest.max_samples == 300
    assert forest.estimators_[0].get_depth() == 2
    assert forest.oob_score_ > 0


def test_rf_rejects_categorical_columns():
    with pytest.raises(ValueError, match="'shop'.*embed_features"):
        rf(*make_shop_sales(300))


def test_r_mse_does_not_round_a_small_error_to_zero():
    assert r_mse([3e-9], [0]) == 3e-9
