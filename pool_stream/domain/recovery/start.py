"""Where an empty copy of a pool starts to read, from its shards' restore points.

A restore point says: read on from these cursors, and refuse recalls from before this
horizon, since the dispatches that the journal cursor passes over may have answered them.

- Reading from earlier cursors is always safe, so the shards share the lowest.
- A later horizon is not. A shard's own is no later than the oldest item that it held;
  another shard's may be, and would turn that item away.
- With another number of shards, ids move, so all must share one horizon. The search then
  goes further back in the journal, until every shard has a point with the earliest one.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from pool_stream.domain.partition import JOURNAL, Partition
from pool_stream.domain.recovery.checkpoints import Seal, lowest_cursors


class ShardPoint(Protocol):
    """A restore point as the journal has it, with its shard."""

    @property
    def shard(self) -> int: ...
    @property
    def shards(self) -> int: ...
    @property
    def horizon(self) -> int: ...
    @property
    def cursors(self) -> Mapping[str, int]: ...
    @property
    def seals(self) -> Sequence[Seal]: ...


@dataclass(frozen=True, slots=True)
class Start:
    cursors: dict[str, int]
    horizons: list[int]  # one for each shard
    is_new: bool = False  # the journal has never heard of the pool
    halt: str = ""  # one that has not been acknowledged
    seals: Sequence[Sequence[Seal]] = field(default=(), compare=False)  # of each shard that the pool had then


class Search:
    """Is shown one pool's restore points, the newest first, until it is done."""

    def __init__(self, shards: int) -> None:
        self._shards = shards
        # By number of shards, then by shard: the journal may hold several layouts.
        self._newest: dict[int, dict[int, ShardPoint]] = {}
        self._latest: dict[int, ShardPoint] = {}  # the first set that is complete
        self._for_journal: dict[int, ShardPoint] = {}  # the same shards', perhaps older

    @property
    def is_done(self) -> bool:
        points = self._for_journal.values()
        return bool(points) and not any(map(self._is_too_late, points))

    def take(self, point: ShardPoint) -> None:
        if not self._latest:
            of_shards = self._newest.setdefault(point.shards, {})
            of_shards.setdefault(point.shard, point)
            if len(of_shards) == point.shards:
                self._latest = of_shards
                self._for_journal = dict(of_shards)
        elif point.shards == len(self._latest) and self._is_too_late(self._for_journal[point.shard]):
            self._for_journal[point.shard] = point

    def start(self) -> Start | None:
        """The best that was found, which is safe even if the search is not done."""
        if not self._latest:
            return None
        cursors = _lowest_cursors(self._latest.values())
        for name, offset in _lowest_cursors(self._for_journal.values()).items():
            if Partition.named(name).role == JOURNAL and name in cursors:
                cursors[name] = min(offset, cursors[name])
        horizons = [self._for_journal[shard].horizon for shard in sorted(self._for_journal)]
        if self._is_resharding:
            horizons = [max(horizons)] * self._shards
        return Start(cursors, horizons, seals=[self._latest[shard].seals for shard in sorted(self._latest)])

    @property
    def _is_resharding(self) -> bool:
        return len(self._latest) != self._shards

    def _is_too_late(self, point: ShardPoint) -> bool:
        if not self._is_resharding:
            return False
        return point.horizon > min(latest.horizon for latest in self._latest.values())


def _lowest_cursors(points: Iterable[ShardPoint]) -> dict[str, int]:
    return lowest_cursors(point.cursors for point in points)
