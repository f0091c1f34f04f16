"""`status` and `top`."""

import json

import msgspec

from pool_stream.admin import status as reading
from pool_stream.admin import workers
from tests.support.deployment import pool, recall
from tests.support.waiting import wait_for

HOSTILE = "[bold]x[/bold] :smile: \x1b[2J"


def video(deployment, **options):
    return msgspec.to_builtins(reading.read_status(deployment.config, deployment.stores, **options).pools["video"])


def test_status_and_top_follow_a_pool_through_its_life(deployment, cli):
    rules = pool(capacity=5, paused=True, labels={"risk": 0, "urgent": False}, must_review="urgent")
    deployment.configure({"video": rules, "text": pool()})
    assert "No worker is running" in cli("status").out
    assert "Start a worker" in cli("top", "video", status=1).err
    deployment.send([recall(number, number, payload="private") for number in range(8)])
    deployment.send([recall(HOSTILE, 0, labels={"urgent": True})])
    assert wait_for(lambda: cli("status", "--json").json["kafka"]["lag"], "the lag")[deployment.recalls] == 9

    worker = deployment.start("--worker-id", "one")
    wait_for(lambda: (video(deployment)["state"], video(deployment)["size"]) == ("paused", 6), "the paused pool")
    paused = video(deployment, top=2)
    wanted = {"owner": "one", "capacity": 5, "must_review": 1, "cutoff_score": 3, "limited_by": "paused"}
    assert wanted.items() <= paused.items()
    assert {"recalled": 9, "evicted": 3, "dispatched": 0}.items() <= paused["counts"].items()
    assert [item["item_id"] for item in paused["top"]] == [HOSTILE, "7"]
    assert "private" not in json.dumps(paused)
    top = cli("top", "video", "-n", 3, "--json").json
    assert [(item["item_id"], item["score"]) for item in top] == [(HOSTILE, 0), ("7", 7), ("6", 6)]
    assert r"[bold]x[/bold] :smile: \x1b[2J" in cli("top", "video").out
    assert list(cli("status", "video", "--json").json["pools"]) == ["video"]
    assert "did you mean 'video'?" in cli("status", "vidoe", status=2).err

    deployment.change(paused=False)
    deployment.review(deployment.wait_for_dispatches(6)[:2])
    wait_for(lambda: (q := video(deployment)["queues"]["q"])["backlog"] == 4 and q["last_outcome_at"], "the outcomes")
    wait_for(lambda: set((cli("status", "--json").json["kafka"]["lag"] or {}).values()) == {0}, "no lag")
    assert cli("top", "video").out == "No item is waiting.\n"

    good = deployment.path.with_name("good.yaml")
    good.write_text(deployment.path.read_text())
    deployment.path.write_text(good.read_text().replace('"capacity"', '"capacty"'))
    wait_for(lambda: "Worker one, reload: The old rules stay" in cli("status", path=good).out, "the failed reload")

    worker.stop()
    assert (video(deployment)["state"], video(deployment)["owner"]) == ("unowned", None)


def test_the_standby_answers_for_a_primary_that_is_down(deployment, cli, own_redis, redis_url, monkeypatch):
    stores = {"url": own_redis.url, "standby": {"url": redis_url, "capacity_fraction": 0.5}}
    worker = deployment.configure({"video": pool(capacity=10, paused=True)}, redis=stores).start("--worker-id", "one")
    deployment.send(recall(number, number) for number in range(10))
    wait_for(lambda: [store["size"] for store in video(deployment)["stores"].values()] == [10, 5], "both copies")
    wait_for(lambda: video(deployment)["state"] == "paused", "the owner's note")

    own_redis.kill()
    status = cli("status", "--json").json
    assert own_redis.address in status["stores"]["primary"]["trouble"]
    assert {"active_store": "standby", "size": 5}.items() <= status["pools"]["video"].items()
    assert "standby (active)" in cli("status").out
    top = cli("top", "video", "-n", 1, "--json")
    assert (top.json[0]["item_id"], "This is the standby" in top.err) == ("9", True)
    assert own_redis.address in cli("rescore", "video", status=1).err

    worker.kill()
    killed_at = reading.wall_clock()
    for module in (reading, workers):
        monkeypatch.setattr(module, "wall_clock", lambda: killed_at + workers.STALE_MS)
    status = cli("status", "--json").json
    assert (status["workers"]["one"]["live"], status["pools"]["video"]["state"]) == (False, "unowned")
