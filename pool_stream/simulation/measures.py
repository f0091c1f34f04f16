"""What is measured in a run, and how. Times are seconds, and shares go from 0 to 1."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import fsum
from typing import NamedTuple

from msgspec import Struct, field

from pool_stream.domain.pool.memory import MemoryPool
from pool_stream.domain.pool.state import DROP_REASONS, LET_GO, Changes, Item
from pool_stream.domain.records.events import RECALL
from pool_stream.simulation.intake import Intake
from pool_stream.simulation.reviewers import Task, Team
from pool_stream.simulation.world import BANDS, World

_COUNTS = (
    *("recalled", "dispatched", *DROP_REASONS, "refused", "timed_out"),
    *("updates_applied", "updates_unmatched", "crowded", "returned", "evicted_forgotten"),
    *("retried", "reviewed_again", "cancelled"),
)


class Band(Struct):
    name: str
    items: int
    reviewed: int
    evicted: int
    wait_p50_s: float | None  # from the first recall until a reviewer opens the item
    wait_p95_s: float | None


class Timeline(Struct):
    """One value for each stretch of the run: at its end, or over it for `idle` and `queue_wait_s`."""

    at_s: list[float] = field(default_factory=list)
    recalled: list[int] = field(default_factory=list)
    on_duty: list[int] = field(default_factory=list)
    idle: list[float | None] = field(default_factory=list)
    queue_wait_s: list[float | None] = field(default_factory=list)
    backlog: list[int] = field(default_factory=list)
    pool_size: list[int] = field(default_factory=list)
    violations_found: list[int] = field(default_factory=list)
    views_prevented: list[int] = field(default_factory=list)


class Measures(Struct):
    reviewed: int
    violations_found: int | None
    views_prevented: int | None
    spam_reviewed: int | None  # None if there is no flood
    mean_score: float | None  # of the reviewed items, by the configured formula
    reviewer_hours: float
    idle: float | None  # of the time on duty while the pool had work
    queue_wait_p50_s: float | None  # without the items that sat through a closure
    queue_wait_p95_s: float | None
    backlog_mean: float
    backlog_max: int
    queue_backlog_max: dict[str, int]
    longest_hold_s: float | None  # of a record, by `must_review_capacity`; None if none had to wait
    counts: dict[str, int]
    bands: list[Band]
    timeline: Timeline


class Dispatched(NamedTuple):
    item_id: str
    at: int
    score: float
    audit_probability: float | None


@dataclass(frozen=True, slots=True)
class Run:
    measures: Measures
    fates: Mapping[str, str]  # of each item: dispatched, held, unread, or the reason for its last drop
    first_refusal: str | None
    reviewed_at: Mapping[str, int]  # the end of each item's first review
    dispatches: Sequence[Dispatched]
    first_drops: Mapping[str, int]  # with `audit`: when each item was first evicted or expired


class Meter:
    def __init__(self, world: World, pool: MemoryPool, teams: Mapping[str, Team]) -> None:
        self.fates: dict[str, str] = {}
        self.timed_out: set[str] = set()
        self.dispatches: list[Dispatched] = []
        self._first_drops: dict[str, int] = {}
        self._world = world
        self._pool = pool
        self._teams = teams
        self._timeline = Timeline()
        self._first_refusal: str | None = None
        self._had_work = False
        self._seen_duty_ms = self._seen_idle_ms = 0  # in all
        self._duty_ms = self._idle_ms = 0  # while the pool had work
        self._sampled_duty_ms = self._sampled_idle_ms = 0
        self._round_at = world.traffic.start
        self._backlog = self._backlog_ms = self._backlog_max = 0
        self._queue_backlog_max = dict.fromkeys(teams, 0)
        self._queue_waits: list[int] = []
        self._band_waits: list[list[int]] = [[] for _ in BANDS]
        self._reviewed: dict[str, int] = {}
        self._reviews = self._found = 0
        self._prevented = 0.0

    def dispatched(self, item: Item, now: int, audit_probability: float | None) -> None:
        self.fates[item.item_id] = "dispatched"
        self.dispatches.append(Dispatched(item.item_id, now, item.score, audit_probability))

    def dropped(self, changes: Changes, now: int) -> None:
        for drop in changes.drops:
            if self._pool.rules.audit_share and drop.reason in LET_GO:
                self._first_drops.setdefault(drop.item_id, now)
            if self.fates.get(drop.item_id) != "dispatched":
                self.fates[drop.item_id] = drop.reason
        if changes.refused and not self._first_refusal:
            self._first_refusal = changes.refused[0][1].message

    def end_round(self, now: int) -> None:
        duty_ms = idle_ms = backlog = 0
        for queue_id, team in self._teams.items():
            duty_ms += team.duty_ms
            idle_ms += team.idle_ms
            backlog += (own := self._pool.backlogs[queue_id])
            if own > self._queue_backlog_max[queue_id]:
                self._queue_backlog_max[queue_id] = own
        if self._had_work:
            self._duty_ms += duty_ms - self._seen_duty_ms
            self._idle_ms += idle_ms - self._seen_idle_ms
        self._seen_duty_ms = duty_ms
        self._seen_idle_ms = idle_ms
        self._had_work = bool(self._pool.size) and bool(self._pool.top(1, now))
        self._backlog_ms += self._backlog * (now - self._round_at)
        self._backlog = backlog
        self._round_at = now
        self._backlog_max = max(self._backlog_max, backlog)

    def sample(self, now: int) -> None:
        earlier = len(self._queue_waits)
        for team in self._teams.values():
            for task in team.opened:
                self._count(task)
            team.opened.clear()
        line = self._timeline
        line.at_s.append((now - self._world.traffic.start) / 1000)
        line.recalled.append(self._pool.counts["recalled"])
        line.on_duty.append(sum(team.on_duty for team in self._teams.values()))
        line.idle.append(_ratio(self._idle_ms - self._sampled_idle_ms, self._duty_ms - self._sampled_duty_ms))
        line.queue_wait_s.append(_quantile_s(self._queue_waits[earlier:], 0.5))
        line.backlog.append(self._pool.backlogs.total())
        line.pool_size.append(self._pool.size)
        line.violations_found.append(self._found)
        line.views_prevented.append(round(self._prevented))
        self._sampled_duty_ms = self._duty_ms
        self._sampled_idle_ms = self._idle_ms

    def finish(self, intake: Intake) -> Run:
        world = self._world
        pool = self._pool
        self.dropped(pool.sweep(world.end), world.end)
        self.fates |= {item_id: "held" for item_id in pool.items if self.fates.get(item_id) != "dispatched"}
        unread = intake.unread()
        for record in unread:
            if record.action == RECALL:
                self.fates.setdefault(record.item_id, "unread")
        # What still waits counts with its wait so far, or a flooded queue would look better than it is.
        waits = self._queue_waits + [
            world.end - task.dispatched_at
            for team in self._teams.values()
            for task in team.waiting
            if not team.met_closure(task)
        ]
        scores = [world.scores[item_id] for item_id in self._reviewed if item_id in world.scores]
        lost = self.timed_out - self._reviewed.keys()
        counts = {name: pool.counts[name] for name in _COUNTS} | {
            "unread": len(unread),
            "audited": sum(one.audit_probability is not None for one in self.dispatches),
            "timed_out_unreviewed": len(lost),
        }
        if world.traffic.violations is not None:
            counts["timed_out_violations"] = len(lost & world.traffic.violations.keys())
        measures = Measures(
            reviewed=self._reviews,
            violations_found=None if world.traffic.violations is None else self._found,
            views_prevented=round(self._prevented) if world.traffic.knows_views else None,
            spam_reviewed=len(self._reviewed.keys() & world.traffic.spam) if world.traffic.spam else None,
            mean_score=fsum(score / len(scores) for score in scores) if scores else None,
            reviewer_hours=self._seen_duty_ms / 3_600_000,
            idle=_ratio(self._idle_ms, self._duty_ms),
            queue_wait_p50_s=_quantile_s(waits, 0.5),
            queue_wait_p95_s=_quantile_s(waits, 0.95),
            backlog_mean=self._backlog_ms / world.scenario.duration,
            backlog_max=self._backlog_max,
            queue_backlog_max=self._queue_backlog_max,
            longest_hold_s=None if intake.longest_hold_ms is None else intake.longest_hold_ms / 1000,
            counts=counts,
            bands=self._bands(),
            timeline=self._timeline,
        )
        return Run(measures, self.fates, self._first_refusal, self._reviewed, self.dispatches, self._first_drops)

    def _count(self, task: Task) -> None:
        world = self._world
        if not task.sat_through_closure:
            self._queue_waits.append(task.opened_at - task.dispatched_at)
        if task.ended_at > world.end:
            return
        self._reviews += 1
        if task.item_id in self._reviewed:
            return
        self._reviewed[task.item_id] = task.ended_at
        if (band := world.bands.get(task.item_id)) is not None:
            self._band_waits[band].append(task.opened_at - task.first_recalled_at)
        if world.traffic.violations and (violation := world.traffic.violations.get(task.item_id)):
            self._found += 1
            self._prevented += violation.views_after(task.ended_at)

    def _bands(self) -> list[Band]:
        bands = self._world.bands
        items = Counter(bands.values())
        evicted = Counter(bands.get(item_id) for item_id, fate in self.fates.items() if fate == "evicted")
        return [
            Band(name, items[band], len(waits), evicted[band], _quantile_s(waits, 0.5), _quantile_s(waits, 0.95))
            for band, (name, waits) in enumerate(zip(BANDS, self._band_waits, strict=True))
        ]


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def _quantile_s(values_ms: Sequence[int], share: float) -> float | None:
    return sorted(values_ms)[int(share * len(values_ms))] / 1000 if values_ms else None
