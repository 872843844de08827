"""Training on a real CUDA device. `test_devices.py` covers what a CPU can simulate."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from fastembed_rf import EmbeddingEncoder, EmbeddingForestRegressor, train_embeddings
from fastembed_rf.networks.options import OPTIMIZERS
from tests.networks.support import (
    TRAINING_CASES,
    discretize_target,
    train_case,
    train_three_networks,
)
from tests.support import make_shop_sales

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

X, Y = make_shop_sales(3001, shop_count=20)
LEARNER_OPTIONS = {
    "layers": [32],
    "epochs": 2,
    "random_state": 0,
    "verbose": False,
    "device": "cuda",
}
TORCH_ONLY_LOSSES = ("hinge", "categorical_hinge", "mae", "categorical_focal_crossentropy")


@pytest.fixture
def replayed_graphs(monkeypatch):
    graphs = []
    replay = torch.cuda.CUDAGraph.replay

    def record_replay(graph):
        graphs.append(graph)
        replay(graph)

    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", record_replay)
    return graphs


@pytest.mark.parametrize("case", TRAINING_CASES, ids=str)
def test_graphs_match_cpu_training(case, replayed_graphs):
    # An epoch is a span of four steps and a span of two.
    frame, y = make_shop_sales(1100, shop_count=20)
    expected = train_case(frame, y, case, "cpu")
    actual = train_case(frame, y, case, "cuda")
    assert len(set(replayed_graphs)) == 2
    np.testing.assert_allclose(actual.networks.parameters, expected.networks.parameters, atol=5e-3)
    np.testing.assert_allclose(actual.history["loss"], expected.history["loss"], rtol=1e-3)


@pytest.mark.parametrize("columns", [["shop"], ["price"], list(X.columns)], ids=str)
def test_seeded_fit_is_reproducible_in_concurrent_threads(columns):
    def fit_predict(_):
        model = EmbeddingForestRegressor(device="cuda", n_estimators=5, blend=0.5, random_state=0)
        return model.fit(X[columns], Y).predict(X[columns])

    expected = fit_predict(None)
    with ThreadPoolExecutor(3) as pool:
        for actual in pool.map(fit_predict, range(3)):
            np.testing.assert_array_equal(actual, expected)
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize(
    "options",
    [{"optimizer": name} for name in OPTIMIZERS]
    + [{"classif_loss": name} for name in TORCH_ONLY_LOSSES],
    ids=str,
)
def test_encoder_is_reproducible_and_matches_the_cpu(options):
    def fit_encoder(device):
        encoder = EmbeddingEncoder("classification", keep_model=True, device=device, **options)
        encoder.set_params(epochs=2, random_state=0)
        return encoder.fit(X[["shop"]], discretize_target(Y, 3))

    first = fit_encoder("cuda")
    second = fit_encoder("cuda")
    assert torch.equal(first._model.tables, second._model.tables)
    expected_losses = fit_encoder("cpu")._history["loss"]
    np.testing.assert_allclose(first._history["loss"], expected_losses, rtol=0.01)


def test_training_releases_its_gpu_memory():
    train_three_networks(X, Y, device="cuda")
    allocated_bytes = torch.cuda.memory_allocated()
    train_three_networks(X, Y, device="cuda")
    assert torch.cuda.memory_allocated() <= allocated_bytes


@pytest.mark.parametrize("columns", [["shop"], ["price"], list(X.columns)], ids=str)
@pytest.mark.parametrize("classify", [False, True])
def test_seeded_learner_is_reproducible(columns, classify, replayed_graphs):
    y = Y > 10 if classify else Y
    options = {"config": {"ps": 0.1, "embed_p": 0.1}, **LEARNER_OPTIONS}
    first = train_embeddings(X[columns], y, **options)
    second = train_embeddings(X[columns], y, **options)
    assert replayed_graphs
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict(), rtol=0, atol=0)


def test_user_callback_disables_graphs_and_receives_every_step(replayed_graphs):
    from fastai.callback.core import Callback

    steps = []
    callback = Callback()
    callback.after_step = lambda: steps.append(None)
    eager = train_embeddings(X, Y, cbs=callback, **LEARNER_OPTIONS)
    repeated = train_embeddings(X, Y, cbs=callback, **LEARNER_OPTIONS)
    assert not replayed_graphs
    assert len(steps) == 2 * len(eager.recorder.losses)
    assert eager.recorder.losses == repeated.recorder.losses
    graphed = train_embeddings(X, Y, **LEARNER_OPTIONS)
    np.testing.assert_allclose(graphed.recorder.losses, eager.recorder.losses, rtol=0.02)


def test_learner_resumes_training_and_exports_after_graphs(tmp_path):
    from fastai.learner import load_learner

    learn = train_embeddings(X, Y, **LEARNER_OPTIONS)
    with learn.no_bar(), learn.no_logging():
        learn.fit(1, 1e-4)
        expected = learn.get_preds(dl=learn.dls.test_dl(X))[0]
    assert (expected[:, 0].numpy() - Y).std() < 0.5 * Y.std()
    learn.export(tmp_path / "learner.pkl")
    with pytest.warns(UserWarning, match="pickle"):
        loaded = load_learner(tmp_path / "learner.pkl")
    with loaded.no_bar():
        actual = loaded.get_preds(dl=loaded.dls.test_dl(X))[0]
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)
