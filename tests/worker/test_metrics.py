"""Metrics and health checks, of real workers where that matters."""

import random
import socket
import subprocess
from collections import Counter
from contextlib import closing
from zlib import crc32

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pool_stream.demo.servers import LocalKafka
from pool_stream.domain.pool.state import Drop, Item
from pool_stream.domain.recovery import costs
from pool_stream.kafka.creation import JOURNAL_PARTITIONS
from pool_stream.worker.telemetry import catalog, health
from pool_stream.worker.telemetry.export import Exporter
from pool_stream.worker.worker import Worker
from tests.support.deployment import Deployment, now_ms, pool, recall
from tests.support.http import Scrape, Served, scrape
from tests.support.waiting import wait_for


@pytest.fixture
def idle(deployment):
    """A worker whose loop never runs."""
    return Worker(deployment.configure({"video": pool()}, create=False).config, "idle")


def exported(worker):
    return Scrape(Exporter(worker).text().decode())


def test_a_batch_is_bucketed_as_if_one_by_one(idle):
    scores = st.sampled_from(catalog.SCORE_EDGES) | st.floats(-1e9, 1e9)
    seen = []

    @given(st.lists(scores, min_size=1, max_size=20))
    def check(batch):
        seen.extend(batch)
        drops = [Drop("a", reason, score, 0) for score in batch for reason in ("evicted", "expired")]
        idle.reporter.meter.dropped("video", drops)
        buckets = {float(s.labels["le"]): s.value for s in exported(idle).find("evicted_score_bucket")}
        assert buckets == {edge: sum(score <= edge for score in seen) for edge in (*catalog.SCORE_EDGES, float("inf"))}

    check()
    assert exported(idle).sum("evicted_score_sum") == pytest.approx(sum(seen))


def test_waits_are_told_apart_by_band_and_are_never_negative(idle):
    items = [
        Item("a", score, must_review, 0, first_recalled_at, 99_000, {}, b"")
        for score, must_review, first_recalled_at in [(-5, False, 90_000), (1, False, 40_000), (1, True, 200_000)]
    ]
    idle.reporter.meter.dispatched("video", items, ["q"] * 3, 100_000)
    waits = {s.labels["band"]: s.value for s in exported(idle).find("dispatch_wait_seconds_sum")}
    assert waits == {"..0.1": 10, "1..3": 60, "must_review": 0}


def test_counters_start_at_zero_and_only_configured_pools_have_series(idle):
    idle.reporter.meter.applied("removed", {"recalled": 1})
    idle.reporter.meter.dropped("removed", [Drop("a", "evicted", 1.0, 0)])
    seen = exported(idle)
    assert {sample.labels.get("pool") for sample in seen.samples} == {"video", None}
    for metric in catalog.ALL:
        if metric.kind == "counter":
            assert {sample.value for sample in seen.find(metric.name.removeprefix("pool_stream_"))} == {0}


def test_a_stuck_loop_fails_both_checks(idle):
    assert health.why_not_alive(idle) == []
    idle.turned_at -= 45
    assert health.why_not_alive(idle) == ["The loop has been stuck for 45 s."]
    assert "The loop has been stuck for 45 s." in health.why_not_ready(idle)


def test_two_workers_sum_to_what_the_topics_hold_also_after_one_leaves(deployment):
    # A pool on every journal partition, so that each worker owns some.
    candidates = [*(f'odd "name" \\ <b>é{number}' for number in range(100)), "video"]
    names = list({crc32(name.encode()) % JOURNAL_PARTITIONS: name for name in candidates}.values())
    pools = len(names)
    queues = {"a": {"topic": f"{deployment.name}.a"}, "b": {"topic": f"{deployment.name}.b"}}
    rules = pool(capacity=20, paused=True, queues=queues, must_review="risk == 99")
    deployment.configure(dict.fromkeys(names, rules))
    first, second = Served(deployment), Served(deployment)
    wait_for(lambda: all(0 < scrape(one).sum("worker_pools") < pools for one in (first, second)), "the pools' spread")
    wait_for(lambda: scrape(first, second).sum("pool_state", state="paused") == pools, "the pools to be set up")
    risks, hour_ago = random.Random(1), now_ms() - 3_600_000
    deployment.send([recall(n, risks.random(), name) for name in names for n in range(100)], partition=None)
    deployment.send([recall("urgent", 99, recalled_at=hour_ago), b"{", recall("x", pool_id="nowhere")])
    wait_for(lambda: scrape(first, second).sum("drops_total") == 80 * pools, "the evictions")
    wait_for(lambda: scrape(first, second).sum("pool_head_age_seconds", kind="must_review") >= 3600, "the head's age")
    wait_for(lambda: scrape(first, second).sum("pool_items") == 20 * pools + 1, "the sizes")
    lowest_held = wait_for(lambda: deployment.survey().cutoff_score, "the cut-off")
    assert [sample.value for sample in scrape(first, second).find("pool_cutoff_score", pool="video")] == [lowest_held]

    deployment.configure(dict.fromkeys(names, rules | {"paused": False}))
    sent = deployment.wait_for_dispatches(21)
    deployment.review([*sent[:10], sent[0], sent[0] | {"dispatch_id": "unknown"}])
    deployment.send([recall("urgent", 99)])
    total = 20 * pools + 1
    expected = {"recalls_total": 100 * pools + 2, "dispatches_total": total, "drops_total": 80 * pools + 1}
    expected |= {"outcomes_total": 12, "must_review_suppressed_total": 1, "queue_backlog": total - 10}
    expected |= {"dead_letters_total": 2, "pool_items": 0, "evicted_score_count": 80 * pools}
    expected |= {"dispatched_score_count": total, "dispatch_wait_seconds_count": total}
    wait_for(lambda: (now := scrape(first, second)) and {n: now.sum(n) for n in expected} == expected, "the sums")

    both = scrape(first, second)
    for name in names:
        queued = Counter(one["queue_id"] for one in deployment.wait_for_dispatches(20, name))
        assert {queue: both.sum("dispatches_total", pool=name, queue=queue) for queue in queues} == queued
    wait_for(lambda: len(deployment.drops()) == both.sum("drops_total", pool="video"), "the same drops in the topic")
    evicted = sum(drop["score"] for drop in deployment.drops(reason="evicted"))
    assert both.sum("evicted_score_sum", pool="video") == pytest.approx(evicted)
    assert [both.sum("outcomes_total", result=r) for r in ("reviewed", "repeated", "unmatched")] == [10, 1, 1]
    assert len(both.find("consumer_lag_offsets")) == 8
    assert {sample.labels["rules_version"] for sample in both.find("worker_info")} == {deployment.config.version}
    linted = subprocess.run(["promtool", "check", "metrics"], input=first.get("metrics")[1], text=True, check=False)
    assert linted.returncode == 0

    second.process.stop()
    wait_for(lambda: scrape(first).sum("pool_state", state="running") == pools, "the other worker to report every pool")
    assert scrape(first).sum("queue_backlog") == total - 10


def test_without_redis_a_worker_is_alive_and_unready_and_its_lag_is_what_waits(deployment, own_redis):
    deployment.configure({"video": pool()}, redis={"url": own_redis.url})
    worker = Served(deployment).wait_until_ready()
    wait_for(lambda: scrape(worker).sum("pool_state", state="running"), "the pool")

    own_redis.kill()
    worker.wait_until_unready(f"Redis (primary) at {own_redis.address} can't be used")
    wait_for(lambda: scrape(worker).sum("pool_state", state="unavailable"), "the pool's state")
    assert worker.get("healthz") == (200, "ok\n")
    deployment.send(recall(number) for number in range(20_000))
    wait_for(lambda: scrape(worker).sum("consumer_lag_offsets", role="recalls") == 20_000, "the lag")
    seen = scrape(worker)
    assert (seen.sum("worker_ready"), seen.sum("store_up"), seen.sum("worker_troubles", about="redis")) == (0, 0, 1)
    assert seen.find("pool_items") == [], "a size that is not known is not 0"

    own_redis.start()
    worker.wait_until_ready()
    wait_for(lambda: scrape(worker).sum("dispatches_total") == 20_000, "the dispatches")
    wait_for(lambda: scrape(worker).sum("consumer_lag_offsets") == 0, "the lag to go")


def test_a_standby_keeps_a_worker_ready(deployment, own_redis, redis_url):
    deployment.configure({"video": pool()}, redis={"url": own_redis.url, "standby": {"url": redis_url}})
    worker = Served(deployment).wait_until_ready()
    wait_for(lambda: scrape(worker).sum("pool_active_store", store="primary"), "the pool")
    own_redis.kill()
    wait_for(lambda: scrape(worker).sum("pool_active_store", store="standby"), "the standby to take over")
    worker.wait_until_ready()
    assert {s.labels["store"]: s.value for s in scrape(worker).find("store_up")} == {"primary": 0, "standby": 1}


def test_without_kafka_a_worker_is_alive_and_unready_and_still_answers(tmp_path, name, redis_url):
    with LocalKafka() as kafka, closing(Deployment(tmp_path, name, kafka.bootstrap, redis_url)) as deployment:
        worker = Served(deployment.configure({"video": pool()})).wait_until_ready()
        wait_for(lambda: scrape(worker).find("consumer_lag_offsets"), "the lag")
        kafka.kill()
        worker.wait_until_unready(f"Kafka at {kafka.bootstrap} could not")
        assert worker.get("healthz") == (200, "ok\n")
        wait_for(lambda: not scrape(worker).find("consumer_lag_offsets"), "the lag to be unknown")
        assert list(worker.status()["pools"]) == ["video"]


def test_a_worker_whose_port_is_taken_says_so_and_works(deployment):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        worker = deployment.configure({"video": pool()}, http=address).start()
        quiet = deployment.start(environment={"POOL_STREAM_HTTP": "off"})
        deployment.send([recall(1)])
        deployment.wait_for_dispatches(1)
        worker.wait_for_log(f"{address} is taken")
        quiet.wait_for_log("starting")
    assert worker.alive
    assert "--http" in worker.log
    assert address not in quiet.log


def test_a_bad_address_is_a_usage_error(deployment):
    done = deployment.configure({"video": pool()}, create=False).command("run", "--http", "nine", check=False)
    assert (done.returncode, done.stderr) == (2, "error: --http takes HOST:PORT, such as 127.0.0.1:9465, or `off`.\n")


def test_the_owner_gives_the_checkpoints_age_a_restores_cost_and_a_backfills_rest(deployment, tmp_path):
    deployment.configure({"video": pool(paused=True)})
    deployment.alter_topic(deployment.outcomes, "retention.ms", "3600000")
    gate = tmp_path / "gate"
    worker = Served(deployment, module="tests.support.gated", environment={"BACKFILL_AFTER": str(gate)})
    deployment.wait_for_state("paused")
    deployment.send(map(recall, range(1000)))
    seen = wait_for(lambda: (now := scrape(worker)).sum("pool_restore_offsets") == 1000 and now, "the history's cost")
    assert seen.sum("pool_restore_seconds") == pytest.approx(1000 * costs.READ_OWN_S)
    assert seen.sum("pool_checkpoint_period_seconds", pool="video") == 900
    assert not seen.find("pool_checkpoint_age_seconds")

    (seal,) = deployment.checkpoint()
    deployment.send(map(recall, range(10)))
    seen = wait_for(lambda: (now := scrape(worker)).sum("pool_restore_offsets") == 10 and now, "the lower cost")
    assert seen.sum("pool_restore_seconds") == pytest.approx(1000 * costs.LOAD_ITEM_S + 10 * costs.READ_OWN_S)
    assert 0 < seen.sum("pool_checkpoint_age_seconds", pool="video") <= (now_ms() - seal.at) / 1000

    deployment.command("replay", "video", "--from", "earliest", "--no-wait")
    wait_for(lambda: scrape(worker).sum("pool_backfill_offsets", store="primary") == 1010, "the backfill")
    gate.touch()
    wait_for(lambda: [one.value for one in scrape(worker).find("pool_backfill_offsets")] == [0], "its end")
