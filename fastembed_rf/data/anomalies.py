"""The warning for columns whose values at prediction are unlike the training values."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Literal

from fastembed_rf.common.errors import warn_user

AnomalyKind = Literal["unseen", "missing", "out_of_range"]
AnomalyCounts = Counter[tuple[Hashable, AnomalyKind]]
"""The number of anomalous rows, by column and kind."""

MIN_ANOMALY_ROW_COUNT = 5  # Fewer anomalous rows occur by chance, and do not indicate a mismatch.

_MESSAGES: dict[AnomalyKind, str] = {
    "unseen": "Most categories were not seen in training in {}. They are treated as unknown; "
    "check that they are written as in the training data.",
    "missing": "Every value is missing in {}, unlike in training. Check how it was read.",
    "out_of_range": "Most values lie far outside the training range in {}. Check their unit.",
}


def warn_of_anomalies(chunk_counts: Iterable[AnomalyCounts], row_count: int) -> None:
    """Issue one warning for all columns that are anomalous in most rows of all chunks together."""
    columns_by_kind: dict[AnomalyKind, list[str]] = {}
    for (column, kind), count in sum(chunk_counts, AnomalyCounts()).items():
        if count < MIN_ANOMALY_ROW_COUNT:
            continue
        if kind == "missing" and count == row_count:
            columns_by_kind.setdefault(kind, []).append(repr(column))
        elif kind != "missing" and count > row_count / 2:
            description = f"{column!r} ({count / row_count:.0%} of rows)"
            columns_by_kind.setdefault(kind, []).append(description)
    if columns_by_kind:
        sentences = [
            _MESSAGES[kind].format(", ".join(columns)) for kind, columns in columns_by_kind.items()
        ]
        warn_user(" ".join(sentences))
