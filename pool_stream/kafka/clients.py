"""Kafka clients: our defaults, then the user's properties, then what the promises need."""

from collections.abc import Callable
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from pool_stream.config.model import Config
from pool_stream.config.secrets import redactor
from pool_stream.domain.errors import PoolStreamError, UsageError
from pool_stream.domain.formula.labels import read_number
from pool_stream.kafka import client_log, msk, timeouts

Client = TypeVar("Client")

_DEFAULTS = {
    "socket.nagle.disable": True,
    "socket.keepalive.enable": True,
    "reconnect.backoff.max.ms": 1000,
    "topic.metadata.refresh.interval.ms": 5000,  # notices added partitions
}
_CONSUMER_DEFAULTS = {
    "partition.assignment.strategy": "cooperative-sticky",
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 10,
    "fetch.error.backoff.ms": 100,
    "queued.max.messages.kbytes": 16_384,
    "queued.min.messages": 30_000,
}
_PRODUCER_DEFAULTS = {"partitioner": "murmur2_random", "compression.type": "lz4", "linger.ms": 5}
_FETCH_BYTES = 8 * 1024 * 1024
BATCH_BYTES = 1_000_000  # what a topic takes by default, whatever the client's message.max.bytes allows

_FORBIDDEN = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError.DELEGATION_TOKEN_AUTHORIZATION_FAILED,
)
_LOGIN_FAILED = (
    KafkaError._AUTHENTICATION,
    KafkaError._SSL,
    KafkaError.SASL_AUTHENTICATION_FAILED,
    KafkaError.UNSUPPORTED_SASL_MECHANISM,
    KafkaError.ILLEGAL_SASL_STATE,
)
_UNREACHABLE = (KafkaError._RESOLVE, KafkaError._ALL_BROKERS_DOWN, KafkaError._TIMED_OUT)
_MISSING = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC, KafkaError.UNKNOWN_TOPIC_ID)
_CHECK_ADDRESS = "Check that it runs, and kafka.bootstrap.servers"
_MENDS: dict[int, str] = {
    **dict.fromkeys(_FORBIDDEN, "Grant the permissions in docs/security.md"),
    **dict.fromkeys(_LOGIN_FAILED, "Check the security settings under `kafka`"),
    **dict.fromkeys(_UNREACHABLE, _CHECK_ADDRESS),
    **dict.fromkeys(_MISSING, "If the topic was deleted, create it again"),
    # A listener that expects another protocol just closes the connection.
    KafkaError._TRANSPORT: f"{_CHECK_ADDRESS} and security.protocol",
    KafkaError.INVALID_REPLICATION_FACTOR: "Set topics.replicas to what the cluster allows",
}


class KafkaTrouble(PoolStreamError):
    """Kafka did not answer, or refused. Trying again may help."""


class Forbidden(KafkaTrouble):
    """This Kafka user lacks a permission."""


def producer(config: Config, **properties: Any) -> Producer:
    needed = timeouts.for_client("producer", config.kafka) | {"enable.idempotence": True}
    return _client(Producer, config, _PRODUCER_DEFAULTS, needed | _batch_limit(config) | properties)


def transactional_producer(config: Config, transactional_id: str, **properties: Any) -> Producer:
    defaults = _PRODUCER_DEFAULTS | {"topic.metadata.propagation.max.ms": 2000}
    needed = timeouts.for_client("transactional producer", config.kafka) | {"transactional.id": transactional_id}
    return _client(Producer, config, defaults, needed | _batch_limit(config) | properties)


def consumer(config: Config, **properties: Any) -> Consumer:
    needed = timeouts.for_client("consumer", config.kafka) | {
        "group.id": config.name,
        "group.protocol": "classic",
        "isolation.level": "read_committed",
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "auto.offset.reset": "error",
    }
    # librdkafka refuses a fetch that is smaller than message.max.bytes.
    defaults = _CONSUMER_DEFAULTS | {"fetch.max.bytes": max(_FETCH_BYTES, _given_size(config, "message.max.bytes"))}
    return _client(Consumer, config, defaults, needed | properties)


def admin(config: Config, **properties: Any) -> AdminClient:
    return _client(AdminClient, config, {}, timeouts.for_client("admin", config.kafka) | properties)


def message_timeout(config: Config, timeout_ms: int) -> dict[str, int]:
    """A producer's property, unless the user has set it under either of its names."""
    is_given = {"message.timeout.ms", "delivery.timeout.ms"} & config.kafka.keys()
    return {} if is_given else {"message.timeout.ms": timeout_ms}


def trouble(config: Config, doing: str, cause: KafkaException | KafkaError | str) -> KafkaTrouble:
    """The advice goes by the error's code, since its text holds users' names. A text alone stands for a timeout."""
    error = cause.args[0] if isinstance(cause, KafkaException) else cause
    if not isinstance(error, KafkaError):
        error = KafkaError(KafkaError._TIMED_OUT, str(error))
    text = redactor(config)(error.str()).rstrip(".")
    mend = _MENDS.get(error.code(), "If it lasts, see the brokers' logs")
    kind = Forbidden if error.code() in _FORBIDDEN else KafkaTrouble
    servers = config.kafka.get("bootstrap.servers", "localhost:9092")
    return kind(f"Kafka at {servers} could not {doing}: {text}. {mend}.")


def _batch_limit(config: Config) -> dict[str, int]:
    return {"batch.size": BATCH_BYTES} if _given_size(config, "batch.size") > BATCH_BYTES else {}


def _given_size(config: Config, name: str) -> int:
    """0 if it is not set, or is no number, which the client then reports."""
    return int(read_number(config.kafka.get(name, "").strip()) or 0)


def _client(
    kind: Callable[[dict[str, Any]], Client], config: Config, defaults: dict[str, Any], needed: dict[str, Any]
) -> Client:
    properties = _DEFAULTS | client_log.properties(config) | {"client.id": config.name} | defaults
    properties |= config.kafka
    properties |= needed
    properties["allow.auto.create.topics"] = False  # a broker would give it one partition and its own retention
    try:
        return kind(msk.with_login(config, properties))
    except KafkaException as error:
        if error.args[0].code() in _LOGIN_FAILED:
            raise trouble(config, "take the login", error) from None
        text = redactor(config)(error.args[0].str())
        named = max((key for key in config.kafka if key in text), key=len, default="")
        raise UsageError(f"{config.locate('kafka', named)}: kafka: {text}. Mend or remove that property.") from None
