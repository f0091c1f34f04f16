"""What `verify` and `report` share to read long stretches of the topics."""

from collections.abc import Iterator, Mapping

from pool_stream.config.model import Config
from pool_stream.domain.partition import Partition
from pool_stream.kafka import history
from pool_stream.kafka.reader import Message
from pool_stream.presentation.progress import OnProgress


def scan(
    config: Config, what: str, starts: Mapping[Partition, int], ends: Mapping[Partition, int], on_progress: OnProgress
) -> Iterator[tuple[Partition, list[Message]]]:
    """The batches between these offsets. Progress is counted in offsets, once the caller has dealt with a batch."""
    total = sum(max(0, ends[partition] - start) for partition, start in starts.items())
    done: dict[Partition, int] = {}
    for partition, messages in history.read_topics(config, starts, ends):
        yield partition, messages
        done[partition] = (messages[-1].offset() or 0) + 1 - starts[partition]
        on_progress(f"reading {what}", sum(done.values()), total)
