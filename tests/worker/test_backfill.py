"""Old recalls are read beside live intake, and what was withdrawn later is never sent."""

import pytest
import redis

from pool_stream.domain.limits import MIN_UNMATCHED_IDS
from pool_stream.domain.recovery.cursors import BACKFILL_FROM_OFFSETS
from pool_stream.store import queries
from pool_stream.store.jobs import run
from tests.support.deployment import pool, recall
from tests.support.snapshots import restore
from tests.support.waiting import wait_for
from tests.worker.test_checkpoints import has_read_all, withdrawal

URGENT = {"labels": {"risk": 0, "views": 0, "urgent": False}, "must_review": "urgent"}


def history(deployment):
    """Ten items that stand, ten that are withdrawn far later, and much for another pool in between."""
    deployment.send(recall(number, 100 - number) for number in range(20))
    deployment.send([b'{"pool_id":"other","item_id":"x"}'] * BACKFILL_FROM_OFFSETS)
    deployment.send(map(withdrawal, range(10)))


@pytest.fixture
def gate(tmp_path):
    """Backfills wait before their range until this file exists."""
    return tmp_path / "gate"


def start_gated(deployment, gate):
    return deployment.start(module="tests.support.gated", environment={"BACKFILL_AFTER": str(gate)})


@pytest.mark.parametrize("cause", ["a new deployment", "a new pool", "a restore from history"])
def test_new_recalls_leave_while_the_history_is_read_and_withdrawn_ones_never(deployment, redis_url, gate, cause):
    other = {"other": pool(paused=True)}
    topics = deployment.settings["topics"] | {"create": False}
    deployment.configure(other | {"video": pool(**URGENT, paused=True)})
    if cause != "a new deployment":
        pools = other if cause == "a new pool" else deployment.settings["pools"]
        worker = deployment.configure(pools, topics=topics | {"checkpoints": f"{deployment.name}.none"}).start()
        deployment.wait_for_state("paused", "other")
    history(deployment)
    if cause != "a new deployment":
        has_read_all(deployment, pool_id="other")
        worker.stop()
    with redis.Redis.from_url(redis_url) as client:
        restore(client, f"{deployment.name}:{{video:*")

    start_gated(deployment.configure(other | {"video": pool(**URGENT)}), gate)
    wait_for(lambda: deployment.survey().backfills, "the backfill")
    update = {"pool_id": "video", "item_id": "19", "action": "update", "labels": {"views": 7}}
    deployment.send([update, recall("new", labels={"urgent": True})])
    assert [one["item_id"] for one in deployment.wait_for_dispatches(1)] == ["new"]
    assert deployment.survey().backfill_left > BACKFILL_FROM_OFFSETS

    deployment.change(paused=True).wait_for_state("paused")
    gate.touch()
    has_read_all(deployment)
    sent = deployment.change(paused=False).wait_for_dispatches(11)
    assert [one["item_id"] for one in sent] == ["new", *map(str, range(10, 20))]
    assert sent[-1]["labels"]["views"] == 7  # the update came before its item was read
    assert {drop["item_id"] for drop in deployment.drops(reason="withdrawn")} == set(map(str, range(10)))


def test_no_item_is_sent_that_is_withdrawn_later_in_the_range(deployment):
    deployment.configure({"video": pool(pacing={"interval": "100ms"}), "other": pool(paused=True)})
    history(deployment)
    deployment.start()
    deployment.wait_for_dispatches(10)
    has_read_all(deployment)
    assert deployment.dispatched_ids() == list(map(str, range(10, 20)))


def test_a_replay_outlasts_its_worker_and_a_flush(deployment, redis_url, gate):
    worker = start_gated(deployment.configure({"video": pool(**URGENT, capacity=5, paused=True, shards=2)}), gate)
    deployment.wait_for_state("paused")
    deployment.send(recall(number, number) for number in range(100))
    has_read_all(deployment)
    deployment.change(capacity=1000).wait_for_state("paused", rules_version=deployment.config.pools["video"].version)
    deployment.command("replay", "video", "--from", "earliest", "--no-wait")
    wait_for(lambda: all(seals and seals[0].backfills for seals in deployment.seals()), "a checkpoint with the range")
    assert deployment.survey().size == 5
    worker.kill()
    with redis.Redis.from_url(redis_url) as client:
        restore(client, f"{deployment.name}:*")

    deployment.start()
    has_read_all(deployment)
    assert deployment.held_ids() == set(map(str, range(100)))


def test_a_replay_whose_records_are_removed_meanwhile_says_so_and_ends(deployment):
    worker = deployment.configure({"video": pool(capacity=5, paused=True)}).start()
    deployment.send(recall(number, -number) for number in range(100))
    has_read_all(deployment)
    worker.stop()
    deployment.command("replay", "video", "--from", "earliest", "--no-wait")
    deployment.delete_records({deployment.cluster.layout().partitions[deployment.recalls, 0].name: 60})

    deployment.change(capacity=1000).start()
    has_read_all(deployment)
    assert deployment.held_ids() == set(map(str, [*range(5), *range(60, 100)]))
    assert "Retention removed offsets 0 to 59" in deployment.survey().problems[f"topic {deployment.recalls}"]


def test_a_replay_of_one_partition_finds_the_forgotten_withdrawals_in_the_others(deployment):
    deployment.configure({"video": pool(capacity=1, paused=True)}).start()
    deployment.send([recall("withdrawn", 1), recall("evicted", 2), recall("held", 3)])
    has_read_all(deployment)
    deployment.send([withdrawal("withdrawn"), *map(withdrawal, range(MIN_UNMATCHED_IDS))], partition=1)
    has_read_all(deployment)
    assert not run(queries.look_up(deployment.stored(), ["withdrawn"])).marks

    deployment.change(capacity=10).wait_for_state("paused", rules_version=deployment.config.pools["video"].version)
    deployment.command("replay", "video", "--from", f"{deployment.recalls}:0:0")
    assert deployment.held_ids() == {"evicted", "held"}
