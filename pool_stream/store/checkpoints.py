"""Taking a pool's checkpoint out of Redis, and loading one into it, a page at a time.

A page is a MessagePack map from a table's name to its field, value, field, value, ..., as `codec` has them.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgpack
import msgspec

from pool_stream.domain.recovery.checkpoints import Checkpoint, Seal
from pool_stream.domain.recovery.restore_points import RestorePoint
from pool_stream.store import codec, messages, scripts, writes
from pool_stream.store.jobs import Call, Job, ask
from pool_stream.store.link import StoreTrouble
from pool_stream.store.messages import StepReply
from pool_stream.store.shards import StoredPool

PAGE = 2000  # entries
_LAST_PAGES = 4
_LAST_SHARE = 0.1

_Tables = dict[str, list[bytes]]


class Interrupted(StoreTrouble):
    def __init__(self, pool: StoredPool, doing: str) -> None:
        super().__init__(
            "busy",
            f"{doing} a checkpoint of pool {pool.rules.pool_id} was cut short, and starts again. Redis "
            f"({pool.link.role}) was flushed or rolled back meanwhile, the pool changed very fast, or it moved to "
            "another worker.",
        )


class Walk:
    """The steps of `checkpoint.lua`, on all shards at once. Each raises Interrupted if a shard has lost the walk."""

    def __init__(self, pool: StoredPool, checkpoint_id: str) -> None:
        self.id = checkpoint_id
        self._pool = pool
        self._pages = dict.fromkeys(range(len(pool.shards)), 0)
        self.unfinished = list(self._pages)

    def clear(self, now: int, *, only_own: bool) -> Job[bool]:
        """A step in removing what a walk has left. Gives whether that is all gone."""
        calls = [self._call(shard, "clear", now, id=self.id if only_own else "") for shard in self._pages]
        return all(reply.done for reply in (yield from self._ask(calls)))

    def begin(self, now: int) -> Job[list[dict[str, Any]]]:
        """Gives, for each shard, the fields of its seal that Redis knows."""
        replies = yield from self._ask([self._call(shard, "begin", now) for shard in self._pages])
        return [codec.without_empty(reply.head) for reply in replies]

    def next_pages(self, now: int) -> Job[dict[int, bytes]]:
        shards = self.unfinished
        replies = yield from self._ask([self._call(shard, "page", now) for shard in shards])
        for shard in shards:
            self._pages[shard] += 1
        self.unfinished = [shard for shard, reply in zip(shards, replies, strict=True) if not reply.done]
        return {shard: reply.page for shard, reply in zip(shards, replies, strict=True)}

    def seal(self, seals: Sequence[Seal], now: int) -> Job[None]:
        calls = [self._call(shard, "seal", now, seal=msgspec.to_builtins(seal)) for shard, seal in enumerate(seals)]
        yield from self._ask(calls)

    def _call(self, shard: int, step: str, now: int, **fields: Any) -> Call[StepReply]:
        pool = self._pool
        fields = {"id": self.id, **pool.alteration(now), **fields}
        request = messages.TakeCheckpoint(step=step, pages=self._pages[shard], budget=pool.step(PAGE), **fields)
        return pool.shards[shard].call(scripts.CHECKPOINT, request)

    def _ask(self, calls: list[Call[StepReply]]) -> Job[list[StepReply]]:
        replies = yield from ask(calls)
        if any(reply.result != "ok" for reply in replies):
            raise Interrupted(self._pool, "Taking")
        return replies


class Load:
    """The steps of `load.lua`. Each raises Interrupted if a shard has lost the load."""

    def __init__(self, pool: StoredPool, load_id: str, checkpoint: Checkpoint, shards: Collection[int]) -> None:
        """With a resharded checkpoint too, only `shards` are loaded."""
        self.id = load_id
        self.pool = pool
        self.checkpoint = checkpoint
        self._pages = dict.fromkeys(shards, 0)
        self._of_pages = {shard: checkpoint.pages_for(shard) for shard in shards}

    def clear(self, now: int) -> Job[None]:
        firsts = {}
        for shard in self._pages:
            seal = self.checkpoint.seal_for(shard)
            sizes = {"items": min(seal.sizes["items"], self.pool.shards[shard].capacity), "marks": seal.sizes["marks"]}
            firsts[shard] = {"id": self.id, "of_pages": self._of_pages[shard], "sizes": sizes}
        return _clear(self.pool, "begin", firsts, now)

    def add(self, pages: Sequence[tuple[int, bytes]], now: int) -> Job[None]:
        """Each page comes with the shard that it was taken from. One call at a time leaves Redis free in between."""
        for source, page in pages:
            tables = {name.decode(): flat for name, flat in dict(msgpack.unpackb(page, raw=True)).items()}
            by_shard = _dealt(tables, len(self.pool.shards)) if self.checkpoint.is_resharded else {source: tables}
            calls = []
            for shard in self._pages.keys() & by_shard.keys():
                fields = _page_fields(by_shard[shard]) | {"id": self.id, "pages": self._pages[shard]}
                calls.append(_load_call(self.pool, shard, "page", now, fields, allow_oom=self._is_near_end(shard)))
                self._pages[shard] += 1
            yield from _ask_to_load(self.pool, calls)

    def finish(self, points: Mapping[int, RestorePoint], now: int) -> Job[None]:
        """`points` has what each shard is to fall back on. `upkeep.position` then puts the shards to use."""
        calls = []
        for shard, pages in self._pages.items():
            seal = msgspec.to_builtins(self.checkpoint.seal_for(shard))
            point = msgspec.to_builtins(points[shard]._asdict())
            fields = {"id": self.id, "pages": pages, "seal": seal, "restore_point": point}
            calls.append(_load_call(self.pool, shard, "finish", now, fields))
        yield from _ask_to_load(self.pool, calls)

    def _is_near_end(self, shard: int) -> bool:
        """The last pages may pass `maxmemory`, or a pool that had filled Redis would never fit again."""
        left = self._of_pages[shard] - self._pages[shard]
        return left <= max(_LAST_PAGES, self._of_pages[shard] * _LAST_SHARE)


def discard(pool: StoredPool, set_up_at: int, now: int) -> Job[None]:
    """The copy then counts as empty, and its owner loads it."""
    yield [_load_call(pool, shard.index, "discard", now, {"set_up_at": set_up_at}) for shard in pool.shards]


def give_up_loading(pool: StoredPool, shards: Collection[int], now: int) -> Job[None]:
    """Empties shards that are half loaded, so that they can be set up from history."""
    return _clear(pool, "give_up", {shard: {} for shard in shards}, now)


def _clear(pool: StoredPool, step: str, fields: Mapping[int, dict[str, Any]], now: int) -> Job[None]:
    unfinished = list(fields)
    while unfinished:  # each turn removes entries, and nothing adds any
        calls = [_load_call(pool, shard, step, now, fields[shard]) for shard in unfinished]
        replies = yield from _ask_to_load(pool, calls)
        unfinished = [shard for shard, reply in zip(unfinished, replies, strict=True) if not reply.done]


def _load_call(
    pool: StoredPool, index: int, step: str, now: int, fields: dict[str, Any], *, allow_oom: bool = True
) -> Call[StepReply]:
    shard = pool.shards[index]
    request = messages.LoadCheckpoint(
        **pool.alteration(now), **shard.bounds(), step=step, budget=pool.step(PAGE), **fields
    )
    return shard.call(scripts.LOAD if allow_oom else scripts.LOAD_PAGE, request)


def _ask_to_load(pool: StoredPool, calls: list[Call[StepReply]]) -> Job[list[StepReply]]:
    replies = yield from ask(calls)
    if any(reply.result != "ok" for reply in replies):
        raise Interrupted(pool, "Loading")
    return replies


def _dealt(tables: _Tables, shards: int) -> dict[int, _Tables]:
    by_shard: dict[int, _Tables] = {shard: defaultdict(list) for shard in range(shards)}
    for name, flat in tables.items():
        for field, value in zip(flat[::2], flat[1::2], strict=True):
            # A group's seats belong to items of every shard, and each had its own. They are given out anew.
            if name != "groups":
                by_shard[codec.shard_of(field, shards)][name] += (field, value)
    return by_shard


def _page_fields(tables: _Tables) -> dict[str, Any]:
    return {
        "tables": tables,
        "largest": {name: max(map(len, flat)) for name, flat in tables.items()},
        "orders": writes.listed(tables.get("items", []), tables.get("marks", [])),
    }
