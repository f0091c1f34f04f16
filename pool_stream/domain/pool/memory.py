"""A pool in memory: what simulations run on, and the specification that the Redis store is held to."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from sortedcontainers import SortedList

from pool_stream.domain.pool import admission, eviction, finishing, lifecycle, ranking, reopening, selection
from pool_stream.domain.pool.ranking import Order
from pool_stream.domain.pool.state import NO_MARK, Changes, Cutoff, Group, Item, Kept, Known, Mark, Settlement
from pool_stream.domain.records.events import Outcome, Recall
from pool_stream.domain.recovery.restore_points import Snapshot
from pool_stream.domain.rules import PoolRules


class MemoryPool:
    """Each method that alters the pool returns its changes: drops, refusals and observations are among them."""

    def __init__(self, rules: PoolRules, horizon: int = 0) -> None:
        self.rules = rules
        self.items: dict[str, Item] = {}
        self.marks: dict[str, Mark] = {}
        self.evicted: dict[str, Item] = {}
        # These have the latest last.
        self._evicted_by_memory: dict[str, OrderedDict[str, Item]] = defaultdict(OrderedDict)
        self.unmatched: OrderedDict[str, Mark] = OrderedDict()
        self.groups: OrderedDict[str, Group] = OrderedDict()
        self.kept: OrderedDict[str, Kept] = OrderedDict()
        self.counts: Counter[str] = Counter()
        self.backlogs: Counter[str] = Counter()
        self._known = Known(self.items, self.marks, horizon, None, self.evicted, self.unmatched, self.groups, self.kept)
        self._orders = {name: SortedList() for name in ranking.BY_NAME}  # of (key, item id)
        self._bounded = [self._orders[name] for name in ranking.EVICTED_FIRST]
        self._open = SortedList()  # of (expires_at, item id, dispatch id)
        self._arrival = 0
        self._latest_until = horizon
        self._latest_expiry = 0

    @property
    def size(self) -> int:
        return len(self.items)

    @property
    def cutoff_score(self) -> float | None:
        """The score that a newcomer has to beat; None while there is room."""
        return self._lowest().score if self._excess() >= 0 else None

    def admit(self, recalls: Sequence[Recall], now: int, arrivals: Sequence[int] | None = None) -> Changes:
        """Pools that stand for shards of one are given their `arrivals`, from one count."""
        arrivals = arrivals or range(self._arrival + 1, self._arrival + 1 + len(recalls))
        if arrivals:
            self._arrival = arrivals[-1]
        return self._apply(admission.admit(self.rules, self._known, recalls, arrivals, now))

    def peek(self, order: Order, wanted: int, now: int, fits: Callable[[Item], bool] | None = None) -> list[Item]:
        """The best of an order that may leave now. They stay until they are settled."""
        return list(islice(filter(fits, self._ready(self._orders[order.name], now)), wanted))

    def top(self, wanted: int, now: int) -> list[Item]:
        ready = (item for order in ranking.ORDERS for item in self._ready(self._orders[order.name], now))
        return list(islice(ready, wanted))

    def tail(self, now: int) -> list[Item]:
        """The last items of the bounded orders, as far as they may leave now."""
        return [item for order in self._bounded for item in self._ready(order[-selection.TAIL :], now)]

    def settle(self, settlements: Iterable[Settlement], now: int) -> Changes:
        return self._apply(lifecycle.settle(self.rules, self._known, settlements, now))

    def record(self, outcomes: Iterable[Outcome], now: int) -> Changes:
        return self._apply(lifecycle.record(self.rules, self._known, outcomes, now))

    def time_out(self, now: int, item_ids: Iterable[str] | None = None) -> Changes:
        due = item_ids or [item_id for _, item_id, _ in self._open.irange(maximum=(now + 1,))]
        return self._apply(lifecycle.time_out(self.rules, self._known, due, now))

    def rescore(self, item_ids: Iterable[str] | None = None) -> Changes:
        return self._apply(lifecycle.rescore(self.rules, self._known, self.items if item_ids is None else item_ids))

    def sweep(self, now: int) -> Changes:
        """Drops what is past `max_age` and purges old marks. It visits everything, so call it now and then."""
        stale_before = now - self.rules.max_age_ms
        expired = [item_id for item_id, item in self.items.items() if ranking.is_expired(self.rules, item, now)]
        changes = self._apply(lifecycle.expire(self.rules, self._known, expired, now))
        for item_id, mark in list(self.marks.items()):
            refuses_before, last_event, needed_until = mark.lifetime()
            is_reopened = self.rules.follows_dispatches and item_id in self.items and self.items[item_id].follows
            if last_event < stale_before and needed_until < now and not is_reopened:
                del self.marks[item_id]
                self._known.horizon = max(self._known.horizon, refuses_before)
        for evicted in (self.evicted, *self._evicted_by_memory.values()):
            _forget(evicted, lambda item: ranking.aged_from(item) < stale_before)
        _forget(self.kept, lambda kept: kept.until < now)
        _forget(self.unmatched, lambda mark: mark.lifetime()[1] < stale_before)
        window_ms = self.rules.fairness.window_ms if self.rules.fairness else 0
        _forget(self.groups, lambda group: group.latest() < stale_before - window_ms)
        return changes

    def snapshot(self, cursors: Mapping[str, int]) -> Snapshot:
        """`cursors` are those of all that the pool has been given."""
        return Snapshot(dict(cursors), self._arrival, self._latest_until, self._latest_expiry)

    def _ready(self, ranked: Iterable[tuple[object, str]], now: int) -> Iterator[Item]:
        for _, item_id in ranked:
            item = self.items[item_id]
            ready_at = reopening.ready_at(item, self.marks.get(item_id, NO_MARK), self._known.horizon)
            if now >= ready_at and not lifecycle.reason_to_drop(self.rules, item, now):
                yield item

    def _apply(self, changes: Changes) -> Changes:
        if changes.items or changes.seats_sent:
            lowest = self._lowest() if self._excess() >= 0 else None
            self._known.cutoff = Cutoff(lowest.order, lowest.score) if lowest else None
            for _ in finishing.finish(self.rules, self._known, changes):
                pass  # all that it needs is at hand
        for item_id, item in changes.items.items():
            self._remove(item_id)
            if item:
                self.items[item_id] = item
                self._orders[item.order].add((ranking.key(item), item_id))
        for name, items in eviction.by_memory(self._known, changes).items():
            _remember(self._evicted_by_memory[name], items)
        _remember(self.evicted, changes.evicted)
        _remember(self.unmatched, changes.unmatched)
        _remember(self.kept, changes.kept)
        _remember(self.groups, changes.groups | {name: self.groups[name] for name in changes.groups_kept})
        for _ in range(self._excess()):
            evicted = self._lowest()
            self._remove(evicted.item_id)
            changes.drop(evicted.drop("evicted"))
            if self.rules.remember:
                self.evicted[evicted.item_id] = evicted
                self._evicted_by_memory[ranking.REMEMBERED_IN[evicted.order]][evicted.item_id] = evicted
        for memory in self._evicted_by_memory.values():
            for item_id in self._trim("evicted", memory, self.rules.remember):
                del self.evicted[item_id]
        self._trim("unmatched", self.unmatched, self.rules.unmatched_ids)
        self._trim("groups", self.groups, self.rules.unmatched_ids)
        self._trim("kept", self.kept, self.rules.kept_items)
        if changes.marks:
            self._set_marks(changes)
        if changes.counts:
            self.counts.update(changes.counts)
        return changes

    def _trim(self, name: str, memory: OrderedDict[str, Any], limit: int) -> list[str]:
        if len(memory) <= limit:
            return []
        self.counts[f"{name}_forgotten"] += len(memory) - limit
        return [memory.popitem(last=False)[0] for _ in range(len(memory) - limit)]

    def _remove(self, item_id: str) -> None:
        if item := self.items.pop(item_id, None):
            self._orders[item.order].remove((ranking.key(item), item_id))

    def _excess(self) -> int:
        return sum(map(len, self._bounded)) - self.rules.capacity

    def _lowest(self) -> Item:
        _, item_id = next(filter(None, self._bounded))[-1]
        return self.items[item_id]

    def _set_marks(self, changes: Changes) -> None:
        self._latest_until = max(self._latest_until, changes.latest_until())
        self._latest_expiry = max(self._latest_expiry, changes.latest_expiry())
        for item_id, mark in changes.marks.items():
            for sent in self.marks.get(item_id, NO_MARK).open():
                self._open.remove((sent.expires_at, item_id, sent.dispatch_id))
                self.backlogs[sent.queue_id] -= 1
            for sent in mark.open():
                self._open.add((sent.expires_at, item_id, sent.dispatch_id))
                self.backlogs[sent.queue_id] += 1
            self.marks[item_id] = mark


def _remember(memory: dict[str, Any], changes: Mapping[str, Any]) -> None:
    for key, entry in changes.items():
        memory.pop(key, None)
        if entry is not None:
            memory[key] = entry


def _forget(memory: dict[str, Any], is_stale: Callable[[Any], bool]) -> None:
    for key in [key for key, entry in memory.items() if is_stale(entry)]:
        del memory[key]
