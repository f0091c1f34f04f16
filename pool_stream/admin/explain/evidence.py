"""What the topics and Redis say about one item. Times are Unix milliseconds."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

from pool_stream.domain.pool.state import AsSent, Cutoff, Item, Kept, Sent
from pool_stream.domain.recovery.checkpoints import Backfills
from pool_stream.domain.rules import PoolRules
from pool_stream.store.link import PRIMARY

MAX_EVENTS = 200  # of each kind; the latest are kept


@dataclass(slots=True)
class Event:
    at: int


@dataclass(slots=True)
class Recalled(Event):
    withdraw: bool
    labels: dict[str, Any]
    position: str
    written_at: int
    is_unread: bool  # the pool's cursor had not passed it, or a backfill has yet to read it
    action: str


@dataclass(slots=True)
class Updated(Event):
    labels: dict[str, Any]
    position: str
    written_at: int
    effect: str  # `updates.judge` works out these two
    why: str = ""


@dataclass(slots=True)
class Skipped(Event):
    """An event that has the id where an entry for the pool reads it, but for which that entry's `when` is false."""

    position: str
    conditions: list[str]
    is_outcome: bool


@dataclass(slots=True)
class HeldBack(Event):
    """A record at or after the start of an open transaction. Kafka does not tell whether it is committed."""

    record: str  # recall, update, withdrawal, delete or outcome
    position: str
    open_since: str  # the position of the transaction's first record


@dataclass(slots=True)
class Dispatched(Event):
    """The journal, a queue topic and a mark in Redis each tell a part of this."""

    dispatch_id: str
    queue_id: str
    expires_at: int
    until: int | None = None
    recalled_at: int | None = None
    score: float | None = None
    must_review: bool | None = None
    labels: dict[str, Any] | None = None
    rules_version: str | None = None
    reason: str | None = None
    previous_dispatch_id: str | None = None

    def covers_until(self, rules: PoolRules) -> int:
        """Recalls from before this time are its duplicates. Only the journal has the exact time."""
        return self.until or self.at + rules.dedup_ttl_ms


@dataclass(slots=True)
class Cancelled(Event):
    dispatch_id: str
    queue_id: str
    reason: str


@dataclass(slots=True)
class Dropped(Event):
    reason: str
    score: float | None
    recalled_at: int
    rules_version: str
    must_review: bool


@dataclass(slots=True)
class Reported(Event):
    closed: bool
    verdict: Any
    dispatch_id: str | None
    position: str


@dataclass(slots=True)
class DeadLettered(Event):
    error_code: str
    error: str
    position: str
    is_outcome: bool
    is_certain: bool  # false if it only mentions the id, or names a pool that does not exist


@dataclass(slots=True)
class RulesText(Event):
    version: str
    text: str


@dataclass(slots=True)
class Searched:
    """One topic's part of the search."""

    topic: str
    records: int = 0
    complete: bool = True  # read from the first record that it ever had
    oldest_at: int | None = None


@dataclass(slots=True)
class Held:
    """What Redis said."""

    store: str
    size: int
    cutoff: Cutoff | None
    cutoff_score: float | None
    is_whole: bool
    cursors: dict[str, int]
    backfills: Backfills = field(default_factory=dict)
    item: Item | None = None
    rank: int | None = None
    remembered: Item | None = None  # evicted, and not yet forgotten
    kept: Kept | None = None  # dispatched, and it may be sent again
    kept_for: AsSent | None = None  # its latest dispatch
    awaits_retry: bool = False  # that is open, and gets a retry when it times out
    has_withdrawal: bool = False
    is_sampled: bool = False  # for the audit
    floods: dict[str, int] = field(default_factory=dict)  # crowded items, by value of `fairness.by`

    @property
    def is_sure(self) -> bool:
        """Whether the pool lacks what this store lacks."""
        return self.store == PRIMARY and self.is_whole


E = TypeVar("E", bound=Event)


@dataclass(slots=True)
class Evidence:
    pool_id: str
    item_id: str
    held: Held | None = None
    searched: dict[str, Searched] = field(default_factory=dict)
    other_pools: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    left_out: int = 0
    unreadable: list[str] = field(default_factory=list)  # positions of records that may be about it
    awaiting_backfill: set[str] = field(default_factory=set)  # positions of its records
    are_recalls_cut: bool = False  # retention has removed records of a recall topic
    are_recalls_left_out: bool = False  # the search began after the oldest that Kafka has
    _events: dict[type, list[Any]] = field(default_factory=dict)

    def add(self, event: Event) -> None:
        events = self._events.setdefault(type(event), [])
        events.append(event)
        if len(events) > 2 * MAX_EVENTS:
            self.all(type(event))

    def all(self, kind: type[E]) -> list[E]:
        """Oldest first."""
        events = self._events.setdefault(kind, [])
        events.sort(key=lambda event: event.at)
        if kind is not RulesText:
            self.left_out += len(events[:-MAX_EVENTS])
        del events[:-MAX_EVENTS]
        return events

    def add_sent(self, sent: Sent) -> Dispatched:
        """From the journal, or from a mark."""
        whole = self.add_dispatch(Dispatched(sent.dispatched_at, sent.dispatch_id, sent.queue_id, sent.expires_at))
        if sent.as_sent:
            whole.score = sent.as_sent.score
            whole.reason = sent.as_sent.reason or None
            whole.previous_dispatch_id = sent.as_sent.previous_id or None
        return whole

    def add_dispatch(self, part: Dispatched) -> Dispatched:
        """Gives the one event for this dispatch id, to which the caller adds what it knows."""
        dispatches: list[Dispatched] = self._events.get(Dispatched, [])
        for known in reversed(dispatches):
            if known.dispatch_id == part.dispatch_id:
                return known
        self.add(part)
        return part
