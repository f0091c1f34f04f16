"""From the `topics` settings to sources and names, each topic with one role."""

from collections.abc import Iterator, Mapping

from pool_stream.config.entries import build_entry, check_topic, entry_warnings
from pool_stream.config.model import MOST_REPLICAS, Key, Topics
from pool_stream.config.problems import Problem
from pool_stream.config.settings import TopicSettings
from pool_stream.domain.records.sources import Source
from pool_stream.domain.rules import PoolRules
from pool_stream.domain.wording import shown


def build_topics(name: str, settings: TopicSettings, pools: Mapping[str, PoolRules]) -> Topics:
    topics = Topics(
        recalls=tuple(build_entry("recalls", index, one, pools) for index, one in enumerate(settings.recalls)),
        outcomes=tuple(build_entry("outcomes", index, one, pools) for index, one in enumerate(settings.outcomes)),
        journal=settings.journal or f"{name}.journal",
        drops=settings.drops or f"{name}.drops",
        dead_letters=settings.dead_letters or f"{name}.dead-letters",
        checkpoints=settings.checkpoints or f"{name}.checkpoints",
        create=settings.create,
        replicas=settings.replicas,
        min_insync_replicas=settings.min_insync_replicas,
    )
    _check_replicas(topics)
    _check_roles(topics, pools)
    earlier: dict[str, list[Source]] = {}
    for key, source in _inputs(topics):
        check_topic(key, source, earlier.setdefault(source.topic, []))
        earlier[source.topic].append(source)
    return topics


def topic_warnings(topics: Topics, pools: Mapping[str, PoolRules]) -> Iterator[Problem]:
    if not topics.outcomes:
        yield Problem(("topics", "outcomes"), "with no outcome topic, only `review_timeout` frees a queue's backlog")
    for key, source in _inputs(topics):
        yield from entry_warnings(key, source, pools)


def refuse_registry_formats(topics: Topics) -> None:
    for key, source in _inputs(topics):
        if source.format != "json":
            message = f"{source.format} is read through a schema registry; add `schema_registry: {{url: ...}}`"
            raise Problem((*key, "format"), message)


def _inputs(topics: Topics) -> Iterator[tuple[Key, Source]]:
    for kind, sources in (("recalls", topics.recalls), ("outcomes", topics.outcomes)):
        yield from ((("topics", kind, str(index)), source) for index, source in enumerate(sources))


def _check_replicas(topics: Topics) -> None:
    replicas = topics.replicas or MOST_REPLICAS
    if topics.min_insync_replicas and topics.min_insync_replicas > replicas:
        message = f"it can't be more than a topic's replicas, {replicas}; lower it, or raise topics.replicas"
        raise Problem(("topics", "min_insync_replicas"), message)


def _check_roles(topics: Topics, pools: Mapping[str, PoolRules]) -> None:
    uses: list[tuple[Key, str]] = [(key, source.topic) for key, source in _inputs(topics)]
    uses += [(("topics", role), getattr(topics, role)) for role in ("journal", "drops", "dead_letters", "checkpoints")]
    for pool_id, pool in pools.items():
        uses += [(("pools", pool_id, "queues", name, "topic"), queue.topic) for name, queue in pool.queues.items()]
    roles: dict[str, str] = {}
    for key, topic in uses:
        is_another_entry = key[1] in ("recalls", "outcomes") and key[0] == "topics" and roles.get(topic) == key[1]
        if topic in roles and not is_another_entry:
            raise Problem(key, f"{shown(topic)} is already in topics.{roles[topic]}; a topic can have only one role")
        if key[0] == "topics":  # queues may share a topic
            roles[topic] = key[1]
    _check_cancel_topics(roles, pools)


def _check_cancel_topics(roles: Mapping[str, str], pools: Mapping[str, PoolRules]) -> None:
    """Queues may share one."""
    taken = {topic: f"in topics.{role}" for topic, role in roles.items()}
    taken |= {queue.topic: "a queue's topic" for pool in pools.values() for queue in pool.queues.values()}
    for pool_id, pool in pools.items():
        for name, queue in pool.queues.items():
            if (topic := queue.cancel_topic) in taken:
                message = f"{shown(topic)} is already {taken[str(topic)]}; a topic can have only one role"
                raise Problem(("pools", pool_id, "queues", name, "cancel_topic"), message)
