"""A deployment's status. As JSON, it is what `status --json` and /api/status give, so the field names are public.

Times are RFC 3339 text. None stands for what is not known just now.
"""

from msgspec import Struct

from pool_stream.domain.pool import ranking

# What users call each order, in JSON and in metrics. Only one has a shorter name in Redis.
ORDER_NAMES = {order.name: order.name for order in ranking.ORDERS} | {ranking.MUST_REVIEW.name: "must_review"}


class QueueStatus(Struct, frozen=True, kw_only=True):
    topic: str
    backlog: int
    max_backlog: int
    target_backlog: int | None
    throughput: float  # reviews a second
    stalled: bool
    paused: bool
    limited_by: str | None
    last_outcome_at: str | None


class LoadStatus(Struct, frozen=True, kw_only=True):
    """A checkpoint on its way into a store."""

    pages_loaded: int
    pages: int


class BackfillStatus(Struct, frozen=True, kw_only=True):
    """Old recalls that are read beside live intake."""

    offsets_left: int
    offsets_to_search: int  # for withdrawals, before any of those is read


class RestoreStatus(Struct, frozen=True, kw_only=True):
    """What it would take to make the primary whole, if it were lost now."""

    checkpoint_at: str | None  # None if it would start from history
    entries: int  # to load
    offsets: int  # to read, besides the pool's lag
    seconds: float  # an estimate


class CopyStatus(Struct, frozen=True, kw_only=True):
    """One store's copy of a pool."""

    healthy: bool
    trouble: str | None
    set_up: bool
    size: int
    capacity: int
    behind: int  # offsets short of a restore's goal, or of what the other store has applied; and those of a backfill
    in_order: bool  # the pool's owner alone is restoring it, in the order of the records' times
    load: LoadStatus | None
    backfill: BackfillStatus | None


class TopItem(Struct, frozen=True, kw_only=True):
    item_id: str
    score: float
    must_review: bool
    first_recalled_at: str
    order: str


class MemoryStatus(Struct, frozen=True, kw_only=True):
    """Something that a pool keeps only for the latest so many ids."""

    size: int
    capacity: int
    forgotten: int


class PoolStatus(Struct, frozen=True, kw_only=True, omit_defaults=True):
    state: str
    owner: str | None
    rules_version: str
    owner_rules_version: str | None
    size: int
    capacity: int
    must_review: int
    must_review_capacity: int
    crowded: int
    fairness_by: str | None
    crowded_by: dict[str, int]  # the items that the largest floods have had crowded, by value; the most first
    oldest_must_review_at: str | None
    must_review_overdue: int  # dispatches that have timed out since the last `acknowledge`
    lag: dict[str, int] | None  # by topic
    marks: int
    memories: dict[str, MemoryStatus]
    cutoff_score: float | None
    cutoff_order: str | None
    limited_by: str
    counts: dict[str, int]
    precision: float | None  # the share of `violating` among those counts and `cleared`
    active_store: str | None  # the one that these figures are from
    stores: dict[str, CopyStatus]
    restore: RestoreStatus | None
    problems: dict[str, str]
    queues: dict[str, QueueStatus]
    top: list[TopItem] | None = None  # in the JSON only when it was asked for


class WorkerStatus(Struct, frozen=True, kw_only=True):
    live: bool
    seen_at: str
    started_at: str
    version: str
    rules_version: str
    pools: int
    troubles: dict[str, str]  # by subject
    warnings: dict[str, str] = {}  # likewise
    skipped: dict[str, int] = {}  # events since its start, by topic


class StoreStatus(Struct, frozen=True, kw_only=True):
    healthy: bool
    trouble: str | None


class KafkaStatus(Struct, frozen=True, kw_only=True):
    lag: dict[str, int] | None  # by topic
    held_back: dict[str, dict[str, int]] | None  # offsets behind open transactions, by topic and partition
    trouble: str | None


class CodeStatus(Struct, frozen=True, kw_only=True):
    """The dead letters with one error code."""

    count: int
    latest_at: str
    latest_position: str
    latest_error: str


class DeadLetterStatus(Struct, frozen=True, kw_only=True):
    topic: str
    since: str
    count: int | None
    codes: dict[str, CodeStatus]  # the latest first


class Status(Struct, frozen=True, kw_only=True):
    name: str
    at: str
    rules_version: str
    stores: dict[str, StoreStatus]
    kafka: KafkaStatus
    dead_letters: DeadLetterStatus
    workers: dict[str, WorkerStatus]
    pools: dict[str, PoolStatus]
    problems: list[str]
    warnings: list[str] = []  # of what may be wrong, and holds nothing up
    skipped: dict[str, int] = {}  # events by topic, of the live workers together
