"""How long reviewers wait after a failure, with default settings.

The pool sends 20 items a second. A wait runs from the fault until a read_committed reader has a dispatch from a round
that began after it. No item may be dispatched twice.

kill, kill-open, stop: of two workers, the owner gets SIGKILL, SIGKILL with a transaction open, or SIGTERM. For the
  second it is frozen when a round's records reach the broker, until it is caught before the commit.
flush: the keys of a pool with 100,000 items and 100,000 dedup marks are deleted in one script. It is whole when its
  restore has ended with every id that was not dispatched, and every mark. A second pool shares its topics and worker.
standby: the primary gets SIGKILL.
"""

import signal
import time
from functools import partial
from itertools import islice

import orjson
from confluent_kafka import IsolationLevel

from benchmarks.harness.checks import require
from benchmarks.harness.deployment import LATE_MS, Deployment, Usage, lateness_ms, now_ms, require_no_doubles, sending
from benchmarks.harness.program import Program, progress
from benchmarks.workloads import videos
from pool_stream.demo.servers import LocalRedis
from pool_stream.store import queries
from pool_stream.store.jobs import run
from pool_stream.store.notes import Notes

RATE, STOCK, FLUSHED = 20, 10_000, 100_000
DELETE = "for _, key in ipairs(redis.call('KEYS', ARGV[1])) do redis.call('UNLINK', key) end"


def wait_s(stage, dispatches, since):
    """Until the pool `video` is next heard from."""

    def first():
        return next((one for one in dispatches[:] if one.dispatched_at > since and one.pool_id == "video"), None)

    return (stage.wait_for(first, "a dispatch", poll_s=0.2).read_at - since) / 1000


def freeze_in_transaction(stage, worker):
    for _ in range(30):
        end = stage.end_of(stage.queue)
        stage.wait_for(lambda end=end: stage.end_of(stage.queue) > end, "a round", poll_s=0)
        worker.process.send_signal(signal.SIGSTOP)
        frozen_at = now_ms()
        time.sleep(0.5)  # for a commit that was already on its way
        if stage.end_of(stage.queue, IsolationLevel.READ_COMMITTED) < stage.end_of(stage.queue):
            return frozen_at
        worker.process.send_signal(signal.SIGCONT)
        time.sleep(0.3)
    return require(False, "the worker was never caught with a transaction open")


def lose_owner(program, servers, *, what, target_s, number=signal.SIGKILL, in_transaction=False):
    with Deployment(servers, {"video": sending(RATE)}) as stage, stage.reviewers() as dispatches:
        stage.send(islice(videos(reentries=0), STOCK))
        workers = {f"worker-{count}": stage.start() for count in (1, 2)}
        stage.wait_for(lambda: is_shared(stage), "both workers to have partitions", poll_s=0.2)
        for _ in range(3):  # by then the owner's note is its own
            wait_s(stage, dispatches, now_ms())
        owner = workers[run(Notes.of_pool(stage.stored("video")).read()).report.owner]
        stage.processes.remove(owner)
        try:
            since = freeze_in_transaction(stage, owner) if in_transaction else now_ms()
            owner.process.send_signal(number)
            owner.process.wait(60)
            exited_at = now_ms()
        finally:
            owner.kill()
        # A stopping worker's last round is no sign that the next owner has begun.
        last_at = max([since, *(one.dispatched_at for one in dispatches[:] if one.read_at <= exited_at)])
        program.figure(what, wait_s(stage, dispatches, last_at) + (last_at - since) / 1000, "s", "at most", target_s)
        wait_s(stage, dispatches, now_ms())
    require_no_doubles(dispatches)


def is_shared(stage):
    members = stage.servers.admin.describe_consumer_groups([stage.name])[stage.name].result(60).members
    return sum(bool(member.assignment and member.assignment.topic_partitions) for member in members) == 2


def stock_with_marks(stage, dispatches, count):
    """Gives the ids that were recalled for the pool `video`."""
    values = list(islice(videos(reentries=0), 2 * count))
    stage.send(islice(videos(("other",), reentries=0), STOCK))
    stage.send(values[:count])
    worker = stage.start()
    stage.wait_for(lambda: stage.survey().counts["reviewed"] >= count, "the first half to be reviewed", poll_s=0.2)
    progress(f"{count:,} items are dispatched and reviewed; filling the pool again")
    stage.change("video", sending(RATE))
    stage.wait_for(lambda: "rules reloaded" in worker.log, "the lower rate")
    stage.take_in(values[count:])
    wait_s(stage, dispatches, now_ms())
    return {orjson.loads(value)["item_id"] for value in values}


def flush(program, servers):
    count = program.scaled(FLUSHED)
    pools = {"video": sending(20_000, capacity=count), "other": sending(RATE)}
    with Deployment(servers, pools) as stage, stage.reviewers(answer=True) as dispatches:
        recalled = stock_with_marks(stage, dispatches, count)
        progress("Deleting the pool's keys")
        before = stage.survey()
        servers.nodes[0].eval(DELETE, 0, f"{stage.stored('video').shards[0].keys[0]}*")
        since, at_flush = now_ms(), Usage.of(stage)

        def is_restored():
            survey = stage.survey()
            is_behind = survey.empty_shards or survey.behind or survey.backfills
            return not is_behind and survey.marks >= before.marks and survey.size

        stage.wait_for(is_restored, "the restore", poll_s=0.2)
        restore, what = Usage.of(stage) - at_flush, f"flush of {before.size:,} items and {before.marks:,} marks"
        program.figure(f"{what}: dispatch resumes", wait_s(stage, dispatches, since), "s", "at most", 15)
        held = {item_id for page in queries.held_ids(stage.stored("video")) for item_id in page}
        wait_s(stage, dispatches, until := now_ms())  # so that all that left before the walk has been read
        wait_s(stage, dispatches, now_ms())
    missing = recalled - held - {one.item_id for one in dispatches if one.pool_id == "video"}
    require(not missing, f"{len(missing)} items are neither in the restored pool nor dispatched")
    require_no_doubles(dispatches)
    program.figure("flush: the pool is whole again", restore.wall_s, "s")
    program.figure("flush: CPU of the worker and Redis until then", restore.worker_s + restore.redis_s, "s")
    late_ms = max(lateness_ms([one for one in dispatches if one.pool_id == "other"], since, until))
    program.figure("flush: the other pool's latest round", late_ms, "ms", "at most", LATE_MS)


def standby(program, servers):
    with LocalRedis(flavor=program.options.redis) as primary, LocalRedis(flavor=program.options.redis) as spare:
        servers = servers.with_redis(primary.url, spare.url)
        with Deployment(servers, {"video": sending(RATE)}, spare.url) as stage, stage.reviewers() as dispatches:
            stage.send(islice(videos(reentries=0), STOCK))
            stage.start()
            stage.wait_for(lambda: (kept := stage.survey(store=1)).size and not kept.behind, "the standby to be warm")
            wait_s(stage, dispatches, now_ms())
            primary.kill()
            waited_s = wait_s(stage, dispatches, now_ms())
            program.figure("primary killed: the standby dispatches", waited_s, "s", "at most", 5)
            wait_s(stage, dispatches, now_ms())
    require_no_doubles(dispatches)


PARTS = {
    "kill": partial(lose_owner, what="owner killed: dispatch resumes", target_s=30),
    "kill-open": partial(lose_owner, what="owner killed in a transaction: resumes", target_s=30, in_transaction=True),
    "stop": partial(lose_owner, what="owner stopped: dispatch resumes", target_s=5, number=signal.SIGTERM),
    "flush": flush,
    "standby": standby,
}

if __name__ == "__main__":
    Program("recovery", __doc__).run_parts(PARTS)
