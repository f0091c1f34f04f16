"""How our topics are created: their partitions, replicas and settings.

We ask for the safest topic, and for less only when the cluster refuses it. Counting the brokers would not do, since
one that is down is not listed, and can still be given a replica. What the user has configured is never given up.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import structlog
from confluent_kafka import KafkaError
from confluent_kafka.admin import NewTopic  # type: ignore[attr-defined]

from pool_stream.config.model import MOST_REPLICAS, Config, Topics
from pool_stream.domain.phrases import listed
from pool_stream.kafka import clients
from pool_stream.kafka.clients import KafkaTrouble
from pool_stream.kafka.topic_names import needed_retention_ms, read_topic_names

if TYPE_CHECKING:
    from pool_stream.kafka.topics import Cluster

log = structlog.get_logger()

JOURNAL_PARTITIONS = 12  # the most workers that can own pools
INPUT_PARTITIONS = 4
CHECKPOINT_RETENTION_MS = 24 * 3_600_000
_LEAST_RETENTION_MS = 7 * 24 * 3_600_000
_BROKERS_DEFAULT = -1
_SETTINGS_REFUSED = (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG, KafkaError.INVALID_REQUEST)


class _Request(NamedTuple):
    replicas: int
    settings: dict[str, str]


def create_checkpoint_topic(cluster: "Cluster") -> list[str]:
    """Gives its name, unless the cluster refuses it."""
    name = cluster.config.topics.checkpoints
    retention = {"retention.ms": str(CHECKPOINT_RETENTION_MS)}
    # Kafka removes whole segments, and by default starts one a week. Some services fix that setting.
    for settings in (retention | {"segment.ms": str(CHECKPOINT_RETENTION_MS // 4)}, retention):
        try:
            create_topics(cluster, [name], settings)
        except KafkaTrouble as trouble:
            refusal = trouble
        else:
            return [name]
    log.warning(f"{refusal} Workers go on without checkpoints.")
    return []


def create_topics(cluster: "Cluster", names: list[str], settings: dict[str, str] | None = None) -> None:
    """Raises KafkaTrouble with the last refusal. kafka/fitness.py judges what was granted."""
    refusals: dict[str, KafkaError] = {}
    too_many: set[int] = set()
    for request in _requests(cluster.config.topics):
        if request.replicas in too_many:
            continue
        refusals = _create(cluster, names, _Request(request.replicas, request.settings | (settings or {})))
        if not refusals:
            return
        names = list(refusals)
        codes = {error.code() for error in refusals.values()}
        if KafkaError.INVALID_REPLICATION_FACTOR in codes:
            too_many.add(request.replicas)
        elif codes.isdisjoint(_SETTINGS_REFUSED):
            break
    raise clients.trouble(cluster.config, f"create {listed(names)}", refusals[names[0]])


def fitting_min_insync(replicas: int) -> int:
    """A majority, but so that one broker may always be away."""
    return max(1, min(replicas // 2 + 1, replicas - 1))


def _requests(topics: Topics) -> Iterator[_Request]:
    """Safest first. Managed services fix some settings, and refuse a request that names one."""
    configured = {"min.insync.replicas": str(topics.min_insync_replicas)} if topics.min_insync_replicas else {}
    least_replicas = topics.replicas or topics.min_insync_replicas or 1
    for replicas in range(topics.replicas or MOST_REPLICAS, least_replicas - 1, -1):
        in_sync = {"min.insync.replicas": str(fitting_min_insync(replicas))} | configured
        yield _Request(replicas, in_sync | {"unclean.leader.election.enable": "false"})
        yield _Request(replicas, in_sync)
        yield _Request(replicas, configured)
    if least_replicas == 1 and not topics.replicas:
        yield _Request(_BROKERS_DEFAULT, configured)


def _create(cluster: "Cluster", names: list[str], request: _Request) -> dict[str, KafkaError]:
    config = cluster.config
    partitions = dict.fromkeys([*read_topic_names(config), config.topics.checkpoints], INPUT_PARTITIONS)
    partitions[config.topics.journal] = JOURNAL_PARTITIONS
    settings = _retention(config) | request.settings
    # One partition keeps a queue in order.
    topics = [NewTopic(name, partitions.get(name, 1), request.replicas, config=settings) for name in names]
    answers = cluster.ask_each(
        f"create {listed(names)}", lambda admin, timeout_s: admin.create_topics(topics, request_timeout=timeout_s)
    )
    return {
        name: error
        for name, error in answers.items()
        if error is not None and error.code() != KafkaError.TOPIC_ALREADY_EXISTS
    }


def _retention(config: Config) -> dict[str, str]:
    retention_ms = max(_LEAST_RETENTION_MS, 2 * needed_retention_ms(config))
    return {"retention.ms": str(retention_ms), "retention.bytes": "-1", "cleanup.policy": "delete"}
