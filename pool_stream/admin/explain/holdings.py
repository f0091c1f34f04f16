"""What Redis knows of one item, including what has not reached the topics yet."""

from pool_stream.admin.explain.evidence import Cancelled, Dropped, Evidence, Held
from pool_stream.admin.pools import readable_copy
from pool_stream.clock import wall_clock
from pool_stream.domain.errors import PoolStreamError
from pool_stream.domain.phrases import backfill_left
from pool_stream.domain.pool import ranking, reopening
from pool_stream.domain.pool.state import NO_MARK, Progress
from pool_stream.domain.rules import PoolRules
from pool_stream.store import bounds, queries, upkeep
from pool_stream.store.jobs import run
from pool_stream.store.outbox import Outbox
from pool_stream.store.stores import Stores


def look(stores: Stores, rules: PoolRules, evidence: Evidence) -> None:
    """It must come before the search, so that an item that leaves the pool meanwhile is found in one of the two."""
    try:
        _look(stores, rules, evidence)
    except PoolStreamError as trouble:
        evidence.notes.append(f"This answer is from the topics alone. {trouble}")


def _look(stores: Stores, rules: PoolRules, evidence: Evidence) -> None:
    item_id = evidence.item_id
    copy, survey = readable_copy(stores, rules)
    known = run(queries.look_up(copy, [item_id]))
    item = known.items.get(item_id)
    rank, is_in_order = run(queries.rank(copy, item)) if item else (None, False)
    now = wall_clock()
    evicted = known.evicted.get(item_id)
    is_remembered = rules.remember and evicted and not ranking.is_expired(rules, evicted, now)
    mark = known.marks.get(item_id, NO_MARK)
    for sent in mark.sent:
        evidence.add_sent(sent)
    if survey.outbox:
        _add_unpublished(run(upkeep.read_outbox(copy, with_refusals=True)), evidence)
    kept = known.kept.get(item_id)
    latest = mark.sent[-1] if kept and kept.until >= now and mark.sent else None
    evidence.held = Held(
        store=copy.link.role,
        size=survey.size,
        cutoff=survey.cutoff,
        cutoff_score=survey.cutoff_score,
        is_whole=not survey.behind,
        cursors=survey.cursors,
        backfills=survey.backfills,
        item=item,
        rank=rank,
        remembered=evicted if is_remembered else None,
        kept=kept if latest else None,
        kept_for=latest.as_sent if latest else None,
        awaits_retry=latest is not None and latest.progress is Progress.OPEN and reopening.may_retry(rules, mark),
        has_withdrawal=mark.withdrawal is not None,
        is_sampled=item_id in survey.sampled and not is_in_order,
        floods=bounds.floods(copy, survey, now),
    )
    if survey.backfills:
        left = backfill_left(survey.backfill_left, survey.unchecked)
        evidence.notes.append(f"The pool is reading old recalls, so this answer may change. It has {left}.")
    if not copy.is_primary:
        evidence.notes.append("The primary store is down or catching up. The standby holds only the best items.")


def _add_unpublished(outbox: Outbox, evidence: Evidence) -> None:
    for batch in outbox.dropped:
        for drop in batch.drops:
            if drop.item_id == evidence.item_id:
                evidence.add(
                    Dropped(batch.at, drop.reason, drop.score, drop.recalled_at, batch.rules_version, drop.must_review)
                )
    for cancelled in outbox.cancelled:
        for one in cancelled.cancellations:
            if one.item_id == evidence.item_id:
                evidence.add(Cancelled(cancelled.at, one.dispatch_id, one.queue_id, one.reason))
