"""Once, for a dispatch that names an earlier one: no other may name that, and its pool's rules must allow it."""

import sqlite3
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import msgspec

from pool_stream.admin.past import Terms
from pool_stream.admin.verify.reading import Reading
from pool_stream.admin.verify.report import Report
from pool_stream.domain.pool import lifecycle
from pool_stream.domain.pool.state import SCORE_ROSE, TIMEOUT, EarlyOutcome
from pool_stream.domain.records import verdicts
from pool_stream.domain.times import format_time
from pool_stream.domain.wording import shown

_DISPATCHES = """
SELECT pool, item, dispatch_id, dispatched_at, expires_at, stamp, score, previous_id, reason, version, deployment
FROM dispatches WHERE (pool, item) IN (SELECT pool, item FROM dispatches WHERE previous_id NOT NULL)
ORDER BY pool, item, dispatched_at, previous_id NOT NULL
"""
_OUTCOMES = "SELECT dispatch_id, reviewed_at, stamp, closed, verdict FROM outcomes WHERE pool = ? AND item = ?"


class _Dispatch(NamedTuple):
    pool_id: str
    item_id: str
    dispatch_id: str
    at: int
    expires_at: int
    stamp: int
    score: float | None
    previous_id: str | None
    reason: str | None
    version: str
    deployment: str | None


class _Outcome(NamedTuple):
    report: EarlyOutcome
    verdict: Any


def check(db: sqlite3.Connection, report: Report, reading: Reading, skew_ms: int) -> None:
    for ids, rows in groupby(map(_Dispatch._make, db.execute(_DISPATCHES)), key=lambda one: one[:2]):
        outcomes = [
            _Outcome(
                EarlyOutcome(dispatch_id, reviewed_at, stamp, bool(closed)), msgspec.json.decode(verdict or "null")
            )
            for dispatch_id, reviewed_at, stamp, closed, verdict in db.execute(_OUTCOMES, ids)
        ]
        _Story(list(rows), outcomes, report, reading, skew_ms).check()


class _Story:
    """One item's dispatches, the earliest first."""

    def __init__(
        self, dispatches: Sequence[_Dispatch], outcomes: list[_Outcome], report: Report, reading: Reading, skew_ms: int
    ) -> None:
        self._dispatches = dispatches
        self._outcomes = outcomes
        self._report = report
        self._reading = reading
        self._skew_ms = skew_ms
        self._terms = reading.past.terms[dispatches[0].pool_id]
        self._by_id = {one.dispatch_id: one for one in dispatches}

    def check(self) -> None:
        followers: dict[str, _Dispatch] = {}
        for one in self._dispatches:
            if one.previous_id is None:
                continue
            if other := followers.get(one.previous_id):
                self._violation(one, f"which dispatch {shown(other.dispatch_id)} follows already")
            elif fault := self._fault_of(one, self._by_id.get(one.previous_id)):
                self._violation(one, fault)
            followers.setdefault(one.previous_id, one)

    def _fault_of(self, one: _Dispatch, previous: _Dispatch | None) -> str | None:
        if previous is None:
            if self._reading.has_seen_all_dispatches(one.pool_id):
                return "and the item has no such dispatch"
            self._report.skip("earlier_dispatch")
            return None
        if one.at <= previous.at:
            return "which was not sent before it"
        if any(previous.at < other.at < one.at for other in self._dispatches):
            return "which was not the item's latest"
        if one.reason not in (TIMEOUT, SCORE_ROSE):
            return f"for the reason {shown(one.reason)}, which is neither {TIMEOUT} nor {SCORE_ROSE}"
        if one.reason == TIMEOUT and one.at < previous.expires_at:
            return f"which only timed out at {format_time(previous.expires_at)}"
        terms = self._terms.get(one.version)
        if terms is None:  # it is counted among the unjudged already
            return None
        if one.reason == TIMEOUT:
            return self._fault_of_retry(one, previous, terms)
        return self._fault_of_second_review(one, previous, terms)

    def _fault_of_retry(self, one: _Dispatch, previous: _Dispatch, terms: Terms) -> str | None:
        if (retries := self._count_so_far(one)) > terms.retry_timeouts:
            return f"as retry number {retries}, and retry_timeouts was {terms.retry_timeouts}"
        # A later outcome may have crossed the retry. One from before the timeout has been waited for.
        in_time = previous.expires_at - self._skew_ms
        if any(outcome.report.reported_at < in_time for outcome in self._outcomes_of(previous)):
            return "as a retry, although that had an outcome in time"
        return None

    def _fault_of_second_review(self, one: _Dispatch, previous: _Dispatch, terms: Terms) -> str | None:
        again = terms.review_again
        if again is None:
            return "for a higher score, and the pool had no review_again"
        if (count := self._count_so_far(one)) > again.times:
            return f"as review_again number {count}, and `times` was {again.times}"
        if one.score is None or previous.score is None or not again.is_met(previous.score, one.score):
            return f"with a score of {one.score} after {previous.score}, and score_factor was {again.score_factor:g}"
        tries = self._tries(previous)
        before = one.stamp + self._skew_ms
        if any(self._clears(outcome) for earlier in tries for outcome in self._outcomes_of(earlier, before)):
            return None
        if tries[-1].reason == TIMEOUT or not self._reading.has_seen_outcomes_since(tries[-1].stamp):
            self._report.skip("earlier_dispatch")
            return None
        return "for a higher score, although no review had cleared the item"

    def _tries(self, last: _Dispatch) -> list[_Dispatch]:
        """It, and those that it retries, as far back as they were read."""
        tries = [last]
        for earlier in reversed(self._dispatches):
            if tries[-1].reason == TIMEOUT and earlier.dispatch_id == tries[-1].previous_id:
                tries.append(earlier)
        return tries

    def _count_so_far(self, one: _Dispatch) -> int:
        """Of the dispatches with its reason, among it and those that it follows."""
        count = 0
        wanted: str | None = one.dispatch_id
        for earlier in reversed(self._dispatches):
            if earlier.dispatch_id == wanted:
                count += earlier.reason == one.reason
                wanted = earlier.previous_id
        return count

    def _outcomes_of(self, dispatch: _Dispatch, before: float = float("inf")) -> list[_Outcome]:
        in_time = (one for one in self._outcomes if one.report.reported_at <= before)
        return [one for one in in_time if lifecycle.answers(one.report, dispatch.dispatch_id, dispatch.at)]

    def _clears(self, outcome: _Outcome) -> bool:
        """By any of the pool's rules, since it is not known under which the outcome was read."""
        lists = (terms.violating_verdicts for terms in self._terms.values() if terms.review_again)
        return not outcome.report.closed and not all(verdicts.is_violating(one, outcome.verdict) for one in lists)

    def _violation(self, one: _Dispatch, fault: str) -> None:
        previous = self._by_id.get(one.previous_id or "")
        message = (
            f"item {shown(one.item_id)} of pool {shown(one.pool_id)} was dispatched at {format_time(one.at)} "
            f"to follow dispatch {shown(one.previous_id)}, {fault}"
        )
        self._report.violation(
            "double_dispatch",
            message,
            pool_id=one.pool_id,
            item_id=one.item_id,
            dispatch_ids=[one.previous_id, one.dispatch_id],
            deployments=[previous.deployment if previous else None, one.deployment],
        )
