"""Reads committed records from chosen offsets. It is no member of the group, so no rebalance can interrupt it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from types import TracebackType
from typing import Self

from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka import Message as Message

from pool_stream.config.model import Config
from pool_stream.domain.partition import Partition
from pool_stream.kafka import clients
from pool_stream.kafka.clients import KafkaTrouble

_OUT_OF_RANGE = (KafkaError._AUTO_OFFSET_RESET, KafkaError.OFFSET_OUT_OF_RANGE, KafkaError._LOG_TRUNCATION)


@dataclass(slots=True)
class Fetched:
    messages: dict[Partition, list[Message]] = field(default_factory=dict)
    full: bool = False  # more is probably waiting
    lost: list[Partition] = field(default_factory=list)  # no longer read, as the broker lacks their position
    trouble: KafkaTrouble | None = None

    def raise_if_stuck(self) -> None:
        if self.lost or (self.trouble and not self.messages):
            raise self.trouble or KafkaTrouble(f"Kafka no longer has the offset wanted of {self.lost[0]}.")


class Reader:
    def __init__(self, config: Config, isolation: str = "read_committed") -> None:
        self._config = config
        self._consumer = clients.consumer(config, **{"enable.partition.eof": True, "isolation.level": isolation})
        self._partitions: dict[tuple[str | None, int | None], Partition] = {}
        self.positions: dict[Partition, int] = {}  # everything before these has been handed out

    def add(self, starts: Mapping[Partition, int]) -> None:
        if starts:
            self._consumer.incremental_assign(
                [TopicPartition(partition.topic, partition.number, at) for partition, at in starts.items()]
            )
            self._partitions |= {(partition.topic, partition.number): partition for partition in starts}
            self.positions |= starts

    def remove(self, partitions: Iterable[Partition]) -> None:
        partitions = [partition for partition in partitions if partition in self.positions]
        self._unassign(partitions)
        for partition in partitions:
            del self.positions[partition]

    def pause(self, partition: Partition, offset: int) -> None:
        """Takes back what was handed out from this offset on, and reads no more of the partition until `resume`."""
        self._unassign([partition])  # the client's own pause would outlast a removal, and needs a seek too
        self.positions[partition] = offset

    def resume(self, partition: Partition) -> None:
        self.add({partition: self.positions[partition]})

    def _unassign(self, partitions: Iterable[Partition]) -> None:
        if assigned := [one for one in partitions if (one.topic, one.number) in self._partitions]:
            self._consumer.incremental_unassign([TopicPartition(one.topic, one.number) for one in assigned])
            for partition in assigned:
                del self._partitions[partition.topic, partition.number]

    def read(self, most: int, wait_s: float) -> Fetched:
        try:
            polled = self._consumer.consume(most, wait_s)
        except KafkaException as error:
            return Fetched(trouble=clients.trouble(self._config, "be read", error))
        fetched = Fetched(full=len(polled) == most)
        by_partition: dict[tuple[str | None, int | None], list[Message]] = {key: [] for key in self._partitions}
        events = [message for message in polled if message.error() is not None]
        if len(by_partition) == 1 and not events:
            next(iter(by_partition.values())).extend(polled)
        else:
            for message in polled:
                if not events or message.error() is None:
                    by_partition[message.topic(), message.partition()].append(message)
        for key, messages in by_partition.items():
            if messages:
                fetched.messages[self._partitions[key]] = messages
                self.positions[self._partitions[key]] = (messages[-1].offset() or 0) + 1
        for event in events:
            self._handle(event, fetched)
        return fetched

    def _handle(self, event: Message, fetched: Fetched) -> None:
        error = event.error()
        partition = self._partitions.get((event.topic(), event.partition()))
        assert error is not None
        if error.code() == KafkaError._PARTITION_EOF:
            if partition:  # transaction markers use up offsets, so the last record does not tell where the end is
                self.positions[partition] = max(self.positions[partition], event.offset() or 0)
        elif partition and error.code() in _OUT_OF_RANGE:
            fetched.lost.append(partition)
        else:
            fetched.trouble = clients.trouble(self._config, f"serve {event.topic() or 'records'}", error)

    def close(self) -> None:
        self._consumer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()
