"""What a pool remembers, and the changes that a decision asks of it.

Decisions (`admission`, `lifecycle`) read items and marks and return `Changes`. They never alter what they read, so the
in-memory pool and Redis can both carry them out, and Redis can refuse them when what was read has moved on.
"""

from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple
from zlib import crc32

from msgspec import Struct

from pool_stream.domain.errors import Refusal
from pool_stream.domain.records.events import Labels, Observation, Outcome, Recall, Tallies

FOREVER = 2**48 - 1
HALT = "journal"  # names the one problem that stops a pool until it is acknowledged
MAX_FLAGGING_RULES = 4  # remembered for each item
LET_GO = ("evicted", "expired")  # the drops of items that could still have used a review
DROP_REASONS = (*LET_GO, "withdrawn", "duplicate")
COUNTS = (
    *("recalled", "admitted", "updated", "dispatched", *DROP_REASONS, "ignored", "refused"),
    *("reviewed", "closed", "timed_out", "outcomes_repeated", "outcomes_unmatched", "outcomes_early"),
    "must_review_timed_out",
    *("updates_applied", "updates_unmatched", "crowded", "returned"),
    *("evicted_forgotten", "unmatched_forgotten", "groups_forgotten", "kept_forgotten"),
    *("retried", "reviewed_again", "cancelled", "violating", "cleared", "verdicts_not_compared"),
)
# What a pool keeps only for the latest so many ids. Each is a field of `Known` and of `Changes`.
MEMORIES = ("evicted", "unmatched", "groups", "kept")
# Why an item is dispatched again, and the count of each.
TIMEOUT = "timeout"
SCORE_ROSE = "score_rose"
FURTHER_DISPATCHES = {TIMEOUT: "retried", SCORE_ROSE: "reviewed_again"}
CANCEL_REASONS = ("withdrawn", "timed_out")

# Orders an item's records the same way however they are read: its time, Kafka's timestamp, source, epoch and offset.
Stamp = tuple[int, int, int, int, int]


class Drop(Struct, array_like=True, frozen=True, gc=False):
    item_id: str
    reason: str
    score: float | None  # None if it could not be scored
    recalled_at: int
    must_review: bool = False


class Cancellation(Struct, array_like=True, frozen=True, gc=False):
    item_id: str
    dispatch_id: str
    queue_id: str
    reason: str


class Follows(Struct, array_like=True, frozen=True, gc=False):
    """Why a dispatched item is back in its pool. `reopening` has the rule."""

    reason: str
    # Of the dispatch that it follows
    dispatch_id: str
    queue_id: str
    score: float
    # Of its own
    retries: int  # so far, with this one
    reviews_again: int
    ready_at: int
    aged_from: int  # its `max_age` starts again


class Item(Struct, gc=False):
    item_id: str
    score: float
    must_review: bool
    arrival: int  # decides ties; also tells a restore how far back to read
    first_recalled_at: int
    recalled_at: int
    labels: Labels
    payload: bytes
    # Where the recall of `recalled_at` was read, which orders it against a withdrawal when clocks disagree.
    source: int = 0  # see `source_id`
    offset: int = 0
    epoch: int = -1
    written_at: int = 0  # its Kafka timestamp, if known
    first_written_at: int = 0  # the earliest of any recall; an update from before this found no item
    tallies: Tallies | None = None
    flagged_by: tuple[int, ...] = ()  # the `must_review_id` of each rule that has held for it
    # The record of each part that is not from the latest recall, so that a late record can slot in between.
    set_at: dict[str, Stamp] | None = None
    payload_at: Stamp | None = None
    group: str = ""  # in which it was judged for fairness; see `crowding`
    crowded: bool = False
    order: str = ""  # see `ranking`, which alone sets it...
    follows: Follows | None = None
    priority: float = 0  # ...and this...
    half_life_ms: int = 0  # ...with this half-life, if any

    @property
    def stamp(self) -> Stamp:
        return self.recalled_at, self.written_at, self.source, self.epoch, self.offset

    def drop(self, reason: str) -> Drop:
        return Drop(self.item_id, reason, self.score, self.recalled_at, self.must_review)


class Kept(NamedTuple):
    """A dispatched item that may be needed again."""

    item: Item
    until: int


class Progress(IntEnum):
    OPEN = 0
    TIMED_OUT = 1
    DONE = 2


class Result(IntEnum):
    """Of all of a dispatch's outcomes. The highest counts, so their order does not matter."""

    NONE = 0
    CLOSED = 1  # in time; a later one may just be the answer to its cancellation
    CLEARED = 2
    VIOLATING = 3


class AsSent(Struct, array_like=True, frozen=True, omit_defaults=True, gc=False):
    """What a pool that follows its dispatches notes of each item in the journal."""

    score: float
    first_recalled_at: int
    # Its latest recall, against which a withdrawal is judged
    recalled_at: int
    source: int
    epoch: int
    offset: int
    last_record: Stamp  # recall or update; see `reopening`
    previous_id: str = ""
    reason: str = ""
    retries: int = 0
    reviews_again: int = 0
    # What the pool did not have at the time. Its item or its verdict may not have been noted for that.
    no_retry: bool = False
    no_review_again: bool = False


class Sent(Struct, array_like=True, frozen=True, omit_defaults=True, gc=False):
    dispatch_id: str
    queue_id: str
    dispatched_at: int
    expires_at: int
    progress: Progress = Progress.OPEN
    must_review_since: int | None = None  # the first recall, if the item was must-review
    as_sent: AsSent | None = None  # without this, the next two are not noted
    result: Result = Result.NONE
    is_withdrawn: bool = False


class Withdrawal(Struct, array_like=True, frozen=True, gc=False):
    at: int
    source: str
    offset: int
    arrival: int
    written_at: int = 0  # its Kafka timestamp, if known
    epoch: int = -1
    final_until: int = 0  # of a delete: until then no recall undoes it

    @property
    def refuses_before(self) -> int:
        return max(self.at + 1, self.final_until)


class EarlyOutcome(Struct, array_like=True, frozen=True, omit_defaults=True, gc=False):
    """An outcome that matched no waiting dispatch. Its dispatch may be committed and not yet settled."""

    dispatch_id: str | None
    reviewed_at: int
    reported_at: int
    closed: bool
    is_violating: bool = False


class Mark(Struct, array_like=True, frozen=True, gc=False):
    """An id's past. It outlives the item."""

    until: int = 0  # recalls from before this time are duplicates
    sent: tuple[Sent, ...] = ()
    withdrawal: Withdrawal | None = None
    early: tuple[EarlyOutcome, ...] = ()

    def open(self) -> list[Sent]:
        return [sent for sent in self.sent if sent.progress is Progress.OPEN]

    def lifetime(self) -> tuple[int, int, int]:
        """(Recalls before this are refused, `max_age` counts from this, it is kept until this in any case)."""
        refuses_before = max(self.until, self.withdrawal.refuses_before) if self.withdrawal else self.until
        last_event = refuses_before
        for outcome in self.early:
            last_event = max(last_event, outcome.reported_at)
        needed_until = 0
        for sent in self.sent:
            if sent.as_sent and sent.result is Result.NONE:  # its retry may wait that long
                last_event = max(last_event, sent.expires_at)
            if sent.progress is Progress.OPEN:
                needed_until = FOREVER
            elif sent.progress is Progress.TIMED_OUT:  # a late outcome gets one more timeout to arrive
                needed_until = max(needed_until, 2 * sent.expires_at - sent.dispatched_at)
        return refuses_before, last_event, needed_until


NO_MARK = Mark()


class Seat(Struct, array_like=True, frozen=True, gc=False):
    score: float
    at: int
    item_id: str = ""  # only while it waits


class Group(Struct, array_like=True, frozen=True, gc=False):
    """The items that share a value of `fairness.by`. `groups` has the rule."""

    waiting: tuple[Seat, ...] = ()
    sent: tuple[Seat, ...] = ()
    best_crowded: Seat | None = None
    far_at: tuple[int, ...] = ()  # when each seat beyond the limit was given

    def latest(self) -> int:
        return max((seat.at for seat in (*self.waiting, *self.sent, self.best_crowded) if seat), default=0)


NO_GROUP = Group()


class Cutoff(NamedTuple):
    """The item that a full pool would evict next."""

    order: str
    priority: float


class Settlement(Struct, gc=False):
    """One line of a journal entry. Without `sent` it only leaves a mark."""

    item_id: str
    until: int
    sent: Sent | None = None
    offset: int = 0
    group: str = ""  # in which the item had a seat...
    score: float = 0  # ...with this score


def until(dispatched_at: int, recalled_at: int, dedup_ttl_ms: int) -> int:
    """The second term keeps a worker with a slow clock from dispatching the same recall again."""
    return max(dispatched_at + dedup_ttl_ms, recalled_at + 1)


@lru_cache(maxsize=4096)
def source_id(source: str) -> int:
    """Stands for a partition's name in four bytes."""
    return crc32(source.encode())


def stamp_of(record: Recall) -> Stamp:
    return record.recalled_at, record.written_at, source_id(record.source), record.epoch, record.offset


def seat_of(item: Item) -> tuple[str, float]:
    """What a `Settlement` says of it. A crowded item uses up no seat."""
    return ("", 0) if item.crowded or not item.group else (item.group, item.score)


def flagged(flagged_by: tuple[int, ...], must_review_id: int) -> tuple[int, ...]:
    """An item's `flagged_by` once this rule has held for it."""
    return flagged_by if must_review_id in flagged_by else (*flagged_by, must_review_id)[-MAX_FLAGGING_RULES:]


def must_review_is_full(pool_id: str, capacity: int) -> str:
    return (
        f"Pool {pool_id} has reached its must_review_capacity of {capacity:,}, so all its recalls, updates and "
        "withdrawals wait in Kafka until must-review items leave. If it is paused or stopped, resume it. If "
        f"must_review flags too much, mend it and run `pool-stream rescore {pool_id}`. Else raise must_review_rate, "
        "or must_review_capacity if Redis has room."
    )


def refusal_id(source: str, offset: int) -> str:
    """Names the mark of a dead-lettered recall. No item id can hold a lone surrogate."""
    return f"\ud800{source}:{offset}"


@dataclass(slots=True)
class Known:
    """What a pool holds about the ids in question."""

    items: dict[str, Item]
    marks: dict[str, Mark]
    horizon: int = 0  # marks that refused recalls from before this time have been purged
    cutoff: Cutoff | None = None  # if it is full
    evicted: dict[str, Item] = field(default_factory=dict)
    unmatched: dict[str, Mark] = field(default_factory=dict)  # of ids that no recall has named
    groups: dict[str, Group] = field(default_factory=dict)
    kept: dict[str, Kept] = field(default_factory=dict)
    sample_size: int = 1  # see `auditing`

    def add(self, other: "Known") -> None:
        self.items |= other.items
        self.marks |= other.marks
        self.evicted |= other.evicted
        self.unmatched |= other.unmatched
        self.groups |= other.groups
        self.kept |= other.kept


@dataclass(slots=True)
class Changes:
    items: dict[str, Item | None] = field(default_factory=dict)  # None removes the item
    marks: dict[str, Mark] = field(default_factory=dict)
    # In these four, each entry becomes the latest that is remembered, and None forgets one.
    evicted: dict[str, Item | None] = field(default_factory=dict)
    unmatched: dict[str, Mark | None] = field(default_factory=dict)
    kept: dict[str, Kept | None] = field(default_factory=dict)
    groups: dict[str, Group] = field(default_factory=dict)
    # Used and not changed, as in most floods. Workers that only keep a group do not get in each other's way.
    groups_kept: list[str] = field(default_factory=list)
    drops: list[Drop] = field(default_factory=list)
    cancellations: list[Cancellation] = field(default_factory=list)
    refused: list[tuple[Recall | Outcome, Refusal]] = field(default_factory=list)
    observations: list[Observation] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    crowded_by: list[str] = field(default_factory=list)  # the value of `fairness.by` of each item that was crowded
    # With `audit`: those of `items` that the store is to offer to its sample, and how many more count as offered.
    let_go: list[str] = field(default_factory=list)
    unlucky: int = 0
    # For `finishing`
    returning: set[str] = field(default_factory=set)  # the ids in `items` that were remembered...
    only_updated: set[str] = field(default_factory=set)  # ...and those with no new recall, and so no new drop
    seats_sent: dict[str, list[Seat]] = field(default_factory=dict)  # by group

    def item(self, known: Known, item_id: str) -> Item | None:
        return self.items[item_id] if item_id in self.items else known.items.get(item_id)

    def mark(self, known: Known, item_id: str) -> Mark:
        lasting = self.marks.get(item_id) or known.marks.get(item_id)
        return lasting or self.unmatched.get(item_id) or known.unmatched.get(item_id, NO_MARK)

    def evicted_item(self, known: Known, item_id: str) -> Item | None:
        return self.evicted[item_id] if item_id in self.evicted else known.evicted.get(item_id)

    def set_mark(self, known: Known, item_id: str, mark: Mark, *, lasts: bool) -> None:
        """A mark that has once lasted always does. Any other may be forgotten to make room."""
        if not (lasts or item_id in self.marks or item_id in known.marks):
            self.unmatched[item_id] = mark
            return
        self.marks[item_id] = mark
        if item_id in self.unmatched or item_id in known.unmatched:
            self.unmatched[item_id] = None

    def drop(self, drop: Drop) -> None:
        self.drops.append(drop)
        self.counts[drop.reason] += 1

    def latest_until(self) -> int:
        return max((mark.until for mark in self.marks.values()), default=0)

    def latest_expiry(self) -> int:
        return max((mark.sent[-1].expires_at for mark in self.marks.values() if mark.sent), default=0)
