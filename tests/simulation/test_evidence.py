"""Updates, accumulated labels, remembering, fairness and `must_review_capacity` in recorded traffic."""

import json
from dataclasses import replace

import pytest

from pool_stream.config.loader import load
from pool_stream.domain.errors import UsageError
from pool_stream.simulation import engine
from pool_stream.simulation.policies import settings_of
from pool_stream.simulation.request import Request, prepare
from pool_stream.simulation.study import conduct
from pool_stream.simulation.truth import set_truth, truth_by_label

START_MS = 2_000_000_000_000
NO_DISPATCH = {"policy": "fixed", "rate": 0.0001}


def record(item_id, second=0, action="recall", **labels):
    return {"item_id": item_id, "recalled_at": START_MS + 1000 * second, "action": action, "labels": labels}


@pytest.fixture
def world_of(tmp_path):
    def make(records, **settings):
        rules = {"labels": {"risk": 0, "views": 0}, "score": "risk * (1 + views)", "queues": {"q": {}}} | settings
        (tmp_path / "c.yaml").write_text(json.dumps({"pools": {"video": rules}}))
        (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, records)))
        return prepare(Request(config=load(tmp_path / "c.yaml"), trace=tmp_path / "t.jsonl", reviewers=1)).world

    return make


def test_an_update_raises_its_item_and_is_no_item_itself(world_of):
    records = [
        record("a", 0, "update", views=1000),  # before its recall
        record("a", 1, risk=1),
        record("a", 2, "update", views=9),
        record("unflagged", 3, "update", views=500),
        record("a", 4, "delete"),
        record("a", 5, "update", views=1000),
    ]
    world = world_of(records, pacing=NO_DISPATCH)
    study = conduct(world, "", [])
    counts = study.policies["configured"].measures.counts
    assert world.scores == {"a": 10}
    assert (study.items, study.updates) == (1, 4)
    assert (counts["updates_applied"], counts["updates_unmatched"]) == (1, 3)


def test_updates_alone_are_no_traffic(world_of):
    with pytest.raises(UsageError, match="no recall for pool 'video'"):
        world_of([record("a", 0, "update", views=1)])


def test_ids_and_records_are_counted_across_the_batches_of_a_file(world_of):
    filler = [record("other", 0, "withdraw")] * 999
    records = [one for user in ("x", "y", "x", 900) for one in (record("a", users=user, reports=1), *filler)]
    world = world_of(
        records,
        labels={"users": 0, "reports": 0},
        accumulate={"users": "distinct", "reports": "count"},
        score="10 * users + reports",
    )
    assert world.scores == {"a": 34}
    assert engine.run(world, world.rules).measures.counts["refused"] == 0


@pytest.mark.parametrize(("remember", "fates"), [(5, ["held", "evicted"]), (0, ["evicted", "held"])])
def test_an_evicted_item_comes_back_only_if_it_is_remembered(world_of, remember, fates):
    records = [record("slow", 0, risk=1), record("loud", 2, risk=2), record("slow", 4, "update", views=9)]
    world = world_of(records, capacity=1, remember=remember, pacing=NO_DISPATCH)
    run = engine.run(world, world.rules)
    assert [run.fates["slow"], run.fates["loud"]] == fates
    assert sum(band.evicted for band in run.measures.bands) == 1


def test_records_wait_while_the_pool_is_full_of_must_review_items(world_of):
    records = [*(record(n, risk=1) for n in range(100)), record("last", 1)]
    world = world_of(records, must_review="risk > 0", must_review_capacity=5, pacing={"must_review_rate": 1})
    run = engine.run(world, world.rules)
    assert max(run.measures.timeline.pool_size) == 5
    assert run.measures.counts["unread"] == 101 - 5 - run.measures.counts["dispatched"]
    assert run.fates["last"] == "unread"
    assert "records waited for up to 1m" in " ".join(conduct(world, "", []).notes)


def test_only_the_baselines_that_keep_the_score_keep_fairness(world_of):
    records = [record(n, risk=1, views=n, author="one", bad=1) for n in range(20)]
    world = world_of(records, labels={"risk": 0, "views": 0, "author": ""}, fairness={"by": "author", "limit": 2})
    set_truth(world.traffic, truth_by_label(world.traffic, "bad"))
    study = conduct(world, "", ["fifo", "view-tiers", "clairvoyant", "uplift-1.05"])
    crowding = {name for name, result in study.policies.items() if result.measures.counts["crowded"]}
    assert crowding == {"configured", "uplift-1.05"}


def test_an_update_takes_no_item_to_the_front_of_first_in_first_out(world_of):
    records = [record("first"), record("missed", 1), record("first", 2, "withdraw"), record("third", 3)]
    world = world_of([*records, record("missed", 4, "update", views=9)], capacity=1, remember=5, pacing=NO_DISPATCH)
    (setting,) = settings_of("fifo", world)
    fates = engine.run(world, replace(setting.rules, pacing=world.rules.pacing)).fates
    assert (fates["missed"], fates["third"]) == ("evicted", "held")


def test_view_tiers_go_by_all_that_is_known_of_an_item(world_of):
    records = [record("seen", views=1000), record("seen", 1, risk=1), record("unseen", 2, views=10)]
    world = world_of(records, capacity=1, pacing=NO_DISPATCH)
    (setting,) = settings_of("view-tiers", world)
    never_sends = replace(setting.rules, pacing=world.rules.pacing)
    assert engine.run(world, never_sends, setting.priority).fates == {"seen": "held", "unseen": "evicted"}
