"""The rules and the topics at one moment. A change makes a new Setup, so any thread may keep and read one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pool_stream.config.model import Config
from pool_stream.domain.partition import RECALLS
from pool_stream.kafka.partitions import Layout
from pool_stream.store.shards import Key, StoredPool
from pool_stream.store.stores import Stores

_POOLS_FOR_A_SECOND = 200
_MAX_CHORE_PERIOD_S = 5.0


@dataclass(frozen=True, slots=True)
class Setup:
    config: Config
    layout: Layout
    pools: Mapping[str, Sequence[StoredPool]]  # each pool's copies, the primary first
    known_since: Mapping[str, int]  # when this worker first had each pool in its rules
    # False for a moment after a reload, while new queue topics are looked for.
    layout_covers_rules: bool = True

    @classmethod
    def first(cls, config: Config, layout: Layout, stores: Stores, now: int) -> "Setup":
        pools = {pool_id: stores.copies(rules) for pool_id, rules in config.pools.items()}
        return cls(config, layout, pools, dict.fromkeys(pools, now))

    def with_rules(self, config: Config, stores: Stores, now: int) -> "Setup":
        reloaded = Setup.first(config, self.layout, stores, now)
        known_since = {pool_id: self.known_since.get(pool_id, now) for pool_id in config.pools}
        return replace(reloaded, known_since=known_since, layout_covers_rules=False)

    def copies(self) -> Iterator[StoredPool]:
        for copies in self.pools.values():
            yield from copies

    def copy(self, key: Key) -> StoredPool | None:
        """None if its pool has been removed."""
        _, pool_id = key
        return next((copy for copy in self.pools.get(pool_id, ()) if copy.key == key), None)

    def reads_back_to(self, pool_id: str) -> int:
        """Where a pool with no history starts.

        It does not slide while Redis is away, which would skip recalls.
        """
        rules = self.config.pools[pool_id]
        if rules.ignore_before is not None:
            return rules.ignore_before
        return self.known_since[pool_id] - rules.max_age_ms

    def needs_time_order(self, pool_id: str) -> bool:
        """Whether an item's records may lie in several partitions. An update must not overtake its item's recall."""
        entries = [source for source in self.config.topics.recalls if source.feeds(pool_id)]
        return len(self.layout.of_role(RECALLS)) > 1 and (len(entries) > 1 or self.config.pools[pool_id].remember > 0)

    @property
    def chore_period_s(self) -> float:
        """How often to do what costs a call for every pool."""
        return min(_MAX_CHORE_PERIOD_S, max(1.0, len(self.pools) / _POOLS_FOR_A_SECOND))
