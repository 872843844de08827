"""Tables of every supported library are converted to pandas with no value changed."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastembed_rf as fe
from fastembed_rf.data.frames import to_frame, to_pandas_column
from fastembed_rf.features.column_types import fit_schema
from tests.support import make_shop_sales


def convert_to_dask(frame):
    with dask.config.set({"dataframe.convert-string": False}):  # It would stringify lists.
        return dd.from_pandas(frame, npartitions=2)


pytestmark = pytest.mark.filterwarnings("error::FutureWarning:fastembed_rf.data.frames")

CONVERTERS = {
    "polars": pl.from_pandas,
    "lazy polars": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "arrow dtypes": lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "dask": convert_to_dask,
    "records": lambda frame: frame.to_dict("records"),
    "column lists": lambda frame: frame.to_dict("list"),
}
for_each_table_type = pytest.mark.parametrize("convert", CONVERTERS.values(), ids=list(CONVERTERS))


def fit_regressor(X, y):
    return fe.EmbeddingForestRegressor(n_estimators=5, epochs=2, random_state=0).fit(X, y)


@pytest.fixture(scope="module")
def entry_point_cases():
    """(function of a table, pandas frame, expected result) for each public entry point."""
    X, y = make_shop_sales(150, shop_count=6)
    X["size"] = X["size"].astype(str)
    numeric_frame = X[["price", "open"]]
    options = {"epochs": 1, "random_state": 0}
    model = fit_regressor(X, y)
    encoder = fe.EmbeddingEncoder("regression", **options)
    forest = fe.FastRandomForestRegressor(2, random_state=0)

    def train_learner(table):
        return fe.train_embeddings(table, y, verbose=False, **options)

    learn = train_learner(X)
    cases = [
        (lambda table: fit_regressor(table, y).predict(table), X),
        (lambda table: fe.explain.contributions(model, table), X),
        (lambda table: fe.explain.partial_dependence(model, table, "day"), X),
        (lambda table: encoder.fit_transform(table, y), X[["shop"]]),
        (lambda table: fe.add_datepart(table, "day").filter(like="day"), X),
        (lambda table: fe.split_by_time(table, "day")[1], X),
        (lambda table: len(fe.drop_out_of_domain(table, y).kept), X),
        (lambda table: len(fe.cluster_columns(table).lines), X),
        (
            lambda table: fe.embed_features(learn, fe.prep_xs(learn.dls.train_ds, table))["shop_0"],
            X,
        ),
        (lambda table: train_learner(table).dls.train_ds.conts, X),
        (
            lambda table: fe.rf_feat_importance(fe.rf(table, y, random_state=0), table)["imp"],
            numeric_frame,
        ),
        (lambda table: forest.fit(table, y).predict(table), numeric_frame),
    ]
    return [(function, frame, np.asarray(function(frame), float)) for function, frame in cases]


@for_each_table_type
def test_every_entry_point_accepts_every_table_type(convert, entry_point_cases):
    for function, frame, expected in entry_point_cases:
        np.testing.assert_allclose(np.asarray(function(convert(frame)), float), expected, rtol=1e-6)


def test_dict_is_one_row():
    X, y = make_shop_sales(150, shop_count=6)
    model = fit_regressor(X, y)
    assert model.predict(X.iloc[3].to_dict()) == pytest.approx(model.predict(X)[3])


@for_each_table_type
def test_columns_are_matched_by_name(convert):
    frame = pd.DataFrame({"a": [0.5, 1.5], "b": [2.5, 3.5]})
    table = fit_schema(frame).transform(convert(frame[["b", "a"]].assign(extra=1)))
    assert table["a"].tolist() == [0.5, 1.5]


@for_each_table_type
def test_large_ids_stay_distinct_in_a_column_with_a_null(convert):
    ids = pd.array([None, *(2**60 + index % 4 for index in range(99))], "Int64")
    frame = to_frame(convert(pd.DataFrame({"id": ids})))
    codes = fit_schema(frame, cat_names=["id"]).transform_frame(frame)["id"]
    assert codes.tolist() == [1, *(2 + index % 4 for index in range(99))]


def test_large_ids_as_floats_are_rejected():
    frame = pd.DataFrame({"id": 2**60 + np.arange(40) % 4})
    schema = fit_schema(frame, cat_names=["id"])
    message = "'id' holds ids above 2..53 as floats"
    with pytest.raises(ValueError, match=message):
        fit_schema(frame.astype(float), cat_names=["id"])
    with pytest.raises(ValueError, match=message):
        schema.transform_frame(frame.astype(float))
    with pytest.raises(ValueError, match=message):
        schema.transform_frame({"id": 2.0**60})


@pytest.mark.parametrize("table_type", ["polars", "lazy polars", "arrow", "dask"])
def test_ordered_categories_keep_their_order(table_type):
    sizes = ["Mini", "Small", "Large"]
    if "polars" in table_type:
        table = pl.DataFrame({"size": pl.Series(sizes[::-1], dtype=pl.Enum(sizes))})
        table = table.lazy() if table_type == "lazy polars" else table
    else:
        frame = pd.DataFrame({"size": pd.Categorical(sizes[::-1], sizes, ordered=True)})
        table = CONVERTERS[table_type](frame)
    assert fit_schema(to_frame(table)).vocabularies["size"].categories == sizes


@pytest.mark.parametrize("convert", [lambda table: table, pl.from_arrow], ids=["arrow", "polars"])
@pytest.mark.parametrize("index_name", ["__index_level_0__", "__null_dask_index__"])
def test_stored_index_is_not_a_column(convert, index_name):
    table = pa.table({"x": [1, 2], index_name: [7, 3]})
    assert to_frame(convert(table)).columns.tolist() == ["x"]


def test_arrow_record_batch_is_a_table():
    assert to_frame(pa.record_batch({"x": [1, None]}))["x"].dtype == "Int64"


def test_duplicate_names_in_an_arrow_table_are_listed():
    with pytest.raises(ValueError, match="Duplicate column names: 'x'"):
        to_frame(pa.table([[1], [2]], names=["x", "x"]))


@pytest.mark.parametrize(
    ("values", "expected_name"),
    [
        (pl.Series("id", [2**60 + 1, None]), "id"),
        (pl.Series([2**60 + 1, None]), None),
        (pa.array([2**60 + 1, None]), None),
        (pa.chunked_array([[2**60 + 1], [None]], pa.int64()), None),
        (pd.Series([2**60 + 1, None], dtype="int64[pyarrow]", name="id"), "id"),
    ],
)
def test_single_column_keeps_its_name_and_integers(values, expected_name):
    expected = pd.Series([2**60 + 1, None], dtype="Int64", name=expected_name)
    pd.testing.assert_series_equal(to_pandas_column(values), expected, check_exact=True)


@for_each_table_type
def test_list_values_are_categories(convert):
    frame = pd.DataFrame({"tags": [["a"], ["a", "b"]] * 30, "x": np.arange(60) / 7})
    model = fit_regressor(convert(frame), [0, 9] * 30)
    np.testing.assert_allclose(model.predict(frame), model.predict(convert(frame)))
    assert list(model.embeddings_["tags"].index) == ["['a', 'b']", "['a']"]


@pytest.mark.parametrize("make_column", [list, np.array, pd.Series])
def test_dict_with_columns_of_unequal_length_is_rejected(make_column):
    with pytest.raises(ValueError, match="'b' has length 1, but 'a' has length 2"):
        to_frame({"a": make_column([0.5, 1.5]), "b": make_column([2.5])})
