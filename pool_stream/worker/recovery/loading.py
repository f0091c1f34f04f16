"""Loads the empty shards of some copies from their checkpoints. Those in one partition share a reader."""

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
from pool_stream.store.link import StoreTrouble
from pool_stream.store.shards import StoredPool
from pool_stream.worker.recovery.positioning import Origin, Placing
from pool_stream.worker.telemetry.reporter import Reporter


class Loader:
    """The copies are in one store. A copy that Redis fails, or that `goes_on` no longer wants, is left out."""

    def __init__(
        self,
        placing: Placing,
        origins: Mapping[StoredPool, Origin],
        goes_on: Callable[[StoredPool], bool],
        cluster: Cluster,
        reporter: Reporter,
        clock: Clock,
    ) -> None:
        self._placing = placing
        self._origins = origins
        self._goes_on = goes_on
        self._cluster = cluster
        self._reporter = reporter
        self._clock = clock
        self._loads: dict[StoredPool, Load] = {}  # under way
        self._todo = set(origins)
        self._settled: set[StoredPool] = set()

    def run(self) -> set[StoredPool]:
        """Gives the copies that are loaded, or have no checkpoint left to try. Their origins say which."""
        while self._todo:  # a copy comes back only with one more checkpoint passed over
            self._begin()
            for sources in self._by_partition():
                self._read(sources)
            self._finish()
        return self._settled

    def _begin(self) -> None:
        self._loads = {
            copy: Load(copy, secrets.token_hex(8), checkpoint, self._origins[copy].shards)
            for copy in self._todo
            if (checkpoint := self._origins[copy].checkpoint)
        }
        self._todo = set()
        self._run({copy: load.clear(self._clock.now()) for copy, load in self._loads.items()})

    def _by_partition(self) -> list[dict[Pages, StoredPool]]:
        by_partition: dict[str, dict[Pages, StoredPool]] = defaultdict(dict)
        for copy, load in self._loads.items():
            for shard, seal in load.checkpoint.seals.items():
                by_partition[seal.partition][Pages(shard, seal)] = copy
        return list(by_partition.values())

    def _read(self, sources: Mapping[Pages, StoredPool]) -> None:
        unreadable = None
        try:
            for batch in read_pages(self._cluster.config, sources):
                self._add([(sources[pages], pages.shard, page) for pages, page in batch])
                if self._loads.keys().isdisjoint(sources.values()):
                    return
        except KafkaTrouble as trouble:
            unreadable = trouble
        for pages, copy in sources.items():
            if copy not in self._loads or pages.is_complete:
                continue
            if unreadable:
                self._pass_over_if_there_is_history(copy, f"could not be read ({unreadable})")
            else:
                self._origins[copy].pass_over(pages.seal, "is damaged")
                self._try_another(copy)

    def _add(self, pages: list[tuple[StoredPool, int, bytes]]) -> None:
        self._loads = {copy: load for copy, load in self._loads.items() if self._goes_on(copy)}
        by_copy = defaultdict(list)
        for copy, shard, page in pages:
            if copy in self._loads:
                by_copy[copy].append((shard, page))
        self._run({copy: self._loads[copy].add(own, self._clock.now()) for copy, own in by_copy.items()})

    def _finish(self) -> None:
        now = self._clock.now()
        self._run({copy: load.finish(_fallbacks(self._origins[copy], load), now) for copy, load in self._loads.items()})
        for copy, load in self._loads.items():
            self._origins[copy].load_id = load.id
            self._settled.add(copy)

    def _run(self, jobs: Mapping[StoredPool, Job[None]]) -> None:
        for copy, result in run_all(jobs).items():
            if isinstance(result, StoreTrouble) and result.kind == "full":
                # From history it fills the room that there is, and dispatches make more.
                self._pass_over_if_there_is_history(copy, "does not fit within Redis's maxmemory")
            elif isinstance(result, StoreTrouble):
                self._reporter.store_failed(copy, result)
                del self._loads[copy]

    def _pass_over_if_there_is_history(self, copy: StoredPool, why: str) -> None:
        """Without it, going on would lose what waiting may still bring back."""
        origin = self._origins[copy]
        if self._placing.has_history(copy, origin):
            for seal in self._loads[copy].checkpoint.seals.values():
                origin.pass_over(seal, why)
            self._try_another(copy)
            return
        del self._loads[copy]
        pool_id = copy.rules.pool_id
        self._reporter.troubles.report(
            f"checkpoints {pool_id} {copy.link.role}",
            f"Pool {pool_id} can't be restored into the {copy.link.role}, and sends nothing from there: its checkpoint "
            f"{why}, and the input topics no longer have its history. It keeps trying until that is mended.",
        )

    def _try_another(self, copy: StoredPool) -> None:
        del self._loads[copy]
        self._placing.choose_checkpoint(copy, self._origins[copy])
        (self._todo if self._origins[copy].checkpoint else self._settled).add(copy)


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
