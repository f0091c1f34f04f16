"""Servers that can't be used are named, with the way out, before any script has written to them."""

import re
from contextlib import closing

import pytest

from pool_stream.admin.check import stores as store_checks
from pool_stream.demo.servers import LocalRedis
from pool_stream.demo.servers.process import HOST
from pool_stream.store import scripts
from pool_stream.store.link import Link, StoreTrouble
from tests.support import deployment as deployed
from tests.support.lua import SCRIPT_COMMANDS
from tests.support.managed import ManagedRedis
from tests.support.pools import RedisPool, recall, rules
from tests.support.servers import SLOTS, RedisClusterServers, ask
from tests.support.waiting import wait_for

FLAVORS = ["redis-7", "redis", "valkey"]
OPTIONAL_FIELDS = [
    *("redis_version", "valkey_version", "redis_mode", "server_mode", "run_id", "role", "loading"),
    *("maxmemory", "maxmemory_policy", "used_memory", "total_system_memory"),
]


def trouble_of(url):
    with closing(Link(url)) as link:
        return link.trouble()


def findings(deployment, url):
    small = deployed.pool(capacity=100, pacing={"policy": "adaptive"})
    deployment.configure({"video": small}, create=False, redis={"url": url})
    return [f"{finding.level}: {finding.message}" for finding in store_checks.check(deployment.config)]


def test_the_trial_has_every_command_of_the_other_scripts():
    assert set(re.findall(r"try\('([A-Z]+)'", scripts.TRIAL.source)) == set(SCRIPT_COMMANDS)


@pytest.mark.parametrize("flavor", FLAVORS)
def test_each_denied_command_is_found_and_the_trial_leaves_no_key(flavor):
    with LocalRedis(flavor=flavor) as server:
        for command in SCRIPT_COMMANDS:
            ask(server, "ACL", "SETUSER", "app", "on", "nopass", "~pool-stream:*", "+@all", f"-{command}")
            assert f"may not run {command} on" in str(trouble_of(f"redis://app:any@{server.address}"))
            assert ask(server, "DBSIZE") == 0
        assert trouble_of(server.url) is None
        assert ask(server, "DBSIZE") == 0


def test_a_command_that_the_server_lacks_fails_check_and_no_script_writes(deployment):
    with LocalRedis({"rename-command XADD": '""'}) as server, closing(Link(server.url)) as link:
        (finding,) = findings(deployment, server.url)
        assert finding.startswith(f"error: Scripts on Redis at {server.address} may not run XADD")
        with pytest.raises(StoreTrouble, match="may not run XADD"):
            RedisPool(link, "unfit", rules())
        assert ask(server, "DBSIZE") == 0


def test_a_command_that_is_taken_away_stops_all_scripts_until_it_is_back(own_redis):
    with closing(Link(own_redis.url)) as link:
        ask(own_redis, "ACL", "SETUSER", "default", "-zadd")
        link.look_again()
        assert "may not run ZADD" in str(wait_for(link.trouble, "the next check"))
        ask(own_redis, "ACL", "SETUSER", "default", "+zadd")
        wait_for(lambda: not link.trouble(), "the link to recover")


def test_a_server_whose_info_says_little_is_used_and_check_says_what_it_could_not_see(deployment):
    with ManagedRedis(hidden_fields=OPTIONAL_FIELDS) as managed, closing(Link(managed.url)) as link:
        policy, memory = findings(deployment, managed.url)
        assert policy.startswith("warning: The server at") and "does not say what its maxmemory-policy is" in policy
        assert memory.startswith("warning") and "does not say how much it has" in memory
        assert ask(managed.server, "DBSIZE") == 0

        pool = RedisPool(link, "terse", rules())
        pool.admit([recall("x")])
        assert (pool.top_ids(), link.is_full()) == (["x"], False)
        ask(managed.server, "CONFIG", "SET", "maxmemory", 1)
        with pytest.raises(StoreTrouble, match="maxmemory"):
            pool.admit([recall("waits")])
        assert link.is_full()

        ask(managed.server, "REPLICAOF", HOST, managed.server.port)
        assert "it is a replica" in str(trouble_of(managed.url))


def test_each_node_of_a_cluster_behind_a_plain_url_is_recognised(deployment):
    with RedisClusterServers() as cluster:
        for node in cluster.nodes:
            trouble = trouble_of(node.url)
            assert trouble.kind == "unsafe"
            assert f"is a node of a Redis Cluster. Set redis.url to redis+cluster://{node.address}," in str(trouble)
        assert findings(deployment, node.url) == [f"error: {trouble}"]
        assert str(trouble) in deployment.command("top", "video", check=False).stderr.replace("\n", " ")
        worker = deployment.start()
        assert worker.wait() == 1
        assert str(trouble) in worker.log

        assert "Set redis.url to redis+cluster://" in str(trouble_of(f"redis+sentinel://{node.address}/pools"))
        assert all(finding.startswith("ok") for finding in findings(deployment, cluster.url))


def test_an_address_that_says_cluster_and_serves_every_slot_is_a_plain_server():
    with closing(LocalRedis({"cluster-enabled": "yes"})) as server:
        server.config["cluster-port"] = server.reserve_port()
        server.start()
        ask(server, "CLUSTER", "ADDSLOTSRANGE", 0, SLOTS - 1)
        wait_for(lambda: b"cluster_state:ok" in ask(server, "CLUSTER", "INFO"), "a whole cluster")
        with closing(Link(server.url)) as link:
            pool = RedisPool(link, "hidden", rules(shards=8))
            pool.admit([recall(number) for number in range(50)])
            assert pool.survey().size == 50


def test_without_its_sentinels_a_link_keeps_its_primary_and_says_so(own_redis):
    monitor = {"sentinel monitor": f"pools {HOST} {own_redis.port} 1"}
    with (
        LocalRedis(monitor, sentinel=True) as sentinel,
        closing(Link(f"redis+sentinel://{sentinel.address}/pools")) as link,
    ):
        assert link.discovery_failure is None
        sentinel.kill()
        link.look_again()
        assert sentinel.address in str(wait_for(lambda: link.discovery_failure, "the next check"))
        assert RedisPool(link, "alone", rules()).survey().size == 0


@pytest.mark.parametrize("flavor", FLAVORS)
def test_a_sentinel_and_a_plain_server_behind_other_schemes_are_recognised(flavor):
    with LocalRedis(flavor=flavor) as server, LocalRedis(flavor=flavor, sentinel=True) as sentinel:
        for url in (sentinel.url, f"redis+cluster://{sentinel.address}"):
            assert f"is a Sentinel. Set redis.url to redis+sentinel://{sentinel.address}/NAME" in str(trouble_of(url))
        for url in (f"redis+cluster://{server.address}", f"redis+sentinel://{server.address}/pools"):
            trouble = trouble_of(url)
            assert trouble.kind == "unsafe"
            assert f"Set redis.url to redis://{server.address}," in str(trouble)
