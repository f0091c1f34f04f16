"""What happens after admission: an item is dispatched, expires or is scored again; a dispatch ends or times out."""

from collections.abc import Iterable, Sequence
from functools import reduce

from msgspec.structs import replace

from pool_stream.domain.errors import Refusal
from pool_stream.domain.limits import MAX_CLOCK_LEAD_MS
from pool_stream.domain.pool import cancelling, crowding, ranking, reopening
from pool_stream.domain.pool.reentry import rescored
from pool_stream.domain.pool.state import (
    FURTHER_DISPATCHES,
    Changes,
    EarlyOutcome,
    Item,
    Known,
    Mark,
    Progress,
    Result,
    Seat,
    Sent,
    Settlement,
)
from pool_stream.domain.records import verdicts
from pool_stream.domain.records.events import Observation, Outcome
from pool_stream.domain.rules import PoolRules

MAX_ENDED_DISPATCHES = 8  # kept for each id, to tell repeated and late outcomes from unknown ones
MAX_EARLY_OUTCOMES = 8  # for each id


def settle(rules: PoolRules, known: Known, settlements: Iterable[Settlement], now: int) -> Changes:
    """Applies journal entries. It needs nothing but the entries, and a second application changes nothing."""
    changes = Changes()
    for settlement in settlements:
        item_id = settlement.item_id
        mark = changes.mark(known, item_id)
        sent = settlement.sent
        if sent and mark.sent and any(sent.dispatch_id == earlier.dispatch_id for earlier in mark.sent):
            continue
        if sent and sent.as_sent and settlement.until <= known.horizon:
            # Its mark was purged, as `acknowledge` finds when it reads the whole journal again. Its outcome is not
            # read again, so it would seem to time out.
            sent = None
        item = _take_out(known, changes, settlement, is_dispatch=sent is not None)
        history = mark.sent
        early = mark.early
        if sent:
            _count_dispatch(changes, settlement, sent)
            # Old news, read by a restore, says nothing about today's reviewers. But a timeout that has consequences
            # must wait for the outcomes, which are read next.
            if sent.expires_at <= now and not (sent.as_sent and rules.follows_dispatches):
                sent = replace(sent, progress=Progress.TIMED_OUT)
            if early:
                sent, early = _meet_early_outcome(rules, changes, sent, early)
            if mark.withdrawal:  # it may have come while the round was under way
                sent = cancelling.withdrawn(rules, changes, item_id, sent, mark.withdrawal, now)
            history = (*_trimmed(history), sent)
        until = max(mark.until, settlement.until)
        # A withdrawal that `until` covers is forgotten, or a restore would have to read back to it for ever.
        is_needed = mark.withdrawal and (mark.withdrawal.refuses_before > until or (sent and sent.is_withdrawn))
        changes.set_mark(
            known, item_id, Mark(until, history, mark.withdrawal if is_needed else None, early), lasts=True
        )
        if sent and (sent.as_sent or item_id in known.kept):
            reopening.decide(rules, known, changes, item_id, item, now)
    return changes


def record(rules: PoolRules, known: Known, outcomes: Iterable[Outcome], now: int) -> Changes:
    changes = Changes()
    for outcome in outcomes:
        item_id = outcome.item_id
        report = _report_of(rules, changes, outcome, now)
        if report.closed:
            _time_out_if_closed_late(rules, known, changes, item_id, report, now)
        mark = changes.mark(known, item_id)
        match = _latest_match(report, mark.sent)
        is_first = match is not None and not _is_repeat(report, match)
        if match:
            ended = _finish(rules, changes, match, report) if is_first else _with_result(match, report)
            if ended != match:
                mark = replace(mark, sent=tuple(ended if sent is match else sent for sent in mark.sent))
                _set_history(rules, known, changes, item_id, mark, now)
        if is_first:
            continue
        changes.counts["outcomes_repeated" if match else "outcomes_unmatched"] += 1
        # Without a dispatch id, what looks like a repeat may be about a dispatch that is not settled yet.
        if not match or report.dispatch_id is None:
            early = (*mark.early, report)[-MAX_EARLY_OUTCOMES:]
            changes.set_mark(known, item_id, replace(mark, early=early), lasts=False)
    return changes


def time_out(rules: PoolRules, known: Known, item_ids: Iterable[str], now: int) -> Changes:
    changes = Changes()
    for item_id in item_ids:
        mark = changes.mark(known, item_id)
        if due := [sent for sent in mark.open() if sent.expires_at <= now]:
            _time_out(rules, known, changes, item_id, due, now)
        for sent in due:
            cancelling.timed_out(rules, changes, item_id, sent)
    return changes


def expire(rules: PoolRules, known: Known, item_ids: Iterable[str], now: int) -> Changes:
    changes = Changes()
    for item_id in item_ids:
        held = changes.item(known, item_id)
        reason = held and reason_to_drop(rules, held, now)
        if held and reason and rules.audit_share and not held.follows:
            changes.items[item_id] = held
            changes.let_go.append(item_id)
        elif held and reason:
            changes.items[item_id] = None
            changes.drop(held.drop(reason))
    return changes


def refresh(rules: PoolRules, known: Known, item_ids: Sequence[str], now: int) -> Changes:
    """For a sweep: those that have not expired are ranked with the present `half_life`."""
    changes = expire(rules, known, item_ids, now)
    for item_id in item_ids:
        if item_id in known.items and item_id not in changes.items:
            changes.items[item_id] = item = replace(known.items[item_id])
            ranking.rank(rules, [item])
    return changes


def reason_to_drop(rules: PoolRules, held: Item, now: int) -> str | None:
    """Why a held item may not be sent any more."""
    if ranking.is_expired(rules, held, now):
        return "expired"
    return None if reopening.is_allowed(rules, held) else "duplicate"


def rescore(rules: PoolRules, known: Known, item_ids: Iterable[str]) -> Changes:
    """An item that the new rules can't score keeps its old score."""
    changes = Changes()
    for item_id in item_ids:
        if held := changes.item(known, item_id):
            try:
                item = rescored(rules, held)
            except Refusal:
                changes.counts["unscorable"] += 1
                continue
            if item != held or crowding.group_of(rules, item) != held.group:
                changes.items[item_id] = item
            if (item.score, item.order) != (held.score, held.order):
                changes.counts["rescored"] += 1
    return changes


def answers(outcome: EarlyOutcome, dispatch_id: str, dispatched_at: int) -> bool:
    """Whether it can be about this dispatch. Of several, the latest is meant."""
    if outcome.dispatch_id is not None:
        return outcome.dispatch_id == dispatch_id
    rounded_down = 999 if outcome.reviewed_at % 1000 == 0 else 0  # many systems give whole seconds
    return dispatched_at <= outcome.reviewed_at + rounded_down


def _take_out(known: Known, changes: Changes, settlement: Settlement, *, is_dispatch: bool) -> Item | None:
    """Gives the item that was sent, if the pool has it. It may have been evicted while the round was under way."""
    item_id = settlement.item_id
    item = reopening.kept_item(known, changes, item_id)
    evicted = changes.evicted_item(known, item_id)
    if evicted and evicted.recalled_at < settlement.until:
        changes.evicted[item_id] = None
        item = item if evicted.follows else evicted
    held = changes.item(known, item_id)
    if held and (is_dispatch if held.follows else held.recalled_at < settlement.until):
        changes.items[item_id] = None
        item = held
    return item


def _count_dispatch(changes: Changes, settlement: Settlement, sent: Sent) -> None:
    changes.counts["dispatched"] += 1
    if sent.as_sent and sent.as_sent.reason:
        changes.counts[FURTHER_DISPATCHES[sent.as_sent.reason]] += 1
    if settlement.group:
        seat = Seat(settlement.score, sent.dispatched_at, settlement.item_id)
        changes.seats_sent.setdefault(settlement.group, []).append(seat)


def _set_history(rules: PoolRules, known: Known, changes: Changes, item_id: str, mark: Mark, now: int) -> None:
    changes.marks[item_id] = mark
    if item := reopening.kept_item(known, changes, item_id):
        reopening.decide(rules, known, changes, item_id, item, now)


def _time_out(rules: PoolRules, known: Known, changes: Changes, item_id: str, due: list[Sent], now: int) -> None:
    mark = changes.mark(known, item_id)
    history = tuple(replace(sent, progress=Progress.TIMED_OUT) if sent in due else sent for sent in mark.sent)
    _set_history(rules, known, changes, item_id, replace(mark, sent=history), now)
    held = changes.item(known, item_id)
    for sent in due:
        ended_at = sent.expires_at
        changes.observations.append(Observation(sent.queue_id, "timeout", sent.dispatched_at, ended_at, ended_at))
        changes.counts["timed_out"] += 1
        if sent.must_review_since is not None and _is_given_up(mark, sent, held):
            changes.counts["must_review_timed_out"] += 1
    if mark.sent[-1] in due:
        reopening.drop_overdue_retry(rules, known, changes, item_id)


def _time_out_if_closed_late(
    rules: PoolRules, known: Known, changes: Changes, item_id: str, closing: EarlyOutcome, now: int
) -> None:
    """A tool that closes what has expired is quicker than we are. That is a timeout, with nothing left to cancel."""
    sent = _latest_match(closing, changes.mark(known, item_id).sent)
    if sent and sent.as_sent and sent.progress is Progress.OPEN and closing.reported_at >= sent.expires_at:
        _time_out(rules, known, changes, item_id, [sent], now)


def _is_given_up(mark: Mark, sent: Sent, held: Item | None) -> bool:
    """Whether a must-review dispatch that has timed out may leave its item unreviewed for good."""
    if sent.as_sent is None:
        return True
    goes_on = sent is not mark.sent[-1] or (held is not None and held.must_review)
    return not (goes_on or sent.is_withdrawn or reopening.is_reviewed(mark))


def _report_of(rules: PoolRules, changes: Changes, outcome: Outcome, now: int) -> EarlyOutcome:
    is_violating = False
    if rules.violating_verdicts and not outcome.closed:
        is_violating = verdicts.is_violating(rules.violating_verdicts, outcome.verdict)
        changes.counts["verdicts_not_compared"] += not verdicts.is_comparable(outcome.verdict)
    report = EarlyOutcome(outcome.dispatch_id, outcome.reviewed_at, outcome.reported_at, outcome.closed, is_violating)
    if report.reported_at > now + MAX_CLOCK_LEAD_MS:  # or it would wait for years, and end a later dispatch
        return replace(report, reviewed_at=min(report.reviewed_at, now), reported_at=now)
    return report


def _is_repeat(outcome: EarlyOutcome, sent: Sent) -> bool:
    """A reviewer may finish a task that the tool has closed for a cancellation. That is a review all the same."""
    is_first_review = sent.as_sent is not None and sent.result < Result.CLEARED and not outcome.closed
    return sent.progress is Progress.DONE and not is_first_review


def _latest_match(outcome: EarlyOutcome, history: tuple[Sent, ...]) -> Sent | None:
    for sent in reversed(history):
        if answers(outcome, sent.dispatch_id, sent.dispatched_at):
            return sent
    return None


def _finish(rules: PoolRules, changes: Changes, sent: Sent, outcome: EarlyOutcome) -> Sent:
    kind = "closed" if outcome.closed else "reviewed"
    changes.counts[kind] += 1
    if rules.violating_verdicts and not outcome.closed:
        changes.counts["violating" if outcome.is_violating else "cleared"] += 1
    changes.observations.append(
        Observation(sent.queue_id, kind, sent.dispatched_at, outcome.reviewed_at, outcome.reported_at)
    )
    return _with_result(replace(sent, progress=Progress.DONE), outcome)


def _with_result(sent: Sent, outcome: EarlyOutcome) -> Sent:
    if sent.as_sent is None:
        return sent
    if outcome.closed:
        result = Result.CLOSED if outcome.reported_at < sent.expires_at else Result.NONE
    else:
        result = Result.VIOLATING if outcome.is_violating else Result.CLEARED
    return replace(sent, result=max(sent.result, result))


def _meet_early_outcome(
    rules: PoolRules, changes: Changes, sent: Sent, early: tuple[EarlyOutcome, ...]
) -> tuple[Sent, tuple[EarlyOutcome, ...]]:
    matching = [outcome for outcome in early if answers(outcome, sent.dispatch_id, sent.dispatched_at)]
    if not matching:
        return sent, early
    first, *repeats = matching
    changes.counts["outcomes_early"] += 1
    sent = reduce(_with_result, repeats, _finish(rules, changes, sent, first))
    return sent, tuple(other for other in early if other is not first)


def _trimmed(history: tuple[Sent, ...]) -> tuple[Sent, ...]:
    if len(history) <= MAX_ENDED_DISPATCHES:
        return history
    forgotten = [sent for sent in history if sent.progress is not Progress.OPEN][:-MAX_ENDED_DISPATCHES]
    return tuple(sent for sent in history if sent not in forgotten)
