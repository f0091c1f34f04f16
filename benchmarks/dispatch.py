"""How many items one worker dispatches and settles a second, with their outcomes, and what it uses when idle.

A paused pool is given 300,000 items, and the worker's CPU is read over 15 s in which nothing arrives. Then the pool may
send 50,000 items a second, and a reviewer in this process answers each at once. The clock runs from the first round's
`dispatched_at` until Redis has counted the last outcome and the backlog is empty.
"""

from itertools import islice

from benchmarks.harness.checks import require
from benchmarks.harness.deployment import Deployment, Usage, now_ms, require_no_doubles, sending
from benchmarks.harness.program import Program, positive
from benchmarks.workloads import videos

ITEMS, IDLE_S = 300_000, 15


def measure(program, servers):
    count, recalls = program.scaled(ITEMS), videos(reentries=0)
    with Deployment(servers, {"video": sending(program.options.rate, capacity=count, paused=True)}) as stage:
        worker = stage.start_warm(recalls)
        stage.take_in(islice(recalls, count - 1))

        before = Usage.of(stage)
        stage.run_for(IDLE_S)
        idle = Usage.of(stage) - before
        program.figure("an idle worker's share of a core", 100 * idle.worker_s / idle.wall_s, "%", "under", 3)

        with stage.reviewers(answer=True) as dispatches:
            before = Usage.of(stage)
            stage.change("video", {"paused": False})
            stage.wait_for(lambda: stage.survey().counts["reviewed"] >= count, "the outcomes")
            ended_at, usage = now_ms(), Usage.of(stage) - before
        survey = stage.survey()
        require(len(dispatches) == count, f"{len(dispatches)} of {count} items reached the queue")
        require(not survey.size and not any(survey.backlogs.values()), "the pool or the backlog is not empty")
        require_no_doubles(dispatches)
        rate = 1000 * count / (ended_at - dispatches[0].dispatched_at)
        program.figure("items dispatched and settled a second, with outcomes", rate, "", "at least", 20_000)
        program.figure("the worker's CPU an item", 1e6 * usage.worker_s / count, "µs")
        program.figure("Redis's CPU an item", 1e6 * usage.redis_s / count, "µs")
        program.figure("the worker's peak memory", worker.peak_bytes / 1e6, "MB")


if __name__ == "__main__":
    program = Program("dispatch", __doc__)
    program.option("--rate", type=positive(int), default=50_000, help="items a second that the pool may send")
    program.run(measure)
