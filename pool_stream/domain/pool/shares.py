"""A shard's share of its pool's bounds. Ids are spread by hash, so each shard gets about its part of everything."""

from dataclasses import replace
from math import ceil, sqrt

from pool_stream.domain.limits import MIN_UNMATCHED_IDS
from pool_stream.domain.rules import PoolRules


def of_shards(rules: PoolRules, fraction: float = 1.0) -> list[PoolRules]:
    """Each shard's rules. A standby has only a `fraction` of the pool's room."""
    count = rules.shards
    if count == 1 and fraction == 1:
        return [rules]
    capacity = max(count, ceil(rules.capacity * fraction))
    fairness = rules.fairness
    smaller = replace(
        rules,
        capacity=capacity // count,
        remember=_share(ceil(rules.remember * fraction), count, deviations=4),
        unmatched_ids=_share(min(rules.unmatched_ids, max(MIN_UNMATCHED_IDS, capacity)), count, deviations=4),
        kept_items=_share(rules.kept_items, count, deviations=4),
        fairness=fairness and replace(fairness, limit=_share(fairness.limit, count, deviations=2)),
    )
    larger = replace(smaller, capacity=smaller.capacity + 1)
    return [larger if index < capacity % count else smaller for index in range(count)]


def _share(total: int, shards: int, deviations: int) -> int:
    """With a margin, so that a shard which gets more than its part by chance has room for it."""
    even = total / shards
    return min(total, ceil(even + deviations * sqrt(even)))
