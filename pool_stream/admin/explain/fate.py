"""From the evidence to one word and one sentence on what became of the item."""

from math import inf
from typing import NamedTuple

from pool_stream.admin.explain import dispatches, standing
from pool_stream.admin.explain.evidence import (
    MAX_EVENTS,
    DeadLettered,
    Dispatched,
    Dropped,
    Evidence,
    Held,
    HeldBack,
    Recalled,
    Skipped,
    Updated,
)
from pool_stream.domain.phrases import listed
from pool_stream.domain.pool import ranking
from pool_stream.domain.pool.state import TIMEOUT, Item
from pool_stream.domain.records.events import DELETE, WITHDRAW
from pool_stream.domain.rules import PoolRules
from pool_stream.domain.times import format_duration, format_time

_CAUSES = {
    "evicted": "the pool was full and it ranked last",
    "expired": "it was past max_age",
    "withdrawn": "an upstream system took it back",
    "duplicate": "it had been dispatched within dedup_ttl",
}
# A must-review item does not age out. Its recall is dropped as expired for this reason alone.
_TOO_LATE = (
    "its recall was read so late that the pool no longer knew whether it had been dispatched already. "
    "It is must-review: if no one has reviewed it, recall it again with a new time"
)
_WITHDRAWAL_FORGOTTEN = "The pool no longer remembers that, so it would admit a recall."


class Fate(NamedTuple):
    name: str
    summary: str

    def adding(self, sentences: list[str]) -> "Fate":
        return Fate(self.name, " ".join(filter(None, (self.summary, *sentences))))


def decide(rules: PoolRules, evidence: Evidence, now: int) -> Fate:
    fate = _by_committed_records(rules, evidence, now)
    recalls = [one for one in evidence.all(HeldBack) if one.record == "recall"]
    # Whatever becomes of the transaction, an item that is held or dispatched stays so.
    if not recalls or fate.name in ("waiting", "unknown", "unread") or _is_covered(rules, evidence, recalls[-1]):
        return fate
    summary = (
        f"A recall of it at {recalls[-1].position} can't be read until a producer's transaction ends, which is open "
        f"from {recalls[-1].open_since}. The recall may be part of that transaction or of an aborted one, and counts "
        "only if it is committed."
    )
    return Fate("unread", summary if fate.name == "never_seen" else f"{summary} Before that: {fate.summary}")


def _is_covered(rules: PoolRules, evidence: Evidence, recall: HeldBack) -> bool:
    """Whether it would be the duplicate of a dispatch."""
    return any(recall.at < one.covers_until(rules) for one in evidence.all(Dispatched))


def _by_committed_records(rules: PoolRules, evidence: Evidence, now: int) -> Fate:
    held = evidence.held
    dispatch = next(reversed(evidence.all(Dispatched)), None)
    # A dispatch overrules the drops of the recalls that it answers: a replay or a restore offers those again.
    until = dispatch.covers_until(rules) if dispatch else 0
    if held and held.item and (held.item.recalled_at >= until or _is_back(held.item, dispatch)):
        return _waiting(rules, evidence, held, held.item, now)
    drop = _latest_drop(evidence, dispatch, until)
    letters = [letter for letter in evidence.all(DeadLettered) if not letter.is_outcome]
    refused = {letter.position for letter in letters}
    recalls = [one for one in evidence.all(Recalled) if one.position not in refused]
    settled = max(until, drop.recalled_at + 1 if drop else 0)
    if pending := [one for one in recalls if one.at >= settled and not one.withdraw]:
        return _unsettled(rules, evidence, pending[-1])
    if drop:
        earlier = _dispatched(rules, evidence, dispatch, now) if dispatch else None
        delete = _latest_delete(recalls)
        if delete and drop.reason == "withdrawn" and _is_due_to(rules, drop, delete, recalls):
            return _dropped(drop, earlier, f"an upstream system deleted it {_for_good(rules, delete)}")
        more = standing.of_evicted(rules, evidence, drop, now) if drop.reason == "evicted" else []
        return _dropped(drop, earlier, _cause(drop)).adding(more)
    if dispatch and rules.reopens and (drop := _drop_after_return(rules, evidence, dispatch, now)):
        summary = f"It went back to the pool, and was dropped at {format_time(drop.at)}, because {_cause(drop)}."
        return Fate(drop.reason, summary).adding(dispatches.earlier(evidence, dispatch.dispatch_id, now))
    if dispatch:
        return _dispatched(rules, evidence, dispatch, now).adding(standing.of_dispatched(rules, evidence, dispatch.at))
    if letters:
        letter = max(letters, key=lambda one: (one.is_certain, one.at))
        what = "Its record" if letter.is_certain else "A record that mentions this id"
        return Fate("dead_lettered", f"{what} at {letter.position} could not be used: {letter.error.rstrip('.')}.")
    return _never_admitted(rules, evidence, recalls)


def _latest_drop(evidence: Evidence, dispatch: Dispatched | None, until: int) -> Dropped | None:
    """Of those that the dispatch does not overrule. A later recall's drop as its duplicate counts too."""
    answered = (dispatch.recalled_at or dispatch.at) + 1 if dispatch else 0
    drops = [
        one for one in evidence.all(Dropped) if one.recalled_at >= (answered if one.reason == "duplicate" else until)
    ]
    return max(drops, key=lambda one: (one.recalled_at, one.at), default=None)


def _latest_delete(recalls: list[Recalled]) -> Recalled | None:
    return next((one for one in reversed(recalls) if one.action == DELETE), None)


def _never_admitted(rules: PoolRules, evidence: Evidence, withdrawals: list[Recalled]) -> Fate:
    """For an id with no recall, dispatch, drop or dead letter."""
    held = evidence.held
    skipped = [one for one in evidence.all(Skipped) if not one.is_outcome]
    unrecalled = _skipped(skipped[-1]) if skipped else "No recall of it was found."
    forgotten = [_WITHDRAWAL_FORGOTTEN] if _has_forgotten_withdrawal(held, withdrawals) else []
    if delete := _latest_delete(withdrawals):
        return Fate("withdrawn", f"It was deleted {_for_good(rules, delete)}. {unrecalled}").adding(forgotten)
    if withdrawals:
        withdrawn = f"It was withdrawn at {format_time(withdrawals[-1].at)}"
        summary = f"{withdrawn}. {unrecalled}" if skipped else f"{withdrawn}, and no recall of it was found."
        return Fate("withdrawn", summary).adding(forgotten)
    if held and held.has_withdrawal:
        return Fate("withdrawn", f"The pool remembers a withdrawal of it from before the range searched. {unrecalled}")
    if skipped:
        return Fate("skipped", unrecalled)
    if evidence.all(Updated):
        return Fate(
            "never_seen", "Only updates of it were found in the range searched, and it takes a recall to enter."
        )
    return Fate("never_seen", "No recall of it was found in the range searched, and the pool has no trace of it.")


def _is_back(item: Item, latest: Dispatched | None) -> bool:
    """Not if it has left again since Redis was asked."""
    return item.follows is not None and (latest is None or latest.dispatch_id == item.follows.dispatch_id)


def _has_forgotten_withdrawal(held: Held | None, withdrawals: list[Recalled]) -> bool:
    was_read = any(one.withdraw and not one.is_unread for one in withdrawals)
    return was_read and held is not None and held.is_sure and not held.has_withdrawal


def _waiting(rules: PoolRules, evidence: Evidence, held: Held, item: Item, now: int) -> Fate:
    if held.is_sampled:
        return Fate(
            "waiting",
            f"The pool would have evicted it or let it expire, with score {item.score:g}, but it is in the audit's "
            "random sample. It goes to a reviewer when that is drawn, unless another item takes its place before.",
        )
    if ranking.is_expired(rules, item, now):
        return Fate("expired", f"It is past max_age with score {item.score:g}, and is about to be dropped.")
    summary = f"It is number {held.rank:,} of {held.size:,} in the pool, with score {item.score:g}."
    if item.half_life_ms:
        summary += f" For its rank that has faded to {ranking.score_at(item.priority, item.half_life_ms, now):g}."
    if item.must_review:
        summary += " It is must-review, so it is never evicted and does not expire."
    else:
        summary += f" It expires at {format_time(ranking.aged_from(item) + rules.max_age_ms)}."
    more = [*standing.of_waiting(rules, evidence, held, item), *dispatches.why_back(evidence, item, now)]
    return Fate("waiting", summary).adding(
        [*more, _unseen_recalls(evidence, item), "The pool is paused." * rules.paused]
    )


def _unseen_recalls(evidence: Evidence, item: Item) -> str:
    """With checkpoints, a pool holds items for longer than the topics keep their records."""
    times = [one.at for one in evidence.all(Recalled) if not one.withdraw]
    if (times and times[0] <= item.first_recalled_at) or len(times) >= MAX_EVENTS:
        return ""
    which = f"its {'earlier ' * bool(times)}recalls, from {format_time(item.first_recalled_at)} on,"
    if evidence.are_recalls_left_out:
        return f"The pool holds it, but {which} are not in the range searched."
    return f"The pool holds it, but {which} are no longer retained in Kafka." if evidence.are_recalls_cut else ""


def _unsettled(rules: PoolRules, evidence: Evidence, recall: Recalled) -> Fate:
    held = evidence.held
    its = f"Its recall of {format_time(recall.at)}"
    if recall.at < (rules.ignore_before or 0):
        return Fate("skipped", f"{its} is from before the pool's ignore_before.")
    if recall.position in evidence.awaiting_backfill:
        return Fate(
            "unread",
            f"{its} is among old recalls that the pool has yet to read. `pool-stream status` shows its progress.",
        )
    if recall.is_unread:
        return Fate("unread", f"{its} is in Kafka, and no worker has read it yet. `pool-stream status` shows the lag.")
    if held is None or not held.is_sure:
        return Fate("unknown", f"{its} has no dispatch and no drop, so it is probably waiting, but Redis can't tell.")
    return Fate(
        "skipped",
        f"{its} was not taken in, or its drop is outside the range searched. A new pool reads back only max_age, "
        "and an earlier ignore_before may have applied; `pool-stream replay` offers it again.",
    )


def _skipped(event: Skipped) -> str:
    conditions = listed(f"`{condition}`" for condition in event.conditions)
    return f"An event with its id at {event.position} was skipped for this pool, as no `when` held: {conditions}."


def _is_due_to(rules: PoolRules, drop: Dropped, delete: Recalled, recalls: list[Recalled]) -> bool:
    """Not if a plain withdrawal had taken the item out before."""
    if drop.at < delete.written_at and any(one.action == WITHDRAW for one in recalls):
        return False
    return drop.recalled_at < max(delete.at, delete.written_at) + rules.max_age_ms


def _for_good(rules: PoolRules, delete: Recalled) -> str:
    return f"at {format_time(delete.at)}, which no recall undoes for max_age ({format_duration(rules.max_age_ms)})"


def _cause(drop: Dropped) -> str:
    return _TOO_LATE if drop.must_review and drop.reason == "expired" else _CAUSES.get(drop.reason, drop.reason)


def _dropped(drop: Dropped, earlier: Fate | None, cause: str) -> Fate:
    score = "" if drop.score is None else f" with score {drop.score:g}"
    what = "Its latest recall was dropped" if earlier else "It was dropped"
    summary = f"{what} at {format_time(drop.at)}{score}, because {cause}."
    return Fate(drop.reason, f"{summary} {earlier.summary}" if earlier else summary)


def _dispatched(rules: PoolRules, evidence: Evidence, dispatch: Dispatched, now: int) -> Fate:
    fate = Fate(*dispatches.ending(evidence, dispatch, now))
    prospects = dispatches.prospects(rules, evidence, fate.name)
    return fate.adding([prospects, *dispatches.earlier(evidence, dispatch.previous_dispatch_id, now)])


def _drop_after_return(rules: PoolRules, evidence: Evidence, dispatch: Dispatched, now: int) -> Dropped | None:
    """The item may have gone back to its pool after this dispatch, and then have been dropped from there.

    A restore drops recalls again that a dispatch has answered, but as duplicates, or long afterwards as expired.
    """
    name, _ = dispatches.ending(evidence, dispatch, now)
    after = {"timed_out": dispatch.expires_at, "closed": dispatch.expires_at, "reviewed": dispatch.at}.get(name, inf)
    reasons = ["evicted", "withdrawn"]
    retries = sum(one.reason == TIMEOUT for one in evidence.all(Dispatched))
    if name == "timed_out" and retries < rules.retry_timeouts:
        reasons.append("expired")
    drops = [one for one in evidence.all(Dropped) if one.at > after and one.reason in reasons]
    return drops[-1] if drops else None
