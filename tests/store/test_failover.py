"""An address comes to lead to another server, and connections to the old one stay open."""

import os
import signal
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

import pytest

from pool_stream.demo.servers import LocalRedis
from pool_stream.demo.servers.process import HOST
from pool_stream.store import link as link_module
from pool_stream.store import queries
from pool_stream.store.jobs import Pipeline, run_all
from pool_stream.store.link import Link, Node, StoreTrouble
from tests.support.managed import ManagedRedis
from tests.support.pools import T0, RedisPool, recall, rules
from tests.support.proxy import Proxy
from tests.support.servers import ask
from tests.support.waiting import wait_for

JOBS = 100  # enough for a pipeline to use all its connections
NEVER_S = 3600


class Failover(NamedTuple):
    old: LocalRedis
    pool: RedisPool


def surveys(pool):
    return {number: queries.survey(pool.stored, T0) for number in range(JOBS)}


def sizes(pool):
    """As each of a pipeline's connections sees the pool. It has one item on the old server, and two on the new."""
    return {getattr(survey, "size", "trouble") for survey in run_all(surveys(pool)).values()}


@contextmanager
def repointed(make_server=LocalRedis):
    with ExitStack() as parts:
        old = parts.enter_context(make_server())
        new = parts.enter_context(make_server())
        for size, server in enumerate((old, new), 1):
            with closing(Link(server.url)) as direct:
                RedisPool(direct, "failover", rules()).admit([recall(number) for number in range(size)])
        proxy = parts.enter_context(Proxy(old.port))
        link = parts.enter_context(closing(Link(f"redis://{proxy.address}")))
        pool = RedisPool(link, "failover", rules(), create=False)
        assert sizes(pool) == {1}
        proxy.target_port = new.port
        yield Failover(old, pool)


def demote(server):
    """It follows itself, which never works, so it keeps its data and answers reads."""
    ask(server, "REPLICAOF", HOST, server.port)


@pytest.fixture
def no_routine_checks(monkeypatch):
    monkeypatch.setattr(link_module, "_CHECK_HEALTHY_S", NEVER_S)
    monkeypatch.setattr(link_module, "_CONNECTION_LIFE_S", NEVER_S)


@pytest.mark.usefixtures("no_routine_checks")
def test_one_refused_write_drops_every_connection_to_a_replica_even_those_in_use():
    # Without a run_id no check can tell the servers apart, so only the failure can drop the connections.
    with repointed(lambda: ManagedRedis(hidden_fields=["run_id"])) as (old, pool):
        demote(old.server)
        under_way = Pipeline(surveys(pool))
        assert sizes(pool) == {2}  # on connections that are opened now
        under_way.finish()  # the old ones are back, and the first to be used
        under_way = Pipeline({0: queries.survey(pool.stored, T0)})

        with pytest.raises(StoreTrouble, match="replica"):
            pool.position()
        under_way.finish()
        wait_for(lambda: not pool.stored.link.trouble(), "the link to recover", 10)
        assert sizes(pool) == {2}
        wait_for(lambda: ask(old, "INFO", "clients")["connected_clients"] == 1, "the old connections to close")


@pytest.mark.usefixtures("no_routine_checks")
def test_an_old_server_that_hangs_is_waited_for_once(monkeypatch):
    failures = []
    fail = Node.fail

    def fail_and_recover(node, error):
        failures.append(error)
        trouble = fail(node, error)
        wait_for(lambda: not node.trouble, "the new server to be found", 10)
        return trouble

    monkeypatch.setattr(Node, "fail", fail_and_recover)
    with repointed() as (old, pool):
        os.kill(old.pid, signal.SIGSTOP)
        try:
            assert sizes(pool) == {"trouble"}
            assert sizes(pool) == {2}
        finally:
            os.kill(old.pid, signal.SIGCONT)
        assert len(failures) == 1


@pytest.mark.parametrize("old_role", ["replica", "primary"])
def test_reads_leave_an_old_server_that_still_answers_at_the_next_check(monkeypatch, old_role):
    monkeypatch.setattr(link_module, "_CHECK_HEALTHY_S", 0.1)
    monkeypatch.setattr(link_module, "_CONNECTION_LIFE_S", NEVER_S)
    with repointed() as (old, pool):
        if old_role == "replica":
            demote(old)
        wait_for(lambda: sizes(pool) == {2}, "every read to go to the new server", 10)


def test_servers_that_info_does_not_tell_apart_are_left_when_the_connections_are_old(monkeypatch):
    monkeypatch.setattr(link_module, "_CHECK_HEALTHY_S", 0.1)
    monkeypatch.setattr(link_module, "_CONNECTION_LIFE_S", 1)
    with repointed(lambda: ManagedRedis(hidden_fields=["run_id"])) as (_, pool):
        wait_for(lambda: sizes(pool) == {2}, "every read to go to the new server", 10)


def test_connections_to_a_healthy_server_outlast_its_checks(own_redis, monkeypatch):
    monkeypatch.setattr(link_module, "_CHECK_HEALTHY_S", 0.01)
    monkeypatch.setattr(link_module, "_CONNECTION_LIFE_S", NEVER_S)
    with closing(Link(own_redis.url)) as link:
        (node,) = link.nodes()
        first_id = node.client().client_id()
        first_info = node.info
        wait_for(lambda: node.info is not first_info, "another check")
        assert node.client().client_id() == first_id
