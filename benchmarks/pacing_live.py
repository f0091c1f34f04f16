"""Idle time under a real worker, Kafka and Redis, against the simulator's, with time compressed fivefold.

    python -m benchmarks.pacing_live

It takes about three minutes, on the servers that the tests would use.
Compression also magnifies every real delay, so a busy machine shows more idle time.
"""

import io
import tempfile
import uuid
from bisect import bisect_right
from contextlib import redirect_stdout
from pathlib import Path

import redis

from pool_stream.domain.times import format_time
from pool_stream.simulation.request import Request, prepare
from pool_stream.simulation.reviewers import Task
from pool_stream.simulation.study import CONFIGURED, conduct
from tests.conftest import shared_kafka, shared_redis
from tests.support.deployment import Deployment, now_ms
from tests.support.waiting import wait_for

SCENARIO = """
duration: 3m
handling: 6s
shifts: [{reviewers: 20}, {at: 1m, reviewers: 120}, {at: 2m, reviewers: 10}]
traffic: [{load: 3}]
"""
PACING = {"interval": "200ms", "window": "12s", "smoothing": "6s"}
POLICIES = {"adaptive": {"target_wait": "12s"}, "uplift": {}}


class LivePool:
    """The simulator's traffic and reviewers, on the real clock and the real topics."""

    def __init__(self, deployment, world):
        self.deployment, self.world, self.pool_id = deployment, world, world.rules.pool_id
        self.team = world.teams(world.rules)["main"]
        self.recalled = self.received = 0

    def step(self, elapsed_ms):
        traffic, now = self.world.traffic, self.world.traffic.start + elapsed_ms
        first, self.recalled = self.recalled, bisect_right(traffic.arrivals, now)
        recalls = traffic.recalls[first : self.recalled]
        self.deployment.send({"pool_id": self.pool_id, "item_id": r.item_id, "labels": r.labels} for r in recalls)
        outcomes = [
            {"pool_id": self.pool_id, "item_id": task.item_id, "dispatch_id": task.dispatch_id}
            | {"reviewed_at": format_time(now_ms() - (now - task.ended_at))}
            for task in self.team.work_until(now)
        ]
        self.deployment.send(outcomes, self.deployment.outcomes)
        dispatches = self.deployment.dispatches(self.pool_id)
        self.team.waiting += [Task(one["item_id"], one["dispatch_id"], now) for one in dispatches[self.received :]]
        self.received = len(dispatches)


def measure(deployment):
    rules = {"labels": {"risk": 0, "views": 0}, "score": "risk * (10 + views)", "queues": {"main": {}}}
    deployment.configure({name: rules | {"pacing": PACING | {"policy": name} | own} for name, own in POLICIES.items()})
    scenario = deployment.folder / "scenario.yaml"
    scenario.write_text(SCENARIO)
    worlds = [
        prepare(Request(config=deployment.config, pool_id=name, scenario=str(scenario))).world for name in POLICIES
    ]
    pools = [LivePool(deployment, world) for world in worlds]

    deployment.start()
    for name in POLICIES:
        wait_for(lambda name=name: deployment.report(name).get("limited_by") == "supply", f"{name} to be ready", 90)
        deployment.dispatches(name)
    started = now_ms()
    while (elapsed_ms := now_ms() - started) < worlds[0].scenario.duration:
        for pool in pools:
            pool.step(elapsed_ms)  # it waits a moment for dispatches

    for pool in pools:
        simulated = conduct(pool.world, "", []).policies[CONFIGURED].measures
        live = pool.team.idle_ms / pool.team.duty_ms  # with this much traffic the pool always has work
        print(
            f"{pool.pool_id}: idle {live:.1%} live and {simulated.idle:.1%} simulated; "
            f"{pool.received:,} and {simulated.counts['dispatched']:,} items sent"
        )


def main():
    name = f"pacing-live-{uuid.uuid4().hex[:8]}"
    with tempfile.TemporaryDirectory() as folder, shared_kafka() as bootstrap, shared_redis() as url:
        deployment = Deployment(Path(folder), name, bootstrap, url)
        try:
            measure(deployment)
        finally:
            with redirect_stdout(io.StringIO()):  # the worker's log
                deployment.close()
            with redis.Redis.from_url(url) as client:
                for key in client.scan_iter(f"{name}:*", count=5000):
                    client.unlink(key)


if __name__ == "__main__":
    main()
