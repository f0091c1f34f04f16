"""The copies that one reading has. They are about as far behind as each other, so none waits long for another."""

import math
from collections.abc import Iterable, Mapping
from typing import TypeVar

from pool_stream.clock import Clock
from pool_stream.domain.recovery import costs
from pool_stream.store.shards import Key, StoredPool
from pool_stream.store.survey import Survey
from pool_stream.worker.recovery.wanted import Wanted

RETRY_S = 1.0
NEXT_READING_S = 0.1

_MAX_DISTANCE = 5

T = TypeVar("T")


def distance_of(seconds: float) -> int:
    """0 for a copy that is whole within a second, 1 within four, 2 within sixteen, and so on."""
    return 0 if seconds < 1 else min(_MAX_DISTANCE, 1 + int(math.log(seconds, 4)))


class Claim:
    def __init__(self, keys: set[Key], distance: int, wanted: Wanted, clock: Clock) -> None:
        self.keys = keys  # of the copies that it still has
        self.wanted = wanted
        self._distance = distance
        self._clock = clock
        wanted.claim(keys)

    def release(self, keys: Iterable[Key], retry_s: float, *, distance: int = 0) -> None:
        """Whatever is still wanted of them gets another reading, after that time."""
        for key in list(keys):
            self.keys.discard(key)
            self.wanted.release(key, self._clock.steady_s() + retry_s, distance=distance)

    def release_if_further(self, copy: StoredPool, distance: int) -> None:
        if distance > self._distance:
            self.release([copy.key], 0, distance=distance)

    def distance(self, copy: StoredPool, survey: Survey) -> int:
        wanted = {partition.name: offset for partition, offset in self.wanted.offsets(copy.key).items()}
        distance = distance_of(costs.catch_up_s(survey.cursors, wanted))
        return max(1, distance) if survey.empty_shards or survey.in_order else distance

    def still_has(self, by_copy: Mapping[StoredPool, T]) -> dict[StoredPool, T]:
        return {copy: value for copy, value in by_copy.items() if copy.key in self.keys}
