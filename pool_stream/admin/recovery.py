"""What a survey says of a pool's checkpoints, and of a load or a backfill that is under way."""

from pool_stream.domain.recovery.checkpoints import Backfills, Seal, lowest_cursors
from pool_stream.domain.status import BackfillStatus, LoadStatus, RestoreStatus
from pool_stream.domain.times import format_time
from pool_stream.store.survey import Survey


def latest_seals(survey: Survey) -> list[Seal]:
    """One for each shard. Empty unless all have one."""
    points = survey.restore_points
    return [point.seals[0] for point in points] if all(point.seals for point in points) else []


def history_cursors(survey: Survey) -> dict[str, int]:
    """Where a restore without a checkpoint would start."""
    return lowest_cursors(point.cursors for point in survey.restore_points)


def describe_restore(primary: Survey, *, has_topic: bool) -> RestoreStatus | None:
    cost = primary.restore_cost(from_history=not has_topic)  # the seals outlast their pages
    if cost is None:
        return None
    return RestoreStatus(
        checkpoint_at=None if cost.checkpoint_at is None else format_time(cost.checkpoint_at),
        entries=cost.entries,
        offsets=cost.offsets,
        seconds=round(cost.seconds, 3),
    )


def describe_load(survey: Survey) -> LoadStatus | None:
    """A shard that is only being emptied has no pages to come."""
    shards = [(loaded, pages) for loaded, pages in survey.half_loaded.values() if pages]
    if not shards:
        return None
    return LoadStatus(pages_loaded=sum(loaded for loaded, _ in shards), pages=sum(pages for _, pages in shards))


def describe_backfill(survey: Survey) -> BackfillStatus | None:
    if not survey.backfills:
        return None
    return BackfillStatus(offsets_left=survey.backfill_left, offsets_to_search=survey.unchecked)


def awaits_backfill(backfills: Backfills, partition: str, offset: int) -> bool:
    """The pool's cursor has passed such a record, but that does not show that the pool has read it."""
    cursor, end = backfills.get(partition, (0, 0))
    return cursor <= offset < end
