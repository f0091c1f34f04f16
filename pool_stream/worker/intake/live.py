"""Live intake: applies this worker's recall or outcome partitions to every pool that is in step with them.

- Each batch is offered once. A copy that does not take it has a gap, and is handed to `CatchUp`.
- Python and Redis work at the same time: Redis writes a batch and reads for the next while Python decodes a third.
- A batch goes only to the pools that it has records for. Now and then each pool also gets an empty one: see `visits`.
"""

import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import NamedTuple

from pool_stream.clock import Clock
from pool_stream.domain.partition import Partition
from pool_stream.domain.records.matches import TopicTally
from pool_stream.kafka.reader import Reader
from pool_stream.kafka.topics import Cluster
from pool_stream.store.applying import Applied
from pool_stream.store.link import StoreTrouble
from pool_stream.store.queued import BatchQueue
from pool_stream.store.shards import Key, StoredPool
from pool_stream.worker.intake.bursts import Bursts
from pool_stream.worker.intake.feed import Feed
from pool_stream.worker.intake.letters import Letters, PendingLetters
from pool_stream.worker.intake.offsets import OffsetFinder
from pool_stream.worker.intake.visits import Visits
from pool_stream.worker.recovery.catch_up import CatchUp
from pool_stream.worker.setup import Setup
from pool_stream.worker.telemetry.reporter import Reporter

# Of one pool's held items in a batch. Past this, the pool goes on beside the loop.
_MAX_READ_BYTES = 16 * 1024 * 1024

_HELD_SPEED_UP = 5  # while no pool takes anything, only a visit finds out when one does again
_BRIEF_STEP_S = 0.05


class Progress(NamedTuple):
    """What an intake has to commit. Dead letters and skipped events count once, as they go with their offsets."""

    offsets: dict[Partition, int]
    letters: Letters
    skipped: Counter[Partition]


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
        self._batches: BatchQueue[StoredPool, Applied] = BatchQueue()
        self._stuck: set[Key] = set()  # copies that did not take their last offer
        self._visits = Visits()
        self._bursts = Bursts()
        self._is_brief = False  # its last step was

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
        return self._letters.is_full or self._bursts.wants_commit

    def step(self, wait_s: float) -> bool:
        """Takes in one batch. Gives whether more is waiting."""
        started_s = self._clock.steady_s()
        self._open_partitions()
        self._visit()
        if not self.positions or self._letters.is_full or self._is_held():
            self.finish()
            time.sleep(wait_s)
            return False

        fetched = self._feed.gather(self._bursts.wait_s(wait_s, self._clock.steady_s()))
        self._bursts.read(self._clock.steady_s(), was_full=fetched.full, was_empty=not fetched.messages)
        self._offer()
        if fetched.trouble:
            self._reporter.troubles.report(f"kafka {self.role}", fetched.trouble)
        if fetched.lost or not fetched.full:
            self.finish()
        self._lost |= {partition: self.positions[partition] for partition in fetched.lost}
        self._feed.close(fetched.lost)
        self._is_brief = self._clock.steady_s() - started_s < _BRIEF_STEP_S
        return fetched.full

    def step_briefly(self) -> bool:
        """For a caller that waits for something else. It takes a batch only from a backlog, and if that is quick."""
        return self._bursts.has_backlog and self._is_brief and self.step(0)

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
        self._visits.make_all_due()

    def wind_up(self) -> None:
        """Moves every cursor as far as it has read. The last rounds then take in nothing more."""
        self._offer(self._setup.pools)
        self.finish()
        self._is_brief = False

    def finish(self) -> None:
        """Waits for the batches that are under way."""
        self._batches.finish()

    def progress(self) -> Progress:
        self.finish()
        return Progress(self._moved_offsets(), self._letters.pending(), self._feed.skipped.copy())

    def committed(self, progress: Progress) -> None:
        """What it has taken in since then is left for the next commit."""
        self._committed |= progress.offsets
        self._letters.remove(progress.letters)
        self._reporter.inputs.count_skipped(progress.skipped)
        self._feed.skipped -= progress.skipped
        if not self._moved_offsets():
            self._bursts.all_committed()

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
        self._visits.make_all_due()
        for partition in starts.truncated:
            for copy in self._setup.copies():
                self._catch_up.read_again(copy, partition, starts.offsets[partition])

    def _moved_offsets(self) -> dict[Partition, int]:
        positions = self._lost | self.positions
        return {partition: at for partition, at in positions.items() if at != self._committed.get(partition)}

    def _visit(self) -> None:
        period_s = self._setup.chore_period_s / (_HELD_SPEED_UP if self._is_held() else 1)
        if self.positions and (due := self._visits.take_due(self._setup.pools, period_s, self._clock.steady_s())):
            self._offer(due)
            self.finish()

    def _is_held(self) -> bool:
        """While no pool can take anything, records wait in Kafka, where they show as lag."""
        return bool(self._stuck) and all(copy.key in self._stuck for copy in self._setup.copies())

    def _offer(self, visited: Collection[str] = ()) -> None:
        pools = self._setup.pools
        positions = self.positions
        jobs = self._feed.jobs(
            lambda pool_id: ((copy, positions) for copy in pools[pool_id]), self._clock.now(), visited
        )
        self._batches.add(jobs, on_done=partial(self._conclude, visited))

    def _conclude(self, visited: Collection[str], results: Mapping[StoredPool, Applied | StoreTrouble]) -> None:
        self._stuck.difference_update(copy.key for copy in results if copy.rules.pool_id in visited)
        answers = self._reporter.applied(results)
        self._stuck.update(copy.key for copy in results if copy not in answers or answers[copy].gaps)
        for copy, applied in answers.items():
            # As a rule a cursor is ahead because another reader was. A catch-up checks that the log is that long.
            doubtful = applied.gaps | applied.ahead if copy.rules.pool_id in visited else applied.gaps
            for name in doubtful:
                self._catch_up.want(copy, Partition.named(name), applied.ends[name])
            self._catch_up.took(copy, applied)
