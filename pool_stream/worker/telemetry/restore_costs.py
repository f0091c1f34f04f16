"""The gauges of checkpoints, and of what a restore would cost."""

from collections.abc import Iterator, Mapping

from pool_stream.store.shards import StoredPool
from pool_stream.store.survey import Survey
from pool_stream.worker.telemetry import catalog
from pool_stream.worker.telemetry.catalog import Sample


def samples(surveys: Mapping[StoredPool, Survey], period_ms: int, now: int) -> Iterator[Sample]:
    """The surveys are of all cursors. A standby's is of no use: only the primary is given the seals."""
    for copy, survey in surveys.items():
        if copy.is_primary and (cost := survey.restore_cost()):
            pool = (copy.rules.pool_id,)
            yield catalog.RESTORE_TIME, pool, cost.seconds
            yield catalog.RESTORE_OFFSETS, pool, cost.offsets
            yield catalog.CHECKPOINT_PERIOD, pool, period_ms / 1000
            if cost.checkpoint_at is not None:
                yield catalog.CHECKPOINT_AGE, pool, max(0, now - cost.checkpoint_at) / 1000
