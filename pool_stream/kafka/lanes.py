"""Lanes: the partitions that a pool reads, each with the identity of its topic."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple
from zlib import crc32

from pool_stream.config.model import Topics

RECALLS, OUTCOMES, JOURNAL = "recalls", "outcomes", "journal"


class Topic(NamedTuple):
    name: str
    id: str  # a re-created topic has a new one, and starts its offsets again
    partitions: int

    def lanes(self, role: str) -> list["Lane"]:
        return [Lane(role, self.name, partition, self.id) for partition in range(self.partitions)]


class Lane(NamedTuple):
    role: str
    topic: str
    partition: int
    topic_id: str

    @property
    def name(self) -> str:
        """Names its cursor in Redis and in the journal."""
        return f"{self.role}:{self.topic}:{self.partition}:{self.topic_id}"

    @classmethod
    def named(cls, name: str) -> "Lane":
        role, topic, partition, topic_id = name.split(":")
        return cls(role, topic, int(partition), topic_id)

    def __str__(self) -> str:
        return f"{self.topic}:{self.partition}"


@dataclass(frozen=True)
class Layout:
    """A deployment's topics, as the brokers described them at one moment."""

    configured: Topics
    topics: Mapping[str, Topic]  # without those that are missing

    @cached_property
    def lanes(self) -> dict[tuple[str, int], Lane]:
        roles = {source.topic: RECALLS for source in self.configured.recalls}
        roles |= {source.topic: OUTCOMES for source in self.configured.outcomes} | {self.configured.journal: JOURNAL}
        return {(name, lane.partition): lane for name, role in roles.items() for lane in self.topics[name].lanes(role)}

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(lane.name for lane in self.lanes.values())

    @property
    def journal(self) -> Topic:
        return self.topics[self.configured.journal]

    def of_role(self, *roles: str) -> list[Lane]:
        return [lane for lane in self.lanes.values() if lane.role in roles]

    def journal_lane(self, pool_id: str) -> Lane:
        return self.lanes[self.journal.name, crc32(pool_id.encode()) % self.journal.partitions]
