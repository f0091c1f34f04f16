"""A deployment for one test: its configuration, its worker processes, and its topics as a user sees them."""

import json
import os
import signal
import subprocess
import sys
import time
from functools import cached_property

import msgspec
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from pool_stream.config.loader import load
from pool_stream.domain.partition import Partition
from pool_stream.domain.recovery.cursors import Positioning
from pool_stream.kafka.topics import Cluster
from pool_stream.store import queries, upkeep
from pool_stream.store.jobs import run
from pool_stream.store.notes import Notes
from pool_stream.store.stores import Stores
from pool_stream.worker.recovery.restore_points import find_starts
from tests.support.waiting import wait_for

# Quick to notice a death; 6 s is the least session that brokers allow by default.
QUICK_KAFKA = {"session.timeout.ms": 6000}


def pool(**settings):
    """Sends whatever it holds, five times a second, unless told otherwise."""
    pacing = {"policy": "fixed", "rate": 100_000, "interval": "200ms"} | settings.pop("pacing", {})
    if pacing["policy"] != "fixed":
        del pacing["rate"]
    queues = {"q": {"max_backlog": 10_000_000}}
    return {"labels": {"risk": 0}, "score": "risk", "queues": queues, "pacing": pacing} | settings


def recall(item_id, risk=1, pool_id="video", **fields):
    return {"pool_id": pool_id, "item_id": str(item_id), "labels": {"risk": risk} | fields.pop("labels", {}), **fields}


def now_ms():
    return int(time.time() * 1000)


class WorkerProcess:
    def __init__(self, command, log_path, environment):
        self.log_path = log_path
        with log_path.open("wb") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | environment)

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    @property
    def alive(self):
        return self.process.poll() is None

    def signal(self, number):
        self.process.send_signal(number)

    def wait_for_log(self, text, timeout=60):
        wait_for(lambda: text in self.log, f"{text!r} in the worker's log", timeout)

    def wait(self, timeout=60):
        return self.process.wait(timeout)

    def stop(self):
        self.signal(signal.SIGTERM)
        assert self.wait() == 0, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()


class Tail:
    def __init__(self, cluster, settings, topic):
        self.cluster, self.partitions = cluster, cluster.describe([topic])[topic].as_partitions("output")
        reading = {"group.id": "tests", "enable.auto.commit": False, "enable.partition.eof": True}
        self.consumer = Consumer(settings | reading | {"fetch.wait.max.ms": 200})
        self.consumer.assign(
            [TopicPartition(topic, partition.number, OFFSET_BEGINNING) for partition in self.partitions]
        )
        self.messages, self.records, self.reached = [], [], {}

    def read(self):
        ends, deadline = self.cluster.ends(self.partitions), time.monotonic() + 60
        while any(self.reached.get(partition.number, 0) < end for partition, end in ends.items()):
            assert time.monotonic() < deadline, f"could not read up to {ends}"
            for message in self.consumer.consume(10_000, 0.02):
                if not message.error():
                    self.messages.append(message)
                    self.reached[message.partition()] = message.offset() + 1
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    self.reached[message.partition()] = message.offset()
        return self.messages


class Deployment:
    """Topics are named `<name>.recalls`, `.outcomes`, `.journal`, `.drops`, `.dead-letters` and `.<pool>.<queue>`."""

    def __init__(self, folder, name, bootstrap, redis_url):
        self.folder, self.name, self.bootstrap = folder, name, bootstrap
        self.path = folder / "pool-stream.yaml"
        self.recalls, self.outcomes = f"{name}.recalls", f"{name}.outcomes"
        self.settings = {
            "name": name,
            "kafka": {"bootstrap.servers": bootstrap} | QUICK_KAFKA,
            "redis": {"url": redis_url},
            "topics": {"recalls": [self.recalls], "outcomes": [self.outcomes]},
            "http": None,
        }
        self.workers = []
        self._tails = {}

    def configure(self, pools=None, create=True, **settings):
        """Writes the file, also for a reload. Keyword arguments replace top-level settings."""
        self.settings |= settings
        if pools is not None:
            self.settings["pools"] = json.loads(json.dumps(pools))
        for pool_id, rules in self.settings["pools"].items():
            for queue_id, queue in rules["queues"].items():
                queue.setdefault("topic", f"{self.name}.{pool_id}.{queue_id}")
        draft = self.path.with_suffix(".draft")
        draft.write_text(json.dumps(self.settings, indent=1))
        draft.replace(self.path)
        self.config = load(self.path)
        if create:
            self.cluster.config = self.config
            self.cluster.ensure_topics()
        return self

    def change(self, pool_id="video", **rules):
        self.settings["pools"][pool_id] |= rules
        return self.configure()

    def start(self, *arguments, module="pool_stream", environment=None):
        command = [sys.executable, "-m", module, "run", "-c", str(self.path), *arguments]
        worker = WorkerProcess(command, self.folder / f"worker-{len(self.workers)}.log", environment or {})
        self.workers.append(worker)
        return worker

    def command(self, *arguments, check=True, **options):
        command = [sys.executable, "-m", "pool_stream", *map(str, arguments), "-c", str(self.path)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def send(self, records, topic=None, partition=0, timestamp=0):
        """Records are dicts or bytes. With `partition=None` they go round the four partitions."""
        for index, record in enumerate(records):
            value = json.dumps(record).encode() if isinstance(record, dict) else record
            where = index % 4 if partition is None else partition
            self.producer.produce(topic or self.recalls, value, partition=where, timestamp=timestamp)
            if index % 20_000 == 19_999:
                self.producer.flush(60)
        assert self.producer.flush(60) == 0

    def review(self, dispatches, topic=None, **fields):
        outcomes = [{key: one[key] for key in ("pool_id", "item_id", "dispatch_id")} | fields for one in dispatches]
        self.send(outcomes, topic or self.outcomes)

    def messages(self, topic):
        """Every record that is committed by now."""
        if topic not in self._tails:
            self._tails[topic] = Tail(self.cluster, self._client_settings, topic)
        return self._tails[topic].read()

    def records(self, topic):
        messages = self.messages(topic)
        records = self._tails[topic].records
        records += [json.loads(message.value()) for message in messages[len(records) :]]
        return records

    def dispatches(self, pool_id="video", queue_id=None):
        queues = self.config.pools[pool_id].queues
        topics = dict.fromkeys(queue.topic for name, queue in queues.items() if queue_id in (None, name))
        return [record for topic in topics for record in self.records(topic) if record["pool_id"] == pool_id]

    def dispatched_ids(self, pool_id="video"):
        return [record["item_id"] for record in self.dispatches(pool_id)]

    def wait_for_dispatches(self, count, pool_id="video", timeout=90):
        wait_for(lambda: len(self.dispatches(pool_id)) >= count, f"{count} dispatches of {pool_id}", timeout)
        return self.dispatches(pool_id)

    def drops(self, pool_id="video", reason=None):
        batches = (record for record in self.records(self.config.topics.drops) if record["pool_id"] == pool_id)
        return [drop for batch in batches for drop in batch["drops"] if reason in (None, drop["reason"])]

    def dead_letters(self):
        messages = self.messages(self.config.topics.dead_letters)
        return [
            {name: value.decode() for name, value in m.headers()} | {"key": m.key(), "value": m.value()}
            for m in messages
        ]

    def stored(self, pool_id="video", store=0):
        return self.stores.copies(self.config.pools[pool_id])[store]

    def survey(self, pool_id="video", store=0):
        return run(queries.survey(self.stored(pool_id, store), now_ms()))

    def report(self, pool_id="video", store=0):
        """The owner's latest note on a pool."""
        notes = run(Notes.of_pool(self.stored(pool_id, store)).read())
        return msgspec.to_builtins(notes.report) or {}

    def wait_for_state(self, state, pool_id="video", store=0, **more):
        wanted = {"state": state} | more
        since = now_ms()

        def is_there():
            report = self.report(pool_id, store)
            return wanted.items() <= report.items() and report["at"] > since

        wait_for(is_there, f"{pool_id} to be {wanted}", 90)

    def checkpoint(self, pool_id="video"):
        """Has the owner take one. Gives its seals once they are in the journal."""
        since = now_ms()
        run(upkeep.position(self.stored(pool_id), Positioning(wants_checkpoint=True), since))

        def new_seals():
            seals = [of_shard[0] for of_shard in self.seals(pool_id) if of_shard and of_shard[0].at >= since]
            return len(seals) == self.config.pools[pool_id].shards and seals

        return wait_for(new_seals, f"a checkpoint of {pool_id}", 90)

    def seals(self, pool_id="video"):
        """Each shard's, as a restore would find them."""
        shards = {pool_id: self.config.pools[pool_id].shards}
        start = find_starts(self.cluster, self.cluster.layout(), shards)[pool_id]
        return start.seals if start else []

    def alter_topic(self, topic, key, value):
        """Returns once the brokers show the new value."""
        entry = ConfigEntry(key, str(value), incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", topic, incremental_configs=[entry])
        answers = self.cluster.ask_each("alter a topic", lambda admin, _: admin.incremental_alter_configs([resource]))
        assert answers[resource] is None, answers[resource]

        def is_shown():
            answers = self.cluster.ask_each("describe a topic", lambda admin, _: admin.describe_configs([resource]))
            return answers[resource][key].value == entry.value

        wait_for(is_shown, f"{key} of {topic}")

    def delete_records(self, ends):
        """As retention would. `ends` has an offset for each partition's name."""
        places = [(Partition.named(name), end) for name, end in ends.items()]
        asked = [TopicPartition(partition.topic, partition.number, end) for partition, end in places]
        answers = self.cluster.ask_each("delete records", lambda admin, _: admin.delete_records(asked))
        assert not any(isinstance(answer, KafkaError) for answer in answers.values()), answers

    def held_ids(self, pool_id="video"):
        return {item_id for page in queries.held_ids(self.stored(pool_id)) for item_id in page}

    @cached_property
    def stores(self):
        return Stores(self.config)

    @cached_property
    def cluster(self):
        return Cluster(self.config)

    @cached_property
    def producer(self):
        return Producer(self._client_settings | {"enable.idempotence": True, "message.max.bytes": 1_040_000})

    @property
    def _client_settings(self):
        kept = {key: value for key, value in self.config.kafka.items() if not key.endswith(".ms")}
        return kept | {"log_level": 0, "reconnect.backoff.max.ms": 500}

    def close(self):
        for worker in self.workers:
            worker.kill()
        for tail in self._tails.values():
            tail.consumer.close()
        if "stores" in self.__dict__:
            self.stores.__exit__(None, None, None)
        for worker in self.workers:
            print(f"--- {worker.log_path.name}\n{worker.log[-6000:]}")
        assert not [worker.log_path.name for worker in self.workers if "Traceback" in worker.log]
