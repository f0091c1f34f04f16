"""The loop, turned by hand, so that a round falls at a known point of a backlog."""

import math
from contextlib import closing

import pytest

from pool_stream.clock import Clock
from pool_stream.kafka import transactions
from pool_stream.worker.intake import live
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
    monkeypatch.setattr(live, "_POOLS_VISITED_AT_ONCE", 2)
    pool_ids = ["video", *"abcd"]
    session = start_loop(dict.fromkeys(pool_ids, pool(paused=True)))
    partition = next(one for one in session.intakes[1].positions if one.number == 0)
    deployment.send([recall("x")])

    def cursors():
        return [deployment.survey(pool_id).cursors[partition.name] for pool_id in pool_ids]

    turn_until(session, lambda: cursors() == [1] * 5, "every cursor to move")
    assert not session._catch_up._wanted
