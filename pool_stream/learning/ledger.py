"""One pool's dispatches, outcomes and drops, in a temporary SQLite file, so memory does not grow with the topics.

Add all dispatches, then the rest, and `close` it. Its tables `reviews` and `audits` then have what a report is made of.
"""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from pool_stream.domain.pool import lifecycle
from pool_stream.domain.pool.auditing import AUDIT
from pool_stream.domain.pool.state import TIMEOUT, EarlyOutcome

RANKED = "ranked"
MUST_REVIEW = "must_review"

_TABLES = """
CREATE TABLE dispatches (
    item, at, dispatch_id, queue, score, must_review, reason, probability, first_recalled_at, version, label
);
CREATE TABLE outcomes (item, at, dispatch_id, closed, verdict, violating);
CREATE TABLE drops (item, at, version);  -- of items that were dispatched, in a pool that has audits
CREATE TABLE reviews (at, kind, must_review, queue, score, version, label, verdict, violating, took_ms);
CREATE TABLE audits (at, version, weight, violating);  -- no weight if it does not count; no verdict yet if null
CREATE TABLE returns (dropped_at, version, dispatched_at);  -- violations that were let go, and found all the same
"""
_BY_ITEM = """
SELECT item, 0, at, dispatch_id, queue, score, must_review, reason, probability, first_recalled_at, version, label
FROM dispatches
UNION ALL SELECT item, 1, at, dispatch_id, closed, verdict, violating, NULL, NULL, NULL, NULL, NULL FROM outcomes
UNION ALL SELECT item, 2, min(at), version, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL FROM drops GROUP BY item
ORDER BY 1, 2, 3
"""
# The second column of _BY_ITEM says which table a row is from.
_DISPATCH = 0
_OUTCOME = 1
_ADD_DROP = "INSERT INTO drops SELECT ?1, ?2, ?3 WHERE EXISTS (SELECT 1 FROM dispatches WHERE item = ?1)"


class DispatchRow(NamedTuple):
    item_id: str
    at: int
    dispatch_id: str
    queue_id: str
    score: float
    must_review: bool
    reason: str | None
    probability: float | None
    first_recalled_at: int
    version: str
    label: str | None  # the value of `--by`

    @property
    def kind(self) -> str:
        return self.reason or (MUST_REVIEW if self.must_review else RANKED)


class OutcomeRow(NamedTuple):
    item_id: str
    at: int
    dispatch_id: str | None
    closed: bool
    verdict: str | None
    violating: bool


class DropRow(NamedTuple):
    """An eviction or an expiry."""

    item_id: str
    at: int
    version: str


@dataclass(slots=True)
class _Story:
    """Of one dispatch."""

    sent: DispatchRow
    review: OutcomeRow | None = None
    is_closed: bool = False

    def add(self, outcome: OutcomeRow) -> None:
        """Outcomes come in the order of their times. The first review has the time, and a violating verdict stands."""
        if outcome.closed:
            self.is_closed = True
        elif self.review is None:
            self.review = outcome
        elif outcome.violating and not self.review.violating:
            self.review = outcome._replace(at=self.review.at)


class Ledger:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db
        self.since = 0  # earlier drops only show that an item is not let go for the first time
        self.counts: Counter[str] = Counter()
        self._is_indexed = False
        db.executescript(_TABLES)

    def add_dispatches(self, rows: Sequence[DispatchRow]) -> None:
        self.counts["dispatched"] += len(rows)
        self.counts[AUDIT] += sum(row.probability is not None for row in rows)
        self.db.executemany("INSERT INTO dispatches VALUES (?,?,?,?,?,?,?,?,?,?,?)", rows)

    def add_outcomes(self, rows: Iterable[OutcomeRow]) -> None:
        self.db.executemany("INSERT INTO outcomes VALUES (?,?,?,?,?,?)", rows)

    def add_drops(self, rows: Iterable[DropRow]) -> None:
        if not self.counts[AUDIT]:
            return
        if not self._is_indexed:
            self.db.execute("CREATE INDEX dispatches_by_item ON dispatches (item)")
            self._is_indexed = True
        self.db.executemany(_ADD_DROP, rows)

    def finish(self) -> None:
        self.db.executemany("INSERT INTO reviews VALUES (?,?,?,?,?,?,?,?,?,?)", self._reviews())
        self.db.execute("CREATE INDEX audits_by_time ON audits (at)")

    def _reviews(self) -> Iterator[tuple[Any, ...]]:
        for _, rows in groupby(self.db.execute(_BY_ITEM), itemgetter(0)):
            stories, first_drop = _stories(rows)
            if stories and self.counts[AUDIT]:
                self._note_for_misses(stories, first_drop)
            kind = None
            for story in stories:
                sent = story.sent
                is_retry_of_audit = kind == AUDIT and sent.reason == TIMEOUT
                kind = AUDIT if is_retry_of_audit else sent.kind
                if review := story.review:
                    took_ms = max(0, review.at - sent.first_recalled_at)
                    about = sent.at, kind, sent.must_review, sent.queue_id, sent.score, sent.version, sent.label
                    yield *about, review.verdict, review.violating, took_ms
                else:
                    self.counts["closed" if story.is_closed else "unanswered"] += 1

    def _note_for_misses(self, stories: list[_Story], first_drop: DropRow | None) -> None:
        """An item stands for others only at the first time that it is let go, and only if it was never sent before."""
        first = stories[0].sent
        earlier_drop = first_drop if first_drop and first_drop.at <= first.at else None
        for index, story in enumerate(stories):
            sent = story.sent
            if sent.probability is not None:
                weight = None if index or earlier_drop else 1 / sent.probability
                row = sent.at, sent.version, weight, _verdict(stories[index:])
                self.db.execute("INSERT INTO audits VALUES (?,?,?,?)", row)
        if earlier_drop and earlier_drop.at >= self.since and first.probability is None and _verdict(stories):
            self.db.execute("INSERT INTO returns VALUES (?,?,?)", (earlier_drop.at, earlier_drop.version, first.at))


def _stories(rows: Iterable[Any]) -> tuple[list[_Story], DropRow | None]:
    """One item's, and its first drop."""
    stories: list[_Story] = []
    first_drop = None
    for item_id, table, *fields in rows:
        if table == _DISPATCH:
            stories.append(_Story(DispatchRow(item_id, *fields)))
        elif table == _OUTCOME:
            outcome = OutcomeRow(item_id, *fields[:5])
            if story := _answered(stories, outcome):
                story.add(outcome)
        else:
            first_drop = DropRow(item_id, *fields[:2])
    return stories, first_drop


def _answered(stories: list[_Story], outcome: OutcomeRow) -> _Story | None:
    """By the worker's own rule."""
    report = EarlyOutcome(outcome.dispatch_id, outcome.at, outcome.at, outcome.closed)
    for story in reversed(stories):
        if lifecycle.answers(report, story.sent.dispatch_id, story.sent.at):
            return story
    return None


def _verdict(stories: list[_Story]) -> bool | None:
    """Whether the first of them, or a retry of it, was found violating. None if none of those was reviewed."""
    verdict = None
    for index, story in enumerate(stories):
        if index and story.sent.reason != TIMEOUT:
            break
        if story.review:
            verdict = bool(verdict or story.review.violating)
    return verdict
