"""The bytes of a shard, format 2. `lua/include/layout.lua` reads the fixed-width heads; nothing else knows them.

field    3 bytes of the id's CRC-32, then the id in UTF-8
place    6 bytes that count down with each arrival, then recalled_at in 6
member   place, then field. A ZSet orders equal scores by member, so the earliest arrival is the highest.
item     flags (1), priority (8), place (12), first_recalled_at (8), length of the labels (4), source (4), offset (8),
         leader epoch (4), written_at (8), first_written_at (8), if it fades its score (8) and the half-life (8),
         the labels as JSON, if it has a history the length of that (4) and `_History` as MessagePack, payload,
         and if it is reopened the time from which it ages (8)
flags    the code of the item's order in bits 4 to 6; in format 1 that is 0, and the must-review bit is the code
mark     its lifetime (3 x 8), the arrival of its withdrawal (8), the mark as MessagePack
kept     until when (8), the item
group    the time of its latest seat (8), the group as MessagePack
"""

import struct
from binascii import crc_hqx
from collections.abc import Iterable
from functools import cache
from itertools import count
from typing import Any, NamedTuple
from urllib.parse import quote
from zlib import crc32

import msgpack
import msgspec

from pool_stream.domain.pool import ranking
from pool_stream.domain.pool.state import FOREVER, Drop, Follows, Group, Item, Kept, Known, Mark, Sent, Stamp
from pool_stream.domain.records.events import Observation, Tallies
from pool_stream.domain.recovery.checkpoints import Seal
from pool_stream.domain.recovery.restore_points import RestorePoint
from pool_stream.store.messages import Entries
from pool_stream.store.topology import SLOTS

# Two kinds of index are kept like the orders of items.
UNANSWERED = "unanswered"  # must-review items, held or with reviewers, by their first recall
BACKLOG = "backlog:"  # and a queue's id: its open dispatches, by the time at which they time out

_HASH_BYTES = 3
_PLACE_BYTES = 12
_SLOT_TOLERANCE = 16
_MUST_REVIEW = 1
_HAS_HISTORY = 2
_HAS_POSITION = 4  # every item but those of format 1
_IS_REOPENED = 8
_ORDER_SHIFT = 4
_FADES = 128  # otherwise its priority is its score
_ORDER_FLAGS = {order.name: order.code << _ORDER_SHIFT | _HAS_POSITION for order in ranking.ORDERS}
_ITEM_HEAD = struct.Struct(">Bd12sQIIQiQQ")
_FORMAT_1_HEAD_BYTES = struct.calcsize(">Bd12sQI")
_RANKING_HEAD = struct.Struct(">Bd12sQ")
_FADING = struct.Struct(">dQ")
_MARK_HEAD = struct.Struct(">QQQQ")
_END_OF_PLACE = struct.Struct(">4xQ")
_TIME = struct.Struct(">Q")
_LENGTH = struct.Struct(">I")
_KEPT_FOREVER = FOREVER.to_bytes(8)
_NEEDED_UNTIL_AT = 16  # in a mark


class Head(NamedTuple):
    """As much of an item as places it in the orders."""

    priority: float
    order: str
    place: bytes
    must_review: bool
    first_recalled_at: int


class _History(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """The fields of `Item` that most items have no use for."""

    set_at: list[tuple[Stamp, list[str]]]  # the labels of each
    payload_at: Stamp | None
    flagged_by: tuple[int, ...]
    tallies: Tallies | None
    group: str
    crowded: bool
    follows: Follows | None = None


_to_json = msgspec.json.Encoder().encode
_from_json = msgspec.json.Decoder().decode
to_msgpack = msgspec.msgpack.Encoder().encode
_history_decoder = msgspec.msgpack.Decoder(_History)
_group_decoder = msgspec.msgpack.Decoder(Group)
_mark_decoder = msgspec.msgpack.Decoder(Mark)
decode_observations = msgspec.msgpack.Decoder(list[Observation]).decode


def slot_of(tag: str) -> int:
    return crc_hqx(tag.encode(), 0) % SLOTS


@cache
def shard_tag(pool_id: str, shard: int, shards: int) -> str:
    """A hash tag whose slot is about `shard / shards` of the way round from the pool's first, to load nodes evenly."""
    stem = f"{quote(pool_id, safe='')}:{shard}/{shards}"
    if shards == 1:
        return stem
    first = slot_of(pool_id) + shard * SLOTS // shards
    tags = (f"{stem}:{salt}" for salt in count())
    return next(tag for tag in tags if (slot_of(tag) - first) % SLOTS < _SLOT_TOLERANCE)


def fields_of(item_ids: Iterable[str]) -> list[bytes]:
    encoded = [item_id.encode("utf-8", "surrogatepass") for item_id in item_ids]
    return [(crc32(raw) >> 8).to_bytes(_HASH_BYTES) + raw for raw in encoded]


def id_of(field: bytes) -> str:
    return field[_HASH_BYTES:].decode("utf-8", "surrogatepass")


def id_of_member(member: bytes) -> str:
    return id_of(member[_PLACE_BYTES:])


def drops_of(reason: str, members: Iterable[bytes], scores: Iterable[float]) -> list[Drop]:
    """A script lists what it dropped by member, since that tells the id and the time."""
    id_at = _PLACE_BYTES + _HASH_BYTES
    time_in = _END_OF_PLACE.unpack_from
    return [
        Drop(member[id_at:].decode(), reason, score, time_in(member)[0] & FOREVER)
        for member, score in zip(members, scores, strict=True)
    ]


def shard_of(field: bytes, shards: int) -> int:
    return crc32(field) % shards


def place_of(item: Item) -> bytes:
    return ((FOREVER - item.arrival) << 48 | item.recalled_at).to_bytes(_PLACE_BYTES)


def encode_item(item: Item, place: bytes) -> bytes:
    flags = _ORDER_FLAGS[item.order] | item.must_review | (_FADES if item.half_life_ms else 0)
    labels = _to_json(item.labels)
    head = _ITEM_HEAD.pack(
        flags,
        item.priority,
        place,
        item.first_recalled_at,
        len(labels),
        item.source,
        item.offset,
        item.epoch,
        item.written_at,
        item.first_written_at,
    )
    if item.half_life_ms:
        head += _FADING.pack(item.score, item.half_life_ms)
    if item.set_at or item.flagged_by or item.payload_at or item.tallies or item.group or item.follows:
        history = to_msgpack(_history_of(item))
        flags |= _HAS_HISTORY | (_IS_REOPENED if item.follows else 0)
        aged_from = _TIME.pack(ranking.aged_from(item)) if item.follows else b""
        parts = (bytes([flags]), head[1:], labels, _LENGTH.pack(len(history)), history, item.payload, aged_from)
        return b"".join(parts)
    return head + labels + item.payload


def decode_item(item_id: str, entry: bytes) -> Item:
    if not entry[0] & _HAS_POSITION:
        return _decode_format_1_item(item_id, entry)
    flags, priority, place, first_recalled_at, length, source, offset, epoch, written_at, first_written_at = (
        _ITEM_HEAD.unpack_from(entry)
    )
    start = _ITEM_HEAD.size
    score, half_life_ms = priority, 0
    if flags & _FADES:
        score, half_life_ms = _FADING.unpack_from(entry, start)
        start += _FADING.size
    end = start + length
    number = int.from_bytes(place)
    item = Item(
        item_id,
        score,
        bool(flags & _MUST_REVIEW),
        FOREVER - (number >> 48),
        first_recalled_at,
        number & FOREVER,
        _from_json(entry[start:end]),
        b"",
        source,
        offset,
        epoch,
        written_at,
        first_written_at,
    )
    item.order = _order_of(flags)
    item.priority = priority
    item.half_life_ms = half_life_ms
    if flags & _HAS_HISTORY:
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(entry, end)[0]
        _set_history(item, _history_decoder.decode(entry[start:end]))
    item.payload = entry[end : -_TIME.size] if flags & _IS_REOPENED else entry[end:]
    return item


def decode_head(entry: bytes) -> Head:
    flags, priority, place, first_recalled_at = _RANKING_HEAD.unpack_from(entry)
    return Head(priority, _order_of(flags), place, bool(flags & _MUST_REVIEW), first_recalled_at)


def _order_of(flags: int) -> str:
    return ranking.NAMES_BY_CODE[(flags & ~_FADES) >> _ORDER_SHIFT or flags & _MUST_REVIEW]


def _history_of(item: Item) -> _History:
    by_stamp: dict[Stamp, list[str]] = {}
    for name, stamp in (item.set_at or {}).items():
        by_stamp.setdefault(stamp, []).append(name)
    set_at = list(by_stamp.items())
    return _History(set_at, item.payload_at, item.flagged_by, item.tallies, item.group, item.crowded, item.follows)


def _set_history(item: Item, history: _History) -> None:
    item.set_at = {name: stamp for stamp, names in history.set_at for name in names} or None
    item.payload_at = history.payload_at
    item.flagged_by = history.flagged_by
    item.tallies = history.tallies
    item.group = history.group
    item.crowded = history.crowded
    item.follows = history.follows


def _decode_format_1_item(item_id: str, entry: bytes) -> Item:
    """It has no position. Its history is in a list with its labels: the time of each, and of the payload."""
    flags = entry[0]
    head = bytes([flags & _MUST_REVIEW | _HAS_POSITION]) + entry[1:_FORMAT_1_HEAD_BYTES]
    item = decode_item(item_id, head.ljust(_ITEM_HEAD.size, b"\0") + entry[_FORMAT_1_HEAD_BYTES:])
    item.epoch = -1
    if flags & _HAS_HISTORY:
        parts: Any = item.labels
        item.labels, times = parts
        set_at = {name: (at, 0, 0, -1, 0) for name, at in times.items()}
        if item.payload:
            item.payload_at = set_at.pop("\0payload", None)
        item.set_at = set_at or None
    return item


def encode_mark(mark: Mark) -> bytes:
    return _MARK_HEAD.pack(*mark.lifetime(), mark.withdrawal.arrival if mark.withdrawal else 0) + to_msgpack(mark)


def decode_mark(entry: bytes) -> Mark:
    return _mark_decoder.decode(entry[_MARK_HEAD.size :])


def has_open_dispatch(mark: bytes) -> bool:
    return mark.startswith(_KEPT_FOREVER, _NEEDED_UNTIL_AT)


def encode_kept(kept: Kept) -> bytes:
    return _TIME.pack(kept.until) + encode_item(kept.item, place_of(kept.item))


def encode_group(group: Group) -> bytes:
    return _TIME.pack(group.latest()) + to_msgpack(group)


def decode_known(entries: Entries) -> Known:
    known = Known(_decode_items(entries.items), _decode_marks(entries.marks), entries.horizon)
    if entries.evicted or entries.unmatched or entries.groups:
        known.evicted = _decode_items(entries.evicted)
        known.unmatched = _decode_marks(entries.unmatched)
        for field, entry in entries.groups.items():
            known.groups[id_of(field)] = _group_decoder.decode(entry[_TIME.size :])
    for field, entry in entries.kept.items():
        item_id = id_of(field)
        known.kept[item_id] = Kept(decode_item(item_id, entry[_TIME.size :]), _TIME.unpack_from(entry)[0])
    return known


def _decode_items(entries: dict[bytes, bytes]) -> dict[str, Item]:
    items = {}
    for field, entry in entries.items():
        item_id = id_of(field)
        items[item_id] = decode_item(item_id, entry)
    return items


def _decode_marks(entries: dict[bytes, bytes]) -> dict[str, Mark]:
    return {id_of(field): decode_mark(entry) for field, entry in entries.items()}


def backlog_member(field: bytes, sent: Sent) -> bytes:
    """As long as a place in front: the time keeps an item's dispatches apart, the id's end keeps a round's together."""
    return sent.dispatched_at.to_bytes(6) + sent.dispatch_id.encode()[-6:].rjust(6) + field


def backfill_cursor(partition: str, end: int) -> str:
    """Its name. That holds the range's end, so a reader of a shorter range finds a gap."""
    return f"backfill:{end}:{partition}"


def restore_point_of(horizon: int, cursors: Any, seals: Iterable[dict[str, Any]] = ()) -> RestorePoint:
    """From its parts, as Lua has packed them."""
    return RestorePoint(horizon, dict(cursors), tuple(msgspec.convert(without_empty(seal), Seal) for seal in seals))


def decode_restore_point(packed: bytes) -> RestorePoint:
    return restore_point_of(**msgpack.unpackb(packed))


def without_empty(fields: dict[str, Any]) -> dict[str, Any]:
    """Lua packs an empty map as a list."""
    return {name: value for name, value in fields.items() if value != []}
