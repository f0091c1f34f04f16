"""What `half_life` and `audit` add to Redis 2. The sample is never rewritten."""

from contextlib import closing

from pool_stream.store import auditing
from pool_stream.store.jobs import run
from pool_stream.store.link import Link
from tests.formats.samples import load_into_redis
from tests.support.pools import JOURNAL, T0, RedisPool, recall, rules


def test_redis(redis_url, name):
    load_into_redis("redis-2-audit.json", redis_url, name)
    with closing(Link(redis_url)) as link:
        pool = RedisPool(link, name, rules(half_life_ms=1000, audit_share=0.1, capacity=3), create=False)
        pool.cursors = pool.survey().cursors
        pool.admit([recall("between", 0.9)])
        assert [(item.item_id, item.score) for item in pool.top()] == [("new", 1), ("between", 0.9), ("old", 3)]
        (drawn,) = run(auditing.draw(pool.stored, None, T0, (JOURNAL, 0)))
        assert (drawn.item.item_id[:3], drawn.probability) == ("low", 0.25)
        assert (pool.survey().sample.seen, len(pool.survey().sampled)) == (2, 2)
