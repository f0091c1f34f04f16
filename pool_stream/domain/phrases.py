"""Pieces of the sentences that tell an operator what is going on."""

from collections.abc import Iterable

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
