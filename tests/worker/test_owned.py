"""Ownership and the state machine of an owned pool, as transcripts. No server, and no real time."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

import pool_stream
from pool_stream.clock import Moment
from pool_stream.domain.partition import Partition
from pool_stream.domain.records.events import Observation
from pool_stream.domain.rules import QueueRules
from pool_stream.store.link import PRIMARY, STANDBY
from pool_stream.store.notes import Memory
from pool_stream.store.survey import Survey
from pool_stream.worker.dispatch import owned as machine
from pool_stream.worker.dispatch.owned import State
from pool_stream.worker.dispatch.ownership import Ownership
from tests.support.pools import JOURNAL, OUTCOMES, RECALLS, T0, rules

PARTITION = Partition.named(JOURNAL)


def copy_at(journal, **fields):
    return Survey(cursors={JOURNAL: journal}, **fields)


class Worker:
    """What a round does to `Ownership`, with the answers of Kafka and Redis given by the test."""

    def __init__(self):
        self.ownership = Ownership()
        self.seconds = 0.0

    @property
    def now(self):
        return Moment(T0 + int(1000 * self.seconds), self.seconds)

    @property
    def pool(self):
        return self.ownership.pools["video"]

    def take_over(self, record_at):
        self.ownership.assign([PARTITION], revoked=[])
        assert self.ownership.awaited == {PARTITION}
        self.ownership.wrote(PARTITION, record_at)
        self.ownership.take([(rules(), PARTITION, Memory())])
        return self

    def round(self, after_s=1.0, **surveys):
        """Gives the store that is dispatched from, if any."""
        self.seconds += after_s
        self.pool.surveyed(surveys, self.now)
        may_go = not self.pool.is_backing_off(self.now) and self.pool.begin_dispatch(self.now)
        return self.pool.active if may_go else None


def test_a_new_owner_dispatches_only_once_redis_has_read_its_takeover_record():
    worker = Worker().take_over(record_at=40)
    assert (worker.ownership.awaited, worker.pool.state) == (set(), State.STARTING)
    # The last owner's final round is at offset 38, and it died before settling it.
    assert worker.round(primary=copy_at(38)) is None
    # However long that takes.
    assert worker.round(after_s=3600, primary=copy_at(40)) is None
    assert worker.pool.state is State.RESTORING
    assert worker.round(primary=copy_at(41)) == PRIMARY
    assert worker.pool.state is State.RUNNING


def test_a_copy_that_missed_a_settlement_is_not_used_until_it_has_read_it():
    worker = Worker().take_over(record_at=40)
    assert worker.round(primary=copy_at(41), standby=copy_at(41)) == PRIMARY
    worker.pool.journal_grew(45, applied_in=[STANDBY])
    assert (worker.pool.is_current(PRIMARY), worker.pool.is_current(STANDBY)) == (False, True)
    assert worker.round(primary=copy_at(41), standby=copy_at(45)) is None
    assert worker.round(primary=copy_at(45), standby=copy_at(45)) == PRIMARY


def test_after_a_commit_in_doubt_the_journal_decides():
    worker = Worker().take_over(record_at=40)
    assert worker.round(primary=copy_at(41)) == PRIMARY
    # The commit of offset 42 gets no answer. The worker gives the partition up, though the group has not asked.
    lost = worker.ownership.assign([PARTITION], revoked=[PARTITION])
    assert ([one.pool_id for one in lost], worker.ownership.pools) == (["video"], {})
    worker.take_over(record_at=44)
    # Redis looks as it did, and still holds the items that may have gone.
    assert worker.round(primary=copy_at(41)) is None
    assert worker.round(primary=copy_at(45)) == PRIMARY


def test_the_standby_takes_over_after_a_second_and_gives_back_after_ten_without_a_break():
    worker = Worker().take_over(record_at=0)
    well = copy_at(1)
    assert worker.round(primary=well, standby=well) == PRIMARY
    assert (worker.round(standby=well), worker.pool.state) == (None, State.UNAVAILABLE)
    assert worker.round(after_s=machine.FAIL_OVER_S, standby=well) == STANDBY
    # The primary flaps.
    assert worker.round(primary=well, standby=well) == STANDBY
    assert worker.round(after_s=9, standby=well) == STANDBY
    assert worker.round(primary=well, standby=well) == STANDBY
    assert worker.round(after_s=machine.FAIL_BACK_S - 1, primary=well, standby=well) == STANDBY
    assert worker.round(primary=well, standby=well) == PRIMARY


def test_a_standby_that_is_behind_the_journal_never_takes_over():
    worker = Worker().take_over(record_at=9)
    assert [worker.round(after_s=60, standby=copy_at(9)) for _ in range(3)] == [None] * 3


def test_a_restore_that_moves_is_waited_for_longer_than_one_from_a_checkpoint_takes():
    def waited_s(**fields):
        worker = Worker().take_over(record_at=0)
        worker.round(after_s=500, primary=copy_at(1, empty_shards=[0]))  # loading takes none of the patience
        rounds = (worker.round(primary=copy_at(1, behind={RECALLS: 9000 - at}, **fields)) for at in range(9000))
        return next(second for second, store in enumerate(rounds) if store)

    assert waited_s() == 68
    assert waited_s(marks=10_000_000) > 1000


@pytest.mark.parametrize(("has_no_room", "patience_s"), [(False, 15), (True, 3)])
def test_a_restore_that_stands_still_is_waited_for_once_and_a_new_loss_again(has_no_room, patience_s):
    worker = Worker().take_over(record_at=0)
    stuck = copy_at(1, behind={RECALLS: 5}, has_no_room=has_no_room)
    assert [worker.round(primary=stuck) for _ in range(patience_s + 1)] == [None] * patience_s + [PRIMARY]
    assert worker.round(primary=copy_at(1, behind={RECALLS: 4})) == PRIMARY
    worker.round(primary=copy_at(1, empty_shards=[0]))
    assert worker.round(primary=copy_at(1, behind={RECALLS: 3})) is None


@pytest.mark.parametrize(("has_no_room", "patience_s"), [(False, 15), (True, 3)])
def test_a_restore_stands_still_although_more_and_more_records_wait(has_no_room, patience_s):
    worker = Worker().take_over(record_at=0)
    surveys = (copy_at(1, behind={RECALLS: 5 + second}, has_no_room=has_no_room) for second in range(patience_s + 1))
    assert [worker.round(primary=survey) for survey in surveys] == [None] * patience_s + [PRIMARY]


def test_an_outage_uses_up_none_of_the_patience_with_a_restore():
    worker = Worker().take_over(record_at=0)
    behind = copy_at(1, behind={RECALLS: 5})
    assert [worker.round(primary=behind), worker.round(), worker.round(after_s=100, primary=behind)] == [None] * 3


def test_no_review_times_out_while_its_outcome_may_be_unread():
    worker = Worker().take_over(record_at=0)
    worker.round(primary=copy_at(1, behind={OUTCOMES: 1}, overdue=["x"]))
    assert worker.pool.overdue(PRIMARY) == []
    worker.round(primary=copy_at(1, behind={RECALLS: 1}, overdue=["x"]))
    assert worker.pool.overdue(PRIMARY) == ["x"]


def test_a_halted_or_emptied_copy_is_not_used():
    worker = Worker().take_over(record_at=0)
    assert (worker.round(primary=copy_at(1, problems={"journal": "lost"})), worker.pool.state) == (None, State.HALTED)
    assert worker.round(after_s=60, primary=copy_at(1, empty_shards=[0])) is None


def test_outcomes_that_a_restore_reads_again_reach_the_planner_once(monkeypatch):
    worker = Worker().take_over(record_at=0)
    seen = []
    monkeypatch.setattr(worker.pool.planner, "observe", lambda observations, _now: seen.extend(observations))
    old, new = (Observation("q", "reviewed", T0, T0 + ms, T0 + ms) for ms in (100, 1500))
    worker.round(primary=copy_at(1, observations=[old]))
    worker.round(primary=copy_at(1, observations=[old, new], behind={RECALLS: 1}))
    assert seen == [old, new]


def test_a_refused_pool_backs_off_and_a_reload_lets_it_try_at_once():
    worker = Worker().take_over(record_at=0)
    for _ in range(20):
        worker.pool.refused("Too large.", worker.now)
    assert worker.round(after_s=machine.MAX_BACKOFF_S - 1, primary=copy_at(1)) is None
    assert (worker.pool.shown_state, worker.pool.trouble) == (State.BLOCKED, "Too large.")

    worker.ownership.reload({"video": replace(rules(), version="v2")})
    assert worker.round(after_s=0, primary=copy_at(1)) == PRIMARY
    worker.pool.committed(dispatched=False)  # its drops got through, which says nothing of the queue's topic
    assert (worker.pool.shown_state, worker.pool.journaled_version) == (State.BLOCKED, "v2")
    worker.pool.committed(dispatched=True)
    assert worker.pool.shown_state is State.RUNNING


def test_a_refused_pool_gets_checkpoints_again_once_any_transaction_of_it_commits():
    worker = Worker().take_over(record_at=0)
    worker.round(primary=copy_at(1))
    worker.pool.refused("Too large.", worker.now)
    assert not worker.pool.is_sound
    worker.pool.committed(dispatched=False)  # as when its only queue has been paused
    assert worker.pool.is_sound


def test_a_reload_keeps_the_place_in_the_journal_and_drops_a_removed_pool():
    worker = Worker().take_over(record_at=40)
    worker.ownership.reload({"video": rules(paused=True)})
    assert worker.round(primary=copy_at(40)) is None
    worker.round(primary=copy_at(41))
    assert worker.pool.shown_state is State.PAUSED
    worker.ownership.reload({})
    assert worker.ownership.pools == {}


def test_a_missing_topic_blocks_the_pool_unless_its_queue_is_paused():
    worker = Worker().take_over(record_at=0)
    assert not worker.pool.topics_seen([])
    assert (worker.round(primary=copy_at(1)), worker.pool.shown_state) == (None, State.BLOCKED)
    worker.ownership.reload({"video": replace(rules(), queues={"q": QueueRules("q", paused=True)})})
    assert worker.pool.topics_seen([])
    assert worker.round(primary=copy_at(1)) == PRIMARY


def test_a_pool_dispatches_once_an_interval_unless_that_aborted_or_the_clock_stepped_back():
    worker = Worker().take_over(record_at=0)
    assert [worker.round(after_s=0.25, primary=copy_at(1)) for _ in range(4)] == [PRIMARY, None, None, PRIMARY]
    worker.pool.aborted()
    assert worker.round(after_s=0.05, primary=copy_at(1)) == PRIMARY
    assert worker.pool.begin_dispatch(Moment(T0 - 3_600_000, worker.seconds))


def test_only_the_state_machine_sets_its_fields():
    assignment = re.compile(r"\bowned\.\w+(\[.*\])? *[-+|&]?=[^=]")
    assert assignment.search("pick.owned.group = 1")
    sources = Path(pool_stream.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if assignment.search(path.read_text())] == []
