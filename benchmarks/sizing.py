"""The figures of docs/sizing.md that no other benchmark gives.

memory    A worker is given 20,000 of each kind of thing that a pool keeps. The figure is the MEMORY USAGE of the keys
          that hold them, for each. The bytes of a checkpoint are those before compression.
standby   The worker's CPU for 200,000 recalls into a full pool of 20,000, with a standby and without. The two take
          turns, and the figure is the median of three pairs.
idle      The worker's CPU over 15 s with 1,000 pools to which nothing happens.
drops     The worker's CPU while a pool of 300,000 is cut down to 10, and their drops are published.
"""

from itertools import chain, islice
from statistics import median

import orjson

from benchmarks.harness.checks import require
from benchmarks.harness.deployment import INTERVAL_MS, Deployment, Usage, sending
from benchmarks.harness.program import Program
from benchmarks.workloads import FAIRNESS, RULES, pool_ids, videos
from pool_stream.demo.servers import LocalRedis

PAUSED = RULES["video"] | {"paused": True}
ITEM_KEYS = ("items", "regular", "must", "unanswered")
MARK_KEYS = ("marks", "backlog")
IDLE_S = 15


def recalls(count, more_labels=lambda number: {}):
    for number, value in enumerate(islice(videos(reentries=0), count)):
        recall = orjson.loads(value)
        recall["labels"] |= more_labels(number)
        yield recall


def about_each(count, **fields):
    return ({"pool_id": "video", "item_id": recall["item_id"]} | fields for recall in recalls(count))


def with_label(name, default):
    return PAUSED | {"labels": PAUSED["labels"] | {name: default}}


def bytes_in(stage, kinds):
    (node,) = stage.servers.nodes
    keys = [key for key in stage.keys(node) if set(kinds) & set(key.decode().split(":"))]
    require(keys, f"the pool has no key for {' or '.join(kinds)}")
    return sum(node.memory_usage(key, samples=0) for key in keys)


def checkpoint_bytes(stage):
    stage.command("checkpoint", "video")
    (point,) = stage.survey().restore_points
    return point.seals[0].size_bytes


def take_in(stage, records):
    stage.send(map(orjson.dumps, records))
    stage.start()
    stage.wait_until_running()
    stage.finish()


def memory(program, servers):
    count = program.scaled(20_000)
    _items(program, servers, count)
    _marks(program, servers, count, retry_timeouts=0)
    _marks(program, servers, count, retry_timeouts=1)


def _items(program, servers, count):
    def measure(what, rules, records, kinds=ITEM_KEYS, among=count, with_checkpoint=False):
        with Deployment(servers, {"video": rules}) as stage:
            take_in(stage, records)
            require(not stage.counts()["refused"], f"{what}: the pool refused records")
            program.figure(what, bytes_in(stage, kinds) / among, "bytes")
            if with_checkpoint:
                program.figure(f"{what}, in a checkpoint", checkpoint_bytes(stage) / among, "bytes")

    measure("an item", PAUSED, recalls(count), with_checkpoint=True)
    updates = about_each(count, action="update", labels={"views": 9})
    measure("an item with one update", PAUSED, chain(recalls(count), updates))
    measure("a must-review item", PAUSED | {"must_review": "risk >= 0"}, recalls(count))
    measure("a remembered item", PAUSED | {"capacity": 10, "remember": count}, recalls(count + 10), ["evicted"])
    measure("a withdrawal of an unknown id", PAUSED, about_each(count, action="withdraw"), ["unmatched"])
    counting = with_label("reporters", 0) | {"accumulate": {"reporters": "distinct"}}
    for size in (1, 25, 300):
        reporters = {"reporters": list(range(size))}
        measure(f"an item with {size} distinct ids", counting, recalls(count, lambda _, labels=reporters: labels))
    fair = with_label("author", "") | {"fairness": FAIRNESS}
    for size in (1, FAIRNESS["limit"]):
        by_authors = recalls(count, lambda number, size=size: {"author": f"user-{number // size}"})
        measure(f"a fairness group of {size}", fair, by_authors, ["groups"], count / size)


def _marks(program, servers, count, retry_timeouts):
    what = "a dedup mark" + " with retries" * retry_timeouts
    with Deployment(servers, {"video": sending(count, retry_timeouts=retry_timeouts)}) as stage:
        take_in(stage, recalls(count))
        stage.wait_for(lambda: stage.counts()["dispatched"] >= count, "the dispatches")
        program.figure(f"{what}, open", bytes_in(stage, MARK_KEYS) / count, "bytes")
        if retry_timeouts:
            program.figure("a kept item", bytes_in(stage, ["kept"]) / count, "bytes")

        stage.send(map(orjson.dumps, about_each(count)), stage.outcomes)
        stage.wait_for(lambda: stage.counts()["reviewed"] >= count, "the outcomes")
        program.figure(f"{what}, reviewed", bytes_in(stage, MARK_KEYS) / count, "bytes")
        program.figure(f"{what}, reviewed, in a checkpoint", checkpoint_bytes(stage) / count, "bytes")


def standby(program, servers):
    count, capacity = program.scaled(200_000), program.scaled(20_000)

    def worker_s(standby_url):
        with Deployment(both, {"video": PAUSED | {"capacity": capacity}}, standby_url) as stage:
            return stage.fill_and_measure(videos(recent=capacity), 2 * capacity, count).worker_s

    with LocalRedis(flavor=program.options.redis) as spare:
        both = servers.with_redis(servers.redis_url, servers.redis_url, spare.url)
        ratios = [worker_s(spare.url) / worker_s(None) for _ in range(3)]
    program.figure("the worker's CPU with a standby", median(ratios), "x")


def idle(program, servers):
    ids = pool_ids(program.scaled(1000))
    with Deployment(servers, dict.fromkeys(ids, sending(1))) as stage:
        stage.start_warm(videos(ids))
        before = Usage.of(stage)
        stage.run_for(IDLE_S)
        usage = Usage.of(stage) - before
    pool_intervals = len(ids) * 1000 * usage.wall_s / INTERVAL_MS
    program.figure("the worker's CPU for an idle pool in each interval", 1000 * usage.worker_s / pool_intervals, "ms")


def drops(program, servers):
    count, left = program.scaled(300_000), 10
    with Deployment(servers, {"video": PAUSED | {"capacity": count + left}}) as stage:
        take_in(stage, recalls(count + left))
        before = Usage.of(stage)
        stage.change("video", {"capacity": left})
        stage.wait_for(lambda: stage.counts()["evicted"] >= count, "the evictions")
        usage = stage.finish() - before
    program.figure("the worker's CPU for a drop", 1e6 * usage.worker_s / count, "µs")


if __name__ == "__main__":
    parts = {"memory": memory, "standby": standby, "idle": idle, "drops": drops}
    Program("sizing", __doc__, own_redis=True).run_parts(parts)
