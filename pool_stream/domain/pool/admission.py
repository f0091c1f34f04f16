"""What a batch of recalls, updates and withdrawals does to a pool. `finishing` and eviction follow the whole batch."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from pool_stream.domain.errors import Refusal
from pool_stream.domain.limits import MAX_CLOCK_LEAD_MS
from pool_stream.domain.pool import accumulation, cancelling, eviction, ranking, reopening, withdrawals
from pool_stream.domain.pool.reentry import reenter
from pool_stream.domain.pool.sizes import SURELY_SMALL_BYTES, LabelSizes, check_size
from pool_stream.domain.pool.state import FOREVER, Changes, Drop, Item, Known, Mark, Withdrawal, source_id, stamp_of
from pool_stream.domain.records.events import RECALL, UPDATE, Recall
from pool_stream.domain.rules import PoolRules
from pool_stream.domain.times import format_duration, format_time


def score_ahead(rules: PoolRules, recalls: Iterable[Recall]) -> None:
    """Scores recalls ahead of `admit`. That needs nothing from the pool, so it can be done while the store is busy."""
    if rules.accumulate:  # its labels are not numbers yet
        return
    scorer = rules.scorer
    for recall in recalls:
        try:
            recall.scored = scorer(recall.labels) if recall.action == RECALL else None
        except Exception:  # `admit` meets it again, and decides whether it matters
            recall.scored = None


def admit(rules: PoolRules, known: Known, recalls: Sequence[Recall], arrivals: Iterable[int], now: int) -> Changes:
    changes = Changes()
    items = changes.items
    held = known.items
    marked = known.marks
    unmatched = known.unmatched
    evicted = known.evicted
    kept = known.kept
    withdrawn = set()
    plain_from = FOREVER if rules.accumulate else max(known.horizon, rules.ignore_before or 0, now - rules.max_age_ms)
    plain_to = now + MAX_CLOCK_LEAD_MS
    sizes = LabelSizes()
    admitted = 0
    updated = 0
    unknown = 0  # updates of ids that the pool has nothing of
    others = 0  # than recalls
    for recall, arrival in zip(recalls, arrivals, strict=True):
        item_id = recall.item_id
        try:
            if recall.action != RECALL:
                others += 1
                if recall.action != UPDATE:
                    _check_time(recall, now)
                    withdrawal = withdrawals.withdrawal_of(rules, recall, arrival, now)
                    _withdraw(rules, known, changes, item_id, withdrawal, now)
                    withdrawn.add(item_id)
                elif item_id in held or item_id in items or item_id in evicted or item_id in kept or item_id in marked:
                    _update(rules, known, changes, sizes, recall, now)
                else:
                    unknown += 1
            elif (
                not plain_from <= recall.recalled_at <= plain_to
                or item_id in marked
                or item_id in unmatched
                or item_id in evicted
                or item_id in withdrawn
                or len(recall.value) > SURELY_SMALL_BYTES
            ):
                _offer(rules, known, changes, sizes, recall, arrival, now)
            # Nearly every recall is fresh and of an id with no past, and so needs none of the checks of `_offer`.
            elif item := items.get(item_id) or held.get(item_id):
                items[item_id] = reenter(rules, item, recall, sizes)
                updated += 1
            else:
                items[item_id] = _newcomer(rules, recall, arrival)
                admitted += 1
        except Refusal as refusal:
            changes.refused.append((recall, refusal))
            changes.counts["refused"] += 1

    ranking.rank(rules, items.values())
    # Only now, so that an old recall still lends its labels to a fresh one in the same batch.
    if changes.counts["admitted"] or changes.returning:
        _expire_newcomers(rules, known, changes, now)
    changes.counts["admitted"] += admitted
    changes.counts["updated"] += updated
    changes.counts["updates_unmatched"] += unknown
    changes.counts["recalled"] += len(recalls) - others
    return changes


def _offer(
    rules: PoolRules, known: Known, changes: Changes, sizes: LabelSizes, recall: Recall, arrival: int, now: int
) -> None:
    item_id = recall.item_id
    if recall.recalled_at < (rules.ignore_before or 0):
        changes.counts["ignored"] += 1
        return
    mark = changes.mark(known, item_id)
    if mark.withdrawal and item_id not in known.marks:  # the pool knows the id now, and must not forget that
        changes.set_mark(known, item_id, mark, lasts=True)
    if reason := _reason_to_drop(mark, known.horizon, recall, now):
        if not (reason == "duplicate" and _recall_dispatched(rules, known, changes, sizes, recall, arrival, now)):
            changes.drop(_drop_of(rules, recall, reason))
        return

    _check_time(recall, now)
    recall = accumulation.counted(rules, recall)
    if held := changes.item(known, item_id):
        changes.items[item_id] = reenter(rules, held, recall, sizes)
        changes.counts["admitted" if item_id in changes.only_updated else "updated"] += 1
        changes.only_updated.discard(item_id)
        return
    if remembered := eviction.remembered(rules, known, changes, recall, now):
        item = reenter(rules, remembered, recall, sizes)
        changes.returning.add(item_id)
    else:
        item = _newcomer(rules, recall, arrival)
        check_size(item)
    changes.items[item_id] = item
    if item_id in known.evicted:
        changes.evicted[item_id] = None
    changes.counts["admitted"] += 1


def _recall_dispatched(
    rules: PoolRules, known: Known, changes: Changes, sizes: LabelSizes, recall: Recall, arrival: int, now: int
) -> bool:
    """A duplicate still adds to an item that may be sent again. Gives whether it needs no drop as such."""
    item_id = recall.item_id
    mark = changes.mark(known, item_id)
    if not reopening.is_wanted(rules, mark, recall.recalled_at):
        return False
    if mark.withdrawal and withdrawals.refuses(mark.withdrawal, recall, now):
        return False
    _check_time(recall, now)
    recall = accumulation.counted(rules, recall)
    if kept := reopening.kept_item(known, changes, item_id):
        item = reenter(rules, kept, recall, sizes)
    else:  # as in a restore, which has read of the dispatch before the recall
        item = _newcomer(rules, recall, arrival)
        check_size(item)
    is_reopened = reopening.decide(rules, known, changes, item_id, item, now)
    changes.only_updated.discard(item_id)
    changes.counts["updated"] += is_reopened
    return is_reopened or (not kept and reopening.drop_overdue_retry(rules, known, changes, item_id))


def _update(rules: PoolRules, known: Known, changes: Changes, sizes: LabelSizes, update: Recall, now: int) -> None:
    item_id = update.item_id
    held = changes.item(known, item_id)
    item = held or eviction.remembered(rules, known, changes, update, now)
    kept = reopening.kept_item(known, changes, item_id) if item is None or item.follows else None
    item = kept or (None if item is None or eviction.has_lapsed(rules, item, update, now) else item)
    if item is None or _came_too_early(rules, update, item):
        changes.counts["updates_unmatched"] += 1
        return
    _check_time(update, now)
    item = reenter(rules, item, accumulation.counted(rules, update), sizes)
    changes.counts["updates_applied"] += 1
    if kept:
        if reopening.decide(rules, known, changes, item_id, item, now) and held is None:
            changes.only_updated.add(item_id)
        return
    changes.items[item_id] = item
    if held is None:
        changes.evicted[item_id] = None
        changes.returning.add(item_id)
        changes.only_updated.add(item_id)


def _came_too_early(rules: PoolRules, update: Recall, item: Item) -> bool:
    """It found no item when it was first read, or a later recall replaced it. Read again, it must change nothing."""
    if rules.on_reentry != "merge" and stamp_of(update) < item.stamp:
        return True
    # On one partition, offsets are better evidence than timestamps.
    if source_id(update.source) == item.source:
        follows_latest_recall = (update.epoch, update.offset) > (item.epoch, item.offset)
        if follows_latest_recall:
            return False
        if update.written_at == item.first_written_at == item.written_at:
            return True
    return update.written_at < item.first_written_at


def _drop_of(rules: PoolRules, recall: Recall, reason: str) -> Drop:
    try:
        score, must_review = rules.score_of(accumulation.counted(rules, recall))
    except Refusal:
        return Drop(recall.item_id, reason, None, recall.recalled_at)
    return Drop(recall.item_id, reason, score, recall.recalled_at, must_review)


def _newcomer(rules: PoolRules, recall: Recall, arrival: int) -> Item:
    score, must_review = recall.scored or rules.scorer(recall.labels)
    return Item(
        recall.item_id,
        score,
        must_review,
        arrival,
        recall.recalled_at,
        recall.recalled_at,
        recall.labels,
        recall.payload,
        source_id(recall.source),
        recall.offset,
        recall.epoch,
        recall.written_at,
        recall.written_at,
        recall.tallies,
        (rules.must_review_id,) if must_review else (),
    )


def _check_time(recall: Recall, now: int) -> None:
    """Such a time can't be replaced by ours: read again later, the record would look new, and be sent twice."""
    if recall.recalled_at > now + MAX_CLOCK_LEAD_MS:
        raise Refusal(
            "future_time",
            f"its time is {format_time(recall.recalled_at)}, over {format_duration(MAX_CLOCK_LEAD_MS)} ahead of the "
            f"worker's {format_time(now)}; set the clock that is wrong, and send it again",
        )


def _reason_to_drop(mark: Mark, horizon: int, recall: Recall, now: int) -> str | None:
    if recall.recalled_at < mark.until:
        return "duplicate"
    if mark.withdrawal and withdrawals.refuses(mark.withdrawal, recall, now):
        return "withdrawn"
    if recall.recalled_at < horizon:  # its mark may be gone, so it may have been dispatched
        return "expired"
    return None


def _withdraw(rules: PoolRules, known: Known, changes: Changes, item_id: str, withdrawal: Withdrawal, now: int) -> None:
    mark = changes.mark(known, item_id)
    kept = reopening.kept_item(known, changes, item_id)
    held = changes.item(known, item_id)
    evicted = changes.evicted_item(known, item_id)
    standing = withdrawals.combined(mark.withdrawal, withdrawal)
    history = tuple(cancelling.withdrawn(rules, changes, item_id, sent, withdrawal, now) for sent in mark.sent)
    if standing is not mark.withdrawal or history != mark.sent:
        changes.set_mark(known, item_id, replace(mark, sent=history, withdrawal=standing), lasts=bool(held or evicted))
    if held and withdrawals.takes_out(withdrawal, held, now):
        changes.items[item_id] = None
        changes.drop(held.drop("withdrawn"))
        changes.returning.discard(item_id)
        changes.only_updated.discard(item_id)
    elif evicted and withdrawals.takes_out(withdrawal, evicted, now):
        changes.evicted[item_id] = None
    if kept:
        left = None if withdrawals.takes_out(withdrawal, kept, now) else kept
        reopening.decide(rules, known, changes, item_id, left, now)


def _expire_newcomers(rules: PoolRules, known: Known, changes: Changes, now: int) -> None:
    """They are remembered too: in a restore, the recalls that kept them alive come in later batches."""
    newcomers = (item for item in changes.items.values() if item and item.item_id not in known.items)
    expired = [item for item in newcomers if ranking.is_expired(rules, item, now)]
    changes.counts["admitted"] -= sum(item.item_id not in changes.only_updated for item in expired)
    eviction.turn_away(rules, changes, expired, "expired")
