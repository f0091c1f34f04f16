"""New recalls for every pool on every recall partition, and the time until one of each has been dispatched."""

import time
import uuid
from contextlib import closing
from functools import partial

import orjson
from confluent_kafka import Consumer, Producer, TopicPartition

from pool_stream.domain.partition import RECALLS
from tests.chaos.stage import PATIENCE_S
from tests.chaos.traffic import Sent
from tests.support.deployment import now_ms

_SEND_EVERY_S = 1.0
# The probe's own clients leave a silent broker at once, so that the time is the workers' and Kafka's.
_IMPATIENT = {
    "log_level": 0,
    "socket.timeout.ms": 2000,
    "socket.connection.setup.timeout.ms": 2000,
    "topic.metadata.refresh.interval.ms": 1000,
    "reconnect.backoff.max.ms": 500,
}


class Probe:
    """Make it while all brokers answer. Its recalls are must-review, so that no other item is ahead of them."""

    def __init__(self, stage):
        self._stage = stage
        cluster = stage.deployment.cluster
        layout, pools = cluster.layout(), stage.deployment.config.pools
        queues = [layout.topics[queue.topic] for rules in pools.values() for queue in rules.queues.values()]
        self._queue_ends = cluster.ends(partition for topic in queues for partition in topic.as_partitions("queue"))
        self._routes = {(pool_id, partition) for pool_id in pools for partition in layout.of_role(RECALLS)}
        self._route_of = {}  # by item id
        self._settings = _IMPATIENT | {"bootstrap.servers": stage.kafka.direct_bootstrap}
        self._producer = Producer(self._settings | {"enable.idempotence": True, "message.timeout.ms": 0})
        # A producer's first record waits for its id, which a frozen controller can withhold for 30 s.
        self._send(*min(self._routes))
        self.finish()
        self._route_of.clear()

    def expect_dispatch_by(self, deadline):
        waiting = set(self._routes)
        send_at = 0
        with closing(Consumer(self._settings | {"group.id": "probe", "enable.auto.commit": False})) as consumer:
            consumer.assign(
                [TopicPartition(partition.topic, partition.number, end) for partition, end in self._queue_ends.items()]
            )
            while waiting:
                self._stage.crew.check()
                assert time.monotonic() < deadline, self._complaint(waiting)
                if time.monotonic() >= send_at:
                    send_at = time.monotonic() + _SEND_EVERY_S
                    for route in waiting:
                        self._send(*route)
                self._producer.poll(0)
                for message in consumer.consume(5000, 0.1):
                    if not message.error():
                        waiting.discard(self._route_of.get(orjson.loads(message.value())["item_id"]))

    def finish(self):
        """Every recall must be in the ledger before the audit."""
        assert self._producer.flush(PATIENCE_S) == 0, "the probe could not send its recalls"

    def _complaint(self, waiting):
        """With enough to tell a pool that stands still from a probe that can't write or read."""
        deployment, traffic = self._stage.deployment, self._stage.traffic
        lines = ["with a broker away, no new recall was dispatched in time"]
        lines.append(f"The probe has {len(self._producer)} recalls that Kafka has not confirmed.")
        for pool_id in sorted({pool_id for pool_id, _ in waiting}):
            partitions = sorted(str(partition) for of_pool, partition in waiting if of_pool == pool_id)
            survey = deployment.survey(pool_id)
            lines.append(
                f"Pool {pool_id}, from {', '.join(partitions)}: it holds {survey.must_review} must-review items, "
                f"and reviewers last got a dispatch of {now_ms() - traffic.dispatched_at[pool_id]:,} ms ago. "
                f"Its owner says {deployment.report(pool_id)}"
            )
        return "\n".join(lines)

    def _send(self, pool_id, partition):
        item_id = f"probe-{uuid.uuid4().hex}"
        sent = Sent("urgent", pool_id, item_id, now_ms())
        record = {
            "pool_id": pool_id,
            "item_id": item_id,
            "recalled_at": sent.at,
            "labels": {"urgent": True},
            "payload": [pool_id, item_id],
        }
        self._route_of[item_id] = pool_id, partition
        note = partial(self._stage.traffic.note_delivery, sent)
        self._producer.produce(partition.topic, orjson.dumps(record), partition=partition.number, on_delivery=note)
