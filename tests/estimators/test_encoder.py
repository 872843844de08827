import inspect
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastembed_rf import EmbeddingEncoder
from fastembed_rf.losses.keras import KERAS_LOSSES
from fastembed_rf.networks.options import OPTIMIZERS
from fastembed_rf.storage import mapping
from fastembed_rf.utils.compose import ColumnTransformerWithNames
from tests.support import EXPECTED_FAILED_CHECKS, compute_rmse, make_shop_sales

X, Y = make_shop_sales(600, shop_count=20)
CATEGORIES = X[["shop", "size"]]
IS_HIGH = Y.gt(Y.median())
CROSS_ENTROPY_ALIASES = (
    "binary_crossentropy",
    "categorical_crossentropy",
    "sparse_categorical_crossentropy",
    "kl_divergence",
)


def make_encoder(task="regression", **parameters):
    return EmbeddingEncoder(task, **{"epochs": 3, "random_state": 0, **parameters})


def test_positional_parameters_have_the_documented_order():
    expected = """task numeric_vars dimensions layers_units dropout classif_classes classif_loss
        optimizer epochs batch_size validation_split verbose mapping_path pretrained keep_model"""
    assert list(inspect.signature(EmbeddingEncoder).parameters)[:15] == expected.split()


def test_output_has_the_embedding_names_and_the_input_index():
    frame = X[["shop", "price", "size"]].set_axis(np.arange(600) % 7)
    encoder = make_encoder(numeric_vars=["price"]).fit(X=frame, y=Y.to_frame())
    output = encoder.transform(X=frame)
    shop_names = [f"embedding_shop_{index}" for index in range(11)]
    expected_names = [*shop_names, "embedding_size_0", "embedding_size_1"]
    assert list(output.columns) == expected_names
    assert encoder.get_feature_names() == expected_names
    assert output.index.equals(frame.index)
    expected_vectors = encoder._embeddings_mapping["shop"].loc[X["shop"]]
    np.testing.assert_array_equal(output[shop_names], expected_vectors)


def test_dimensions_set_the_embedding_sizes():
    assert make_encoder(dimensions=[3, 1]).fit_transform(CATEGORIES, Y).shape == (600, 4)


def test_default_embedding_size_is_at_most_50():
    assert make_encoder().fit_transform(np.arange(600)[:, None] % 200, Y).shape == (600, 50)


def test_array_input_gives_array_output_unless_set_output_is_called():
    values = CATEGORIES.to_numpy()
    encoder = make_encoder().fit(values, Y)
    assert isinstance(encoder.transform(values), np.ndarray)
    assert encoder.get_feature_names_out()[0] == "embedding_cat0_0"
    assert encoder.get_feature_names_out(["a", "b"])[-1] == "embedding_b_1"
    assert isinstance(encoder.set_output(transform="pandas").transform(values), pd.DataFrame)


@pytest.mark.parametrize("row_count", [3, 40, 300])
@pytest.mark.parametrize("validation_split", [0, 0.2, 0.7])
def test_inverse_transform_restores_values_and_dtypes(row_count, validation_split, tmp_path):
    indices = np.arange(row_count)
    frame = pd.DataFrame(
        {
            "text": [f"t{index}" if index else None for index in indices],
            "int": (indices % 5).astype("int16"),
            "float": np.where(indices % 3, indices % 7 / 2, np.nan),
            "nullable": pd.array([None, *(2**60 + indices[1:] % 4).tolist()], "Int64"),
            "flag": indices % 2 == 0,
            "size": X["size"].array[indices % 3 + indices // 3].remove_unused_categories(),
            "day": X["day"].array[:row_count],
        },
        index=indices[::-1],
    )
    parameters = {"validation_split": validation_split, "mapping_path": tmp_path / "map.json"}
    trained = make_encoder("classification", **parameters).fit(frame, 4 + indices % 3)
    pretrained = make_encoder(pretrained=True, **parameters).fit(frame)
    vectors = trained.transform(frame)
    for encoder in (trained, pretrained):
        pd.testing.assert_frame_equal(encoder.inverse_transform(vectors), frame)
        pd.testing.assert_frame_equal(
            encoder.inverse_transform(vectors.to_numpy()), frame.reset_index(drop=True)
        )


def test_inverse_transform_returns_the_nearest_category_or_missing_for_unknown():
    ids = pd.DataFrame({"id": np.arange(600) % 4})
    encoder = make_encoder().fit(ids, ids["id"] * 2.0)
    assert encoder.inverse_transform(encoder.transform(ids) + 1e-3).equals(ids)
    vectors = encoder.transform(pd.DataFrame({"id": [9, 1]}))
    assert encoder.inverse_transform(vectors)["id"].tolist() == [pd.NA, 1]


def test_cross_fitting_prevents_target_leakage_through_a_random_id():
    ids = pd.DataFrame({"id": np.arange(1000) // 3})
    y = pd.Series(np.random.default_rng(0).normal(size=1000))

    def compute_max_correlation(cv):
        vectors = make_encoder(dimensions=[4], cv=cv).fit_transform(ids, y)
        return vectors.corrwith(y).abs().max()

    assert compute_max_correlation(cv=5) < 0.15
    assert compute_max_correlation(cv=None) > 0.5


def test_fit_transform_and_fit_learn_the_same_embeddings():
    encoder = make_encoder()
    encoder.fit_transform(CATEGORIES, Y)
    expected = make_encoder().fit(CATEGORIES, Y).transform(CATEGORIES)
    assert encoder.transform(CATEGORIES).equals(expected)


def test_downstream_forest_learns_from_the_embeddings_and_is_picklable():
    X_train, y_train = make_shop_sales(3000, seed=0, shop_count=300)
    X_test, y_test = make_shop_sales(3000, seed=1, shop_count=300)
    columns = ColumnTransformer(
        [("cat", make_encoder(epochs=None), ["shop", "size"]), ("num", "passthrough", ["price"])]
    )
    pipeline = make_pipeline(columns, RandomForestRegressor(20, min_samples_leaf=5, random_state=0))
    unpickled = pickle.loads(pickle.dumps(pipeline.fit(X_train, y_train)))
    assert compute_rmse(unpickled.predict(X_test), y_test) < 0.6 * y_test.std()


@pytest.fixture(scope="module")
def default_class_vectors():
    return make_encoder("classification", epochs=6).fit(CATEGORIES, IS_HIGH).transform(CATEGORIES)


@pytest.mark.parametrize(
    "parameters",
    [
        *({"optimizer": name} for name in OPTIMIZERS if name not in ("adam", "adamw")),
        *({"classif_loss": name} for name in KERAS_LOSSES if name not in CROSS_ENTROPY_ALIASES),
        {"dropout": 0},
        {"layers_units": [9]},
        {"batch_size": 16},
        {"validation_split": 0, "cv": None},
        {"classif_classes": 4, "classif_loss": "sparse_categorical_crossentropy"},
    ],
    ids=str,
)
def test_each_training_parameter_changes_the_embeddings(parameters, default_class_vectors):
    encoder = make_encoder("classification", epochs=6, **parameters).fit(CATEGORIES, IS_HIGH)
    assert not np.allclose(encoder.transform(CATEGORIES), default_class_vectors)
    assert encoder._history["loss"][-1] < encoder._history["loss"][0]


def test_history_model_and_progress_follow_the_parameters(attach_terminal):
    terminal = attach_terminal()
    encoder = make_encoder(keep_model=True, layers_units=[7, 5], verbose=1).fit(CATEGORIES, Y)
    history_lengths = {name: len(losses) for name, losses in encoder._history.items()}
    assert history_lengths == {"loss": 3, "val_loss": 3}
    assert [weights.shape[2] for weights in encoder._model.weights] == [7, 5, 1]
    assert "Training nets" in terminal.getvalue()
    encoder.set_params(keep_model=False, validation_split=0).fit(CATEGORIES, Y)
    assert not hasattr(encoder, "_model")
    assert list(encoder._history) == ["loss"]


def test_training_stops_early_when_the_validation_loss_increases():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(0, 40, (200, 6)))
    encoder = make_encoder(epochs=200, dropout=0).fit(frame, rng.normal(size=200))
    losses = encoder._history["val_loss"]
    assert len(losses) < 200
    assert np.argmin(losses) < len(losses) - 1


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"task": "ranking"}, "task must be"),
        ({"classif_loss": "hinge"}, "for classification"),
        ({"task": "classification", "classif_classes": 2}, "needs classif_loss"),
        ({"task": "classification", "classif_loss": "poisson"}, "classif_loss must be one of"),
        ({"optimizer": "ftrl"}, "optimizer must be one of .* not 'ftrl'"),
        ({"dimensions": [2]}, "one size for each"),
        ({"numeric_vars": ["absent"]}, "no column 'absent'"),
        ({"validation_split": 1}, "validation_split"),
        ({"pretrained": True}, "Set mapping_path"),
    ],
)
def test_parameters_are_validated_in_fit(parameters, message):
    encoder = make_encoder(**parameters)
    with pytest.raises(ValueError, match=message):
        encoder.fit(CATEGORIES, Y)


def test_saved_mapping_applies_to_other_data(tmp_path):
    path = tmp_path / "map.json"
    trained = make_encoder(mapping_path=path).fit(CATEGORIES, Y)
    frame = pd.DataFrame({"size": ["Large", "Large", "Huge"], "shop": ["shop 9", None, "shop 3"]})
    pretrained = make_encoder(mapping_path=str(path), pretrained=True).fit(frame)
    pd.testing.assert_frame_equal(
        pretrained.transform(frame), trained.transform(frame), check_like=True
    )
    pd.testing.assert_frame_equal(
        pretrained.mapping_from_json()["shop"], trained.embeddings_["shop"]
    )
    with pytest.raises(ValueError, match="no column 'price'"):
        pretrained.fit(X[["shop", "price"]])


@pytest.mark.parametrize(
    ("modify_text", "message"),
    [
        (
            lambda _: json.dumps({"shop": {"embedding_shop_0": {"0.0": 0.1, "1.0": 0.2}}}),
            "codes but no categories",
        ),
        (lambda text: json.dumps(json.loads(text) | {"version": mapping.VERSION + 1}), "Upgrade"),
        (lambda text: text[:-10], "Cannot use"),
    ],
    ids=["legacy", "newer", "truncated"],
)
def test_legacy_newer_and_truncated_mappings_are_rejected(tmp_path, modify_text, message):
    path = tmp_path / "map.json"
    make_encoder(mapping_path=path).fit(CATEGORIES, Y)
    path.write_text(modify_text(path.read_text()))
    with pytest.raises(ValueError, match=message):
        make_encoder(mapping_path=path, pretrained=True).fit(CATEGORIES)


def test_pickle_size_is_independent_of_the_row_count():
    def measure_pickle_size(row_count):
        frame, y = make_shop_sales(row_count)
        return len(pickle.dumps(make_encoder(epochs=1).fit(frame[["shop"]], y)))

    assert measure_pickle_size(100_000) < 1.02 * measure_pickle_size(1000)


def test_documented_pipeline_supports_grid_search():
    numeric = make_pipeline(SimpleImputer(strategy="mean"), StandardScaler())
    categorical = make_pipeline(
        SimpleImputer(strategy="most_frequent"), make_encoder("classification")
    )
    columns = ColumnTransformer(
        [("num", numeric, ["price"]), ("cat", categorical, ["shop", "size"])]
    )
    grid = {"columntransformer__cat__embeddingencoder__layers_units": [[64, 32, 16], [16, 8]]}
    search = GridSearchCV(make_pipeline(columns, LogisticRegression()), grid, cv=2).fit(X, IS_HIGH)
    assert search.best_score_ > 0.75
    assert search.best_estimator_[0].get_feature_names_out()[1] == "cat__embedding_shop_0"


def test_documented_pipeline_supports_numeric_vars():
    columns = ColumnTransformerWithNames(
        [
            ("num", StandardScaler(), ["price"]),
            ("cat", SimpleImputer(strategy="most_frequent"), ["shop", "size"]),
        ]
    )
    encoder = make_encoder("classification", numeric_vars=["price"])
    pipeline = make_pipeline(columns, encoder, LogisticRegression())
    assert pipeline.fit(X, IS_HIGH).score(X, IS_HIGH) > 0.7
    assert columns.get_feature_names() == ["price", "shop", "size"]
    assert list(columns.transform(X).columns) == ["price", "shop", "size"]


def test_column_transformer_prefixes_only_conflicting_names():
    steps = [("a", StandardScaler(), ["price", "x__y"]), ("b", "passthrough", ["price"])]
    frame = X[["price", "open"]].assign(x__y=1)
    columns = ColumnTransformerWithNames(steps, remainder="passthrough").fit(frame)
    assert list(columns.transform(frame)) == ["a__price", "x__y", "b__price", "open"]


@pytest.mark.parametrize("method", ["pca", "tsne"])
def test_plot_labels_each_category(method):
    ax = make_encoder().fit(CATEGORIES, Y).plot_embeddings(variable="size", model=method)
    assert {text.get_text() for text in ax.texts} == {"Mini", "Small", "Large"}


@pytest.mark.parametrize(
    ("column", "method", "message"),
    [
        ("open", "pca", "at least 3"),
        ("open", "tsne", "at least 3"),
        ("size", "umap", "'umap'"),
        ("absent", "pca", "'absent'"),
    ],
)
def test_plot_rejects_invalid_arguments(column, method, message):
    encoder = make_encoder().fit(X[["size", "open"]], Y)
    with pytest.raises(ValueError, match=message):
        encoder.plot_embeddings(column, method)


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [EmbeddingEncoder(task, epochs=1) for task in ("regression", "classification")],
    expected_failed_checks=lambda _: EXPECTED_FAILED_CHECKS,
)
def test_encoder_passes_scikit_learn_checks(estimator, check):
    check(estimator)
