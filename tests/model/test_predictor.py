import dataclasses

import numpy as np
import pytest

from fastembed_rf import EmbeddingForestRegressor
from fastembed_rf.data.formats import NumberFormat
from tests.support import make_shop_sales


@pytest.fixture(scope="module")
def model():
    X, y = make_shop_sales(300)
    return EmbeddingForestRegressor(n_estimators=3, random_state=0).fit(X, y).model_


def test_model_is_immutable(model):
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.calibration_factor = 2.0


def test_replace_formats_changes_only_the_copy(model):
    X, _ = make_shop_sales(5)
    original_formats = dict(model.schema.formats)
    with_commas = X.assign(price=[f"{price:.12f}".replace(".", ",") for price in X["price"]])
    copy = model.replace_formats(original_formats | {"price": NumberFormat(decimal=",")})
    y_pred = copy.predict(copy.schema.transform(with_commas))
    np.testing.assert_allclose(y_pred, model.predict(model.schema.transform(X)))
    assert model.schema.formats == original_formats
