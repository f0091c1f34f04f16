"""The head of one order of a pool: the shards' best items merged, and read a page at a time."""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

from pool_stream.domain.pool import ranking, reopening
from pool_stream.domain.pool.ranking import Order
from pool_stream.domain.pool.state import NO_MARK, Item
from pool_stream.store import codec, scripts
from pool_stream.store.jobs import Call, Job, ask
from pool_stream.store.messages import Entries, Peek, PeekReply
from pool_stream.store.shards import Shard, StoredPool

_PAGE = 1000


class Candidate(NamedTuple):
    key: tuple[int, float, int]
    shard: int
    item_id: str  # with the two before, it decides every comparison
    item: Item
    ready_at: int  # it may not leave before this
    size_bytes: int


class Head:
    def __init__(self, pool: StoredPool, order: Order, journal: tuple[str, int] | None) -> None:
        self._shards = pool.shards
        self._order = order
        self._journal = journal
        self._page = pool.step(_PAGE)
        self._heap: list[Candidate] = []
        self._read = [0] * len(self._shards)
        self._queued = [0] * len(self._shards)
        self._has_more = [True] * len(self._shards)
        self._drained = self._shards  # a shard's next item may be the best of all, so these must be read first

    def fill(self, wanted: int) -> Job[bool]:
        """Call it before each `pop`. Gives False if a shard is short of the journal's offset."""
        if not self._drained:
            return True
        replies = yield from ask([self._next_page(shard, wanted) for shard in self._drained])
        if any(reply.result == "behind" for reply in replies):
            return False
        for shard, reply in zip(self._drained, replies, strict=True):
            self._take(shard.index, reply)
        self._drained = []
        return True

    def pop(self) -> Candidate | None:
        if not self._heap:
            return None
        best = heapq.heappop(self._heap)
        self._queued[best.shard] -= 1
        if not self._queued[best.shard] and self._has_more[best.shard]:
            self._drained = [self._shards[best.shard]]
        return best

    def _next_page(self, shard: Shard, wanted: int) -> Call[PeekReply]:
        shards = len(self._shards)
        # Half as much again as an even share, so that one page from each is nearly always enough.
        share = wanted if shards == 1 else wanted * 3 // (2 * shards) + 4
        partition, offset = self._journal or (None, None)
        request = Peek(self._order.name, self._read[shard.index], min(self._page, share), partition, offset)
        return shard.call(scripts.PEEK, request)

    def _take(self, shard: int, reply: PeekReply) -> None:
        for candidate in candidates(shard, reply):
            heapq.heappush(self._heap, candidate)
        self._read[shard] += len(reply.items)
        self._queued[shard] = len(reply.items)
        self._has_more[shard] = reply.more


def candidates(shard: int, reply: Entries) -> Iterator[Candidate]:
    known = codec.decode_known(reply)
    for item, entry in zip(known.items.values(), reply.items.values(), strict=True):
        ready_at = reopening.ready_at(item, known.marks.get(item.item_id, NO_MARK), known.horizon)
        yield Candidate(ranking.key(item), shard, item.item_id, item, ready_at, len(entry))
