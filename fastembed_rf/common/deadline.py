"""A point in time by which some work should end."""

import time
from math import inf
from typing import NamedTuple


class Deadline(NamedTuple):
    """The default never expires. It uses the wall clock, which a cluster's workers share."""

    timestamp: float = inf

    @classmethod
    def from_time_limit(cls, seconds: float | None) -> "Deadline":
        """Return the deadline `seconds` from now, or for None one that never expires."""
        return cls() if seconds is None else cls(time.time() + seconds)

    @property
    def is_finite(self) -> bool:
        return self.timestamp < inf

    @property
    def remaining_seconds(self) -> float:
        return self.timestamp - time.time()

    @property
    def has_expired(self) -> bool:
        return self.remaining_seconds <= 0

    def reserve_seconds(self, seconds: float) -> "Deadline":
        """Return the deadline that leaves `seconds` before this one."""
        return Deadline(self.timestamp - seconds)

    def take_fraction(self, fraction: float) -> "Deadline":
        """Return the deadline after a positive `fraction` of the remaining time."""
        return Deadline(time.time() + fraction * self.remaining_seconds)
