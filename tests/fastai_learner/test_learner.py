import numpy as np
import pytest
import torch

import fastembed_rf.fastai_learner.runtime  # noqa: F401
from fastembed_rf import embed_features, prep_xs, r_mse, train_embeddings
from tests.support import make_shop_sales

# isort: split
from fastai.interpret import Interpretation
from fastai.learner import load_learner
from fastai.metrics import accuracy
from fastai.tabular.learner import TabularLearner

pytestmark = pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")


def test_trained_learner_supports_the_fastai_interface(tmp_path, attach_terminal):
    stderr = attach_terminal()
    X, y = make_shop_sales()
    learn = train_embeddings(X.assign(sales=y), "sales", layers=[64], epochs=8, random_state=0)
    assert isinstance(learn, TabularLearner)
    assert "Training the net" in stderr.getvalue()
    assert learn.dls.cat_names == ["shop", "size"]
    assert learn.model.embeds[0].weight[0].any()  # The unknown embedding is initialized to 0.
    with learn.no_bar():
        assert r_mse(*learn.get_preds()) < 0.5 * y.std()
        expected = learn.get_preds(dl=learn.dls.test_dl(X))[0]
        assert learn.lr_find(show_plot=False).valley > 0
        assert learn.predict(X.iloc[0])[1] == pytest.approx(expected[0], abs=1e-4)
        learn.export(tmp_path / "learner.pkl")
    with pytest.warns(UserWarning, match="pickle"):
        loaded = load_learner(tmp_path / "learner.pkl")
    with loaded.no_bar():
        torch.testing.assert_close(loaded.get_preds(dl=loaded.dls.test_dl(X))[0], expected)
    assert embed_features(loaded, X).equals(embed_features(learn, prep_xs(learn.dls.train_ds, X)))


def test_classification_accepts_fastai_parameters():
    X, y = make_shop_sales()
    labels = np.where(y > y.median(), "high", "low")
    learn = train_embeddings(
        X, labels, layers=[32], metrics=accuracy, config={"ps": 0.1}, random_state=0, verbose=False
    )
    with learn.no_bar():
        assert learn.validate()[1] > 0.8
    assert list(learn.dls.vocab) == ["high", "low"]


def test_top_losses_are_the_rows_with_the_largest_errors():
    learn = train_embeddings(*make_shop_sales(200), layers=[8], epochs=1, verbose=False)
    with learn.no_bar():
        y_pred, y_true = learn.get_preds()
        _, row_indices = Interpretation.from_learner(learn).top_losses(3)
    assert row_indices.tolist() == (y_pred - y_true).abs().ravel().topk(3).indices.tolist()


def test_learner_without_validation_rows_exports_silently(tmp_path, capsys):
    learn = train_embeddings(*make_shop_sales(80), splits=(range(80), []), epochs=1, verbose=False)
    learn.export(tmp_path / "learner.pkl")
    assert capsys.readouterr() == ("", "")
    assert (tmp_path / "learner.pkl").exists()


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 20), (-1e9, 20), (0, 1e39), (0, 1e-50)])
def test_target_that_float32_cannot_resolve_is_rejected(offset, scale):
    X, _ = make_shop_sales(100)
    with pytest.raises(ValueError, match="float32.*Standardize"):
        train_embeddings(X[["price"]], offset + scale * X["price"], verbose=False)


def test_target_with_a_large_offset_that_float32_resolves_is_learned():
    X, _ = make_shop_sales(600)
    y = 1e6 + 20 * X["price"]
    learn = train_embeddings(X[["price"]], y, layers=[16], epochs=8, random_state=0, verbose=False)
    with learn.no_bar():
        assert r_mse(*learn.get_preds()) < 0.3 * y.std()
