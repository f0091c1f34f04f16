"""A campaign: episodes of faults under traffic, with real progress between them; then healing, and the verdict."""

import json
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from random import Random

from pool_stream.background import in_background
from pool_stream.domain.partition import OUTCOMES, RECALLS
from pool_stream.kafka.clients import KafkaTrouble
from pool_stream.store.jobs import run
from pool_stream.store.link import StoreTrouble
from pool_stream.store.notes import Notes
from tests.chaos.audit import Audit
from tests.chaos.broker_faults import faults_for
from tests.chaos.checkpoint_faults import LOADING
from tests.chaos.rules import MAX_SKEW_MS
from tests.chaos.stage import staged
from tests.support.deployment import now_ms

_MAX_STAGGER_S = 2.0  # between the faults of an episode
_VERIFY_S = 1800


def deal(seed, store, count, names=None, brokers=1):
    """Episodes: the next fault of a shuffled deck, with the nearest ones that can run beside it."""
    random = Random(seed)
    faults = faults_for(brokers)
    kinds = [faults[name] for name in names] if names else [one for one in faults.values() if store in one.stores]
    kinds = [one for one in kinds for _ in range(one.weight)]
    deck = [one for _ in range(count) for one in random.sample(kinds, len(kinds))]
    while count:
        episode, taken = [], set()
        for one in list(deck):
            if len(episode) < count and taken.isdisjoint(one.parts):
                episode.append(one)
                taken |= one.parts
                deck.remove(one)
        count -= len(episode)
        yield episode


def run_campaign(folder, seed, store, episodes, rate, say=print, brokers=1):
    """Gives the totals, or raises AssertionError."""
    started, injected, slowest_s = time.monotonic(), Counter(), 0
    with staged(folder, store, seed, rate, brokers) as stage:
        _see_progress(stage)
        for number, episode in enumerate(episodes):
            names, traffic = [one.name for one in episode], stage.traffic
            say(f"{time.strftime('%H:%M:%S', time.gmtime())} {' + '.join(names)}")
            failovers = len(stage.failovers_s)
            _inject(stage, episode, f"{seed}:{number}")
            for failover_s in stage.failovers_s[failovers:]:
                say(f"         new recalls were dispatched within {failover_s:.1f} s, with the broker still away")
            injected.update(names)
            healed_at, dispatches, commits = time.monotonic(), traffic.dispatches.total(), traffic.commits
            waited_s = _see_progress(stage) - healed_at
            slowest_s = max(slowest_s, waited_s)
            say(
                f"         every pool dispatched again within {waited_s:.1f} s: "
                f"{traffic.dispatches.total() - dispatches} dispatches in {traffic.commits - commits} commits"
            )
        totals = _judge(stage) | _judge_checkpoints(stage, injected)
    return {
        "seed": seed,
        "store": store,
        "brokers": brokers,
        "faults": injected.total(),
        **totals,
        "slowest_recovery_s": round(slowest_s, 1),
        "slowest_failover_s": round(max(stage.failovers_s), 1) if stage.failovers_s else None,
        "seconds": round(time.monotonic() - started),
        "kinds": dict(sorted(injected.items())),
    }


def _inject(stage, episode, seed):
    def inject(one):
        random = Random(f"{seed}:{one.name}")
        time.sleep(random.uniform(0, _MAX_STAGGER_S))
        one.inject(stage, random)

    for running in [in_background(lambda one=one: inject(one)) for one in episode]:
        running.result()
    stage.wait_until_healed()


def _see_progress(stage):
    """Every pool dispatches, every worker's loop turns, and the group's offsets move. Gives the time of the first."""
    offsets, beats = _committed(stage), _heartbeats(stage)
    stage.wait_for_dispatch(all)
    dispatched_at = time.monotonic()
    for worker_id in stage.crew.running:
        is_turning = lambda: _heartbeats(stage).get(worker_id) not in (None, beats.get(worker_id))  # noqa: B023, E731
        stage.wait_for(is_turning, f"worker {worker_id}, which seems to hang")
    stage.wait_for(lambda: _committed(stage) > offsets, "the group's offsets to move")
    stage.crew.check_logs()
    return dispatched_at


def _heartbeats(stage):
    with suppress(StoreTrouble):
        notes = run(Notes.of_workers(stage.deployment.stores.links[0], stage.deployment.name).read())
        return {worker_id: note.at for worker_id, note in notes.items()}
    return {}


def _committed(stage):
    cluster = stage.deployment.cluster

    def ask():
        with suppress(KafkaTrouble):
            return [sum(cluster.committed(cluster.layout().of_role(RECALLS)).values())]
        return None

    return stage.wait_for(ask, "the group's offsets")[0]


def _judge(stage):
    deployment, traffic = stage.deployment, stage.traffic
    live = _verify(deployment)  # with traffic still flowing, where it must raise no false alarm
    stage.requests.close()
    traffic.is_recalling = False
    for rules in deployment.settings["pools"].values():
        rules["paused"] = True
    deployment.configure()
    traffic.is_reviewing = False
    stage.wait_for(lambda: traffic.is_flushed, "the last of the traffic to be sent")
    stage.wait_for(lambda: _has_converged(deployment), "every pool to have read and published everything")
    stopping_at = now_ms()
    stage.crew.stop(*stage.crew.running)
    stage.crew.check_logs()

    audit, final = Audit(deployment, traffic.ledger, traffic.unplaced, stopping_at), _verify(deployment)
    problems = audit.problems()
    problems += [f"verify: {report}" for report in (live, final) if not report["ok"]]
    assert not problems, f"{len(problems)} problems:\n" + "\n".join(problems[:10] + problems[10:][-2:])
    assert not final["unjudged"], f"verify left some records unjudged: {final}"
    assert final["read"]["recalls"] + final["read"]["outcomes"] == len(traffic.ledger), f"verify missed input: {final}"
    assert final["read"]["dispatches"] == len(audit.dispatches), f"not {len(audit.dispatches)} dispatches: {final}"
    recalls = sum(sent.kind in ("recall", "urgent") for sent in traffic.ledger.values())
    return final["read"] | {"recalls": recalls, "commits": traffic.commits} | audit.follow_ups.totals


def _judge_checkpoints(stage, injected):
    crew, traffic = stage.crew, stage.traffic
    sealed = stage.cut_short & traffic.sealed_shards.keys()
    assert not sealed, f"checkpoints that were cut short were sealed: {sorted(sealed)}"
    assert not crew.times_logged("is damaged"), "a sealed checkpoint was damaged, which no fault does; see the logs"
    totals = {
        "checkpoints_sealed": sum(map(len, traffic.checkpoints.values())),
        "checkpoints_cut_short": len(stage.cut_short),
        "checkpoints_loaded": crew.times_logged('"restoring the pool from a checkpoint"'),
        "restores_from_history": crew.times_logged('"restoring the pool"'),
    }
    assert totals["checkpoints_loaded"] or LOADING.isdisjoint(injected), f"no checkpoint was loaded: {totals}"
    return totals


def _verify(deployment):
    command = [sys.executable, "-m", "pool_stream", "verify", "--json", "--clock-skew", f"{MAX_SKEW_MS}ms"]
    done = subprocess.run([*command, "-c", deployment.path], capture_output=True, text=True, timeout=_VERIFY_S)
    assert done.stdout and "Traceback" not in done.stderr, done.stderr
    return json.loads(done.stdout)


def _has_converged(deployment):
    cluster = deployment.cluster
    with suppress(StoreTrouble, KafkaTrouble):
        ends = cluster.ends(cluster.layout().of_role(RECALLS, OUTCOMES))
        committed = cluster.committed(ends)
        stores = range(len(deployment.stores.links))
        surveys = [deployment.survey(pool_id, store) for pool_id in deployment.config.pools for store in stores]
        is_busy = any(one.behind or one.backfills or one.outbox or one.over_capacity for one in surveys)
        is_busy |= any(deployment.survey(pool_id).wants_checkpoint for pool_id in deployment.config.pools)
        return not is_busy and all(
            committed.get(partition, 0) == end and survey.reaches(partition.name, end)
            for partition, end in ends.items()
            for survey in surveys
        )
    return False
