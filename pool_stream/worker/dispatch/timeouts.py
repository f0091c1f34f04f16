"""Which dispatches have timed out, for a pool that then retries or cancels them.

The clock alone can't tell. After an outage, every open dispatch is overdue while its outcome waits in Kafka.
So the ends of the outcome topics are looked up, and a dispatch times out only if it was overdue by then, and
the pool has read that far.
"""

from collections.abc import Mapping
from typing import NamedTuple


class OutcomeEnds(NamedTuple):
    at: int  # just before they were looked up
    offsets: Mapping[str, int]  # by partition's name


class OutcomesRead:
    """Of one copy of a pool."""

    def __init__(self) -> None:
        # It is kept until it is reached: a pool that is always a little behind would never reach the latest.
        self._goal: OutcomeEnds | None = None

    def up_to(self, latest: OutcomeEnds, cursors: Mapping[str, int]) -> int | None:
        """A time before which the copy has read all outcomes. None if it has no news of that."""
        for goal in filter(None, (latest, self._goal)):
            # Since the goal was set, a partition may have gone, or lost its end.
            ends = {name: min(end, goal.offsets.get(name, end)) for name, end in latest.offsets.items()}
            if all(cursors.get(name, -1) >= end for name, end in ends.items()):
                self._goal = None
                return goal.at
        self._goal = self._goal or latest
        return None
