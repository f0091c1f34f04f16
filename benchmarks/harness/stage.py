"""One run's recall topic, keys and processes, all removed at its end."""

import itertools
import secrets
import tempfile
import time
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from confluent_kafka import IsolationLevel, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import NewTopic, OffsetSpec

from benchmarks.harness.checks import require, wait_for
from benchmarks.harness.processes import Measured, in_background

TIMEOUT_S = 60
_TICK_S = 0.01
_PRODUCER = {
    "compression.type": "lz4",
    "enable.idempotence": True,
    "linger.ms": 5,
    "log_level": 0,
    "queue.buffering.max.messages": 200_000,
    "retry.backoff.ms": 20,
    "socket.nagle.disable": True,
}


class Stage:
    def __init__(self, servers):
        self.servers, self.name = servers, f"bench-{secrets.token_hex(3)}"
        self.recalls = f"{self.name}.recalls"
        self.processes = []
        self._cleanup = ExitStack()

    def __enter__(self):
        self.folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="pool-stream-bench-")))
        self._cleanup.callback(self._delete_topics)
        self._cleanup.callback(self.clear)
        self.servers.admin.create_topics([NewTopic(self.recalls, 1)])[self.recalls].result(TIMEOUT_S)
        wait_for(self._has_leader, "the recall topic", poll_s=_TICK_S)
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def spawn(self, title, command):
        self.processes.append(process := Measured(command, self.folder / f"{title}.log"))
        return process

    def kill(self, process):
        self.processes.remove(process)
        process.kill()

    def wait_for(self, condition, what, timeout_s=300, poll_s=0.05):
        """Meanwhile it watches the processes."""

        def watched():
            for process in self.processes:
                process.watch()
            return condition()

        return wait_for(watched, what, timeout_s, poll_s)

    def run_for(self, seconds, until=lambda: False):
        end = time.monotonic() + seconds
        self.wait_for(lambda: time.monotonic() >= end or until(), "time to pass", 2 * seconds + 1, poll_s=0.2)

    def send(self, values, topic=None):
        _produce(self.producer, topic or self.recalls, values)
        require(self.producer.flush(TIMEOUT_S) == 0, "Kafka did not take the records")

    def hold(self, values):
        """Sends recalls in a transaction that stays open, so that they all appear at `release`."""
        self._holder.begin_transaction()
        _produce(self._holder, self.recalls, values)
        require(self._holder.flush(TIMEOUT_S) == 0, "Kafka did not take the records")

    def release(self):
        self._holder.commit_transaction(TIMEOUT_S)

    def traffic(self, values, rate):
        """A `with` block during which recalls arrive at `rate` a second."""
        producer, values = self.producer, iter(values)

        def work(stop):
            started, sent = time.monotonic(), 0
            while not stop.wait(_TICK_S):
                due = int((time.monotonic() - started) * rate) - sent
                _produce(producer, self.recalls, itertools.islice(values, due))
                sent += due
            producer.flush(TIMEOUT_S)

        return in_background(work)

    def end_of(self, topic, isolation=IsolationLevel.READ_UNCOMMITTED):
        asked = {TopicPartition(topic, 0): OffsetSpec.latest()}
        (answer,) = self.servers.admin.list_offsets(asked, isolation_level=isolation).values()
        return answer.result(TIMEOUT_S).offset

    def keys(self, node):
        return node.scan_iter(f"{self.name}:*", count=1000)

    def clear(self):
        """Ends the processes and deletes the keys. Gives the bytes that the keys took."""
        for process in list(self.processes):
            self.kill(process)
        keys = {node: list(self.keys(node)) for node in self.servers.nodes}
        before = self._data_bytes()
        for node, of_node in keys.items():
            deletions = node.pipeline(transaction=False)
            for key in of_node:
                deletions.delete(key)
            deletions.execute()
        self._wait_until_freed()
        return before - self._data_bytes()

    @cached_property
    def producer(self):
        return Producer(_PRODUCER | {"bootstrap.servers": self.servers.bootstrap})

    @cached_property
    def _holder(self):
        settings = {"transactional.id": f"{self.name}.load", "transaction.timeout.ms": 600_000, "linger.ms": 50}
        holder = Producer(_PRODUCER | settings | {"bootstrap.servers": self.servers.bootstrap})
        holder.list_topics(self.recalls, TIMEOUT_S)  # or it may take a second to learn of the topic
        holder.init_transactions(TIMEOUT_S)
        return holder

    def _wait_until_freed(self):
        """Valkey deletes in the background."""
        for node in self.servers.nodes:
            wait_for(lambda node=node: not node.info("memory")["lazyfree_pending_objects"], "Redis to free the keys")

    def _data_bytes(self):
        infos = [node.info("memory") for node in self.servers.nodes]
        return sum(info["used_memory"] - info["mem_clients_normal"] for info in infos)

    def _has_leader(self):
        # Asked for by name first: the client would remember an early "no such topic" for minutes.
        partitions = self.servers.admin.list_topics(self.recalls, TIMEOUT_S).topics[self.recalls].partitions
        try:
            return bool(partitions) and self.end_of(self.recalls) == 0
        except KafkaException:
            return False

    def _delete_topics(self):
        admin = self.servers.admin
        topics = [topic for topic in admin.list_topics(timeout=TIMEOUT_S).topics if topic.startswith(f"{self.name}.")]
        for deletion in admin.delete_topics(topics).values():
            deletion.result(TIMEOUT_S)


def _produce(producer, topic, values):
    produce = producer.produce
    for value in values:
        try:
            produce(topic, value, partition=0)
        except BufferError:
            producer.flush(TIMEOUT_S)
            produce(topic, value, partition=0)
    producer.poll(0)
