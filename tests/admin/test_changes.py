"""`rescore`, `replay` and `prune`. tests/worker/test_topics.py has `acknowledge` with the losses that call for it."""

import json

import redis

from pool_stream.domain.recovery.cursors import Positioning
from pool_stream.store import queries, upkeep
from pool_stream.store.jobs import run
from tests.support.deployment import now_ms, pool, recall
from tests.support.servers import RedisClusterServers, ask
from tests.support.waiting import wait_for


def best(deployment, count, store=0):
    return [item.item_id for item in run(queries.top(deployment.stored(store=store), count, now_ms()))]


def test_a_bad_formula_is_rolled_back_on_a_live_pool(deployment, cli, own_redis, redis_url):
    stores = {"url": redis_url, "standby": {"url": own_redis.url, "capacity_fraction": 0.5}}
    worker = deployment.configure({"video": pool(capacity=1200, shards=2, score="-risk")}, redis=stores).start()
    deployment.send([recall("sent", 5000)])
    deployment.wait_for_dispatches(1)
    deployment.change(paused=True)
    worker.wait_for_log("rules reloaded")
    deployment.send(recall(number, number) for number in range(2000))
    wait_for(lambda: [deployment.survey(store=s).counts["recalled"] for s in (0, 1)] == [2001, 2001], "the recalls")
    held = [sorted(map(int, best(deployment, 1200, store)), reverse=True) for store in (0, 1)]

    draft = deployment.path.with_name("draft.yaml")
    draft.write_text(deployment.path.read_text().replace('"-risk"', '"-risk + 0 / risk"'))
    said = cli("rescore", "video", path=draft)
    assert "run other rules" in said.err
    assert "fail on the labels of 1 items" in said.err

    deployment.change(score="risk")
    version = deployment.config.version
    wait_for(lambda: [w["rules_version"] for w in cli("status", "--json").json["workers"].values()] == [version], "it")
    said = cli("rescore", "video", "--json")
    counts = {"examined": 1200, "rescored": 1199, "unscorable": 0, "crowded": 0}
    assert (said.err, said.json["stores"]["primary"]) == ("", counts)
    assert [list(map(int, best(deployment, 1200, store))) for store in (0, 1)] == held

    assert cli("replay", "video", "--from", "1h", "--json").json["state"] == "done"
    top = [str(number) for number in range(1999, 1899, -1)]
    assert best(deployment, 100) == best(deployment, 100, store=1) == top
    assert "Nothing to replay" in cli("replay", "video", "--from", "0s").out
    assert "has offsets 0 to 2001" in cli("replay", "video", "--from", f"{deployment.recalls}:0:9999", status=2).err

    worker.stop()
    assert "read 2,001 offsets again, but no worker is running" in cli("replay", "video", "--from", "earliest").out
    deployment.change(paused=False).start()
    deployment.wait_for_dispatches(1201)
    wait_for(lambda: not ((now := deployment.survey()).behind or now.backfills or now.size), "the pool to drain")
    assert len(set(sent := deployment.dispatched_ids())) == len(sent)


def test_prune_removes_only_what_no_worker_uses(deployment, cli, redis_url):
    pools = {
        "video": pool(paused=True),
        "old/one": pool(paused=True, queues={"q": {"topic": f"{deployment.name}.old"}}),
    }
    worker = deployment.configure(pools).start("--worker-id", "one")
    deployment.send([recall("kept"), recall("gone", pool_id="old/one")])
    wait_for(lambda: deployment.survey().size and deployment.survey("old/one").size, "the items")
    wait_for(lambda: cli("status", "--json").json["workers"], "the worker's note")
    assert cli("prune", "--yes").out == "Nothing to prune.\n"

    draft = deployment.path.with_name("draft.yaml")
    draft.write_text(json.dumps(deployment.settings | {"pools": {"video": deployment.settings["pools"]["video"]}}))
    assert "add --yes" in cli("prune", path=draft).out
    assert "keys: one." in cli("prune", "--yes", path=draft, status=1).err
    assert deployment.held_ids("old/one") == {"gone"}

    worker.stop()
    with redis.Redis.from_url(redis_url) as client:
        client.set(f"{deployment.name}:{{foreign}}", "kept")
        before = set(client.scan_iter(f"{deployment.name}:*", 5000))
        (leftover,) = cli("prune", "--yes", "--json", path=draft).json["leftovers"]
        removed = before - set(client.scan_iter(f"{deployment.name}:*", 5000))
    assert removed == {key for key in before if b"{old%2Fone:" in key}
    assert (leftover["pool_id"], leftover["keys"]) == ("old/one", len(removed))
    assert deployment.held_ids() == {"kept"}


def test_prune_and_check_visit_every_node_of_a_cluster(deployment, cli):
    with RedisClusterServers() as cluster:
        for shards in (6, 12):
            deployment.configure({"video": pool(shards=shards)}, redis={"url": cluster.url})
            run(upkeep.position(deployment.stored(), Positioning(create=True), now_ms()))

        (leftover,) = cli("prune", "--yes", "--json").json["leftovers"]

        assert (leftover["shards"], leftover["reason"]) == (6, "another shard count")
        assert not [key for node in cluster.nodes for key in ask(node, "KEYS", "*/6*")]
        assert not deployment.survey().empty_shards
        ask(cluster.nodes[1], "CONFIG", "SET", "maxmemory", "5mb")
        findings = cli("check", "--json").json["findings"]
        memory = [one for one in findings if one["subject"] == "memory primary"]
        assert {one["message"].split()[0] for one in memory} == {node.address for node in cluster.nodes}
        assert [one["message"].split()[0] for one in memory if "5.0 MiB. Give" in one["message"]] == [
            cluster.nodes[1].address
        ]


def test_acknowledge_clears_problems_in_every_store_that_answers(deployment, cli, own_redis, redis_url):
    deployment.configure({"video": pool()}, redis={"url": redis_url, "standby": {"url": own_redis.url}})
    troubled = Positioning(create=True, problems={"topic t": "Records were lost."})
    for store in (0, 1):
        run(upkeep.position(deployment.stored(store=store), troubled, now_ms()))
    assert cli("acknowledge", "video").out == "Cleared: Records were lost.\n"
    assert deployment.survey().problems == deployment.survey(store=1).problems == {}

    own_redis.kill()
    said = cli("acknowledge", "video")
    assert (said.out, own_redis.address in said.err) == ("The pool has no recorded problem.\n", True)
