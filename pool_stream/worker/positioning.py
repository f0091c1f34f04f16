"""Decides where a copy's cursors start, and what to say when Kafka no longer has what they point at."""

from collections.abc import Collection
from functools import cached_property

import structlog

from pool_stream.kafka import history, journal
from pool_stream.kafka.lanes import OUTCOMES, RECALLS, Lane
from pool_stream.kafka.reader import Reader
from pool_stream.store.queries import Survey
from pool_stream.store.shards import StoredPool
from pool_stream.store.upkeep import Positioning
from pool_stream.worker.context import Context

log = structlog.get_logger()

HALT = "journal"  # the one problem that stops a pool until it is acknowledged

_FIRST_WINDOW = 2000  # offsets at the journal's end; each further window is four times the last
_SAME_TIME_MS = 60_000  # pools that start this close together share one look-up


def plan(context: Context, surveys: dict[StoredPool, Survey]) -> dict[StoredPool, Positioning]:
    planner = _Planner(context)
    low_waters = _find_low_waters(
        context, {copy.rules.pool_id for copy, survey in surveys.items() if survey.empty_shards}
    )
    plans = {}
    for copy, survey in surveys.items():
        pool_id = copy.rules.pool_id
        plans[copy] = planned = (
            planner.set_up(copy, low_waters.get(pool_id)) if survey.empty_shards else planner.mend(copy, survey)
        )
        for name, problem in planned.problems.items():
            context.troubles.report(f"pool {pool_id} {name}", problem)
    return plans


class _Planner:
    def __init__(self, context: Context) -> None:
        self._context, self._layout = context, context.layout
        self._earliest = context.cluster.earliest(self._layout.lanes.values())
        self._at_times: dict[int, dict[Lane, int]] = {}

    def set_up(self, copy: StoredPool, low_water: journal.LowWater | None) -> Positioning:
        pool_id = copy.rules.pool_id
        log.info(
            "restoring the pool" if low_water and low_water.at else "setting up a new pool",
            pool=pool_id,
            store=copy.link.role,
        )
        cursors = dict(low_water.cursors) if low_water else {}
        journal_lane = self._layout.journal_lane(pool_id)
        cursors.setdefault(journal_lane.name, self._earliest[journal_lane])
        planned = self._positioning(copy, cursors)
        planned.create = True
        planned.add |= {name: offset for name, offset in cursors.items() if name in self._layout.names}
        planned.horizon = max(planned.horizon, low_water.horizon if low_water else 0)
        planned.goals = {lane.name: end for lane, end in self._ends.items()}
        return planned

    def mend(self, copy: StoredPool, survey: Survey) -> Positioning:
        return self._positioning(copy, survey.cursors)

    def _positioning(self, copy: StoredPool, cursors: dict[str, int]) -> Positioning:
        pool_id, planned = copy.rules.pool_id, Positioning()
        acknowledge = f"run `pool-stream acknowledge {pool_id}`"
        known = [Lane.named(name) for name in cursors]
        for lane in self._layout.of_role(RECALLS, OUTCOMES):
            earliest, cursor = self._earliest[lane], cursors.get(lane.name)
            ids = {other.topic_id for other in known if (other.role, other.topic) == (lane.role, lane.topic)}
            if cursor is None:  # a partition that was added, a topic that was re-created, or a new topic
                planned.add[lane.name] = earliest if ids else self._at_time(pool_id)[lane]
                if ids and lane.topic_id not in ids:
                    planned.problems[f"topic {lane.topic}"] = (
                        f"Topic {lane.topic} was deleted and created again. Pool {pool_id} reads the new one from its "
                        f"start; what it had not read of the old one is lost, and what it holds from there can't be "
                        f"restored. Have the producer send those records again, then {acknowledge}."
                    )
            elif cursor < earliest:
                planned.skip[lane.name] = earliest
                planned.problems[f"topic {lane.topic}"] = (
                    f"Retention removed offsets {cursor} to {earliest - 1} of {lane} before pool {pool_id} had them. "
                    f"It goes on after them. Have the producer send them again, raise retention.ms, then {acknowledge}."
                )
        if loss := self._journal_loss(copy, cursors, planned):
            planned.problems[HALT] = (
                f"Pool {pool_id} has stopped: {loss}, so it may not know of every dispatch. To go on, and accept that "
                f"items dispatched within the last dedup_ttl may be sent again, {acknowledge}."
            )
        return planned

    def _journal_loss(self, copy: StoredPool, cursors: dict[str, int], planned: Positioning) -> str | None:
        lane, rules = self._layout.journal_lane(copy.rules.pool_id), copy.rules
        if lane.name not in cursors:
            return f"its journal was replaced by {lane.topic}, or that topic was created again"
        if cursors[lane.name] >= self._earliest[lane]:
            return None
        first = history.first_records(self._context.cluster, [lane]).get(lane)
        horizon = (first.timestamp()[1] if first else self._context.now()) + rules.dedup_ttl_ms
        if horizon > self._context.now() - rules.max_age_ms:
            return f"retention removed offsets {cursors[lane.name]} to {self._earliest[lane] - 1} of {lane} unread"
        planned.skip[lane.name], planned.horizon = self._earliest[lane], horizon  # those marks would be purged by now
        return None

    @cached_property
    def _ends(self) -> dict[Lane, int]:
        return self._context.cluster.ends(self._layout.of_role(RECALLS, OUTCOMES))

    def _at_time(self, pool_id: str) -> dict[Lane, int]:
        since = self._context.reads_back_to(pool_id)
        shared = next((time for time in self._at_times if 0 <= since - time < _SAME_TIME_MS), since)
        if shared not in self._at_times:
            self._at_times[shared] = self._context.cluster.at_time(self._layout.of_role(RECALLS, OUTCOMES), shared)
        return self._at_times[shared]


def _find_low_waters(context: Context, pool_ids: Collection[str]) -> dict[str, journal.LowWater]:
    """Searches the journal backwards for each pool's latest mark that covers all its shards.

    A pool that the journal has never heard of gets a mark at its end, with no other cursors.
    """
    if not pool_ids:
        return {}
    layout, found = context.layout, dict[str, journal.LowWater]()
    lanes = {pool_id: layout.journal_lane(pool_id) for pool_id in pool_ids}
    earliest, ends = context.cluster.earliest(lanes.values()), context.cluster.ends(lanes.values())
    seen: dict[tuple[str, int], dict[int, journal.LowWater]] = {}
    window, last_ends, keys = _FIRST_WINDOW, ends, set[bytes | None]()
    with Reader(context.config) as reader:
        while ends := {
            lane: ends[lane] for p, lane in lanes.items() if p not in found and ends.get(lane, 0) > earliest[lane]
        }:
            starts = {lane: max(earliest[lane], end - window) for lane, end in ends.items()}
            latest: dict[tuple[str, int, int], journal.LowWater] = {}
            for _, messages in history.read_with(context.config, reader, starts, ends):
                keys.update(message.key() for message in messages)
                for value in filter(journal.may_be_low_water, (message.value() for message in messages)):
                    record = journal.decode(value, layout.journal.partitions)
                    if isinstance(record, journal.LowWater) and record.pool_id in lanes:
                        latest.pop(key := (record.pool_id, record.shards, record.shard), None)
                        latest[key] = record
            for record in reversed(latest.values()):
                of_shards = seen.setdefault((record.pool_id, record.shards), {})
                of_shards.setdefault(record.shard, record)
                if len(of_shards) == record.shards:
                    found.setdefault(record.pool_id, _lowest(list(of_shards.values())))
            ends, window = starts, 4 * window
    for pool_id, lane in lanes.items():
        if pool_id.encode() not in keys:
            cursors = {lane.name: last_ends[lane]}
            found[pool_id] = journal.LowWater(pool_id, 0, 1, 0, cursors, partitions=layout.journal.partitions, at=0)
    return found


def _lowest(marks: list[journal.LowWater]) -> journal.LowWater:
    first = marks[0]
    cursors = {name: min(mark.cursors.get(name, 0) for mark in marks) for mark in marks for name in mark.cursors}
    # Shards hold different ids, so with another number of shards each needs the latest horizon of all.
    horizon = max(mark.horizon for mark in marks)
    return journal.LowWater(first.pool_id, 0, 1, horizon, cursors, partitions=first.partitions, at=first.at)
