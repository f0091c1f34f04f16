"""The loop. `Session.step` is one turn of it.

A session lasts as long as the topics keep their identity. When one is re-created, a new session starts.
"""

import time
from collections.abc import Collection

from pool_stream.background import in_background
from pool_stream.clock import Clock
from pool_stream.domain.partition import JOURNAL, OUTCOMES, RECALLS, Partition
from pool_stream.kafka.clients import KafkaTrouble
from pool_stream.kafka.group import Group
from pool_stream.kafka.topics import Cluster
from pool_stream.kafka.transactions import InDoubt, Truncated
from pool_stream.worker.dispatch.owned import State
from pool_stream.worker.dispatch.rounds import Result, Rounds
from pool_stream.worker.dispatch.sweeper import Sweeper
from pool_stream.worker.dispatch.timeouts import OutcomeEnds
from pool_stream.worker.intake.live import Intake
from pool_stream.worker.recovery.catch_up import CatchUp
from pool_stream.worker.recovery.checkpointer import Checkpointer
from pool_stream.worker.schedule import BUSY_WAIT_S, Schedule
from pool_stream.worker.setup import Setup
from pool_stream.worker.telemetry.dead_letters import DeadLetterTally
from pool_stream.worker.telemetry.reporter import Reporter

_FAREWELL_S = 3.0  # for the last rounds


class Session:
    def __init__(
        self, worker_id: str, setup: Setup, cluster: Cluster, tally: DeadLetterTally, reporter: Reporter, clock: Clock
    ) -> None:
        self.setup = setup
        self.outcome_ends: OutcomeEnds | None = None  # the lag watcher replaces it
        self._reporter = reporter
        self._clock = clock
        self._schedule = Schedule()
        self._sweeper = Sweeper(reporter, clock)
        self._catch_up = CatchUp(setup, cluster, reporter, clock)
        self.checkpointer = Checkpointer(lambda: self.setup, cluster, reporter, clock)
        self._checkpointing = in_background(self.checkpointer.run)
        self.group = Group(setup.config, worker_id, lambda trouble: reporter.troubles.report("group", trouble))
        # Outcomes have a reader of their own, so that a flood of recalls can't starve the reviewers.
        self._outcomes = Intake(OUTCOMES, setup, cluster, self._catch_up, reporter, clock)
        self._recalls = Intake(RECALLS, setup, cluster, self._catch_up, reporter, clock)
        self.intakes = [self._outcomes, self._recalls]
        self._rounds = Rounds(worker_id, cluster, self.group, self.intakes, self._catch_up, tally, reporter, clock)
        self.ownership = self._rounds.ownership

    def step(self) -> None:
        """Nothing here waits long, except a transaction with a broker in trouble."""
        # 1. Learn which partitions the consumer group has given us, or taken away.
        self._follow_group()

        # 2. Apply a batch of outcomes, and one of recalls, to the pools.
        intake_has_more = self._take_in()

        # 3. Send the best items, if it is time.
        if self._schedule.round_is_due(self._clock.read(), intake_has_more):
            self._round(dispatch=True)
            self._sweeper.plan(self.setup, self.ownership.pools.values())
            self.checkpointer.serve([pool_id for pool_id, owned in self.ownership.pools.items() if owned.is_sound])

        # 4. Start readers for the copies of pools that have fallen behind.
        self._catch_up.step()

        # 5. Expire a few items and marks.
        self._sweeper.step(self.setup)

        if self._checkpointing.done():  # only by a fault of ours, which must stop the worker
            self._checkpointing.result()

    def adopt(self, setup: Setup) -> None:
        has_new_rules = setup.config is not self.setup.config
        self.setup = setup
        self._catch_up.adopt(setup)
        for intake in self.intakes:
            intake.adopt(setup)
        if has_new_rules:
            self._rounds.reload(setup)

    def finish(self) -> None:
        """Publishes what is pending, so that the next owner repeats nothing."""
        deadline_s = self._clock.steady_s() + _FAREWELL_S
        for intake in self.intakes:
            intake.wind_up()
        while self.group.joined and self._round(dispatch=False) is not Result.DONE:
            if self._clock.steady_s() >= deadline_s:
                break
            time.sleep(BUSY_WAIT_S)
            self._follow_group()
        self._rounds.hand_over(self.setup)

    def wait_for_redis(self) -> None:
        for intake in self.intakes:
            intake.finish()

    def close(self) -> None:
        self.checkpointer.close()
        self._catch_up.close()
        self._rounds.close()
        self.group.close()
        for intake in self.intakes:
            intake.close()

    def _follow_group(self) -> None:
        partitions = self.setup.layout.partitions
        self._assign(revoked=[partitions[key] for key in self.group.poll() if key in partitions])

    def _assign(self, revoked: Collection[Partition]) -> None:
        # A partition that was just added waits here until the layout has it.
        assigned = [one for key, one in self.setup.layout.partitions.items() if key in self.group.assigned]
        for intake in self.intakes:
            intake.assign([one for one in assigned if one.role == intake.role], revoked)
        self._rounds.assign(self.setup, [one for one in assigned if one.role == JOURNAL], revoked)
        if revoked:
            self._catch_up.forget(revoked)

    def _take_in(self) -> bool:
        """Gives whether more records are waiting."""
        more_outcomes = self._outcomes.step(0)
        wait_s = 0 if more_outcomes else self._schedule.wait_s(self._clock.read(), self._sweeper.is_busy)
        more_recalls = self._recalls.step(wait_s)
        wants_commit = any(intake.wants_commit for intake in self.intakes)
        self._schedule.set_urgent(wants_commit or bool(self.ownership.awaited))
        return more_outcomes or more_recalls

    def _round(self, *, dispatch: bool) -> Result:
        self.wait_for_redis()
        started = self._clock.read()
        late_s = max(0, -self._schedule.due_in_ms(started)) / 1000
        result = self._try_round(dispatch)
        ended = self._clock.read()
        if result is Result.NOT_RUN:
            self._schedule.round_failed(started, ended)
            return result

        pools = self.ownership.pools.values()
        self._schedule.round_ran(started, ended, (owned.dispatch_at for owned in pools))
        self._schedule.set_urgent(False)  # until intake has had a look
        if result is Result.MORE_TO_PUBLISH or any(owned.state is not State.RUNNING for owned in pools):
            self._schedule.come_back_soon(self.setup.chore_period_s)
        self._reporter.meter.round(late_s, ended.steady_s - started.steady_s)
        return result

    def _try_round(self, dispatch: bool) -> Result:
        troubles = self._reporter.troubles
        try:
            return self._rounds.run(self.setup, self.outcome_ends, dispatch=dispatch)
        except InDoubt as doubt:
            # Only Kafka knows what became of it. So the worker starts over, as if just given its partitions.
            troubles.report("transactions", f"{doubt} The pools are taken over again, which settles it.")
            self._assign(revoked=self.setup.layout.partitions.values())
        except Truncated as loss:
            self._assign(revoked=loss.ends)
            self._rounds.halt(self.setup, dict(loss.ends))
        except KafkaTrouble as trouble:
            troubles.report("transactions", trouble)
        return Result.NOT_RUN
