"""Drawing a pool's audit sample, and reading what is drawn. `domain.pool.auditing` has the rule."""

from pool_stream.domain.pool.auditing import Drawn
from pool_stream.store import messages, scripts
from pool_stream.store.heads import candidates
from pool_stream.store.jobs import Job, ask
from pool_stream.store.shards import StoredPool


def draw(pool: StoredPool, next_size: int | None, now: int, journal: tuple[str, int]) -> Job[list[Drawn]]:
    """With no `next_size` it only reads. A shard that is short of the journal's offset gives nothing."""
    request = messages.Draw(**pool.alteration(now), next_size=next_size, partition=journal[0], offset=journal[1])
    replies = yield from ask([shard.call(scripts.DRAW, request) for shard in pool.shards])
    return [
        Drawn(one.item, float(reply.probability))
        for reply in replies
        for one in candidates(0, reply)
        if now >= one.ready_at
    ]
