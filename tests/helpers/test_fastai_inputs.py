"""The helpers and estimators with each of fastai's objects, before and after `export`."""

import numpy as np
import pandas as pd
import pytest

import fastembed_rf as fe
from fastembed_rf.data.frames import to_frame
from tests.helpers.learners import (
    CAT_NAMES,
    CONT_NAMES,
    PROCS,
    RATES,
    TRAINING_ROW_COUNT,
    build_learner,
    build_tabular_pandas,
    export_and_load,
    label_classes,
    make_table,
    predict_validation_rows,
    train_learner,
)

# isort: split
from fastai.data.block import CategoryBlock
from fastai.data.transforms import RandomSplitter
from fastai.metrics import RocAucBinary, accuracy
from fastai.tabular.core import Categorify, FillMissing

pytestmark = pytest.mark.filterwarnings(
    "ignore:The given NumPy array is not writable", "ignore:load_learner"
)

FRAME = make_table()
X = FRAME.drop(columns="y")
NEW_ROWS = X[:6].assign(shop=["s1", "new", None, "late", "s2", "s3"], price=[np.nan, *range(5)])
QUICK = {"epochs": 1, "layers": [8], "random_state": 0}


@pytest.fixture(scope="module")
def to():
    return build_tabular_pandas(FRAME)


@pytest.fixture(scope="module")
def learn(to):
    return train_learner(build_learner(to))


@pytest.mark.parametrize("kind", ["stock", "ours on a TabularPandas", "ours on a frame"])
def test_helpers_give_one_result_for_every_object_before_and_after_export(
    kind, to, learn, tmp_path
):
    if kind != "stock":
        data = (FRAME, "y") if kind == "ours on a frame" else (to,)
        learn = fe.train_embeddings(*data, **QUICK)
    loaded = export_and_load(learn, tmp_path)
    expected = fe.prep_xs(learn if kind == "ours on a frame" else to, NEW_ROWS)
    assert not expected[CONT_NAMES].isna().any(axis=None)
    for source in (learn, learn.dls, learn.dls.train_ds, loaded, loaded.dls, loaded.dls.train_ds):
        pd.testing.assert_frame_equal(fe.prep_xs(source, NEW_ROWS), expected)
    embedded = fe.embed_features(learn, expected)
    pd.testing.assert_frame_equal(fe.embed_features(loaded, expected), embedded)


def test_missing_number_without_a_fill_value_is_an_error_after_export(tmp_path):
    learn = build_learner(build_tabular_pandas(FRAME, [Categorify, FillMissing]))
    assert fe.prep_xs(learn, NEW_ROWS)["price"][0] == pytest.approx(10, abs=0.3)
    with pytest.raises(ValueError, match="'price' has missing values"):
        fe.prep_xs(export_and_load(learn, tmp_path), NEW_ROWS)


def test_tabular_pandas_decodes_to_its_raw_rows(to, learn):
    for source in (to, learn, learn.dls):
        decoded = to_frame(source)
        pd.testing.assert_frame_equal(decoded[CONT_NAMES], X[CONT_NAMES], rtol=1e-12)
        assert decoded["size"].isna().equals(X["size"].isna())
        assert decoded["shop"].tolist() == X["shop"].tolist()


def test_float_categories_match_after_the_cast_to_float32(to):
    rows = X[: len(RATES)].assign(rate=RATES)
    for frame in (rows, rows.astype({"rate": np.float32})):
        assert fe.prep_xs(to, frame)["rate"].cat.codes.tolist() == list(range(len(RATES)))


def test_encoded_rows_without_their_indicator_are_rejected(to):
    with pytest.raises(ValueError, match="'hours_na'"):
        fe.prep_xs(to, to.valid.xs.drop(columns="hours_na"))


def test_embed_features_takes_a_tabular_pandas(to, learn):
    expected = fe.embed_features(learn, fe.prep_xs(to, X[TRAINING_ROW_COUNT:]))
    actual = fe.embed_features(learn, to.valid)
    pd.testing.assert_frame_equal(actual, expected, check_like=True)


def test_estimators_fit_on_the_training_split_and_predict_raw_rows(to):
    options = {"preset": "fast", "random_state": 0}
    model = fe.EmbeddingForestRegressor(**options).fit(to)
    assert "late" not in model.embeddings_["shop"].index
    np.testing.assert_allclose(model.predict(to.valid), model.predict(X[TRAINING_ROW_COUNT:]))
    assert fe.m_rmse(model, to.valid) < 0.6
    classes = build_tabular_pandas(label_classes(FRAME))
    classifier = fe.EmbeddingForestClassifier(**options).fit(classes)
    assert classifier.classes_.tolist() == ["high", "low", "middle"]
    assert "constant" not in fe.drop_unimportant(to).kept


def test_rf_takes_each_object(to, learn):
    expected = fe.rf(to.train.xs, to.train.y, random_state=0)
    for source in (to, to.train, learn, learn.dls):
        forest = fe.rf(source, random_state=0)
        assert fe.m_rmse(forest, to.valid) == fe.m_rmse(expected, to.valid.xs, to.valid.y)
    assert fe.rf_feat_importance(forest, to)["cols"].nunique() == len(to.x_names)
    assert fe.get_oob(to, random_state=0) > 0.4


@pytest.mark.parametrize(
    ("labels", "is_classification"),
    [
        (["no", "yes"], True),
        (pd.Categorical([3, 7]), True),
        ([False, True], True),
        ([0, 1], False),
        (["1.5", "2.5"], False),
    ],
)
def test_rf_classifies_labels_and_regresses_numbers(labels, is_classification):
    y = pd.Series(labels).take((X["price"] > 10).to_numpy(int))
    forest = fe.rf(X[["price", "rate"]], y, random_state=0)
    assert hasattr(forest, "classes_") == is_classification
    assert forest.oob_score_ > 0.9
    if is_classification:
        assert forest.classes_.tolist() == list(labels)


def test_splits_are_masks_or_indices():
    is_training = X["price"] > 9
    for splits in ((is_training, ~is_training), [list(np.flatnonzero(is_training)), []]):
        learn = fe.train_embeddings(FRAME, "y", splits=splits, **QUICK)
        assert learn.dls.train_ds.items.index.equals(X.index[is_training])
    learn = fe.train_embeddings(FRAME, "y", splits=RandomSplitter(0.25, 0)(FRAME), **QUICK)
    assert len(learn.dls.valid_ds) == 400
    for splits, message in [
        ((range(10), range(9, 20)), "rows 9 in both"),
        ((is_training[:5], []), "mask of length 1,600"),
        (([0, 1600], []), "from 0 to 1,599"),
    ]:
        with pytest.raises(ValueError, match=message):
            fe.train_embeddings(FRAME, "y", splits=splits, **QUICK)


@pytest.mark.parametrize(
    "options",
    [{"y_block": CategoryBlock}, {"metrics": accuracy}, {"metrics": [RocAucBinary()]}],
)
def test_integer_target_is_classified_for_a_block_or_a_metric(options):
    learn = fe.train_embeddings(X, (FRAME["y"] > 6).astype(int), **QUICK, **options)
    np.testing.assert_allclose(predict_validation_rows(learn).sum(1), 1, atol=1e-5)


def test_accuracy_with_a_regression_tabular_pandas_is_an_error(to):
    with pytest.raises(ValueError, match="y_block=CategoryBlock"):
        fe.train_embeddings(to, metrics=accuracy)


def test_procs_replace_the_built_in_preprocessing():
    names = {"cat_names": CAT_NAMES, "cont_names": CONT_NAMES}
    learn = fe.train_embeddings(FRAME, "y", procs=PROCS, layers=[16], random_state=0, **names)
    assert "hours_na" in learn.dls.cat_names
    assert fe.fit_forest(learn, blend=1.0, n_estimators=2).validation_score_ > 0.8
    with pytest.raises(ValueError, match="'hours'.*add FillMissing"):
        fe.train_embeddings(FRAME, "y", procs=[Categorify], **names)


def test_tabular_pandas_without_fill_missing_still_trains():
    learn = fe.train_embeddings(build_tabular_pandas(FRAME, [Categorify]), **QUICK)
    assert np.isfinite(predict_validation_rows(learn)).all()


def test_embeddings_are_copied_by_category_value(learn):
    other = FRAME[FRAME["shop"] > "s2"].assign(shop=lambda f: f["shop"].replace("s5", "a new one"))
    other = pd.concat([other] * 2, ignore_index=True)
    model = fe.EmbeddingForestRegressor(preset="fast", random_state=0).fit(X, FRAME["y"])
    encoder = fe.EmbeddingEncoder("regression", random_state=0).fit(X[["shop"]], FRAME["y"])
    embedded = fe.embed_features(learn, X[:1].assign(shop="s7")).filter(like="shop_")
    for source, expected in [
        (learn, embedded.iloc[0]),
        (model, model.embeddings_["shop"].loc["s7"]),
        (encoder, encoder.embeddings_["shop"].loc["s7"]),
    ]:
        target = build_learner(build_tabular_pandas(other), emb_szs={"shop": 20})
        summary = fe.copy_embeddings(source, target)
        assert summary.loc["shop", "matched"] == summary.loc["shop", "categories"] - 1
        row = target.model.embeds[0].weight[target.dls.classes["shop"].o2i["s7"]].detach()
        np.testing.assert_allclose(row[: len(expected)], expected)


def test_wider_embedding_is_projected_and_unrelated_columns_are_an_error(learn, to):
    target = build_learner(to, emb_szs={"shop": 2})
    assert fe.copy_embeddings(learn, target).loc["shop", "dimensions"] == 2
    source, copied = (each.model.embeds[0].weight.detach().numpy() for each in (learn, target))
    assert copied.var(0).sum() > np.sort(source.var(0))[-2:].sum()
    encoder = fe.EmbeddingEncoder("regression").fit(pd.DataFrame({"town": X["shop"]}), FRAME["y"])
    with pytest.raises(ValueError, match="embeds 'town'"):
        fe.copy_embeddings(encoder, target)
