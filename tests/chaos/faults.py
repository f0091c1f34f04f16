"""The faults. Each does its harm, makes sure that it took effect, and undoes what would not heal by itself.

Sleeps here are how long a fault lasts. Faults that take different parts of the stage may run at the same time.
"""

import math
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import contextmanager, suppress
from typing import NamedTuple

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewPartitions

from pool_stream.demo.servers.process import HOST
from pool_stream.domain.partition import RECALLS
from pool_stream.kafka.clients import KafkaTrouble
from pool_stream.store import scripts
from pool_stream.store.link import StoreTrouble
from tests.chaos.rules import MAX_SKEW_MS
from tests.chaos.stage import PATIENCE_S
from tests.chaos.stores import STORES
from tests.chaos.traffic import Planned, Sent
from tests.support.deployment import QUICK_KAFKA, now_ms
from tests.support.proxy import END_TXN, is_end_txn, kafka_request
from tests.support.servers import ask, connect
from tests.support.truncation import cut_tail

WORKERS, KAFKA, STORE = "workers", "kafka", "store"
ONE_NODE = ("single", "standby")
ADD_PARTITIONS, ADD_OFFSETS, COMMIT_OFFSETS = 24, 25, 28  # the requests of a transaction, in order, before END_TXN
SESSION_S = QUICK_KAFKA["session.timeout.ms"] / 1000
FAST_CLOCK_MS = 30_000
YEAR_MS = 365 * 86_400_000
TOP_RISK = 1000  # above all ordinary traffic, so it is never evicted and would leave first

_DUMP_SHARD = """
local dump = {}
for _, key in ipairs(redis.call('KEYS', KEYS[1] .. '*')) do
  table.insert(dump, key)
  table.insert(dump, redis.call('DUMP', key))
end
return dump
"""
_RESTORE_SHARD = """
for _, key in ipairs(redis.call('KEYS', KEYS[1] .. '*')) do redis.call('DEL', key) end
for i = 1, #ARGV, 2 do redis.call('RESTORE', ARGV[i], 0, ARGV[i + 1]) end
"""


class Fault(NamedTuple):
    name: str
    inject: Callable
    parts: frozenset
    stores: tuple
    weight: int  # how many of it a deck has


FAULTS = {}


def fault(*parts, stores=tuple(STORES), weight=1):
    def register(inject):
        FAULTS[inject.__name__] = Fault(inject.__name__, inject, frozenset(parts), stores, weight)
        return inject

    return register


def signal_at(stage, worker_id, api_key, number):
    """Signals a worker as it makes a request of a transaction. The broker gets the request, and the worker no reply."""
    worker, is_request, sprung = stage.crew.running[worker_id], kafka_request(api_key), threading.Event()

    def springs(chunk):
        if not (is_request(chunk) and f".{worker_id}".encode() in chunk):
            return False
        if number == signal.SIGKILL:
            del stage.crew.running[worker_id]
        worker.signal(number)
        sprung.set()
        return True

    stage.kafka.proxy.swallow_reply(springs)
    stage.wait_for(sprung.is_set, f"request {api_key} of {worker_id}")


def lose_a_reply(stage, proxy, is_request, provoke=lambda: None):
    """Another fault may cut the connection before the reply comes, and then the trap is set again."""
    met = threading.Event()

    def springs(chunk):
        if is_met := is_request(chunk):
            met.set()
        return is_met

    for _ in range(5):
        met.clear()
        lost = proxy.swallow_reply(springs)
        stage.wait_for(lambda: met.is_set() or provoke(), "the request whose reply is to be lost")
        if lost.wait(5):
            return
    raise AssertionError("no reply came that could be lost")


def replace(stage, random, worker_id):
    stage.crew.start(random.choice([worker_id, None]))


def flush(stage):
    for node in stage.store.primaries():
        ask(node, "FLUSHALL")


def a_shard(stage, random, pool_id="text"):
    return random.choice(stage.deployment.stored(pool_id).shards)


def dump_shard(stage, shard):
    return ask(stage.store.owner(shard.slot), "EVAL", _DUMP_SHARD, 1, shard.keys[0])


def roll_back(stage, shard, dump):
    ask(stage.store.owner(shard.slot), "EVAL", _RESTORE_SHARD, 1, shard.keys[0], *dump)


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def have_a_snapshot(stage, random):
    """One from just now, or one left from an earlier fault."""
    server = stage.store.server
    if random.random() < 0.5 or not (server.data / "dump.rdb").exists():
        ask(server, "SAVE")
        stage.wait_for_dispatch()
        time.sleep(random.uniform(0, 2))


def wait_for_answer(stage, question, what):
    def answer():
        with suppress(StoreTrouble, KafkaTrouble):
            return question()

    return stage.wait_for(answer, what)


def change_rules(stage, pool_ids, **rules):
    for pool_id in pool_ids:
        stage.deployment.settings["pools"][pool_id] |= rules
    stage.deployment.configure(create=False)


def wait_for_state(stage, pool_id, state):
    """As the pool's owner reports it under the latest rules."""
    wanted = {"state": state, "rules_version": stage.deployment.config.pools[pool_id].version}
    wait_for_answer(
        stage, lambda: wanted.items() <= stage.deployment.report(pool_id).items(), f"{pool_id} to be {state}"
    )


def wait_until_recalls_are_read(stage, pool_id):
    """By every store, and until their drops and dead letters are published."""
    deployment = stage.deployment
    cluster = deployment.cluster

    def are_read():
        ends = cluster.ends(cluster.layout().of_role(RECALLS))
        surveys = [deployment.survey(pool_id, store) for store in range(len(deployment.stores.links))]
        is_busy = any(one.outbox or one.backfills for one in surveys)
        return not is_busy and all(one.reaches(part.name, end) for one in surveys for part, end in ends.items())

    stage.wait_for(lambda: stage.traffic.recalls_are_flushed, "the recalls to be sent")
    wait_for_answer(stage, are_read, f"{pool_id} to read every recall")


@contextmanager
def at_rest(stage, pool_ids):
    """No recalls come, and these pools dispatch nothing."""
    stage.traffic.is_recalling = False
    change_rules(stage, pool_ids, paused=True)
    for pool_id in pool_ids:
        wait_for_state(stage, pool_id, "paused")
        wait_until_recalls_are_read(stage, pool_id)
    yield
    change_rules(stage, pool_ids, paused=False)
    stage.traffic.is_recalling = True


def plan_recall(stage, sent, partition):
    record = {"pool_id": sent.pool_id, "item_id": sent.item_id, "recalled_at": sent.at}
    if sent.kind == "withdrawal":
        record["action"] = "withdraw"
    else:
        record |= {"labels": {"risk": TOP_RISK}, "payload": [sent.pool_id, sent.item_id]}
    stage.traffic.planned.append(Planned(record, sent, partition))


@fault(WORKERS)
def worker_killed(stage, random):
    stage.crew.kill(worker_id := stage.an_owner(random))
    replace(stage, random, worker_id)


@fault(WORKERS)
def worker_killed_as_it_commits(stage, random):
    signal_at(stage, worker_id := stage.an_owner(random), END_TXN, signal.SIGKILL)
    replace(stage, random, worker_id)


@fault(WORKERS)
def worker_paused_past_its_session(stage, random):
    with frozen(stage.crew.running[stage.an_owner(random)].pid):
        time.sleep(SESSION_S + random.uniform(1, 4))


@fault(WORKERS)
def worker_paused_in_a_transaction(stage, random):
    worker_id = stage.an_owner(random)
    signal_at(stage, worker_id, random.choice([ADD_PARTITIONS, ADD_OFFSETS, COMMIT_OFFSETS, END_TXN]), signal.SIGSTOP)
    time.sleep(SESSION_S + random.uniform(1, 4))
    stage.crew.running[worker_id].signal(signal.SIGCONT)


@fault(WORKERS)
def rolling_restart(stage, random):
    for worker_id in sorted(stage.crew.running):
        stage.crew.stop(worker_id)
        replace(stage, random, worker_id)
        time.sleep(random.uniform(0.5, 2))


@fault(WORKERS)
def clock_skewed(stage, random):
    worker_id = stage.an_owner(random)
    stage.crew.set_skew(worker_id, random.choice([-1, 1]) * random.randrange(2000, MAX_SKEW_MS))
    time.sleep(random.uniform(3, 6))
    stage.crew.set_skew(worker_id, 0)


@fault(KAFKA)
def broker_killed(stage, random):
    stage.kafka.broker.kill()
    time.sleep(random.uniform(0, 2))
    stage.kafka.broker.start()


@fault(KAFKA, weight=4)
def commit_reply_lost(stage, random):
    lose_a_reply(stage, stage.kafka.proxy, is_end_txn)


@fault(KAFKA, weight=2)
def broker_cut_off(stage, random):
    stage.kafka.proxy.black_hole()
    time.sleep(random.uniform(1, 8))
    stage.kafka.proxy.heal()


@fault(KAFKA)
def partition_added_and_rules_changed(stage, random):
    deployment = stage.deployment
    partitions = deployment.cluster.describe([deployment.recalls])[deployment.recalls].partitions
    admin = AdminClient({"bootstrap.servers": stage.kafka.direct_bootstrap, "log_level": 0})
    admin.create_partitions([NewPartitions(deployment.recalls, partitions + 1)])[deployment.recalls].result(PATIENCE_S)
    deployment.change("video", capacity=random.randrange(500, 3000), dedup_ttl=f"{random.randrange(5, 40)}s")


@fault(STORE, WORKERS, KAFKA)
def producer_clock_fast(stage, random):
    """The audit judges it. The pool rests, so no item can leave between its recall and its withdrawal."""
    pool_id = random.choice(list(stage.deployment.config.pools))
    partition = random.randrange(4)
    with at_rest(stage, [pool_id]):
        ahead = now_ms() + FAST_CLOCK_MS
        item_ids = [f"fast-{ahead}-{number}" for number in range(5)]
        plan_recall(stage, Sent("recall", pool_id, f"kept-{ahead}", ahead), partition)
        plan_recall(stage, Sent("far_ahead", pool_id, f"far-{ahead}", ahead + YEAR_MS), partition)
        for item_id in item_ids:
            plan_recall(stage, Sent("withdrawn_later", pool_id, item_id, ahead), partition)
        wait_until_recalls_are_read(stage, pool_id)

        now = now_ms()
        assert now < ahead, "the recalls took so long that their clock is no longer ahead"
        for item_id in item_ids:
            plan_recall(stage, Sent("withdrawal", pool_id, item_id, now), partition)
        wait_until_recalls_are_read(stage, pool_id)


@fault(STORE, WORKERS, KAFKA)
def journal_loses_its_tail(stage, random):
    """As in an unclean leader election. The tail has no dispatch and no dead letter, so every promise must hold."""
    deployment = stage.deployment
    layout = wait_for_answer(stage, deployment.cluster.layout, "the topics")
    partition = layout.journal_partition(random.choice(list(deployment.config.pools)))
    pool_ids = [pool_id for pool_id in deployment.config.pools if layout.journal_partition(pool_id) == partition]

    def settled_end():  # between two transactions
        return wait_for_answer(stage, lambda: deployment.cluster.ends([partition])[partition], "the journal's end")

    with at_rest(stage, pool_ids):
        kept = settled_end()
        for _ in range(random.randrange(3, 8)):  # each reload is journaled
            change_rules(stage, pool_ids, segment_size=deployment.config.pools[pool_ids[0]].segment_size + 1)
            wait_for_state(stage, pool_ids[0], "paused")
        passed = settled_end() - 1
        assert passed > kept, "the reloads made no tail"
        wait_for_answer(stage, lambda: deployment.survey(pool_ids[0]).reaches(partition.name, passed), "Redis's cursor")

        stage.kafka.broker.kill()
        end = math.inf
        while end > kept:  # a batch at a time, since more may have been written
            end = cut_tail(stage.kafka.broker, partition.topic, partition.number, 1)
        stage.kafka.broker.start()

    for pool_id in pool_ids:
        wait_for_state(stage, pool_id, "halted")
    for pool_id in pool_ids:
        deployment.command("acknowledge", pool_id)


@fault(STORE, stores=ONE_NODE, weight=2)
def failover_behind_one_address(stage, random):
    """Connections to the old server stay open. It becomes a replica, or now and then goes on as a primary."""
    old = stage.store.server
    successor = stage.store.start_successor()
    stage.wait_for_dispatch()  # these writes are lost
    stage.store.repoint(successor)
    if random.random() < 0.75:
        ask(old, "REPLICAOF", HOST, successor.port)
    with connect(old) as client:
        stage.wait_for(lambda: len(client.client_list("normal")) == 1, "everyone else to leave the old server")
    old.kill()


@fault(STORE, stores=ONE_NODE, weight=2)
def script_reply_lost(stage, random):
    sha = random.choice([scripts.WRITE_RECALLS, scripts.WRITE, scripts.ACKNOWLEDGE]).sha.encode()
    lose_a_reply(stage, stage.store.proxy, lambda chunk: sha in chunk)


@fault(STORE)
def redis_frozen(stage, random):
    with frozen(random.choice(stage.store.primaries()).pid):
        time.sleep(random.uniform(3, 6))


@fault(STORE, stores=ONE_NODE)
def redis_down_and_back_empty(stage, random):
    server = stage.store.server
    server.kill()
    (server.data / "dump.rdb").unlink(missing_ok=True)
    time.sleep(random.uniform(1, 5))
    server.start()


@fault(STORE, WORKERS, stores=ONE_NODE)
def redis_down_during_a_rebalance(stage, random):
    stage.store.proxy.black_hole()
    stage.crew.stop(worker_id := stage.an_owner(random))
    replace(stage, random, worker_id)
    time.sleep(random.uniform(2, 5))
    stage.store.proxy.heal()


@fault(STORE)
def redis_flushed(stage, random):
    flush(stage)


@fault(STORE, stores=ONE_NODE)
def redis_rolled_back(stage, random):
    have_a_snapshot(stage, random)
    if random.random() < 0.5:
        ask(stage.store.server, "DEBUG", "RELOAD", "NOSAVE")  # no connection breaks, so nothing warns the workers
    else:
        stage.store.server.kill()
        stage.store.server.start()


@fault(STORE, WORKERS, stores=ONE_NODE)
def redis_rolled_back_with_all_workers_down(stage, random):
    have_a_snapshot(stage, random)
    random.choice([stage.crew.kill, stage.crew.stop])(*stage.crew.running)
    stage.store.server.kill()
    stage.store.server.start()
    stage.crew.fill()


@fault(STORE, WORKERS)
def redis_wiped_under_an_open_transaction(stage, random):
    signal_at(stage, stage.an_owner(random), COMMIT_OFFSETS, signal.SIGKILL)
    flush(stage)
    stage.crew.fill()


@fault(STORE)
def redis_at_maxmemory(stage, random):
    nodes = stage.store.primaries()
    for node in nodes:
        ask(node, "CONFIG", "SET", "maxmemory", 1)
    stage.wait_for(lambda: any("errorstat_OOM" in ask(node, "INFO", "errorstats") for node in nodes), "a refusal")
    stage.wait_for_dispatch()  # dispatch goes on
    time.sleep(random.uniform(0, 3))
    for node in nodes:
        ask(node, "CONFIG", "SET", "maxmemory", 0)
        ask(node, "CONFIG", "RESETSTAT")


@fault(STORE)
def one_shard_rolled_back(stage, random):
    shard = a_shard(stage, random)
    dump = dump_shard(stage, shard)
    stage.wait_for_dispatch(all)
    roll_back(stage, shard, dump)


@fault(STORE, WORKERS, KAFKA)
def journal_ends_in_an_abort(stage, random):
    signal_at(stage, worker_id := stage.an_owner(random), COMMIT_OFFSETS, signal.SIGKILL)
    stage.crew.kill(*stage.crew.running)
    successor = {"bootstrap.servers": stage.kafka.direct_bootstrap, "transactional.id": f"chaos.{worker_id}"}
    Producer(successor | {"log_level": 0}).init_transactions(PATIENCE_S)  # this aborts what was left open
    flush(stage)
    stage.crew.fill()


@fault(STORE, WORKERS, KAFKA)
def journal_ends_in_a_marker(stage, random):
    stage.crew.stop(*stage.crew.running)
    signal_at(stage, stage.crew.start(), END_TXN, signal.SIGKILL)  # a worker's first commit is its takeover
    flush(stage)
    stage.crew.fill()


@fault(STORE, stores=("standby",), weight=3)
def primary_flaps(stage, random):
    server = stage.store.server
    for _ in range(3):
        if random.random() < 0.5:
            ask(server, "SAVE")
        server.kill()
        time.sleep(random.uniform(0.2, 3))
        server.start()
        time.sleep(random.uniform(0.2, 2))


@fault(STORE, stores=("standby",), weight=2)
def primary_down_while_the_standby_serves(stage, random):
    stage.store.server.kill()
    stage.wait_for_dispatch(all)
    stage.store.server.start()


@fault(STORE, stores=("standby",))
def standby_down_and_back_empty(stage, random):
    stage.store.standby.kill()
    time.sleep(random.uniform(0, 3))
    stage.store.standby.start()


@fault(STORE, stores=("sentinel",), weight=3)
def failover_loses_writes(stage, random):
    stage.store.cut_replication()
    stage.wait_for_dispatch()
    stage.store.fail_over().start()


@fault(STORE, stores=("cluster",), weight=3)
def cluster_node_dies(stage, random):
    node = stage.store.owner(a_shard(stage, random).slot)
    node.kill()
    if random.random() < 0.7:  # or else it is back, empty, before its replica can take over
        stage.wait_for(lambda: len(stage.store.primaries()) == stage.store.PRIMARIES, "a replica's promotion")
    node.start()


@fault(STORE, stores=("cluster",), weight=3)
def slot_migrates(stage, random):
    slot = a_shard(stage, random, random.choice(["text", "video"])).slot
    source = stage.store.owner(slot)
    target = random.choice([node for node in stage.store.primaries() if node is not source])
    stage.store.migrate_slot(slot, target, midway=lambda: time.sleep(random.uniform(0.5, 3)))
