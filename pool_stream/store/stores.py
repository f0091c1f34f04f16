"""The primary store and the standby of a deployment."""

from types import TracebackType
from typing import Self

from pool_stream.config.model import Config
from pool_stream.domain.rules import PoolRules
from pool_stream.store.link import PRIMARY, STANDBY, Link
from pool_stream.store.shards import StoredPool


class Stores:
    def __init__(self, config: Config) -> None:
        self._name = config.name
        self._fractions = {Link(config.redis_url, PRIMARY, config.name): 1.0}
        if config.standby:
            self._fractions[Link(config.standby.url, STANDBY, config.name)] = config.standby.capacity_fraction
        self.links = list(self._fractions)  # the primary first

    def copies(self, rules: PoolRules) -> list[StoredPool]:
        """The pool in each store, the primary first."""
        return [StoredPool(link, self._name, rules, fraction) for link, fraction in self._fractions.items()]

    def primary(self, rules: PoolRules) -> StoredPool:
        return self.copies(rules)[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        for link in self.links:
            link.close()
