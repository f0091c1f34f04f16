"""Slow work on owned pools, a step at a time between batches: sweeps, and evictions after a lowered capacity."""

from collections.abc import Iterable
from itertools import islice

from pool_stream.clock import Clock
from pool_stream.store import changes, upkeep
from pool_stream.store.jobs import run_all
from pool_stream.store.shards import Key, StoredPool
from pool_stream.store.survey import Survey
from pool_stream.worker.dispatch.owned import Owned
from pool_stream.worker.schedule import Timer
from pool_stream.worker.setup import Setup
from pool_stream.worker.telemetry.reporter import Reporter

_MAX_SPACING_MS = 600_000
_SPACING_MS_PER_ENTRY = 0.05  # keeps sweeps to a few percent of Redis's time
_COPIES_AT_ONCE = 16
_REST = 3  # times as long as a step took


def spacing_ms(max_age_ms: int, survey: Survey) -> float:
    """From the end of one sweep to the start of the next."""
    wanted = max(max_age_ms / 1000, survey.entries * _SPACING_MS_PER_ENTRY)
    return min(wanted, max_age_ms / 4, _MAX_SPACING_MS)


class Sweeper:
    def __init__(self, reporter: Reporter, clock: Clock) -> None:
        self._reporter = reporter
        self._clock = clock
        # Both are queues. A sweep has the shards that it has not finished.
        self._sweeps: dict[Key, set[int]] = {}
        self._trims: dict[Key, None] = {}
        self._rest = Timer()

    @property
    def is_busy(self) -> bool:
        return bool(self._sweeps or self._trims)

    def plan(self, setup: Setup, pools: Iterable[Owned]) -> None:
        """After a round, from its surveys."""
        now = self._clock.now()
        due = {}
        self._trims = {}
        for owned in pools:
            for copy in setup.pools[owned.pool_id]:
                if not owned.is_current(copy.link.role):
                    continue
                survey = owned.surveys[copy.link.role]
                if _needs_sweep(copy, survey, now):
                    due[copy.key] = self._sweeps.get(copy.key) or set(range(len(copy.shards)))
                if survey.over_capacity and survey.outbox < upkeep.OUTBOX_ROOM:
                    self._trims[copy.key] = None
        # Those that were waiting keep their turn.
        self._sweeps = {key: due[key] for key in (*self._sweeps, *due) if key in due}

    def step(self, setup: Setup) -> None:
        started = self._clock.read()
        if not self.is_busy or not self._rest.is_due(started.steady_s):
            return
        self._sweep(_first_copies(setup, self._sweeps), started.ms)
        self._trim(_first_copies(setup, self._trims), started.ms)
        ended_s = self._clock.steady_s()
        self._rest.set(ended_s + _REST * (ended_s - started.steady_s))

    def _sweep(self, copies: list[StoredPool], now: int) -> None:
        jobs = {copy: upkeep.sweep(copy, now, self._sweeps.pop(copy.key)) for copy in copies}
        for copy, unfinished in self._reporter.answered(run_all(jobs)).items():
            if unfinished:
                self._sweeps[copy.key] = unfinished

    def _trim(self, copies: list[StoredPool], now: int) -> None:
        trimmed = self._reporter.answered(run_all({copy: changes.trim(copy, now) for copy in copies}))
        for copy in copies:
            if copy not in trimmed or not trimmed[copy].evicted:
                del self._trims[copy.key]


def _needs_sweep(copy: StoredPool, survey: Survey, now: int) -> bool:
    # Unread recalls may need marks that look old. But in a full Redis only a sweep makes room for them.
    if (survey.behind or survey.backfills) and not copy.link.is_full():
        return False
    # A time in the future was set by a clock that is ahead, and must not put sweeps off.
    is_due = abs(now - survey.swept_at) >= spacing_ms(copy.rules.max_age_ms, survey)
    return is_due or survey.sweeping or survey.is_ranked_otherwise


def _first_copies(setup: Setup, keys: Iterable[Key]) -> list[StoredPool]:
    return [copy for key in islice(keys, _COPIES_AT_ONCE) if (copy := setup.copy(key))]
