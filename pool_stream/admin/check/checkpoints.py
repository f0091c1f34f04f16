"""What a restore of Redis would have to go on: checkpoints, the input topics' history, or neither."""

from collections.abc import Iterator, Mapping

from pool_stream.admin.check.findings import Finding
from pool_stream.admin.recovery import history_cursors, latest_seals
from pool_stream.clock import wall_clock
from pool_stream.config.model import Config
from pool_stream.domain.partition import OUTCOMES, RECALLS, Partition
from pool_stream.domain.phrases import listed, no_checkpoint_topic
from pool_stream.domain.records.sources import by_topic
from pool_stream.domain.times import format_duration
from pool_stream.kafka import fitness
from pool_stream.kafka.clients import KafkaTrouble
from pool_stream.kafka.partitions import Topic
from pool_stream.kafka.topic_names import all_topic_names, needed_input_retention_ms, needed_retention_ms
from pool_stream.kafka.topics import Cluster
from pool_stream.store import queries
from pool_stream.store.jobs import run_all
from pool_stream.store.stores import Stores
from pool_stream.store.survey import Survey

_SUBJECT = "checkpoints"


def check(config: Config) -> Iterator[Finding]:
    cluster = Cluster(config)
    try:
        topics = cluster.describe(all_topic_names(config))
        has_checkpoints = config.topics.checkpoints in topics
        yield _need(config, has_checkpoints=has_checkpoints)
        if has_checkpoints:
            yield from _fallback(cluster, topics)
    except KafkaTrouble as trouble:
        yield Finding("warning", _SUBJECT, f"What a restore could fall back on is not known. {trouble}")


def _need(config: Config, *, has_checkpoints: bool) -> Finding:
    needed = format_duration(needed_input_retention_ms(config, has_checkpoints=has_checkpoints))
    need = (
        f"the recall and outcome topics need to keep {needed}. "
        "They should also cover the longest outage that you want to survive."
    )
    if has_checkpoints:
        return Finding("ok", _SUBJECT, f"With topic {config.topics.checkpoints}, {need}")
    creates = " `pool-stream run` does that, if its Kafka user may." * config.topics.create
    return Finding("warning", _SUBJECT, f"{no_checkpoint_topic(config.topics.checkpoints)}{creates} Until then, {need}")


def _fallback(cluster: Cluster, topics: Mapping[str, Topic]) -> Iterator[Finding]:
    surveys = _surveys(cluster.config)
    short = fitness.short_of_history(cluster, topics, wall_clock())
    # Whatever the settings are now: they may have been raised, and a must-review item can outlast any retention.
    cut = _cut_off(cluster, topics, surveys)
    history = format_duration(needed_retention_ms(cluster.config))
    if not short and not cut:
        message = f"The input topics keep {history} or more, so their history serves if no checkpoint can be read."
        yield Finding("ok", _SUBJECT, message)
        return
    if short:
        cause = f"a restore from it reads back {history}, and less is kept in {listed(short)}"
    else:
        cause = f"it no longer has all the records that {listed(cut)} would read"
    yield Finding("ok", _SUBJECT, f"The input topics' history is no fallback for checkpoints: {cause}.")
    if exposed := [pool_id for pool_id in (surveys if short else cut) if not latest_seals(surveys[pool_id])]:
        message = (
            f"There is no checkpoint of {listed(exposed)} yet, and the history is too short, so emptying Redis could "
            "lose items. Keep Redis as it is until `pool-stream checkpoint POOL` has succeeded."
        )
        yield Finding("warning", _SUBJECT, message)


def _surveys(config: Config) -> dict[str, Survey]:
    """Of the pools that the primary has. If it is in trouble, another check says so."""
    with Stores(config) as stores:
        answers = run_all({name: queries.survey(stores.primary(rules), 0) for name, rules in config.pools.items()})
    return {name: one for name, one in answers.items() if isinstance(one, Survey) and not one.empty_shards}


def _cut_off(cluster: Cluster, topics: Mapping[str, Topic], surveys: Mapping[str, Survey]) -> list[str]:
    """The pools whose restore from history would start at records that are gone."""
    configured = cluster.config.topics
    inputs: list[Partition] = []
    for role, sources in ((RECALLS, configured.recalls), (OUTCOMES, configured.outcomes)):
        inputs += (one for name in by_topic(sources) if name in topics for one in topics[name].as_partitions(role))
    earliest = {partition.name: offset for partition, offset in cluster.earliest(inputs).items()}
    return [
        pool_id
        for pool_id, survey in surveys.items()
        if any(offset < earliest.get(name, 0) for name, offset in history_cursors(survey).items())
    ]
