"""Selecting the features of `time_col` by rolling-origin validation inside the training rows."""

from collections.abc import Hashable, Iterator

import numpy as np

from fastembed_rf.crossfit.subset_scorer import SubsetScorer, build_subset_scorer
from fastembed_rf.data.dataset import TrainingData
from fastembed_rf.data.date_parts import MIN_YEAR_FRACTION, SECONDS_PER_YEAR, YEARLY_PARTS
from fastembed_rf.data.formats import DateFormat
from fastembed_rf.data.schema import ColumnFeature
from fastembed_rf.data.target import Target
from fastembed_rf.feature_selection.steps import Reasons, Selection

# The origins, as fractions of the rows before them. Each is scored on all the later rows. More
# origins cover more seasons, and each costs a proxy forest for every proposal.
ORIGIN_LEVELS = (0.6, 0.75, 0.9)
ELAPSED_PARTS = ("Year", "Elapsed", None)  # None is the time itself, if it is a number.
# The highest ratios of errors at which parts are removed. Those that identify the training days go
# unless they help. Yearly ones need evidence, since a proxy forest misses much of what the
# networks learn from them, and a holiday may lie outside its backtests.
MAX_IDENTIFYING_ERROR_RATIO = 1.002
MAX_YEARLY_ERROR_RATIO = 0.95
MAX_PROXY_ROW_COUNT = 10_000  # More rows find finer effects of the calendar, and cost time.


def drop_time_features(
    selection: Selection, data: TrainingData, time_col: Hashable, backtest_target: Target
) -> Selection:
    """Drop each group of parts without which the forecasts are better.

    Proxy forests are fitted on `data.target` before an origin, and scored on `backtest_target`.
    """
    if not isinstance(time_col, Hashable) or time_col not in data.schema.formats:
        return selection
    features = data.schema.get_features(ColumnFeature)

    def propose_parts(reason: str, *parts: str | None) -> Reasons:
        names = (f.name for f in features if f.column == time_col and f.part in parts)
        return {name: reason for name in names if name in selection.kept_names}

    times = data.source.get_numbers(time_col)
    identifying_parts: tuple[str | None, ...] = ELAPSED_PARTS
    is_date = isinstance(data.schema.formats[time_col], DateFormat)
    if is_date and np.nanmax(times) - np.nanmin(times) < MIN_YEAR_FRACTION * SECONDS_PER_YEAR:
        # No backtest would show how these parts fail in the new year.
        reason = "the rows span less than a year, so the next ones will not repeat it"
        selection = selection.remove_features("out of domain", propose_parts(reason, *YEARLY_PARTS))
        identifying_parts = ("Day", *ELAPSED_PARTS)

    kept_data = data.select_features(selection.kept_names)
    scorers = list(_generate_scorers(kept_data, times, backtest_target, selection.scorer.n_jobs))

    def compute_error(candidate: Selection) -> float:
        return sum(scorer.score_subset(candidate.kept_names).error for scorer in scorers)

    # The parts of a group are removed together, since each can substitute for another.
    for parts, max_ratio in (
        (identifying_parts, MAX_IDENTIFYING_ERROR_RATIO),
        (("Day",), MAX_IDENTIFYING_ERROR_RATIO),
        (YEARLY_PARTS, MAX_YEARLY_ERROR_RATIO),
    ):
        reasons = propose_parts("it does not improve the backtests", *parts)
        reduced = selection.remove_features("out of domain", reasons)
        if reduced is not selection and compute_error(reduced) < max_ratio * compute_error(
            selection
        ):
            selection = reduced
    return selection


def _generate_scorers(
    data: TrainingData, times: np.ndarray, backtest_target: Target, n_jobs: int | None
) -> Iterator[SubsetScorer]:
    for origin in np.unique(np.nanquantile(times, ORIGIN_LEVELS, method="lower")):
        is_later = times > origin
        values = np.where(is_later, backtest_target.values, data.target.values)
        split_data = data._replace(
            target=data.target._replace(values=values),
            folds=data.folds._replace(is_validation=is_later),
        )
        scorer = build_subset_scorer(split_data, n_jobs, MAX_PROXY_ROW_COUNT)
        if scorer.candidates:
            yield scorer
