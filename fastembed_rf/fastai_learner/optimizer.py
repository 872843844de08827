"""fastai's default optimizer, with each step computed by torch's faster AdamW."""

from typing import Any

import fastembed_rf.fastai_learner.runtime  # noqa: F401

# isort: split
import torch
from fastai.optimizer import Optimizer
from torch import Tensor
from torch.optim.adamw import adamw


class FusedAdamW(Optimizer):
    """A subclass of fastai's `Optimizer`, since fastai 2.8 and 2.9 wrap torch's differently."""

    def __init__(self, params: Any, lr: float, **_: Any) -> None:
        super().__init__(
            params, [_update_parameter], lr=lr, mom=0.9, sqr_mom=0.99, eps=1e-5, wd=0.01
        )

    def zero_grad(self) -> None:
        for parameter, *_ in self.all_params():
            parameter.grad = None


@torch.no_grad()
def _update_parameter(parameter: Tensor, **context: Any) -> dict[str, Tensor]:
    """Take one step. `context` has the hyperparameters and the previous call's result."""
    if "step" in context:
        state = {name: context[name] for name in ("grad_avg", "sqr_avg", "step")}
    else:
        state = {
            "grad_avg": torch.zeros_like(parameter),
            "sqr_avg": torch.zeros_like(parameter),
            "step": torch.tensor(0.0),
        }
    adamw(
        [parameter],
        [parameter.grad],
        [state["grad_avg"]],
        [state["sqr_avg"]],
        [],
        [state["step"]],
        fused=parameter.is_cpu or None,  # On a GPU, torch selects the implementation.
        amsgrad=False,
        maximize=False,
        beta1=context["mom"],
        beta2=context["sqr_mom"],
        lr=context["lr"],
        weight_decay=context["wd"] if context.get("do_wd", True) else 0.0,
        eps=context["eps"],
    )
    return state
