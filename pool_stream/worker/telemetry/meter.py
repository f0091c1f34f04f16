"""What this worker has done. Each event is counted by exactly one worker, so sums over workers are right."""

import threading
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import repeat
from operator import add
from typing import NamedTuple, get_args

from pool_stream.domain.pool.state import (
    CANCEL_REASONS,
    DROP_REASONS,
    FURTHER_DISPATCHES,
    MEMORIES,
    Cancellation,
    Drop,
    Item,
)
from pool_stream.domain.records.outputs import ErrorCode
from pool_stream.domain.rules import PoolRules
from pool_stream.worker.telemetry import catalog
from pool_stream.worker.telemetry.catalog import Metric, Sample

Series = tuple[Metric, tuple[str, ...]]

# Dispatches and drops are left out: they are counted when they are committed, which a restore does not repeat.
_APPLIED: dict[str, tuple[Metric, tuple[str, ...]]] = {
    "recalled": (catalog.RECALLS, ()),
    "violating": (catalog.VERDICTS, ("violating",)),
    "cleared": (catalog.VERDICTS, ("cleared",)),
    "timed_out": (catalog.TIMEOUTS, ()),
    "must_review_timed_out": (catalog.MUST_REVIEW_TIMEOUTS, ()),
    "crowded": (catalog.CROWDED, ()),
    "returned": (catalog.RETURNED, ()),
    **{f"{memory}_forgotten": (catalog.FORGOTTEN, (memory,)) for memory in MEMORIES},
    **{count: (catalog.UPDATES, (result,)) for count, result in catalog.UPDATE_RESULTS.items()},
    **{result: (catalog.ADMISSIONS, (result,)) for result in catalog.ADMISSION_RESULTS},
    **{count: (catalog.OUTCOMES, (result,)) for count, result in catalog.OUTCOME_RESULTS.items()},
}


class Distribution(NamedTuple):
    up_to: list[int]  # how many values were at most each edge, and then how many there were
    total: float


class Meter:
    """Safe to share between threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: Counter[Series] = Counter()
        self._distributions: dict[Series, Distribution] = {}

    def applied(self, pool_id: str, counts: Mapping[str, int]) -> None:
        """Records took effect in the primary store. The keys are those of `domain.state.COUNTS`."""
        with self._lock:
            for event in counts.keys() & _APPLIED.keys():
                metric, labels = _APPLIED[event]
                self._counts[metric, (pool_id, *labels)] += counts[event]

    def dispatched(self, pool_id: str, items: Sequence[Item], queue_ids: Sequence[str], now: int) -> None:
        """After the commit."""
        self._count(catalog.DISPATCHES, Counter(queue_ids), pool_id)
        if reasons := [item.follows.reason for item in items if item.follows]:
            self._count(catalog.FURTHER_DISPATCHES, Counter(reasons), pool_id)
        self._observe(catalog.DISPATCHED_SCORE, [item.score for item in items], pool_id)
        waits = defaultdict(list)
        for item in items:
            band = catalog.MUST_REVIEW if item.must_review else catalog.band(item.score)
            waits[band].append(max(0, now - item.first_recalled_at) / 1000)
        for band, seconds in waits.items():
            self._observe(catalog.WAIT, seconds, pool_id, band)

    def audited(self, pool_id: str, count: int) -> None:
        """After the commit."""
        self._count(catalog.AUDITS, {pool_id: count})

    def dropped(self, pool_id: str, drops: Sequence[Drop]) -> None:
        """After the commit."""
        evicted = [drop.score or 0.0 for drop in drops if drop.reason == "evicted"]  # never must-review
        self._count(catalog.DROPS, {"evicted": len(evicted)}, pool_id)
        self._observe(catalog.EVICTED_SCORE, evicted, pool_id)
        if len(evicted) < len(drops):
            others = [drop for drop in drops if drop.reason != "evicted"]
            self._count(catalog.DROPS, Counter([drop.reason for drop in others]), pool_id)
            self._count(catalog.SUPPRESSED, Counter([drop.reason for drop in others if drop.must_review]), pool_id)

    def cancelled(self, pool_id: str, cancellations: Sequence[Cancellation]) -> None:
        """After the commit."""
        for one in cancellations:
            self._count(catalog.CANCELLATIONS, {one.reason: 1}, pool_id, one.queue_id)

    def dead_lettered(self, codes: Counter[str]) -> None:
        """After the commit."""
        self._count(catalog.DEAD_LETTERS, codes)

    def transaction(self, result: str, seconds: float) -> None:
        """The result is committed, aborted or in_doubt."""
        self._count(catalog.TRANSACTIONS, {result: 1})
        self._observe(catalog.TRANSACTION_TIME, [seconds])

    def round(self, late_s: float, seconds: float) -> None:
        """A round started this late, and took this long."""
        self._observe(catalog.ROUND_DELAY, [late_s])
        self._observe(catalog.ROUND_TIME, [seconds])

    def read(self, pools: Mapping[str, PoolRules]) -> tuple[list[Sample], dict[Series, Distribution]]:
        """Of these pools only. Counters start at 0, or `increase` would miss the first event of each."""
        with self._lock:
            counts = dict(self._counts)
            distributions = dict(self._distributions)
        samples: list[Sample] = [(*series, counts.get(series, 0)) for series in _expected(pools)]
        return samples, {
            (metric, labels): found
            for (metric, labels), found in distributions.items()
            if not labels or labels[0] in pools
        }

    def _count(self, metric: Metric, by_last_label: Mapping[str, int], *labels: str) -> None:
        with self._lock:
            for last, count in by_last_label.items():
                self._counts[metric, (*labels, last)] += count

    def _observe(self, metric: Metric, values: list[float], *labels: str) -> None:
        """One sort and a search for each edge: far cheaper than a search for each value."""
        if not values:
            return
        values.sort()
        up_to = [*map(bisect_right, repeat(values), metric.edges), len(values)]
        total = sum(values)
        with self._lock:
            if before := self._distributions.get((metric, labels)):
                up_to = list(map(add, before.up_to, up_to))
                total = before.total + total
            self._distributions[metric, labels] = Distribution(up_to, total)


def _expected(pools: Mapping[str, PoolRules]) -> list[Series]:
    series: list[Series] = [(catalog.DEAD_LETTERS, (code,)) for code in get_args(ErrorCode)]
    series += [(catalog.TRANSACTIONS, (result,)) for result in catalog.TRANSACTION_RESULTS]
    for pool_id, rules in pools.items():
        series += [(metric, (pool_id, *labels)) for metric, labels in _APPLIED.values()]
        series += [(catalog.DISPATCHES, (pool_id, queue_id)) for queue_id in rules.queues]
        series += [(catalog.FURTHER_DISPATCHES, (pool_id, reason)) for reason in FURTHER_DISPATCHES]
        for queue_id in rules.queues:
            series += [(catalog.CANCELLATIONS, (pool_id, queue_id, reason)) for reason in CANCEL_REASONS]
        series.append((catalog.AUDITS, (pool_id,)))
        series += [(catalog.DROPS, (pool_id, reason)) for reason in DROP_REASONS]
        series += [(catalog.SUPPRESSED, (pool_id, reason)) for reason in DROP_REASONS if reason != "evicted"]
    return series
