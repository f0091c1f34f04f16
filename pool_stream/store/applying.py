"""Applies records to a pool: read what their ids have, decide in Python, write if nothing has moved meanwhile.

The write also advances the cursors, so a record takes effect once however often it is offered.
An attempt that meets another worker's write is repeated, and one that is too big is halved.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import chain
from math import inf
from typing import Generic, NamedTuple, TypeVar

from pool_stream.domain.errors import Refusal
from pool_stream.domain.faults import as_refusal
from pool_stream.domain.pool import finishing
from pool_stream.domain.pool.state import Changes, Cutoff, Known, must_review_is_full
from pool_stream.domain.rules import PoolRules
from pool_stream.store import codec, scripts, writes
from pool_stream.store.jobs import Call, Job, ask
from pool_stream.store.link import PoolIsFull, StoreTrouble
from pool_stream.store.messages import ReadReply, WriteReply
from pool_stream.store.shards import Shard, StoredPool
from pool_stream.store.spans import Overlap, R, Span, cut, is_divisible, overlap
from pool_stream.store.writes import Decision

BATCH = 1000  # records for one shard in one script, as a rule
MAX_IDS = 1500  # for one shard in one script; this is what keeps each call short
RECORDS_AN_ID = 5  # for each of those, at most; an item is read and written once however many records name it
_MAX_REQUEST_BYTES = 6 * 1024 * 1024
_CONFLICTS_BEFORE_HALVING = 3
_MAX_CONFLICTS = 40  # in a row

_T = TypeVar("_T")


@dataclass(frozen=True, slots=True)
class Operation(Generic[R]):
    pool: StoredPool
    now: int
    decide: Callable[[PoolRules, Known, list[R], Iterable[int]], Changes]  # a shard's rules; the records' arrivals
    # With this, a fault of ours is narrowed down to one record, which is refused. Without, it is raised.
    refuse: Callable[[list[R], Refusal], Changes] | None = None
    grows: bool = False  # it waits while Redis, the outbox or the must-review order is full
    is_live: bool = False  # it waits for a restore that reads in time order
    always_writes: bool = False
    max_read_bytes: float = inf
    divide: Callable[[Sequence[Span[R]], int], list[list[Span[R]]]] = cut


@dataclass(slots=True)
class Applied:
    ends: dict[str, int]  # of the spans, by partition
    gaps: set[str] = field(default_factory=set)  # partitions whose cursor was short of the span's start, or absent
    counts: Counter[str] = field(default_factory=Counter)
    ahead: set[str] = field(default_factory=set)  # partitions whose cursor was past the span's end
    faults: list[Refusal] = field(default_factory=list)  # of ours, each of which made a record a dead letter
    read_bytes: int = 0  # of stored items and marks
    evicted: int = 0  # by the scripts, and so not in `counts`
    spent: object = None  # freeing a batch takes a tenth of its time, so the caller gets to choose when


class _Result(Enum):
    DONE = auto()
    CONFLICT = auto()
    HALVE = auto()


class _Share(NamedTuple):
    """One shard's part of a batch."""

    indexes: Sequence[int]  # of its records
    fields: list[bytes]  # of their ids, each once


def batch_size(pool: StoredPool) -> int:
    return pool.step(BATCH) * len(pool.shards)


def most_ids(pool: StoredPool) -> int:
    """A batch with more is cut up."""
    return pool.step(MAX_IDS) * len(pool.shards)


def apply(operation: Operation[R], spans: Sequence[Span[R]]) -> Job[Applied]:
    applied = Applied({span.partition: span.end for span in spans if span.partition})
    try:
        yield from _apply_in_parts(operation, spans, applied)
    except StoreTrouble as trouble:  # the parts before it are written for good, and must still be counted
        raise trouble.after(applied) from None
    return applied


def _apply_in_parts(operation: Operation[R], spans: Sequence[Span[R]], applied: Applied) -> Job[None]:
    pool = operation.pool
    conflicts = 0
    todo = [spans]  # the next part last
    while todo and applied.read_bytes <= operation.max_read_bytes:
        part = todo.pop()
        result = yield from _Attempt(operation, part, applied).run()
        if result is _Result.DONE:
            conflicts = 0
            continue
        if result is _Result.CONFLICT:
            conflicts += 1
        if conflicts > _MAX_CONFLICTS:
            raise StoreTrouble("busy", f"Other workers keep changing the same items of pool {pool.rules.pool_id!r}.")
        if is_divisible(part) and (result is _Result.HALVE or conflicts > _CONFLICTS_BEFORE_HALVING):
            size = sum(len(span.records) for span in part)
            todo += reversed(operation.divide(part, min(size // 2, batch_size(pool))))
        else:
            todo.append(part)
    applied.gaps.update(span.partition for part in todo for span in part if span.partition)


class _Attempt(Generic[R]):
    """One read and one write, on each shard."""

    def __init__(self, operation: Operation[R], spans: Sequence[Span[R]], applied: Applied) -> None:
        self._operation = operation
        self._spans = spans
        self._applied = applied
        self._is_divisible = is_divisible(spans)
        self._partitions = [span.partition for span in spans if span.partition]
        self._records = list(chain.from_iterable([span.records for span in spans]))
        item_ids = {record.item_id: None for record in self._records}
        self._field_of = dict(zip(item_ids, codec.fields_of(item_ids), strict=True))
        self._shares = self._divide_among(len(operation.pool.shards))
        self._fault: Refusal | None = None

    def run(self) -> Job[_Result]:
        if self._is_divisible and self._is_too_long():
            return _Result.HALVE
        try:
            return (yield from self._read_and_write())
        except StoreTrouble:
            raise
        except Exception as error:
            if not (self._operation.refuse and self._records):
                raise
            self._fault = as_refusal(error)
        if self._is_divisible:
            return _Result.HALVE
        self._applied.faults.append(self._fault)
        return (yield from self._read_and_write())

    def _is_too_long(self) -> bool:
        max_ids = most_ids(self._operation.pool)
        return len(self._field_of) > max_ids or len(self._records) > max_ids * RECORDS_AN_ID

    def _divide_among(self, shards: int) -> list[_Share]:
        if shards == 1:
            return [_Share(range(len(self._records)), list(self._field_of.values()))]
        indexes: list[list[int]] = [[] for _ in range(shards)]
        fields: list[dict[bytes, None]] = [{} for _ in range(shards)]
        for index, record in enumerate(self._records):
            key = self._field_of[record.item_id]
            shard = codec.shard_of(key, shards)
            indexes[shard].append(index)
            fields[shard][key] = None
        return list(map(_Share, indexes, map(list, fields)))

    def _read_and_write(self) -> Job[_Result]:
        shards = self._operation.pool.shards
        reads = yield from ask([self._read_call(shard) for shard in shards])
        self._applied.read_bytes += sum(len(read.packed_blobs) for read in reads)
        if any(read.result == "too_big" for read in reads):
            return _Result.HALVE

        # One count of arrivals over all shards, so that ties between them leave in order too.
        last_arrival = max(read.arrival for read in reads)
        must_review_room = self._operation.pool.rules.must_review_capacity - sum(read.must_review for read in reads)
        calls = []
        decided = []
        for shard, read in zip(shards, reads, strict=True):
            if read.result == "empty":
                self._applied.gaps.update(self._partitions)
                continue
            against_cursors = overlap(self._spans, read.cursors)
            indexes = self._unapplied(shard, against_cursors)
            if not (against_cursors.moves or indexes or self._operation.always_writes):
                continue
            if indexes and self._operation.grows and must_review_room <= 0:
                raise PoolIsFull("full", must_review_is_full(shard.rules.pool_id, shard.rules.must_review_capacity))
            decision = yield from self._decide(shard, read, indexes, last_arrival)
            if decision is None:
                return _Result.HALVE
            calls.append(self._write_call(shard, decision, against_cursors, last_arrival))
            decided.append(decision)

        if not calls:
            return _Result.DONE
        if self._is_divisible and (_are_too_big(calls) or self._overfills(must_review_room, decided)):
            return _Result.HALVE
        replies = yield from ask(calls)
        return self._conclude(replies, [decision.changes for decision in decided])

    def _read_call(self, shard: Shard) -> Call[ReadReply]:
        fields = self._shares[shard.index].fields
        return shard.read(fields, self._partitions, whole=not self._is_divisible, is_live=self._operation.is_live)

    def _write_call(
        self, shard: Shard, decision: Decision, against_cursors: Overlap, last_arrival: int
    ) -> Call[WriteReply]:
        operation = self._operation
        request = writes.request(
            operation.pool,
            shard,
            operation.now,
            decision,
            cursors=against_cursors.moves,
            arrival=last_arrival + len(self._records),
            grows=operation.grows,
            whole=not self._is_divisible,
        )
        self._applied.spent = (self._records, self._shares, decision, request)
        return shard.call(scripts.WRITE_RECALLS if operation.grows else scripts.WRITE, request)

    def _unapplied(self, shard: Shard, against_cursors: Overlap) -> Sequence[int]:
        self._applied.gaps |= against_cursors.gaps
        self._applied.ahead |= against_cursors.ahead
        indexes = self._shares[shard.index].indexes
        if against_cursors.skipped:
            return [index for index in indexes if index not in against_cursors.skipped]
        return indexes

    def _decide(self, shard: Shard, read: ReadReply, indexes: Sequence[int], last_arrival: int) -> Job[Decision | None]:
        """None if the decision needs more than one call should read."""
        operation = self._operation
        records = _pick(self._records, indexes)
        if self._fault and operation.refuse:
            # The fault may lie in what is stored, so that is not decoded again.
            return Decision([read], Known({}, {}), operation.refuse(records, self._fault), self._field_of)
        known = codec.decode_known(read)
        known.sample_size = read.sample_size
        if read.cutoff_order:
            known.cutoff = Cutoff(read.cutoff_order, float(read.cutoff_score))
        arrivals = map((last_arrival + 1).__add__, indexes)
        changes = operation.decide(shard.rules, known, records, arrivals)

        reads = [read]
        field_of = self._field_of
        for needs in finishing.finish(shard.rules, known, changes, operation.now):
            unread = [item_id for item_id in needs.item_ids if item_id not in field_of]
            if not (unread or needs.group_ids):
                continue
            fields = codec.fields_of(unread)
            field_of = field_of | dict(zip(unread, fields, strict=True))
            groups = codec.fields_of(needs.group_ids)
            (more,) = yield from ask([shard.read(fields, [], groups=groups, whole=not self._is_divisible)])
            if more.result == "too_big":
                return None
            reads.append(more)
            known.add(codec.decode_known(more))
        return Decision(reads, known, changes, field_of)

    def _overfills(self, must_review_room: int, decided: list[Decision]) -> bool:
        if not self._operation.grows or not 0 < must_review_room < len(self._records):
            return False
        added = 0
        for _, known, changes, _ in decided:
            for item_id, item in changes.items.items():
                held = known.items.get(item_id)
                added += bool(item and item.must_review and not (held and held.must_review))
        return added > must_review_room

    def _conclude(self, replies: list[WriteReply], decided: list[Changes]) -> _Result:
        for reply, changes in zip(replies, decided, strict=True):
            if reply.result == "ok":
                self._applied.counts.update(changes.counts)
                for name, count in reply.forgotten.items():
                    self._applied.counts[f"{name}_forgotten"] += count
                self._applied.evicted += reply.evicted
        results = {reply.result for reply in replies}
        if "outbox_full" in results:
            pool_id = self._operation.pool.rules.pool_id
            raise StoreTrouble(
                "full", f"Pool {pool_id!r} has too many unpublished drops: its recalls wait for its owner."
            )
        return _Result.CONFLICT if "conflict" in results else _Result.DONE


def _are_too_big(calls: list[Call[WriteReply]]) -> bool:
    return any(len(call.request) > _MAX_REQUEST_BYTES for call in calls)


def _pick(values: list[_T], indexes: Sequence[int]) -> list[_T]:
    return values if len(indexes) == len(values) else [values[index] for index in indexes]
