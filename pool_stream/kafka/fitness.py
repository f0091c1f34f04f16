"""Whether the topics, as they are set up, can keep the promises. `check` and every worker judge by this."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, NamedTuple

from confluent_kafka import KafkaError
from confluent_kafka.admin import ConfigResource, ResourceType  # type: ignore[attr-defined]

from pool_stream.config.model import MOST_REPLICAS, Config, Topics
from pool_stream.domain.phrases import listed
from pool_stream.domain.times import format_duration
from pool_stream.kafka import clients, history
from pool_stream.kafka.clients import BATCH_BYTES, KafkaTrouble
from pool_stream.kafka.creation import fitting_min_insync
from pool_stream.kafka.partitions import Topic
from pool_stream.kafka.replication import INTERNAL_TOPICS, Replication, describe_replication
from pool_stream.kafka.topic_names import needed_input_retention_ms, needed_retention_ms, read_topic_names
from pool_stream.kafka.topics import Cluster

_NO_TOPIC_ID = "0"

Level = Literal["warning", "error"]
Settings = Mapping[str, str]


class Aspect(StrEnum):
    COMPACTION = "compaction"
    RETENTION = "retention"
    SIZE = "size"
    REPLICAS = "replicas"
    IN_SYNC = "in-sync"
    ELECTION = "election"


class Flaw(NamedTuple):
    """An error breaks a promise. A warning may, or limits what the commands can see."""

    level: Level
    topic: str
    aspect: Aspect
    message: str


class _Need(NamedTuple):
    """How long a topic must keep its records."""

    ms: int
    level: Level  # of keeping less
    who: str  # needs that, with a verb

    def __str__(self) -> str:
        return f"{self.who} {format_duration(self.ms)}"


@dataclass(frozen=True, slots=True)
class Verdict:
    flaws: list[Flaw]
    replication: Replication
    unjudged: KafkaTrouble | None  # why the settings of some topics could not be read


def judge(cluster: Cluster, topics: Mapping[str, Topic], now_ms: int) -> Verdict:
    """Raises KafkaTrouble if the brokers don't answer."""
    configured = cluster.config.topics
    replication = describe_replication(cluster, list(topics))
    settings, unjudged = _describe_settings(cluster, list(topics))
    flaws: list[Flaw] = []
    for name, replicas in replication.replicas.items():
        flaws += _replicas(name, replicas, replication.brokers, configured)
    for name, of_topic in settings.items():
        need = _need(cluster.config, name, has_checkpoints=configured.checkpoints in topics)
        flaws += _cleanup(cluster, topics[name], of_topic, need, now_ms)
        flaws += _size(name, of_topic, configured)
        if name in replication.replicas:
            flaws += _durability(name, of_topic, replication.replicas[name])
    return Verdict(flaws, replication, unjudged)


def short_of_history(cluster: Cluster, topics: Mapping[str, Topic], now_ms: int) -> list[str]:
    """The input topics that keep too little for a restore from history. Raises KafkaTrouble if it can't tell."""
    config = cluster.config
    settings, unjudged = _describe_settings(cluster, [name for name in topics if _is_input(name, config.topics)])
    if unjudged:
        raise unjudged

    def is_short(name: str) -> bool:
        flaws = _cleanup(cluster, topics[name], settings[name], _need(config, name, has_checkpoints=False), now_ms)
        return any(flaw.level == "error" for flaw in flaws)

    return sorted(filter(is_short, settings))


def shortest_retention_ms(cluster: Cluster) -> int | None:
    """How long the topics that a restore reads surely keep a record. None if none has a limit that we may see."""
    config = cluster.config
    settings, _ = _describe_settings(cluster, [*read_topic_names(config), config.topics.checkpoints])
    limits = []
    for of_topic in settings.values():
        policy = of_topic.get("cleanup.policy", "delete").lower()
        if "delete" in policy:
            limits.append(int(of_topic.get("retention.ms", -1)))
        if "compact" in policy:
            limits.append(int(of_topic.get("min.compaction.lag.ms", 0)))
    return min((limit for limit in limits if limit > 0), default=None)


def version_warning(topics: Mapping[str, Topic]) -> str | None:
    """A broker does not tell its version. The newest thing that we need of it is topic ids, and those show."""
    if all(topic.id != _NO_TOPIC_ID for topic in topics.values()):
        return None
    return (
        "The brokers give no topic ids, so they speak a protocol older than Kafka 2.8. A topic that is deleted and "
        "created again can go unnoticed, and before 2.5 a frozen worker is not fenced. Upgrade them."
    )


def _describe_settings(cluster: Cluster, names: list[str]) -> tuple[dict[str, Settings], KafkaTrouble | None]:
    if not names:
        return {}, None
    resources = [ConfigResource(ResourceType.TOPIC, name) for name in names]
    answers = cluster.ask_each(
        "describe the topics' settings",
        lambda admin, timeout_s: admin.describe_configs(resources, request_timeout=timeout_s),
    )
    settings: dict[str, Settings] = {}
    refusals: dict[str, KafkaError] = {}
    for resource, answer in answers.items():
        if isinstance(answer, KafkaError):
            refusals[resource.name] = answer
        else:  # a service may hide a value
            settings[resource.name] = {key: entry.value for key, entry in answer.items() if entry.value is not None}
    if not refusals:
        return settings, None
    doing = f"describe the settings of {listed(refusals)}"
    return settings, clients.trouble(cluster.config, doing, next(iter(refusals.values())))


def _replicas(name: str, replicas: int, brokers: int, configured: Topics) -> Iterator[Flaw]:
    wanted = configured.replicas or min(MOST_REPLICAS, brokers)
    if replicas == 1 and brokers > 1:
        is_meant = configured.replicas == 1 or name in INTERNAL_TOPICS
        message = (
            f"It has one replica on a cluster of {brokers} brokers, so it stops with its broker and is lost with "
            "its disk. Add replicas with kafka-reassign-partitions."
        )
        yield Flaw("warning" if is_meant else "error", name, Aspect.REPLICAS, message)
    elif replicas < wanted and name not in INTERNAL_TOPICS:
        message = f"It has {replicas} of {wanted} replicas. Add the rest, or set topics.replicas to {replicas}."
        yield Flaw("warning", name, Aspect.REPLICAS, message)


def _durability(name: str, settings: Settings, replicas: int) -> Iterator[Flaw]:
    if replicas > 1 and settings.get("unclean.leader.election.enable") == "true":
        message = (
            "unclean.leader.election.enable is true, so a replica that lacks confirmed records can become the leader. "
            "Set it to false."
        )
        yield Flaw("error", name, Aspect.ELECTION, message)
    fitting = fitting_min_insync(replicas)
    in_sync = int(settings.get("min.insync.replicas", fitting))
    if in_sync == 1 and fitting > 1:
        risk = "one broker alone can confirm a record, and lose it"
    elif in_sync > 1 and in_sync >= replicas:
        risk = "writes can be refused even though the leader is up"
    else:
        return
    message = f"min.insync.replicas is {in_sync} of {replicas}, so {risk}. Set it to {fitting}."
    yield Flaw("warning", name, Aspect.IN_SYNC, message)


def _size(name: str, settings: Settings, configured: Topics) -> Iterator[Flaw]:
    largest = int(settings.get("max.message.bytes", BATCH_BYTES))
    if not _is_input(name, configured) and largest < BATCH_BYTES:
        written = "a checkpoint" if name == configured.checkpoints else "a round"
        message = f"max.message.bytes is {largest}, so {written} can be refused. Raise it to {BATCH_BYTES}."
        yield Flaw("error", name, Aspect.SIZE, message)


def _is_input(name: str, configured: Topics) -> bool:
    return any(source.topic == name for source in (*configured.recalls, *configured.outcomes))


def _need(config: Config, name: str, *, has_checkpoints: bool) -> _Need:
    if has_checkpoints and (name == config.topics.checkpoints or _is_input(name, config.topics)):
        needed_ms = needed_input_retention_ms(config, has_checkpoints=True)
        return _Need(needed_ms, "error", "a restore from a checkpoint needs")
    if name in read_topic_names(config):
        return _Need(needed_retention_ms(config), "error", "a restore of Redis reads back")
    return _Need(needed_retention_ms(config), "warning", "`explain` and `verify` read back")


def _cleanup(cluster: Cluster, topic: Topic, settings: Settings, need: _Need, now_ms: int) -> Iterator[Flaw]:
    policy = settings.get("cleanup.policy", "delete")
    if "compact" in policy.lower():
        yield from _compaction(cluster, topic.name, policy, settings, need.ms)
    if "delete" in policy.lower():
        yield from _retention(cluster, topic, settings, need, now_ms)


def _compaction(cluster: Cluster, name: str, policy: str, settings: Settings, needed_ms: int) -> Iterator[Flaw]:
    """Others may need an input topic compacted, as with change-data-capture. It then has to spare what we read."""
    message = f"cleanup.policy is {policy}, which removes records that share a key. Set it to delete"
    if _is_input(name, cluster.config.topics):
        if int(settings.get("min.compaction.lag.ms", 0)) >= needed_ms:
            return
        message += f", or set min.compaction.lag.ms to {needed_ms} or more, which spares what a restore of Redis reads"
    yield Flaw("error", name, Aspect.COMPACTION, f"{message}.")


def _retention(cluster: Cluster, topic: Topic, settings: Settings, need: _Need, now_ms: int) -> Iterator[Flaw]:
    needed_ms, level, _ = need
    kept_ms = int(settings.get("retention.ms", -1))
    kept_bytes = int(settings.get("retention.bytes", -1))
    if 0 <= kept_ms < needed_ms:
        cause = f"It keeps records for {format_duration(kept_ms)}, but {need}."
        yield Flaw(level, topic.name, Aspect.RETENTION, f"{cause} Raise retention.ms to {needed_ms} or more.")
    elif kept_bytes >= 0:
        age_ms = _age_of_oldest(cluster, topic, now_ms) if level == "error" else None
        if age_ms is not None and age_ms < needed_ms:
            reach = f"a partition reaches back only {format_duration(age_ms)}"
            message = f"retention.bytes is {kept_bytes} and {reach}, but {need}. Raise it, or set it to -1."
            yield Flaw(level, topic.name, Aspect.RETENTION, message)
        else:
            message = f"retention.bytes is {kept_bytes}, so a flood can remove records early; {need}. Set it to -1."
            yield Flaw("warning", topic.name, Aspect.RETENTION, message)


def _age_of_oldest(cluster: Cluster, topic: Topic, now_ms: int) -> int | None:
    """Of the partition that reaches back least far, among those that have lost records; in whole seconds' worth."""
    cut = [partition for partition, offset in cluster.earliest(topic.as_partitions("")).items() if offset]
    times = [message.timestamp()[1] for message in history.first_records(cluster, cut).values()]
    return max(0, now_ms - max(times)) // 1000 * 1000 if times else None
