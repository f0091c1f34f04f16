"""The checkpoint topic, format 1: MessagePack records, keyed by pool id.

A page is cut into as many records as it needs. Each has the CRC-32 of its shard's data so far, and the seal has the
last, so a record that is changed, missing or out of place is found before its page is used.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from zlib import crc32

import msgspec
from confluent_kafka import KafkaError, KafkaException, Message

from pool_stream.config.model import Config
from pool_stream.domain.partition import Partition
from pool_stream.domain.recovery.checkpoints import FORMAT, Seal
from pool_stream.kafka import clients, history
from pool_stream.kafka.fatal import fatal_errors_unwrapped
from pool_stream.kafka.reader import Reader

_PART_BYTES = 900_000
_TIMEOUT_MS = 15_000
_MAX_UNCONFIRMED = 16  # records
_READ_AT_ONCE = 16
_NEAR_OFFSETS = 50  # ranges this close are read as one, which is quicker than a seek


class Part(msgspec.Struct):
    format: int
    id: str  # of the checkpoint
    shard: int
    ends_page: bool
    checksum: int
    data: bytes


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Part).decode


@dataclass(slots=True)
class Run:
    """One shard's pages, as far as they have been written or read."""

    pages: int = 0
    size_bytes: int = 0
    checksum: int = 0

    def add(self, data: bytes, *, ends_page: bool) -> None:
        self.pages += ends_page
        self.size_bytes += len(data)
        self.checksum = crc32(data, self.checksum)


class PageWriter:
    """Writes one checkpoint after another. It needs no transaction: pages count for nothing until they are sealed."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._producer = clients.producer(config, **clients.message_timeout(config, _TIMEOUT_MS))
        self._offsets: list[int] = []  # the first and the last that were confirmed
        self._error: KafkaError | None = None

    def write(self, partition: Partition, pool_id: str, checkpoint_id: str, shard: int, run: Run, page: bytes) -> None:
        """Raises KafkaTrouble, after which this writer is of no more use."""
        for first in range(0, len(page), _PART_BYTES):
            data = page[first : first + _PART_BYTES]
            ends_page = first + _PART_BYTES >= len(page)
            run.add(data, ends_page=ends_page)
            value = _encode(Part(FORMAT, checkpoint_id, shard, ends_page, run.checksum, data))
            self._wait_for(_MAX_UNCONFIRMED)
            try:
                with fatal_errors_unwrapped():
                    self._producer.produce(
                        partition.topic, value, pool_id.encode(), partition.number, on_delivery=self._delivered
                    )
            except KafkaException as error:
                raise self._trouble(error.args[0]) from None

    def confirm(self) -> range:
        """Waits for all that was written since the last call, and gives the offsets within which it lies."""
        self._wait_for(0)
        offsets = range(self._offsets[0], self._offsets[-1] + 1)
        self._offsets = []
        return offsets

    def _wait_for(self, unconfirmed: int) -> None:
        """The message timeout bounds the wait."""
        try:
            with fatal_errors_unwrapped():
                self._producer.poll(0)
                while len(self._producer) > unconfirmed and self._error is None:
                    self._producer.poll(0.1)
        except KafkaException as error:
            self._error = error.args[0]
        if self._error is not None:
            raise self._trouble(self._error)

    def _delivered(self, error: KafkaError | None, message: Message) -> None:
        if error is None:
            self._offsets[1:] = [message.offset() or 0]
        else:
            self._error = self._error or error

    def _trouble(self, error: KafkaError) -> clients.KafkaTrouble:
        return clients.trouble(self._config, f"write to {self._config.topics.checkpoints}", error)


@dataclass(eq=False)
class Pages:
    """Puts one shard's pages together again."""

    shard: int
    seal: Seal
    run: Run = field(default_factory=Run)
    is_damaged: bool = False
    _parts: list[bytes] = field(default_factory=list)

    @property
    def is_complete(self) -> bool:
        return not self.is_damaged and self.run == Run(self.seal.pages, self.seal.size_bytes, self.seal.checksum)

    def take(self, part: Part) -> bytes | None:
        """Gives a page when it is whole."""
        self.run.add(part.data, ends_page=part.ends_page)
        self.is_damaged |= part.checksum != self.run.checksum or self.run.pages > self.seal.pages
        if self.is_damaged:
            return None
        self._parts.append(part.data)
        if not part.ends_page:
            return None
        page = b"".join(self._parts)
        self._parts = []
        return page


def read_pages(config: Config, wanted: Iterable[Pages]) -> Iterator[list[tuple[Pages, bytes]]]:
    """Batches of whole pages, in order. Afterwards each of `wanted` says whether it got all of its own."""
    by_name = {(pages.seal.id, pages.shard): pages for pages in wanted}
    ranges = _ranges([pages.seal for pages in by_name.values()])
    with Reader(config) as reader:
        while ranges:
            now = {partition: of_partition.pop() for partition, of_partition in ranges.items()}
            ranges = {partition: of_partition for partition, of_partition in ranges.items() if of_partition}
            starts = {partition: offsets.start for partition, offsets in now.items()}
            ends = {partition: offsets.stop for partition, offsets in now.items()}
            for _, messages in history.read_with(config, reader, starts, ends, _READ_AT_ONCE):
                batch = []
                for part in filter(None, map(_part_of, messages)):
                    pages = by_name.get((part.id, part.shard))
                    if pages and (page := pages.take(part)) is not None:
                        batch.append((pages, page))
                yield batch


def is_whole(config: Config, seals: Mapping[int, Seal]) -> bool:
    """Reads the pages of these shards, and keeps none."""
    wanted = [Pages(shard, seal) for shard, seal in seals.items()]
    for _ in read_pages(config, wanted):
        pass
    return all(pages.is_complete for pages in wanted)


def _ranges(seals: list[Seal]) -> dict[Partition, list[range]]:
    """No two overlap, so that no record is read twice."""
    ranges: dict[Partition, list[range]] = defaultdict(list)
    for seal in sorted(seals, key=lambda seal: seal.first_offset):
        of_partition = ranges[Partition.named(seal.partition)]
        offsets = range(seal.first_offset, seal.end_offset)
        if of_partition and offsets.start <= of_partition[-1].stop + _NEAR_OFFSETS:
            earlier = of_partition.pop()
            offsets = range(earlier.start, max(earlier.stop, offsets.stop))
        of_partition.append(offsets)
    return ranges


def _part_of(message: Message) -> Part | None:
    """If one that can't be decoded was wanted, the checksum of the next, or of the seal, shows the gap."""
    try:
        return _decode(message.value() or b"")
    except (ValueError, RecursionError):
        return None
