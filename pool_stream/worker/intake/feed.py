"""Sorts what a reader fetches into a span for each pool. Live intake and catch-up both feed the store through this."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from math import inf
from typing import Any

from pool_stream.domain.errors import Refusal
from pool_stream.domain.faults import INTERNAL_ERROR
from pool_stream.domain.partition import JOURNAL, OUTCOMES, RECALLS, Partition
from pool_stream.domain.records.decoder import Decoded
from pool_stream.domain.records.messages import Unavailable
from pool_stream.domain.wording import shown, suggestion
from pool_stream.kafka import journal
from pool_stream.kafka.decoders import input_decoders
from pool_stream.kafka.merging import AnyReader
from pool_stream.kafka.reader import Fetched, Message
from pool_stream.store import changes
from pool_stream.store.applying import BATCH, Applied, batch_size, most_ids
from pool_stream.store.jobs import Job
from pool_stream.store.shards import StoredPool
from pool_stream.store.spans import Span
from pool_stream.worker.intake.gathered import ByPool, Gathered
from pool_stream.worker.intake.holds import Holds
from pool_stream.worker.setup import Setup
from pool_stream.worker.telemetry.reporter import Reporter

_MAX_GATHERED = 40_000  # records; with many pools, big batches are what keeps the cost of each low
_MAX_GATHERED_BYTES = 16 * 1024 * 1024
_MAX_LOAD = 0.95  # a batch that turns out too long is cut up, and its parts are waited for
_MAX_POOLS_TO_SUGGEST = 50

OnRefusal = Callable[[Partition, Message, Refusal], None]
# Gives a pool's copies that are to be fed, each with the partitions that it takes.
Takers = Callable[[str], Iterable[tuple[StoredPool, Collection[Partition]]]]
_Apply = Callable[[StoredPool, list[Span[Any]], int], Job[Applied]]
_Decode = Callable[[Partition, list[Message], ByPool], None]


class Feed:
    def __init__(
        self,
        role: str,
        setup: Setup,
        reader: AnyReader,
        reporter: Reporter,
        on_refusal: OnRefusal | None = None,
        max_read_bytes: float = inf,
        apply: _Apply | None = None,
    ) -> None:
        """Without `on_refusal`, unusable records are passed over: live intake writes their dead letters.

        `apply` takes the place of the role's usual change.
        """
        self._setup = setup
        self._reader = reader
        self._reporter = reporter
        self._on_refusal = on_refusal
        is_live = on_refusal is not None
        by_role: dict[str, tuple[_Decode, _Apply]] = {
            RECALLS: (self._records, partial(changes.admit, max_read_bytes=max_read_bytes, is_live=is_live)),
            OUTCOMES: (self._records, changes.record),
            JOURNAL: (self._settlements, changes.settle),
        }
        self._decode, usual = by_role[role]
        self._apply = apply or usual
        self._decoders = input_decoders(setup.config, waits=False)
        self._holds = Holds(reader, reporter.troubles, is_live=is_live)
        self.tallies = {topic: decoder.tally for topic, decoder in self._decoders.items()}
        self.skipped: Counter[Partition] = Counter()  # live intake takes off those that it has committed
        self._gathered = Gathered()
        self._fetch = BATCH  # messages in one read
        # Both by pool. A pool has been offered all its records before its starts.
        self._starts: dict[str, dict[Partition, int]] = {}
        self._most_ids: dict[str, int] = {}

    @property
    def positions(self) -> dict[Partition, int]:
        return self._reader.positions

    @property
    def pool_ids(self) -> Collection[str]:
        return self._starts.keys()

    @property
    def held(self) -> set[Partition]:
        """Those that have waited a while for the schema registry."""
        return self._holds.lasting

    def follow(self, setup: Setup, pool_ids: Collection[str]) -> None:
        """Gathers for these pools from here on."""
        self._setup = setup
        for decoder in self._decoders.values():
            decoder.set_pools(pool_ids)
        self._starts = {pool_id: self._starts.get(pool_id) or dict(self.positions) for pool_id in pool_ids}
        primaries = {pool_id: setup.pools[pool_id][0] for pool_id in pool_ids}
        self._most_ids = {pool_id: most_ids(copy) for pool_id, copy in primaries.items()}
        # One read must be too much neither for a call, nor for the loop if each event goes to many pools.
        fitting = map(batch_size, primaries.values())
        records_an_event = max(decoder.records_an_event for decoder in self._decoders.values())
        self._fetch = max(1, min(BATCH, _MAX_GATHERED // max(1, records_an_event), *fitting))

    def open(self, starts: Mapping[Partition, int]) -> None:
        self._reader.add(starts)
        for of_pool in self._starts.values():
            of_pool.update(starts)

    def close(self, partitions: Iterable[Partition]) -> None:
        closed = list(partitions)
        self._reader.remove(closed)
        self._holds.discard(closed)

    def gather(self, wait_s: float) -> Fetched:
        """Reads until another fetch would be too much for one call, or nothing more waits. Gives the last fetch."""
        self._holds.review()
        events = 0
        size = 0
        load = 0.0
        while True:
            fetched = self._reader.read(self._fetch, wait_s)
            for partition, messages in fetched.messages.items():
                events += len(messages)
                size += sum(map(len, messages))
                self._sort(partition, messages)
            is_at_limit = max(events, len(self._gathered)) >= _MAX_GATHERED or size >= _MAX_GATHERED_BYTES
            growth = self._gathered.load(self._most_ids) - load
            load += growth
            if is_at_limit or load + growth > _MAX_LOAD or not fetched.full or fetched.lost or fetched.trouble:
                return fetched
            wait_s = 0

    def jobs(self, takers: Takers, now: int, visited: Collection[str] = ()) -> dict[StoredPool, Job[Applied]]:
        """Offers what was gathered. The `visited` pools get an empty span of each partition with no records.

        An offer is made once. If it fails, the next one finds a gap, and that starts a catch-up.
        """
        positions = self.positions
        names = {partition: partition.name for partition in positions}
        by_pool = self._gathered.take()
        for pool_id in self._starts.keys() & visited:
            by_pool[pool_id] = {partition: [] for partition in positions} | by_pool.get(pool_id, {})
        jobs = {}
        for pool_id, gathered in by_pool.items():
            starts = self._starts[pool_id]
            spans = {}
            for partition, records in gathered.items():
                end = positions[partition]
                spans[partition] = Span(names[partition], starts[partition], end, records)
                starts[partition] = end
            for copy, taken in takers(pool_id):
                if offered := [span for partition, span in spans.items() if partition in taken]:
                    jobs[copy] = self._apply(copy, offered, now)
        return jobs

    def take(self) -> list[Any]:
        """What was gathered, for a caller that only looks."""
        by_pool = self._gathered.take()
        return [record for of_pool in by_pool.values() for records in of_pool.values() for record in records]

    def _sort(self, partition: Partition, messages: list[Message]) -> None:
        by_pool = self._gathered.of(partition)
        self._decode(partition, messages, by_pool)
        for pool_id in sorted(by_pool.keys() - self._starts.keys()):
            strangers = by_pool.pop(pool_id)
            if self._on_refusal:
                self._refuse_strangers(partition, messages, pool_id, strangers)

    def _records(self, partition: Partition, messages: list[Message], by_pool: ByPool) -> None:
        decoded = self._decode_available(partition, messages)
        self.skipped[partition] += decoded.skipped
        for message, refusal in decoded.refused:
            self._refuse(partition, message, refusal)
        for record in decoded.records:
            by_pool[record.pool_id].append(record)

    def _decode_available(self, partition: Partition, messages: list[Message]) -> Decoded:
        """Those before the first that must wait for its schema. The partition is held there."""
        while True:  # each turn has fewer messages
            try:
                return self._decoders[partition.topic].decode(messages, partition.name)
            except Unavailable as unavailable:
                self._holds.add(partition, unavailable)
                messages = [one for one in messages if (one.offset() or 0) < self.positions[partition]]

    def _settlements(self, partition: Partition, messages: list[Message], by_pool: ByPool) -> None:
        for message in messages:
            record = journal.decode(message.value(), self._setup.layout.journal.partitions)
            if isinstance(record, journal.Round):
                by_pool[record.pool_id] += record.settlements(message.offset() or 0)
            elif record is None:
                self._reporter.troubles.report(
                    "journal",
                    f"{partition} has a record at offset {message.offset()} that pool-stream did not write. "
                    "It is ignored. Keep other producers away from the journal.",
                )

    def _refuse(self, partition: Partition, message: Message, refusal: Refusal) -> None:
        if refusal.code == INTERNAL_ERROR:
            self._reporter.fault(refusal)
        if self._on_refusal:
            self._on_refusal(partition, message, refusal)

    def _refuse_strangers(
        self, partition: Partition, messages: list[Message], pool_id: str, records: list[Any]
    ) -> None:
        pools = self._setup.config.pools
        hint = f"; {suggestion(pool_id, pools)}" if len(pools) <= _MAX_POOLS_TO_SUGGEST else ""
        refusal = Refusal("unknown_pool", f"no pool is called {shown(pool_id)}{hint}")
        for record in records:
            message = messages[bisect_left(messages, record.offset, key=Message.offset)]
            self._refuse(partition, message, refusal)
