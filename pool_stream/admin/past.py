"""What the journal tells of each pool: the rules of each version, and where the pool began to read."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import orjson

from pool_stream.domain.partition import JOURNAL, Partition
from pool_stream.domain.records.verdicts import word_of
from pool_stream.domain.rules import ReviewAgain
from pool_stream.domain.times import parse_duration, parse_time
from pool_stream.kafka import history, journal
from pool_stream.kafka.clients import KafkaTrouble
from pool_stream.kafka.partitions import Layout
from pool_stream.kafka.topics import Cluster

_OFFSET_TRIES = 6  # of 5 s each: a dead worker's transaction holds back the group's offsets for up to 20 s


class Terms(NamedTuple):
    """The part of a pool's rules that the promises name."""

    capacity: int
    dedup_ttl_ms: int
    max_age_ms: int
    ignore_before: int
    max_backlogs: dict[str, int]
    topics: frozenset[str]
    retry_timeouts: int
    review_again: ReviewAgain | None
    violating_verdicts: frozenset[str]

    @classmethod
    def of(cls, text: str) -> "Terms":
        rules = orjson.loads(text)
        return cls(
            rules["capacity"],
            parse_duration(rules["dedup_ttl"]),
            parse_duration(rules["max_age"]),
            parse_time(rules["ignore_before"] or 0),
            {queue_id: queue["max_backlog"] for queue_id, queue in rules["queues"].items()},
            frozenset(queue["topic"] for queue in rules["queues"].values()),
            rules.get("retry_timeouts", 0),
            ReviewAgain(**rules["review_again"]) if "review_again" in rules else None,
            frozenset(map(word_of, rules.get("violating_verdicts", ()))),
        )


class Past:
    def __init__(self, cluster: Cluster, layout: Layout) -> None:
        self._cluster = cluster
        self._layout = layout
        self._positions = cluster.earliest(layout.of_role(JOURNAL))
        pools = cluster.config.pools
        self.terms = {pool_id: {rules.version: Terms.of(rules.text)} for pool_id, rules in pools.items()}
        self.in_force: dict[str, Terms] = {}  # what each pool's owner last wrote; our file may differ
        self.starts: dict[tuple[str, str], int] = {}  # by pool and partition name
        self._first_starts: dict[str, tuple[int, int]] = {}  # by partition name: when it was written, and the offset
        self.takeovers: dict[Partition, list[journal.Takeover]] = {}
        self.cut_partitions = {partition for partition, earliest in self._positions.items() if earliest}
        self.catch_up()

    def catch_up(self) -> None:
        ends = self._cluster.written(self._positions)
        for partition, messages in history.read_topics(self._cluster.config, self._positions, ends):
            for message in messages:
                self._take(partition, journal.decode(message.value(), self._layout.journal.partitions))
        self._positions = ends

    def committed(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        for _ in range(_OFFSET_TRIES - 1):
            try:
                return self._cluster.committed(partitions)
            except KafkaTrouble:
                time.sleep(0.2)
        return self._cluster.committed(partitions)

    def group_start(self, partition: Partition) -> int | None:
        """The group has read at least from where the first pool began. Later pools may have read further back."""
        return self._first_starts[partition.name][1] if partition.name in self._first_starts else None

    def longest_dedup_ttl_ms(self, pool_id: str) -> int:
        return max(terms.dedup_ttl_ms for terms in self.terms[pool_id].values())

    def shortest_max_age_ms(self, pool_id: str) -> int:
        return min(terms.max_age_ms for terms in self.terms[pool_id].values())

    def ignore_before(self, pool_id: str) -> int:
        return max(terms.ignore_before for terms in self.terms[pool_id].values())

    def queue_topics(self, pool_id: str) -> set[str]:
        return {topic for terms in self.terms[pool_id].values() for topic in terms.topics}

    def _take(self, partition: Partition, record: journal.Record | None) -> None:
        if isinstance(record, journal.Takeover):
            self.takeovers.setdefault(partition, []).append(record)
        elif isinstance(record, journal.Rules):
            terms = self.in_force[record.pool_id] = Terms.of(record.text)
            self.terms.setdefault(record.pool_id, {})[record.version] = terms
        elif isinstance(record, journal.RestorePoint):
            for name, offset in record.cursors.items():
                self.starts[record.pool_id, name] = min(offset, self.starts.get((record.pool_id, name), offset))
                self._first_starts[name] = min((record.at, offset), self._first_starts.get(name, (record.at, offset)))
