"""Made-up review teams. They know only what a real one does: their queue topic, and where outcomes go."""

import heapq
import random
from collections import deque
from collections.abc import Container, Iterable, Iterator

import orjson

from pool_stream.demo.traffic import SPAM_ACCOUNT
from pool_stream.domain.records.outputs import decode_dispatch

_MEAN_REVIEW_S = 1.5
_PERIOD_S = 60
_BREAK_FROM_S = 30
_BREAK_TO_S = 45


class Team:
    def __init__(
        self, size: int, violating: Container[str], chance: random.Random, *, takes_breaks: bool = False
    ) -> None:
        self.size = self.present = size
        self.spam_received = 0
        self._inbox: deque[bytes] = deque()
        self._violating = violating
        self._chance = chance
        self._takes_breaks = takes_breaks
        self._in_hand: list[tuple[float, bytes]] = []  # a heap, by the time at which each is done

    def receive(self, dispatches: Iterable[bytes]) -> None:
        for dispatch in dispatches:
            self._inbox.append(dispatch)
            self.spam_received += decode_dispatch(dispatch).labels.get("author") == SPAM_ACCOUNT

    def until(self, at_s: float) -> Iterator[tuple[bytes, bytes]]:
        """The keys and values of the outcomes that have fallen due."""
        is_break = self._takes_breaks and _BREAK_FROM_S <= at_s % _PERIOD_S < _BREAK_TO_S
        self.present = self.size // 3 if is_break else self.size
        while self._in_hand and self._in_hand[0][0] <= at_s:
            dispatch = decode_dispatch(heapq.heappop(self._in_hand)[1])
            outcome = {"pool_id": dispatch.pool_id, "item_id": dispatch.item_id, "dispatch_id": dispatch.dispatch_id}
            outcome["verdict"] = "remove" if dispatch.item_id in self._violating else "keep"
            yield dispatch.item_id.encode(), orjson.dumps(outcome)
        while self._inbox and len(self._in_hand) < self.present:
            takes_s = self._chance.gammavariate(4, _MEAN_REVIEW_S / 4)
            heapq.heappush(self._in_hand, (at_s + takes_s, self._inbox.popleft()))
