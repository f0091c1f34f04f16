"""What can happen to the topics. What can't be healed is said, with the way out."""

import json
import socket
from collections import Counter

import pytest
import redis
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from tests.support.deployment import pool, recall
from tests.support.snapshots import restore, snapshot
from tests.support.waiting import wait_for


@pytest.fixture
def admin(kafka_bootstrap):
    return AdminClient({"bootstrap.servers": kafka_bootstrap})


def done(futures):
    return [future.result(60) for future in futures.values()]


def recreate(deployment, admin, topic):
    old = deployment.cluster.describe([topic])[topic]
    done(admin.delete_topics([topic]))
    done(admin.create_topics([NewTopic(topic, old.partitions)]))
    wait_for(lambda: deployment.cluster.describe([topic]).get(topic, old).id != old.id, "the new topic")
    del deployment.producer


def test_added_recall_partitions_just_work(deployment, admin):
    deployment.configure({"video": pool()}).start()
    deployment.wait_for_state("running")
    done(admin.create_partitions([NewPartitions(deployment.recalls, 6)]))
    wait_for(lambda: deployment.cluster.describe([deployment.recalls])[deployment.recalls].partitions == 6, "six")
    deployment.send([recall("new")], partition=5)
    deployment.wait_for_dispatches(1)
    assert (deployment.dispatched_ids(), deployment.survey().problems) == (["new"], {})


def test_retention_that_passed_a_cursor_is_said_until_acknowledged(deployment, admin):
    worker = deployment.configure({"video": pool()}).start()
    deployment.send([recall("before")])
    deployment.wait_for_dispatches(1)
    worker.stop()
    deployment.send([recall("lost"), recall("lost too"), recall("after")])
    done(admin.delete_records([TopicPartition(deployment.recalls, 0, 3)]))

    deployment.start().wait_for_log(f"Retention removed offsets 1 to 2 of {deployment.recalls}:0 before pool video")
    deployment.wait_for_dispatches(2)
    assert deployment.dispatched_ids() == ["before", "after"]
    assert "pool-stream acknowledge video" in deployment.command("status", "--json").stdout
    deployment.command("acknowledge", "video")
    assert deployment.survey().problems == {}


def test_a_recreated_recall_topic_is_read_from_its_start(deployment, admin):
    worker = deployment.configure({"video": pool()}).start()
    deployment.send(map(recall, range(5)))
    deployment.wait_for_dispatches(5)
    recreate(deployment, admin, deployment.recalls)
    deployment.send(map(recall, range(4, 12)))
    worker.wait_for_log("was deleted and created again")
    deployment.wait_for_dispatches(12)
    assert sorted(map(int, deployment.dispatched_ids())) == list(range(12))


def test_a_recreated_journal_halts_the_pool_until_acknowledged(deployment, admin):
    worker = deployment.configure({"video": pool()}).start()
    deployment.send(map(recall, range(5)))
    wait_for(lambda: deployment.survey().backlogs == {"q": 5}, "the first dispatches")
    recreate(deployment, admin, deployment.config.topics.journal)
    worker.wait_for_log("Pool video has stopped")
    deployment.send(map(recall, range(10)))
    deployment.wait_for_state("halted")
    assert len(deployment.dispatches()) == 5

    deployment.command("acknowledge", "video")
    deployment.wait_for_dispatches(10)
    assert sorted(map(int, deployment.dispatched_ids())) == list(range(10))


def test_a_journal_that_lost_unread_dispatches_halts_the_pool(deployment, admin, redis_url):
    worker = deployment.configure({"video": pool(paused=True)}).start()
    deployment.send([recall("x")])
    wait_for(lambda: deployment.survey().size, "the item")
    with redis.Redis.from_url(redis_url) as client:
        before = snapshot(client, f"{deployment.name}:*")
        deployment.change(paused=False).wait_for_dispatches(1)
        worker.stop()
        restore(client, f"{deployment.name}:*", before)
    partition = deployment.cluster.layout().journal_partition("video")
    done(admin.delete_records([TopicPartition(partition.topic, partition.number, -1)]))

    deployment.start().wait_for_log("Pool video has stopped: retention removed")
    deployment.wait_for_state("halted")
    assert deployment.dispatched_ids() == ["x"]


def test_another_number_of_journal_partitions_is_refused(deployment, admin):
    worker = deployment.configure({"video": pool()}).start()
    deployment.wait_for_state("running")
    done(admin.create_partitions([NewPartitions(deployment.config.topics.journal, 13)]))
    for refusing in (lambda: worker, deployment.start):
        process = refusing()
        assert process.wait() == 1
        assert "The journal had 12 partitions and now has 13" in process.log


def test_a_journal_from_a_later_release_is_refused(deployment):
    deployment.configure({"video": pool()}).send([{"format": 2, "kind": "new"}], deployment.config.topics.journal)
    worker = deployment.start()
    assert worker.wait() == 1
    assert "Upgrade this worker" in worker.log


def test_an_unwritable_dead_letter_topic_stops_no_pool_and_loses_no_letter(deployment):
    topic = deployment.configure({"video": pool()}).config.topics.dead_letters
    deployment.alter_topic(topic, "max.message.bytes", 80)
    deployment.send([b"{", recall("first")])
    deployment.start().wait_for_log(topic)
    deployment.send([recall("second")])
    deployment.wait_for_dispatches(2)
    deployment.alter_topic(topic, "max.message.bytes", 1_000_000)
    assert len(wait_for(deployment.dead_letters, "the dead letter")) == 1


def test_an_unwritable_queue_topic_holds_up_only_its_own_pool(deployment):
    deployment.configure({"video": pool(), "a": pool(), "b": pool()})
    topic = deployment.config.pools["video"].queues["q"].topic
    deployment.alter_topic(topic, "max.message.bytes", 80)
    deployment.send(recall(number, pool_id=pool_id) for number in range(5) for pool_id in ("video", "a", "b"))
    worker = deployment.start()
    deployment.wait_for_state("blocked")
    assert topic in worker.log
    deployment.send([recall("later", pool_id="a")])
    deployment.wait_for_dispatches(6, "a")
    deployment.wait_for_dispatches(5, "b")

    deployment.alter_topic(topic, "max.message.bytes", 1_000_000)
    deployment.wait_for_dispatches(5)
    assert all(set(Counter(deployment.dispatched_ids(pool_id)).values()) == {1} for pool_id in ("video", "a", "b"))


def test_missing_topics_are_reported_when_they_may_not_be_created(deployment):
    deployment.configure({"video": pool()}, create=False, topics=deployment.settings["topics"] | {"create": False})
    worker = deployment.start()
    assert worker.wait() == 1
    assert deployment.recalls in worker.log


def test_an_unreachable_kafka_is_named_and_retried(deployment):
    with socket.socket() as closed:  # bound, so that no one else gets the port, and not listening
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        worker = deployment.configure({"video": pool()}, create=False, kafka={"bootstrap.servers": address}).start()
        worker.wait_for_log(f"Kafka at {address} could not")
        worker.stop()
    assert all("event" in json.loads(line) for line in worker.log.splitlines())
