"""The stage that validates the members of a preset, weights them, and fits those that count."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed

from fastembed_rf.common.parallel import (
    get_thread_count,
    open_thread_pool,
    preserve_warning_filters,
)
from fastembed_rf.crossfit.folds import FOLD_COUNT, ValidationSplit, sample_validation_split
from fastembed_rf.crossfit.scorer import ValidationScorer
from fastembed_rf.ensemble import MEMBERS
from fastembed_rf.ensemble.base import NO_TRIAL, FitContext, Member, MemberReport, Trial
from fastembed_rf.ensemble.blending import blend_predictions, select_weights
from fastembed_rf.ensemble.forest import ForestMember
from fastembed_rf.ensemble.network import NetworkMember

MAX_TRIAL_ROW_COUNT = 100_000  # More show a member's accuracy on a large table better, at a cost.
MAX_CALIBRATION_ROW_COUNT = 16_000  # Half as many are predicted. More would slow the intervals.
# Without trials. The networks are usually the more accurate, and the forest errs differently.
UNVALIDATED_NETWORK_WEIGHT = 0.65
# With fewer rows, only the members of "fast" are tried: more candidates would fit the noise.
MIN_FULL_TRIAL_ROW_COUNT = 100
TRIAL_TIME_FRACTION = 0.75  # Under a time limit. The final fits get the rest.


class Ensemble(NamedTuple):
    members: dict[str, Member]
    weights: dict[str, float]
    reports: dict[str, MemberReport]  # also for the members that were tried and dropped
    trials: dict[str, Trial]
    splits: list[ValidationSplit]


def fit_ensemble(context: FitContext, blend: float | None) -> Ensemble:
    """Fit the members. A fixed `blend` is the networks' weight, and the forest has the rest."""
    if context.data.validation:
        return _fit_with_validation(context, blend)
    has_trials = (
        blend is None and context.data.table.row_count <= context.preset.max_trial_row_count
    )
    splits = _sample_fold_splits(context) if has_trials else []
    trials: dict[str, Trial] = {}
    seconds: dict[str, float] = {}
    losses: dict[str, float] = {}
    if splits:
        names = _list_candidates(context)
        trial_context = context._replace(
            deadline=context.deadline.take_fraction(TRIAL_TIME_FRACTION)
        )
        trials, seconds = _run_trials(trial_context, names, splits)
        row_indices = np.concatenate([split.validation_indices for split in splits])
        target = context.data.target.take_rows(row_indices)
        y_preds = {name: trial.y_pred for name, trial in trials.items()}
        weights = select_weights(target, y_preds, context.preset, context.is_forecast)
        losses = ValidationScorer.from_target(target).compute_relative_losses(y_preds)
    else:
        weights = _get_fixed_weights(context, blend)
    weights = _list_kept_weights(weights)
    tasks = {
        name: partial(MEMBERS[name].fit_member, weights=weights, trial=trials.get(name, NO_TRIAL))
        for name in weights
    }
    members, fit_seconds = _run_tasks(context, tasks)
    reports = {
        name: MemberReport(
            losses.get(name, np.nan), seconds.get(name, 0) + fit_seconds.get(name, 0)
        )
        for name in MEMBERS
        if name in trials or name in weights
    }
    return Ensemble(members, weights, reports, trials, splits)


def _list_candidates(context: FitContext) -> list[str]:
    is_tiny = context.data.table.row_count < MIN_FULL_TRIAL_ROW_COUNT
    preset_name = "fast" if is_tiny else context.preset.name
    return [
        name
        for name, member_type in MEMBERS.items()
        if preset_name in member_type.presets and member_type.is_supported(context)
    ]


def _get_fixed_weights(context: FitContext, blend: float | None) -> dict[str, float]:
    if blend is None:
        blend = UNVALIDATED_NETWORK_WEIGHT if ForestMember.is_supported(context) else 1.0
    return {ForestMember.name: 1 - blend, NetworkMember.name: blend}


def _list_kept_weights(weights: Mapping[str, float]) -> dict[str, float]:
    """Return the positive weights, and those of the required members."""
    return {
        name: weights.get(name, 0.0)
        for name, member_type in MEMBERS.items()
        if weights.get(name) or member_type.is_required
    }


def _fit_with_validation(context: FitContext, blend: float | None) -> Ensemble:
    """Fit every candidate on all the training rows, and weight them by the validation rows."""
    assert context.data.validation is not None
    names = _list_candidates(context)
    if blend is None:
        weights = _list_kept_weights(dict.fromkeys(names, 1 / len(names)))
    else:
        weights = _list_kept_weights(_get_fixed_weights(context, blend))
    tasks = {
        name: partial(_fit_candidate, member_type=MEMBERS[name], weights=weights)
        for name in weights
    }
    fitted, seconds = _run_tasks(context, tasks)
    members = {name: member for name, member in fitted.items() if member}
    inputs = context.build_validation_inputs()
    y_preds = {name: member.predict_rows(inputs) for name, member in members.items()}
    target = context.data.validation.target
    losses = ValidationScorer.from_target(target).compute_relative_losses(y_preds)
    if blend is None:
        candidates = {name: y_pred for name, y_pred in y_preds.items() if name in names}
        weights = _list_kept_weights(select_weights(target, candidates, context.preset))
    reports = {name: MemberReport(losses[name], seconds[name]) for name in members}
    return Ensemble({name: members[name] for name in weights}, weights, reports, {}, [])


def _fit_candidate(
    context: FitContext, member_type: type[Member], weights: Mapping[str, float]
) -> Member | None:
    if context.deadline.has_expired and "fast" not in member_type.presets:
        return None
    return member_type.fit_with_validation(context, weights)


def predict_calibration_rows(
    context: FitContext, ensemble: Ensemble
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the indices of validation rows and their out-of-sample blend, or None if too few.

    For a forecast they are the latest rows, and otherwise the first fold. A classifier has no
    intervals, so it reuses the rows of its trials.
    """
    data = context.data
    if data.target.class_count and ensemble.trials:
        y_preds = {name: ensemble.trials[name].y_pred for name, w in ensemble.weights.items() if w}
        row_indices = np.concatenate([split.validation_indices for split in ensemble.splits])
        return row_indices, blend_predictions(y_preds, ensemble.weights)
    split = sample_validation_split(data.target, data.folds, data.seed, MAX_CALIBRATION_ROW_COUNT)
    if not split.has_enough_rows:
        return None
    row_indices = split.validation_indices
    y_preds = {}
    untried_names = []
    for name in (name for name, weight in ensemble.weights.items() if weight):
        trial = ensemble.trials.get(name)
        if name == NetworkMember.name:
            y_preds[name] = context.network_result.out_of_fold[row_indices]
        elif trial and trial.out_of_fold is not None:
            y_preds[name] = trial.out_of_fold[row_indices]
        elif trial and not context.is_forecast:
            positions = np.flatnonzero(np.isin(ensemble.splits[0].validation_indices, row_indices))
            y_preds[name] = trial.y_pred[positions]
        else:
            untried_names.append(name)
    if data.table.row_count > context.preset.max_trial_row_count and NetworkMember.name in y_preds:
        untried_names = []  # The networks' out-of-fold predictions cost nothing.
    trials, _ = _run_trials(context, untried_names, [split])
    y_preds |= {name: trial.y_pred for name, trial in trials.items()}
    return (row_indices, blend_predictions(y_preds, ensemble.weights)) if y_preds else None


def _sample_fold_splits(context: FitContext) -> list[ValidationSplit]:
    """Return a split for each of the first folds, up to the preset's validation row count."""
    data = context.data
    splits = []
    row_count = 0
    for fold_index in range(FOLD_COUNT):
        if row_count >= context.preset.min_validation_row_count:
            break
        folds = data.folds._replace(is_validation=data.folds.fold_indices == fold_index)
        split = sample_validation_split(data.target, folds, data.seed, MAX_TRIAL_ROW_COUNT)
        if len(split.training_indices) and len(split.validation_indices):
            splits.append(split)
            row_count += len(split.validation_indices)
    return splits


def _run_trials(
    context: FitContext, names: Collection[str], splits: Sequence[ValidationSplit]
) -> tuple[dict[str, Trial], dict[str, float]]:
    """Return the trials and their seconds, without members that declined or had no time."""
    tasks = {name: partial(_run_trial, member_type=MEMBERS[name], splits=splits) for name in names}
    trials, seconds = _run_tasks(context, tasks)
    return {name: trial for name, trial in trials.items() if trial}, seconds


def _run_trial(
    context: FitContext, member_type: type[Member], splits: Sequence[ValidationSplit]
) -> Trial | None:
    if context.deadline.has_expired and "fast" not in member_type.presets:
        return None
    return member_type.run_trial(context, splits)


def _run_tasks[Result](
    context: FitContext, tasks: Mapping[str, Callable[[FitContext], Result]]
) -> tuple[dict[str, Result], dict[str, float]]:
    """Call each task with `context`, and return the results and the seconds by name."""
    thread_count = get_thread_count(context.n_jobs)
    serial_names = [name for name in tasks if MEMBERS[name].is_serial]
    if context.preset.repeat_count:
        task_context = context._replace(n_jobs=max(1, thread_count // max(len(tasks), 1)))
        calls = (delayed(_time_task)(task, task_context) for task in tasks.values())
        with preserve_warning_filters():
            results = Parallel(context.n_jobs, prefer="threads")(calls)
        outputs = dict(zip(tasks, results, strict=True))
    elif serial_names and thread_count > 1:
        if context.n_jobs != -1:  # With all cores, the operating system shares them out.
            context = context._replace(n_jobs=thread_count // 2)
        with open_thread_pool(1) as pool:
            futures = {name: pool.submit(_time_task, tasks[name], context) for name in serial_names}
            outputs = {
                name: _time_task(tasks[name], context) for name in tasks if name not in futures
            }
            outputs |= {name: future.result() for name, future in futures.items()}
    else:
        outputs = {name: _time_task(task, context) for name, task in tasks.items()}
    return {name: outputs[name][0] for name in tasks}, {name: outputs[name][1] for name in tasks}


def _time_task(task: Callable[[FitContext], Any], context: FitContext) -> tuple[Any, float]:
    start = time.perf_counter()
    result = task(context)
    return result, time.perf_counter() - start
