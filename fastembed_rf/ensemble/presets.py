"""The presets, which trade fit time for accuracy. Each member lists the presets that try it."""

import sys
from typing import NamedTuple


class Preset(NamedTuple):
    name: str
    # Folds are validated until they have this many rows. More steady the weights, and cost time.
    min_validation_row_count: int
    # Above 0, a boosted member averages one model for each fold of this many fold assignments,
    # instead of fitting once on all rows. Members then run as joblib tasks.
    repeat_count: int = 0
    # Above this row count, the members keep their prior weights without trials. Overfitting is the
    # main thing that their trials would find, and it matters less with more rows.
    max_trial_row_count: int = sys.maxsize
    network_step_fraction: float = 1.0  # Fewer steps save time, and cost a little accuracy.


PRESETS = {
    preset.name: preset
    for preset in (
        Preset(
            "fast",
            min_validation_row_count=2000,
            max_trial_row_count=2500,
            network_step_fraction=0.6,
        ),
        Preset("balanced", min_validation_row_count=4000),
        Preset("best", min_validation_row_count=sys.maxsize, repeat_count=2),
    )
}
