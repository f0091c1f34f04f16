"""The journal's records, format 1: JSON, keyed by pool id, with times in Unix milliseconds."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType

from pool_stream.domain.errors import PoolStreamError
from pool_stream.domain.pool.state import AsSent, Sent, Settlement, refusal_id
from pool_stream.domain.recovery.checkpoints import Seal

FORMAT = 1
MAX_LINES = 250  # of one record. With the longest ids, each escaped in full, that stays below 1 MB.


class JournalUnusable(PoolStreamError):
    """Going on could dispatch an item twice."""


class _Record(Struct, tag_field="kind", kw_only=True):
    format: int = FORMAT
    partitions: int  # of the journal: with another count, pools would move away from their history
    at: int


class Takeover(_Record, tag="takeover"):
    worker: str
    inputs: dict[str, str] = {}  # the version of each input topic's mapping


class Rules(_Record, tag="rules"):
    pool_id: str
    version: str
    text: str


class Round(_Record, tag="round"):
    pool_id: str
    expires_at: int
    sent: list[tuple[str, int, str, str]] = []  # item id, until, dispatch id, queue id
    refused: list[tuple[str, int, int]] = []  # partition, offset and until of the recalls that became dead letters
    must_review_since: list[int] = []  # the first recall of each must-review item; those lead `sent`
    seats: list[tuple[str, float]] = []  # with `fairness`, each dispatch's group and score; see `seat_of`
    as_sent: list[AsSent] | UnsetType = UNSET  # each dispatch's item, if the pool follows its dispatches

    def settlements(self, offset: int) -> Iterator[Settlement]:
        must_review_since = iter(self.must_review_since)
        seats = iter(self.seats)
        as_sent = iter(self.as_sent or ())
        for item_id, until, dispatch_id, queue_id in self.sent:
            since = next(must_review_since, None)
            sent = Sent(
                dispatch_id, queue_id, self.at, self.expires_at, must_review_since=since, as_sent=next(as_sent, None)
            )
            yield Settlement(item_id, until, sent, offset, *next(seats, ("", 0)))
        for source, source_offset, until in self.refused:
            yield Settlement(refusal_id(source, source_offset), until, None, offset)


class RestorePoint(_Record, tag="low_water"):
    """An empty shard is whole again after reading from `cursors`, if it refuses recalls from before `horizon`."""

    pool_id: str
    shard: int
    shards: int
    horizon: int
    cursors: dict[str, int]
    halt: str = ""  # repeats the latest `Halt`, so that a restore need look no further back
    seals: list[Seal] = []  # of the shard's latest checkpoints, the newest first


class Halt(_Record, tag="halt"):
    """The pool has halted, and why. Without a text, that has been acknowledged."""

    pool_id: str
    halt: str


Record = Takeover | Rules | Round | RestorePoint | Halt


class _Versioned(Struct):
    format: int


encode = msgspec.json.Encoder().encode
_decoder: msgspec.json.Decoder[Any] = msgspec.json.Decoder(Record)
_version_decoder = msgspec.json.Decoder(_Versioned)


def decode(value: bytes | None, partitions: int) -> Record | None:
    """None for what no release of pool-stream wrote."""
    record: Record | None
    try:
        record = _decoder.decode(value or b"")
        version = record.format if record else 0
    except (ValueError, RecursionError):
        record = None
        version = _version_of(value)
    if version > FORMAT:
        raise JournalUnusable(
            f"The journal has records of format {version}, from a later release. Upgrade this worker."
        )
    if record and record.partitions != partitions:
        raise repartitioned(record.partitions, partitions)
    return record


def repartitioned(before: int, now: int) -> JournalUnusable:
    return JournalUnusable(
        f"The journal had {before} partitions and now has {now}, so pools would be parted from their history. "
        "Stop all workers, keep Redis as it is, set topics.journal to a new topic, start them, "
        "and run `pool-stream acknowledge POOL` for each pool."
    )


def _version_of(value: bytes | None) -> int:
    try:
        return _version_decoder.decode(value or b"").format
    except (ValueError, RecursionError):
        return 0


def may_tell_start(value: bytes | None) -> bool:
    """Whether it may be a restore point or a halt. That spares a search the decoding of every round."""
    head = (value or b"")[:40]
    return b'"low_water"' in head or b'"halt"' in head
