"""Checks of Kafka: that it answers, takes transactions, and keeps each topic's records long enough, whole and safe."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing

from pool_stream.admin.check.findings import Finding
from pool_stream.clock import wall_clock
from pool_stream.config.model import Config
from pool_stream.domain.partition import JOURNAL
from pool_stream.domain.phrases import listed
from pool_stream.kafka import clients, fitness, history, journal
from pool_stream.kafka.clients import Forbidden, KafkaTrouble
from pool_stream.kafka.partitions import Topic
from pool_stream.kafka.replication import Replication
from pool_stream.kafka.topic_names import all_topic_names, needed_topic_names
from pool_stream.kafka.topics import Cluster
from pool_stream.kafka.transactions import Transactor

_NO_WORKER = "(check)"  # no worker can have this id, so none is fenced


def validate_properties(config: Config) -> None:
    """With no broker and no security, a client reads the properties but opens no connection and no certificate."""
    inert = {"bootstrap.servers": "", "security.protocol": "plaintext"}
    clients.transactional_producer(config, _NO_WORKER, **inert)
    clients.consumer(config, **inert).close()


def check(config: Config) -> Iterator[Finding]:
    cluster = Cluster(config)
    try:
        topics = cluster.describe(all_topic_names(config))
    except KafkaTrouble as trouble:
        yield Finding("error", "kafka", str(trouble))
        return
    yield _transactions(config)
    yield from _missing(config, topics)
    if topics:
        yield _version(topics)
        yield from _fitness(cluster, topics)
    if config.topics.journal in topics:
        yield _journal(cluster, topics[config.topics.journal])


def _transactions(config: Config) -> Finding:
    try:
        with closing(Transactor(config, _NO_WORKER)) as transactor:
            while not transactor.is_ready():
                time.sleep(0.02)
    except Forbidden as trouble:
        return Finding("warning", "kafka", f"This user can't run a worker. {trouble}")
    except KafkaTrouble as trouble:
        hint = "With fewer than three brokers, lower their transaction.state.log.replication.factor and min.isr."
        return Finding("error", "kafka", f"{trouble} {hint}")
    return Finding("ok", "kafka", f"{config.kafka['bootstrap.servers']} answers and allows transactions.")


def _missing(config: Config, topics: Mapping[str, Topic]) -> Iterator[Finding]:
    if missing := [name for name in needed_topic_names(config) if name not in topics]:
        message = f"These don't exist, or this Kafka user may not see them: {listed(missing, 20)}."
        if config.topics.create:
            yield Finding("warning", "topics", f"{message} `pool-stream run` creates them.")
        else:
            yield Finding("error", "topics", f"{message} Create them, or set topics.create to true.")


def _version(topics: Mapping[str, Topic]) -> Finding:
    if too_old := fitness.version_warning(topics):
        return Finding("warning", "kafka", too_old)
    return Finding("ok", "kafka", "The brokers give topic ids, as Kafka does from 2.8.")


def _fitness(cluster: Cluster, topics: Mapping[str, Topic]) -> Iterator[Finding]:
    try:
        verdict = fitness.judge(cluster, topics, wall_clock())
    except KafkaTrouble as trouble:
        yield Finding("error", "topics", str(trouble))
        return
    for flaw in verdict.flaws:
        yield Finding(flaw.level, f"topic {flaw.topic}", flaw.message)
    if verdict.unjudged:
        yield Finding("error", "topics", str(verdict.unjudged))
    elif not verdict.flaws:
        yield Finding("ok", "topics", f"{len(topics):,} topics keep their records whole for as long as is needed.")
        yield Finding("ok", "topics", _replication(verdict.replication))


def _replication(replication: Replication) -> str:
    if replication.brokers == 1:
        return "There is one broker, so its disk holds the only copy of each."
    fewest = min(replication.replicas.values(), default=0)
    return f"Each has {fewest} or more replicas, on a cluster of {replication.brokers} brokers."


def _journal(cluster: Cluster, topic: Topic) -> Finding:
    try:
        for message in history.first_records(cluster, topic.as_partitions(JOURNAL)).values():
            journal.decode(message.value(), topic.partitions)
    except (journal.JournalUnusable, KafkaTrouble) as trouble:
        return Finding("error", "journal", str(trouble))
    return Finding("ok", "journal", f"No record contradicts its {topic.partitions} partitions.")
