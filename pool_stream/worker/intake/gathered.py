"""Decoded records that wait to be offered, and how near they are to what one call to Redis may handle."""

from collections import defaultdict
from collections.abc import Mapping
from operator import truediv
from typing import Any

from pool_stream.domain.partition import Partition
from pool_stream.store.applying import RECORDS_AN_ID

ByPool = defaultdict[str, list[Any]]


class Gathered:
    def __init__(self) -> None:
        self._by_partition: dict[Partition, ByPool] = defaultdict(lambda: defaultdict(list))

    def __len__(self) -> int:
        return sum(sum(map(len, by_pool.values())) for by_pool in self._by_partition.values())

    def of(self, partition: Partition) -> ByPool:
        """For the caller to add to."""
        return self._by_partition[partition]

    def load(self, most_ids: Mapping[str, int]) -> float:
        """Of the fullest pool, as a share of its `most_ids`. Each partition's fullest is taken to be the same one."""
        load = 0.0
        for by_pool in filter(None, self._by_partition.values()):
            shares = map(truediv, map(len, by_pool.values()), map(most_ids.__getitem__, by_pool))
            share, pool_id = max(zip(shares, by_pool, strict=True))
            item_ids = {record.item_id for record in by_pool[pool_id]}
            load += max(len(item_ids) / most_ids[pool_id], share / RECORDS_AN_ID)
        return load

    def take(self) -> dict[str, dict[Partition, list[Any]]]:
        """All of them, by pool."""
        taken: dict[str, dict[Partition, list[Any]]] = defaultdict(dict)
        for partition, by_pool in self._by_partition.items():
            for pool_id, records in by_pool.items():
                taken[pool_id][partition] = records
        self._by_partition.clear()
        return taken
