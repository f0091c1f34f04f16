"""Fills in the records of the output topics, which `domain.records.outputs` defines."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, groupby
from operator import attrgetter

import msgspec

from pool_stream.domain.limits import MAX_RECORD_BYTES
from pool_stream.domain.partition import Partition
from pool_stream.domain.pool.auditing import AUDIT
from pool_stream.domain.pool.state import Drop, Item
from pool_stream.domain.records.outputs import (
    MAX_DROPS_IN_RECORD,
    Cancellation,
    DeadLetter,
    Dispatch,
    DropLine,
    Drops,
    Headers,
    encode,
)
from pool_stream.domain.rules import PoolRules
from pool_stream.domain.times import format_time
from pool_stream.kafka import signature
from pool_stream.kafka.transactions import Outgoing
from pool_stream.store.outbox import Cancelled, Dropped

_MAX_DROPS_BYTES = 900_000
_MAX_KEY_BYTES = 64 * 1024
_MAX_ERROR_CHARS = 1000
_MAX_HEADERS_BYTES = 8 * 1024  # of the source record's; what is left beside the largest key and value
_HEADER_FRAME_BYTES = 6  # for the lengths of a header's name and value

_time = lru_cache(maxsize=4096)(format_time)  # in a burst, many recalls share a millisecond


def dispatches(
    rules: PoolRules,
    routed: Iterable[tuple[Item, str, str]],
    now: int,
    deployment: str = "",
    audits: Mapping[str, float] | None = None,
) -> Iterator[Outgoing]:
    """`routed` gives each item with its queue id and its dispatch id. `audits` has probabilities, by item id."""
    headers = signature.sign(deployment) if deployment else None
    dispatched_at = format_time(now)
    expires_at = format_time(now + rules.pacing.review_timeout_ms)
    for item, queue_id, dispatch_id in routed:
        record = Dispatch(
            dispatch_id=dispatch_id,
            pool_id=rules.pool_id,
            item_id=item.item_id,
            queue_id=queue_id,
            score=item.score,
            must_review=item.must_review,
            labels=item.labels,
            payload=msgspec.Raw(item.payload) if item.payload else None,
            first_recalled_at=_time(item.first_recalled_at),
            recalled_at=_time(item.recalled_at),
            dispatched_at=dispatched_at,
            expires_at=expires_at,
            rules_version=rules.version,
        )
        if item.follows:
            record.reason = item.follows.reason
            record.previous_dispatch_id = item.follows.dispatch_id
        elif audits and item.item_id in audits:
            record.reason = AUDIT
            record.audit_probability = audits[item.item_id]
        yield Outgoing(rules.queues[queue_id].topic, item.item_id.encode(), encode(record), headers=headers)


def cancellations(rules: PoolRules, batches: Sequence[Cancelled], deployment: str) -> Iterator[Outgoing]:
    """Those of a queue that has lost its `cancel_topic` meanwhile are no longer wanted."""
    for batch in batches:
        for one in batch.cancellations:
            if topic := rules.cancel_topic(one.queue_id):
                record = Cancellation(
                    rules.pool_id, one.item_id, one.dispatch_id, one.queue_id, one.reason, _time(batch.at)
                )
                yield Outgoing(topic, one.item_id.encode(), encode(record), headers=signature.sign(deployment))


def drops(topic: str, pool_id: str, batches: Sequence[Dropped]) -> Iterator[Outgoing]:
    for (dropped_at, rules_version), alike in groupby(batches, attrgetter("at", "rules_version")):
        lines = _lines(chain.from_iterable(batch.drops for batch in alike))
        for at in range(0, len(lines), MAX_DROPS_IN_RECORD):
            record = Drops(pool_id, format_time(dropped_at), rules_version, lines[at : at + MAX_DROPS_IN_RECORD])
            for value in _values(record):
                yield Outgoing(topic, pool_id.encode(), value)


def _lines(drops: Iterable[Drop]) -> list[DropLine]:
    return [DropLine(one.item_id, one.reason, one.score, _time(one.recalled_at), one.must_review) for one in drops]


def _values(record: Drops) -> list[bytes]:
    """Halves a record until each part fits in a Kafka record."""
    value = encode(record)
    if len(value) <= _MAX_DROPS_BYTES:
        return [value]
    middle = len(record.drops) // 2
    first = msgspec.structs.replace(record, drops=record.drops[:middle])
    second = msgspec.structs.replace(record, drops=record.drops[middle:])
    return _values(first) + _values(second)


def dead_letter(
    topic: str,
    source: Partition,
    offset: int,
    key: bytes | None,
    value: bytes | None,
    code: str,
    error: str,
    pool_id: str | None = None,
    headers: Sequence[tuple[str, bytes | None]] | None = (),
) -> Outgoing:
    """`headers` are the source record's, or None if they can't be read."""
    letter = DeadLetter(code, error[:_MAX_ERROR_CHARS], source.topic, str(source.number), str(offset), pool_id)
    room = MAX_RECORD_BYTES * 7 // 4  # as much as surely fits Kafka's default limit
    if len(key or b"") > _MAX_KEY_BYTES or len(value or b"") > room:
        key = key and key[:_MAX_KEY_BYTES]
        value = value and value[:room]
        letter.truncated = "true"
    kept = _kept_headers(headers or ())
    if headers is None or len(kept) < len(headers):
        letter.truncated = "true"
    return Outgoing(topic, key, value, headers=kept + letter.headers())


def _kept_headers(headers: Sequence[tuple[str, bytes | None]]) -> Headers:
    """Those that fit. Each keeps its name unless it is one of ours, so that the letter can be sent again as it is."""
    kept: Headers = []
    room = _MAX_HEADERS_BYTES
    for name, value in headers:
        kept_name = f"original_{name}" if name in DeadLetter.__struct_fields__ else name
        size = len(kept_name.encode()) + len(value or b"") + _HEADER_FRAME_BYTES
        if size <= room:
            kept.append((kept_name, value))
            room -= size
    return kept
