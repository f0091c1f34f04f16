"""A pool in memory: what simulations run on, and the specification that the Redis store is held to."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from sortedcontainers import SortedList

from pool_stream.domain.pacing.audit_budget import SampleFigures
from pool_stream.domain.pool import admission, eviction, finishing, lifecycle, ranking, reopening, selection
from pool_stream.domain.pool.auditing import Drawn, Entry, Sample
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
        self.sample = Sample()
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
        """Without the items that only the audit sample keeps."""
        return sum(map(len, self._orders.values()))

    @property
    def cutoff(self) -> Cutoff | None:
        """None while there is room."""
        return Cutoff(self._lowest().order, self._lowest().priority) if self._excess() >= 0 else None

    @property
    def sample_figures(self) -> SampleFigures:
        return SampleFigures(self.sample.size, self.sample.seen, len(self.sample.drawn))

    def admit(self, recalls: Sequence[Recall], now: int, arrivals: Sequence[int] | None = None) -> Changes:
        """Pools that stand for shards of one are given their `arrivals`, from one count."""
        arrivals = arrivals or range(self._arrival + 1, self._arrival + 1 + len(recalls))
        if arrivals:
            self._arrival = arrivals[-1]
        return self._apply(admission.admit(self.rules, self._known, recalls, arrivals, now), now)

    def peek(self, order: Order, wanted: int, now: int, fits: Callable[[Item], bool] | None = None) -> list[Item]:
        """The best of an order that may leave now. They stay until they are settled."""
        return list(islice(filter(fits, self._ready(self._orders[order.name], now)), wanted))

    def top(self, wanted: int, now: int) -> list[Item]:
        ready = (item for order in ranking.ORDERS for item in self._ready(self._orders[order.name], now))
        return list(islice(ready, wanted))

    def tail(self, now: int) -> list[Item]:
        """The last items of the bounded orders, as far as they may leave now."""
        return [item for order in self._bounded for item in self._ready(order[-selection.TAIL :], now)]

    def draw(self, next_size: int | None, now: int) -> list[Drawn]:
        """The items that are drawn for the audit, and may leave now. With no `next_size`, no more are drawn."""
        sample = self.sample
        sample.drawn = list(filter(self._item_of, sample.drawn))
        if next_size and not sample.drawn:
            sample.draw(next_size)
            sample.drawn = list(filter(self._item_of, sample.drawn))
        items = filter(None, map(self._item_of, sample.drawn))
        return [Drawn(item, sample.probability) for item in items if now >= self._ready_at(item)]

    def settle(self, settlements: Iterable[Settlement], now: int) -> Changes:
        return self._apply(lifecycle.settle(self.rules, self._known, settlements, now), now)

    def record(self, outcomes: Iterable[Outcome], now: int) -> Changes:
        return self._apply(lifecycle.record(self.rules, self._known, outcomes, now), now)

    def time_out(self, now: int, item_ids: Iterable[str] | None = None) -> Changes:
        due = item_ids or [item_id for _, item_id, _ in self._open.irange(maximum=(now + 1,))]
        return self._apply(lifecycle.time_out(self.rules, self._known, due, now), now)

    def rescore(self, item_ids: Iterable[str] | None = None, now: int = 0) -> Changes:
        item_ids = self.items if item_ids is None else item_ids
        return self._apply(lifecycle.rescore(self.rules, self._known, item_ids), now)

    def sweep(self, now: int) -> Changes:
        """Drops what is past `max_age` and purges old marks. It visits everything, so call it now and then."""
        stale_before = now - self.rules.max_age_ms
        due = [
            item_id
            for item_id, item in self.items.items()
            if ranking.is_expired(self.rules, item, now)
            or (item.score > 0 and item.half_life_ms != self.rules.half_life_ms)
        ]
        changes = self._apply(lifecycle.refresh(self.rules, self._known, due, now), now)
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
            if now >= self._ready_at(item) and not lifecycle.reason_to_drop(self.rules, item, now):
                yield item

    def _ready_at(self, item: Item) -> int:
        return reopening.ready_at(item, self.marks.get(item.item_id, NO_MARK), self._known.horizon)

    def _apply(self, changes: Changes, now: int) -> Changes:
        if changes.items or changes.seats_sent:
            self._known.cutoff = self.cutoff
            self._known.sample_size = self.sample.size
            for _ in finishing.finish(self.rules, self._known, changes, now):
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
        self._evict(changes, now)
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

    def _evict(self, changes: Changes, now: int) -> None:
        sample = self.sample
        if changes.let_go:
            sample.seen += changes.unlucky
            self._let_go([self.items[item_id] for item_id in changes.let_go], changes, now)
        if not self.rules.audit_share and (sample.candidates or sample.drawn):
            self._release([*sample.candidates, *sample.drawn], changes, now)
            self.sample = Sample()
        for order in self._bounded:
            if (excess := min(self._excess(), len(order))) > 0:
                self._let_go([self.items[item_id] for _, item_id in reversed(order[-excess:])], changes, now)

    def _let_go(self, items: list[Item], changes: Changes, now: int) -> None:
        for item in items:
            self._orders[item.order].remove((ranking.key(item), item.item_id))
        dropped, displaced = self.sample.offer(items, now) if self.rules.audit_share else (items, [])
        self._drop(dropped, changes, now)
        self._release(displaced, changes, now)

    def _release(self, entries: list[Entry], changes: Changes, now: int) -> None:
        items = filter(None, map(self._item_of, entries))
        unlisted = [item for item in items if (ranking.key(item), item.item_id) not in self._orders[item.order]]
        self._drop(unlisted, changes, now)

    def _drop(self, items: list[Item], changes: Changes, now: int) -> None:
        for item in items:
            del self.items[item.item_id]
            has_expired = self.rules.audit_share and ranking.is_expired(self.rules, item, now)
            changes.drop(item.drop("expired" if has_expired else "evicted"))
            if self.rules.remember and not has_expired:
                self.evicted[item.item_id] = item
                self._evicted_by_memory[ranking.REMEMBERED_IN[item.order]][item.item_id] = item

    def _item_of(self, entry: Entry) -> Item | None:
        item = self.items.get(entry.item_id)
        return item if item and item.arrival == entry.arrival and not item.follows else None

    def _trim(self, name: str, memory: OrderedDict[str, Any], limit: int) -> list[str]:
        if len(memory) <= limit:
            return []
        self.counts[f"{name}_forgotten"] += len(memory) - limit
        return [memory.popitem(last=False)[0] for _ in range(len(memory) - limit)]

    def _remove(self, item_id: str) -> None:
        if item := self.items.pop(item_id, None):
            self._orders[item.order].discard((ranking.key(item), item_id))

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
