"""Reading what the topics retain, between two positions."""

import time
from collections.abc import Iterable, Iterator, Mapping

from pool_stream.config.model import Config
from pool_stream.domain.partition import Partition
from pool_stream.kafka import clients
from pool_stream.kafka.reader import Message, Reader
from pool_stream.kafka.topics import Cluster

_BATCH = 5000
_SILENCE_S = 30.0
_SILENCE_AFTER_REFUSAL_S = 2.0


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
