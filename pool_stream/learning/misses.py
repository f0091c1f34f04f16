"""How many violations a pool's ranking missed, from its audit sample.

The estimate is about items, each once: those that the pool let go, up to the last draw, and that its ranking sent
neither before nor afterwards. Each audit stands for `1 / audit_probability` items that were let go for the first time.
Of those, some came back and were found after all. They are known one by one, and are taken off.
"""

import sqlite3
from math import inf

from msgspec import Struct

from pool_stream.domain.pool.auditing import AUDIT
from pool_stream.domain.times import format_time
from pool_stream.learning import intervals

ENOUGH_VIOLATIONS = 10  # in the sample; with fewer, the interval spans more than a factor of four

_SAMPLE = """
SELECT count(*), count(weight), max(at), total(weight), max(weight),
       count(weight * violating), total(weight * (violating NOT NULL)),
       total(violating AND weight NOT NULL), total(weight * violating), total(weight * weight * violating)
FROM audits
"""
# One that came back before the next draw could not have been drawn, so the sample does not count it either.
_FOUND_LATER = """
SELECT count(*) FROM returns r WHERE version IN (SELECT DISTINCT version FROM audits)
AND EXISTS (SELECT 1 FROM audits WHERE at BETWEEN r.dropped_at AND r.dispatched_at)
"""
# The ranking's own finds, from the time that the sample is about: it may have been set up later than the pool.
_FOUND = """
SELECT min(at), total(violating) FROM reviews
WHERE version IN (SELECT DISTINCT version FROM audits) AND at <= ? AND kind != ?
"""


class Missed(Struct, kw_only=True):
    estimate: float
    low: float
    high: float
    is_rough: bool
    since: str  # the first dispatch that was reviewed under rules with an audit
    until: str  # the last draw
    found: int  # by the ranking, in that time
    items: int  # that were let go, as the sample has it
    sample: int  # the audits that count, and have a review
    sample_violations: int
    unanswered: int  # audits with no review; they are taken to be like the others
    repeats: int  # audits of items that had been let go or sent before, which don't count
    found_later: int


def estimate(db: sqlite3.Connection) -> Missed | None:
    """None if no audit that counts has been reviewed."""
    row = db.execute(_SAMPLE).fetchone()
    audits, counting, until, items, largest, answered, answered_items, hits, total, squares = row
    if not answered:
        return None
    (found_later,) = db.execute(_FOUND_LATER).fetchone()
    since, found = db.execute(_FOUND, [until, AUDIT]).fetchone()
    most = items if counting == audits else inf  # with repeats, `items` is itself an estimate
    scale = items / answered_items
    low, high = intervals.of_weighted_count(total, squares, largest)

    def missed(let_go: float) -> float:
        return round(float(max(hits, min(scale * let_go, most) - found_later)), 1)

    return Missed(
        estimate=missed(total),
        low=missed(low),
        high=missed(high),
        is_rough=hits < ENOUGH_VIOLATIONS,
        since=format_time(since or until),
        until=format_time(until),
        found=round(found),
        items=round(items),
        sample=answered,
        sample_violations=round(hits),
        unanswered=counting - answered,
        repeats=audits - counting,
        found_later=found_later,
    )
