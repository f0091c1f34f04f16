"""The demo's servers, worker, traffic and reviewers, started and stopped together."""

import random
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from pool_stream.config.loader import load
from pool_stream.demo.reviewers import Team
from pool_stream.demo.servers import LocalKafka, LocalRedis
from pool_stream.demo.servers.cache import Progress
from pool_stream.demo.tally import Tally, count_topics
from pool_stream.demo.traffic import POOL_ID, TOPICS, Traffic
from pool_stream.demo.worker import LocalWorker
from pool_stream.domain.errors import PoolStreamError
from pool_stream.domain.partition import RECALLS
from pool_stream.kafka.positions import Position
from pool_stream.kafka.publisher import Publisher
from pool_stream.kafka.reader import Reader
from pool_stream.kafka.topics import Cluster
from pool_stream.learning.findings import Findings
from pool_stream.learning.reading import report
from pool_stream.store.stores import Stores

_SEED = 1
_STEP_S = 0.05
_DRAIN_S = 30


class Stage:
    def __init__(self, worker: LocalWorker, cleanup: ExitStack) -> None:
        self.worker = worker
        self.config = load(worker.config_path)
        config = self.config
        chance = random.Random(_SEED)
        self.stores = cleanup.enter_context(Stores(config))
        self.traffic = Traffic(chance)
        violating = self.traffic.violating
        self.teams = {
            "vendor_a": Team(30, violating, chance, takes_breaks=True),
            "vendor_b": Team(10, violating, chance),
        }
        self._cluster = Cluster(config)
        self._layout = self._cluster.layout()
        self._inputs = {topic: Publisher(config, topic) for topic in TOPICS.values()}
        self._outcomes = Publisher(config, config.topics.outcomes[0].topic)
        self._team_of = {
            partition: self.teams[queue_id]
            for queue_id, queue in config.pools[POOL_ID].queues.items()
            for partition in self._layout.topics[queue.topic].as_partitions("queue")
        }
        self._queues = cleanup.enter_context(Reader(config))
        self._queues.add(dict.fromkeys(self._team_of, 0))

    def step(self, at_s: float) -> None:
        """Plays the platform and the reviewers up to this time, and waits a moment for dispatches."""
        self.worker.check_running()
        for topic, key, value in self.traffic.until(at_s):
            self._inputs[topic].publish(key, value, 0)
        for team in self.teams.values():
            for key, value in team.until(at_s):
                self._outcomes.publish(key, value, 0)
        for partition, messages in self._queues.read(1000, _STEP_S).messages.items():
            self._team_of[partition].receive(message.value() or b"" for message in messages)

    def finish(self) -> tuple[Tally, Findings]:
        """Lets the worker read all that was sent, stops it, and counts."""
        for publisher in (*self._inputs.values(), self._outcomes):
            publisher.finish()
        ends = {partition: end for partition, end in self._cluster.ends(self._layout.of_role(RECALLS)).items() if end}
        deadline = time.monotonic() + _DRAIN_S
        while self._cluster.committed(ends) != ends:
            self.worker.check_running()
            if time.monotonic() > deadline:
                raise PoolStreamError(f"the worker did not read the last recalls within {_DRAIN_S} s; try again")
            time.sleep(_STEP_S)
        self.worker.stop()
        rules = self.config.pools[POOL_ID]
        tally = count_topics(self._cluster, self.stores.primary(rules), self.traffic.violating)
        return tally, report(self.config, rules, Position())


@contextmanager
def staged(progress: Progress) -> Iterator[Stage]:
    with ExitStack() as cleanup:
        redis = cleanup.enter_context(LocalRedis(progress=progress))
        kafka = cleanup.enter_context(LocalKafka(progress=progress))
        worker = cleanup.enter_context(LocalWorker(kafka.bootstrap, redis.url, progress))
        yield Stage(worker, cleanup)
