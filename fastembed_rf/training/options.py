"""The estimator's validated parameters, as the stages of a fit read them."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from fastembed_rf.ensemble.presets import Preset
from fastembed_rf.networks.options import NetworkOptions


@dataclass(frozen=True)
class FitOptions:
    network: NetworkOptions
    emb_szs: dict[Any, int]
    forest: dict[str, Any]  # only the parameters that the user set
    prune: bool
    blend: float | None  # None selects the weights by validation.
    log_target: bool
    time_col: Hashable | None
    exposure_col: Hashable | None
    monotonic_cst: dict[Hashable, int]  # 1 or -1, by column
    readings: dict[Hashable, Any]
    preset: Preset
