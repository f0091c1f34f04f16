"""How much memory the pools take when they are full, against what each Redis server has."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from pool_stream.admin.check.findings import Finding
from pool_stream.clock import wall_clock
from pool_stream.domain.pool import ranking, tallies
from pool_stream.domain.pool.state import Item
from pool_stream.domain.rules import TALLIED, PoolRules
from pool_stream.store import bounds, codec, queries
from pool_stream.store.jobs import Job, run_all
from pool_stream.store.link import Node, StoreTrouble
from pool_stream.store.notes import Notes
from pool_stream.store.shards import StoredPool
from pool_stream.store.survey import Survey
from pool_stream.store.topology import show

ITEM_BYTES = 170  # besides its entry, and its id, which is stored twice
MUST_REVIEW_BYTES = 100  # more, for the index of those that have no outcome
MARK_BYTES = 300  # at most, besides its id
AS_SENT_BYTES = 90  # more, in a pool that follows its dispatches
GROUP_BYTES = 190
SEAT_BYTES = 25  # in a group, besides its item's id
_ROUNDING = 1.2  # the allocator has size classes
_USUAL_ID_BYTES = 20
_SAMPLE = 200
_HEADROOM = 1.25  # for fragmentation, the outbox and clients' buffers


class Part(NamedTuple):
    """One kind of thing that a pool keeps."""

    name: str
    setting: str  # that bounds it, if one can be lowered
    bytes_each: float
    now: float  # how many
    most: float


@dataclass(slots=True)
class Need:
    now: float = 0
    full: dict[str, float] = field(default_factory=dict)  # bytes at its bound, by the name of each part
    settings: dict[str, None] = field(default_factory=dict)  # an ordered set
    tallies: float = 0  # the most that they could add
    is_sampled: bool = True
    has_rate: bool = True


def check(copies: list[StoredPool]) -> Iterator[Finding]:
    by_node: dict[Node, Need] = defaultdict(Need)
    for copy, need in run_all({copy: estimate(copy) for copy in copies}).items():
        try:
            if isinstance(need, StoreTrouble):
                raise need
            for shard in copy.shards:
                _add(by_node[copy.link.node(shard.slot)], need, 1 / len(copy.shards))
        except StoreTrouble as trouble:
            yield Finding("error", f"redis {copy.link.role}", str(trouble))
            return
    yield from (_judge(node, need) for node, need in by_node.items())


def estimate(copy: StoredPool) -> Job[Need]:
    rules = copy.rules
    now = wall_clock()
    survey = yield from queries.survey(copy, now, [])
    report = (yield from Notes.of_pool(copy).read()).report
    sample = yield from queries.top(copy, _SAMPLE, now)
    rate = sum(queue.throughput for queue in report.queues.values()) if report else 0
    rate = rate or (rules.pacing.policy == "fixed" and rules.pacing.rate) or 0
    parts = [part for part in _parts(copy, survey, sample or [_typical_item(rules)], rate) if part.most]
    return Need(
        now=sum(part.now * part.bytes_each for part in parts),
        full={part.name: part.most * part.bytes_each for part in parts},
        settings={part.setting: None for part in parts if part.setting},
        tallies=_most_tallies(copy) * tallies.MAX_BYTES * _ROUNDING,
        is_sampled=bool(sample),
        has_rate=bool(rate),
    )


def _parts(copy: StoredPool, survey: Survey, sample: Sequence[Item], rate: float) -> Iterator[Part]:
    rules = copy.rules
    id_bytes = fmean(len(item.item_id.encode()) for item in sample)
    entry_bytes = fmean(len(codec.encode_item(item, codec.place_of(item))) for item in sample)
    item_bytes = ITEM_BYTES + _ROUNDING * (2 * id_bytes + entry_bytes)
    mark_bytes = MARK_BYTES + id_bytes + AS_SENT_BYTES * rules.follows_dispatches
    capacity = sum(shard.capacity for shard in copy.shards)
    held = survey.memories
    most = bounds.memory_capacities(copy)

    yield Part("items", "capacity" if copy.is_primary else "capacity_fraction", item_bytes, survey.regular, capacity)
    urgent = max(survey.must_review, rules.must_review_capacity if rules.must_review else 0)
    yield Part("must-review items", "must_review_capacity", item_bytes + MUST_REVIEW_BYTES, survey.must_review, urgent)
    yield Part("remembered items", "remember", item_bytes, held["evicted"], most["evicted"])
    marks = max(survey.marks, rate * (rules.dedup_ttl_ms + rules.max_age_ms) / 1000)
    yield Part("dedup marks", "dedup_ttl, max_age", mark_bytes, survey.marks, marks)
    if rules.reopens:
        with_reviewers = sum(queue.max_backlog for queue in rules.queues.values())
        cleared = rate * rules.dedup_ttl_ms / 1000 if rules.review_again else 0
        dispatched = max(held["kept"], min(with_reviewers + cleared, most["kept"]))
        yield Part("dispatched items", "dedup_ttl" if rules.review_again else "", item_bytes, held["kept"], dispatched)
    yield Part("unknown ids", "", mark_bytes, held["unmatched"], most["unmatched"])
    if fairness := rules.fairness:
        # Each group has a seat. More are taken by items that the pool knows, and by the window's dispatches.
        more_seats = capacity + most["evicted"] + rate * fairness.window_ms / 1000
        seats = min(1 + more_seats / most["groups"], 2 * fairness.limit)
        yield Part("fairness groups", "", GROUP_BYTES + seats * (SEAT_BYTES + id_bytes), held["groups"], most["groups"])


def _typical_item(rules: PoolRules) -> Item:
    """For an empty pool: it has each declared label, and no payload."""
    return Item("0" * _USUAL_ID_BYTES, 0, False, 0, 0, 0, rules.labels, b"", order=ranking.REGULAR.name)


def _most_tallies(copy: StoredPool) -> int:
    each = sum(how in TALLIED for how in copy.rules.accumulate.values())
    return each * (sum(shard.capacity for shard in copy.shards) + bounds.memory_capacities(copy)["evicted"])


def _add(total: Need, need: Need, share: float) -> None:
    total.now += need.now * share
    for name, size in need.full.items():
        total.full[name] = total.full.get(name, 0) + size * share
    total.settings |= need.settings
    total.tallies += need.tallies * share
    total.is_sampled &= need.is_sampled
    total.has_rate &= need.has_rate


def _judge(node: Node, need: Need) -> Finding:
    info = node.info
    subject = f"memory {node.link.role}"
    others = max(0, info.get("used_memory", 0) - need.now)
    total = sum(need.full.values()) * _HEADROOM + others
    limit = info.get("maxmemory") or info.get("total_system_memory")
    parts = ", ".join(f"{name} {_size(size)}" for name, size in need.full.items())
    message = (
        f"{show(node.address)} needs about {_size(total)} with full pools: {parts}, "
        f"a quarter more as headroom, and {_size(others)} in other use."
    )
    message += " While a checkpoint is taken, the entries that change are held twice."
    if not need.is_sampled:
        message += " An empty pool's payloads are not counted."
    if need.tallies:
        message += f" If every `distinct` and `count` label passed {tallies.MAX_LISTED}, add {_size(need.tallies)}."
    if not need.has_rate:
        message += f" Where no pace is known yet, add {MARK_BYTES} bytes for each dispatch in dedup_ttl + max_age."
    if not limit:
        return Finding("warning", subject, f"{message} The server does not say how much it has.")
    has = f"maxmemory is {_size(limit)}" if info.get("maxmemory") else f"No maxmemory; the machine has {_size(limit)}"
    if total <= limit:
        return Finding("ok", subject, f"{message} {has}.")
    return Finding("warning", subject, f"{message} {has}. Give it more, or lower {', '.join(need.settings)}.")


def _size(count: float) -> str:
    return f"{count / 2**30:,.1f} GiB" if count >= 2**30 else f"{count / 2**20:,.1f} MiB"
