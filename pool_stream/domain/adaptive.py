"""The adaptive policy: how many items a queue needs, from dispatch and outcome times alone.

The *lag* is the turnaround of the items that move the frontier (see `frontier`): their wait, plus a short review.
The policy keeps a *lead* of items past the frontier, enough for the lag without any wait plus `target_wait`.

- The lead is at least throughput x that time, by Little's law.
- While the lag shows no wait, throughput says nothing about capacity. The lead then grows if it is what holds
  reviewers back, and is kept if supply is.
- While the lag is too long, the lead shrinks as fast as the queue can drain.

The constants were chosen with `benchmarks/pacing.py`.
"""

from collections.abc import Sequence

from msgspec import Struct, field

from pool_stream.domain.frontier import Frontier
from pool_stream.domain.rules import PacingRules

MIN_LEAD = 3  # one or two lost outcomes must not hide the frontier
MAX_GROWTH = 2  # items added to the lead for each one that is opened without waiting
GROWTH_FADE = 4  # signs of a queue slow growth down this many times faster than their absence speeds it up
NO_WAIT = 1 / 3  # of target_wait: a shorter wait counts as none
FASTEST_MARGIN = 1.2
SPREAD_SHARE = 0.35
SPREAD_MEMORY = 100  # outcomes
BREAK_AIMS = 4  # a gap between dispatches of this many aims is a break in the work
MAX_SAMPLES = 500  # looked at, of the outcomes that arrive together


class Handling(Struct, array_like=True):
    """What the lag would be without a queue."""

    fastest_ms: int | None = None
    spread_ms: float = 0.0  # how much longer than the lag a turnaround is; waiting adds the same to both
    samples: int = 0
    lag_ms: int = 0
    resumed_at: int = 0  # turnarounds from before a break can't be compared with the lag after it

    def learn(self, turnaround_ms: int, dispatched_at: int, frontier_at: int, aim_ms: float) -> None:
        if self.fastest_ms is None or turnaround_ms < self.fastest_ms:
            self.fastest_ms = turnaround_ms
        if dispatched_at >= frontier_at:
            self.lag_ms = turnaround_ms
        if dispatched_at - frontier_at > BREAK_AIMS * aim_ms:
            self.resumed_at = dispatched_at
        if dispatched_at >= self.resumed_at:
            self.samples = min(self.samples + 1, SPREAD_MEMORY)
            self.spread_ms += (turnaround_ms - self.lag_ms - self.spread_ms) / self.samples

    def bare_lag_ms(self) -> float:
        """The fastest review ever was luck. The more reviews vary, the further a usual lag is above it."""
        return FASTEST_MARGIN * (self.fastest_ms or 0) + SPREAD_SHARE * max(0.0, self.spread_ms)


class Collapse(Struct, array_like=True):
    """Tells slower reviews from a queue. Both lengthen the lag, but only a queue goes away when less is sent."""

    was_busy: bool = False  # a team that has always been small has simply a long queue at `min_backlog`
    since: int = 0
    late: int = 0
    fastest_ms: int = 0

    def watch(self, lead: float, steady_lead: float, floor: int, now: int) -> None:
        self.was_busy = self.was_busy or steady_lead > 2 * floor
        self.since = (self.since or now) if self.was_busy and lead <= floor else 0

    def is_proven_by(self, lag_ms: int, aim_ms: float, dispatched_at: int, opened: int, floor: int) -> bool:
        if lag_ms <= aim_ms or not 0 < self.since <= dispatched_at:
            self.late = 0
            return False
        self.fastest_ms = min(lag_ms, self.fastest_ms) if self.late else lag_ms
        self.late += opened
        return self.late > 2 * floor  # more than can have sat through one closure


class Adaptive(Struct, array_like=True):
    frontier: Frontier = field(default_factory=Frontier)
    handling: Handling = field(default_factory=Handling)
    collapse: Collapse = field(default_factory=Collapse)
    lead: float = MIN_LEAD
    growth: float = MAX_GROWTH

    def reviewed(
        self, dispatched_ats: Sequence[int], ended_ats: Sequence[int], min_backlog: int, pacing: PacingRules
    ) -> None:
        frontier, handling = self.frontier, self.handling
        # A lead that supply did not fill has not been put to the test.
        ceiling = max(self.lead, (1 + MAX_GROWTH) * frontier.unopened)
        step = 1 + len(ended_ats) // MAX_SAMPLES
        for ended_at, dispatched_at in sorted(zip(ended_ats[::step], dispatched_ats[::step], strict=True)):
            lag_ms, aim_ms = max(0, ended_at - dispatched_at), self._aim_ms(pacing)
            is_new_round = dispatched_at > frontier.dispatched_at
            handling.learn(lag_ms, dispatched_at, frontier.dispatched_at, aim_ms)
            opened = frontier.reach(dispatched_at, step)
            if not opened:
                continue
            if lag_ms <= handling.bare_lag_ms() + NO_WAIT * pacing.target_wait_ms:
                self.growth = min(self.growth + opened / self.lead, MAX_GROWTH)
                self.lead = min(max(self.lead, frontier.unopened) + self.growth * opened, ceiling)
            elif is_new_round:  # the stragglers of one round are no sign of a queue
                self.growth = max(self.growth - GROWTH_FADE * opened / self.lead, 0)
            if lag_ms > self._aim_ms(pacing):
                self.lead = max(self.lead - opened, MIN_LEAD)
            if self.collapse.is_proven_by(lag_ms, aim_ms, dispatched_at, opened, max(min_backlog, MIN_LEAD)):
                handling.fastest_ms, self.collapse = self.collapse.fastest_ms, Collapse()

    def wanted(
        self, now: int, backlog: int, rate: float, unreported_ms: int, min_backlog: int, pacing: PacingRules
    ) -> int:
        """How many items would bring the queue up to its lead; negative if it holds more."""
        steady_lead = rate * self._aim_ms(pacing) / 1000
        self.lead = max(self.lead, steady_lead)
        self.collapse.watch(self.lead, steady_lead, max(min_backlog, MIN_LEAD), now)
        unopened = min(backlog, self.frontier.unopened) - rate * unreported_ms / 1000
        return round(self.lead - unopened)

    def _aim_ms(self, pacing: PacingRules) -> float:
        return self.handling.bare_lag_ms() + pacing.target_wait_ms + pacing.interval_ms
