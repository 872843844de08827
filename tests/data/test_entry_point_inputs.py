"""Edge-case inputs, through every entry point that takes a raw frame.

Each `fit_*` function returns the fitted model's prediction or transform function.
"""

import copy
import datetime as dt
import random
import warnings

import numpy as np
import pandas as pd
import pytest

import fastembed_rf as fe
from tests.support import compute_rmse


def fit_regressor(X, y, **options):
    model = fe.EmbeddingForestRegressor(n_estimators=8, epochs=4, random_state=0, **options)
    return model.fit(X, y).predict


def fit_classifier(X, y, **options):
    if y.nunique() != 2:  # Binarise at the median, but keep NaN and infinity.
        is_finite = np.isfinite(y.to_numpy())
        labels = y.to_numpy() > np.median(y[is_finite])
        y = pd.Series(np.where(is_finite, labels, y), name=y.name)
    model = fe.EmbeddingForestClassifier(n_estimators=8, epochs=4, random_state=0, **options)
    return model.fit(X, y).predict_proba


def fit_learner(X, y, **options):
    options = {"epochs": 2, "layers": [8], "splits": (range(len(X)), []), **options}
    learn = fe.train_embeddings(X, y, random_state=0, verbose=False, **options)

    def predict_rows(new_rows):
        with learn.no_bar():
            return learn.get_preds(dl=learn.dls.test_dl(new_rows))[0].numpy()[:, 0]

    return predict_rows


def fit_encoder(X, y, cat_names=()):
    numeric_vars = ["x"] if "x" in X and "x" not in cat_names else []
    model = fe.EmbeddingEncoder("regression", numeric_vars, epochs=2, random_state=0).fit(X, y)
    return lambda new_rows: model.transform(new_rows).to_numpy()


def fit_embedder(X, y, **options):
    learn = fe.train_embeddings(
        X, y, epochs=2, layers=[8], random_state=0, verbose=False, **options
    )
    return lambda new_rows: fe.embed_features(learn, new_rows).filter(regex=r"_\d+$").to_numpy()


MODELS = [fit_regressor, fit_classifier, fit_learner]
for_each_model = pytest.mark.parametrize("fit", MODELS)
for_each_entry_point = pytest.mark.parametrize("fit", [*MODELS, fit_encoder, fit_embedder])
SELECTORS = [fe.drop_unimportant, fe.drop_redundant, fe.drop_out_of_domain]


def make_table(categories=("a", "b", "c"), row_count=90):
    rng = np.random.default_rng(0)
    codes = np.arange(row_count) % len(categories)
    x = rng.random(row_count)
    X = pd.DataFrame({"g": [categories[code] for code in codes], "x": x})
    return X, pd.Series(codes + x + 0.1 * rng.random(row_count), name="y")


def make_rows(categories):
    return pd.DataFrame({"g": categories, "x": 0.5})


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


@for_each_entry_point
def test_categories_are_matched_by_value_not_by_code(fit):
    predict = fit(*make_table())
    for repeat_count in (1, 40):  # Up to 32 rows use a separate code path.
        expected = predict(make_rows(["b", "c"] * repeat_count))
        for order in (["b", "c"], ["c", "z", "b", "a"]):
            assert_close(
                predict(make_rows(pd.Categorical(["b", "c"] * repeat_count, order))), expected
            )


@for_each_entry_point
def test_unicode_normal_representations_are_one_category(fit):
    predict = fit(*make_table(("Z\u00fcrich", "Bern")))
    assert_close(
        predict(make_rows(["Zu\u0308rich"] * 40)), predict(make_rows(["Z\u00fcrich"] * 40))
    )


@for_each_entry_point
def test_id_is_one_category_in_every_type(fit):
    predict = fit(*make_table((2, 7)), cat_names=["g"])
    for repeat_count in (1, 40):
        expected = predict(make_rows([2, 7] * repeat_count))
        assert not np.allclose(expected[0], expected[1])
        for ids in ([2.0, 7.0], ["2", "7"], ["2.0", 7]):
            assert_close(predict(make_rows(ids * repeat_count)), expected)
        assert_close(predict(make_rows(pd.array([2, 7] * repeat_count, "Int64"))), expected)


@for_each_entry_point
@pytest.mark.parametrize("categories", [("007", "7"), (16777216, 16777217, None)])
def test_similar_categories_stay_distinct(fit, categories):
    X, y = make_table(categories)
    first, second = fit(X, y, cat_names=["g"])(X[:2].assign(x=0.5))
    assert not np.allclose(first, second)


@for_each_entry_point
@pytest.mark.parametrize("categories", [("a", "b"), ("a", "b", None)])
def test_all_missing_values_are_equivalent_and_rows_are_independent(fit, categories):
    X, y = make_table(categories)
    predict = fit(X, y)
    expected = predict(pd.concat([make_rows([None]), X]))[:1]
    for missing_value in (None, np.nan, pd.NA, pd.NaT):
        assert_close(predict(make_rows([missing_value])), expected)
    assert np.isfinite(expected).all()


@for_each_entry_point
def test_unseen_and_unused_categories_share_the_unknown_embedding(fit):
    X, y = make_table()
    predict = fit(X.assign(g=pd.Categorical(X["g"], ["a", "declared", "b", "c"])), y)
    result = predict(make_rows(["declared", "new", "other"]))
    assert np.isfinite(result).all()
    assert_close(result[1:], result[:2])


@for_each_entry_point
def test_mostly_unseen_categories_give_one_warning(fit):
    predict = fit(*make_table())
    with pytest.warns(UserWarning, match=r"'g' \(80% of rows\)") as caught:
        assert len(predict(make_rows(["new"] * 8 + ["a"] * 2))) == 10
    assert len(caught) == 1


@for_each_model
@pytest.mark.filterwarnings("ignore:Every value is missing", "ignore:Most values lie far")
def test_missing_values_and_outliers_give_bounded_predictions(fit):
    X, y = make_table()
    X = X.assign(constant=0.5, empty=np.nan, outlier=np.r_[1e30, np.linspace(0, 1, 89)])
    predict = fit(X, y)
    baseline = predict(X)
    assert_close(predict(X.assign(constant=1.5, empty=3.0)), baseline)
    for modified_rows in (
        X.assign(x=np.nan),
        X.assign(x=pd.NA),
        X.assign(x=1e300),
        X.assign(outlier=-1e12),
    ):
        assert (np.abs(predict(modified_rows) - baseline.mean(0)) < 3 * np.ptp(y)).all()


@pytest.mark.parametrize("fit", [*MODELS, fit_encoder, *SELECTORS, fe.rf])
def test_infinity_and_invalid_targets_are_named_and_counted(fit):
    X, y = make_table((1, 2, 3))
    with pytest.raises(ValueError, match="'x' is infinite in 2 rows"):
        fit(X.assign(x=np.r_[np.inf, -np.inf, X["x"][2:]]), y)
    for invalid_value, description in ((np.nan, r"missing \(NaN\)"), (np.inf, "infinite")):
        with pytest.raises(ValueError, match=f"'y' is {description} in 3 rows"):
            fit(X, y.mask(y.index < 3, invalid_value))


@pytest.mark.parametrize("fit", [*MODELS, fit_embedder])
def test_infinity_is_rejected_at_prediction_too(fit):
    X, y = make_table()
    with pytest.raises(ValueError, match="'x' is infinite in 1 row"):
        fit(X, y)(X[:1].assign(x=np.inf))


def test_log_target_rejects_zero():
    X, y = make_table()
    with pytest.raises(ValueError, match="'y' is zero or negative in 2 rows"):
        fit_regressor(X, y.mask(y.index < 2, 0), log_target=True)


@pytest.mark.parametrize(("row_count", "batch_size"), [(3, None), (6, 1024), (65, 64)])
def test_few_rows_still_train(row_count, batch_size):
    X, y = make_table(row_count=row_count)
    model = fe.EmbeddingForestRegressor(blend=1, batch_size=batch_size, random_state=0).fit(X, y)
    assert compute_rmse(model.predict(X), y) < 0.7 * y.std()
    early_predictions = fit_learner(X, y, batch_size=batch_size, epochs=1)(X)
    late_predictions = fit_learner(X, y, batch_size=batch_size, epochs=30)(X)
    assert compute_rmse(late_predictions, y) < compute_rmse(early_predictions, y)


def test_class_with_one_row_is_kept():
    X, _ = make_table()
    y = pd.Series(["only", *X["g"][1:].str.upper()])
    model = fe.EmbeddingForestClassifier(random_state=0).fit(X, y)
    assert model.classes_.tolist() == ["A", "B", "C", "only"]
    assert (model.predict(X[1:]) == y[1:]).all()
    assert fe.train_embeddings(X, y, epochs=1, verbose=False).dls.c == 4


@for_each_model
@pytest.mark.parametrize("columns", [["g"], ["x"], ["id"], ["id", "g", "x"]])
def test_single_column_type_or_unique_categories_give_finite_predictions(fit, columns):
    X, y = make_table(row_count=300)
    X = X.assign(id=[f"row {index}" for index in range(300)])[columns]
    assert np.isfinite(fit(X, y)(X)).all()


@pytest.mark.parametrize("fit", [fit_regressor, fit_learner])
@pytest.mark.parametrize("scale", [2.0**30, 2.0**-30])
def test_predictions_scale_with_the_target(fit, scale):
    X, y = make_table(row_count=300)
    np.testing.assert_allclose(fit(X, y * scale)(X) / scale, fit(X, y)(X), atol=0.01)


def test_large_offset_in_the_target_or_a_column_loses_no_precision():
    X, y = make_table(row_count=300)
    shifted = X.assign(x=X["x"] + 1e9)
    assert compute_rmse(fit_regressor(shifted, y + 1e9)(shifted) - 1e9, y) < 0.2


def test_y_range_that_excludes_targets_is_rejected():
    with pytest.raises(ValueError, match="excludes training targets"):
        fit_learner(*make_table(), y_range=(8, 12))


@for_each_entry_point
def test_rows_pair_by_position(fit):
    X, y = make_table()
    index = np.random.default_rng(0).integers(100, 120, len(X))
    assert_close(fit(X.set_axis(index), y.set_axis(index[::-1]))(X.set_axis(index)), fit(X, y)(X))


def test_array_pairs_with_an_indexed_series():
    X = np.array([[0.0], [1.0], [2.0]])
    y = pd.Series([5.0, 1.0, 9.0], [101, 105, 42])
    for fit in (fit_regressor, fit_learner):
        assert_close(fit(X, y)(X), fit(X, y.to_numpy())(X))


@for_each_entry_point
def test_columns_are_matched_by_name(fit):
    X, y = make_table()
    predict = fit(X, y)
    assert_close(predict(X[["x", "g"]].assign(extra="?")), predict(X))
    with pytest.raises(ValueError, match="no column 'g'"):
        predict(X[["x"]])
    for call in (predict, lambda frame: fit(frame, y)):
        with pytest.raises(ValueError, match="Duplicate column names: 'x'"):
            call(X[["g", "x", "x"]])


@for_each_entry_point
def test_column_names_may_collide_with_attributes_and_derived_names(fit):
    X, y = make_table()
    for name in ("c", "loss_func", 0, "0", "size", "items", "name", "device"):
        X[name] = X["g"]
    X["size_0"] = X["x"].round(1)
    assert np.isfinite(fit(X, y.rename("target"))(X)).all()


def make_dated_table(row_count=120):
    days = pd.Series(pd.date_range("2023-12-20", periods=row_count))
    return pd.DataFrame({"day": days}), pd.Series(days.dt.day + days.dt.day_of_week, name="y")


@for_each_model
def test_dates_are_equal_in_every_representation(fit):
    X, y = make_dated_table()
    predict = fit(X.assign(day=X["day"].dt.strftime("%d/%m/%Y")), y)
    days = X["day"].mask(X.index == 1)
    representations = [days.dt.date, days.dt.tz_localize("Asia/Tokyo")]
    representations += [days.dt.as_unit(unit) for unit in ("s", "ms", "us", "ns")]
    representations += map(days.dt.strftime, ("%Y-%m-%d", "%d/%m/%Y", "%d.%m.%y", "%b %d, %Y"))
    expected = predict(X.assign(day=days))
    for values in representations:
        assert_close(predict(X.assign(day=values)), expected)
        for row in (1, 13):  # A missing date, and 02/01/2024, which needs the fitted order.
            assert_close(predict(X.assign(day=values)[row : row + 1]), expected[row : row + 1])


@for_each_model
def test_ambiguous_dates_require_the_dayfirst_parameter(fit):
    X, y = make_table()
    X["day"] = ["01/02/2024", "03/04/2024"] * 45
    with pytest.raises(ValueError, match="'day'.*dayfirst=True"):
        fit(X, y)
    predict = fit(X, y, dayfirst=True)
    assert_close(predict(X[:1]), predict(X[:1].assign(day=dt.date(2024, 2, 1))))
    with pytest.raises(ValueError, match="'day' should hold dates .DMY.*12/31/2024"):
        predict(X[:1].assign(day="12/31/2024"))


def test_local_hour_is_a_feature_when_it_varies():
    times = pd.Series(pd.date_range("2024-03-01", periods=1500, freq="h", tz="America/New_York"))
    X = pd.DataFrame({"at": times})
    y = (times.dt.hour >= 12).astype(float)
    model = fe.EmbeddingForestRegressor(random_state=0).fit(X[:1200], y[:1200])
    assert compute_rmse(model.predict(X[1200:]), y[1200:]) < 0.1
    assert_close(model.predict(X.astype(str)), model.predict(X))


def test_ordered_category_keeps_its_order():
    X, y = make_table(("Mini", "Small", "Large"))
    X["g"] = pd.Categorical(X["g"], ["Mini", "Small", "Large"], ordered=True)
    model = fe.EmbeddingForestRegressor(epochs=1, n_estimators=2).fit(X, y)
    assert fe.explain.forest_inputs(model, X[:3])["g: order"].tolist() == [1, 2, 3]
    learn = fe.train_embeddings(X, y, epochs=1, verbose=False)
    assert list(learn.dls.classes["g"]) == ["#na#", "Mini", "Small", "Large"]


@pytest.mark.parametrize("fit", [*MODELS, fit_encoder, *SELECTORS, fe.rf])
def test_copy_of_the_target_is_rejected(fit):
    X, y = make_table((1, 2))
    y = (y > 1).astype(int)
    with pytest.raises(ValueError, match="'answer' is the target"):
        fit(X.assign(answer=y.astype(float)), y)


@pytest.mark.parametrize("fit", [*MODELS, fit_encoder, fit_embedder, *SELECTORS])
def test_call_changes_no_argument_and_no_global_state(fit):
    import torch

    X, y = make_table(row_count=200)
    X.loc[3, "x"] = np.nan
    options = {} if fit in SELECTORS else {"cat_names": ["g"]}

    def capture_state():
        state = {
            "options": copy.deepcopy(options),
            "thread_count": torch.get_num_threads(),
            "warning_filters": list(warnings.filters),
        }
        if fit is not fit_learner:  # fastai's own test_dl draws a seed for each loader.
            state["python_rng"] = random.getstate()
            state["numpy_rng"] = np.random.get_state()[1].tolist()
            state["torch_rng"] = torch.get_rng_state().tolist()
        return state

    fit(X.copy(), y.copy(), **copy.deepcopy(options))  # Imports may add warning filters.
    expected_state = capture_state()
    expected_X = X.copy()
    expected_y = y.copy()
    result = fit(X, y, **options)
    if callable(result):
        result(X)
    assert capture_state() == expected_state
    assert X.equals(expected_X)
    assert y.equals(expected_y)
