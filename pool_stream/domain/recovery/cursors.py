"""What a copy of a pool does about each cursor that Kafka's logs no longer bear out.

| The cursor is           | Because                        | Recalls, outcomes | Journal |
|-------------------------|--------------------------------|-------------------|---------|
| missing                 | the partition or topic is new  | start reading     | halt    |
| before the log's start  | retention removed records      | skip, and say so  | halt *  |
| past the log's end      | an unclean leader election     | read again, say so| halt    |

A lost recall costs a review. A lost journal record could cost a double dispatch, so only
a person may accept it. (*) Unless the marks that it made would have been purged by now.

A lost end is the worst: Kafka uses those offsets again, and a cursor that stayed past
them would take the new records for ones already applied.

A cursor that starts far back in a recall partition would keep new recalls waiting. So it starts
at the end, and what it passes over becomes a *backfill*: a range with a cursor of its own.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Protocol

from pool_stream.domain.partition import RECALLS, Partition
from pool_stream.domain.pool.state import HALT
from pool_stream.domain.recovery.checkpoints import Backfills, Checkpoint
from pool_stream.domain.recovery.start import Start
from pool_stream.domain.rules import PoolRules

BACKFILL_FROM_OFFSETS = 100_000  # fewer take a second or two, and are read before anything is sent


@dataclass(slots=True)
class Positioning:
    """Moves of a copy's cursors, other than by applying records. Keys are partitions' names."""

    create: bool = False  # set up the shards that are empty, and leave the others alone
    load_id: str = ""  # with `create`: they have been loaded from a checkpoint
    add: dict[str, int] = field(default_factory=dict)  # where there is no cursor
    reset: dict[str, int] = field(default_factory=dict)  # back, and forget where it was
    skip: dict[str, int] = field(default_factory=dict)  # forward
    goals: dict[str, int] = field(default_factory=dict)  # the copy is behind until there
    horizon: int = 0
    shard_horizons: list[int] = field(default_factory=list)  # the later of the two counts
    problems: dict[str, str] = field(default_factory=dict)  # shown until acknowledged
    forget_problems: bool = False
    in_order: bool = False  # until it reaches its goals, only the owner reads recalls into it, in time order
    backfill: Backfills = field(default_factory=dict)  # ranges to read beside live intake
    backfilled: Backfills = field(default_factory=dict)  # those that have been read, each up to this offset
    unchecked: int | None = None  # offsets that a backfill has yet to search for withdrawals
    wants_checkpoint: bool = False


class Logs(Protocol):
    """What Kafka has. It must have been asked after the cursors were read."""

    def earliest(self, partition: Partition) -> int: ...

    def written(self, partition: Partition) -> int:
        """The log's end."""

    def readable(self, partition: Partition) -> int:
        """The end of what is committed."""

    def at_time(self, partition: Partition, time_ms: int) -> int: ...

    def oldest_time(self, partition: Partition) -> int | None:
        """The timestamp of the first record, if there is one."""


@dataclass(frozen=True, slots=True)
class Positioner:
    """Decides for one pool."""

    rules: PoolRules
    inputs: Sequence[Partition]
    journal: Partition
    logs: Logs
    now: int
    reads_back_to: int  # the time from which a topic is read that the pool has never read
    truncated: Collection[Partition] = ()  # seen to lose their end; they may have grown since

    def set_up(self, start: Start | None) -> Positioning:
        """For an empty copy. Without a start, it reads all that the journal has."""
        cursors = dict(start.cursors) if start else {}
        cursors.setdefault(self.journal.name, self.logs.earliest(self.journal))
        planned = self._check(cursors, furthest=cursors)
        for partition in (*self.inputs, self.journal):
            if partition.name in cursors:
                planned.add[partition.name] = cursors[partition.name]
        planned.shard_horizons = start.horizons if start else []
        return self._creating(planned, start)

    def go_on_from(self, checkpoint: Checkpoint, load_id: str, start: Start) -> Positioning:
        """For shards that have just been loaded."""
        planned = self._check(start.cursors | checkpoint.cursors, start.cursors | checkpoint.furthest)
        planned.load_id = load_id
        return self._creating(planned, start)

    def mend(self, cursors: Mapping[str, int], furthest: Mapping[str, int]) -> Positioning:
        """`cursors` are those of the shard that has read least, `furthest` of the one that has read most."""
        planned = self._check(cursors, furthest)
        self._backfill_if_far(planned)
        return planned

    def has_lost_records(self, cursors: Mapping[str, int]) -> bool:
        """Whether retention has removed input that these cursors had not read."""
        return any(cursors.get(partition.name, inf) < self.logs.earliest(partition) for partition in self.inputs)

    def _creating(self, planned: Positioning, start: Start | None) -> Positioning:
        planned.create = True
        planned.goals = {partition.name: self.logs.readable(partition) for partition in self.inputs}
        if start and start.halt:
            planned.problems[HALT] = start.halt
        self._backfill_if_far(planned)
        return planned

    def _backfill_if_far(self, planned: Positioning) -> None:
        ranges = {}
        for partition in self.inputs:
            name = partition.name
            if partition.role == RECALLS and name in planned.add and name not in planned.reset:
                ranges[name] = planned.skip.get(name, planned.add[name]), self.logs.readable(partition)
        if sum(end - first for first, end in ranges.values()) >= BACKFILL_FROM_OFFSETS:
            planned.backfill = ranges
            planned.skip |= {name: end for name, (_, end) in ranges.items()}

    def _check(self, cursors: Mapping[str, int], furthest: Mapping[str, int]) -> Positioning:
        planned = Positioning()
        known = [Partition.named(name) for name in cursors]
        for partition in self.inputs:
            if partition.name not in cursors:
                self._start_reading(partition, known, planned)
            elif partition in self.truncated or furthest[partition.name] > self.logs.written(partition):
                self._read_again(partition, furthest[partition.name], planned)
            elif cursors[partition.name] < self.logs.earliest(partition):
                self._skip_removed(partition, cursors[partition.name], planned)
        if loss := self._journal_loss(cursors, furthest, planned):
            planned.problems[HALT] = halt_message(self.rules.pool_id, loss)
        return planned

    def _start_reading(self, partition: Partition, known: list[Partition], planned: Positioning) -> None:
        topic_ids = {
            other.topic_id for other in known if (other.role, other.topic) == (partition.role, partition.topic)
        }
        if not topic_ids:  # a topic that is new to the pool
            planned.add[partition.name] = self.logs.at_time(partition, self.reads_back_to)
            return
        planned.add[partition.name] = self.logs.earliest(partition)
        if partition.topic_id not in topic_ids:
            planned.problems[f"topic {partition.topic}"] = (
                f"Topic {partition.topic} was deleted and created again. Pool {self.rules.pool_id} reads the new one "
                "from its start; what it had not read of the old one is lost, and what it holds from there can't be "
                f"restored. Have the producer send those records again, then {_acknowledge(self.rules.pool_id)}."
            )

    def _read_again(self, partition: Partition, cursor: int, planned: Positioning) -> None:
        """Kafka does not say where the loss began, so all is read that could still matter."""
        rules = self.rules
        reach_ms = rules.max_age_ms if partition.role == RECALLS else rules.pacing.review_timeout_ms
        planned.reset[partition.name] = self.logs.at_time(partition, self.now - reach_ms)
        planned.goals[partition.name] = self.logs.readable(partition)
        end = self.logs.written(partition)
        planned.problems[f"topic {partition.topic}"] = (
            f"{lost_end(partition, end)}. Pool {rules.pool_id} reads that partition again, so it misses no usable "
            f"new record, but an unusable one before offset {max(cursor, end)} may get no dead letter. What it had "
            "not read of the lost records is gone, and what it holds of them can't be restored. "
            f"Have the producer send them again, then {_acknowledge(rules.pool_id)}."
        )

    def _skip_removed(self, partition: Partition, cursor: int, planned: Positioning) -> None:
        earliest = self.logs.earliest(partition)
        planned.skip[partition.name] = earliest
        planned.problems[f"topic {partition.topic}"] = removed_message(self.rules.pool_id, partition, cursor, earliest)

    def _journal_loss(
        self, cursors: Mapping[str, int], furthest: Mapping[str, int], planned: Positioning
    ) -> str | None:
        journal = self.journal
        if journal.name not in cursors:
            return f"its journal was replaced by {journal.topic}, or that topic was created again"
        if furthest[journal.name] > self.logs.written(journal):
            return lost_end(journal, self.logs.written(journal))
        earliest = self.logs.earliest(journal)
        if cursors[journal.name] >= earliest:
            return None

        # Every dispatch that retention removed was made before the oldest record left.
        horizon = (self.logs.oldest_time(journal) or self.now) + self.rules.dedup_ttl_ms
        if horizon > self.now - self.rules.max_age_ms:
            return f"retention removed offsets {cursors[journal.name]} to {earliest - 1} of {journal} unread"
        planned.skip[journal.name] = earliest
        planned.horizon = horizon
        return None


def halt_message(pool_id: str, loss: str) -> str:
    return (
        f"Pool {pool_id} has stopped: {loss}, so it may not know of every dispatch. To go on, and accept that "
        f"items dispatched within the last dedup_ttl may be sent again, {_acknowledge(pool_id)}."
    )


def removed_message(pool_id: str, partition: Partition, first: int, end: int) -> str:
    return (
        f"Retention removed offsets {first} to {end - 1} of {partition} before pool {pool_id} had them. "
        f"It goes on after them. Have the producer send them again, raise retention.ms, then {_acknowledge(pool_id)}."
    )


def lost_end(partition: Partition, end: int) -> str:
    return f"Kafka lost the end of {partition}, which went back to offset {end}, as after an unclean leader election"


def _acknowledge(pool_id: str) -> str:
    return f"run `pool-stream acknowledge {pool_id}`"
