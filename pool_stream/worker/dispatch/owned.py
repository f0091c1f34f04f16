"""The state machine of a pool that this worker owns. It does no I/O and reads no clock.

Only its transitions set its fields: `surveyed`, `topics_seen`, `begin_dispatch`,
`journal_grew`, `committed`, `aborted`, `suspected`, `refused`, `reloaded`, `begin_timeouts` and `noted`.
A takeover makes a new one, and so does a commit in doubt, since only the journal can
tell what became of that.

The rule that keeps an item from being sent twice:

    A copy is *current* when it has applied the journal up to `journal_end`.
    Only a current copy is dispatched from.

`journal_end` starts behind this owner's takeover record, and so behind every dispatch of
earlier owners. It then moves behind each dispatch of ours. A current copy has therefore
removed every item that was ever sent.

A copy is *whole* when it is current and has also read all recalls and outcomes that it
should. Each survey decides the state anew, from the active copy:

    no answer                  UNAVAILABLE
    its journal lost records   HALTED, until a person acknowledges
    whole                      RUNNING
    anything else              RESTORING

What a restoring copy has yet to read may withdraw its items. So it dispatches only once the
restore has had far longer than one from a checkpoint takes, or has stood still.

With a standby, the other copy becomes the active one once it has been fitter for a while.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from enum import StrEnum

from pool_stream.clock import Moment
from pool_stream.domain.pacing.planner import Planner
from pool_stream.domain.partition import OUTCOMES, Partition
from pool_stream.domain.pool.state import HALT
from pool_stream.domain.records.events import Observation
from pool_stream.domain.recovery import costs
from pool_stream.domain.rules import PoolRules
from pool_stream.store.link import PRIMARY, STANDBY
from pool_stream.store.notes import Memory
from pool_stream.store.survey import Survey
from pool_stream.worker.dispatch.timeouts import OutcomeEnds, OutcomesRead
from pool_stream.worker.schedule import Stopwatch, Timer, next_on_grid

COMMON_GROUP = 0  # the transaction that all pools share while Kafka refuses none

FAIL_OVER_S = 1.0  # the primary gets this long to catch up before the standby takes over
FAIL_BACK_S = 10.0  # and must then be whole for this long
RESTORE_WAIT_S = 60.0  # and more for a large pool; after that, idle reviewers cost more than a withdrawn item
STANDSTILL_S = 15.0  # long enough for a dead worker's partitions to move
NO_ROOM_STANDSTILL_S = 3.0  # only dispatches make room
MAX_BACKOFF_S = 30.0


class State(StrEnum):
    STARTING = "starting"
    UNAVAILABLE = "unavailable"
    HALTED = "halted"
    RESTORING = "restoring"
    RUNNING = "running"
    # Only `shown_state` gives these two.
    PAUSED = "paused"
    BLOCKED = "blocked"


class Owned:
    def __init__(self, rules: PoolRules, journal: Partition, journal_end: int, memory: Memory) -> None:
        """The takeover. `memory` is what an earlier owner left; no promise rests on it."""
        self.rules = rules
        self.journal = journal
        self.journal_end = journal_end
        self.state = State.STARTING
        self.active = PRIMARY
        self.surveys: Mapping[str, Survey] = {}  # the latest, of the stores that answered
        self.planner = Planner(rules, memory.planner)
        self.dispatch_at = 0
        self.group = COMMON_GROUP
        self.journaled_version = ""  # of the rules that this owner last wrote to the journal

        self._applied: dict[str, int] = {}  # each answering store's journal cursor
        self._outcomes = _OutcomesSeen(memory)
        self._outcomes_read: dict[str, OutcomesRead] = defaultdict(OutcomesRead)  # by store
        self._other_is_fitter = Stopwatch()
        self._restore = _RestoreWait()
        self._may_dispatch = False
        self._missing_topic: str | None = None
        self._refusal: str | None = None
        self._refusals = 0  # in a row
        self._last_was_refused = False  # of its transactions, with or without a dispatch
        self._retry = Timer()
        self._note = Timer()

    # What is known

    @property
    def pool_id(self) -> str:
        return self.rules.pool_id

    @property
    def survey(self) -> Survey | None:
        return self.surveys.get(self.active)

    @property
    def trouble(self) -> str | None:
        if self._missing_topic:
            is_for_items = any(queue.topic == self._missing_topic for queue in self.rules.queues.values())
            other_mend = "pause its queue" if is_for_items else "remove that `cancel_topic`"
            return f"Topic {self._missing_topic} does not exist, or may not be used. Create it, or {other_mend}."
        return self._refusal

    @property
    def shown_state(self) -> State:
        if self.trouble:
            return State.BLOCKED
        if self.state is State.RUNNING and self.rules.paused:
            return State.PAUSED
        return self.state

    @property
    def is_sound(self) -> bool:
        """Whether a checkpoint would count. While Kafka refuses the pool's transactions, no seal gets out."""
        survey = self.surveys.get(PRIMARY)
        return survey is not None and not (survey.empty_shards or HALT in survey.problems or self._last_was_refused)

    def journal_lag(self, store: str) -> int:
        return max(0, self.journal_end - self._applied.get(store, 0))

    def is_current(self, store: str) -> bool:
        survey = self.surveys.get(store)
        if survey is None or survey.empty_shards or HALT in survey.problems:
            return False
        return self._applied.get(store, -1) >= self.journal_end

    def is_whole(self, store: str) -> bool:
        return self.is_current(store) and not self.surveys[store].behind

    def overdue(self, store: str) -> list[str]:
        """Ids whose review has timed out. None while outcomes are being caught up: theirs may be among those."""
        if not self.is_current(store):
            return []
        survey = self.surveys[store]
        if any(Partition.named(name).role == OUTCOMES for name in survey.behind):
            return []
        return survey.overdue

    def observed(self, store: str) -> list[str]:
        """How far each shard's observations have been read."""
        places = self._outcomes.places.get(store, [])
        return places if len(places) == self.rules.shards else ["0-0"] * self.rules.shards

    def is_backing_off(self, now: Moment) -> bool:
        return not self._retry.is_due(now.steady_s)

    def note_is_due(self, now: Moment) -> bool:
        return self._note.is_due(now.steady_s)

    def memory(self) -> Memory:
        """What the next owner starts from."""
        return Memory(planner=self.planner.dump(), observed=self._outcomes.places, newest_report=self._outcomes.newest)

    # Transitions

    def surveyed(self, surveys: Mapping[str, Survey], now: Moment) -> None:
        before = (self.state, self.active)
        self.surveys = surveys
        self._applied = {store: survey.cursors.get(self.journal.name, -1) for store, survey in surveys.items()}
        self._choose_store(now)
        self._choose_state(now)
        self._observe(now)
        if (self.state, self.active) != before:
            self._note.expire()

    def topics_seen(self, topics: Collection[str]) -> bool:
        """Gives whether every queue has its topics. A paused one gets no items, but still cancellations."""
        queues = self.rules.queues.values()
        wanted = [queue.topic for queue in queues if not queue.paused]
        wanted += [queue.cancel_topic for queue in queues if queue.cancel_topic]
        self._missing_topic = next((topic for topic in wanted if topic not in topics), None)
        return self._missing_topic is None

    def begin_dispatch(self, now: Moment) -> bool:
        """Gives whether this round may take items from the active copy."""
        interval_ms = self.rules.pacing.interval_ms
        # A time more than an interval away means that the clock has stepped back.
        is_early = 0 < self.dispatch_at - now.ms <= interval_ms
        if is_early or self._missing_topic or not self._may_dispatch:
            return False
        self.dispatch_at = next_on_grid(now.ms, interval_ms)
        return True

    def journal_grew(self, end: int, applied_in: Collection[str]) -> None:
        """The other copies are no longer current, until they have read those records from Kafka."""
        self.journal_end = end
        for store in applied_in:
            self._applied[store] = end

    def committed(self, *, dispatched: bool) -> None:
        self.journaled_version = self.rules.version
        self._last_was_refused = False
        # Only a dispatch shows that a queue's topic takes records again.
        if dispatched or not self._refusals:
            self.group = COMMON_GROUP
            self._refusals = 0
            self._refusal = None

    def aborted(self) -> None:
        """Nothing was claimed, so the next round just picks again."""
        self.dispatch_at = 0

    def suspected(self, group: int) -> None:
        """Kafka refused a record that may be ours. Until we know, we share a transaction only with this group."""
        self.group = group

    def refused(self, trouble: str, now: Moment) -> None:
        """Kafka refused a transaction that was ours alone."""
        self._retry.set(now.steady_s + min(MAX_BACKOFF_S, 2 ** min(self._refusals, 10)))
        self._refusals += 1
        self._refusal = trouble
        self._last_was_refused = True

    def reloaded(self, rules: PoolRules) -> None:
        """The change may be the mend of a refusal, so nothing is waited for."""
        self.rules = rules
        self.planner.set_rules(rules)
        self.dispatch_at = 0
        self._retry.expire()
        self._note.expire()

    def begin_timeouts(self, store: str, outcome_ends: OutcomeEnds | None, now: Moment) -> int | None:
        """Gives the time by which this copy's `overdue` dispatches are judged, or None if they have to wait."""
        if not self.rules.follows_dispatches:
            return now.ms
        # What a restore has yet to read may withdraw them, and they would be cancelled for the wrong reason.
        if outcome_ends is None or not (self.is_whole(store) or (store == self.active and self._may_dispatch)):
            return None
        return self._outcomes_read[store].up_to(outcome_ends, self.surveys[store].cursors)

    def noted(self, next_due_s: float) -> None:
        self._note.set(next_due_s)

    # The parts of `surveyed`

    def _choose_store(self, now: Moment) -> None:
        if self.active == PRIMARY:
            other = STANDBY
            patience_s = FAIL_OVER_S
            is_fitter = self.is_whole(STANDBY) and not self.is_whole(PRIMARY)
            is_fitter |= self.is_current(STANDBY) and PRIMARY not in self.surveys
        else:
            other = PRIMARY
            patience_s = FAIL_BACK_S if self.is_current(STANDBY) else FAIL_OVER_S
            is_fitter = self.is_whole(PRIMARY)
            is_fitter |= self.is_current(PRIMARY) and not self.is_current(STANDBY)
        if self._other_is_fitter.held_s(is_fitter, now.steady_s) >= patience_s:
            self.active = other
            self._other_is_fitter.reset()
            self._outcomes.expect_repeats()

    def _choose_state(self, now: Moment) -> None:
        survey = self.survey
        self._may_dispatch = False
        if survey is None:
            self.state = State.UNAVAILABLE
        elif HALT in survey.problems:
            self.state = State.HALTED
        elif self.is_whole(self.active):
            self.state = State.RUNNING
            self._may_dispatch = True
        else:
            self.state = State.RESTORING
            has_room = not survey.has_no_room and survey.must_review < self.rules.must_review_capacity
            self._may_dispatch = self._restore.is_over(survey, self.is_current(self.active), has_room, now.steady_s)
        if self.state is not State.RESTORING:  # an outage must not use up the patience
            self._restore = _RestoreWait()

    def _observe(self, now: Moment) -> None:
        self._outcomes.places |= {store: survey.observed for store, survey in self.surveys.items()}
        survey = self.survey
        if survey is None or survey.observing_again or not self.is_whole(self.active):
            self._outcomes.expect_repeats()
        if survey and (fresh := self._outcomes.fresh(survey.observations, now.ms)):
            self.planner.observe(fresh, now.ms)


class _RestoreWait:
    """A restore is waited for once, for a limited time, and only while it moves."""

    def __init__(self) -> None:
        self._restoring = Stopwatch()
        self._standing_still = Stopwatch()
        self._left = 0
        self._has_waited = False

    def is_over(self, survey: Survey, is_current: bool, has_room: bool, steady_s: float) -> bool:
        left = sum(survey.behind.values())
        # More is no progress: while records wait, each new attempt to read them moves the goal on.
        if left < self._left or not is_current:
            self._standing_still.reset()
        self._left = left
        if survey.empty_shards:  # a new loss, and so a new restore
            self._has_waited = False
        restoring_s = self._restoring.held_s(not survey.empty_shards, steady_s)
        still_s = self._standing_still.held_s(True, steady_s)
        patience_s = RESTORE_WAIT_S + 2 * costs.longest_replay_s(survey.entries, survey.marks)
        has_stalled = still_s >= (STANDSTILL_S if has_room else NO_ROOM_STANDSTILL_S)
        if is_current and (restoring_s >= patience_s or has_stalled):
            self._has_waited = True
        return is_current and self._has_waited


class _OutcomesSeen:
    """A copy that reads outcomes again observes them again, and the planner must see each only once."""

    def __init__(self, memory: Memory) -> None:
        self.places = memory.observed  # by store
        self.newest = memory.newest_report
        self._repeats_until = 0

    def expect_repeats(self) -> None:
        self._repeats_until = self.newest

    def fresh(self, observations: Sequence[Observation], now: int) -> list[Observation]:
        fresh = [one for one in observations if one.reported_at > self._repeats_until]
        if fresh:
            newest = max(one.reported_at for one in fresh)
            self.newest = max(self.newest, min(now, newest))
        return fresh
