"""With one of two vendors silent, each of its items reaches the other once more, wherever a round is cut off."""

from collections import Counter

import pytest

from tests.support.after_dispatch import cancellations, flush, send_once_and_die, two_vendors, wait_until_quiet
from tests.support.deployment import recall
from tests.support.interrupted import STEPS

IDS = [str(number) for number in range(10)]


@pytest.mark.parametrize(("step", "is_lost"), [*((step, True) for step in STEPS), ("committed", False)])
def test_a_death_at_each_step_of_a_retry(deployment, step, is_lost):
    deployment.configure({"video": two_vendors(deployment, retry_timeouts=1)})
    deployment.send(recall(one, 5, labels={"language": "pt"}, payload={"url": one}) for one in [*IDS, "gone"])
    first = {one["item_id"]: one for one in send_once_and_die(deployment)}
    deployment.send([{"pool_id": "video", "item_id": "gone", "action": "withdraw"}])
    flush(deployment)

    dying = deployment.start(
        "--worker-id", "one", module="tests.support.interrupted", environment={"INTERRUPT": f"{step}:die"}
    )
    assert dying.wait() == -9
    if is_lost:
        flush(deployment)
    deployment.start("--worker-id", "one")
    deployment.wait_for_dispatches(2 * len(IDS) + 1)
    wait_until_quiet(deployment)

    retries = [one for one in deployment.dispatches() if "reason" in one]
    assert Counter(one["item_id"] for one in retries) == Counter(IDS)
    for retry in retries:
        earlier = first[retry["item_id"]]
        assert (retry["queue_id"], retry["reason"], retry["previous_dispatch_id"]) == (
            "b",
            "timeout",
            earlier["dispatch_id"],
        )
        same = ("labels", "payload", "score", "first_recalled_at", "recalled_at")
        assert [retry[name] for name in same] == [earlier[name] for name in same]
    assert {(one["dispatch_id"], one["reason"]) for one in cancellations(deployment)} == {
        (one["dispatch_id"], "withdrawn" if item_id == "gone" else "timed_out") for item_id, one in first.items()
    }
    deployment.command("verify")
