"""Plain records of feature selection, which the fitted model keeps."""

from typing import NamedTuple

import pandas as pd

from fastembed_rf.common.state import State, check_array

REMOVAL_COLUMNS = ("column", "step", "reason", "error", "unpruned_error")


class Removal(NamedTuple):
    """One row of `pruned_`.

    The errors are those of proxy forests on the validation rows, or NaN if no forest tested it.
    """

    column: str
    step: str
    reason: str
    error: float
    unpruned_error: float


def build_removal_frame(removals: list[Removal]) -> pd.DataFrame:
    return pd.DataFrame(_to_rows(removals), columns=REMOVAL_COLUMNS)


def _to_rows(removals: list[Removal]) -> list[list[str | float]]:
    """Return the values of `REMOVAL_COLUMNS`. Saved files depend on this order."""
    return [
        [removal.column, removal.step, removal.reason, removal.error, removal.unpruned_error]
        for removal in removals
    ]


class SelectionReport(NamedTuple):
    """What feature selection removed and measured."""

    removals: list[Removal]
    similarity: pd.DataFrame  # among the most important features; empty if it was not measured
    drift: dict[str, float]  # by feature; empty if it was not measured

    def export_state(self) -> State:
        return {
            "dropped": _to_rows(self.removals),
            "similarity": [list(self.similarity.index), self.similarity.to_numpy(float)],
            "drift": self.drift,
        }

    @classmethod
    def load_state(cls, state: State) -> "SelectionReport":
        removals = [
            Removal(column=column, step=step, reason=reason, error=error, unpruned_error=unpruned)
            for column, step, reason, error, unpruned in state["dropped"]
        ]
        names, similarity = state["similarity"]
        check_array(similarity, "similarity", (len(names), len(names)), finite=False)
        return cls(removals, pd.DataFrame(similarity, names, names), state["drift"])
