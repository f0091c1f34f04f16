"""The gauges of owned pools. Only the owner gives them, so that sums over workers are right."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from pool_stream.clock import Moment
from pool_stream.domain.pool import ranking
from pool_stream.domain.status import ORDER_NAMES
from pool_stream.store import bounds, queries
from pool_stream.store.jobs import run_all
from pool_stream.store.link import StoreTrouble
from pool_stream.store.shards import StoredPool
from pool_stream.store.survey import Survey
from pool_stream.worker.dispatch.notes import limited_by
from pool_stream.worker.dispatch.owned import Owned, State
from pool_stream.worker.setup import Setup
from pool_stream.worker.telemetry import catalog
from pool_stream.worker.telemetry.catalog import Sample
from pool_stream.worker.telemetry.reporter import Reporter

_POOLS_AT_ONCE = 16  # bounds the items in memory


@dataclass(frozen=True, slots=True)
class PoolGauges:
    """Read by the loop between rounds, and never changed, so that other threads may use them."""

    taken_at: float = float("-inf")
    samples: list[Sample] = field(default_factory=list)
    sources: list[StoredPool] = field(default_factory=list)  # the active copies that answered the last survey
    all_unavailable: bool = False


def read_gauges(setup: Setup, pools: Mapping[str, Owned], now: Moment) -> PoolGauges:
    active = {owned: _active_copy(setup, owned) for owned in pools.values()}
    return PoolGauges(
        taken_at=now.steady_s,
        samples=[sample for owned, copy in active.items() for sample in _samples(owned, copy, now.ms)],
        sources=[copy for owned, copy in active.items() if owned.survey],
        all_unavailable=bool(pools) and all(owned.state is State.UNAVAILABLE for owned in active),
    )


def head_ages(sources: list[StoredPool], reporter: Reporter, now: int) -> list[Sample]:
    """Asks Redis, so it is not for the loop."""
    samples: list[Sample] = []
    for at in range(0, len(sources), _POOLS_AT_ONCE):
        peeks = {
            (copy, ORDER_NAMES[order.name]): queries.peek(copy, order, catalog.HEAD_ITEMS, now)
            for copy in sources[at : at + _POOLS_AT_ONCE]
            for order in ranking.ORDERS
        }
        for (copy, kind), peeked in run_all(peeks).items():
            if isinstance(peeked, StoreTrouble):
                reporter.store_failed(copy, peeked)
            elif peeked:
                oldest = min((item.first_recalled_at for item in peeked.items), default=now)
                samples.append((catalog.HEAD_AGE, (copy.rules.pool_id, kind), max(0, now - oldest) / 1000))
    return samples


def _active_copy(setup: Setup, owned: Owned) -> StoredPool:
    return next(copy for copy in setup.pools[owned.pool_id] if copy.link.role == owned.active)


def _samples(owned: Owned, copy: StoredPool, now: int) -> Iterator[Sample]:
    pool = owned.pool_id
    survey = owned.survey
    pacing = owned.planner.report()
    yield catalog.STATE, (pool, owned.shown_state.value), 1
    yield catalog.LIMITED_BY, (pool, limited_by(owned, pacing.limited_by)), 1
    yield catalog.ACTIVE_STORE, (pool, owned.active), 1
    yield catalog.CAPACITY, (pool,), sum(shard.capacity for shard in copy.shards)
    yield catalog.MUST_REVIEW_CAPACITY, (pool,), copy.rules.must_review_capacity
    for role, seen in owned.surveys.items():
        if seen.in_order:
            yield catalog.IN_ORDER, (pool, role), 1
        yield catalog.BACKFILL, (pool, role), seen.backfill_left
        yield catalog.BEHIND, (pool, role), sum((seen.behind | {owned.journal.name: owned.journal_lag(role)}).values())
    if survey:
        yield from _contents(copy, survey, now)
        yield catalog.PROBLEMS, (pool,), len({name for seen in owned.surveys.values() for name in seen.problems})
        oldest_at = now if survey.oldest_must_review_at is None else survey.oldest_must_review_at
        yield catalog.MUST_REVIEW_AGE, (pool,), max(0, now - oldest_at) / 1000
    for queue_id, pace in pacing.queues.items():
        queue = pool, queue_id
        yield catalog.TARGET_BACKLOG, queue, pace.target_backlog
        yield catalog.MAX_BACKLOG, queue, copy.rules.queues[queue_id].max_backlog
        yield catalog.THROUGHPUT, queue, pace.throughput
        yield catalog.QUEUE_LIMITED_BY, (*queue, pace.limited_by), 1
        if survey:
            yield catalog.BACKLOG, queue, survey.backlogs.get(queue_id, 0)
        if pace.last_outcome_at:
            yield catalog.SILENCE, queue, max(0, now - pace.last_outcome_at) / 1000


def _contents(copy: StoredPool, survey: Survey, now: int) -> Iterator[Sample]:
    pool = copy.rules.pool_id
    for order in ranking.ORDERS:
        yield catalog.ITEMS, (pool, ORDER_NAMES[order.name]), survey.sizes[order.name]
    if survey.cutoff and survey.cutoff_score is not None:
        yield catalog.CUTOFF, (pool,), survey.cutoff_score
        yield catalog.CUTOFF_KIND, (pool, ORDER_NAMES[survey.cutoff.order]), 1
    for memory, capacity in bounds.memory_capacities(copy).items():
        yield catalog.MEMORY_ENTRIES, (pool, memory), survey.memories[memory]
        yield catalog.MEMORY_CAPACITY, (pool, memory), capacity
    for sender, items in bounds.floods(copy, survey, now, catalog.MAX_FLOODS).items():
        if items >= catalog.MIN_FLOOD_ITEMS:
            yield catalog.FLOOD, (pool, sender), items
