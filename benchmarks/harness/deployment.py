"""The real `pool-stream run`, with default settings apart from its addresses and the pools given."""

import itertools
import subprocess
import sys
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime

import orjson
from confluent_kafka import OFFSET_BEGINNING, Consumer, ConsumerGroupTopicPartitions, Producer, TopicPartition
from ruamel.yaml import YAML

from benchmarks.harness.checks import require
from benchmarks.harness.processes import in_background
from benchmarks.harness.stage import TIMEOUT_S, Stage
from benchmarks.workloads import RULES
from pool_stream.config.loader import load
from pool_stream.kafka.topic_names import needed_topic_names
from pool_stream.kafka.topics import Cluster
from pool_stream.store import queries
from pool_stream.store.jobs import run_all
from pool_stream.store.stores import Stores

POLL_S = 0.025
INTERVAL_MS = 1000  # the default
LATE_MS = 250  # a round that is later than this is not on time


def now_ms():
    return int(time.time() * 1000)


def sending(rate, **rules):
    """The rules of a pool that dispatches `rate` items a second, outcomes or not."""
    return RULES["video"] | rules | {"pacing": {"policy": "fixed", "rate": rate}, "queue": {"max_backlog": 10_000_000}}


@dataclass(frozen=True)
class Usage:
    wall_s: float
    worker_s: float
    redis_s: float

    def __sub__(self, earlier):
        return Usage(self.wall_s - earlier.wall_s, self.worker_s - earlier.worker_s, self.redis_s - earlier.redis_s)

    @classmethod
    def of(cls, stage):
        return cls(time.monotonic(), sum(process.cpu_s() for process in stage.processes), stage.servers.redis_cpu_s())

    def cost_us(self, count):
        return 1e6 * (self.worker_s + self.redis_s) / count


class Deployment(Stage):
    """`pools` maps ids to rules. Each has one queue, with the settings under "queue"; all share its topic.

    `entry` says how to read the recall topic. Standard recalls can then be sent to the topic `seeds`.
    """

    def __init__(self, servers, pools, standby_url=None, has_checkpoints=True, entry=None, registry_url=None):
        super().__init__(servers)
        self._entry, self._registry_url = entry, registry_url
        self.seeds = f"{self.name}.seeds"
        self._has_checkpoints = has_checkpoints
        self.pools, self._standby_url = dict(pools), standby_url
        self.queue, self.outcomes = f"{self.name}.queue", f"{self.name}.outcomes"
        self._worker_numbers = itertools.count(1)

    def __enter__(self):
        super().__enter__()
        try:
            self._write()
            creating = replace(self.config, topics=replace(self.config.topics, create=True))
            Cluster(creating).ensure_topics(None if self._has_checkpoints else needed_topic_names(creating))
            self.stores = self._cleanup.enter_context(Stores(self.config))
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def change(self, pool_id, rules):
        self.pools[pool_id] = self.pools[pool_id] | rules
        self._write()

    def start(self):
        worker_id = f"worker-{next(self._worker_numbers)}"
        return self.spawn(worker_id, self._command("run", "--worker-id", worker_id))

    def command(self, *arguments):
        done = subprocess.run(self._command(*arguments), capture_output=True, text=True, timeout=TIMEOUT_S)
        require(done.returncode == 0, f"`pool-stream {' '.join(arguments)}` failed: {done.stderr}")

    def stored(self, pool_id, store=0):
        return self.stores.copies(self.config.pools[pool_id])[store]

    def surveys(self, pool_ids=None, store=0):
        jobs = {pool_id: queries.survey(self.stored(pool_id, store), now_ms()) for pool_id in pool_ids or self.pools}
        surveys = run_all(jobs)
        for survey in surveys.values():
            require(not isinstance(survey, Exception), f"could not read a pool: {survey}")
        return surveys

    def survey(self, pool_id="video", store=0):
        return self.surveys([pool_id], store)[pool_id]

    def counts(self, store=0):
        return sum((survey.counts for survey in self.surveys(store=store).values()), Counter())

    def committed(self):
        """The group's offset in the recall topic."""
        asked = ConsumerGroupTopicPartitions(self.name, [TopicPartition(self.recalls, 0)])
        answer = self.servers.admin.list_consumer_group_offsets([asked])[self.name].result(TIMEOUT_S)
        return max(0, answer.topic_partitions[0].offset)

    def wait_until_running(self):
        def is_set_up():
            return not any(one.empty_shards or one.behind or one.backfills for one in self.surveys().values())

        self.wait_for(is_set_up, "the pools to be set up", poll_s=POLL_S + len(self.pools) / 2000)

    def start_warm(self, recalls):
        """Starts a worker, and returns it once it has handled the first of the recalls."""
        self.send(itertools.islice(recalls, 1))
        worker = self.start()
        self.wait_until_running()
        self.finish()
        return worker

    def finish(self, end=None):
        """Waits until the recalls before the offset `end` are committed and their drops published. Gives the usage."""
        end = self.end_of(self.recalls) if end is None else end
        self.wait_for(lambda: self.committed() >= end, "the recalls to be committed", 1800, POLL_S)
        waiting = list(self.pools)

        def usage_if_published():
            if self.surveys(waiting[-1:])[waiting[-1]].outbox:  # polling every pool would slow the worker down
                return None
            usage = Usage.of(self)  # first, as surveying many pools is work of the harness
            surveys = self.surveys(waiting).items()
            waiting[:] = [pool_id for pool_id, one in surveys if one.outbox or one.behind or one.backfills]
            return None if waiting else usage

        return self.wait_for(usage_if_published, "the drops to be published", poll_s=POLL_S)

    def take_in(self, values):
        """What it costs the running worker to take in these recalls, when they all appear at once."""
        self.hold(values)
        end, before = self.end_of(self.recalls), Usage.of(self)
        self.release()
        return self.finish(end) - before

    def fill_and_measure(self, recalls, filling, count):
        """Starts a worker, and gives what `count` recalls cost it after `filling` others."""
        self.start_warm(recalls)
        self.take_in(itertools.islice(recalls, filling))
        usage = self.take_in(itertools.islice(recalls, count))
        for store in range(len(self.stores.links)):
            require(self.counts(store)["recalled"] == 1 + filling + count, "a store did not take every recall")
        return usage

    @contextmanager
    def reader(self, topic, partitions=(0,)):
        """Reads committed records only."""
        settings = {"group.id": f"{self.name}.reader", "enable.auto.commit": False, "enable.partition.eof": True}
        fetch = {"fetch.wait.max.ms": 100, "fetch.queue.backoff.ms": 10, "log_level": 0}
        consumer = Consumer({"bootstrap.servers": self.servers.bootstrap} | settings | fetch)
        try:
            consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in partitions])
            yield consumer
        finally:
            consumer.close()

    def messages(self, topic):
        with self.reader(topic) as consumer:
            while (message := consumer.poll(TIMEOUT_S)) is not None:
                if message.error():  # the end
                    return
                yield message
        require(False, f"could not read {topic} to its end")

    @contextmanager
    def reviewers(self, *, answer=False):
        """Gives a list that gains each dispatch, with the time it was `read_at`. They may `answer` each at once."""
        dispatches = []
        producer = Producer({"bootstrap.servers": self.servers.bootstrap})  # a flood of recalls fills the stage's own

        def work(stop):
            with self.reader(self.queue) as consumer:
                while not stop.is_set():
                    if (first := consumer.poll(0.1)) is not None:
                        messages, read_at = [first, *consumer.consume(5000, 0)], now_ms()
                        batch = [_essentials(message.value(), read_at) for message in messages if not message.error()]
                        dispatches.extend(batch)
                        for one in batch if answer else ():
                            outcome = {"pool_id": one.pool_id, "item_id": one.item_id, "dispatch_id": one.dispatch_id}
                            producer.produce(self.outcomes, orjson.dumps(outcome), partition=0)
                        producer.poll(0)
            producer.flush(TIMEOUT_S)

        with in_background(work):
            yield dispatches

    def _command(self, *arguments):
        return [sys.executable, "-m", "pool_stream", *arguments, "-c", str(self.config.path)]

    def _write(self):
        written = {}  # pools with the same rules become YAML aliases, which keeps 1,000 within the file's limit
        for rules in self.pools.values():
            own = {key: value for key, value in rules.items() if key != "queue"}
            written.setdefault(id(rules), own | {"queues": {"all": {"topic": self.queue} | rules.get("queue", {})}})
        standby = {"standby": {"url": self._standby_url}} if self._standby_url else {}
        recalls = [{"topic": self.recalls} | self._entry, self.seeds] if self._entry else [self.recalls]
        settings = {
            "name": self.name,
            "kafka": {"bootstrap.servers": self.servers.bootstrap},
            "redis": {"url": self.servers.redis_url} | standby,
            "topics": {"recalls": recalls, "outcomes": [self.outcomes], "create": self._has_checkpoints},
            "http": "127.0.0.1:0",
            "pools": {pool_id: written[id(rules)] for pool_id, rules in self.pools.items()},
        }
        if self._registry_url:
            settings["schema_registry"] = {"url": self._registry_url}
        draft = self.folder / "draft.yaml"
        YAML(typ="safe").dump(settings, draft)
        self.config = load(draft.replace(self.folder / "pool-stream.yaml"))


@dataclass(frozen=True, slots=True)
class Dispatch:
    pool_id: str
    item_id: str
    dispatch_id: str
    dispatched_at: int
    read_at: int


def _essentials(value, read_at):
    record = orjson.loads(value)
    dispatched_at = round(1000 * datetime.fromisoformat(record["dispatched_at"]).timestamp())
    return Dispatch(record["pool_id"], record["item_id"], record["dispatch_id"], dispatched_at, read_at)


def lateness_ms(dispatches, since, until):
    """For each round of each pool, by how much more than `interval` it followed the last. A silent end counts too."""
    rounds = defaultdict(set)
    for one in dispatches:
        rounds[one.pool_id].add(min(until, max(since, one.dispatched_at)))
    gaps = (itertools.pairwise(sorted(times | {since, until})) for times in rounds.values())
    return [max(0, later - earlier - INTERVAL_MS) for of_pool in gaps for earlier, later in of_pool]


def require_no_doubles(dispatches):
    doubles = len(dispatches) - len({(one.pool_id, one.item_id) for one in dispatches})
    require(not doubles, f"{doubles} items were dispatched twice")
