"""Loads the empty shards of some copies from their checkpoints, with one reader for all."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Mapping

from pool_stream.clock import Clock
from pool_stream.domain.recovery.restore_points import RestorePoint
from pool_stream.kafka.checkpoints import Pages, read_pages
from pool_stream.kafka.clients import KafkaTrouble
from pool_stream.kafka.topics import Cluster
from pool_stream.store.checkpoints import Load
from pool_stream.store.jobs import Job, run_all
from pool_stream.store.shards import StoredPool
from pool_stream.worker.recovery.positioning import Origin, Placing
from pool_stream.worker.telemetry.reporter import Reporter


class Loader:
    """The copies are in one store. A copy that Redis fails, or that `goes_on` no longer wants, is left out."""

    def __init__(
        self,
        placing: Placing,
        goes_on: Callable[[StoredPool], bool],
        cluster: Cluster,
        reporter: Reporter,
        clock: Clock,
    ) -> None:
        self._placing = placing
        self._goes_on = goes_on
        self._cluster = cluster
        self._reporter = reporter
        self._clock = clock
        self._loads: dict[StoredPool, Load] = {}

    def load(self, origins: Mapping[StoredPool, Origin]) -> set[StoredPool]:
        """Gives the copies that are loaded, or have no checkpoint left to try. Their origins say which."""
        settled: set[StoredPool] = set()
        todo = dict(origins)
        while todo:  # each turn passes over one more checkpoint of those left
            failed = self._try(todo)
            settled |= self._loads.keys()
            for copy in failed:
                self._placing.choose_checkpoint(copy, origins[copy])
            settled |= {copy for copy in failed if origins[copy].checkpoint is None}
            todo = {copy: origins[copy] for copy in failed - settled}
        return settled

    def _try(self, origins: Mapping[StoredPool, Origin]) -> set[StoredPool]:
        """Gives the copies whose checkpoint was of no use. Those that are loaded stay in `_loads`."""
        self._loads = {
            copy: Load(copy, secrets.token_hex(8), origin.checkpoint, origin.shards)
            for copy, origin in origins.items()
            if origin.checkpoint
        }
        self._run({copy: load.clear(self._clock.now()) for copy, load in self._loads.items()})
        sources = {
            Pages(copy.rules.pool_id, shard, seal): copy
            for copy, load in self._loads.items()
            for shard, seal in load.checkpoint.seals.items()
        }
        flaw = "is damaged"
        try:
            self._read(sources)
        except KafkaTrouble as trouble:
            # Without the history, going on would lose what waiting may still bring back.
            if not all(self._placing.has_history(copy, origins[copy]) for copy in self._loads):
                raise
            flaw = f"could not be read ({trouble})"

        failed = set()
        for pages, copy in sources.items():
            if copy in self._loads and not pages.is_complete:
                origins[copy].pass_over(pages.seal, flaw)
                failed.add(copy)
                del self._loads[copy]
        now = self._clock.now()
        self._run({copy: load.finish(_fallbacks(origins[copy], load), now) for copy, load in self._loads.items()})
        for copy, load in self._loads.items():
            origins[copy].load_id = load.id
        return failed

    def _read(self, sources: Mapping[Pages, StoredPool]) -> None:
        for batch in read_pages(self._cluster.config, sources):
            self._loads = {copy: load for copy, load in self._loads.items() if self._goes_on(copy)}
            by_copy = defaultdict(list)
            for pages, page in batch:
                if sources[pages] in self._loads:
                    by_copy[sources[pages]].append((pages.shard, page))
            self._run({copy: self._loads[copy].add(own, self._clock.now()) for copy, own in by_copy.items()})
            if not self._loads:
                return

    def _run(self, jobs: Mapping[StoredPool, Job[None]]) -> None:
        for copy in jobs.keys() - self._reporter.answered(run_all(jobs)).keys():
            del self._loads[copy]


def _fallbacks(origin: Origin, load: Load) -> dict[int, RestorePoint]:
    """Each shard's first restore point: the old one, with the seals that are still of use to it."""
    start = origin.start
    assert start is not None
    points = {}
    for shard in origin.shards:
        seals = () if load.checkpoint.is_resharded else start.seals[shard]
        kept = tuple(seal for seal in seals if seal.id not in origin.passed_over)
        cursors = load.checkpoint.seal_for(shard).cursors | start.cursors
        points[shard] = RestorePoint(start.horizons[shard], cursors, kept)
    return points
