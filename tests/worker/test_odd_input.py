"""Input that is legal but odd, through a real worker."""

import json

import redis

from tests.support.deployment import now_ms, pool, recall
from tests.support.snapshots import restore
from tests.support.waiting import wait_for


def test_a_label_named_like_the_payload_is_only_a_label(deployment):
    deployment.configure({"video": pool()})
    deployment.send([recall("x", payload={"url": "u"}), recall("x", labels={"\0payload": 5})])
    deployment.start()
    (sent,) = deployment.wait_for_dispatches(1)
    assert (sent["labels"], sent["payload"]) == ({"risk": 1, "\0payload": 5}, {"url": "u"})


def test_a_record_that_meets_a_fault_of_ours_is_dead_lettered_and_logged(deployment):
    deployment.configure({"video": pool()})
    deployment.send([recall("a"), recall("fault in decoding"), recall("fault in admission"), recall("b")])
    worker = deployment.start(module="tests.support.faulty")
    deployment.wait_for_dispatches(2)
    wait_for(lambda: len(deployment.dead_letters()) == 2, "the dead letters")
    worker.stop()
    deployment.workers.remove(worker)  # its traceback is wanted

    letters = {json.loads(one["value"])["item_id"]: one["error_code"] for one in deployment.dead_letters()}
    assert letters == {"fault in decoding": "internal_error", "fault in admission": "internal_error"}
    assert deployment.dispatched_ids() == ["a", "b"]
    assert any("Traceback" in json.loads(line).get("exception", "") for line in worker.log.splitlines())


def test_a_withdrawal_takes_out_the_recall_of_a_fast_clock_also_in_a_restore(deployment, redis_url):
    deployment.configure({"video": pool(paused=True)}).start()
    deployment.send([recall("x"), recall("y")], timestamp=now_ms() + 30_000)
    wait_for(lambda: deployment.survey().size == 2, "the recalls")
    deployment.send([{"pool_id": "video", "item_id": "x", "action": "withdraw"}], timestamp=now_ms() - 60_000)
    wait_for(lambda: deployment.drops(reason="withdrawn"), "the withdrawal")
    with redis.Redis.from_url(redis_url) as client:
        restore(client, f"{deployment.name}:*")
    wait_for(lambda: deployment.survey().counts["withdrawn"], "the restore")
    assert deployment.held_ids() == {"y"}


def test_a_recall_stamped_years_ahead_is_a_dead_letter_and_blocks_no_later_one(deployment):
    deployment.configure({"video": pool()})
    deployment.alter_topic(deployment.recalls, "message.timestamp.after.max.ms", 2**62)  # as before Kafka 4

    deployment.send([recall("x", 1)], timestamp=now_ms() + 10**11)
    deployment.send([recall("x", 2)])
    deployment.start()
    (letter,) = wait_for(deployment.dead_letters, "the dead letter")
    (sent,) = deployment.wait_for_dispatches(1)
    assert (letter["error_code"], letter["source_offset"], sent["score"]) == ("future_time", "0", 2)
