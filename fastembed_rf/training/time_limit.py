"""Fitting under a time limit.

Only the optional members of a fit can stop at a deadline. So timed fits on growing samples show how
many rows the other stages can process, and the last fit gives the model.
"""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from fastembed_rf.common.deadline import Deadline
from fastembed_rf.common.errors import Parameter, warn_user
from fastembed_rf.data.dataset import TrainingData
from fastembed_rf.ensemble.presets import PRESETS
from fastembed_rf.features.stages import build_feature_options
from fastembed_rf.model.predictor import Model
from fastembed_rf.training.options import FitOptions
from fastembed_rf.training.pipeline import fit_models
from fastembed_rf.training.row_sampling import filter_readings, sample_datasets

FIRST_SAMPLE_ROW_COUNT = 500  # Fewer would hardly be quicker, since fixed costs dominate.
# The least and greatest growth in rows of a probe, which is a fit that leaves time for a larger
# one. Less growth needs more probes, and more extrapolates further.
PROBE_GROWTH_RATIOS = (3, 8)
PROBE_TIME_FRACTION = 0.25  # Of the remaining time. More allows larger probes, and wastes more.
MIN_GROWTH_RATIO = 1.5  # A smaller increase in rows is not worth another fit.
# The fraction of a fit's time that is assumed to be proportional to its rows: after one timing, and
# at least after two, since imports inflate the first. Less risks an overrun; more shrinks samples.
DEFAULT_VARIABLE_TIME_FRACTION = 0.7
MIN_VARIABLE_TIME_FRACTION = 0.5
# A preset is started if this multiple of the estimated time of a "fast" fit remains. Smaller ratios
# risk an overrun, and larger ones leave time unused. With too little time, the many boosted models
# of "best" stop too early to get any weight.
TIME_RATIO_BY_PRESET = {"fast": 1.1, "balanced": 1.3, "best": 5}


class FitPlan(NamedTuple):
    row_count: int
    preset: str = "fast"


class FitTiming(NamedTuple):
    row_count: int
    preset: str
    seconds: float


def fit_within_deadline(
    datasets: list[TrainingData], frame: pd.DataFrame, options: FitOptions, deadline: Deadline
) -> tuple[list[Model], float]:
    """Return the best models that `deadline` allows, and the fraction of the rows that they used.

    `datasets` were prepared from `frame`. One fit is made even if `deadline` has expired.
    """
    if not deadline.is_finite:
        return fit_models(datasets, options, deadline), 1.0
    data = datasets[0]
    total_row_count = data.table.row_count
    # Invalid readings are an error on the whole table, whichever rows a sample has.
    feature_options = build_feature_options(data, options.time_col, options.readings)
    final_plan = FitPlan(total_row_count, options.preset.name)
    timings: list[FitTiming] = []
    while plan := plan_next_fit(timings, final_plan, deadline.remaining_seconds):
        available_seconds = deadline.remaining_seconds
        samples = datasets
        fit_options = replace(options, preset=PRESETS[plan.preset])
        if plan.row_count < total_row_count:
            samples = sample_datasets(datasets, frame, plan.row_count)
            fit_options = replace(
                fit_options, readings=filter_readings(samples[0], feature_options)
            )
        models = fit_models(samples, fit_options, deadline)
        if plan == final_plan:
            return models, 1.0
        row_count = samples[0].table.row_count
        seconds = available_seconds - deadline.remaining_seconds
        timings.append(FitTiming(row_count, plan.preset, seconds))
    if row_count < total_row_count:
        warn_user(
            f"The model was fitted on a random sample of {row_count:,} of the {total_row_count:,} "
            "training rows, because of ",
            Parameter("time_limit"),
            ". Increase it to use more rows.",
        )
    return models, row_count / total_row_count


def plan_next_fit(
    timings: Sequence[FitTiming], final_plan: FitPlan, remaining_seconds: float
) -> FitPlan | None:
    """Plan a fit between the last of `timings` and `final_plan`; None if none would end in time."""
    total_row_count = final_plan.row_count
    if not timings:
        if total_row_count > 2 * FIRST_SAMPLE_ROW_COUNT:
            return FitPlan(FIRST_SAMPLE_ROW_COUNT)
        return final_plan if remaining_seconds > 0 else FitPlan(total_row_count)

    last_row_count, last_preset, _ = timings[-1]
    presets = list(PRESETS)  # by ascending time
    start = presets.index(last_preset) + 1 if last_row_count == total_row_count else 0
    for preset in reversed(presets[start : presets.index(final_plan.preset) + 1]):
        seconds = remaining_seconds / TIME_RATIO_BY_PRESET[preset]
        if estimate_max_row_count(timings, seconds) >= total_row_count:
            return FitPlan(total_row_count, preset)
    if last_row_count == total_row_count:
        return None

    min_growth_ratio, max_growth_ratio = PROBE_GROWTH_RATIOS
    probe_row_count = estimate_max_row_count(timings, PROBE_TIME_FRACTION * remaining_seconds)
    if probe_row_count >= min_growth_ratio * last_row_count:
        return FitPlan(min(probe_row_count, max_growth_ratio * last_row_count))
    seconds = remaining_seconds / TIME_RATIO_BY_PRESET["fast"]
    max_row_count = estimate_max_row_count(timings, seconds)
    return FitPlan(max_row_count) if max_row_count >= MIN_GROWTH_RATIO * last_row_count else None


def estimate_max_row_count(timings: Sequence[FitTiming], seconds: float) -> int:
    """Return the row count of a "fast" fit that takes `seconds`, by linear extrapolation."""
    last = timings[-1]
    mean_row_seconds = max(last.seconds, 1e-3) / last.row_count  # A clock can be coarse, or reset.
    row_seconds = DEFAULT_VARIABLE_TIME_FRACTION * mean_row_seconds
    if len(timings) > 1 and timings[-2].row_count < last.row_count:
        previous = timings[-2]
        slope = (last.seconds - previous.seconds) / (last.row_count - previous.row_count)
        row_seconds = max(
            MIN_VARIABLE_TIME_FRACTION * mean_row_seconds, min(slope, mean_row_seconds)
        )
    row_count = last.row_count + (seconds - last.seconds) / row_seconds
    return int(min(row_count, sys.maxsize))  # A huge `seconds` overflows to infinity.
