"""One contender on one workload, once, and the check of what it left behind."""

import sys
import time
from collections import Counter, defaultdict
from contextlib import closing, nullcontext
from dataclasses import dataclass
from math import isclose

import orjson
from confluent_kafka.schema_registry import Schema

from benchmarks import shapes
from benchmarks.contenders.batched import Pools
from benchmarks.contenders.common import Task
from benchmarks.contenders.reading import AVRO_SCHEMA, POOL, READERS, video_score, view_counts
from benchmarks.harness.checks import require
from benchmarks.harness.deployment import Deployment, Usage
from benchmarks.harness.processes import PEERS_BIN
from benchmarks.harness.profiling import profiled
from benchmarks.harness.stage import Stage
from pool_stream.domain.pool.state import DROP_REASONS
from pool_stream.store import queries
from pool_stream.store.jobs import run_all
from tests.support.registry import StandInRegistry

OURS = "pool-stream"
_SETTLE_S = 0.1


@dataclass(frozen=True)
class Contender:
    title: str
    module: str = ""
    most: int | None = None  # recalls that it is given
    is_peer: bool = False
    is_rival: bool = False  # it is near enough to be run on more than `full`

    def runs(self, workload):
        if not self.module:
            return True
        return not workload.features if self.is_rival else workload.name == "full"


CONTENDERS = {
    OURS: Contender("pool-stream"),
    "batched": Contender("Batched consumer", "batched", is_rival=True),
    "quix": Contender("Quix Streams", "quix", is_peer=True, is_rival=True),
    "bullmq": Contender("BullMQ", "bull", most=10_000, is_peer=True),
    "per-event": Contender("Calls per event", "per_event", most=4000),
    "parse": Contender("Parsing only", "parse_only"),
}


@dataclass(frozen=True)
class Result:
    recalls: int
    rate: float
    worker_us: float
    redis_us: float
    item_bytes: float | None
    peak_mb: float


@dataclass(frozen=True)
class Expected:
    """Of one pool. These don't depend on where batches end."""

    recalls: int
    ids: int
    best_id: str
    best_score: float


class Race:
    def __init__(self, servers, workload, profile=None):
        self._servers, self._workload, self._profile = servers, workload, profile
        self._expectations = {}

    def run(self, name):
        values = self._workload.values[: CONTENDERS[name].most]
        return self._run_ours(values) if name == OURS else self._run_other(name, values)

    def _run_ours(self, values):
        workload = self._workload
        pools, entry = dict.fromkeys(workload.pools, workload.rules), shapes.ENTRIES.get(workload.shape)
        with (
            _registry(workload) as registry,
            Deployment(self._servers, pools, entry=entry, registry_url=registry and registry.url) as stage,
        ):
            if registry:
                registry.client().register_schema(f"{stage.recalls}-value", Schema(orjson.dumps(AVRO_SCHEMA).decode()))
            stage.send(workload.seeds, stage.seeds)
            stage.send(values[:1])
            worker = stage.start()
            stage.wait_for(lambda: stage.counts()["recalled"] >= len(workload.seeds), "the pool to be filled")
            stage.hold(values[1:])
            end = stage.end_of(stage.recalls)
            stage.wait_until_running()
            stage.finish(1)
            with profiled(worker.process.pid, self._profile) if self._profile else nullcontext():
                usage = _timed(stage, lambda: stage.finish(end))
            return _result(stage, len(values) - 1, usage, self._check_ours(stage, values))

    def _run_other(self, name, values):
        contender, workload = CONTENDERS[name], self._workload
        python = PEERS_BIN / "python" if contender.is_peer else sys.executable
        with Stage(self._servers) as stage:
            task = {"name": stage.name, "bootstrap": self._servers.bootstrap, "redis_url": self._servers.redis_url}
            task |= {key: getattr(workload, key) for key in ("pools", "capacity", "shape", "batch")}
            task |= {"topic": stage.recalls, "count": len(values)}
            if workload.seeds:
                Pools(Task(**task | {"shape": "standard"})).take(workload.seeds)
            stage.send(values[:1])
            process = stage.spawn(name, [python, "-m", f"benchmarks.contenders.{contender.module}", orjson.dumps(task)])
            stage.hold(values[1:])
            stage.wait_for(lambda: "ready\n" in process.log, f"{name} to start", poll_s=0.02)

            def finish():
                stage.wait_for(lambda: f"done {len(values)}\n" in process.log, f"{name} to finish", 1800, 0.01)
                return Usage.of(stage)

            usage = _timed(stage, finish)
            check = {"parse": lambda *_: 0, "bullmq": self._check_queues}.get(name, self._check_sorted_sets)
            return _result(stage, len(values) - 1, usage, check(stage, values))

    def _check_ours(self, stage, values):
        """Each check gives the number of items held."""
        surveys, counts, expected = stage.surveys(), stage.counts(), self._expected(values)
        recalls = sum(pool.recalls for pool in expected.values())
        require(counts["recalled"] == recalls, f"the worker took {counts['recalled']} of {recalls} recalls")
        if self._workload.seeds:
            updates = counts["updates_applied"] + counts["updates_unmatched"]
            require(updates == len(values), f"the worker took {updates} of {len(values)} updates")
        dropped = sum(counts[reason] for reason in DROP_REASONS)
        published = sum(len(orjson.loads(one.value())["drops"]) for one in stage.messages(stage.config.topics.drops))
        held = sum(survey.size for survey in surveys.values())
        require(published == dropped, f"the worker published {published} of {dropped} drops")
        ended = sum(s.size + s.counts["updated"] + s.counts["dispatched"] for s in surveys.values()) + published
        require(ended == recalls, f"{ended} of {recalls} recalls are held, merged, dispatched or dropped")
        found = run_all({key: queries.look_up(stage.stored(key), [pool.best_id]) for key, pool in expected.items()})
        for pool_id, pool in expected.items():
            survey, full, known = surveys[pool_id], min(pool.ids, self._workload.capacity), found[pool_id]
            require(0 <= full - survey.size <= survey.counts["dispatched"], f"{pool_id} holds {survey.size} of {full}")
            if self._workload.features:  # its scores rest on what was remembered
                continue
            best = known.items.get(pool.best_id)
            is_kept = isclose(best.score, pool.best_score) if best else pool.best_id in known.marks
            require(is_kept, f"{pool_id} has neither kept nor dispatched its best item")
        return held

    def _check_sorted_sets(self, stage, values):
        node, held = self._servers.nodes[0], 0
        for pool_id, pool in self._expected(values).items():
            order, items = f"{stage.name}:order:{pool_id}", f"{stage.name}:items:{pool_id}"
            size, bodies, best = node.pipeline().zcard(order).hlen(items).zscore(order, pool.best_id).execute()
            full = min(pool.ids, self._workload.capacity)
            require(size == bodies == full, f"{pool_id} holds {size} scores and {bodies} bodies, not {full}")
            require(best is not None and isclose(best, pool.best_score), f"{pool_id} has lost its best item")
            held += size
        return held

    def _check_queues(self, stage, values):
        expected = self._expected(values)
        for pool_id, pool in expected.items():
            size = self._servers.nodes[0].zcard(f"{stage.name}:{pool_id}:prioritized")
            require(size == pool.ids, f"BullMQ's queue {pool_id} holds {size} jobs, not {pool.ids}")
        return sum(pool.ids for pool in expected.values())

    def _expected(self, values):
        if len(values) not in self._expectations:
            recalls = self._recalls(values)
            counts = Counter(pool_id for pool_id, *_ in recalls)
            pools = defaultdict(dict)
            for pool_id, item_id, score, _ in recalls:
                pools[pool_id][item_id] = score
            self._expectations[len(values)] = {
                pool_id: Expected(counts[pool_id], len(scores), best := max(scores, key=scores.get), scores[best])
                for pool_id, scores in pools.items()
            }
        return self._expectations[len(values)]

    def _recalls(self, values):
        """As the alternatives read them. The seeds get the scores that their last view counts give."""
        if not self._workload.seeds:
            return READERS[self._workload.shape](values)
        counts, recalls = view_counts(values), []
        for seed in map(orjson.loads, self._workload.seeds):
            views = counts.get(seed["item_id"], seed["labels"]["views"])
            recalls.append((POOL, seed["item_id"], video_score(seed["labels"] | {"views": views}), None))
        return recalls


def _registry(workload):
    return closing(StandInRegistry()) if workload.shape == "avro" else nullcontext()


def _timed(stage, finish):
    time.sleep(_SETTLE_S)
    before = Usage.of(stage)
    stage.release()
    return finish() - before


def _result(stage, recalls, usage, held):
    peak_mb, stored_bytes = stage.processes[0].peak_bytes / 1e6, stage.clear()
    worker_us, redis_us = 1e6 * usage.worker_s / recalls, 1e6 * usage.redis_s / recalls
    return Result(recalls, recalls / usage.wall_s, worker_us, redis_us, stored_bytes / held if held else None, peak_mb)
