"""A released worker stores pools, and today's code goes on from them.

Both are driven as an operator would drive them: by the command, the topics and HTTP.
"""

import json
import signal
from collections import Counter

import pytest
import redis
from confluent_kafka.admin import AdminClient, NewTopic

from tests.support.deployment import now_ms, pool, recall
from tests.support.http import Served
from tests.support.waiting import wait_for
from tests.upgrade.releases import CURRENT

MAX_BACKLOG = 5
PAYLOAD = {"title": "naïve 猫", "id": 2**70}
SENT = [f"sent-{number}" for number in range(7)]
HELD = [f"held-{number}" for number in range(12)]  # best first
UNUSABLE = [b"not json", recall("typed wrongly", "high")]


def configure(deployment, redis_url):
    video = pool(
        labels={"risk": 0, "views": 0, "urgent": False},
        score="risk + views",
        must_review="urgent",
        shards=3,
        queues={"q": {"max_backlog": MAX_BACKLOG}},
    )
    full = pool(capacity=3, paused=True)
    deployment.configure({"video": video, "full": full}, create=False, redis={"url": redis_url})

    # With one partition, the topic shows the order of the dispatches. The release creates the other topics.
    admin = AdminClient({"bootstrap.servers": deployment.bootstrap})
    topic = f"{deployment.name}.video.q"
    admin.create_topics([NewTopic(topic, 1)])[topic].result(60)


def start(version, deployment):
    return Served(deployment, environment=version.environment).wait_until_ready()


def set_paused(deployment, paused):
    deployment.settings["pools"]["video"]["paused"] = paused
    deployment.configure(create=False)


def wait_for_video(worker, **wanted):
    def figures():
        video = worker.status()["pools"]["video"]
        return video | {"backlog": video["queues"]["q"]["backlog"]}

    wait_for(lambda: wanted.items() <= figures().items(), f"the pool to show {wanted}")


def wait_for_drops(deployment, reason, item_ids, pool_id="video"):
    def dropped():
        return {drop["item_id"] for drop in deployment.drops(pool_id, reason)}

    wait_for(lambda: dropped() == set(item_ids), f"{item_ids} to be dropped as {reason}")


def top(version, deployment, pool_id):
    items = json.loads(version.command(deployment, "top", pool_id, "--json"))
    return [(item["item_id"], item["score"], item["must_review"], item["first_recalled_at"]) for item in items]


def assert_verified(deployment):
    report = json.loads(CURRENT.command(deployment, "verify", "--json"))
    assert report["ok"], report
    assert set(report["unjudged"]) <= {"unread", "unpublished"}, report


def store_a_bit_of_everything(release, deployment):
    worker = start(release, deployment)

    # Seven marks, of which five are still in the backlog.
    deployment.send([recall(item_id, 100 - rank) for rank, item_id in enumerate(SENT)])
    deployment.review(deployment.wait_for_dispatches(MAX_BACKLOG)[:2])
    deployment.wait_for_dispatches(len(SENT))
    set_paused(deployment, True)
    wait_for_video(worker, state="paused")

    deployment.send([recall(item_id, 50 - rank) for rank, item_id in enumerate(HELD)], partition=None)
    deployment.send(
        [
            recall("merged", 30, payload=PAYLOAD),
            recall("merged", labels={"risk": 31, "views": 40, "source": "old"}),
            recall("urgent", 0, labels={"urgent": True}),
            recall("withdrawn", 90),
            {"pool_id": "video", "item_id": "withdrawn", "action": "withdraw"},
            {"pool_id": "video", "item_id": "withdrawn early", "action": "withdraw"},
            *(recall(risk, risk, "full") for risk in range(5)),
            *UNUSABLE,
        ]
    )
    wait_for_drops(deployment, "withdrawn", ["withdrawn"])
    wait_for_drops(deployment, "evicted", ["0", "1"], "full")
    wait_for(lambda: len(deployment.dead_letters()) == len(UNUSABLE), "the dead letters")
    wait_for_video(worker, size=len(HELD) + 2, backlog=MAX_BACKLOG)
    worker.process.stop()


def flush(server):
    with redis.Redis.from_url(server.url) as client:
        client.flushall()


def keep_only_checkpoints(deployment, server):
    """They are of the release's own entries: no record has come since, and nothing was restored."""
    worker = start(CURRENT, deployment)
    for pool_id in deployment.config.pools:
        deployment.wait_for_state("paused", pool_id)
        deployment.checkpoint(pool_id)
    worker.process.stop()
    assert "restoring the pool" not in worker.process.log
    ends = deployment.cluster.ends(deployment.cluster.layout().of_role("recalls", "outcomes"))
    deployment.delete_records({partition.name: end for partition, end in ends.items()})
    flush(server)


@pytest.mark.parametrize("left", ["redis-kept", "kafka-alone", "checkpoints-alone"])
def test_todays_code_goes_on_where_a_release_stopped(release, deployment, own_redis, left):
    an_hour_ago = now_ms() - 3_600_000
    configure(deployment, own_redis.url)
    store_a_bit_of_everything(release, deployment)
    before = {pool_id: top(release, deployment, pool_id) for pool_id in ("video", "full")}
    assert [item[0] for item in before["video"]] == ["urgent", "merged", *HELD]
    assert [item[0] for item in before["full"]] == ["4", "3", "2"]

    if left == "redis-kept":
        # No worker runs yet, so this is read from the release's own keys and not from a restore.
        assert top(CURRENT, deployment, "video") == before["video"]
    elif left == "kafka-alone":
        flush(own_redis)
    else:
        keep_only_checkpoints(deployment, own_redis)
    worker = start(CURRENT, deployment)
    wait_for_video(worker, state="paused", size=len(HELD) + 2, must_review=1, backlog=MAX_BACKLOG, problems={})
    wait_for(lambda: worker.status()["pools"]["full"]["state"] == "paused", "the other pool")
    assert {pool_id: top(CURRENT, deployment, pool_id) for pool_id in before} == before
    if left == "checkpoints-alone":
        assert worker.process.log.count("restoring the pool from a checkpoint") == len(before)

    # The release's marks and withdrawals still hold, and its items still merge.
    deployment.send(
        [
            recall("merged", 32),
            recall("withdrawn early", 95, recalled_at=an_hour_ago),
            *(recall(item_id, 200) for item_id in SENT),
        ]
    )
    wait_for_drops(deployment, "duplicate", SENT)
    wait_for_drops(deployment, "withdrawn", ["withdrawn", "withdrawn early"])

    # The release's backlog fills the queue, so only the must-review item leaves.
    set_paused(deployment, False)
    wait_for_video(worker, state="running", backlog=MAX_BACKLOG + 1, size=len(HELD) + 1)
    assert deployment.dispatched_ids() == [*SENT, "urgent"]

    # Outcomes of the release's dispatches make room, and the rest leaves in order.
    everything = [*SENT, "urgent", "merged", *HELD]
    reviewed = 2
    while reviewed < len(everything):
        dispatches = deployment.wait_for_dispatches(reviewed + 1)
        deployment.review(dispatches[reviewed:])
        reviewed = len(dispatches)
    wait_for_video(worker, size=0, backlog=0)
    assert deployment.dispatched_ids() == everything

    merged = deployment.dispatches()[everything.index("merged")]
    assert merged["labels"] == {"risk": 32, "views": 40, "source": "old"}
    assert merged["payload"] == PAYLOAD
    assert sorted(letter["error_code"] for letter in deployment.dead_letters()) == ["bad_json", "wrong_type"]
    assert_verified(deployment)


def test_a_rolling_upgrade_doubles_nothing_and_loses_nothing(release, deployment):
    pool_ids = ["video", "audio", "text", "live"]
    deployment.configure({pool_id: pool(shards=2) for pool_id in pool_ids}, create=False)
    item_ids = []

    def send_more():
        """New items, and the first ones again."""
        new_ids = [str(len(item_ids) + number) for number in range(4)]
        item_ids.extend(new_ids)
        recalls = [recall(item_id, 1, pool_id) for pool_id in pool_ids for item_id in new_ids + item_ids[:4]]
        deployment.send(recalls, partition=None)

    def under_traffic(condition, what):
        def step():
            send_more()
            return condition()

        wait_for(step, what)

    old = start(release, deployment)
    under_traffic(lambda: all(map(deployment.dispatches, pool_ids)), "the release to dispatch from every pool")
    new = Served(deployment, "--worker-id", "new", environment=CURRENT.environment)
    under_traffic(
        lambda: any(one["owner"] == "new" for one in new.status()["pools"].values()),
        "the new worker to take a pool beside the old one",
    )
    old.process.signal(signal.SIGTERM)
    under_traffic(lambda: not old.process.alive, "the old worker to stop")

    # These have the lowest score, and follow all other recalls of their partitions.
    last_ids = [f"last-{partition}" for partition in range(4)]
    deployment.send([recall(item_id, -1, pool_id) for pool_id in pool_ids for item_id in last_ids], partition=None)
    for pool_id in pool_ids:
        deployment.wait_for_dispatches(len(item_ids + last_ids), pool_id)
        assert Counter(deployment.dispatched_ids(pool_id)) == Counter(item_ids + last_ids)
    assert_verified(deployment)
