"""Sorts what a reader fetches into a span for each pool. Live intake and catch-up both feed the store through this."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from math import inf
from typing import Any

from pool_stream.domain.errors import Refusal
from pool_stream.domain.faults import INTERNAL_ERROR
from pool_stream.domain.partition import JOURNAL, OUTCOMES, RECALLS, Partition
from pool_stream.domain.pool.state import Settlement
from pool_stream.domain.records.decoder import Decoded
from pool_stream.domain.records.events import Outcome, Recall
from pool_stream.domain.records.messages import Unavailable
from pool_stream.domain.wording import shown, suggestion
from pool_stream.kafka import journal
from pool_stream.kafka.decoders import input_decoders
from pool_stream.kafka.merging import AnyReader
from pool_stream.kafka.reader import Fetched, Message
from pool_stream.store import changes
from pool_stream.store.applying import BATCH, Applied
from pool_stream.store.jobs import Job
from pool_stream.store.shards import StoredPool
from pool_stream.store.spans import Span
from pool_stream.worker.intake.holds import Holds
from pool_stream.worker.setup import Setup
from pool_stream.worker.telemetry.reporter import Reporter

_MAX_GATHERED = 40_000  # records; with many pools, big batches are what keeps the cost of each low
_MAX_GATHERED_BYTES = 16 * 1024 * 1024
_MAX_POOLS_TO_SUGGEST = 50

OnRefusal = Callable[[Partition, Message, Refusal], None]
# Gives a pool's copies that are to be fed, each with the partitions that it takes.
Takers = Callable[[str], Iterable[tuple[StoredPool, Collection[Partition]]]]
_Apply = Callable[[StoredPool, list[Span[Any]], int], Job[Applied]]
_Decode = Callable[[Partition, list[Message]], Mapping[str, list[Any]]]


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
        self.skipped: Counter[Partition] = Counter()  # live intake counts and clears them
        # Both by pool. A pool has been offered all its records before its starts.
        self._gathered: dict[str, dict[Partition, list[Any]]] = {}
        self._starts: dict[str, dict[Partition, int]] = {}

    @property
    def positions(self) -> dict[Partition, int]:
        return self._reader.positions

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

    def open(self, starts: Mapping[Partition, int]) -> None:
        self._reader.add(starts)
        for of_pool in self._starts.values():
            of_pool.update(starts)

    def close(self, partitions: Iterable[Partition]) -> None:
        closed = list(partitions)
        self._reader.remove(closed)
        self._holds.discard(closed)

    def gather(self, wait_s: float) -> Fetched:
        """Reads until some pool has a batch, or nothing more is waiting. Gives the last fetch."""
        self._holds.review()
        records = 0
        size = 0
        fullest = 0
        while True:
            fetched = self._reader.read(BATCH, wait_s)
            for partition, messages in fetched.messages.items():
                records += len(messages)
                size += sum(map(len, messages))
                fullest = max(fullest, self._sort(partition, messages))
            is_enough = fullest >= BATCH // 2 or records >= _MAX_GATHERED or size >= _MAX_GATHERED_BYTES
            if is_enough or not fetched.full or fetched.lost or fetched.trouble:
                return fetched
            wait_s = 0

    def jobs(self, takers: Takers, now: int, *, to_everyone: bool) -> dict[StoredPool, Job[Applied]]:
        """Offers what was gathered. With `to_everyone`, pools and partitions with no records get an empty span.

        An offer is made once. If it fails, the next one finds a gap, and that starts a catch-up.
        """
        positions = self.positions
        names = {partition: partition.name for partition in positions}
        jobs = {}
        for pool_id in self._starts if to_everyone else self._gathered:
            starts = self._starts[pool_id]
            gathered = self._gathered.get(pool_id, {})
            spans = {}
            for partition in positions if to_everyone else gathered:
                end = positions[partition]
                spans[partition] = Span(names[partition], starts[partition], end, gathered.get(partition, []))
                starts[partition] = end
            for copy, taken in takers(pool_id):
                if offered := [span for partition, span in spans.items() if partition in taken]:
                    jobs[copy] = self._apply(copy, offered, now)
        self._gathered = {}
        return jobs

    def take(self) -> list[Any]:
        """What was gathered, for a caller that only looks."""
        gathered = self._gathered
        self._gathered = {}
        return [record for of_pool in gathered.values() for records in of_pool.values() for record in records]

    def _sort(self, partition: Partition, messages: list[Message]) -> int:
        """Gives the most records that one shard of one of these pools can now expect."""
        fullest = 0
        for pool_id, records in self._decode(partition, messages).items():
            if pool_id in self._starts:
                of_pool = self._gathered.setdefault(pool_id, {})
                of_pool.setdefault(partition, []).extend(records)
                gathered = sum(map(len, of_pool.values()))
                fullest = max(fullest, gathered // self._setup.config.pools[pool_id].shards)
            elif self._on_refusal:
                self._refuse_strangers(partition, messages, pool_id, records)
        return fullest

    def _records(self, partition: Partition, messages: list[Message]) -> dict[str, list[Recall | Outcome]]:
        decoded = self._decode_available(partition, messages)
        self.skipped[partition] += decoded.skipped
        for message, refusal in decoded.refused:
            self._refuse(partition, message, refusal)
        by_pool = defaultdict(list)
        for record in decoded.records:
            by_pool[record.pool_id].append(record)
        return by_pool

    def _decode_available(self, partition: Partition, messages: list[Message]) -> Decoded:
        """Those before the first that must wait for its schema. The partition is held there."""
        while True:  # each turn has fewer messages
            try:
                return self._decoders[partition.topic].decode(messages, partition.name)
            except Unavailable as unavailable:
                self._holds.add(partition, unavailable)
                messages = [one for one in messages if (one.offset() or 0) < self.positions[partition]]

    def _settlements(self, partition: Partition, messages: list[Message]) -> dict[str, list[Settlement]]:
        by_pool: dict[str, list[Settlement]] = defaultdict(list)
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
        return by_pool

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
