"""Redis follows what Kafka has committed.

None of this has to succeed. A copy that misses it is found behind by the next survey, and
reads the same records from the journal. Drops that stay in the outbox are published again.
"""

from collections.abc import Mapping

from pool_stream.domain.pool.state import Settlement
from pool_stream.store import changes, upkeep
from pool_stream.store.jobs import run_all
from pool_stream.store.spans import Span
from pool_stream.worker.dispatch.owned import Owned
from pool_stream.worker.dispatch.picks import Pick
from pool_stream.worker.setup import Setup
from pool_stream.worker.telemetry.reporter import Reporter


def settle(setup: Setup, reporter: Reporter, placed: Mapping[Pick, list[int]], now: int) -> None:
    """`placed` has the offsets of each pick's journal records."""
    news = {pick.owned: (offsets[-1] + 1, pick.settlements(offsets)) for pick, offsets in placed.items() if offsets}
    follow_journal(setup, reporter, news, now)

    outboxes = {setup.pools[pick.owned.pool_id][0]: pick.outbox for pick in placed if pick.outbox.digests}
    reporter.answered(run_all({copy: upkeep.acknowledge(copy, outbox) for copy, outbox in outboxes.items()}))

    for pick in placed:
        pick.tell_planner()
        pick.owned.committed(dispatched=bool(pick.selected.items))
        _count(reporter, pick)


def follow_journal(
    setup: Setup, reporter: Reporter, news: Mapping[Owned, tuple[int, list[Settlement]]], now: int
) -> None:
    """`news` has, for each pool, the journal's new end and the pool's lines before it."""
    jobs = {}
    for owned, (end, settlements) in news.items():
        span = Span(owned.journal.name, owned.journal_end, end, settlements)
        for copy in setup.pools[owned.pool_id]:
            jobs[copy] = changes.settle(copy, [span], now)
    applied = reporter.applied(run_all(jobs))
    for owned, (end, _) in news.items():
        copies = setup.pools[owned.pool_id]
        owned.journal_grew(end, [copy.link.role for copy in copies if copy in applied and not applied[copy].gaps])


def _count(reporter: Reporter, pick: Pick) -> None:
    pool_id = pick.owned.pool_id
    if pick.selected.items:
        reporter.meter.dispatched(pool_id, pick.selected.items, pick.selected.queue_ids, pick.now)
    if pick.selected.audits:
        reporter.meter.audited(pool_id, len(pick.selected.audits))
    if pick.outbox.dropped:
        reporter.meter.dropped(pool_id, [drop for batch in pick.outbox.dropped for drop in batch.drops])
    for batch in pick.outbox.cancelled:
        reporter.meter.cancelled(pool_id, batch.cancellations)
