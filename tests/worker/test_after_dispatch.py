"""Second reviews, late outcomes, cancellations and probes, as a review system sees them."""

import json

import jsonschema
import pytest
from confluent_kafka import Producer

from schemas.generate import json_schema
from tests.support.after_dispatch import cancellations, flush, send_once_and_die, two_vendors, wait_until_quiet
from tests.support.deployment import pool, recall
from tests.support.waiting import wait_for

LOOKS_AGAIN = {"violating_verdicts": ["remove"], "review_again": {"score_factor": 3}}


def update(item_id, risk):
    return recall(item_id, risk, action="update")


def further(deployment):
    return [one for one in deployment.dispatches() if "reason" in one]


def explain(deployment, item_id):
    return json.loads(deployment.command("explain", "video", item_id, "--json").stdout)


@pytest.mark.parametrize("start", ["checkpoint", "history"])
def test_only_what_was_cleared_and_has_tripled_comes_back_and_only_once(deployment, start):
    deployment.configure({"video": pool(**LOOKS_AGAIN)})
    deployment.send(recall(item_id, payload=[item_id]) for item_id in ("viral", "removed", "doubled"))
    deployment.start()
    first = {one["item_id"]: one for one in deployment.wait_for_dispatches(3)}
    deployment.review([first["viral"], first["doubled"]], verdict="keep")
    deployment.review([first["removed"]], verdict="Remove")
    wait_for(lambda: deployment.survey().counts["reviewed"] == 3, "the outcomes")
    assert "comes back if its score, now 1, reaches 3" in explain(deployment, "viral")["summary"]
    if start == "checkpoint":
        seals = deployment.checkpoint()
        deployment.delete_records({name: at for name, at in seals[0].cursors.items() if name.startswith("recalls")})
    flush(deployment)

    deployment.send([update("viral", 3), update("removed", 30), update("doubled", 2)])
    again = deployment.wait_for_dispatches(4)[-1]
    jsonschema.validate(again, json_schema("dispatch"))
    assert (again["item_id"], again["score"], again["payload"]) == ("viral", 3, ["viral"])
    assert (again["reason"], again["previous_dispatch_id"]) == ("score_rose", first["viral"]["dispatch_id"])

    deployment.review([again], verdict="keep")
    deployment.send([update("viral", 300)])
    flush(deployment)
    deployment.wait_for_state("running")
    deployment.command("replay", "video", "--from", "earliest")
    wait_until_quiet(deployment)
    assert further(deployment) == [again]
    deployment.command("verify")
    story = explain(deployment, "viral")
    assert story["fate"] == "reviewed"
    assert "for a second look" in story["summary"]
    assert "Before that, it went to queue 'q'" in story["summary"]


def test_an_outcome_that_waits_in_kafka_through_an_outage_is_no_timeout(deployment):
    deployment.configure({"video": two_vendors(deployment, retry_timeouts=1)})
    deployment.send(map(recall, ["answered", "lost"]))
    first = {one["item_id"]: one for one in send_once_and_die(deployment)}
    others = [{"pool_id": "video", "item_id": f"other-{number}"} for number in range(60_000)]
    deployment.send(others, deployment.outcomes)
    deployment.review([first["answered"]])
    wait_for(lambda: deployment.survey().overdue, "the timeout")

    deployment.start("--worker-id", "one")
    wait_for(lambda: deployment.survey().counts["reviewed"] and further(deployment), "the outcome and a retry")
    wait_until_quiet(deployment)
    assert [one["item_id"] for one in cancellations(deployment)] == ["lost"]
    assert [one["item_id"] for one in further(deployment)] == ["lost"]


def test_an_outcome_behind_an_open_transaction_is_no_timeout(deployment):
    deployment.configure({"video": two_vendors(deployment, retry_timeouts=1)})
    deployment.send(map(recall, ["answered", "lost"]))
    first = {one["item_id"]: one for one in send_once_and_die(deployment)}
    hanging = Producer({"bootstrap.servers": deployment.bootstrap, "transactional.id": f"{deployment.name}.hanging"})
    hanging.init_transactions(60)
    hanging.begin_transaction()
    hanging.produce(deployment.outcomes, b"{}", partition=0)
    hanging.flush(60)
    deployment.review([first["answered"]])
    wait_for(lambda: deployment.survey().overdue, "the timeout")

    deployment.start("--worker-id", "one").wait_for_log("open transaction has held back")
    assert deployment.survey().counts["timed_out"] == 0
    hanging.abort_transaction(60)
    wait_for(lambda: further(deployment), "a retry")
    wait_until_quiet(deployment)
    assert [one["item_id"] for one in further(deployment)] == ["lost"]


def test_a_silent_vendor_as_operators_see_it(deployment):
    deployment.configure({"video": two_vendors(deployment, retry_timeouts=2, violating_verdicts="remove")})
    deployment.send(map(recall, ["late", "withdrawn", "retried"]))
    first = {one["item_id"]: one for one in send_once_and_die(deployment)}
    deployment.change(paused=True).start("--worker-id", "one")
    wait_for(lambda: len(cancellations(deployment)) == 3, "the timeouts")
    message = deployment.messages(deployment.config.pools["video"].queues["a"].cancel_topic)[0]
    jsonschema.validate(record := json.loads(message.value()), json_schema("cancellation"))
    assert list(record) == ["pool_id", "item_id", "dispatch_id", "queue_id", "reason", "cancelled_at"]
    assert message.key().decode() == record["item_id"]
    waiting = explain(deployment, "retried")
    assert (waiting["fate"], waiting["waiting"]["previous_dispatch_id"]) == ("waiting", first["retried"]["dispatch_id"])

    deployment.review([first["late"]], verdict={"action": "remove"})
    deployment.review([first["retried"]], status="closed")
    deployment.send([{"pool_id": "video", "item_id": "withdrawn", "action": "withdraw"}])
    wait_for(lambda: deployment.held_ids() == {"retried"} and deployment.survey().counts["closed"], "two to leave")
    deployment.change(paused=False)
    (retry,) = wait_for(lambda: further(deployment), "the retry")
    deployment.review([retry], verdict="remove")
    wait_for(lambda: deployment.survey().counts["violating"], "its outcome")

    assert [explain(deployment, item_id)["fate"] for item_id in ("late", "withdrawn")] == ["reviewed", "withdrawn"]
    story = explain(deployment, "retried")
    kinds = ["recall", "dispatch", "cancellation", "outcome", "dispatch", "outcome"]
    assert [event["kind"] for event in story["events"]] == kinds
    assert "queue 'b'" in story["summary"]
    assert "as a retry" in story["summary"]
    assert "(timed_out)" in deployment.command("explain", "video", "retried").stdout
    status = json.loads(deployment.command("status", "--json", check=False).stdout)
    counts = status["pools"]["video"]["counts"]
    assert [counts[name] for name in ("timed_out", "cancelled", "retried", "reviewed", "violating")] == [3, 3, 1, 2, 1]
    assert ["1 verdict in the form of an object" in warning for warning in status["warnings"]] == [True]


def test_a_stalled_queue_gets_the_worst_item_as_its_probe(deployment):
    queues = {"a": {}, "b": {"paused": True, "max_backlog": 1}}
    deployment.configure({"video": pool(queues=queues, pacing={"review_timeout": "1s"})})
    deployment.send([recall("lost")])
    deployment.start()
    wait_for(lambda: deployment.report().get("limited_by") == "stalled", "the stall")
    deployment.change(paused=True).wait_for_state("paused")
    deployment.send(recall(number, number) for number in range(1, 31))
    wait_for(lambda: deployment.survey().size == 30, "the recalls")

    deployment.settings["pools"]["video"]["queues"]["b"]["paused"] = False
    deployment.change(paused=False)
    wait_for(lambda: len(deployment.dispatches(queue_id="a")) > 1 and deployment.dispatches(queue_id="b"), "a probe")
    assert deployment.dispatches(queue_id="a")[1]["item_id"] == "1"
    assert deployment.dispatches(queue_id="b")[0]["item_id"] == "30"


def test_a_missing_cancel_topic_blocks_its_pool_until_it_exists(deployment):
    deployment.configure({"video": pool(pacing={"review_timeout": "1s"}, queues={"a": {}})})
    topics = deployment.settings["topics"]
    deployment.configure(topics=topics | {"create": False}).start()
    deployment.wait_for_state("running")
    deployment.settings["pools"]["video"]["queues"]["a"]["cancel_topic"] = f"{deployment.name}.cancellations"
    deployment.configure(create=False).wait_for_state("blocked")
    assert "remove that `cancel_topic`" in deployment.report()["trouble"]
    deployment.send([recall("a")])
    deployment.configure(topics=topics)
    wait_for(lambda: cancellations(deployment), "a dispatch and its timeout")
