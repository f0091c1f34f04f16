"""A partition that pools read, with the identity of its topic."""

from typing import NamedTuple

# The roles of the topics that a pool is built from.
RECALLS = "recalls"
OUTCOMES = "outcomes"
JOURNAL = "journal"
CHECKPOINTS = "checkpoints"  # it has no cursor


class Partition(NamedTuple):
    role: str
    topic: str
    number: int
    topic_id: str  # a re-created topic has a new one, and starts its offsets again

    @property
    def name(self) -> str:
        """Names its cursor in Redis and in the journal."""
        return f"{self.role}:{self.topic}:{self.number}:{self.topic_id}"

    @classmethod
    def named(cls, name: str) -> "Partition":
        role, topic, number, topic_id = name.split(":")
        return cls(role, topic, int(number), topic_id)

    def __str__(self) -> str:
        return f"{self.topic}:{self.number}"
