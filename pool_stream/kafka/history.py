"""Reading what the topics retain, between two positions."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from pool_stream.config.model import Config
from pool_stream.domain.errors import UsageError
from pool_stream.domain.partition import Partition
from pool_stream.domain.times import parse_duration, parse_time
from pool_stream.kafka import clients
from pool_stream.kafka.reader import Message, Reader
from pool_stream.kafka.topics import Cluster

_BATCH = 5000
_SILENCE_S = 30.0
_SILENCE_AFTER_REFUSAL_S = 2.0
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


def read_topics(
    config: Config, starts: Mapping[Partition, int], ends: Mapping[Partition, int]
) -> Iterator[tuple[Partition, list[Message]]]:
    """Batches of the committed records from `starts` up to `ends`, in order within each partition."""
    with Reader(config) as reader:
        yield from read_with(config, reader, starts, ends)


def read_with(
    config: Config, reader: Reader, starts: Mapping[Partition, int], ends: Mapping[Partition, int], batch: int = _BATCH
) -> Iterator[tuple[Partition, list[Message]]]:
    reader.add({partition: start for partition, start in starts.items() if start < ends[partition]})
    heard_at = time.monotonic()
    trouble = None  # the client does not repeat it with every read
    try:
        while reader.positions:
            before = dict(reader.positions)
            fetched = reader.read(batch, 0.02)
            for partition in fetched.lost:
                raise clients.trouble(
                    config, f"serve {partition} from offset {before[partition]}", "retention has just removed it"
                )
            moved = reader.positions != before
            for partition, messages in fetched.messages.items():
                if (messages[-1].offset() or 0) >= ends[partition]:
                    messages = [message for message in messages if (message.offset() or 0) < ends[partition]]
                if messages:
                    yield partition, messages
            trouble = fetched.trouble or trouble
            is_refused = isinstance(trouble, clients.Forbidden)
            if moved:
                heard_at = time.monotonic()
                trouble = trouble if is_refused else None
            elif time.monotonic() - heard_at > (_SILENCE_AFTER_REFUSAL_S if is_refused else _SILENCE_S):
                raise trouble or clients.trouble(config, "be read", f"nothing came for {_SILENCE_S:.0f} s")
            reader.remove(
                [partition for partition, position in reader.positions.items() if position >= ends[partition]]
            )
    finally:
        reader.remove(list(reader.positions))


def first_records(cluster: Cluster, partitions: Iterable[Partition]) -> dict[Partition, Message]:
    """The oldest committed record of each partition that has one."""
    return records_at(cluster, cluster.earliest(partitions))


def records_at(cluster: Cluster, starts: Mapping[Partition, int]) -> dict[Partition, Message]:
    """The first committed record from each of these offsets on, where there is one."""
    ends = cluster.ends(starts)
    firsts: dict[Partition, Message] = {}
    if starts != ends:
        with Reader(cluster.config) as reader:
            for partition, messages in read_with(cluster.config, reader, starts, ends, batch=100):
                firsts.setdefault(partition, messages[0])
                reader.remove([partition])
    return firsts
