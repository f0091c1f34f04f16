"""Whether memory levels off under endless unique ids.

For 400 s, 3,000 new ids a second arrive, and 500 a second are dispatched and answered. `dedup_ttl` and `max_age` are
5 s, and the capacity is never reached, so only expiry and the purge of marks can bound Redis. Memory is level if its
mean over the last quarter is within a tenth of that over the second quarter. For Redis, what it used before the start
is left out.
"""

from statistics import fmean

from benchmarks.harness.checks import require
from benchmarks.harness.deployment import Deployment, require_no_doubles, sending
from benchmarks.harness.processes import sampling
from benchmarks.harness.program import Program, positive
from benchmarks.workloads import videos

RECALL_RATE, DISPATCH_RATE = 3000, 500


def measure(program, servers):
    rules = sending(program.scaled(DISPATCH_RATE), capacity=10_000_000, dedup_ttl="5s", max_age="5s")
    recalls, empty_bytes = videos(reentries=0), servers.redis_bytes()
    with Deployment(servers, {"video": rules}) as stage, stage.reviewers(answer=True) as dispatches:
        worker = stage.start_warm(recalls)
        with (
            stage.traffic(recalls, program.scaled(RECALL_RATE)),
            sampling(lambda: (servers.redis_bytes() - empty_bytes, worker.memory_bytes()), 0.25) as samples,
        ):
            stage.run_for(program.options.seconds)
        survey = stage.survey()
    require(
        survey.counts["expired"] and survey.counts["reviewed"], "nothing expired or was reviewed; give more --seconds"
    )
    due = program.scaled(DISPATCH_RATE) * program.options.seconds
    require(len(dispatches) > 0.9 * due, f"the worker sent {len(dispatches)} of {due} items; use a lower --scale")
    require_no_doubles(dispatches)
    program.figure("ids recalled", survey.counts["recalled"])
    program.figure(f"marks left of {len(dispatches):,} dispatches", survey.marks)
    quarter = len(samples) // 4
    for title, series in zip(("Redis", "worker"), zip(*samples, strict=True), strict=True):
        means = [fmean(series[index * quarter : (index + 1) * quarter]) / 1e6 for index in range(4)]
        what = f"{title}: growth (MB by quarter: {', '.join(f'{mean:.1f}' for mean in means)})"
        program.figure(what, means[3] / means[1], "x", "at most", 1.1)


if __name__ == "__main__":
    program = Program("endurance", __doc__, own_redis=True)
    program.option("--seconds", type=positive(int), default=400)
    program.run(measure)
