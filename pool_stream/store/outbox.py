"""What waits in a shard for the pool's owner to publish. It gets there in the script that causes it."""

import hashlib
from dataclasses import dataclass, field

import msgpack
import msgspec

from pool_stream.domain.errors import Refusal
from pool_stream.domain.pool.state import Cancellation, Changes, Drop
from pool_stream.domain.records.events import Outcome, Recall
from pool_stream.domain.recovery.restore_points import RestorePoint
from pool_stream.store.codec import drops_of, restore_point_of, to_msgpack

_MAX_DROPS = 1500  # in one entry, since the outbox is bounded by its entries
_KIND_AT = 2  # an entry is a MessagePack array that begins with a short string
_decode_dropped = msgspec.msgpack.Decoder(tuple[str, int, str, list[Drop]]).decode
_decode_floats = msgspec.json.Decoder(list[float]).decode
_decode_cancelled = msgspec.msgpack.Decoder(tuple[str, int, list[Cancellation]]).decode


@dataclass(slots=True)
class Dropped:
    at: int
    rules_version: str
    drops: list[Drop]


@dataclass(slots=True)
class Cancelled:
    at: int
    cancellations: list[Cancellation]


@dataclass(slots=True)
class Refused:
    """A record that this pool could not take: for its rules, the item it would merge into, or a fault of ours."""

    item_id: str
    source: str
    offset: int
    recalled_at: int
    key: bytes | None
    value: bytes
    code: str
    message: str


@dataclass(slots=True)
class Outbox:
    """The head of a pool's outboxes."""

    dropped: list[Dropped] = field(default_factory=list)
    cancelled: list[Cancelled] = field(default_factory=list)
    refused: list[Refused] = field(default_factory=list)
    restore_points: dict[int, RestorePoint] = field(default_factory=dict)  # the latest of each shard
    digests: dict[int, list[str]] = field(default_factory=dict)
    more: bool = False

    def take(self, shard: int, entry: bytes, *, with_refusals: bool) -> bool:
        if entry.startswith(b"dropped", _KIND_AT):
            self.dropped.append(Dropped(*_decode_dropped(entry)[1:]))
        elif entry.startswith(b"cancelled", _KIND_AT):
            self.cancelled.append(Cancelled(*_decode_cancelled(entry)[1:]))
        elif entry.startswith(b"refused", _KIND_AT):
            if not with_refusals:
                return False
            self.refused += [Refused(*refused) for refused in msgpack.unpackb(entry)[1]]
        elif entry.startswith(b"low_water", _KIND_AT):  # a restore point's name in what is stored
            self.restore_points[shard] = restore_point_of(*msgpack.unpackb(entry)[2:])
        else:
            self.dropped.append(_dropped_by_script(entry))
        self.digests.setdefault(shard, []).append(hashlib.sha1(entry, usedforsecurity=False).hexdigest())
        return True


def _dropped_by_script(entry: bytes) -> Dropped:
    reason, at, rules_version, flat = msgpack.unpackb(entry, raw=True)  # Lua writes its binary members as strings
    scores = flat[1::2]
    is_printed = isinstance(scores[0], bytes)  # by a ZSet; one parse of all is several times quicker than `float`
    numbers = _decode_floats(b"[%b]" % b",".join(scores)) if is_printed else map(float, scores)
    return Dropped(at, rules_version.decode(), drops_of(reason.decode(), flat[::2], numbers))


def entries_of(changes: Changes, now: int, rules_version: str) -> list[bytes]:
    entries = [
        to_msgpack(("dropped", now, rules_version, changes.drops[at : at + _MAX_DROPS]))
        for at in range(0, len(changes.drops), _MAX_DROPS)
    ]
    if changes.cancellations:
        entries.append(to_msgpack(("cancelled", now, changes.cancellations)))
    if changes.refused:
        entries.append(to_msgpack(("refused", [_refused_row(record, why) for record, why in changes.refused])))
    return entries


def _refused_row(record: Recall | Outcome, why: Refusal) -> tuple[object, ...]:
    """The fields of `Refused`."""
    at = record.recalled_at if isinstance(record, Recall) else record.reported_at
    return record.item_id, record.source, record.offset, at, record.key, record.value, why.code, why.message
