"""The CUDA and MPS code paths, on a simulated device."""

import pickle

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

from fastembed_rf import (
    EmbeddingEncoder,
    EmbeddingForestClassifier,
    EmbeddingForestRegressor,
    embed_features,
    load,
    r_mse,
    run_bulldozers,
    synthetic_bulldozers,
    train_embeddings,
)
from tests.networks.simulated_gpu import GPU, SimulatedGpu, SimulatedGraph, simulate_cuda
from tests.networks.support import discretize_target
from tests.support import make_shop_sales

X, Y = make_shop_sales(400, shop_count=12)
FAST_OPTIONS = {"epochs": 2, "random_state": 0}


@pytest.fixture
def gpu():
    with SimulatedGpu() as mode:
        yield mode


@pytest.fixture
def default_gpu(gpu, monkeypatch):
    """A simulated GPU that is fastai's default device."""
    import fastembed_rf.fastai_learner.training as training

    for module in (
        "fastai.torch_core",
        "fastai.learner",
        "fastai.callback.core",
        training.__name__,
    ):
        monkeypatch.setattr(f"{module}.default_device", lambda *_: GPU)
    # A real GPU's tensors are not a subclass, so fastai would have no type to retain.
    monkeypatch.setattr("fastai.torch_core.retain_type", lambda new, *_, **__: new)
    return gpu


def test_simulation_rejects_operations_that_a_gpu_rejects(gpu):
    tensor = torch.arange(3.0).to(GPU)
    assert (tensor + tensor).cpu().tolist() == [0, 2, 4]
    for invalid_operation in (
        lambda: tensor + torch.ones(3),
        lambda: tensor.index_select(0, torch.tensor([0])),
        tensor.numpy,
        tensor.double,
    ):
        with pytest.raises((RuntimeError, TypeError)):
            invalid_operation()


def test_estimators_default_to_the_cpu_when_a_gpu_is_available(default_gpu, monkeypatch):
    if not torch.version.cuda:  # A CUDA build would then query its driver.
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    regressor = EmbeddingForestRegressor(n_estimators=5, **FAST_OPTIONS).fit(X, Y)
    assert regressor.score(X, Y) > 0.5
    encoder = EmbeddingEncoder("regression", **FAST_OPTIONS)
    assert encoder.fit_transform(X[["shop"]], Y).shape == (400, 7)
    assert default_gpu.matmul_count == 0


@pytest.mark.parametrize("class_count", [0, 2, 4])
def test_estimator_trained_on_a_gpu_matches_the_cpu(class_count, tmp_path):
    estimator_type = EmbeddingForestClassifier if class_count else EmbeddingForestRegressor
    y = discretize_target(Y, class_count)
    options = {"blend": 1, "n_estimators": 1, **FAST_OPTIONS}
    with SimulatedGpu() as gpu:
        estimator_type(device=GPU, **options).fit(X, y).save(tmp_path / "model")
    assert gpu.matmul_count > 0
    method = "predict_proba" if class_count else "predict"
    expected = getattr(estimator_type(**options).fit(X, y), method)(X)
    actual = getattr(load(tmp_path / "model"), method)(X)
    np.testing.assert_allclose(actual, expected, atol=2e-3)


@pytest.mark.parametrize(
    "options", [{}, {"optimizer": "sgd", "classif_loss": "hinge"}, {"validation_split": 0}], ids=str
)
def test_encoder_trained_on_a_gpu_matches_the_cpu(options):
    def fit_encoder(device):
        encoder = EmbeddingEncoder("classification", ["price"], keep_model=True, device=device)
        encoder.set_params(**options, **FAST_OPTIONS)
        return encoder.fit(X[["shop", "size", "price"]], Y.median() < Y)

    with SimulatedGpu() as gpu:
        actual = fit_encoder("meta")
    assert gpu.matmul_count > 0
    unpickled_module = pickle.loads(pickle.dumps(actual))._model
    assert all(parameter.is_cpu for parameter in unpickled_module.parameters())
    np.testing.assert_allclose(actual._history["loss"], fit_encoder("cpu")._history["loss"], 1e-4)


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("regression", {"dropout": 0.2}),
        ("classification", {}),
        ("classification", {"classif_loss": "categorical_hinge"}),
    ],
    ids=str,
)
def test_replayed_graphs_match_cpu_training(task, options, monkeypatch):
    y = Y if task == "regression" else discretize_target(Y, 3)

    def fit_encoder(device):
        encoder = EmbeddingEncoder(task, ["price"], keep_model=True, device=device, **options)
        encoder.set_params(batch_size=36, epochs=3, random_state=0)
        return encoder.fit(X[["shop", "price"]], y)

    expected = fit_encoder("cpu")
    simulate_cuda(monkeypatch)
    with SimulatedGpu():
        actual = fit_encoder("meta")
    assert SimulatedGraph.replay_count > 3
    np.testing.assert_allclose(actual._history["loss"], expected._history["loss"], 1e-3)


def test_replayed_graphs_match_eager_learner_training(default_gpu, monkeypatch):
    from fastembed_rf.fastai_learner.cuda_graph import CudaGraphCallback

    options = {"layers": [8], "verbose": False, "bs": 70, **FAST_OPTIONS}
    expected = train_embeddings(X, Y, **options)
    simulate_cuda(monkeypatch)
    actual = train_embeddings(X, Y, cbs=CudaGraphCallback(), **options)
    assert SimulatedGraph.replay_count == len(actual.recorder.losses) - 1
    torch.testing.assert_close(actual.recorder.values, expected.recorder.values, atol=1e-4, rtol=0)


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_module_output_stays_on_the_device_of_its_parameters(device):
    encoder = EmbeddingEncoder("regression", keep_model=True, **FAST_OPTIONS)
    module = encoder.fit(X[["shop"]], Y)._model
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        parameters = {
            name: torch.empty(tensor.shape, device=device)
            for name, tensor in module.state_dict().items()
        }
        rows = torch.zeros(5, 9, 1, device=device)
        output = torch.func.functional_call(module.train(), parameters, rows)
    assert output.device.type == device
    assert output.dtype == torch.float32
    assert output.shape == (5, 9, 1)


@pytest.mark.parametrize("classify", [False, True])
def test_train_embeddings_uses_the_default_device_of_fastai(default_gpu, classify):
    y = Y.median() < Y if classify else Y
    learn = train_embeddings(X, y, layers=[32], epochs=8, random_state=0, verbose=False)
    assert default_gpu.matmul_count > 0
    assert all(parameter.device == GPU for parameter in learn.model.parameters())
    with learn.no_bar():
        y_pred = learn.get_preds(dl=learn.dls.test_dl(X))[0][:, -1]
    assert r_mse(y_pred, y) < 0.7 * y.std()
    assert embed_features(learn, X)["shop_0"].nunique() == 12


def test_train_embeddings_accepts_an_explicit_cpu_device(default_gpu):
    learn = train_embeddings(X, Y, layers=[8], device="cpu", verbose=False, **FAST_OPTIONS)
    assert default_gpu.matmul_count == 0
    assert all(parameter.is_cpu for parameter in learn.model.parameters())


def test_bulldozers_experiment_runs_on_a_gpu(default_gpu):
    result = run_bulldozers(synthetic_bulldozers(600), verbose=False)
    assert default_gpu.matmul_count > 0
    assert np.isfinite(list(result.rmse.values())).all()


@pytest.mark.parametrize("device", ["gpu", "cuda:99", None])
def test_unavailable_device_error_names_the_device(device):
    for estimator in (EmbeddingForestRegressor(), EmbeddingEncoder("regression")):
        with pytest.raises(ValueError, match=f"device={device!r} cannot be used.*'cpu'"):
            estimator.set_params(device=device).fit(X[["shop"]], Y)
