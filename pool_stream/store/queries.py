"""Reading a pool: its figures, its best items, and what it knows of given ids."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from pool_stream.domain.pool import lifecycle, ranking, selection
from pool_stream.domain.pool.ranking import Order
from pool_stream.domain.pool.state import Item, Known
from pool_stream.store import codec, messages, scripts
from pool_stream.store.heads import Head, candidates
from pool_stream.store.jobs import Job, ask, run
from pool_stream.store.link import StoreTrouble
from pool_stream.store.shards import StoredPool
from pool_stream.store.survey import Survey, combine

_PAGE = 1000
_MAX_PEEK_BYTES = 32 * 1024 * 1024  # of items taken
_MAX_PASSED_OVER = 5000  # expired, blocked or unfitting items that one peek looks past


@dataclass(slots=True)
class Peeked:
    items: list[Item] = field(default_factory=list)  # best first
    expired: list[str] = field(default_factory=list)  # and reopened items that the rules no longer allow
    is_all: bool = False  # the order has no other item that may leave now


def survey(
    pool: StoredPool, now: int, partitions: list[str] | None = None, observed: Sequence[str] = ()
) -> Job[Survey]:
    """With `observed` (a stream id for each shard) it also brings the observations after those."""
    calls = []
    for shard in pool.shards:
        place = observed[shard.index] if observed else None
        calls.append(shard.call(scripts.SURVEY, messages.Survey(now, ranking.EVICTED_FIRST, partitions, place)))
    replies = yield from ask(calls)
    return combine(replies, [shard.capacity for shard in pool.shards], pool.rules.half_life_ms, now)


def peek(
    pool: StoredPool,
    order: Order,
    wanted: int,
    now: int,
    journal: tuple[str, int] | None = None,
    fits: Callable[[Item], bool] | None = None,
) -> Job[Peeked | None]:
    """The best items of an order that may leave now.

    Gives None if a shard has not applied the journal partition up to the given offset.
    """
    head = Head(pool, order, journal)
    peeked = Peeked()
    taken_bytes = 0
    passed_over = 0
    seen: set[str] = set()  # pages can overlap while recalls arrive
    while len(peeked.items) < wanted and taken_bytes < _MAX_PEEK_BYTES and passed_over < _MAX_PASSED_OVER:
        is_current = yield from head.fill(wanted - len(peeked.items) + passed_over)
        if not is_current:
            return None
        best = head.pop()
        if best is None:
            peeked.is_all = True
            break
        if lifecycle.reason_to_drop(pool.rules, best.item, now):
            peeked.expired.append(best.item_id)
            passed_over += 1
        elif now < best.ready_at or best.item_id in seen or (fits and not fits(best.item)):
            passed_over += 1
        else:
            peeked.items.append(best.item)
            seen.add(best.item_id)
            taken_bytes += best.size_bytes
    return peeked


def tail(pool: StoredPool, now: int, journal: tuple[str, int]) -> Job[list[Item]]:
    """The last items of the bounded orders, as far as they may leave now. A shard that is behind gives none."""
    requests = [messages.Peek(order, -selection.TAIL, selection.TAIL, *journal) for order in ranking.EVICTED_FIRST]
    replies = yield from ask([shard.call(scripts.PEEK, request) for shard in pool.shards for request in requests])
    found = (one for reply in replies for one in candidates(0, reply) if now >= one.ready_at)
    return [one.item for one in found if not lifecycle.reason_to_drop(pool.rules, one.item, now)]


def top(pool: StoredPool, wanted: int, now: int) -> Job[list[Item]]:
    items: list[Item] = []
    for order in ranking.ORDERS:
        peeked = (yield from peek(pool, order, wanted - len(items), now)) or Peeked()
        items += peeked.items
        if not peeked.is_all:
            break
    return items


def look_up(pool: StoredPool, item_ids: Sequence[str], journal: tuple[str, int] | None = None) -> Job[Known]:
    """Its `marks` include the unmatched ones.

    With a journal partition and offset, it raises StoreTrouble unless each shard asked has come that far.
    """
    by_shard = defaultdict(list)
    for key in codec.fields_of(item_ids):
        by_shard[codec.shard_of(key, len(pool.shards))].append(key)
    todo = [(index, keys[at : at + _PAGE]) for index, keys in by_shard.items() for at in range(0, len(keys), _PAGE)]

    found = Known({}, {})
    while todo:
        index, keys = todo.pop()
        (reply,) = yield from ask([pool.shards[index].read(keys, [journal[0]] if journal else [])])
        if reply.result == "too_big":
            todo += [(index, keys[::2]), (index, keys[1::2])]
            continue
        if journal and reply.cursors.get(journal[0], -1) < journal[1]:
            raise StoreTrouble("busy", f"Pool {pool.rules.pool_id!r} is behind its journal.")
        found.add(codec.decode_known(reply))
        found.horizon = max(found.horizon, reply.horizon)
    found.marks |= found.unmatched
    return found


def rank(pool: StoredPool, item: Item) -> Job[tuple[int, bool]]:
    """1 for the item that leaves next; and whether it is in its order, as one that only the audit keeps is not."""
    (key,) = codec.fields_of([item.item_id])
    request = messages.Rank(item.order, ranking.orders_ahead_of(item), item.priority, codec.place_of(item) + key)
    replies = yield from ask([shard.call(scripts.RANK, request) for shard in pool.shards])
    return 1 + sum(reply.ahead for reply in replies), any(reply.has_it for reply in replies)


def held_ids(pool: StoredPool) -> Iterator[list[str]]:
    """Pages with the id of every item that stays throughout the walk. An id may come twice."""
    for shard in pool.shards:
        request = messages.Scan()
        while True:
            (reply,) = run(ask([shard.call(scripts.SCAN, request)]))
            if reply.result == "empty":
                raise StoreTrouble("busy", f"Pool {pool.rules.pool_id!r} is not in Redis. A running worker sets it up.")
            yield [codec.id_of(key) for key in reply.fields]
            if reply.done:
                break
            request = messages.Scan(**reply.place)
