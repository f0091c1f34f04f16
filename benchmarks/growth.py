"""What ten times the recalls, the pools or the capacity does to the cost of a recall, and 1,000 pools on one worker.

The cost is the CPU of the worker and of Redis. The base is 100,000 recalls into one full pool of 20,000 items. More
pools share that capacity. Scores creep up as the pools turn over, so the same share makes the cut in every case.

For the rounds, each of 1,000 pools is given enough to send one item a second for 15 s, while as many recalls arrive.
A round is late by the time that its `dispatched_at` comes more than `interval` after the pool's last.
"""

from itertools import islice, pairwise

from benchmarks.harness.deployment import LATE_MS, Deployment, Usage, lateness_ms, now_ms, sending
from benchmarks.harness.program import Program
from benchmarks.workloads import RULES, drifting, pool_ids, videos

RECALLS, CAPACITY, ROUNDS_S = 100_000, 20_000, 15


def cost_us(servers, count, capacity, pools=1):
    ids, recalls = pool_ids(pools), drifting(capacity, pool_ids(pools))
    rules = RULES["video"] | {"capacity": max(1, capacity // pools), "paused": True}  # no first dispatches to pay for
    with Deployment(servers, dict.fromkeys(ids, rules)) as stage:
        return stage.fill_and_measure(recalls, capacity * 8 // 7, count).cost_us(count)


def costs(program, servers):
    count, capacity = program.scaled(RECALLS), program.scaled(CAPACITY)
    base_us = cost_us(servers, count, capacity)
    program.figure("CPU a recall in the base case", base_us, "µs")

    def compare(what, after_us, before_us):
        program.figure(f"{what} ({after_us:.1f} µs)", after_us / before_us, "x", "at most", 1.5)

    compare("ten times the recalls", cost_us(servers, 10 * count, capacity), base_us)
    compare("ten times the capacity", cost_us(servers, count, 10 * capacity), base_us)
    by_pools = {1: base_us}
    for fewer, more in pairwise((1, 10, 100, 1000)):
        by_pools[more] = cost_us(servers, count, capacity, more)
        compare(f"{more:,} pools against {fewer}", by_pools[more], by_pools[fewer])


def rounds(program, servers):
    ids = pool_ids(program.scaled(1000))
    recalls = videos(ids, reentries=0)
    # A little over one a second, or a round that comes a millisecond early could send nothing, and look missed.
    with Deployment(servers, dict.fromkeys(ids, sending(1.2, capacity=100))) as stage, stage.reviewers() as dispatches:
        stage.start_warm(recalls)
        stage.take_in(islice(recalls, 60 * len(ids)))
        with stage.traffic(recalls, len(ids)):
            stage.wait_for(lambda: len({one.pool_id for one in dispatches[:]}) == len(ids), "every pool to dispatch")
            since, before = now_ms(), Usage.of(stage)
            stage.run_for(ROUNDS_S)
            until, usage = now_ms(), Usage.of(stage) - before
            stage.wait_for(lambda: dispatches[-1].dispatched_at > until, "the next round")
    what = f"{len(ids):,} pools"
    program.figure(f"{what}: latest round", max(lateness_ms(dispatches, since, until)), "ms", "at most", LATE_MS)
    longest_ms = max(one.read_at - one.dispatched_at for one in dispatches if since <= one.dispatched_at <= until)
    program.figure(f"{what}: longest from a round's start to the reader", longest_ms, "ms")
    program.figure(f"{what}: the worker's share of a core", 100 * usage.worker_s / usage.wall_s, "%")
    program.figure(f"{what}: Redis's share of a core", 100 * usage.redis_s / usage.wall_s, "%")


if __name__ == "__main__":
    Program("growth", __doc__).run_parts({"costs": costs, "rounds": rounds})
