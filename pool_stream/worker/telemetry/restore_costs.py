"""The gauges of checkpoints, and of what a restore would cost."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from pool_stream.clock import Clock
from pool_stream.domain.recovery import costs
from pool_stream.kafka import fitness
from pool_stream.kafka.clients import KafkaTrouble
from pool_stream.kafka.topics import Cluster
from pool_stream.store.shards import StoredPool
from pool_stream.store.survey import Survey
from pool_stream.worker.schedule import Timer
from pool_stream.worker.telemetry import catalog
from pool_stream.worker.telemetry.catalog import Sample

_RETENTION_POLL_S = 60.0


class RestoreCosts:
    """It asks Kafka now and then, so it is not for the loop."""

    def __init__(self, cluster: Cluster, clock: Clock) -> None:
        self._cluster = cluster
        self._clock = clock
        self._period_ms = costs.period_ms(None)
        self._retention_poll = Timer()

    def samples(self, surveys: Mapping[StoredPool, Survey]) -> Iterator[Sample]:
        """The surveys are of all cursors. A standby's is of no use: only the primary is given the seals."""
        for copy, survey in surveys.items():
            if copy.is_primary and (cost := survey.restore_cost()):
                pool = (copy.rules.pool_id,)
                yield catalog.RESTORE_TIME, pool, cost.seconds
                yield catalog.RESTORE_OFFSETS, pool, cost.offsets
                yield catalog.CHECKPOINT_PERIOD, pool, self._period_s()
                if cost.checkpoint_at is not None:
                    yield catalog.CHECKPOINT_AGE, pool, max(0, self._clock.now() - cost.checkpoint_at) / 1000

    def _period_s(self) -> float:
        if self._retention_poll.is_due(self._clock.steady_s()):
            with suppress(KafkaTrouble):  # the judge of topics asks the same, and reports it
                self._period_ms = costs.period_ms(fitness.shortest_retention_ms(self._cluster))
            self._retention_poll.set(self._clock.steady_s() + _RETENTION_POLL_S)
        return self._period_ms / 1000
