"""Retries, second reviews and cancellations in the simulator."""

import json
from dataclasses import replace

import pytest

from pool_stream.domain.rules import ReviewAgain
from pool_stream.simulation import engine, tables
from pool_stream.simulation.policies import chosen
from pool_stream.simulation.request import Request, prepare
from pool_stream.simulation.study import conduct


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """`vendor-down`, shorter."""
    path = tmp_path_factory.mktemp("scenario") / "short.yaml"
    scenario = {"duration": "1h", "queues": {"a": 3, "b": 1}, "shifts": [{"reviewers": 20}], "drops_expired": True}
    path.write_text(json.dumps(scenario | {"outages": [{"at": "10m", "until": "40m"}]}))
    world = prepare(Request(scenario=str(path))).world
    return replace(world, rules=replace(world.rules, pacing=replace(world.rules.pacing, review_timeout_ms=900_000)))


def test_an_outage_shows_what_retrying_saves(world):
    assert "retry" in chosen(["all"], world)
    study = conduct(world, "", ["retry"])
    without, retrying = (study.policies[name].measures.counts for name in ("configured", "retry"))
    assert without["timed_out_unreviewed"] == without["timed_out"] >= 10
    assert retrying["retried"] >= 10 > 1 >= retrying["timed_out_unreviewed"]  # a probe's retry ranks last
    (table,) = (table for table in tables.tables(study) if table.title == "After the dispatch")
    assert table.header[:4] == ["Policy", "Timed out", "Retried", "Never reviewed"]


def test_cancellations_take_items_out_of_a_queue_that_would_keep_them(world):
    keeping = replace(world, scenario=world.scenario.model_copy(update={"drops_expired": False}))
    queues = {name: replace(queue, cancel_topic="c") for name, queue in world.rules.queues.items()}
    kept, cancelled = (
        engine.run(keeping, rules).measures.counts for rules in (world.rules, replace(world.rules, queues=queues))
    )
    assert (kept["cancelled"], kept["timed_out_unreviewed"]) == (0, 0)
    assert cancelled["cancelled"] == cancelled["timed_out_unreviewed"] >= 10


def test_second_reviews_are_of_cleared_items_only(world):
    again = replace(world.rules, review_again=ReviewAgain(1.1))
    of_all = engine.run(world, again).measures.counts["reviewed_again"]
    of_cleared = engine.run(world, replace(again, violating_verdicts=frozenset(["remove"]))).measures.counts
    assert of_all > of_cleared["reviewed_again"] > 0
