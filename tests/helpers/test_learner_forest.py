"""`fit_forest`, on synthetic data."""

import copy
import shutil

import numpy as np
import pandas as pd
import pytest

import fastembed_rf as fe
from fastembed_rf.ensemble.pretrained_inputs import MIN_EMBEDDED_ROW_COUNT
from tests.helpers.learners import (
    CAT_NAMES,
    PROCS,
    TRAINING_ROW_COUNT,
    build_learner,
    build_tabular_pandas,
    export_and_load,
    label_classes,
    make_table,
    predict_validation_rows,
    train_learner,
)
from tests.support import compute_rmse, run_python

# isort: split
from fastai.data.block import CategoryBlock
from fastai.losses import BCEWithLogitsLossFlat
from fastai.tabular.core import TabularProc
from fastai.tabular.model import TabularModel
from torch import nn

pytestmark = pytest.mark.filterwarnings(
    "ignore:The given NumPy array is not writable", "ignore:load_learner"
)

FRAME = make_table()
VALIDATION = FRAME[TRAINING_ROW_COUNT:]
NO_PRUNING = {"drop_unimportant": False, "drop_redundant": False, "drop_out_of_domain": False}


def fit_forest(learn, *data, **options):
    return fe.fit_forest(learn, *data, **{"n_estimators": 20, "random_state": 0, **options})


@pytest.fixture(scope="module")
def to():
    return build_tabular_pandas(FRAME)


@pytest.fixture(scope="module")
def learn(to):
    return train_learner(build_learner(to, y_range=(-3, 15)))


@pytest.fixture(scope="module")
def model(learn):
    return fit_forest(learn)


@pytest.fixture(scope="module")
def blended(learn):
    return fit_forest(learn, blend=True)


def test_forest_predicts_raw_rows_and_scores_the_validation_rows(model, blended, learn):
    assert compute_rmse(model.predict(VALIDATION), VALIDATION["y"]) < 0.5 * FRAME["y"].std()
    for estimator in (model, blended):
        expected = estimator.score(VALIDATION, VALIDATION["y"])
        assert estimator.validation_score_ == pytest.approx(expected, abs=1e-4)
    assert (model.blend_, blended.blend_) == (0, 0.5)
    assert blended.members_["validation_loss"].between(0, 0.3).all()
    expected = (model.predict(VALIDATION) + predict_validation_rows(learn)[:, 0]) / 2
    np.testing.assert_allclose(blended.predict(VALIDATION), expected, atol=1e-4)


def test_embeddings_are_those_of_the_learner(model, learn, to):
    matrix = learn.model.embeds[0].weight.detach().numpy()
    embeddings = model.embeddings_["shop"]
    np.testing.assert_array_equal(embeddings, matrix[1:])
    assert embeddings.index.tolist() == list(to.classes["shop"])[1:]


def test_pruned_columns_are_listed_and_not_required(model):
    steps = dict(zip(model.pruned_["column"], model.pruned_["step"]))
    assert steps["constant"] == "unimportant"
    (redundant,) = {"price", "price_copy"} & steps.keys()
    assert steps[redundant] == "redundant"
    reduced = VALIDATION.drop(columns=["constant", redundant])
    np.testing.assert_array_equal(model.predict(reduced), model.predict(VALIDATION))


def test_each_step_can_be_switched_off(learn):
    unpruned = fit_forest(learn, **NO_PRUNING)
    assert unpruned.pruned_.empty
    assert "shop_0" in unpruned.forest_.feature_names_in_
    assert "shop" in fit_forest(learn, embed=False).forest_.feature_names_in_
    assert set(fit_forest(learn, drop_unimportant=False).pruned_["step"]) == {"redundant"}
    assert "redundant" not in set(fit_forest(learn, drop_redundant=False).pruned_["step"])


def test_drift_is_pruned_by_time_and_a_sorted_category_is_kept():
    frame = FRAME.assign(constant=np.arange(len(FRAME)))
    frame.loc[900:1050, "y"] += 3 * np.random.default_rng(0).normal(size=151).cumsum() / 10
    options = {"drop_unimportant": False, "drop_redundant": False}
    model = fit_forest(build_learner(build_tabular_pandas(frame)), time_col="constant", **options)
    assert model.model_.selection_report.drift["constant"] == 1
    sorted_frame = pd.concat([FRAME[:TRAINING_ROW_COUNT].sort_values("shop"), VALIDATION])
    learn = train_learner(build_learner(build_tabular_pandas(sorted_frame)))
    assert "shop" not in set(fit_forest(learn).pruned_["column"])


def test_validation_rows_do_not_affect_the_model(learn, blended):
    changed = FRAME.copy()
    changed.loc[TRAINING_ROW_COUNT:, ["y", "price"]] *= -5
    other = fit_forest(learn, build_tabular_pandas(changed), blend=True)
    pd.testing.assert_frame_equal(other.predict_interval(FRAME), blended.predict_interval(FRAME))
    assert other.validation_score_ < 0 < blended.validation_score_


def test_intervals_cover_the_validation_rows(model):
    lower, upper = model.predict_interval(VALIDATION).to_numpy().T
    assert 0.84 < VALIDATION["y"].between(lower, upper).mean() < 0.96


@pytest.mark.parametrize(
    "config",
    [
        {"use_bn": False, "bn_cont": False, "act_cls": nn.LeakyReLU(0.2), "embed_p": 0.1},
        {"lin_first": False, "bn_final": True, "act_cls": nn.Mish(), "ps": 0.2},
        *({"act_cls": name()} for name in (nn.GELU, nn.SiLU, nn.ELU, nn.Tanh)),
    ],
)
def test_network_is_reproduced_for_each_configuration(to, config):
    learn = train_learner(build_learner(to, config=config), 1)
    model = fit_forest(learn, blend=1.0, n_estimators=2, **NO_PRUNING)
    expected = predict_validation_rows(learn)[:, 0]
    np.testing.assert_allclose(model.predict(VALIDATION), expected, atol=1e-4)


@pytest.mark.parametrize("labels", [("yes", "no"), ("low", "middle", "high")])
def test_classes_keep_their_labels_and_probabilities(labels):
    frame = label_classes(FRAME, labels)
    learn = train_learner(build_learner(build_tabular_pandas(frame)))
    model = fit_forest(learn, blend=1.0)
    assert model.classes_.tolist() == sorted(labels)
    probabilities = model.predict_proba(VALIDATION)
    np.testing.assert_allclose(probabilities, predict_validation_rows(learn), atol=1e-4)
    assert fit_forest(learn).validation_score_ > 0.7
    terms = fe.explain.contributions(model, VALIDATION, labels[0])
    assert terms["price"].add(terms["price_copy"]).corr(VALIDATION["price"]) < -0.6


def test_integer_classes_with_one_output_are_a_classification():
    frame = FRAME.assign(y=np.where(FRAME["y"] > 6, 7, 3))
    to = build_tabular_pandas(frame, y_block=CategoryBlock())
    learn = train_learner(build_learner(to, n_out=1, loss_func=BCEWithLogitsLossFlat()))
    model = fit_forest(learn, blend=1.0)
    assert model.classes_.tolist() == [3, 7]
    expected = predict_validation_rows(learn).ravel()
    np.testing.assert_allclose(model.predict_proba(VALIDATION)[:, 1], expected, atol=1e-4)


def test_own_learner_on_a_raw_frame_is_reproduced_with_its_dates(tmp_path):
    dates = pd.date_range("2020-01-01", periods=len(FRAME)).strftime("%Y-%m-%d")
    frame = FRAME.assign(date=dates)
    splits = (range(TRAINING_ROW_COUNT), range(TRAINING_ROW_COUNT, len(frame)))
    learn = fe.train_embeddings(frame, "y", splits=splits, layers=[16], random_state=0)
    model = fit_forest(learn, blend=1.0, time_col="date")
    y_pred = model.predict(frame[TRAINING_ROW_COUNT:])
    np.testing.assert_allclose(y_pred, predict_validation_rows(learn)[:, 0], atol=1e-4)
    loaded = export_and_load(learn, tmp_path)
    assert b"2020-03-17" not in (tmp_path / "learner.pkl").read_bytes()
    np.testing.assert_array_equal(
        fit_forest(loaded, frame[:TRAINING_ROW_COUNT]).predict(frame),
        fit_forest(learn).predict(frame),
    )


def test_exported_learner_gives_the_same_model_from_its_rows(learn, to, blended, tmp_path):
    loaded = export_and_load(learn, tmp_path)
    with pytest.raises(ValueError, match=r"no rows.*fit_forest\(learn, data\)"):
        fit_forest(loaded)
    for data in (to, learn.dls):
        y_pred = fit_forest(loaded, data, blend=True).predict(FRAME)
        np.testing.assert_array_equal(y_pred, blended.predict(FRAME))
    from_frame = fit_forest(loaded, FRAME[:TRAINING_ROW_COUNT], blend=True)
    assert compute_rmse(from_frame.predict(VALIDATION), blended.predict(VALIDATION)) < 0.15
    assert np.isnan(from_frame.validation_score_)


def test_saved_blend_predicts_without_torch(blended, tmp_path):
    blended.save(tmp_path / "model.ferf")
    VALIDATION.to_parquet(tmp_path / "rows.parquet")
    code = f"""
import sys, pandas as pd, fastembed_rf as fe
model = fe.load({str(tmp_path / "model.ferf")!r})
print(model.predict(pd.read_parquet({str(tmp_path / "rows.parquet")!r})).sum())
print(model.validation_score_, "torch" in sys.modules)
"""
    total, score, has_torch = run_python(code).split()
    assert float(total) == pytest.approx(blended.predict(VALIDATION).sum())
    assert (float(score), has_torch) == (blended.validation_score_, "False")


def test_explanations_accept_the_blend(blended, to):
    y = VALIDATION["y"]
    terms = fe.explain.contributions(blended, VALIDATION)
    np.testing.assert_allclose(terms.sum(axis=1), blended.predict(VALIDATION))
    assert terms["rate"].corr(VALIDATION["rate"]) > 0.9
    assert fe.explain.importance(blended, to.valid, y).index[0] in ("shop", "price", "price_copy")
    assert len(fe.explain.neighbours(blended, "shop", "s1", 3)) == 3
    assert not fe.explain.novelty(blended, FRAME[:TRAINING_ROW_COUNT]).any(axis=None)
    assert (
        "its learner alone" in fe.explain.compare(blended, VALIDATION, y, FRAME, FRAME["y"]).index
    )
    html = fe.explain.report(blended, VALIDATION, y).html
    assert "The fastai network" in html
    if shutil.which("dot"):
        assert "<svg" in fe.explain.draw_tree(blended, VALIDATION, y).svg


def test_noise_id_of_two_rows_costs_under_three_percent():
    frame = make_table(4000).assign(id=np.random.default_rng(1).integers(600, size=4000))
    frame.loc[: TRAINING_ROW_COUNT - 1, "id"] = np.arange(TRAINING_ROW_COUNT) // 2
    validation = frame[TRAINING_ROW_COUNT:]
    errors = []
    for cat_names in (CAT_NAMES, [*CAT_NAMES, "id"]):
        learn = train_learner(build_learner(build_tabular_pandas(frame, cat_names=cat_names)), 6)
        model = fit_forest(learn, n_estimators=60)
        errors.append(compute_rmse(model.predict(validation), validation["y"]))
    assert errors[1] < 1.03 * errors[0]


@pytest.mark.parametrize("row_count", [MIN_EMBEDDED_ROW_COUNT - 1, MIN_EMBEDDED_ROW_COUNT])
def test_only_a_frequent_category_keeps_its_embedding(row_count):
    frame = FRAME.copy()
    frame.loc[: row_count - 1, "shop"] = "rare"
    model = fit_forest(build_learner(build_tabular_pandas(frame)), n_estimators=2, **NO_PRUNING)
    inputs = fe.explain.forest_inputs(model, frame[:2].assign(shop=["rare", "unseen"]))
    assert (inputs["shop_0"].nunique() == 2) == (row_count == MIN_EMBEDDED_ROW_COUNT)


class AddTax(TabularProc):
    def encodes(self, to):
        to["price"] = to["price"] * 1.2


class DoubledModel(TabularModel):
    def forward(self, x_cat, x_cont=None):
        return 2 * super().forward(x_cat, x_cont)


def test_custom_parts_are_named_in_errors(to, learn):
    with pytest.raises(ValueError, match="proc 'AddTax'"):
        fit_forest(build_learner(build_tabular_pandas(FRAME, [*PROCS, AddTax])))
    with pytest.raises(ValueError, match="module Softsign.*blend=0"):
        fit_forest(build_learner(to, config={"act_cls": nn.Softsign()}), blend=True)
    custom = build_learner(to)
    custom.model = copy.deepcopy(learn.model)
    custom.model.__class__ = DoubledModel
    with pytest.raises(ValueError, match="model DoubledModel"):
        fit_forest(custom, blend=True)
    assert fit_forest(custom).validation_score_ > 0.7
    custom.model = nn.Linear(1, 1)
    with pytest.raises(ValueError, match="model Linear needs an attribute `embeds`"):
        fit_forest(custom)
    with pytest.raises(TypeError, match="not a TabularPandas"):
        fit_forest(to)
