"""One reader's go at some copies that are behind. Whatever is still wanted afterwards gets another.

It loads those that are empty, places their cursors, and then applies the journal, the outcomes
and the recalls, in that order. The journal must come first, or items that were long dispatched
would evict the ones still waiting. It shares nothing with the loop but `Wanted`, and Redis,
where a record takes effect once whoever offers it.

Copies share a reading only if they are about as far behind, so none waits long for another.

As a rule each worker reads the partitions that are assigned to it. But a copy that is restored
*in order* gets all its recalls from its pool's owner, merged by their timestamps: an update that
overtook its recall would find no item, and a withdrawal could be forgotten before the recall came.

A partition that needs an absent schema registry is waited for. Only outcomes are then left
to a later reading, if recalls are wanted too, so that those are not held up.
"""

import math
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import structlog

from pool_stream.clock import Clock
from pool_stream.domain.partition import JOURNAL, OUTCOMES, RECALLS, Partition
from pool_stream.domain.pool.state import HALT
from pool_stream.domain.recovery import costs
from pool_stream.domain.recovery.cursors import Positioning
from pool_stream.kafka.clients import KafkaTrouble
from pool_stream.kafka.merging import AnyReader, MergingReader
from pool_stream.kafka.reader import Reader
from pool_stream.kafka.topics import Cluster
from pool_stream.store import checkpoints, queries, upkeep
from pool_stream.store.jobs import run_all
from pool_stream.store.shards import Key, StoredPool
from pool_stream.store.survey import Survey
from pool_stream.worker.intake.feed import Feed, Takers
from pool_stream.worker.recovery.loading import Loader
from pool_stream.worker.recovery.positioning import Origin, Placing
from pool_stream.worker.recovery.wanted import Wanted
from pool_stream.worker.schedule import Timer
from pool_stream.worker.setup import Setup
from pool_stream.worker.telemetry.reporter import Reporter

log = structlog.get_logger()

_STAGES = (JOURNAL, OUTCOMES, RECALLS)
_AHEAD_OFFSETS = 10_000
_MAX_DISTANCE = 5
_OWNER_WAIT_S = 0.5
_WAIT_S = 0.02
_RETRY_S = 1.0
_NEXT_READING_S = 0.1

_Partitions = dict[Key, set[Partition]]  # what each copy takes in one stage
T = TypeVar("T")


def distance_of(seconds: float) -> int:
    """0 for a copy that is whole within a second, 1 within four, 2 within sixteen, and so on."""
    return 0 if seconds < 1 else min(_MAX_DISTANCE, 1 + int(math.log(seconds, 4)))


@dataclass(eq=False)
class Reading:
    keys: set[Key]  # of the copies that it still has
    distance: int  # see `distance_of`
    wanted: Wanted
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
            self._place_cursors(self._survey())
            self._read_cursors()
            if self.keys:
                with Reader(self.cluster.config) as reader:
                    for role in _STAGES:
                        self._read(role, reader)
        except KafkaTrouble as trouble:
            self.reporter.troubles.report("kafka catch-up", trouble)
            retry_s = _RETRY_S
        self._release(self.keys, retry_s)

    def _release(self, keys: Iterable[Key], retry_s: float, *, distance: int = 0) -> None:
        for key in list(keys):
            self.keys.discard(key)
            self.wanted.release(key, self.clock.steady_s() + retry_s, distance=distance)

    def _survey(self) -> dict[StoredPool, Survey]:
        setup = self.latest_setup()
        copies = [copy for key in self.keys if (copy := setup.copy(key))]
        surveys = self.reporter.answered(run_all({copy: queries.survey(copy, 0) for copy in copies}))
        self._release(self.keys - {copy.key for copy in surveys}, _RETRY_S)
        for copy, survey in surveys.items():
            self._release_if_further(copy, self._distance(copy, survey))
        return self._still_here(surveys)

    def _distance(self, copy: StoredPool, survey: Survey) -> int:
        wanted = {partition.name: offset for partition, offset in self.wanted.offsets(copy.key).items()}
        distance = distance_of(costs.catch_up_s(survey.cursors, wanted))
        return max(1, distance) if survey.empty_shards or survey.in_order else distance

    def _release_if_further(self, copy: StoredPool, distance: int) -> None:
        if distance > self.distance:
            self._release([copy.key], 0, distance=distance)

    def _still_here(self, by_copy: Mapping[StoredPool, T]) -> dict[StoredPool, T]:
        return {copy: value for copy, value in by_copy.items() if copy.key in self.keys}

    def _place_cursors(self, surveys: dict[StoredPool, Survey]) -> None:
        if not surveys:
            return
        truncated = {copy: self.wanted.truncated(copy.key) for copy in surveys}
        placing = Placing(self.cluster, self.latest_setup(), surveys, self.clock.now())
        placing.find_starts(behind=[copy for copy, survey in surveys.items() if self._distance(copy, survey)])
        self._discard({copy: survey for copy, survey in surveys.items() if placing.is_outdated(copy)})
        origins = {copy: placing.origin(copy) for copy, survey in surveys.items() if survey.empty_shards}
        self._load(placing, origins)
        self._give_up_loading({c: one for c, one in origins.items() if one.passed_over or surveys[c].half_loaded})

        plans = {copy: placing.plan(copy, origins.get(copy), truncated[copy]) for copy in self._still_here(surveys)}
        for copy, plan in plans.items():
            self.reporter.problems(copy.rules.pool_id, plan.problems, is_news=True)
            if not surveys[copy].in_order:  # or the waiting workers would keep moving its owner's goals
                self._add_goals(copy, plan)
        jobs = {copy: upkeep.position(copy, plan, self.clock.now()) for copy, plan in plans.items()}
        placed = self.reporter.answered(run_all(jobs))
        self._release(self.keys - {copy.key for copy in placed}, _RETRY_S)
        for copy, in_every_shard in placed.items():
            if in_every_shard:
                self.wanted.was_reset(copy.key, truncated[copy])

    def _add_goals(self, copy: StoredPool, plan: Positioning) -> None:
        for partition, offset in self.wanted.offsets(copy.key).items():
            if partition.role != JOURNAL:
                plan.goals[partition.name] = max(offset, plan.goals.get(partition.name, 0))

    def _discard(self, outdated: Mapping[StoredPool, Survey]) -> None:
        for copy in outdated:
            log.info("a copy is far behind the checkpoint, and is emptied", pool=copy.key[1], store=copy.link.role)
        now = self.clock.now()
        self.reporter.answered(run_all({c: checkpoints.discard(c, one.set_up_at, now) for c, one in outdated.items()}))
        self._release([copy.key for copy in outdated], _NEXT_READING_S)

    def _load(self, placing: Placing, origins: Mapping[StoredPool, Origin]) -> None:
        """Only the owner does, or two workers would keep cutting each other short."""
        for copy, origin in origins.items():
            if origin.checkpoint and self._may_load(copy):
                self._release_if_further(copy, distance_of(placing.restore_s(origin.checkpoint)))
            elif origin.checkpoint:
                self._release([copy.key], _OWNER_WAIT_S)
        if wanted := {copy: origin for copy, origin in self._still_here(origins).items() if origin.checkpoint}:
            settled = Loader(placing, self._may_load, self.cluster, self.reporter, self.clock).load(wanted)
            self._release([copy.key for copy in wanted.keys() - settled], _RETRY_S)
            placing.look_again()

    def _may_load(self, copy: StoredPool) -> bool:
        return self.wanted.leads(copy.key) and not self.closed.is_set()

    def _give_up_loading(self, origins: Mapping[StoredPool, Origin]) -> None:
        """These may be half loaded. Those that start from history must be empty."""
        now = self.clock.now()
        jobs = {
            copy: checkpoints.give_up_loading(copy, origin.shards, now)
            for copy, origin in self._still_here(origins).items()
            if self._may_load(copy) and not origin.checkpoint
        }
        self.reporter.answered(run_all(jobs))

    def _read_cursors(self) -> None:
        """From Redis again, since another worker may have placed them first."""
        surveys = self._survey()
        self._go_ahead_of_intake(surveys)
        for copy, survey in surveys.items():
            if survey.empty_shards or HALT in survey.problems:
                self._release([copy.key], _RETRY_S)
                continue
            cursors = {Partition.named(name): offset for name, offset in survey.cursors.items()}
            self._cursors[copy.key] = cursors
            self.wanted.reached(copy.key, cursors)
            if survey.in_order:
                behind = [one for one in self.latest_setup().layout.of_role(RECALLS) if one.name in survey.behind]
                self._in_order[copy.key] = {one: survey.furthest[one.name] for one in behind}

    def _go_ahead_of_intake(self, surveys: Mapping[StoredPool, Survey]) -> None:
        """A new deployment's live intake first reads the history, for its dead letters. New recalls don't wait."""
        ahead = [
            (copy, partition)
            for copy, survey in surveys.items()
            for partition, offset in self.wanted.offsets(copy.key).items()
            if partition.role == RECALLS and survey.cursors.get(partition.name, 0) - offset > _AHEAD_OFFSETS
        ]
        ends = self.cluster.ends({partition for _, partition in ahead})
        for copy, partition in ahead:
            self.wanted.want(copy.key, partition, ends[partition])

    def _read(self, role: str, plain_reader: Reader) -> None:
        setup = self.latest_setup()
        if role == RECALLS:
            led_by_others = [key for key, goals in self._in_order.items() if goals and not self.wanted.leads(key)]
            self._release(self.keys.intersection(led_by_others), _RETRY_S)
        partitions = self._partitions_to_read(role, setup)
        starts: dict[Partition, int] = {}
        for key, of_copy in partitions.items():
            for partition in of_copy:
                cursor = self._cursors[key][partition]
                starts[partition] = min(cursor, starts.get(partition, cursor))
        # The journal is read to its end, whatever is wanted: only a pool's owner knows how far that is.
        ends = self.cluster.ends(starts) if role == JOURNAL else {}
        reader: AnyReader = plain_reader
        if role == RECALLS and self.keys & self._in_order.keys():
            reader = MergingReader(plain_reader, self.cluster.ends(starts))

        by_pool = {key[1]: key for key, of_copy in partitions.items() if of_copy}
        feed = Feed(role, setup, reader, self.reporter)
        feed.follow(setup, by_pool)
        feed.open(starts)
        takers = partial(self._takers, by_pool, partitions)
        offered = dict(starts)  # to everyone
        everyone = Timer()
        while self._goes_on(role, partitions, offered, ends):
            fetched = feed.gather(_WAIT_S)
            if role == OUTCOMES and feed.held and self._wants_recalls():
                self._left_for_later |= feed.held
            fetched.raise_if_stuck()
            everyone_is_due = everyone.is_due(self.clock.steady_s())
            if offered == feed.positions and not everyone_is_due:  # an idle partition can be wanted too
                continue
            to_everyone = everyone_is_due or len(partitions) == 1 or not fetched.full
            took_it = self._offer(feed, takers, to_everyone)
            if to_everyone:
                for key in took_it:
                    self.wanted.reached(key, {one: feed.positions[one] for one in partitions[key]})
                offered = dict(feed.positions)
                everyone.set(self.clock.steady_s() + setup.chore_period_s)
        feed.close(starts)

    def _wants_recalls(self) -> bool:
        return any(one.role == RECALLS for key in self.keys for one in self._wanted_of(key, {}))

    def _wanted_of(self, key: Key, offered: dict[Partition, int]) -> set[Partition]:
        goals = self._in_order.get(key, {})
        return self.wanted.offsets(key).keys() | {one for one, goal in goals.items() if offered.get(one, 0) < goal}

    def _partitions_to_read(self, role: str, setup: Setup) -> _Partitions:
        partitions = {}
        for key in self.keys:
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
        return [(copy, partitions[key])] if copy and key in self.keys else []

    def _offer(self, feed: Feed, takers: Takers, to_everyone: bool) -> list[Key]:
        """Gives the copies that took it. The others are released."""
        results = run_all(feed.jobs(takers, self.clock.now(), to_everyone=to_everyone))
        answers = self.reporter.applied(results)
        self._release([copy.key for copy in results if copy not in answers], _RETRY_S)
        self._release([copy.key for copy, applied in answers.items() if applied.gaps], 0)
        return [copy.key for copy in answers if copy.key in self.keys]

    def _goes_on(
        self, role: str, partitions: _Partitions, offered: dict[Partition, int], ends: dict[Partition, int]
    ) -> bool:
        """Whether any copy needs more of this stage. Releases those that are done, or that need a new reading."""
        stages_so_far = _STAGES[: _STAGES.index(role) + 1]
        pool_ids = self.latest_setup().pools
        goes_on = False
        for key in list(self.keys):
            wanted = self._wanted_of(key, offered) - self._left_for_later
            # What an earlier stage would have read, or this one does not, takes a new reading.
            is_overtaken = any(one.role in stages_so_far and one not in partitions[key] for one in wanted)
            if not wanted:
                # Until the next round says otherwise, one that this worker leads would be taken up again at once.
                self._release([key], _RETRY_S if self.wanted.leads(key) else 0)
            elif is_overtaken or self.wanted.truncated(key) or key[1] not in pool_ids:
                self._release([key], _NEXT_READING_S)
            else:
                goes_on |= any(one in wanted or offered[one] < ends.get(one, 0) for one in partitions[key])
        return goes_on and not self.closed.is_set()
