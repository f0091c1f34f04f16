"""Sentences on an item's dispatches: how each ended, and why a later one followed."""

from pool_stream.admin.explain.evidence import Cancelled, Dispatched, Evidence, Reported
from pool_stream.domain.pool import lifecycle
from pool_stream.domain.pool.auditing import AUDIT
from pool_stream.domain.pool.state import FOREVER, SCORE_ROSE, TIMEOUT, EarlyOutcome, Item
from pool_stream.domain.rules import PoolRules
from pool_stream.domain.times import format_time
from pool_stream.domain.wording import shown

_WHY_AGAIN = {TIMEOUT: "as a retry", SCORE_ROSE: "for a second look, as its score had risen", AUDIT: "for the audit"}


def ending(evidence: Evidence, dispatch: Dispatched, now: int) -> tuple[str, str]:
    """The name of its fate, and the sentences."""
    went = f"It went to queue {shown(dispatch.queue_id)} at {format_time(dispatch.at)}"
    if dispatch.reason:
        went += f" {_WHY_AGAIN.get(dispatch.reason, dispatch.reason)}"
    cancelled = _cancellation(evidence, dispatch)
    if outcome := _outcome(evidence, dispatch):
        name = "closed" if outcome.closed else "reviewed"
        verdict = "" if outcome.verdict is None else f", with the verdict {shown(outcome.verdict)}"
        return name, f"{went}, and was {name} at {format_time(outcome.at)}{verdict}.{cancelled}"
    if now >= dispatch.expires_at:
        return "timed_out", f"{went}. No outcome came by {format_time(dispatch.expires_at)}.{cancelled}"
    return "dispatched", f"{went}, and has no outcome yet.{cancelled}"


def earlier(evidence: Evidence, dispatch_id: str | None, now: int) -> list[str]:
    """On this dispatch and those that it follows, the latest first."""
    sentences = []
    for dispatch in reversed(evidence.all(Dispatched)):
        if dispatch.dispatch_id == dispatch_id:
            _, told = ending(evidence, dispatch, now)
            sentences.append(f"Before that, it {told.removeprefix('It ')}")
            dispatch_id = dispatch.previous_dispatch_id
    return sentences


def prospects(rules: PoolRules, evidence: Evidence, name: str) -> str:
    """Whether it may be sent again, after a dispatch with this fate."""
    held = evidence.held
    if name == "timed_out":
        if held and held.awaits_retry:
            return "It is retried once the pool has read all outcomes up to then."
        is_final = not rules.retry_timeouts or (held and held.is_sure)
        return "It is not sent again." if is_final else ""
    if name == "reviewed" and held and held.kept and held.kept_for and (again := rules.review_again):
        if held.kept.until == FOREVER:
            return "The pool has yet to read that outcome."
        return (
            f"It comes back if its score, now {held.kept.item.score:g}, reaches "
            f"{again.score_factor * held.kept_for.score:g} by {format_time(held.kept.until)}."
        )
    return ""


def why_back(evidence: Evidence, item: Item, now: int) -> list[str]:
    follows = item.follows
    if follows is None:
        return []
    why = "It is back for a retry."
    if follows.reason == SCORE_ROSE:
        why = f"It is back for a second look, as its score has risen from {follows.score:g}."
    return [why, *earlier(evidence, follows.dispatch_id, now)]


def _outcome(evidence: Evidence, dispatch: Dispatched) -> Reported | None:
    """By the worker's own rule. A review tells more than the `closed` that answered a cancellation."""
    own = [one for one in evidence.all(Reported) if _answered(evidence, one) is dispatch]
    return min(own, key=lambda one: one.closed, default=None)


def _answered(evidence: Evidence, report: Reported) -> Dispatched | None:
    outcome = EarlyOutcome(report.dispatch_id, report.at, report.at, report.closed)
    for one in reversed(evidence.all(Dispatched)):
        if lifecycle.answers(outcome, one.dispatch_id, one.at):
            return one
    return None


def _cancellation(evidence: Evidence, dispatch: Dispatched) -> str:
    for one in evidence.all(Cancelled):
        if one.dispatch_id == dispatch.dispatch_id:
            cause = "the item was withdrawn" if one.reason == "withdrawn" else "it had timed out"
            return f" That dispatch was cancelled at {format_time(one.at)}, as {cause}."
    return ""
