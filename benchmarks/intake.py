"""How fast one worker takes recalls in, beside the alternatives.

Every run has a new process, a new topic of one partition, and an empty Redis. The contender handles one recall and
goes idle, while the others wait in an open transaction. The clock starts when that is committed. It stops when the
contender has stored the last recall; for pool-stream, when it has also committed its offsets and published its drops,
which waits for a round. Then what it stored is checked against the workload.

Contenders take turns. A rate is the median of the turns, and a ratio the median of each turn's pair, with its range.
BullMQ and the calls per event get only the first recalls of `full`, and so never meet a full pool.
CPU is that of the whole process. Bytes an item is what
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

TARGETS = {"full": {"batched": 1.5, "quix": 2.5}, "mapped": {"batched": 1.2, "quix": 2}}  # otherwise, not behind
TWICE_FULL = ("firehose", "views")


def measure(program, servers):
    options, started, runs = program.options, time.monotonic(), {}
    has_peers = (PEERS_BIN / "python").exists() or not any(CONTENDERS[name].is_peer for name in options.contenders)
    require(has_peers, "Quix Streams and BullMQ are not installed: use `make bench`, or leave them out with --only")
    if not options.existing_servers:  # or the first contender would pay for warming the broker up
        Race(servers, WORKLOADS["full"].scaled(options.scale / 6)).run("parse")
    medians = {}
    for name in options.workloads:
        workload = WORKLOADS[name].scaled(options.scale)
        contenders = [one for one in options.contenders if CONTENDERS[one].runs(workload)]
        runs[name] = race_in_turns(Race(servers, workload, options.profile), name, contenders, options.repeats)
        medians[name] = {contender: median_of(results) for contender, results in runs[name].items()}
        program.details.setdefault("workloads", {})[name] = {
            "about": workload.about,
            "capacity": workload.capacity,
            "medians": {contender: asdict(result) for contender, result in medians[name].items()},
            "runs": {contender: list(map(asdict, results)) for contender, results in runs[name].items()},
        }
        program.save()
    program.console.print(intake_report.table(medians))
    judge(program, runs, medians)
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


def judge(program, runs, medians):
    ours = {name: results[OURS] for name, results in medians.items() if OURS in results}
    for name in ours:
        for other in filter(lambda one: CONTENDERS[one].is_rival, runs[name]):
            ratios = [own.rate / theirs.rate for own, theirs in zip(runs[name][OURS], runs[name][other], strict=True)]
            what = f"{name}: speed against {CONTENDERS[other].title} ({min(ratios):.2f} to {max(ratios):.2f})"
            program.figure(what, statistics.median(ratios), "x", "at least", TARGETS.get(name, {}).get(other, 1))
    if "full" not in ours:
        return
    for name in filter(ours.get, TWICE_FULL):
        program.figure(f"{name}: events a second against full", ours[name].rate / ours["full"].rate, "x", "at least", 2)
    program.figure("full: Redis's CPU a recall", ours["full"].redis_us, "µs", "at most", 6)
    if ours["full"].item_bytes:
        program.figure("full: Redis's memory an item", ours["full"].item_bytes, "bytes", "at most", 400)


if __name__ == "__main__":
    program = Program("intake", __doc__)
    program.choice("--workloads", among=WORKLOADS)
    program.choice("--contenders", "--only", among=CONTENDERS)
    program.option("--repeats", type=positive(int), default=5)
    program.option("--profile", type=Path, metavar="FILE", help="sample pool-stream with py-spy while the clock runs")
    program.run(measure)
