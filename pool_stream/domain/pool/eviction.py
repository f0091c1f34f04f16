"""What becomes of items that miss the cut, and when a remembered one may come back.

A pool evicts from the bottom of its last order, and with `remember` keeps the latest evicted
items aside. No promise rests on those: each was published as a drop, and may be forgotten.
"""

from collections import defaultdict
from collections.abc import Mapping
from math import inf

from pool_stream.domain.pool import auditing, ranking
from pool_stream.domain.pool.state import Changes, Cutoff, Drop, Item, Known
from pool_stream.domain.records.events import Recall
from pool_stream.domain.rules import PoolRules


def remembered(rules: PoolRules, known: Known, changes: Changes, record: Recall, now: int) -> Item | None:
    item = changes.evicted_item(known, record.item_id)
    if item is None or not rules.remember or has_lapsed(rules, item, record, now):
        return None
    # It may have been evicted while a round was sending it. Brought back, it would be sent twice.
    if item.recalled_at < max(changes.mark(known, item.item_id).until, known.horizon):
        return None
    return item


def has_lapsed(rules: PoolRules, item: Item, record: Recall, now: int) -> bool:
    """Whether it was past `max_age` when the record was written, which is the same whenever that is read."""
    return ranking.is_expired(rules, item, min(now, record.written_at or now))


def turn_away(rules: PoolRules, changes: Changes, items: list[Item], reason: str) -> None:
    """For items that the pool does not hold yet."""
    dropped = [item for item in items if item.item_id not in changes.only_updated] if changes.only_updated else items
    changes.drops += [Drop(item.item_id, reason, item.score, item.recalled_at) for item in dropped]
    changes.counts[reason] += len(dropped)
    for item in items:
        del changes.items[item.item_id]
    if rules.remember:
        for item in reversed(ranking.best_first(items)):  # so that the worst is forgotten first
            changes.evicted.pop(item.item_id, None)
            changes.evicted[item.item_id] = item


def turn_away_hopeless(rules: PoolRules, known: Known, changes: Changes, now: int) -> None:
    """Those newcomers that a full pool would evict at once. That spares the store adding them and taking them out."""
    if known.cutoff is None:
        return
    items = changes.items
    held = known.items
    to_beat = priorities_to_beat(known.cutoff)
    hopeless = [
        item for item in items.values() if item and item.priority <= to_beat[item.order] and item.item_id not in held
    ]
    # Each held item that leaves the ranks, or sinks to the cut-off, may let one of them in after all.
    openings = sum(_makes_room(items[item_id], to_beat) for item_id in held.keys() & items.keys()) if hopeless else 0
    if openings:
        hopeless = ranking.best_first(hopeless)[openings:]
    if rules.audit_share:
        hopeless = auditing.spare_the_luckiest(known, changes, hopeless, now)
    turn_away(rules, changes, hopeless, "evicted")


def by_memory(known: Known, changes: Changes) -> dict[str, dict[str, Item | None]]:
    """`changes.evicted`, for each of the memories that it touches."""
    memories: dict[str, dict[str, Item | None]] = defaultdict(dict)
    for item_id, item in changes.evicted.items():
        before = known.evicted.get(item_id)
        if before and (item is None or item.order != before.order):
            memories[ranking.REMEMBERED_IN[before.order]][item_id] = None
        if item:
            memories[ranking.REMEMBERED_IN[item.order]][item_id] = item
    return memories


def priorities_to_beat(cutoff: Cutoff) -> dict[str, float]:
    """By order: a newcomer with no more than this would be evicted at once."""
    evicted_before = ranking.EVICTED_FIRST[: ranking.EVICTED_FIRST.index(cutoff.order)]
    priorities = dict.fromkeys(ranking.BY_NAME, -inf) | dict.fromkeys(evicted_before, inf)
    priorities[cutoff.order] = cutoff.priority
    return priorities


def _makes_room(item: Item | None, to_beat: Mapping[str, float]) -> bool:
    return item is None or not ranking.BY_NAME[item.order].is_bounded or item.priority <= to_beat[item.order]
