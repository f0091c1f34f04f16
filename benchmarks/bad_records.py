"""100,000 bad records of many kinds, in turns with good ones.

Every good recall must end in the pool. Every bad record must be in the dead-letter topic once, by its source offset,
and no good one. One bad record in 2,000 is over the size limit. The worker's log lines are counted from its start.
"""

from collections import Counter
from itertools import chain, islice

import orjson

from benchmarks.harness.checks import require
from benchmarks.harness.deployment import Deployment
from benchmarks.harness.program import Program
from benchmarks.workloads import RULES, videos
from pool_stream.domain.limits import MAX_ID_BYTES, MAX_NESTING, MAX_RECORD_BYTES
from pool_stream.store import queries

COUNT, OVERSIZE_EVERY = 100_000, 2000
BROKEN = (b'{"pool_id": "video", "item_', b"\xff\xfe not text", b"", b"[1, 2]", b'{"pool_id": "video"}')
WRONG = (
    {"pool_id": "vidoe"},
    {"item_id": {"id": 7}},
    {"item_id": "x" * (MAX_ID_BYTES + 1)},
    {"labels": "high"},
    {"labels": {"risk": "high"}},
    {"labels": {"views": -50}},  # the formula takes its logarithm
    {"labels": {"risk": 1e308, "views": 1000}},  # the score overflows
    {"recalled_at": "the day before"},
    {"payload": orjson.Fragment("[" * 2 * MAX_NESTING + "]" * 2 * MAX_NESTING)},
)


def bad_record(number):
    kinds = (*BROKEN, *WRONG)
    kind = kinds[number % len(kinds)] if number % OVERSIZE_EVERY else {"payload": "x" * MAX_RECORD_BYTES}
    return kind if isinstance(kind, bytes) else orjson.dumps({"pool_id": "video", "item_id": f"bad-{number}"} | kind)


def measure(program, servers):
    count = program.scaled(COUNT)
    good = list(islice(videos(reentries=0), count + 1))
    with Deployment(servers, {"video": RULES["video"] | {"capacity": 2 * count, "paused": True}}) as stage:
        worker = stage.start_warm(good)
        usage = stage.take_in(chain.from_iterable(zip(map(bad_record, range(count)), good[1:], strict=True)))
        held = {item_id for page in queries.held_ids(stage.stored("video")) for item_id in page}
        letters = [dict(message.headers()) for message in stage.messages(stage.config.topics.dead_letters)]
        log = worker.log
    require(held == {orjson.loads(value)["item_id"] for value in good}, "the pool does not hold just the good recalls")
    offsets = sorted(int(letter["source_offset"]) for letter in letters)
    require(offsets == list(range(1, 2 * count, 2)), f"{len(offsets)} dead letters are not the {count} bad records")
    require("Traceback" not in log, f"the worker logged a traceback:\n{log[-3000:]}")
    program.figure("good recalls, all in the pool", len(held))
    program.figure("bad records, each dead-lettered once", len(letters))
    for code, times in Counter(letter["error_code"].decode() for letter in letters).most_common():
        program.figure(f"  {code}", times)
    program.figure("records a second", 2 * count / usage.wall_s)
    program.figure("CPU a record", usage.cost_us(2 * count), "µs")
    program.figure("the worker's peak memory", worker.peak_bytes / 1e6, "MB")
    program.figure("lines in the worker's log", log.count("\n"))


if __name__ == "__main__":
    Program("bad_records", __doc__).run(measure)
