"""A restore starts from the latest checkpoint that is whole, and needs no record from before it."""

import json
from collections import Counter

import pytest
import redis
from msgspec.structs import replace

from pool_stream.domain.partition import JOURNAL, Partition
from pool_stream.store import queries
from pool_stream.store.jobs import run
from pool_stream.store.link import StoreTrouble
from tests.support.deployment import now_ms, pool, recall
from tests.support.snapshots import restore, snapshot
from tests.support.waiting import wait_for

RICH = {
    "labels": {"risk": 0, "urgent": False, "author": "", "reporters": 0},
    "must_review": "urgent",
    "accumulate": {"reporters": "distinct"},
    "fairness": {"by": "author", "limit": 5},
    "segment_size": 100,
}


@pytest.fixture
def client(redis_url):
    with redis.Redis.from_url(redis_url) as opened:
        yield opened


def withdrawal(item_id):
    return {"pool_id": "video", "item_id": str(item_id), "action": "withdraw"}


def varied(numbers):
    """With many ties, a flood, and must-review items."""
    for number in numbers:
        labels = {"reporters": number % 7, "urgent": number % 50 == 0, "author": "spammer" if number % 9 == 0 else ""}
        yield recall(number % 700, number % 5, labels=labels, payload={"n": number})


def has_read_all(deployment, store=0, pool_id="video"):
    ends = deployment.cluster.ends(deployment.cluster.layout().of_role("recalls", "outcomes"))

    def is_there():
        try:
            survey = deployment.survey(pool_id, store)
        except StoreTrouble:
            return False
        is_idle = not (survey.behind or survey.backfills or survey.outbox)
        return is_idle and all(survey.reaches(partition.name, end) for partition, end in ends.items())

    wait_for(is_there, "the pool to have read everything", 90)


def contents(deployment, store=0):
    """The items as they would leave. Arrivals are only counted, so their order is all that must last."""
    has_read_all(deployment, store)
    return [replace(item, arrival=0) for item in run(queries.top(deployment.stored(store=store), 10**6, now_ms()))]


def delete_input_before(deployment, seals):
    inputs = [name for name in seals[0].cursors if Partition.named(name).role != JOURNAL]
    deployment.delete_records({name: min(seal.cursors[name] for seal in seals) for name in inputs})


def flush(deployment, client):
    restore(client, f"{deployment.name}:{{video:*")


def restores(worker):
    return worker.log.count("restoring the pool from a checkpoint")


@pytest.mark.parametrize("shards", [1, 3])
def test_a_pool_comes_back_as_it_was_without_the_records_before_its_checkpoint(deployment, client, shards):
    deployment.configure({"video": pool(**RICH, shards=shards, capacity=400, queues={"q": {"max_backlog": 30}})})
    deployment.send(recall(f"sent-{number}", 100) for number in range(30))
    workers = [deployment.start(), deployment.start()]
    sent = deployment.wait_for_dispatches(30)
    deployment.change(paused=True).wait_for_state("paused")
    deployment.review(sent[:10])
    deployment.send([*varied(range(3000)), withdrawal("unknown")], partition=None)
    has_read_all(deployment)
    delete_input_before(deployment, deployment.checkpoint())
    deployment.send([*(recall(number, 3) for number in range(1000, 1100)), withdrawal(4)])
    lost = contents(deployment)
    before = deployment.survey()

    flush(deployment, client)
    assert contents(deployment) == lost
    after = deployment.survey()
    assert (after.marks, after.memories, after.backlogs) == (before.marks, before.memories, {"q": 20})
    assert (after.problems, after.oldest_must_review_at) == ({}, before.oldest_must_review_at)
    assert after.counts["recalled"] == before.counts["recalled"]
    assert sum(map(restores, workers)) == 1

    flush(deployment, client)  # the restored pool still knows its checkpoint
    assert contents(deployment) == lost
    deployment.send([recall("sent-0", 100), recall("unknown", 100, recalled_at=now_ms() - 600_000)])
    assert contents(deployment) == lost


def test_nothing_is_sent_that_was_withdrawn_after_the_checkpoint(deployment, client):
    worker = deployment.configure({"video": pool(paused=True)}).start()
    deployment.send(recall(number, 9) for number in range(100))
    has_read_all(deployment)
    deployment.checkpoint()
    worker.stop()
    deployment.send([*(recall("filler", 0) for _ in range(60_000)), *map(withdrawal, range(50))])

    flush(deployment, client)
    deployment.change(paused=False).start()
    deployment.wait_for_dispatches(51)
    assert deployment.dispatched_ids() == [*map(str, range(50, 100)), "filler"]


def test_nothing_is_sent_whose_withdrawal_a_rollback_has_lost(deployment, client):
    worker = deployment.configure({"video": pool(paused=True, pacing={"interval": "100ms"})}).start()
    deployment.send(recall(number, 9) for number in range(100))
    has_read_all(deployment)
    before = snapshot(client, f"{deployment.name}:*")
    deployment.send([*(recall("filler", 0) for _ in range(30_000)), *map(withdrawal, range(50))])
    has_read_all(deployment)
    worker.stop()

    restore(client, f"{deployment.name}:*", before)
    deployment.change(paused=False).start()
    deployment.wait_for_dispatches(51)
    assert deployment.dispatched_ids() == [*map(str, range(50, 100)), "filler"]


@pytest.mark.parametrize("shards_after", [1, 5])
def test_another_number_of_shards_starts_from_the_checkpoint(deployment, client, shards_after):
    rules = pool(**RICH, shards=2, paused=True)
    worker = deployment.configure({"video": rules}).start()
    deployment.send(varied(range(2000)))
    lost = contents(deployment)
    delete_input_before(deployment, deployment.checkpoint())
    worker.stop()

    deployment.change(shards=shards_after).start()
    assert contents(deployment) == lost
    flush(deployment, client)  # whether or not the new shards have a checkpoint by now
    assert contents(deployment) == lost
    wait_for(lambda: len(seals := deployment.seals()) == shards_after and all(seals), "a checkpoint of the new shards")
    assert not deployment.survey().problems


def test_a_new_standby_starts_from_the_checkpoint_with_the_best_part(deployment, own_redis):
    worker = deployment.configure({"video": pool(capacity=1000, paused=True)}).start()
    deployment.send(recall(number, number // 3) for number in range(1000))
    whole = contents(deployment)
    delete_input_before(deployment, deployment.checkpoint())
    worker.stop()

    deployment.configure(redis=deployment.settings["redis"] | {"standby": {"url": own_redis.url}}).start()
    deployment.stores.__exit__(None, None, None)
    del deployment.stores
    assert contents(deployment, store=1) == whole[:100]
    assert not deployment.survey(store=1).problems
    assert not deployment.drops()


def test_a_rollback_to_before_the_retention_starts_from_the_checkpoint(deployment, client):
    worker = deployment.configure({"video": pool(paused=True, segment_size=100)}).start()
    deployment.send([*(recall(number) for number in range(3000))])
    has_read_all(deployment)
    old = snapshot(client, f"{deployment.name}:{{video:*")
    deployment.send([*(recall(number, 2) for number in range(2900, 3100)), *map(withdrawal, range(2500))])
    lost = contents(deployment)
    delete_input_before(deployment, deployment.checkpoint())

    restore(client, f"{deployment.name}:{{video:*", old)
    assert contents(deployment) == lost
    assert not deployment.survey().problems
    assert sum(map(client.hlen, client.scan_iter(f"{deployment.name}:*:items:*"))) == len(lost) == 600
    assert "far behind the checkpoint" in worker.log


def spoil(deployment, seal):
    """Writes the seal to the journal again, with a checksum that its pages don't have."""
    topic = deployment.config.topics.journal
    point = [record for record in deployment.records(topic) if record["kind"] == "low_water"][-1]
    next(one for one in point["seals"] if one["id"] == seal.id)["checksum"] ^= 1
    partition = deployment.cluster.layout().journal_partition("video").number
    deployment.producer.produce(topic, json.dumps(point), b"video", partition)
    assert deployment.producer.flush(60) == 0


FROM_HISTORY = "It started from the input topics' history"
TOLD = {
    "the latest is damaged": "is damaged. It started from that of",
    "both are damaged": f"is damaged. {FROM_HISTORY}",
    "both have expired": f"has expired from its topic. {FROM_HISTORY}",
    "the topic is gone": f".checkpoints. {FROM_HISTORY}",
}


@pytest.mark.parametrize("harm", TOLD)
def test_a_checkpoint_that_is_of_no_use_is_passed_over_loudly(deployment, client, harm):
    worker = deployment.configure({"video": pool(paused=True)}).start()
    seals = []
    for first in (0, 3000):
        deployment.send(recall(number, number % 7) for number in range(first, first + 3000))
        lost = contents(deployment)
        seals += deployment.checkpoint()
    worker.stop()
    if harm == "both have expired":
        deployment.delete_records({seals[1].partition: seals[1].first_offset + 1})
    elif harm == "the topic is gone":
        topic = deployment.config.topics.checkpoints
        deployment.cluster.ask_each("delete a topic", lambda admin, _: admin.delete_topics([topic]))
        wait_for(lambda: not deployment.cluster.describe([topic]), "the topic to be gone")
    else:
        for seal in seals if harm == "both are damaged" else seals[1:]:
            spoil(deployment, seal)

    flush(deployment, client)
    worker = deployment.start()
    assert contents(deployment) == lost
    assert TOLD[harm] in deployment.survey().problems["checkpoint"]
    worker.wait_for_log("could not be restored from its latest checkpoint")
    old_ids = {seal.id for seal in seals}
    wait_for(lambda: any(seal.id not in old_ids for seal in deployment.seals()[0]), "a new checkpoint, unasked")


def test_large_items_are_cut_into_records_that_kafka_takes(deployment, client):
    deployment.configure({"video": pool(paused=True)}).start()
    deployment.send(recall(number, payload=f"{number:03}" * 100_000) for number in range(20))
    lost = contents(deployment)
    (seal,) = deployment.checkpoint()
    assert seal.end_offset - seal.first_offset > seal.pages
    delete_input_before(deployment, [seal])
    flush(deployment, client)
    assert contents(deployment) == lost


def test_a_paused_pool_is_checkpointed_unasked_within_a_short_retention(deployment):
    deployment.configure({"video": pool(paused=True)})
    deployment.alter_topic(deployment.outcomes, "retention.ms", 8000)
    deployment.send([recall("held")])
    deployment.start()
    seen = set()

    def has_three():
        seen.update(seal.id for of_shard in deployment.seals() for seal in of_shard if seal.sizes["items"])
        return len(seen) >= 3

    wait_for(has_three, "one checkpoint after another, with no traffic", 50)


def test_traffic_alone_brings_a_checkpoint_and_many_pools_load_together(deployment, client):
    pools = {f"pool-{number}": pool(paused=True, capacity=50) for number in range(12)}
    worker = deployment.configure(pools | {"video": pool(paused=True, capacity=50)}).start()
    deployment.wait_for_state("paused")
    deployment.send(recall(number, number, f"pool-{number % 12}") for number in range(1200))
    deployment.send(recall(number % 1000, number % 1000) for number in range(165_000))
    wait_for(lambda: any(deployment.seals()), "a checkpoint", 55)  # within a minute, so not for its age
    has_read_all(deployment)
    held = {pool_id: deployment.held_ids(pool_id) for pool_id in deployment.config.pools}
    delete_input_before(deployment, [seal for pool_id in held for seal in deployment.checkpoint(pool_id)])

    restore(client, f"{deployment.name}:*")
    for pool_id in held:
        has_read_all(deployment, pool_id=pool_id)
    assert {pool_id: deployment.held_ids(pool_id) for pool_id in held} == held
    assert Counter(map(len, held.values())) == {50: 13}
    assert restores(worker) == 13


def test_a_topic_that_is_created_again_gets_a_checkpoint_at_once(deployment):
    deployment.configure({"video": pool(paused=True)}).start()
    deployment.wait_for_state("paused")
    (old,) = deployment.checkpoint()
    topic = deployment.config.topics.checkpoints
    deployment.cluster.ask_each("delete a topic", lambda admin, _: admin.delete_topics([topic]))
    wait_for(lambda: not deployment.cluster.describe([topic]), "the topic to be gone")
    deployment.cluster.ensure_topics()
    wait_for(lambda: deployment.seals()[0][0].partition != old.partition, "a checkpoint in the new topic")


def test_a_copy_that_is_behind_is_not_given_up_for_a_damaged_checkpoint(deployment, client):
    worker = deployment.configure({"video": pool(paused=True)}).start()
    deployment.send(map(recall, range(10)))
    has_read_all(deployment)
    old = snapshot(client, f"{deployment.name}:*")
    deployment.send([recall("lost")])
    has_read_all(deployment)
    seals = deployment.checkpoint()
    worker.stop()
    delete_input_before(deployment, seals)
    spoil(deployment, seals[0])

    restore(client, f"{deployment.name}:*", old)
    deployment.start().wait_for_log("can't use the checkpoint, and reads on. It is damaged.")
    assert [item.item_id for item in contents(deployment)] == list(map(str, range(10)))
    assert "Retention removed offsets 10 to 10" in deployment.survey().problems[f"topic {deployment.recalls}"]


def test_a_checkpoint_that_does_not_fit_is_waited_for_loudly_and_one_that_nearly_does_is_loaded(deployment, own_redis):
    worker = deployment.configure({"video": pool(paused=True)}, redis={"url": own_redis.url}).start()
    deployment.send(recall(number, payload="x" * 500) for number in range(20_000))
    has_read_all(deployment)
    delete_input_before(deployment, deployment.checkpoint())
    with redis.Redis.from_url(own_redis.url) as client:
        used = client.info("memory")["used_memory"]
        client.config_set("maxmemory", used // 3)
        client.flushall()
        worker.wait_for_log("sends nothing from there: its checkpoint does not fit within Redis's maxmemory")
        client.config_set("maxmemory", used * 95 // 100)
    wait_for(lambda: deployment.survey().size == 20_000, "the whole pool")


def test_a_checkpoint_that_does_not_fit_gives_way_to_history_which_dispatches_make_room_for(deployment, own_redis):
    deployment.configure({"video": pool(paused=True)}, redis={"url": own_redis.url}).start()
    deployment.send(recall(number, payload="x" * 1000) for number in range(10_000))
    has_read_all(deployment)
    deployment.checkpoint()
    with redis.Redis.from_url(own_redis.url) as client:
        client.config_set("maxmemory", "9mb")
        client.flushall()
    problem = wait_for(lambda: deployment.survey().problems.get("checkpoint"), "the checkpoint to be passed over")
    assert f"does not fit within Redis's maxmemory. {FROM_HISTORY}" in problem
    deployment.change(paused=False).wait_for_dispatches(1)
