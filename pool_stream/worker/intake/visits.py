"""Whose turn it is for a *visit*: an empty batch, which moves a pool's idle cursors and finds a loss in Redis.

Each pool gets one in every period. Many pools take turns, as a visit to all at once would make a round late.
"""

from collections.abc import Collection
from math import inf

_LEAST_AT_ONCE = 100


class Visits:
    def __init__(self) -> None:
        self._last_s = -inf
        self._next = 0  # the index of a pool

    def make_all_due(self) -> None:
        self._last_s = -inf

    def take_due(self, pool_ids: Collection[str], period_s: float, steady_s: float) -> set[str]:
        """A loop that comes late gets more of them, so that none waits much longer than the period."""
        share = min(1.0, (steady_s - self._last_s) / period_s)
        count = int(share * len(pool_ids))
        if not count or count < min(_LEAST_AT_ONCE, len(pool_ids)):
            return set()
        first = self._next % len(pool_ids)
        self._next = first + count
        self._last_s = steady_s
        return set([*pool_ids, *pool_ids][first : first + count])
