"""What a batch of recalls and withdrawals does to a pool. Eviction follows, once, after the whole batch."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from pool_stream.domain.errors import Refusal
from pool_stream.domain.events import Recall
from pool_stream.domain.reentry import SURELY_SMALL_BYTES, check_size, reenter
from pool_stream.domain.rules import PoolRules
from pool_stream.domain.state import Changes, Item, Known, Mark, Withdrawal


def score_ahead(rules: PoolRules, recalls: Iterable[Recall]) -> None:
    """Scores recalls ahead of `admit`. That needs nothing from the pool, so it can be done while the store is busy."""
    scorer = rules.scorer
    for recall in recalls:
        try:
            recall.scored = None if recall.withdraw else scorer(recall.labels)
        except Refusal:  # `admit` decides whether that matters
            recall.scored = None


def admit(rules: PoolRules, known: Known, recalls: Sequence[Recall], arrivals: Iterable[int], now: int) -> Changes:
    changes = Changes()
    items, scorer = changes.items, rules.scorer
    held, marked, newly_marked = known.items, known.marks, changes.marks
    stale_before = now - rules.max_age_ms
    plain_from = max(known.horizon, rules.ignore_before or 0, stale_before)
    admitted = withdrawals = 0
    for recall, arrival in zip(recalls, arrivals, strict=True):
        item_id, at = recall.item_id, recall.recalled_at
        try:
            if recall.withdraw:
                withdrawals += 1
                _withdraw(known, changes, recall, arrival)
            elif (
                at < plain_from
                or item_id in items
                or item_id in held
                or item_id in marked
                or item_id in newly_marked
                or len(recall.value) > SURELY_SMALL_BYTES
            ):
                _offer(rules, known, changes, recall, arrival)
            else:  # nearly every recall: what `_offer` does with a fresh newcomer, without the calls
                score, must_review = recall.scored or scorer(recall.labels)
                items[item_id] = Item(item_id, score, must_review, arrival, at, at, recall.labels, recall.payload)
                admitted += 1
        except Refusal as refusal:
            changes.refused.append((recall, refusal))
            changes.counts["refused"] += 1

    # Only now, so that an old recall still lends its labels to a fresh one in the same batch.
    if changes.counts["admitted"]:
        _expire_newcomers(known, changes, stale_before)
    changes.counts["admitted"] += admitted
    changes.counts["recalled"] += len(recalls) - withdrawals
    return changes


def _offer(rules: PoolRules, known: Known, changes: Changes, recall: Recall, arrival: int) -> None:
    item_id, at = recall.item_id, recall.recalled_at
    if at < (rules.ignore_before or 0):
        changes.counts["ignored"] += 1
    elif reason := _reason_to_drop(changes.mark(known, item_id), known.horizon, recall):
        try:
            score, must_review = recall.scored or rules.scorer(recall.labels)
            changes.drop((item_id, reason, score, at, must_review))
        except Refusal:
            changes.drop((item_id, reason, None, at, False))
    elif held := changes.item(known, item_id):
        changes.items[item_id] = reenter(rules, held, recall)
        changes.counts["updated"] += 1
    else:
        score, must_review = recall.scored or rules.scorer(recall.labels)
        item = Item(item_id, score, must_review, arrival, at, at, recall.labels, recall.payload)
        check_size(item)
        changes.items[item_id] = item
        changes.counts["admitted"] += 1


def _reason_to_drop(mark: Mark, horizon: int, recall: Recall) -> str | None:
    if recall.recalled_at < mark.until:
        return "duplicate"
    if mark.withdrawal and not _follows(recall, mark.withdrawal):
        return "withdrawn"
    if recall.recalled_at < horizon:  # its mark may be gone, so it may have been dispatched
        return "expired"
    return None


def _follows(recall: Recall, withdrawal: Withdrawal) -> bool:
    if recall.recalled_at != withdrawal.at:
        return recall.recalled_at > withdrawal.at
    return recall.source == withdrawal.source and recall.offset > withdrawal.offset


def _withdraw(known: Known, changes: Changes, recall: Recall, arrival: int) -> None:
    item_id = recall.item_id
    mark = changes.mark(known, item_id)
    if mark.withdrawal and not _follows(recall, mark.withdrawal):
        return
    changes.marks[item_id] = replace(
        mark, withdrawal=Withdrawal(recall.recalled_at, recall.source, recall.offset, arrival)
    )
    held = changes.item(known, item_id)
    if held and held.recalled_at <= recall.recalled_at:
        changes.items[item_id] = None
        changes.drop(held.drop("withdrawn"))


def _expire_newcomers(known: Known, changes: Changes, stale_before: int) -> None:
    for item_id, item in changes.items.items():
        if item and item.recalled_at < stale_before and not item.must_review and item_id not in known.items:
            changes.items[item_id] = None
            changes.drop(item.drop("expired"))
            changes.counts["admitted"] -= 1
