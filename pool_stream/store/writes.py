"""Turns a decision into the request of `write.lua`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import orjson

from pool_stream.domain.pool import eviction
from pool_stream.domain.pool.state import FOREVER, Changes, Item, Known, Mark
from pool_stream.store import codec, outbox
from pool_stream.store.messages import ReadReply, Write
from pool_stream.store.shards import Shard, StoredPool

_Entries = defaultdict[str, list[Any]]  # by order: score, member, score, member, ...
_Entry = TypeVar("_Entry")
_priority_of = attrgetter("priority")
_CROWDERS_NOTED = 20  # of one batch


class Decision(NamedTuple):
    reads: list[ReadReply]
    known: Known  # what was read, decoded
    changes: Changes
    fields: Mapping[str, bytes]  # by item id


def request(
    pool: StoredPool,
    shard: Shard,
    now: int,
    decision: Decision,
    *,
    cursors: dict[str, tuple[int, int]],
    arrival: int,
    grows: bool,
    whole: bool,
) -> Write:
    reads, known, changes, fields = decision
    orders = _OrderChanges()
    items = _items(decision, orders)
    marks = _marks(decision, orders)
    oldest_recall = min([item.first_recalled_at for item in changes.items.values() if item], default=FOREVER)
    return Write(
        **pool.alteration(now),
        **shard.bounds(),
        cursors=cursors,
        read_stamp=reads[0].stamp,
        as_read=[read.packed_blobs for read in reads],
        horizon_allowed=max(known.horizon, oldest_recall),
        whole=whole,
        grows=grows,
        sample_size=known.sample_size,
        items=items,
        marks=marks,
        memories=_memories(decision),
        let_go=[fields[item_id] for item_id in changes.let_go],
        unlucky=changes.unlucky,
        crowded_by=dict(Counter(changes.crowded_by).most_common(_CROWDERS_NOTED)) if changes.crowded_by else {},
        orders=orders.for_script(),
        outbox=outbox.entries_of(changes, now, pool.rules.version) if pool.is_primary else [],
        observations=codec.to_msgpack(changes.observations) if changes.observations else None,
        counts={name: amount for name, amount in changes.counts.items() if amount},
        arrival=arrival,
        latest_until=changes.latest_until(),
        latest_expiry=changes.latest_expiry(),
    )


def listed(items: list[bytes], marks: list[bytes]) -> dict[str, list[Any]]:
    """The members that stored entries have in the orders and indexes. Both lists are field, value, ..."""
    entries: _Entries = defaultdict(list)
    heads = zip(map(codec.decode_head, items[1::2]), items[::2], strict=True)
    for head, field in sorted(heads):
        _list_item(head, head.place + field, entries)
    for field, mark in zip(marks[::2], marks[1::2], strict=True):
        if codec.has_open_dispatch(mark):
            _list_open_dispatches(codec.decode_mark(mark), field, entries)
    return {name: _with_printed_scores(of_order) for name, of_order in entries.items()}


class _OrderChanges:
    def __init__(self) -> None:
        self.removed: _Entries = defaultdict(list)
        self.added: _Entries = defaultdict(list)

    def for_script(self) -> dict[str, dict[str, list[Any]]]:
        return {
            name: {"remove": self.removed[name], "add": _with_printed_scores(self.added[name])}
            for name in self.removed.keys() | self.added.keys()
        }


def _items(decision: Decision, orders: _OrderChanges) -> dict[str, Any]:
    _, known, changes, fields = decision
    for item_id in known.items.keys() & changes.items.keys():
        old = known.items[item_id]
        _list_item(old, codec.place_of(old) + fields[item_id], orders.removed)
    stored: list[bytes] = []
    # By priority, so that each insertion finds most of its path through the ZSet in the processor's cache.
    for item in sorted(filter(None, changes.items.values()), key=_priority_of):
        field = fields[item.item_id]
        place = codec.place_of(item)
        stored += (field, codec.encode_item(item, place))
        _list_item(item, place + field, orders.added)
    return _table_change(stored, [fields[item_id] for item_id, item in changes.items.items() if item is None])


def _marks(decision: Decision, orders: _OrderChanges) -> dict[str, Any]:
    _, known, changes, fields = decision
    stored: list[bytes] = []
    for item_id, mark in changes.marks.items():
        field = fields[item_id]
        stored += (field, codec.encode_mark(mark))
        if item_id in known.marks:
            _list_open_dispatches(known.marks[item_id], field, orders.removed)
        _list_open_dispatches(mark, field, orders.added)
    return _table_change(stored, [])


def _memories(decision: Decision) -> dict[str, dict[str, Any]]:
    _, known, changes, fields = decision
    memories = {}
    if changes.evicted:
        for name, items in eviction.by_memory(known, changes).items():
            memories[name] = _memory_change(items, fields, _encode_item)
    if changes.unmatched:
        memories["unmatched"] = _memory_change(changes.unmatched, fields, codec.encode_mark)
    if changes.kept:
        memories["kept"] = _memory_change(changes.kept, fields, codec.encode_kept)
    if changes.groups or changes.groups_kept:
        group_fields = dict(zip(changes.groups, codec.fields_of(changes.groups), strict=True))
        memories["groups"] = _memory_change(changes.groups, group_fields, codec.encode_group)
        memories["groups"]["keep"] = codec.fields_of(changes.groups_kept)
    return memories


def _memory_change(
    entries: Mapping[str, _Entry | None], fields: Mapping[str, bytes], encode: Callable[[_Entry], bytes]
) -> dict[str, Any]:
    stored: list[bytes] = []
    deleted = []
    for name, entry in entries.items():
        if entry is None:
            deleted.append(fields[name])
        else:
            stored += (fields[name], encode(entry))
    return {"set": stored, "delete": deleted, "keep": []}


def _encode_item(item: Item) -> bytes:
    return codec.encode_item(item, codec.place_of(item))


def _list_item(item: Item | codec.Head, member: bytes, entries: _Entries) -> None:
    entries[item.order] += (item.priority, member)
    if item.must_review:
        entries[codec.UNANSWERED] += (item.first_recalled_at, member)


def _list_open_dispatches(mark: Mark, field: bytes, entries: _Entries) -> None:
    for sent in mark.open():
        member = codec.backlog_member(field, sent)
        entries[codec.BACKLOG + sent.queue_id] += (sent.expires_at, member)
        if sent.must_review_since is not None:
            entries[codec.UNANSWERED] += (sent.must_review_since, member)


def _table_change(stored: list[bytes], deleted: list[bytes]) -> dict[str, Any]:
    return {"set": stored, "delete": deleted, "largest": max(map(len, stored), default=0)}


def _with_printed_scores(entries: list[Any]) -> list[Any]:
    """Redis would print each number to pass it to ZADD; this is ten times quicker, and as exact."""
    if entries:
        entries[::2] = orjson.dumps(entries[::2])[1:-1].split(b",")
    return entries
