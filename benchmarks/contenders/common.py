"""What every contender is told, how it reads Kafka, and how it reports its progress."""

import gc
import sys
from dataclasses import dataclass, field

import orjson
from confluent_kafka import Consumer

# librdkafka's default pause of 1 s after its queue has filled would cost a quick consumer most of its speed.
FETCH = {
    "isolation.level": "read_committed",
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 10,
    "queued.min.messages": 100_000,
    "socket.nagle.disable": True,
}
WAIT_S = 0.02


@dataclass
class Task:
    name: str
    bootstrap: str
    redis_url: str
    topic: str
    pools: list[str]
    capacity: int
    shape: str
    batch: int
    count: int
    handled: int = field(default=0, init=False)

    @classmethod
    def given(cls):
        gc.freeze()
        gc.set_threshold(200_000, 10, 10)  # as the worker does
        return cls(**orjson.loads(sys.argv[1]))

    def report(self, handled):
        """The harness starts the clock after "ready", and stops it at "done"."""
        if not self.handled:
            print("ready", flush=True)
        self.handled += handled
        if self.handled >= self.count:
            print(f"done {self.handled}", flush=True)

    def batches(self):
        """Lists of raw recalls, without end. One counts as handled when the next is asked for."""
        settings = {"bootstrap.servers": self.bootstrap, "group.id": self.name, "auto.offset.reset": "earliest"}
        consumer = Consumer(FETCH | settings)
        consumer.subscribe([self.topic])
        while True:
            if values := [message.value() for message in consumer.consume(self.batch, WAIT_S) if not message.error()]:
                yield values
                self.report(len(values))
