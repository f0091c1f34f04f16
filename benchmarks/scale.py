"""A pool of 10,000,000 items: its largest key, Redis's slowest call, and what a recall costs in it.

It and a pool of 100,000 items, each in a Redis of its own, are filled and take turns at 100,000 more recalls, four
times. Scores creep up at the pace at which a pool turns over, so the same share makes the cut in both. The cost is the
CPU of the worker and of Redis. Under traffic, the large pool then meets `top` and `status`, a capacity lowered by a
tenth, and a `max_age` that expires all it holds. Those two get 20 s each, and how far they came is shown.

Every key's entries are counted each second. The slow log is in wall time, so other load on the machine shows in it.
Smaller pools with a `segment_size` of 1,000 take all-equal, ever-rising and heavy-tailed scores.
"""

import time
from itertools import islice
from statistics import fmean

from benchmarks.harness.checks import require
from benchmarks.harness.deployment import Deployment, Usage
from benchmarks.harness.processes import sampling
from benchmarks.harness.program import Program, progress
from benchmarks.harness.slow_log import show_slowest
from benchmarks.workloads import RULES, drifting, rising, videos
from pool_stream.demo.servers import LocalRedis

LARGE, SMALL, SEGMENT_SIZE = 10_000_000, 100_000, 100_000
TURNS, MEASURED = 4, 100_000
RATE, PHASE_S = 5000, 20
LENGTH = {b"zset": "ZCARD", b"hash": "HLEN", b"list": "LLEN", b"set": "SCARD", b"stream": "XLEN"}
SHAPES = {
    "all-equal": lambda: videos(risk=lambda *_: 1),
    "ever-rising": rising,
    "heavy-tailed": lambda: videos(risk=lambda _, chance: (1 - chance) ** -2),
}


def largest_key(stage):
    node = stage.servers.nodes[0]
    keys, calls = list(stage.keys(node)), node.pipeline(transaction=False)
    for key in keys:
        calls.type(key)
    sized = [(key, LENGTH[kind]) for key, kind in zip(keys, calls.execute(), strict=True) if kind in LENGTH]
    for key, command in sized:
        calls.execute_command(command, key)
    return max(zip(calls.execute(), (key.decode() for key, _ in sized), strict=True), default=(0, ""))


def show_largest(program, what, samples, segment_size):
    entries, key = max(samples)
    program.figure(f"{what}: largest key ({key.partition('}:')[2]})", entries, "", "at most", 2 * segment_size)


def fill(stage, recalls, capacity):
    stage.start_warm(recalls)
    left = capacity * 8 // 7  # a tenth are re-entries
    while left:
        stage.send(islice(recalls, step := min(left, 500_000)))
        left -= step
        stage.wait_for(lambda: stage.end_of(stage.recalls) - stage.committed() < 500_000, "the worker", poll_s=0.5)
        if left:
            progress(f"{left:,} recalls left to send")
    stage.finish()
    survey = stage.survey()
    require(0 <= capacity - survey.size <= survey.counts["dispatched"], f"the pool holds {survey.size} of {capacity}")


def cost_us(stage, recalls, count):
    usage = stage.take_in(islice(recalls, count))
    progress(f"{count / usage.wall_s:,.0f} recalls a second, {1e6 * usage.redis_s / count:.1f} µs each in Redis")
    return usage.cost_us(count)


def disturb(program, stage, recalls, capacity):
    node, lowered = stage.servers.nodes[0], capacity * 9 // 10
    with stage.traffic(recalls, program.scaled(RATE)):
        for arguments in (("top", "video", "-n", "1000"), ("status",)):
            stage.command(*arguments)
        show_slowest(program, node, "top and status")
        phases = (
            ("lowered capacity", {"capacity": lowered}, lowered),
            ("mass expiry", {"max_age": "5s"}, capacity // 50),
        )
        for phase, rules, goal in phases:
            size, before, recalled = stage.survey().size, Usage.of(stage), stage.counts()["recalled"]
            stage.change("video", rules)
            stage.run_for(PHASE_S, until=lambda goal=goal: stage.survey().size <= goal)
            usage, survey = Usage.of(stage) - before, stage.survey()
            require(survey.size < size, f"the {phase} removed nothing within {PHASE_S} s")
            program.figure(f"{phase}: items removed in {usage.wall_s:.0f} s", size - survey.size)
            program.figure(f"{phase}: recalls taken in meanwhile", survey.counts["recalled"] - recalled)
            show_slowest(program, node, phase)


def sizes(program, servers):
    node, count = servers.nodes[0], program.scaled(MEASURED)
    small, large, segment_size = program.scaled(SMALL), program.scaled(LARGE), max(1000, program.scaled(SEGMENT_SIZE))
    rules = RULES["video"] | {"segment_size": segment_size}
    node.config_set("slowlog-log-slower-than", 2000, "slowlog-max-len", 1_000_000)
    node.slowlog_reset()
    with Deployment(servers, {"video": rules | {"capacity": large}}) as stage:
        with sampling(lambda: largest_key(stage), 1) as samples:
            started = time.monotonic()
            fill(stage, recalls := drifting(large), large)
            program.figure("time to fill the large pool", time.monotonic() - started, "s")
            program.figure("Redis's memory an item", servers.redis_bytes() / large, "bytes")
            with (
                LocalRedis(flavor=program.options.redis) as second,
                Deployment(servers.with_redis(second.url), {"video": rules | {"capacity": small}}) as other,
            ):
                fill(other, others := drifting(small), small)
                turns = [(cost_us(other, others, count), cost_us(stage, recalls, count)) for _ in range(TURNS)]
            small_us, large_us = map(fmean, zip(*turns, strict=True))
            program.figure(f"CPU a recall at {small:,} items", small_us, "µs")
            program.figure(f"CPU a recall at {large:,} items", large_us, "µs")
            program.figure("the large pool's cost against the small one's", large_us / small_us, "x", "at most", 1.5)
            show_slowest(program, node, "filling and traffic")
            disturb(program, stage, recalls, large)
        show_largest(program, "large pool", samples, segment_size)
        program.figure("the worker's peak memory", stage.processes[0].peak_bytes / 1e6, "MB")


def shapes(program, servers):
    capacity, segment_size = max(5000, program.scaled(50_000)), 1000
    rules = RULES["video"] | {"capacity": capacity, "segment_size": segment_size}
    for shape, source in SHAPES.items():
        with Deployment(servers, {"video": rules}) as stage:
            with sampling(lambda stage=stage: largest_key(stage), 0.1) as samples:
                fill(stage, recalls := source(), capacity)
                stage.take_in(islice(recalls, capacity))
            show_largest(program, f"{shape} scores", [*samples, largest_key(stage)], segment_size)


PARTS = {"shapes": shapes, "sizes": sizes}

if __name__ == "__main__":
    program = Program("scale", __doc__, own_redis=True)
    program.run_parts(PARTS)
