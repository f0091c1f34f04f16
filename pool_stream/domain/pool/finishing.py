"""The last steps of every decision, once it is known what the batch does to each item."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pool_stream.domain.pool import eviction
from pool_stream.domain.pool.crowding import Crowding
from pool_stream.domain.pool.state import Changes, Known
from pool_stream.domain.rules import PoolRules


class Needs(NamedTuple):
    """What `Known` must have before the next step."""

    group_ids: Sequence[str] = ()
    item_ids: Sequence[str] = ()


def finish(rules: PoolRules, known: Known, changes: Changes, now: int) -> Iterator[Needs]:
    """Completes `changes`. It pauses wherever the caller may have to read more into `known`."""
    if rules.fairness and (changes.items or changes.seats_sent):
        crowding = Crowding(rules, rules.fairness, known, changes)
        group_ids = crowding.assign_groups()
        yield Needs(group_ids=group_ids)
        losers = crowding.assign_seats()
        yield Needs(item_ids=losers)
        crowding.crowd_losers()
    eviction.turn_away_hopeless(rules, known, changes, now)
    if changes.returning:
        changes.counts["returned"] += sum(changes.items.get(item_id) is not None for item_id in changes.returning)
