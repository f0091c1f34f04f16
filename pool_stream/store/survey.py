"""A pool's figures, summed over its shards. It does no I/O: `queries.survey` asks Redis."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeVar

from pool_stream.domain.pacing.audit_budget import SampleFigures
from pool_stream.domain.pool import ranking
from pool_stream.domain.pool.state import MEMORIES, Cutoff
from pool_stream.domain.records.events import Observation
from pool_stream.domain.recovery import costs
from pool_stream.domain.recovery.checkpoints import Backfills, joined_backfills, lowest_cursors
from pool_stream.domain.recovery.costs import RestoreCost
from pool_stream.domain.recovery.restore_points import RestorePoint
from pool_stream.store import codec
from pool_stream.store.messages import SurveyReply

_NO_SAMPLE = SampleFigures(0, 0, 0)
CUTOFF_SHOWN_MS = 60_000  # after an eviction; each dispatch makes a little room, even in a flood

_Number = TypeVar("_Number", int, float)


class Crowder(NamedTuple):
    value: str  # of `fairness.by`
    items: int  # that were crowded
    at: int  # when the last of them was


@dataclass
class Survey:
    empty_shards: list[int] = field(default_factory=list)  # not set up: new, lost, or half loaded
    half_loaded: dict[int, tuple[int, int]] = field(default_factory=dict)  # by shard: the pages loaded, and of how many
    cursors: dict[str, int] = field(default_factory=dict)  # the least of the shards set up; absent if one lacks it
    furthest: dict[str, int] = field(default_factory=dict)  # the greatest cursor or goal of any shard
    behind: dict[str, int] = field(default_factory=dict)  # offsets left, of the partitions being caught up
    backfills: Backfills = field(default_factory=dict)
    unchecked: int = 0  # offsets that a backfill has yet to search for withdrawals
    problems: dict[str, str] = field(default_factory=dict)
    acknowledged_halt: str = ""  # tells a halt that was lifted from one that Redis has lost
    in_order: bool = False  # it is being restored, and its owner is to read the recalls in time order
    counts: Counter[str] = field(default_factory=Counter)
    sizes: Counter[str] = field(default_factory=Counter)  # by order
    marks: int = 0
    memories: Counter[str] = field(default_factory=Counter)  # the entries of each
    crowders: list[Crowder] = field(default_factory=list)  # a value is listed for each shard
    segments: int = 0
    backlogs: dict[str, int] = field(default_factory=dict)
    cutoff: Cutoff | None = None  # the worst item held by a shard that is full, or just was
    cutoff_score: float | None = None  # that an item recalled now has to beat
    sample: SampleFigures = _NO_SAMPLE
    sampled: set[str] = field(default_factory=set)  # its ids; only in a survey of all cursors
    oldest_must_review_at: int | None = None  # the first recall of those held or with reviewers
    over_capacity: bool = False
    outbox: int = 0
    swept_at: int = 0
    sweeping: bool = False
    is_ranked_otherwise: bool = False  # `half_life` has changed since the last sweep began
    overdue: list[str] = field(default_factory=list)
    observations: list[Observation] = field(default_factory=list)
    observed: list[str] = field(default_factory=list)
    observing_again: bool = False  # a stream no longer reaches the id given, so it is read from its start
    arrival: int = 0
    set_up_at: int = 0
    wants_checkpoint: bool = False
    packed_restore_points: list[bytes] = field(default_factory=list)  # only in a survey of all cursors
    has_no_room: bool = False  # for recalls; only a round's survey knows

    @property
    def entries(self) -> int:
        return self.size + self.marks + self.memories.total()

    @property
    def backfill_left(self) -> int:
        return sum(max(0, end - cursor) for cursor, end in self.backfills.values())

    @cached_property
    def restore_points(self) -> list[RestorePoint]:
        """Each shard's latest. Empty unless all have one."""
        if self.empty_shards or not all(self.packed_restore_points):
            return []
        return [codec.decode_restore_point(packed) for packed in self.packed_restore_points]

    def restore_cost(self, *, from_history: bool = False) -> RestoreCost | None:
        """If this copy were lost now."""
        points = self.restore_points
        if not points:
            return None
        if from_history or not all(point.seals for point in points):
            offsets = costs.input_offsets(lowest_cursors(point.cursors for point in points), self.furthest)
            return RestoreCost(None, 0, offsets, 0, costs.replay_s(offsets, min(offsets, self.arrival)))
        seals = [point.seals[0] for point in points]
        offsets = costs.input_offsets(lowest_cursors(seal.cursors for seal in seals), self.furthest)
        return RestoreCost(
            checkpoint_at=min(seal.at for seal in seals),
            entries=costs.entries_of(seals),
            offsets=offsets,
            load_s=costs.of_loading(seals),
            replay_s=costs.replay_s(offsets, max(0, self.arrival - max(seal.arrival for seal in seals))),
        )

    @property
    def size(self) -> int:
        return self.sizes.total()

    @property
    def must_review(self) -> int:
        return self.sizes[ranking.MUST_REVIEW.name]

    @property
    def crowded(self) -> int:
        return self.sizes[ranking.CROWDED.name]

    @property
    def regular(self) -> int:
        """All items that count towards the capacity."""
        return sum(self.sizes[name] for name in ranking.EVICTED_FIRST)

    @property
    def must_review_overdue(self) -> int:
        """The must-review dispatches that have timed out since the last `acknowledge`."""
        return self.counts["must_review_timed_out"] - self.counts["must_review_acknowledged"]

    def crowding(self, since: int) -> Counter[str]:
        """Crowded items by value of `fairness.by`, for the largest floods that went on after that time."""
        by_value: Counter[str] = Counter()
        for crowder in self.crowders:
            if crowder.at > since:
                by_value[crowder.value] += crowder.items
        return by_value

    def reaches(self, partition: str, offset: int) -> bool:
        return not self.empty_shards and self.cursors.get(partition, -1) >= offset


def combine(replies: Sequence[SurveyReply], capacities: Sequence[int], half_life_ms: int, now: int) -> Survey:
    """Both lists have an entry for each shard."""
    total = Survey(observed=[reply.observed for reply in replies])
    present = []
    for index, (reply, capacity) in enumerate(zip(replies, capacities, strict=True)):
        if reply.result == "empty":
            total.empty_shards.append(index)
            total.outbox += reply.outbox  # a load may evict
            if reply.pages_loaded is not None:
                total.half_loaded[index] = reply.pages_loaded, reply.pages
            continue
        present.append(reply)
        _add_orders(total, reply, capacity, now)
        _add_progress(total, reply)
        _add_figures(total, reply)
    if present:
        shared = [name for name in present[0].cursors if all(name in reply.cursors for reply in present)]
        total.cursors = {name: min(reply.cursors[name] for reply in present) for name in shared}
        total.is_ranked_otherwise = any(reply.swept_half_life != half_life_ms for reply in present)
        total.sample = SampleFigures(*map(sum, zip(*(reply.sample for reply in present), strict=True)))
        total.swept_at = min(reply.swept_at for reply in present)
        total.backfills = joined_backfills(reply.backfills for reply in present)
    if total.cutoff:
        total.cutoff_score = ranking.score_at(total.cutoff.priority, half_life_ms, now)
    return total


def _add_orders(total: Survey, reply: SurveyReply, capacity: int, now: int) -> None:
    for name, size in reply.sizes.items():
        if name in ranking.BY_NAME:
            total.sizes[name] += size
        elif name in ranking.REMEMBERED_IN.values():
            total.memories["evicted"] += size
        elif name in MEMORIES:
            total.memories[name] += size
        elif name.startswith(codec.BACKLOG):
            queue_id = name.removeprefix(codec.BACKLOG)
            total.backlogs[queue_id] = total.backlogs.get(queue_id, 0) + size
    if reply.oldest_unanswered is not None:
        total.oldest_must_review_at = _least(total.oldest_must_review_at, int(float(reply.oldest_unanswered)))

    bounded = sum(reply.sizes.get(name, 0) for name in ranking.EVICTED_FIRST)
    total.over_capacity |= bounded > capacity
    if bounded >= capacity and reply.lowest_score is not None:
        total.cutoff = _worst(total.cutoff, Cutoff(reply.lowest_order, float(reply.lowest_score)))
    elif reply.last_cutoff_score is not None and now - reply.last_cutoff_at < CUTOFF_SHOWN_MS:
        total.cutoff = _worst(total.cutoff, Cutoff(reply.last_cutoff_order, float(reply.last_cutoff_score)))


def _add_progress(total: Survey, reply: SurveyReply) -> None:
    for partition, offsets in reply.behind.items():
        total.behind[partition] = max(offsets, total.behind.get(partition, 0))
    for partition, cursor in reply.cursors.items():
        goal = cursor + reply.behind.get(partition, 0)
        total.furthest[partition] = max(goal, total.furthest.get(partition, 0))
    if reply.backfills:
        total.unchecked = max(total.unchecked, reply.unchecked)
    total.arrival = max(total.arrival, reply.arrival)
    total.set_up_at = max(total.set_up_at, reply.set_up_at)
    total.wants_checkpoint |= reply.wants_checkpoint
    total.packed_restore_points.append(reply.restore_point)


def _add_figures(total: Survey, reply: SurveyReply) -> None:
    total.problems.update(reply.problems)
    total.acknowledged_halt = reply.acknowledged_halt or total.acknowledged_halt
    total.counts.update(reply.counts)
    total.in_order |= reply.in_order
    total.crowders += [Crowder(**crowder) for crowder in reply.crowders]
    total.marks += reply.marks
    total.segments += reply.segments
    total.outbox += reply.outbox
    total.sweeping |= reply.sweeping
    total.observing_again |= reply.observing_again
    total.sampled.update(map(codec.id_of, reply.sampled))
    total.overdue += map(codec.id_of_member, reply.overdue)
    for packed in reply.observations:
        total.observations += codec.decode_observations(packed)


def _worst(so_far: Cutoff | None, cutoff: Cutoff) -> Cutoff:
    return min(so_far or cutoff, cutoff, key=lambda one: (ranking.EVICTED_FIRST.index(one.order), one.priority))


def _least(so_far: _Number | None, value: _Number) -> _Number:
    return value if so_far is None else min(so_far, value)
