"""A pool's bounds, for those who show its figures beside them."""

from pool_stream.store.shards import StoredPool
from pool_stream.store.survey import Survey


def memory_capacities(copy: StoredPool) -> dict[str, int]:
    """For each of `state.MEMORIES`. With shards it is a little more than was configured, since each has a margin."""
    unmatched = sum(shard.rules.unmatched_ids for shard in copy.shards)
    remembered = sum(shard.rules.remember for shard in copy.shards)
    return {
        "evicted": 2 * remembered if copy.rules.fairness else remembered,  # crowded items have their own room
        "unmatched": unmatched,
        "groups": unmatched if copy.rules.fairness else 0,
        "kept": sum(shard.rules.kept_items for shard in copy.shards) if copy.rules.reopens else 0,
    }


def floods(copy: StoredPool, survey: Survey, now: int, most: int | None = None) -> dict[str, int]:
    """The crowded items of each flood that went on within the fairness window, the largest first."""
    fairness = copy.rules.fairness
    return dict(survey.crowding(now - fairness.window_ms).most_common(most)) if fairness else {}
