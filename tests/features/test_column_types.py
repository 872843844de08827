"""Column type inference."""

import numpy as np
import pandas as pd
import pytest

import fastembed_rf as fe
from fastembed_rf.features.column_types import fit_schema
from tests.support import make_shop_sales

INTEGERS = np.arange(60)
EXAMPLES_BY_KIND = {
    "time": [
        [f"{index % 24}:{index:02}" for index in INTEGERS],
        pd.to_datetime(INTEGERS, unit="m").time,
    ],
    "category": [
        [f"{index:03}" for index in INTEGERS],
        [f"1.2.{index}" for index in INTEGERS],
        pd.Categorical(INTEGERS),
        [[1], "a"] * 30,
        ["2011-12", "2012-13"] * 30,
    ],
    "number": [
        INTEGERS,
        INTEGERS.astype(str),
        (INTEGERS / 7).astype(str),
        INTEGERS / 7,
        INTEGERS % 2,
        INTEGERS > 3,
        [True, None] * 30,
    ],
    "duration": [pd.to_timedelta(INTEGERS, "h")],
    "number and category": [
        (INTEGERS % 9).astype(str),
        INTEGERS % 9,
        np.where(INTEGERS, INTEGERS % 9, np.nan),
        pd.array(INTEGERS % 9, "Int64"),
    ],
    "date": [
        pd.period_range("2020", periods=60, freq="M"),
        ["5 March 2021", None] * 30,
        pd.Categorical(["2021-03-05", "2022-01-01"] * 30),
    ],
}


@pytest.mark.parametrize(
    ("kind", "values"),
    [(kind, values) for kind, examples in EXAMPLES_BY_KIND.items() for values in examples],
)
def test_column_kind_is_inferred_from_the_values(kind, values):
    frame = pd.DataFrame({"x": values})
    schema = fit_schema(frame)
    assert schema.describe_column_kinds() == {"x": kind}
    table = schema.transform_frame(frame)
    for name, array in schema.transform_frame(frame[:5]).arrays.items():
        np.testing.assert_array_equal(array, table[name][:5])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cont_names": ["z"]}, "no column 'z', named in cont_names"),
        ({"cat_names": ["x"], "cont_names": ["x"]}, "'x' is in both cat_names and cont_names"),
        ({"decimal": ";"}, "decimal must be '.' or ','"),
    ],
)
def test_invalid_option_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        fit_schema(pd.DataFrame({"x": [1, 2]}), **options)


def test_derived_feature_does_not_take_a_column_name():
    schema = fit_schema(pd.DataFrame({"x": [0.5, None], "x (missing)": [1.5, 2.5]}))
    assert schema.feature_names == ["x", "x (missing)_", "x (missing)"]


def test_column_of_integer_strings_accepts_any_string_at_prediction():
    X, y = make_shop_sales(400, shop_count=8)
    X["shop"] = X["shop"].str.removeprefix("shop ")
    model = fe.EmbeddingForestRegressor(n_estimators=5, epochs=2, random_state=0).fit(X, y)
    assert model.column_kinds_["shop"] == "number and category"
    number_predictions = model.predict(X[:2].assign(shop=[3, 3.0]))
    string_predictions = model.predict(X[:2].assign(shop=["3", "new"]))
    assert string_predictions[0] == number_predictions[0]
    assert np.isfinite(string_predictions[1])
    assert "shop" in fe.train_embeddings(X, y, epochs=1, verbose=False).dls.cat_names
