import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import redis
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from pool_stream.demo.servers import LocalRedis
from pool_stream.demo.servers.cache import cached, quiet
from pool_stream.demo.servers.process import HOST
from pool_stream.demo.servers.programs import kafka_jars, redis_server
from pool_stream.domain.errors import PoolStreamError
from tests.support.proxy import Proxy, is_end_txn
from tests.support.servers import ProxiedKafka, RedisClusterServers, SecureKafka, SecureRedis, SentinelServers, ask
from tests.support.waiting import wait_for

OWNER = """
import signal
from pool_stream.demo.servers import LocalRedis
signal.signal(signal.SIGINT, signal.default_int_handler)
with LocalRedis() as server:
    print(server.pid, server.folder, flush=True)
    signal.pause()
"""


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return state != "" and not state.startswith("Z")


def test_the_shared_servers_answer(kafka_bootstrap, redis_url, name):
    admin = AdminClient({"bootstrap.servers": kafka_bootstrap})
    admin.create_topics([NewTopic(name, 1)])[name].result(30)
    wait_for(lambda: name in admin.list_topics(timeout=30).topics, "the topic")
    assert redis.Redis.from_url(redis_url).incr(f"{name}:count") == 1


@pytest.mark.parametrize("end", [LocalRedis.stop, LocalRedis.kill])
def test_redis_comes_back_on_its_port_with_what_it_saved(own_redis, end):
    client = redis.Redis.from_url(own_redis.url)
    client.set("saved", 1)
    client.save()
    client.set("unsaved", 1)
    pid = own_redis.pid
    end(own_redis)
    assert not is_running(pid)
    assert (own_redis.data / "dump.rdb").exists()
    own_redis.start()
    assert redis.Redis.from_url(own_redis.url).keys() == [b"saved"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda ending: ending.name)
def test_a_server_and_its_data_go_with_their_owner(ending):
    with subprocess.Popen([sys.executable, "-c", OWNER], stdout=subprocess.PIPE, text=True, process_group=0) as owner:
        try:
            pid, folder = owner.stdout.readline().strip().split(maxsplit=1)
            assert is_running(pid)
        finally:
            os.killpg(owner.pid, ending)
    wait_for(lambda: not is_running(pid), "the server's end")
    wait_for(lambda: not Path(folder).exists(), "the folder's removal")


def test_a_server_outlives_the_thread_that_started_it():
    with ThreadPoolExecutor() as threads:
        server = threads.submit(lambda: LocalRedis().__enter__()).result()
    try:
        assert redis.Redis.from_url(server.url).ping()
    finally:
        server.close()


def test_a_server_that_cannot_start_shows_why_and_leaves_nothing():
    server = LocalRedis({"no-such-setting": "yes"})
    with pytest.raises(PoolStreamError, match=r"(?s)Redis did not start.*no-such-setting"), server:
        pass
    assert not server.folder.exists()


@pytest.fixture
def fetch_tool(tmp_path, monkeypatch):
    """Fill an entry of an empty cache by running a shell script, in which $0 is the entry's folder."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return lambda script: cached(
        "tool", lambda fetch: fetch.run("sh", "-c", script, fetch.folder), what="Tool", mend="get it", progress=quiet
    )


def test_an_interrupted_fetch_is_named_in_one_line_and_made_afresh(fetch_tool):
    with pytest.raises(PoolStreamError, match=r"^could not fetch Tool \(see .*tool.log\): get it$"):
        fetch_tool('mkdir "$0"; touch "$0/half"; kill -9 $$')
    folder = fetch_tool('mkdir "$0"; touch "$0/all"')
    assert [file.name for file in folder.glob("[a-z]*")] == ["all"]


def test_concurrent_fetches_download_once(fetch_tool):
    with ThreadPoolExecutor(8) as threads:
        (folder,) = set(threads.map(fetch_tool, ['echo x >> downloads; mkdir "$0"'] * 8))
    assert (folder.parent / "downloads").read_text() == "x\n"


def test_a_cache_that_cannot_be_written_names_the_variable(fetch_tool, tmp_path):
    (tmp_path / "pool-stream").touch()
    with pytest.raises(PoolStreamError, match="set XDG_CACHE_HOME"):
        fetch_tool("true")


@pytest.fixture
def put_on_path(tmp_path, monkeypatch):
    """Write a script into the only folder on PATH. The cache is empty, and fetching fails."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def put(name, script):
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
        return folder / name

    put("micromamba", "exit 1")
    return put


def test_a_redis_on_path_is_used_only_if_its_version_fits(put_on_path):
    put_on_path("redis-server", "echo Redis server v=6.2.1")
    with pytest.raises(PoolStreamError, match=r"install Redis 7 or later, so that `redis-server` is on PATH$"):
        redis_server(None, quiet)
    valkey = put_on_path("valkey-server", "echo Valkey server v=9.1.0")
    assert redis_server(None, quiet) == valkey
    oldest = put_on_path("redis-server", "echo Redis server v=7.0.15")
    assert redis_server(None, quiet) == redis_server("redis-7", quiet) == oldest
    with pytest.raises(PoolStreamError, match="install Redis 8 or later"):
        redis_server("redis", quiet)


def test_a_kafka_on_path_needs_no_download(put_on_path):
    libs = put_on_path("kafka-server-start.sh", "").resolve().parent.parent / "libs"
    with pytest.raises(PoolStreamError, match="install Maven"):
        kafka_jars(quiet)
    libs.mkdir()
    (libs / "kafka_2.13-4.0.0.jar").touch()
    assert kafka_jars(quiet) == libs


def test_a_slot_is_split_midway_and_whole_after_its_migration():
    with RedisClusterServers(replicas=1) as cluster:
        slot = ask(cluster.nodes[0], "CLUSTER", "KEYSLOT", "tag")
        source = cluster.owner(slot)
        target = next(node for node in cluster.primaries() if node is not source)
        for number in range(6):
            ask(source, "SET", f"{{tag}}{number}", number)
        sizes = []
        cluster.migrate_slot(slot, target, midway=lambda: sizes.extend(ask(n, "DBSIZE") for n in (source, target)))
        assert sizes == [3, 3]
        assert cluster.owner(slot) is target
        assert ask(target, "DBSIZE") == 6


def test_a_failover_loses_the_writes_since_replication_was_cut():
    with SentinelServers() as servers:
        ask(servers.primary, "SET", "kept", 1)
        servers.cut_replication()
        ask(servers.primary, "SET", "lost", 1)
        old = servers.fail_over()
        assert ask(servers.primary, "KEYS", "*") == [b"kept"]
        old.start()
        servers.wait_for_replica()
        assert ask(old, "KEYS", "*") == [b"kept"]


def test_secure_redis_holds_its_user_to_the_rules():
    with SecureRedis("~mine:* +@all") as server:
        client = redis.Redis.from_url(server.url, ssl_ca_certs=server.ca_file)
        assert client.incr("mine:count") == 1
        with pytest.raises(redis.exceptions.NoPermissionError):
            client.incr("theirs:count")


def test_secure_kafka_grants_only_what_was_allowed():
    with SecureKafka() as kafka:
        kafka.allow("TOPIC", "mine-", "CREATE")
        for index, mechanism in enumerate(kafka.MECHANISMS):
            login = kafka.client_properties | {"sasl.mechanism": mechanism}
            admin = AdminClient({"bootstrap.servers": kafka.bootstrap, **login})
            created = admin.create_topics([NewTopic(f"mine-{index}", 1), NewTopic("theirs", 1)])
            created[f"mine-{index}"].result(30)
            with pytest.raises(KafkaException, match="TOPIC_AUTHORIZATION_FAILED"):
                created["theirs"].result(30)


def test_a_commit_whose_reply_is_lost_has_happened_and_survives_a_kill():
    with ProxiedKafka() as kafka:
        admin = AdminClient({"bootstrap.servers": kafka.direct_bootstrap})
        admin.create_topics([NewTopic("topic", 1)])["topic"].result(30)
        producer = Producer({"bootstrap.servers": kafka.bootstrap, "transactional.id": "writer"})
        producer.init_transactions(60)
        lost = kafka.proxy.swallow_reply(is_end_txn)
        producer.begin_transaction()
        producer.produce("topic", b"once")
        assert producer.flush(30) == 0
        assert not lost.is_set()
        producer.commit_transaction(60)
        assert lost.is_set()
        del admin, producer

        kafka.broker.kill()
        kafka.broker.start()
        with closing(Consumer({"bootstrap.servers": kafka.direct_bootstrap, "group.id": "reader"})) as consumer:
            consumer.assign([TopicPartition("topic", 0, 0)])
            assert wait_for(lambda: consumer.poll(0.1), "the committed record").value() == b"once"


def test_the_proxy_loses_one_reply_then_all_requests_then_heals(own_redis):
    with Proxy(own_redis.port) as proxy:
        client = redis.Redis(HOST, proxy.port, retry=None, socket_timeout=None)
        lost = proxy.swallow_reply(lambda request: b"INCR" in request)
        with pytest.raises(redis.ConnectionError):
            client.incr("count")
        assert lost.is_set()
        assert client.incr("count") == 2

        proxy.black_hole()
        with pytest.raises(redis.TimeoutError):
            redis.Redis(HOST, proxy.port, retry=None, socket_timeout=0.2).incr("count")
        proxy.heal()
        assert redis.Redis(HOST, proxy.port).incr("count") == 3
