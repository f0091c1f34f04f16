"""What this worker has done, for Prometheus. Each event is counted by exactly one worker, so sums are right."""

from collections import Counter as Tally
from collections.abc import Mapping, Sequence

from prometheus_client import CollectorRegistry, Counter

from pool_stream.domain.state import Drop, Item


class Meter:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self._transactions = Counter("pool_stream_transactions", "Transactions.", ["result"], registry=self.registry)
        self._events = Counter("pool_stream_events", "Events.", ["pool", "event"], registry=self.registry)

    def applied(self, pool_id: str, counts: Mapping[str, int]) -> None:
        """Records took effect in the primary store. The keys are those of `domain.state.COUNTS`."""
        for event, count in counts.items():
            self._events.labels(pool_id, event).inc(count)

    def dispatched(self, pool_id: str, items: Sequence[Item], queue_ids: Sequence[str], now: int) -> None:
        """After the commit."""

    def dropped(self, pool_id: str, drops: Sequence[Drop]) -> None:
        """After the commit."""

    def dead_lettered(self, codes: Tally[str]) -> None:
        """After the commit."""

    def transaction(self, result: str, seconds: float) -> None:
        """The result is committed, aborted or in_doubt."""
        self._transactions.labels(result).inc()

    def round(self, late_s: float, seconds: float) -> None:
        """A round started this late, and took this long."""
