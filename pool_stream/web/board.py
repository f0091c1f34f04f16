"""The deployment's status, shared by all viewers, and the last minutes of it for the charts."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from pool_stream.domain.pool import ranking
from pool_stream.domain.pool.state import DROP_REASONS
from pool_stream.domain.status import ORDER_NAMES, PoolStatus, Status

# Given a pool, the status of that one with its top items; else of all. None while the worker is starting.
ReadStatus = Callable[[str | None], Status | None]

SPAN_S = 900
MAX_QUEUES = 6  # of a pool, in its charts
_FRESH_S = 1.9  # just under the page's own period
# The rest after a read, in multiples of the time that it took.
_VIEWED_REST = 20
_UNVIEWED_REST = 100
_UNVIEWED_S = 5.0
_MAX_REST_S = 60.0
_PATIENCE_S = 0.5
_MAX_POINTS = 30_000  # of all pools together
_MIN_POINTS = 30  # of each


class Point(NamedTuple):
    recalled: int
    dropped: int
    dispatched: int
    reviewed: int
    timed_out: int
    size: int
    cutoff_score: float | None
    store: str  # each has counts of its own
    backlogs: dict[str, int]
    throughputs: dict[str, float]
    crowded: int = 0
    crowded_cutoff_score: float | None = None  # only a crowded item has to beat this one


Timeline = list[tuple[float, Point | None]]


class _Read(NamedTuple):
    status: Status
    at: float
    took_s: float

    def is_fresh(self, least_s: float, rest: int) -> bool:
        return time.monotonic() - self.at < min(_MAX_REST_S, max(least_s, rest * self.took_s))


class Board:
    """However many people look, Redis gets one read at a time, with a rest after it that grows with its cost."""

    def __init__(self, read: ReadStatus) -> None:
        self._read = read
        self._reading = threading.Lock()
        self._reads: dict[str | None, _Read] = {}
        self._history: deque[tuple[float, dict[str, Point]]] = deque()

    def status(self, pool_id: str | None = None) -> Status | None:
        known = self._reads.get(pool_id)
        if known and known.is_fresh(_FRESH_S, _VIEWED_REST):
            return known.status
        # Viewers do not queue up behind a slow Redis: that would leave no thread for the probes.
        if self._reading.acquire(timeout=_PATIENCE_S if known else -1):
            try:
                if self._reads.get(pool_id) is known:
                    self._refresh(pool_id)
            finally:
                self._reading.release()
        known = self._reads.get(pool_id)
        return known.status if known else None

    def timeline(self, pool_id: str) -> Timeline:
        """Seconds before now, which are negative, and the figures then."""
        now = time.monotonic()
        return [(at - now, points.get(pool_id)) for at, points in self._history.copy()]

    def keep_history(self, on_fault: Callable[[Exception], None]) -> None:
        """Never returns. With it, the charts already have a past when someone opens the page."""
        while True:
            time.sleep(1)
            known = self._reads.get(None)
            if known and known.is_fresh(_UNVIEWED_S, _UNVIEWED_REST):
                continue
            try:
                self.status()
            except Exception as error:  # or one fault would leave the charts without a past for good
                on_fault(error)

    def _refresh(self, pool_id: str | None) -> None:
        started = time.monotonic()
        if (status := self._read(pool_id)) is None:
            return
        now = time.monotonic()
        kept = {key: read for key, read in self._reads.items() if now - read.at < _MAX_REST_S}
        self._reads = kept | {pool_id: _Read(status, now, now - started)}
        if pool_id is None:
            self._remember(now, status.pools)

    def _remember(self, now: float, pools: dict[str, PoolStatus]) -> None:
        history = self._history
        history.append(
            (now, {pool_id: _point(pool, pool.active_store) for pool_id, pool in pools.items() if pool.active_store})
        )
        while history[0][0] < now - SPAN_S or len(history) > max(_MIN_POINTS, _MAX_POINTS // len(pools)):
            history.popleft()


def _point(pool: PoolStatus, store: str) -> Point:
    counts = pool.counts
    queues = list(pool.queues.items())[:MAX_QUEUES]
    cuts_crowded = pool.cutoff_order == ORDER_NAMES[ranking.CROWDED.name]
    return Point(
        counts["recalled"],
        sum(counts[reason] for reason in DROP_REASONS),
        counts["dispatched"],
        counts["reviewed"],
        counts["timed_out"],
        pool.size - pool.must_review,  # what the capacity bounds
        None if cuts_crowded else pool.cutoff_score,
        store,
        {queue_id: queue.backlog for queue_id, queue in queues},
        {queue_id: queue.throughput for queue_id, queue in queues},
        pool.crowded,
        pool.cutoff_score if cuts_crowded else None,
    )
