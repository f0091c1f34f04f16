import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import redis
from confluent_kafka.admin import AdminClient, NewTopic

from pool_stream.demo.servers import LocalRedis
from pool_stream.demo.servers.cache import cached, quiet
from pool_stream.domain.errors import PoolStreamError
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
