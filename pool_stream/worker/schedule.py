"""When the loop runs a round, and how long it may wait for records. It reads no clock.

- A round is due at the next whole second, or sooner if a pool's interval ends sooner.
  Whole seconds and intervals lie on one grid, so that pools share transactions.
- It is due sooner while something waits for it: a takeover, a restore, a full outbox.
- Rounds must not starve intake. While records wait, intake gets as long as the last
  round took before the next one starts, up to a limit.
"""

from collections.abc import Iterable

from pool_stream.clock import Moment

ROUND_MS = 1000  # drops, offsets and outcomes do not wait for a longer interval
SOON_MS = 200
RETRY_MS = 50
MAX_INTAKE_TURN_S = 2.0
IDLE_WAIT_S = 0.1
BUSY_WAIT_S = 0.005


class Schedule:
    def __init__(self) -> None:
        self._last_at = 0
        self._next_at = 0
        self._is_urgent = False
        self._intake_until_s = 0.0

    def set_urgent(self, is_urgent: bool) -> None:
        """Whether something other than a dispatch waits for a transaction."""
        self._is_urgent = is_urgent

    def due_in_ms(self, now: Moment) -> int:
        """Negative when the round is late."""
        if not self._next_at or now.ms < self._last_at:  # the first, or the clock stepped back
            return 0
        if self._is_urgent:
            return min(self._next_at, self._last_at + SOON_MS) - now.ms
        return self._next_at - now.ms

    def round_is_due(self, now: Moment, intake_has_more: bool) -> bool:
        is_intakes_turn = intake_has_more and now.steady_s < self._intake_until_s
        return self.due_in_ms(now) <= 0 and not is_intakes_turn

    def wait_s(self, now: Moment, has_chores: bool) -> float:
        longest_s = BUSY_WAIT_S if has_chores else IDLE_WAIT_S
        return max(0.0, min(longest_s, self.due_in_ms(now) / 1000))

    def round_ran(self, started: Moment, ended: Moment, dispatch_times: Iterable[int]) -> None:
        """`dispatch_times` has, for each pool, when it may next dispatch."""
        self._last_at = started.ms
        later = [at for at in dispatch_times if at > started.ms]
        self._next_at = min([next_on_grid(started.ms, ROUND_MS), *later])
        self._give_intake_a_turn(started, ended)

    def come_back_soon(self, slowdown: float) -> None:
        """After a round that left work. With many pools a round costs more, so it is given a slowdown."""
        self._next_at = min(self._next_at, self._last_at + int(SOON_MS * slowdown))

    def round_failed(self, started: Moment, ended: Moment) -> None:
        self._last_at = ended.ms
        self._next_at = ended.ms + RETRY_MS
        self._give_intake_a_turn(started, ended)

    def _give_intake_a_turn(self, started: Moment, ended: Moment) -> None:
        took_s = ended.steady_s - started.steady_s
        self._intake_until_s = ended.steady_s + min(MAX_INTAKE_TURN_S, took_s)


class Timer:
    """Something to do now and then. It is due at first."""

    def __init__(self) -> None:
        self._due_s = float("-inf")

    def is_due(self, steady_s: float) -> bool:
        return steady_s >= self._due_s

    def set(self, due_s: float) -> None:
        self._due_s = due_s

    def expire(self) -> None:
        self._due_s = float("-inf")


class Stopwatch:
    """How long a condition has held without a break."""

    def __init__(self) -> None:
        self._since_s: float | None = None

    def held_s(self, holds: bool, steady_s: float) -> float:
        if not holds:
            self._since_s = None
            return 0.0
        if self._since_s is None:
            self._since_s = steady_s
        return steady_s - self._since_s

    def reset(self) -> None:
        self._since_s = None


def next_on_grid(now_ms: int, step_ms: int) -> int:
    return now_ms - now_ms % step_ms + step_ms
