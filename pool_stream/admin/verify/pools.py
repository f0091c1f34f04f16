"""The checks that need Redis: each pool's size, and whether it has what the topics don't account for."""

import sqlite3
from dataclasses import dataclass, field

from pool_stream.admin.recovery import awaits_backfill
from pool_stream.admin.verify.reading import Reading
from pool_stream.admin.verify.report import Report
from pool_stream.domain.partition import Partition
from pool_stream.domain.times import format_time
from pool_stream.domain.wording import shown
from pool_stream.presentation.progress import OnProgress
from pool_stream.store import queries, upkeep
from pool_stream.store.jobs import run
from pool_stream.store.link import StoreTrouble
from pool_stream.store.shards import StoredPool
from pool_stream.store.stores import Stores
from pool_stream.store.survey import Survey

_PAGE = 500  # ids in one look-up, which also brings their payloads
_NEXT_IDS = f"SELECT DISTINCT item FROM cases WHERE pool = ? AND item > ? ORDER BY item LIMIT {_PAGE}"
_CLOSE = "DELETE FROM cases WHERE pool = ? AND item = ? AND at <= ?"
_CASES = """
SELECT item, at, source, offset, stamp, EXISTS (
    SELECT 1 FROM expired_must_reviews m WHERE m.pool = cases.pool AND m.item = cases.item AND m.at = cases.at
) FROM cases WHERE pool = ?
"""


@dataclass(eq=False)
class _Pool:
    stored: StoredPool
    surveys: list[Survey] = field(default_factory=list)  # before and after each look
    trouble: StoreTrouble | None = None  # of the latest look, as is the next
    has_unseen_drops: bool = False

    def read_up_to(self, partition: Partition) -> int:
        """The least of all surveys, since a pool that was lost meanwhile proves nothing."""
        return min(0 if survey.empty_shards else survey.cursors.get(partition.name, 0) for survey in self.surveys)

    def awaits_backfill(self, partition: Partition, offset: int) -> bool:
        """In any survey, since the items may have been looked at before the backfill got there."""
        return any(awaits_backfill(survey.backfills, partition.name, offset) for survey in self.surveys)


class Pools:
    def __init__(
        self, db: sqlite3.Connection, reading: Reading, stores: Stores, report: Report, progress: OnProgress
    ) -> None:
        self._db = db
        self._report = report
        self._progress = progress
        self._past = reading.past
        self._partitions = reading.partitions
        self._mappings = reading.mappings
        self._pools = {pool_id: _Pool(stores.primary(rules)) for pool_id, rules in reading.config.pools.items()}

    def look(self) -> None:
        for done, (pool_id, pool) in enumerate(self._pools.items()):
            if pool.surveys and not self._is_in_doubt(pool_id):
                continue
            try:
                pool.surveys.append(run(queries.survey(pool.stored, 0)))
                self._look_at_items(pool_id, done)
                self._look_at_outbox(pool_id)
                pool.surveys.append(run(queries.survey(pool.stored, 0)))
                pool.trouble = None
            except StoreTrouble as trouble:
                pool.trouble = trouble

    def in_doubt(self) -> bool:
        return any(map(self._is_in_doubt, self._pools))

    def conclude(self) -> None:
        for pool_id, pool in self._pools.items():
            if pool.trouble:
                self._report.ok = False
                self._report.failure = str(pool.trouble)
                (count,) = self._db.execute("SELECT count(*) FROM cases WHERE pool = ?", [pool_id]).fetchone()
                self._report.skip("unreachable", count)
            else:
                self._judge_size(pool_id)
                self._judge_cases(pool_id)

    def _look_at_items(self, pool_id: str, done: int) -> None:
        last = ""
        while item_ids := [item_id for (item_id,) in self._db.execute(_NEXT_IDS, (pool_id, last))]:
            held = run(queries.look_up(self._pools[pool_id].stored, item_ids)).items
            self._db.executemany(_CLOSE, [(pool_id, item.item_id, item.recalled_at) for item in held.values()])
            last = item_ids[-1]
            self._progress("looking in the pools", done, len(self._pools))

    def _look_at_outbox(self, pool_id: str) -> None:
        pool = self._pools[pool_id]
        outbox = run(upkeep.read_outbox(pool.stored, with_refusals=True))
        pool.has_unseen_drops = outbox.more
        for batch in outbox.dropped:
            for drop in batch.drops:
                if drop.must_review and drop.reason == "expired":
                    self._db.execute(
                        "INSERT INTO expired_must_reviews VALUES (?,?,?,?)",
                        (pool_id, drop.item_id, drop.recalled_at, batch.at),
                    )
                else:
                    self._db.execute(_CLOSE, (pool_id, drop.item_id, drop.recalled_at))
        if refused := {(one.source, one.offset) for one in outbox.refused}:
            rows = self._db.execute("SELECT rowid, source, offset FROM cases WHERE pool = ?", [pool_id])
            found = [(row,) for row, partition, offset in rows if (self._partitions[partition].name, offset) in refused]
            self._db.executemany("DELETE FROM cases WHERE rowid = ?", found)

    def _is_in_doubt(self, pool_id: str) -> bool:
        pool = self._pools[pool_id]
        has_cases = self._db.execute("SELECT 1 FROM cases WHERE pool = ? LIMIT 1", [pool_id]).fetchone()
        return bool(pool.trouble or has_cases or pool.surveys[-1].regular > self._capacity(pool_id))

    def _capacity(self, pool_id: str) -> int:
        """A change of the file takes a moment to reach the owner, so until they agree the larger one counts."""
        in_file = self._pools[pool_id].stored.rules.capacity
        in_force = self._past.in_force.get(pool_id)
        return max(in_file, in_force.capacity) if in_force else in_file

    def _judge_size(self, pool_id: str) -> None:
        surveys = self._pools[pool_id].surveys
        capacity = self._capacity(pool_id)
        size = surveys[-1].regular
        if size <= capacity:
            return
        was_larger = any(terms.capacity >= size for terms in self._past.terms[pool_id].values())
        if size < surveys[0].regular or (was_larger and (surveys[-1].outbox or surveys[-1].behind)):
            self._report.skip("shrinking")
        else:
            message = f"pool {shown(pool_id)} holds {size:,} items besides must-review ones; capacity is {capacity:,}"
            self._report.violation("over_capacity", message, pool_id=pool_id)

    def _judge_cases(self, pool_id: str) -> None:
        pool = self._pools[pool_id]
        report = self._report
        cursors = [pool.read_up_to(partition) for partition in self._partitions]
        for item_id, at, number, offset, stamp, expired_as_must_review in self._db.execute(_CASES, [pool_id]):
            partition = self._partitions[number]
            facts = {"pool_id": pool_id, "item_id": item_id, "source": f"{partition}:{offset}"}
            recall = (
                f"item {shown(item_id)} of pool {shown(pool_id)}, recalled at {format_time(at)} ({partition}:{offset})"
            )
            if offset >= cursors[number] or pool.awaits_backfill(partition, offset):
                report.skip("unread")
            elif offset < self._past.starts.get((pool_id, partition.name), offset + 1):
                report.skip("before_start")
            elif pool.has_unseen_drops:
                report.skip("unpublished")
            elif expired_as_must_review and stamp - at > self._past.shortest_max_age_ms(pool_id):
                report.skip("late_must_review")
            elif expired_as_must_review:
                message = f"{recall}, must be reviewed, but was dropped as expired and never dispatched"
                report.violation("must_review_expired", message, **facts)
            elif self._mappings.explains(partition, offset):
                report.skip("other_mapping")
            else:
                message = f"{recall}, is not in the pool, and has no dispatch, drop or dead letter"
                report.violation("vanished", message, **facts)
