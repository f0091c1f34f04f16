"""Where an item stands in its pool: in which order, and where within it.

A pool is a list of orders. Items leave from the top of the first, and are evicted from the
bottom of the last. Within an order the higher priority is ahead, and then the earlier arrival.

A priority is the score, unless that *fades* with a `half_life`. All scores fade alike, so their order never changes:
a score that is twice as high is worth a first recall that is one half-life later. Such a priority is that time.

To add an order, list it in `ORDERS` and give it its case in `order_for`. The in-memory pool
and Redis follow this list, and `selection` says how a round shares its room between them.
An order's code is stored, so one that is added after a release needs a new Redis format.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from math import log2
from operator import attrgetter

from pool_stream.domain.pool.state import Item
from pool_stream.domain.rules import PoolRules

# Lifts the least positive score above zero at the longest half-life, and above `_LEAST_FADING`, which Lua has too.
_LIFT = 2**46
_LEAST_FADING = 2**45
_MAX_EXPONENT = 1023


@dataclass(frozen=True, slots=True, eq=False)
class Order:
    name: str  # part of its keys in Redis
    code: int  # from 0 to 7, and stored with each item, so neither may ever change
    is_bounded: bool = True  # its items count towards `capacity`, and can be evicted
    expires: bool = True  # its items are dropped at `max_age`
    remembered_in: str = "evicted"  # the memory that takes its evicted items


MUST_REVIEW = Order("must", code=1, is_bounded=False, expires=False)
REGULAR = Order("regular", code=0)
CROWDED = Order("crowded", code=2, remembered_in="evicted_crowded")  # so a flood pushes no other out
ORDERS = (MUST_REVIEW, REGULAR, CROWDED)

BY_NAME = {order.name: order for order in ORDERS}
NAMES_BY_CODE = {order.code: order.name for order in ORDERS}
EVICTED_FIRST = tuple(order.name for order in reversed(ORDERS) if order.is_bounded)
REMEMBERED_IN = {order.name: order.remembered_in for order in ORDERS if order.is_bounded}
_POSITIONS = {order.name: position for position, order in enumerate(ORDERS)}


def order_for(rules: PoolRules, item: Item) -> Order:
    if item.must_review:
        return MUST_REVIEW
    if item.crowded and rules.fairness:
        return CROWDED
    return REGULAR


def rank(rules: PoolRules, items: Iterable[Item | None]) -> None:
    """Puts new or changed items in their orders. Each stays there until it next changes."""
    half_life_ms = rules.half_life_ms
    for item in items:
        if item:
            item.order = order_for(rules, item).name
            if half_life_ms and item.score > 0:
                item.priority = _LIFT + item.first_recalled_at + half_life_ms * log2(item.score)
                item.half_life_ms = half_life_ms
            else:
                item.priority = item.score
                item.half_life_ms = 0


def score_at(priority: float, half_life_ms: int, now: int) -> float:
    """What a priority is worth by now: the score that would give it to an item first recalled then."""
    if not half_life_ms or priority < _LEAST_FADING:
        return priority
    return float(2 ** min(_MAX_EXPONENT, (priority - _LIFT - now) / half_life_ms))


def key(item: Item) -> tuple[int, float, int]:
    """Sorts items as they leave."""
    return _POSITIONS[item.order], -item.priority, item.arrival


def best_first(items: Iterable[Item]) -> list[Item]:
    """As sorted by `key`, in half the time."""
    by_arrival = sorted(items, key=attrgetter("arrival"))
    by_priority = sorted(by_arrival, key=attrgetter("priority"), reverse=True)
    return [item for name in BY_NAME for item in by_priority if item.order == name]


def orders_ahead_of(item: Item) -> list[str]:
    return [order.name for order in ORDERS[: _POSITIONS[item.order]]]


def is_expired(rules: PoolRules, item: Item, now: int) -> bool:
    return aged_from(item) < now - rules.max_age_ms and order_for(rules, item).expires


def aged_from(item: Item) -> int:
    return max(item.recalled_at, item.follows.aged_from) if item.follows else item.recalled_at
