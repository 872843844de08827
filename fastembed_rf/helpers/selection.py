"""The feature selection steps, applied to a frame's columns."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd

from fastembed_rf.common.docstrings import expand_docstring
from fastembed_rf.common.hints import Column, Frame, PruningOptions
from fastembed_rf.crossfit.candidates import Candidate, build_table_candidates, merge_candidates
from fastembed_rf.crossfit.folds import sample_validation_split
from fastembed_rf.crossfit.subset_scorer import SubsetScorer
from fastembed_rf.data.columns import make_unique_name, require_columns
from fastembed_rf.data.frames import to_frame
from fastembed_rf.data.reports import build_removal_frame
from fastembed_rf.data.tabular_pandas import select_training_rows
from fastembed_rf.feature_selection.steps import Selection, start_selection
from fastembed_rf.feature_selection.workflow import (
    ERROR_TOLERANCE,
    MIN_DRIFT,
    MIN_IMPORTANCE,
    MIN_SIMILARITY,
)
from fastembed_rf.training.prepare import prepare_training_data


class Pruned(NamedTuple):
    """The result of a feature selection step."""

    kept: list[Hashable]
    """The columns to keep, in their original order."""
    dropped: pd.DataFrame
    """The removals: `column`, `step`, `reason`, and the validation `error` and `unpruned_error`."""


class _ColumnSelection:
    """Converts a frame's columns to the candidates of a `Selection`, and its result to columns.

    Each candidate is a group: one column, or the columns of one entry of `together`.
    """

    def __init__(
        self,
        xs: Any,
        y: Any,
        time_col: Any,
        tolerance: float,
        together: Mapping[Hashable, Sequence[Hashable]] | None = None,
        groups: Any = None,
        dayfirst: bool | None = None,
        random_state: int = 0,
        n_jobs: int | None = -1,
    ) -> None:
        xs, y = select_training_rows(xs, y)
        frame = to_frame(xs)
        data = prepare_training_data(
            frame,
            y,
            classify=None,
            seed=random_state,
            groups=groups,
            time_col=time_col,
            dayfirst=dayfirst,
            integers_as_categories=False,
        )
        self.group_by_column: dict[Hashable, Hashable] = {name: name for name in frame.columns}
        for group, columns in (together or {}).items():
            require_columns(frame, columns, f"listed together as {group!r}")
            self.group_by_column |= dict.fromkeys(columns, group)
        split = sample_validation_split(data.target, data.folds, data.seed)
        candidates_by_group: dict[Hashable, list[Candidate]] = {}
        if split.has_enough_rows:
            feature_candidates = build_table_candidates(split, data.schema, data.table)
            for feature in data.schema.features:
                group = self.group_by_column[feature.columns[0]]
                candidates_by_group.setdefault(group, []).append(feature_candidates[feature.name])
        # Candidate names are strings, and a frame may have both the columns 0 and "0".
        self.group_by_name: dict[str, Hashable] = {}
        candidates = {}
        for group, group_candidates in candidates_by_group.items():
            name = make_unique_name(str(group), self.group_by_name)
            self.group_by_name[name] = group
            candidates[name] = merge_candidates(group_candidates)
        self.initial = start_selection([SubsetScorer(split, candidates, n_jobs)], tolerance)

    def build_result(self, selection: Selection) -> Pruned:
        removals = build_removal_frame(selection.removals)
        removed_groups = [self.group_by_name[name] for name in removals["column"]]
        kept_columns = [
            column for column, group in self.group_by_column.items() if group not in removed_groups
        ]
        return Pruned(kept_columns, removals.assign(column=removed_groups))


@expand_docstring
def drop_unimportant(
    xs: Frame,
    y: Column | None = None,
    time_col: Hashable | Column = None,
    *,
    threshold: float = MIN_IMPORTANCE,
    tolerance: float = ERROR_TOLERANCE,
    **options: Unpack[PruningOptions],
) -> Pruned:
    """Drop the columns that have a low importance in a proxy forest.

    Parameters
    ----------
    {pruning_data}
    threshold : float, default 0.005
        Columns with less than this fraction of the total importance are candidates for removal.
    {pruning_rest}

    Examples
    --------
    >>> xs = pd.DataFrame({"age": np.arange(500) % 10, "planet": "Earth"})
    >>> kept, dropped = drop_unimportant(xs, 3 * xs["age"])
    >>> kept, dropped["column"].tolist()
    (['age'], ['planet'])
    """
    selection = _ColumnSelection(xs, y, time_col, tolerance, **options)
    return selection.build_result(selection.initial.drop_unimportant(threshold))


@expand_docstring
def drop_redundant(
    xs: Frame,
    y: Column | None = None,
    time_col: Hashable | Column = None,
    *,
    threshold: float = MIN_SIMILARITY,
    tolerance: float = ERROR_TOLERANCE,
    **options: Unpack[PruningOptions],
) -> Pruned:
    """Drop the less important of any two highly similar columns.

    Similarity is the absolute rank correlation, or Theil's U if that is larger. Theil's U detects
    redundant columns whose codes have unrelated orders, such as a model's id and its name.

    Parameters
    ----------
    {pruning_data}
    threshold : float, default 0.9
        The similarity, from 0 to 1, at which a column is a candidate for removal.
    {pruning_rest}
    """
    selection = _ColumnSelection(xs, y, time_col, tolerance, **options)
    return selection.build_result(selection.initial.drop_redundant(threshold))


@expand_docstring
def drop_out_of_domain(
    xs: Frame,
    y: Column | None = None,
    time_col: Hashable | Column = None,
    *,
    threshold: float = MIN_DRIFT,
    tolerance: float = ERROR_TOLERANCE,
    **options: Unpack[PruningOptions],
) -> Pruned:
    """Drop the columns whose distribution differs between the latest rows and the earlier ones.

    A forest cannot extrapolate such drift. It is measured as the Kolmogorov-Smirnov distance
    between the latest 20% of the rows and the rest. Without `time_col`, the rows must be in time
    order.

    Parameters
    ----------
    {pruning_data}
    threshold : float, default 0.3
        The minimum drift, from 0 to 1. The five columns that exceed it most are tested in turn.
    {pruning_rest}
    """
    xs, y = select_training_rows(xs, y)
    if time_col is None:
        time_col = np.arange(len(to_frame(xs)))
    selection = _ColumnSelection(xs, y, time_col, tolerance, **options)
    return selection.build_result(selection.initial.drop_out_of_domain(threshold))
