"""Every change to a pool's items and marks. The rules are in `domain.pool`, and `applying` carries them out."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from math import inf
from operator import attrgetter

from pool_stream.domain import write_order
from pool_stream.domain.errors import Refusal
from pool_stream.domain.pool import admission, lifecycle
from pool_stream.domain.pool.state import Changes, Known, Settlement
from pool_stream.domain.records.events import RECALL, Outcome, Recall
from pool_stream.domain.recovery.checkpoints import Backfills
from pool_stream.domain.rules import PoolRules
from pool_stream.store import codec
from pool_stream.store.applying import Applied, Operation, apply
from pool_stream.store.jobs import Job
from pool_stream.store.shards import StoredPool
from pool_stream.store.spans import Span, cut, cut_in_turns


@dataclass(slots=True)
class _Named:
    item_id: str
    offset: int


def admit(
    pool: StoredPool, spans: Sequence[Span[Recall]], now: int, max_read_bytes: float = inf, *, is_live: bool = False
) -> Job[Applied]:
    """Once it has read `max_read_bytes` of held items, it leaves the remaining records as a gap."""

    def decide(rules: PoolRules, known: Known, recalls: list[Recall], arrivals: Iterable[int]) -> Changes:
        return admission.admit(rules, known, _as_written(recalls) if len(spans) > 1 else recalls, arrivals, now)

    for span in spans:
        admission.score_ahead(pool.rules, span.records)
    operation = Operation(
        pool, now, decide, _refuse, grows=True, is_live=is_live, max_read_bytes=max_read_bytes, divide=_cut_as_written
    )
    return apply(operation, spans)


def backfill(
    pool: StoredPool,
    spans: Sequence[Span[Recall]],
    ranges: Backfills,
    withdrawals: Mapping[str, Sequence[Recall]],
    now: int,
) -> Job[Applied]:
    """Like `admit`, under the cursors of these ranges. Past a range's end it takes no recall: live intake has those.

    `withdrawals` are the ones that lie ahead, by item id. Those of the items recalled here are applied first.
    """
    own = []
    for partition, start, end, records in spans:
        assert partition is not None
        _, range_end = ranges[partition]
        taken = [one for one in records if one.offset < range_end or one.action != RECALL]
        own.append(Span(codec.backfill_cursor(partition, range_end), start, end, taken))
    recalled = {one.item_id for span in own for one in span.records if one.action == RECALL} if withdrawals else ()
    if ahead := [one for item_id in recalled for one in withdrawals.get(item_id, ())]:
        yield from admit(pool, [Span(None, 0, 0, sorted(ahead, key=attrgetter("offset")))], now)
    return (yield from admit(pool, own, now))


def record(pool: StoredPool, spans: Sequence[Span[Outcome]], now: int) -> Job[Applied]:
    def decide(rules: PoolRules, known: Known, outcomes: list[Outcome], arrivals: Iterable[int]) -> Changes:
        return lifecycle.record(rules, known, outcomes, now)

    return apply(Operation(pool, now, decide, refuse=_refuse), spans)


def settle(pool: StoredPool, spans: Sequence[Span[Settlement]], now: int) -> Job[Applied]:
    def decide(rules: PoolRules, known: Known, settlements: list[Settlement], arrivals: Iterable[int]) -> Changes:
        return lifecycle.settle(rules, known, settlements, now)

    return apply(Operation(pool, now, decide), spans)


def time_out(pool: StoredPool, item_ids: Iterable[str], now: int) -> Job[Applied]:
    return _apply_to(pool, item_ids, lambda rules, known, ids: lifecycle.time_out(rules, known, ids, now), now)


def expire(pool: StoredPool, item_ids: Iterable[str], now: int) -> Job[Applied]:
    return _apply_to(pool, item_ids, lambda rules, known, ids: lifecycle.expire(rules, known, ids, now), now)


def refresh(pool: StoredPool, item_ids: Iterable[str], now: int) -> Job[Applied]:
    return _apply_to(pool, item_ids, lambda rules, known, ids: lifecycle.refresh(rules, known, ids, now), now)


def rescore(pool: StoredPool, item_ids: Iterable[str], now: int) -> Job[Applied]:
    return _apply_to(pool, item_ids, lifecycle.rescore, now)


def trim(pool: StoredPool, now: int) -> Job[Applied]:
    """A write of nothing: each shard evicts some of what is over its capacity."""
    return apply(Operation(pool, now, lambda *_: Changes(), always_writes=True), [])


def _as_written(records: list[Recall]) -> list[Recall]:
    partitions = [list(of_one) for _, of_one in groupby(records, attrgetter("source"))]
    if not write_order.matters(partitions):
        return records
    readers = [iter(of_one) for of_one in partitions]
    return [next(readers[index]) for index in write_order.merged(partitions)]


def _cut_as_written(spans: Sequence[Span[Recall]], size: int) -> list[list[Span[Recall]]]:
    partitions = [span.records for span in spans]
    if not write_order.matters(partitions):
        return cut(spans, size)
    return cut_in_turns(spans, size, write_order.merged(partitions))


def _refuse(records: Sequence[Recall | Outcome], refusal: Refusal) -> Changes:
    changes = Changes(refused=[(record, refusal) for record in records])
    recalls = [record for record in records if isinstance(record, Recall)]
    changes.counts["refused"] = len(recalls)
    changes.counts["recalled"] = sum(recall.action == RECALL for recall in recalls)
    return changes


def _apply_to(
    pool: StoredPool, item_ids: Iterable[str], decide: Callable[[PoolRules, Known, list[str]], Changes], now: int
) -> Job[Applied]:
    def decide_named(rules: PoolRules, known: Known, named: list[_Named], _: Iterable[int]) -> Changes:
        return decide(rules, known, [one.item_id for one in named])

    records = [_Named(item_id, index) for index, item_id in enumerate(dict.fromkeys(item_ids))]
    return apply(Operation(pool, now, decide_named), [Span(None, 0, 0, records)])
