"""One pool's pacing and routing, round by round: observe, plan, route, and after the commit, committed."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct, field

from pool_stream.domain.pacing import routing
from pool_stream.domain.pacing.audit_budget import AuditBudget, SampleFigures
from pool_stream.domain.pacing.pacer import Allowance, Pacer
from pool_stream.domain.records.events import Observation
from pool_stream.domain.rules import PoolRules

# Why a pool or a queue got no more. A pool gives the first of its queues' reasons, in this order.
LIMITS = ("supply", "hold", "pacing", "max_backlog", "stalled", "paused")
FORMAT = 3
CLOCK_STEP_MS = 10_000  # a smaller step back is waited out


class Plan(Struct, frozen=True):
    """The most items of each kind to take now, and where there is room for them."""

    must_review: int
    regular: int
    now: int
    rooms: dict[str, int]
    backlogs: Mapping[str, int]
    budget: int  # for both kinds together, though must-review items may overdraw it
    working: Sequence[str] = ()  # the queues that are neither paused nor stalled
    probes: Sequence[str] = ()  # stalled ones that are due an item, besides those, while others work
    audits: bool = False  # what is drawn for the audit is to be read...
    next_sample_size: int | None = None  # ...and with this, to be drawn first


class QueuePace(Struct, frozen=True):
    throughput: float  # items a second
    stalled: bool
    limited_by: str
    target_backlog: int
    last_outcome_at: int | None


class PoolPace(Struct, frozen=True):
    limited_by: str
    queues: dict[str, QueuePace]


class _State(Struct):
    format: int = FORMAT
    planned_at: int | None = None
    turn: int = 0
    must_review: Allowance = field(default_factory=Allowance)
    fixed: Allowance = field(default_factory=Allowance)
    credits: dict[str, float] = field(default_factory=dict)
    weights: dict[str, float] = field(default_factory=dict)  # of the unpaused queues, which the credits are for
    pacers: dict[str, Pacer] = field(default_factory=dict)
    audit: AuditBudget = field(default_factory=AuditBudget)


class Planner:
    def __init__(self, rules: PoolRules, saved: Mapping[str, Any] | None = None) -> None:
        self._state = _State()
        if saved and saved.get("format") == FORMAT:
            with suppress(msgspec.ValidationError):  # all of it can be learned again
                self._state = msgspec.convert(saved, _State)
        self.set_rules(rules)

    def set_rules(self, rules: PoolRules) -> None:
        self._rules, state = rules, self._state
        state.pacers = {queue_id: state.pacers.get(queue_id) or Pacer() for queue_id in rules.queues}
        weights = {name: float(q.weight) for name, q in rules.queues.items() if q.weight > 0 and not q.paused}
        if weights != state.weights:
            state.credits = {}
        state.weights = weights

    def observe(self, observations: Iterable[Observation], now: int) -> None:
        by_queue = defaultdict(list)
        for observation in observations:
            by_queue[observation.queue_id].append(observation)
        for queue_id, batch in by_queue.items():
            if pacer := self._state.pacers.get(queue_id):
                pacer.observe(batch, now, self._rules.pacing)

    def plan(self, now: int, backlogs: Mapping[str, int], sample: SampleFigures | None = None) -> Plan:
        """`sample` is the audit's, if the store has one."""
        rules = self._rules
        pacing = self._rules.pacing
        state = self._state
        elapsed_ms = self._advance(now)
        rooms = {}
        for queue_id, pacer in state.pacers.items():
            room = pacer.room(now, elapsed_ms, backlogs.get(queue_id, 0), rules.queues[queue_id], pacing)
            if rules.paused or queue_id not in state.weights:
                pacer.limited_by = "paused"
            else:
                rooms[queue_id] = room
        if not rooms:
            return Plan(0, 0, now, rooms, backlogs, 0)
        working = [queue_id for queue_id in rooms if not state.pacers[queue_id].stalled]
        probes = [queue_id for queue_id, room in rooms.items() if room and working and state.pacers[queue_id].stalled]
        rooms |= dict.fromkeys(probes, 0)
        budget = sum(rooms.values())
        if pacing.policy == "fixed":
            budget = state.fixed.accrue(pacing.rate or 0, elapsed_ms, pacing)
        must_review = state.must_review.accrue(pacing.must_review_rate, elapsed_ms, pacing)
        regular = self._fit(budget, state.credits, rooms)
        if sample and not (sample.seen or sample.drawn):
            state.audit.fade(elapsed_ms, rules.shards)
        next_size = state.audit.next_size(sample, rules.shards) if sample and regular else None
        audits = bool(regular and sample and (sample.drawn or next_size))
        return Plan(must_review, regular, now, rooms, dict(backlogs), budget, working, probes, audits, next_size)

    def route(self, plan: Plan, must_review: int, regular: int) -> list[str]:
        """Queue ids for the items found, must-review first. There may be fewer ids than items."""
        if not must_review and not regular:
            return []
        urgent, rest, _ = self._split(plan, min(must_review, plan.must_review), min(regular, plan.regular))
        return routing.deal(urgent, self._state.turn) + routing.deal(rest, self._state.turn)

    def committed(self, plan: Plan, queue_ids: Sequence[str], must_review: int, audits: int = 0) -> None:
        state = self._state
        state.audit.charge(self._rules.audit_share * len(queue_ids), audits, self._rules.shards)
        counts: Mapping[str, int] = {}
        if queue_ids:
            counts = Counter(queue_ids)
            queue_ids = [queue_id for queue_id in queue_ids if queue_id not in plan.probes]
            self._charge(plan, queue_ids, must_review)
        # A slow must-review rate keeps one item in hand, so that a lone item need not wait for its turn.
        state.must_review.credit = min(max(state.must_review.credit - must_review, 0.0), self._spare_must_review())
        state.fixed.close_round()
        unused = "supply" if len(queue_ids) < plan.regular else "pacing" if len(queue_ids) >= plan.budget else "hold"
        for queue_id, pacer in state.pacers.items():
            count = counts.get(queue_id, 0)
            room = plan.rooms.get(queue_id)
            if room is not None and count < room and not pacer.stalled:
                pacer.limited_by = unused
            pacer.dispatched(count, plan.now)

    def report(self) -> PoolPace:
        queues = {
            queue_id: QueuePace(
                pacer.throughput.rate,
                pacer.stalled,
                pacer.limited_by if queue_id in self._state.weights and not self._rules.paused else "paused",
                pacer.target_backlog,
                pacer.last_outcome_at or None,
            )
            for queue_id, pacer in self._state.pacers.items()
        }
        reasons = (queue.limited_by for queue in queues.values())
        return PoolPace(min(reasons, key=LIMITS.index, default="paused"), queues)

    def dump(self) -> dict[str, Any]:
        saved: dict[str, Any] = msgspec.to_builtins(self._state)
        return saved

    def _advance(self, now: int) -> int:
        """Returns the time since the last round."""
        state = self._state
        before = state.planned_at
        if before is not None and now < before - CLOCK_STEP_MS:
            state.pacers = {queue_id: pacer.after_clock_step(now) for queue_id, pacer in state.pacers.items()}
            before = None
        if before is None:
            before = now - self._rules.pacing.interval_ms
        state.planned_at = max(now, before)
        return state.planned_at - before

    def _spare_must_review(self) -> float:
        pacing = self._rules.pacing
        return 1.0 if pacing.must_review_rate * pacing.interval_ms < 1000 else self._state.must_review.fraction()

    def _fit(self, total: int, credits: routing.Credits, rooms: routing.Counts) -> int:
        total = max(0, min(total, sum(rooms.values())))
        if total and self._rules.on_full_queue == "hold":
            return routing.hold(total, self._state.weights, credits, rooms)
        return total

    def _must_review_weights(self, plan: Plan) -> routing.Weights:
        """Must-review items go whatever the backlog, but not to a stalled or full queue while another will do."""
        weights = self._state.weights
        queues = self._rules.queues
        working = {name: weight for name, weight in weights.items() if name in plan.working}
        roomy = {name: w for name, w in working.items() if plan.backlogs.get(name, 0) < queues[name].max_backlog}
        return roomy or working or weights

    def _split(
        self, plan: Plan, must_review: int, regular: int
    ) -> tuple[routing.Counts, routing.Counts, routing.Weights]:
        """Each queue's must-review and regular items, and the queues that took their full share of the latter."""
        credits = self._state.credits
        rooms = plan.rooms
        weights = self._state.weights
        urgent: routing.Counts = {}
        if must_review:
            takers = self._must_review_weights(plan)
            urgent = routing.apportion(must_review, takers, credits)
            credits = routing.charge(urgent, takers, credits)
            rooms = {name: max(0, room - urgent.get(name, 0)) for name, room in rooms.items()}
        if self._rules.pacing.policy == "fixed":
            regular = min(regular, plan.budget - must_review)
        regular = self._fit(regular, credits, rooms)
        return (urgent, *routing.spill(regular, weights, credits, rooms)) if regular else (urgent, {}, weights)

    def _charge(self, plan: Plan, queue_ids: Sequence[str], must_review: int) -> None:
        state = self._state
        state.turn += 1
        if len(state.weights) < 2 or plan.rooms.keys() != state.weights.keys():  # nothing to share, or just reloaded
            return
        _, _, takers = self._split(plan, must_review, len(queue_ids) - must_review)
        if must_review:
            urgent = Counter(queue_ids[:must_review])
            state.credits = routing.charge(urgent, self._must_review_weights(plan), state.credits)
        state.credits = routing.charge(Counter(queue_ids[must_review:]), takers, state.credits)
