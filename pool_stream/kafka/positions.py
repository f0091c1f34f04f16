"""A place in the topics, as a user gives it to a command."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from pool_stream.domain.errors import UsageError
from pool_stream.domain.partition import Partition
from pool_stream.domain.times import parse_duration, parse_time
from pool_stream.kafka.topics import Cluster

_OFFSET = re.compile(r"([\w.-]+):(\d{1,9}):(\d{1,18})")


@dataclass(frozen=True, slots=True)
class Position:
    """A time, or offsets of some partitions, or with neither the earliest that is retained."""

    time_ms: int | None = None
    offsets: Mapping[tuple[str, int], int] | None = None

    def resolve(self, cluster: Cluster, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """A list of offsets leaves out the partitions that it does not name."""
        if self.time_ms is not None:
            return cluster.at_time(partitions, self.time_ms)
        if self.offsets is None:
            return cluster.earliest(partitions)
        named = {
            partition: self.offsets[key]
            for partition in partitions
            if (key := (partition.topic, partition.number)) in self.offsets
        }
        earliest = cluster.earliest(named)
        ends = cluster.ends(named)
        for partition, offset in named.items():
            if not earliest[partition] <= offset <= ends[partition]:
                raise UsageError(
                    f"{partition} has offsets {earliest[partition]} to {ends[partition]}, not {offset}. "
                    "Give one in that range."
                )
        return named

    def check_names(self, partitions: Iterable[Partition]) -> None:
        known = {(partition.topic, partition.number) for partition in partitions}
        for topic, number in set(self.offsets or ()) - known:
            topics = ", ".join(sorted({topic for topic, _ in known}))
            raise UsageError(f"{topic}:{number} is no partition of the topics that this command reads ({topics}).")


def parse_position(text: str, now: int) -> Position:
    text = text.strip()
    if text == "earliest":
        return Position()
    matches = [_OFFSET.fullmatch(part.strip()) for part in text.split(",")]
    parsers: tuple[Callable[[str], int], ...] = (parse_time, lambda duration: now - parse_duration(duration))
    for parse in parsers:
        try:
            return Position(time_ms=parse(text))
        except ValueError:
            continue
    if all(matches):
        return Position(offsets={(match[1], int(match[2])): int(match[3]) for match in matches if match})
    raise UsageError(
        f"{text!r} is no position. Give `earliest`, a time (2026-12-25T10:00:00Z), a duration back from now (2h), "
        "or topic:partition:offset,..."
    )
