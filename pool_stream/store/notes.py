"""Workers' notes about themselves and about the pools they own. No promise rests on them."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from pool_stream.store import codec, scripts
from pool_stream.store.jobs import Call, Job, pack
from pool_stream.store.link import Link
from pool_stream.store.shards import StoredPool

FORMAT = 1


class Notes:
    def __init__(self, link: Link, key: str, slot: int) -> None:
        self._link, self._key, self._slot = link, key, slot

    @classmethod
    def of_workers(cls, link: Link, name: str) -> "Notes":
        return cls(link, f"{name}:{{workers}}", codec.slot_of("workers"))

    @classmethod
    def of_pool(cls, pool: StoredPool) -> "Notes":
        first = pool.shards[0]
        return cls(pool.link, f"{first.keys[0]}:notes", first.slot)

    def write(self, notes: Mapping[str, Mapping[str, Any]], delete: Sequence[str] = ()) -> Job[None]:
        packed = {name: codec.to_msgpack({"format": FORMAT, **note}) for name, note in notes.items()}
        yield [self._call({"set": packed, "delete": delete})]

    def read(self) -> Job[dict[str, dict[str, Any]]]:
        (reply,) = yield [self._call({"set": {}, "delete": [], "read": True})]
        flat = reply.blobs[b"notes"]
        notes = {name.decode(): msgspec.msgpack.decode(note) for name, note in zip(flat[::2], flat[1::2], strict=True)}
        return {name: note for name, note in notes.items() if note.pop("format") <= FORMAT}

    def _call(self, request: dict[str, Any]) -> Call:
        return Call(self._link, self._slot, scripts.NOTE, (self._key,), pack(request))
