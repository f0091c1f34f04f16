"""How fast one worker takes recalls in, beside the alternatives.

Every run has a new process, a new topic of one partition, and an empty Redis. The contender handles one recall and
goes idle, while the others wait in an open transaction. The clock starts when that is committed. It stops when the
contender has stored the last recall; for pool-stream, when it has also committed its offsets and published its drops,
which waits for a round. Then what it stored is checked against the workload.

Contenders take turns, and each figure is the median of the repeats. BullMQ and the calls per event get only a
workload's first recalls, so they seldom meet a full pool. CPU is that of the whole process. Bytes an item is what
Redis frees when the keys are deleted. Memory is the largest resident size seen, at 40 or more looks a second.
"""

import statistics
import time
from dataclasses import asdict, fields
from pathlib import Path

from benchmarks import intake_report
from benchmarks.harness.checks import require
from benchmarks.harness.processes import PEERS_BIN
from benchmarks.harness.program import Program, positive, progress
from benchmarks.race import CONTENDERS, OURS, Race, Result
from benchmarks.workloads import WORKLOADS


def measure(program, servers):
    options, started, medians = program.options, time.monotonic(), {}
    has_peers = (PEERS_BIN / "python").exists() or not any(CONTENDERS[name].is_peer for name in options.contenders)
    require(has_peers, "Quix Streams and BullMQ are not installed: use `make bench`, or leave them out with --only")
    if not options.existing_servers:  # or the first contender would pay for warming the broker up
        Race(servers, WORKLOADS["full"].scaled(options.scale / 6)).run("parse")
    for name in options.workloads:
        workload = WORKLOADS[name].scaled(options.scale)
        runs = race_in_turns(Race(servers, workload, options.profile), name, options.contenders, options.repeats)
        medians[name] = {contender: median_of(results) for contender, results in runs.items()}
        program.details.setdefault("workloads", {})[name] = {
            "about": workload.about,
            "capacity": workload.capacity,
            "medians": {contender: asdict(result) for contender, result in medians[name].items()},
            "runs": {contender: list(map(asdict, results)) for contender, results in runs.items()},
        }
        program.save()
    program.console.print(intake_report.table(medians))
    judge(program, medians)
    (options.out / "intake.svg").write_text(intake_report.chart(medians))
    progress(f"Took {time.monotonic() - started:.0f} s. intake.json and intake.svg are in {options.out}.")


def race_in_turns(race, title, contenders, repeats):
    runs = {name: [] for name in contenders}
    for repeat in range(repeats):
        first = repeat * len(contenders) // repeats
        for name in contenders[first:] + contenders[:first]:
            started = time.monotonic()
            runs[name].append(result := race.run(name))
            took_s = time.monotonic() - started
            progress(f"{title:9}{repeat + 1}/{repeats} {name:12}{result.rate:9,.0f} a second ({took_s:.1f} s in all)")
    return runs


def median_of(results):
    columns = ([getattr(result, field.name) for result in results] for field in fields(Result))
    return Result(*(None if None in column else statistics.median(column) for column in columns))


def judge(program, medians):
    for name, results in medians.items():
        if not (ours := results.get(OURS)):
            continue
        targets = {"batched": 1.5, "quix": 2.5} if name == "full" else {"quix": 1}
        for other, target in targets.items():
            if other in results:
                what = f"{name}: speed against {CONTENDERS[other].title}"
                program.figure(what, ours.rate / results[other].rate, "x", "at least", target)
        if name == "full":
            program.figure("full: Redis's CPU a recall", ours.redis_us, "µs", "at most", 6)
            if ours.item_bytes:
                program.figure("full: Redis's memory an item", ours.item_bytes, "bytes", "at most", 400)


if __name__ == "__main__":
    program = Program("intake", __doc__)
    program.choice("--workloads", among=WORKLOADS)
    program.choice("--contenders", "--only", among=CONTENDERS)
    program.option("--repeats", type=positive(int), default=3)
    program.option("--profile", type=Path, metavar="FILE", help="sample pool-stream with py-spy while the clock runs")
    program.run(measure)
