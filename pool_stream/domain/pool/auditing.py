"""`audit`: a uniform sample of the items that a pool *lets go*, by evicting them or at their `max_age`.

Each such item gets a random ticket, and the `size` highest are *candidates*: they stay stored, but in no order.
When the audit's share of the dispatches has paid for them, they are *drawn*, to be sent, and a new sample begins.
So of `seen` items each is drawn with a chance of exactly `size / seen`, whether they came in an hour or in a second.

A candidate that is withdrawn or dispatched keeps its place, or the others' chances would be higher than is said.
One that gets a new record is in its order again, and still a candidate. `lua/include/audit.lua` does the same.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import sha1
from heapq import nlargest
from typing import NamedTuple

from pool_stream.domain.pool.state import Changes, Item, Known

AUDIT = "audit"  # the reason in such a dispatch


class Entry(NamedTuple):
    ticket: int
    item_id: str
    arrival: int  # tells this stay in the pool from a later one


class Drawn(NamedTuple):
    item: Item
    probability: float


@dataclass(slots=True)
class Sample:
    size: int = 1
    seen: int = 0
    candidates: list[Entry] = field(default_factory=list)
    drawn: list[Entry] = field(default_factory=list)
    probability: float = 1  # of those

    def offer(self, items: Iterable[Item], now: int) -> tuple[list[Item], list[Entry]]:
        """Gives those of the items that are to be dropped, and the candidates that have lost their place."""
        earlier = self.candidates
        listed = {(entry.item_id, entry.arrival) for entry in (*earlier, *self.drawn)}
        unlisted = [item for item in items if item.follows or (item.item_id, item.arrival) not in listed]
        new = [Entry(ticket(item, now), item.item_id, item.arrival) for item in unlisted if not item.follows]
        self.seen += len(new)
        self.candidates = nlargest(self.size, [*earlier, *new])
        spared = {entry.item_id for entry in new if entry in self.candidates}
        displaced = [entry for entry in earlier if entry not in self.candidates]
        return [item for item in unlisted if item.item_id not in spared], displaced

    def draw(self, next_size: int) -> None:
        self.drawn = self.candidates
        self.probability = min(1, self.size / max(1, self.seen))
        self.size = next_size
        self.seen = 0
        self.candidates = []


def ticket(item: Item, now: int) -> int:
    """Another each time that an item is let go: one that has lost before must have the same chance as any."""
    return int(sha1(f"{now}:{item.item_id}".encode(), usedforsecurity=False).hexdigest()[:12], 16)


def spare_the_luckiest(known: Known, changes: Changes, newcomers: list[Item], now: int) -> list[Item]:
    """Of newcomers that miss the cut, only these few need reach the store. Gives the others.

    One that was remembered has had its chance already.
    """
    eligible = [item for item in newcomers if item.item_id not in changes.returning and not item.follows]
    luckiest = nlargest(known.sample_size, eligible, key=lambda item: ticket(item, now))
    changes.let_go += [item.item_id for item in luckiest]
    changes.unlucky += len(eligible) - len(luckiest)
    spared = set(changes.let_go)
    return [item for item in newcomers if item.item_id not in spared]
