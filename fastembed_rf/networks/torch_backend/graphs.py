"""CUDA graphs: a training step's many small kernels, launched by one call."""

import threading
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

_CAPTURE_LOCK = threading.Lock()  # torch supports one capture at a time in a process.


class GraphCache:
    """Runs one function, with a graph for each combination of input shapes.

    The function must not synchronize with the host, and must update its state in place. Its first
    call is eager, which initializes the libraries that it uses. The second is captured, and later
    calls replay it. On a device other than CUDA, every call is eager.
    """

    def __init__(self) -> None:
        self.warm_shapes: set[tuple[torch.Size, ...]] = set()
        self.graphs: dict[object, tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]] = {}

    def run_function(self, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        """`function(*inputs)`. The next call may overwrite the returned tensor."""
        if not inputs[0].is_cuda:
            return function(*inputs)
        shapes = tuple(tensor.shape for tensor in inputs)
        with _CAPTURE_LOCK, torch.cuda.device(inputs[0].device):
            if shapes not in self.warm_shapes:
                self.warm_shapes.add(shapes)
                return _run_on_side_stream(lambda: function(*inputs))
            if shapes not in self.graphs:
                self.graphs[shapes] = _capture_graph(function, inputs)
            graph, static_inputs, output = self.graphs[shapes]
            for static_input, tensor in zip(static_inputs, inputs, strict=True):
                static_input.copy_(tensor)
            graph.replay()
        return output


def _capture_graph(
    function: Callable[..., Tensor], inputs: tuple[Tensor, ...]
) -> tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]:
    torch.cuda.empty_cache()  # Frees deleted graphs' pools, which cannot be done during capture.
    graph = torch.cuda.CUDAGraph()
    static_inputs = [tensor.clone(memory_format=torch.contiguous_format) for tensor in inputs]

    def capture_call() -> Tensor:
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            return function(*static_inputs)
        finally:
            graph.capture_end()

    return graph, static_inputs, _run_on_side_stream(capture_call)


def _run_on_side_stream(function: Callable[[], Tensor]) -> Tensor:
    """CUDA cannot capture on the default stream."""
    stream = _get_side_stream(torch.cuda.current_device())
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        output = function()
    torch.cuda.current_stream().wait_stream(stream)
    return output


@cache
def _get_side_stream(device_index: int) -> torch.cuda.Stream:
    """One stream per device, because cuBLAS keeps a workspace for every stream that it has used."""
    return torch.cuda.Stream(device_index)
