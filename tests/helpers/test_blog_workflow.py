"""The helpers with the `TabularPandas` objects and the learner that the blog post builds."""

import numpy as np
import pandas as pd
import pytest
import torch

import fastembed_rf.fastai_learner.runtime  # noqa: F401
from fastembed_rf import (
    add_datepart,
    embed_features,
    get_oob,
    m_rmse,
    plot_fi,
    prep_xs,
    r_mse,
    rf,
    rf_feat_importance,
    split_by_time,
    synthetic_bulldozers,
    train_embeddings,
)
from tests.support import make_shop_sales

# isort: split
from fastai.tabular.core import Categorify, FillMissing, Normalize, TabularPandas, cont_cat_split
from fastai.tabular.learner import tabular_learner

pytestmark = pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")

CAT_NAMES = ["YearMade", "fiModelDesc", "ProductSize", "Enclosure"]
CONT_NAMES = ["SalesID", "MachineHoursCurrentMeter", "saleYear"]


@pytest.fixture(scope="module")
def sales():
    return synthetic_bulldozers(1500)


@pytest.fixture(scope="module")
def splits(sales):
    return split_by_time(sales, "saledate", "2011-11-01")


@pytest.fixture(scope="module")
def df(sales):
    return add_datepart(sales.assign(SalePrice=np.log(sales["SalePrice"])), "saledate")


@pytest.fixture(scope="module")
def to(df, splits):
    """The forest's data."""
    cont_names, cat_names = cont_cat_split(df, 1, dep_var="SalePrice")
    procs = [Categorify, FillMissing]
    return TabularPandas(df, procs, cat_names, cont_names, "SalePrice", splits=splits)


@pytest.fixture(scope="module")
def to_nn(df, splits):
    """The network's data."""
    procs = [Categorify, FillMissing, Normalize]
    return TabularPandas(df, procs, CAT_NAMES[:], CONT_NAMES[:], "SalePrice", splits=splits)


@pytest.fixture(scope="module")
def learn(to_nn):
    learner = tabular_learner(to_nn.dataloaders(64, device="cpu"), y_range=(8, 12), layers=[20])
    with learner.no_bar(), learner.no_logging():
        learner.fit_one_cycle(1, 1e-2)
    return learner


def test_forest_helpers_match_columns_by_name(to):
    xs = to.train.xs
    forest = rf(xs, to.train.y, random_state=0)
    reversed_columns = xs.columns[::-1]
    importances = rf_feat_importance(forest, xs[reversed_columns])
    assert importances["imp"].is_monotonic_decreasing
    assert dict(importances.to_numpy()) == dict(zip(xs.columns, forest.feature_importances_))
    labels = [text.get_text() for text in plot_fi(importances[:5]).get_yticklabels()]
    assert labels == importances["cols"][:5].tolist()
    expected_error = r_mse(forest.predict(to.valid.xs), to.valid.y)
    assert m_rmse(forest, to.valid.xs[reversed_columns], to.valid.y) == expected_error


def test_get_oob_defaults_to_the_variable_y_of_the_caller(to):
    y = to.train.y
    score = get_oob(to.train.xs, random_state=0)
    assert score > 0.4
    assert score == get_oob(to.train.xs, y, random_state=0)


def test_encoded_rows_get_the_embeddings_of_the_learner(to, to_nn, learn):
    training_xs = embed_features(learn, prep_xs(to_nn, to.train.xs))
    validation_xs = embed_features(learn, prep_xs(to_nn, to.valid.xs))
    matrix = learn.model.embeds[0].weight.detach().numpy()
    expected = matrix[to_nn.train.xs["YearMade"]]
    np.testing.assert_array_equal(training_xs.filter(like="YearMade_"), expected)
    assert training_xs["SalesID"].equals(to.train.xs["SalesID"])
    assert validation_xs.index.equals(to.valid.xs.index)
    assert m_rmse(rf(training_xs, to.train.y), validation_xs, to.valid.y) < to.valid.y.std()


def test_encoded_and_raw_rows_get_the_same_categories(df, to, to_nn):
    expected = prep_xs(to_nn, df).loc[to.valid.xs.index]
    for encoded_xs in (to.valid.xs, to_nn.valid.xs):
        actual = prep_xs(to_nn, encoded_xs)
        pd.testing.assert_frame_equal(actual[CAT_NAMES], expected[CAT_NAMES])
        np.testing.assert_allclose(actual[CONT_NAMES], expected[CONT_NAMES], rtol=1e-4, atol=0.01)


def test_codes_that_cannot_be_recovered_are_rejected(to, to_nn, learn):
    encoded_xs = to.valid.xs
    frames_by_reason = {
        "rows with the same index differ": encoded_xs.reset_index(drop=True),
        "index lacks some of the rows": encoded_xs.set_axis(encoded_xs.index + 10**6),
        "too few rows": encoded_xs[CAT_NAMES[1:]][:2],
    }
    for reason, frame in frames_by_reason.items():
        with pytest.raises(ValueError, match=f"holds codes.*{reason}"):
            prep_xs(to_nn, frame)
    with pytest.raises(ValueError, match="call prep_xs first"):
        embed_features(learn, to_nn.train.xs)


def test_new_rows_are_aligned_by_category_and_unseen_ones_get_code_zero(df, to_nn, learn):
    new_rows = df[:3].assign(Enclosure=["Open", "New", None], YearMade=[2000.0, 3, np.nan])
    new_rows = new_rows.set_axis([5, 5, 0])
    embedded = embed_features(learn, prep_xs(to_nn, new_rows))
    assert embedded.index.tolist() == [5, 5, 0]
    matrix = learn.model.embeds[3].weight.detach().numpy()
    expected = matrix[[to_nn.classes["Enclosure"].o2i["Open"], 0, 0]]
    np.testing.assert_allclose(embedded.filter(like="Enclosure_"), expected, atol=1e-6)
    years = embedded.filter(like="YearMade_").to_numpy()
    np.testing.assert_array_equal(years[1], years[2])  # 3 is a raw value, not code 3.
    embedded_directly = embed_features(learn, new_rows)
    pd.testing.assert_frame_equal(embedded_directly.filter(like="e_"), embedded.filter(like="e_"))


def test_embedding_column_names_do_not_collide():
    X, y = make_shop_sales(200)
    X = X[["size", "price"]].rename(columns={"price": "size_0"})
    learn = train_embeddings(X, y, epochs=1, emb_szs={"size": 2}, verbose=False)
    assert list(embed_features(learn, X).columns) == ["size_0", "size__0", "size__1"]


def test_learner_trained_on_a_tabular_pandas_predicts_raw_rows(df, to_nn):
    learn = train_embeddings(to_nn, layers=[32], epochs=10, bs=64, random_state=0, verbose=False)
    with learn.no_bar():
        y_pred, y_true = learn.get_preds()
        raw_loader = learn.dls.test_dl(df.loc[to_nn.valid.items.index])
        raw_y_pred = learn.get_preds(dl=raw_loader)[0]
    np.testing.assert_allclose(y_true[:, 0], to_nn.valid.y)
    torch.testing.assert_close(raw_y_pred, y_pred, atol=1e-3, rtol=0)
    assert r_mse(y_pred, y_true) < 0.8 * y_true.std()


def test_missing_indicators_of_fill_missing_reach_the_forest(df, to_nn):
    assert "MachineHoursCurrentMeter_na" in to_nn.cat_names
    learn = train_embeddings(to_nn, layers=[8], epochs=1, verbose=False)
    for xs in (to_nn.train.xs, df.loc[to_nn.train.items.index, CAT_NAMES + CONT_NAMES]):
        embedded = embed_features(learn, prep_xs(to_nn, xs))
        assert embedded["MachineHoursCurrentMeter_na_0"].nunique() == 2
        assert rf(embedded, to_nn.train.y).oob_score_ > 0
