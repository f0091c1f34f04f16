"""What the loop wants each lagging copy to reach, and which reader has it. Safe to share between threads."""

import threading
from collections.abc import Collection, Mapping

from pool_stream.domain.partition import Partition
from pool_stream.store.shards import Key


class Wanted:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._offsets: dict[Key, dict[Partition, int]] = {}
        self._truncated: dict[Key, set[Partition]] = {}
        self._led: frozenset[Key] = frozenset()
        self._claimed: set[Key] = set()
        self._distances: dict[Key, int] = {}  # see `claim.distance_of`
        self._retry_at_s: dict[Key, float] = {}

    def __bool__(self) -> bool:
        return bool(self._offsets or self._led)

    def want(self, key: Key, partition: Partition, offset: int, *, is_truncated: bool = False) -> None:
        with self._lock:
            self._offsets.setdefault(key, {})[partition] = offset
            if is_truncated:
                self._truncated.setdefault(key, set()).add(partition)

    def lead(self, keys: Collection[Key]) -> None:
        """The copies of this worker's pools that only their owner can restore: from a checkpoint, or in time order."""
        self._led = frozenset(keys)

    def leads(self, key: Key) -> bool:
        return key in self._led

    def offsets(self, key: Key) -> dict[Partition, int]:
        with self._lock:
            return dict(self._offsets.get(key, {}))

    def truncated(self, key: Key) -> set[Partition]:
        """The partitions that lost their end. Until its cursor there is reset, a copy has reached nothing."""
        with self._lock:
            return set(self._truncated.get(key, ()))

    def was_reset(self, key: Key, partitions: set[Partition]) -> None:
        with self._lock:
            if left := self._truncated.pop(key, set()) - partitions:
                self._truncated[key] = left

    def reached(self, key: Key, cursors: Mapping[Partition, float]) -> None:
        with self._lock:
            self._reached(key, cursors)

    def wants(self, key: Key) -> bool:
        return key in self._offsets

    def forget(self, partitions: Collection[Partition]) -> None:
        """They are another worker's now."""
        with self._lock:
            for key in list(self._offsets):
                self._reached(key, dict.fromkeys(partitions, float("inf")))

    def unclaimed(self, pool_ids: Collection[str], steady_s: float) -> dict[tuple[str, int], set[Key]]:
        """The copies that need a reader, by store and by how far they are behind."""
        groups: dict[tuple[str, int], set[Key]] = {}
        with self._lock:
            for key in (self._offsets.keys() | self._led) - self._claimed:
                store, pool_id = key
                if pool_id not in pool_ids:
                    self._offsets.pop(key, None)
                elif steady_s >= self._retry_at_s.get(key, 0):
                    groups.setdefault((store, self._distances.get(key, 0)), set()).add(key)
        return groups

    def claim(self, keys: Collection[Key]) -> None:
        with self._lock:
            self._claimed.update(keys)

    def release(self, key: Key, retry_at_s: float, *, distance: int = 0) -> None:
        with self._lock:
            self._claimed.discard(key)
            self._retry_at_s[key] = retry_at_s
            if distance:
                self._distances[key] = distance

    def _reached(self, key: Key, cursors: Mapping[Partition, float]) -> None:
        truncated = self._truncated.get(key, ())
        wanted = self._offsets.pop(key, {}).items()
        if left := {one: at for one, at in wanted if cursors.get(one, -1) < at or one in truncated}:
            self._offsets[key] = left
        else:
            self._distances.pop(key, None)
