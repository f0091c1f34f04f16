"""What retries, second reviews and cancellations add to Redis 2 and journal 1. The samples are never rewritten."""

from contextlib import closing

from pool_stream.kafka import journal
from pool_stream.store.link import Link
from tests.formats.samples import HERE, load_into_redis
from tests.support.pools import T0, RedisPool, following, update


def test_the_journal():
    (line,) = journal.decode((HERE / "journal-1-following.jsonl").read_bytes(), 12).settlements(0)
    sent = line.sent.as_sent
    assert (sent.score, sent.recalled_at, sent.offset) == (1, T0, 0)
    assert (sent.previous_id, sent.reason, sent.retries, sent.reviews_again) == (f"retried@{T0}", "timeout", 1, 0)


def test_a_round_of_any_other_pool_has_no_such_field():
    assert b"as_sent" not in journal.encode(journal.Round("video", T0, partitions=12, at=T0))


def test_redis(redis_url, name):
    load_into_redis("redis-2-following.json", redis_url, name)
    with closing(Link(redis_url)) as link:
        pool = RedisPool(link, name, following(dedup_ttl_ms=60_000), create=False)
        pool.cursors = pool.survey().cursors
        cancelled = [one for page in pool.publish() for batch in page.cancelled for one in batch.cancellations]
        assert [(one.item_id, one.reason) for one in cancelled] == [
            ("withdrawn", "withdrawn"),
            ("retried", "timed_out"),
        ]

        now = T0 + 12_000  # past the `max_age` of their recalls
        pool.sweep(now)
        pool.time_out(now)
        pool.admit([update(item_id, now, risk=3) for item_id in ("cleared", "removed", "withdrawn")], now)
        assert [(item.item_id, item.follows.reason, item.payload) for item in pool.top(now=now)] == [
            ("cleared", "score_rose", b'{"url":"u"}'),
            ("retried", "timeout", b'{"url":"u"}'),
            ("open", "timeout", b'{"url":"u"}'),
        ]
