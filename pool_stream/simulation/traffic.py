"""What every run of a simulation is offered: the recalls, and what is known of the truth behind them."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from math import exp

from msgspec import Struct

from pool_stream.domain.errors import UsageError
from pool_stream.domain.limits import MAX_RECALLS
from pool_stream.domain.records.events import RECALL, Recall


class Violation(Struct, gc=False):
    """A violating item. Left up, its views approach `views`, ever more slowly."""

    views: float = 0.0
    posted_at: int = 0
    growth_ms: float = 1.0

    def views_after(self, at: int) -> float:
        return self.views * exp(min(0, self.posted_at - at) / self.growth_ms)


class Curve(Struct):
    """An item's running count, as it was recorded."""

    times: list[int]
    counts: list[float]

    def add(self, at: int, count: float) -> None:
        """A count that falls is a correction or a late record, and takes no view back."""
        if not self.counts or count > self.counts[-1]:
            self.times.append(at)
            self.counts.append(count)

    def views_after(self, at: int) -> float:
        """What it had when it was first counted is not known to have come later."""
        return self.counts[-1] - self.counts[max(0, bisect_right(self.times, at) - 1)] if self.counts else 0


@dataclass(slots=True)
class Traffic:
    recalls: list[Recall]  # with updates and withdrawals, in the order of their arrival
    arrivals: list[int]  # when each can be read, which may be later than its `recalled_at`
    start: int
    violations: Mapping[str, Violation | Curve] | None = None  # None when the truth is not known
    judged: set[str] = field(default_factory=set)  # of recorded traffic: the ids whose truth is known
    knows_views: bool = False
    spam: set[str] = field(default_factory=set)  # the ids of a scenario's floods
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, timed: Iterable[tuple[int, Recall]]) -> "Traffic":
        """From one or more (arrival, recall) pairs. Those that arrive together keep their order."""
        ordered = sorted(timed, key=lambda pair: pair[0])
        return cls([recall for _, recall in ordered], [at for at, _ in ordered], ordered[0][0])

    def place_on_one_partition(self) -> None:
        """For records that were never in Kafka: the pool orders and counts records by where and when they were written.

        Neighbours that have the same offset come from one event, and go on sharing one.
        """
        events = groupby(zip(self.recalls, self.arrivals, strict=True), key=lambda pair: pair[0].offset)
        for offset, (_, records) in enumerate(events):
            for record, arrival in records:
                record.offset = offset
                record.written_at = arrival

    def first_recalls(self) -> dict[str, int]:
        """The time of each item's. An id that only updates or withdrawals name is no item."""
        return {record.item_id: record.recalled_at for record in reversed(self.recalls) if record.action == RECALL}


def check_size(recalls: float, mend: str) -> None:
    if recalls > MAX_RECALLS:
        raise UsageError(f"a simulation can hold {MAX_RECALLS:,} recalls, and this one has more; {mend}")
