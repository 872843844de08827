"""`Tensor.gather` with a backward pass that is deterministic on CUDA."""

from typing import Any

import torch
from torch import Tensor


def gather_columns(source: Tensor, indices: Tensor) -> Tensor:
    """`source.gather(1, indices)` for two matrices."""
    return FixedPointGather.apply(source, indices) if source.is_cuda else source.gather(1, indices)


class FixedPointGather(torch.autograd.Function):
    """Accumulates the gradient in int64 fixed point.

    CUDA's atomic additions run in any order, which changes a floating-point sum but not an integer
    sum. Each row has its own scale, so that no row affects another's rounding.
    """

    @staticmethod
    def forward(context: Any, source: Tensor, indices: Tensor) -> Tensor:
        context.save_for_backward(indices)
        context.source_shape = source.shape
        return source.gather(1, indices)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (indices,) = context.saved_tensors
        # No partial sum exceeds the L1 norm, so none overflows. The minimum avoids dividing by 0.
        norm = torch.linalg.vector_norm(gradient, 1, dim=1, keepdim=True)
        resolution = (norm * 2.0**-61).clamp_(min=1e-36)
        sums = indices.new_zeros(context.source_shape)
        sums.scatter_add_(1, indices, (gradient / resolution).long())
        return sums * resolution, None
