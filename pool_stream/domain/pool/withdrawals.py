"""Which of a recall and a withdrawal came later, and so stands.

Their times decide. On one partition the offsets are better evidence where the times are equal, or where a recall's
clock was plainly fast. A withdrawal's fast clock gets no allowance: the recall behind it looks just like an older one
that came late. A *delete* is a withdrawal that stands for `max_age` whatever the times.
"""

from msgspec.structs import replace

from pool_stream.domain.pool.state import AsSent, Item, Withdrawal, source_id
from pool_stream.domain.records.events import DELETE, Recall
from pool_stream.domain.rules import PoolRules

_Placed = Recall | Item | AsSent | Withdrawal


def withdrawal_of(rules: PoolRules, record: Recall, arrival: int, now: int) -> Withdrawal:
    withdrawal = Withdrawal(record.recalled_at, record.source, record.offset, arrival, record.written_at, record.epoch)
    if record.action != DELETE:
        return withdrawal
    # Not from its own time alone, which a database's event may take from the row that it deletes.
    heard_at = max(record.recalled_at, min(record.written_at, now))
    return replace(withdrawal, final_until=heard_at + rules.max_age_ms)


def combined(earlier: Withdrawal | None, withdrawal: Withdrawal) -> Withdrawal:
    """The later of the two, which keeps what a delete has forbidden."""
    if earlier is None:
        return withdrawal
    later = withdrawal if _follows(withdrawal.at, withdrawal, earlier) else earlier
    if later.final_until >= max(earlier.final_until, withdrawal.final_until):
        return later
    delete = earlier if later is withdrawal else withdrawal
    # A restore reads back to its arrival, and must meet both.
    return replace(later, final_until=delete.final_until, arrival=min(earlier.arrival, withdrawal.arrival))


def refuses(withdrawal: Withdrawal, recall: Recall, now: int) -> bool:
    return _is_final(withdrawal, recall, now) or not _follows(recall.recalled_at, recall, withdrawal)


def takes_out(withdrawal: Withdrawal, held: Item | AsSent, now: int) -> bool:
    if _is_final(withdrawal, held, now):
        return True
    if held.source == source_id(withdrawal.source):
        if _is_before(withdrawal, held):  # the withdrawal is being read again
            return False
        if _clock_was_ahead(held.recalled_at, held, withdrawal):
            return True
    return held.recalled_at <= withdrawal.at


def _is_final(withdrawal: Withdrawal, recall: Recall | Item | AsSent, now: int) -> bool:
    """The recall's own time counts too, so that reading both again later gives the same result."""
    return min(recall.recalled_at, now) < withdrawal.final_until


def _follows(at: int, record: Recall | Withdrawal, withdrawal: Withdrawal) -> bool:
    shares_partition = record.source == withdrawal.source
    if shares_partition and _clock_was_ahead(at, record, withdrawal):
        return False
    if at != withdrawal.at:
        return at > withdrawal.at
    return shares_partition and _is_before(withdrawal, record)


def _clock_was_ahead(at: int, record: _Placed, withdrawal: Withdrawal) -> bool:
    """On one partition, a record that was written first can't have happened after the withdrawal was written."""
    return _is_before(record, withdrawal) and 0 < withdrawal.written_at < at


def _is_before(one: _Placed, other: _Placed) -> bool:
    """On their partition. One that loses its end uses those offsets again, but under a later leader epoch."""
    if one.epoch < 0 or other.epoch < 0:
        return one.offset < other.offset
    return (one.epoch, one.offset) < (other.epoch, other.offset)
