"""What keeps a store right when calls are repeated, overtaken or lost, and when Redis forgets."""

from contextlib import closing

import msgpack
import pytest
import redis

from pool_stream.domain.pool.ranking import REGULAR
from pool_stream.domain.pool.state import Settlement
from pool_stream.store import changes, queries, upkeep
from pool_stream.store.jobs import run
from pool_stream.store.link import Link, StoreTrouble
from pool_stream.store.notes import Memory, Notes
from pool_stream.store.spans import Span
from tests.support.pools import (
    JOURNAL,
    OUTCOMES,
    RECALLS,
    T0,
    RedisPool,
    dispatch,
    following,
    outcome,
    overtaken,
    recall,
    rules,
    withdrawal,
)
from tests.support.snapshots import restore, snapshot
from tests.support.waiting import wait_for


def test_a_record_takes_effect_once_however_it_is_batched(link, name):
    pool = RedisPool(link, name, rules())
    records = [recall(number, offset=number) for number in range(6)]
    for start, end in [(0, 3), (0, 3), (1, 5), (0, 6), (2, 4)]:
        assert not run(changes.admit(pool.stored, [Span(RECALLS, start, end, records[start:end])], T0)).gaps
    survey = pool.survey()
    assert (survey.counts["recalled"], survey.cursors[RECALLS]) == (6, 6)


def test_a_batch_past_the_cursor_is_a_gap_and_changes_nothing(link, name):
    pool = RedisPool(link, name, rules())
    spans = [Span(RECALLS, 1, 2, [recall("skips", offset=1)]), Span("recalls:other:0:1", 0, 1, [recall("no cursor")])]
    assert run(changes.admit(pool.stored, spans, T0)).gaps == {RECALLS, "recalls:other:0:1"}
    assert (pool.top_ids(), pool.survey().cursors[RECALLS]) == ([], 0)
    assert RedisPool(link, f"{name}:empty", rules(), create=False).admit([recall("x")]).gaps == {RECALLS}


@pytest.mark.parametrize("lines_a_record", [1, 7, 250, 1600])
def test_a_journal_record_is_applied_whole_or_not_at_all(link, name, lines_a_record):
    pool = RedisPool(link, name, rules())
    lines = [Settlement(str(number), T0, None, 1 + (number + 50) // lines_a_record) for number in range(1600)]
    end = lines[-1].offset + 1

    def another_reader():  # it closes the gap that the first part met, up to where the second part starts
        earlier = [line for line in lines if line.offset < lines[800].offset]
        run(changes.settle(pool.stored, [Span(JOURNAL, 0, lines[800].offset, earlier)], T0))

    overtaken(changes.settle(pool.stored, [Span(JOURNAL, 1, end, lines)], T0), another_reader)
    survey = pool.survey()
    assert survey.marks == sum(line.offset < survey.cursors[JOURNAL] for line in lines)


def test_a_rollback_between_read_and_write_is_a_gap(link, client, name):
    pool = RedisPool(link, name, rules())
    before = snapshot(client, f"{name}:*")
    pool.admit([recall("lost")])
    job = changes.admit(pool.stored, [pool.span(RECALLS, [recall("next")])], T0)
    assert overtaken(job, lambda: restore(client, f"{name}:*", before)).gaps == {RECALLS}
    assert pool.survey().cursors[RECALLS] == 0


def test_two_workers_merging_one_item_lose_no_label(link, name):
    pool = RedisPool(link, name, rules())
    pool.position(add={"recalls:r:1:1": 0})
    pool.admit([recall("x", 1)])
    job = changes.admit(pool.stored, [Span("recalls:r:1:1", 0, 1, [recall("x", boost=10)])], T0)
    overtaken(job, lambda: pool.admit([recall("x", 5)]))
    assert [(item.score, item.labels) for item in pool.top()] == [(15, {"risk": 5, "boost": 10})]
    assert pool.survey().size == 1


def test_a_recall_overtaken_by_a_whole_dispatch_is_a_duplicate(link, name):
    pool = RedisPool(link, name, rules())
    pool.position(add={"recalls:r:1:1": 0})

    def admit_and_dispatch():
        pool.admit([recall("x")])
        pool.settle([dispatch(pool.top()[0], T0)])

    overtaken(changes.admit(pool.stored, [Span("recalls:r:1:1", 0, 1, [recall("x")])], T0), admit_and_dispatch)
    assert (pool.survey().size, [(drop.item_id, drop.reason) for drop in pool.drops()]) == (0, [("x", "duplicate")])


@pytest.mark.parametrize("lagging", range(3))
def test_a_peek_is_refused_while_any_shard_is_short_of_the_journal(link, client, name, lagging):
    pool = RedisPool(link, name, rules(shards=3))
    pool.admit([recall(number) for number in range(30)])
    keys = f"{pool.stored.shards[lagging].keys[0]}*"
    before = snapshot(client, keys)
    pool.settle([dispatch(item, T0) for item in pool.top(20)])
    assert len(run(queries.peek(pool.stored, REGULAR, 99, T0, (JOURNAL, 20))).items) == 10
    restore(client, keys, before)
    assert run(queries.peek(pool.stored, REGULAR, 99, T0, (JOURNAL, 20))) is None
    assert not pool.survey().reaches(JOURNAL, 20)


def test_drops_are_acknowledged_by_content(link, client, name):
    pool = RedisPool(link, name, rules(capacity=1))
    pool.admit([recall("best", 9)])
    pool.publish()
    before = snapshot(client, f"{name}:*")
    pool.admit([recall("published", 1)])
    published = pool.read_outbox()
    restore(client, f"{name}:*", before)
    pool.cursors[RECALLS] = 1
    pool.admit([recall("unpublished", 2)])
    run(upkeep.acknowledge(pool.stored, published))
    assert [drop.item_id for drop in pool.drops()] == ["unpublished"]


def restore_point(pool, now):
    pool.sweep(now)
    marks = [page.restore_points[0] for page in pool.publish() if page.restore_points]
    return marks[-1] if marks else None


def test_the_restore_point_stays_behind_all_that_is_held_however_old(link, name):
    pool = RedisPool(link, name, rules())
    pool.admit([recall("expires")])
    pool.sweep(T0 + 1)
    pool.admit([recall("kept", urgent=True, at=T0 + 2)], T0 + 2)
    pool.sweep(T0 + 3)
    pool.admit([withdrawal("gone", T0 + 90_000)], T0 + 90_000)
    assert restore_point(pool, T0 + 90_000).cursors[RECALLS] == 1
    pool.settle([dispatch(pool.top()[0], T0 + 90_000)], T0 + 90_000)
    assert restore_point(pool, T0 + 90_001).cursors[RECALLS] == 2  # a restore must see the withdrawal too
    assert restore_point(pool, T0 + 200_000).cursors[RECALLS] == 3


def test_the_restore_point_follows_the_drops_that_it_passes(link, name):
    pool = RedisPool(link, name, rules())
    pool.publish()
    pool.admit([recall("x")])
    pool.sweep(T0 + 60_000)
    kinds = [
        msgpack.unpackb(entry, raw=True)[0]
        for entry in link.nodes()[0].client().lrange(f"{pool.stored.shards[0].keys[0]}:outbox", 0, -1)
    ]
    assert kinds == [b"expired", b"low_water"]


def test_the_journal_is_passed_only_with_a_horizon_that_covers_its_marks(link, name):
    pool = RedisPool(link, name, rules())
    pool.admit([recall("x")])
    line = dispatch(pool.top()[0], T0)
    pool.settle([line])
    pool.record([outcome("x", T0 + 1)])
    mark = restore_point(pool, T0 + 14_000)
    assert (mark.cursors[JOURNAL], mark.horizon) == (0, 0)
    mark = restore_point(pool, T0 + 16_000)
    assert (mark.cursors[JOURNAL], mark.cursors[OUTCOMES], mark.horizon) == (1, 1, line.until)


def test_a_pool_that_retries_passes_an_outcome_only_with_its_dispatch(link, name):
    pool = RedisPool(link, name, following(dedup_ttl_ms=60_000))
    pool.admit([recall("x")])
    pool.settle([dispatch(pool.top()[0], T0, dedup_ttl_ms=60_000, follows=True)])
    pool.record([outcome("x", T0 + 1)])
    points = [restore_point(pool, T0 + at) for at in (0, 20_000, 21_000, 200_000, 201_000)]
    assert {(point.cursors[JOURNAL], point.cursors[OUTCOMES]) for point in points if point} == {(0, 0), (1, 1)}


def test_a_backfill_lowers_the_restore_point(link, name):
    pool = RedisPool(link, name, rules())
    pool.admit([recall(number) for number in range(5)])
    assert restore_point(pool, T0 + 60_000).cursors[RECALLS] == 5
    pool.position(backfill={RECALLS: (2, pool.cursors[RECALLS])})
    assert pool.publish()[-1].restore_points[0].cursors[RECALLS] <= 2
    assert (pool.survey().behind, pool.survey().backfills) == ({}, {RECALLS: (2, 5)})
    assert restore_point(pool, T0 + 120_000).cursors[RECALLS] == 2  # what it has yet to read comes from there


def test_snapshots_are_thinned_and_the_oldest_stays(link, client, name):
    pool = RedisPool(link, name, rules())
    for number in range(100):
        pool.admit([recall(number, urgent=True)])
        pool.sweep(T0 + number)
    kept = msgpack.unpackb(client.get(f"{pool.stored.shards[0].keys[0]}:snapshots"), raw=True)
    assert (len(kept), kept[0][b"arrival"]) == (32, 0)


def test_state_of_a_later_format_is_left_alone(link, client, name):
    pool = RedisPool(link, name, rules())
    client.set(pool.stored.shards[0].keys[0], msgpack.packb({"format": 99}))
    with pytest.raises(StoreTrouble, match="later release"):
        pool.admit([recall("x")])


def test_a_recall_overtaken_by_the_purge_of_its_mark_is_not_admitted(link, name):
    pool, later = RedisPool(link, name, rules()), T0 + 60_000

    def settle_and_purge():
        pool.settle([Settlement("x", T0 + 5000)], later)
        pool.sweep(later)

    overtaken(changes.admit(pool.stored, [pool.span(RECALLS, [recall("x", urgent=True)])], later), settle_and_purge)
    assert (pool.survey().size, [drop.reason for drop in pool.drops()]) == (0, ["expired"])


def test_at_maxmemory_recalls_are_refused_whole_and_the_pool_still_drains(own_redis):
    with closing(Link(own_redis.url)) as link, redis.Redis.from_url(own_redis.url) as client:
        pool = RedisPool(link, "full", rules())
        pool.admit([recall(number) for number in range(10)])
        client.config_set("maxmemory", 1)
        client.script_flush()
        with pytest.raises(StoreTrouble, match="maxmemory"):
            pool.admit([recall("waits")])
        pool.settle([dispatch(item, T0) for item in pool.top(5)])
        pool.record([outcome(0, T0 + 1)])
        assert pool.survey().backlogs == {"q": 4}
        pool.sweep(T0 + 60_000)
        assert (len(pool.drops()), pool.survey().cursors[RECALLS]) == (5, 10)


@pytest.mark.parametrize("policy", ["volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl"])
def test_a_volatile_policy_evicts_nothing_of_ours(own_redis, policy):
    with redis.Redis.from_url(own_redis.url) as client:
        client.config_set("maxmemory-policy", policy)
        with closing(Link(own_redis.url)) as link:
            pool = RedisPool(link, "volatile", rules(capacity=50, segment_size=10))
            pool.admit([recall(number, urgent=number == 0) for number in range(100)])
            pool.settle([dispatch(item, T0) for item in pool.top(5)[1:]])
            pool.record([outcome(1, T0 + 1)])
            run(Notes.of_pool(pool.stored).write({"memory": Memory()}))
            ours = set(client.keys())
            client.set("a neighbour's cache", "x", ex=3600)

            client.config_set("maxmemory", 1)
            with pytest.raises(StoreTrouble, match="maxmemory"):
                pool.admit([recall("waits")])
            assert set(client.keys()) == ours
            assert client.info("stats")["evicted_keys"] == 1


def test_a_policy_that_evicts_is_refused_until_it_is_mended(own_redis):
    with redis.Redis.from_url(own_redis.url) as client:
        client.config_set("maxmemory-policy", "allkeys-lru")
        with closing(Link(own_redis.url)) as link:
            with pytest.raises(StoreTrouble, match="CONFIG SET maxmemory-policy noeviction"):
                RedisPool(link, "unsafe", rules())
            client.config_set("maxmemory-policy", "noeviction")
            wait_for(lambda: not link.trouble(), "the link to recover")


def test_a_worker_with_a_slow_clock_is_not_offered_an_item_before_its_mark_ends(link, name):
    pool = RedisPool(link, name, rules())
    pool.admit([recall("x")])
    pool.settle([dispatch(pool.top()[0], T0)])
    pool.admit([recall("x", 9, at=T0 + 5000), recall("y")])
    assert (pool.top_ids(1, T0 + 4999), pool.top_ids(1, T0 + 5000)) == (["y"], ["x"])


def test_a_purged_mark_leaves_a_horizon(link, name):
    pool = RedisPool(link, name, rules())
    pool.admit([recall("x", urgent=True)])
    pool.settle([dispatch(pool.top()[0], T0)])
    pool.record([outcome("x", T0 + 1)])
    for now in (T0 + 15_000, T0 + 15_001):
        pool.sweep(now)
        pool.admit([recall("x", urgent=True)], now)
    assert ([drop.reason for drop in pool.drops()], pool.survey().marks) == (["duplicate", "expired"], 0)
