"""The checks that need only the topics."""

import sqlite3
from collections.abc import Mapping

from pool_stream.admin.verify.evidence import ACCOUNTED_FOR
from pool_stream.admin.verify.reading import Reading
from pool_stream.admin.verify.report import Report
from pool_stream.domain.limits import MAX_CLOCK_LEAD_MS
from pool_stream.domain.partition import Partition
from pool_stream.domain.times import format_duration, format_time
from pool_stream.domain.wording import shown

# The earlier dispatch's dedup_ttl counts, since its mark was made under those rules.
# One that names an earlier dispatch is judged by `follow_ups`.
DOUBLES = """
SELECT pool, item, first_id, dispatch_id, first_at, dispatched_at, first_ttl, first_deployment, deployment FROM (
    SELECT *, lag(dispatch_id) OVER w AS first_id, lag(dispatched_at) OVER w AS first_at,
           lag(recalled_at) OVER w AS first_recall, lag(dedup_ttl) OVER w AS first_ttl,
           lag(deployment) OVER w AS first_deployment
    FROM dispatches WINDOW w AS (PARTITION BY pool, item ORDER BY dispatched_at)
) WHERE previous_id IS NULL AND (min(dispatched_at, recalled_at) < first_at + first_ttl OR recalled_at <= first_recall)
"""

# The least that the backlog can have been: a dispatch leaves it as soon as any worker could think that it has.
_BACKLOGS = """
WITH stays AS MATERIALIZED (
    SELECT pool, item, queue, max_backlog, stamp, max(stamp + 1, min(expires_at, coalesce((
        SELECT min(o.stamp) FROM outcomes o WHERE o.pool = d.pool AND o.item = d.item
        AND coalesce(o.dispatch_id = d.dispatch_id, o.reviewed_at + 999 >= d.dispatched_at)
    ), expires_at)) - :skew) AS ended
    FROM dispatches d WHERE max_backlog NOT NULL
), steps AS (
    SELECT pool, item, queue, max_backlog, stamp, 1 AS step FROM stays
    UNION ALL SELECT pool, NULL, queue, NULL, ended, -1 FROM stays
)
SELECT pool, item, queue, stamp, backlog, max_backlog FROM (
    SELECT *, sum(step) OVER (PARTITION BY pool, queue ORDER BY stamp, step ROWS UNBOUNDED PRECEDING) AS backlog
    FROM steps
) WHERE backlog > max_backlog
"""

# The mark of a record that is stamped far ahead does not last until that time, so a late replay refuses it again.
_REPEATED_LETTERS = f"""
SELECT source, offset, count(*) FROM (
    SELECT *, stamp - lag(stamp) OVER (PARTITION BY source, offset, checksum, pool ORDER BY stamp) AS apart
    FROM letters
) GROUP BY source, offset, checksum, pool
HAVING max(code != 'future_time' AND apart NOT NULL OR apart <= {MAX_CLOCK_LEAD_MS})
"""
# A letter from one pool's rules is not the one for an entry that could not read the event.
_MISSING_LETTERS = """
SELECT pool, code, source, offset, stamp FROM unusable u
WHERE NOT EXISTS (
    SELECT 1 FROM letters l WHERE l.source = u.source AND l.offset = u.offset AND (l.pool IS NULL OR l.pool = u.pool)
)
"""


def double_dispatches(db: sqlite3.Connection, report: Report, name: str, since_ms: int) -> None:
    for pool_id, item_id, first_id, second_id, first_at, at, dedup_ttl_ms, *senders in db.execute(DOUBLES):
        others = sorted(set(senders) - {None, name})
        if others and at < since_ms:  # `--from` leaves behind a deployment that has been stopped
            continue
        apart_ms = at - first_at
        how = (
            f"{format_duration(apart_ms)} after the dispatch before, within dedup_ttl ({format_duration(dedup_ttl_ms)})"
            if apart_ms < dedup_ttl_ms
            else "for a recall that the dispatch before had dealt with"
        )
        message = f"item {shown(item_id)} of pool {shown(pool_id)} was dispatched at {format_time(at)}, {how}"
        if others:
            message += f"; one of the two is from deployment {' or '.join(map(shown, others))}"
        facts = {"pool_id": pool_id, "item_id": item_id, "dispatch_ids": [first_id, second_id], "deployments": senders}
        report.violation("double_dispatch", message, **facts)


def backlogs(db: sqlite3.Connection, report: Report, skew_ms: int) -> None:
    for pool_id, item_id, queue_id, at, backlog, bound in db.execute(_BACKLOGS, {"skew": skew_ms}):
        message = (
            f"queue {shown(queue_id)} of pool {shown(pool_id)} had a backlog of at least {backlog:,} at "
            f"{format_time(at)}, and max_backlog was {bound:,}"
        )
        report.violation("over_max_backlog", message, pool_id=pool_id, item_id=item_id, queue_id=queue_id)


def open_cases(db: sqlite3.Connection, report: Report, reading: Reading) -> None:
    """Opens a case for each recall that the topics don't account for, and that has no excuse."""
    past = reading.past
    limits = {pool_id: (past.ignore_before(pool_id), reading.fates_seen_from(pool_id)) for pool_id in past.terms}
    names = [partition.name for partition in reading.partitions]

    def is_case(pool_id: str, at: int, partition: int, offset: int, stamp: int) -> bool:
        ignore_before, seen_from = limits[pool_id]
        if at < ignore_before:
            report.skip("ignored")
        elif offset < past.starts.get((pool_id, names[partition]), 0):
            report.skip("before_start")
        elif stamp < seen_from:
            report.skip("retention")
        else:
            return True
        return False

    rows = db.execute(f"SELECT * FROM recalls WHERE NOT {ACCOUNTED_FOR.format('recalls')}")
    db.executemany("INSERT INTO cases VALUES (?,?,?,?,?,?)", (row for row in rows if is_case(row[0], *row[2:])))
    db.execute("CREATE INDEX cases_by_item ON cases (pool, item)")


def dead_letters(db: sqlite3.Connection, report: Report, reading: Reading, committed: Mapping[Partition, int]) -> None:
    """A recall that only its pool's rules refuse is not among these: without its dead letter, it has vanished."""
    for number, offset, count in db.execute(_REPEATED_LETTERS):
        source = f"{reading.partitions[number]}:{offset}"
        report.violation("repeated_dead_letter", f"the record at {source} has {count} dead letters", source=source)
    seen_from = reading.letters_seen_from()
    for pool_id, code, number, offset, stamp in db.execute(_MISSING_LETTERS):
        partition = reading.partitions[number]
        start = reading.past.group_start(partition)
        if pool_id in reading.past.terms:
            report.skip("removed_pool")
        elif offset >= committed.get(partition, 0):
            report.skip("unread")
        elif start is None or offset < start:
            report.skip("before_start")
        elif stamp < seen_from:
            report.skip("retention")
        elif reading.mappings.explains(partition, offset):
            report.skip("other_mapping")
        else:
            message = f"the record at {partition}:{offset} can't be used ({code}), and has no dead letter"
            report.violation("missing_dead_letter", message, source=f"{partition}:{offset}")
