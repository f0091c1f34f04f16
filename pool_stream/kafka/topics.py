"""Questions to the cluster about topics and offsets. Each has a deadline; the worker's loop asks none."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient

from pool_stream.config.model import Config
from pool_stream.domain.errors import PoolStreamError
from pool_stream.domain.partition import Partition
from pool_stream.kafka import clients, creation
from pool_stream.kafka.lending import Client, Lender
from pool_stream.kafka.partitions import Layout, Topic
from pool_stream.kafka.topic_names import all_topic_names, needed_topic_names, read_topic_names

Key = TypeVar("Key")

TIMEOUT_S = 5.0
_APPEAR_S = 15.0


class MissingTopics(PoolStreamError):
    pass


class Cluster:
    """Safe to share between threads."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self._admins = Lender(partial(clients.admin, config))
        self._lookups = Lender(partial(clients.consumer, config))
        self._uncommitted_lookups = Lender(partial(clients.consumer, config, **{"isolation.level": "read_uncommitted"}))
        with self._admins.lend():
            pass  # a property that librdkafka refuses is told at once

    def describe(self, names: Iterable[str]) -> dict[str, Topic]:
        """The topics that exist and that we may see."""
        topics = {}
        with self._asking("describe the topics", self._admins) as admin:
            futures = admin.describe_topics(TopicCollection(list(names)), request_timeout=TIMEOUT_S)
            for name, future in futures.items():
                if found := _result(future, KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.TOPIC_AUTHORIZATION_FAILED):
                    topics[name] = Topic(
                        name, f"{found.topic_id.get_least_significant_bits() & 2**48 - 1:x}", len(found.partitions)
                    )
        return topics

    def layout(self) -> Layout:
        return self._layout(self.describe(all_topic_names(self.config)))

    def ensure_topics(self, names: Iterable[str] | None = None) -> dict[str, Topic]:
        """Creates those that are missing (by default, of all the deployment's), or raises MissingTopics.

        Only the checkpoint topic may stay missing.
        """
        needed = list(needed_topic_names(self.config) if names is None else names)
        optional = [self.config.topics.checkpoints] if names is None else []
        topics = self.describe([*needed, *optional])
        missing = [name for name in needed if name not in topics]
        if missing and not self.config.topics.create:
            raise self._missing(missing)
        if missing:
            creation.create_topics(self, missing)
        if self.config.topics.create and optional and optional[0] not in topics:
            missing += creation.create_checkpoint_topic(self)
        deadline = time.monotonic() + _APPEAR_S
        while not topics.keys() >= set(missing):  # the metadata lags behind the creation
            if time.monotonic() > deadline:
                raise clients.trouble(self.config, "show the new topics", "they did not appear in time")
            time.sleep(0.05)
            topics |= self.describe(missing)
        return topics

    def ask_each(
        self, doing: str, request: Callable[[AdminClient, float], Mapping[Key, "Future[Any]"]]
    ) -> dict[Key, Any]:
        """Makes an admin request, which is given its timeout. Each key gets its answer, or the broker's KafkaError."""
        answers: dict[Key, Any] = {}
        with self._asking(doing, self._admins) as admin:
            for key, future in request(admin, 4 * TIMEOUT_S).items():
                try:
                    answers[key] = _result(future)
                except KafkaException as error:
                    if error.args[0].code() < KafkaError.UNKNOWN:  # the client's own errors: no broker has answered
                        raise
                    answers[key] = error.args[0]
        return answers

    def earliest(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OFFSET_BEGINNING, self._lookups)

    def ends(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """The last stable offsets: an open transaction holds them back."""
        return self._offsets(partitions, OFFSET_END, self._lookups)

    def written(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """The high watermarks. A reader gets there once the transactions that are open now have ended."""
        return self._offsets(partitions, OFFSET_END, self._uncommitted_lookups)

    def at_time(self, partitions: Iterable[Partition], time_ms: int) -> dict[Partition, int]:
        ends = self.ends(partitions)  # first, so that a record that arrives meanwhile is not passed over
        found = self._offsets(ends, max(0, time_ms), self._lookups)
        return {partition: offset if offset >= 0 else ends[partition] for partition, offset in found.items()}

    def committed(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """The group's offsets, where it has any. It fails while an open transaction is about to move one."""
        return {partition: at for partition, at in self._offsets(partitions, None, self._lookups).items() if at >= 0}

    def last_committed(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """Like `committed`, but it does not wait for open transactions, so the offsets may be about to move."""
        return {
            partition: at
            for partition, at in self._offsets(partitions, None, self._uncommitted_lookups).items()
            if at >= 0
        }

    def _offsets(
        self, partitions: Iterable[Partition], time_ms: int | None, lookups: Lender[Consumer]
    ) -> dict[Partition, int]:
        """At a time, or without one the group's."""
        by_partition = {(partition.topic, partition.number): partition for partition in partitions}
        if not by_partition:
            return {}
        with self._asking("look up offsets", lookups) as client:
            ask = client.committed if time_ms is None else client.offsets_for_times
            found = _patiently(ask, [TopicPartition(*key, time_ms or 0) for key in by_partition])
        return {by_partition[one.topic, one.partition]: one.offset for one in found}

    def _layout(self, topics: dict[str, Topic]) -> Layout:
        if missing := [name for name in read_topic_names(self.config) if name not in topics]:
            raise self._missing(missing)
        return Layout(self.config.topics, topics)

    def _missing(self, names: list[str]) -> MissingTopics:
        mend = (
            "`pool-stream run` creates them"
            if self.config.topics.create
            else "Create them, or set topics.create to true"
        )
        return MissingTopics(
            f"These topics don't exist, or this Kafka user may not see them: {', '.join(names)}. {mend}."
        )

    @contextmanager
    def _asking(self, doing: str, lender: Lender[Client]) -> Iterator[Client]:
        try:
            with lender.lend() as client:
                yield client
        except KafkaException as error:
            raise clients.trouble(self.config, doing, error) from None


def _patiently(ask: Callable[..., list[TopicPartition]], partitions: list[TopicPartition]) -> list[TopicPartition]:
    """A partition that is new, or whose broker has just started, is denied for a moment."""
    deadline = time.monotonic() + TIMEOUT_S
    while True:
        try:
            found = ask(partitions, timeout=TIMEOUT_S)
            if error := next((partition.error for partition in found if partition.error), None):
                raise KafkaException(error)
            return found
        except KafkaException:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def _result(future: "Future[Any]", *tolerated: int) -> Any:
    try:
        return future.result(5 * TIMEOUT_S)
    except TimeoutError:
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT)) from None
    except KafkaException as error:
        if error.args[0].code() in tolerated:
            return None
        raise
