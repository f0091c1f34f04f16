"""One run: the production pool and planner, round by round on a virtual clock, against modelled reviewers."""

import dataclasses
from collections import deque
from collections.abc import Callable
from itertools import count

from pool_stream.domain.errors import UsageError
from pool_stream.domain.limits import MAX_ROUNDS
from pool_stream.domain.pacing.planner import Planner
from pool_stream.domain.pool import ranking, reopening, selection
from pool_stream.domain.pool.memory import MemoryPool
from pool_stream.domain.pool.state import Changes, Item, Sent, Settlement, seat_of, until
from pool_stream.domain.records.events import Outcome, Recall
from pool_stream.domain.rules import PoolRules
from pool_stream.domain.times import format_duration
from pool_stream.simulation.intake import Intake
from pool_stream.simulation.measures import Meter, Run
from pool_stream.simulation.reviewers import Task
from pool_stream.simulation.world import World

SAMPLES = 120  # points on the timeline
SWEEPS_PER_MAX_AGE = 24
AUDIT_SWEEP_MS = 120_000  # about as in a worker: an audit can't save its share up for long
ASLEEP_MS = 60_000  # between rounds while every queue is closed and stalled, which makes a weekend quick

# What a baseline puts in place of the score. It may know what no formula can. None keeps the recall out.
Priority = Callable[[Recall], float | None]
_PRIORITY = "\0priority"  # the label that carries it


def run(
    world: World, rules: PoolRules, priority: Priority | None = None, on_sample: Callable[[], None] = lambda: None
) -> Run:
    """Calls `on_sample` SAMPLES times."""
    duration_ms = world.scenario.duration
    interval_ms = rules.pacing.interval_ms
    if duration_ms // interval_ms > MAX_ROUNDS:
        raise UsageError(
            f"{format_duration(duration_ms)} at a round every {format_duration(interval_ms)} is more than "
            f"{MAX_ROUNDS:,} rounds; give a shorter --duration, or a longer pacing.interval"
        )
    engine = _Engine(world, rules, priority)
    now = world.traffic.start
    for sample in range(1, SAMPLES + 1):
        sample_at = world.traffic.start + duration_ms * sample // SAMPLES
        while now <= sample_at:
            engine.round(now)
            now += max(interval_ms, ASLEEP_MS) if engine.is_asleep(now) else interval_ms
        if sample == SAMPLES:
            engine.stop(sample_at)
        engine.meter.sample(sample_at)
        on_sample()
    return engine.meter.finish(engine.intake)


class _Engine:
    def __init__(self, world: World, rules: PoolRules, priority: Priority | None) -> None:
        self.world = world
        self.priority = priority
        self.rules = _by_priority(rules) if priority else rules
        self.pool = MemoryPool(self.rules)
        self.planner = Planner(self.rules)
        self.teams = world.teams(rules)
        self.meter = Meter(world, self.pool, self.teams)
        self.intake = Intake(world.traffic, self.rules)
        self.dispatch_ids = count()
        self.timeouts: deque[int] = deque()
        self.sweep_at = world.traffic.start + rules.max_age_ms

    def round(self, now: int) -> None:
        self._review(now)
        self._admit(now)
        if now >= self.sweep_at:
            self.meter.dropped(self.pool.sweep(now), now)
            spacing_ms = self.rules.max_age_ms // SWEEPS_PER_MAX_AGE
            self.sweep_at = now + (min(spacing_ms, AUDIT_SWEEP_MS) if self.rules.audit_share else spacing_ms)
        self._dispatch(now)
        self.meter.end_round(now)

    def stop(self, end: int) -> None:
        """Takes in what happened after the last round."""
        self._review(end)
        self._admit(end)
        self.meter.end_round(end)

    def is_asleep(self, now: int) -> bool:
        closed = all(team.is_closed_until(now + ASLEEP_MS) for team in self.teams.values())
        return closed and all(queue.stalled for queue in self.planner.report().queues.values())

    def _review(self, now: int) -> None:
        if outcomes := [self._outcome(task) for team in self.teams.values() for task in team.work_until(now)]:
            self._follow(self.pool.record(outcomes, now), now)
        if self.timeouts and self.timeouts[0] <= now:
            self.timeouts.popleft()
            changes = self.pool.time_out(now)
            self.meter.timed_out.update(changes.marks)
            self._follow(changes, now)
            if changes.marks and self.world.scenario.drops_expired:
                sent_by = now - self.rules.pacing.review_timeout_ms
                for team in self.teams.values():
                    team.remove(lambda task: task.dispatched_at <= sent_by)

    def _outcome(self, task: Task) -> Outcome:
        is_violating = task.item_id in (self.world.traffic.violations or ())
        verdict = min(self.rules.violating_verdicts, default=None) if is_violating else None
        return Outcome(
            self.rules.pool_id, task.item_id, task.ended_at, task.reported_at, task.dispatch_id, verdict=verdict
        )

    def _follow(self, changes: Changes, now: int) -> None:
        self.intake.changed(changes.items)
        self.meter.dropped(changes, now)
        if changes.observations:
            self.planner.observe(changes.observations, now)
        if cancelled := {one.dispatch_id for one in changes.cancellations}:
            self._cancel(cancelled, now)

    def _cancel(self, dispatch_ids: set[str], now: int) -> None:
        """The review tool closes those that nobody has opened."""
        closed = [
            Outcome(self.rules.pool_id, task.item_id, now, now, task.dispatch_id, closed=True)
            for team in self.teams.values()
            for task in team.remove(lambda one: one.dispatch_id in dispatch_ids)
        ]
        self._follow(self.pool.record(closed, now), now)

    def _admit(self, now: int) -> None:
        for batch in self.intake.batches(now):
            self._follow(self.pool.admit(_with_priority(batch, self.priority) if self.priority else batch, now), now)

    def _dispatch(self, now: int) -> None:
        plan = self.planner.plan(now, self.pool.backlogs, self.pool.sample_figures if self.rules.audit_share else None)
        heads: dict[ranking.Order, list[Item]] = {}
        for order in ranking.ORDERS:
            heads[order] = self.pool.peek(order, selection.wanted(order, plan, heads), now, selection.fits(order, plan))
        drawn = self.pool.draw(plan.next_sample_size, now) if plan.audits else ()
        tail = self.pool.tail(now) if plan.probes else ()
        selected = selection.select(self.planner, plan, heads, tail, drawn)
        if selected.items:
            expires_at = now + self.rules.pacing.review_timeout_ms
            settlements = []
            for item, queue_id in zip(selected.items, selected.queue_ids, strict=True):
                settlements.append(self._send(item, queue_id, now, expires_at))
                self.meter.dispatched(item, now, selected.audits.get(item.item_id))
            self.intake.changed(self.pool.settle(settlements, now).items)
            self.timeouts.append(expires_at)
        self.planner.committed(plan, selected.queue_ids, selected.must_review, len(selected.audits))

    def _send(self, item: Item, queue_id: str, now: int, expires_at: int) -> Settlement:
        as_sent = reopening.as_sent(self.rules, item) if self.rules.follows_dispatches else None
        sent = Sent(str(next(self.dispatch_ids)), queue_id, now, expires_at, as_sent=as_sent)
        self.teams[queue_id].waiting.append(Task(item.item_id, sent.dispatch_id, now, item.first_recalled_at))
        mark_until = until(now, item.recalled_at, self.rules.dedup_ttl_ms)
        return Settlement(item.item_id, mark_until, sent, 0, *seat_of(item))


def _with_priority(records: list[Recall], priority: Priority) -> list[Recall]:
    for record in records:
        record.labels[_PRIORITY] = priority(record)
    return [record for record in records if record.labels[_PRIORITY] is not None]


def _by_priority(rules: PoolRules) -> PoolRules:
    """The same rules, refusals and must-review items included, but with the priority as the score."""
    return dataclasses.replace(rules, scorer=lambda labels: (labels[_PRIORITY], rules.scorer(labels)[1]))
