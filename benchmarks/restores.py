"""What a restore from a checkpoint takes, and what checkpoints cost. The pool holds 100,000 and sends 20 a second.

5,000 recalls a second arrive throughout, except in `cost`. A flush deletes the pool's keys in one script.

history: after 400,000 recalls and after 20,000,000, the pool is flushed when a tenth, half and nine tenths of the way
  to its next checkpoint. Its best 300 items are withdrawn just before, and none of them may be sent. The wait runs from
  the flush until a read_committed reader has a must-review recall that was sent right after it.
marks: likewise with 1,000,000 dedup marks, nine tenths of the way. It is whole when it has caught up with them all.
equal: a checkpoint is taken, and the recalls before it are deleted. The traffic ends 10 s later, and the pool is read,
  flushed and read again. That is done with the pool paused, and with it sending until the traffic ends.
replay: 4,000,000 recalls are replayed, and meanwhile a must-review recall arrives each second.
cost: a full pool takes in 1,500,000 recalls as fast as it can, with a checkpoint topic and without, in five turns.
  The slow log is in wall time, so other load on the machine shows in it.
"""

import itertools
import statistics
import time
from contextlib import contextmanager
from itertools import islice

import orjson
from confluent_kafka import TopicPartition

from benchmarks.harness.checks import require
from benchmarks.harness.deployment import LATE_MS, Deployment, lateness_ms, now_ms, require_no_doubles, sending
from benchmarks.harness.program import Program, progress
from benchmarks.harness.slow_log import show_slowest
from benchmarks.recovery import DELETE
from benchmarks.workloads import RULES, videos
from pool_stream.domain.recovery import costs
from pool_stream.store import queries
from pool_stream.store.jobs import run

CAPACITY, RATE, SENT_A_SECOND = 100_000, 5000, 20
SHORT, LONG, MARKS, REPLAYED, MEASURED = 400_000, 20_000_000, 1_000_000, 4_000_000, 1_500_000
PHASES, WITHDRAWN, TURNS = (0.1, 0.5, 0.9), 300, 5
URGENT = {"labels": RULES["video"]["labels"] | {"urgent": False}, "must_review": "urgent"}
OWN_DELETIONS = ("EVAL", "DEL")  # a flush, and the clean-up after each run; a worker sends neither
_probes = itertools.count()


@contextmanager
def full_pool(program, servers, recalls, count, **settings):
    rules = sending(SENT_A_SECOND, capacity=program.scaled(CAPACITY), **URGENT)
    with Deployment(servers, {"video": rules}, **settings) as stage, stage.reviewers(answer=True) as dispatches:
        stage.start_warm(recalls)
        pour(stage, recalls, program.scaled(count))
        yield stage, dispatches
    require_no_doubles(dispatches)


def pour(stage, recalls, count):
    while count:
        stage.send(islice(recalls, step := min(count, 500_000)))
        count -= step
        stage.wait_for(lambda: stage.end_of(stage.recalls) - stage.committed() < 500_000, "the worker", poll_s=0.5)
        if count and not count % 2_000_000:
            progress(f"{count:,} recalls left to send")
    stage.finish()


def send_probe(stage):
    item_id = f"urgent-{next(_probes)}"
    stage.send([orjson.dumps({"pool_id": "video", "item_id": item_id, "labels": {"urgent": True}})])
    return item_id


def read_at(stage, dispatches, item_id):
    def found():
        return next((one.read_at for one in reversed(dispatches[:]) if one.item_id == item_id), None)

    return stage.wait_for(found, "the must-review recall", poll_s=0.2)


def wait_for_phase(stage, phase):
    """Until this share of the way from one checkpoint to the next, or the first such moment after the next."""

    def is_there():
        survey = stage.survey()
        cost = survey.restore_cost()
        share = cost.replay_s / costs.due_replay_s(survey.entries, survey.marks)
        return cost.checkpoint_at and phase <= share < phase + 0.1 and not survey.behind

    stage.wait_for(is_there, "the moment for the flush", 900, poll_s=0.1)


def withdraw_the_best(stage):
    best = [item.item_id for item in run(queries.top(stage.stored("video"), WITHDRAWN, now_ms()))]
    stage.send(orjson.dumps({"pool_id": "video", "item_id": item_id, "action": "withdraw"}) for item_id in best)
    stage.wait_for(lambda: not run(queries.look_up(stage.stored("video"), best)).items, "the withdrawals")
    return set(best)


def flush(stage):
    stage.servers.nodes[0].eval(DELETE, 0, f"{stage.stored('video').shards[0].keys[0]}*")
    return now_ms()


def is_whole(stage):
    survey = stage.survey()
    return not (survey.empty_shards or survey.behind or survey.backfills)


def lose_and_wait(stage, dispatches, phase):
    """Gives the seconds until a must-review recall has left, and until the pool was whole."""
    wait_for_phase(stage, phase)
    withdrawn = withdraw_the_best(stage)
    before = stage.survey()
    since = flush(stage)
    probe = send_probe(stage)
    stage.wait_for(lambda: is_whole(stage) and stage.survey().marks >= before.marks, "the restore", poll_s=0.1)
    whole_s = (now_ms() - since) / 1000
    waited_s = (read_at(stage, dispatches, probe) - since) / 1000
    read_at(stage, dispatches, send_probe(stage))  # so that the first rounds have all been read
    sent = [one for one in dispatches[:] if one.item_id in withdrawn and one.dispatched_at > since]
    require(not sent, f"{len(sent)} withdrawn items were sent")
    require(stage.survey().size > 0.99 * before.size, "the restored pool is smaller")
    cost = before.restore_cost()
    progress(
        f"{cost.entries:,} entries and {cost.offsets:,} offsets, reckoned at {cost.seconds:.1f} s: {whole_s:.1f} s"
    )
    return waited_s, whole_s


def history(program, servers):
    means = []
    for count in (SHORT, LONG):
        recalls = videos()
        with full_pool(program, servers, recalls, count) as (stage, dispatches), stage.traffic(recalls, RATE):
            waits = [lose_and_wait(stage, dispatches, phase)[0] for phase in PHASES]
        means.append(statistics.fmean(waits))
        program.figure(f"after {program.scaled(count):,} recalls: mean wait", means[-1], "s")
        program.figure(f"after {program.scaled(count):,} recalls: longest wait", max(waits), "s", "at most", 15)
    program.figure("the long history's mean against the short one's", means[1] / means[0], "x", "at most", 1.5)


def marks(program, servers):
    count = program.scaled(MARKS)
    recalls = videos(reentries=0)
    with full_pool(program, servers, recalls, CAPACITY) as (stage, dispatches):
        slow = stage.pools["video"]
        stage.change("video", sending(10_000, **URGENT))
        while (left := count - stage.survey().marks) > 0:
            stage.send(islice(recalls, min(left, CAPACITY // 2)))
            stage.finish()
            stage.wait_for(lambda: stage.survey().size < CAPACITY // 4, "the items to be sent", poll_s=0.5)
        stage.change("video", slow)
        stage.wait_for(lambda: stage.processes[0].log.count("rules reloaded") == 2, "the lower rate")
        pour(stage, recalls, 2 * program.scaled(CAPACITY))
        servers.nodes[0].slowlog_reset()
        with stage.traffic(recalls, RATE):
            waited_s, whole_s = lose_and_wait(stage, dispatches, PHASES[-1])
        what = f"{stage.survey().marks:,} marks"
    program.figure(f"{what}: wait", waited_s, "s")
    program.figure(f"{what}: the pool is whole", whole_s, "s", "at most", 30)
    show_slowest(program, servers.nodes[0], "marks", OWN_DELETIONS)


def equal(program, servers):
    for is_paused in (True, False):
        recalls = videos()
        with full_pool(program, servers, recalls, SHORT) as (stage, _):
            stage.change("video", {"paused": is_paused})
            with stage.traffic(recalls, RATE):
                stage.run_for(3)
                stage.command("checkpoint", "video")
                cursors = stage.survey().restore_points[0].seals[0].cursors
                (first,) = (offset for name, offset in cursors.items() if name.startswith("recalls"))
                (deletion,) = servers.admin.delete_records([TopicPartition(stage.recalls, 0, first)]).values()
                deletion.result(60)
                stage.run_for(10)
            stage.change("video", {"paused": True})
            stage.run_for(3)
            stage.finish()
            lost = contents(stage)
            flush(stage)
            stage.wait_for(lambda stage=stage: is_whole(stage), "the restore")
            restored = contents(stage)
            require(not stage.survey().problems, f"the restore had problems: {stage.survey().problems}")
        what = f"{'paused' if is_paused else 'sending'}, {len(lost):,} items"
        pairs = list(itertools.zip_longest(lost, restored))
        same = next((rank for rank, (one, other) in enumerate(pairs) if one != other), len(pairs))
        program.figure(f"{what}: equal from the best down", same, "items", "at least", len(lost))
        program.figure(f"{what}: not held again as they were", len(set(lost) - set(restored)), "items", "at most", 0)


def contents(stage):
    items = run(queries.top(stage.stored("video"), 10**7, now_ms()))
    require(len(items) == stage.survey().size, "the pool could not be read whole")
    return [(item.item_id, item.score, orjson.dumps(item.labels), item.payload, item.recalled_at) for item in items]


def replay(program, servers):
    recalls = videos()
    with full_pool(program, servers, recalls, REPLAYED) as (stage, dispatches), stage.traffic(recalls, RATE):
        started = time.monotonic()
        stage.command("replay", "video", "--from", "earliest", "--no-wait")
        sent_at = {}
        while stage.survey().backfills:
            at = now_ms()
            sent_at[send_probe(stage)] = at
            stage.run_for(0.9)
        took_s = time.monotonic() - started
        waits = [(read_at(stage, dispatches, item_id) - at) / 1000 for item_id, at in sent_at.items()]
    program.figure(f"a replay of {program.scaled(REPLAYED):,} takes", took_s, "s")
    program.figure(f"meanwhile: median wait of {len(waits)} must-review recalls", statistics.median(waits), "s")
    program.figure("meanwhile: longest wait", max(waits), "s", "at most", 5)


def cost(program, servers):
    count = program.scaled(MEASURED)
    ratios, late_ms, taken = [], [], 0
    values = list(islice(videos(), program.scaled(2 * CAPACITY) + 1 + count))
    servers.nodes[0].slowlog_reset()
    for turn in range(TURNS):
        rates = {}
        for has_checkpoints in (False, True) if turn % 2 else (True, False):  # so that going first favours neither
            recalls = iter(values)
            with full_pool(program, servers, recalls, 2 * CAPACITY, has_checkpoints=has_checkpoints) as (stage, sent):
                usage = stage.take_in(recalls)
                until = now_ms()
                rates[has_checkpoints] = count / usage.wall_s
                if has_checkpoints:
                    read_at(stage, sent, send_probe(stage))
                    late_ms += lateness_ms(sent[:], until - round(1000 * usage.wall_s), until)
                    taken += checkpoints_in(stage)
        progress(f"{rates[True]:,.0f} recalls a second with checkpoints, {rates[False]:,.0f} without")
        ratios.append(rates[True] / rates[False])
    require(taken >= TURNS, "no checkpoints were taken")
    what = f"intake with {taken} checkpoints against none ({min(ratios):.2f} to {max(ratios):.2f})"
    program.figure(what, statistics.median(ratios), "x", "at least", 0.9)
    program.figure("the latest round with checkpoints", max(late_ms), "ms", "at most", LATE_MS)
    show_slowest(program, servers.nodes[0], "cost", OWN_DELETIONS)


def checkpoints_in(stage):
    journal = stage.servers.admin.list_topics(stage.config.topics.journal).topics[stage.config.topics.journal]
    with stage.reader(journal.topic, partitions=journal.partitions) as consumer:
        values = [message.value() for message in consumer.consume(100_000, 2) if not message.error()]
    return len({seal["id"] for value in values for seal in orjson.loads(value).get("seals", ())})


PARTS = {"history": history, "marks": marks, "equal": equal, "replay": replay, "cost": cost}

if __name__ == "__main__":
    Program("restores", __doc__).run_parts(PARTS)
