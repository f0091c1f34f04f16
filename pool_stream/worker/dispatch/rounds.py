"""The round, in which items leave their pools. `Rounds.run` has its steps.

Nothing is claimed before the commit, and Redis changes only after it. So wherever a round
is cut off, the journal tells what was sent, and `Owned` keeps any copy from being used
before it has read that.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from enum import Enum, auto

import structlog

from pool_stream.clock import Clock, Moment
from pool_stream.domain.partition import OUTCOMES, RECALLS, Partition
from pool_stream.domain.records.sources import versions
from pool_stream.kafka import journal
from pool_stream.kafka.group import Group
from pool_stream.kafka.topics import Cluster
from pool_stream.kafka.transactions import Outgoing
from pool_stream.store import changes, queries
from pool_stream.store.jobs import run_all
from pool_stream.store.link import StoreTrouble
from pool_stream.store.notes import Memory
from pool_stream.store.shards import StoredPool
from pool_stream.store.survey import Survey
from pool_stream.worker.dispatch import picks, settling
from pool_stream.worker.dispatch.commits import Committed, Committer, Transaction
from pool_stream.worker.dispatch.journal_guard import JournalGuard
from pool_stream.worker.dispatch.notes import OwnersNotes
from pool_stream.worker.dispatch.owned import Owned
from pool_stream.worker.dispatch.ownership import Ownership
from pool_stream.worker.dispatch.picks import Pick
from pool_stream.worker.dispatch.timeouts import OutcomeEnds
from pool_stream.worker.intake.live import Intake
from pool_stream.worker.recovery.catch_up import CatchUp
from pool_stream.worker.schedule import Stopwatch, Timer
from pool_stream.worker.setup import Setup
from pool_stream.worker.telemetry.dead_letters import DeadLetterTally
from pool_stream.worker.telemetry.reporter import Reporter

log = structlog.get_logger()

_FENCE_PATIENCE_S = 5.0
_IDLE_CURSOR_PERIODS = 5  # chore periods between moves of idle pools' journal cursors


class Result(Enum):
    NOT_RUN = auto()
    MORE_TO_PUBLISH = auto()
    DONE = auto()


class Rounds:
    def __init__(
        self,
        worker_id: str,
        cluster: Cluster,
        group: Group,
        intakes: Sequence[Intake],
        catch_up: CatchUp,
        tally: DeadLetterTally,
        reporter: Reporter,
        clock: Clock,
    ) -> None:
        self.ownership = Ownership()
        self._worker_id = worker_id
        self._group = group
        self._intakes = intakes
        self._catch_up = catch_up
        self._tally = tally
        self._reporter = reporter
        self._clock = clock
        self._committer = Committer(cluster.config, worker_id, reporter, clock, self._take_in_meanwhile)
        self._guard = JournalGuard(cluster, reporter)
        self._notes = OwnersNotes(worker_id, reporter)
        self._without_fence = Stopwatch()
        self._idle_cursors = Timer()
        self._journal_ends: dict[Partition, int] = {}  # as they were when idle cursors were last moved

    def run(self, setup: Setup, outcome_ends: OutcomeEnds | None, *, dispatch: bool) -> Result:
        """Raises InDoubt or Truncated. Without `dispatch`, it only publishes what waits."""
        # 1. Fence: capture our place in the group, before anything is read that the commit rests on.
        now = self._clock.read()
        fence = self._fence(now)
        if fence is None:
            return Result.NOT_RUN

        # 2. Survey every copy of every pool. That decides which copy, if any, may be dispatched from.
        self._survey(setup, now)

        # 3. Pick the best items, and the drops that wait.
        picked = self._pick(setup, now, dispatch)
        has_more = any(pick.outbox.more for pick in picked)

        halts = self._guard.news(setup.layout.journal.partitions, now)
        for transaction in self._committer.divide(picked, self._intakes, self._takeovers(setup, now), halts):
            # 4. Commit the records, their journal entries and our offsets. The broker checks the fence.
            committed = self._committer.commit(transaction, fence, self._guard.reached)
            if committed is None:
                has_more = True
                continue
            # 5. Settle: Redis follows the journal.
            self._settle(setup, transaction, committed)

        # 6. Tend the pools.
        self._time_out_reviews(setup, outcome_ends, now)
        self._move_idle_cursors(setup, now)
        self._guard.record_halts(setup, now)
        self._leave_notes(setup)
        return Result.MORE_TO_PUBLISH if has_more else Result.DONE

    def assign(self, setup: Setup, partitions: Collection[Partition], revoked: Collection[Partition]) -> None:
        now = self._clock.read()
        self._guard.assign(partitions, revoked, now)
        if lost := self.ownership.assign(partitions, revoked):
            self._notes.save(setup, lost, now, with_report=False)
            self._log_change(gained=0, lost=len(lost))

    def reload(self, setup: Setup) -> None:
        before = len(self.ownership.pools)
        self.ownership.reload(setup.config.pools)
        self._take_pools(setup, lost=before - len(self.ownership.pools))

    def halt(self, setup: Setup, ends: dict[Partition, int]) -> None:
        self._guard.halt(setup, ends, self._clock.read())

    def hand_over(self, setup: Setup) -> None:
        self._notes.save(setup, self.ownership.pools.values(), self._clock.read(), with_report=False)

    def close(self) -> None:
        self._committer.close()

    def _fence(self, now: Moment) -> object | None:
        fence = self._group.fence() if self._committer.is_ready() else None
        had_waited = self._without_fence.held_s(True, now.steady_s) > _FENCE_PATIENCE_S
        waited_s = self._without_fence.held_s(fence is None, now.steady_s)
        if waited_s > _FENCE_PATIENCE_S:
            what = "its transactional producer to start" if self._group.joined else "its consumer group to take it in"
            self._reporter.troubles.report(
                "group wait",
                f"This worker has waited {waited_s:.0f} s for {what}, and dispatches nothing meanwhile. A worker "
                "that died is waited for until its session times out; if this lasts, a broker does not answer.",
            )
        elif had_waited:
            self._reporter.troubles.clear("group wait")
        return fence

    def _survey(self, setup: Setup, now: Moment) -> None:
        pools = self.ownership.pools.values()
        outcomes = [partition.name for partition in setup.layout.of_role(OUTCOMES)]
        jobs = {}
        for owned in pools:
            partitions = [owned.journal.name, *(outcomes if owned.rules.follows_dispatches else ())]
            for copy in setup.pools[owned.pool_id]:
                jobs[copy] = queries.survey(copy, now.ms, partitions, owned.observed(copy.link.role))
        answers = self._reporter.answered(run_all(jobs))
        self._catch_up.lead([copy for copy, survey in answers.items() if _awaits_owner(setup, survey)])
        for owned in pools:
            answering = [copy for copy in setup.pools[owned.pool_id] if copy in answers]
            active = owned.active
            owned.surveyed({copy.link.role: self._vet(setup, owned, copy, answers[copy]) for copy in answering}, now)
            if owned.active != active:
                log.warning("dispatching from another store", pool=owned.pool_id, store=owned.active)
        with_backfill = [
            copy
            for copy, survey in answers.items()
            if survey.backfills and self.ownership.pools[copy.rules.pool_id].is_current(copy.link.role)
        ]
        self._catch_up.backfill(with_backfill, self.ownership.pools)

    def _vet(self, setup: Setup, owned: Owned, copy: StoredPool, survey: Survey) -> Survey:
        """Acts on what a survey shows to be wrong, and gives it as the state machine should see it."""
        if not survey.reaches(owned.journal.name, owned.journal_end):
            self._catch_up.want(copy, owned.journal, owned.journal_end)
        survey = self._guard.surveyed(copy, owned.journal, survey)
        self._reporter.problems(owned.pool_id, survey.problems)
        if survey.behind:  # perhaps on a topic that is gone, which nobody will ever read
            behind = {name: left for name, left in survey.behind.items() if name in setup.layout.names}
            return replace(survey, behind=behind, has_no_room=copy.link.is_full())
        return survey

    def _pick(self, setup: Setup, now: Moment, dispatch: bool) -> list[Pick]:
        jobs = {}
        for owned in self.ownership.pools.values():
            if not owned.topics_seen(setup.layout.topics) and setup.layout_covers_rules:
                self._reporter.troubles.report(f"pool {owned.pool_id}", owned.trouble)
            if not owned.is_backing_off(now):
                takes_items = dispatch and owned.begin_dispatch(now)
                jobs[owned] = picks.pick(setup, self._reporter, owned, now.ms, takes_items=takes_items)
        picked = []
        for owned, pick in run_all(jobs).items():
            if isinstance(pick, StoreTrouble):
                self._reporter.troubles.report(f"redis {owned.active}", pick)
            elif pick.records or pick.outbox.digests:
                picked.append(pick)
            else:
                pick.tell_planner()  # that nothing was found
        return picked

    def _takeovers(self, setup: Setup, now: Moment) -> dict[Partition, Outgoing]:
        awaited = self.ownership.awaited & self._guard.reached.keys()
        if not awaited:
            return {}
        topics = setup.config.topics
        inputs = versions((*topics.recalls, *topics.outcomes))
        takeover = journal.Takeover(self._worker_id, inputs, partitions=setup.layout.journal.partitions, at=now.ms)
        return {one: Outgoing(one.topic, None, journal.encode(takeover), one.number) for one in awaited}

    def _take_in_meanwhile(self) -> bool:
        """While the brokers are waited for. To the round, that is like another worker's intake."""
        return any(intake.step_briefly() for intake in self._intakes)

    def _settle(self, setup: Setup, transaction: Transaction, committed: Committed) -> None:
        last_offsets = dict(committed.takeovers)
        last_offsets |= {pick.owned.journal: offsets[-1] for pick, offsets in committed.picks.items() if offsets}
        for partition, offset in last_offsets.items():
            self.ownership.wrote(partition, offset)
            self._guard.has_reached(partition, offset + 1)
        if transaction.halts:
            self._guard.news_committed()
        settling.settle(setup, self._reporter, committed.picks, self._clock.now())
        for intake, progress in committed.progress.items():
            intake.committed(progress)
        self._tally.add(committed.records)
        if committed.takeovers:
            self._take_pools(setup)

    def _take_pools(self, setup: Setup, lost: int = 0) -> None:
        """Those whose journal partition is taken over, and that are not owned yet."""
        journals = {pool_id: setup.layout.journal_partition(pool_id) for pool_id in setup.pools}
        new = [
            pool_id
            for pool_id, partition in journals.items()
            if self.ownership.end(partition) is not None and pool_id not in self.ownership.pools
        ]
        memories = self._notes.memories(setup, new)
        self.ownership.take((setup.config.pools[one], journals[one], memories.get(one, Memory())) for one in new)
        if new or lost:
            self._log_change(gained=len(new), lost=lost)

    def _log_change(self, gained: int, lost: int) -> None:
        log.info("owned pools changed", owned=len(self.ownership.pools), gained=gained, lost=lost)

    def _time_out_reviews(self, setup: Setup, outcome_ends: OutcomeEnds | None, now: Moment) -> None:
        jobs = {}
        for owned in self.ownership.pools.values():
            for copy in setup.pools[owned.pool_id]:
                overdue = owned.overdue(copy.link.role)
                if overdue and (at := owned.begin_timeouts(copy.link.role, outcome_ends, now)):
                    jobs[copy] = changes.time_out(copy, overdue, at)
        self._reporter.applied(run_all(jobs))

    def _move_idle_cursors(self, setup: Setup, now: Moment) -> None:
        """Past other pools' journal records, or retention would one day overtake a pool that sends nothing."""
        if not self._idle_cursors.is_due(now.steady_s):
            return
        self._idle_cursors.set(now.steady_s + _IDLE_CURSOR_PERIODS * setup.chore_period_s)
        pools = self.ownership.pools.values()
        # Only those that have written nothing since the last time. A busy pool moves its own.
        idle = [owned for owned in pools if owned.journal_end < self._journal_ends.get(owned.journal, 0)]
        ends = {owned.journal: self.ownership.end(owned.journal) or 0 for owned in pools}
        settling.follow_journal(setup, self._reporter, {owned: (ends[owned.journal], []) for owned in idle}, now.ms)
        self._journal_ends = ends

    def _leave_notes(self, setup: Setup) -> None:
        now = self._clock.read()
        due = [owned for owned in self.ownership.pools.values() if owned.note_is_due(now)]
        self._notes.save(setup, due, now)
        self._tally.keep()


def _awaits_owner(setup: Setup, survey: Survey) -> bool:
    if not survey.in_order:
        return bool(survey.empty_shards)
    return any(partition.name in survey.behind for partition in setup.layout.of_role(RECALLS))
