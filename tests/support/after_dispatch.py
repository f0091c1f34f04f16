"""A pool whose vendor `a` never answers. Vendor `b` is paused until the first items have gone to `a`."""

import uuid

import redis

from tests.support import snapshots
from tests.support.deployment import pool, recall
from tests.support.waiting import wait_for


def two_vendors(deployment, **settings):
    queues = {"a": {"cancel_topic": f"{deployment.name}.cancellations"}, "b": {"paused": True}}
    return pool(queues=queues, pacing={"review_timeout": "1s"}, **settings)


def send_once_and_die(deployment):
    """Gives the dispatches of the first round, all to `a`. They are the only ones that time out."""
    dying = deployment.start(
        "--worker-id", "one", module="tests.support.interrupted", environment={"INTERRUPT": "acknowledged:die"}
    )
    assert dying.wait() == -9
    rules = deployment.settings["pools"]["video"]
    rules["queues"]["b"]["paused"] = False
    rules["pacing"]["review_timeout"] = "1h"
    deployment.configure()
    return deployment.dispatches()


def cancellations(deployment):
    return deployment.records(deployment.config.pools["video"].queues["a"].cancel_topic)


def flush(deployment):
    with redis.Redis.from_url(deployment.config.redis_url) as client:
        snapshots.restore(client, f"{deployment.name}:*")


def wait_until_quiet(deployment):
    """The last recall has the lowest score, so whatever else was going to be sent has been sent by then."""
    last = f"last-{uuid.uuid4().hex}"
    deployment.send([recall(last, -1)])
    wait_for(lambda: last in deployment.dispatched_ids(), "the last recall", 90)
    wait_for(lambda: not deployment.survey().outbox, "the outbox to be published")
