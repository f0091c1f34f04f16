"""Modelled reviewers: one team for each queue, who open its items in order."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from math import inf, log
from random import Random

from msgspec import Struct


@dataclass(frozen=True, slots=True)
class Habits:
    """How reviewers work and report."""

    handling_ms: int = 30_000  # the mean
    spread: float = 0.5  # sigma of the lognormal handling time
    lost_outcomes: float = 0.0
    report_every_ms: int = 0
    picks_among: int = 1  # a reviewer opens any one of this many oldest items


class Task(Struct, gc=False):
    item_id: str
    dispatch_id: str
    dispatched_at: int
    first_recalled_at: int = 0
    opened_at: int = 0
    ended_at: int = 0
    reported_at: int = 0
    sat_through_closure: bool = False


class Team:
    """`shifts` are (from when, how many reviewers), ascending. Whoever goes off duty first finishes their item."""

    def __init__(self, shifts: Sequence[tuple[int, int]], habits: Habits, seed: str, now: int) -> None:
        self.on_duty = 0
        self.duty_ms = 0
        self.idle_ms = 0
        self.waiting: deque[Task] = deque()
        self.opened: list[Task] = []  # the caller empties it
        self._habits = habits
        self._shifts = deque(shifts)
        self._now = now
        self._closed_until = 0
        self._busy: list[int] = []  # a heap of the times at which reviewers finish
        self._reports: list[tuple[int, int, Task]] = []  # a heap
        self._count = 0
        # The nth item takes the same time under every policy, which keeps luck out of comparisons.
        self._random = Random(seed)
        self._mu = log(habits.handling_ms) - habits.spread**2 / 2
        self.work_until(now)

    @property
    def busy(self) -> int:
        return len(self._busy)

    def work_until(self, end: int) -> list[Task]:
        """Advances the clock, and returns the tasks whose outcomes are published by then."""
        busy = self._busy
        shifts = self._shifts
        while True:
            while self.waiting and len(busy) < self.on_duty:
                self._open()
            change_at = shifts[0][0] if shifts else inf
            at = int(min(busy[0] if busy else inf, change_at, end + 1))
            self._spend(min(at, end))
            if at > end:
                break
            if at == change_at:
                if not self.on_duty:
                    self._closed_until = at
                self.on_duty = shifts.popleft()[1]
            else:
                heappop(busy)
        reported = []
        while self._reports and self._reports[0][0] <= end:
            reported.append(heappop(self._reports)[2])
        return reported

    def remove(self, is_unwanted: Callable[[Task], bool]) -> list[Task]:
        """Of those that nobody has opened."""
        removed = list(filter(is_unwanted, self.waiting))
        if removed:
            self.waiting = deque(task for task in self.waiting if not is_unwanted(task))
        return removed

    def is_closed_until(self, at: int) -> bool:
        return not (self.on_duty or self._busy or self._reports or (self._shifts and self._shifts[0][0] <= at))

    def met_closure(self, task: Task) -> bool:
        """Whether a task that is waiting, or just being opened, has seen a time with nobody on duty."""
        return not self.on_duty or task.dispatched_at < self._closed_until

    def _spend(self, until: int) -> None:
        if until > self._now:
            self.duty_ms += self.on_duty * (until - self._now)
            if self.on_duty > len(self._busy):
                self.idle_ms += (self.on_duty - len(self._busy)) * (until - self._now)
            self._now = until

    def _open(self) -> None:
        habits = self._habits
        random = self._random
        index = int(random.random() * min(habits.picks_among, len(self.waiting)))
        task = self.waiting[index]
        del self.waiting[index]
        task.opened_at = self._now
        task.ended_at = self._now + max(1, round(random.lognormvariate(self._mu, habits.spread)))
        task.reported_at = task.ended_at + (-task.ended_at % habits.report_every_ms if habits.report_every_ms else 0)
        task.sat_through_closure = self.met_closure(task)
        self.opened.append(task)
        heappush(self._busy, task.ended_at)
        self._count += 1
        if random.random() >= habits.lost_outcomes:
            heappush(self._reports, (task.reported_at, self._count, task))
