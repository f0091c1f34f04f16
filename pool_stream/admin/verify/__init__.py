"""Checks the promises on a live deployment, from its topics and pools alone. It changes nothing.

A recalled item only ever moves one way: from its pool, through the pool's outbox, to a topic. So a recall that the
topics don't account for is looked for in that order, and is called vanished only if it was missed again and again.
"""

import sqlite3
import time

from pool_stream.admin.past import Past
from pool_stream.admin.scratch import scratch_database
from pool_stream.admin.verify import checks, evidence, follow_ups, others
from pool_stream.admin.verify.pools import Pools
from pool_stream.admin.verify.reading import Reading
from pool_stream.admin.verify.report import Report
from pool_stream.config.model import Config
from pool_stream.domain.partition import OUTCOMES, RECALLS
from pool_stream.kafka.positions import Position
from pool_stream.kafka.topics import Cluster
from pool_stream.presentation.progress import OnProgress
from pool_stream.store.stores import Stores

_LOOKS = 4  # for what is still missing
_BETWEEN_LOOKS_S = 1.0


def verify(config: Config, since: Position, skew_ms: int, progress: OnProgress) -> Report:
    with scratch_database("verify") as db, Stores(config) as stores:
        evidence.create_tables(db)
        return _verify(db, Cluster(config), stores, since, skew_ms, progress)


def _verify(
    db: sqlite3.Connection, cluster: Cluster, stores: Stores, since: Position, skew_ms: int, progress: OnProgress
) -> Report:
    report = Report()
    layout = cluster.layout()
    inputs = layout.of_role(RECALLS, OUTCOMES)
    since.check_names(inputs)
    past = Past(cluster, layout)
    # Taken first: a dead letter is committed together with the group's offset that passes its record.
    committed = past.committed(inputs)
    reading = Reading(db, cluster, layout, past, since, skew_ms, report, progress)
    reading.recalls()
    reading.outputs()
    reading.outcomes()

    evidence.index(db, lambda: progress("sorting", 0, 0))
    others.name_them(db, cluster, report, since.time_ms or 0)
    checks.double_dispatches(db, report, cluster.config.name, since.time_ms or 0)
    follow_ups.check(db, report, reading, skew_ms)
    checks.backlogs(db, report, skew_ms)
    checks.open_cases(db, report, reading)
    pools = Pools(db, reading, stores, report, progress)
    for look in range(1, _LOOKS + 1):
        pools.look()
        reading.outputs()
        evidence.close_cases(db)
        if look == _LOOKS or not pools.in_doubt():
            break
        time.sleep(_BETWEEN_LOOKS_S)
    pools.conclude()
    checks.dead_letters(db, report, reading, committed)
    report.hints += others.hints(report)
    report.hints += reading.mappings.hints(backlog_is_broken=report.violations["over_max_backlog"].count > 0)
    return report
