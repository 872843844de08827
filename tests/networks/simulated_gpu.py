"""A GPU simulated on the CPU: meta tensors that wrap values, with a real device's restrictions.

As on CUDA and MPS, they have no `.numpy()` and cannot be mixed with CPU tensors. As on MPS, they
cannot be float64. This tests device placement, and nothing about a real driver.
"""

from contextlib import nullcontext
from unittest.mock import Mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

GPU = torch.device("meta")
aten = torch.ops.aten


class SimulatedTensor(torch.Tensor):
    @staticmethod
    def __new__(cls, cpu_tensor):
        if cpu_tensor.dtype == torch.float64:
            raise TypeError("The MPS framework does not support float64.")
        tensor = cls._make_wrapper_subclass(
            cls,
            cpu_tensor.shape,
            dtype=cpu_tensor.dtype,
            device=GPU,
            strides=cpu_tensor.stride(),
            storage_offset=cpu_tensor.storage_offset(),
        )
        tensor.cpu_tensor = cpu_tensor
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return run_operator(function, args, kwargs or {})

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        self.cpu_tensor = other.cpu_tensor

    def as_subclass(self, _):
        return self  # fastai's TensorBase would lose the values.


def unwrap_tensor(value):
    return value.cpu_tensor if isinstance(value, SimulatedTensor) else value


def run_operator(function, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    is_on_gpu = any(isinstance(tensor, SimulatedTensor) for tensor in tensors)
    allows_mixed_devices = function is aten.copy_.default or (
        function is aten.index.Tensor and isinstance(args[0], SimulatedTensor)
    )
    has_cpu_array = any(tensor.is_cpu and tensor.dim() for tensor in tensors)
    if is_on_gpu and has_cpu_array and not allows_mixed_devices:
        raise RuntimeError(f"{function} expected all tensors to be on the same device.")
    graph = SimulatedGraph.capturing_graph
    if graph and ((not is_on_gpu and tensors) or function is aten._local_scalar_dense.default):
        raise RuntimeError(f"{function} involves the host, so a graph cannot capture it.")
    if kwargs.get("device") is not None:
        is_on_gpu = kwargs["device"] == GPU
        kwargs = kwargs | {"device": torch.device("cpu")}
    inputs_by_id = {id(unwrap_tensor(tensor)): tensor for tensor in tensors}
    args, kwargs = tree_map(unwrap_tensor, (args, kwargs))

    def wrap_output(value):
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) in inputs_by_id:
            return inputs_by_id[id(value)]
        return SimulatedTensor(value) if is_on_gpu else value

    outputs = graph.record_call(function, args, kwargs) if graph else function(*args, **kwargs)
    return tree_map(wrap_output, outputs)


class SimulatedGpu(TorchDispatchMode):
    """A context in which the device "meta" computes values, and counts its matrix products."""

    matmul_count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if "mm" in function.__name__ and isinstance(args[0], SimulatedTensor):
            self.matmul_count += 1
        return run_operator(function, args, kwargs or {})


class SimulatedGraph:
    """As in a CUDA graph, capture changes no state, and freezes addresses and Python values."""

    capturing_graph = None
    replay_count = 0

    def capture_begin(self, **_):
        self.calls = []
        self.snapshots = []
        SimulatedGraph.capturing_graph = self

    def record_call(self, function, args, kwargs):
        if function._schema.is_mutable:
            self.snapshots.append((args[0], args[0].clone()))
        if "batch_norm.default" in function.__name__:  # Its schema omits that these are mutated.
            self.snapshots += [(statistic, statistic.clone()) for statistic in args[3:5]]
        outputs = function(*args, **kwargs)
        if not function.is_view:
            self.calls.append((function, args, kwargs, outputs))
        return outputs

    def capture_end(self):
        SimulatedGraph.capturing_graph = None
        for tensor, snapshot in reversed(self.snapshots):
            tensor.detach().copy_(snapshot)

    @torch.no_grad()
    def replay(self):
        SimulatedGraph.replay_count += 1
        for function, args, kwargs, outputs in self.calls:
            results = tree_leaves(function(*args, **kwargs))
            for static_output, result in zip(tree_leaves(outputs), results):
                if static_output is not None and static_output is not result:
                    static_output.copy_(result)


def simulate_cuda(monkeypatch):
    """Make simulated tensors take the CUDA code paths, with `SimulatedGraph` and no streams."""
    monkeypatch.setattr(SimulatedTensor, "is_cuda", True, raising=False)
    monkeypatch.setattr(SimulatedGraph, "replay_count", 0)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", SimulatedGraph)
    for name in ("device", "stream"):
        monkeypatch.setattr(torch.cuda, name, nullcontext)
    for name in ("Stream", "current_stream", "current_device"):
        monkeypatch.setattr(torch.cuda, name, Mock())
