"""Asks a pool's owner for a checkpoint, and waits until the journal has its seals. No clocks are compared."""

import time
from collections.abc import Callable

from pool_stream.admin.pools import not_set_up
from pool_stream.admin.recovery import latest_seals
from pool_stream.admin.workers import live_workers
from pool_stream.clock import wall_clock
from pool_stream.config.model import Config
from pool_stream.domain.errors import PoolStreamError
from pool_stream.domain.phrases import no_checkpoint_topic
from pool_stream.domain.pool.state import HALT
from pool_stream.domain.recovery import costs
from pool_stream.domain.recovery.checkpoints import Seal
from pool_stream.domain.recovery.cursors import Positioning
from pool_stream.domain.rules import PoolRules
from pool_stream.kafka import history, journal
from pool_stream.kafka.topics import Cluster
from pool_stream.store import queries, upkeep
from pool_stream.store.jobs import run
from pool_stream.store.stores import Stores
from pool_stream.store.survey import Survey

PATIENCE_S = 120.0  # and more for a large pool
_POLL_S = 0.2


class Request:
    def __init__(self, config: Config, stores: Stores, rules: PoolRules) -> None:
        self._config = config
        self._stores = stores
        self._copy = stores.primary(rules)
        self._pool_id = rules.pool_id
        self._cluster = Cluster(config)
        self._layout = self._cluster.layout()
        self._journal_positions = self._cluster.ends([self._layout.journal_partition(rules.pool_id)])
        self._published: set[tuple[int, str]] = set()  # by shard and checkpoint
        self._before = Survey()

    def make(self) -> None:
        if self._config.topics.checkpoints not in self._layout.topics:
            raise PoolStreamError(no_checkpoint_topic(self._config.topics.checkpoints))
        survey = self._survey()
        if survey.empty_shards:
            raise not_set_up(self._copy, survey)
        self._ask(survey)

    def follow(self, progress: Callable[[str], None]) -> list[Seal]:
        """Gives the seals of a checkpoint that began after the request."""
        patience_s = PATIENCE_S + costs.load_s(self._before.entries, self._before.marks)
        deadline = time.monotonic() + patience_s
        seals: list[Seal] = []
        while not (seals and self._are_published(seals)):
            if time.monotonic() > deadline:
                raise self._standstill(patience_s, is_sealed=bool(seals))
            progress(
                "Waiting for its seals to reach the journal" if seals else "Waiting for the pool's owner to copy it"
            )
            time.sleep(_POLL_S)
            survey = self._survey()
            if survey.empty_shards:
                continue
            if self._is_lost(survey):
                seals = []
                self._ask(survey)
            elif not seals and not survey.wants_checkpoint:  # only one that began after the request ends that
                seals = latest_seals(survey)
        return seals

    def _ask(self, survey: Survey) -> None:
        self._before = survey
        run(upkeep.position(self._copy, Positioning(wants_checkpoint=True), wall_clock()))

    def _is_lost(self, survey: Survey) -> bool:
        """Whether Redis has been emptied or rolled back since the request."""
        if survey.set_up_at != self._before.set_up_at:
            return True
        new_ids = {seal.id for seal in latest_seals(survey)} - {seal.id for seal in latest_seals(self._before)}
        return not survey.wants_checkpoint and not new_ids

    def _survey(self) -> Survey:
        """Raises if no checkpoint can come."""
        survey = run(queries.survey(self._copy, wall_clock()))
        if HALT in survey.problems:
            raise PoolStreamError(f"A halted pool gets no checkpoint. {survey.problems[HALT]}")
        if not live_workers(self._config, self._stores):
            raise PoolStreamError(
                "No worker is running, and only a worker takes checkpoints. Start one with `pool-stream run`."
            )
        return survey

    def _are_published(self, seals: list[Seal]) -> bool:
        ends = self._cluster.ends(self._journal_positions)
        for _, messages in history.read_topics(self._config, self._journal_positions, ends):
            for value in filter(journal.may_tell_start, (message.value() for message in messages)):
                record = journal.decode(value, self._layout.journal.partitions)
                if isinstance(record, journal.RestorePoint) and record.pool_id == self._pool_id:
                    self._published.update((record.shard, seal.id) for seal in record.seals)
        self._journal_positions = ends
        return all((shard, seal.id) in self._published for shard, seal in enumerate(seals))

    def _standstill(self, patience_s: float, *, is_sealed: bool) -> PoolStreamError:
        what = "has not reached the journal" if is_sealed else "has not been taken"
        workers = live_workers(self._config, self._stores).values()
        told = (one.troubles.get(f"checkpoints {self._pool_id}") or one.warnings.get("checkpoints") for one in workers)
        cause = next(filter(None, told), "`pool-stream status` shows what holds the pool's owner up.")
        return PoolStreamError(f"The checkpoint {what} in {patience_s:.0f} s. The request stands. {cause}")
