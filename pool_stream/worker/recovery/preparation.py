"""The first part of a reading: it loads the copies that are empty, and puts all cursors where reading can go on."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass

import structlog

from pool_stream.clock import Clock
from pool_stream.domain.partition import JOURNAL
from pool_stream.domain.recovery.cursors import Positioning
from pool_stream.kafka.topics import Cluster
from pool_stream.store import checkpoints, upkeep
from pool_stream.store.jobs import run_all
from pool_stream.store.shards import StoredPool
from pool_stream.store.survey import Survey
from pool_stream.worker.recovery.claim import NEXT_READING_S, RETRY_S, Claim, distance_of
from pool_stream.worker.recovery.loading import Loader
from pool_stream.worker.recovery.positioning import Origin, Placing
from pool_stream.worker.setup import Setup
from pool_stream.worker.telemetry.reporter import Reporter

log = structlog.get_logger()

_OWNER_WAIT_S = 0.5


@dataclass(eq=False)
class Preparation:
    claim: Claim
    surveys: Mapping[StoredPool, Survey]
    closed: threading.Event
    cluster: Cluster
    reporter: Reporter
    clock: Clock

    def run(self, setup: Setup) -> None:
        claim = self.claim
        truncated = {copy: claim.wanted.truncated(copy.key) for copy in self.surveys}
        placing = Placing(self.cluster, setup, self.surveys, self.clock.now())
        placing.find_starts(behind=[copy for copy, survey in self.surveys.items() if claim.distance(copy, survey)])

        # 1. Empty the copies that a checkpoint is far ahead of. The next reading loads them.
        self._discard([copy for copy in self.surveys if placing.is_outdated(copy)])

        # 2. Load the empty ones that have a checkpoint.
        origins = {copy: placing.origin(copy) for copy, survey in self.surveys.items() if survey.empty_shards}
        self._load(placing, origins)
        self._give_up_loading(origins)

        # 3. Place the cursors, and say how far each copy must read before it is whole.
        plans = {copy: placing.plan(copy, origins.get(copy), truncated[copy]) for copy in claim.still_has(self.surveys)}
        for copy, plan in plans.items():
            self.reporter.problems(copy.rules.pool_id, plan.problems, is_news=True)
            self._add_goals(placing, copy, plan)
        jobs = {copy: upkeep.position(copy, plan, self.clock.now()) for copy, plan in plans.items()}
        placed = self.reporter.answered(run_all(jobs))
        claim.release(claim.keys - {copy.key for copy in placed}, RETRY_S)
        for copy, in_every_shard in placed.items():
            if in_every_shard:
                claim.wanted.was_reset(copy.key, truncated[copy])

    def _discard(self, outdated: list[StoredPool]) -> None:
        jobs = {}
        for copy in outdated:
            log.info("a copy is far behind the checkpoint, and is emptied", pool=copy.key[1], store=copy.link.role)
            jobs[copy] = checkpoints.discard(copy, self.surveys[copy].set_up_at, self.clock.now())
        self.reporter.answered(run_all(jobs))
        self.claim.release([copy.key for copy in outdated], NEXT_READING_S)

    def _load(self, placing: Placing, origins: Mapping[StoredPool, Origin]) -> None:
        for copy, origin in origins.items():
            if origin.checkpoint and self._may_load(copy):
                self.claim.release_if_further(copy, distance_of(placing.restore_s(origin.checkpoint)))
            elif origin.checkpoint:
                self.claim.release([copy.key], _OWNER_WAIT_S)
        if wanted := {copy: origin for copy, origin in self.claim.still_has(origins).items() if origin.checkpoint}:
            settled = Loader(placing, wanted, self._may_load, self.cluster, self.reporter, self.clock).run()
            self.claim.release([copy.key for copy in wanted.keys() - settled], RETRY_S)
            placing.look_again()

    def _may_load(self, copy: StoredPool) -> bool:
        """Only its owner does, or two workers would keep cutting each other short."""
        return self.claim.wanted.leads(copy.key) and not self.closed.is_set()

    def _give_up_loading(self, origins: Mapping[StoredPool, Origin]) -> None:
        """A copy that starts from history must have nothing left of a checkpoint."""
        jobs = {}
        for copy, origin in self.claim.still_has(origins).items():
            may_be_half_loaded = origin.passed_over or self.surveys[copy].half_loaded
            if may_be_half_loaded and not origin.checkpoint and self._may_load(copy):
                jobs[copy] = checkpoints.give_up_loading(copy, origin.shards, self.clock.now())
        self.reporter.answered(run_all(jobs))

    def _add_goals(self, placing: Placing, copy: StoredPool, plan: Positioning) -> None:
        if self.surveys[copy].in_order:  # or the waiting workers would keep moving its owner's goals
            return
        wanted = self.claim.wanted.offsets(copy.key)
        goals = [(partition, offset) for partition, offset in wanted.items() if partition.role != JOURNAL]
        if len(goals) < len(wanted):
            # It is behind the journal, and so may have lost withdrawals that no worker's intake has missed yet.
            goals += placing.read_by_group().items()
        for partition, offset in goals:
            plan.goals[partition.name] = max(offset, plan.goals.get(partition.name, 0))
