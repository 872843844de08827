"""AdamW on one flat tensor, in a form that a CUDA graph can replay."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor


class FlatAdamW:
    """`rates`, `epsilons` and `decays` broadcast against `parameters`.

    torch's own AdamW launches kernels per tensor or runs on few of a GPU's multiprocessors, and a
    graph would freeze its momentum. Here all that varies by step is in a tensor of coefficients.
    """

    def __init__(
        self, parameters: Tensor, rates: Tensor, epsilons: Tensor, decays: Tensor, beta_2: float
    ) -> None:
        self.parameters = parameters
        self.rates = rates
        self.epsilons = epsilons
        self.decay_rates = rates * decays
        self.beta_2 = beta_2
        self.momentum = torch.zeros_like(parameters)
        self.variance = torch.zeros_like(parameters)

    def compute_coefficients(
        self, step_number: ArrayLike, rate_factor: ArrayLike, beta_1: float
    ) -> np.ndarray:
        """Float32 (..., 4), for steps numbered from 1. `rate_factor` multiplies `rates`."""
        exponent = np.asarray(step_number, float)
        correction = np.sqrt(1 - self.beta_2**exponent)
        step_size = np.asarray(rate_factor) * correction / (1 - beta_1**exponent)
        columns = np.broadcast_arrays(1 - beta_1, correction, step_size, rate_factor)
        return np.stack(columns, axis=-1, dtype=np.float32)

    def apply_gradient(self, gradient: Tensor, coefficients: Tensor) -> None:
        """Update `parameters` in place, with one step's result of `compute_coefficients`."""
        gradient_weight, correction, step_size, rate_factor = coefficients.unbind()
        self.momentum.lerp_(gradient, gradient_weight)
        self.variance.lerp_(gradient.square(), 1 - self.beta_2)
        denominator = self.variance.sqrt().addcmul_(self.epsilons, correction)
        self.parameters.addcmul_(self.parameters, self.decay_rates * rate_factor, value=-1)
        self.parameters.addcmul_(self.momentum / denominator, self.rates * step_size, value=-1)
