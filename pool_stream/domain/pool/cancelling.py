"""Which dispatches a review system is told to let go: open ones that are withdrawn or time out, each once."""

from msgspec.structs import replace

from pool_stream.domain.pool import withdrawals
from pool_stream.domain.pool.state import Cancellation, Changes, Progress, Sent, Withdrawal
from pool_stream.domain.rules import PoolRules


def withdrawn(rules: PoolRules, changes: Changes, item_id: str, sent: Sent, withdrawal: Withdrawal, now: int) -> Sent:
    """The dispatch after this withdrawal. One that is read again may be from before the recall that was sent."""
    if sent.is_withdrawn or not (sent.as_sent and withdrawals.takes_out(withdrawal, sent.as_sent, now)):
        return sent
    if sent.progress is Progress.OPEN:
        _cancel(rules, changes, item_id, sent, "withdrawn")
    return replace(sent, is_withdrawn=True)


def timed_out(rules: PoolRules, changes: Changes, item_id: str, sent: Sent) -> None:
    if sent.as_sent and not sent.is_withdrawn:
        _cancel(rules, changes, item_id, sent, "timed_out")


def _cancel(rules: PoolRules, changes: Changes, item_id: str, sent: Sent, reason: str) -> None:
    if rules.cancel_topic(sent.queue_id):
        changes.cancellations.append(Cancellation(item_id, sent.dispatch_id, sent.queue_id, reason))
        changes.counts["cancelled"] += 1
