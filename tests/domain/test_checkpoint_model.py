"""The checkpoint protocol keeps its promises in random runs, and breaks them without any one of its guards."""

from collections import Counter
from random import Random

import pytest

from pool_stream.domain.rules import Fairness
from tests.domain.checkpoint_model import ITEM_IDS, LOGS, World
from tests.support.pools import T0, rules

ROOMY = rules(labels={"author": ""}, capacity=10, fairness=Fairness("author", 1))
TINY = rules(capacity=1)


def random_run(seed, without=()):
    rng = Random(seed)
    pick = rng.choice
    settings = {"capacity": pick([2, 4]), "remember": pick([0, 2]), "unmatched_ids": pick([2, 10])}
    settings["fairness"] = pick([None, Fairness("author", 1, 4_000)])
    w = World(rules(labels={"author": ""}, **settings), pick([1, 1, 2, 3]), without)

    def retry():
        if recalls := [record for record in w.logs["recalls"] if record.action == "recall"]:
            record = pick(recalls)
            w.recall(record.item_id, at=record.recalled_at, **record.labels)

    steps = [  # each with its weight; it is given a shard and an item id
        (14, lambda s, i: w.recall(i, pick([1, 1, 2, 3]), urgent=rng.random() < 0.25, author=pick("xyz"))),
        (3, lambda s, i: retry()),
        (3, lambda s, i: w.update(i, boost=pick([0, 2]))),
        (4, lambda s, i: w.withdraw(i, pick(["withdraw", "withdraw", "delete"]))),
        (2, lambda s, i: w.review(i)),
        (6, lambda s, i: w.wait(pick([1, 1, 500, 6_000, 16_000]))),
        (10, lambda s, i: w.read(s)),
        (6, lambda s, i: w.read(s, [pick(LOGS)], pick([1, 3]))),  # safety must not rest on the order of the logs
        (7, lambda s, i: w.dispatch(s)),
        (4, lambda s, i: w.sweep(s)),
        (8, lambda s, i: w.publish(s, pick([1, 100, 100]))),
        (8, lambda s, i: (rng.random() < 0.03 or not any(w.walkers[n] for n in range(w.shards))) and w.begin()),
        (25, lambda s, i: w.walk(s, pick([1, 3, 8]))),
        (10, lambda s, i: w.confirm_pages()),
        (12, lambda s, i: (rng.random() < 0.06 or not (w.shard(s).cursors or w.loaders[s])) and w.restore(s)),
        (15, lambda s, i: w.load(s, pick([1, 4, 30]))),
        (6, lambda s, i: w.save(s)),
    ]
    faults = [
        (3, lambda s, i: w.roll_back(s, pick([-1, -1, rng.randrange(100)]))),
        (2, lambda s, i: w.flush(s)),
        (1, lambda s, i: w.reshard(pick([1, 2, 3]))),
        (2, lambda s, i: w.lose_reply(s)),
        (1, lambda s, i: w.lose_pages()),
        (2, lambda s, i: w.damage_page(rng.randrange(100), expired=pick([False, True]))),
        (1, lambda s, i: w.walkers[s].clear()),
        (2, lambda s, i: w.loaders[s].clear()),
    ]
    # With every fault in every run, few checkpoints would get as far as a load.
    weights, actions = zip(*steps, *rng.sample(faults, 3), strict=True)
    for action in rng.choices(actions, weights, k=800):
        action(rng.randrange(w.shards), pick(ITEM_IDS))
    w.verdict()
    for shard in range(w.shards):  # so that every run puts its last checkpoint to the test
        w.flush(shard)
    w.verdict()
    return w


def test_random_runs_keep_every_promise():
    loads = Counter()
    for seed in range(150):
        w = random_run(seed)
        assert not w.violations, f"seed {seed}"
        loads.update(w.loads)
    assert min(loads[shards] for shards in (0, 1, 2, 3)) >= 10, "the runs no longer load every kind of checkpoint"


def test_the_checksum_alone_keeps_lost_pages_from_doing_harm():
    """Waiting for Kafka only keeps useless seals out of the journal."""
    assert not any(random_run(seed, ["confirmation"]).violations for seed in range(30))


def catch_up(w):
    for shard in range(w.shards):
        w.read(shard)


def hold(w, item_ids, **labels):
    for item_id in item_ids:
        w.recall(item_id, **labels)
    catch_up(w)


def begin(w, pages=0):
    w.begin()
    for shard in range(w.shards):
        w.walk(shard, 1 + pages)


def seal(w, publish=1000):
    for shard in range(w.shards):
        w.walk(shard, 100)
        w.confirm_pages()
        w.walk(shard)
        w.publish(shard, publish)


def checkpoint(w):
    begin(w)
    seal(w)


def send_long_ago(w, item_id):
    """Shard 0's next sweep purges its mark. It is must-review, so its age alone would not stop a retry."""
    hold(w, item_id, urgent=True)
    w.dispatch()
    w.review(item_id)
    catch_up(w)
    w.wait(20_000)


def mark_is_purged_ahead_of_the_walk(w):
    send_long_ago(w, "b")
    begin(w)
    w.sweep()
    seal(w)
    w.recall("b", at=T0, urgent=True)
    w.flush()


def mark_is_purged_before_the_walk(w):
    send_long_ago(w, "b")
    w.sweep()
    checkpoint(w)
    w.recall("b", at=T0, urgent=True)
    w.flush()


def one_shard_has_purged_and_they_merge(w):
    mark_is_purged_before_the_walk(w)
    w.reshard(1)


def group_is_used_and_not_changed(w):
    hold(w, "a", risk=3, author="x")
    hold(w, "b", risk=2, author="x")
    hold(w, "c", author="y")
    begin(w)
    hold(w, "d", author="x")
    seal(w)
    w.flush()


def redis_dies_while_a_drop_waits(w):
    hold(w, "ab")
    begin(w)
    seal(w, publish=1)
    w.flush()


def rollback_loses_a_drop_before_the_seal(w):
    w.save()
    hold(w, "ab")
    begin(w, pages=100)
    w.roll_back()
    seal(w)
    w.flush()


def rollback_loses_a_before_image(w):
    hold(w, "a")
    begin(w)
    w.save()
    hold(w, "a", risk=2)
    w.walk()
    w.roll_back()
    seal(w)
    w.flush()


def page_never_reaches_the_walker(w):
    hold(w, "a")
    begin(w)
    w.lose_reply()
    seal(w)
    w.flush()


def page_is_damaged(w):
    hold(w, "a")
    checkpoint(w)
    w.damage_page()
    w.flush()


def one_shard_lags(w):
    w.recall("b")
    w.read(1)
    checkpoint(w)
    w.flush()


def one_shard_lags_and_they_merge(w):
    one_shard_lags(w)
    w.reshard(1)


def one_shard_is_unsealed_and_they_merge(w):
    hold(w, "ab")
    begin(w)
    w.walkers[1].clear()
    seal(w)
    w.reshard(1)


def loader_dies(w):
    hold(w, "abc")
    checkpoint(w)
    w.restore()
    w.load(steps=2)


def rollback_during_a_load(w):
    loader_dies(w)
    w.save()
    w.load()
    w.roll_back()
    w.load(steps=100)


def frozen_loader_wakes_in_a_later_load(w):
    hold(w, "c")
    checkpoint(w)
    w.restore()
    w.load(steps=2)
    frozen = w.loaders.pop(0)
    w.heal()
    hold(w, "ab")
    checkpoint(w)
    w.restore()
    w.load(steps=2)
    w.loaders[0] = frozen
    w.load(steps=100)


def item_is_withdrawn_between_its_page_and_its_mark(w):
    hold(w, "a")
    begin(w, pages=1)
    w.withdraw("a")
    w.read()
    seal(w)
    w.flush()


GUARDS = [
    ("before-images", ROOMY, 1, item_is_withdrawn_between_its_page_and_its_mark, "not a copy"),
    ("before-images of purged marks", ROOMY, 1, mark_is_purged_ahead_of_the_walk, "sent twice"),
    ("before-images of uses", ROOMY, 1, group_is_used_and_not_changed, "not a copy"),
    ("place in the shard", ROOMY, 1, rollback_loses_a_before_image, "not a copy"),
    ("walk's page number", ROOMY, 1, page_never_reaches_the_walker, "vanished"),
    ("seal behind drops", TINY, 1, redis_dies_while_a_drop_waits, "vanished"),
    ("seal needs the walk", TINY, 1, rollback_loses_a_drop_before_the_seal, "vanished"),
    ("only sealed", TINY, 1, rollback_loses_a_drop_before_the_seal, "vanished"),
    ("every shard's seal", ROOMY, 2, one_shard_is_unsealed_and_they_merge, "vanished"),
    ("checksum", ROOMY, 1, page_is_damaged, "vanished"),
    ("own cursors", ROOMY, 2, one_shard_lags, "vanished"),
    ("lowest cursors", ROOMY, 2, one_shard_lags_and_they_merge, "vanished"),
    ("horizon", ROOMY, 1, mark_is_purged_before_the_walk, "sent twice"),
    ("latest horizon", ROOMY, 2, one_shard_has_purged_and_they_merge, "sent twice"),
    ("loading flag", ROOMY, 1, loader_dies, "vanished"),
    ("load's token", ROOMY, 1, frozen_loader_wakes_in_a_later_load, "vanished"),
    ("load's page number", ROOMY, 1, rollback_during_a_load, "vanished"),
]


@pytest.mark.parametrize(("guard", "pool", "shards", "story", "violation"), GUARDS, ids=[row[0] for row in GUARDS])
def test_each_guard_is_needed(guard, pool, shards, story, violation):
    guarded, unguarded = World(pool, shards), World(pool, shards, without=[guard])
    story(guarded)
    story(unguarded)
    assert not guarded.verdict()
    assert violation in unguarded.verdict()


def test_a_mark_need_not_remove_an_item_on_loading():
    """Even when a plain scan gives both, since the withdrawal is read again."""
    w = World(ROOMY, without=["before-images"])
    item_is_withdrawn_between_its_page_and_its_mark(w)
    assert not w.heal()


@pytest.mark.parametrize(("without", "order"), [((), "dce"), (["before-images"], "dec")])
def test_a_plain_scan_changes_the_order_of_ties(without, order):
    w = World(rules(capacity=3, remember=1), without=without)
    hold(w, "ab", risk=2)
    hold(w, "c")
    begin(w, pages=1)
    hold(w, "d", risk=2)  # c moves to a table that the scan has passed
    seal(w)
    w.withdraw("a")
    w.withdraw("b")
    hold(w, "ec")  # c comes back, with its old place
    w.flush()
    w.heal()
    assert "".join(item.item_id for item in w.shard().top(3, w.now)) == order


@pytest.mark.parametrize(("shards", "held", "dropped"), [(2, ["a"], []), (1, [], [("a", "expired")])])
def test_resharding_turns_away_a_late_recall_from_before_another_shards_horizon(shards, held, dropped):
    """A limit: even a must-review item goes, though its drop is published."""
    w = World(ROOMY, shards=2)
    send_long_ago(w, "b")
    w.sweep()
    checkpoint(w)
    hold(w, "a", at=T0, urgent=True)
    w.flush(1)
    w.reshard(shards)
    assert list(w.heal()) == held
    assert [(drop.item_id, drop.reason) for drop in w.drops] == dropped


@pytest.mark.parametrize(("sweeps", "held"), [(False, ["a"]), (True, [])])
def test_a_sweep_before_the_recalls_are_read_turns_away_a_must_review_item(sweeps, held):
    """So a loaded shard must count as behind, and go unswept, until it has caught up."""
    w = World(ROOMY)
    checkpoint(w)
    hold(w, "a", risk=0, urgent=True)
    send_long_ago(w, "b")
    w.restore()
    w.load(steps=100)
    w.read(logs=["journal", "outcomes"])
    if sweeps:
        w.sweep()
    assert list(w.heal()) == held
