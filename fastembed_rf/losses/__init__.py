"""Loss functions and their links. A new loss is one module and one entry in `LOSSES`."""

from typing import Any

from fastembed_rf.common.errors import InputError, Parameter
from fastembed_rf.common.state import State
from fastembed_rf.losses.base import Loss, RegressionLoss
from fastembed_rf.losses.log_loss import LogLoss
from fastembed_rf.losses.poisson import PoissonDeviance
from fastembed_rf.losses.quantile import AbsoluteError, PinballLoss
from fastembed_rf.losses.squared_error import SquaredError
from fastembed_rf.losses.tweedie import GammaDeviance, TweedieDeviance

LOSSES: dict[str, type[Loss]] = {
    SquaredError.name: SquaredError,
    AbsoluteError.name: AbsoluteError,
    PinballLoss.name: PinballLoss,
    PoissonDeviance.name: PoissonDeviance,
    TweedieDeviance.name: TweedieDeviance,
    GammaDeviance.name: GammaDeviance,
    LogLoss.name: LogLoss,
}
REGRESSION_LOSSES = {
    name: loss_type for name, loss_type in LOSSES.items() if issubclass(loss_type, RegressionLoss)
}
"""The values of the regressor's `loss` parameter."""


def create_regression_loss(
    name: str, quantile: float | None, tweedie_power: float | None
) -> RegressionLoss:
    """Return the loss that the regressor's validated parameters describe."""
    loss_type: Any = REGRESSION_LOSSES[name]
    arguments = {
        PinballLoss.parameter_name: quantile,
        TweedieDeviance.parameter_name: tweedie_power,
    }
    for other_type in (PinballLoss, TweedieDeviance):
        if other_type is not loss_type and arguments[other_type.parameter_name] is not None:
            raise InputError(
                Parameter(str(other_type.parameter_name)),
                " has no effect with ",
                Parameter("loss", name),
                ": remove it, or set ",
                Parameter("loss", other_type.name),
                ".",
            )
    if loss_type is PinballLoss and quantile is None:
        raise InputError(
            Parameter("loss", name), " needs a level, such as ", Parameter("quantile", 0.9), "."
        )
    if tweedie_power in (1, 2):
        return PoissonDeviance() if tweedie_power == 1 else GammaDeviance()
    argument = arguments.get(loss_type.parameter_name)
    return loss_type() if argument is None else loss_type(float(argument))


def load_loss(state: State, class_count: int) -> Loss:
    """Invert `Loss.export_state`. `class_count` is 0 for regression."""
    name = state["name"]
    valid_names = [key for key in LOSSES if (key in REGRESSION_LOSSES) == (class_count == 0)]
    if name not in valid_names:
        raise ValueError(f"loss.name is {name!r}, expected one of {valid_names}")
    return LOSSES[name].load_state(state, class_count)
