"""Reads a configuration file. Whatever is wrong with it is a UsageError that gives the file, the line and the mend."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from pydantic import ValidationError

from pool_stream.config.document import Document, DocumentError, read_document
from pool_stream.config.evidence import evidence_warnings, with_remember
from pool_stream.config.follow_ups import follow_up_warnings
from pool_stream.config.kafka_properties import ASSIGNORS, is_too_small
from pool_stream.config.model import Config, Standby, locate
from pool_stream.config.pools import pool_rules, pool_warnings, short_hash
from pool_stream.config.problems import Problem, problems_of
from pool_stream.config.registry_properties import registry_properties
from pool_stream.config.settings import RedisSettings, Settings
from pool_stream.config.topics import build_topics, refuse_registry_formats, topic_warnings
from pool_stream.domain.errors import UsageError
from pool_stream.domain.limits import MAX_CONFIG_BYTES

_PROBLEMS_SHOWN = 10


def load(path: Path | str) -> Config:
    return parse(read_text(path), path)


def read_text(path: Path | str) -> str:
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
    except FileNotFoundError:
        raise UsageError(f"{path}: no such file; write one with `pool-stream init`, or name yours with -c") from None
    except OSError as error:
        raise UsageError(f"{path}: can't read the configuration: {error.strerror}") from None
    _check_size(path, len(content))
    # No code page is guessed, as that could change a name or a password. A byte that is not Unicode is harmless in a
    # comment, and its replacement is refused in a key or a value.
    return content.decode(json.detect_encoding(content), "replace")


def parse(text: str, path: Path | str = "pool-stream.yaml", environment: Mapping[str, str] = os.environ) -> Config:
    """`path` only names the text in messages."""
    path = Path(path)
    _check_size(path, len(text))
    try:
        document = read_document(text, environment)
    except DocumentError as error:
        raise UsageError(f"{path}:{error.line}: {error}") from None
    try:
        return _build(path, document, Settings.model_validate(document.data))
    except ValidationError as error:
        problems = problems_of(error)
    except Problem as problem:
        problems = [problem]
    raise UsageError("\n".join(_located(path, document, problems[:_PROBLEMS_SHOWN])))


def _check_size(path: Path | str, size: int) -> None:
    if size > MAX_CONFIG_BYTES:
        raise UsageError(f"{path}: a configuration can have {MAX_CONFIG_BYTES:,} bytes; is this the right file?")


def _located(path: Path, document: Document, problems: list[Problem]) -> tuple[str, ...]:
    return tuple(f"{locate(path, document.lines, problem.key)}: {problem}" for problem in problems)


def _build(path: Path, document: Document, settings: Settings) -> Config:
    pools = {pool_id: pool_rules(pool_id, pool) for pool_id, pool in settings.pools.items()}
    topics = build_topics(settings.name, settings.topics, pools)
    schema_registry = registry_properties(settings.schema_registry)
    if not schema_registry:
        refuse_registry_formats(topics)
    pools = {name: with_remember(rules, settings.pools[name], topics.recalls) for name, rules in pools.items()}
    warnings = [warning for pool_id, pool in settings.pools.items() for warning in pool_warnings(pool_id, pool)]
    for rules in pools.values():
        warnings += evidence_warnings(rules, topics.recalls)
        warnings += follow_up_warnings(rules, has_outcomes=bool(topics.outcomes))
    return Config(
        path=path,
        name=settings.name,
        kafka=_kafka(settings.kafka),
        redis_url=settings.redis.url,
        standby=_standby(settings.redis),
        topics=topics,
        http=settings.http,
        pools=pools,
        version=short_hash("\n".join(f"{pool_id}\n{pools[pool_id].version}" for pool_id in sorted(pools))),
        schema_registry=schema_registry,
        warnings=_located(path, document, [*warnings, *topic_warnings(topics, pools)]),
        lines=document.lines,
    )


def _kafka(written: Mapping[str, str | None]) -> dict[str, str]:
    properties = {name: value for name, value in written.items() if value is not None}
    if "message.max.bytes" in properties and is_too_small(properties["message.max.bytes"]):
        raise Problem(("kafka", "message.max.bytes"), "it must be at least 1000000, so that every dispatch fits")
    if properties.get("partition.assignment.strategy", ASSIGNORS[0]) not in ASSIGNORS:
        raise Problem(("kafka", "partition.assignment.strategy"), f"it must be {' or '.join(ASSIGNORS)}")
    if "bootstrap.servers" in written and not properties.get("bootstrap.servers", "").strip():
        raise Problem(("kafka", "bootstrap.servers"), "it is empty; name a broker, such as localhost:9092")
    servers = properties.pop("metadata.broker.list", "localhost:9092")  # librdkafka's other name for them
    return {"bootstrap.servers": servers} | properties


def _standby(redis: RedisSettings) -> Standby | None:
    if redis.standby is None:
        return None
    if redis.standby.url == redis.url:
        raise Problem(("redis", "standby", "url"), "it is the same as redis.url; a standby must be another Redis")
    return Standby(redis.standby.url, redis.standby.capacity_fraction)
