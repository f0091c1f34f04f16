"""Many jobs at once."""

from contextlib import closing

from pool_stream.store import changes, queries
from pool_stream.store.jobs import run_all
from pool_stream.store.link import Link, Node, StoreTrouble
from tests.support.pools import RECALLS, T0, RedisPool, recall, rules
from tests.support.proxy import Proxy


def test_each_job_gets_its_own_replies(link, name):
    pools = {size: RedisPool(link, f"{name}:{size}", rules(capacity=200, shards=1 + size % 3)) for size in range(120)}
    spans = {size: pool.span(RECALLS, [recall(number) for number in range(size)]) for size, pool in pools.items()}
    run_all({size: changes.admit(pool.stored, [spans[size]], T0) for size, pool in pools.items()})
    surveys = run_all({size: queries.survey(pool.stored, T0) for size, pool in pools.items()})
    assert [(size, survey.counts["recalled"]) for size, survey in surveys.items()] == [(n, n) for n in range(120)]


def test_a_server_that_hangs_is_waited_for_once(own_redis, name, monkeypatch):
    failures, fail = [], Node.fail
    monkeypatch.setattr(Node, "fail", lambda node, error: failures.append(error) or fail(node, error))
    with Proxy(own_redis.port) as proxy, closing(Link(f"redis://{proxy.address}")) as link:
        stored = RedisPool(link, name, rules()).stored

        def survey_often():
            return run_all({number: queries.survey(stored, T0) for number in range(100)}).values()

        assert not any(isinstance(result, StoreTrouble) for result in survey_often())  # and the connections are open
        proxy.black_hole()
        assert [result.kind for result in survey_often()] == ["unreachable"] * 100
        assert len(failures) == 1
