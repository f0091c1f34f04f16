"""Takes checkpoints of the pools that this worker owns, one at a time, on a thread of its own.

`domain/recovery/costs.py` says when one is due. Taking one has four steps:

1. Begin a walk on every shard of the primary. Each notes its cursors.
2. Copy the shards' pages to the checkpoint topic.
3. Wait until Kafka has confirmed them all.
4. Give each shard its seal, which goes to the journal through the outbox.

Nothing counts before the last, so a checkpoint that is cut short leaves only pages that nobody reads.
"""

import secrets
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple
from zlib import crc32

import msgspec
import structlog

from pool_stream.clock import Clock
from pool_stream.domain.partition import CHECKPOINTS, Partition
from pool_stream.domain.phrases import no_checkpoint_topic
from pool_stream.domain.recovery import costs
from pool_stream.domain.recovery.checkpoints import Seal
from pool_stream.kafka import fitness
from pool_stream.kafka.checkpoints import PageWriter, Run
from pool_stream.kafka.clients import KafkaTrouble
from pool_stream.kafka.partitions import Topic
from pool_stream.kafka.topics import Cluster
from pool_stream.store.checkpoints import Interrupted, Walk
from pool_stream.store.jobs import run
from pool_stream.store.link import StoreTrouble
from pool_stream.store.shards import StoredPool
from pool_stream.store.survey import Survey
from pool_stream.worker.schedule import Timer
from pool_stream.worker.setup import Setup
from pool_stream.worker.telemetry.reporter import Reporter
from pool_stream.worker.telemetry.surveys import survey_gently

log = structlog.get_logger()

_RETENTION_POLL_S = 30.0
_MAX_BACKOFF_S = 60.0
_FAILURES_TOLERATED = 2  # in a row; a failover or a new owner cuts one short
_WARNING = "checkpoints"


class _Failure(NamedTuple):
    in_a_row: int
    message: str
    retry_at_s: float


class Checkpointer:
    def __init__(self, latest_setup: Callable[[], Setup], cluster: Cluster, reporter: Reporter, clock: Clock) -> None:
        self._latest_setup = latest_setup
        self._cluster = cluster
        self._reporter = reporter
        self._clock = clock
        self._pool_ids: frozenset[str] = frozenset()
        self._closed = threading.Event()
        self._writer: PageWriter | None = None
        self.period_ms = costs.period_ms(None)  # other threads may read it
        self._retention_poll = Timer()
        self._rested_at_s = 0.0
        self._failures: dict[str, _Failure] = {}

    def serve(self, pool_ids: Collection[str]) -> None:
        """The pools that are owned, and whose primary is sound."""
        self._pool_ids = frozenset(pool_ids)

    def close(self) -> None:
        self._closed.set()

    def run(self) -> None:
        while not self._closed.wait(self._latest_setup().chore_period_s):
            setup = self._latest_setup()
            if topic := self._topic(setup):
                self._look_at_retention(setup)
                self._take_those_due(setup, topic)
                self._report_failures()

    def _topic(self, setup: Setup) -> Topic | None:
        name = setup.config.topics.checkpoints
        topic = setup.layout.topics.get(name)
        if topic:
            self._reporter.warnings.pop(_WARNING, None)
        elif _WARNING not in self._reporter.warnings:
            self._reporter.warnings[_WARNING] = no_checkpoint_topic(name)
            log.warning(no_checkpoint_topic(name), about=_WARNING)
        return topic

    def _look_at_retention(self, setup: Setup) -> None:
        if not self._retention_poll.is_due(self._clock.steady_s()):
            return
        self._retention_poll.set(self._clock.steady_s() + _RETENTION_POLL_S)
        with suppress(KafkaTrouble):  # the judge of topics asks the same, and reports it
            self.period_ms = costs.period_ms(fitness.shortest_retention_ms(self._cluster))

    def _take_those_due(self, setup: Setup, topic: Topic) -> None:
        now = self._clock.read()
        waiting = {pool_id for pool_id, failure in self._failures.items() if now.steady_s < failure.retry_at_s}
        copies = [setup.pools[pool_id][0] for pool_id in (self._pool_ids & setup.pools.keys()) - waiting]
        surveys = survey_gently(copies, now.ms, self._reporter)
        urgent = []
        worthwhile = {}
        for copy, survey in surveys.items():
            if survey.empty_shards:
                continue
            cost = survey.restore_cost()  # None in a shard of format 1
            is_asked = survey.wants_checkpoint or _has_seals_elsewhere(survey, topic)
            if cost is None or is_asked or costs.is_overdue(cost, survey.set_up_at, self.period_ms, now.ms):
                urgent.append(copy)
            elif _is_worth_one(setup, survey, cost):
                worthwhile[copy] = cost.replay_s
        for copy in urgent:
            self._take(copy, topic)
        # However many pools there are, they share one budget. Time that it left unused lasts for one look.
        self._rested_at_s = max(self._rested_at_s, now.steady_s - setup.chore_period_s)
        for copy in sorted(worthwhile, key=worthwhile.__getitem__, reverse=True):
            if self._clock.steady_s() >= self._rested_at_s:
                self._take(copy, topic)

    def _take(self, copy: StoredPool, topic: Topic) -> None:
        pool_id = copy.rules.pool_id
        if not self._goes_on(copy):
            return
        partitions = topic.as_partitions(CHECKPOINTS)
        walk = Walk(copy, secrets.token_hex(8))
        started_s = self._clock.steady_s()
        try:
            seals = self._write(copy, walk, partitions[crc32(pool_id.encode()) % len(partitions)])
            run(walk.seal(seals, self._clock.now()))
        except (StoreTrouble, KafkaTrouble) as trouble:
            self._give_up(pool_id, walk, trouble)
            return
        self._failures.pop(pool_id, None)
        self._reporter.troubles.clear(_subject(pool_id))
        self._rested_at_s += costs.rest_s(seals)
        log.debug(
            "took a checkpoint",
            pool=pool_id,
            bytes=sum(seal.size_bytes for seal in seals),
            seconds=round(self._clock.steady_s() - started_s, 2),
        )

    def _write(self, copy: StoredPool, walk: Walk, partition: Partition) -> list[Seal]:
        writer = self._writer = self._writer or PageWriter(self._cluster.config)
        self._clear(walk, only_own=False)
        at = self._clock.now()
        heads = run(walk.begin(at))

        runs = [Run() for _ in heads]
        while walk.unfinished:
            if not self._goes_on(copy):
                raise Interrupted(copy, "Taking")
            for shard, page in run(walk.next_pages(self._clock.now())).items():
                writer.write(partition, copy.rules.pool_id, walk.id, shard, runs[shard], page)
        offsets = writer.confirm()

        place = {"partition": partition.name, "first_offset": offsets.start, "end_offset": offsets.stop}
        return [
            msgspec.convert({"id": walk.id, "at": at, **place, **msgspec.to_builtins(pages), **head}, Seal)
            for pages, head in zip(runs, heads, strict=True)
        ]

    def _clear(self, walk: Walk, *, only_own: bool) -> None:
        while not run(walk.clear(self._clock.now(), only_own=only_own)) and not self._closed.is_set():
            pass  # each step removes entries, and none are added without a walk

    def _give_up(self, pool_id: str, walk: Walk, trouble: Exception) -> None:
        self._writer = None  # with what it has yet to send
        count = self._failures[pool_id].in_a_row + 1 if pool_id in self._failures else 1
        retry_at_s = self._clock.steady_s() + min(_MAX_BACKOFF_S, 2 ** min(count - 1, 10))
        self._failures[pool_id] = _Failure(count, f"Pool {pool_id} gets no new checkpoint. {trouble}", retry_at_s)
        log.warning(f"A checkpoint was left unsealed, and no restore will use it. {trouble}", pool=pool_id)
        with suppress(StoreTrouble):  # then the next walk does it
            self._clear(walk, only_own=True)

    def _report_failures(self) -> None:
        self._failures = {pool_id: one for pool_id, one in self._failures.items() if pool_id in self._pool_ids}
        for pool_id, failure in self._failures.items():
            if failure.in_a_row > _FAILURES_TOLERATED:
                self._reporter.troubles.report(_subject(pool_id), failure.message)

    def _goes_on(self, copy: StoredPool) -> bool:
        return copy.rules.pool_id in self._pool_ids and not self._closed.is_set()


def _has_seals_elsewhere(survey: Survey, topic: Topic) -> bool:
    """The topic was created again, or another one is configured."""
    places = (Partition.named(point.seals[0].partition) for point in survey.restore_points if point.seals)
    return any((place.topic, place.topic_id) != (topic.name, topic.id) for place in places)


def _is_worth_one(setup: Setup, survey: Survey, cost: costs.RestoreCost) -> bool:
    """Not while it catches up, which that would slow down. A topic that is gone is never caught up with."""
    is_behind = not setup.layout.names.isdisjoint(survey.behind)
    return not is_behind and cost.replay_s >= costs.due_replay_s(survey.entries, survey.marks)


def _subject(pool_id: str) -> str:
    return f"checkpoints {pool_id}"
