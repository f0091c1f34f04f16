"""What each Lua script is asked, and what it answers. The scripts' own headers say what they do.

Lua can't tell an empty map from an empty list, so a reply leaves out whatever is empty or
nil, and the defaults here stand for that. Partitions go by their names. A *field* is an id
as Redis has it, and a *member* is an item's entry in an order: see `codec`.
"""

from typing import Any

from msgspec import Struct


class Reply(Struct, kw_only=True):
    result: str  # `ok`, or one of the script's other results; `empty` if the shard is not set up
    packed_blobs: bytes = b""  # the reply's binary fields, as Lua sent them


class Alteration(Struct, kw_only=True):
    """What every script that alters a shard is told."""

    now: int
    stamp: str  # tells this state of the shard from every other
    has_outbox: bool
    rules_version: str
    segment_size: int
    fairness_window: int
    stale_before: int  # an item that ages from before this has expired
    audits: bool


class Addition(Alteration, kw_only=True):
    """What a script that adds entries needs for the evictions that follow."""

    bounded: tuple[str, ...]
    capacity: int
    spare_work: int  # entries to evict or move, beyond what the call's own need
    limits: dict[str, int]  # of the memories
    remembered_in: dict[str, str]  # the memory for what each order evicts
    order_names: dict[int, str]  # by code


class Entries(Reply, kw_only=True):
    items: dict[bytes, bytes] = {}  # by field
    marks: dict[bytes, bytes] = {}
    evicted: dict[bytes, bytes] = {}
    unmatched: dict[bytes, bytes] = {}
    groups: dict[bytes, bytes] = {}
    kept: dict[bytes, bytes] = {}
    horizon: int = 0


class Read(Struct):
    fields: list[bytes]
    groups: list[bytes]  # fields too
    partitions: list[str]
    is_live: bool  # it is live intake's, and waits for a restore in time order
    must_review: str  # the name of that order
    bounded: tuple[str, ...]  # the orders that share `capacity`, the first to be evicted from first
    capacity: int
    whole: bool  # the batch can't be divided, so it is never too big


class ReadReply(Entries, kw_only=True):
    cursors: dict[str, int] = {}
    stamp: str = ""
    arrival: int = 0
    must_review: int = 0  # items
    sample_size: int = 1  # of the audit
    cutoff_order: str | None = None  # if the shard is full
    cutoff_score: str = ""  # its priority, as text, which keeps every digit


class Write(Addition, kw_only=True):
    # The conditions
    cursors: dict[str, tuple[int, int]]  # each as it was read, and its new value
    read_stamp: str  # if the shard still has it, nothing has changed
    as_read: list[bytes]  # otherwise all that it has of the ids and groups that change must still be this...
    horizon_allowed: int  # ...and the horizon no later than this
    whole: bool  # as for `Read`
    grows: bool  # it waits while the outbox is full
    sample_size: int  # as it was read
    # The changes
    items: dict[str, Any]  # set (field, value, ...), delete (fields), largest (the most bytes in a value)
    marks: dict[str, Any]
    memories: dict[str, dict[str, Any]]  # by name: set, delete, and keep (fields that only become the latest)
    let_go: list[bytes]  # fields of items that are set, and then offered to the audit sample
    unlucky: int  # more that count as offered
    crowded_by: dict[str, int]
    orders: dict[str, dict[str, list[Any]]]  # by name: remove and add, each score, member, ...
    outbox: list[bytes]
    observations: bytes | None
    counts: dict[str, int]
    arrival: int
    latest_until: int
    latest_expiry: int


class WriteReply(Reply, kw_only=True):
    evicted: int = 0
    forgotten: dict[str, int] = {}  # by memory


class Peek(Struct):
    order: str
    skip: int  # if negative, all but that many
    count: int
    partition: str | None  # of the journal, if that must have been applied...
    offset: int | None  # ...up to here


class PeekReply(Entries, kw_only=True):
    more: bool = False


class Draw(Alteration, kw_only=True):
    next_size: int | None
    partition: str  # as for `Peek`
    offset: int


class DrawReply(Entries, kw_only=True):
    probability: float = 1


class Rank(Struct):
    order: str
    orders_ahead: list[str]
    score: float
    member: bytes


class RankReply(Reply, kw_only=True):
    ahead: int = 0
    has_it: bool = False


class Survey(Struct):
    now: int
    bounded: tuple[str, ...]
    partitions: list[str] | None  # whose cursors are wanted; None for all
    observed: str | None  # a stream id, to get the observations after it


class SurveyReply(Reply, kw_only=True):
    cursors: dict[str, int] = {}
    behind: dict[str, int] = {}
    backfills: dict[str, list[int]] = {}  # the cursor and the end
    unchecked: int = 0
    arrival: int = 0
    set_up_at: int = 0
    wants_checkpoint: bool = False
    restore_point: bytes = b""  # only with all cursors
    pages_loaded: int | None = None  # of an empty shard that is half loaded...
    pages: int = 0  # ...and of how many
    problems: dict[str, str] = {}
    acknowledged_halt: str = ""
    in_order: bool = False
    counts: dict[str, int] = {}
    crowders: list[dict[str, Any]] = []  # value, items, at
    sizes: dict[str, int] = {}  # by order, and so by memory too
    marks: int = 0
    segments: int = 0
    lowest_order: str = ""  # of the item to be evicted next
    lowest_score: str | None = None
    last_cutoff_order: str = "regular"  # format 1 had no other
    last_cutoff_score: str | None = None  # the same, just after the last eviction...
    last_cutoff_at: int = 0  # ...which was at this time
    oldest_unanswered: str | None = None
    outbox: int = 0
    swept_at: int = 0
    swept_half_life: int = 0  # with which the last sweep began
    sample: tuple[int, int, int] = (1, 0, 0)  # as in `SampleFigures`
    sampled: list[bytes] = []  # its fields; only with all cursors
    sweeping: bool = False
    overdue: list[bytes] = []  # members
    observed: str = "0-0"
    observing_again: bool = False
    observations: list[bytes] = []


class Sweep(Alteration, kw_only=True):
    half_life: int
    budget: int  # entries
    expiring: dict[int, str]  # the names of the orders whose items expire, by code
    follows_dispatches: bool


class SweepReply(Reply, kw_only=True):
    done: bool = True
    due: list[bytes] = []  # fields


class Scan(Struct):
    bucket: int = 0
    cursor: str = "0"
    server: str | bool | None = None  # which gave the cursor


class ScanReply(Reply, kw_only=True):
    place: dict[str, Any] = {}  # the fields of the next request
    done: bool = False
    fields: list[bytes] = []


class ReadOutbox(Struct):
    skip: int


class OutboxReply(Reply, kw_only=True):
    entries: list[bytes] = []
    more: bool = False


class Acknowledge(Struct):
    digests: list[str]  # SHA-1


class Position(Alteration, kw_only=True):
    """See `domain.recovery.cursors.Positioning`."""

    create: bool
    load_id: str
    add: dict[str, int]
    reset: dict[str, int]
    skip: dict[str, int]
    goals: dict[str, int]
    horizon: int
    problems: dict[str, str]
    forget_problems: bool
    in_order: bool
    backfill: dict[str, tuple[int, int]]
    backfilled: dict[str, tuple[int, int]]
    unchecked: int | None
    wants_checkpoint: bool


class TakeCheckpoint(Alteration, kw_only=True):
    step: str
    id: str
    pages: int  # that the caller has got
    budget: int  # entries
    seal: dict[str, Any] | None = None


class LoadCheckpoint(Addition, kw_only=True):
    step: str
    budget: int
    id: str = ""  # of this attempt
    pages: int = 0  # that have come
    # For `discard`
    set_up_at: int = 0
    # For `begin`
    of_pages: int = 0
    sizes: dict[str, int] = {}  # that the tables will have
    # For `page`
    tables: dict[str, list[bytes]] = {}  # by name: field, value, ...
    largest: dict[str, int] = {}
    orders: dict[str, list[Any]] = {}  # by name: score, member, ...
    # For `finish`
    seal: dict[str, Any] | None = None
    restore_point: dict[str, Any] | None = None


class StepReply(Reply, kw_only=True):
    done: bool = False
    head: dict[str, Any] = {}
    page: bytes = b""


class Note(Struct):
    set: dict[str, bytes] = {}
    delete: list[str] = []
    read: bool = False


class NoteReply(Reply, kw_only=True):
    notes: list[bytes] = []  # name, note, name, note, ...
