"""What an owner knows of its journal's end and of its pools' halts, with Kafka's answers given by the test."""

from types import SimpleNamespace as Part

import pytest

from pool_stream.clock import Moment
from pool_stream.domain.partition import Partition
from pool_stream.kafka import journal
from pool_stream.store.survey import Survey
from pool_stream.worker.dispatch.journal_guard import JournalGuard
from pool_stream.worker.telemetry.reporter import Reporter
from tests.support.pools import JOURNAL, T0, rules
from tests.support.waiting import wait_for

PARTITION = Partition.named(JOURNAL)
OTHER = PARTITION._replace(number=PARTITION.number + 1)
NOW = Moment(T0, 0.0)
COPY = Part(key=("primary", "video"), rules=rules())
WITHOUT_REDIS = Part(copies=lambda: [COPY], copy=lambda _: None, layout=Part(journal_partition=lambda _: PARTITION))
HALTED = Survey(problems={"journal": "lost"})


def look_up(guard, partitions):
    def is_answered():
        guard.assign(partitions, [], NOW)
        return guard.reached.keys() == set(partitions)

    wait_for(is_answered, "the group's offsets")


def news(guard):
    halts = [journal.decode(record.value, 2).halt for record in guard.news(2, NOW)]
    guard.news_committed()
    return halts


@pytest.fixture
def guard():
    made = JournalGuard(Part(last_committed=lambda partitions: dict.fromkeys(partitions, 10_000)), Reporter())
    look_up(made, [PARTITION])
    return made


def test_the_groups_offset_does_not_bring_back_an_end_that_was_lost(guard):
    guard.assign([PARTITION, OTHER], [PARTITION], NOW)
    guard.halt(WITHOUT_REDIS, {PARTITION: 40}, NOW)
    look_up(guard, [PARTITION, OTHER])
    assert guard.reached == {PARTITION: 40, OTHER: 10_000}


@pytest.mark.parametrize("forgetful", [Survey(empty_shards=[0]), Survey(), Survey(acknowledged_halt="an earlier one")])
def test_a_copy_that_is_flushed_or_rolled_back_stays_halted(guard, forgetful):
    guard.surveyed(COPY, PARTITION, HALTED)
    assert guard.surveyed(COPY, PARTITION, forgetful).problems == HALTED.problems


def test_a_halt_and_its_acknowledgement_each_go_to_the_journal_once(guard):
    guard.surveyed(COPY, PARTITION, Survey())
    assert news(guard) == []
    for survey, told in [(HALTED, "lost"), (Survey(acknowledged_halt="lost"), "")]:
        for expected in ([told], []):
            assert guard.surveyed(COPY, PARTITION, survey).problems == survey.problems
            assert news(guard) == expected


def test_a_halt_goes_to_the_journal_while_redis_is_down(guard):
    guard.halt(WITHOUT_REDIS, {PARTITION: 40}, NOW)
    (halt,) = news(guard)
    assert "went back to offset 40" in halt


def test_a_halt_is_left_to_the_partitions_next_owner(guard):
    guard.surveyed(COPY, PARTITION, HALTED)
    guard.assign([], [PARTITION], NOW)
    look_up(guard, [PARTITION])
    assert guard.surveyed(COPY, PARTITION, Survey()).problems == {}
