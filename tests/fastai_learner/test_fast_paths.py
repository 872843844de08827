import copy

import pytest
import torch

from fastembed_rf import train_embeddings
from fastembed_rf.fastai_learner.cpu_fast_path import CpuFastPathModel
from fastembed_rf.fastai_learner.cuda_graph import CudaGraphCallback
from fastembed_rf.fastai_learner.optimizer import FusedAdamW
from tests.support import compute_rmse, make_shop_sales

# isort: split
from fastai.callback.core import Callback
from fastai.optimizer import Adam
from fastai.tabular.model import TabularModel


def concatenate_gradients(model):
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


@pytest.mark.parametrize(
    "config", [{}, {"use_bn": False}, {"lin_first": False}, {"embed_p": 1.0}, {"layers": []}]
)
@pytest.mark.parametrize(
    ("embedding_shapes", "numeric_count"),
    [
        ([(5, 3), (900, 70), (4, 2), (30, 40)], 2),
        ([(900, 70), (30, 40)], 0),
        ([(5, 3), (4, 2)], 1),
        ([], 3),
    ],
)
def test_cpu_fast_path_matches_fastai_outputs_and_accumulated_gradients(
    embedding_shapes, numeric_count, config
):
    torch.manual_seed(0)
    config = {"layers": [24, 9], "y_range": (0, 3), **config}
    reference = TabularModel(embedding_shapes, numeric_count, 2, **config)
    for embedding in reference.embeds:
        embedding.weight.data.normal_()
    model = CpuFastPathModel(copy.deepcopy(reference), 512, use_bfloat16=False)
    cardinalities = torch.tensor([cardinality for cardinality, _ in embedding_shapes])
    for row_count in (512, 300, 7):
        codes = (torch.rand(row_count, len(cardinalities)) ** 3 * cardinalities).long()
        numbers = torch.randn(row_count, numeric_count)
        actual = model(codes, numbers)
        expected = reference(codes, numbers)
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
        actual.sin().mean().backward()
        expected.sin().mean().backward()
    for actual, expected in zip(model.parameters(), reference.parameters(), strict=True):
        torch.testing.assert_close(actual.grad, expected.grad, atol=2e-5, rtol=1e-3)


@pytest.mark.parametrize("config", [{}, {"use_bn": False}, {"lin_first": False}, {"layers": []}])
@pytest.mark.parametrize("is_training", [True, False])
def test_bfloat16_model_approximates_fastai_outputs_and_gradients(config, is_training):
    torch.manual_seed(0)
    reference = TabularModel([(30, 9)], 2, 2, **{"layers": [37, 9], **config}).train(is_training)
    reference.embeds[0].weight.data.normal_()
    model = CpuFastPathModel(copy.deepcopy(reference), 500, use_bfloat16=True)
    codes = torch.randint(30, (500, 1))
    numbers = torch.randn(500, 2)
    actual = model(codes, numbers)
    expected = reference(codes, numbers)
    torch.testing.assert_close(actual, expected, atol=0.05, rtol=0)
    for output in (actual, expected):
        (output - numbers).square().mean().backward()
    expected_gradient = concatenate_gradients(reference)
    gradient_error = concatenate_gradients(model) - expected_gradient
    assert gradient_error.norm() < 0.05 * expected_gradient.norm()


def test_bfloat16_training_keeps_float32_outputs(monkeypatch):
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: {"avx512_bf16": True})
    X, y = make_shop_sales()
    learn = train_embeddings(X, y + 1000, layers=[32, 16], epochs=8, random_state=0, verbose=False)
    with learn.no_bar():
        assert compute_rmse(*(values.numpy() for values in learn.get_preds())) < 0.5 * y.std()


def test_user_callback_gets_the_unwrapped_model_and_its_hooks_are_called():
    model_types = set()
    embedding_sizes = set()

    def record_embedding_size(module, inputs, output):
        embedding_sizes.add(output.shape[1])

    class HookCallback(Callback):
        def before_epoch(self):
            model_types.add(type(self.learn.model))
            self.learn.model.embeds[0].register_forward_hook(record_embedding_size)

    parameters = {"emb_szs": {"shop": 70}, "bs": 512, "epochs": 1, "verbose": False}
    train_embeddings(*make_shop_sales(), cbs=HookCallback(), **parameters)
    assert model_types == {TabularModel}
    assert embedding_sizes == {70}
    assert type(train_embeddings(*make_shop_sales(), **parameters).model) is TabularModel


def test_fused_adamw_matches_fastai_adam():
    torch.manual_seed(0)
    initial_weights = torch.randn(20, 3)
    gradients = torch.randn(10, 20, 3)

    def run_optimizer(create_optimizer):
        weights = initial_weights.clone().requires_grad_()
        optimizer = create_optimizer([weights], lr=0.1)
        for gradient in gradients:
            (weights * gradient).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
        return weights

    torch.testing.assert_close(run_optimizer(FusedAdamW), run_optimizer(Adam))


@pytest.mark.parametrize("columns", [["shop"], ["price"], ["shop", "size", "price"]], ids=str)
@pytest.mark.parametrize("classify", [False, True])
def test_cuda_graph_step_matches_fastai_and_keeps_the_optimizer_state(columns, classify):
    X, y = make_shop_sales(200, shop_count=10)
    y = y > 10 if classify else y
    parameters = {"layers": [8], "epochs": 2, "wd": 0.3, "wd_bn_bias": False, "device": "cpu"}
    reference, learn = (
        train_embeddings(X[columns], y, cbs=callback, random_state=0, verbose=False, **parameters)
        for callback in (Callback(), CudaGraphCallback())
    )
    torch.testing.assert_close(learn.recorder.losses, reference.recorder.losses)
    for actual, expected in zip(
        learn.model.parameters(), reference.model.parameters(), strict=True
    ):
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
        if actual.numel():
            torch.testing.assert_close(learn.opt.state[actual], reference.opt.state[expected])
