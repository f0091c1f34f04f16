"""One suite holds the Lua to the in-memory pool: the two hold, send, drop and restore the same."""

import pickle
import random
from collections import Counter
from contextlib import closing
from dataclasses import replace

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace as changed

from pool_stream.demo.servers import LocalRedis
from pool_stream.domain.pool import ranking
from pool_stream.domain.pool.memory import MemoryPool
from pool_stream.domain.pool.state import MEMORIES
from pool_stream.domain.recovery import restore_points
from pool_stream.domain.recovery.start import Search
from pool_stream.domain.rules import Fairness, ReviewAgain
from pool_stream.kafka import journal
from pool_stream.store import auditing, codec, queries
from pool_stream.store.jobs import ask, run
from pool_stream.store.link import Link
from tests.support.pools import (
    JOURNAL,
    OUTCOMES,
    RECALLS,
    T0,
    RedisPool,
    dispatch,
    following,
    outcome,
    recall,
    rules,
    update,
    withdrawal,
)

IDS = [*map(str, range(60)), "a b", "{x}", "a:b", "\0", "é", "e\u0301", "😀", "007", "7" * 300]
SCORES = [0, 1, 1, 1, 2, 3, -1, 0.1 + 0.2, 0.3, 1e300, -1e300, 5e-324, 2**53 + 2, 1 / 3]


class Twins:
    """A Redis pool, and an in-memory pool for each of its shards."""

    has_audited = False

    def __init__(self, link, name, pool_rules):
        self.redis, self.now = RedisPool(link, name, pool_rules), T0
        self.memory = [MemoryPool(pool_rules) for _ in range(pool_rules.shards)]
        self.set_rules(pool_rules)
        self.drops, self.observations, self.sent, self.arrivals = [], [], [], 0
        self.cancellations = []
        self.topics = {RECALLS: [], OUTCOMES: [], JOURNAL: []}
        self.published = []  # the restore points that Redis chose, oldest first
        self.begin()

    def begin(self):
        self.observed = ["0-0"] * self.rules.shards
        self.refused = set()  # a rescore may have brought rules that refuse what was held
        self.snapshots = [[memory.snapshot(self.redis.cursors)] for memory in self.memory]
        self.points = [restore_points.pick(self.rules, first, [], [], [], self.now)[0] for first in self.snapshots]

    def write(self, partition, records):
        self.topics[partition] += copied(records)
        self.apply(partition, records)

    def apply(self, partition, records):
        if partition == JOURNAL:
            self.redis.settle(records, self.now)
            self.each("settle", records)
        elif partition == OUTCOMES:
            self.redis.record(records, self.now)
            self.each("record", records)
        else:
            self.admit_both(records)

    def set_rules(self, pool_rules):
        self.rules = pool_rules
        self.has_audited |= pool_rules.audit_share > 0
        self.redis.set_rules(pool_rules)
        for memory, shard in zip(self.memory, self.redis.stored.shards, strict=True):
            memory.rules = shard.rules

    def shard_of(self, record):
        return codec.shard_of(codec.fields_of([record.item_id])[0], len(self.memory))

    def each(self, change, records=None):
        for index, memory in enumerate(self.memory):
            mine = [] if records is None else [copied([r for r in records if self.shard_of(r) == index])]
            self.note(getattr(memory, change)(*mine, self.now))

    def note(self, changes):
        self.drops += changes.drops
        self.cancellations += changes.cancellations
        self.observations += changes.observations

    def admit(self, chance):
        self.write(RECALLS, [self.some_recall(chance) for _ in range(chance.choice([1, 3, 10, 60]))])

    def admit_both(self, recalls):
        self.redis.admit(recalls, self.now)
        for one in recalls:
            one.scored = None  # the pools in memory work out their own scores
        for index, memory in enumerate(self.memory):
            mine = [(at, r) for at, r in enumerate(recalls, self.arrivals + 1) if self.shard_of(r) == index]
            changes = memory.admit([r for _, r in mine], self.now, [at for at, _ in mine])
            self.note(changes)
            self.refused |= {record.item_id for record, _ in changes.refused}
        self.arrivals += len(recalls)

    def some_recall(self, chance):
        item_id, at = chance.choice(IDS), self.now - chance.choice([0, 0, 0, 1, 500, 6000, 12_000, 40_000, -900])
        if chance.random() < 0.08:
            return withdrawal(
                item_id, at, action=chance.choice(["withdraw", "withdraw", "delete"]), written_at=self.now
            )
        labels = {
            "risk": chance.choice(SCORES),
            "boost": chance.randrange(3),
            "urgent": chance.random() < 0.1,
            "x": [{}],
            "author": chance.choice(["a", "a", "a", "b", 7, "7", "", "\0é"]),
            "reporters": chance.choice([1, 2, 3, 4, list(range(chance.choice([3, 300])))]),
            "reports": 1,
        }
        labels = {name: value for name, value in labels.items() if chance.random() < 0.7}
        if chance.random() < 0.03:
            labels["risk"] = "high"
        if chance.random() < 0.2:
            return changed(update(item_id, at, **labels), written_at=self.now)
        payload = chance.choice([b"", b"[]", b'{"n": 123456789012345678901234567890}'])
        return changed(recall(item_id, at=at, payload=payload, **labels), written_at=self.now)

    def dispatch(self, chance):
        items, follows = self.best()[: chance.randrange(12)], self.rules.follows_dispatches
        lines = [dispatch(item, self.now, queue_id=chance.choice("ab"), follows=follows) for item in items]
        self.sent += lines
        self.write(JOURNAL, lines)

    def review(self, chance):
        lines = chance.sample(self.sent, min(len(self.sent), 5))
        outcomes = [
            outcome(line.item_id, self.now, chance.choice([None, line.sent.dispatch_id]), chance.random() < 0.2)
            for line in lines
        ]
        for one in outcomes:
            one.verdict = chance.choice(["keep", "keep", "remove", {}])
        outcomes.append(outcome(chance.choice(IDS), self.now + 100))  # unknown, repeated or early
        self.write(OUTCOMES, outcomes)

    def wait(self, chance):
        self.now += chance.choice([1, 100, 2000, 6000, -300])

    def time_out(self, chance):
        for page in self.redis.time_out(self.now):  # which of two equal retries makes the cut depends on the order
            for memory in self.memory:
                self.note(memory.time_out(self.now, page))
        assert not any(memory.time_out(self.now).marks for memory in self.memory)

    def sweep(self, chance):
        self.redis.sweep(self.now)
        for snapshots, memory in zip(self.snapshots, self.memory, strict=True):
            snapshots.append(memory.snapshot(self.redis.cursors))
        self.each("sweep")
        for shard, memory in enumerate(self.memory):
            items, kept = [*memory.items.values(), *memory.evicted.values()], [one.item for one in memory.kept.values()]
            picked = restore_points.pick(
                self.rules, self.snapshots[shard], items, kept, marks_of(memory).values(), self.now
            )
            self.points[shard], self.snapshots[shard] = picked

    def restore(self, chance):
        """Redis is lost. Both twins start again from its restore points, and read the topics as a worker would."""
        held = {item.item_id: item for memory in self.memory for item in memory.items.values()}
        search = Search(self.rules.shards)
        for point in reversed(self.published):
            search.take(point)
        start = search.start()
        self.redis = RedisPool(self.redis.stored.link, self.redis.stored.name + "+", self.rules, create=False)
        self.redis.cursors = dict(start.cursors)
        self.redis.position(self.now, create=True, add=start.cursors, shard_horizons=start.horizons)
        self.memory = [MemoryPool(self.rules, horizon) for horizon in start.horizons]
        self.set_rules(self.rules)
        self.begin()
        for partition in (JOURNAL, OUTCOMES, RECALLS):
            for records in batched(self.topics[partition][start.cursors[partition] :]):
                self.apply(partition, records)
        if self.rules.follows_dispatches:
            self.time_out(chance)

        restored = {item.item_id: item for memory in self.memory for item in memory.items.values()}
        latest = {line.item_id: line.sent.dispatch_id for line in self.sent}
        for line in self.sent:
            item = restored.get(line.item_id)
            if item and item.follows:
                assert item.follows.dispatch_id == latest[line.item_id]
            else:
                assert item is None or item.recalled_at >= line.until
        ended = {drop.item_id for drop in self.drops if drop.reason in ("evicted", "expired", "withdrawn")}
        ended |= {item_id for item_id, item in held.items() if item.follows and not self.is_retry_due(item)}
        assert held.keys() <= restored.keys() | ended | self.refused

    def is_retry_due(self, item):
        """Surely, in a restore too. That scores by today's rules, and may match outcomes without an id otherwise."""
        is_answered = any(one.item_id == item.item_id for one in self.topics[OUTCOMES])
        return item.follows.reason == "timeout" and not is_answered and self.now >= item.follows.ready_at

    def reload(self, chance):
        self.set_rules(replace(self.rules, capacity=chance.choice([3, 8, 40]), segment_size=chance.choice([2, 5, 100])))
        self.redis.trim(self.now)
        self.each("admit", [])

    def rescore(self, chance):
        must_review = chance.choice(["urgent", "boost > 1"])
        scorer = rules(chance.choice(["-risk", "boost", "risk / (boost - 1)"]), must_review=must_review).scorer
        self.set_rules(replace(self.rules, scorer=scorer, must_review=must_review))
        for page in self.redis.rescore(self.now):  # who gets a group's last seat depends on the order
            for memory in self.memory:
                self.drops += memory.rescore(dict.fromkeys(page), self.now).drops

    def fade(self, chance):
        self.set_rules(replace(self.rules, half_life_ms=chance.choice([0, 1000, 3_600_000])))

    def draw(self, chance):
        size = chance.choice([None, 1, 3])
        drawn = run(auditing.draw(self.redis.stored, size, self.now, (JOURNAL, 0)))
        expected = [one for memory in self.memory for one in memory.draw(size, self.now)]
        drawn.sort(key=lambda one: one.item.item_id)
        assert [(item.item_id, p) for item, p in drawn] == sorted((item.item_id, p) for item, p in expected)
        lines = [dispatch(one.item, self.now) for one in drawn[: chance.randrange(4)]]
        self.sent += lines
        self.write(JOURNAL, lines)

    def switch_audit(self, chance):
        self.set_rules(replace(self.rules, audit_share=chance.choice([0, 0.1, 0.1])))
        self.redis.trim(self.now)
        self.each("admit", [])

    def best(self):
        return sorted((item for memory in self.memory for item in memory.top(10**6, self.now)), key=ranking.key)

    def check(self):
        def plain(item):  # outcomes and settlements use up arrival numbers in Redis, so only their order is alike
            return changed(item, arrival=0)

        assert list(map(plain, self.redis.top(now=self.now))) == list(map(plain, self.best()))
        assert list(map(plain, self.redis.top(3, self.now))) == list(map(plain, self.best()[:3]))
        known, survey = self.redis.look_up(IDS), self.redis.survey(self.now, self.observed)
        held = sorted((item for memory in self.memory for item in memory.items.values()), key=ranking.key)
        assert {item_id: plain(item) for item_id, item in known.items.items()} == {i.item_id: plain(i) for i in held}
        assert {item_id: (mark.lifetime(), mark.sent) for item_id, mark in known.marks.items()} == {
            item_id: (mark.lifetime(), mark.sent)
            for memory in self.memory
            for item_id, mark in marks_of(memory).items()
        }
        assert {item_id: plain(item) for item_id, item in known.evicted.items()} == {
            item_id: plain(item) for memory in self.memory for item_id, item in memory.evicted.items()
        }
        assert {item_id: (plain(item), until) for item_id, (item, until) in known.kept.items()} == {
            item_id: (plain(item), until) for memory in self.memory for item_id, (item, until) in memory.kept.items()
        }
        tail = run(queries.tail(self.redis.stored, self.now, (JOURNAL, 0)))
        assert {item.item_id for item in tail} == {item.item_id for one in self.memory for item in one.tail(self.now)}
        assert not known.evicted.keys() & known.items.keys()
        for memory, shard in zip(self.memory, self.redis.stored.shards, strict=True):
            (read,) = run(ask([shard.read([], [], groups=codec.fields_of(memory.groups))]))
            assert codec.decode_known(read).groups == dict(memory.groups)
        for name in MEMORIES:
            assert survey.memories[name] == sum(len(getattr(memory, name)) for memory in self.memory)
        if held and not survey.sampled:
            middle = len(held) // 2
            assert run(queries.rank(self.redis.stored, known.items[held[middle].item_id])) == (middle + 1, True)
        assert survey.size == sum(memory.size for memory in self.memory) >= len(held) - len(survey.sampled)
        samples = [memory.sample for memory in self.memory]
        assert survey.sampled == {entry.item_id for one in samples for entry in (*one.candidates, *one.drawn)}
        assert survey.sample.seen == sum(one.seen for one in samples)
        waiting = [item.first_recalled_at for item in held if item.must_review]
        in_review = [sent.must_review_since for one in self.memory for m in one.marks.values() for sent in m.open()]
        assert survey.oldest_must_review_at == min(filter(None, waiting + in_review), default=None)
        assert +Counter(survey.backlogs) == sum((memory.backlogs for memory in self.memory), Counter())
        assert +survey.counts == sum((memory.counts for memory in self.memory), Counter())
        pages = self.redis.publish()
        assert Counter(drop for page in pages for batch in page.dropped for drop in batch.drops) == Counter(self.drops)
        cancelled = (one for page in pages for batch in page.cancelled for one in batch.cancellations)
        assert Counter(cancelled) == Counter(self.cancellations)
        self.cancellations = []
        if not self.has_audited:  # then a sweep's restore point still allows for what has just expired
            self.check_restore_points(pages)
        assert sorted(map(repr, survey.observations)) == sorted(map(repr, self.observations))
        self.drops, self.observations, self.observed = [], [], survey.observed

    def check_restore_points(self, pages):
        for page in pages:
            for shard, point in page.restore_points.items():
                self.published.append(
                    journal.RestorePoint("video", shard, self.rules.shards, *point, partitions=1, at=0)
                )
        latest = {point.shard: point for point in self.published}
        for shard, expected in enumerate(self.points):
            found = latest[shard]
            # A move of the journal's cursor alone is not worth a record in the journal.
            assert found.cursors[JOURNAL] <= expected.cursors[JOURNAL]
            assert (found.horizon, found.cursors | {JOURNAL: 0}) == (expected.horizon, expected.cursors | {JOURNAL: 0})


def marks_of(memory):
    return memory.marks | memory.unmatched


def batched(records, size=200):
    return (copied(records[at : at + size]) for at in range(0, len(records), size))


def copied(records):
    return pickle.loads(pickle.dumps(records))  # far quicker than deepcopy


STEPS = [
    *["admit"] * 6,
    *["dispatch", "wait", "sweep"] * 2,
    *["wait", "review", "time_out", "reload", "rescore", "restore"],
]


ACCUMULATING = {
    "score": "risk + boost + reporters % 3",
    "labels": {"reporters": 0, "reports": 0},
    "accumulate": {"reporters": "distinct", "reports": "count", "risk": "max", "boost": "min"},
}


AFTER_DISPATCH = [
    {},
    {"retry_timeouts": 2, "review_again": ReviewAgain(1.5, 2)},
    {"retry_timeouts": 0, "review_again": None},
]


def hold_alike(link, name, examples, make_rules=rules, after_dispatch=({},), steps=STEPS):
    runs = iter(range(10**6))

    @settings(max_examples=examples, phases=[Phase.generate])  # shrinking would take minutes
    @given(
        shards=st.sampled_from([1, 1, 3]),
        segment_size=st.sampled_from([2, 4, 1000]),
        capacity=st.sampled_from([3, 12, 50]),
        merging=st.sampled_from([{"on_reentry": "replace"}, {"on_reentry": "max"}, {}, ACCUMULATING, ACCUMULATING]),
        remember=st.sampled_from([0, 5, 100]),
        fairness=st.sampled_from([None, Fairness("author", 1, 5000), Fairness("author", 4, 3000)]),
        unmatched_ids=st.sampled_from([2, 100]),
        after=st.sampled_from(after_dispatch),
        steps=st.lists(st.tuples(st.sampled_from(steps), st.integers(0, 2**16)), min_size=20, max_size=40),
    )
    def scenario(steps, merging, after, **shape):
        twins = Twins(link, f"{name}:{next(runs)}", make_rules(**merging, **after, **shape))
        twins.check()
        for step, seed in steps:
            getattr(twins, step)(random.Random(seed))
            twins.check()

    scenario()


def test_redis_and_memory_behave_alike(link, name):
    hold_alike(link, name, examples=80)


def test_they_retry_look_again_and_cancel_alike(link, name):
    hold_alike(link, name, 50, following, AFTER_DISPATCH, [*STEPS, *["dispatch", "review", "time_out"] * 2])


def test_their_scores_fade_alike(link, name):
    hold_alike(link, name, 30, rules, [{"half_life_ms": 2000}], [*STEPS, "fade"])


def test_they_draw_the_same_audit_sample(link, name):
    steps = [*(step for step in STEPS if step not in ("restore", "rescore")), *["draw"] * 3, "switch_audit"]
    hold_alike(link, name, 40, rules, [{"audit_share": 0.1}, {"audit_share": 0.1, "half_life_ms": 2000}], steps)


@pytest.mark.parametrize("flavor", ["redis-7", "redis", "valkey"])
def test_every_supported_server_behaves_alike(flavor):
    with LocalRedis(flavor=flavor) as server, closing(Link(server.url)) as link:
        hold_alike(link, "alike", examples=8)
