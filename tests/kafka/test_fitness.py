"""How topics are created, and how `check` and a worker judge the way that they are set up."""

import json
from concurrent.futures import Future
from contextlib import closing
from types import SimpleNamespace

import pytest
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

from pool_stream.admin.check import brokers
from pool_stream.config.loader import parse
from pool_stream.domain.errors import UsageError
from pool_stream.kafka import fitness
from pool_stream.kafka.clients import KafkaTrouble
from pool_stream.kafka.partitions import Topic
from pool_stream.kafka.topic_names import needed_input_retention_ms
from pool_stream.kafka.topics import Cluster
from tests.support.brokers import ThreeBrokers
from tests.support.deployment import Deployment, pool, recall
from tests.support.http import Served, scrape
from tests.support.waiting import wait_for

IN_SYNC = "min.insync.replicas"
UNCLEAN = "unclean.leader.election.enable"


@pytest.fixture(scope="module")
def three():
    """Its defaults are unfit in every way: one replica, one in sync, and unclean elections."""
    with ThreeBrokers({IN_SYNC: 1, UNCLEAN: "true"}) as kafka:
        yield kafka


@pytest.fixture
def on_three(tmp_path, name, three, redis_url):
    with closing(Deployment(tmp_path, name, three.bootstrap, redis_url)) as deployed:
        yield deployed


def admin_of(deployment):
    return AdminClient({"bootstrap.servers": deployment.bootstrap, "log_level": 0})


def set_up_as(deployment, topic):
    """The topic's replicas, min.insync.replicas and unclean election."""
    admin = admin_of(deployment)
    resource = ConfigResource("topic", topic)

    def describe():
        answer = admin.describe_configs([resource])[resource]
        partitions = admin.list_topics(timeout=30).topics.get(topic)
        return not answer.exception(60) and partitions and (answer.result(), partitions.partitions[0])

    settings, partition = wait_for(describe, f"every broker to know {topic}")
    return len(partition.replicas), int(settings[IN_SYNC].value), settings[UNCLEAN].value == "true"


def with_topics(deployment, **topics):
    return deployment.configure({"video": pool()}, topics=deployment.settings["topics"] | topics)


def complaints(deployment):
    findings = brokers.check(deployment.config)
    return sorted(f"{one.level} {one.subject}: {one.message}" for one in findings if one.level != "ok")


class Managed(Cluster):
    """Refuses to create a topic as a service's policy does, unless `allows` says yes."""

    def __init__(self, config, allows):
        super().__init__(config)
        self._allows = allows

    def ask_each(self, doing, request):
        def create_topics(admin, topics, **options):
            if all(map(self._allows, topics)):
                return admin.create_topics(topics, **options)
            refusal = Future()
            refusal.set_exception(KafkaException(KafkaError(KafkaError.POLICY_VIOLATION, "not on this service")))
            return {topic.topic: refusal for topic in topics}

        def guarded(admin, timeout_s):
            policy = SimpleNamespace(create_topics=lambda topics, **options: create_topics(admin, topics, **options))
            return request(policy, timeout_s)

        return super().ask_each(doing, guarded)


@pytest.mark.parametrize(
    ("topics", "expected"),
    [({}, (3, 2, False)), ({"replicas": 2}, (2, 1, False)), ({"min_insync_replicas": 1}, (3, 1, False))],
)
def test_topics_are_created_as_safe_as_the_cluster_allows_or_as_configured(on_three, topics, expected):
    with_topics(on_three, **topics)
    for topic in (on_three.config.topics.journal, on_three.recalls, f"{on_three.name}.video.q"):
        assert set_up_as(on_three, topic) == expected


@pytest.mark.parametrize(
    ("allows", "expected"),
    [
        (lambda topic: UNCLEAN not in topic.config and topic.replication_factor == 3, (3, 2, True)),
        (lambda topic: not {UNCLEAN, IN_SYNC} & topic.config.keys(), (3, 1, True)),
        (lambda topic: topic.replication_factor == -1, (1, 1, True)),
    ],
    ids=["elections", "both settings", "replicas"],
)
def test_what_a_service_fixes_is_left_to_it(on_three, allows, expected):
    on_three.configure({"video": pool()}, create=False)
    Managed(on_three.config, allows).ensure_topics([on_three.recalls])
    assert set_up_as(on_three, on_three.recalls) == expected


@pytest.mark.parametrize("topics", [{"replicas": 2}, {"min_insync_replicas": 2}])
def test_what_is_configured_is_never_given_up(deployment, topics):
    with pytest.raises(KafkaTrouble, match=r"replication factor.* Set topics\.replicas"):
        with_topics(deployment, **topics)
    assert deployment.cluster.describe([deployment.recalls]) == {}


def test_more_in_sync_than_there_are_replicas_is_a_mistake():
    text = "topics:\n  replicas: 2\n  min_insync_replicas: 3\npools: {v: {score: 1, queues: {q: {}}}}"
    with pytest.raises(UsageError, match=r":3: topics\.min_insync_replicas: it can't be more than"):
        parse(text)


def test_check_names_each_topic_that_a_broker_s_loss_would_harm(on_three, name):
    unfit = [
        NewTopic(f"{name}.journal", 1, 1),
        NewTopic(f"{name}.recalls", 1, 3, config={IN_SYNC: "2"}),
        NewTopic(f"{name}.outcomes", 1, 3, config={UNCLEAN: "false"}),
        NewTopic(f"{name}.drops", 1, 2, config={UNCLEAN: "false"}),
        NewTopic(f"{name}.video.q", 1, 3, config={UNCLEAN: "false", IN_SYNC: "3"}),
    ]
    admin = admin_of(on_three)
    for created in admin.create_topics(unfit).values():
        created.result(60)
    with_topics(on_three)
    starts = [
        f"error topic {name}.journal: It has one replica on a cluster of 3 brokers",
        f"error topic {name}.recalls: unclean.leader.election.enable is true",
        f"warning topic {name}.drops: It has 2 of 3 replicas",
        f"warning topic {name}.outcomes: min.insync.replicas is 1 of 3",
        f"warning topic {name}.video.q: min.insync.replicas is 3 of 3",
    ]

    def are_named():
        found = complaints(on_three)
        return len(found) == len(starts) and all(map(str.startswith, found, starts))

    wait_for(are_named, "the findings")
    with_topics(on_three, replicas=1)
    assert f"warning topic {name}.journal: It has one replica" in "".join(complaints(on_three))


def test_a_broker_that_is_down_still_gets_its_replica(on_three, three):
    """The last to use the cluster, which it leaves one short."""
    three.brokers[2].stop()
    admin = admin_of(on_three)
    wait_for(lambda: len(admin.list_topics(timeout=30).brokers) == 2, "the broker to be missed")
    with_topics(on_three)
    assert set_up_as(on_three, on_three.config.topics.journal) == (3, 2, False)
    wait_for(lambda: not complaints(on_three), "a clean check")


def test_brokers_that_give_no_topic_ids_are_too_old():
    assert "older than Kafka 2.8" in fitness.version_warning({"a": Topic("a", "0", 1)})
    assert fitness.version_warning({"a": Topic("a", "9f3", 1)}) is None


def test_only_an_input_topic_may_be_compacted_and_only_if_it_spares_what_a_restore_reads(deployment):
    deployment.configure({"video": pool()})
    needed_ms = needed_input_retention_ms(deployment.config, has_checkpoints=True)
    journal = deployment.config.topics.journal
    for topic, lag_ms in ((deployment.recalls, needed_ms), (deployment.outcomes, needed_ms - 1), (journal, needed_ms)):
        deployment.alter_topic(topic, "min.compaction.lag.ms", str(lag_ms))
        deployment.alter_topic(topic, "cleanup.policy", "compact")

    def compacted():
        return [one for one in complaints(deployment) if "cleanup.policy" in one]

    of_journal, of_outcomes = wait_for(lambda: journal in str(found := compacted()) and found, "the last change")
    assert of_journal.startswith("error") and of_journal.endswith("Set it to delete.")
    assert deployment.outcomes in of_outcomes and f"min.compaction.lag.ms to {needed_ms} or more" in of_outcomes


def test_with_checkpoints_only_the_journal_must_keep_the_history(deployment):
    topics = deployment.configure({"video": pool()}).config.topics
    names = [deployment.recalls, deployment.outcomes, topics.checkpoints, topics.journal]
    for name in names:
        deployment.alter_topic(name, "retention.ms", "3600000")
    (complaint,) = complaints(deployment)
    assert complaint.startswith(f"error topic {topics.journal}: It keeps records for 1h, but a restore of Redis")

    deployment.alter_topic(topics.checkpoints, "retention.ms", "3599000")
    wait_for(lambda: complaints(deployment)[0].startswith(f"error topic {topics.checkpoints}: It keeps"), "the error")


def test_a_worker_shows_what_breaks_a_promise_until_it_is_mended(deployment):
    deployment.configure({"video": pool()})
    deployment.alter_topic(deployment.recalls, "cleanup.policy", "compact")
    deployment.alter_topic(deployment.config.topics.drops, "retention.ms", "60000")
    worker = Served(deployment).wait_until_ready()
    compacted = f"Topic {deployment.recalls}: cleanup.policy is compact"
    worker.process.wait_for_log(compacted)
    wait_for(lambda: compacted in deployment.command("status", check=False).stdout.replace("\n", " "), "status")
    wait_for(lambda: compacted in worker.get("")[1], "the page")
    assert scrape(worker).sum("worker_troubles", about="topics") == 1

    deployment.alter_topic(deployment.outcomes, "retention.ms", "1800000")
    deployment.alter_topic(deployment.recalls, "cleanup.policy", "delete")
    wait_for(lambda: "for 30m" in (shown := json.dumps(worker.status())) and compacted not in shown, "the new trouble")
    deployment.alter_topic(deployment.outcomes, "retention.ms", "-1")
    wait_for(lambda: not scrape(worker).sum("worker_troubles"), "the trouble to end")

    deployment.send([recall("sent")])
    deployment.wait_for_dispatches(1)
    assert worker.process.log.count("It keeps records for 1m") == 1
