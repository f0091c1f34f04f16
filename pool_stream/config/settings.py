"""The keys of the configuration file, with their defaults and ranges."""

from typing import Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    model_validator,
)

from pool_stream.config import values
from pool_stream.config.kafka_properties import property_name, property_value
from pool_stream.config.redis_url import redis_url
from pool_stream.domain import limits
from pool_stream.domain.records.sources import Format, Tombstones
from pool_stream.domain.rules import HOUR_MS, MUST_REVIEW_CAPACITY, Accumulation, PacingRules
from pool_stream.domain.times import format_duration, format_time
from pool_stream.domain.wording import suggestion

_PACING = PacingRules()
_PAUSE = "to send nothing, set `paused: true`"

Flag = Annotated[bool, BeforeValidator(values.boolean)]
Text = Annotated[str, BeforeValidator(values.text)]
Formula = Annotated[str, BeforeValidator(values.formula)]
Query = Annotated[str, BeforeValidator(values.query)]
Topic = Annotated[str, BeforeValidator(values.topic)]
Id = Annotated[str, AfterValidator(values.identifier)]
Url = Annotated[str, BeforeValidator(redis_url)]
Count = Annotated[int, BeforeValidator(values.whole(0, limits.MAX_CAPACITY))]
Size = Annotated[int, BeforeValidator(values.whole(1, limits.MAX_CAPACITY))]
Replicas = Annotated[int, BeforeValidator(values.whole(1, 15))]
Rate = Annotated[float, BeforeValidator(values.positive(1_000_000, _PAUSE))]
Moment = Annotated[int, BeforeValidator(values.moment), PlainSerializer(format_time)]
Duration = Annotated[int, BeforeValidator(values.duration(0)), PlainSerializer(format_duration)]
Period = Annotated[int, BeforeValidator(values.duration(10)), PlainSerializer(format_duration)]
HalfLife = Annotated[int, BeforeValidator(values.duration(1000)), PlainSerializer(format_duration)]
MayBeEmpty = BeforeValidator(lambda value: {} if value is None else value)


class UnknownKey(ValueError):
    def __init__(self, name: str, known: list[str]) -> None:
        super().__init__(f"unknown key; {suggestion(name, known)}")
        self.name = name


class Section(BaseModel):
    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, data: Any) -> Any:
        if data is None:
            return {}  # a section with nothing under it
        if not isinstance(data, dict):
            return data  # pydantic refuses it
        for name in data:
            if name not in cls.model_fields and not name.startswith("x-"):  # x- keys hold anchors
                raise UnknownKey(name, list(cls.model_fields))
        return data


class QueueSettings(Section):
    topic: Topic | None = None
    weight: Rate = 1.0
    min_backlog: Count = 10
    max_backlog: Size = 1000
    paused: Flag = False
    cancel_topic: Topic | None = None


class PacingSettings(Section):
    policy: Annotated[
        Literal["adaptive", "uplift", "fixed"], BeforeValidator(values.choice("adaptive", "uplift", "fixed"))
    ] = _PACING.policy
    interval: Period = _PACING.interval_ms
    window: Period = _PACING.window_ms
    smoothing: Duration = _PACING.smoothing_ms
    uplift: Annotated[float, BeforeValidator(values.positive(100))] = _PACING.uplift
    target_wait: Duration = _PACING.target_wait_ms
    rate: Rate | None = None
    must_review_rate: Rate = float(_PACING.must_review_rate)
    review_timeout: Period = _PACING.review_timeout_ms


class FairnessSettings(Section):
    by: Text
    limit: Annotated[int, BeforeValidator(values.whole(1, limits.MAX_FAIRNESS_LIMIT))]
    window: Period = HOUR_MS


class ReviewAgainSettings(Section):
    score_factor: Annotated[float, BeforeValidator(values.positive(1_000_000))]
    times: Annotated[int, BeforeValidator(values.whole(1, limits.MAX_FURTHER_DISPATCHES))] = 1


class AuditSettings(Section):
    share: Annotated[float, BeforeValidator(values.positive(limits.MAX_AUDIT_SHARE, "for no audit, remove `audit`"))]


class PoolSettings(Section):
    labels: Annotated[dict[str, Annotated[Any, PlainValidator(values.label_default)]], MayBeEmpty] = {}
    score: Formula
    must_review: Formula | None = None
    on_reentry: Annotated[
        Literal["merge", "replace", "max"], BeforeValidator(values.choice("merge", "replace", "max"))
    ] = "merge"
    accumulate: Annotated[
        dict[str, Annotated[Accumulation, BeforeValidator(values.choice(*get_args(Accumulation)))]], MayBeEmpty
    ] = {}
    remember: Count | None = None
    fairness: FairnessSettings | None = None
    capacity: Size = 100_000
    must_review_capacity: Size = MUST_REVIEW_CAPACITY
    max_age: Period = 24 * HOUR_MS
    dedup_ttl: Duration = 24 * HOUR_MS
    ignore_before: Moment | None = None
    paused: Flag = False
    segment_size: Annotated[int, BeforeValidator(values.whole(limits.MIN_SEGMENT_SIZE, limits.MAX_CAPACITY))] = 100_000
    shards: Annotated[int, BeforeValidator(values.whole(1, limits.MAX_SHARDS))] = 1
    pacing: PacingSettings = PacingSettings()
    on_full_queue: Annotated[Literal["spill", "hold"], BeforeValidator(values.choice("spill", "hold"))] = "spill"
    violating_verdicts: Annotated[tuple[str, ...], BeforeValidator(values.verdicts)] = ()
    retry_timeouts: Annotated[int, BeforeValidator(values.whole(0, limits.MAX_FURTHER_DISPATCHES))] = 0
    review_again: ReviewAgainSettings | None = None
    half_life: HalfLife | None = None
    audit: AuditSettings | None = None
    queues: Annotated[dict[Id, QueueSettings], Field(min_length=1), MayBeEmpty]


class SourceSettings(Section):
    topic: Topic
    constants: Annotated[dict[str, Any], MayBeEmpty] = {}
    fields: Annotated[dict[str, Text], MayBeEmpty] = {}
    queries: Annotated[dict[str, Query], MayBeEmpty] = {}
    when: Query | None = None
    pools: Annotated[tuple[str, ...] | Literal["all"] | None, PlainValidator(values.pool_ids)] = None
    format: Annotated[Format, BeforeValidator(values.choice(*get_args(Format)))] = "json"
    tombstones: Annotated[Tombstones, BeforeValidator(values.choice(*get_args(Tombstones)))] = "refuse"
    timezone: Annotated[str, BeforeValidator(values.zone)] | None = None
    statuses: Annotated[
        dict[str, Annotated[str, BeforeValidator(values.choice("reviewed", "closed"))]], MayBeEmpty
    ] = {}


def _sources(value: Any) -> list[Any]:
    """One topic needs no list, and a topic with no mapping needs only its name."""
    if value is None:
        return []
    entries = value if isinstance(value, list) else [value]
    return [{"topic": entry} if isinstance(entry, str) else entry for entry in entries]


Sources = Annotated[list[SourceSettings], BeforeValidator(_sources)]


class TopicSettings(Section):
    recalls: Annotated[Sources, Field(min_length=1)] = [SourceSettings(topic="recalls")]
    outcomes: Sources = [SourceSettings(topic="review-outcomes")]
    journal: Topic | None = None
    drops: Topic | None = None
    dead_letters: Topic | None = None
    checkpoints: Topic | None = None
    create: Flag = True
    replicas: Replicas | None = None
    min_insync_replicas: Replicas | None = None


class StandbySettings(Section):
    url: Url
    capacity_fraction: Annotated[float, BeforeValidator(values.positive(1))] = 0.1


class RedisSettings(Section):
    url: Url = "redis://localhost:6379/0"
    standby: StandbySettings | None = None


class Settings(Section):
    name: Annotated[str, BeforeValidator(values.deployment_name)] = "pool-stream"
    kafka: Annotated[
        dict[Annotated[str, AfterValidator(property_name)], Annotated[str | None, PlainValidator(property_value)]],
        MayBeEmpty,
    ] = {}
    schema_registry: Annotated[dict[str, Annotated[str | None, PlainValidator(property_value)]], MayBeEmpty] = {}
    redis: RedisSettings = RedisSettings()
    topics: TopicSettings = TopicSettings()
    http: Annotated[tuple[str, int] | None, PlainValidator(values.address)] = ("127.0.0.1", 9464)
    pools: Annotated[dict[Id, PoolSettings], Field(min_length=1), MayBeEmpty]
