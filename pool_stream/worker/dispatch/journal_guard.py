"""Notices that a journal partition has lost its end, and halts its pools.

Kafka then hands out the lost offsets again. A cursor past them would take new dispatches
for ones already settled, and their items would be sent in every round. So each
transaction names an offset that the partition is known to have reached, and is aborted if
a record lands before it. Three things know such an offset: the owner, from its own last
record; the consumer group, from earlier owners; and the pools' cursors in Redis.

Only `acknowledge` lifts a halt, whatever its cause, and that leaves a trace in the copy. A copy
that has neither the halt nor that trace has lost it, and gets it again. The primary's halt and its
end also go to the journal, where a restore finds them when no owner remembers.
"""

from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import replace

from pool_stream.background import in_background
from pool_stream.clock import Moment
from pool_stream.domain.partition import Partition
from pool_stream.domain.pool.state import HALT
from pool_stream.domain.recovery.cursors import Positioning, halt_message, lost_end
from pool_stream.kafka import journal
from pool_stream.kafka.clients import KafkaTrouble
from pool_stream.kafka.topics import Cluster
from pool_stream.kafka.transactions import Outgoing
from pool_stream.store import upkeep
from pool_stream.store.jobs import run_all
from pool_stream.store.link import PRIMARY
from pool_stream.store.shards import Key, StoredPool
from pool_stream.store.survey import Survey
from pool_stream.worker.schedule import Timer
from pool_stream.worker.setup import Setup
from pool_stream.worker.telemetry.reporter import Reporter

_RETRY_S = 0.5
_SUBJECT = "offsets journal"


class JournalGuard:
    def __init__(self, cluster: Cluster, reporter: Reporter) -> None:
        self._cluster = cluster
        self._reporter = reporter
        self._reached: dict[Partition, int] = {}
        self._look_up: Future[dict[Partition, int]] | None = None
        self._retry = Timer()
        self._unrecorded: dict[Key, str] = {}  # halts that a copy in Redis has yet to take
        self._halts: dict[Partition, dict[Key, str]] = {}  # a text is empty once it is acknowledged
        self._journaled: dict[Partition, dict[str, str]] = {}  # what this owner last wrote of them, by pool

    @property
    def reached(self) -> Mapping[Partition, int]:
        """Of our partitions, those whose group offset has been looked up. No other may be written to."""
        return self._reached

    def assign(self, partitions: Collection[Partition], revoked: Iterable[Partition], now: Moment) -> None:
        """Looks up the group's offsets of new partitions, without waiting for the answer."""
        for partition in revoked:
            self._reached.pop(partition, None)
            self._journaled.pop(partition, None)
            self._look_up = None
        # Another owner may see the acknowledgement, which this one would then miss.
        self._halts = {partition: halts for partition, halts in self._halts.items() if partition in partitions}
        if self._look_up and self._look_up.done():
            self._take_answer(self._look_up, now)
            self._look_up = None
        new = [partition for partition in partitions if partition not in self._reached]
        if new and not self._look_up and self._retry.is_due(now.steady_s):
            self._look_up = in_background(lambda: dict.fromkeys(new, 0) | self._cluster.last_committed(new))

    def has_reached(self, partition: Partition, offset: int) -> None:
        self._reached[partition] = max(offset, self._reached[partition])

    def surveyed(self, copy: StoredPool, partition: Partition, survey: Survey) -> Survey:
        """Gives the survey, with a halt that Redis still lacks."""
        halts = self._halts.setdefault(partition, {})
        known = halts.get(copy.key)
        if known and HALT not in survey.problems and survey.acknowledged_halt != known:
            self._unrecorded[copy.key] = known
        if halt := self._unrecorded.get(copy.key) or survey.problems.get(HALT):
            halts[copy.key] = halt
            return replace(survey, problems=survey.problems | {HALT: halt})
        if survey.acknowledged_halt:
            halts[copy.key] = ""
        # Not while it is halted, when its cursor may be past the end.
        self.has_reached(partition, survey.furthest.get(partition.name, 0))
        return survey

    def halt(self, setup: Setup, ends: Mapping[Partition, int], now: Moment) -> None:
        """These partitions have lost records, and now end here. Any of their pools may have had some among those."""
        self._reached |= ends
        for copy in setup.copies():
            pool_id = copy.rules.pool_id
            partition = setup.layout.journal_partition(pool_id)
            if partition in ends:
                halt = halt_message(pool_id, lost_end(partition, ends[partition]))
                self._unrecorded[copy.key] = halt
                self._halts.setdefault(partition, {})[copy.key] = halt
        self.record_halts(setup, now)

    def news(self, journal_partitions: int, now: Moment) -> list[Outgoing]:
        """The halts and acknowledgements that the journal lacks."""
        records = []
        for partition, pool_id, halt in self._unjournaled():
            value = journal.encode(journal.Halt(pool_id, halt, partitions=journal_partitions, at=now.ms))
            records.append(Outgoing(partition.topic, pool_id.encode(), value, partition.number))
        return records

    def news_committed(self) -> None:
        for partition, pool_id, halt in self._unjournaled():
            self._journaled.setdefault(partition, {})[pool_id] = halt

    def record_halts(self, setup: Setup, now: Moment) -> None:
        """Tries again for each copy that was unreachable, or not set up."""
        jobs = {
            copy: upkeep.position(copy, Positioning(problems={HALT: message}), now.ms)
            for key, message in self._unrecorded.items()
            if (copy := setup.copy(key))
        }
        for copy, is_recorded in self._reporter.answered(run_all(jobs)).items():
            if is_recorded:
                del self._unrecorded[copy.key]

    def _unjournaled(self) -> list[tuple[Partition, str, str]]:
        return [
            (partition, pool_id, halt)
            for partition in self._halts.keys() & self._reached.keys()
            for (store, pool_id), halt in self._halts[partition].items()
            if store == PRIMARY and self._journaled.get(partition, {}).get(pool_id) != halt
        ]

    def _take_answer(self, look_up: Future[dict[Partition, int]], now: Moment) -> None:
        try:
            # A halt may have come meanwhile, and then the group's offset is among the lost ones.
            self._reached = look_up.result() | self._reached
        except KafkaTrouble as trouble:
            self._reporter.troubles.report(_SUBJECT, trouble)
            self._retry.set(now.steady_s + _RETRY_S)
        else:
            self._reporter.troubles.clear(_SUBJECT)
