"""Reads a range of old recalls into some copies, beside live intake: for `replay`, a new pool, or a long history.

The range and its cursor are in the shard, so the pool's next owner goes on where this one stops. The pool
dispatches all the while, and so this reads in three steps:

1. It searches the range, and all after it, for withdrawals. Each is later applied just before its item's recall,
   so that the item is never held, however many withdrawals the pool has forgotten.
2. It applies the range.
3. It applies the updates and withdrawals that came after the range. Live intake met those before their items.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import structlog

from pool_stream.clock import Clock
from pool_stream.domain.partition import RECALLS, Partition
from pool_stream.domain.pool.state import HALT
from pool_stream.domain.records.events import Recall
from pool_stream.domain.recovery.checkpoints import Backfills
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
from pool_stream.worker.schedule import Timer
from pool_stream.worker.setup import Setup
from pool_stream.worker.telemetry.reporter import Reporter

log = structlog.get_logger()

MAX_WITHDRAWAL_BYTES = 256 * 1024 * 1024  # that the search keeps in memory
_WITHDRAWAL_BYTES = 600  # besides its record's value
_WAIT_S = 0.02
_RETRY_S = 1.0

_Offsets = Mapping[Partition, int]


@dataclass(eq=False)
class Backfill:
    keys: set[Key]  # of the copies that it has not finished
    is_owned: Callable[[Key], bool]
    latest_setup: Callable[[], Setup]
    closed: threading.Event
    cluster: Cluster
    reporter: Reporter
    clock: Clock
    _ranges: dict[Key, Backfills] = field(default_factory=dict)  # of the copies in this attempt
    _withdrawals: dict[str, dict[str, list[Recall]]] = field(default_factory=dict)  # by pool and item
    _searched: dict[Partition, range] = field(default_factory=dict)
    _progress: Timer = field(default_factory=Timer)

    def run(self) -> None:
        while self.keys:
            try:
                self._attempt()
            except KafkaTrouble as trouble:
                self.reporter.troubles.report("kafka backfill", trouble)
            if self.keys and self.closed.wait(_RETRY_S):
                return

    def _attempt(self) -> None:
        """A copy that fails a step is left to the next attempt."""
        self._survey()
        starts = self._prepare()
        written = self.cluster.ends(starts)
        ends = {partition: min(end, written[partition]) for partition, end in self._furthest_ends().items()}
        self._find_withdrawals(starts, written)
        self._tell_unchecked(0)
        with self._feed(starts, written) as feed:
            self._apply_until(feed, {partition: ends[partition] for partition in starts})
            self._apply_until(feed, self.cluster.ends(starts))
            self._finish({partition.name: offset for partition, offset in feed.positions.items()})

    def _survey(self) -> None:
        setup = self.latest_setup()
        self.keys = {key for key in self.keys if self.is_owned(key) and setup.copy(key)}
        self._ranges = {key: {} for key in self.keys}
        jobs = {copy: queries.survey(copy, 0) for copy in self._copies()}
        self._ranges = {}
        for copy, survey in self.reporter.answered(run_all(jobs)).items():
            if survey.backfills and not survey.empty_shards and HALT not in survey.problems:
                self._ranges[copy.key] = survey.backfills
            else:
                self.keys = self.keys - {copy.key}

    def _prepare(self) -> dict[Partition, int]:
        """Gives every shard the same ranges, and moves their cursors past what is gone. Gives where to read."""
        names = {name for ranges in self._ranges.values() for name in ranges}
        earliest = self.cluster.earliest(map(Partition.named, names & self.latest_setup().layout.names))
        self._run({copy: self._align(copy, earliest) for copy in self._copies()})
        starts: dict[Partition, int] = {}
        for ranges in self._ranges.values():
            for partition in earliest.keys() & map(Partition.named, ranges):
                cursor = max(ranges[partition.name][0], earliest[partition])
                starts[partition] = min(cursor, starts.get(partition, cursor))
        return starts

    def _align(self, copy: StoredPool, earliest: _Offsets) -> Job[Applied]:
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

    def _furthest_ends(self) -> dict[Partition, int]:
        ends: dict[Partition, int] = defaultdict(int)
        for ranges in self._ranges.values():
            for name, (_, end) in ranges.items():
                if name in self.latest_setup().layout.names:
                    ends[Partition.named(name)] = max(end, ends[Partition.named(name)])
        return ends

    def _find_withdrawals(self, starts: _Offsets, ends: _Offsets) -> None:
        """An earlier attempt's search is used again, or a pool that is often full would never get far."""
        pool_ids = {pool_id for _, pool_id in self._ranges}
        was_searched = all(start in self._searched.get(partition, ()) for partition, start in starts.items())
        if was_searched and pool_ids <= self._withdrawals.keys():
            return
        self._searched = {}
        found: dict[str, dict[str, list[Recall]]] = {pool_id: defaultdict(list) for pool_id in pool_ids}
        room = MAX_WITHDRAWAL_BYTES
        with self._feed(starts, ends) as feed:
            while room > 0 and (left := self._gather(feed, ends)) is not None:
                for record in (one for one in feed.take() if one.withdraw):
                    found[record.pool_id][record.item_id].append(record)
                    room -= _WITHDRAWAL_BYTES + len(record.value)
                if self._progress.is_due(self.clock.steady_s()):
                    self._tell_unchecked(left)
        if room <= 0:
            log.warning("a backfill has too many withdrawals to look ahead for all; later ones apply in their turn")
        if self._ranges:
            self._withdrawals = found
            self._searched = {partition: range(start, ends[partition] + 1) for partition, start in starts.items()}

    def _tell_unchecked(self, offsets: int) -> None:
        planned = Positioning(unchecked=offsets)
        self._run({copy: upkeep.position(copy, planned, self.clock.now()) for copy in self._copies()})
        self._progress.set(self.clock.steady_s() + self.latest_setup().chore_period_s)

    def _apply_until(self, feed: Feed, ends: _Offsets) -> None:
        while self._gather(feed, ends) is not None:
            is_due = self._progress.is_due(self.clock.steady_s())
            if is_due:
                self._progress.set(self.clock.steady_s() + self.latest_setup().chore_period_s)
            self._offer(feed, to_everyone=is_due)
        self._offer(feed, to_everyone=True)

    def _gather(self, feed: Feed, ends: _Offsets) -> int | None:
        """Gives the offsets that were left before it. None if there were none, or if no copy wants them."""
        self._ranges = {key: ranges for key, ranges in self._ranges.items() if self.is_owned(key)}
        if self.closed.is_set():
            self._ranges = {}
        left = sum(max(0, end - feed.positions[partition]) for partition, end in ends.items())
        if not (left and self._ranges):
            return None
        feed.gather(_WAIT_S).raise_if_stuck()
        return left

    def _offer(self, feed: Feed, *, to_everyone: bool) -> None:
        takers = defaultdict(list)
        for copy in self._copies():
            takers[copy.rules.pool_id].append((copy, set(map(Partition.named, self._ranges[copy.key]))))
        results = run_all(feed.jobs(takers.__getitem__, self.clock.now(), to_everyone=to_everyone))
        answers = self.reporter.applied(results)
        for copy in results:
            if copy not in answers or answers[copy].gaps:
                del self._ranges[copy.key]

    def _apply(self, copy: StoredPool, spans: list[Span[Recall]], now: int) -> Job[Applied]:
        withdrawals = self._withdrawals.get(copy.rules.pool_id, {})
        return changes.backfill(copy, spans, self._ranges[copy.key], withdrawals, now)

    def _finish(self, reached: Mapping[str, int]) -> None:
        """A range of a topic that is gone ends too."""
        jobs = {}
        for copy in self._copies():
            read = {name: (reached.get(name, 0), end) for name, (_, end) in self._ranges[copy.key].items()}
            jobs[copy] = upkeep.position(copy, Positioning(backfilled=read, wants_checkpoint=True), self.clock.now())
            log.info("a backfill has ended", pool=copy.rules.pool_id, store=copy.link.role)
        self._run(jobs)
        self.keys = self.keys - self._ranges.keys()

    @contextmanager
    def _feed(self, starts: _Offsets, ends: _Offsets) -> Iterator[Feed]:
        setup = self.latest_setup()
        pool_ids = {pool_id for _, pool_id in self._ranges} & setup.pools.keys()
        with Reader(self.cluster.config) as plain_reader:
            reader: AnyReader = plain_reader
            if any(map(setup.needs_time_order, pool_ids)):
                reader = MergingReader(plain_reader, ends)
            feed = Feed(RECALLS, setup, reader, self.reporter, apply=self._apply)
            feed.follow(setup, pool_ids)
            feed.open(starts)
            yield feed

    def _copies(self) -> list[StoredPool]:
        setup = self.latest_setup()
        return [copy for key in self._ranges if (copy := setup.copy(key))]

    def _run(self, jobs: Mapping[StoredPool, Job[object]]) -> None:
        for copy in jobs.keys() - self.reporter.answered(run_all(jobs)).keys():
            del self._ranges[copy.key]
