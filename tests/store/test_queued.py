"""A batch whose read goes out behind the write before it ends as if it had waited for that."""

import random

import pytest

from pool_stream.store import applying, changes, jobs
from pool_stream.store.jobs import run, run_all
from pool_stream.store.link import StoreTrouble
from pool_stream.store.queued import Queued, in_turn
from pool_stream.store.spans import Span
from tests.support.pools import RECALLS, T0, RedisPool, dispatch, recall, rules


@pytest.fixture
def round_trips(monkeypatch):
    """The names of the scripts in each."""
    trips, send = [], jobs._Exchange._send

    def noted(exchange, connection, indexes):
        trips.append([exchange._calls[index].script.name for index in indexes])
        send(exchange, connection, indexes)

    monkeypatch.setattr(jobs._Exchange, "_send", noted)
    return trips


def queued(pool, recalls):
    return {"pool": Queued(changes.admit(pool.stored, [pool.span(RECALLS, recalls)], T0))}


def take_turn(due, following):
    return run_all(in_turn(due, following))["pool"]


@pytest.mark.parametrize("shards", [1, 3])
def test_each_batch_takes_one_round_trip_and_meets_what_the_last_one_merged_and_evicted(
    link, name, round_trips, shards
):
    def batches():
        chance = random.Random(1)
        for _ in range(10):
            yield [
                recall(chance.randrange(60), **{chance.choice(("risk", "boost")): chance.random()}) for _ in "x" * 30
            ]

    waiting, hurried = (RedisPool(link, f"{name}:{kind}", rules(capacity=21, shards=shards)) for kind in "ab")
    for batch in batches():
        waiting.admit(batch)
    round_trips.clear()

    offers = [queued(hurried, batch) for batch in batches()]
    for due, following in zip([{}, *offers], [*offers, {}], strict=True):
        take_turn(due, following)

    reads, writes = ["read"] * shards, ["write"] * shards
    assert round_trips == [reads, *[writes + reads] * 9, writes]
    assert hurried.top() == waiting.top()
    assert hurried.drops() == waiting.drops() != []


def test_a_recall_whose_item_is_dispatched_after_its_read_is_a_duplicate(link, name):
    pool = RedisPool(link, name, rules())
    first, second = queued(pool, [recall("x", 1)]), queued(pool, [recall("x", 2)])
    take_turn(first, second)

    pool.settle([dispatch(item, T0) for item in pool.top()])

    assert take_turn(second, {}).counts["duplicate"] == 1
    assert pool.top_ids(now=T0 + 6000) == []


def test_a_read_behind_a_write_that_meets_a_conflict_is_made_again(link, name):
    pool = RedisPool(link, name, rules())
    first, second = queued(pool, [recall("x", 1)]), queued(pool, [recall("x", other=3)])
    take_turn({}, first)
    run(changes.admit(pool.stored, [Span(None, 0, 0, [recall("x", boost=2)])], T0))

    assert (take_turn(first, second).gaps, take_turn(second, {}).gaps) == (set(), set())
    assert [item.labels for item in pool.top()] == [{"risk": 1, "boost": 2, "other": 3}]


def test_the_batch_after_one_that_was_not_taken_is_a_gap(link, name, client):
    pool = RedisPool(link, name, rules())
    outbox = f"{pool.stored.shards[0].keys[0]}:outbox"
    client.rpush(outbox, *[b"full"] * 2000)
    first, second = queued(pool, [recall("x")]), queued(pool, [recall("y")])
    assert isinstance(take_turn(first, second), StoreTrouble)

    client.delete(outbox)

    assert take_turn(second, {}).gaps == {RECALLS}
    assert pool.top_ids() == []


@pytest.mark.parametrize(
    ("records", "ids", "writes"),
    [(7000, 100, 1), (7000, applying.MAX_IDS + 1, 7), (applying.MAX_IDS * applying.RECORDS_AN_ID + 500, 1, 8)],
)
def test_a_call_is_bounded_by_its_ids_and_more_loosely_by_its_records(link, name, round_trips, records, ids, writes):
    pool = RedisPool(link, name, rules())
    round_trips.clear()
    counts = pool.admit([recall(number % ids, number) for number in range(records)]).counts
    assert round_trips.count(["write"]) == writes
    assert (counts["admitted"], counts["updated"]) == (ids, records - ids)
