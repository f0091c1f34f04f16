"""Every command names the server that it can't reach, and no password."""

import pytest

from pool_stream.admin import lag
from pool_stream.admin.workers import live_workers
from pool_stream.domain.recovery.cursors import Positioning
from pool_stream.kafka import topics
from pool_stream.store import upkeep
from pool_stream.store.jobs import run
from pool_stream.store.link import StoreTrouble
from tests.support.deployment import now_ms, pool

REPLAY = "replay video --from earliest"


@pytest.mark.parametrize("command", ["status", "top video", "rescore video", REPLAY, "acknowledge video", "prune"])
def test_without_redis(deployment, cli, nowhere, command):
    deployment.configure({"video": pool()}, create=False, redis={"url": f"redis://:hunter2@{nowhere}"})
    said = cli(*command.split(), status=1)
    assert said.err.startswith(f"error: Redis (primary) at {nowhere} can't be used")
    assert "hunter2" not in said.out + said.err


def test_a_redis_that_is_down_does_not_pass_for_one_without_workers(deployment, nowhere):
    deployment.configure({"video": pool()}, create=False, redis={"url": f"redis://{nowhere}"})
    with pytest.raises(StoreTrouble, match=nowhere):
        live_workers(deployment.config, deployment.stores)


@pytest.mark.parametrize(("command", "status"), [("status", 0), ("check", 1), ("explain video x", 1), (REPLAY, 1)])
def test_without_kafka(deployment, cli, nowhere, monkeypatch, command, status):
    monkeypatch.setattr(topics, "TIMEOUT_S", 0.5)
    monkeypatch.setattr(lag, "PATIENCE_S", 0.2)
    deployment.configure({"video": pool()}, create=False, kafka={"bootstrap.servers": nowhere})
    run(upkeep.position(deployment.stored(), Positioning(create=True), now_ms()))
    said = cli(*command.split(), status=status)
    assert f"Kafka at {nowhere} could not" in said.out + said.err
