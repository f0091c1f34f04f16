"""Partitions whose next record needs a schema that the registry has not given yet. The others are read on."""

import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from pool_stream.domain.partition import Partition
from pool_stream.domain.records.messages import Unavailable
from pool_stream.kafka.merging import AnyReader
from pool_stream.worker.telemetry.troubles import Troubles, TroubleSet

_PATIENCE_S = 2.0  # each new schema holds its partition for a moment


class _Hold(NamedTuple):
    obstacle: Callable[[], str | None]
    since_s: float


class Holds:
    def __init__(self, reader: AnyReader, troubles: Troubles, *, is_live: bool) -> None:
        self._reader = reader
        self._troubles = TroubleSet(troubles)
        self._subject = "registry" if is_live else "registry catch-up"
        self._holds: dict[Partition, _Hold] = {}
        self.lasting: set[Partition] = set()  # those that are reported

    def add(self, partition: Partition, unavailable: Unavailable) -> None:
        self._reader.pause(partition, unavailable.message.offset() or 0)
        self._holds[partition] = _Hold(unavailable.obstacle, time.monotonic())

    def discard(self, partitions: Iterable[Partition]) -> None:
        for partition in partitions:
            self._holds.pop(partition, None)
            self.lasting.discard(partition)

    def review(self) -> None:
        """Resumes the partitions whose answer has come, and reports the others."""
        found = {}
        self.lasting = set()
        for partition, hold in list(self._holds.items()):
            obstacle = hold.obstacle()
            if obstacle is None:
                del self._holds[partition]
                self._reader.resume(partition)
            elif time.monotonic() - hold.since_s >= _PATIENCE_S:
                self.lasting.add(partition)
                found[f"{self._subject} {partition.topic}"] = (
                    f"{obstacle} Records of {partition.topic} wait in Kafka until their schema comes."
                )
        self._troubles.report(found)
