"""When a dispatched item goes back to its pool: `retry_timeouts` and `review_again` are this one mechanism.

A dispatched item is *kept* for as long as it may be needed, and later recalls and updates are merged into it. A copy
of it waits in the pool, *reopened*, for exactly as long as a further dispatch is due. That copy names the dispatch that
it follows, and any new dispatch of the id takes it out, so no dispatch is followed twice.

What is due follows from the id's mark and the kept item alone, and not from the order in which those came about. So
a restore, which reads the journal first and then builds the item from its recalls again, comes to the same result.
"""

from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from pool_stream.domain.errors import Refusal
from pool_stream.domain.pool import ranking
from pool_stream.domain.pool.reentry import rescored
from pool_stream.domain.pool.state import (
    FOREVER,
    SCORE_ROSE,
    TIMEOUT,
    AsSent,
    Changes,
    Follows,
    Item,
    Kept,
    Known,
    Mark,
    Progress,
    Result,
    Sent,
    Stamp,
)
from pool_stream.domain.rules import PoolRules


def as_sent(rules: PoolRules, item: Item) -> AsSent:
    """What the journal says of an item that leaves now."""
    recall = item.recalled_at, item.source, item.epoch, item.offset
    sent = AsSent(item.score, item.first_recalled_at, *recall, _last_record(item))
    sent = replace(sent, no_retry=not rules.retry_timeouts, no_review_again=not rules.review_again)
    if follows := item.follows:
        counts = {"retries": follows.retries, "reviews_again": follows.reviews_again}
        return replace(sent, previous_id=follows.dispatch_id, reason=follows.reason, **counts)
    return sent


def is_wanted(rules: PoolRules, mark: Mark, recalled_at: int) -> bool:
    """Whether a recall of this time, or an item with it, belongs to a dispatch that may yet be followed."""
    if not (mark.sent and (sent := mark.sent[-1].as_sent)) or recalled_at < sent.first_recalled_at:
        return False
    return may_retry(rules, mark) or _may_review_again(rules, mark)


def may_retry(rules: PoolRules, mark: Mark) -> bool:
    """Whether the latest dispatch gets a retry if it times out, or has done so."""
    latest = mark.sent[-1]
    if latest.as_sent is None or latest.as_sent.no_retry or latest.as_sent.retries >= rules.retry_timeouts:
        return False
    if latest.result is not Result.NONE or latest.is_withdrawn:
        return False
    return not (is_reviewed(mark) or _was_violating(mark))


def is_reviewed(mark: Mark) -> bool:
    """The latest dispatch, or an earlier try of it: a late review is all that the retries were for."""
    for sent in _chain(mark):
        if sent.result >= Result.CLEARED:
            return True
        if not (sent.as_sent and sent.as_sent.reason == TIMEOUT):
            break
    return False


def is_allowed(rules: PoolRules, item: Item) -> bool:
    """The rules, or its score, may have changed since an item was reopened."""
    follows = item.follows
    if follows is None:
        return True
    if follows.reason == TIMEOUT:
        return follows.retries <= rules.retry_timeouts
    again = rules.review_again
    return again is not None and follows.reviews_again <= again.times and again.is_met(follows.score, item.score)


def ready_at(item: Item, mark: Mark, horizon: int) -> int:
    """A held item may not leave before this, whatever the clock of the worker that admitted it."""
    if item.follows:
        return max(item.follows.ready_at, horizon + 1)  # or its dispatch would pass for one that was purged
    return max(mark.until, horizon)


def kept_item(known: Known, changes: Changes, item_id: str) -> Item | None:
    """The reopened copy comes first: it may have been scored again, and may outlast the other."""
    held = changes.item(known, item_id)
    if held and held.follows:
        return held
    kept = changes.kept[item_id] if item_id in changes.kept else known.kept.get(item_id)
    return kept.item if kept else None


def decide(rules: PoolRules, known: Known, changes: Changes, item_id: str, item: Item | None, now: int) -> bool:
    """Follows every change of a dispatched item or its mark. Gives whether it now waits in the pool, reopened."""
    mark = changes.mark(known, item_id)
    _keep(rules, known, changes, item_id, item)
    held = changes.item(known, item_id)
    if held and not held.follows:  # it was recalled after `dedup_ttl`, and so is there in its own right
        return False
    reopened = _reopened(rules, mark, item, held, now) if item else None
    if reopened:
        changes.items[item_id] = reopened
        if item_id in known.evicted:
            changes.evicted[item_id] = None
    elif held:
        changes.items[item_id] = None
        changes.drop(held.drop("expired" if ranking.is_expired(rules, held, now) else "duplicate"))
    return reopened is not None


def drop_overdue_retry(rules: PoolRules, known: Known, changes: Changes, item_id: str) -> bool:
    """Follows `decide`. After an outage or a long restore, a retry may have expired before it was ever in the pool."""
    mark = changes.mark(known, item_id)
    kept = kept_item(known, changes, item_id)
    if (
        not kept
        or changes.item(known, item_id)
        or mark.sent[-1].progress is Progress.OPEN
        or not may_retry(rules, mark)
    ):
        return False
    changes.drop(kept.drop("expired"))
    return True


def _keep(rules: PoolRules, known: Known, changes: Changes, item_id: str, item: Item | None) -> None:
    mark = changes.mark(known, item_id)
    kept = None
    if item and is_wanted(rules, mark, item.recalled_at):
        kept = Kept(_copy(rules, item, None), _kept_until(rules, mark, item))
    if kept != known.kept.get(item_id) or item_id in changes.kept:
        changes.kept[item_id] = kept


def _kept_until(rules: PoolRules, mark: Mark, item: Item) -> int:
    latest = mark.sent[-1]
    if latest.progress is Progress.OPEN:
        return FOREVER
    for_retry = max(latest.expires_at, item.recalled_at) + rules.max_age_ms if may_retry(rules, mark) else 0
    return max(for_retry, mark.until if _may_review_again(rules, mark) else 0)


def _reopened(rules: PoolRules, mark: Mark, item: Item, held: Item | None, now: int) -> Item | None:
    waiting = held.follows if held and not ranking.is_expired(rules, held, now) else None
    follows = _due(rules, mark, item, waiting) if mark.sent else None
    if follows is None:
        return None
    if held is None:
        with suppress(Refusal):  # like a held item, it then keeps its score
            item = rescored(rules, item)  # `rescore` does not reach those that are with reviewers
    reopened = _copy(rules, item, follows)
    return reopened if is_allowed(rules, reopened) and not ranking.is_expired(rules, reopened, now) else None


def _copy(rules: PoolRules, item: Item, follows: Follows | None) -> Item:
    """It is in no fairness group: its first dispatch has used up a seat, and would crowd it out."""
    copy = replace(item, follows=follows, group="", crowded=False)
    ranking.rank(rules, [copy])
    return copy


def _due(rules: PoolRules, mark: Mark, item: Item, waiting: Follows | None) -> Follows | None:
    latest = mark.sent[-1]
    sent = latest.as_sent
    if sent is None or latest.progress is Progress.OPEN or item.recalled_at < sent.first_recalled_at:
        return None
    names = latest.dispatch_id, latest.queue_id, sent.score
    if may_retry(rules, mark):
        return Follows(TIMEOUT, *names, sent.retries + 1, sent.reviews_again, latest.expires_at, latest.expires_at)
    if not (is_reviewed(mark) and _may_review_again(rules, mark)):
        return None
    if waiting and (waiting.reason, waiting.dispatch_id) == (SCORE_ROSE, latest.dispatch_id):
        return waiting
    # It takes a new record. Old ones that are read again may give a higher score, by another formula or on their way.
    last_record = _last_record(item)
    rose_at = max(last_record[:2])
    if last_record <= sent.last_record or rose_at >= mark.until:
        return None
    return Follows(SCORE_ROSE, *names, sent.retries, sent.reviews_again + 1, latest.dispatched_at + 1, rose_at)


def _may_review_again(rules: PoolRules, mark: Mark) -> bool:
    sent = mark.sent[-1].as_sent
    again = rules.review_again
    if sent is None or sent.no_review_again or again is None:
        return False
    return sent.reviews_again < again.times and not _was_violating(mark)


def _was_violating(mark: Mark) -> bool:
    return any(sent.result is Result.VIOLATING for sent in _chain(mark))


def _chain(mark: Mark) -> Iterator[Sent]:
    """The latest dispatch, the one that it follows, and so on."""
    wanted = mark.sent[-1].dispatch_id
    for sent in reversed(mark.sent):
        if sent.dispatch_id == wanted:
            yield sent
            wanted = sent.as_sent.previous_id if sent.as_sent else ""


def _last_record(item: Item) -> Stamp:
    """Of those that the item has something from, with Kafka's timestamp before the record's own time."""
    stamps = (item.stamp, *(item.set_at or {}).values())
    return max((written_at, at, source, epoch, offset) for at, written_at, source, epoch, offset in stamps)
