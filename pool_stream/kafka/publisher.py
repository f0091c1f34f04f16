"""Publishes records in order, in bounded memory, and knows how far Kafka has confirmed them."""

from functools import partial
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException, Message

from pool_stream.config.model import Config
from pool_stream.kafka import clients
from pool_stream.kafka.fatal import fatal_errors_unwrapped

PARTITION = 0  # order holds only within a partition, and it should hold from one file to the next too
_TIMEOUT_MS = 30_000


class Reach(NamedTuple):
    """How many records there are up to a place in their source."""

    records: int = 0
    line: int = 0


class Publisher:
    """Records up to `confirmed` are in the topic. Those from there up to `handed` may be. No others are."""

    def __init__(self, config: Config, topic: str) -> None:
        self.handed = Reach()
        self.confirmed = Reach()
        self._config = config
        self._topic = topic
        self._error: KafkaError | None = None
        properties = {
            "enable.gapless.guarantee": True,  # after one failure nothing more is written
            "queue.buffering.max.messages": 20_000,
            "queue.buffering.max.kbytes": 16_384,
            **clients.message_timeout(config, _TIMEOUT_MS),
        }
        self._producer = clients.producer(config, **properties)

    def publish(self, key: bytes | None, value: bytes, line: int) -> None:
        before = self.handed
        self.handed = Reach(self.handed.records + 1, line)
        report = partial(self._delivered, self.handed)
        try:
            with fatal_errors_unwrapped():
                self._producer.poll(0)
                while self._error is None:
                    try:
                        self._producer.produce(self._topic, value, key, PARTITION, on_delivery=report)
                        return
                    except BufferError:
                        self._producer.poll(0.1)
        except KafkaException as error:
            self._fail(error.args[0])
        self.handed = before
        self.finish()

    def finish(self) -> None:
        """Waits for every record's fate, which the message timeout bounds. Raises KafkaTrouble if one failed."""
        while self._waiting():
            pass
        if self._error is not None:
            raise clients.trouble(self._config, f"write to {self._topic}", self._error)

    def _waiting(self) -> bool:
        try:
            with fatal_errors_unwrapped():
                if self._error is not None:
                    self._producer.purge()
                return self._producer.flush(0.2) > 0
        except KafkaException as error:  # a fatal error is raised once; the reports follow it
            self._fail(error.args[0])
            return False

    def _delivered(self, reach: Reach, error: KafkaError | None, _message: Message) -> None:
        if error is not None:
            self._fail(error)
        elif self._error is None:
            self.confirmed = reach

    def _fail(self, error: KafkaError) -> None:
        """Keeps the first error, unless that says only that there was a fatal one. Which one, the next tells."""
        if self._error is None or self._error.code() == KafkaError._FATAL:
            self._error = error
