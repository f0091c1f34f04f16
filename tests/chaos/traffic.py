"""The world around the workers: classifiers that keep a ledger of what they sent, and reviewers."""

import heapq
import random
import threading
import time
from collections import Counter, defaultdict, deque
from itertools import count
from typing import NamedTuple

import orjson
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from pool_stream.background import in_background
from pool_stream.kafka import journal
from pool_stream.kafka.creation import JOURNAL_PARTITIONS
from tests.chaos.rules import REVIEW_TIMEOUT_S
from tests.support.deployment import now_ms

_TICK_S = 0.05
_BAD_RECORDS = (
    b'{"pool_id": "video", "item_id": ',
    b'{"pool_id": "video"}',
    b'{"pool_id": "text", "item_id": 1.5}',
    b'{"pool_id": "nowhere", "item_id": "1"}',
)


class Sent(NamedTuple):
    kind: str  # recall | urgent | withdrawal | update | unscorable | bad | outcome | withdrawn_later | far_ahead
    pool_id: str = ""
    item_id: str = ""
    at: int = 0
    dispatch_id: str = ""
    verdict: str = ""  # of a review


class Planned(NamedTuple):
    """A record that a fault wants on the recall topic. Its Kafka timestamp is its own time."""

    record: dict
    sent: Sent
    partition: int


class Traffic:
    """`ledger` has what the broker acknowledged, by topic, partition and offset."""

    def __init__(self, deployment, bootstrap, seed, rate):
        self._deployment, self._rate, self._random = deployment, rate, random.Random(seed)
        client = {"bootstrap.servers": bootstrap, "log_level": 0, "reconnect.backoff.max.ms": 500}
        patient = {"enable.idempotence": True, "message.timeout.ms": 0, "queue.buffering.max.messages": 0}
        self._producer = Producer(client | patient | {"linger.ms": 20, "topic.metadata.refresh.interval.ms": 3000})
        self._consumer = Consumer(client | {"group.id": "reviewers", "enable.auto.commit": False})
        self._recent = {pool_id: deque(maxlen=8000) for pool_id in deployment.config.pools}
        self._numbers = count()
        self._in_review = []
        self.planned = deque()
        self._unacknowledged = Counter()  # by topic
        self._was_recalling = True
        self.ledger, self.undelivered, self.unplaced = {}, [], []
        self.is_recalling = self.is_reviewing = self._was_sending = True
        self.dispatches, self.commits = Counter(), 0
        self.dispatched_at = {}  # by pool: the Kafka timestamp of its latest dispatch
        self.checkpoints = {pool_id: [] for pool_id in deployment.config.pools}  # the ids that every shard has sealed
        self.sealed_shards = defaultdict(set)  # by checkpoint's id
        self._owners, self._last_rounds = {}, {}
        self._stop = threading.Event()

    def __enter__(self):
        # Kafka 4 refuses a timestamp that is over an hour ahead. Earlier brokers take it.
        self._deployment.alter_topic(self._deployment.recalls, "message.timestamp.after.max.ms", 2**63 - 1)
        config = self._deployment.config
        partitions = [(queue.topic, 0) for rules in config.pools.values() for queue in rules.queues.values()]
        partitions += [(config.topics.journal, partition) for partition in range(JOURNAL_PARTITIONS)]
        self._consumer.assign([TopicPartition(*partition, OFFSET_BEGINNING) for partition in partitions])
        self._layout = self._deployment.cluster.layout()
        self._running = in_background(self._run)
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._running.result(30)
        self._consumer.close()

    def check(self):
        if self._running.done():
            self._running.result()
        assert not self.undelivered, f"the driver could not send: {self.undelivered[:3]}"

    @property
    def is_flushed(self):
        return not (self.is_recalling or self.is_reviewing or self._was_sending or len(self._producer))

    @property
    def recalls_are_flushed(self):
        is_sending = self.is_recalling or self._was_recalling or self.planned
        return not is_sending and not self._unacknowledged[self._deployment.recalls]

    def note_delivery(self, sent, error, message):
        if error:
            self.undelivered.append(error)
        elif message.offset() is None or message.offset() < 0:  # a retry that turned out to have been written
            self.unplaced.append((message, sent))
        else:
            self.ledger[message.topic(), message.partition(), message.offset()] = sent

    def owner(self, pool_id):
        """The id of the worker that last took the pool over."""
        return self._owners.get(self._layout.journal_partition(pool_id).number)

    def _run(self):
        started, recalled = time.monotonic(), 0
        while not self._stop.wait(_TICK_S):
            self._was_sending = self.is_recalling or self.is_reviewing
            self._was_recalling = self.is_recalling
            due = int((time.monotonic() - started) * self._rate)
            for _ in range(due - recalled if self._was_recalling else 0):
                self._send(self._deployment.recalls, *self._invent())
            recalled = due
            self._send_planned()
            self._watch()
            while self.is_reviewing and self._in_review and self._in_review[0][0] <= time.monotonic():
                self._review(heapq.heappop(self._in_review)[2])
            self._producer.poll(0)

    def _invent(self):
        chance, pool_id = self._random.random(), self._random.choice(list(self._recent))
        recent, at = self._recent[pool_id], now_ms()
        if chance < 0.002:
            return self._random.choice(_BAD_RECORDS), Sent("bad")
        is_known = recent and chance > 0.7
        item_id = recent[-1 - int(len(recent) * self._random.random() ** 2)] if is_known else f"é{next(self._numbers)}"
        if self._random.random() < 0.1:  # it was held up on its way
            at -= self._random.randrange(5000)
        record = {"pool_id": pool_id, "item_id": item_id, "recalled_at": at}
        if is_known and chance > 0.98:
            return record | {"action": "withdraw"}, Sent("withdrawal", pool_id, item_id, at)
        if chance > 0.88 or 0.66 < chance < 0.69:  # of a recent item, which may be gone, or of none
            labels = {"risk": self._random.randrange(400), "reporters": self._random.randrange(5)}
            return record | {"action": "update", "labels": labels}, Sent("update", pool_id, item_id, at)
        if 0.65 < chance < 0.66:
            return record | {"action": "delete"}, Sent("withdrawal", pool_id, item_id, at)
        kind = "unscorable" if chance < 0.004 else "urgent" if chance < 0.012 else "recall"
        if kind == "recall":
            recent.append(item_id)
        labels = {"risk": self._random.randrange(200), "reach": int(kind != "unscorable"), "urgent": kind == "urgent"}
        author = self._random.choice(["spammer", self._random.randrange(10**4)])
        labels |= {"author": author, "reporters": self._random.randrange(5), "reports": 1}
        return record | {"labels": labels, "payload": [pool_id, item_id]}, Sent(kind, pool_id, item_id, at)

    def _review(self, dispatch):
        chance, outcomes = self._random.random(), self._deployment.outcomes
        record = {key: dispatch[key] for key in ("pool_id", "item_id", "dispatch_id")}
        verdict = record["verdict"] = self._random.choice(["keep", "keep", "remove"])
        sent = Sent("outcome", record["pool_id"], record["item_id"], now_ms(), record["dispatch_id"], verdict)
        if chance < 0.01:  # never answered, so it times out
            return self._send(outcomes, self._random.choice(_BAD_RECORDS), Sent("bad"))
        if chance < 0.05:
            self._send(outcomes, record, sent)  # and again below
        elif chance < 0.1:
            record["status"] = "closed"
            sent = sent._replace(verdict="")
        elif chance < 0.3 and record["pool_id"] == "text":
            record["dispatch_id"] = None
        return self._send(outcomes, record, sent)

    def _send_planned(self):
        while self.planned:
            record, sent, partition = self.planned[0]
            self._send(self._deployment.recalls, record, sent, partition=partition, timestamp=sent.at)
            self.planned.popleft()  # only now, so that it never looks flushed

    def _send(self, topic, record, sent, **placing):
        def note(error, message):
            self.note_delivery(sent, error, message)
            self._unacknowledged[topic] -= 1

        value = orjson.dumps(record) if isinstance(record, dict) else record
        self._unacknowledged[topic] += 1
        self._producer.produce(topic, value, self._random.randbytes(2), on_delivery=note, **placing)

    def _watch(self):
        for message in self._consumer.consume(5000, 0):
            if message.error():
                continue
            if message.topic() == self._layout.journal.name:
                self._note_journal(message.partition(), journal.decode(message.value(), JOURNAL_PARTITIONS))
                continue
            dispatch = orjson.loads(message.value())
            self.dispatches[dispatch["pool_id"]] += 1
            self.dispatched_at[dispatch["pool_id"]] = message.timestamp()[1]
            done_at = time.monotonic() + self._random.uniform(0.3, 2.5)
            if self._random.random() < 0.005:  # so that its outcome races with its timeout and its retry
                done_at += REVIEW_TIMEOUT_S + self._random.uniform(-2, 6)
            heapq.heappush(self._in_review, (done_at, next(self._numbers), dispatch))

    def _note_journal(self, partition, record):
        if isinstance(record, journal.Takeover):
            self._owners[partition] = record.worker
        elif isinstance(record, journal.Round) and self._last_rounds.get(partition) != record.at:
            self._last_rounds[partition] = record.at
            self.commits += 1
        elif isinstance(record, journal.RestorePoint):
            for seal in record.seals:
                shards = self.sealed_shards[seal.id]
                if record.shard not in shards and len(shards) + 1 == record.shards:
                    self.checkpoints[record.pool_id].append(seal.id)
                shards.add(record.shard)
