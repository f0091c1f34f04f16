"""Evidence from several raw topics, through real workers."""

from itertools import count

import redis

from pool_stream.store import queries
from pool_stream.store.jobs import run
from pool_stream.worker.dispatch.owned import RESTORE_WAIT_S
from tests.support.deployment import now_ms, pool, recall
from tests.support.http import Served, scrape
from tests.support.snapshots import restore
from tests.support.waiting import wait_for

ITEMS = 3000
CAPACITY = 20


def contents(deployment):
    return [(item.item_id, item.score, item.labels) for item in run(queries.top(deployment.stored(), 999, now_ms()))]


def has_read_all(deployment):
    partitions = deployment.cluster.layout().of_role("recalls")
    survey = deployment.survey()
    return all(survey.reaches(one.name, end) for one, end in deployment.cluster.ends(partitions).items())


def test_counts_and_scores_outlast_a_flush_and_a_replay_whoever_reads_which_topic(deployment, redis_url):
    topics = {kind: f"{deployment.name}.{kind}" for kind in ("flags", "reports", "views")}
    entry = {"pools": ["video"], "fields": {"item_id": "id"}}
    updates = {"constants": {"action": "update"}}
    deployment.settings["topics"]["recalls"] = [
        entry | updates | {"topic": topics["views"], "fields": {"item_id": "id", "labels.views": "n"}},
        entry
        | {"topic": topics["reports"], "fields": {"item_id": "id", "labels.reporters": "by", "labels.reports": "by"}},
        entry | {"topic": topics["flags"], "fields": {"item_id": "id", "labels.risk": "risk"}},
    ]
    rules = pool(
        labels={"risk": 0, "views": 0, "reporters": 0, "reports": 0},
        score="risk * (1 + views)",
        accumulate={"reporters": "distinct", "reports": "count"},
        capacity=CAPACITY,
        remember=2000,
        paused=True,
    )
    deployment.configure({"video": rules})
    # Each item spreads just after it is flagged. Read in another order, the early ones would be forgotten by then.
    start = now_ms() - 60_000
    for step, first in enumerate(range(0, ITEMS, 100)):
        at = start + 10 * step
        numbers = range(first, first + 100)
        deployment.send([{"id": first + 1, "n": 10**9}], topics["views"], timestamp=at)  # too early
        deployment.send(({"id": n, "risk": 1 + n / 1e6} for n in numbers), topics["flags"], None, at + 1)
        deployment.send(({"id": first, "by": user} for user in "aab"), topics["reports"], None, at + 2)
        deployment.send([{"id": first, "n": ITEMS - first}], topics["views"], 1, at + 3)
    expected = [
        (
            str(n),
            (1 + n / 1e6) * (1 + ITEMS - n),
            {"risk": 1 + n / 1e6, "reporters": 2, "reports": 3, "views": ITEMS - n},
        )
        for n in range(0, 100 * CAPACITY, 100)
    ]

    def is_as_expected():
        wait_for(lambda: has_read_all(deployment) and not deployment.survey().behind, "all to be read")
        assert contents(deployment) == expected

    deployment.start()
    deployment.start()
    is_as_expected()

    with redis.Redis.from_url(redis_url) as client:
        restore(client, f"{deployment.name}:{{video:*")
    is_as_expected()

    recalled = deployment.survey().counts["recalled"]
    deployment.command("replay", "video", "--from", "earliest")
    wait_for(lambda: deployment.survey().counts["recalled"] == 2 * recalled, "the replay")
    is_as_expected()

    deployment.change(paused=False)
    sent = deployment.wait_for_dispatches(CAPACITY)
    assert sorted(one["labels"]["reporters"] for one in sent) == [2] * CAPACITY
    deployment.command("verify")


def test_at_must_review_capacity_only_that_pools_recalls_wait(deployment):
    full = pool(must_review="risk > 5", must_review_capacity=10, paused=True)
    deployment.configure({"video": full, "other": pool()})
    worker = Served(deployment)
    deployment.send(recall(number, 9) for number in range(25))
    worker.process.wait_for_log("must_review_capacity")
    deployment.send([recall("x", pool_id="other")])
    deployment.wait_for_dispatches(1, "other")
    assert deployment.survey().must_review == 10
    wait_for(lambda: "must_review_capacity" in deployment.command("status", check=False).stdout, "status to say so")

    deployment.change(paused=False)
    assert [one["item_id"] for one in deployment.wait_for_dispatches(25)] == [str(number) for number in range(25)]
    # Also those of a batch of which only a part fitted.
    wait_for(lambda: scrape(worker).sum("recalls_total", pool="video") == 25, "every recall to be counted")


def test_a_pool_at_must_review_capacity_dispatches_while_recalls_keep_coming(deployment):
    full = pool(must_review="risk > 5", must_review_capacity=10, paused=True)
    deployment.configure({"video": full, "other": pool()})  # with no other pool, intake would stop reading
    deployment.start()
    numbers = count()

    def under_traffic(condition):
        deployment.send([recall(next(numbers), 9)])
        return condition()

    wait_for(lambda: under_traffic(lambda: deployment.survey().must_review == 10), "the pool to fill")
    wait_for(lambda: under_traffic(lambda: deployment.survey().behind), "recalls to wait")
    deployment.change(paused=False)
    wait_for(lambda: under_traffic(deployment.dispatches), "a dispatch", timeout=RESTORE_WAIT_S * 0.75)
