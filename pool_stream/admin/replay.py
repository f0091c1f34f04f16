"""Offers recorded recalls to a live pool again. It only gives the pool a backfill, which its owner reads."""

import time
from collections.abc import Callable

from pool_stream.admin.pools import not_set_up, survey_all
from pool_stream.admin.workers import live_workers
from pool_stream.clock import wall_clock
from pool_stream.config.model import Config
from pool_stream.domain.errors import PoolStreamError
from pool_stream.domain.partition import RECALLS
from pool_stream.domain.phrases import backfill_left
from pool_stream.domain.pool.state import HALT
from pool_stream.domain.recovery.cursors import Positioning
from pool_stream.domain.rules import PoolRules
from pool_stream.kafka import registry
from pool_stream.kafka.positions import Position
from pool_stream.kafka.topics import Cluster
from pool_stream.store import upkeep
from pool_stream.store.jobs import run
from pool_stream.store.stores import Stores

_POLL_S = 0.2
_STANDSTILL_S = 120


def start(config: Config, stores: Stores, rules: PoolRules, position: Position) -> int:
    """Gives the offsets that are to be read again, with other pools' recalls among them."""
    if any(source.format != "json" for source in config.topics.recalls):
        registry.ping(config)  # or the pool could be left behind, waiting for the schemas of old records
    surveys = survey_all(stores, rules)
    for survey in surveys.values():
        if HALT in survey.problems:
            raise PoolStreamError(survey.problems[HALT])
    cluster = Cluster(config)
    partitions = cluster.layout().of_role(RECALLS)
    position.check_names(partitions)
    starts = {partition.name: offset for partition, offset in position.resolve(cluster, partitions).items()}
    offsets = 0
    for copy, survey in surveys.items():
        ends = {name: survey.furthest[name] for name in starts.keys() & survey.furthest.keys()}
        ranges = {name: (min(starts[name], end), end) for name, end in ends.items()}
        length = sum(end - first for first, end in ranges.values())
        # With a checkpoint that has the range, the replay outlasts a loss of Redis too.
        planned = Positioning(backfill=ranges, wants_checkpoint=True)
        if length and not run(upkeep.position(copy, planned, wall_clock())):
            raise not_set_up(copy, survey)
        offsets = max(offsets, length)
    return offsets


def follow(config: Config, stores: Stores, rules: PoolRules, progress: Callable[[str], None]) -> bool:
    """Waits until every copy has read it all. Gives False, and waits no longer, when no worker runs."""
    before = None
    moved_at = time.monotonic()
    while left := _left(stores, rules):
        if not live_workers(config, stores):
            return False
        if left != before:
            before = left
            moved_at = time.monotonic()
        elif time.monotonic() - moved_at > _STANDSTILL_S:
            raise PoolStreamError(
                f"The replay has not moved for {_STANDSTILL_S} s, with {left}. It goes on by itself "
                "once the workers can read; `pool-stream status` shows what holds them up."
            )
        progress(left)
        time.sleep(_POLL_S)
    return True


def _left(stores: Stores, rules: PoolRules) -> str | None:
    surveys = [survey for survey in survey_all(stores, rules).values() if survey.backfills]
    if not surveys:
        return None
    return backfill_left(max(one.backfill_left for one in surveys), max(one.unchecked for one in surveys))
