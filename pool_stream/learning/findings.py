"""What a pool's reviewers found. As JSON it is what `report --json` gives, so the field names are public."""

import sqlite3
from itertools import pairwise
from math import ceil

from msgspec import Struct

from pool_stream.domain.pool.auditing import AUDIT
from pool_stream.domain.rules import HOUR_MS, PoolRules
from pool_stream.domain.times import format_time
from pool_stream.domain.wording import shown
from pool_stream.learning import intervals, misses
from pool_stream.learning.ledger import RANKED, Ledger
from pool_stream.learning.misses import Missed
from pool_stream.presentation.tables import score

ENOUGH_REVIEWS = 30  # for a row; with fewer, its interval can be wider than a third
MAX_ROWS = 20  # of a table; the rest are summed
OTHERS = "(all others)"
NO_VALUE = "(none)"
MORE = 0.1

_BANDS = 5
_MAX_STRETCHES = 48
_STRETCHES_MS = (1000, 5000, 30_000, 60_000, 300_000, 900_000, *(hours * HOUR_MS for hours in (1, 6, 24, 168, 720)))
_IS_RANKED = f"kind = '{RANKED}'"
_BAND = f"SELECT min(score), count(*), total(violating) FROM reviews WHERE {_IS_RANKED} AND score > ? AND score <= ?"


class Row(Struct, kw_only=True):
    name: str
    reviewed: int
    violations: int
    precision: float
    low: float
    high: float
    is_rough: bool


class Times(Struct):
    p50: float | None
    p95: float | None


class MoreReviews(Struct, kw_only=True):
    """What a tenth more would find, if it did as well as the lowest-scoring tenth."""

    reviews: int
    estimate: float
    low: float
    high: float
    is_rough: bool


class Stretch(Struct):
    at: str
    reviewed: int
    violations: int


class Findings(Struct, kw_only=True):
    pool_id: str
    first_dispatched_at: str | None
    last_dispatched_at: str | None
    dispatched: int
    reviewed: int
    closed: int
    unanswered: int
    violations: int | None  # None if the pool has no `violating_verdicts`
    precision: float | None
    verdicts: dict[str, int]
    evicted: int  # drops, of which an item may have several
    expired: int
    time_to_action_s: Times
    must_review_time_to_action_s: Times
    missed: Missed | None
    more_reviews: MoreReviews | None
    by_kind: list[Row]
    by_score: list[Row]  # the highest first
    by_queue: list[Row]
    by_rules_version: list[Row]
    label: str | None  # of `--by`
    by_label: list[Row]
    stretch_s: int
    timeline: list[Stretch]
    notes: list[str]


def sum_up(ledger: Ledger, rules: PoolRules, label: str | None = None) -> Findings:
    db = ledger.db
    counts = ledger.counts
    first_at, last_at = db.execute("SELECT min(at), max(at) FROM dispatches").fetchone()
    reviewed, violations, with_verdict = db.execute(
        "SELECT count(*), total(violating), count(verdict) FROM reviews"
    ).fetchone()
    can_judge = bool(rules.violating_verdicts and with_verdict)
    stretch_ms, timeline = _timeline(db, first_at, last_at) if reviewed else (0, [])
    findings = Findings(
        pool_id=rules.pool_id,
        first_dispatched_at=first_at and format_time(first_at),
        last_dispatched_at=last_at and format_time(last_at),
        dispatched=counts["dispatched"],
        reviewed=reviewed,
        closed=counts["closed"],
        unanswered=counts["unanswered"],
        violations=round(violations) if rules.violating_verdicts else None,
        precision=violations / reviewed if can_judge else None,
        verdicts={row.name: row.reviewed for row in _rows_by(db, "verdict")},
        evicted=counts["evicted"],
        expired=counts["expired"],
        time_to_action_s=_times(db, "NOT must_review"),
        must_review_time_to_action_s=_times(db, "must_review"),
        missed=misses.estimate(db) if can_judge else None,
        more_reviews=_more_reviews(db) if can_judge else None,
        by_kind=_rows_by(db, "kind") if can_judge else [],
        by_score=_score_bands(db) if can_judge else [],
        by_queue=_rows_by(db, "queue") if can_judge else [],
        by_rules_version=_rows_by(db, "version") if can_judge else [],
        label=label,
        by_label=_rows_by(db, "label") if can_judge and label else [],
        stretch_s=stretch_ms // 1000,
        timeline=timeline,
        notes=[],
    )
    findings.notes = _notes(findings, rules, reviewed - with_verdict, counts[AUDIT])
    return findings


def _row(name: str, reviewed: int, violations: float) -> Row:
    hits = round(violations)
    low, high = intervals.of_share(hits, reviewed)
    is_rough = reviewed < ENOUGH_REVIEWS
    return Row(
        name=name, reviewed=reviewed, violations=hits, precision=hits / reviewed, low=low, high=high, is_rough=is_rough
    )


def _rows_by(db: sqlite3.Connection, column: str) -> list[Row]:
    """The largest first."""
    groups = db.execute(f"SELECT {column}, count(*), total(violating) FROM reviews GROUP BY 1 ORDER BY 2 DESC, 1")
    rows = [_row(NO_VALUE if name is None else name, *figures) for name, *figures in groups.fetchmany(MAX_ROWS)]
    reviewed = violations = 0
    for _, more_reviewed, more_violations in groups:
        reviewed += more_reviewed
        violations += more_violations
    return [*rows, _row(OTHERS, reviewed, violations)] if reviewed else rows


def _quantile(db: sqlite3.Connection, column: str, where: str, share: float) -> float | None:
    """The least value that this share of the rows do not exceed."""
    (count,) = db.execute(f"SELECT count(*) FROM reviews WHERE {where}").fetchone()
    db.execute(f"CREATE INDEX IF NOT EXISTS by_{column} ON reviews ({column}, kind, must_review, violating)")
    query = f"SELECT {column} FROM reviews WHERE {where} ORDER BY {column} LIMIT 1 OFFSET ?"
    return float(db.execute(query, [max(0, ceil(share * count) - 1)]).fetchone()[0]) if count else None


def _times(db: sqlite3.Connection, where: str) -> Times:
    p50_ms, p95_ms = (_quantile(db, "took_ms", where, share) for share in (0.5, 0.95))
    return Times(p50_ms and p50_ms / 1000, p95_ms and p95_ms / 1000)


def _score_bands(db: sqlite3.Connection) -> list[Row]:
    """About equal in size, though equal scores stay together."""
    tops = {_quantile(db, "score", _IS_RANKED, band / _BANDS) for band in range(1, _BANDS + 1)}
    rows = []
    for above, top in pairwise([-float("inf"), *sorted(top for top in tops if top is not None)]):
        least, *figures = db.execute(_BAND, (above, top)).fetchone()
        rows.append(_row(score(top) if least == top else f"{score(least)} to {score(top)}", *figures))
    return rows[::-1]


def _more_reviews(db: sqlite3.Connection) -> MoreReviews | None:
    top = _quantile(db, "score", _IS_RANKED, MORE)
    if top is None:
        return None
    query = f"SELECT count(*), total(violating) FROM reviews WHERE {_IS_RANKED} AND score <= ?"
    margin = _row("", *db.execute(query, [top]).fetchone())
    more = ceil(MORE * db.execute("SELECT count(*) FROM reviews").fetchone()[0])
    estimate, low, high = (round(more * share, 1) for share in (margin.precision, margin.low, margin.high))
    return MoreReviews(reviews=more, estimate=estimate, low=low, high=high, is_rough=margin.is_rough)


def _timeline(db: sqlite3.Connection, first_at: int, last_at: int) -> tuple[int, list[Stretch]]:
    """By the time of the dispatch."""
    least_ms = (last_at - first_at) // _MAX_STRETCHES + 1
    step = next((step for step in _STRETCHES_MS if step >= least_ms), least_ms)
    query = "SELECT at / ?, count(*), total(violating) FROM reviews GROUP BY 1"
    found = {index: (reviewed, round(violations)) for index, reviewed, violations in db.execute(query, [step])}
    indexes = range(first_at // step, last_at // step + 1)
    return step, [Stretch(format_time(index * step), *found.get(index, (0, 0))) for index in indexes]


def _notes(findings: Findings, rules: PoolRules, without_verdict: int, audits: int) -> list[str]:
    if not findings.reviewed:
        return ["No dispatch has been reviewed." if findings.dispatched else "Nothing was dispatched in this time."]
    if without_verdict == findings.reviewed:
        return ["No outcome has a verdict, so nothing can be said of violations. Have the review tool send `verdict`."]
    if not rules.violating_verdicts:
        return ["The pool has no `violating_verdicts`, so nothing can be said of violations. List those that are."]
    notes = []
    if not findings.violations:
        wanted = ", ".join(map(shown, sorted(rules.violating_verdicts)[:MAX_ROWS]))
        notes.append(f"No verdict is one of `violating_verdicts` ({wanted}). Compare those with the verdicts below.")
    if without_verdict:
        notes.append(f"Reviews with no verdict count as cleared: {without_verdict:,}.")
    if findings.label and [row.name for row in findings.by_label] == [NO_VALUE]:
        notes.append(f"No reviewed item has the label {shown(findings.label)}.")
    if len(findings.by_rules_version) > 1:
        notes.append("The rules changed in this time. If the formula did, scores from before and after do not compare.")
    if findings.missed is None and audits:
        notes.append("No audit that counts has been reviewed yet, so what was missed is unknown.")
    elif findings.missed is None and not rules.audit_share:
        notes.append("What was missed is unknown. To find out, give the pool `audit: {share: 0.02}`.")
    elif findings.missed is None:
        notes.append("No item has been sent for the audit yet, so what was missed is unknown.")
    return notes
