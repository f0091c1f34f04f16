"""Taking and loading checkpoints in Redis, while writes go on, and through rollbacks."""

import random
from dataclasses import replace

import msgspec
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from pool_stream.domain.recovery import checkpoints as choice
from pool_stream.domain.recovery.checkpoints import Seal
from pool_stream.domain.recovery.restore_points import RestorePoint
from pool_stream.domain.rules import Fairness
from pool_stream.store import changes, checkpoints
from pool_stream.store.checkpoints import Interrupted, Load, Walk
from pool_stream.store.jobs import run
from pool_stream.store.spans import Span
from tests.store.test_same_as_memory import ACCUMULATING, Twins
from tests.support.pools import RECALLS, T0, RedisPool, dispatch, key_sizes, recall, rules, withdrawal
from tests.support.snapshots import restore, snapshot


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(checkpoints, "PAGE", 8)


class Taking:
    """What the worker does, with a list in place of Kafka."""

    def __init__(self, pool, checkpoint_id="first"):
        self.walk, self.pages = Walk(pool.stored, checkpoint_id), []
        while not run(self.walk.clear(T0, only_own=False)):
            pass
        self.heads = run(self.walk.begin(T0))

    def step(self):
        self.pages += run(self.walk.next_pages(T0)).items()

    def to_the_end(self):
        while self.walk.unfinished:
            self.step()
        return self

    def seal(self):
        place = {"partition": "checkpoints:c:0:1", "first_offset": 0, "end_offset": 1, "size_bytes": 0, "checksum": 0}
        fields = {"id": self.walk.id, "at": T0, "pages": len(self.pages), **place}
        self.seals = [msgspec.convert(fields | head, Seal) for head in self.heads]
        run(self.walk.seal(self.seals, T0))
        return self


def begin_loading(pool, taken, load_id="load"):
    shards = range(pool.stored.rules.shards)
    load = Load(pool.stored, load_id, choice.latest([[seal] for seal in taken.seals], len(shards), shards), shards)
    run(load.clear(T0))
    return load


def finish_loading(pool, load, pages):
    run(load.add(pages, T0))
    shards = range(pool.stored.rules.shards)
    run(load.finish({shard: RestorePoint(0, dict.fromkeys(pool.cursors, 0)) for shard in shards}, T0))
    assert pool.position(create=True, load_id=load.id)
    pool.cursors = pool.survey().cursors
    return pool


def loaded(link, name, pool_rules, taken):
    pool = RedisPool(link, name, pool_rules, create=False)
    return finish_loading(pool, begin_loading(pool, taken), taken.pages)


def stored(client, pool):
    """Every entry of every table and order, whichever bucket or segment has it."""
    found = set()
    for shard in pool.stored.shards:
        stem = f"{shard.keys[0]}:".encode()
        for key in client.keys(stem + b"*"):
            name, _, number = key.removeprefix(stem).rpartition(b":")
            if number.isdigit() and name != b"before":
                pairs = client.zrange(key, 0, -1, withscores=True) if b"order" in name else client.hgetall(key).items()
                found |= {(shard.index, name, *pair) for pair in pairs}
    survey = pool.survey()
    return found, survey.cursors, +survey.counts, +survey.sizes, survey.marks, +survey.memories, survey.arrival


def test_a_checkpoint_is_the_pool_as_it_was_when_the_walk_began_whatever_is_written_meanwhile(link, client, name):
    runs = iter(range(10**6))
    steps = [*["admit"] * 5, "dispatch", "dispatch", "wait", "wait", "sweep", "review", "time_out", "rescore"]

    @settings(max_examples=25, phases=[Phase.generate])
    @given(
        shards=st.sampled_from([1, 3]),
        segment_size=st.sampled_from([2, 5, 1000]),
        capacity=st.sampled_from([12, 50]),
        fairness=st.sampled_from([None, Fairness("author", 2, 5000)]),
        seed=st.integers(0, 2**16),
    )
    def scenario(seed, **shape):
        chance = random.Random(seed)
        twins = Twins(link, f"{name}:{next(runs)}", rules(**ACCUMULATING, remember=9, unmatched_ids=4, **shape))
        for _ in range(25):
            getattr(twins, chance.choice(steps))(chance)
        at_the_start = stored(client, twins.redis)
        taken = Taking(twins.redis)
        while taken.walk.unfinished:
            for _ in range(chance.randrange(4)):
                getattr(twins, chance.choice(steps))(chance)
            taken.step()
        assert not client.keys(f"{twins.redis.stored.name}:*:before:*")

        copy = loaded(link, f"{name}:{next(runs)}", twins.rules, taken.seal())
        assert stored(client, copy) == at_the_start

    scenario()


def full(link, name, **settings):
    pool = RedisPool(link, name, rules(segment_size=10, **settings))
    pool.admit([recall(number, number) for number in range(100)])
    return pool


def test_a_mark_that_is_purged_during_the_walk_is_in_the_checkpoint(link, name):
    pool = full(link, name)
    pool.settle([dispatch(pool.top(1)[0], T0)])
    pool.time_out(T0 + 60_000)
    taken = Taking(pool)
    pool.sweep(T0 + 60_000)
    assert pool.survey().marks == 0
    copy = loaded(link, name + "+", pool.stored.rules, taken.to_the_end().seal())
    copy.admit([recall(99, 1000)])
    assert [drop.reason for drop in copy.drops()] == ["duplicate"]


def test_a_checkpoint_has_the_horizon_of_the_marks_purged_before_it(link, name):
    pool = full(link, name)
    pool.settle([dispatch(pool.top(1)[0], T0)])
    pool.time_out(T0 + 60_000)
    pool.sweep(T0 + 60_000)
    copy = loaded(link, name + "+", pool.stored.rules, Taking(pool).to_the_end().seal())
    copy.admit([recall(99, urgent=True)], T0 + 60_000)
    assert [drop.reason for drop in copy.drops()] == ["expired"]


def test_the_seal_is_published_behind_the_drops_and_two_are_kept(link, name):
    pool = full(link, name, capacity=60)
    for checkpoint_id in ("first", "second", "third"):
        Taking(pool, checkpoint_id).to_the_end().seal()
    (outbox,) = pool.publish()
    assert sum(len(batch.drops) for batch in outbox.dropped) == 40
    assert [seal.id for seal in outbox.restore_points[0].seals] == ["third", "second"]
    pool.sweep(T0 + 60_000)
    assert [seal.id for seal in pool.publish()[-1].restore_points[0].seals] == ["third", "second"]


def test_a_walk_ends_with_a_rollback_to_an_earlier_page(link, client, name):
    pool = full(link, name)
    taken = Taking(pool)
    earlier = snapshot(client, f"{name}:*")
    taken.step()
    restore(client, f"{name}:*", earlier)
    with pytest.raises(Interrupted):
        taken.step()


def test_a_shard_that_was_rolled_back_takes_no_seal(link, client, name):
    pool = full(link, name, capacity=100)
    earlier = snapshot(client, f"{name}:*")
    pool.admit([recall("better", 1000)])  # its drop is lost with the rollback, and the checkpoint lacks its item
    taken = Taking(pool).to_the_end()
    restore(client, f"{name}:*", earlier)
    with pytest.raises(Interrupted):
        taken.seal()


def test_cursors_that_are_put_back_are_put_back_in_the_seals_and_end_the_walk(link, name):
    pool = full(link, name)
    Taking(pool).to_the_end().seal()
    under_way = Taking(pool, "second").to_the_end()
    pool.position(reset={RECALLS: 7})
    assert [seal.cursors[RECALLS] for seal in pool.publish()[-1].restore_points[0].seals] == [7]
    with pytest.raises(Interrupted):
        under_way.seal()


def test_a_walk_that_nobody_finishes_keeps_a_bounded_number_of_old_values(link, client, name):
    pool = RedisPool(link, name, rules(capacity=1000))
    taken = Taking(pool)
    for first in range(0, 110_000, 1000):
        pool.admit([recall(number, number) for number in range(first, first + 1000)])
        pool.publish()
    assert 100_000 < sum(size for key, size in key_sizes(client, name).items() if ":before:" in key) < 103_000
    with pytest.raises(Interrupted):
        taken.step()
    checkpoints.PAGE = 2000
    Taking(pool, "second").to_the_end().seal()
    assert not client.keys(f"{name}:*:before:*")


def test_a_half_loaded_shard_is_empty_to_all_and_the_next_load_leaves_nothing_of_it(link, client, name):
    source = full(link, name)
    first = Taking(source).to_the_end().seal()
    source.admit([withdrawal(number, T0 + 1) for number in range(90)])
    second = Taking(source, "second").to_the_end().seal()
    pool = RedisPool(link, name + "+", source.stored.rules, create=False)
    dead = begin_loading(pool, first, "dead")
    run(dead.add(first.pages[:4], T0))

    assert (pool.survey().empty_shards, pool.survey().half_loaded) == ([0], {0: (4, len(first.pages))})
    assert pool.top() == []
    assert pool.admit([recall("new")]).gaps == {RECALLS}
    assert not pool.position(create=True, add=pool.cursors)
    assert not pool.position(create=True, load_id="dead")

    load = begin_loading(pool, second)
    with pytest.raises(Interrupted):
        run(dead.add(first.pages[4:], T0))
    assert stored(client, finish_loading(pool, load, second.pages)) == stored(client, source)


def test_a_load_ends_with_a_rollback_to_an_earlier_page(link, client, name):
    taken = Taking(full(link, name)).to_the_end().seal()
    pool = RedisPool(link, name + "+", rules(), create=False)
    load = begin_loading(pool, taken)
    earlier = snapshot(client, f"{name}+:*")
    run(load.add(taken.pages[:2], T0))
    restore(client, f"{name}+:*", earlier)
    with pytest.raises(Interrupted):
        run(load.add(taken.pages[2:], T0))


def test_a_load_that_is_given_up_leaves_room_for_history(link, client, name):
    taken = Taking(full(link, name)).to_the_end().seal()
    pool = RedisPool(link, name + "+", rules(), create=False)
    run(begin_loading(pool, taken).add(taken.pages[:4], T0))
    run(checkpoints.give_up_loading(pool.stored, [0], T0))
    assert pool.position(create=True, add=pool.cursors)
    assert stored(client, pool)[0] == set()


def test_a_smaller_pool_loads_the_best_and_publishes_the_rest(link, name):
    source = full(link, name, shards=3)
    copy = loaded(
        link, name + "+", replace(source.stored.rules, shards=1, capacity=10), Taking(source).to_the_end().seal()
    )
    assert copy.top() == source.top(10)
    assert {drop.item_id for drop in copy.drops()} == set(map(str, range(90)))


def test_new_shards_publish_no_restore_point_that_would_hide_the_old_checkpoint(link, name):
    source = full(link, name, shards=2)
    copy = loaded(link, name + "+", replace(source.stored.rules, shards=3), Taking(source).to_the_end().seal())
    copy.sweep(T0 + 1)
    assert (copy.publish(), copy.survey().wants_checkpoint) == ([], True)
    Taking(copy).to_the_end().seal()
    assert [len(point.seals) for point in copy.publish()[-1].restore_points.values()] == [1, 1, 1]
    assert not copy.survey().wants_checkpoint


def test_a_copy_that_was_set_up_anew_is_not_discarded_for_what_it_was(link, name):
    pool = full(link, name)
    run(checkpoints.discard(pool.stored, T0 - 1, T0))
    assert not pool.survey().empty_shards
    run(checkpoints.discard(pool.stored, T0, T0))
    assert pool.survey().empty_shards == [0]


def test_a_second_replay_with_a_later_end_stops_the_reader_of_the_first(link, name):
    pool = full(link, name)
    pool.position(backfill={RECALLS: (0, 50)})

    def read(start, end, range_end):
        return run(changes.backfill(pool.stored, [Span(RECALLS, start, end, [])], {RECALLS: (0, range_end)}, {}, T0))

    assert not read(0, 70, range_end=50).gaps  # it has passed over the recalls from 50 on
    pool.position(backfill={RECALLS: (60, 100)})
    assert read(70, 80, range_end=50).gaps
    pool.position(backfilled={RECALLS: (0, 50)})
    assert pool.survey().backfills == {RECALLS: (50, 100)}
