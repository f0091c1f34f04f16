"""Retries, second reviews and cancellations keep their promises in random runs, through every kind of restore."""

from collections import Counter
from random import Random

from pool_stream.domain.rules import Fairness, ReviewAgain
from tests.domain.checkpoint_model import ITEM_IDS, LOGS
from tests.domain.follow_up_model import TIMEOUT_MS, FollowingWorld
from tests.support.pools import following


def random_run(seed):
    rng = Random(seed)
    pick = rng.choice
    settings = {"capacity": pick([2, 10]), "remember": pick([0, 2]), "dedup_ttl_ms": pick([1000, 20_000, 60_000])}
    settings |= {"retry_timeouts": pick([0, 1, 1, 2]), "review_again": pick([None, ReviewAgain(2), ReviewAgain(2, 2)])}
    settings["fairness"] = pick([None, Fairness("author", 1, 4_000)])
    w = FollowingWorld(following(labels={"author": ""}, **settings), pick([1, 1, 2]))

    def answer():
        if lines := w.logs["journal"][-4:]:
            w.answer(pick(lines), pick(["keep", "keep", "keep", "remove"]), closed=rng.random() < 0.2)

    def later():
        w.wait(1)  # so that the order of an item's records is plain from their times
        return w

    steps = [  # each with its weight; it is given a shard and an item id
        (10, lambda s, i: later().recall(i, pick([1, 1, 2, 5]), urgent=rng.random() < 0.1, author=pick("xyz"))),
        (6, lambda s, i: later().update(i, boost=pick([0, 3, 20]))),
        (2, lambda s, i: later().withdraw(i, pick(["withdraw", "withdraw", "delete"]))),
        (5, lambda s, i: answer()),
        (5, lambda s, i: w.wait(pick([1, 1, 500, 500, TIMEOUT_MS, TIMEOUT_MS, 12_000]))),
        (12, lambda s, i: w.read(s)),
        (6, lambda s, i: w.read(s, [pick(LOGS)], pick([1, 3]))),
        (14, lambda s, i: w.dispatch(s)),
        (6, lambda s, i: w.sweep(s)),
        (4, lambda s, i: w.publish(s, pick([1, 100, 100]))),
        (3, lambda s, i: not any(w.walkers[n] for n in range(w.shards)) and w.begin()),
        (10, lambda s, i: w.walk(s, pick([3, 8, 20]))),
        (5, lambda s, i: w.confirm_pages()),
        (8, lambda s, i: not (w.shard(s).cursors or w.loaders[s]) and w.restore(s)),
        (8, lambda s, i: w.load(s, pick([4, 100]))),
        (3, lambda s, i: w.save(s)),
    ]
    faults = [
        (2, lambda s, i: w.roll_back(s, pick([-1, -1, rng.randrange(100)]))),
        (1, lambda s, i: w.flush(s)),
        (0.3, lambda s, i: w.reshard(pick([1, 2, 3]))),
        (1, lambda s, i: w.damage_page(rng.randrange(100), expired=True)),
    ]
    weights, actions = zip(*steps, *rng.sample(faults, 2), strict=True)
    for action in rng.choices(actions, weights, k=600):
        action(rng.randrange(w.shards), pick(ITEM_IDS))
    w.verdict()
    for shard in range(w.shards):
        w.flush(shard)
    w.verdict()
    return w


def test_random_runs_keep_every_promise():
    seen = Counter()
    for seed in range(120):
        w = random_run(seed)
        assert not w.violations, f"seed {seed}: {sorted(w.violations)}"
        seen.update(item.follows.reason for _, item in w.sent if item.follows)
        seen.update(one.reason for one in w.cancellations)
    kinds = ("timeout", "score_rose", "timed_out", "withdrawn")
    assert min(seen[kind] for kind in kinds) >= 40, f"the runs no longer reach every case: {seen}"


def test_a_timeout_must_wait_for_the_outcomes():
    def run(without):
        w = FollowingWorld(following(), without=without)
        w.recall("a")
        w.read()
        w.dispatch()
        w.answer(w.logs["journal"][0])
        w.wait(TIMEOUT_MS)
        w.sweep()
        w.dispatch()
        return w.verdict()

    assert not run(())
    assert run(["outcomes first"]) == {"against the rules"}
