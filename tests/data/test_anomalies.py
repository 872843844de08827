"""The warning for inputs that are unlike the training data."""

import numpy as np
import pytest

import fastembed_rf as fe
from tests.support import make_shop_sales


def test_one_warning_names_all_anomalous_columns():
    X, y = make_shop_sales(300)
    X["hours"] = np.arange(300) % 40 * 10
    model = fe.EmbeddingForestRegressor(n_estimators=5, epochs=2, prune=False, random_state=0)
    model.fit(X, y)
    model.predict(X.assign(hours=X["hours"] + 3))  # New numbers are not unseen categories.
    model.predict(X[:4].assign(price=np.nan))  # Too few rows for a warning.
    with pytest.warns(UserWarning) as warnings:
        model.predict(X.assign(price=np.nan, shop=None, hours=1000 * X["hours"]))
    (warning,) = warnings
    assert "missing in 'shop', 'price'" in str(warning.message)
    assert "training range in 'hours'" in str(warning.message)
    assert warning.filename == __file__
