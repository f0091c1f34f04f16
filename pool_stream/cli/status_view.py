"""A deployment's status as tables."""

from collections.abc import Iterator, Mapping, Sequence

from rich.text import Text

from pool_stream.cli.display import Cell, ago, score, table, text
from pool_stream.domain.phrases import format_estimate, recoveries
from pool_stream.domain.pool import ranking
from pool_stream.domain.pool.state import DROP_REASONS
from pool_stream.domain.status import (
    ORDER_NAMES,
    CopyStatus,
    DeadLetterStatus,
    KafkaStatus,
    PoolStatus,
    RestoreStatus,
    Status,
    TopItem,
)

_COUNTS = ("recalled", "admitted", "updated", "dispatched", *DROP_REASONS)
_USUAL_ORDER = ORDER_NAMES[ranking.REGULAR.name]
_MEMORIES = {
    "evicted": "evicted items",
    "unmatched": "unknown ids",
    "groups": "fairness groups",
    "kept": "dispatched items",
}
_AFTER_DISPATCH = ("retried", "reviewed_again", "cancelled")
_STATE_STYLES = {"running": "green", "paused": "yellow", "restoring": "yellow", "starting": "yellow"}


def everything(status: Status) -> Iterator[Text]:
    yield from (pools(status), counts(status), outcomes(status))
    if urgent := {pool_id: pool for pool_id, pool in status.pools.items() if _has_must_review(pool)}:
        yield must_review(urgent, status.at)
    yield from evidence(status)
    yield queues(status)
    yield checkpoints(status)
    if len(status.stores) > 1:
        yield stores(status)
    if status.workers:
        yield workers(status)
    if status.kafka.lag:
        yield topics(status.kafka)
    if status.skipped:
        rows = ((topic, f"{count:,}") for topic, count in status.skipped.items())
        yield table(("topic", ">events skipped by these workers"), rows)
    yield from dead_letters(status.dead_letters, status.at)
    yield from restores(status)
    if status.warnings:
        yield Text("\n").join(text(f"warning: {warning}", "yellow") for warning in status.warnings)
    if status.problems:
        yield Text("\n").join(text(f"! {problem}", "red") for problem in status.problems)


def pools(status: Status) -> Text:
    has_lag = status.kafka.lag is not None

    def lag(pool: PoolStatus) -> str:
        return "-" if pool.lag is None else f"{sum(pool.lag.values()):,}"

    return table(
        ("pool", "state", ">size", ">capacity", ">must-review", ">cut-off", *[">lag"] * has_lag, "limited by"),
        (
            (
                pool_id,
                text(pool.state, _STATE_STYLES.get(pool.state, "red")),
                _if_known(pool, pool.size),
                f"{pool.capacity:,}",
                _if_known(pool, pool.must_review),
                _cutoff(pool),
                *[lag(pool)] * has_lag,
                pool.limited_by,
            )
            for pool_id, pool in status.pools.items()
        ),
    )


def _cutoff(pool: PoolStatus) -> str:
    if pool.cutoff_order in (None, _USUAL_ORDER):
        return score(pool.cutoff_score)
    return f"{pool.cutoff_order} {score(pool.cutoff_score)}"


def _if_known(pool: PoolStatus, figure: int) -> str:
    """A pool that no store has is not an empty one."""
    return f"{figure:,}" if pool.active_store else "-"


def counts(status: Status) -> Text:
    return table(
        ("pool", *(f">{name}" for name in _COUNTS)),
        (
            (pool_id, *(_if_known(pool, pool.counts[name]) for name in _COUNTS))
            for pool_id, pool in status.pools.items()
        ),
        gap=1,  # to fit 80 columns
    )


def outcomes(status: Status) -> Text:
    def row(pool_id: str, pool: PoolStatus) -> list[str]:
        counts = pool.counts
        unmatched = max(0, counts["outcomes_unmatched"] - counts["outcomes_early"])
        figures = (counts["reviewed"], counts["closed"], counts["timed_out"], unmatched)
        return [pool_id, *(_if_known(pool, figure) for figure in figures)]

    return table(
        ("pool", ">reviewed", ">closed", ">timed out", ">unmatched outcomes"),
        (row(pool_id, pool) for pool_id, pool in status.pools.items()),
    )


def _has_must_review(pool: PoolStatus) -> bool:
    return bool(pool.oldest_must_review_at or pool.counts["must_review_timed_out"])


def must_review(pools: Mapping[str, PoolStatus], now: str) -> Text:
    def row(pool_id: str, pool: PoolStatus) -> tuple[Cell, ...]:
        oldest_at = pool.oldest_must_review_at
        timed_out = pool.counts["must_review_timed_out"]
        oldest = f"recalled {ago(oldest_at, now)}" if oldest_at else "-"
        return pool_id, oldest, text(f"{timed_out:,}", "red" if timed_out else "")

    return table(
        ("pool", "oldest must-review with no outcome", ">must-review timed out"),
        (row(pool_id, pool) for pool_id, pool in pools.items()),
    )


def evidence(status: Status) -> Iterator[Text]:
    """Each table lists only the pools that have something to show in it."""
    tables = {
        ("pool", ">violating", ">cleared", ">precision"): _verdict_rows,
        ("pool", *(f">{name.replace('_', ' ')}" for name in _AFTER_DISPATCH)): _after_dispatch_rows,
        ("pool", ">updates applied", ">unmatched updates"): _update_rows,
        ("pool", "remembers", ">now", ">at most", ">forgotten", ">came back"): _memory_rows,
        ("pool", ">crowded now", ">crowded so far"): _crowded_rows,
        ("pool", ">crowded", "in a flood from"): _flood_rows,
    }
    known = {pool_id: pool for pool_id, pool in status.pools.items() if pool.active_store}
    for headings, rows_of in tables.items():
        if rows := [(pool_id, *row) for pool_id, pool in known.items() for row in rows_of(pool)]:
            yield table(headings, rows)


def _verdict_rows(pool: PoolStatus) -> Iterator[Sequence[str]]:
    if pool.precision is not None:
        yield f"{pool.counts['violating']:,}", f"{pool.counts['cleared']:,}", f"{pool.precision:.1%}"


def _after_dispatch_rows(pool: PoolStatus) -> Iterator[Sequence[str]]:
    figures = [pool.counts[name] for name in _AFTER_DISPATCH]
    if any(figures) or pool.memories["kept"].capacity:
        yield [f"{figure:,}" for figure in figures]


def _update_rows(pool: PoolStatus) -> Iterator[Sequence[str]]:
    figures = pool.counts["updates_applied"], pool.counts["updates_unmatched"]
    if any(figures):
        yield [f"{figure:,}" for figure in figures]


def _memory_rows(pool: PoolStatus) -> Iterator[Sequence[str]]:
    for name, memory in pool.memories.items():
        is_of_items = name == "evicted"
        # Every pool keeps unknown ids, which is of no interest until it forgets some.
        if memory.forgotten or (name in ("evicted", "kept") and memory.capacity):
            figures = (f"{figure:,}" for figure in (memory.size, memory.capacity, memory.forgotten))
            yield _MEMORIES[name], *figures, f"{pool.counts['returned']:,}" if is_of_items else "-"


def _crowded_rows(pool: PoolStatus) -> Iterator[Sequence[str]]:
    if pool.fairness_by or pool.crowded:
        yield f"{pool.crowded:,}", f"{pool.counts['crowded']:,}"


def _flood_rows(pool: PoolStatus) -> Iterator[Sequence[str]]:
    for value, items in pool.crowded_by.items():
        yield f"{items:,}", f"{pool.fairness_by} '{value}'"


def checkpoints(status: Status) -> Text:
    def row(restore: RestoreStatus | None) -> Sequence[Cell]:
        if restore is None:
            return ["-"] * 4
        taken = ago(restore.checkpoint_at, status.at) if restore.checkpoint_at else text("none", "yellow")
        time = format_estimate(restore.seconds) + ("" if restore.checkpoint_at else ", from history")
        return taken, f"{restore.entries:,}", f"{restore.offsets:,}", time

    return table(
        ("pool", "checkpoint", ">entries to load", ">offsets to read", "a restore takes"),
        ((pool_id, *row(pool.restore)) for pool_id, pool in status.pools.items()),
    )


def restores(status: Status) -> Iterator[Text]:
    lines = [text(line, "yellow") for pool_id, pool in status.pools.items() for line in recoveries(pool_id, pool)]
    if lines:
        yield Text("\n").join(lines)


def topics(kafka: KafkaStatus) -> Text:
    lag = kafka.lag or {}
    held_back = kafka.held_back or {}
    return table(
        ("topic", ">consumer lag", ">behind open transactions"),
        ((topic, f"{unread:,}", f"{sum(held_back[topic].values()):,}") for topic, unread in lag.items()),
    )


def dead_letters(letters: DeadLetterStatus, now: str) -> Iterator[Text]:
    since = letters.since[:10]
    if letters.count is None:
        yield text("The dead letters can't be counted just now.", "red")
    elif not letters.count:
        yield text(f"No dead letters counted since {since}.")
    else:
        rows = [
            (code, f"{some.count:,}", ago(some.latest_at, now), some.latest_position)
            for code, some in letters.codes.items()
        ]
        latest = next(iter(letters.codes.values()))
        lines = (
            table(("dead letters", f">since {since}", "latest", "its source"), rows),
            text(f"The latest: {latest.latest_error.rstrip('.')}."),
            text(f"Read them in topic {letters.topic}."),
        )
        yield Text("\n").join(lines)


def queues(status: Status) -> Text:
    return table(
        ("pool", "queue", ">backlog", ">reviews/s", "limited by", "last outcome"),
        (
            (
                pool_id,
                queue_id,
                _if_known(pool, queue.backlog),
                f"{queue.throughput:,.2f}",
                text("stalled", "red") if queue.stalled and not queue.paused else queue.limited_by or "-",
                ago(queue.last_outcome_at, status.at),
            )
            for pool_id, pool in status.pools.items()
            for queue_id, queue in pool.queues.items()
        ),
    )


def stores(status: Status) -> Text:
    return table(
        ("pool", "store", "health", ">size", ">capacity", ">offsets behind"),
        (
            (
                pool_id,
                role + " (active)" * (role == pool.active_store),
                _health(store),
                *(f"{figure:,}" if store.healthy else "-" for figure in (store.size, store.capacity, store.behind)),
            )
            for pool_id, pool in status.pools.items()
            for role, store in pool.stores.items()
        ),
    )


def _health(store: CopyStatus) -> Cell:
    if not store.healthy:
        return text("down", "red")
    if store.trouble:
        return text("in trouble", "red")
    if store.load:
        return text("loading", "yellow")
    return "ok" if store.set_up else text("empty", "red")


def workers(status: Status) -> Text:
    def owned(worker_id: str) -> str:
        names = [pool_id for pool_id, pool in status.pools.items() if pool.owner == worker_id]
        return f"{len(names):,} pools" if len(names) > 3 else ", ".join(names) or "-"

    return table(
        ("worker", "seen", "version", "rules_version", "owns"),
        (
            (
                worker_id,
                "now" if worker.live else text(ago(worker.seen_at, status.at), "red"),
                worker.version,
                worker.rules_version,
                owned(worker_id),
            )
            for worker_id, worker in status.workers.items()
        ),
    )


def top(items: Sequence[TopItem], now: str) -> Text:
    return table(
        (">rank", "item", ">score", "first recalled", ""),
        (
            (
                f"{rank:,}",
                item.item_id,
                score(item.score),
                ago(item.first_recalled_at, now),
                "" if item.order == _USUAL_ORDER else item.order.replace("_", "-"),
            )
            for rank, item in enumerate(items, 1)
        ),
    )
