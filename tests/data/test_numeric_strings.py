"""Different strings that parse to the same number are different categories. Data is synthetic."""

import numpy as np
import pandas as pd
import pytest

import fastembed_rf as fe
from fastembed_rf.cli import main
from fastembed_rf.cli.arguments import build_parser
from fastembed_rf.cli.training_table import read_training_table
from fastembed_rf.features.column_types import fit_schema
from tests.support import compute_rmse

COLLIDING_PAIRS = [
    ("3.1", "3.10"),
    ("250.1", "250.10"),
    ("1e3", "1000"),
    ("+5", "5"),
    ("1,000", "1000"),
    ("2", "2.0"),
    ("5%", "0.05"),
    ("$5", "€5"),
    ("0", "-0"),
    (3.1, "3.10"),
]
CODES = ["3.1", "3.10", "2", "2.0", "1e3", "1000"]
TARGETS = [100, 200, 300, 400, 500, 600]


def make_table(row_count=300):
    rng = np.random.default_rng(0)
    indices = np.arange(row_count) % len(CODES)
    X = pd.DataFrame({"code": np.take(CODES, indices), "x": rng.random(row_count)})
    return X, np.take(TARGETS, indices) + rng.normal(size=row_count)


@pytest.mark.parametrize("pair", COLLIDING_PAIRS)
@pytest.mark.parametrize("other_values", [[], ["7", "8", None], [*"123456789", "V10", "V10"]])
@pytest.mark.parametrize("integers_as_categories", [True, False])
@pytest.mark.filterwarnings("ignore:Column 'code' is mostly numbers")
def test_colliding_strings_get_distinct_codes(pair, other_values, integers_as_categories):
    X = pd.DataFrame({"code": [*pair, *other_values] * 20})
    schema = fit_schema(X, decimal=".", integers_as_categories=integers_as_categories)
    codes = schema.transform_frame(X)["code"]
    assert len(set(codes)) == X["code"].nunique(dropna=False)
    assert [schema.transform_frame({"code": value})["code"][0] for value in pair] == codes[
        :2
    ].tolist()


def test_only_a_collision_adds_a_category():
    def get_kind(values, **options):
        return fit_schema(pd.DataFrame({"x": values * 9}), **options).describe_column_kinds()["x"]

    assert get_kind(["3.1", "3.10", "3.2"]) == "number and category"
    assert get_kind(["3.1", " 3.1", 3.1, "3.20", "NA", "?"]) == "number"
    assert get_kind(["3.1", "3.10", "3.2"], cont_names=["x"]) == "number"


@pytest.mark.parametrize("repeat_count", [1, 40])
def test_whitespace_and_missing_markers_do_not_split_a_category(repeat_count):
    schema = fit_schema(pd.DataFrame({"x": ["2", " 2", "2.0", "3.5", "NA", None]}))
    assert schema.vocabularies["x"].categories == ["2", "2.0", "3.5", None]
    X = pd.DataFrame({"x": ["2 ", "2.0 ", 3.5, "?", np.nan, "2.00"] * repeat_count})
    assert schema.transform_frame(X)["x"][:5].tolist() == [1, 2, 3, 4, 4]
    assert schema.transform_frame(X)["x (number)"][5] == 2


def test_codes_are_in_numeric_order():
    schema = fit_schema(pd.DataFrame({"x": ["10.5", "9.50", "-1", "9.5"]}))
    assert schema.vocabularies["x"].categories == ["-1", "9.5", "9.50", "10.5"]


def test_regressor_predicts_each_strings_target_before_and_after_saving(tmp_path):
    X, y = make_table()
    model = fe.EmbeddingForestRegressor(random_state=0).fit(X, y)
    model.save(tmp_path / "model.ferf")
    for estimator in (model, fe.load(tmp_path / "model.ferf")):
        np.testing.assert_allclose(estimator.predict(X)[:6], TARGETS, atol=15)
        single_rows = [estimator.predict({"code": code, "x": 0.5})[0] for code in CODES]
        np.testing.assert_allclose(single_rows, TARGETS, atol=15)


def test_feature_selection_keeps_a_rare_collision_among_many_numbers():
    rng = np.random.default_rng(0)
    codes = [*(f"{200 + index}.1" for index in range(400)), "210.10"]
    targets = np.r_[np.arange(400) / 4, 200]
    targets[10] = 100
    indices = rng.integers(0, len(codes), 3000)
    X = pd.DataFrame({"code": np.take(codes, indices), "x": rng.random(3000)})
    model = fe.EmbeddingForestRegressor(random_state=0)
    model.fit(X, targets[indices] + 5 * rng.normal(size=3000))
    assert "code" not in model.pruned_["column"].tolist()
    predictions = model.predict(pd.DataFrame({"code": ["210.1", "210.10"], "x": 0.5}))
    np.testing.assert_allclose(predictions, [100, 200], atol=25)


def test_classifier_and_encoder_distinguish_the_strings():
    X, y = make_table()
    classifier = fe.EmbeddingForestClassifier(random_state=0).fit(X, X["code"] + " class")
    assert classifier.predict(X[:6]).tolist() == [f"{code} class" for code in CODES]
    encoder = fe.EmbeddingEncoder("regression", ["x"], epochs=2, random_state=0).fit(X, y)
    assert len(encoder.transform(X[:6].assign(x=0.5)).drop_duplicates()) == 6


def test_learner_distinguishes_the_strings():
    X, y = make_table()
    learn = fe.train_embeddings(X, y, epochs=1, layers=[8], random_state=0, verbose=False)
    assert len(fe.embed_features(learn, X[:6].assign(x=0.5)).drop_duplicates()) == 6


def test_amounts_with_inconsistent_zeros_predict_unseen_amounts():
    rng = np.random.default_rng(0)
    amounts = rng.integers(0, 500, 1000) / 10
    values = [f"{amount:.{digits}f}" for amount, digits in zip(amounts, rng.integers(1, 3, 1000))]
    y = amounts + rng.normal(size=1000)
    model = fe.EmbeddingForestRegressor(random_state=0).fit(pd.DataFrame({"amount": values}), y)
    unseen = pd.DataFrame({"amount": np.arange(2, 48) + 0.03})
    for X in (unseen, unseen.astype(str)):
        assert compute_rmse(model.predict(X), unseen["amount"]) < 0.6


def test_command_line_predicts_each_strings_target(tmp_path):
    X, y = make_table()
    data_path = str(tmp_path / "data.csv")
    model_path = str(tmp_path / "m.ferf")
    output_path = str(tmp_path / "out.csv")
    X.assign(y=y).to_csv(data_path, index=False)
    assert main(["fit", data_path, "--target", "y", "--out", model_path]) == 0
    assert main(["predict", model_path, data_path, "--out", output_path]) == 0
    np.testing.assert_allclose(pd.read_csv(output_path)["prediction"][:6], TARGETS, atol=15)


def test_command_line_does_not_merge_target_classes(tmp_path, capsys):
    X, y = make_table()
    data_path = str(tmp_path / "data.csv")
    model_path = str(tmp_path / "m.ferf")
    X.assign(y=y).to_csv(data_path, index=False)
    command = ["fit", data_path, "--target", "code", "--out", model_path]
    assert main(command) != 0
    assert "'3.1', '3.10'" in capsys.readouterr().err
    assert main([*command, "--task", "classification"]) == 0
    assert sorted(fe.load(model_path).classes_) == sorted(CODES)


def test_command_line_reads_a_target_with_many_values_as_amounts(tmp_path):
    def read_target(distinct_count, *flags):
        values = ["0.50", *(f"{index}.5" for index in range(distinct_count - 1))]
        path = tmp_path / "data.csv"
        pd.DataFrame({"x": "a", "y": values}).to_csv(path, index=False)
        args = build_parser().parse_args(["fit", str(path), "--target=y", "--out=m", *flags])
        return read_training_table(args).y.tolist()

    max_class_count = 20
    assert read_target(max_class_count + 1)[:3] == [0.5, 0.5, 1.5]
    assert read_target(max_class_count, "--task=regression")[:3] == [0.5, 0.5, 1.5]
    with pytest.raises(ValueError, match="--task"):
        read_target(max_class_count)


def test_helpers_keep_the_number_of_a_column_with_a_collision():
    X, y = make_table()
    learn = fe.train_embeddings(X, y, epochs=1, layers=[8], random_state=0, verbose=False)
    new_rows = pd.DataFrame({"code": ["3.1", "3.10", "7.25"], "x": 0.5})
    for frame in (new_rows, fe.prep_xs(learn.dls.train_ds, new_rows)):
        features = fe.embed_features(learn, frame)
        assert features["code"].tolist() == [3.1, 3.1, 7.25]
        assert len(features.drop_duplicates()) == 3
    labels = [label.get_text() for label in fe.cluster_columns(X).get_yticklabels()]
    assert sorted(labels) == ["code", "x"]
