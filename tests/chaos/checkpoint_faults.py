"""The faults that strike while a checkpoint is written or loaded, or while a backfill is read.

Another fault may close the window first. So each keeps provoking it, until a worker is caught inside.
"""

import time
from contextlib import ExitStack, contextmanager, suppress

import msgpack

from pool_stream.admin import replay
from pool_stream.domain.errors import PoolStreamError
from pool_stream.domain.partition import CHECKPOINTS
from pool_stream.kafka.positions import Position
from pool_stream.store import scripts
from pool_stream.store.link import StoreTrouble
from tests.chaos.checkpoint_requests import ask_for_a_checkpoint
from tests.chaos.faults import (
    KAFKA,
    ONE_NODE,
    SESSION_S,
    STORE,
    WORKERS,
    dump_shard,
    fault,
    flush,
    frozen,
    lose_a_reply,
    replace,
    roll_back,
    wait_for_answer,
)
from tests.chaos.traps import BACKFILL, LOAD, WALK, Trap
from tests.support.deployment import now_ms

LOADING = set()  # the names of the faults after which a checkpoint must have been loaded
_TRIES = 5


def loading(inject):
    LOADING.add(inject.__name__)
    return inject


def a_pool(stage, random):
    return random.choice(list(stage.deployment.config.pools))


def survey(stage, pool_id):
    return wait_for_answer(stage, lambda: stage.deployment.survey(pool_id), f"a survey of {pool_id}")


def walks(stage, pool_id):
    """Gives a function that brings one about, if it is called again and again. So do `loads` and `replays`."""

    def provoke():
        with suppress(StoreTrouble):
            if not stage.deployment.survey(pool_id).wants_checkpoint:
                ask_for_a_checkpoint(stage.deployment, pool_id)

    return provoke


def loads(stage, pool_id, before_flush=lambda: None):
    """Redis is flushed whenever the pool is whole and has a new checkpoint."""
    sealed, walk = stage.traffic.checkpoints[pool_id], walks(stage, pool_id)
    known = len(sealed)

    def provoke():
        nonlocal known
        if len(sealed) == known:
            walk()
        elif not survey(stage, pool_id).empty_shards:
            before_flush()
            flush(stage)
            known = len(sealed)

    return provoke


def replays(stage, pool_id, back_ms):
    deployment = stage.deployment

    def provoke():
        with suppress(PoolStreamError):  # Kafka is away
            if not deployment.survey(pool_id).backfills:
                position = Position(time_ms=now_ms() - back_ms)
                replay.start(deployment.config, deployment.stores, deployment.config.pools[pool_id], position)

    return provoke


@contextmanager
def caught(stage, place, pool_id, provoke, is_inside=lambda: True, after=None):
    """Gives a trap that holds a worker. With `after`, that trap's worker is let go on, to be caught a step later."""
    for _ in range(_TRIES):
        with Trap(stage.deployment.folder, place, pool_id) as trap:
            if after:
                after.release()
            stage.wait_for(lambda: trap.catch or provoke(), f"a worker in a {place} of {pool_id}")
            if is_inside():
                yield trap
                return
    raise AssertionError(f"every {place} of {pool_id} was over when its worker was caught")


def in_a_walk(stage, pool_id, after=None):
    """Some pages have been taken, and more are to come."""
    return caught(stage, WALK, pool_id, walks(stage, pool_id), after=after)


def in_a_load(stage, pool_id, after=None):
    def has_pages():
        return any(pages for pages, _ in survey(stage, pool_id).half_loaded.values())

    return caught(stage, LOAD, pool_id, loads(stage, pool_id), has_pages, after)


@contextmanager
def rolled_back(stage, random, inside):
    """To before the window, or to an earlier page of it. Gives the trap that holds the worker."""
    pool_id = a_pool(stage, random)
    shards = stage.deployment.stored(pool_id).shards
    with ExitStack() as traps:
        earlier = traps.enter_context(inside(stage, pool_id)) if random.random() < 0.6 else None
        dumps = [dump_shard(stage, shard) for shard in shards]
        trap = traps.enter_context(inside(stage, pool_id, after=earlier))
        for shard, dump in zip(shards, dumps, strict=True):
            roll_back(stage, shard, dump)
        yield trap


def kill(stage, random, trap):
    stage.crew.kill(worker_id := trap.catch.worker_id)
    replace(stage, random, worker_id)


def freeze(stage, random, trap):
    """It wakes into its next step, when the pool has another owner."""
    with frozen(stage.crew.running[trap.catch.worker_id].pid):
        trap.release()
        time.sleep(SESSION_S + random.uniform(1, 4))


def is_step(script, step):
    marks = script.sha.encode(), msgpack.packb("step") + msgpack.packb(step)
    return lambda chunk: all(mark in chunk for mark in marks)


@fault(WORKERS)
def worker_killed_in_a_walk(stage, random):
    with in_a_walk(stage, a_pool(stage, random)) as trap:
        stage.cut_short.add(trap.catch.id)
        kill(stage, random, trap)


@fault(WORKERS)
def worker_paused_in_a_walk(stage, random):
    with in_a_walk(stage, a_pool(stage, random)) as trap:
        freeze(stage, random, trap)


@fault(STORE)
def redis_flushed_in_a_walk(stage, random):
    with in_a_walk(stage, a_pool(stage, random)) as trap:
        stage.cut_short.add(trap.catch.id)
        flush(stage)
        if random.random() < 0.5:  # the walk goes on in a pool that is whole again
            stage.wait_for_dispatch(all)


@fault(STORE)
def redis_rolled_back_in_a_walk(stage, random):
    with rolled_back(stage, random, in_a_walk) as trap:
        stage.cut_short.add(trap.catch.id)


@fault(STORE, stores=ONE_NODE)
def page_reply_lost(stage, random):
    lose_a_reply(stage, stage.store.proxy, is_step(scripts.CHECKPOINT, "page"), walks(stage, a_pool(stage, random)))


@fault(STORE, stores=ONE_NODE)
def seal_reply_lost(stage, random):
    lose_a_reply(stage, stage.store.proxy, is_step(scripts.CHECKPOINT, "seal"), walks(stage, a_pool(stage, random)))


@fault(KAFKA, WORKERS)
def pages_do_not_reach_kafka(stage, random):
    """They arrive late, or their worker dies with them. Until they have arrived, no shard may have the seal."""
    pool_id = a_pool(stage, random)
    with in_a_walk(stage, pool_id) as trap:
        catch = trap.catch
        stage.kafka.proxy.black_hole()
    time.sleep(random.uniform(1, 4))
    with suppress(StoreTrouble):  # another fault has Redis
        sealed = {seal.id for point in stage.deployment.survey(pool_id).restore_points for seal in point.seals}
        assert catch.id not in sealed, f"checkpoint {catch.id} of {pool_id} was sealed before Kafka had its pages"
    if random.random() < 0.5:
        stage.cut_short.add(catch.id)
        stage.crew.kill(catch.worker_id)
        replace(stage, random, catch.worker_id)
    stage.kafka.proxy.heal()


@fault(STORE, WORKERS)
@loading
def worker_killed_in_a_load(stage, random):
    with in_a_load(stage, a_pool(stage, random)) as trap:
        kill(stage, random, trap)


@fault(STORE, WORKERS)
@loading
def worker_paused_in_a_load(stage, random):
    with in_a_load(stage, a_pool(stage, random)) as trap:
        freeze(stage, random, trap)


@fault(STORE)
@loading
def redis_flushed_in_a_load(stage, random):
    with in_a_load(stage, a_pool(stage, random)):
        flush(stage)


@fault(STORE)
def redis_rolled_back_in_a_load(stage, random):
    with rolled_back(stage, random, in_a_load):
        pass


@fault(STORE, stores=ONE_NODE)
@loading
def load_reply_lost(stage, random):
    step = random.choice(["begin", "page", "finish"])  # the last pages go to this script too
    lose_a_reply(stage, stage.store.proxy, is_step(scripts.LOAD, step), loads(stage, a_pool(stage, random)))


@fault(STORE, KAFKA)
def redis_flushed_after_its_checkpoints_expired(stage, random):
    """The pool must start from history, and say so."""
    deployment, pool_id = stage.deployment, a_pool(stage, random)
    cluster, topic = deployment.cluster, deployment.config.topics.checkpoints
    has_expired = False

    def expire():
        nonlocal has_expired
        # Pages that go in the midst of a load would count as damaged.
        copies = [(one, store) for one in deployment.config.pools for store in range(len(deployment.stores.links))]
        wait_for_answer(stage, lambda: not any(deployment.survey(*one).empty_shards for one in copies), "every copy")
        ends = cluster.written(cluster.describe([topic])[topic].as_partitions(CHECKPOINTS))
        deployment.delete_records({partition.name: end for partition, end in ends.items()})
        has_expired = True

    def says_so():
        return has_expired and "input topics' history" in survey(stage, pool_id).problems.get("checkpoint", "")

    provoke = loads(stage, pool_id, before_flush=expire)
    stage.wait_for(lambda: says_so() or provoke(), f"{pool_id} to pass over its checkpoints")
    deployment.command("acknowledge", pool_id)


@fault(STORE, WORKERS)
def worker_killed_in_a_replay(stage, random):
    """The range is then the next owner's to read. The end of the campaign waits for that."""
    pool_id = a_pool(stage, random)
    provoke = replays(stage, pool_id, back_ms=random.randrange(10_000, 120_000))
    with caught(stage, BACKFILL, pool_id, provoke, lambda: survey(stage, pool_id).backfills) as trap:
        kill(stage, random, trap)
