"""Live intake: applies this worker's recall or outcome partitions to every pool that is in step with them.

- Each batch is offered once. A copy that does not take it has a gap, and is handed to `CatchUp`.
- Python and Redis work at the same time: Redis writes a batch and reads for the next while Python decodes a third.
- A batch goes only to the pools that it has records for. Each pool in its turn also gets an empty one,
  a *visit*, which moves idle cursors, and finds a loss in Redis while nothing arrives.
"""

import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from math import ceil
from typing import Any, NamedTuple

from pool_stream.clock import Clock
from pool_stream.domain.partition import Partition
from pool_stream.domain.records.matches import TopicTally
from pool_stream.kafka.reader import Fetched, Reader
from pool_stream.kafka.topics import Cluster
from pool_stream.store.applying import Applied
from pool_stream.store.jobs import Pipeline
from pool_stream.store.link import StoreTrouble
from pool_stream.store.queued import Queued, in_turn
from pool_stream.store.shards import Key, StoredPool
from pool_stream.worker.intake.feed import Feed
from pool_stream.worker.intake.letters import Letters, PendingLetters
from pool_stream.worker.intake.offsets import OffsetFinder
from pool_stream.worker.recovery.catch_up import CatchUp
from pool_stream.worker.schedule import Timer
from pool_stream.worker.setup import Setup
from pool_stream.worker.telemetry.reporter import Reporter

# Of one pool's held items in a batch. Past this, the pool goes on beside the loop.
_MAX_READ_BYTES = 16 * 1024 * 1024

_POOLS_VISITED_AT_ONCE = 100  # more would make a round late
_HELD_SPEED_UP = 5  # while no pool takes anything, only a visit finds out when one does again
_BRIEF_STEP_S = 0.05
# The reads that follow a full one wait only briefly: the first gets the rest of a burst, and the second sees it over.
_READS_AFTER_BURST = 2
_WAIT_AFTER_BURST_S = 0.02


class Progress(NamedTuple):
    """What an intake has to commit. Dead letters and skipped events count once, as they go with their offsets."""

    offsets: dict[Partition, int]
    letters: Letters
    skipped: Counter[Partition]


class _Offer(NamedTuple):
    jobs: dict[StoredPool, Queued[Applied]]
    visited: Collection[str] = ()  # pool ids


_NO_OFFER = _Offer({})


class Intake:
    def __init__(
        self, role: str, setup: Setup, cluster: Cluster, catch_up: CatchUp, reporter: Reporter, clock: Clock
    ) -> None:
        self.role = role
        self._setup = setup
        self._catch_up = catch_up
        self._reporter = reporter
        self._clock = clock
        self._reader = Reader(setup.config)
        self._finder = OffsetFinder(role, cluster, reporter.troubles)
        self._letters = PendingLetters(setup.config.topics.dead_letters)
        self._feed = Feed(role, setup, self._reader, reporter, self._letters.add, _MAX_READ_BYTES)
        self._feed.follow(setup, setup.pools)

        self._assigned: set[Partition] = set()
        self._lost: dict[Partition, int] = {}  # positions that the broker no longer served
        self._committed: dict[Partition, int] = {}
        self._writing = _NO_OFFER
        self._queued = _NO_OFFER
        self._pipeline: Pipeline[StoredPool, Any] = Pipeline({})  # writes the first, and reads for the second
        self._stuck: set[Key] = set()  # copies that did not take their last offer
        self._unvisited: list[str] | None = None  # pool ids; None after a change, when none may wait its turn
        self._visit = Timer()
        self._step_took_s = 0.0
        self._read_at_s = 0.0
        self._reads_since_full = _READS_AFTER_BURST
        self._is_quiet = False
        self._had_burst = False

    @property
    def positions(self) -> dict[Partition, int]:
        return self._feed.positions

    @property
    def tallies(self) -> dict[str, TopicTally]:
        """Of the topics that it has a partition of."""
        return {partition.topic: self._feed.tallies[partition.topic] for partition in self._assigned}

    @property
    def has_dead_letters(self) -> bool:
        return bool(self._letters)

    @property
    def wants_commit(self) -> bool:
        """The end of a burst is not left for the next round, so that lag shows as gone when it is."""
        return self._letters.is_full or (self._had_burst and self._is_quiet)

    def step(self, wait_s: float) -> bool:
        """Takes in one batch. Gives whether more is waiting."""
        started_s = self._clock.steady_s()
        self._open_partitions()
        if self.positions and self._visit.is_due(started_s):
            self._visit_some()
        if not self.positions or self._letters.is_full or self._is_held():
            self.finish()
            time.sleep(wait_s)
            return False

        fetched = self._gather(wait_s)
        self._offer()
        if fetched.trouble:
            self._reporter.troubles.report(f"kafka {self.role}", fetched.trouble)
        if fetched.lost or not fetched.full:
            self.finish()
        self._lost |= {partition: self.positions[partition] for partition in fetched.lost}
        self._feed.close(fetched.lost)
        self._step_took_s = self._clock.steady_s() - started_s
        return fetched.full

    def step_briefly(self) -> bool:
        """For a caller that waits for something else. It takes a batch only from a backlog, and if that is quick."""
        return self._reads_since_full == 0 and self._step_took_s < _BRIEF_STEP_S and self.step(0)

    def assign(self, partitions: Collection[Partition], revoked: Iterable[Partition]) -> None:
        """What is held of a revoked partition is discarded. If it is ours again, it starts from the group's offset."""
        if gone := self._assigned.intersection(revoked):
            self.finish()
            self._feed.close(gone)
            self._letters.discard(gone)
            for partition in gone:
                del self._feed.skipped[partition]
                self._committed.pop(partition, None)
            self._lost = {partition: at for partition, at in self._lost.items() if partition not in gone}
            self._finder.cancel()
        self._assigned = set(partitions)

    def adopt(self, setup: Setup) -> None:
        self.finish()
        self._setup = setup
        self._feed.follow(setup, setup.pools)
        self._visit_anew()

    def visit_all(self) -> None:
        self._offer(self._setup.pools)
        self.finish()

    def finish(self) -> None:
        """Waits for the batches that are under way."""
        while self._writing is not _NO_OFFER or self._queued is not _NO_OFFER:
            self._move_up(_NO_OFFER)

    def progress(self) -> Progress:
        self.finish()
        return Progress(self._moved_offsets(), self._letters.pending(), self._feed.skipped.copy())

    def committed(self, progress: Progress) -> None:
        """What it has taken in since then is left for the next commit."""
        self._committed |= progress.offsets
        self._letters.remove(progress.letters)
        self._reporter.inputs.count_skipped(progress.skipped)
        self._feed.skipped -= progress.skipped
        if self._is_quiet and not self._moved_offsets():
            self._had_burst = False

    def close(self) -> None:
        self._reader.close()

    def _open_partitions(self) -> None:
        unopened = self._assigned - self.positions.keys()
        starts = self._finder.poll(self._setup, unopened, self._lost, self._clock.steady_s())
        if starts is None:
            return
        self.finish()
        self._feed.open(starts.offsets)
        self._lost = {partition: at for partition, at in self._lost.items() if partition not in starts.offsets}
        self._visit_anew()
        for partition in starts.truncated:
            for copy in self._setup.copies():
                self._catch_up.read_again(copy, partition, starts.offsets[partition])

    def _gather(self, wait_s: float) -> Fetched:
        """Waiting lets a batch grow. It also grew while the loop did other work, so that time counts."""
        if self._reads_since_full < _READS_AFTER_BURST:
            wait_s = min(wait_s, _WAIT_AFTER_BURST_S)
        elif not self._is_quiet:
            wait_s = max(0.0, wait_s - (self._clock.steady_s() - self._read_at_s))
        fetched = self._feed.gather(wait_s)
        self._read_at_s = self._clock.steady_s()
        self._reads_since_full = 0 if fetched.full else self._reads_since_full + 1
        self._had_burst |= fetched.full
        self._is_quiet = not fetched.messages
        return fetched

    def _moved_offsets(self) -> dict[Partition, int]:
        positions = self._lost | self.positions
        return {partition: at for partition, at in positions.items() if at != self._committed.get(partition)}

    def _visit_anew(self) -> None:
        self._unvisited = None
        self._visit.expire()

    def _visit_some(self) -> None:
        """So that each pool has its turn once in a chore period."""
        pool_ids = self._unvisited or list(self._setup.pools)
        count = len(pool_ids) if self._unvisited is None else _POOLS_VISITED_AT_ONCE
        self._unvisited = pool_ids[count:]
        self._offer(set(pool_ids[:count]))
        self.finish()
        visits = max(1, ceil(len(self._setup.pools) / _POOLS_VISITED_AT_ONCE))
        period_s = self._setup.chore_period_s / (_HELD_SPEED_UP if self._is_held() else 1)
        self._visit.set(self._clock.steady_s() + period_s / visits)

    def _is_held(self) -> bool:
        """While no pool can take anything, records wait in Kafka, where they show as lag."""
        return bool(self._stuck) and all(copy.key in self._stuck for copy in self._setup.copies())

    def _offer(self, visited: Collection[str] = ()) -> None:
        pools = self._setup.pools
        positions = self.positions
        jobs = self._feed.jobs(
            lambda pool_id: ((copy, positions) for copy in pools[pool_id]), self._clock.now(), visited
        )
        self._move_up(_Offer({copy: Queued(job) for copy, job in jobs.items()}, visited))

    def _move_up(self, offer: _Offer) -> None:
        """Waits for the batch that is being written, sends the queued one, and queues this one."""
        results = self._pipeline.finish()
        self._conclude(self._writing, {copy: results[copy] for copy in self._writing.jobs})
        self._writing = self._queued
        self._queued = offer
        self._pipeline = Pipeline(in_turn(self._writing.jobs, offer.jobs))
        self._pipeline.go_on_to_writes()
        del results  # only now, so that the batch (`Applied.spent`) is freed while Redis works

    def _conclude(self, offer: _Offer, results: Mapping[StoredPool, Applied | StoreTrouble]) -> None:
        self._stuck.difference_update(copy.key for copy in results if copy.rules.pool_id in offer.visited)
        answers = self._reporter.applied(results)
        self._stuck.update(copy.key for copy in results if copy not in answers or answers[copy].gaps)
        for copy, applied in answers.items():
            # As a rule a cursor is ahead because another reader was. A catch-up checks that the log is that long.
            doubtful = applied.gaps | applied.ahead if copy.rules.pool_id in offer.visited else applied.gaps
            for name in doubtful:
                self._catch_up.want(copy, Partition.named(name), applied.ends[name])
            self._catch_up.took(copy, applied)
