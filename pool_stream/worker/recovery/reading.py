"""One reader's go at some copies that are behind. Whatever is still wanted afterwards gets another.

After its `Preparation` it applies the journal, the outcomes and the recalls, in that order.
The journal must come first, or items that were long dispatched would evict the ones still
waiting. It shares nothing with the loop but `Wanted`, and Redis, where a record takes
effect once whoever offers it.

As a rule each worker reads the partitions that are assigned to it. But a copy that is restored
*in order* gets all its recalls from its pool's owner, merged by their timestamps: an update that
overtook its recall would find no item, and a withdrawal could be forgotten before the recall came.

A partition that needs an absent schema registry is waited for. Only outcomes are then left
to a later reading, if recalls are wanted too, so that those are not held up.
"""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from pool_stream.clock import Clock
from pool_stream.domain.partition import JOURNAL, OUTCOMES, RECALLS, Partition
from pool_stream.domain.pool.state import HALT
from pool_stream.kafka.clients import KafkaTrouble
from pool_stream.kafka.merging import AnyReader, MergingReader
from pool_stream.kafka.reader import Reader
from pool_stream.kafka.topics import Cluster
from pool_stream.store import queries
from pool_stream.store.jobs import run_all
from pool_stream.store.shards import Key, StoredPool
from pool_stream.store.survey import Survey
from pool_stream.worker.intake.feed import Feed, Takers
from pool_stream.worker.recovery.claim import NEXT_READING_S, RETRY_S, Claim
from pool_stream.worker.recovery.preparation import Preparation
from pool_stream.worker.schedule import Timer
from pool_stream.worker.setup import Setup
from pool_stream.worker.telemetry.reporter import Reporter

_STAGES = (JOURNAL, OUTCOMES, RECALLS)
_AHEAD_OFFSETS = 10_000
_WAIT_S = 0.02

_Partitions = dict[Key, set[Partition]]  # what each copy takes in one stage


@dataclass(eq=False)
class Reading:
    claim: Claim
    latest_setup: Callable[[], Setup]  # a long reading follows reloads
    closed: threading.Event
    cluster: Cluster
    reporter: Reporter
    clock: Clock
    _cursors: dict[Key, dict[Partition, int]] = field(default_factory=dict)
    _in_order: dict[Key, dict[Partition, int]] = field(default_factory=dict)  # each such copy's goals
    _left_for_later: set[Partition] = field(default_factory=set)

    def run(self) -> None:
        retry_s = 0.0
        try:
            if surveys := self._survey():
                preparation = Preparation(self.claim, surveys, self.closed, self.cluster, self.reporter, self.clock)
                preparation.run(self.latest_setup())
            self._read_cursors()
            if self.claim.keys:
                with Reader(self.cluster.config) as reader:
                    for role in _STAGES:
                        self._read(role, reader)
        except KafkaTrouble as trouble:
            self.reporter.troubles.report("kafka catch-up", trouble)
            retry_s = RETRY_S
        self.claim.release(self.claim.keys, retry_s)

    def _survey(self) -> dict[StoredPool, Survey]:
        setup = self.latest_setup()
        copies = [copy for key in self.claim.keys if (copy := setup.copy(key))]
        surveys = self.reporter.answered(run_all({copy: queries.survey(copy, 0) for copy in copies}))
        self.claim.release(self.claim.keys - {copy.key for copy in surveys}, RETRY_S)
        for copy, survey in surveys.items():
            self.claim.release_if_further(copy, self.claim.distance(copy, survey))
        return self.claim.still_has(surveys)

    def _read_cursors(self) -> None:
        """From Redis again, since another worker may have placed them first."""
        surveys = self._survey()
        self._go_ahead_of_intake(surveys)
        for copy, survey in surveys.items():
            if survey.empty_shards or HALT in survey.problems:
                self.claim.release([copy.key], RETRY_S)
                continue
            cursors = {Partition.named(name): offset for name, offset in survey.cursors.items()}
            self._cursors[copy.key] = cursors
            self.claim.wanted.reached(copy.key, cursors)
            if survey.in_order:
                behind = [one for one in self.latest_setup().layout.of_role(RECALLS) if one.name in survey.behind]
                self._in_order[copy.key] = {one: survey.furthest[one.name] for one in behind}

    def _go_ahead_of_intake(self, surveys: Mapping[StoredPool, Survey]) -> None:
        """A new deployment's live intake first reads the history, for its dead letters. New recalls don't wait."""
        ahead = [
            (copy, partition)
            for copy, survey in surveys.items()
            for partition, offset in self.claim.wanted.offsets(copy.key).items()
            if partition.role == RECALLS and survey.cursors.get(partition.name, 0) - offset > _AHEAD_OFFSETS
        ]
        ends = self.cluster.ends({partition for _, partition in ahead})
        for copy, partition in ahead:
            self.claim.wanted.want(copy.key, partition, ends[partition])

    def _read(self, role: str, plain_reader: Reader) -> None:
        setup = self.latest_setup()
        if role == RECALLS:
            led_by_others = [key for key, goals in self._in_order.items() if goals and not self.claim.wanted.leads(key)]
            self.claim.release(self.claim.keys.intersection(led_by_others), RETRY_S)
        partitions = self._partitions_to_read(role, setup)
        starts: dict[Partition, int] = {}
        for key, of_copy in partitions.items():
            for partition in of_copy:
                cursor = self._cursors[key][partition]
                starts[partition] = min(cursor, starts.get(partition, cursor))
        # The journal is read to its end, whatever is wanted: only a pool's owner knows how far that is.
        ends = self.cluster.ends(starts) if role == JOURNAL else {}
        reader: AnyReader = plain_reader
        if role == RECALLS and self.claim.keys & self._in_order.keys():
            reader = MergingReader(plain_reader, self.cluster.ends(starts))

        by_pool = {key[1]: key for key, of_copy in partitions.items() if of_copy}
        feed = Feed(role, setup, reader, self.reporter)
        feed.follow(setup, by_pool)
        feed.open(starts)
        takers = partial(self._takers, by_pool, partitions)
        offered = dict(starts)  # to all its pools
        visit = Timer()
        while self._goes_on(role, partitions, offered, ends):
            fetched = feed.gather(_WAIT_S)
            if role == OUTCOMES and feed.held and self._wants_recalls():
                self._left_for_later |= feed.held
            fetched.raise_if_stuck()
            visit_is_due = visit.is_due(self.clock.steady_s())
            if offered == feed.positions and not visit_is_due:  # an idle partition can be wanted too
                continue
            visits_all = visit_is_due or len(partitions) == 1 or not fetched.full
            took_it = self._offer(feed, takers, visits_all)
            if visits_all:
                for key in took_it:
                    self.claim.wanted.reached(key, {one: feed.positions[one] for one in partitions[key]})
                offered = dict(feed.positions)
                visit.set(self.clock.steady_s() + setup.chore_period_s)
        feed.close(starts)

    def _wants_recalls(self) -> bool:
        return any(one.role == RECALLS for key in self.claim.keys for one in self._wanted_of(key, {}))

    def _wanted_of(self, key: Key, offered: dict[Partition, int]) -> set[Partition]:
        goals = self._in_order.get(key, {})
        return self.claim.wanted.offsets(key).keys() | {
            one for one, goal in goals.items() if offered.get(one, 0) < goal
        }

    def _partitions_to_read(self, role: str, setup: Setup) -> _Partitions:
        partitions = {}
        for key in self.claim.keys:
            wanted = self._wanted_of(key, {})
            if role == JOURNAL and wanted:
                candidates = {setup.layout.journal_partition(key[1])}
            elif role == RECALLS and key in self._in_order:
                candidates = set(setup.layout.of_role(RECALLS))
            else:
                candidates = {partition for partition in wanted if partition.role == role}
            partitions[key] = candidates & self._cursors[key].keys() if key[1] in setup.pools else set()
        return partitions

    def _takers(
        self, by_pool: dict[str, Key], partitions: _Partitions, pool_id: str
    ) -> list[tuple[StoredPool, set[Partition]]]:
        key = by_pool[pool_id]
        copy = self.latest_setup().copy(key)
        return [(copy, partitions[key])] if copy and key in self.claim.keys else []

    def _offer(self, feed: Feed, takers: Takers, visits_all: bool) -> list[Key]:
        """Gives the copies that took it. The others are released."""
        results = run_all(feed.jobs(takers, self.clock.now(), feed.pool_ids if visits_all else ()))
        answers = self.reporter.applied(results)
        self.claim.release([copy.key for copy in results if copy not in answers], RETRY_S)
        self.claim.release([copy.key for copy, applied in answers.items() if applied.gaps], 0)
        return [copy.key for copy in answers if copy.key in self.claim.keys]

    def _goes_on(
        self, role: str, partitions: _Partitions, offered: dict[Partition, int], ends: dict[Partition, int]
    ) -> bool:
        """Whether any copy needs more of this stage. Releases those that are done, or that need a new reading."""
        stages_so_far = _STAGES[: _STAGES.index(role) + 1]
        pool_ids = self.latest_setup().pools
        goes_on = False
        for key in list(self.claim.keys):
            wanted = self._wanted_of(key, offered) - self._left_for_later
            # What an earlier stage would have read, or this one does not, takes a new reading.
            is_overtaken = any(one.role in stages_so_far and one not in partitions[key] for one in wanted)
            if not wanted:
                # Until the next round says otherwise, one that this worker leads would be taken up again at once.
                self.claim.release([key], RETRY_S if self.claim.wanted.leads(key) else 0)
            elif is_overtaken or self.claim.wanted.truncated(key) or key[1] not in pool_ids:
                self.claim.release([key], NEXT_READING_S)
            else:
                goes_on |= any(one in wanted or offered[one] < ends.get(one, 0) for one in partitions[key])
        return goes_on and not self.closed.is_set()
