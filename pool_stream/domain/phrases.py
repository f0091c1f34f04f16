"""Pieces of the sentences that tell an operator what is going on."""

from collections.abc import Iterable, Iterator

from pool_stream.domain.status import PoolStatus
from pool_stream.domain.times import format_duration
from pool_stream.domain.wording import printable


def listed(names: Iterable[str], most: int = 5) -> str:
    names = list(names)
    return ", ".join(map(printable, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


def format_age(ms: float) -> str:
    """Rounded down to seconds, or from ten minutes on to minutes."""
    unit_ms = 1000 if ms < 600_000 else 60_000
    return format_duration(max(0, ms) // unit_ms * unit_ms)


def format_estimate(seconds: float) -> str:
    return "under 1s" if seconds < 1 else f"about {format_age(1000 * round(seconds))}"


def recoveries(pool_id: str, pool: PoolStatus) -> Iterator[str]:
    """The progress of what is being read into each store."""
    for role, store in pool.stores.items():
        if load := store.load:
            yield loading(pool_id, role, load.pages_loaded, load.pages)
        backfill = store.backfill
        if store.in_order:
            yield restoring_in_order(pool_id, role, store.behind - (backfill.offsets_left if backfill else 0))
        if backfill:
            left = backfill_left(backfill.offsets_left, backfill.offsets_to_search)
            yield f"Pool {pool_id} is reading old recalls into the {role}, beside new ones. It has {left}."


def loading(pool_id: str, role: str, pages_loaded: int, pages: int) -> str:
    progress = f"{pages_loaded:,} of {counted(pages, 'page')}"
    return f"Pool {pool_id} is being loaded into the {role} from its checkpoint: {progress}."


def restoring_in_order(pool_id: str, role: str, offsets_left: int) -> str:
    return (
        f"Pool {pool_id} is being read into the {role} in time order, with {counted(offsets_left, 'offset')} left. "
        "Its owner does that alone, and new recalls wait in Kafka until it is done."
    )


def no_checkpoint_topic(topic: str) -> str:
    return (
        f"Topic {topic} does not exist, or this Kafka user may not see it. So no checkpoints are taken, and a restore "
        "of Redis reads the input topics back to the oldest item. Create it, with the permissions in docs/security.md."
    )


def backfill_left(offsets: int, unchecked: int) -> str:
    if unchecked:
        return f"{counted(unchecked, 'offset')} to search for withdrawals, and then {offsets:,} to read"
    return f"{counted(offsets, 'offset')} to read" if offsets else "the updates since its start to read"
