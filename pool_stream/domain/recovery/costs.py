"""What a restore costs, and so when the next checkpoint is due.

One is due when reading on from the last would take twice as long as loading. So a restore takes time in
proportion to what the pool holds, and checkpoints cost a fixed share of intake. One is also due after a while in any
case, so that retention never reaches the pages or the cursors of a quiet pool.

The rates were measured on the machine of docs/performance.md, with nothing else to do.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from pool_stream.domain.partition import JOURNAL, Partition
from pool_stream.domain.recovery.checkpoints import Seal
from pool_stream.domain.rules import HOUR_MS

LOAD_ITEM_S = 12e-6  # and of any other entry that has a place in an order
LOAD_MARK_S = 4e-6
READ_OWN_S = 25e-6  # a record for this pool
READ_OTHER_S = 4e-6  # an offset that has none
READ_JOURNAL_S = 400e-6  # a record, which lists many dispatches
TAKE_ENTRY_S = 3.5e-6
TAKE_BYTE_S = 10e-9

SHARE_OF_TIME = 0.06
REPLAY_FACTOR = 2
LEAST_REPLAY_S = 4.0  # less is not worth a checkpoint

LONGEST_PERIOD_MS = HOUR_MS
FIRST_PERIOD_MS = 60_000
SHORTEST_PERIOD_MS = 2000
PERIODS_RETAINED = 4  # for two checkpoints, and as long again as a margin
LEAST_RETENTION_MS = HOUR_MS  # with less, a short outage outlasts the margin


class RestoreCost(NamedTuple):
    checkpoint_at: int | None  # None if it would start from history
    entries: int  # to load
    offsets: int  # of the input topics, to read
    load_s: float
    replay_s: float

    @property
    def seconds(self) -> float:
        return self.load_s + self.replay_s


def load_s(entries: int, marks: int) -> float:
    """The marks are among the entries."""
    return (entries - marks) * LOAD_ITEM_S + marks * LOAD_MARK_S


def of_loading(seals: Collection[Seal]) -> float:
    return load_s(entries_of(seals), sum(seal.sizes["marks"] for seal in seals))


def entries_of(seals: Collection[Seal]) -> int:
    return sum(sum(seal.sizes.values()) for seal in seals)


def rest_s(seals: Collection[Seal]) -> float:
    """From this checkpoint to the worker's next, so that all its pools' together cost no more than their share."""
    taking_s = entries_of(seals) * TAKE_ENTRY_S + sum(seal.size_bytes for seal in seals) * TAKE_BYTE_S
    return taking_s / SHARE_OF_TIME


def replay_s(offsets: int, own_records: int) -> float:
    """The lines of the journal count among a pool's own records."""
    return own_records * READ_OWN_S + max(0, offsets - own_records) * READ_OTHER_S


def input_offsets(cursors: Mapping[str, int], ends: Mapping[str, int]) -> int:
    """From these cursors to those."""
    inputs = (name for name in cursors.keys() & ends.keys() if Partition.named(name).role != JOURNAL)
    return sum(max(0, ends[name] - cursors[name]) for name in inputs)


def catch_up_s(cursors: Mapping[str, int], ends: Mapping[str, int]) -> float:
    """At most, since it is not known whose records lie between."""
    journal = (name for name in cursors.keys() & ends.keys() if Partition.named(name).role == JOURNAL)
    journal_offsets = sum(max(0, ends[name] - cursors[name]) for name in journal)
    return input_offsets(cursors, ends) * READ_OWN_S + journal_offsets * READ_JOURNAL_S


def due_replay_s(entries: int, marks: int) -> float:
    """With this much to read again, a pool of this size is due a checkpoint."""
    return max(LEAST_REPLAY_S, REPLAY_FACTOR * load_s(entries, marks))


def longest_replay_s(entries: int, marks: int) -> float:
    """At a worker's top rate, more piles up while it rests from the last checkpoint."""
    return max(due_replay_s(entries, marks), entries * TAKE_ENTRY_S / SHARE_OF_TIME)


def period_ms(retention_ms: int | None) -> int:
    """The longest time between checkpoints, given the shortest retention among the topics that a restore reads."""
    if retention_ms is None:
        return LONGEST_PERIOD_MS
    return max(SHORTEST_PERIOD_MS, min(LONGEST_PERIOD_MS, retention_ms // PERIODS_RETAINED))


def is_overdue(cost: RestoreCost, set_up_at: int, period: int, now: int) -> bool:
    """A time in the future was set by a clock that is ahead, and must not put checkpoints off."""
    if cost.checkpoint_at is None:
        return abs(now - set_up_at) >= min(period, FIRST_PERIOD_MS)
    return abs(now - cost.checkpoint_at) >= period
