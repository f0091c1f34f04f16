"""The loop, turned by hand, so that a round falls at a known point of a backlog."""

import math
from contextlib import closing
from threading import Event
from unittest.mock import Mock

import pytest

from pool_stream.clock import Clock
from pool_stream.kafka import transactions
from pool_stream.kafka.clients import KafkaTrouble
from pool_stream.worker.intake import live, visits
from pool_stream.worker.session import Session
from pool_stream.worker.setup import Setup
from pool_stream.worker.telemetry.dead_letters import DeadLetterTally
from pool_stream.worker.telemetry.reporter import Reporter
from tests.support.deployment import now_ms, pool, recall
from tests.support.waiting import wait_for


@pytest.fixture
def start_loop(deployment):
    sessions = []

    def start(pools):
        config = deployment.configure(pools).config
        setup = Setup.first(config, deployment.cluster.layout(), deployment.stores, now_ms())
        reporter, clock = Reporter(), Clock()
        tally = DeadLetterTally(config, deployment.stores.links, reporter, clock)
        sessions.append(session := Session("one", setup, deployment.cluster, tally, reporter, clock))
        turn_until(session, lambda: is_running(session), "the pools to run")
        return session

    yield start
    for session in sessions:
        with closing(session):
            session.wait_for_redis()


def is_running(session):
    states = [owned.state for owned in session.ownership.pools.values()]
    has_room = not any(intake._stuck or not intake.positions for intake in session.intakes)
    return states == ["running"] * len(session.setup.pools) and has_room and not session._catch_up._readings


def turn_until(session, condition, what):
    wait_for(lambda: session.step() or condition(), what)


def read_so_far(session):
    return sum(session.intakes[1].positions.values())


def committed(deployment):
    return sum(deployment.cluster.committed(deployment.cluster.layout().of_role("recalls")).values())


def test_what_is_taken_in_during_a_commit_waits_for_the_next_one(deployment, start_loop, monkeypatch):
    session = start_loop({"video": pool(paused=True)})
    monkeypatch.setattr(live, "_BRIEF_STEP_S", math.inf)
    deployment.send(b"not json" if number % 100 == 0 else recall(number) for number in range(20_000))
    wait_for(lambda: session.intakes[1].step(1), "a full batch")
    before, send_offsets = read_so_far(session), transactions._Producer.send_offsets

    def slowly(*arguments):
        wait_for(lambda: read_so_far(session) > before, "intake to go on", 4)
        send_offsets(*arguments)

    monkeypatch.setattr(transactions._Producer, "send_offsets", slowly)
    session._round(dispatch=True)
    assert wait_for(lambda: committed(deployment), "the first commit") == before < read_so_far(session)

    turn_until(session, lambda: committed(deployment) == 20_000, "the last commit")
    assert [int(letter["source_offset"]) for letter in deployment.dead_letters()] == list(range(0, 20_000, 100))
    assert deployment.survey().counts["recalled"] == 19_800


def test_a_gap_that_has_closed_meanwhile_starts_no_reading(deployment, start_loop):
    session = start_loop({"video": pool(paused=True)})
    partition = next(one for one in session.intakes[1].positions if one.number == 0)
    deployment.send([recall("a"), recall("b")])
    session._catch_up.want(session.setup.pools["video"][0], partition, 1)

    wait_for(lambda: session.intakes[1].step(0.1) or read_so_far(session) == 2, "the recalls")

    assert not session._catch_up._wanted


def test_each_of_many_idle_pools_has_its_cursor_moved_in_turn(deployment, start_loop, monkeypatch):
    monkeypatch.setattr(visits, "_LEAST_AT_ONCE", 2)
    pool_ids = ["video", *"abcd"]
    session = start_loop(dict.fromkeys(pool_ids, pool(paused=True)))
    partition = next(one for one in session.intakes[1].positions if one.number == 0)
    deployment.send([recall("x")])

    def cursors():
        return [deployment.survey(pool_id).cursors[partition.name] for pool_id in pool_ids]

    turn_until(session, lambda: cursors() == [1] * 5, "every cursor to move")
    assert not session._catch_up._wanted


@pytest.mark.parametrize(("pools", "most_events"), [(5, 1000), (200, 400)])
def test_a_batch_of_events_for_all_pools_is_bounded_by_each_ones_ids_and_by_all_its_records(
    deployment, start_loop, pools, most_events
):
    deployment.settings["topics"]["recalls"] = [{"topic": deployment.recalls, "pools": "all"}]
    session = start_loop({f"p{number}": pool(paused=True) for number in range(pools)})
    deployment.send({"item_id": number, "action": "update"} for number in range(20_000))
    steps = [0]

    def takes_a_full_batch():
        is_full = session.intakes[1].step(1)
        steps.append(read_so_far(session))
        return is_full

    wait_for(takes_a_full_batch, "a full batch")
    assert 0 < steps[-1] - steps[-2] <= most_events


def test_a_fault_of_intake_during_a_commit_is_not_taken_for_kafkas(deployment):
    """The commit goes on, so a round that passed for failed would be sent again."""
    producer, answered = transactions._Producer(deployment.configure({"video": pool()}).config, "one"), Event()
    with pytest.raises(RuntimeError, match="beside a transaction"):
        producer.wait(answered.wait, 60, Mock(side_effect=KafkaTrouble("can't be read")))
    answered.set()
    producer.discard()


def test_visits_take_turns_and_catch_up_when_the_loop_is_late():
    pool_ids, rota = [str(number) for number in range(1000)], visits.Visits()
    due = [rota.take_due(pool_ids, 5, at_s) for at_s in (0, 0.25, 0.5, 1, 5, 60)]
    assert list(map(len, due)) == [1000, 0, 100, 100, 800, 1000]
    assert due[2] | due[3] | due[4] == set(pool_ids)
