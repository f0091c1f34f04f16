"""Finds and removes the Redis keys of pools that are no longer configured, and of earlier shard counts."""

from collections import defaultdict
from dataclasses import dataclass

from pool_stream.admin.workers import workers_with_other_rules
from pool_stream.config.model import Config
from pool_stream.domain.errors import PoolStreamError
from pool_stream.domain.phrases import listed
from pool_stream.store import inspection
from pool_stream.store.jobs import run
from pool_stream.store.notes import Notes
from pool_stream.store.stores import Stores


@dataclass(frozen=True, slots=True)
class Leftover:
    store: str
    pool_id: str
    shards: int
    keys: int
    reason: str


def prune(config: Config, stores: Stores, *, remove: bool) -> list[Leftover]:
    in_use = {(pool_id, rules.shards) for pool_id, rules in config.pools.items()}
    shards = [shard for link in stores.links for shard in inspection.unused_shards(link, config.name, in_use)]
    if remove and shards:
        _refuse_under_other_rules(config, stores)
        for shard in shards:
            inspection.remove(shard)
    keys: dict[tuple[str, str, int], int] = defaultdict(int)
    for shard in shards:
        keys[shard.node.link.role, shard.pool_id, shard.shards] += len(shard.keys)
    return [
        Leftover(role, pool_id, count, total, "another shard count" if pool_id in config.pools else "not configured")
        for (role, pool_id, count), total in sorted(keys.items())
    ]


def _refuse_under_other_rules(config: Config, stores: Stores) -> None:
    for link in stores.links:
        run(Notes.of_workers(link, config.name).read())  # a board that can't be read must not pass for an empty one
    if others := workers_with_other_rules(config, stores):
        raise PoolStreamError(
            f"Nothing was removed. These workers run other rules than this file's ({config.version}), and may use "
            f"those keys: {listed(others)}. Give them this file, or stop them, and try again."
        )
