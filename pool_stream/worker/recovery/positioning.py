"""Asks Kafka what `domain.recovery` needs to know, to choose where some copies start and to place their cursors."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import structlog

from pool_stream.domain.partition import CHECKPOINTS, OUTCOMES, RECALLS, Partition
from pool_stream.domain.pool.state import HALT
from pool_stream.domain.recovery import checkpoints, costs
from pool_stream.domain.recovery.checkpoints import Checkpoint, Seal
from pool_stream.domain.recovery.cursors import Positioner, Positioning
from pool_stream.domain.recovery.start import Start
from pool_stream.domain.times import format_time
from pool_stream.kafka import history
from pool_stream.kafka.checkpoints import is_whole
from pool_stream.kafka.clients import KafkaTrouble
from pool_stream.kafka.partitions import Layout
from pool_stream.kafka.topics import Cluster
from pool_stream.store.shards import StoredPool
from pool_stream.store.survey import Survey
from pool_stream.worker.recovery.restore_points import find_starts
from pool_stream.worker.setup import Setup

log = structlog.get_logger()

_SAME_TIME_MS = 60_000  # pools that start this close together share one look-up
_WORTH_A_LOAD_S = 2.0  # that it must save, for a copy in use to be emptied


@dataclass(eq=False)
class Origin:
    """Where a copy's empty shards start."""

    start: Start | None
    shards: list[int]
    checkpoint: Checkpoint | None = None
    load_id: str = ""  # once that is loaded
    passed_over: dict[str, str] = field(default_factory=dict)  # why, by the checkpoint's id

    def pass_over(self, seal: Seal, why: str) -> None:
        self.passed_over[seal.id] = f"that of {format_time(seal.at)} {why}"


class Placing:
    """For some copies, as they were surveyed."""

    def __init__(self, cluster: Cluster, setup: Setup, surveys: Mapping[StoredPool, Survey], now: int) -> None:
        self._cluster = cluster
        self._setup = setup
        self._surveys = surveys
        self._now = now
        self._logs = _Logs(cluster, setup.layout)
        self._starts: dict[str, Start | None] = {}

    def find_starts(self, behind: Collection[StoredPool]) -> None:
        """Those of the copies that are empty, and of those that a checkpoint may help."""
        shards = {
            copy.rules.pool_id: copy.rules.shards
            for copy, survey in self._surveys.items()
            if survey.empty_shards or copy in behind or self._positioner(copy).has_lost_records(survey.cursors)
        }
        if shards:
            self._starts = find_starts(self._cluster, self._setup.layout, shards)
            self.look_again()

    def look_again(self) -> None:
        """The logs must be asked after every cursor has been read, and a load takes time."""
        self._logs = _Logs(self._cluster, self._setup.layout)

    def origin(self, copy: StoredPool) -> Origin:
        origin = Origin(self._starts[copy.rules.pool_id], self._surveys[copy].empty_shards)
        self.choose_checkpoint(copy, origin)
        return origin

    def choose_checkpoint(self, copy: StoredPool, origin: Origin) -> None:
        """The latest that is not known to be of no use."""
        seals = origin.start.seals if origin.start else ()
        while checkpoint := checkpoints.latest(seals, copy.rules.shards, origin.shards, origin.passed_over):
            flawed = [(seal, flaw) for seal in checkpoint.seals.values() if (flaw := self._flaw(copy, origin, seal))]
            if not flawed:
                break
            origin.pass_over(*flawed[0])
        origin.checkpoint = checkpoint

    def has_history(self, copy: StoredPool, origin: Origin) -> bool:
        return origin.start is not None and not self._positioner(copy).has_lost_records(origin.start.cursors)

    def restore_s(self, checkpoint: Checkpoint) -> float:
        ends = {partition.name: self._logs.written(partition) for partition in self._logs.inputs}
        return costs.of_loading(checkpoint.seals.values()) + costs.catch_up_s(checkpoint.cursors, ends)

    def read_by_group(self) -> dict[Partition, int]:
        return {one: min(offset, self._logs.readable(one)) for one, offset in self._logs.committed.items()}

    def is_outdated(self, copy: StoredPool) -> bool:
        """Whether a copy that is in use is better loaded anew, as after a long outage or a rollback."""
        survey = self._surveys[copy]
        if survey.empty_shards or HALT in survey.problems or copy.rules.pool_id not in self._starts:
            return False
        origin = Origin(self._starts[copy.rules.pool_id], list(range(copy.rules.shards)))
        self.choose_checkpoint(copy, origin)
        checkpoint = origin.checkpoint
        if checkpoint is None:
            return False
        positioner = self._positioner(copy)
        has_more = positioner.has_lost_records(survey.cursors) and not positioner.has_lost_records(checkpoint.cursors)
        saved_s = costs.input_offsets(survey.cursors, checkpoint.cursors) * costs.READ_OWN_S
        is_quicker = saved_s > costs.of_loading(checkpoint.seals.values()) + _WORTH_A_LOAD_S
        # With a problem, its cursors may have been put back on purpose, and the journal may not say so yet.
        if not (has_more or (is_quicker and not survey.problems and not copy.link.is_full())):
            return False
        return self.has_history(copy, origin) or self._can_be_read(copy, checkpoint)

    def _can_be_read(self, copy: StoredPool, checkpoint: Checkpoint) -> bool:
        """If not, the copy may be all that is left of the pool."""
        try:
            if is_whole(self._cluster.config, checkpoint.seals):
                return True
            cause = "It is damaged."
        except KafkaTrouble as trouble:
            cause = str(trouble)
        log.warning(f"A copy that is far behind can't use the checkpoint, and reads on. {cause}", pool=copy.key[1])
        return False

    def plan(self, copy: StoredPool, origin: Origin | None, truncated: Collection[Partition]) -> Positioning:
        positioner = self._positioner(copy, truncated)
        if origin is None:
            survey = self._surveys[copy]
            return positioner.mend(survey.cursors, survey.furthest)

        names = {"pool": copy.rules.pool_id, "store": copy.link.role}
        if origin.start and origin.checkpoint:
            log.info("restoring the pool from a checkpoint", taken=format_time(origin.checkpoint.at), **names)
            planned = positioner.go_on_from(origin.checkpoint, origin.load_id, origin.start)
        else:
            log.info("setting up a new pool" if origin.start and origin.start.is_new else "restoring the pool", **names)
            planned = positioner.set_up(origin.start)
        planned.in_order = self._setup.needs_time_order(copy.rules.pool_id)
        if origin.passed_over:
            planned.problems["checkpoint"] = _passed_over_message(copy, origin)
            planned.wants_checkpoint = True
        return planned

    def _flaw(self, copy: StoredPool, origin: Origin, seal: Seal) -> str | None:
        offsets = self._logs.checkpoint_offsets.get(Partition.named(seal.partition))
        if seal.format > checkpoints.FORMAT:
            return "is from a later release"
        if offsets is None:
            return f"is in a topic that is gone or hidden, or that is not {self._setup.config.topics.checkpoints}"
        if seal.first_offset < offsets.start:
            return "has expired from its topic"
        if seal.end_offset > offsets.stop:
            return "was lost with the end of its partition"
        if self._positioner(copy).has_lost_records(seal.cursors) and self.has_history(copy, origin):
            return "is older than the input topics' first records"
        return None

    def _positioner(self, copy: StoredPool, truncated: Collection[Partition] = ()) -> Positioner:
        pool_id = copy.rules.pool_id
        return Positioner(
            rules=copy.rules,
            inputs=self._logs.inputs,
            journal=self._setup.layout.journal_partition(pool_id),
            logs=self._logs,
            now=self._now,
            reads_back_to=self._setup.reads_back_to(pool_id),
            truncated=truncated,
        )


def _passed_over_message(copy: StoredPool, origin: Origin) -> str:
    pool_id = copy.rules.pool_id
    instead = f"that of {format_time(origin.checkpoint.at)}" if origin.checkpoint else "the input topics' history"
    return (
        f"Pool {pool_id} could not be restored from its latest checkpoint: {'; '.join(origin.passed_over.values())}. "
        f"It started from {instead}. Have `pool-stream check` look at the checkpoint topic, "
        f"then run `pool-stream acknowledge {pool_id}`."
    )


class _Logs:
    """Each question is put to Kafka once, for all partitions."""

    def __init__(self, cluster: Cluster, layout: Layout) -> None:
        self.inputs = layout.of_role(RECALLS, OUTCOMES)
        self._cluster = cluster
        self._earliest = cluster.earliest(layout.partitions.values())
        self._written = cluster.written(layout.partitions.values())
        self._at_times: dict[int, dict[Partition, int]] = {}

    def earliest(self, partition: Partition) -> int:
        return self._earliest[partition]

    def written(self, partition: Partition) -> int:
        return self._written[partition]

    def readable(self, partition: Partition) -> int:
        return self._readable[partition]

    def at_time(self, partition: Partition, time_ms: int) -> int:
        shared = next((asked for asked in self._at_times if 0 <= time_ms - asked < _SAME_TIME_MS), time_ms)
        if shared not in self._at_times:
            self._at_times[shared] = self._cluster.at_time(self.inputs, shared)
        return self._at_times[shared][partition]

    def oldest_time(self, partition: Partition) -> int | None:
        first = history.first_records(self._cluster, [partition]).get(partition)
        return first.timestamp()[1] if first else None

    @cached_property
    def committed(self) -> dict[Partition, int]:
        return self._cluster.last_committed(self.inputs)

    @cached_property
    def checkpoint_offsets(self) -> dict[Partition, range]:
        """What each partition of the checkpoint topic has. Empty without that topic."""
        topics = self._cluster.describe([self._cluster.config.topics.checkpoints])
        partitions = [partition for topic in topics.values() for partition in topic.as_partitions(CHECKPOINTS)]
        written = self._cluster.written(partitions)
        return {one: range(first, written[one]) for one, first in self._cluster.earliest(partitions).items()}

    @cached_property
    def _readable(self) -> dict[Partition, int]:
        return self._cluster.ends(self.inputs)
