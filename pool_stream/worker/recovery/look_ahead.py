"""Searches the recall topics for withdrawals, ahead of a backfill, and keeps them in memory."""

from collections import defaultdict
from collections.abc import Collection, Mapping

import structlog

from pool_stream.domain.partition import RECALLS, Partition
from pool_stream.domain.records.events import Recall
from pool_stream.kafka import history
from pool_stream.kafka.reader import Reader
from pool_stream.kafka.topics import Cluster
from pool_stream.worker.intake.feed import Feed
from pool_stream.worker.setup import Setup
from pool_stream.worker.telemetry.reporter import Reporter

log = structlog.get_logger()

MAX_BYTES = 256 * 1024 * 1024
_RECORD_BYTES = 600  # besides its value
_WAIT_S = 0.02


class LookAhead:
    def __init__(
        self,
        setup: Setup,
        pool_ids: Collection[str],
        starts: Mapping[Partition, int],
        cluster: Cluster,
        reporter: Reporter,
    ) -> None:
        """`starts` are the backfill's. An item's withdrawal may lie in any other partition too."""
        self.withdrawals: dict[str, dict[str, list[Recall]]] = {pool_id: defaultdict(list) for pool_id in pool_ids}
        self._starts = dict(starts)
        others = [partition for partition in setup.layout.of_role(RECALLS) if partition not in starts]
        if others and (firsts := history.records_at(cluster, starts)):
            self._starts |= cluster.at_time(others, min(first.timestamp()[1] for first in firsts.values()))
        self._room = MAX_BYTES
        self._reader = Reader(cluster.config)
        self._feed = Feed(RECALLS, setup, self._reader, reporter)
        self._feed.follow(setup, pool_ids)
        self._feed.open(self._starts)

    @property
    def partitions(self) -> Collection[Partition]:
        return self._starts.keys()

    def covers(self, pool_ids: Collection[str], starts: Mapping[Partition, int]) -> bool:
        has_starts = all(self._starts.get(partition, start + 1) <= start for partition, start in starts.items())
        return has_starts and self.withdrawals.keys() >= set(pool_ids)

    def left(self, ends: Mapping[Partition, int]) -> int:
        """The offsets that it will still search before these."""
        if self._room <= 0:
            return 0
        return sum(max(0, end - self._feed.positions[partition]) for partition, end in ends.items())

    def step(self) -> None:
        self._feed.gather(_WAIT_S).raise_if_stuck()
        for record in self._feed.take():
            if record.withdraw:
                self.withdrawals[record.pool_id][record.item_id].append(record)
                self._room -= _RECORD_BYTES + len(record.value)
        if self._room <= 0:
            log.warning("a backfill has too many withdrawals to look ahead for all; later ones apply in their turn")
            self._feed.close(self._starts)

    def close(self) -> None:
        self._reader.close()
