"""How many items one queue may take in a round."""

from collections.abc import Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from pool_stream.domain.pacing.adaptive import Adaptive
from pool_stream.domain.pacing.throughput import Throughput
from pool_stream.domain.records.events import Observation
from pool_stream.domain.rules import PacingRules, QueueRules

MIN_CATCH_UP_MS = 2000
ROUNDING = 1e-9  # ten tenths make one


class Allowance(Struct, array_like=True):
    """Turns a rate into whole items a round, and carries the fraction over."""

    credit: float = 0.0

    def accrue(self, rate: float, elapsed_ms: int, pacing: PacingRules) -> int:
        """A late round makes up for lost time, but an outage earns no burst."""
        most = rate * max(2 * pacing.interval_ms, MIN_CATCH_UP_MS) / 1000
        self.credit = min(self.credit + rate * elapsed_ms / 1000, most + min(self.credit, 1)) if rate else 0.0
        return int(self.credit + ROUNDING)

    def fraction(self) -> float:
        return self.credit - int(self.credit + ROUNDING)

    def close_round(self) -> None:
        """Whole items that a round left unused are not saved up."""
        self.credit = self.fraction()


class Pacer(Struct, array_like=True):
    """All that is known about one queue's reviewers. Every policy keeps it current, so a reload can switch policy."""

    throughput: Throughput = field(default_factory=Throughput)
    adaptive: Adaptive = field(default_factory=Adaptive)
    allowance: Allowance = field(default_factory=Allowance)
    last_outcome_at: int = 0
    last_timeout_at: int = 0
    last_dispatch_at: int = 0
    stalled: bool = False
    target_backlog: int = 0
    limited_by: str = "supply"
    last_review_at: int | None = None  # None in what was saved before this was told from any other outcome

    def __post_init__(self) -> None:
        if self.last_review_at is None:
            self.last_review_at = self.last_outcome_at

    def observe(self, observations: Sequence[Observation], now: int, pacing: PacingRules) -> None:
        dispatched_ats = []
        ended_ats = []
        first_report = now
        for seen in observations:
            reported_at = seen.reported_at if seen.reported_at < now else now
            if seen.kind == "timeout":
                self.last_timeout_at = max(self.last_timeout_at, min(seen.ended_at, now))
                continue
            if reported_at > self.last_outcome_at:
                self.last_outcome_at = reported_at
            if seen.kind == "reviewed":
                self.last_review_at = max(self.last_review_at or 0, reported_at)
                if reported_at < first_report:
                    first_report = reported_at
                dispatched_ats.append(seen.dispatched_at)
                # A reviewer's clock that says the impossible is ignored.
                ended_ats.append(seen.ended_at if seen.dispatched_at <= seen.ended_at <= reported_at else reported_at)
        if ended_ats:
            self.throughput.add(ended_ats, first_report, pacing)
            self.adaptive.reviewed(dispatched_ats, ended_ats, pacing)

    def room(self, now: int, elapsed_ms: int, backlog: int, queue: QueueRules, pacing: PacingRules) -> int:
        """The most items that the queue may take now."""
        self.throughput.update(now, pacing)
        self.stalled = self._is_stalled(now, pacing)
        if self.stalled:
            wanted = int(now - self.last_dispatch_at >= pacing.review_timeout_ms)
        else:
            wanted = self._wanted(now, elapsed_ms, backlog, queue, pacing)
        free = queue.max_backlog - backlog
        self.limited_by = "stalled" if self.stalled else "max_backlog" if free <= max(wanted, 0) else "pacing"
        wanted = min(wanted, free)
        self.target_backlog = max(0, backlog + wanted)
        return max(0, wanted)

    def dispatched(self, count: int, now: int) -> None:
        """Ends a round."""
        self.allowance.close_round()
        if count:
            self.adaptive.frontier.send(count, now)
            self.last_dispatch_at = now

    def after_clock_step(self, now: int) -> "Pacer":
        """Starts again from what does not depend on the old clock."""
        return Pacer(
            Throughput(self.throughput.rate, now),
            Adaptive(handling=replace(self.adaptive.handling, resumed_at=0), lead=self.adaptive.lead),
            last_timeout_at=now if self.stalled else 0,
            last_dispatch_at=now,
        )

    def _wanted(self, now: int, elapsed_ms: int, backlog: int, queue: QueueRules, pacing: PacingRules) -> int:
        if pacing.policy == "fixed":
            return queue.max_backlog  # the rate is the whole pool's
        rate = self.throughput.rate
        if pacing.policy == "uplift":
            wanted = self.allowance.accrue(rate * pacing.uplift, elapsed_ms, pacing)
        else:
            unreported_ms = self.throughput.unreported_ms(now)
            wanted = self.adaptive.wanted(backlog, rate, unreported_ms, pacing)
        return max(wanted, queue.min_backlog - backlog)

    def _is_stalled(self, now: int, pacing: PacingRules) -> bool:
        """Only a review shows that people are at work: a tool closes items by itself, as when they are cancelled."""
        last_review_at = self.last_review_at or 0
        if self.last_timeout_at <= last_review_at:
            return False
        # A lost outcome times out between two others. That alone is no stall.
        usual_ms = max(pacing.window_ms, 2 * self.throughput.cadence.usual_ms)
        return now - last_review_at >= min(usual_ms, pacing.review_timeout_ms // 2)
