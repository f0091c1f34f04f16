"""A fatal error ends a producer, never the worker."""

import threading

import pytest
from confluent_kafka import KafkaException, Producer

from pool_stream.domain.partition import Partition
from pool_stream.kafka import clients
from pool_stream.kafka.fatal import fatal_errors_unwrapped
from pool_stream.kafka.transactions import Aborted, Outgoing, Transactor
from tests.support.deployment import pool, recall
from tests.support.pools import RECALLS
from tests.support.waiting import wait_for


def test_a_worker_whose_producer_is_fenced_starts_another(deployment):
    deployment.configure({"video": pool()})
    worker = deployment.start("--worker-id", "one")
    rival = {"bootstrap.servers": deployment.bootstrap, "transactional.id": f"{deployment.name}.one"}
    for number in range(4):
        deployment.send([recall(number)])
        wait_for(lambda count=number: not worker.alive or len(deployment.dispatches()) > count, "the dispatch")
        assert worker.alive, worker.log
        Producer(rival).init_transactions(60)
    assert deployment.dispatched_ids() == ["0", "1", "2", "3"]
    assert "fenced" in worker.log


def test_a_producer_that_failed_is_destroyed_on_its_own_thread_where_that_may_block(deployment, monkeypatch):
    destroyed_on = []

    class Watched(Producer):
        def __del__(self):
            destroyed_on.append(threading.current_thread().name)

    config = deployment.configure({"video": pool()}).config
    monkeypatch.setattr(clients, "Producer", Watched)
    transactor = Transactor(config, "one")
    wait_for(transactor.is_ready, "the producer")
    too_large = Outgoing(config.topics.drops, None, b"x" * 2**21)
    with pytest.raises(Aborted, match="too large") as kept:
        transactor.commit([too_large], {Partition.named(RECALLS): 0}, None)
    transactor.close()
    assert wait_for(lambda: destroyed_on, f"its end, while {kept.typename} is still held") == ["producer"]


def test_a_fatal_error_that_the_client_lost_is_still_fatal():
    with pytest.raises(KafkaException) as raised, fatal_errors_unwrapped():
        raise SystemError("<method 'flush' of 'cimpl.Producer' objects> returned NULL without setting an exception")
    assert raised.value.args[0].fatal()
