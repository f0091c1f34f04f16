"""Looking after a pool: its cursors, its outbox and its sweeps."""

from dataclasses import asdict

from pool_stream.domain.pool import ranking
from pool_stream.domain.recovery.cursors import Positioning
from pool_stream.store import changes, codec, messages, scripts
from pool_stream.store.jobs import Job, ask
from pool_stream.store.outbox import Outbox
from pool_stream.store.shards import StoredPool

SWEEP_STEP = 2000  # entries of a shard in one script
OUTBOX_ROOM = 500  # entries; above this, evictions for a lowered capacity wait so that intake need not
_OUTBOX_PAGES = 4  # of about 1 MB each, shared between the shards
_ACKNOWLEDGE_STEP = 20  # entries in one script, which hashes each


def position(pool: StoredPool, positioning: Positioning, now: int) -> Job[bool]:
    """Gives whether every shard took it. One that is not set up does not."""
    fields = asdict(positioning) | pool.alteration(now)
    horizons = fields.pop("shard_horizons") or [0] * len(pool.shards)
    calls = []
    for shard, horizon in zip(pool.shards, horizons, strict=True):
        fields["horizon"] = max(positioning.horizon, horizon)
        calls.append(shard.call(scripts.POSITION, messages.Position(**fields)))
    replies = yield from ask(calls)
    return all(reply.result == "ok" for reply in replies)


def sweep(pool: StoredPool, now: int, unfinished: set[int]) -> Job[set[int]]:
    """One step on each of the given shards. Gives those whose walk goes on."""
    request = messages.Sweep(
        **pool.alteration(now),
        half_life=pool.rules.half_life_ms,
        budget=pool.step(SWEEP_STEP),
        expiring={order.code: order.name for order in ranking.ORDERS if order.expires},
        follows_dispatches=pool.rules.follows_dispatches,
    )
    indexes = sorted(unfinished)
    replies = yield from ask([pool.shards[index].call(scripts.SWEEP, request) for index in indexes])
    if due := [codec.id_of(field) for reply in replies for field in reply.due]:
        yield from changes.refresh(pool, due, now)
    return {index for index, reply in zip(indexes, replies, strict=True) if not reply.done}


def read_outbox(pool: StoredPool, *, with_refusals: bool) -> Job[Outbox]:
    """Without refusals, each shard's entries end before its first one."""
    outbox = Outbox()
    unfinished = pool.shards
    for _ in range(max(1, _OUTBOX_PAGES // len(pool.shards))):
        asked = unfinished
        calls = []
        for shard in asked:
            taken = len(outbox.digests.get(shard.index, ()))
            calls.append(shard.call(scripts.OUTBOX, messages.ReadOutbox(skip=taken)))
        replies = yield from ask(calls)
        unfinished = []
        for shard, reply in zip(asked, replies, strict=True):
            took_all = all(outbox.take(shard.index, entry, with_refusals=with_refusals) for entry in reply.entries)
            if took_all and reply.more:
                unfinished.append(shard)
        if not unfinished:
            break
    outbox.more = bool(unfinished)
    return outbox


def acknowledge(pool: StoredPool, outbox: Outbox) -> Job[None]:
    yield [
        pool.shards[index].call(scripts.ACKNOWLEDGE, messages.Acknowledge(digests[at : at + _ACKNOWLEDGE_STEP]))
        for index, digests in outbox.digests.items()
        for at in range(0, len(digests), _ACKNOWLEDGE_STEP)
    ]
