"""Reads a range of old recalls into some copies, beside live intake: for `replay`, a new pool, or a long history.

The range and its cursor are in the shard, so the pool's next owner goes on where this one stops. The pool
dispatches all the while, and so this reads in three steps:

1. It searches the range, and all after it, for withdrawals, and then keeps up with the topics' ends. Each is
   applied just before its item's recall, so that the item is never held, however many the pool has forgotten.
2. It applies the range.
3. It applies the updates and withdrawals that came after the range. Live intake met those before their items.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import structlog

from pool_stream.clock import Clock
from pool_stream.domain.partition import RECALLS, Partition
from pool_stream.domain.pool.state import HALT
from pool_stream.domain.records.events import Recall
from pool_stream.domain.recovery.checkpoints import Backfills, joined_backfills
from pool_stream.domain.recovery.cursors import Positioning, removed_message
from pool_stream.kafka.clients import KafkaTrouble
from pool_stream.kafka.merging import AnyReader, MergingReader
from pool_stream.kafka.reader import Reader
from pool_stream.kafka.topics import Cluster
from pool_stream.store import changes, queries, upkeep
from pool_stream.store.applying import Applied
from pool_stream.store.jobs import Job, run_all
from pool_stream.store.shards import Key, StoredPool
from pool_stream.store.spans import Span
from pool_stream.worker.intake.feed import Feed
from pool_stream.worker.recovery.look_ahead import LookAhead
from pool_stream.worker.schedule import Timer
from pool_stream.worker.setup import Setup
from pool_stream.worker.telemetry.reporter import Reporter

log = structlog.get_logger()

_WAIT_S = 0.02
_RETRY_S = 1.0

_Offsets = Mapping[Partition, int]


@dataclass(eq=False)
class Backfill:
    keys: frozenset[Key]  # of the copies that no other backfill may take; the loop reads it
    is_owned: Callable[[Key], bool]
    latest_setup: Callable[[], Setup]  # a long backfill follows reloads
    closed: threading.Event
    cluster: Cluster
    reporter: Reporter
    clock: Clock
    _ranges: dict[Key, Backfills] = field(default_factory=dict)  # of the copies that are still in this attempt
    _look_ahead: LookAhead | None = None  # it outlasts an attempt, or a pool that is often full would never get far
    _chores: Timer = field(default_factory=Timer)

    def run(self) -> None:
        while self.keys and not self.closed.is_set():
            try:
                self._attempt(self.latest_setup())
            except KafkaTrouble as trouble:
                self.reporter.troubles.report("kafka backfill", trouble)
                self._end_look_ahead()
            if self.keys:
                self.closed.wait(_RETRY_S)
        self._end_look_ahead()

    def _attempt(self, setup: Setup) -> None:
        self._survey(setup)
        joined = joined_backfills(self._ranges.values())
        ranges = {Partition.named(name): joined[name] for name in joined.keys() & setup.layout.names}
        earliest = self.cluster.earliest(ranges)
        written = self.cluster.ends(ranges)
        self._run({copy: self._align(copy, earliest) for copy in self._copies()})
        # A log may have lost its start, or its end.
        starts = {one: max(first, earliest[one]) for one, (first, _) in ranges.items() if first <= written[one]}
        ends = {one: min(ranges[one][1], written[one]) for one in starts}

        pool_ids = {pool_id for _, pool_id in self._ranges}
        if not (self._look_ahead and self._look_ahead.covers(pool_ids, starts)):
            self._end_look_ahead()
            self._look_ahead = LookAhead(setup, pool_ids, starts, self.cluster, self.reporter)
        self._search(self._look_ahead)

        with Reader(self.cluster.config) as plain_reader:
            is_merged = any(map(setup.needs_time_order, pool_ids))
            reader: AnyReader = MergingReader(plain_reader, written) if is_merged else plain_reader
            feed = Feed(RECALLS, setup, reader, self.reporter, apply=self._apply)
            feed.follow(setup, pool_ids)
            feed.open(starts)
            self._read_until(feed, ends, self._look_ahead)
            self._read_until(feed, self.cluster.ends(starts), self._look_ahead)
            self._finish({partition.name: offset for partition, offset in feed.positions.items()})

    def _survey(self, setup: Setup) -> None:
        copies = [copy for key in self.keys if self.is_owned(key) and (copy := setup.copy(key))]
        surveys = self.reporter.answered(run_all({copy: queries.survey(copy, 0) for copy in copies}))
        self._ranges = {
            copy.key: survey.backfills
            for copy, survey in surveys.items()
            if survey.backfills and not survey.empty_shards and HALT not in survey.problems
        }
        self.keys = frozenset(self._ranges)

    def _align(self, copy: StoredPool, earliest: _Offsets) -> Job[Applied]:
        """Gives every shard the same ranges, and moves their cursors past what retention has removed."""
        ranges = self._ranges[copy.key]
        planned = Positioning(backfill=ranges)
        removed: list[Span[Recall]] = []
        for partition, first in earliest.items():
            cursor, end = ranges.get(partition.name, (first, first))
            if cursor < first:
                removed.append(Span(partition.name, cursor, first, []))
            if cursor < min(first, end):
                problem = removed_message(copy.rules.pool_id, partition, cursor, min(first, end))
                planned.problems[f"topic {partition.topic}"] = problem
        yield from upkeep.position(copy, planned, self.clock.now())
        return (yield from self._apply(copy, removed, self.clock.now()))

    def _search(self, look_ahead: LookAhead) -> None:
        """Up to the topics' present ends."""
        ends = self.cluster.ends(look_ahead.partitions)
        has_told = False
        while self._goes_on() and (left := look_ahead.left(ends)):
            if self._chores_are_due():
                self._tell_unchecked(left)
                has_told = True
            look_ahead.step()
        if has_told:
            self._tell_unchecked(0)

    def _tell_unchecked(self, offsets: int) -> None:
        planned = Positioning(unchecked=offsets)
        self._run({copy: upkeep.position(copy, planned, self.clock.now()) for copy in self._copies()})

    def _read_until(self, feed: Feed, ends: _Offsets, look_ahead: LookAhead) -> None:
        while self._goes_on() and any(feed.positions[partition] < end for partition, end in ends.items()):
            chores_are_due = self._chores_are_due()
            if chores_are_due:
                self._search(look_ahead)
            feed.gather(_WAIT_S).raise_if_stuck()
            self._offer(feed, visits_all=chores_are_due)
        self._offer(feed, visits_all=True)

    def _offer(self, feed: Feed, *, visits_all: bool) -> None:
        takers = defaultdict(list)
        for copy in self._copies():
            takers[copy.rules.pool_id].append((copy, set(map(Partition.named, self._ranges[copy.key]))))
        results = run_all(feed.jobs(takers.__getitem__, self.clock.now(), feed.pool_ids if visits_all else ()))
        answers = self.reporter.applied(results)
        self._leave_out([copy for copy in results if copy not in answers or answers[copy].gaps])

    def _apply(self, copy: StoredPool, spans: list[Span[Recall]], now: int) -> Job[Applied]:
        withdrawals = self._look_ahead.withdrawals.get(copy.rules.pool_id, {}) if self._look_ahead else {}
        return changes.backfill(copy, spans, self._ranges[copy.key], withdrawals, now)

    def _finish(self, reached: Mapping[str, int]) -> None:
        """A range whose offsets are gone ends too."""
        jobs = {}
        for copy in self._copies():
            read = {name: (reached.get(name, 0), end) for name, (_, end) in self._ranges[copy.key].items()}
            jobs[copy] = upkeep.position(copy, Positioning(backfilled=read, wants_checkpoint=True), self.clock.now())
            log.info("a backfill has ended", pool=copy.rules.pool_id, store=copy.link.role)
        self._run(jobs)
        self.keys = self.keys.difference(self._ranges)

    def _goes_on(self) -> bool:
        self._ranges = {key: ranges for key, ranges in self._ranges.items() if self.is_owned(key)}
        if self.closed.is_set():
            self._ranges = {}
        return bool(self._ranges)

    def _chores_are_due(self) -> bool:
        is_due = self._chores.is_due(self.clock.steady_s())
        if is_due:
            self._chores.set(self.clock.steady_s() + self.latest_setup().chore_period_s)
        return is_due

    def _copies(self) -> list[StoredPool]:
        setup = self.latest_setup()
        return [copy for key in self._ranges if (copy := setup.copy(key))]

    def _run(self, jobs: Mapping[StoredPool, Job[object]]) -> None:
        answers = self.reporter.answered(run_all(jobs))
        self._leave_out([copy for copy in jobs if copy not in answers])

    def _leave_out(self, failed: list[StoredPool]) -> None:
        """They wait for the next attempt. If this one goes on, another backfill takes them sooner."""
        for copy in failed:
            del self._ranges[copy.key]
        if failed and self._ranges:
            self.keys = frozenset(self._ranges)

    def _end_look_ahead(self) -> None:
        if self._look_ahead:
            self._look_ahead.close()
        self._look_ahead = None
