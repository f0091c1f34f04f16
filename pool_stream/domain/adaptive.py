"""The adaptive policy: how many items a queue needs, from dispatch and outcome times alone.

Reviewers open items roughly in order. So once an item is reviewed, everything sent before it has been opened,
however long it takes to finish and even if its outcome is lost. Only the items behind that frontier can be waiting.
"""

from bisect import bisect_right

from msgspec import Struct, field

from pool_stream.domain.rules import PacingRules

MAX_MARKS = 64


class Adaptive(Struct, array_like=True):
    sent: int = 0
    opened: int = 0
    mark_ats: list[int] = field(default_factory=list)  # the rounds behind the frontier...
    mark_sent: list[int] = field(default_factory=list)  # ...and how many items had been sent before each
    fastest_ms: int | None = None

    def dispatched(self, count: int, now: int, starved: bool) -> None:
        if not count:
            return
        self.mark_ats.append(now)
        self.mark_sent.append(self.sent)
        self.sent += count
        if len(self.mark_ats) > MAX_MARKS:
            del self.mark_ats[1::2], self.mark_sent[1::2]

    def reviewed(self, dispatched_ats: list[int], ended_ats: list[int]) -> None:
        fastest = min(ended - sent for sent, ended in zip(dispatched_ats, ended_ats, strict=True))
        self.fastest_ms = fastest if self.fastest_ms is None else min(fastest, self.fastest_ms)
        index = bisect_right(self.mark_ats, max(dispatched_ats)) - 1
        if index >= 0:
            del self.mark_ats[:index], self.mark_sent[:index]
            answered = sum(at >= self.mark_ats[0] for at in dispatched_ats)
            after = self.mark_sent[1] if len(self.mark_sent) > 1 else self.sent
            self.opened = min(after, max(self.opened, self.mark_sent[0]) + answered)

    def wanted(self, now: int, backlog: int, rate: float, unreported_ms: int, pacing: PacingRules) -> int:
        ahead_ms = 1.25 * (self.fastest_ms or 0) + unreported_ms + pacing.target_wait_ms + pacing.interval_ms
        return int(rate * ahead_ms / 1000) + 1 - min(backlog, self.sent - self.opened)
