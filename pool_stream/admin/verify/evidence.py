"""What verify has read. It is kept in a temporary SQLite file, so memory does not grow with the topics.

`source` is an index into `Reading.partitions`, `stamp` is a Kafka record's timestamp, and times are Unix milliseconds.
"""

import sqlite3
from collections.abc import Callable

_STEPS_BETWEEN_TICKS = 5_000_000

_TABLES = """
CREATE TABLE recalls (pool, item, at, source, offset, stamp);
CREATE TABLE outcomes (pool, item, dispatch_id, reviewed_at, stamp, closed, verdict);  -- the verdict as JSON
CREATE TABLE dispatches (
    pool, item, dispatch_id, queue, dispatched_at, recalled_at, expires_at, dedup_ttl, max_backlog, stamp, deployment,
    score, previous_id, reason, version
);  -- max_backlog is null for a dispatch that does not count towards the bound
CREATE TABLE journaled (dispatch_id, deployment);  -- by other deployments
-- A drop or a dispatch accounts for its item's recalls through a time. Only a drop as `expired` has expired_at.
CREATE TABLE covers (pool, item, through, expired_at);
CREATE TABLE expired_must_reviews (pool, item, at, expired_at);
CREATE INDEX expired_must_reviews_by_item ON expired_must_reviews (pool, item, at);
CREATE TABLE unusable (pool, code, source, offset, stamp);
CREATE INDEX unusable_by_source ON unusable (source, offset);
CREATE TABLE letters (source, offset, checksum, code, stamp, pool);  -- pool is null unless one pool refused it
CREATE INDEX letters_by_source ON letters (source, offset);

CREATE TABLE cases (pool, item, at, source, offset, stamp);  -- recalls that nothing has accounted for so far
"""

_INDEXES = """
CREATE INDEX covers_by_item ON covers (pool, item, through, expired_at);
CREATE INDEX outcomes_by_item ON outcomes (pool, item);
"""

# A must-review item does not expire. So its drop as `expired` accounts for nothing, nor does any such drop after it.
# A dead letter accounts for its own pool's record. One that names no pool does so unless it is about another entry.
ACCOUNTED_FOR = """(
    EXISTS (
        SELECT 1 FROM covers c WHERE c.pool = {0}.pool AND c.item = {0}.item AND c.through >= {0}.at AND NOT EXISTS (
            SELECT 1 FROM expired_must_reviews m
            WHERE m.pool = c.pool AND m.item = c.item AND m.at = {0}.at AND m.expired_at <= c.expired_at
        )
    )
    OR EXISTS (
        SELECT 1 FROM letters l WHERE l.source = {0}.source AND l.offset = {0}.offset AND coalesce(
            l.pool = {0}.pool, NOT EXISTS (SELECT 1 FROM unusable u WHERE u.source = l.source AND u.offset = l.offset)
        )
    )
)"""


def create_tables(db: sqlite3.Connection) -> None:
    db.executescript(_TABLES)


def index(db: sqlite3.Connection, tick: Callable[[], None]) -> None:
    """From here on, `tick` is called now and then during long statements."""
    db.set_progress_handler(tick, _STEPS_BETWEEN_TICKS)
    db.executescript(_INDEXES)


def close_cases(db: sqlite3.Connection) -> None:
    db.execute(f"DELETE FROM cases WHERE {ACCOUNTED_FOR.format('cases')}")
