"""The bytes of a shard, format 1. The Lua scripts read the fixed-width heads; only this module reads the rest.

field    3 bytes of the id's CRC-32, then the id in UTF-8
place    6 bytes that count down with each arrival, then recalled_at in 6
member   place, then field. A ZSet orders equal scores by member, so the earliest arrival is the highest.
item     flags (1), score (8), place (12), first_recalled_at (8), length of the labels (4), labels as JSON, payload
mark     its lifetime (3 x 8), the arrival of its withdrawal (8), the mark as MessagePack
"""

import struct
from binascii import crc_hqx
from collections.abc import Iterable
from functools import cache
from itertools import count
from urllib.parse import quote
from zlib import crc32

import msgspec

from pool_stream.domain.events import Observation
from pool_stream.domain.state import FOREVER, Item, Mark, Sent
from pool_stream.store.topology import SLOTS

PLACE_BYTES = 12
_SLOT_TOLERANCE = 16
_MUST_REVIEW, _HAS_SET_AT = 1, 2
_ITEM_HEAD = struct.Struct(">Bd12sQI")
_MARK_HEAD = struct.Struct(">QQQQ")

_to_json = msgspec.json.Encoder().encode
_from_json = msgspec.json.Decoder().decode
to_msgpack = msgspec.msgpack.Encoder().encode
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
    return [(crc32(raw := item_id.encode("utf-8", "surrogatepass")) >> 8).to_bytes(3) + raw for item_id in item_ids]


def id_of(field: bytes) -> str:
    return field[3:].decode("utf-8", "surrogatepass")


def shard_of(field: bytes, shards: int) -> int:
    return crc32(field) % shards


def order_of(item: Item) -> str:
    return "must" if item.must_review else "regular"


def place_of(item: Item) -> bytes:
    return ((FOREVER - item.arrival) << 48 | item.recalled_at).to_bytes(PLACE_BYTES)


def encode_item(item: Item, place: bytes) -> bytes:
    if item.set_at:
        flags, labels = item.must_review | _HAS_SET_AT, _to_json([item.labels, item.set_at])
    else:
        flags, labels = item.must_review, _to_json(item.labels)
    return _ITEM_HEAD.pack(flags, item.score, place, item.first_recalled_at, len(labels)) + labels + item.payload


def decode_item(item_id: str, entry: bytes) -> Item:
    flags, score, place, first_recalled_at, length = _ITEM_HEAD.unpack_from(entry)
    end = _ITEM_HEAD.size + length
    labels, set_at = _from_json(entry[_ITEM_HEAD.size : end]), None
    if flags & _HAS_SET_AT:
        labels, set_at = labels
    number = int.from_bytes(place)
    arrival, recalled_at = FOREVER - (number >> 48), number & FOREVER
    return Item(
        item_id, score, bool(flags & _MUST_REVIEW), arrival, first_recalled_at, recalled_at, labels, entry[end:], set_at
    )


def encode_mark(mark: Mark) -> bytes:
    return _MARK_HEAD.pack(*mark.lifetime(), mark.withdrawal.arrival if mark.withdrawal else 0) + to_msgpack(mark)


def decode_mark(entry: bytes) -> Mark:
    return _mark_decoder.decode(entry[_MARK_HEAD.size :])


def backlog_member(field: bytes, sent: Sent) -> bytes:
    """As long as a place in front: the time keeps an item's dispatches apart, the id's end keeps a round's together."""
    return sent.dispatched_at.to_bytes(6) + sent.dispatch_id.encode()[-6:].rjust(6) + field
