"""How promptly a busy worker dispatches, and how it bears more than it can take.

A workload's top rate is measured first, as in the intake benchmark. Then recalls arrive at half that rate, and about
20 times a second, at random moments, so does a recall that outscores them all. Its latency runs from just before it
is produced until a read_committed reader of the queue has it. The pool may send 200 items a second, so there is room.

Then recalls arrive at twice the top rate. A round is late by the time that it comes more than `interval` after the
last. Memory is flat if its peak in the last third is within a tenth of that in the middle third.
"""

import random
import statistics
import time
from itertools import islice

import orjson

from benchmarks.harness.checks import require
from benchmarks.harness.deployment import INTERVAL_MS, LATE_MS, Deployment, lateness_ms, now_ms, sending
from benchmarks.harness.processes import sampling
from benchmarks.harness.program import Program, positive
from benchmarks.race import OURS, Race
from benchmarks.workloads import STANDARD_WORKLOADS, UNBEATABLE, WORKLOADS

PROBES_A_SECOND = 20


def deployment(servers, workload):
    pools = dict.fromkeys(workload.pools, workload.rules)
    return Deployment(servers, pools | {workload.pools[0]: sending(200, **workload.rules)})


def prepared(workload, count):
    """Made beforehand, so that making them takes no CPU from the worker."""
    return iter(list(islice(workload.recalls(), round(count))))


def send_probes(stage, workload, seconds):
    rng, sent_at, end = random.Random(0), {}, time.monotonic() + seconds
    while time.monotonic() < end:
        time.sleep(rng.expovariate(PROBES_A_SECOND))
        item_id = f"probe-{len(sent_at)}"
        probe = {"pool_id": workload.pools[0], "item_id": item_id, "labels": UNBEATABLE[workload.scoring]}
        sent_at[item_id] = now_ms()
        stage.producer.produce(stage.recalls, orjson.dumps(probe), partition=0)
    return sent_at


def at_half_rate(program, servers, workload, rate, seconds):
    recalls = prepared(workload, rate * (seconds + 2))
    with deployment(servers, workload) as stage, stage.reviewers() as dispatches:
        stage.start_warm(recalls)
        with stage.traffic(recalls, rate):
            sent_at = send_probes(stage, workload, seconds)
            stage.wait_for(lambda: sent_at.keys() <= {one.item_id for one in dispatches[:]}, "every probe")
    waits = [one.read_at - sent_at[one.item_id] for one in dispatches if one.item_id in sent_at]
    p99 = statistics.quantiles(waits, n=100, method="inclusive")[-1]
    program.figure(f"{workload.name}: median latency at half the top rate", statistics.median(waits), "ms")
    program.figure(f"{workload.name}: p99 of {len(waits)} recalls", p99, "ms", "at most", INTERVAL_MS + LATE_MS)


def at_twice_the_rate(program, servers, workload, rate, seconds):
    recalls = prepared(workload, rate * (seconds + 2))
    with deployment(servers, workload) as stage, stage.reviewers() as dispatches:
        worker = stage.start_warm(recalls)
        with stage.traffic(recalls, rate), sampling(worker.memory_bytes, 0.1) as memory:
            stage.run_for(1)  # a pool with nothing to send shows no round
            since = now_ms()
            stage.run_for(seconds)
            until, end, committed = now_ms(), stage.end_of(stage.recalls), stage.committed()
        stage.wait_for(lambda: dispatches and dispatches[-1].dispatched_at > until, "the next round")
    require(end - committed > rate, "the worker kept up, so this was no overload; give a higher --top-rate")
    paced = [one for one in dispatches if one.pool_id == workload.pools[0]]
    third, name = len(memory) // 3, workload.name
    program.figure(f"{name}: recalls offered a second in overload", end / (seconds + 1))
    program.figure(f"{name}: lag at the end", end - committed)
    program.figure(f"{name}: latest round", max(lateness_ms(paced, since, until)), "ms", "at most", LATE_MS)
    program.figure(f"{name}: peak memory", max(memory) / 1e6, "MB", "under", 300)
    growth = max(memory[-third:]) / max(memory[third:-third])
    program.figure(f"{name}: memory, last third against middle third", growth, "x", "at most", 1.1)


def measure(program, servers):
    options = program.options
    for name in options.workloads:
        workload = WORKLOADS[name].scaled(options.scale)
        top_rate = options.top_rate or Race(servers, workload).run(OURS).rate
        program.figure(f"{name}: top rate, recalls a second", top_rate)
        at_half_rate(program, servers, workload, top_rate / 2, options.seconds)
        if not options.no_overload:
            at_twice_the_rate(program, servers, workload, 2 * top_rate, options.seconds * 3 / 4)


if __name__ == "__main__":
    program = Program("latency", __doc__)
    program.choice("--workloads", among=[workload.name for workload in STANDARD_WORKLOADS], default=["full"])
    program.option("--seconds", type=positive(int), default=20, help="at half the rate; overload is a quarter shorter")
    program.option("--top-rate", type=positive(float), help="in place of measuring it")
    program.option("--no-overload", action="store_true")
    program.run(measure)
