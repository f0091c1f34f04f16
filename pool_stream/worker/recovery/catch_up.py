"""Brings copies of pools that are behind up to date, beside the loop, so that the others are not held up.

This is all of recovery: a copy may be one batch behind, rolled back, empty or new. The loop
says which offset it wants a cursor to reach, and a `Reading` on a thread of its own takes it there.
A `Backfill`, also on a thread of its own, reads a range that lies before the cursors.
"""

import threading
from collections.abc import Collection
from concurrent.futures import Future

from pool_stream.background import in_background
from pool_stream.clock import Clock
from pool_stream.domain.partition import Partition
from pool_stream.kafka.topics import Cluster
from pool_stream.store.applying import Applied
from pool_stream.store.shards import StoredPool
from pool_stream.worker.recovery.backfill import Backfill
from pool_stream.worker.recovery.claim import Claim
from pool_stream.worker.recovery.reading import Reading
from pool_stream.worker.recovery.wanted import Wanted
from pool_stream.worker.setup import Setup
from pool_stream.worker.telemetry.reporter import Reporter

_MAX_READINGS = 2  # for each store and distance
_MAX_BACKFILLS = 8


class CatchUp:
    def __init__(self, setup: Setup, cluster: Cluster, reporter: Reporter, clock: Clock) -> None:
        self._setup = setup
        self._cluster = cluster
        self._reporter = reporter
        self._clock = clock
        self._wanted = Wanted()
        self._closed = threading.Event()
        self._readings: dict[Future[None], tuple[str, int]] = {}  # with their store and distance
        self._backfills: dict[Future[None], Backfill] = {}
        self._owned: frozenset[str] = frozenset()

    def adopt(self, setup: Setup) -> None:
        self._setup = setup

    def want(self, copy: StoredPool, partition: Partition, offset: int) -> None:
        self._wanted.want(copy.key, partition, offset)

    def took(self, copy: StoredPool, applied: Applied) -> None:
        """From live intake. Where the copy is in step again, a reading would only race with that."""
        if self._wanted.wants(copy.key):
            in_step = applied.ends.keys() - applied.gaps - applied.ahead
            self._wanted.reached(copy.key, {Partition.named(name): applied.ends[name] for name in in_step})

    def read_again(self, copy: StoredPool, partition: Partition, offset: int) -> None:
        """The partition lost its end, so the copy's cursor proves nothing."""
        self._wanted.want(copy.key, partition, offset, is_truncated=True)

    def lead(self, copies: Collection[StoredPool]) -> None:
        """All the copies of owned pools that are empty, or wait for their owner to read recalls in time order."""
        self._wanted.lead([copy.key for copy in copies])

    def backfill(self, copies: Collection[StoredPool], owned: Collection[str]) -> None:
        """The current copies that have a range to read, and the ids of all the pools that are owned."""
        self._owned = frozenset(owned)
        taken = {key for backfill in self._backfills.values() for key in backfill.keys}
        if (keys := frozenset(copy.key for copy in copies) - taken) and len(self._backfills) < _MAX_BACKFILLS:
            backfill = Backfill(
                keys=keys,
                is_owned=lambda key: key[1] in self._owned,
                latest_setup=lambda: self._setup,
                closed=self._closed,
                cluster=self._cluster,
                reporter=self._reporter,
                clock=self._clock,
            )
            self._backfills[in_background(backfill.run)] = backfill

    def forget(self, partitions: Collection[Partition]) -> None:
        self._wanted.forget(partitions)

    def step(self) -> None:
        """Starts readings for the copies that need one. A fault of ours in a reading is raised here."""
        for threads in (self._readings, self._backfills):
            for ended in [thread for thread in threads if thread.done()]:
                del threads[ended]
                ended.result()
        if not self._wanted:
            return
        for kind, keys in self._wanted.unclaimed(self._setup.pools, self._clock.steady_s()).items():
            if list(self._readings.values()).count(kind) < _MAX_READINGS:
                reading = Reading(
                    claim=Claim(keys, kind[1], self._wanted, self._clock),
                    latest_setup=lambda: self._setup,
                    closed=self._closed,
                    cluster=self._cluster,
                    reporter=self._reporter,
                    clock=self._clock,
                )
                self._readings[in_background(reading.run)] = kind

    def close(self) -> None:
        self._closed.set()
